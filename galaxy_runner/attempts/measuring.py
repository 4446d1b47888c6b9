"""Notes what jobs really used, in batches, after their attempts have closed. No charge waits for it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement

from accounting.database import in_batches
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.sizing.run_times import tool_family

# As `measured_by` has it once nothing more is to be learnt. It is empty until then.
BY_NOBODY = "none"
# How long news of a job is awaited, and how far back a handler looks as it starts.
PATIENCE_SECONDS = 3600
_LOOK_BACK_SECONDS = 7 * 86_400
_LONGEST_PAUSE_SECONDS = 600
# A backlog, as after an upgrade, is worked off behind the new jobs.
MOST_AT_ONCE = 2000
# An attempt's closing is stored a little after its time, and by another machine's clock.
_OVERLAP_SECONDS = 600


class Use(NamedTuple):
    """What an attempt's last run used. None is unknown."""

    peak_mb: int | None = None
    cpu_seconds: int | None = None
    measured_by: str = BY_NOBODY


class JobFacts(NamedTuple):
    """What the portal says of an attempt's job."""

    tool_version: str = ""
    input_bytes: int | None = None
    # By the job's own word. None until the portal has finished the job.
    use: Use | None = Use()
    # The tool ran where the scheduler does not see it.
    has_escaped: bool = False
    # A user who writes a tool may give it any id, and must not teach the sizes of the tool that has it.
    is_own_tool: bool = False


# Each answers by key. The scheduler leaves out what it may yet learn.
AskPortal = Callable[[Sequence[Attempt]], Mapping[str, JobFacts]]
AskScheduler = Callable[[Sequence[Attempt]], Mapping[str, Use]]


class Measurer:
    """Any number may work on the same attempts, and each may stop at any point."""

    def __init__(
        self,
        store: AttemptStore,
        which: ColumnElement[bool],
        ask_portal: AskPortal,
        ask_scheduler: AskScheduler | None = None,
    ) -> None:
        self._store = store
        self._which = which
        self._ask_portal = ask_portal
        self._ask_scheduler = ask_scheduler
        self._done_until = 0.0
        self._not_before: dict[str, float] = {}

    def due(self, now: float) -> list[str]:
        """The keys of those to ask about now, newest first."""
        since = max(self._done_until, now - _LOOK_BACK_SECONDS)
        most = MOST_AT_ONCE + sum(moment > now for moment in self._not_before.values())
        closed_at = self._store.unmeasured(since, most, self._which)
        if len(closed_at) < most:
            self._done_until = min([now, *closed_at.values()]) - _OVERLAP_SECONDS
        self._not_before = {key: self._not_before.get(key, 0) for key in closed_at}
        return [key for key in closed_at if self._not_before[key] <= now]

    def measure(self, keys: Sequence[str], now: float, is_stopping: Callable[[], bool] = bool) -> None:
        for batch in in_batches(keys):
            if is_stopping():
                return
            attempts = [each for each in self._store.get_readable(batch).values() if each.closed_at]
            # Ever more rarely, and seldom for a row that cannot be read.
            self._not_before |= dict.fromkeys(batch, now + PATIENCE_SECONDS)
            self._not_before |= {
                each.key: now + min(_age(each, now) / 2, _LONGEST_PAUSE_SECONDS) for each in attempts
            }
            self._store.note_use(findings := self._findings(attempts, now))
            for key in findings:
                del self._not_before[key]

    def _findings(self, attempts: list[Attempt], now: float) -> dict[str, dict[str, object]]:
        facts_by_key = self._ask_portal(attempts)
        ran = [each for each in attempts if may_have_run(each)]
        seen = {each.key: Use() for each in attempts if not self._ask_scheduler or not may_have_run(each)}
        if self._ask_scheduler and ran:
            seen |= self._ask_scheduler(ran)
        findings = {}
        for attempt in attempts:
            facts = facts_by_key.get(attempt.key, JobFacts())
            uses = [Use() if facts.has_escaped else seen.get(attempt.key), facts.use]
            if None not in uses or _age(attempt, now) >= PATIENCE_SECONDS:
                findings[attempt.key] = _best([each for each in uses if each])._asdict() | {
                    "tool_family": "" if facts.is_own_tool else tool_family(attempt.tool),
                    "tool_version": attempt.tool_version or facts.tool_version,
                    "input_bytes": facts.input_bytes if attempt.input_bytes is None else attempt.input_bytes,
                }
        return findings


def may_have_run(attempt: Attempt) -> bool:
    return attempt.runs != () or bool(attempt.waived_seconds)


def _age(attempt: Attempt, now: float) -> float:
    return now - (attempt.closed_at or now)


def _best(uses: list[Use]) -> Use:
    """The scheduler's word comes first, since a job can write its own."""
    known = [each for each in uses if each.peak_mb] or [each for each in uses if each.cpu_seconds] or [Use()]
    return known[0]._replace(cpu_seconds=next((each.cpu_seconds for each in uses if each.cpu_seconds), None))
