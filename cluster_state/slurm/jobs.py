"""Asks Slurm about many jobs at once, and cancels them. A cluster of None is the local one."""

import pwd
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from cluster_state.commands import CommandFailed, NoAnswer, run_command
from cluster_state.model import Job, Node
from cluster_state.outputs import UnreadableOutput
from cluster_state.remote import login_of
from cluster_state.slurm import queued
from cluster_state.slurm.nodes import parse_nodes, parse_settings
from cluster_state.slurm.records import (
    FIELD_SEPARATOR,
    NO_END,
    JobRecord,
    Listing,
    accounted_record,
    lines_of,
    one_record_a_run,
    parse_listing,
    queued_record,
)
from cluster_state.slurm.steps import STEP_FIELDS, JobStep, parse_steps, sampling_seconds_in
from cluster_state.times import timestamp

# Both in the order of JobRecord's fields, but for `sacct`'s times.
_SQUEUE_FIELDS = (
    *("JobID", "Cluster", "UserID", "State", "TimeUsed", "tres-alloc"),
    *("Partition", "QOS", "NodeList", "WorkDir", "Name", "RestartCnt", "ResizeTime"),
)
_SACCT_FIELDS = (
    *("JobIDRaw", "Cluster", "UID", "State", "Elapsed", "AllocTRES"),
    *("Partition", "QOS", "NodeList", "WorkDir", "JobName", "Start", "End"),
)
_JOB_OR_BATCH_STEP = re.compile(
    FIELD_SEPARATOR.join([r"(?P<job_id>\d+)(?P<step>\.batch)?", "(?P<end>.*)", "(?P<exit_code>.*)"])
)
_FINISHED_SCRIPT = re.compile(
    FIELD_SEPARATOR.join(
        [r"(?P<job_id>\d+)\.batch", "(?:COMPLETED|FAILED|CANCELLED|OUT_OF).*", r"(?P<end>\d+)"]
    )
)
# Far below Linux's 128 KiB for one argument.
_MOST_IDS_PER_COMMAND = 5000
_SHORTEST_PERIOD_SECONDS = 600
# For jobs that are asked for by id, which are then found whatever any clock said when they ran.
# Slurm reuses ids, so go back to the earliest only where a row's name or times tell whose it is.
_EARLIEST, _LATEST = 86_400, 2**31 - 1


class NoAccounting(Exception):
    """The cluster runs without slurmdbd. Unlike an outage, waiting does not help."""


class _PeriodTooLong(NoAnswer):
    """A query exceeds slurmdbd's MaxQueryTimeRange, which binds everyone but Slurm's operators."""


def list_queue(uids: Collection[int], cluster: str | None = None) -> Listing:
    """The users' jobs that the controller knows, recently ended ones included."""
    columns = ",".join(f"{field}:{FIELD_SEPARATOR}" for field in _SQUEUE_FIELDS).removesuffix(FIELD_SEPARATOR)
    # The default order, by partition and priority, takes longer.
    everything = ["--all", "--states=all", "--sort=i"]
    arguments = ["squeue", *everything, *_listing_options(uids, cluster), f"--Format={columns}"]
    output = run_command(arguments, login=login_of(cluster))
    return _listing(output, len(_SQUEUE_FIELDS), queued_record, cluster)


def list_pending(uids: Collection[int], cluster: str | None = None) -> list[Job]:
    """The users' waiting jobs, each with Slurm's reason."""
    states = "--states=PENDING,REQUEUE_HOLD,RESV_DEL_HOLD,SPECIAL_EXIT"
    options = ["--all", states, *_listing_options(uids, cluster), f"--Format={queued.FORMAT}"]
    output = run_command(["squeue", *options], login=login_of(cluster))
    try:
        return queued.parse_jobs(output)
    except (ValueError, OverflowError) as error:
        raise UnreadableOutput(f"Slurm's list of waiting jobs cannot be read: {error}") from error


def list_nodes(cluster: str | None = None) -> list[Node]:
    """Empty where PrivateData hides them."""
    output = _scontrol(cluster, "--all", "--oneliner", "show", "node")
    return parse_nodes(output) if "NodeName=" in output else []


def seconds_since_resize(job_id: str, cluster: str | None = None) -> int:
    """From the last change of an ended job's size to its end."""
    output = _scontrol(cluster, "show", "job", job_id)
    times = re.search(r"^ +ResizeTime=(\d+)\s+StartTime=\d+ EndTime=(\d+)", output, re.MULTILINE)
    if times is None:
        raise UnreadableOutput(f"Slurm does not say when job {job_id} was resized")
    return int(times[2]) - int(times[1])


def list_history(
    uids: Collection[int],
    since: float,
    cluster: str | None = None,
    job_ids: Collection[str] = (),
    until: float | None = None,
) -> Listing:
    """Every run of these jobs, or else of those eligible in the period, oldest first within a job."""
    output = _ask_history(_SACCT_FIELDS, uids, since, until, cluster, job_ids)
    listing = _listing(output, len(_SACCT_FIELDS), accounted_record, cluster)
    # In a federation, every cluster that was offered a job and did not get it has such a row.
    records = one_record_a_run(record for record in listing.records if record.state != "REVOKED")
    return replace(listing, records=_ending_with_their_scripts(records, uids, cluster))


def _ending_with_their_scripts(
    records: list[JobRecord], uids: Collection[int], cluster: str | None
) -> list[JobRecord]:
    """If a job is requeued after its end, `sacct` counts its run on until the requeue, but not its script."""
    script_ends: dict[str, list[int]] = defaultdict(list)
    for batch in _batches({record.job_id for record in records if record.state == "REQUEUED"}):
        output = _sacct(("JobIDRaw", "State", "End"), uids, _EARLIEST, None, cluster, batch, with_steps=True)
        for step in filter(None, map(_FINISHED_SCRIPT.fullmatch, lines_of(output))):
            script_ends[step["job_id"]].append(int(step["end"]))

    def trimmed(run: JobRecord) -> JobRecord:
        if run.state != "REQUEUED" or not (run.started_at.isdigit() and run.ended_at.isdigit()):
            return run
        start, end = int(run.started_at), int(run.ended_at)
        script_end = max((each for each in script_ends[run.job_id] if start <= each <= end), default=end)
        return run.shortened_by(end - script_end)

    return list(map(trimmed, records)) if script_ends else records


def list_history_names(
    uids: Collection[int], since: float, cluster: str | None = None, until: float | None = None
) -> list[str]:
    """Of the same runs. Quicker, since `sacct` then looks up neither resources nor QoS."""
    return lines_of(_ask_history(("JobName",), uids, since, until, cluster))


def submit_line(job_id: str, uid: int, cluster: str | None = None) -> str:
    """The command that submitted the latest job of this id. Empty for one that came through a library."""
    lines = lines_of(_sacct(("SubmitLine",), [uid], _EARLIEST, None, cluster, [job_id]))
    return next(filter(None, reversed(lines)), "")


def list_unlaunched(
    uids: Collection[int], since: float, job_ids: Collection[str], cluster: str | None = None
) -> set[str]:
    """Those of the jobs whose every run ended with no word from its node about the batch script."""
    ends: dict[str, set[str]] = defaultdict(set)
    exit_codes: dict[str, set[str]] = defaultdict(set)
    for batch in _batches(job_ids):
        output = _sacct(("JobIDRaw", "End", "ExitCode"), uids, since, None, cluster, batch, with_steps=True)
        for row in filter(None, map(_JOB_OR_BATCH_STEP.fullmatch, lines_of(output))):
            ends[row["job_id"]].add(row["end"])
            if row["step"]:
                exit_codes[row["job_id"]].add(row["exit_code"])
    # A step whose end slurmdbd has yet to hear of reads 0:0.
    unlaunched = {job_id for job_id, codes in exit_codes.items() if codes == {""}}
    # While its nodes boot or PrologSlurmctld runs, a job has no step yet.
    stepless = {job_id for job_id in ends.keys() - exit_codes.keys() if ends[job_id].isdisjoint(NO_END)}
    return unlaunched | stepless if stepless and _stores_steps(cluster) else unlaunched


def list_steps(
    uids: Collection[int], job_ids: Collection[str], cluster: str | None = None
) -> dict[JobRecord, list[JobStep] | None]:
    """Every run of every job that has had one of these ids, oldest first within a job, with its steps."""
    fields = (*_SACCT_FIELDS, *STEP_FIELDS)
    outputs = (_sacct(fields, uids, _EARLIEST, None, cluster, each, True) for each in _batches(job_ids))
    return parse_steps("".join(outputs), len(fields))


def sampling_seconds(cluster: str | None = None) -> int | None:
    return sampling_seconds_in(parse_settings(_scontrol(cluster, "show", "config")))


def _stores_steps(cluster: str | None) -> bool:
    settings = parse_settings(_scontrol(cluster, "show", "config"))
    return "nosteps" not in settings.get("AccountingStorageEnforce", "nosteps")


def _scontrol(cluster: str | None, *arguments: str) -> str:
    return run_command(["scontrol", *_cluster_option(cluster), *arguments], login=login_of(cluster))


def _ask_history(
    fields: Sequence[str],
    uids: Collection[int],
    since: float,
    until: float | None,
    cluster: str | None,
    job_ids: Collection[str] = (),
) -> str:
    def ask(ids: Collection[str]) -> str:
        return _sacct(fields, uids, _EARLIEST if ids else since, until, cluster, ids)

    try:
        return ask(job_ids if len(job_ids) <= _MOST_IDS_PER_COMMAND else ())
    except _PeriodTooLong:
        # Asking by id is exempt, and lists no run twice as asking for each part of the period would.
        return "".join(map(ask, _batches(job_ids or _ids_in_history(uids, since, until, cluster))))


def _ids_in_history(
    uids: Collection[int], since: float, until: float | None, cluster: str | None
) -> set[str]:
    try:
        return set(lines_of(_sacct(("JobIDRaw",), uids, since, until, cluster)))
    except _PeriodTooLong:
        middle = (since + (until or time.time())) // 2
        if middle - since < _SHORTEST_PERIOD_SECONDS / 2:
            raise
        return _ids_in_history(uids, since, middle, cluster) | _ids_in_history(uids, middle, until, cluster)


def _sacct(
    fields: Sequence[str],
    uids: Collection[int],
    since: float,
    until: float | None,
    cluster: str | None,
    job_ids: Collection[str] = (),
    with_steps: bool = False,
) -> str:
    if job_ids:
        until = _LATEST
    arguments = [
        *("sacct", "--duplicates", "--parsable2", f"--delimiter={FIELD_SEPARATOR}"),
        *_listing_options(uids, cluster, everyone="--allusers"),
        f"--starttime={_timestamp(since)}",
        f"--endtime={_timestamp(until) if until else 'now'}",
        f"--format={','.join(fields)}",
    ]
    if not with_steps:
        arguments.append("--allocations")
    if not _cluster_option(cluster):
        arguments.append("--federation")  # a sibling may have run the job
    if job_ids:
        arguments.append(f"--jobs={','.join(sorted(job_ids))}")
    try:
        return run_command(arguments, login=login_of(cluster))
    except CommandFailed as failure:
        if "accounting storage is disabled" in failure.stderr.lower():
            raise NoAccounting from None
        if "too wide of a date range" in failure.stderr.lower():
            raise _PeriodTooLong(f"slurmdbd's MaxQueryTimeRange is too short: {failure}") from None
        raise


def cancel_jobs(job_ids: Collection[str], cluster: str | None = None) -> None:
    """Only a later listing shows that it worked."""
    for batch in _batches(job_ids):
        run_command(["scancel", "--quiet", *_cluster_option(cluster), *batch], login=login_of(cluster))


def _batches(job_ids: Collection[str]) -> Iterator[list[str]]:
    ordered = sorted(job_ids)
    for start in range(0, len(ordered), _MOST_IDS_PER_COMMAND):
        yield ordered[start : start + _MOST_IDS_PER_COMMAND]


def _listing(
    output: str, field_count: int, make_record: Callable[[list[str]], JobRecord], cluster: str | None
) -> Listing:
    listing = parse_listing(output, field_count, make_record)
    if cluster and login_of(cluster):
        # What it calls itself would not lead back to it.
        listing.records[:] = [record._replace(cluster=cluster) for record in listing.records]
    return listing


def _listing_options(uids: Collection[int], cluster: str | None, everyone: str = "--all") -> list[str]:
    login = login_of(cluster)
    users = login.partition("@")[0] if login else ",".join(str(uid) for uid in sorted(uids))
    # Given a user who has left, or while LDAP is down, `squeue` omits their jobs and `sacct` lists nobody's.
    whose = f"--user={users}" if login or all(map(_is_known_user, uids)) else everyone
    return ["--noheader", "--noconvert", whose, *_cluster_option(cluster)]


def _is_known_user(uid: int) -> bool:
    try:
        return bool(pwd.getpwuid(uid))
    except KeyError:
        return False


def _cluster_option(cluster: str | None) -> list[str]:
    return [f"--clusters={cluster}"] if cluster and not login_of(cluster) else []


def _timestamp(epoch_seconds: float) -> str:
    return timestamp(epoch_seconds).removesuffix("Z")
