"""One process of a Galaxy handler: it starts its runners, recovers its jobs, and maps and stops them."""

import time

from greenlet import getcurrent

from tests.simulator.billing import Billing
from tests.simulator.galaxy import SLURM
from tests.simulator.galaxy_objects import Session, Wrapper, app_of
from tests.simulator.slurm_runner import SlurmRunner
from tests.simulator.timeline import Process


class Handler(Process):
    def __init__(self, name, world):
        super().__init__(name)
        self.world, self.started_at = world, world.timeline.now
        self.runners, self.session = {}, Session(world)
        self.app = app_of(self, self.session)
        self.takes_jobs = False
        self.in_galaxys_thread(self._run)

    def in_galaxys_thread(self, work, *arguments):
        def run():
            getcurrent().is_galaxys = True
            work(*arguments)

        self.world.timeline.start_thread(self, run)

    def recover(self, job):
        if job.state in ("new", "resubmitted", "deleting"):
            self.world.galaxy.offer(job)
        elif job.state == "waiting":
            self.world.galaxy.hand_back(job)
        elif job.state not in ("queued", "running"):
            return
        elif job.job_runner_name == SLURM:
            self.runners[SLURM].recover(job)
        elif job.job_runner_external_id is None:
            job.job_runner_name = None
            if self.world.galaxy.tracks_jobs_in_database:
                job.set_state("new")
            else:
                self.world.galaxy.offer(job)
        else:
            self.runners[job.job_runner_name].recover(job, Wrapper(self, job))

    def take(self, job):
        """Map a job that is new or resubmitted, or stop one that is being deleted."""
        self.session.reach(risk=0)
        if job.state in ("new", "resubmitted"):
            self.world.galaxy.choose_destination(job)
            self.runners[job.destination].put(job if job.destination == SLURM else Wrapper(self, job))
        elif job.state == "deleting":
            # Galaxy commits the new state only once the runner has been told.
            if job.job_runner_name not in (None, SLURM):
                self.runners[job.job_runner_name].stop_job(Wrapper(self, job))
            job.set_state("deleted")

    def _run(self):
        world = self.world
        for name in world.runner_names:
            self.runners[name] = (
                SlurmRunner(self)
                if name == SLURM
                else Billing(self.app, 1, wraps=name, config=world.config.path)
            )
        for runner in self.runners.values():
            runner.start()
        recovered = set()
        # Jobs may be moved to it meanwhile.
        while jobs := [job for job in world.galaxy.jobs_of(self.name) if job.id not in recovered]:
            for job in jobs:
                recovered.add(job.id)
                self.recover(job)
        self.takes_jobs = True
        while not world.faults.strikes("clean_stop"):
            time.sleep(world.round_seconds)
        self.takes_jobs = False
        for runner in self.runners.values():
            runner.shutdown()
        self.is_alive = False
