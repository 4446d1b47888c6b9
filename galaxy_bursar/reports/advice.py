"""Which tools waste the most, and what their jobs would be given.

All jobs are summed, but only the leading tools are sized, since that replays each one's latest jobs.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from accounting.allocations import Period
from accounting.database import Database
from galaxy_bursar.reports.names import tool_name
from galaxy_bursar.reports.waste import Waste, read_waste
from galaxy_runner.attempts.past_jobs import latest_past_jobs
from galaxy_runner.replay.job_trace import HISTORY_PERCENT
from galaxy_runner.sizing.evidence import JOBS_REMEMBERED
from galaxy_runner.sizing.past_job import PastJob
from galaxy_runner.sizing.replayed import first_tries
from galaxy_runner.sizing.sizes import LearnedSize, ToolHistory, learned_size

_AS_ASKED = ("input_bytes", "cpus", "asked_mb", "asked_seconds")
_ADVISED = ("memory_mb", "seconds", "busy_cpus", "judged_jobs", "failed_share", "reasons")
KEYS = ("tool", "name", *Waste().figures(), *_AS_ASKED, *_ADVISED)

_NO_JOBS = "There is no successful job to learn from. `bursar import-history` reads Galaxy's past jobs."
_NO_PEAKS = (
    "No job has both a memory size and a measured peak. Turn on Galaxy's `cgroup` job metrics or Slurm's "
    "JobAcctGatherType. If Galaxy has such metrics already, `bursar import-history` reads them."
)


class ToolAdvice:
    def __init__(self, family: str, name: str, waste: Waste, jobs: Sequence[PastJob]) -> None:
        self.family, self.jobs = family, jobs
        self.succeeded = [job for job in jobs if not job.too_small]
        self._history = ToolHistory(jobs)
        self.usual_job = _usual_job(self.succeeded) or PastJob(0, family)
        size = self.size_at(self.usual_job.input_bytes)
        # Slurm measures no short job, and one without a peak would pass for one that fitted.
        tries = [
            each
            for each in first_tries(jobs)
            if _can_fail(each.job) and (each.job.peak_mb or not size.memory_mb)
        ]
        # The first jobs keep the site's size and cannot fail, which would flatter the share.
        failed = [
            each.lacks_memory or each.lacks_time for each in tries[len(tries) * HISTORY_PERCENT // 100 :]
        ]
        self.figures: dict[str, Any] = {
            "tool": family,
            "name": name,
            **waste.figures(),
            **{key: getattr(self.usual_job, key) for key in _AS_ASKED},
            "memory_mb": size.memory_mb,
            "seconds": size.seconds,
            "busy_cpus": _busy_cpus(self.succeeded),
            "judged_jobs": len(failed),
            "failed_share": round(sum(failed) / len(failed), 4) if failed else None,
            "reasons": " ".join(size.reasons),
        }

    def size_at(self, input_bytes: float | None) -> LearnedSize:
        """For a job that is otherwise like the usual one."""
        job = self.usual_job
        return learned_size(
            self._history, job.tool_version, input_bytes, job.asked_mb, job.asked_seconds, job.cpus
        )


@dataclass(frozen=True)
class Advice:
    # By family, the most wasteful first.
    ranked: dict[str, Waste]
    tools: list[ToolAdvice]
    # What to do if there is little to say.
    hint: str

    @property
    def totals(self) -> dict[str, Any]:
        return {
            "jobs": sum(each.jobs for each in self.ranked.values()),
            "measured_jobs": sum(each.memory.jobs for each in self.ranked.values()),
            "tools_ranked": len(self.ranked),
            "hint": self.hint,
        }


def advise_on(database: Database, period: Period, by: str, top: int, wanted: str = "") -> Advice:
    """`by` names one of the resources of a `Waste`, and `wanted` is a part of the tools' ids."""
    found = read_waste(database, period)
    ranked = ranked_by(by, {name: each for name, each in found.items() if wanted.lower() in name.lower()})
    names = short_names(found)
    tools = [
        ToolAdvice(family, names[family], ranked[family], latest_past_jobs(database, family, JOBS_REMEMBERED))
        for family in list(ranked)[:top]
    ]
    if not found:
        hint = _NO_JOBS if period == Period() else _NO_JOBS.replace("to learn from", "in this period")
    elif not ranked:
        hint = f"No tool with a successful job has {wanted!r} in its id."
    else:
        hint = "" if any(each.memory.jobs for each in ranked.values()) else _NO_PEAKS
    return Advice(ranked, tools, hint)


def ranked_by(resource: str, wastes: dict[str, Waste]) -> dict[str, Waste]:
    def order(item: tuple[str, Waste]) -> tuple[float, float, int, str]:
        family, waste = item
        return -getattr(waste, resource).unused, -waste.time.unused, -waste.jobs, family

    return dict(sorted(wastes.items(), key=order))


def short_names(families: Iterable[str]) -> dict[str, str]:
    """Tools that would share a name keep their whole ids."""
    names = {family: tool_name(f"{family}/") if "/repos/" in family else family for family in families}
    counts = Counter(names.values())
    return {family: name if counts[name] == 1 else family for family, name in names.items()}


def _usual_job(jobs: Sequence[PastJob]) -> PastJob | None:
    """Of the latest, which have today's version and size, the one with the median input."""
    latest = sorted(jobs[-25:], key=lambda job: job.input_bytes or 0)
    return latest[len(latest) // 2] if latest else None


def _can_fail(job: PastJob) -> bool:
    return bool((job.asked_mb and job.peak_mb) or (job.asked_seconds and job.elapsed_seconds))


def _busy_cpus(jobs: Sequence[PastJob]) -> float | None:
    busy = sorted(
        job.cpu_seconds / job.elapsed_seconds for job in jobs if job.cpu_seconds and job.elapsed_seconds
    )
    return round(busy[math.ceil(0.9 * len(busy)) - 1], 1) if busy else None
