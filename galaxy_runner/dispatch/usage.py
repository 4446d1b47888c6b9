"""What a job's runs come to: the outcome, and the runs that are paid for."""

from collections.abc import Sequence

from accounting.bank import Resources, Run
from cluster_state.slurm.records import JobRecord
from galaxy_runner.dispatch.attempt import Outcome
from galaxy_runner.dispatch.trace import LoggedRun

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


def billable_runs(records: Sequence[JobRecord]) -> tuple[Run, ...]:
    return tuple(
        _run_of(record)
        for record in records
        if record.was_allocated and _OUTCOME_BY_STATE.get(record.state) not in _CLUSTERS_FAULT
    )


def billable_logged_runs(logged: Sequence[LoggedRun]) -> tuple[Run, ...]:
    return tuple(entry.run for entry in logged if entry.outcome not in (None, *_CLUSTERS_FAULT))


def _run_of(record: JobRecord) -> Run:
    allocation = record.allocation
    resources = Resources(
        cpus=allocation.cpus,
        nodes=allocation.nodes,
        memory_mb=allocation.memory_mb,
        gpus=allocation.gpus,
        partition=record.partition or None,
        qos=None if record.qos in ("", "(null)") else record.qos,
    )
    return Run(resources, record.elapsed_seconds)
