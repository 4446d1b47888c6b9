"""Free runs that were not repeated, as a handler keeps count of them."""

import time
from types import SimpleNamespace

import pytest

from accounting.bank import Resources, Run
from galaxy_runner.attempts import waivers
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome
from galaxy_runner.attempts.states import State
from galaxy_runner.policy import Request
from tests.galaxy_runner.attempts.planting import plant


class Scene:
    def __init__(self, site):
        self.site, self.now = site, time.time()

    def end(self, job, number, ago=0, **values):
        values |= {"user_id": 1, "ended_at": self.now - ago, "outcome": Outcome.FAILED}
        plant(self.site, Attempt(job, number, State.SETTLED, Billing.FREE, "", 0, "", 0, **values))

    def run_free(self, job, ago=0):
        self.end(job, 1, ago, waived_seconds=3600, runs=())

    def repeat(self, job, ago=0):
        self.end(job, 2, ago, runs=(Run(Resources(1), 3600),))

    def keeps_size_after(self, seconds):
        self.now += seconds
        return bool(self.site.unrepeated_runs.applied_to(Request(""), 1).keeps_size)


@pytest.fixture
def scene(make_portal, monkeypatch):
    scene = Scene(make_portal().site)
    monkeypatch.setattr(waivers, "time", SimpleNamespace(time=lambda: scene.now, monotonic=lambda: scene.now))
    return scene


def test_a_free_run_counts_until_it_is_repeated_or_a_week_old(scene):
    assert not scene.keeps_size_after(0)
    scene.run_free("a")
    assert [scene.keeps_size_after(each) for each in (60, 1000, 1000)] == [True] * 3
    scene.repeat("a")
    assert not scene.keeps_size_after(60)
    scene.run_free("waived late", ago=86_400)
    assert scene.keeps_size_after(3600)
    assert not scene.keeps_size_after(6 * 86_400)


def test_runs_that_were_repeated_are_not_read_every_minute(scene, monkeypatch):
    scene.run_free("a", ago=9000)
    scene.repeat("a", ago=5000)
    database, read = scene.site.books.database, []
    rows = database.rows
    monkeypatch.setattr(database, "rows", lambda query: read.extend(found := rows(query)) or found)
    assert not any(scene.keeps_size_after(60) for _ in range(5))
    assert len(read) == 2
