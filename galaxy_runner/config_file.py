"""Tells a file that has been saved from one that is being saved, whose first half may well be valid."""

import os
import time
from pathlib import Path

# How long a save may pause between two writes.
SETTLE_SECONDS = 2.0
# A save that stalls, as on a slow mount, stops at the end of a block and so mostly within a line.
UNFINISHED_LINE_SECONDS = 60.0
# The first, for a process that starts, and has no earlier version to go on with meanwhile.
SETTLE_AT_START_SECONDS = 1.0


def has_settled(status: os.stat_result, unchanged_since: float, settle_seconds: float) -> bool:
    """`status` must be taken after the reading. The monotonic time serves a file dated in the future."""
    # A write sets both times. A later change, such as a rename into place, is the last step of a save.
    if status.st_ctime_ns > status.st_mtime_ns:
        return True
    return max(time.time() - status.st_mtime, time.monotonic() - unchanged_since) >= settle_seconds


def mark_as_saved(path: Path) -> Path:
    """Lets a file that is whole count at once. The clock of file times is too coarse to show every rename."""
    status = path.stat()
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - 1_000_000))
    return path
