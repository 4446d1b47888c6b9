"""Takes a held attempt into Slurm."""

import logging
import shlex
import time
from dataclasses import dataclass, replace
from typing import Any

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from accounting.bank import Unreachable
from galaxy_runner.dispatch.attempt import Attempt, Billing, Outcome, State, UsageSource, slurm_job_name
from galaxy_runner.dispatch.line import PORTAL_IS_FULL
from galaxy_runner.dispatch.site import Site
from galaxy_runner.dispatch.store import AttemptStore, SlurmIsFull
from galaxy_runner.dispatch.submitters import OutcomeUnknown, Rejected, Submission, Submitter, TryLater
from galaxy_runner.dispatch.throttle import Throttle
from galaxy_runner.dispatch.trace import Chown, Trace
from galaxy_runner.dispatch.tracking import ending
from galaxy_runner.spec import SpecError, parse_spec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobScript:
    path: str
    stdout_file: str
    stderr_file: str
    # Starts the Slurm job's name, unless the specification gives one.
    label: str


def send(
    site: Site,
    throttle: Throttle,
    attempt: Attempt,
    script: JobScript,
    submitter: Submitter,
    chown: Chown | None = None,
) -> Attempt:
    """Returns the attempt still held if it must wait, and still submitting if Slurm may have it."""
    if throttle.obstacle(attempt):
        return attempt
    settings = site.settings
    # The launcher comes first: from `submitting` on, its directory is the evidence.
    submission = _prepare(replace(attempt, submissions=attempt.submissions + 1), script, site)
    try:
        attempt = site.store.move_into_slurm(
            attempt,
            settings.max_jobs_in_slurm,
            state=State.SUBMITTING,
            submissions=attempt.submissions + 1,
            deadline_at=time.time() + settings.submit_deadline_seconds,
        )
    except SlurmIsFull:
        throttle.note_turned_away(attempt, PORTAL_IS_FULL)
        return attempt
    changes = _submit(attempt, submission, submitter, throttle, chown)
    try:
        return _record(site.store, attempt, changes) if changes else attempt
    except Unreachable as outage:
        log.warning(
            "(%s) Slurm's answer could not be stored, so the job is looked for: %s", attempt.key, outage
        )
        return attempt


def _submit(
    attempt: Attempt, submission: Submission, submitter: Submitter, throttle: Throttle, chown: Chown | None
) -> dict[str, Any]:
    try:
        slurm_job_id = submitter.submit(submission)
    except OutcomeUnknown as doubt:
        log.warning(
            "(%s) Slurm may have the job, so it is looked for before any retry: %s", attempt.key, doubt
        )
        return {}
    except TryLater as obstacle:
        log.warning("(%s) Slurm cannot take the job now: %s", attempt.key, obstacle)
        throttle.note_turned_away(attempt, f"Waiting: the cluster cannot take this job yet ({obstacle}).")
        changes: dict[str, Any] = {"state": State.HELD, "deadline_at": None}
    except Rejected as rejection:
        log.error("(%s) Slurm rejected %r: %s", attempt.key, submission.native_spec, rejection)
        changes = ending(Outcome.REJECTED, UsageSource.NOT_RUN, ())
        changes["message"] = (
            "Change the job's resources, or tell the portal's administrators. Nothing was charged. "
            f"The cluster rejected this job: {rejection}."
        )
    else:
        throttle.note_accepted(attempt)
        return {"state": State.SUBMITTED, "slurm_job_id": slurm_job_id, "deadline_at": None}
    # Errors are told apart by their text. The fence makes a misreading harmless.
    return changes if Trace(attempt).fence(chown) else {}


@retry(
    retry=retry_if_exception_type(Unreachable),
    stop=stop_after_attempt(3),
    wait=wait_random_exponential(multiplier=0.2, max=2),
    reraise=True,
)
def _record(store: AttemptStore, attempt: Attempt, changes: dict[str, Any]) -> Attempt:
    """Worth a few tries: failing it, the monitor must wait for the deadline to learn what is known now."""
    return store.move(attempt, **changes)


def _prepare(attempt: Attempt, script: JobScript, site: Site) -> Submission:
    original: str = attempt.request["native_spec"]
    try:
        original_spec = parse_spec(original)
    except SpecError:
        original_spec = None
    name = slurm_job_name((original_spec and original_spec.job_name) or script.label, attempt)
    if attempt.billing is Billing.OBSERVED:
        # `sbatch` needs our rendering to read the line as slurm-drmaa does. The last -J wins.
        arguments = original_spec.arguments() if original_spec else shlex.split(original)
        as_written = original_spec.render() if original_spec and original_spec.project else original.strip()
        native_spec = f"{as_written} -J {name}"
    else:
        spec = parse_spec(attempt.native_spec).with_seconds(attempt.seconds)
        arguments, native_spec = spec.arguments(), spec.render()
    return Submission(
        name=name,
        launcher=Trace(attempt).write_launcher(script.path, script.stderr_file),
        directory=attempt.directory,
        stdout_file=script.stdout_file,
        stderr_file=script.stderr_file,
        native_spec=native_spec,
        arguments=arguments,
        clusters=attempt.clusters,
        timeout_seconds=site.settings.submit_deadline_seconds / 2,
    )
