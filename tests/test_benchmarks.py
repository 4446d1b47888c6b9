from contextlib import closing

import pytest

from accounting.database import Database
from accounting.tables import bookings
from benchmarks import day, traces
from benchmarks.day_plan import Plan
from benchmarks.figures import report
from benchmarks.power import against_sleep_after_idle
from cluster_state.replay.power import PowerReplay
from cluster_state.settings import PowerSettings


@pytest.mark.skipif(not traces.DIRECTORY.is_dir(), reason="the public traces are not here")
@pytest.mark.parametrize(
    ("settings", "missed"),
    [
        ({}, []),
        ({"reserve_watt_hours_per_job": 0}, ["NASA: added waiting"]),
        ({"reserve_watt_hours_per_job": 200}, ["NASA: energy"]),
    ],
)
def test_the_power_benchmark_fails_only_a_controller_that_got_worse(settings, missed):
    workload = traces.workload("NASA")
    results = PowerReplay(workload.machine, workload.jobs, PowerSettings(**settings)).run()
    figures = list(against_sleep_after_idle("NASA", results))
    assert [figure.name.partition(" against")[0] for figure in figures if not figure.passed] == missed
    assert report(figures) == len(missed)


def test_a_short_day_has_no_fault_until_its_books_are_spoiled(postgres, tmp_path):
    url, plan = postgres.create_database(), Plan(120, projects=2, tools=2, jobs_per_day=5000)
    _, due = day.play(tmp_path, url, plan, handlers=2)
    with closing(Database(url)) as database:
        assert list(day.faults_in(database, plan, due)) == []
        with database.transaction() as connection:
            connection.execute(bookings.update().values(grown_seconds=None))
        key, credits = due.pop(1)
        faults = list(day.faults_in(database, plan, due))
    assert "There were no grown holds." in faults
    assert "119 of 120 jobs ran." in faults
    assert f"The journal and the scheduler differ on {credits} credits for {key}." in faults
