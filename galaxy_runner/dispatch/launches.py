"""Finds jobs that Slurm showed as running, and that no node ever began.

A controller that is stopping can drop a launch, and a prolog can hang. The job's directory raises the doubt.
Only Slurm can settle it, since a job could remove its own marker.
"""

from collections.abc import Collection

from cluster_state.commands import NoAnswer
from cluster_state.slurm.jobs import NoAccounting, list_unlaunched
from galaxy_runner.dispatch.attempt import Attempt, Outcome
from galaxy_runner.dispatch.survey import by_cluster_and_job_id, start_of_search, uids_of
from galaxy_runner.dispatch.trace import Trace

# By how much Slurm's count may rightly exceed the job's own log.
PROLOG_SECONDS = 60


def seems_unlaunched(ended: Attempt) -> bool:
    """Of an attempt as Slurm's record would end it."""
    seconds = sum(run.seconds for run in ended.runs or ())
    # The controller does not say how long the earlier runs of a requeued job took.
    may_have_waited = seconds > PROLOG_SECONDS or ended.restarts > 0
    if not (ended.outcome is Outcome.TIMEOUT or (ended.outcome is Outcome.CANCELLED and may_have_waited)):
        return False
    trace = Trace(ended)
    return trace.never_started and not trace.logged_runs()


def ask_whether_unlaunched(doubted: Collection[Attempt]) -> dict[str, bool | NoAnswer | NoAccounting]:
    """By key, from one `sacct` for each cluster. False may yet turn to True while slurmdbd lags."""
    answers: dict[str, bool | NoAnswer | NoAccounting] = {}
    for cluster, by_id in by_cluster_and_job_id(doubted).items():
        group = by_id.values()
        try:
            unlaunched_ids = list_unlaunched(uids_of(group), start_of_search(group), by_id, cluster)
        except (NoAnswer, NoAccounting) as silence:
            answers |= {attempt.key: silence for attempt in group}
        else:
            answers |= {attempt.key: job_id in unlaunched_ids for job_id, attempt in by_id.items()}
    return answers
