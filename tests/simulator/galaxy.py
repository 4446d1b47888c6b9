"""The simulated Galaxy: its table of jobs, and the users who make and delete them."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.opening import Job
from galaxy_runner.galaxy_tables import GalaxyJob, epoch_seconds
from galaxy_runner.policy import Request
from galaxy_runner.wrapped.sizes import size_of
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import HOUR, email_of
from tests.simulator.funds import SCANT, USERS
from tests.simulator.galaxy_database import Records, StoredJob
from tests.simulator.scheduler import Script

# Each runner has one destination, of the same name.
SLURM, LOCAL = "bursar", "blocking"
# The seconds that a tool's jobs take, and how often. The longest outlive any time limit.
_TOOLS = {
    "quick": {0: 2, 3: 6, 10: 6, 70: 1},
    "steady": {40: 3, 50: 3, 100: 1},
    "erratic": {3: 6, 10: 6, 40: 2, 130: 1},
    "new": {10: 1, 70: 2, 130: 3, 500: 2},
}
_TOOL_WEIGHTS = (5, 1, 2, 1)
# So that it runs dry while jobs are running.
_TOOL_WEIGHTS_IN_SCANT = (1, 0, 1, 6)
# Each with its time limit, and the time for which it is never stopped.
_TIMINGS = {"site's": (180, 0), "chosen": (120, 120), "whole": (120, 120), "passed over": (180, 45)}
# A world has one of these mixes. The last has whole holds alone.
_TIMING_WEIGHTS = ((1, 0, 0, 0), (12, 1, 1, 1), (8, 1, 1, 2), (8, 1, 1, 2), (3, 2, 1, 1), (0, 1, 1, 0))
_SIZES = (1, 2, 4)
_OVER = ("ok", "error", "deleting", "deleted")


@dataclass
class JobRow(StoredJob):
    id: int
    records: Records
    create_time: datetime
    destination: str
    user: int
    project: str
    is_free: bool
    cpus: int
    tool: str
    timing: str
    seconds: int
    fails: bool
    is_misspecified: bool
    # Whether a remote queue would enforce its time limit.
    has_remote_limit: bool
    # Each outcome that Galaxy has acted on, as the Slurm runner reported it.
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def limit_seconds(self):
        return _TIMINGS[self.timing][0]

    @property
    def sure_seconds(self):
        return _TIMINGS[self.timing][1]

    @property
    def holds_whole_limit(self):
        return self.sure_seconds == self.limit_seconds

    @property
    def has_runners_limit(self):
        return self.has_remote_limit and self.destination != LOCAL

    @property
    def is_over(self):
        return self.state in _OVER

    @property
    def script(self):
        return Script(self.id, len(self.outcomes), self.seconds, self.fails)

    def enqueue(self):
        self.job_runner_name = self.destination_id = self.destination
        self.set_state("queued")

    def as_read(self):
        return GalaxyJob(self.id, self.state, self.job_runner_name, self.create_time)

    def as_described(self, external_id, kind=""):
        memory = "plenty" if self.is_misspecified else "100M"
        form = {"project": self.project}
        if self.timing in ("chosen", "passed over"):
            form["time"] = f"{self.sure_seconds / HOUR:.4f}"
        request = Request(
            f"--time={self.limit_seconds // 60} --cpus-per-task={self.cpus} --mem={memory}",
            form=form,
            resources_final=self.timing == "passed over",
            whole_hold=self.timing == "whole",
            resubmission=self.generation > 0,
            free_because="destination" if self.is_free else "",
        )
        if kind:
            params = {
                "bursar_cpus": self.cpus,
                "bursar_memory": memory,
                "bursar_time": f"{self.limit_seconds}s",
            }
            size = replace(size_of(kind, params), is_limit_ours=not self.has_runners_limit)
            request = replace(request, native_spec="", runner=kind, size=size)
        return Job(
            id_tag=str(self.id),
            created_at=epoch_seconds(self.create_time),
            request=request,
            directory=f"/jobs/{self.id}",
            unix_uid=0,
            user=account(self.user, email_of(self.user)),
            galaxy_job_id=self.id,
            generation=self.generation,
            tool=self.tool,
            destination=kind or SLURM,
            external_id=external_id,
        )


class Galaxy:
    def __init__(self, world):
        self._world = world
        self.records = Records(world, self._follow_state)
        self.rows = {}
        # Without it, Galaxy looks for new jobs only as a handler starts.
        self.tracks_jobs_in_database = True
        # By key: the submission whose ending it has acted on, and whose directory is gone.
        self.ended_submissions = {}
        self._timing_weights = world.chance.choice(_TIMING_WEIGHTS)

    def create_job(self, project):
        world, chance = self._world, self._world.chance
        job_id = len(self.rows) + 1
        (tool,) = chance.choices(list(_TOOLS), _TOOL_WEIGHTS_IN_SCANT if project == SCANT else _TOOL_WEIGHTS)
        job = JobRow(
            id=job_id,
            records=self.records,
            create_time=self.records.now(),
            destination=chance.choice(world.runner_names),
            user=chance.choice(USERS),
            project=project,
            is_free=chance.random() < 0.05,
            cpus=chance.choice(_SIZES),
            # No job has run a new one before.
            tool=f"new{job_id}" if tool == "new" else tool,
            timing=chance.choices(list(_TIMINGS), self._timing_weights)[0],
            seconds=chance.choices(list(_TOOLS[tool]), _TOOLS[tool].values())[0],
            fails=chance.random() < 0.1,
            is_misspecified=world.faults.strikes("job_misspecified", job_id),
            has_remote_limit=chance.random() < 0.3,
        )
        self.rows[job.id] = job
        handler = chance.choice(world.handler_names)
        self.records.insert("job", id=job.id, create_time=job.create_time, handler=handler, state="")
        size = f"{tool} on {job.cpus} CPUs with {job.timing} time"
        world.trace.note(job.id, f"Galaxy: made for {project}, user {job.user} and {job.handler}: {size}")
        if world.faults.strikes("job_deleted", job.id):
            world.timeline.after(chance.choice((1, 10, 100)) * chance.random(), self._delete, job)
        job.set_state("new")

    def jobs_of(self, handler_name):
        return [job for job in self.rows.values() if job.handler == handler_name]

    def put(self, job_id, tool_id):
        if not self.tracks_jobs_in_database:
            self.offer(self.rows[job_id])

    def offer(self, job):
        """Have its handler look at it, a moment from now."""
        world = self._world
        is_kept_back = job.state == "new" and world.faults.strikes("job_kept_back", job.id)
        world.timeline.after((100 if is_kept_back else 0.1) * world.chance.random(), self._give, job)

    def choose_destination(self, job):
        world = self._world
        if job.state == "new" and world.faults.strikes("job_resized", job.id):
            job.cpus = world.chance.choice(_SIZES)
        if job.state == "new" and world.faults.strikes("job_rerouted", job.id):
            job.destination = world.chance.choice(world.runner_names)

    def move(self, job, handler_name):
        """As an administrator does with the jobs of a handler that is down."""
        handler = self._world.live_handler(handler_name)
        if handler and job.job_runner_name not in (None, SLURM):
            return  # A wrapped runner takes up jobs only as it starts.
        job.handler = handler_name
        if self._world.remote.runs_by_job[job.id]:
            self._world.witness.see_sent_job_move()
        self._world.trace.note(job.id, f"Galaxy: moved to {handler_name}")
        if handler and handler.takes_jobs:
            handler.in_galaxys_thread(handler.recover, job)

    def hand_back(self, job):
        if job.state == "waiting":
            job.state, job.job_runner_name = "new", None

    def resubmit(self, job, may_move=True):
        if may_move:
            job.destination = self._world.chance.choice(self._world.runner_names)
        job.job_runner_name, job.job_runner_external_id = job.destination, None
        job.set_state("resubmitted")

    def finish(self, job, run):
        """As a wrapped runner has it done."""
        run.is_collected = True
        if run.logged_seconds is not None:
            metric = {"plugin": "core", "metric_name": "runtime_seconds", "metric_value": run.logged_seconds}
            self.records.insert("job_metric_numeric", job_id=job.id, **metric)
        job.exit_code = int(run.outcome is Outcome.FAILED)
        job.set_state("error" if job.exit_code else "ok")

    def resume_jobs_of(self, project):
        """As their users do after a deposit."""
        for job in self.rows.values():
            if job.project == project and job.state == "paused":
                self._world.trace.counts["Funds"]["resumption"] += 1
                job.set_state("new")

    def _follow_state(self, job_id, state):
        """Whoever has written it."""
        world, job = self._world, self.rows[job_id]
        world.trace.note(job_id, f"Galaxy: {state}{f' at {job.destination}' * (state == 'queued')}")
        if state in ("resubmitted", "deleting") or (state == "new" and self.tracks_jobs_in_database):
            world.timeline.after(0, self.offer, job)
        elif state == "paused":
            world.trace.counts["Funds"]["pause"] += 1
        elif state == "running" and job.destination != SLURM:
            run = world.remote.runs_by_job[job_id][-1]
            run.shown_at = min(run.shown_at, world.timeline.now)

    def _give(self, job):
        handler = self._world.live_handler(job.handler)
        if handler and handler.takes_jobs:
            handler.in_galaxys_thread(handler.take, job)
        elif handler:
            self._world.timeline.after(1, self._give, job)

    def _delete(self, job):
        """The Slurm runner needs no telling."""
        if not job.is_over:
            if job.job_runner_name in (None, SLURM):
                job.set_state("deleted")
            else:
                job.state = "deleting"
