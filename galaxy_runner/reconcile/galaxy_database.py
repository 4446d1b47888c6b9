"""Galaxy's database, without Galaxy's code. Only `hand_back` writes to it."""

import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, exc, inspect, select

from accounting.bank import Unreachable
from accounting.database import InvalidDatabaseUrl, error_cause, in_batches, parse_url, without_password
from accounting.database.postgresql import connect_arguments, settings_for_reading, settings_for_writing
from accounting.people import GalaxyAccount, Vouching
from galaxy_runner.galaxy_accounts import read_accounts, user_table
from galaxy_runner.galaxy_tables import (
    IS_PARKED,
    JOBS,
    GalaxyJob,
    hand_back,
    handler_name,
    job_table,
    read_jobs,
)
from galaxy_runner.reconcile.job_history import EndedJob, read_ended_jobs, read_first_tasks, read_keys_since
from galaxy_runner.wrapped.records import Entry, read_histories

_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Origin:
    """Who ran a job, and where to."""

    job: GalaxyJob
    # None for an anonymous user.
    user: GalaxyAccount | None
    tool: str
    destination: str


class GalaxyDatabase:
    """Galaxy's database, by its `database_connection` as written. It raises Unreachable if silent."""

    def __init__(self, url: str) -> None:
        self._url = parse_url(url, "Galaxy's database")
        self._is_sqlite = self._url.get_backend_name() == "sqlite"
        self._engine = _sqlite_engine(self._url) if self._is_sqlite else _postgresql_engine(self._url)

    def __str__(self) -> str:
        return without_password(self._url)

    def check(self) -> None:
        with self.reading() as connection:
            if not all(inspect(connection).has_table(each.name) for each in (job_table, user_table)):
                raise InvalidDatabaseUrl(f"{self} is not a Galaxy database: it lacks Galaxy's tables.")

    def jobs(self, job_ids: Collection[int]) -> dict[int, GalaxyJob]:
        with self.reading() as connection:
            return read_jobs(connection, job_ids)

    def histories(self, job_ids: Collection[int]) -> dict[int, list[Entry]]:
        with self.reading() as connection:
            return read_histories(connection, job_ids)

    def noted_keys(self, since: float) -> Iterator[list[tuple[int, str]]]:
        return read_keys_since(self.reading, since)

    def ended_jobs(self, since: float, until: float, made_since: float) -> Iterator[list[EndedJob]]:
        return read_ended_jobs(self.reading, since, until, made_since)

    def first_tasks(self, job_ids: Sequence[int]) -> dict[int, int]:
        with self.reading() as connection:
            return read_first_tasks(connection, job_ids)

    def parked_jobs(self) -> dict[int, str]:
        """The jobs in the state `waiting`, each with its handler as the attempts name it."""
        query = select(job_table.c.id, job_table.c.handler, job_table.c.job_runner_name).where(IS_PARKED)
        with self.reading() as connection:
            return {
                job_id: handler_name(handler, runner) for job_id, handler, runner in connection.execute(query)
            }

    def hand_back(self, job_ids: Collection[int]) -> bool:
        engine = _sqlite_engine(self._url, mode="rw") if self._is_sqlite else self._engine
        try:
            with engine.begin() as connection:
                if not self._is_sqlite:
                    connection.exec_driver_sql(settings_for_writing(_TIMEOUT_SECONDS))
                for batch in in_batches(job_ids):
                    hand_back(connection, job_table.c.id.in_(batch))
        except exc.DBAPIError as error:
            raise Unreachable(f"Galaxy's database {self} cannot be written: {error_cause(error)}.") from None
        return True

    def accounts(self, user_ids: Collection[int], vouching: Vouching) -> dict[int, GalaxyAccount]:
        with self.reading() as connection:
            return read_accounts(connection, user_ids, vouching)

    def purged_accounts(self) -> list[GalaxyAccount]:
        with self.reading() as connection:
            user_ids = connection.scalars(select(user_table.c.id).where(user_table.c.purged)).all()
            return list(read_accounts(connection, user_ids, Vouching()).values())

    def origin(self, job_id: int, vouching: Vouching) -> Origin | None:
        query = JOBS.add_columns(job_table.c.user_id, job_table.c.tool_id, job_table.c.destination_id)
        with self.reading() as connection:
            row = connection.execute(query.where(job_table.c.id == job_id)).first()
        if row is None:
            return None
        user = self.accounts([row.user_id], vouching)[row.user_id] if row.user_id is not None else None
        return Origin(GalaxyJob(*row[:4]), user, row.tool_id or "", row.destination_id or "")

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                if not self._is_sqlite:
                    settings = settings_for_reading(_TIMEOUT_SECONDS)
                    connection.exec_driver_sql(f"SET TRANSACTION READ ONLY; {settings}")
                yield connection
        except exc.DBAPIError as error:
            raise Unreachable(f"Galaxy's database {self} cannot be read: {error_cause(error)}.") from None


def _sqlite_engine(url: URL, mode: str = "ro") -> Engine:
    path = Path(url.database or "").absolute()
    if not path.is_file():
        raise InvalidDatabaseUrl(f"Galaxy's database {path} does not exist.")
    uri = f"{path.as_uri()}?mode={mode}"
    return create_engine(
        "sqlite://",
        creator=lambda: sqlite3.connect(uri, uri=True, timeout=_TIMEOUT_SECONDS),
        poolclass=NullPool,
    )


def _postgresql_engine(url: URL) -> Engine:
    return create_engine(url, connect_args=connect_arguments(url, _TIMEOUT_SECONDS), poolclass=NullPool)
