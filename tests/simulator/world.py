"""A world: one site, a few dozen jobs and their faults, all decided by one seed."""

import os
import random
import re
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import yaml

from accounting.bank import Unreachable
from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.books import open_books
from galaxy_runner.config import load_config
from galaxy_runner.config_file import mark_as_saved
from galaxy_runner.reconcile import Options, reconcile
from tests.faults.checks import MISTAKES_OF_HANDLERS
from tests.galaxy_runner.attempts.harness import HOUR, TESTER
from tests.simulator.backend import SimulatedBackend
from tests.simulator.billing import RUNNERS
from tests.simulator.database import INSTALLATION, SimulatedDatabase
from tests.simulator.faults import Faults
from tests.simulator.funds import PROJECTS, Funds
from tests.simulator.galaxy import LOCAL, SLURM, Galaxy
from tests.simulator.galaxy_database import DatabaseForReconcile
from tests.simulator.handler import Handler
from tests.simulator.inspection import Inspection
from tests.simulator.invariants import RESTING_STATES, problems_in
from tests.simulator.patches import product_in
from tests.simulator.remote import Remote
from tests.simulator.scheduler import Scheduler
from tests.simulator.sizing import Sizing
from tests.simulator.timeline import START, Process, Timeline
from tests.simulator.trace import Trace
from tests.simulator.witness import Witness

JOBS = 60
_ARRIVAL_SECONDS = 240
_TROUBLED_SECONDS = 400
# After the faults have stopped. What has not ended by then never will.
_RECOVERY_SECONDS = 3 * HOUR
_TICK_SECONDS = 10
# Whether a world has Slurm, and how many wrapped runners.
_RUNNER_MIXES = ((True, 0), (True, 0), (True, 0), (True, 1), (True, 1), (True, 2), (False, 1), (False, 2))
# The last of so many worlds has wrapped runners whose handlers crash in bursts.
_WORLDS_PER_BURSTING_ONE = 8
_BURSTING_MIXES = ((False, 1), (False, 2), (False, 2), (False, 3), (True, 2))
_UNRESOLVED = "SELECT key FROM bursar_attempts WHERE state = 'unresolved' AND runner != ''"
# The spool waits for the disk.
_SCRATCH = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


class Result(NamedTuple):
    seed: int
    attempts: int
    counts: dict
    digest: str
    problems: list[str]
    # Of the job that the first problem names.
    story: list[str]


def simulate(seed):
    world = World(seed)
    world.play()
    return world.result()


class World:
    def __init__(self, seed):
        self.seed = seed
        self.chance = chance = random.Random(seed)
        self.timeline = Timeline()
        self.trace = Trace(self.timeline)
        self.faults = Faults(chance, self.timeline, self.trace)
        self.database = SimulatedDatabase(self)
        self.scheduler = Scheduler(self)
        self.remote = Remote(self)
        self.galaxy = Galaxy(self)
        if (seed + 1) % _WORLDS_PER_BURSTING_ONE == 0:
            self.faults.crash_in_bursts()
        has_slurm, wrapped = chance.choice(_BURSTING_MIXES if self.faults.has_bursts else _RUNNER_MIXES)
        self.runner_names = [SLURM] * has_slurm + chance.sample(list(RUNNERS), wrapped)
        self.handler_names = [f"handler{number}" for number in range(chance.choice((2, 2, 3)))]
        self.funds = Funds(self)
        self.sizing = Sizing(self)
        self.witness = Witness(self)
        self._inspection = Inspection(self)
        self.problems = []
        self._handlers = {}

    def play(self):
        with tempfile.TemporaryDirectory(dir=_SCRATCH) as directory, product_in(self):
            self.config = load_config(self._write_config(Path(directory, "bursar.yml")))
            self.books = open_books(self.config)
            self.funds.open_accounts()
            try:
                self._run()
            except Exception:
                self.problems.append(f"exception: {traceback.format_exc()}")
            finally:
                self.timeline.kill_all()
            self.problems = list(dict.fromkeys(self.problems + problems_in(self)))

    def result(self):
        attempts, journal = (
            self.database.query(f"SELECT * FROM bursar_{name}") for name in ("attempts", "journal")
        )
        named = re.search(rf"(?:\b{INSTALLATION}-|\bjob )(\d+)", "\n".join(self.problems))
        story = [str(event) for event in self.trace.story_of(int(named[1]))] if named else []
        digest = self.trace.digest(attempts, journal)
        return Result(self.seed, len(attempts), self.trace.counts, digest, self.problems, story)

    @property
    def round_seconds(self):
        return self.config.dispatch.poll_seconds

    def runs_of(self, key):
        """Whichever knows how long the attempt's job has run."""
        return self.remote if key in self.remote.runs_by_key else self.scheduler

    def live_handler(self, name):
        handler = self._handlers.get(name)
        return handler if handler and handler.is_alive else None

    def _write_config(self, path):
        choice = self.chance.choice
        cap = choice(({}, {}, {"max_jobs": 8}, {"max_jobs_per_user": 4}))
        settings = {
            "defaults": {"time": "1h", "project": PROJECTS[0]},
            "partitions": [{"name": "normal", **cap}],
            "dispatch": {
                "poll_seconds": choice((5, 10, 15)),
                "submit_deadline_seconds": choice((10, 40)),
                "accounting_lag_seconds": choice((20, 60)),
                "deferred_hold_seconds": 20,
                "max_jobs_in_slurm": choice((None, None, 10)),
                "when_short_of_funds": choice(("fail", "pause")),
            },
            "sizing": {"apply": self.sizing.is_on},
            "holds": {
                "first_seconds": choice((30, 45)),
                "grace_percent": choice((0, 10, 10, 30)),
                "open_share_percent": choice((30, 50, 50, 100)),
            },
        }
        path.write_text(yaml.safe_dump(settings))
        return mark_as_saved(path)

    def _run(self):
        timeline, chance = self.timeline, self.chance
        # In bursts for one project, as collections come, so that handlers race for the same credits.
        projects = chance.choices(PROJECTS, weights=(4, 2, 2, 2), k=JOBS // 8)
        bursts = [(chance.uniform(0, _ARRIVAL_SECONDS), project) for project in projects]
        for seconds, project in chance.choices(bursts, k=JOBS):
            timeline.after(seconds, self.galaxy.create_job, project)
        for name in self.handler_names:
            timeline.start_thread(Process(""), self._keep_running, name)
        timeline.start_thread(Process(""), self._run_cron)
        while timeline.now < START + _TROUBLED_SECONDS:
            for service in (
                self.database.service,
                self.scheduler.queue_service,
                self.scheduler.accounting_service,
                self.galaxy.records.service,
                self.remote.service,
            ):
                service.risk_outage()
            self._tick()
        self.faults.stop()
        self.trace.note(None, "the faults stop")
        while not self._is_quiet() and timeline.now < START + _TROUBLED_SECONDS + _RECOVERY_SECONDS:
            self._tick()
        timeline.kill_all()
        timeline.run_for(HOUR)
        # A hold that came after its attempt was withdrawn is for `reconcile` alone to find.
        timeline.start_thread(Process("reconcile"), self._reconcile)
        timeline.run_for(HOUR)

    def _tick(self):
        self.timeline.run_for(_TICK_SECONDS)
        self._inspection.look()
        self.release_unresolved()

    def release_unresolved(self):
        """As an administrator does where nobody can say how long a wrapped runner's job ran."""
        for attempt in self.database.query(_UNRESOLVED):
            self.books.admin.bookings.release(attempt["key"], TESTER)

    def _is_quiet(self):
        is_over = all(job.state in RESTING_STATES for job in self.galaxy.rows.values())
        is_over = is_over and not self.funds.top_ups_on_their_way
        return is_over and not self.database.query("SELECT key FROM bursar_attempts WHERE closed_at IS NULL")

    def _keep_running(self, name):
        while True:
            self._handlers[name] = Handler(name, self)
            self.trace.note(None, f"{name} starts")
            while self.live_handler(name):
                time.sleep(2)
            away_seconds = self.faults.disturb_for(self._away_seconds())
            for run in self.remote.runs.values():
                if run.job.handler == name and run.is_news_to(self._handlers[name]):
                    run.note_unheard(self._handlers[name], time.time())
                is_local = run.is_running and run.job.destination == LOCAL and run.job.handler == name
                if is_local and self.faults.strikes("local_job_dies", run.job.id):
                    self.remote.end(run, Outcome.NODE_FAIL)
            for job in self.galaxy.jobs_of(name):
                if not job.is_over and self.faults.strikes("job_moved", job.id):
                    self.galaxy.move(
                        job, self.chance.choice([each for each in self.handler_names if each != name])
                    )
            time.sleep(away_seconds)

    def _away_seconds(self):
        longest = (2, 2, 2, 20, 20, 200) if self.faults.has_bursts else (2, 20, 200)
        return self.chance.choice(longest) * self.chance.random()

    def _run_cron(self):
        """Runs may overlap."""
        usual_seconds = self.chance.choice((60, 200, 600))
        while True:
            time.sleep(2 * usual_seconds * self.chance.random())
            self.timeline.start_thread(Process("reconcile"), self._reconcile)

    def _reconcile(self):
        backend = SimulatedBackend(self)
        self.witness.begin()
        with suppress(Unreachable):
            options = Options(fix=True, galaxy=DatabaseForReconcile(self))
            for found in reconcile(
                self.config, open_books(self.config), backend, backend, options
            ).differences:
                self.trace.note(
                    found.galaxy_job_id, f"finds {found.kind.value}{', and mends it' * found.fixed}"
                )
                if found.fixed:
                    self.trace.counts["Mended by reconcile"][found.kind.value] += 1
                if found.kind.value in (*MISTAKES_OF_HANDLERS, "bad_record"):
                    self.problems.append(f"reconcile found: {found.kind.value}: {found.key}: {found.message}")
