"""SlurmBackend, the life cycle's way to Slurm."""

import logging
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from cluster_state.commands import NoAnswer, run_command
from cluster_state.slurm.jobs import NoAccounting, cancel_jobs
from galaxy_runner.attempts.attempt import Attempt, Billing, split_external_id
from galaxy_runner.attempts.backend import Poll, Rejected, Step, UsageReport
from galaxy_runner.attempts.states import POLLED_STATES
from galaxy_runner.slurm.job_directory import Chown, JobDirectory
from galaxy_runner.slurm.queries import ask_accounting
from galaxy_runner.slurm.submitters import Submission, Submitter
from galaxy_runner.slurm.tracking import judge_by_marker, track
from galaxy_runner.slurm.usage import usage_in_history
from galaxy_runner.spec import SpecError, parse_spec

log = logging.getLogger(__name__)

# slurmdbd cuts a longer job name without a word, and the key comes last.
_LONGEST_NAME_BYTES = 255


@dataclass(frozen=True)
class JobScript:
    """A job's script and streams, and the way in which it reaches Slurm."""

    path: str
    stdout_file: str
    stderr_file: str
    # Starts the Slurm job's name, unless the specification gives one.
    label: str
    submitter: Submitter


@dataclass(frozen=True)
class SlurmBackend:
    """A Backend for Slurm. Its two fields serve sites whose jobs run as the real user.

    It passes over the attempts of wrapped runners, whose ids may be those of other jobs in Slurm.
    """

    # Galaxy's `drmaa_external_killjob_script` for an attempt, if it has one.
    kill_script: Callable[[Attempt], str | None] = lambda attempt: None
    chown: Chown | None = None

    def prepare(self, attempt: Attempt, script: JobScript) -> None:
        JobDirectory(attempt).write_launcher(script.path, script.stderr_file)

    def submit(self, attempt: Attempt, script: JobScript, timeout_seconds: float) -> str:
        submission = _submission(attempt, script, timeout_seconds)
        try:
            return script.submitter.submit(submission)
        except Rejected as rejection:
            log.error("(%s) Slurm rejected %r: %s", attempt.key, submission.native_spec, rejection)
            raise

    def poll(self, attempts: Collection[Attempt], lag_seconds: int, at_once: bool = False) -> Poll:
        foreign = {each.key for each in attempts if each.runner and each.state in POLLED_STATES}
        attempts = [each for each in attempts if not each.runner]
        if not at_once:
            return replace(track(attempts, lag_seconds), foreign=foreign)
        try:
            return Poll({each.key: step for each in attempts if (step := judge_by_marker(each))})
        except NoAnswer as silence:
            return Poll(unanswered=[silence])

    def fence_or_close(self, step: Step) -> bool:
        if step.needs_fence:
            return JobDirectory(step.attempt).fence(self.chown, has_ended=step.is_failed_launch)
        if step.is_ending:
            JobDirectory(step.attempt).close()
        return True

    def cancel(self, jobs: Iterable[tuple[Attempt, str]]) -> None:
        ids_by_cluster: dict[str | None, list[str]] = defaultdict(list)
        for attempt, external_id in jobs:
            if attempt.runner:
                continue
            if script := self.kill_script(attempt):
                try:
                    run_command([*shlex.split(script), external_id, str(attempt.unix_uid)])
                except NoAnswer as failure:
                    log.warning("Slurm job %s is not cancelled yet: %s", external_id, failure)
            else:
                job_id, cluster = split_external_id(external_id)
                ids_by_cluster[cluster].append(job_id)
        for cluster, job_ids in ids_by_cluster.items():
            try:
                cancel_jobs(job_ids, cluster)
            except NoAnswer as failure:
                log.warning("%d Slurm jobs are not cancelled yet: %s", len(job_ids), failure)

    def usage(self, attempts: Collection[Attempt]) -> UsageReport:
        attempts = [each for each in attempts if not each.runner]
        history = ask_accounting(attempts)
        report = UsageReport(silent_clusters=set(history.failures))
        for attempt in attempts:
            try:
                report.usage[attempt.key] = usage_in_history(attempt, history)
            except NoAccounting:
                continue
            except NoAnswer as silence:
                report.unanswered.append(silence)
            except (ValueError, OSError) as problem:
                report.problems[attempt.key] = str(problem)
        return report


def slurm_job_name(label: str, attempt: Attempt) -> str:
    """The job's name in Slurm, which ends in the attempt's token.

    A paying job names its project too, since books restored from a backup have nothing else to go by.
    """
    payer = [attempt.project] if attempt.billing is Billing.CHARGED else []
    end = "::".join(["", *payer, attempt.token])
    room_bytes = max(0, _LONGEST_NAME_BYTES - len(end.encode()))
    start = re.sub(":{2,}", ":", label).encode()[:room_bytes].decode(errors="ignore")
    return start.rstrip(":") + end


def _submission(attempt: Attempt, script: JobScript, timeout_seconds: float) -> Submission:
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
        launcher=JobDirectory(attempt).launcher,
        directory=attempt.directory,
        stdout_file=script.stdout_file,
        stderr_file=script.stderr_file,
        native_spec=native_spec,
        arguments=arguments,
        clusters=attempt.clusters,
        timeout_seconds=timeout_seconds,
    )
