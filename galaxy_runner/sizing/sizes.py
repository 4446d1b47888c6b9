"""The memory and time that a tool's next job should get, going by its past jobs."""

import math
import threading
from bisect import bisect
from collections.abc import Callable, Iterable
from typing import NamedTuple

from galaxy_runner.sizing.appetite import Appetite
from galaxy_runner.sizing.evidence import Evidence, Variant
from galaxy_runner.sizing.past_job import PastJob
from galaxy_runner.sizing.samples import LEAST_RUNS, Sample, log_input_of

# Galaxy's metadata step takes some 360 MB inside the job, too briefly for a sampled peak to show it.
LEAST_MB = 448
_MEMORY_MARGIN = 1.03
# Use may be rising, so each run that lately missed its size by little widens the margin.
_MARGIN_PER_NEAR_MISS = 0.02
# At most this share of the similar runs may be left above the size.
_MOST_LEFT_ABOVE = 0.04
# A rerun also costs its user time, so it weighs as much as wasting the site's size so many times.
_RERUN_WEIGHT = 4
# The highest of a few runs is soon passed, so with fewer than these the margin is wider.
_RUNS_FOR_NARROW_MARGIN = 20
_TIME_FACTOR, _SPARE_SECONDS = 2, 600


class LearnedSize(NamedTuple):
    """Each is less than the site's, or None where the site's stands."""

    memory_mb: int | None = None
    seconds: int | None = None
    # A sentence on memory and one on time, for each that the site names.
    reasons: tuple[str, ...] = ()


class ToolHistory:
    """The latest jobs of all versions of a tool, given oldest first. Threads may share it."""

    def __init__(self, jobs: Iterable[PastJob] = ()) -> None:
        self.lock = threading.Lock()
        self.memory, self.time = Evidence(tolerance=1.15), Evidence(tolerance=2)
        # The number of the latest job.
        self.latest = 0
        self.latest_cpus: float | None = None
        self.appetite = Appetite()
        for job in jobs:
            self.add(job)

    def add(self, job: PastJob) -> None:
        variant, log_input = Variant(job.tool_version, job.cpus), log_input_of(job.input_bytes)

        def sample(used: float) -> Sample:
            return Sample(self.latest, log_input, math.log(max(used, 1)))

        with self.lock:
            self.latest += 1
            self.latest_cpus = job.cpus
            if job.too_small == "memory" and job.given_mb:
                self.memory.add_too_small(variant, sample(2 * job.given_mb), job.given_mb)
            elif job.too_small == "time" and job.given_seconds:
                self.time.add_too_small(variant, sample(job.given_seconds), job.given_seconds)
            if job.too_small:
                return
            if not job.given_mb:
                self.memory.note_full_size_run(variant, log_input, job.peak_mb)
            if not job.given_seconds:
                self.time.note_full_size_run(variant, log_input, job.elapsed_seconds)
            # No job runs in no memory: a peak of 0 was not measured.
            if job.peak_mb:
                self.memory.add(variant, sample(job.peak_mb))
                if given_mb := job.given_mb or job.asked_mb:
                    self.appetite.add(given_mb, job.input_bytes, job.peak_mb)
            if job.elapsed_seconds is not None:
                self.time.add(variant, sample(job.elapsed_seconds))


class _SitesSizeStands(Exception):
    """With the reason."""


def learned_size(
    history: ToolHistory,
    tool_version: str,
    input_bytes: float | None,
    site_mb: float | None,
    site_seconds: float | None,
    cpus: float | None = None,
) -> LearnedSize:
    """Without `cpus`, the job is taken to have as many as the tool's latest."""
    reasons: list[str] = []

    def decided(what: str, unit: str, site: float | None, evidence: Evidence, rule: _Rule) -> int | None:
        if not site:
            return None
        try:
            uses = _likely_uses(evidence, variant, input_bytes, history.latest)
            size = rule(history, uses, site)
            if size >= site:
                raise _SitesSizeStands("similar runs of this tool leave nothing to save")
        except _SitesSizeStands as why:
            reasons.append(f"The site's {what} stands: {why}.")
            return None
        shown, sites = (math.ceil(each / (60 if unit == "minutes" else 1)) for each in (size, site))
        reasons.append(
            f"The {what} is {shown:,} {unit} instead of the site's {sites:,}, "
            f"going by {len(uses)} similar runs of this tool."
        )
        return size

    with history.lock:
        variant = Variant(tool_version, cpus or history.latest_cpus)
        memory_mb = decided("memory", "MB", site_mb, history.memory, _memory_mb)
        seconds = decided("time limit", "minutes", site_seconds, history.time, _seconds)
    return LearnedSize(memory_mb, seconds, tuple(reasons))


_Rule = Callable[[ToolHistory, list[float], float], int]


def _likely_uses(evidence: Evidence, variant: Variant, input_bytes: float | None, latest: int) -> list[float]:
    if reruns := evidence.too_many_reruns(latest):
        raise _SitesSizeStands(f"{reruns[0]} of this tool's last {reruns[1]} runs were given too little")
    samples = evidence.samples_of(variant, latest)
    if len(samples) < LEAST_RUNS:
        so_far = f"{len(samples)} of the {LEAST_RUNS} measured runs that it takes"
        if evidence.differs(variant):
            raise _SitesSizeStands(f"this version or CPU count behaves differently, and has {so_far}")
        if evidence.knows_others(variant, latest):
            raise _SitesSizeStands("this version or CPU count has too few runs to compare with earlier ones")
        raise _SitesSizeStands(f"this tool has {so_far}")
    if not (uses := samples.likely_uses(log_input_of(input_bytes))):
        raise _SitesSizeStands("the input is far larger than any that this tool has had")
    return uses


def _memory_mb(history: ToolHistory, peaks: list[float], site_mb: float) -> int:
    if history.appetite.kept_mb >= site_mb:
        raise _SitesSizeStands("this tool takes whatever memory it is given")
    count = len(peaks)

    def cost(size: float) -> float:
        reruns = count - bisect(peaks, size) if size < site_mb else 0
        return min(size, site_mb) * count + reruns * site_mb * _RERUN_WEIGHT

    margin = _MEMORY_MARGIN + _MARGIN_PER_NEAR_MISS * history.memory.near_misses(history.latest)
    size = min((peak * margin for peak in peaks[-1 - int(_MOST_LEFT_ABOVE * count) :]), key=cost)
    size *= math.pow(peaks[-1] / peaks[count // 2], max(1 - count / _RUNS_FOR_NARROW_MARGIN, 0))
    size = max(size, LEAST_MB, history.appetite.kept_mb)
    # The measure misses this tool's peaks.
    for given_mb in history.memory.unexplained_shortfalls(history.latest):
        size = max(size, 2 * min(size, given_mb))
    return math.ceil(size)


def _seconds(_history: ToolHistory, run_times: list[float], _site_seconds: float) -> int:
    return 60 * math.ceil((_TIME_FACTOR * run_times[-1] + _SPARE_SECONDS) / 60)
