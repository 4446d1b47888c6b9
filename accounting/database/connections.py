"""Transactions that either work on the right schema or raise Unreachable, within a time limit."""

import atexit
import math
import os
import sqlite3
import stat
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, QueuePool, Row, Select, create_engine, exc, inspect

from accounting.bank import Unreachable
from accounting.database.database_owner import (
    DatabaseOwner,
    owner_table,
    refuse_another_hosts_file,
    this_host,
)
from accounting.database.postgresql import (
    BEGIN_MIGRATING,
    connect_arguments,
    settings_for_reading,
    settings_for_writing,
)
from accounting.database.sql import VERSION_TABLE
from accounting.database.sqlite import (
    SQLITE_SUFFIXES,
    FileIdentity,
    begin_writing,
    take_over_checkpoints,
)
from accounting.database.urls import InvalidDatabaseUrl, parse_url, without_password

# The newest migration. Spelled out, so that handlers need not load Alembic.
SCHEMA_REVISION = "0002"
_OLDER_REVISIONS = ("0001",)

_READ_STANDING = f"SELECT version_num, host, moved_to, backed_up_at FROM {VERSION_TABLE}, {owner_table.name}"
# SQL_ASCII stores whatever bytes it is given.
_ENCODINGS_FOR_ALL_TEXT = ("UTF8", "SQL_ASCII")
_UPGRADE_LOCK_ID = int.from_bytes(b"bursar", "big")
_POOL: dict[str, Any] = {"poolclass": QueuePool, "pool_size": 5, "max_overflow": 25, "pool_use_lifo": True}


class SchemaMismatch(Unreachable):
    """The tables are missing or belong to another release. Only `bursar init` changes them."""


class _Sharing(threading.local):
    # None unless the thread's readings share a snapshot. Between two of them, it has their connection.
    idle: list[Connection] | None = None


class Database:
    """The database of the books. It connects at first use, and is safe across threads and forks."""

    def __init__(
        self,
        url: str | Path,
        timeout_seconds: float = 30,
        *,
        checks_owner: bool = True,
        opens_older: bool = False,
    ) -> None:
        self.url = str(url)
        self._checks_owner = checks_owner
        self._opens_older = opens_older
        self._url = URL.create("sqlite", database=str(url)) if isinstance(url, Path) else parse_url(url)
        self._timeout_seconds = timeout_seconds
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        self.path = Path(self._url.database or "").absolute() if self.is_sqlite else None
        self._files = FileIdentity(self.path) if self.path else None
        self._engine = self._sqlite_engine() if self.is_sqlite else self._postgresql_engine()
        self._pid = os.getpid()
        self._sharing = _Sharing()
        # Whether this object has committed a migration, or a transaction marked with `mark_as_change`.
        self.was_changed = False
        _databases.add(self)
        if self.is_sqlite:
            os.register_at_fork(before=partial(_close_idle_connections, weakref.ref(self._engine)))

    def __str__(self) -> str:
        """Where the database is, without its password."""
        return str(self.path or without_password(self._url))

    def transaction(self, *, dry_run: bool = False) -> AbstractContextManager[Connection]:
        """Commits durably, unless it is a dry run. One at a time on SQLite; READ COMMITTED on PostgreSQL."""
        self._stop_sharing()
        return self._writing(commit=not dry_run)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent snapshot, which blocks no writer."""
        idle = self._sharing.idle
        with self._translating_errors(), ExitStack() as closer:
            connection = closer.enter_context(idle.pop() if idle else self._begin(write=False))
            yield connection
            if idle == [] and idle is self._sharing.idle:
                idle.append(connection)
                closer.pop_all()

    @contextmanager
    def reading_together(self) -> Iterator[None]:
        """Until it writes, the thread's readings share a snapshot. To begin one costs more than a query."""
        self._stop_sharing()
        self._sharing.idle = []
        try:
            yield
        finally:
            self._stop_sharing()

    def rows(self, query: Select[Any]) -> Sequence[Row[Any]]:
        """The answer to one query, from a snapshot of its own."""
        with self.reading() as connection:
            return connection.execute(query).all()

    def upgrade(self) -> None:
        """Create the tables or bring them to this release, all or nothing."""
        from alembic import command
        from alembic.config import Config
        from alembic.migration import MigrationContext
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", "accounting:migrations")
        with self._translating_errors():
            if self.path and not self.path.exists():
                self._create_file(self.path)
            with self._connect() as connection:
                if self.is_sqlite:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                else:
                    self._check_encoding(connection)
                    # A migration takes as long as it takes, so this connection never returns to the pool.
                    driver_connection: Any = connection.connection.dbapi_connection
                    connection.detach()
                    driver_connection.reply_limit_seconds = math.inf
                    connection.exec_driver_sql(
                        f"{BEGIN_MIGRATING}, pg_advisory_xact_lock({_UPGRADE_LOCK_ID})"
                    )
                config.attributes["connection"] = connection
                context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
                is_current = context.get_current_heads() == (SCHEMA_REVISION,)
                try:
                    command.upgrade(config, "head")
                except CommandError as error:
                    raise SchemaMismatch(
                        f"The database {self} was made by a newer release ({error}). Upgrade galaxy-bursar."
                    ) from None
                if self.is_sqlite:
                    connection.execute(owner_table.update().filter_by(host=None).values(host=this_host()))
                DatabaseOwner.read(connection).check(self)
                connection.commit()
                self.was_changed |= not is_current
        if self.path:
            _close_to_others(self.path)

    def scrub(self) -> None:
        """Leave nothing that was deleted in an SQLite file or its log. PostgreSQL vacuums by itself."""
        if not self.is_sqlite:
            return
        try:
            with closing(self._connect_to_file()) as connection:
                connection.execute("VACUUM")
                # This kind keeps writers out meanwhile, and waits for the readers.
                is_busy = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        except sqlite3.Error as error:
            raise self._unreachable(error) from None
        if is_busy:
            raise Unreachable(f"The database {self} is too busy for its log to be emptied.")

    def close(self) -> None:
        """Drop the idle connections. The next transaction opens a new one."""
        # After a fork, closing would end the parent's PostgreSQL sessions. An SQLite handle that slipped
        # through must go, though: while it is open, SQLite believes that this process has the file's locks.
        self._engine.dispose(close=self.is_sqlite or self._pid == os.getpid())

    def _stop_sharing(self) -> None:
        idle, self._sharing.idle = self._sharing.idle, None
        if idle:
            with self._translating_errors():
                idle.pop().close()

    @contextmanager
    def _writing(self, commit: bool) -> Iterator[Connection]:
        with self._translating_errors(), self._begin(write=True) as connection:
            yield connection
            if commit:
                connection.commit()
                if connection in _changing:
                    self.was_changed = True
                if self._files:
                    self._files.check(connection)

    def _begin(self, write: bool) -> Connection:
        try:
            return self._begin_once(write)
        except exc.DBAPIError as error:
            # A pooled connection died with a server that has since restarted; the pool is now empty.
            if not error.connection_invalidated:
                raise
            return self._begin_once(write)

    def _begin_once(self, write: bool) -> Connection:
        if self._files:
            self._files.check_path()
        connection = self._connect()
        try:
            self._start_and_check(connection, write)
        except Unreachable:
            # The remedy may be another SQLite file, which an open connection would never see.
            connection.invalidate()
            connection.close()
            raise
        except BaseException:
            connection.close()
            raise
        return connection

    def _start_and_check(self, connection: Connection, write: bool) -> None:
        query = _READ_STANDING
        if self._files:
            self._files.check_content(connection)
        if not self.is_sqlite:
            query = f"{self._postgresql_preamble(write)}; {query}"
        elif write:
            begin_writing(connection, self._connect_to_file, self._write_ahead_log)
        else:
            connection.exec_driver_sql("BEGIN")
        try:
            revision, *held = connection.exec_driver_sql(query).first() or (None,)
        except (exc.OperationalError, exc.ProgrammingError) as error:
            if error.connection_invalidated:
                raise
            connection.rollback()
            if inspect(connection).has_table(VERSION_TABLE):
                raise self._unreachable(error) from None
            revision = None
        is_older = revision in _OLDER_REVISIONS
        if revision != SCHEMA_REVISION and not (is_older and self._opens_older):
            raise self._mismatch(revision)
        if self._checks_owner:
            DatabaseOwner(*held).check(self)
        if self._files:
            self._files.check(connection)

    def _postgresql_preamble(self, write: bool) -> str:
        # It goes in the round trip that checks the schema.
        if write:
            settings = settings_for_writing(self._timeout_seconds)
            return f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {settings}"
        settings = settings_for_reading(self._timeout_seconds)
        return f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY; {settings}"

    def _connect(self) -> Connection:
        if self._pid != os.getpid():
            self.close()
            self._pid = os.getpid()
        try:
            return self._engine.connect()
        except exc.OperationalError:
            if self.path and not os.path.lexists(self.path):
                raise self._mismatch(None) from None
            raise

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError) as error:
            raise self._unreachable(error) from None
        except exc.DatabaseError as error:
            # The bare class is a damaged SQLite file, or a server that went away in mid-reply.
            denied = getattr(error.orig, "pgcode", None) == "42501"
            if type(error) is exc.DatabaseError or error.connection_invalidated or denied:
                raise self._unreachable(error) from None
            raise

    def _unreachable(self, error: Exception) -> Unreachable:
        return Unreachable(f"The database {self} cannot be used: {error_cause(error)}.")

    def _mismatch(self, revision: str | None) -> SchemaMismatch:
        if revision is None:
            return SchemaMismatch(
                f"The database {self} has not been set up. Run `bursar init`, unless you had books "
                "before: then name their place, or restore them."
            )
        return SchemaMismatch(
            f"The database {self} has schema {revision}, and this release needs {SCHEMA_REVISION}. "
            "Install the same release everywhere and run `bursar init`."
        )

    def _check_encoding(self, connection: Connection) -> None:
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in _ENCODINGS_FOR_ALL_TEXT:
            raise InvalidDatabaseUrl(
                f"The database {self} has the encoding {encoding}, which cannot hold every name. "
                "Make one with `createdb --encoding=UTF8 --locale=C --template=template0`."
            )

    def _create_file(self, path: Path) -> None:
        try:
            # SQLite gives the write-ahead log the same permissions.
            path.touch(mode=0o660)
        except OSError as error:
            raise Unreachable(f"The database {self} cannot be created: {error.strerror}.") from None

    @cached_property
    def _write_ahead_log(self) -> Path:
        assert self.path
        return Path(f"{self.path.resolve()}-wal")

    def _sqlite_engine(self) -> Engine:
        return create_engine(
            "sqlite://",
            creator=self._connect_to_file,
            hide_parameters=True,
            pool_timeout=self._timeout_seconds,
            **_POOL,
        )

    def _connect_to_file(self) -> sqlite3.Connection:
        assert self.path
        if self._checks_owner:
            refuse_another_hosts_file(self.path)
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=self._timeout_seconds,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA foreign_keys = ON")
        take_over_checkpoints(connection)
        return connection

    def _postgresql_engine(self) -> Engine:
        return create_engine(
            self._url,
            connect_args=connect_arguments(self._url, self._timeout_seconds, client_encoding="UTF8"),
            hide_parameters=True,
            pool_timeout=self._timeout_seconds,
            **_POOL,
        )


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_changing: weakref.WeakSet[Connection] = weakref.WeakSet()


def mark_as_change(connection: Connection) -> None:
    """The transaction does more than lock rows, or repeat what was done before."""
    _changing.add(connection)


@atexit.register
def _close_databases() -> None:
    """SQLite empties its write-ahead log into the file on closing, which an exit need not bring about."""
    for database in _databases:
        database.close()


def _close_idle_connections(reference: "weakref.ref[Engine]") -> None:
    """Closed in a child, an inherited SQLite handle can delete a newer write-ahead log with its commits."""
    if engine := reference():
        # The pool stays, so that connections in use return to where the next fork finds them.
        engine.pool.dispose()


def _close_to_others(path: Path) -> None:
    """For a file that was made beforehand. Only now is it known to be ours."""
    for file in (Path(f"{path.resolve()}{suffix}") for suffix in SQLITE_SUFFIXES):
        with suppress(FileNotFoundError, PermissionError):
            file.chmod(file.stat().st_mode & ~stat.S_IRWXO)


def error_cause(error: Exception) -> str:
    """The driver's first line, to end a sentence with. The rest can quote the statement and its rows."""
    return str(getattr(error, "orig", error)).strip().partition("\n")[0].rstrip(".")
