"""bursar.yml as a file. The first half of one that is being saved may well be valid, and must not count."""

import os
import stat
import time
from dataclasses import dataclass, field
from pathlib import Path

from accounting.permissions import is_open_to_everyone
from cluster_state.files import UnreadableFile, read_with_status

# How long a save may pause between two writes.
SETTLE_SECONDS = 2.0
# A save that stalls, as on a slow mount, stops at the end of a block and so mostly within a line.
UNFINISHED_LINE_SECONDS = 60.0
# The first, for a process that starts, and has no earlier version to go on with meanwhile.
SETTLE_AT_START_SECONDS = 1.0
_LONGEST_SAVE_SECONDS = 30
_MOST_MB = 1


class ConfigError(Exception):
    """One line that names the file and the key, and never a password."""


@dataclass(frozen=True)
class FileVersion:
    """The file as one reading found it."""

    path: Path
    content: bytes = field(repr=False)
    is_open_to_everyone: bool
    status: os.stat_result = field(repr=False, compare=False)

    def was_written_since(self, earlier: "FileVersion") -> bool:
        return self != earlier or self.status.st_mtime_ns != earlier.status.st_mtime_ns

    def is_finished_edit(self, unchanged_since: float) -> bool:
        ends_a_line = self.content.endswith(b"\n")
        return self.has_settled(unchanged_since, SETTLE_SECONDS if ends_a_line else UNFINISHED_LINE_SECONDS)

    def has_settled(self, unchanged_since: float, settle_seconds: float) -> bool:
        """`unchanged_since` is by the monotonic clock, which serves a file dated in the future."""
        # A write sets both times. A later change, such as a rename into place, is the last step of a save.
        if self.status.st_ctime_ns > self.status.st_mtime_ns:
            return True
        return max(time.time() - self.status.st_mtime, time.monotonic() - unchanged_since) >= settle_seconds


def read_version(path: Path) -> FileVersion:
    try:
        content, status = read_with_status(path, _MOST_MB)
    except UnreadableFile as error:
        missing = f"{path} does not exist: run `bursar init`, or name the file with --config"
        raise ConfigError(
            missing if isinstance(error.__context__, FileNotFoundError) else str(error)
        ) from None
    return FileVersion(path, content, is_open_to_everyone(path), status)


def read_settled(path: str | os.PathLike[str]) -> FileVersion:
    """Waits for a save to end. A pipe can be read only once, and to its end."""
    file = read_version(Path(os.path.abspath(path)))
    started_at = unchanged_since = time.monotonic()
    while stat.S_ISREG(file.status.st_mode) and not file.has_settled(
        unchanged_since, SETTLE_AT_START_SECONDS
    ):
        if time.monotonic() > started_at + _LONGEST_SAVE_SECONDS:
            raise ConfigError(
                f"{file.path} has kept changing for {_LONGEST_SAVE_SECONDS} s: stop what writes it"
            )
        time.sleep(0.05)
        before, file = file, read_version(file.path)
        if file.was_written_since(before):
            unchanged_since = time.monotonic()
    return file


def mark_as_saved(path: Path) -> Path:
    """Lets a file that is whole count at once. The clock of file times is too coarse to show every rename."""
    status = path.stat()
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - 1_000_000))
    return path
