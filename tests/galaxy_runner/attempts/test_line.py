"""Who gets a hold next. No job needs to reach Slurm for that: a withdrawn one frees its hold too."""

import itertools
import time
from functools import partial

import pytest

from accounting.bank import AccountBalance, Balance
from accounting.database import SchemaMismatch
from accounting.ledger import AccountRef
from accounting.tables import ANYONE
from benchmarks.line import REASONS
from benchmarks.line import Portal as LongLine
from galaxy_runner.attempts import admission
from galaxy_runner.attempts.attempt import Billing, Outcome
from galaxy_runner.attempts.states import State
from galaxy_runner.policy.purses import Claim, room_in
from galaxy_runner.pricing import assess
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, Portal, email_of, race, write_config

HELD, WAITING = State.HELD, State.WAITING
SIXTY = "--nodes=4 --ntasks=60 --mem=100"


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


def end(portals, *jobs):
    for job in jobs:
        job.is_wanted = False
    for portal in [*portals, *portals]:
        portal.watch()


@pytest.mark.parametrize("handlers", [1, 2])
def test_smaller_jobs_pass_one_that_cannot_be_paid_until_only_they_are_in_its_way(
    make_portal, database_url, handlers
):
    portal = make_portal(None, database_url, hours=3, users=(1, 2))
    other = portal if handlers == 1 else Portal(portal.config_path, "handler1")
    portal.fund("beta")
    end([portal, other])
    running, large, passing = arrive(portal, 2), arrive(portal, 3), arrive(other, 1, user=2)
    assert states(large, passing) == [State.WAITING, State.HELD]
    end([portal, other], running)
    too_late, elsewhere = arrive(other, 1, user=2), arrive(other, project="beta")
    end([other, portal])
    assert states(large, too_late, elsewhere) == [State.WAITING, State.WAITING, State.HELD]
    assert "ahead of this one" in too_late.attempt.message
    end([other, portal], passing)
    assert states(large, too_late) == [State.HELD, State.WAITING]


def test_a_job_that_has_claimed_its_turn_leaves_what_it_will_not_need(make_portal):
    portal = make_portal(hours=10_000, users=(1, 2))
    portal.watch()
    running, large, passing = (
        arrive(portal, 150),
        arrive(portal, 165, spec=SIXTY),
        arrive(portal, 3, user=2, spec=SIXTY),
    )
    end([portal], running)
    later = [arrive(portal, 40, user=2) for _ in range(3)]
    assert large.attempt.claimed_at
    assert states(*later) == [State.HELD, State.HELD, State.WAITING]
    end([portal], passing)
    assert (large.attempt.state, large.attempt.price) == (State.HELD, 9900 * HOUR)


@pytest.mark.parametrize("handlers", [1, 2])
def test_jobs_pass_a_claim_on_nearly_all_hours_if_they_end_before_it_could_start(make_portal, handlers):
    portal = make_portal(hours=10_000, users=(1, 2))
    other = portal if handlers == 1 else Portal(portal.config_path, "handler1")
    end([portal, other])
    running, large, long = arrive(portal, 61), arrive(portal, 166, spec=SIXTY), arrive(portal, 148)
    end([portal], running)
    assert large.attempt.claimed_at
    longer, shorter = arrive(other, 149, user=2), arrive(other, 140, user=2)
    end([portal, other])
    assert states(longer, shorter) == [WAITING, HELD]
    end([portal, other], long)
    too_late = arrive(other, 2, user=2)
    end([other, portal])
    assert too_late.attempt.state is WAITING
    end([other, portal], shorter)
    assert states(large, longer) == [HELD, WAITING]


@pytest.mark.parametrize("is_own_stream", [False, True])
def test_an_endless_stream_of_small_jobs_does_not_starve_a_larger_one(make_portal, is_own_stream):
    portal = make_portal(hours=20, users=(1, 2))
    portal.watch()
    stream = [arrive(portal, user=1 if is_own_stream else 2) for _ in range(20)]
    large = arrive(portal, 4)
    for ended in itertools.count():
        if large.attempt.state is State.HELD:
            break
        assert ended < 15, "it waited for more than half of what came free"
        end([portal], stream[ended])
        stream.append(arrive(portal, user=1 if is_own_stream else 2))


def test_a_newcomer_does_not_take_hours_that_a_waiting_job_can_have(make_portal, database_url):
    first = make_portal(None, database_url, hours=1, users=(1, 2))
    second = Portal(first.config_path, "handler1")
    end([first, second])
    running, waiting = arrive(first), arrive(second)
    end([first], running)
    newcomer = arrive(first, user=2)
    end([first, second])
    assert states(waiting, newcomer) == [State.HELD, State.WAITING]


def test_room_is_not_left_for_ever_to_a_job_that_does_not_take_it(make_portal):
    first = make_portal(hours=1, users=(1, 2))
    stalled = Portal(first.config_path, "handler1")
    stalled.watch()
    running, _, behind = arrive(first), arrive(stalled, user=2), arrive(first)
    end([first], running)
    assert behind.attempt.state is State.WAITING
    end([first] * 6)
    assert behind.attempt.state is State.HELD


def test_a_claim_on_shared_hours_leaves_others_their_personal_ones(make_portal):
    portal = make_portal(hours=3, users=(1, 2))
    portal.watch()
    running, large, _ = arrive(portal, 2), arrive(portal, 3), arrive(portal, 1)
    end([portal], running)
    assert large.attempt.claimed_at
    portal.site.books.admin.treasury.deposit(AccountRef("alpha", email_of(2)), 5 * HOUR, TESTER)
    assert states(arrive(portal, 6, user=2), arrive(portal, 5, user=2)) == [State.WAITING, State.HELD]


@pytest.mark.parametrize("is_waiting", [False, True])
def test_a_claim_that_personal_hours_will_meet_leaves_others_the_shared_ones(make_portal, is_waiting):
    portal = make_portal(hours=10, users=(1, 2))
    portal.site.books.admin.treasury.deposit(AccountRef("alpha", email_of(1)), 100 * HOUR, TESTER)
    shared, running = arrive(portal, 10, user=2), arrive(portal, 60)
    large, _ = arrive(portal, 81), arrive(portal, 30)
    end([portal], running)
    assert large.attempt.claimed_at
    others = [arrive(portal, 10, user=2)] if is_waiting else []
    end([portal], shared)
    (other,) = others or [arrive(portal, 10, user=2)]
    assert states(large, other) == [WAITING, HELD]


def test_hours_in_a_new_account_and_a_lost_membership_count_from_the_next_round(make_portal):
    users = range(1, 9)
    portal = make_portal(hours=1, users=users)
    _, *waiting = [arrive(portal, user=user) for user in users]
    end([portal])
    admin = portal.site.books.admin
    for user in users[1:4]:
        admin.treasury.deposit(AccountRef("alpha", email_of(user)), HOUR, TESTER)
    admin.projects.remove_members("alpha", [email_of(user) for user in users[4:]], TESTER)
    portal.watch()
    assert states(*waiting) == [State.HELD] * 3 + [State.ENDED] * 4


def open_project(portal, hours):
    portal.site.books.admin.projects.add("commons", TESTER, open_to_all=True)
    portal.site.books.admin.treasury.deposit(AccountRef("commons"), hours * HOUR, TESTER)
    portal.watch()
    return partial(arrive, project="commons")


def test_one_user_holds_at_most_half_of_an_open_project(make_portal, database_url):
    portal = make_portal(None, database_url)
    use = open_project(portal, 10)
    too_large, first, second, third = use(portal, 6), use(portal, 3), use(portal, 2), use(portal, 1)
    assert (too_large.attempt.outcome, too_large.attempt.refusal_cause) == (Outcome.REFUSED, "over_share")
    assert "at most 5 hours" in too_large.attempt.message
    assert states(first, second, third, use(portal, 5, user=2)) == [HELD, HELD, WAITING, HELD]
    assert "your other jobs hold 5 hours" in third.attempt.message
    end([portal], second)
    assert third.attempt.state is HELD


def test_the_share_is_a_setting_and_leaves_personal_hours_alone(make_portal):
    portal = make_portal(holds={"open_share_percent": 20})
    use = open_project(portal, 10)
    portal.site.books.admin.treasury.deposit(AccountRef("commons", email_of(1)), 30 * HOUR, TESTER)
    assert states(use(portal, 33), use(portal, 32), use(portal, 3, user=2)) == [
        State.ENDED,
        HELD,
        State.ENDED,
    ]


def count_assessments(monkeypatch):
    calls = []
    monkeypatch.setattr(admission, "assess", lambda *arguments: calls.append(1) or assess(*arguments))
    return calls


def test_a_job_that_costs_nothing_fits_into_a_share_that_is_used_up(make_portal):
    portal = make_portal(rates={"qos": {"gratis": 0}})
    use = open_project(portal, 10)
    portal.bank.grow(use(portal, 5).attempt.key, 6 * HOUR)
    portal.site.books.admin.treasury.withdraw(AccountRef("commons"), 2 * HOUR, TESTER)
    assert use(portal, spec="--qos=gratis --mem=100").attempt.state is HELD


def test_a_job_that_costs_nothing_waits_idly_while_holds_exceed_the_hours(make_portal, monkeypatch):
    portal = make_portal(hours=3, rates={"qos": {"gratis": 0}})
    running, overrun = arrive(portal, 2), arrive(portal, 1)
    portal.bank.charge(overrun.attempt.key, [overrun.attempt.run_of(2 * HOUR)])
    free = arrive(portal, spec="--qos=gratis --mem=100")
    end([portal])
    assessments = count_assessments(monkeypatch)
    end([portal])
    assert (free.attempt.state, assessments) == (WAITING, [])
    end([portal], running)
    assert free.attempt.state is HELD


def test_an_account_that_is_open_in_another_project_has_no_share_in_this_one(make_portal, monkeypatch):
    users = range(1, 7)
    portal = make_portal(hours=10, users=users)
    admin = portal.site.books.admin
    admin.projects.add("commons", TESTER)
    admin.accounts.set_access(AccountRef("alpha"), "commons", ANYONE, True, TESTER)
    arrive(portal, 6)
    waiting = [arrive(portal, 6, user=user) for user in users]
    waiting += [arrive(portal, 5, project="commons", user=10 + user) for user in users]
    end([portal])
    assessments = count_assessments(monkeypatch)
    end([portal] * 3)
    assert (states(*waiting), assessments) == ([WAITING] * 12, [])


def test_an_empty_personal_account_is_no_news_in_an_idle_round(make_portal, monkeypatch):
    portal = make_portal(hours=1, users=(1, 2))
    treasury, personal = portal.site.books.admin.treasury, AccountRef("alpha", email_of(1))
    treasury.deposit(personal, HOUR, TESTER), treasury.withdraw(personal, HOUR, TESTER)
    _, *waiting = [arrive(portal, user=user) for user in (1, 1, 2)]
    end([portal])
    assessments = count_assessments(monkeypatch)
    end([portal])
    assert (states(*waiting), assessments) == ([WAITING] * 2, [])


def test_handlers_that_race_take_no_more_than_the_users_share(make_portal, database_url):
    first = make_portal(None, database_url)
    use = open_project(first, 4)
    assert sorted(states(*race(first, use))) == [HELD] * 2 + [WAITING] * 3


@pytest.mark.parametrize("reason", REASONS)
def test_an_idle_round_takes_no_statement_for_each_user(tmp_path, reason):
    few, many = (LongLine(tmp_path / str(users), None, reason, users, 60) for users in (5, 30))
    assert many.statements_in_idle_round() == few.statements_in_idle_round()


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
    running, large, _ = arrive(portal, 2), arrive(portal, 3), arrive(portal, 1)
    end([portal], running)
    small = arrive(portal, 1)
    assert small.attempt.state is State.WAITING
    end([portal], large)
    assert states(large, small) == [State.RELEASED, State.HELD]
    assert portal.booking(large) is None


def test_a_waiting_job_fails_with_the_shortfall_once_charges_have_used_its_hours(make_portal):
    portal = make_portal(hours=3)
    running, waiting = arrive(portal, 2), arrive(portal, 2)
    portal.bank.charge(running.attempt.key, [running.attempt.run_of(2 * HOUR)])
    portal.watch()
    assert waiting.attempt.outcome is Outcome.UNFUNDED
    assert "1 hour short" in waiting.attempt.message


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


def test_a_claim_on_more_than_is_left_lets_nothing_pass_until_it_is_assessed_again():
    balance = Balance((AccountBalance(1, "alpha", amount=424, reserved=0, credit_limit=0),))
    assert room_in(balance, [Claim((1,), price=480)], seconds=120) == 0
