"""Who gets a hold next. No job needs to reach Slurm for that: a withdrawn one frees its hold too."""

import time

import pytest

from accounting.database import SchemaMismatch
from galaxy_runner.attempts.attempt import Billing, Outcome
from galaxy_runner.attempts.states import State
from tests.galaxy_runner.attempts.harness import HOUR, Portal, write_config


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.service)])
def database_url(request):
    return request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else None


def arrive(portal, hours=1, **options):
    return portal.open(portal.create(form={"time": hours}, **options))


def states(*jobs):
    return [job.attempt.state for job in jobs]


def order_of_admission(portals, jobs):
    """Ends each job as soon as it is held."""
    order = []
    for _ in range(2 * len(jobs)):
        for job in jobs:
            if job.attempt.state is State.HELD and job.is_wanted:
                job.is_wanted = False
                order.append(jobs.index(job))
        for portal in portals:
            portal.watch()
    return order


def test_users_take_turns_and_each_users_jobs_keep_their_order(make_portal, database_url):
    portal = make_portal(None, database_url, hours=1, users=(1, 2))
    jobs = [arrive(portal, user=user) for user in (1, 1, 1, 1, 2, 2)]
    assert states(*jobs) == [State.HELD] + [State.WAITING] * 5
    assert "other jobs hold 1" in jobs[1].attempt.message
    assert order_of_admission([portal], jobs) == [0, 1, 4, 2, 5, 3]


def test_the_order_holds_across_handlers_and_restarts(make_portal, database_url):
    first = make_portal(None, database_url, hours=1)
    second = Portal(first.config_path, "handler1")
    first.watch(), second.watch()
    jobs = [arrive(portal) for portal in (first, second, second, first, second)]
    second.restart()
    for job in reversed(second.jobs):
        second.open(job)
    assert order_of_admission([first, second], jobs) == [0, 1, 2, 3, 4]


def test_small_jobs_do_not_starve_a_large_one_and_other_projects_go_on(make_portal):
    portal = make_portal(hours=3)
    portal.fund("beta")
    portal.watch()
    running, large, small = arrive(portal, 2), arrive(portal, 3), arrive(portal, 1)
    elsewhere = arrive(portal, project="beta")
    portal.watch()
    assert states(large, small, elsewhere) == [State.WAITING, State.WAITING, State.HELD]
    running.is_wanted = False
    portal.watch()
    assert states(large, small) == [State.HELD, State.WAITING]


def test_personal_accounts_in_one_project_have_lines_of_their_own(make_portal):
    portal = make_portal(bank={"starter_hours": 1})
    portal.fund("gx_default", hours=0, users=())
    portal.watch()
    jobs = [arrive(portal, project="gx_default", user=user) for user in (1, 1, 2)]
    assert states(*jobs) == [State.HELD, State.WAITING, State.HELD]


def test_a_dead_handlers_jobs_lose_their_place(make_portal, monkeypatch):
    alive = make_portal(hours=1)
    dead = Portal(alive.config_path, "handler1")
    dead.watch()
    running, _, behind = arrive(alive), arrive(dead), arrive(alive)
    running.is_wanted = False
    alive.watch()
    assert behind.attempt.state is State.WAITING
    later = time.time() + 120
    monkeypatch.setattr(time, "time", lambda: later)
    alive.watch()
    assert behind.attempt.state is State.HELD


def test_a_waiting_job_can_be_cancelled_and_frees_its_place(make_portal):
    portal = make_portal(hours=3)
    portal.watch()
    _, large, small = arrive(portal, 2), arrive(portal, 3), arrive(portal, 1)
    large.is_wanted = False
    portal.watch()
    portal.watch()
    assert states(large, small) == [State.RELEASED, State.HELD]
    assert portal.booking(large) is None


def test_a_waiting_job_fails_with_the_shortfall_once_charges_have_used_its_hours(make_portal):
    portal = make_portal(hours=3)
    running, waiting = arrive(portal, 2), arrive(portal, 2)
    portal.bank.charge(running.attempt.key, [running.attempt.run_of(2 * HOUR)])
    portal.watch()
    assert waiting.attempt.outcome is Outcome.UNFUNDED
    assert "1 hour short" in waiting.attempt.message


def test_the_sites_time_is_cut_to_the_balance_but_not_below_the_floor_nor_the_users_own(make_portal):
    portal = make_portal(hours=10)
    chosen = arrive(portal, 11)
    below_floor = portal.open(portal.create(spec="--ntasks=16 --mem=100"))
    cut = portal.open(portal.create(spec="--ntasks=4 --mem=100"))
    assert [chosen.attempt.outcome, below_floor.attempt.outcome] == [Outcome.UNFUNDED] * 2
    assert (cut.attempt.seconds, portal.booking(cut).held_credits) == (2.5 * HOUR, 10 * HOUR)
    assert "time limit" in cut.attempt.message


def test_of_two_jobs_on_two_handlers_only_one_is_admitted(make_portal, database_url):
    first = make_portal(None, database_url, hours=100)
    second = Portal(first.config_path, "handler1")
    # The second handler has read the balance just before the first one's hold.
    stale_balance = second.balance()
    second.bank.balance = lambda payer: stale_balance
    assert states(arrive(first, 60), arrive(second, 60)) == [State.HELD, State.WAITING]
    assert first.balance().reserved == 60 * HOUR


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"user": 2}, "not_a_member"),
        ({"project": "foreign"}, "unknown_project"),
        ({"user": None, "project": ""}, "anonymous"),
    ],
)
def test_refusals_are_recorded_and_hold_nothing(make_portal, options, cause):
    portal = make_portal()
    job = arrive(portal, **options)
    portal.watch()
    assert (job.attempt.state, job.attempt.outcome) == (State.RELEASED, Outcome.REFUSED)
    assert cause in job.attempt.refusal_cause
    assert list(portal.bank.open_holds()) == []


def test_a_free_destination_needs_no_project_but_keeps_the_limits(make_portal):
    portal = make_portal()
    free = arrive(portal, user=2, billing=Billing.FREE)
    too_large = portal.open(portal.create(form={"memory": 1024}, billing=Billing.FREE))
    assert (free.attempt.state, too_large.attempt.outcome) == (State.HELD, Outcome.REFUSED)
    assert list(portal.bank.open_holds()) == []


def test_a_handler_never_creates_or_migrates_the_database(tmp_path):
    portal = Portal(write_config(tmp_path))
    with pytest.raises(SchemaMismatch, match="bursar init"):
        arrive(portal)
    assert not portal.watch().database_is_up
    assert not (tmp_path / "bursar.sqlite").exists()
