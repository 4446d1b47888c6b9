"""What ended jobs really used, by one `sacct` for each cluster."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from cluster_state.commands import NoAnswer
from cluster_state.slurm.jobs import NoAccounting, list_steps, sampling_seconds
from cluster_state.slurm.records import JobRecord, Listing
from cluster_state.slurm.steps import JobStep, cpu_seconds_of, peak_mb_of
from galaxy_runner.attempts.attempt import Attempt, split_external_id
from galaxy_runner.attempts.measuring import Use
from galaxy_runner.slurm.queries import JobIndex, uids_of
from galaxy_runner.slurm.usage import has_every_run, is_current

log = logging.getLogger(__name__)

BY_SACCT = "sacct"
# The first look comes as the job starts, and says nothing. One more could still be before the tool's start.
LEAST_SAMPLES = 2
# So that a backlog does not wait out a time limit for each of its batches.
_REST_SECONDS = 10


class SacctUse:
    """Leaves out the attempts that Slurm cannot tell of yet."""

    def __init__(self) -> None:
        self._failed_at: dict[str | None, float] = {}

    def __call__(self, attempts: Sequence[Attempt]) -> dict[str, Use]:
        uses = {each.key: Use() for each in attempts if not each.external_id}
        groups: dict[str | None, list[Attempt]] = defaultdict(list)
        for attempt in attempts:
            if attempt.external_id:
                groups[split_external_id(attempt.external_id)[1]].append(attempt)
        for cluster, group in groups.items():
            if cluster in self._failed_at and time.monotonic() < self._failed_at[cluster] + _REST_SECONDS:
                continue
            try:
                uses |= _ask(cluster, group)
            except NoAccounting:
                uses |= {each.key: Use() for each in group}
            except NoAnswer as silence:
                if cluster not in self._failed_at:
                    log.warning("Measuring jobs is put off: %s", silence)
                self._failed_at[cluster] = time.monotonic()
            else:
                self._failed_at.pop(cluster, None)
        return uses


def _ask(cluster: str | None, attempts: list[Attempt]) -> dict[str, Use]:
    job_ids = {each.key: split_external_id(each.external_id or "")[0] for each in attempts}
    steps = list_steps(uids_of(attempts), set(job_ids.values()), cluster)
    interval_seconds = sampling_seconds(cluster)
    index = JobIndex(Listing(list(steps), []))
    uses = {}
    for attempt in attempts:
        rows = [
            row
            for row in index.records_of(attempt)
            if row.job_id == job_ids[attempt.key] and is_current(row, attempt) and row.state != "REVOKED"
        ]
        if use := _of_last_run(attempt, rows, steps, interval_seconds):
            uses[attempt.key] = use
    return uses


def _of_last_run(
    attempt: Attempt,
    rows: list[JobRecord],
    steps: Mapping[JobRecord, list[JobStep] | None],
    interval_seconds: int | None,
) -> Use | None:
    if any(row.state == "RESIZING" for row in rows):
        return Use()  # It had no one size to compare its use with.
    if not has_every_run(rows, attempt.outcome, attempt.restarts):
        return None
    # Any later run was turned away by the launcher.
    if (own := steps[rows[attempt.restarts]]) is None:
        return None
    seconds = max((step.ended_at - step.started_at for step in own), default=0)
    was_sampled = interval_seconds is not None and seconds > LEAST_SAMPLES * interval_seconds
    peak_mb, cpu_seconds = peak_mb_of(own) if was_sampled else None, cpu_seconds_of(own)
    return Use(peak_mb, cpu_seconds, BY_SACCT) if peak_mb or cpu_seconds else Use()
