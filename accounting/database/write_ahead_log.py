"""Keeps SQLite's write-ahead log short, without ever copying from it beside another connection's commit.

SQLite's own checkpoints do run beside commits, and before 3.51.3 that can lose one (the "WAL-reset bug").
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import Connection

# About where SQLite would make a checkpoint by itself.
LONGEST_BYTES = 4 * 2**20


def take_over_checkpoints(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA wal_autocheckpoint = 0")
    # The file is cut back when the log starts anew, so that its size tells when a checkpoint is due.
    connection.execute(f"PRAGMA journal_size_limit = {LONGEST_BYTES}")


def begin_writing(connection: Connection, connect: Callable[[], sqlite3.Connection], log: Path) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE")
    if _size_bytes(log) > LONGEST_BYTES:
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
