"""A trace fitted to a cluster, with an account of what was changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster_state.replay.cluster import Machine
from cluster_state.replay.trace import MAX_DAYS, BadReplay, TraceJob, parse_nodes, read_trace


@dataclass(frozen=True)
class Workload:
    machine: Machine
    jobs: Sequence[TraceJob]
    compression: float
    # Those that never ran, or whose size is unknown.
    skipped_jobs: int
    too_wide_jobs: int

    @property
    def days(self) -> float:
        return self.jobs[-1].submitted_at / 86400

    @property
    def offered_load(self) -> float | None:
        """The share of the cluster that the jobs ask for. None if they all come at once."""
        work = sum(job.cores * job.run_seconds for job in self.jobs)
        return work / sum(self.machine.slots.values()) / (self.days * 86400) if self.days else None

    def describe(self) -> dict[str, object]:
        names = ("days", "offered_load", "compression", "skipped_jobs", "too_wide_jobs")
        return {"jobs": len(self.jobs)} | {name: getattr(self, name) for name in names}

    def notes(self) -> list[str]:
        slots, load = self.machine.slots, self.offered_load
        notes = [
            f"{len(self.jobs):,} jobs over {self.days:,.1f} days, on {len(slots):,} nodes with "
            f"{sum(slots.values()):,} cores" + (f": an offered load of {load:.2f}." if load else ".")
        ]
        if self.compression != 1:
            notes.append(
                f"Arrivals are compressed by a factor of {self.compression:g}; run times are as recorded."
            )
        if self.skipped_jobs or self.too_wide_jobs:
            notes.append(
                f"Left out: {self.skipped_jobs:,} that never ran, and {self.too_wide_jobs:,} too wide."
            )
        return notes


def load_workload(path: Path, nodes: str, compression: float = 1, days: float | None = None) -> Workload:
    """`days` are counted before the compression."""
    if not 0.1 <= compression <= 1000:
        raise BadReplay("Arrivals can be compressed by a factor between 0.1 and 1000")
    if days is not None and not 0 < days <= MAX_DAYS:
        raise BadReplay(f"The days to replay are above 0, and at most {MAX_DAYS:,}")
    machine = Machine(parse_nodes(nodes))
    jobs, skipped = read_trace(path, days)
    fitting = {cores for cores in {job.cores for job in jobs} if machine.layout(cores)}
    kept = [job._replace(submitted_at=job.submitted_at / compression) for job in jobs if job.cores in fitting]
    if not kept:
        raise BadReplay(
            f"No job of {path} fits {nodes}: the smallest has {min(job.cores for job in jobs):,} cores"
        )
    return Workload(machine, kept, compression, skipped, len(jobs) - len(kept))
