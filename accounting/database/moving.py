"""The move of the books to another database, such that at no moment can both be spent from.

The source is retired before the copy begins, and the copy is one transaction. A failure before its
commit gives the source back. After a crash the source stays retired, and the same move can be repeated.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, MetaData, Row, Table, exc, func, select

from accounting.bank import BankError, InvalidRequest
from accounting.database.connections import Database, error_cause
from accounting.database.database_owner import DatabaseOwner, owner_table, set_owner
from accounting.database.sql import VERSION_TABLE, in_batches, streamed
from accounting.ledger.audit import audit
from accounting.tables import changes

# The reason under which `bursar init` makes the default projects. They are no loss in a target.
INIT_REASON = "bursar init"

_ROWS_PER_PAGE = 2000
_MADE_BY_INIT = ("bursar_projects", "bursar_accounts", "bursar_grants", changes.name)
_BORN_WITH_ONE_ROW = ("bursar_users", "bursar_installation", "bursar_gold_namespace")

Progress = Callable[[str, float, float], None]


def move_books(source: Database, target: Database, progress: Progress = lambda *_: None) -> dict[str, int]:
    """Returns the number of rows in each table. The source must be open with `checks_owner=False`."""
    if str(source) == str(target):
        raise InvalidRequest(f"The books are in {target} already.")
    with source.reading() as connection:
        _check_source(connection, source, target)
    target.upgrade()
    with target.transaction() as writing:
        _lock_owner(writing)
        tables = _tables(writing)
        _refuse_unless_empty(writing, tables, target)
        with source.transaction() as connection:
            _lock_owner(connection)
            _check_source(connection, source, target)
            set_owner(connection, moved_to=str(target))
        try:
            with source.reading() as reading:
                return _copy(reading, writing, tables, progress)
        except BaseException:
            with source.transaction() as connection:
                set_owner(connection, moved_to=None)
            raise


def _check_source(connection: Connection, source: Database, target: Database) -> None:
    found = DatabaseOwner.read(connection)
    (found._replace(moved_to=None) if found.moved_to == str(target) else found).check(source)


def _lock_owner(connection: Connection) -> None:
    """Waits for all transactions under way, since each has read this table. SQLite has only one writer."""
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql(f"LOCK TABLE {owner_table.name} IN ACCESS EXCLUSIVE MODE")


def _tables(connection: Connection) -> list[Table]:
    """As the migrations made them, so that none is forgotten and stored text is copied unread."""
    found = MetaData()
    own = (VERSION_TABLE, owner_table.name)
    found.reflect(connection, only=lambda name, _: name.startswith("bursar_") and name not in own)
    return found.sorted_tables


def _refuse_unless_empty(connection: Connection, tables: list[Table], target: Database) -> None:
    used = [
        table.name
        for table in tables
        if table.name not in _MADE_BY_INIT and _count(connection, table) > (table.name in _BORN_WITH_ONE_ROW)
    ]
    if connection.execute(select(changes).where(changes.c.reason != INIT_REASON).limit(1)).first():
        used.append(changes.name)
    if used:
        raise BankError(
            f"{target} already holds books (rows in {', '.join(used)}), so nothing was changed. If an "
            "earlier move put them there, set `database` in bursar.yml to it. Else name an empty database."
        )


def _copy(
    reading: Connection, writing: Connection, tables: list[Table], progress: Progress
) -> dict[str, int]:
    counts = {table.name: _count(reading, table) for table in tables}
    for table in reversed(tables):
        writing.execute(table.delete())
    done, total = 0, sum(counts.values())
    for table in tables:
        checksum = 0
        for page in in_batches(streamed(reading, select(table)), _ROWS_PER_PAGE):
            progress("Copying", done, total)
            _insert(writing, table, page)
            checksum += _checksum(page)
            done += len(page)
        copied = _count(writing, table), _checksum(streamed(writing, select(table)))
        if copied != (counts[table.name], checksum):
            raise BankError(f"The copy of {table.name} differs from the original. The books have not moved.")
        _continue_numbering(writing, table)
    progress("Auditing", done, total)
    if writing.dialect.name != "sqlite":
        # Without statistics, the audit and the first jobs would scan whole tables.
        writing.exec_driver_sql(f"ANALYZE {', '.join(counts)}")
    if faults := audit(writing).faults:
        raise BankError(f"The books do not add up, and have not moved. {faults[0]} See `bursar audit`.")
    return counts


def _insert(connection: Connection, table: Table, page: Sequence[Row[Any]]) -> None:
    try:
        connection.execute(table.insert(), [row._asdict() for row in page])
    except (exc.DataError, exc.IntegrityError, ValueError) as error:
        raise BankError(
            f"The target rejects a row of {table.name}: {error_cause(error)}. The books have not moved."
        ) from None


def _checksum(rows: Iterable[Row[Any]]) -> int:
    """Of the rows in any order, since two databases sort text differently."""
    return sum(hash(tuple(row)) for row in rows)


def _count(connection: Connection, table: Table) -> int:
    return connection.execute(select(func.count()).select_from(table)).scalar_one()


def _continue_numbering(connection: Connection, table: Table) -> None:
    """SQLite goes on from the highest id by itself."""
    column = table.autoincrement_column
    if column is not None and connection.dialect.name != "sqlite":
        sequence = func.pg_get_serial_sequence(table.name, column.name)
        connection.execute(select(func.setval(sequence, func.coalesce(func.max(column), 0) + 1, False)))
