"""Backup, restore and claim of an SQLite file. A copy gets its name only once it is whole and checked."""

import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from accounting.bank import BankError, InvalidRequest, Unreachable
from accounting.database.connections import Database, SchemaMismatch
from accounting.database.database_owner import DatabaseOwner, refuse_another_hosts_file, set_owner, this_host
from accounting.database.sqlite import SET_ASIDE, SQLITE_SUFFIXES
from accounting.ledger.audit import Audit, audit

_LOCK_WAIT_SECONDS = 30


@dataclass(frozen=True)
class Restoration:
    # None for a copy that `back_up` did not make.
    backed_up_at: int | None
    # Where the books that were there have been kept.
    replaced: Path | None


def open_unchecked(path: Path) -> Database:
    """Also an earlier release's file, which cannot be upgraded until it has been claimed or restored."""
    return Database(path, checks_owner=False, opens_older=True)


def back_up(path: Path, backup: Path) -> Audit:
    """One moment's books, while handlers work on. Books that do not add up are kept too, as evidence."""
    if os.path.lexists(backup):
        raise InvalidRequest(f"{backup} exists. Name a new file: a backup overwrites nothing.")
    refuse_another_hosts_file(path)
    _read_owner(path).check(path)
    taken_at = int(time.time())
    with _checked_copy(path, beside=backup) as copy:
        with closing(open_unchecked(copy)) as database, database.transaction() as connection:
            set_owner(connection, host=None, backed_up_at=taken_at)
            result = audit(connection)
        _copy_permissions(path, copy)
        _put_in_place(copy, backup)
    return result


def restore(backup: Path, path: Path) -> Restoration:
    """No handler may be running. What was at `path`, sound or damaged, is kept beside it."""
    if not backup.is_file():
        raise InvalidRequest(f"There is no backup at {backup}.")
    with _checked_copy(backup, beside=path) as copy:
        try:
            found = _read_owner(copy)
        except SchemaMismatch:
            raise InvalidRequest(f"{backup} is not a backup of the books by this release.") from None
        _refuse_if_moved(found, backup)
        with closing(open_unchecked(copy)) as database:
            with database.transaction() as connection:
                set_owner(connection, host=this_host(), backed_up_at=None)
            database.upgrade()
        _copy_permissions(path if path.exists() else backup, copy)
        replaced = _set_aside(path)
        _put_in_place(copy, path)
    return Restoration(found.backed_up_at, replaced)


def claim(path: Path) -> str | None:
    """Make this host the file's one host. Returns the one before."""
    with closing(open_unchecked(path)) as database, database.transaction() as connection:
        found = DatabaseOwner.read(connection)
        found._replace(host=None).check(path)
        set_owner(connection, host=this_host())
    # The first look at a file's host does not read the write-ahead log.
    with closing(sqlite3.connect(path, timeout=_LOCK_WAIT_SECONDS)) as driver:
        if driver.execute("PRAGMA wal_checkpoint(FULL)").fetchone()[0]:
            raise BankError(f"{path} is in use. Stop what uses it, and claim it again.")
    return found.host


def _read_owner(path: Path) -> DatabaseOwner:
    with closing(open_unchecked(path)) as database, database.reading() as connection:
        return DatabaseOwner.read(connection)


def _refuse_if_moved(found: DatabaseOwner, path: Path) -> None:
    if found.moved_to:
        raise BankError(
            f"The books in {path} have moved to {found.moved_to}. Restoring would make a second set to "
            "spend from, so nothing was changed."
        )


@contextmanager
def _checked_copy(source: Path, beside: Path) -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix=f".{beside.name}.", dir=beside.parent) as directory:
            copy = Path(directory, "copy")
            uri = f"{source.absolute().as_uri()}?mode=ro"
            with (
                closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_WAIT_SECONDS)) as original,
                closing(sqlite3.connect(copy)) as duplicate,
            ):
                original.backup(duplicate)
                # One file, which can be read from a disk that cannot be written.
                duplicate.execute("PRAGMA journal_mode = DELETE")
                (verdict,) = duplicate.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise sqlite3.DatabaseError(verdict.splitlines()[-1])
            yield copy
    except sqlite3.DatabaseError as error:
        raise BankError(f"{source} cannot be copied to {beside}: {error}.") from None
    except OSError as error:
        raise InvalidRequest(f"{beside} cannot be written: {error.strerror}.") from None


def _copy_permissions(model: Path, copy: Path) -> None:
    """Never open to others. The owner is kept, since root may copy the file that Galaxy's user must write."""
    status = model.stat()
    copy.chmod(status.st_mode & 0o660 | 0o600)
    with suppress(PermissionError):
        os.chown(copy, status.st_uid, status.st_gid)


def _set_aside(path: Path) -> Path | None:
    now = int(time.time())
    # Marked as a backup, it refuses a process that still has it open. A damaged file refuses anyway.
    with suppress(Unreachable), closing(open_unchecked(path)) as old, old.transaction() as connection:
        found = DatabaseOwner.read(connection)
        _refuse_if_moved(found, path)
        set_owner(connection, host=None, backed_up_at=found.backed_up_at or now)
    stem = f"{path.name}{SET_ASIDE}{time.strftime('%Y%m%dT%H%M%S', time.gmtime(now))}"
    kept = path.with_name(f"{stem}-{os.urandom(2).hex()}")
    # A write-ahead log left behind would be played into the restored file.
    for suffix in SQLITE_SUFFIXES:
        with suppress(FileNotFoundError):
            os.rename(f"{path}{suffix}", f"{kept}{suffix}")
    return kept if kept.exists() else None


def _put_in_place(copy: Path, path: Path) -> None:
    copy.rename(path)
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
