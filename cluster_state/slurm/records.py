"""A job as `squeue` or `sacct` reports it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from cluster_state.commands import NoAnswer
from cluster_state.hostlists import expand_hosts
from cluster_state.outputs import clock_seconds, size_mb

# A control character, because names and directories may hold any printable one.
FIELD_SEPARATOR = "\x1f"

ENDED_STATES = frozenset(
    {
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "TIMEOUT",
    }
)
RUNNING_STATES = frozenset({"RESIZING", "RUNNING", "SIGNALING", "STAGE_OUT", "STOPPED", "SUSPENDED"})
KNOWN_STATES = (
    ENDED_STATES
    | RUNNING_STATES
    | {
        "COMPLETING",
        "CONFIGURING",
        "EXPEDITING",
        "PENDING",
        "REQUEUED",
        "REQUEUE_FED",
        "REQUEUE_HOLD",
        "RESV_DEL_HOLD",
        "REVOKED",
        "SPECIAL_EXIT",
    }
)

# What `sacct` prints for an end that it does not have.
NO_END = ("Unknown", "None")

_ELAPSED = re.compile(r"((\d+-)?\d+:)?\d+:\d+")


class UnreadableRecord(ValueError):
    pass


@dataclass(frozen=True)
class Allocation:
    cpus: int
    nodes: int
    memory_mb: int
    gpus: int


class JobRecord(NamedTuple):
    """One run of a job. The fields stay text, since most rows of a long queue are never looked into."""

    job_id: str
    cluster: str
    uid: str
    state_text: str
    elapsed: str
    tres: str
    partition: str
    qos: str
    # Empty on a job that was never given a node. `sacct` has no restart count: it has a row for each run.
    node_list: str
    directory: str
    name: str
    restarts: str = "0"
    # From `squeue`, which prints no usable time here. It only tells that the job has changed its size.
    resize_time: str = "N/A"
    # From `sacct`, in seconds since the epoch.
    started_at: str = ""
    ended_at: str = ""
    # The stretches of this run before it last changed its size. `elapsed` leaves them out.
    earlier_sizes: tuple["JobRecord", ...] = ()

    @property
    def state(self) -> str:
        """Without the detail in `CANCELLED by 1001`."""
        return self.state_text.partition(" ")[0]

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED_STATES

    @property
    def was_resized(self) -> bool:
        return self.resize_time != "N/A"

    @property
    def has_lost_its_first_size(self) -> bool:
        """As a resized job ends, Slurm 26.05 writes its last size over its first. Only the nodes stay."""
        if not self.earlier_sizes:
            return False
        first, last = self.earlier_sizes[0].allocation, self.allocation
        return (first.cpus, first.memory_mb) == (last.cpus, last.memory_mb)

    @property
    def was_cut_off_by_cold_start(self) -> bool:
        """A controller that starts without its state has `sacct` cancel every job, in nobody's name."""
        return self.state_text == "CANCELLED"

    @property
    def was_allocated(self) -> bool:
        return self.node_list not in ("", "None assigned", "(null)")

    @property
    def elapsed_seconds(self) -> int:
        """By Slurm's own count, which leaves suspension out and ignores clock changes."""
        if not _ELAPSED.fullmatch(self.elapsed):
            raise UnreadableRecord(f"Slurm job {self.job_id} has the run time {self.elapsed!r}")
        return clock_seconds(self.elapsed)

    def shortened_by(self, seconds: int) -> "JobRecord":
        """One whose time cannot be read stays so, to be reported when it is charged."""
        if seconds <= 0 or not _ELAPSED.fullmatch(self.elapsed):
            return self
        return self._replace(elapsed=f"0:{max(0, self.elapsed_seconds - seconds)}")

    @property
    def allocation(self) -> Allocation:
        try:
            counts = dict(item.split("=", 1) for item in self.tres.split(","))
            # A typed GPU is listed again under the plain name where the site tracks both.
            typed_gpus = sum(int(count) for name, count in counts.items() if name.startswith("gres/gpu:"))
            return Allocation(
                cpus=int(counts["cpu"]),
                # If Slurm recounts a job that is ending, it leaves out the nodes that have been freed.
                nodes=max(int(counts.get("node", 0)), len(expand_hosts(self.node_list))),
                memory_mb=memory_mb(counts.get("mem", "0")),
                gpus=int(counts.get("gres/gpu", typed_gpus)),
            )
        except (KeyError, ValueError):
            raise UnreadableRecord(f"Slurm job {self.job_id} has the allocation {self.tres!r}") from None


@dataclass(frozen=True)
class Listing:
    records: list[JobRecord]
    # Kept, so that a job on such a line is not taken to be gone.
    unreadable_lines: list[str]


def queued_record(fields: list[str]) -> JobRecord:
    return JobRecord(*fields)  # type: ignore[arg-type]


def accounted_record(fields: list[str]) -> JobRecord:
    """From a row of `sacct`, whose last fields are the run's start and end."""
    record = queued_record(fields[:-2])._replace(started_at=fields[-2], ended_at=fields[-1])
    # slurmdbd can hear a run's final state before its end, and until then counts its time up to now.
    is_counting = record.ended_at in NO_END and record.was_allocated
    # Or its end, with the resources, before its start. An ended job, requeued and cancelled, reads the same.
    may_have_run = bool(record.tres) and record.state not in ("PENDING", "REVOKED")
    lacks_its_start = may_have_run and not record.was_allocated
    return record._replace(state_text="RUNNING") if is_counting or lacks_its_start else record


def one_record_a_run(rows: Iterable[JobRecord]) -> list[JobRecord]:
    """`sacct` ends a row as RESIZING whenever a running job gives up nodes."""
    records: list[JobRecord] = []
    resizing: dict[tuple[str, str, str], int] = {}
    for row in rows:
        job = row.cluster, row.job_id, row.name
        if resizing and (at := resizing.pop(job, None)) is not None:
            before = records[at]
            if before.ended_at.isdigit() and row.started_at.isdigit():
                # The next row still counts from the job's start.
                row = row.shortened_by(int(before.ended_at) - int(row.started_at))
            records[at] = row._replace(earlier_sizes=(*before.earlier_sizes, before))
        else:
            at = len(records)
            records.append(row)
        if row.state_text == "RESIZING":
            resizing[job] = at
    return records


def lines_of(output: str) -> list[str]:
    if output and not output.endswith("\n"):
        raise NoAnswer("Slurm's list of jobs was cut off")
    return output.split("\n")[:-1]


def parse_listing(output: str, field_count: int, make_record: Callable[[list[str]], JobRecord]) -> Listing:
    listing = Listing([], [])
    for line in lines_of(output):
        fields = line.split(FIELD_SEPARATOR)
        if len(fields) == field_count:
            listing.records.append(make_record(fields))
        elif line and not line.startswith("CLUSTER: "):
            listing.unreadable_lines.append(line.replace(FIELD_SEPARATOR, "|"))
    return listing


def memory_mb(text: str) -> int:
    """Of a size as Slurm prints it, where a bare number is megabytes."""
    return int(text) if text.isdigit() else size_mb(text)
