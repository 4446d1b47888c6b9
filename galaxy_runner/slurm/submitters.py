"""The ways in which a job reaches Slurm, and what a failure of each means."""

import json
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from cluster_state.commands import (
    SECRET_VARIABLES,
    CommandFailed,
    CommandInterrupted,
    CommandMissing,
    NoAnswer,
    run_command,
)
from cluster_state.remote import login_of
from galaxy_runner.attempts.attempt import join_external_id
from galaxy_runner.attempts.backend import OutcomeUnknown, Rejected, RejectedThere, TryLater

# Slurm's own error texts, as `sbatch` and slurm-drmaa both pass them on.
_MAYBE_DELIVERED = re.compile(
    r"timed out|zero bytes|(send|receive|shutdown) failure|unexpected (message|missing)|insane message"
    r"|connection reset|broken pipe|transport endpoint",
    re.IGNORECASE,
)
_PASSING = re.compile(
    r"connect(ion)? failure|connection refused|standby|temporarily|queue full|MaxSubmit|GrpSubmit|munge"
    r"|protocol authentication|talking to the database|inactive or drain|rate limit exceeded"
    r"|create job record|nodes are busy|submissions disabled|authentication credential|connect to database"
    r"|MaxJobCount",
    re.IGNORECASE,
)
_OF_ITS_PARTITION = re.compile(
    r"partition|Access/permission denied|invalid qos|accounting/QOS policy|time limit is invalid"
    r"|(node|task|CPU) count specification|more processors|configuration (is )?not available"
    r"|memory (specification|required)",
    re.IGNORECASE,
)
# slurm-drmaa's one text for too large a job and for too many jobs.
_UNSPECIFIED_LIMIT = "violates accounting/QOS policy"
# From Slurm 24.11 on it takes the call's result for the error's number, so that every failure reads thus.
_UNSPECIFIED_ERROR = "slurm_submit_batch_job error (-1)"
_SLURM_JOB_ID = re.compile(r"(\d+)(?:[;.]([\w.-]+))?")


@dataclass(frozen=True)
class Submission:
    """All that Slurm is told about one job."""

    name: str
    launcher: Path
    directory: str
    stdout_file: str
    stderr_file: str
    # The same options twice: as slurm-drmaa reads them, and as `sbatch` does.
    native_spec: str
    arguments: list[str]
    clusters: tuple[str, ...]
    timeout_seconds: float


class Submitter(Protocol):
    """A way to hand a job to Slurm."""

    def submit(self, submission: Submission) -> str:
        """Return the Slurm job's id, or raise Rejected, TryLater or OutcomeUnknown."""


class DrmaaSession(Protocol):
    def run_job(self, **template: Any) -> str: ...


class Sbatch:
    """Submission by the `sbatch` command."""

    def submit(self, submission: Submission) -> str:
        return _run_submitter(_sbatch_command(submission), submission)


class RemoteSbatch:
    """Submission by `sbatch` behind `ssh`, where the job's cluster is the local one."""

    def submit(self, submission: Submission) -> str:
        (cluster,) = submission.clusters
        arguments = [each for each in submission.arguments if not each.startswith("--clusters=")]
        there = replace(submission, arguments=arguments, clusters=())
        return join_external_id(_run_submitter(_sbatch_command(there), there, login_of(cluster)), cluster)


@dataclass(frozen=True)
class Drmaa:
    """Submission by slurm-drmaa, or by `sbatch` where that library would go wrong."""

    session: DrmaaSession

    def submit(self, submission: Submission) -> str:
        # The library hands Slurm this process's own environment, where PostgreSQL's needs this one.
        needs_password = "PGPASSWORD" in os.environ
        # It drops the value of `--exclusive=user`, and the job would take whole nodes that are not held.
        if needs_password or any(each.startswith("--exclusive=") for each in submission.arguments):
            return Sbatch().submit(submission)
        for name in SECRET_VARIABLES:
            os.unsetenv(name)  # `os.environ` keeps it, for Python code.
        # The library pastes this into a shell script. Left as the launcher's parent, that shell would die of
        # Slurm's SIGTERM, and the launcher be killed before it had logged the job's end.
        command = f"exec {shlex.quote(str(submission.launcher))}"
        try:
            answer = self.session.run_job(**_job_template(submission) | {"remoteCommand": command})
        # The package's exception classes exist only where a library loads, and say less than their text.
        except Exception as error:
            raise _explained(_classify(str(error)), submission, if_passed=TryLater) from error
        return _external_id(answer, submission)


@dataclass(frozen=True)
class RealUserScript:
    """Galaxy's `drmaa_external_runjob_script`, which submits as another Unix user."""

    command: str
    unix_uid: int
    hand_over_directory: Callable[[], None]

    def submit(self, submission: Submission) -> str:
        template_file = submission.launcher.with_name("template.json")
        template_file.write_text(json.dumps(_job_template(submission)), encoding="utf-8")
        self.hand_over_directory()
        try:
            return _run_submitter(
                [*shlex.split(self.command), str(self.unix_uid), str(template_file)], submission
            )
        except Rejected as rejection:
            # A trial under Galaxy's account knows nothing of this user's limits, so retries are counted.
            raise _explained(rejection, submission, if_passed=OutcomeUnknown) from None


def _job_template(submission: Submission) -> dict[str, str]:
    return {
        "remoteCommand": str(submission.launcher),
        "jobName": submission.name,
        "workingDirectory": submission.directory,
        "outputPath": f":{_unexpanded(submission.stdout_file)}",
        "errorPath": f":{_unexpanded(submission.stderr_file)}",
        "nativeSpecification": submission.native_spec,
    }


def _sbatch_command(submission: Submission, *options: str) -> list[str]:
    return [
        *("sbatch", "--parsable", *options, *submission.arguments),
        f"--job-name={submission.name}",
        f"--chdir={submission.directory}",
        f"--output={_unexpanded(submission.stdout_file)}",
        f"--error={_unexpanded(submission.stderr_file)}",
        str(submission.launcher),
    ]


def _unexpanded(stream_file: str) -> str:
    """Slurm expands % in the names of a job's output and error files."""
    return stream_file.replace("%", "%%")


def _run_submitter(command: list[str], submission: Submission, login: str | None = None) -> str:
    try:
        output = run_command(
            command, timeout_seconds=submission.timeout_seconds, submits_job=True, login=login
        )
    except CommandInterrupted as interruption:
        raise OutcomeUnknown(str(interruption)) from None
    except CommandMissing as missing:
        raise TryLater(str(missing)) from None
    except CommandFailed as failure:
        raise _classify(failure.stderr or str(failure)) from None
    return _external_id(output, submission)


def _external_id(output: str, submission: Submission) -> str:
    # A site's wrapper may print a banner first.
    match = _SLURM_JOB_ID.fullmatch(output.strip().rpartition("\n")[2])
    if not match:
        raise OutcomeUnknown(f"the answer to the submission was not a job id: {output[-200:]!r}")
    return join_external_id(match[1], match[2] if submission.clusters else None)


def _classify(error_text: str) -> Exception:
    reason = _reason(error_text)
    if _MAYBE_DELIVERED.search(reason):
        return OutcomeUnknown(reason)
    if _PASSING.search(reason):
        return TryLater(reason)
    return RejectedThere(reason) if _OF_ITS_PARTITION.search(reason) else Rejected(reason)


def _reason(error_text: str) -> str:
    lines = error_text.strip().splitlines()
    if any(line.startswith("Traceback") for line in lines):
        lines = lines[-1:]
    noise = r"^(sbatch: (error: )?)?(Batch job submission failed: |allocation failure: )?"
    return "; ".join(re.sub(noise, "", line) for line in lines if line)[:1000]


def _explained(failure: Exception, submission: Submission, if_passed: type[Exception]) -> Exception:
    """Where the library does not name the cause, a trial with `sbatch` does."""
    if not isinstance(failure, Rejected):
        return failure
    if_unanswered: type[Exception]
    if _UNSPECIFIED_ERROR in str(failure):
        # It may have been a time-out. Such retries are counted, so a broken library still fails its jobs.
        if_passed = if_unanswered = OutcomeUnknown
    elif _UNSPECIFIED_LIMIT in str(failure):
        if_unanswered = TryLater
    else:
        return failure
    try:
        run_command(_sbatch_command(submission, "--test-only"), submits_job=True)
    except CommandFailed as trial:
        return _classify(trial.stderr)
    except NoAnswer:
        return if_unanswered(str(failure))
    return if_passed(str(failure))
