"""When a past job's last run ended and how long it took, by its history of states."""

from collections.abc import Sequence
from typing import NamedTuple

from galaxy_runner.wrapped.records import Entry

# A job that is deleted after its end keeps that end.
_ENDS = ("ok", "error", "failed", "deleting", "deleted_new", "deleted", "stop", "stopped")


class LastRun(NamedTuple):
    has_succeeded: bool
    was_seen_running: bool
    # None where the history does not tell.
    ended_at: float | None
    seconds: int | None


def last_run(state: str, entries: Sequence[Entry]) -> LastRun:
    """The time includes the handler's delays, and any staging of files."""
    has_succeeded = state == "ok" or (state == "deleted" and any(each.state == "ok" for each in entries))
    started_at = left_at = ended_at = None
    for entry in entries:
        if entry.state == "running":
            if started_at is None or left_at is not None:
                started_at, left_at = entry.at, None
            ended_at = None
        elif entry.state in _ENDS:
            ended_at, left_at = ended_at or entry.at, left_at or entry.at
        elif entry.state in ("resubmitted", "queued") and has_succeeded:
            # That was not the run which succeeded.
            started_at = left_at = ended_at = None
        elif entry.state != "waiting":
            left_at, ended_at = left_at or entry.at, None
    seconds = max(round(left_at - started_at), 0) if started_at and left_at else None
    return LastRun(has_succeeded, started_at is not None, ended_at, seconds)
