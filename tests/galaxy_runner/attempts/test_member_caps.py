"""A member's cap in the line and, on a real Slurm, under running jobs. It concerns nobody else."""

import time

import pytest

from accounting.periods import Every
from galaxy_runner.attempts.attempt import Lack, Outcome
from galaxy_runner.attempts.states import State
from galaxy_runner.policy.holds import lookahead_seconds
from galaxy_runner.portal.shortages import news_in, shortages_since
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, Portal, accounted_cpu_seconds, email_of, race
from tests.galaxy_runner.attempts.test_growth import DAYS, deposit, finish, run_all_until, short_portal, start
from tests.galaxy_runner.attempts.test_line import (  # noqa: F401
    HELD,
    WAITING,
    arrive,
    count_assessments,
    database_url,
    end,
    order_of_admission,
    states,
)


def set_cap(portal, credits, user=None, every=None):
    portal.site.books.admin.caps.set("alpha", user and email_of(user), credits, every, TESTER)


def spend(portal, credits, user=1):
    job = arrive(portal, credits / HOUR, user=user)
    portal.bank.charge(job.attempt.key, [job.attempt.run_of(credits)])


def two_handlers(first, handlers):
    portals = [first, first if handlers == 1 else Portal(first.config_path, "handler1")]
    end(portals)
    return portals


@pytest.mark.parametrize("handlers", [1, 2])
def test_a_member_at_their_cap_keeps_nobody_else_waiting(make_portal, database_url, handlers):  # noqa: F811
    portal, other = two_handlers(make_portal(None, database_url, hours=4, users=(1, 2)), handlers)
    set_cap(portal, 2 * HOUR, user=1)
    own = [arrive(portal) for _ in range(5)]
    assert states(*own) == [HELD] * 2 + [WAITING] * 3
    assert "your cap of 2 hours in all in project 'alpha' has 0 hours left" in own[2].attempt.message
    end([portal, other])
    others = [arrive(other, user=2) for _ in range(3)]
    assert states(*others) == [HELD, HELD, WAITING]
    others[0].is_wanted = False
    other.watch()
    assert states(others[2], *own[2:]) == [HELD] + [WAITING] * 3


@pytest.mark.parametrize("handlers", [1, 2])
def test_jobs_that_lined_up_before_their_user_reached_a_cap_step_aside(make_portal, handlers):
    portal, other = two_handlers(make_portal(hours=4, users=(1, 2)), handlers)
    _, large = arrive(portal), arrive(other, 3, user=2)
    waiting = [arrive(portal) for _ in range(3)]
    set_cap(portal, HOUR, user=1)
    portal.watch()
    end([other], large)
    assert states(*[arrive(other, user=2) for _ in range(3)], *waiting) == [HELD] * 3 + [WAITING] * 3


def test_a_members_jobs_keep_their_order_at_the_cap_across_handlers(make_portal):
    portal, other = two_handlers(make_portal(), 2)
    set_cap(portal, HOUR)
    jobs = [arrive(each) for each in (portal, other, portal, other, portal)]
    assert order_of_admission([portal, other], jobs) == [0, 1, 2, 3, 4]


def test_a_large_job_claims_its_turn_at_the_cap_from_its_users_jobs_alone(make_portal):
    portal = make_portal(users=(1, 2))
    set_cap(portal, 3 * HOUR)
    first, large, small = arrive(portal, 2), arrive(portal, 3), arrive(portal, 1)
    end([portal], first)
    later = arrive(portal, 2)
    assert large.attempt.claimed_at
    assert states(large, small, later, arrive(portal, 3, user=2)) == [WAITING, HELD, WAITING, HELD]
    end([portal], small)
    assert states(large, later) == [HELD, WAITING]


@pytest.mark.parametrize("relief", ["raised", "removed", "a new month"])
def test_a_job_that_waits_at_the_cap_starts_by_itself(make_portal, database_url, monkeypatch, relief):  # noqa: F811
    portal = make_portal(None, database_url, users=range(1, 7))
    set_cap(portal, 2 * HOUR, every=Every.MONTH)
    waiting = []
    for user in range(1, 7):
        spend(portal, HOUR, user)
        waiting += [arrive(portal, user=user), arrive(portal, user=user)][1:]
    end([portal])
    assessments = count_assessments(monkeypatch)
    end([portal])
    assert (states(*waiting), assessments) == ([WAITING] * 6, [])
    if relief == "raised":
        set_cap(portal, 3 * HOUR, every=Every.MONTH)
    elif relief == "removed":
        portal.site.books.admin.caps.remove("alpha", None, TESTER)
    else:
        monkeypatch.setattr(portal.bank, "_clock", lambda: Every.MONTH.period_at(int(time.time())).ends_at)
    portal.watch()
    assert states(*waiting) == [HELD] * 6


def test_a_job_that_the_cap_can_never_cover_is_refused_at_once_or_when_it_is_lowered(make_portal):
    portal = make_portal(rates={"qos": {"gratis": 0}})
    set_cap(portal, 3 * HOUR)
    spend(portal, HOUR)
    too_large, _, waiting = arrive(portal, 3), arrive(portal, 1), arrive(portal, 2)
    assert (too_large.attempt.outcome, too_large.attempt.refusal_cause) == (Outcome.UNFUNDED, "over_cap")
    assert "your cap of 3 hours in all in project 'alpha' has 2 hours left." in too_large.attempt.message
    assert waiting.attempt.state is WAITING
    set_cap(portal, 0)
    portal.watch()
    assert waiting.attempt.refusal_cause == "over_cap"
    assert arrive(portal, spec="--qos=gratis --mem=100").attempt.state is HELD


def test_a_member_with_less_left_than_the_likely_cost_holds_what_is_left(make_portal):
    portal = make_portal()
    set_cap(portal, 100)
    job = portal.open(portal.create(spec=DAYS))
    assert (job.attempt.price, job.attempt.seconds) == (100, 148 * HOUR)


def test_handlers_that_race_take_no_more_than_the_cap_and_the_losers_wait_at_it(make_portal, database_url):  # noqa: F811
    first = make_portal(None, database_url, users=(1, 2))
    set_cap(first, 2 * HOUR)
    first.balance()
    assert sorted(states(*race(first, arrive))) == [HELD] * 2 + [WAITING] * 3
    for number in range(5):
        first.site.store.report_alive(f"handler{number}", time.time() + HOUR)
    assert arrive(Portal(first.config_path), user=2).attempt.state is HELD


@pytest.mark.parametrize("handlers", [1, 2])
def test_past_the_grace_the_members_newest_job_is_stopped_and_nobody_elses(make_portal, slurm, handlers):
    portal, other = two_handlers(short_portal(make_portal, slurm, HOUR, grace_percent=0), handlers)
    set_cap(portal, 3 + 60 + 3, user=1)
    began_at = time.time()
    older, sure = start(portal), start(other, form={"time": "0.01"})
    assert sure.attempt.price == 60
    newer, bystander = start(other), start(other, user=2)
    run_all_until([portal, other], lambda: older.attempt.short_since, "the warning")
    assert "Ask now for a higher cap in project 'alpha'" in older.attempt.notice
    told = news_in(portal.site, shortages_since(portal.site, began_at), set())
    assert {(each.user_id, each.is_at_cap) for each in told} == {(older.attempt.user_id, True)}
    newcomer = start(other, user=2)
    assert newcomer.attempt.state is State.SUBMITTED

    run_all_until([portal, other], lambda: older.attempt.closed_at and newer.attempt.closed_at, "the stops")
    for job in (older, newer):
        assert (job.attempt.outcome, job.attempt.is_at_cap) == (Outcome.OUT_OF_FUNDS, True)
        assert "under your cap" in job.attempt.message
        assert job.attempt.cost == accounted_cpu_seconds(slurm, job.attempt.external_id)
    assert (bystander.attempt.short_since, bystander.attempt.running_since) == (None, None)
    finish(other, sure, bystander, newcomer)
    assert {job.attempt.outcome for job in (sure, bystander, newcomer)} == {Outcome.COMPLETED}
    assert portal.bank.audit().faults == []


def test_a_cap_that_is_set_and_then_raised_under_a_running_job_goes_to_that_job_first(make_portal, slurm):
    portal = short_portal(make_portal, slurm, HOUR, grace_percent=1000)
    job = start(portal)
    set_cap(portal, 4)
    portal.run_until(lambda: job.attempt.short_since, "the warning")
    set_cap(portal, 7)
    newcomer = portal.open(portal.create(spec=DAYS))
    portal.watch()
    assert (newcomer.attempt.state, job.attempt.price > 4) == (WAITING, True)
    set_cap(portal, HOUR)
    portal.watch()
    assert (job.attempt.short_since, job.attempt.notice, newcomer.attempt.state) == (None, "", HELD)
    finish(portal, job)
    assert job.attempt.outcome is Outcome.COMPLETED


def test_a_job_that_was_running_when_the_cap_was_set_has_its_grace(make_portal, slurm):
    portal = short_portal(make_portal, slurm, HOUR, grace_percent=1000)
    job = start(portal)
    set_cap(portal, 3)
    portal.run_until(lambda: job.attempt.short_since, "the warning")
    late = job.attempt.short_since + lookahead_seconds(portal.site.settings.poll_seconds) + 2
    portal.run_until(lambda: time.time() > late, "the time at which it would stop without a grace")
    finish(portal, job)
    assert job.attempt.outcome is Outcome.COMPLETED


def test_a_job_at_its_cap_comes_first_in_its_project_only_once_that_cannot_pay_for_it(make_portal, slurm):
    portal = short_portal(make_portal, slurm, 5, grace_percent=1000)
    set_cap(portal, 3, user=1)
    job = start(portal)
    portal.run_until(lambda: job.attempt.short_since, "the warning")
    assert job.attempt.lacks is Lack.CAP
    portal.run_until(lambda: job.attempt.lacks is Lack.BOTH, "the project to run dry too")
    assert "Ask now for more hours for project 'alpha'" in job.attempt.notice
    deposit(portal, HOUR)
    portal.watch()
    assert (job.attempt.lacks, arrive(portal, 0.5, user=2).attempt.state) == (Lack.CAP, HELD)
    finish(portal, job)
