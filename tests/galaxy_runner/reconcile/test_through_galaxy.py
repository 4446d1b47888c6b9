"""Books that have lost jobs which a real Galaxy ran on a wrapped runner."""

import pytest

from accounting.tables import bookings, journal
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.reconcile import GalaxyDatabase, Options, reconcile
from galaxy_runner.slurm.backend import SlurmBackend
from galaxy_runner.slurm.search import SlurmSearch
from tests.conftest import scratch
from tests.galaxy_runner.wrapped_runners.portal import LOCAL, Job, running_portal

pytestmark = pytest.mark.own_galaxy


def test_lost_attempts_are_booked_again_from_galaxys_notes(postgres, monkeypatch):
    with scratch("restored") as directory, running_portal(directory, postgres, []) as portal:
        member, books = portal.member(), portal.site.books
        jobs = paid, *_ = [Job(member, LOCAL, variant) for variant in ("plain", "free", "observed")]
        lost = [job.has_run(2).end().reaches("ok").closed_attempts()[0] for job in jobs]
        portal.stop_handler()
        with books.database.transaction() as connection:
            connection.execute(journal.delete().where(journal.c.booking_key.is_not(None)))
            connection.execute(bookings.delete())
            connection.execute(attempts.delete())

        monkeypatch.setenv("PATH", str(directory / "programs"))
        options = Options(fix=True, galaxy=GalaxyDatabase(portal.galaxy.database_url))
        first, second = (
            reconcile(portal.site.config, books, SlurmBackend(), SlurmSearch(), options) for _ in range(2)
        )
        assert (first.remaining, first.unanswered, second.differences) == ([], [], [])
        for job, before in zip(jobs, lost, strict=True):
            [after] = job.attempts
            for name in ("key", "billing", "project", "user_id", "tool", "destination", "runner", "outcome"):
                assert getattr(after, name) == getattr(before, name), name
        paid.paid_outcomes()
        assert first.shares["jobs"] == {
            "charged": 1,
            "observed": 1,
            "free": 1,
            "housekeeping": 0,
            "outside": 0,
        }
        assert first.shares["cpu_seconds"]["charged"] > 0
