"""For `day`: one handler, as a world of the simulator's that has no faults and keeps no trace."""

import logging
import os
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.day_plan import LIMIT_HOURS, Plan, PlannedJob, account_of, project_of
from benchmarks.routing import generated_cluster
from galaxy_runner.attempts import turns
from galaxy_runner.attempts.analysis import Analysis
from galaxy_runner.attempts.attempt import Attempt, Outcome
from galaxy_runner.attempts.measuring import JobFacts, Measurer, Use
from galaxy_runner.attempts.opening import Job
from galaxy_runner.attempts.tables import IS_WRAPPED
from galaxy_runner.config import load_config
from galaxy_runner.galaxy_tables import GalaxyJob, ends_generation, epoch_seconds, free_run_in
from galaxy_runner.policy import ClusterView, Request, index_for_decisions
from tests.simulator import scheduler
from tests.simulator.clock import clock_patches
from tests.simulator.galaxy import SLURM
from tests.simulator.slurm_runner import SlurmRunner
from tests.simulator.timeline import Process, Timeline

# As runner/measuring.py has it at the default pace of polls.
_MEASURING_SECONDS = 30


def _nothing(*_: object, **__: object) -> None:
    pass


class _JobRow:
    """Galaxy's row of a job, in memory."""

    def __init__(self, planned: PlannedJob, world: "Handler") -> None:
        self.planned, self.id, self._world = planned, planned.id, world
        self.job_runner_name = self.job_runner_external_id = None
        self.outcomes: list[Outcome] = []
        self.state_history: list[Any] = []
        self._create_time = datetime.fromtimestamp(planned.arrives_at, timezone.utc).replace(tzinfo=None)
        self.set_state("new")

    @property
    def is_over(self) -> bool:
        return self.state in ("ok", "error")

    @property
    def generation(self) -> int:
        return sum(map(ends_generation, self.state_history))

    @property
    def script(self) -> scheduler.Script:
        return scheduler.Script(self.id, len(self.outcomes), self.planned.seconds, self.planned.fails)

    def enqueue(self) -> None:
        self.job_runner_name = SLURM
        self.set_state("queued")

    def set_state(self, state: str) -> None:
        self.state = state
        self._as_read = GalaxyJob(self.id, state, self.job_runner_name, self._create_time)
        if state == "new":
            self._world.timeline.after(0, self._world.runner.put, self)

    def as_read(self) -> GalaxyJob:
        return self._as_read


class _Scheduler(scheduler.Scheduler):
    """It forgets ended jobs and counts nothing, so that it gets no slower over the day."""

    _count_jobs = _note = _nothing

    def _end(self, job: scheduler.Job, outcome: Outcome) -> None:
        super()._end(job, outcome)
        self._world.timeline.after(60, self._jobs_by_key.pop, job.record.submission.key)


class Handler:
    """It sets the clock of its process, and so needs one to itself."""

    def __init__(self, name: str, config_path: Path, plan: Plan, own_jobs: Sequence[PlannedJob]) -> None:
        self._plan = plan
        self.timeline, self.chance = Timeline(), random.Random(name)
        self.timeline.now = plan.starts_at
        self.problems: list[str] = []
        for each in clock_patches(self.timeline):
            each.start()
        # The product goes on after a trouble, and only logs it.
        reporter = logging.Handler(logging.WARNING)
        reporter.emit = lambda record: self.problems.append(reporter.format(record))
        logging.getLogger("galaxy_runner").addHandler(reporter)
        self.config = load_config(config_path)
        self.round_seconds = self.config.dispatch.poll_seconds
        self.faults = SimpleNamespace(step=_nothing, strikes=_nothing)
        self.trace = SimpleNamespace(note=_nothing)
        self.witness = SimpleNamespace(begin=_nothing, see_round=_nothing)
        self.funds = SimpleNamespace(held_credits=defaultdict(int))
        self.galaxy = SimpleNamespace(rows={}, ended_submissions={}, hand_back=self._hand_back)
        self.sizing = SimpleNamespace(
            described=_described,
            play=self._play,
            first_told=lambda each: each.outcome,
            complaints=(),
            shown={},
        )
        self.scheduler = _Scheduler(self)
        process = Process(name)
        process.world = self
        self.runner = SlurmRunner(process)
        self.site = site = self.runner._site
        view = ClusterView(generated_cluster(1000, waiting_per_node=0).snapshot)
        index_for_decisions(view.snapshot, self.config)
        site.cluster.view = lambda: view
        # It has been running for a while, and so the first tenth is no slower for a cold start.
        for tool in plan.tools:
            site.past_runs.history(tool.id)
        self.runner.start()
        self.timeline.start_thread(process, self._receive, own_jobs)
        self.timeline.start_thread(process, self._measure)

    def run_until(self, moment: float) -> None:
        self.timeline.run_for(moment - self.timeline.now)
        if self.problems:
            raise RuntimeError(self.problems[0])

    def unfinished_jobs(self) -> int:
        return sum(not job.is_over for job in self.galaxy.rows.values())

    def prices_of_last_runs(self) -> dict[int, tuple[str, int]]:
        """By job: the key that should be charged, and how much, going by the scheduler's records."""
        records = (job.record for job in self.scheduler.jobs.values())
        return {
            each.submission.script.job_id: (each.submission.key, self.config.rates.price(each.runs))
            for each in records
        }

    def _receive(self, jobs: Sequence[PlannedJob]) -> None:
        for job in jobs:
            time.sleep(max(job.arrives_at - time.time(), 0))
            self.galaxy.rows[job.id] = _JobRow(job, self)

    def _hand_back(self, job: _JobRow) -> None:
        job.job_runner_name = None
        job.set_state("new")

    def _play(self, sent: scheduler.Submission, seconds: int, outcome: Outcome) -> tuple[float, Outcome]:
        # Whatever is running as the day closes ends soon after.
        seconds = min(seconds, int(max(self._plan.closes_at - self.timeline.now, 0)) + 60)
        is_too_small = sent.resources.memory_mb < self.galaxy.rows[sent.script.job_id].planned.peak_mb
        return (min(seconds, 60), Outcome.OUT_OF_MEMORY) if is_too_small else (seconds, outcome)

    def _measure(self) -> None:
        def ask_scheduler(attempts: Sequence[Attempt]) -> dict[str, Use]:
            return {key: Use(job.peak_mb, job.seconds, "sacct") for key, job in planned(attempts)}

        def ask_portal(attempts: Sequence[Attempt]) -> dict[str, JobFacts]:
            return {key: JobFacts("1.0", job.input_bytes) for key, job in planned(attempts)}

        def planned(attempts: Sequence[Attempt]) -> Iterator[tuple[str, PlannedJob]]:
            return ((each.key, self._plan.jobs[each.galaxy_job_id - 1]) for each in attempts)

        measurer = Measurer(self.site.store, ~IS_WRAPPED, ask_portal, ask_scheduler)
        while True:
            time.sleep(_MEASURING_SECONDS)
            keys = measurer.due(now := time.time())
            if keys and turns.take_if_due(self.site.books.database, "measuring", now, _MEASURING_SECONDS):
                measurer.measure(keys, now)


def _described(row: _JobRow, external_id: str | None) -> Job:
    job, tool = row.planned, row.planned.tool
    form = {"project": project_of(job.user)} | ({"time": str(LIMIT_HOURS)} if job.has_chosen_time else {})
    return Job(
        id_tag=str(job.id),
        created_at=epoch_seconds(row.as_read().create_time),
        request=Request(f"--ntasks=1 --cpus-per-task={tool.cpus} --mem={tool.memory_mb}", form=form),
        directory=f"/srv/galaxy/jobs/{job.id // 1000:03}/{job.id}",
        unix_uid=os.getuid(),
        user=account_of(job.user),
        galaxy_job_id=job.id,
        generation=row.generation,
        tool=tool.id,
        tool_version="1.0",
        input_bytes=job.input_bytes,
        destination="slurm",
        analysis=Analysis(history_id=job.user, history_encoded_id=f"{job.user:016x}", history_created_at=0),
        external_id=external_id,
        free_run=free_run_in(row.state_history),
    )
