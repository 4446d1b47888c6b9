"""Requests: who may make and decide them, that an approval acts once, and that their news is told once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest
from sqlalchemy import Engine, event

from accounting.administration import AccountRef
from accounting.administration.requests import MOST_IN_A_DAY, MOST_OPEN
from accounting.allocations import Period
from accounting.bank import Actor, BankError, InvalidRequest, NotAuthorized, Payer
from accounting.periods import Every
from accounting.reports import Scope
from accounting.requests import RequestKind, RequestState, Terms, tell_of_requests
from accounting.tickets import UsedTicket
from tests.accounting.harness import ADMIN, DAY, START, account, days, run
from tests.accounting.test_administration import contents

HOURS, EXTENSION, JOIN, PROJECT = RequestKind
MANAGER, MEMBER, STRANGER, OTHER_MANAGER = (Actor.user(number, "Because") for number in range(2, 6))
PAYER = Payer(MEMBER.user_id, "alpha", "cluster")
IN_A_MONTH = START + 30 * DAY


@pytest.fixture
def site(site):
    """Alpha has 100 credits, for 10 days."""
    for number, name in enumerate(("manager", "member", "stranger", "other"), start=2):
        site.people.identify(account(number, f"{name}@example.org"))
    site.admin.projects.add("alpha", ADMIN, members=[MEMBER.user_id], managers=[MANAGER.user_id])
    site.admin.projects.add("beta", ADMIN, managers=[OTHER_MANAGER.user_id])
    site.deposit("alpha", 100, days(0, 10))
    return site


def ask(site, kind, actor, project="alpha", **terms):
    return site.admin.requests.ask(kind, Terms(project, **terms), actor)[0].id


def available(site, day=0):
    site.clock.now = max(site.clock.now, START + day * DAY)
    return site.bank.balance(PAYER).available


def test_more_hours_end_with_the_projects_unless_a_date_is_given(site):
    site.admin.requests.approve(ask(site, HOURS, MANAGER, credits=50), ADMIN)
    site.admin.requests.approve(ask(site, HOURS, MANAGER, credits=50), ADMIN, credits=7, ends_at=IN_A_MONTH)
    assert [available(site, day) for day in (0, 10, 30)] == [157, 7, 0]
    with pytest.raises(InvalidRequest, match="Give a later end date"):
        ask(site, HOURS, MANAGER, credits=50)


def test_racing_decisions_give_one_outcome_and_one_deposit(site):
    number, desk = ask(site, HOURS, MANAGER, credits=50), site.admin.requests

    def decide(how):
        with suppress(BankError):
            return how(number, MANAGER if how == desk.withdraw else ADMIN)[1]

    with ThreadPoolExecutor(8) as pool:
        changed = list(pool.map(decide, [desk.approve] * 6 + [desk.decline, desk.withdraw]))
    assert changed.count(True) == 1
    assert available(site) == (150 if desk.get(number, ADMIN).state is RequestState.APPROVED else 100)


def test_a_repeated_decision_changes_nothing_and_another_is_refused(site):
    number, desk = ask(site, HOURS, MANAGER, credits=50), site.admin.requests
    desk.approve(number, ADMIN, credits=40)
    before = contents(site)
    assert [desk.approve(number, ADMIN, **given)[1] for given in ({}, {"credits": 40})] == [False, False]
    for other in (
        lambda: desk.approve(number, ADMIN, credits=50),
        lambda: desk.decline(number, ADMIN),
        lambda: desk.withdraw(number, MANAGER),
    ):
        with pytest.raises(BankError, match="was approved before"):
            other()
    assert contents(site) == before


def test_an_approval_that_cannot_be_noted_gives_nothing(site):
    def fail(_connection, _cursor, statement, *_):
        if statement.startswith("UPDATE bursar_requests"):
            raise OSError("The disk is full.")

    number = ask(site, PROJECT, STRANGER, "gamma", credits=5)
    before = contents(site)
    event.listen(Engine, "before_cursor_execute", fail)
    try:
        with pytest.raises(OSError, match="disk is full"):
            site.admin.requests.approve(number, replace(ADMIN, ticket="one"))
    finally:
        event.remove(Engine, "before_cursor_execute", fail)
    assert contents(site) == before


def test_a_later_end_date_carries_holds_and_personal_hours_along(site):
    site.admin.treasury.deposit(AccountRef("alpha", MEMBER.user_id), 5, ADMIN, days(0, 3))
    site.admin.projects.add("alpha2", ADMIN)
    site.admin.treasury.deposit(AccountRef("alpha2", MEMBER.user_id), 9, ADMIN, days(0, 3))
    site.bank.hold("running", PAYER, run(60))
    site.admin.requests.approve(ask(site, EXTENSION, MANAGER, ends_at=IN_A_MONTH), ADMIN)
    assert available(site, 20) == 45
    site.bank.charge("running", [run(10)])
    assert site.bank.balance(replace(PAYER, project="alpha2")).available == 0
    assert [available(site, day) for day in (29, 30)] == [95, 0]


def test_a_later_end_date_revives_the_last_hours_and_alters_no_past_statement(site):
    site.deposit("alpha", 7, days(0, 2))
    site.spend("job", PAYER, 2)
    assert available(site, 12) == 0
    past = site.bank.reports.statement(Scope("alpha"), Period(0, START + 12 * DAY))
    site.admin.requests.approve(ask(site, EXTENSION, MANAGER, ends_at=IN_A_MONTH), ADMIN)
    assert available(site) == 100
    assert site.bank.reports.statement(Scope("alpha"), Period(0, START + 12 * DAY)) == past
    assert site.bank.reports.statement(Scope("alpha")).closing == 100
    with pytest.raises(BankError, match="no hours that end before"):
        ask(site, EXTENSION, MANAGER, ends_at=IN_A_MONTH)


def test_a_later_end_date_prolongs_allowances_and_lets_a_months_hours_lapse(site):
    site.admin.allowances.add(AccountRef("alpha"), 1000, ADMIN, days(0, 5), each_member=True)
    site.spend("first", PAYER, 1)
    site.admin.allowances.add(AccountRef("alpha"), 10_000, ADMIN, every=Every.MONTH)
    site.admin.requests.approve(ask(site, EXTENSION, MANAGER, ends_at=START + 100 * DAY), ADMIN)
    assert [available(site, day) for day in (99, 100)] == [11_099, 10_000]


def test_a_later_end_date_moves_a_deposit_that_has_an_allowances_dates(site):
    site.admin.allowances.add(AccountRef("alpha"), 1000, ADMIN, days(0, 5), each_member=True)
    site.admin.treasury.deposit(AccountRef("alpha", MEMBER.user_id), 30, ADMIN, days(0, 5))
    site.spend("first", PAYER, 1)
    site.admin.requests.approve(ask(site, EXTENSION, MANAGER, ends_at=IN_A_MONTH), ADMIN)
    assert available(site, 29) == 100 + 1000 + 30 - 1


@pytest.mark.parametrize(("last_day", "shared_left"), [(10, 100), (12, 99)])
def test_a_later_end_date_revives_the_allowances_that_ran_out_last(site, last_day, shared_left):
    def give_each(credits, day):
        added = site.admin.allowances.add(AccountRef("alpha"), credits, ADMIN, days(0, day), each_member=True)
        return added.described.allowance.id

    give_each(1000, last_day)
    give_each(20_000, 2)
    site.admin.allowances.end(give_each(40_000, 13), ADMIN)
    available(site, 3)
    site.spend("job", PAYER, 1)
    assert available(site, 14) == 0
    site.admin.projects.add_members("alpha", [STRANGER.user_id], ADMIN)
    site.admin.requests.approve(ask(site, EXTENSION, MANAGER, ends_at=IN_A_MONTH), ADMIN)
    newcomer = site.bank.balance(replace(PAYER, user_id=STRANGER.user_id))
    assert (available(site), newcomer.available, available(site, 30)) == (1099, 1000 + shared_left, 0)


def test_more_hours_for_a_course_that_has_ended_need_a_date(site):
    site.admin.allowances.add(AccountRef("beta"), 1000, ADMIN, days(0, 5), each_member=True)
    site.clock.now += 6 * DAY
    with pytest.raises(InvalidRequest, match="Give a later end date"):
        ask(site, HOURS, OTHER_MANAGER, "beta", credits=50)


def test_whoever_is_granted_a_project_manages_it(site):
    number = ask(site, PROJECT, STRANGER, "gamma", credits=5)
    site.admin.projects.add("gamma", ADMIN, managers=[OTHER_MANAGER.user_id])
    with pytest.raises(BankError, match="already a project gamma"):
        site.admin.requests.approve(number, ADMIN)
    assert site.admin.requests.of_project("gamma", OTHER_MANAGER) == []
    site.admin.requests.approve(number, ADMIN, project="delta")
    assert site.bank.reports.managed_by(STRANGER.user_id) == {"delta"}
    assert site.bank.balance(Payer(STRANGER.user_id, "delta", "cluster")).available == 5


def test_only_those_with_authority_ask_decide_withdraw_and_read(site):
    desk = site.admin.requests
    hours, joining = ask(site, HOURS, MANAGER, credits=5), ask(site, JOIN, STRANGER)
    own = ask(site, JOIN, MEMBER, "beta")
    site.admin.projects.add_members("beta", [MEMBER.user_id], ADMIN, manager=True)
    before, refusals = contents(site), set()
    others = [MEMBER, STRANGER, OTHER_MANAGER]
    for number, actors in [(hours, [MANAGER, *others]), (joining, others), (own, [MEMBER]), (99, others)]:
        for actor in actors:
            for decide in (desk.approve, desk.decline):
                with pytest.raises(NotAuthorized) as raised:
                    decide(number, actor)
                refusals.add(str(raised.value))
    assert len(refusals) == 1
    for actor in [*others, Actor("root", "Because")]:
        for step in (
            lambda actor: ask(site, HOURS, actor, credits=1),
            lambda actor: ask(site, EXTENSION, actor, ends_at=IN_A_MONTH),
            lambda actor: desk.withdraw(hours, actor),
            lambda actor: desk.get(hours, actor),
            lambda actor: desk.of_site(actor, only_open=True),
            lambda actor: desk.of_project("alpha", actor),
            lambda actor: site.admin.projects.latest_changes("alpha", actor, 5),
        ):
            with pytest.raises(NotAuthorized):
                step(actor)
    assert contents(site) == before
    assert [[each.id for each in desk.to_decide(actor, 9)[0]] for actor in (MANAGER, MEMBER)] == [
        [joining],
        [],
    ]
    assert desk.approve(joining, MANAGER)[0].decided_by == MANAGER.name
    assert STRANGER.user_id in site.bank.reports.member_ids("alpha")


def test_requests_to_join_hide_none_that_only_an_administrator_can_decide(site):
    oldest, _ = ask(site, JOIN, STRANGER), ask(site, JOIN, STRANGER, "beta")
    hours = ask(site, HOURS, MANAGER, credits=5)
    for most, expected in [(1, [hours]), (2, [hours, oldest])]:
        found, count = site.admin.requests.to_decide(ADMIN, most)
        assert ([each.id for each in found], count) == (expected, 3)


def test_a_disabled_user_can_neither_ask_nor_be_granted_anything(site):
    number = ask(site, JOIN, STRANGER)
    site.admin.users.set_active(STRANGER.user_id, False, ADMIN)
    with pytest.raises(NotAuthorized):
        ask(site, JOIN, STRANGER, "beta")
    with pytest.raises(BankError, match="disabled"):
        site.admin.requests.approve(number, MANAGER)


def test_one_user_cannot_flood_those_who_decide(site):
    assert ask(site, HOURS, MANAGER, credits=5) == ask(site, HOURS, MANAGER, credits=5)
    with pytest.raises(BankError, match="still open"):
        ask(site, HOURS, MANAGER, credits=6)
    for _ in range(MOST_IN_A_DAY):
        site.admin.requests.withdraw(ask(site, JOIN, STRANGER), STRANGER)
    with pytest.raises(BankError, match="within a day"):
        ask(site, JOIN, STRANGER)
    for number in range(MOST_OPEN):
        site.clock.now += DAY
        ask(site, PROJECT, STRANGER, f"new{number}")
    with pytest.raises(BankError, match="open requests"):
        ask(site, JOIN, STRANGER)


def test_erasing_a_user_leaves_none_of_their_words_and_no_mention_of_them(site):
    number = ask(site, JOIN, replace(STRANGER, reason="I am Stan"))
    site.admin.requests.decline(number, replace(MANAGER, reason="Sorry, Stan"))
    still_open = ask(site, PROJECT, replace(STRANGER, reason="Stan again"), "gamma")
    ask(site, HOURS, replace(MANAGER, reason="For Stranger@example.org."), credits=5)
    site.admin.users.erase(STRANGER.user_id, ADMIN)
    assert [word for word in ("stan", "stranger") if word in str(contents(site).values()).lower()] == []
    assert site.admin.requests.get(still_open, ADMIN).state is RequestState.WITHDRAWN


def test_news_outlasts_a_failure_and_a_decision_made_meanwhile(site):
    told, number = [], ask(site, JOIN, STRANGER)
    site.admin.requests.withdraw(ask(site, JOIN, STRANGER, "beta"), STRANGER)

    def tell_all(tell=lambda request: told.append(request.state.value)):
        tell_of_requests(site.database, tell, site.clock)

    def while_others_act(request):
        told.append(request.state.value)
        site.admin.requests.decline(number, MANAGER)
        tell_all()  # Another handler, which must wait its turn.

    with pytest.raises(ZeroDivisionError):
        tell_all(lambda _: 1 / 0)
    site.clock.now += 600
    tell_all(while_others_act)
    assert told == ["open"]
    tell_all()
    site.clock.now += 600
    tell_all()
    assert told == ["open", "declined"]


def test_a_ticket_makes_one_change_and_is_forgotten_long_after_it_has_expired(site):
    def add(ticket):
        site.admin.projects.add_members("alpha", ["new@example.org"], replace(MANAGER, ticket=ticket))

    add("one")
    site.admin.projects.remove_members("alpha", ["new@example.org"], MANAGER)
    site.clock.now += DAY
    with pytest.raises(UsedTicket):
        add("one")
    assert len(site.bank.reports.member_ids("alpha")) == 2
    site.clock.now += 2 * DAY
    add("two")
    assert len(contents(site)["bursar_tickets"]) == 1


def test_a_manager_learns_nothing_of_who_is_known(site):
    def outcome(step, who):
        try:
            return step(who)
        except BankError as refusal:
            return str(refusal)

    admin = site.admin
    admin.projects.add_members(
        "beta", ["invited@example.org"], replace(ADMIN, reason="for member@example.org")
    )
    for step in (
        lambda who: admin.projects.remove_members("alpha", [who], MANAGER),
        lambda who: admin.users.confirm([who], MANAGER, "alpha"),
        lambda who: admin.caps.set("alpha", who, 1, None, MANAGER),
    ):
        whom = ["stranger@example.org", "invited@example.org", "nobody@example.org", STRANGER.user_id, 999]
        assert len({str(outcome(step, who)) for who in whom}) == 1
    assert {each.reason for each in admin.projects.latest_changes("beta", OTHER_MANAGER, 9).values()} == {""}


def test_confirming_all_passes_over_an_invitation_that_is_another_projects_too(site):
    ours, shared = "ours@example.org", "shared@example.org"
    site.admin.projects.add_members("alpha", [ours, shared], MANAGER)
    site.admin.projects.add_members("beta", [shared], OTHER_MANAGER)
    site.clock.now += 60
    for number, address in enumerate((ours, shared), start=10):
        site.people.identify(account(number, address, since=site.clock.now))
    assert [each.email for each in site.admin.users.confirm(None, MANAGER, "alpha")] == [ours]
    assert [each.email for each in site.admin.users.awaiting("alpha")] == [shared]
    assert site.admin.projects.history("alpha")[-1].action == "confirmed"
