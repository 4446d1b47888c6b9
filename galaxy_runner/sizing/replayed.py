"""What the learned sizes would have been for past jobs, and what they would have wasted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import NamedTuple

from galaxy_runner.sizing.past_job import PastJob
from galaxy_runner.sizing.run_times import tool_family
from galaxy_runner.sizing.sizes import ToolHistory, learned_size

_MB_SECONDS_PER_GB_HOUR = 1024 * 3600


class FirstTry(NamedTuple):
    """What a job is given at first. That is what it asked for, unless it gets less."""

    job: PastJob
    memory_mb: float | None
    seconds: float | None

    @property
    def lacks_memory(self) -> bool:
        return _is_too_little(self.memory_mb, self.job.peak_mb, self.job.asked_mb)

    @property
    def lacks_time(self) -> bool:
        return _is_too_little(self.seconds, self.job.elapsed_seconds, self.job.asked_seconds)


class Score(NamedTuple):
    """A job that is given too little wastes all of that run, and runs again as it asked."""

    # Memory given and not used, times the run time.
    wasted_gb_hours: float
    # Run again for memory, of the jobs whose peak and request are known.
    rerun_share: float
    memory_jobs: int
    # The sum of the time limits, those of reruns included.
    limit_hours: float
    # Run again for time, of the jobs whose run time and limit are known.
    time_rerun_share: float
    time_jobs: int


def first_tries(jobs: Iterable[PastJob]) -> Iterator[FirstTry]:
    """For each job that succeeded, of any tools, oldest first. Each is sized from those before it."""
    histories: dict[str, ToolHistory] = defaultdict(ToolHistory)
    for job in jobs:
        history = histories[tool_family(job.tool)]
        if job.too_small:
            history.add(job)
            continue
        size = learned_size(
            history, job.tool_version, job.input_bytes, job.asked_mb, job.asked_seconds, job.cpus
        )
        first = FirstTry(job, size.memory_mb or job.asked_mb, size.seconds or job.asked_seconds)
        yield first
        run = job._replace(given_mb=size.memory_mb, given_seconds=size.seconds)
        if first.lacks_memory or first.lacks_time:
            history.add(run._replace(too_small="memory" if first.lacks_memory else "time"))
            run = job._replace(given_mb=None, given_seconds=None)
        history.add(run)


def as_asked(jobs: Iterable[PastJob]) -> Iterator[FirstTry]:
    return (FirstTry(job, job.asked_mb, job.asked_seconds) for job in jobs if not job.too_small)


def score(tries: Iterable[FirstTry]) -> Score:
    """A job without a run time counts as the mean of the others, or as an hour if none has one."""
    tries = list(tries)
    run_times = [job.elapsed_seconds for job, _, _ in tries if job.elapsed_seconds is not None]
    usual_seconds = fmean(run_times or [3600])
    wasted = limits = 0.0
    lacked_memory, lacked_time = [], []
    for each in tries:
        job = each.job
        if job.peak_mb and job.asked_mb and each.memory_mb:
            lacked_memory.append(each.lacks_memory)
            lost_mb, last_mb = (each.memory_mb, job.asked_mb) if each.lacks_memory else (0, each.memory_mb)
            seconds = usual_seconds if job.elapsed_seconds is None else job.elapsed_seconds
            wasted += (lost_mb + max(last_mb - job.peak_mb, 0)) * seconds
        if job.elapsed_seconds is not None and job.asked_seconds and each.seconds:
            lacked_time.append(each.lacks_time)
            limits += each.seconds + (job.asked_seconds if each.lacks_time else 0)
    return Score(
        wasted_gb_hours=wasted / _MB_SECONDS_PER_GB_HOUR,
        rerun_share=fmean(lacked_memory or [0]),
        memory_jobs=len(lacked_memory),
        limit_hours=limits / 3600,
        time_rerun_share=fmean(lacked_time or [0]),
        time_jobs=len(lacked_time),
    )


def _is_too_little(given: float | None, used: float | None, asked: float | None) -> bool:
    return bool(given and used and asked and given < min(used, asked))
