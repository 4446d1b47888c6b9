"""Finds jobs that Slurm has accepted, and will not start until someone changes the cluster or releases them.

They are reported and never cancelled, since an administrator may be about to mend the partition.
"""

import re
from collections.abc import Iterable

from cluster_state.model import Job, JobState
from cluster_state.slurm.jobs import list_pending
from galaxy_runner.dispatch.attempt import Attempt, State
from galaxy_runner.dispatch.survey import by_cluster_and_job_id, uids_of
from galaxy_runner.dispatch.uncounted import submitted_spec
from galaxy_runner.spec import Option

# Slurm's reasons that no other job's end can remove.
_LASTING_REASON = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|MaxMemPerLimit|Invalid(Account|QOS)"
    r"|(Account|QOS)NotAllowed|(Assoc|QOS)Max\w+Per(Job|JobLimit|Node)|QOSMin\w+|DependencyNeverSatisfied"
    r"|Reservation(Deleted|Invalid)|JobHoldMaxRequeue|JobHeld(Admin|User)|SPECIAL_EXIT|.*requeued.*held.*"
)


def stuck_reasons(attempts: Iterable[Attempt]) -> dict[str, str]:
    """Slurm's reason, by key. One `squeue` for each cluster; raises NoAnswer."""
    local = (attempt for attempt in attempts if attempt.state is State.SUBMITTED and not attempt.login)
    return {
        by_id[job.id].key: job.reason
        for cluster, by_id in by_cluster_and_job_id(local).items()
        for job in list_pending(uids_of(by_id.values()), cluster)
        if job.id in by_id and _is_stuck(job, by_id[job.id])
    }


def _is_stuck(job: Job, attempt: Attempt) -> bool:
    if job.reason == "JobHeldUser" and (spec := submitted_spec(attempt)) and Option("hold") in spec.options:
        return False  # The site submits it held, and releases it itself.
    # A job of several partitions can show the reason of one, and yet start in another.
    return (job.is_blocked or job.state is JobState.HELD) and bool(_LASTING_REASON.fullmatch(job.reason))
