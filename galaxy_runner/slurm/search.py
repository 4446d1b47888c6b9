"""SlurmSearch, with which `reconcile` finds the jobs that the books do not lead to."""

import os
import pwd
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property, partial

from accounting.bank import Resources, Run
from cluster_state.commands import DEFAULT_TIMEOUT_SECONDS, NoAnswer, run_command
from cluster_state.slurm.jobs import NoAccounting, list_history, list_history_names, list_queue, submit_line
from cluster_state.slurm.records import JobRecord, Listing, UnreadableRecord
from cluster_state.slurm.standing import is_operator
from galaxy_runner.attempts.attempt import Attempt, is_key_of, join_external_id, split_external_id
from galaxy_runner.attempts.backend import FoundJob, FoundJobs, Poll, Scope, Token
from galaxy_runner.slurm.queries import ask_accounting, ask_controllers, key_in, slurm_id_of, stuck_reasons
from galaxy_runner.slurm.usage import counted_by_slurm

_HIDES_JOBS = re.compile(r"^PrivateData\s*=.*\bjobs\b", re.MULTILINE)
# What prices the GPUs and the memory that Slurm's accounting leaves out.
_SIZING_OPTION = re.compile(r"(?<= )--(?:gres|gpus[\w-]*|mem(?:-per-\w+)?|ntasks|exclusive)(?:=\S+)?(?= )")


class SlurmSearch:
    """A JobSearch for Slurm. It serves one run, since it asks only once whose jobs it may see."""

    def can_see(self, unix_uid: int) -> bool:
        return os.getuid() in (0, unix_uid) or self._sees_everyone

    def current_jobs(self, scope: Scope) -> FoundJobs:
        return _found_in(list_queue({*scope.unix_uids, os.getuid()}, scope.cluster), scope)

    def past_jobs(
        self, scope: Scope, since: float, until: float | None, are_known: Callable[[list[Token]], bool]
    ) -> FoundJobs | None:
        uids = {*scope.unix_uids, os.getuid()}
        try:
            names = list_history_names(uids, since, scope.cluster, until=until)
            if are_known([_token_in(name) for name in names if scope.installation in name]):
                return FoundJobs()
            return _found_in(list_history(uids, since, scope.cluster, until=until), scope)
        except NoAccounting:
            return None

    def sizing_options(self, job: FoundJob) -> str:
        job_id, cluster = split_external_id(job.external_id)
        try:
            return " ".join(_SIZING_OPTION.findall(submit_line(job_id, job.unix_uid, cluster)))
        except NoAccounting:
            return ""

    def live_jobs(self, attempts: Collection[Attempt]) -> Poll:
        answers, poll = ask_controllers(attempts), Poll()
        for attempt in attempts:
            try:
                live = [record for record in answers.records_of(attempt) if not record.has_ended]
            except UnreadableRecord as problem:
                poll.problems[attempt.key] = str(problem)
                continue
            if live:
                poll.live_jobs[attempt.key] = tuple(slurm_id_of(record, attempt) for record in live)
        return poll

    def has_recorded_ends(self, attempts: Collection[Attempt]) -> bool:
        history = ask_accounting(attempts)
        with suppress(NoAccounting, UnreadableRecord):
            return all(rows[-1].has_ended for each in attempts if (rows := history.records_of(each)))
        return True

    def stuck_reasons(self, attempts: Collection[Attempt]) -> dict[str, str]:
        return stuck_reasons(attempts)

    @cached_property
    def _sees_everyone(self) -> bool:
        """Under PrivateData, Slurm leaves other users' jobs out of its lists without a word."""
        try:
            settings = run_command(["scontrol", "show", "config"])
            if not _HIDES_JOBS.search(settings):
                return True
            if re.search(rf"^SlurmUser\s*=.*\({os.getuid()}\)", settings, re.MULTILINE):
                return True
            return is_operator(pwd.getpwuid(os.getuid()).pw_name, DEFAULT_TIMEOUT_SECONDS)
        except (NoAnswer, KeyError):
            return False


def _token_in(job_name: str) -> Token:
    number = job_name.rpartition("::")[2].partition(".")[2]
    return Token(key_in(job_name), int(number) if number.isdecimal() else 1)


def _found_in(listing: Listing, scope: Scope) -> FoundJobs:
    found = FoundJobs()
    for line in listing.unreadable_lines:
        if match := re.search(rf"\b{re.escape(scope.installation)}-[\w-]*", line):
            key = match[0] if is_key_of(scope.installation, match[0]) else None
            found.problems.append((key, f"Slurm's line about it cannot be read: {line[:300]!r}"))
    for record in listing.records:
        if is_key_of(scope.installation, key := key_in(record.name)):
            try:
                found.jobs.append(_found_job(record, scope.cluster))
            except ValueError as problem:
                found.problems.append((key, str(problem)))
    return found


def _found_job(record: JobRecord, cluster: str | None) -> FoundJob:
    names = record.name.split("::")
    return FoundJob(
        *_token_in(record.name),
        external_id=join_external_id(record.job_id, cluster),
        name=record.name,
        state=record.state,
        project=names[-2] if len(names) > 2 else "",
        directory=record.directory,
        unix_uid=int(record.uid),
        has_started=record.was_allocated,
        has_ended=record.has_ended,
        read_run=partial(_run_of, record),
    )


def _run_of(record: JobRecord) -> Run:
    return Run(
        counted_by_slurm(record) if record.was_allocated else Resources(cpus=1), record.elapsed_seconds
    )
