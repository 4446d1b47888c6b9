"""`bursar jobs` on holds that follow their jobs."""

from tests.accounting.gold.commands import bursar, facts
from tests.galaxy_bursar.reports.history import HOUR


def test_jobs_shows_the_hold_the_most_and_who_is_short_or_stopped(history):
    short = history.run_short(project="beta", since=1_600_041_600)
    stopped = history.stop(2)
    history.ask(time=3)
    listed = [(job["price"], job["most_price"], job["outcome"]) for job in facts("jobs")["jobs"]]
    assert listed == [(3 * HOUR, 3 * HOUR, None), (900, 10 * HOUR, "out_of_funds"), (900, 10 * HOUR, None)]
    [found] = facts("jobs --short")["jobs"]
    assert (found["key"], found["short_since"]) == (short.key, "2020-09-14T00:00:00Z")
    assert "Short since" in bursar("jobs")
    newest = bursar("jobs -n 1")
    assert "Short since" not in newest
    assert "Deposit hours in beta, or 1 running job" in newest
    assert "Deposit" not in bursar("jobs -p alpha")
    assert facts(f"jobs {short.key}").items() >= {"held_seconds": 900, "may_be_stopped": True}.items()
    assert facts(f"jobs {stopped.key}")["stopped"]
