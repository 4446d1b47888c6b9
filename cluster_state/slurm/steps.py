"""What a job's run really used, by the steps that `sacct` lists under it."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from cluster_state.outputs import clock_seconds, size_mb
from cluster_state.slurm.records import FIELD_SEPARATOR, JobRecord, accounted_record, lines_of

# Asked for after the fields of a run.
STEP_FIELDS = ("MaxRSS", "NTasks", "TotalCPU")
_DEFAULT_SAMPLING_SECONDS = 30
_TASK_FREQUENCY = re.compile(r"^(\d+)|task=(\d+)")


class JobStep(NamedTuple):
    # Of its largest task.
    peak_mb: int
    tasks: int
    cpu_seconds: float
    started_at: int
    ended_at: int


def parse_steps(output: str, field_count: int) -> dict[JobRecord, list[JobStep] | None]:
    """By run. None for one with a step that has not ended, or cannot be read."""
    runs: dict[JobRecord, list[JobStep] | None] = {}
    run = None
    for line in lines_of(output):
        fields = line.split(FIELD_SEPARATOR)
        job_id, is_step, _ = fields[0].partition(".")
        if not is_step:
            run = accounted_record(fields[: -len(STEP_FIELDS)]) if len(fields) == field_count else None
            if run:
                runs[run] = []
        elif run and run.job_id == job_id and (steps := runs[run]) is not None:
            try:
                steps.append(_step(*fields[-len(STEP_FIELDS) - 2 :]))
            except (TypeError, ValueError):
                runs[run] = None
    return runs


def _step(start: str, end: str, max_rss: str, tasks: str, cpu_time: str) -> JobStep:
    whole, _, fraction = cpu_time.partition(".")
    cpu_seconds = clock_seconds(whole) + float(f"0.{fraction}")
    return JobStep(size_mb(max_rss or "0"), int(tasks or 1), cpu_seconds, int(start), int(end))


def peak_mb_of(steps: Sequence[JobStep]) -> int | None:
    """Over all nodes, as if the tasks of all steps that overlap had peaked together."""
    changes = []
    for step in steps:
        size = step.peak_mb * step.tasks
        changes += [(step.started_at, size), (max(step.ended_at, step.started_at + 1), -size)]
    return max(accumulate(change for _, change in sorted(changes)), default=0) or None


def cpu_seconds_of(steps: Sequence[JobStep]) -> int | None:
    """A cluster that gathers nothing reports 0."""
    return math.ceil(sum(step.cpu_seconds for step in steps)) or None


def sampling_seconds_in(settings: Mapping[str, str]) -> int | None:
    """How often Slurm looks at a task's memory, by `scontrol show config`. None if never."""
    if not settings.get("JobAcctGatherType", "").endswith(("linux", "cgroup")):
        return None
    found = _TASK_FREQUENCY.search(settings.get("JobAcctGatherFrequency", ""))
    return (int(found[1] or found[2]) or None) if found else _DEFAULT_SAMPLING_SECONDS
