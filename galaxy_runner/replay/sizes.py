"""Learned sizes beside what was asked and two published methods, on the jobs of a trace."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from galaxy_runner.replay.job_trace import UNKNOWN_LIMIT_HOURS, BadTrace, read_job_trace, split_history
from galaxy_runner.sizing.evidence import JOBS_REMEMBERED
from galaxy_runner.sizing.past_job import PastJob
from galaxy_runner.sizing.replayed import FirstTry, Score, as_asked, first_tries, score

POLICIES = ("bursar", "as-asked", "percentile", "regression")
_LEAST_BASELINE_MB = 256
_Numbers = NDArray[np.float64]


def read_trace(path: Path) -> list[PastJob]:
    """Raises BadTrace."""
    others = ["cpus", "asked_seconds", "elapsed_seconds"]
    return read_job_trace(path, needed=["asked_mb", "peak_mb"], optional=["input_bytes"], if_there=others)


class SizesReplay:
    """Every job is sized from the rows above it. Those that count as history are not scored."""

    def __init__(self, trace: Sequence[PastJob]) -> None:
        self._jobs = [
            # A Tool Shed tool's id ends in its version.
            job._replace(asked_seconds=job.asked_seconds or UNKNOWN_LIMIT_HOURS * 3600, tool_version=job.tool)
            for job in trace
        ]
        self.history, self.scored = split_history(trace)

    @cached_property
    def first_tries(self) -> list[FirstTry]:
        return list(first_tries(self._jobs))

    def run(self, policy: str) -> Score:
        """Raises BadTrace."""
        tries = {
            "bursar": lambda: iter(self.first_tries),
            "as-asked": lambda: as_asked(self._jobs),
            "percentile": lambda: _by_baseline(self._jobs, _percentile),
            "regression": lambda: _by_baseline(self._jobs, _regression),
        }[policy]()
        rows = {job.row for job in self.scored}
        result = score(each for each in tries if each.job.row in rows)
        if not result.memory_jobs:
            raise BadTrace("No row after the history has both asked_mb and peak_mb, so no job can be scored")
        return result

    def notes(self) -> list[str]:
        """What had to be assumed."""
        has_run_times = any(job.elapsed_seconds is not None for job in self.scored)
        counts = {
            "Jobs without asked_mb or peak_mb, whose memory is not scored": sum(
                not (job.asked_mb and job.peak_mb) for job in self.scored
            ),
            f"Jobs without a run time, which count as {'the mean' if has_run_times else 'an hour'}": sum(
                job.elapsed_seconds is None for job in self.scored
            ),
            f"Jobs without a time limit, which ask for {UNKNOWN_LIMIT_HOURS} hours": sum(
                not job.asked_seconds for job in self.scored
            ),
            "Jobs that used more memory than they asked for": sum(
                (job.peak_mb or 0) > (job.asked_mb or math.inf) for job in self.scored
            ),
        }
        return [f"{what}: {count:,}." for what, count in counts.items() if count]


def _by_baseline(
    jobs: Sequence[PastJob], memory_mb: Callable[[_Numbers, _Numbers, float], float]
) -> Iterator[FirstTry]:
    """They size memory alone."""
    past: dict[str, tuple[deque[float], deque[float]]] = defaultdict(
        lambda: (deque(maxlen=JOBS_REMEMBERED), deque(maxlen=JOBS_REMEMBERED))
    )
    for job in jobs:
        (inputs, peaks), size = past[job.tool], job.asked_mb
        if peaks and size:
            guess = memory_mb(np.fromiter(inputs, float), np.fromiter(peaks, float), job.input_bytes or 0)
            size = min(max(guess, _LEAST_BASELINE_MB), size)
        yield FirstTry(job, size, job.asked_seconds)
        if job.peak_mb:
            inputs.append(job.input_bytes or 0)
            peaks.append(job.peak_mb)


def _percentile(_inputs: _Numbers, peaks: _Numbers, _input_bytes: float) -> float:
    return float(np.percentile(peaks, 95))


def _regression(inputs: _Numbers, peaks: _Numbers, input_bytes: float) -> float:
    """The line of least squares, plus the standard deviation around it."""
    offsets = inputs - inputs.mean()
    slope = (offsets * peaks).sum() / (offsets * offsets).sum() if np.ptp(inputs) else 0
    return float(peaks.mean() + slope * (input_bytes - inputs.mean()) + (peaks - slope * offsets).std())
