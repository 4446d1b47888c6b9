"""Likely holds beside whole ones and endless funds, on the jobs of a trace."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from accounting.settings import Rates
from galaxy_runner.config import Config
from galaxy_runner.policy import Refusal, Request
from galaxy_runner.replay.job_trace import UNKNOWN_LIMIT_HOURS, BadTrace, read_job_trace, split_history
from galaxy_runner.replay.project import Job, Kind, Project
from galaxy_runner.settings import Defaults, DispatchSettings, HoldSettings
from galaxy_runner.sizing.past_job import PastJob

POLICIES = ("bursar", "whole-limit", "unlimited")


class Result(NamedTuple):
    """What became of the jobs under one policy."""

    name: str
    # A job that did not complete counts as run again once all others have ended, one such job at a time.
    mean_finish_s: float
    # The sum of each job's hold as it ended.
    held_credits: int
    used_credits: int
    completed: int
    refused: int
    # Told that their holds could not grow.
    warned: int
    stopped: int
    # Charged for jobs that were stopped.
    lost_credits: int
    debt_credits: int
    debt_bound_credits: int
    growths: int


def read_trace(path: Path, rates: Rates) -> list[PastJob]:
    """Only the columns that bear on the result. Raises BadTrace."""
    priced = ["cpus", "asked_mb"] if rates.memory_gb else ["cpus"]
    return read_job_trace(path, needed=["elapsed_seconds"], optional=["asked_seconds", *priced])


def endless_site(site: Config | None = None) -> Config:
    """The site's holds, rates and rounds, without its limits and partitions."""
    return Config.model_construct(
        path=Path(),
        form={},
        defaults=Defaults.model_validate({"time": f"{UNKNOWN_LIMIT_HOURS}:00:00"}),
        holds=site.holds if site else HoldSettings(),
        rates=site.rates if site else Rates(),
        dispatch=site.dispatch if site else DispatchSettings(),
    )


class HoldsReplay:
    """The scored jobs of a trace, for a project that has a multiple of their cost. Raises BadTrace."""

    def __init__(
        self, trace: Sequence[PastJob], config: Config, funds_factor: float, with_history: bool = True
    ) -> None:
        self._config = config
        history, scored = split_history(trace)
        self.history = [
            (each.tool, round(each.elapsed_seconds))
            for each in history
            if with_history and each.elapsed_seconds is not None
        ]
        self.scored = [each for each in scored if each.elapsed_seconds is not None]
        self._without_run_time = sum(each.elapsed_seconds is None for each in trace)
        if not self.scored:
            raise BadTrace(
                "Only the rows that count as history have elapsed_seconds, so no job can be scored"
            )
        self.cost_credits = sum(job.kind.price_of(round(job.run_seconds)) for job in self.jobs(whole=False))
        if not self.cost_credits:
            raise BadTrace("These jobs cost nothing at the rates in use, so there is nothing to hold")
        self.funds_credits = round(funds_factor * self.cost_credits)

    def jobs(self, whole: bool) -> list[Job]:
        @cache
        def kind_of(tool: str, native_spec: str) -> Kind:
            return Kind(Request(native_spec, tool=tool, whole_hold=whole), self._config)

        jobs = []
        for each in self.scored:
            try:
                jobs.append(Job(kind_of(each.tool, _native_spec(each)), each.elapsed_seconds or 0))
            except Refusal as refusal:
                raise BadTrace(f"Job {each.row:,} of the trace cannot be run. {refusal.message}") from None
        return jobs

    def run(self, policy: str) -> Result:
        jobs, funds = self.jobs(whole=policy == "whole-limit"), self.funds_credits
        if policy == "unlimited":
            funds = sum(job.kind.price_of(job.kind.decision.seconds) for job in jobs)
        project = Project(self._config, funds, self.history)
        project.run(jobs)
        outcomes, used = Counter(job.outcome for job in jobs), sum(job.charged_credits for job in jobs)
        return Result(
            policy,
            mean_finish_s=_mean_finish_seconds(jobs),
            held_credits=sum(job.held_credits for job in jobs),
            used_credits=used,
            completed=outcomes["completed"],
            refused=outcomes["refused"],
            warned=sum(job.was_warned for job in jobs),
            stopped=outcomes["stopped"],
            lost_credits=sum(job.charged_credits for job in jobs if job.outcome == "stopped"),
            # Nothing is deposited, so it is deepest at the end.
            debt_credits=max(used - funds, 0),
            debt_bound_credits=0 if policy == "unlimited" else project.most_debt_credits,
            growths=sum(job.growths for job in jobs),
        )

    def notes(self) -> list[str]:
        """What had to be assumed."""
        counts = {
            "Rows without a run time, which are left out": self._without_run_time,
            "Jobs without CPUs, which get one": sum(not each.cpus for each in self.scored),
            f"Jobs without a time limit, which get {UNKNOWN_LIMIT_HOURS} hours": sum(
                not each.asked_seconds for each in self.scored
            ),
            "Jobs that outran their limit, which is raised to their run time": sum(
                (each.elapsed_seconds or 0) > _asked_seconds(each) for each in self.scored
            ),
            "Jobs without memory, which pay for none": sum(
                not each.asked_mb for each in self.scored if self._config.rates.memory_gb
            ),
        }
        return [f"{what}: {count:,}." for what, count in counts.items() if count]


def _asked_seconds(job: PastJob) -> float:
    return job.asked_seconds or UNKNOWN_LIMIT_HOURS * 3600


def _native_spec(job: PastJob) -> str:
    minutes = math.ceil(max(_asked_seconds(job), job.elapsed_seconds or 0) / 60)
    memory = f" --mem={math.ceil(job.asked_mb)}" if job.asked_mb else ""
    return f"--cpus-per-task={math.ceil(job.cpus or 1)} --time={minutes}{memory}"


def _mean_finish_seconds(jobs: Sequence[Job]) -> float:
    """No way of waiting is slower than one at a time, so a policy gains nothing by giving a job up."""
    last_end = max(job.ended_at for job in jobs)
    reruns = accumulate(job.run_seconds for job in jobs if job.outcome != "completed")
    completed = [job.ended_at for job in jobs if job.outcome == "completed"]
    return fmean([*completed, *(last_end + seconds for seconds in reruns)])
