"""The simulated Galaxy: its table of jobs, and the users who make and delete them."""

from dataclasses import dataclass, field
from datetime import datetime, timezone

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.opening import Job
from galaxy_runner.galaxy_tables import GalaxyJob, epoch_seconds
from galaxy_runner.policy import Request
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import HOUR, email_of
from tests.simulator.funds import SCANT, USERS
from tests.simulator.scheduler import Script

RUNNER_ID = "bursar"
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
_OVER = ("ok", "error", "deleted")


@dataclass
class JobRow:
    id: int
    create_time: datetime
    handler: str
    user: int
    project: str
    is_free: bool
    cpus: int
    tool: str
    timing: str
    seconds: int
    fails: bool
    is_misspecified: bool
    state: str = "new"
    external_id: str | None = None
    # How often Galaxy has finished, resubmitted or rewound it.
    generation: int = 0
    # Each outcome that Galaxy has acted on, as the product reported it.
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
    def is_over(self):
        return self.state in _OVER

    @property
    def script(self):
        return Script(self.id, len(self.outcomes), self.seconds, self.fails)

    def as_read(self):
        return GalaxyJob(self.id, self.state, None if self.state == "new" else RUNNER_ID, self.create_time)

    def as_described(self, external_id):
        memory = "plenty" if self.is_misspecified else 100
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
            external_id=external_id,
        )


class Galaxy:
    def __init__(self, world):
        self._world = world
        self.rows = {}
        # By key: the submission whose ending it has acted on, and whose directory is gone.
        self.ended_submissions = {}
        self._timing_weights = world.chance.choice(_TIMING_WEIGHTS)

    def create_job(self, project):
        world, chance = self._world, self._world.chance
        job_id = len(self.rows) + 1
        (tool,) = chance.choices(list(_TOOLS), _TOOL_WEIGHTS_IN_SCANT if project == SCANT else _TOOL_WEIGHTS)
        job = JobRow(
            id=job_id,
            create_time=datetime.fromtimestamp(world.timeline.now, timezone.utc).replace(tzinfo=None),
            handler=chance.choice(list(world.handler_names)),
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
        )
        self.rows[job.id] = job
        size = f"{tool} on {job.cpus} CPUs with {job.timing} time"
        world.trace.note(job.id, f"Galaxy: made for {project}, user {job.user} and {job.handler}: {size}")
        if world.faults.strikes("job_deleted", job.id):
            world.timeline.after(chance.choice((1, 10, 100)) * chance.random(), self._delete, job)
        self.offer(job)

    def set_state(self, job, state):
        job.state = state
        self._world.trace.note(job.id, f"Galaxy: {state}")

    def offer(self, job):
        """Map a new job and give it to its handler, a moment from now."""
        world = self._world
        longest_seconds = 100 if world.faults.strikes("job_kept_back", job.id) else 0.1
        world.timeline.after(longest_seconds * world.chance.random(), self._map, job)

    def move(self, job, handler_name):
        """As an administrator does with the jobs of a handler that is down."""
        job.handler = handler_name
        self._world.trace.note(job.id, f"Galaxy: moved to {handler_name}")
        if handler := self._world.live_handler(handler_name):
            handler.recover(job)

    def return_to_new(self, job):
        if job.state == "waiting":
            self.set_state(job, "new")
            self.offer(job)

    def resume_jobs_of(self, project):
        """As their users do after a deposit."""
        for job in self.rows.values():
            if job.project == project and job.state == "paused":
                self._world.trace.counts["Funds"]["resumption"] += 1
                self.set_state(job, "new")
                self.offer(job)

    def _map(self, job):
        world = self._world
        if job.state == "new" and (handler := world.live_handler(job.handler)):
            if world.faults.strikes("job_resized", job.id):
                job.cpus = world.chance.choice(_SIZES)
            self.set_state(job, "queued")
            handler.put(job)

    def _delete(self, job):
        if not job.is_over:
            self.set_state(job, "deleted")

    # As `reconcile` uses a GalaxyDatabase

    def check(self):
        self._world.faults.step()

    def jobs(self, job_ids):
        self._world.faults.step()
        return {job_id: self.rows[job_id].as_read() for job_id in job_ids}

    def parked_jobs(self):
        self._world.faults.step()
        return {job.id: job.handler for job in self.rows.values() if job.state == "waiting"}

    def hand_back(self, job_ids):
        self._world.faults.step()
        for job_id in job_ids:
            self.return_to_new(self.rows[job_id])
        return True

    def purged_accounts(self):
        return []

    def origin(self, job_id, vouching):
        return None
