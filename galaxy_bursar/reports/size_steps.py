"""A tool's learnt memory as a few fixed steps over input size, which a rule can say, and how they fare.

The steps are learnt from the older jobs alone. So the very steps that are written are judged on unseen jobs.
"""

import math
from collections import Counter
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from itertools import pairwise
from typing import NamedTuple

from galaxy_runner.sizing.past_job import PastJob
from galaxy_runner.sizing.sizes import ToolHistory, learned_size

BYTES_PER_GB = 2**30
JUDGED_PERCENT = 30
_FEWEST_JUDGED = 10
_MOST_STEPS = 8
_FEWEST_JOBS_A_STEP = 20
_PROBES_A_STEP = 5
_MOST_VERSIONS = 3


class Step(NamedTuple):
    up_to_input_gb: float
    # None keeps the site's. Whole, as rules often give Java a heap of `int(mem)` GB.
    memory_gb: int | None


class Steps(NamedTuple):
    least_input_gb: float
    steps: tuple[Step, ...]
    # Empty if the jobs do not tell, and then any version is meant.
    versions: tuple[str, ...]

    def memory_mb(self, job: PastJob, site_mb: float) -> int | None:
        """What the job would get, if that is less than the site's."""
        if job.input_bytes is None or (self.versions and job.tool_version not in self.versions):
            return None
        if (input_gb := job.input_bytes / BYTES_PER_GB) < self.least_input_gb:
            return None
        memory_gb = next((each.memory_gb for each in self.steps if input_gb <= each.up_to_input_gb), None)
        return memory_gb * 1024 if memory_gb and memory_gb * 1024 < site_mb else None


class Rule(NamedTuple):
    """The counts are of the newer jobs. It is fit to be written only if nothing speaks against it."""

    steps: Steps | None = None
    lowered_jobs: int = 0
    failed_jobs: int = 0
    objection: str = ""
    # The most that the site gives the tool without a rule.
    site_mb: float = 0

    @property
    def failed_share(self) -> float | None:
        return self.failed_jobs / self.lowered_jobs if self.lowered_jobs else None


class _Trial(NamedTuple):
    """Numbers of the jobs that some steps would lower."""

    measured: int
    failed: int
    unmeasured: int


def rule_for(
    jobs: Sequence[PastJob],
    most_failed_percent: float,
    earlier_site_mb: float = 0,
    others_jobs: Sequence[PastJob] = (),
) -> Rule:
    """The jobs are one tool's, oldest first. One user may have run them all, so others' must fit too.

    Those that ran under a rule asked for its size. So the site's is taken from that rule, if there was one.
    """
    usable = [
        at
        for at, job in enumerate(jobs)
        if job.peak_mb and job.asked_mb and job.input_bytes is not None and not job.too_small
    ]
    if not usable:
        return Rule(objection="no job has a memory size, a peak and an input size")
    if (count := len(usable) * JUDGED_PERCENT // 100) < _FEWEST_JUDGED:
        return Rule(objection="too few measured jobs")
    older, newer = ([jobs[at] for at in part] for part in (usable[:-count], usable[-count:]))
    versions = [name for name, _ in Counter(job.tool_version for job in newer).most_common(_MOST_VERSIONS)]
    site_mb = max(earlier_site_mb, *(job.asked_mb or 0 for job in older))
    steps = _learn(ToolHistory(jobs[: usable[-count]]), older, versions, site_mb)
    if steps is None:
        return Rule(objection="no smaller size was learnt")
    tried, on_others = (_try(steps, each, earlier_site_mb) for each in (jobs[usable[-count] :], others_jobs))
    rule = Rule(steps, tried.measured, tried.failed, site_mb=site_mb)
    if tried.measured < _FEWEST_JUDGED:
        return rule._replace(objection="too few newer jobs would get less")
    if tried.unmeasured > tried.measured:
        return rule._replace(objection="most jobs that would get less have no measured peak")
    for trial, whose in [(tried, "jobs"), (on_others, "jobs of others than its busiest user")]:
        if 100 * trial.failed > most_failed_percent * trial.measured:
            return rule._replace(objection=f"it would have failed {trial.failed} of {trial.measured} {whose}")
    return rule


def _try(steps: Steps, jobs: Sequence[PastJob], earlier_site_mb: float) -> _Trial:
    fails = [
        job.peak_mb > size if job.peak_mb else None
        for job in jobs
        if job.asked_mb
        and not job.too_small
        and (size := steps.memory_mb(job, max(job.asked_mb, earlier_site_mb)))
    ]
    return _Trial(len(fails) - fails.count(None), fails.count(True), fails.count(None))


def _learn(
    history: ToolHistory, jobs: Sequence[PastJob], versions: Sequence[str], site_mb: float
) -> Steps | None:
    by_input = sorted(((job.input_bytes or 0) / BYTES_PER_GB, job.cpus or 0) for job in jobs)

    def memory_gb(version: str, input_gb: float, cpus: float) -> float:
        size = learned_size(history, version, input_gb * BYTES_PER_GB, site_mb, None, cpus).memory_mb
        return math.ceil(size / 1024) if size else math.inf

    # One version that cannot be sized must not take the rule from the others.
    spread = _spread(by_input)
    versions = [each for each in versions if any(memory_gb(each, *probe) < math.inf for probe in spread)]
    if not versions:
        return None
    edges = _edges([input_gb for input_gb, _ in by_input])
    steps: list[Step] = []
    for low, high in pairwise(edges):
        inside = [each for each in by_input if low <= each[0] <= high]
        # A site may give more CPUs to larger inputs, so each probe has those of a job like it.
        probes = _spread([(low, inside[0][1]), *inside, (high, inside[-1][1])]) if inside else ()
        most_gb = max((memory_gb(each, *probe) for each in versions for probe in probes), default=math.inf)
        step = Step(high, int(most_gb) if most_gb * 1024 < site_mb else None)
        if steps and steps[-1].memory_gb == step.memory_gb:
            steps.pop()
        steps.append(step)
    if steps[-1].memory_gb is None:
        steps.pop()
    return Steps(edges[0], tuple(steps), tuple(sorted(filter(None, versions)))) if steps else None


def _spread(ordered: Sequence[tuple[float, float]]) -> set[tuple[float, float]]:
    return {ordered[(len(ordered) - 1) * n // (_PROBES_A_STEP - 1)] for n in range(_PROBES_A_STEP)}


def _edges(inputs_gb: Sequence[float]) -> list[float]:
    """Short numbers, from the least input to the greatest, with about as many jobs between each two."""
    least, most = _rounded(inputs_gb[0], 3, ROUND_FLOOR), _rounded(inputs_gb[-1], 3, ROUND_CEILING)
    count = min(len(inputs_gb) // _FEWEST_JOBS_A_STEP, _MOST_STEPS)
    inner = {_rounded(inputs_gb[len(inputs_gb) * n // count], 2, ROUND_CEILING) for n in range(1, count)}
    return [least, *sorted(each for each in inner if least < each < most), most]


def _rounded(number: float, digits: int, rounding: str) -> float:
    return float(Context(digits, rounding).create_decimal_from_float(number))
