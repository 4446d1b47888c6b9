"""What all tables and statements share. Tables are named `bursar_…`, so that they can sit beside Galaxy's."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Integer,
    MetaData,
    Row,
    Select,
    Table,
    TextClause,
    bindparam,
    select,
    text,
)

VERSION_TABLE = "bursar_schema_version"
# SQLite before 3.32 takes only 999 values in a statement.
BATCH_SIZE = 500

# SQLite numbers rows only for a primary key spelled INTEGER, which has 64 bits there.
Serial = BigInteger().with_variant(Integer, "sqlite")

metadata = MetaData()

T = TypeVar("T")


def in_batches(values: Iterable[T], size: int = BATCH_SIZE) -> Iterator[list[T]]:
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch


def among(column: ColumnElement[T], values: Iterable[T]) -> ColumnElement[bool]:
    """For any number of values. They are written into the statement, which SQLite's limit does not count."""
    return column.in_(bindparam(None, list(values), column.type, expanding=True, literal_execute=True))


def unforeseen(value: ColumnElement[str]) -> ColumnElement[str]:
    """The same value, which PostgreSQL's planner takes for an average one.

    It judges conditions apart, so it would expect thousands of shared accounts in a project that has
    thousands of personal ones, and read whole tables.
    """
    return select(value).scalar_subquery()


def in_pages(
    read: Callable[[Select[Any]], Sequence[Row[Any]]],
    query: Select[Any],
    by: ColumnElement[Any],
    size: int = BATCH_SIZE,
    *,
    descending: bool = False,
) -> Iterator[Sequence[Row[Any]]]:
    """A query's rows in the order of an indexed column that it selects, a page at a time.

    With `Database.rows` to read them, no transaction stays open while the caller works.
    """
    ordered = query.order_by(by.desc() if descending else by).limit(size)
    page = read(ordered)
    while len(page) == size:
        last = page[-1]._mapping[by]
        # Rows that tie with the last may straddle the limit, so they are fetched together.
        yield [*(row for row in page if row._mapping[by] != last), *read(query.where(by == last))]
        page = read(ordered.where(by < last if descending else by > last))
    if page:
        yield page


def streamed(connection: Connection, query: Select[Any]) -> Iterator[Row[Any]]:
    """The rows of one query, few of which are in memory at a time."""
    with connection.execute(query.execution_options(yield_per=2000)) as rows:
        yield from rows


def insert_row(connection: Connection, table: Table, **values: object) -> int:
    """The id of the new row."""
    primary_key = connection.execute(table.insert(), values).inserted_primary_key
    assert primary_key
    return int(primary_key[0])


def insert_if_absent(connection: Connection, table: Table, **values: object) -> bool:
    """Whether the row is new. A rival inserting the same row is waited for."""
    return connection.execute(_insertion(table.name, tuple(values)), values).rowcount == 1


@cache
def _insertion(table: str, columns: tuple[str, ...]) -> TextClause:
    """SQLAlchemy has no portable, cached form of this."""
    names = ", ".join(f'"{column}"' for column in columns)
    values = ", ".join(f":{column}" for column in columns)
    return text(f"INSERT INTO {table} ({names}) VALUES ({values}) ON CONFLICT DO NOTHING")


def insert_absent(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Of many rows, those that are new."""
    if rows:
        dialect = import_module(f"sqlalchemy.dialects.{connection.dialect.name}")
        connection.execute(dialect.insert(table).on_conflict_do_nothing(), rows)


def redact_column(
    connection: Connection, column: Column[str], redact: Callable[[str], str], **with_each: object
) -> None:
    """Rewrites the texts that may hold an address. `with_each` is set in the rows that change."""
    [key] = column.table.primary_key
    for row_key, before in connection.execute(select(key, column).where(column.contains("@"))).all():
        if (after := redact(before)) != before:
            row = column.table.update().where(key == row_key)
            connection.execute(row.values({column.name: after, **with_each}))
