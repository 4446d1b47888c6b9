"""What a schedd's ad of a job says of the time that the job pays for. All times are the schedd's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from galaxy_runner.attempts.attempt import UsageSource

# Ours, in the submit description: the key of the job's attempt.
KEY_ATTRIBUTE = "BursarKey"
ATTRIBUTES = (
    *(KEY_ATTRIBUTE, "ClusterId", "JobStatus", "LastJobStatus", "ServerTime", "EnteredCurrentStatus"),
    *("JobCurrentStartDate", "LastRemoteWallClockTime", "HoldReasonCode", "LastHoldReasonCode"),
    *("VacateReasonCode", "LastSuspensionTime", "CumulativeSuspensionTime", "CommittedSuspensionTime"),
)

_RUNNING, _REMOVED, _COMPLETED, _HELD, _TRANSFERRING, _SUSPENDED = 2, 3, 4, 5, 6, 7
# Holds by which a policy ends a run for its time or its memory. Such a run pays, as it does in Slurm.
_HOLDS_AT_A_LIMIT = (3, 21, 26, 34, 46, 47)


class ScheddJob(NamedTuple):
    cluster_id: str
    # Of its latest run, without suspensions. 0 if that was evicted, or held through no fault of its own.
    seconds: int
    has_started: bool
    is_over: bool
    is_running: bool
    # Or was, until it was removed.
    is_suspended: bool

    @property
    def usage(self) -> tuple[int, UsageSource]:
        return self.seconds, UsageSource.ACCOUNTING if self.has_started else UsageSource.NOT_RUN


def read_ad(ad: Mapping[str, Any]) -> ScheddJob:
    """Names are in lower case, since HTCondor keeps whichever case it saw first."""

    def number(name: str) -> int:
        value = ad.get(name.lower())
        return round(value) if isinstance(value, int | float) else 0

    status, started_at = number("JobStatus"), number("JobCurrentStartDate")
    is_over = status in (_REMOVED, _COMPLETED)
    last_status = number("LastJobStatus") if status == _REMOVED else status
    until = number("EnteredCurrentStatus" if is_over else "ServerTime")
    if status == _SUSPENDED:
        until = number("LastSuspensionTime") or until
    # Only for a completed job does HTCondor tell this run's suspensions from those of earlier ones.
    suspended = number("CommittedSuspensionTime" if status == _COMPLETED else "CumulativeSuspensionTime")
    hold = number("HoldReasonCode") or number("LastHoldReasonCode")
    seconds = 0
    if started_at and last_status in (_RUNNING, _COMPLETED, _TRANSFERRING, _SUSPENDED):
        seconds = max(until - started_at - suspended, 1)
    elif last_status == _HELD and hold in _HOLDS_AT_A_LIMIT and number("VacateReasonCode") in (0, hold):
        seconds = max(number("LastRemoteWallClockTime") - suspended, 0)
    return ScheddJob(
        str(number("ClusterId")),
        seconds,
        has_started=bool(started_at),
        is_over=is_over,
        is_running=status in (_RUNNING, _TRANSFERRING),
        is_suspended=last_status == _SUSPENDED,
    )
