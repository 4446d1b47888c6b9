"""`bursar jobs` on holds that follow their jobs."""

from galaxy_runner.slurm.backend import JobScript, _submission
from tests.accounting.gold.commands import bursar, facts
from tests.galaxy_bursar.reports.history import HOUR
from tests.galaxy_runner.attempts.planting import overwrite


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
    assert "--short lists them" in newest
    assert "--short" not in bursar("jobs --short")
    assert "Deposit" not in bursar("jobs -p alpha")
    assert facts(f"jobs {short.key}").items() >= {"held_seconds": 900, "may_be_stopped": True}.items()
    assert facts(f"jobs {stopped.key}")["stopped"]


def test_a_limit_that_the_first_release_cut_is_shown_and_submitted_as_cut(history):
    # As the upgrade leaves it: the specification has the site's ten hours.
    cut = dict.fromkeys(("seconds", "sure_seconds", "held_seconds", "price", "most_price"), 3 * HOUR)
    attempt = overwrite(history.site, history.ask(), **cut)
    shown = facts(f"jobs {attempt.key}")
    assert (shown["seconds"], shown["most_price"], shown["may_be_stopped"]) == (3 * HOUR, 3 * HOUR, False)
    script = JobScript("job.sh", "out", "err", "label", submitter=None)
    assert "--time=3:00:00" in _submission(attempt, script, timeout_seconds=1).arguments
