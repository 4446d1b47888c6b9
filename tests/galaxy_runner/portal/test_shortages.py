import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from accounting.bank import Resources, Run
from accounting.ledger import AccountRef
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome
from galaxy_runner.attempts.states import State, Transition
from galaxy_runner.portal.shortages import QUIET_SECONDS, Shortage, news_in, shortages_since, tell
from tests.galaxy_runner.attempts.harness import HOUR, TESTER
from tests.galaxy_runner.attempts.planting import overwrite, plant
from tests.galaxy_runner.portal.people import ANN, BOB, payer

SHORT = "Running jobs of project alpha need more hours"
STOPPED = "Jobs of project alpha were stopped"


@pytest.fixture
def clock():
    """It starts after the fixture's deposits."""
    return itertools.count(time.time() + 1)


def shortage(site, at, was_stopped=False, viewer=ANN):
    who = payer(site, viewer, "alpha")
    accounts = tuple(each.id for each in site.bank.balance(who).accounts)
    return Shortage("alpha", was_stopped, at, who.user_id, accounts)


def heard(site, shortages, now, viewer=ANN):
    notices = []
    tell(site, viewer, shortages, notices.append, now)
    return [notice.subject for notice in notices]


def test_of_many_handlers_and_a_thousand_jobs_a_person_hears_once(site, clock):
    first = shortage(site, next(clock))
    shortages, now = [first._replace(at=next(clock)) for _ in range(1000)], next(clock)
    with ThreadPoolExecutor(4) as pool:
        told = pool.map(lambda _: heard(site, shortages, now), range(8))
    assert [subject for subjects in told for subject in subjects] == [SHORT]


def test_a_shortage_that_comes_and_goes_is_news_only_after_a_quiet_period(site, clock):
    start = next(clock)
    moments = [start, start + 60, start + QUIET_SECONDS - 1, start + QUIET_SECONDS]
    assert [heard(site, [shortage(site, at)], at) for at in moments] == [[SHORT], [], [], [SHORT]]


def test_a_stop_is_news_of_its_own_and_an_old_one_never_again(site, clock):
    both = [shortage(site, next(clock)), shortage(site, next(clock), was_stopped=True)]
    assert heard(site, both[:1], next(clock)) == [SHORT]
    assert heard(site, both, next(clock)) == [STOPPED]
    assert heard(site, both, next(clock) + 2 * QUIET_SECONDS) == []


def test_after_a_deposit_a_new_shortage_is_news_and_the_old_one_is_not(site):
    old = [shortage(site, time.time())]
    assert heard(site, old, time.time()) == [SHORT]
    site.books.admin.treasury.deposit(AccountRef("alpha"), HOUR, TESTER)
    assert heard(site, old, time.time()) == []
    assert heard(site, [shortage(site, time.time())], time.time()) == [SHORT]


def test_a_manager_hears_of_others_jobs_and_a_member_does_not(site, clock):
    bob, shortages = [payer(site, BOB, "alpha").user_id], [shortage(site, next(clock))]
    site.books.admin.projects.add_members("alpha", bob, TESTER)
    assert (heard(site, shortages, next(clock), BOB), site.bank.reports.manager_addresses("alpha")) == (
        [],
        set(),
    )
    site.books.admin.projects.add_members("alpha", bob, TESTER, manager=True)
    assert heard(site, shortages, next(clock), BOB) == [SHORT]
    assert [site.bank.reports.manager_addresses(each) for each in ("alpha", "beta")] == [{BOB.email}, set()]


def test_a_member_whose_job_may_be_stopped_for_anothers_hears_in_time(site, clock):
    site.books.admin.projects.add_members("alpha", [payer(site, BOB, "alpha").user_id], TESTER)
    anns, bob = shortage(site, next(clock)), payer(site, BOB, "alpha").user_id

    def with_bobs_job(name, accounts=anns.accounts, state=State.SUBMITTED, sure_seconds=0):
        hold = {"price": 10, "most_price": 100, "seconds": 100, "sure_seconds": sure_seconds}
        place = state, Billing.CHARGED, "handler", 0, "/", 0
        plant(site, Attempt(name, 1, *place, user_id=bob, project="alpha", accounts=accounts, **hold))
        return heard(site, news_in(site, {anns}, told=set()), next(clock), BOB)

    assert with_bobs_job("whole", sure_seconds=100) == []
    assert with_bobs_job("ended", state=State.SETTLED) == []
    assert with_bobs_job("personal", accounts=(*anns.accounts, 999)) == []
    assert with_bobs_job("likely") == [SHORT]
    later = anns._replace(at=next(clock))
    assert news_in(site, {anns, later}, told={anns}) == {later}


def test_news_that_galaxy_could_not_take_is_sent_later(site, clock):
    def fail(notice):
        raise TimeoutError

    shortages = [shortage(site, next(clock))]
    with pytest.raises(TimeoutError):
        tell(site, ANN, shortages, fail, next(clock))
    assert heard(site, shortages, next(clock)) == [SHORT]


def test_only_jobs_that_are_short_now_or_have_lost_work_are_found(site):
    short = shortage(site, at=100)
    site.store.report_alive("handler", time.time() + HOUR)

    def job(name):
        place = State.SUBMITTED, Billing.CHARGED, "handler", 0, "/", 0
        return plant(
            site, Attempt(name, 1, *place, user_id=short.user_id, project="alpha", accounts=short.accounts)
        )

    job("paid")
    site.store.move(job("short"), Transition.GROW, short_since=100)
    site.store.move(
        site.store.move(job("saved"), Transition.GROW, short_since=101), Transition.GROW, short_since=None
    )
    for at, runs in [(102, (Run(Resources(1), 5),)), (103, ())]:
        ending = {"outcome": Outcome.OUT_OF_FUNDS, "runs": runs, "stopped_at": at, "closed_at": at}
        overwrite(site, job(f"stopped{at}"), state=State.SETTLED, **ending)
    assert shortages_since(site, 100) == {short, short._replace(was_stopped=True, at=102)}
    assert shortages_since(site, 104) == set()
