"""Which copy of the books may be used, and from where. Every transaction checks it first."""

import socket
import sqlite3
from contextlib import closing, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Connection, Table, Text, select

from accounting.bank import Unreachable
from accounting.database.sql import metadata

# One row.
owner_table = Table(
    "bursar_custody",
    metadata,
    # The one host that may open an SQLite file. Null on PostgreSQL and in a backup.
    Column("host", Text),
    # Where the books went, without a password.
    Column("moved_to", Text),
    # Set only in a backup.
    Column("backed_up_at", BigInteger),
)


class NotTheOwner(Unreachable):
    """This copy is not ours to spend from. As in an outage, jobs wait."""


class DatabaseOwner(NamedTuple):
    host: str | None
    moved_to: str | None
    backed_up_at: int | None

    @classmethod
    def read(cls, connection: Connection) -> "DatabaseOwner":
        return cls(*connection.execute(select(owner_table)).one())

    def check(self, database: object) -> None:
        if self.moved_to:
            raise NotTheOwner(
                f"The books in {database} have moved to {self.moved_to}. Set `database` in bursar.yml to "
                "that and restart Galaxy. If `bursar database move` was interrupted, run it again first."
            )
        if self.backed_up_at:
            taken = datetime.fromtimestamp(self.backed_up_at, timezone.utc)
            raise NotTheOwner(
                f"{database} is a backup from {taken:%Y-%m-%d %H:%M} UTC. "
                "To spend from it, run `bursar database restore` on it."
            )
        if self.host and self.host != this_host():
            raise NotTheOwner(
                f"The SQLite database {database} serves the host {self.host}, and this is {this_host()}. "
                f"Several hosts need PostgreSQL: on {self.host}, run `bursar database move "
                "postgresql://USER@HOST/NAME`. If the file has moved here for good, or this host was "
                "renamed, run `bursar database claim`."
            )


def set_owner(connection: Connection, **fields: object) -> None:
    connection.execute(owner_table.update().values(fields))


def this_host() -> str:
    return socket.gethostname().lower()


def refuse_another_hosts_file(path: Path) -> None:
    """Looks without locks or the write-ahead log, whose index a second host can corrupt by reading it."""
    # A file that is new, damaged or in mid-checkpoint is left to the transaction's own check.
    with (
        suppress(sqlite3.DatabaseError),
        closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)) as connection,
    ):
        query = f"SELECT {', '.join(DatabaseOwner._fields)} FROM {owner_table.name}"
        for found in map(DatabaseOwner._make, connection.execute(query)):
            if found.host not in (None, this_host()):
                found.check(path)
