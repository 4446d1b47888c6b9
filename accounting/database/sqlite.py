"""The files of an SQLite database, and two ways in which SQLite alone would lose a commit.

It goes on committing to files that were deleted, replaced or overwritten while it had them open, which
`FileIdentity` notices. And its checkpoints run beside commits, which before 3.51.3 can lose one (the
"WAL-reset bug"), so `begin_writing` makes them instead.
"""

import glob
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from accounting.bank import Unreachable

# An SQLite database is these files.
SQLITE_SUFFIXES = ("", "-wal", "-shm")
# `restore` keeps the books that it replaces under their name, this, and the time.
SET_ASIDE = ".replaced-"

# Device and inode; None where there is no such file.
_Identity = tuple[int, int] | None
_READ_EXTENT = (
    "SELECT schema_version, page_count * page_size "
    "FROM pragma_schema_version, pragma_page_count, pragma_page_size"
)


# About where SQLite would make a checkpoint by itself.
LONGEST_LOG_BYTES = 4 * 2**20


class FileIdentity:
    """The identity of the first books that were used. Only `restore` can put others in their place."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._books: _Identity = None
        self._log_was_lost = False
        self._was_overwritten = False
        # SQLite's schema version, and the bytes that the file cannot fall below at that version.
        self._extent = (0, 0)

    def check_path(self) -> None:
        """Before connecting: a new connection to other books would play these ones' log into them."""
        books = self._books
        if self._log_was_lost:
            raise self._lost_log()
        if books is None or (_identity(self._path) == books and not self._was_overwritten):
            return
        if books not in map(_identity, glob.glob(f"{glob.escape(str(self._path))}{SET_ASIDE}*")):
            raise self._lost_books()
        self._books, self._was_overwritten, self._extent = None, False, (0, 0)

    def check_content(self, connection: Connection) -> None:
        """Before a transaction, for `cp` over the file. Else only a checkpoint writes to it."""
        # Read first, since another thread may meanwhile note a file that has grown.
        known_version, least_bytes = self._extent
        try:
            status = self._path.stat()
        except OSError:
            return  # `check` names that.
        opened = connection.info["files"][0][1] if "files" in connection.info else self._books
        written = status.st_mtime_ns, status.st_size
        if opened != (status.st_dev, status.st_ino) or connection.info.get("written") == written:
            return
        driver: Any = connection.connection.dbapi_connection
        try:
            # The cached pages would hide the mark of a backup.
            driver.execute("PRAGMA shrink_memory")
            [(version, used_bytes)] = driver.execute(_READ_EXTENT)
        except sqlite3.Error:
            return  # The transaction meets the same.
        # Only VACUUM makes the file smaller, and that raises the version.
        if status.st_size < least_bytes and version <= known_version:
            self._was_overwritten = True
            raise self._lost_books()
        self._extent = version, min(status.st_size, used_bytes)
        connection.info["written"] = written

    def check(self, connection: Connection) -> None:
        """For a connection that has begun a transaction: it must have the files that are there now."""
        connection_notes = connection.info
        if "files" not in connection_notes:
            names = [str(self._path), *(f"{self._path.resolve()}{suffix}" for suffix in SQLITE_SUFFIXES[1:])]
            connection_notes["files"] = [(name, _identity(name)) for name in names]
        (_, books), *logs = connection_notes["files"]
        if books is None or _identity(self._path) != books or self._books not in (None, books):
            raise self._lost_books()
        self._books = books
        if any(log and _identity(name) != log for name, log in logs):
            # For good: a new connection would start a second log beside the one that the others write.
            self._log_was_lost = True
            raise self._lost_log()

    def _lost_books(self) -> Unreachable:
        return Unreachable(
            f"The database {self._path} was deleted, moved or replaced while in use. Put it back, or stop "
            "Galaxy's handlers and run `bursar database restore` on a backup."
        )

    def _lost_log(self) -> Unreachable:
        return Unreachable(
            f"The -wal or -shm file of the database {self._path} was deleted or replaced while in use. "
            "Restart Galaxy, then run `bursar audit` and `bursar reconcile`."
        )


def _identity(path: Path | str) -> _Identity:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def take_over_checkpoints(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA wal_autocheckpoint = 0")
    # The file is cut back when the log starts anew, so that its size tells when a checkpoint is due.
    connection.execute(f"PRAGMA journal_size_limit = {LONGEST_LOG_BYTES}")


def begin_writing(connection: Connection, connect: Callable[[], sqlite3.Connection], log: Path) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE")
    if _size_bytes(log) > LONGEST_LOG_BYTES:
        # A connection can make no checkpoint within its own transaction. This kind waits for no reader.
        # As with SQLite's own, a failure loses nothing, and the next writer tries again.
        with suppress(sqlite3.Error), closing(connect()) as other:
            other.execute("PRAGMA wal_checkpoint(PASSIVE)")
        # Only a transaction that begins after the checkpoint starts the log anew.
        connection.rollback()
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def _size_bytes(log: Path) -> int:
    try:
        return log.stat().st_size
    except FileNotFoundError:
        return 0  # A backup has none.
