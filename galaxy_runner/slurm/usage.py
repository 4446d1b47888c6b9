"""What a job's runs come to, by Slurm's records: the outcome, and the runs that are paid for.

By default Slurm's accounting has no GPUs, and it has memory only where Slurm schedules by memory. Both are
then worked out from the job's specification and the nodes that it ran on, neither of which a job can change.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from accounting.bank import Resources, Run
from cluster_state.slurm.records import JobRecord
from galaxy_runner.attempts.attempt import CANCELLATIONS, CLUSTERS_FAULTS, Attempt, Outcome, UsageSource
from galaxy_runner.attempts.backend import Usage
from galaxy_runner.slurm.job_directory import JobDirectory, LoggedRun, rated_destination
from galaxy_runner.slurm.queries import Answers, NodeCatalogue, key_in, slurm_id_of, submitted_spec
from galaxy_runner.spec import NodeSize, Spec
from galaxy_runner.spec.model import ALL_MEMORY, as_gpu_count
from galaxy_runner.spec.values import divide_up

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


def outcome_of(record: JobRecord) -> Outcome:
    return _OUTCOME_BY_STATE[record.state]


def has_every_end(rows: Sequence[JobRecord]) -> bool:
    """Whether `sacct` knows that the job is over, and how long each of its runs took."""
    return bool(rows) and rows[-1].has_ended and all(row.state != "RUNNING" for row in rows)


def finished(rows: Sequence[JobRecord]) -> list[JobRecord]:
    """Those of `sacct`'s rows whose time is final."""
    return [row for row in rows if row.state not in ("RUNNING", "SUSPENDED")]


def has_every_run(rows: Sequence[JobRecord], outcome: Outcome | None, restarts: int) -> bool:
    """Whether `sacct` has all runs of a job that ended so, and began none after that many restarts."""
    known = [*rows[: restarts + 1], *(row for row in rows[restarts + 1 :] if row.was_allocated)]
    # An earlier run can read NODE_FAIL too, so an ended last row alone proves nothing.
    if len(known) <= restarts:
        return False
    # Cancelled while being requeued, a job never gets a last row.
    if outcome in CANCELLATIONS and known[-1].state == "REQUEUED":
        return all(row.state != "RUNNING" for row in known)
    return has_every_end(known)


def billable_runs(attempt: Attempt, records: Sequence[JobRecord], nodes: NodeCatalogue) -> tuple[Run, ...]:
    """The runs that are paid for, one for each size that each had. Raises NoAnswer or UnreadableRecord."""
    return tuple(run for record in filter(_is_paid_for, records) for run in _sizes(attempt, record, nodes))


def _sizes(attempt: Attempt, record: JobRecord, nodes: NodeCatalogue) -> list[Run]:
    stretches = (*record.earlier_sizes, record)
    runs = [Run(occupied(attempt, each, nodes), each.elapsed_seconds) for each in stretches]
    if record.has_lost_its_first_size and (held := attempt.resources):
        first = runs[0].resources
        if first.nodes > runs[-1].resources.nodes:
            first = replace(first, cpus=max(first.cpus, held.cpus), gpus=max(first.gpus, held.gpus))
        runs[0] = replace(runs[0], resources=replace(first, memory_mb=max(first.memory_mb, held.memory_mb)))
    return runs


def _is_paid_for(record: JobRecord) -> bool:
    return record.was_allocated and _OUTCOME_BY_STATE.get(record.state) not in CLUSTERS_FAULTS


def places(attempt: Attempt, records: Sequence[JobRecord]) -> dict[str, str]:
    """The attempt's `nodes` and `paid_nodes`, with those of these runs."""

    def joined(known: str, runs: Iterable[JobRecord]) -> str:
        lists = [each.node_list for run in runs for each in (*run.earlier_sizes, run) if each.was_allocated]
        return ",".join(dict.fromkeys(filter(None, [*lists, known])))

    return {
        "nodes": joined(attempt.nodes, records),
        "paid_nodes": joined(attempt.paid_nodes, filter(_is_paid_for, records)),
    }


def billable_logged_runs(logged: Sequence[LoggedRun]) -> tuple[Run, ...]:
    return tuple(entry.run for entry in logged if entry.outcome not in (None, *CLUSTERS_FAULTS))


def completed_from_log(reported: Sequence[Run], logged: Sequence[Run]) -> tuple[Run, ...]:
    """Slurm's runs, and those of the log that it has not reported. A job can write its own log."""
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


def counted_by_slurm(record: JobRecord) -> Resources:
    allocation = record.allocation
    return Resources(
        cpus=allocation.cpus,
        nodes=allocation.nodes,
        memory_mb=allocation.memory_mb,
        gpus=allocation.gpus,
        partition=record.partition or None,
        qos=None if record.qos in ("", "(null)") else record.qos,
    )


def occupied(attempt: Attempt, record: JobRecord, catalogue: NodeCatalogue) -> Resources:
    """The resources that a run had. Raises NoAnswer if that depends on nodes that cannot be looked up."""
    counted = replace(counted_by_slurm(record), destination=rated_destination(attempt))
    spec = submitted_spec(attempt)
    if spec is None:
        return counted
    gpus = counted.gpus or _gpus(attempt, spec, record, catalogue)
    counted = replace(counted, gpus=gpus)
    return replace(counted, memory_mb=counted.memory_mb or _memory_mb(attempt, spec, counted))


def _gpus(attempt: Attempt, spec: Spec, record: JobRecord, catalogue: NodeCatalogue) -> float:
    allocation, held = record.allocation, attempt.resources or Resources(cpus=0)
    first_nodes = (*record.earlier_sizes, record)[0].allocation.nodes
    if record.was_resized:  # The controller has only its last size.
        first_nodes = max(first_nodes, spec.node_range[0])
    at_first, most_asked = (spec.on_nodes(each).known_footprint().gpus for each in (first_nodes, held.nodes))
    # The nodes that a job gives up take their share of its GPUs with them.
    asked = divide_up(at_first * allocation.nodes, first_nodes)
    # A whole node comes with all its GPUs, and the hold was for the node that has the most.
    may_have_all = held.gpus > most_asked or (spec.whole_nodes and asked)
    if not (may_have_all or spec.gpu_parts):
        return asked
    charged = {run.resources.gpus for run in attempt.runs or () if run.resources.nodes == allocation.nodes}
    if attempt.closed_at and len(charged) == 1 and 0 not in charged:
        return charged.pop()  # The nodes may have changed since, which must not reprice the job.
    nodes = catalogue.nodes_of(attempt, record)
    if not nodes:
        return as_gpu_count(max(asked, held.gpus * allocation.nodes / held.nodes))
    if spec.whole_nodes or (not spec.gpu_parts and allocation.cpus >= sum(node.slots for node in nodes)):
        return max(asked, sum(node.gpus for node in nodes))
    return as_gpu_count(asked + sum(spec.gpu_share(NodeSize(parts_per_gpu=n.parts_per_gpu)) for n in nodes))


def _memory_mb(attempt: Attempt, spec: Spec, run: Resources) -> int:
    if spec.memory is None or spec.memory == ALL_MEMORY:
        held = attempt.resources
        return held.memory_mb * run.nodes // held.nodes if held else 0
    return round(spec.memory.mb * {"node": run.nodes, "cpu": run.cpus, "gpu": run.gpus}[spec.memory.per])


# The launcher turns a fenced or repeated job away at once. This allows for a slow node.
_TURNED_AWAY_WITHIN_SECONDS = 15
_RAN_ITS_COURSE = (Outcome.COMPLETED, Outcome.FAILED, Outcome.TIMEOUT, Outcome.OUT_OF_MEMORY)


def usage_in_history(attempt: Attempt, history: Answers) -> Usage | None:
    """A job's usage by `sacct`, if its history is whole and ended.

    Raises NoAnswer, NoAccounting or UnreadableRecord.
    """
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
    return Usage(runs, max(len(rows) - 1, 0), places(attempt, rows))


def _lacks_runs(attempt: Attempt, rows: list[JobRecord], runs: tuple[Run, ...]) -> bool:
    """Slurm purges each run of a requeued job by its own date."""
    if len(rows) <= attempt.restarts:
        return True
    # The job's own log cannot tell a run that the cluster lost, which is free.
    is_logged = attempt.usage_source is UsageSource.DIRECTORY
    count = sum(row.was_allocated + len(row.earlier_sizes) for row in rows) if is_logged else len(runs)
    return count < len(attempt.runs or ())


def _has_lost_its_end(attempt: Attempt, rows: list[JobRecord]) -> bool:
    if outcome_of(rows[-1]) in CLUSTERS_FAULTS and attempt.outcome in _RAN_ITS_COURSE:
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
    paid_rows = rows[: attempt.restarts if attempt.outcome in CLUSTERS_FAULTS else ended]
    known = (attempt.runs or ())[: len(runs_of(paid_rows))]
    return Usage(known + runs_of(rows[ended:]), attempt.restarts)


def _was_turned_away(row: JobRecord) -> bool:
    return row.state in ("FAILED", "CANCELLED") and row.elapsed_seconds <= _TURNED_AWAY_WITHIN_SECONDS


def runs_of_one_job(attempt: Attempt, records: list[JobRecord]) -> list[JobRecord]:
    """Of all that carries the attempt's key, the rows of the one job that ran it or is going to."""
    current = [record for record in records if is_current(record, attempt)]
    ids = {slurm_id_of(record, attempt) for record in current}
    if not ids or ids == {attempt.external_id}:
        return current
    live = sorted(slurm_id_of(record, attempt) for record in current if not record.has_ended)
    chosen = JobDirectory(attempt).started_job_id or (live[0] if live else attempt.external_id or min(ids))
    return [record for record in current if slurm_id_of(record, attempt) == chosen]


def is_current(record: JobRecord, attempt: Attempt) -> bool:
    return record.name.endswith(attempt.token) or key_in(record.name) != attempt.key
