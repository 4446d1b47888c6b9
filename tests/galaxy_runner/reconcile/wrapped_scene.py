"""A handler with a wrapped runner, whose jobs are played in Galaxy's own tables."""

import time
from dataclasses import replace
from datetime import datetime, timezone

from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.tables import installation
from galaxy_runner.policy.request import Size
from galaxy_runner.reconcile import GalaxyDatabase
from galaxy_runner.wrapped.backend import WrappedBackend
from galaxy_runner.wrapped.hand_overs import note_of
from tests.galaxy_runner.reconcile.scene import alter


def galaxy_time(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).replace(tzinfo=None)


class WrappedScene:
    """Each job was handed over at `start`, an hour ago, and times count from then."""

    def __init__(self, portal, galaxy):
        self.portal, self.galaxy = portal, galaxy
        self.start = time.time() - 3600
        self.books_began_at = self.start - 3600
        with portal.site.books.database.transaction() as connection:
            connection.execute(installation.update().values(created_at=self.books_began_at))
        backend = WrappedBackend(GalaxyDatabase(galaxy.url).reading, portal.site.store.last_watched)
        portal.life_cycle = LifeCycle(portal.site, portal.handler, portal, backend)

    def held(self, cpus=2, free_because="", housekeeping=False, job_id=None, **fields):
        job = self.portal.create(spec="", created_at=self.start - 1, **{"destination": "far"} | fields)
        request = replace(
            job.job.request,
            runner="pulsar",
            size=Size(cpus=cpus),
            free_because=free_because,
            housekeeping=housekeeping,
        )
        job.job = replace(job.job, request=request)
        if job_id:
            job.job = replace(job.job, id_tag=str(job_id), galaxy_job_id=job_id)
        self.galaxy.add(
            job,
            "queued",
            job_runner_name="pulsar",
            destination_id=job.job.destination,
            update_time=galaxy_time(self.start),
        )
        return self.portal.open(job)

    def sent(self, job=None, at=0, **options):
        job = job or self.held(**options)
        job.attempt = self.portal.life_cycle.send(job.attempt, lambda: None)
        alter(self.portal, job, sent_at=self.start + at, created_at=self.start + at)
        self.note(job, "waiting", at, note_of(job.attempt))
        self.update(job, job_runner_external_id=str(job.job.galaxy_job_id))
        return job

    def ran(self, seconds=100, state="ok", **options):
        """It waited for 10 seconds, and its results took 20 to come back."""
        job = self.sent(**options)
        self.enter(job, "running", 10)
        self.log(job, seconds)
        self.enter(job, state, 30 + seconds)
        return job

    def enter(self, job, state, at, info=None):
        self.note(job, state, at, info)
        self.update(job, state=state, update_time=galaxy_time(self.start + at))

    def note(self, job, state, at, info):
        row = {"job_id": job.job.galaxy_job_id, "state": state, "info": info}
        self.galaxy.add_rows("job_state_history", row | {"create_time": galaxy_time(self.start + at)})

    def log(self, job, seconds):
        metric = {"plugin": "core", "metric_name": "runtime_seconds", "metric_value": seconds}
        row = {"job_id": job.job.galaxy_job_id}
        self.galaxy.add_rows("job_metric_numeric", row | metric)

    def update(self, job, **values):
        self.galaxy.update_job(job.job.galaxy_job_id, **values)

    def dies(self, at):
        """The handler, which until then saw its jobs running."""
        self.portal.site.store.report_alive(self.portal.handler, 0)
        self.portal.site.store.report_watched(self.portal.handler, self.start + at)
