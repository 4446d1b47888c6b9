"""How long a wrapped runner's job ran, from what was seen of it. What the job wrote can only add to that."""

from typing import NamedTuple

from galaxy_runner.attempts.attempt import UsageSource

# Runners look at their jobs every second or so. Within this, a start or an end counts as seen.
_SEEN_WITHIN_SECONDS = 5


class Evidence(NamedTuple):
    """Times are the handlers', except for the job's own figure."""

    sent_at: float
    # When its runner first reported it running.
    started_at: float | None
    # It is known to have run until the first, and to have been over by the second.
    running_until: float
    over_by: float
    # Whether one process watched it from its hand-over on.
    was_watched: bool
    # It has a result or an exit code, and so has run even if nobody saw that.
    has_result: bool
    logged_seconds: int | None = None
    # As its scheduler reported it.
    reported_seconds: int | None = None
    # As when it started and was deleted while its handler was away.
    was_found_running: bool = False


def seen_seconds(started_at: float | None, running_until: float) -> int:
    return max(round(running_until - started_at), 0) if started_at else 0


def run_seconds(evidence: Evidence) -> tuple[int | None, UsageSource]:
    """0 if it never ran, and None if nobody can say."""
    seen = seen_seconds(evidence.started_at, evidence.running_until)
    possible = max(round(evidence.over_by - evidence.sent_at), 1)
    if evidence.reported_seconds:
        return min(evidence.reported_seconds, possible), UsageSource.ACCOUNTING
    logged = min(max(evidence.logged_seconds or 0, 0), possible)
    if logged > seen + _SEEN_WITHIN_SECONDS or (logged and not evidence.started_at):
        return logged, UsageSource.METRICS
    if evidence.started_at:
        if evidence.over_by - evidence.running_until <= _SEEN_WITHIN_SECONDS:
            return max(round(evidence.over_by - evidence.started_at), 1), UsageSource.RUNNER
        if logged > seen:
            return logged, UsageSource.METRICS
        return max(seen, 1), UsageSource.LAST_SEEN
    if evidence.logged_seconds is not None:
        return 1, UsageSource.METRICS
    if not (evidence.has_result or evidence.was_found_running):
        return 0, UsageSource.NOT_RUN
    # It came and went between two looks, or else while nobody looked.
    if evidence.was_watched or possible <= _SEEN_WITHIN_SECONDS:
        return 1, UsageSource.RUNNER
    return None, UsageSource.UNKNOWN


def end_of_run(evidence: Evidence, seconds: int | None, source: UsageSource) -> float:
    """Galaxy finishes a job only after any outage, and once its results are fetched."""
    if evidence.started_at and seconds and source in (UsageSource.METRICS, UsageSource.LAST_SEEN):
        return min(evidence.started_at + seconds, evidence.over_by)
    return max(evidence.over_by, evidence.sent_at)
