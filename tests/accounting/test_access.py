"""Who may draw on which account, and the starter allowance."""

from dataclasses import replace

import pytest

from accounting.bank import (
    BankError,
    DisabledUser,
    InsufficientFunds,
    InvalidRequest,
    NotAMember,
    Payer,
    UnknownProject,
)
from accounting.ledger import AccountRef, Scope
from accounting.people import NEWCOMER_ID
from accounting.tables import ANY_PROJECT, ANYONE, MEMBERS
from tests.accounting.harness import ADMIN, HOUR, account, run

ALPHA = AccountRef("alpha")


def test_a_personal_account_is_its_owners_alone_and_pays_first(site):
    owner, colleague = site.add_project("alpha", 100), site.payer(name="colleague")
    site.admin.projects.add_members("alpha", [colleague.user_id], ADMIN)
    site.admin.treasury.deposit(AccountRef("alpha", owner.user_id), 50, ADMIN)
    assert (site.figures(owner), site.figures(colleague)) == ((150, 0, 150), (100, 0, 100))
    site.spend("job", owner, 60)
    assert site.figures(colleague) == (90, 0, 90)


def test_a_personal_account_needs_no_membership_and_its_debt_stays_personal(site):
    site.add_project("alpha", 100)
    guest = site.payer(name="guest")
    site.admin.treasury.deposit(AccountRef("alpha", guest.user_id), 50, ADMIN)
    assert site.bank.membership(guest.user_id) == ["alpha"]
    site.spend("job", guest, 80, held=50)
    assert (site.figures(guest), site.amounts("alpha")) == ((-30, 0, -30), [100])


def test_leaving_closes_the_personal_account_until_the_member_returns(site):
    payer = site.add_project("alpha")
    site.admin.treasury.deposit(AccountRef("alpha", payer.user_id), 50, ADMIN)
    site.remove_member(payer)
    with pytest.raises(NotAMember):
        site.bank.hold("job", payer, run(1))
    site.admin.projects.add_members("alpha", [payer.user_id], ADMIN)
    assert site.bank.balance(payer).available == 50


@pytest.mark.parametrize(("also_in", "left"), [((), []), (("gamma",), ["beta", "gamma"])])
def test_leaving_the_last_sharing_project_closes_a_shared_account_in_all(site, also_in, left):
    payer, pool = site.add_project("alpha"), AccountRef(name="pool")
    site.add_project("beta")
    site.add_project("gamma")
    site.admin.accounts.add("pool", ADMIN)
    site.admin.treasury.deposit(pool, 100, ADMIN)
    payer = replace(payer, user_id=site.payer(name="leaver").user_id)
    for project in ("alpha", *also_in):
        site.admin.projects.add_members(project, [payer.user_id], ADMIN)
    for project in ("alpha", "beta", "gamma"):
        site.admin.accounts.set_access(pool, project, MEMBERS, True, ADMIN)
    # As the import from Gold leaves it.
    site.admin.accounts.set_access(pool, "beta", payer.user_id, True, ADMIN)
    site.remove_member(payer)
    assert site.bank.membership(payer.user_id) == left


def test_an_exclusion_beats_membership(site):
    payer = site.add_project("alpha", 100)
    site.admin.accounts.set_access(ALPHA, ANY_PROJECT, payer.user_id, False, ADMIN)
    with pytest.raises(InsufficientFunds, match="none of its accounts is open"):
        site.bank.hold("job", payer, run(1))
    site.admin.accounts.set_access(ALPHA, ANY_PROJECT, payer.user_id, None, ADMIN)
    assert site.bank.balance(payer).available == 100


def test_an_account_can_serve_every_project_but_one(site):
    alpha, beta, pool = site.add_project("alpha"), site.add_project("beta"), AccountRef(name="pool")
    site.admin.accounts.add("pool", ADMIN)
    site.admin.treasury.deposit(pool, 100, ADMIN)
    site.admin.accounts.set_access(pool, ANY_PROJECT, MEMBERS, True, ADMIN)
    site.admin.accounts.set_access(pool, "beta", ANYONE, False, ADMIN)
    assert [site.bank.balance(payer).available for payer in (alpha, beta)] == [100, 0]
    assert [site.bank.reports.balance(Scope(name)).available for name in ("alpha", "beta")] == [100, 0]


@pytest.mark.parametrize(
    ("rules", "open_on"),
    [({}, "abc"), ({"a": True}, "a"), ({"a": False}, "bc"), ({"a": True, "b": True, "c": False}, "ab")],
)
def test_machines(site, rules, open_on):
    payer = site.add_project("alpha", 1)
    for machine, allowed in rules.items():
        site.admin.accounts.set_machine(ALPHA, machine, allowed, ADMIN)
    for machine in "abc":
        assert site.bank.balance(replace(payer, machine=machine)).available == (machine in open_on)
        assert site.bank.reports.balance(Scope(machine=machine)).available == (machine in open_on)


def test_a_disabled_user_is_denied_everywhere(site):
    payer = site.add_project("alpha", 100)
    site.admin.users.set_active(payer.user_id, False, ADMIN)
    assert site.bank.membership(payer.user_id) == []
    with pytest.raises(DisabledUser):
        site.bank.hold("job", payer, run(0))


def test_anonymous_users_spend_only_in_their_project(site):
    site.configure(starter_hours=1)
    site.add_project("guests", 100)
    site.admin.projects.add("default", ADMIN, open_to_all=True)
    site.deposit("default", 100)
    anonymous = site.people.anonymous().id
    assert site.bank.membership(anonymous) == ["guests"]
    assert site.bank.hold("job", Payer(anonymous, "guests", "cluster"), run(100)).held_credits == 100
    with pytest.raises(NotAMember, match="Log in"):
        site.bank.hold("other", Payer(anonymous, "default", "cluster"), run(1))
    assert site.bank.balance(site.payer("default", "stranger")).available == 100 + HOUR


def test_there_is_no_starter_allowance_unless_configured(site):
    with pytest.raises(UnknownProject):
        site.bank.balance(site.payer("default"))
    site.admin.projects.add("default", ADMIN)
    with pytest.raises(NotAMember):
        site.bank.balance(site.payer("default"))


def test_the_starter_allowance_shows_before_it_is_granted(site):
    site.configure(starter_hours=2)
    payer = site.payer("default")
    for user_id in (payer.user_id, NEWCOMER_ID):
        assert site.bank.membership(user_id) == ["default"]
        assert site.bank.balance(replace(payer, user_id=user_id)).available == 2 * HOUR
    with pytest.raises(InsufficientFunds) as denial:
        site.bank.hold("job", payer, run(2 * HOUR + 1))
    assert denial.value.balance.available == 2 * HOUR
    assert site.bank.audit().entries == 0


def test_the_starter_allowance_is_granted_once_whatever_changes(site):
    site.configure(starter_hours=2)
    payer = Payer(site.people.identify(account(7, "first@example.org")).id, "default", "cluster")
    site.spend("job", payer, HOUR)
    site.configure(starter_hours=50)
    renamed = replace(payer, user_id=site.people.identify(account(7, "second@example.org")).id)
    site.spend("next", renamed, HOUR)
    assert site.figures(renamed) == (0, 0, 0)


def test_the_starter_allowance_joins_an_earlier_personal_deposit(site):
    site.configure(starter_hours=1)
    payer = site.add_project("default")
    site.admin.treasury.deposit(AccountRef("default", payer.user_id), 50, ADMIN)
    before = site.bank.balance(payer)
    site.bank.hold("job", payer, run(0))
    assert site.bank.balance(payer) == before
    assert before.available == HOUR + 50


def test_membership_changes_record_who_when_and_why(site):
    payer = site.add_project("alpha")
    projects = site.admin.projects
    site.clock.now += 5
    for _ in range(2):
        projects.add_members("alpha", [payer.user_id], ADMIN, manager=True)
    assert [member.manager for member in projects.members("alpha")] == [True]
    projects.remove_managers("alpha", [payer.user_id], ADMIN)
    site.remove_member(payer)
    history = projects.history("alpha")
    assert [change.action for change in history[2:]] == ["manager added", "manager removed", "member removed"]
    assert (history[-1].at, history[-1].actor, history[-1].reason) == (site.clock.now, "admin", "testing")


def test_names_must_be_safe_and_distinct(site):
    site.add_project("alpha")
    for name in ("", "-p", "a b", "a/b", "a\n", "é", "x" * 65, "*"):
        with pytest.raises(InvalidRequest):
            site.admin.projects.add(name, ADMIN)
    with pytest.raises(BankError, match="already a project alpha"):
        site.admin.projects.add("ALPHA", ADMIN)
