"""What a job's runs come to: the outcome, and the runs that are paid for."""

from collections.abc import Sequence

from accounting.bank import Run
from cluster_state.slurm.records import JobRecord
from galaxy_runner.dispatch.attempt import Attempt, Outcome
from galaxy_runner.dispatch.trace import LoggedRun
from galaxy_runner.dispatch.uncounted import NodeCatalogue, occupied

_OUTCOME_BY_STATE = {
    "BOOT_FAIL": Outcome.NODE_FAIL,
    "CANCELLED": Outcome.CANCELLED,
    "COMPLETED": Outcome.COMPLETED,
    "DEADLINE": Outcome.CANCELLED,
    "FAILED": Outcome.FAILED,
    "NODE_FAIL": Outcome.NODE_FAIL,
    "OUT_OF_MEMORY": Outcome.OUT_OF_MEMORY,
    "PREEMPTED": Outcome.PREEMPTED,
    "TIMEOUT": Outcome.TIMEOUT,
}
_CLUSTERS_FAULT = (Outcome.NODE_FAIL, Outcome.PREEMPTED)


def outcome_of(record: JobRecord) -> Outcome:
    return _OUTCOME_BY_STATE[record.state]


def has_every_end(rows: Sequence[JobRecord]) -> bool:
    """Whether `sacct` knows that the job is over, and how long each of its runs took."""
    return bool(rows) and rows[-1].has_ended and all(row.state != "RUNNING" for row in rows)


def finished(rows: Sequence[JobRecord]) -> list[JobRecord]:
    """Those of `sacct`'s rows whose time is final."""
    return [row for row in rows if row.state not in ("RUNNING", "SUSPENDED")]


def has_every_run(rows: Sequence[JobRecord], outcome: Outcome | None, restarts: int) -> bool:
    """Of a job that is known to have ended so, and to have begun no run after that many restarts."""
    known = [*rows[: restarts + 1], *(row for row in rows[restarts + 1 :] if row.was_allocated)]
    # An earlier run can read NODE_FAIL too, so an ended last row alone proves nothing.
    if len(known) <= restarts:
        return False
    # Cancelled while being requeued, a job never gets a last row.
    if outcome is Outcome.CANCELLED and known[-1].state == "REQUEUED":
        return all(row.state != "RUNNING" for row in known)
    return has_every_end(known)


def billable_runs(attempt: Attempt, records: Sequence[JobRecord], nodes: NodeCatalogue) -> tuple[Run, ...]:
    """One for each size that each run had. Raises NoAnswer or UnreadableRecord."""
    return tuple(
        Run(occupied(attempt, stretch, nodes), stretch.elapsed_seconds)
        for record in records
        if record.was_allocated and _OUTCOME_BY_STATE.get(record.state) not in _CLUSTERS_FAULT
        for stretch in (*record.earlier_sizes, record)
    )


def billable_logged_runs(logged: Sequence[LoggedRun]) -> tuple[Run, ...]:
    return tuple(entry.run for entry in logged if entry.outcome not in (None, *_CLUSTERS_FAULT))


def completed_from_log(reported: Sequence[Run], logged: Sequence[Run]) -> tuple[Run, ...]:
    """A job can write its own log, so that only adds the runs that Slurm has not reported."""
    runs: list[Run] = list(logged)
    unmatched = list(range(len(logged)))
    for run in reported:
        if unmatched:
            _, at = min((abs(logged[index].seconds - run.seconds), index) for index in unmatched)
            unmatched.remove(at)
            runs[at] = run
        else:
            runs.append(run)
    return tuple(runs)
