"""What `sacct` proves about a job that is over. A history with a gap proves nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from accounting.bank import Run
from cluster_state.slurm.records import JobRecord
from galaxy_runner.dispatch.attempt import Attempt, Outcome, UsageSource
from galaxy_runner.dispatch.survey import Answers
from galaxy_runner.dispatch.tracking import runs_of_one_job
from galaxy_runner.dispatch.usage import billable_runs, completed_from_log, has_every_end, outcome_of

# The launcher turns a fenced or repeated job away at once. This allows for a slow node.
_TURNED_AWAY_WITHIN_SECONDS = 15
_MAY_BE_REQUEUED = (Outcome.NODE_FAIL, Outcome.PREEMPTED)
_RAN_ITS_COURSE = (Outcome.COMPLETED, Outcome.FAILED, Outcome.TIMEOUT, Outcome.OUT_OF_MEMORY)


@dataclass(frozen=True)
class Usage:
    runs: tuple[Run, ...]
    restarts: int


def usage_in_history(attempt: Attempt, history: Answers) -> Usage | None:
    """None unless the history is whole and ended. Raises NoAnswer, NoAccounting or UnreadableRecord."""
    rows = runs_of_one_job(attempt, history.records_of(attempt))
    if not has_every_end(rows):
        return None
    if attempt.usage_source is UsageSource.NOT_LAUNCHED:
        return Usage((), attempt.restarts)
    runs_of = partial(billable_runs, attempt, nodes=history.nodes)
    runs = runs_of(rows)
    if _lacks_runs(attempt, rows, runs):
        # What `sacct` does have outranks the job's own log.
        is_logged = attempt.usage_source is UsageSource.DIRECTORY and attempt.runs is not None
        return (
            Usage(completed_from_log(runs, attempt.runs or ()), attempt.restarts)
            if is_logged and runs
            else None
        )
    if _has_lost_its_end(attempt, rows):
        return None
    if attempt.runs is not None:
        known_rows = attempt.restarts + 1 if attempt.runs else 0
        while len(rows) > known_rows and len(runs) > len(attempt.runs) and _was_turned_away(rows[-1]):
            rows = rows[:-1]
            runs = runs_of(rows)
    if _was_requeued_after_its_end(attempt, rows):
        return _usage_without_the_gap(attempt, rows, runs_of)
    return Usage(runs, restarts=max(len(rows) - 1, 0))


def _lacks_runs(attempt: Attempt, rows: list[JobRecord], runs: tuple[Run, ...]) -> bool:
    """Slurm purges each run of a requeued job by its own date."""
    if len(rows) <= attempt.restarts:
        return True
    # The job's own log cannot tell a run that the cluster lost, which is free.
    is_logged = attempt.usage_source is UsageSource.DIRECTORY
    count = sum(row.was_allocated + len(row.earlier_sizes) for row in rows) if is_logged else len(runs)
    return count < len(attempt.runs or ())


def _has_lost_its_end(attempt: Attempt, rows: list[JobRecord]) -> bool:
    if outcome_of(rows[-1]) in _MAY_BE_REQUEUED and attempt.outcome in _RAN_ITS_COURSE:
        return True
    # The controller lost its state after the job had finished, and `sacct` counts on until its return.
    has_finished = attempt.outcome in (Outcome.COMPLETED, Outcome.FAILED)
    if has_finished and rows[attempt.restarts].was_cut_off_by_cold_start:
        return True
    # `sacctmgr show runawayjobs` closes a job whose end slurmdbd missed as if it had taken no time.
    took_time = bool(attempt.runs and attempt.runs[-1].seconds > _TURNED_AWAY_WITHIN_SECONDS)
    return took_time and rows[-1].state == "COMPLETED" and rows[-1].elapsed_seconds == 0


def _was_requeued_after_its_end(attempt: Attempt, rows: list[JobRecord]) -> bool:
    is_end_certain = attempt.usage_source in (UsageSource.CONTROLLER, UsageSource.ACCOUNTING)
    return is_end_certain and len(rows) > attempt.restarts and rows[attempt.restarts].state == "REQUEUED"


def _usage_without_the_gap(
    attempt: Attempt, rows: list[JobRecord], runs_of: Callable[[list[JobRecord]], tuple[Run, ...]]
) -> Usage:
    """A requeue overwrites the ended run's state in `sacct`, so up to there the attempt knows better."""
    ended = attempt.restarts + 1
    paid_rows = rows[: attempt.restarts if attempt.outcome in _MAY_BE_REQUEUED else ended]
    known = (attempt.runs or ())[: len(runs_of(paid_rows))]
    return Usage(known + runs_of(rows[ended:]), attempt.restarts)


def _was_turned_away(row: JobRecord) -> bool:
    return row.state in ("FAILED", "CANCELLED") and row.elapsed_seconds <= _TURNED_AWAY_WITHIN_SECONDS
