"""A job at a learned size: whether it may have one, what it is told, and whether it has failed for it."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from galaxy.job_execution.output_collect import read_exit_code_from
from galaxy.jobs import MinimalJobWrapper
from galaxy.jobs.runners import BaseJobRunner
from galaxy.model.store import ATTRS_FILENAME_EXPORT
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE

from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome
from galaxy_runner.attempts.opening import Job
from galaxy_runner.config import Config
from galaxy_runner.galaxy_usage import read_input_bytes
from galaxy_runner.parameters import GIVEN_PARAM
from galaxy_runner.portal.destinations import with_what_is_kept
from galaxy_runner.runner.watched_job import WatchedJob, embeds_metadata
from galaxy_runner.slurm.job_directory import LEARNED_MEMORY_VARIABLE

if TYPE_CHECKING:
    from galaxy_runner.runner.paying import PayingJobRunner

# After the destination's own variables, which may name the site's memory. Galaxy then works out the second.
MEMORY_STATEMENT = {
    "execute": f'if [ -n "${LEARNED_MEMORY_VARIABLE}" ]; then unset GALAXY_MEMORY_MB_PER_SLOT; '
    f'[ "$GALAXY_MEMORY_MB" -lt "${LEARNED_MEMORY_VARIABLE}" ] 2>/dev/null || '
    f"export GALAXY_MEMORY_MB=${LEARNED_MEMORY_VARIABLE}; fi"
}


def with_facts_for_sizing(described: Job, wrapper: MinimalJobWrapper, config: Config) -> Job:
    job = wrapper.get_job()
    if described.external_id:
        return replace(described, given_spec=(job.destination_params or {}).get(GIVEN_PARAM, ""))
    if described.request.housekeeping or not config.sizing.applies_to(described.tool):
        return described
    request = with_what_is_kept(described.request, wrapper.tool, wrapper.job_destination)
    if wrapper.is_task:
        request = replace(request, keeps_size="it is a part of a split job")
    input_bytes = read_input_bytes(wrapper.sa_session.connection(), [job.id])[job.id]
    return replace(described, request=request, tool_version=job.tool_version or "", input_bytes=input_bytes)


def note_size_given(wrapper: MinimalJobWrapper, attempt: Attempt) -> None:
    """Beside the destination's specification, which stays the site's since a resubmission inherits it."""
    if attempt.billing is not Billing.OBSERVED and (attempt.request.get("learned") or attempt.is_rerun):
        job = wrapper.get_job()
        job.destination_params = {**(job.destination_params or {}), GIVEN_PARAM: attempt.native_spec}


def forget_size_given(wrapper: MinimalJobWrapper) -> None:
    """Or another runner's record would inherit it."""
    job = wrapper.get_job()
    if GIVEN_PARAM in (params := job.destination_params or {}):
        job.destination_params = {name: value for name, value in params.items() if name != GIVEN_PARAM}
        wrapper.sa_session.commit()


def tools_outcome(runner: "PayingJobRunner", watch: WatchedJob) -> Outcome:
    """Of a tool that ran to its end: what Galaxy would make of it, leaving no trace of that on the job."""
    wrapper = watch.job_wrapper
    try:
        stdout, stderr = _streams(runner, wrapper)
    except FileNotFoundError:
        # A site may have Galaxy wait for a slow file system.
        runner._collect_job_output(wrapper.job_id, watch.job_id, watch)
        try:
            stdout, stderr = _streams(runner, wrapper)
        except FileNotFoundError:
            return Outcome.FAILED
    exit_code = read_exit_code_from(watch.exit_code_file, watch.id_tag)
    state = wrapper.check_tool_output(stdout, stderr, exit_code, job=None)
    return Outcome.COMPLETED if state == DETECTED_JOB_STATE.OK and _has_results(wrapper) else Outcome.FAILED


def _has_results(wrapper: MinimalJobWrapper) -> bool:
    """What else Galaxy asks of a job as it finishes it."""
    try:
        if wrapper.get_tool_provided_job_metadata().has_failed_outputs():
            return False
    except Exception:
        return False  # The tool did not write it to the end, say. Galaxy fails the job for any error here.
    if not (embeds_metadata(wrapper) and wrapper.external_output_metadata.extended):
        return True
    # The job collects its own outputs then, in our memory. Its exit code does not say whether that worked.
    collected = Path(wrapper.working_directory, "metadata", "outputs_populated")
    return (collected / ATTRS_FILENAME_EXPORT).exists()


def _streams(runner: BaseJobRunner, wrapper: MinimalJobWrapper) -> tuple[str, str]:
    outputs = Path(wrapper.working_directory, "outputs")
    with (outputs / "tool_stdout").open("rb") as stdout, (outputs / "tool_stderr").open("rb") as stderr:
        return runner._job_io_for_db(stdout), runner._job_io_for_db(stderr)
