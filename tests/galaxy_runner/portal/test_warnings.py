import time

import pytest

from accounting.administration import Administration
from accounting.bank import Resources, Run, cap_id
from accounting.ledger import AccountRef, Period
from accounting.periods import Every
from accounting.units import last_day
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.warnings import take_turn, warn
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import HOUR, TESTER
from tests.galaxy_runner.portal.people import ANN, BOB, payer, spend

DAY = 24 * HOUR
LOW = "Project alpha is running low on hours"


def news(site, now=None):
    """What two checks in a row send."""
    notices = []
    for _ in range(2):
        warn(site, ANN, notices.append, int(now or time.time()), {})
    return [notice.subject for notice in notices]


def test_each_threshold_warns_once_until_a_top_up(site):
    steps = [(0, []), (79, []), (1, [LOW]), (14, []), (1, [LOW]), (5, [])]
    for number, (hours, expected) in enumerate(steps):
        spend(site, f"job{number}", ANN, "alpha", hours * HOUR)
        assert news(site) == expected, number
    site.books.admin.treasury.deposit(AccountRef("alpha"), 10 * HOUR, TESTER)
    assert news(site) == []
    spend(site, "past-both-thresholds", ANN, "alpha", 10 * HOUR)
    assert news(site) == ["Project alpha is out of hours"]


def messages(site, viewer=ANN, running=None):
    notices = []
    warn(site, viewer, notices.append, int(time.time()), running or {})
    return [notice.message for notice in notices]


@pytest.mark.parametrize(
    "give_back",
    [
        lambda bank: bank.refund("most", "goodwill", HOUR // 10, TESTER),
        lambda bank: bank.correct("most", [Run(Resources(1), 81 * HOUR)], TESTER),
    ],
    ids=["refund", "correction"],
)
def test_credits_that_come_back_are_no_top_up(site, give_back):
    spend(site, "most", ANN, "alpha", 82 * HOUR)
    assert news(site) == [LOW]
    give_back(site.bank)
    assert news(site) == []
    spend(site, "more", ANN, "alpha", round(14.5 * HOUR))
    [message] = messages(site)
    assert message.startswith("Of 100 hours")


def test_a_threshold_that_a_refund_lifts_the_project_above_warns_again(site):
    spend(site, "most", ANN, "alpha", 82 * HOUR)
    assert news(site) == [LOW]
    site.bank.refund("most", "goodwill", 50 * HOUR, TESTER)
    assert news(site) == []
    spend(site, "more", ANN, "alpha", 49 * HOUR)
    [message] = messages(site)
    assert message.startswith("Of 100 hours")


def test_an_open_project_warns_only_its_members_and_those_who_used_it(site):
    lead = Viewer(account(4, "lead@example.org"))
    site.books.admin.projects.add("course", TESTER, open_to_all=True)
    site.books.admin.projects.add_members("course", [payer(site, lead, "course").user_id], TESTER)
    site.books.admin.treasury.deposit(AccountRef("course"), 10 * HOUR, TESTER)
    spend(site, "elsewhere", BOB, "beta", HOUR)
    spend(site, "most", ANN, "course", 9 * HOUR)
    assert [len(messages(site, viewer)) for viewer in (lead, ANN, BOB)] == [1, 1, 0]


def test_a_hold_is_no_reason_to_warn_but_use_before_the_first_check_is(site):
    site.bank.hold("large", payer(site, ANN, "alpha"), Run(Resources(1), 99 * HOUR))
    assert news(site) == []
    site.books.admin.projects.add_members("beta", [payer(site, ANN, "beta").user_id], TESTER)
    spend(site, "before", ANN, "beta", 170 * HOUR)
    assert news(site) == ["Project beta is running low on hours"]


def test_an_allocations_end_is_announced_once_for_each_threshold(site):
    end = int(time.time()) + 40 * DAY
    site.books.admin.treasury.deposit(AccountRef("alpha"), HOUR, TESTER, Period(0, end))
    subject = f"Hours of project alpha end on {last_day(end)}"
    told = [news(site, end - days * DAY) for days in (31, 30, 8, 7, 1)]
    assert told == [[], [subject], [], [subject], []]


def test_a_warning_that_galaxy_could_not_take_is_sent_later(site):
    def fail(notice):
        raise TimeoutError

    spend(site, "most", ANN, "alpha", 90 * HOUR)
    with pytest.raises(TimeoutError):
        warn(site, ANN, fail, int(time.time()), {})
    assert news(site) == [LOW]


def test_one_handler_checks_in_each_interval(site):
    assert [take_turn(site, now) for now in (0, 0, 899, 900, 901)] == [True, False, False, True, False]


def test_what_running_jobs_have_used_counts_as_spent_and_is_no_top_up_when_it_is_not_known(site):
    ann = payer(site, ANN, "alpha")
    site.bank.hold("long", ann, Run(Resources(1), 95 * HOUR))
    (own,) = (each.id for each in site.bank.balance(ann).accounts)
    assert messages(site, running={(own,): 79 * HOUR, (own + 1,): 10 * HOUR}) == []
    [message] = messages(site, running={(own,): 85 * HOUR})
    assert message.startswith(
        "Of 100 hours, project `alpha` has 15 hours left for you, of which jobs hold 10 hours."
    )
    assert messages(site) == messages(site, running={(own,): 86 * HOUR}) == []


@pytest.mark.parametrize("each_member", [True, False])
def test_hours_that_renew_are_warned_of_only_if_they_will_not_last(site, mocker, each_member):
    january = Every.MONTH.period_at(1_800_000_000)
    clock = mocker.patch.object(site.bank, "_clock", return_value=january.starts_at)
    admin = Administration(site.books.database, site.bank, clock)
    admin.projects.add("tier", TESTER, members=[ANN.email])
    admin.allowances.add(AccountRef("tier"), 100 * HOUR, TESTER, every=Every.MONTH, each_member=each_member)

    def on_day(day, hours):
        clock.return_value, notices = january.starts_at + day * DAY, []
        spend(site, f"day{day}", ANN, "tier", hours * HOUR)
        warn(site, ANN, notices.append, clock(), {})
        return [each.message for each in notices]

    assert on_day(1, 1) == on_day(25, 50) == on_day(29, 35) == on_day(32, 10) == []
    [message] = on_day(35, 75)
    assert "has 15 hours left" in message
    assert message.endswith("More come on 2027-03-01 (UTC).")
    # The next check finds less than the last did, and a month has turned between them.
    assert len(on_day(62, 90)) == 1
    admin.treasury.deposit(
        AccountRef("tier"), 500 * HOUR, TESTER, Period(0, Every.MONTH.period_at(clock()).ends_at)
    )
    [message] = on_day(63, 0)
    assert "with 500 hours left ends on 2027-03-31" in message


def test_each_threshold_of_a_cap_warns_once_until_it_is_raised(site):
    near, reached = (f"You {each} your cap in project alpha" for each in ("are near", "have reached"))
    site.books.admin.caps.set("alpha", None, 10 * HOUR, None, TESTER)
    for number, (hours, expected) in enumerate([(7, []), (1, [near]), (1, []), (1, [reached]), (0, [])]):
        spend(site, f"job{number}", ANN, "alpha", hours * HOUR)
        assert news(site) == expected, number
    site.books.admin.caps.set("alpha", None, 20 * HOUR, None, TESTER)
    own = payer(site, ANN, "alpha")
    site.bank.hold("running", own, Run(Resources(1), 10 * HOUR))
    assert news(site) == []
    [message] = messages(site, running={(cap_id("alpha", own.user_id),): 7 * HOUR})
    assert message.startswith("Your cap in project `alpha`, of 20 hours in all, has 3 hours left.")


def test_a_cap_with_periods_warns_in_each_in_which_it_will_not_last(site, mocker):
    january = Every.MONTH.period_at(1_800_000_000)
    clock = mocker.patch.object(site.bank, "_clock")
    site.books.admin.caps.set("alpha", None, 10 * HOUR, Every.MONTH, TESTER)

    def on_day(day, hours):
        clock.return_value, notices = january.starts_at + day * DAY, []
        spend(site, f"day{day}", ANN, "alpha", hours * HOUR)
        warn(site, ANN, notices.append, clock(), {})
        return [each.message.partition("afresh on ")[2] for each in notices]

    assert on_day(29, 9) == []
    assert (on_day(35, 9), on_day(36, 0), on_day(62, 9)) == (["2027-03-01 (UTC)."], [], ["2027-04-01 (UTC)."])
