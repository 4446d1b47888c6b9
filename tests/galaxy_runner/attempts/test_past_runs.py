"""A tool's past jobs as a handler keeps them."""

import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
from sqlalchemy import event
from sqlalchemy.engine import Engine

from accounting.bank import Resources, Run
from galaxy_runner.attempts import past_runs
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome, UsageSource
from galaxy_runner.attempts.past_jobs import latest_past_jobs
from galaxy_runner.attempts.past_runs import PastRuns
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.tables import imported_jobs
from galaxy_runner.sizing.sizes import learned_size
from tests.galaxy_runner.attempts.planting import overwrite, plant

TOO_SMALL = {"outcome": Outcome.OUT_OF_MEMORY, "too_small": "memory", "site_memory_mb": 16_000}


class Scene:
    def __init__(self, site):
        self.site, self.runs, self.now, self._numbers = site, PastRuns(site.store), time.time(), count()

    def end(self, seconds=60, **changes):
        """Slurm has rounded its one CPU up."""
        attempt = Attempt(
            f"job{next(self._numbers)}", 1, State.SETTLED, Billing.FREE, "", 0, "", 0, tool="bwa"
        )
        usual = {
            "resources": Resources(1, memory_mb=8000),
            "runs": (Run(Resources(2, memory_mb=8000), seconds),),
        }
        usual |= {"outcome": Outcome.COMPLETED, "ended_at": self.now, "peak_mb": 1000, "measured_by": "sacct"}
        return plant(self.site, replace(attempt, **usual | changes))

    def import_jobs(self, jobs, seconds=60, **changes):
        row = dict.fromkeys(("destination", "measured_by", "tool_version"), "") | {"created_at": 0, "cpus": 1}
        row |= {"tool": "bwa", "tool_family": "bwa", "has_succeeded": True, "ended_at": self.now - 10}
        row |= {"peak_mb": 1000, "elapsed_seconds": seconds, **changes}
        with self.site.books.database.transaction() as connection:
            rows = [row | {"galaxy_job_id": next(self._numbers)} for _ in range(jobs)]
            connection.execute(imported_jobs.insert(), rows)

    def memory_mb(self):
        return learned_size(self.runs.history("bwa"), "", None, 64_000, None, 1).memory_mb


@pytest.fixture
def scene(make_portal, monkeypatch):
    scene = Scene(make_portal().site)
    monkeypatch.setattr(past_runs, "time", SimpleNamespace(time=lambda: scene.now))
    return scene


@contextmanager
def no_queries():
    def refuse(*_):
        pytest.fail("the database was asked")

    event.listen(Engine, "before_cursor_execute", refuse)
    try:
        yield
    finally:
        event.remove(Engine, "before_cursor_execute", refuse)


def test_holds_and_sizes_know_the_imported_jobs_that_succeeded(scene):
    assert (scene.runs.run_times("bwa"), scene.memory_mb()) == (None, None)
    scene.import_jobs(9, seconds=500)
    scene.import_jobs(30, has_succeeded=False)
    scene.end(500)
    scene.end(outcome=Outcome.FAILED)
    scene.now += 60
    assert (scene.runs.run_times("bwa"), scene.memory_mb()) == ((10, 500, 500), 1030)


def test_a_handlers_own_job_counts_at_once_and_once_without_a_query(scene):
    scene.import_jobs(9)
    assert scene.memory_mb() is None
    ended = scene.end()
    with no_queries():
        scene.runs.learn_from(ended)
        scene.runs.learn_from(ended)
        assert (scene.runs.run_times("bwa").runs, scene.memory_mb()) == (10, 1030)


def test_news_joins_the_same_history_and_a_late_measure_is_not_lost(scene):
    scene.import_jobs(100)
    history = scene.runs.history("bwa")
    own, late = (scene.end(peak_mb=None, measured_by="") for _ in range(2))
    scene.runs.learn_from(own)
    scene.end()
    overwrite(scene.site, own, peak_mb=2000, measured_by="sacct")
    scene.now += 60
    assert (scene.memory_mb(), scene.runs.history("bwa"), history.latest) == (2060, history, 102)
    for _ in range(4):
        scene.now += 60
        assert scene.memory_mb() == 2060
    overwrite(scene.site, late, peak_mb=3000, measured_by="sacct")
    scene.now += 60
    assert (scene.memory_mb(), scene.runs.history("bwa").latest) == (3090, 103)


def test_runs_that_were_too_small_count_for_sizes_until_the_blame_is_lifted(scene):
    scene.import_jobs(100)
    assert scene.memory_mb() == 1030
    failed = [scene.end(1, measured_by="", **TOO_SMALL) for _ in range(5)]
    for each in failed:
        scene.runs.learn_from(each)
    assert scene.memory_mb() is None
    assert scene.runs.run_times("bwa") == (100, 60, 60)
    last = latest_past_jobs(scene.site.books.database, "bwa", 3)[-1]
    assert (last.row, last.too_small, last.given_mb, last.asked_mb) == (3, "memory", 8000, 16_000)
    for each in failed:
        overwrite(scene.site, each, too_small="")
    scene.now += 60
    assert scene.memory_mb() == 1030


def test_an_import_reaches_a_tool_with_many_jobs_within_the_hour(scene):
    scene.import_jobs(100, ended_at=1, peak_mb=None)
    assert scene.memory_mb() is None
    scene.import_jobs(10, ended_at=2)
    scene.now += 3600
    assert scene.memory_mb() == 1030


@pytest.mark.parametrize("jobs", [100, 1100])
def test_a_history_is_read_anew_only_once_its_older_jobs_have_changed(scene, jobs):
    def is_read_anew():
        before = scene.runs.history("bwa")
        scene.now += 3600
        return scene.runs.history("bwa") is not before

    scene.import_jobs(jobs, ended_at=1)
    blamed, unmeasured = scene.end(ended_at=2, **TOO_SMALL), scene.end(ended_at=3, measured_by="")
    assert not is_read_anew()
    scene.runs.learn_from(scene.end())
    assert (is_read_anew(), is_read_anew()) == (False, False)
    for change in (
        lambda: overwrite(scene.site, blamed, too_small=""),
        lambda: overwrite(scene.site, unmeasured, measured_by="sacct"),
        lambda: scene.end(ended_at=4),
        lambda: scene.import_jobs(1, ended_at=5),
    ):
        change()
        assert (is_read_anew(), is_read_anew()) == (True, False)
    with scene.site.books.database.transaction() as connection:
        connection.execute(imported_jobs.update().values(imported_at=scene.now))
    assert is_read_anew()


def test_a_run_time_that_the_job_wrote_itself_teaches_no_hold(scene):
    scene.end(500)
    scene.runs.learn_from(scene.end(9000, usage_source=UsageSource.METRICS))
    assert scene.runs.run_times("bwa") == (1, 500, 500)


def test_a_damaged_row_is_passed_by(scene):
    scene.import_jobs(10)
    scene.import_jobs(1, input_bytes=-5)
    scene.end(runs=())
    assert (scene.memory_mb(), scene.runs.run_times("bwa").runs) == (1030, 10)
