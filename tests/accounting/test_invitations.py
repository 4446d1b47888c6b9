"""What an address brings to the Galaxy account that shows it."""

import pytest

from accounting.bank import Actor, DisabledUser, NotAuthorized, Payer, UnconfirmedAddress
from accounting.ledger import AccountRef
from tests.accounting.harness import ADMIN, HOUR, START, account

PI = "pi@example.org"


def later(site):
    site.clock.now += 10
    return site.clock.now


def invite(site, project, email=PI, manager=False):
    later(site)
    if project not in [each.name for each in site.admin.projects.all()]:
        site.admin.projects.add(project, ADMIN)
    user = site.people.invite(email)
    site.admin.projects.add_members(project, [user.id], ADMIN, manager=manager)
    return user


def projects_of(site, shown):
    """The page looks first, and must agree with the runner."""
    seen = site.people.recognise(shown)
    listed = site.bank.membership(seen.id) if seen else []
    assert site.bank.membership(site.people.identify(shown).id) == listed
    return listed


def roles(site, project):
    return {member.user_id: member.manager for member in site.admin.projects.members(project)}


@pytest.mark.parametrize("has_run_jobs", [True, False])
def test_an_unverified_address_gains_nothing_that_was_given_before_the_account_had_it(site, has_run_jobs):
    if has_run_jobs:
        site.people.identify(account(7, "other@example.org"))
    invited = invite(site, "alpha", manager=True)
    typed = account(7, PI, since=later(site))
    assert projects_of(site, typed) == []
    with pytest.raises(UnconfirmedAddress):
        site.bank.balance(Payer(site.people.identify(typed).id, "alpha", "cluster"))
    # Repeating the invitation, as a nightly import does, confirms nothing.
    invite(site, "alpha", manager=True)
    assert projects_of(site, typed) == []
    assert [each.awaits_confirmation for each in site.people.invitations("alpha")] == [True]

    assert projects_of(site, account(7, "other@example.org", since=later(site))) == []
    assert roles(site, "alpha") == {invited.id: True}
    assert [each.claimant for each in site.people.invitations()] == [None]


@pytest.mark.parametrize("proof", [{"since": START}, {"since": START + HOUR, "verified": True}])
def test_an_address_that_came_first_or_is_verified_needs_no_confirmation(site, proof):
    invite(site, "alpha")
    assert projects_of(site, account(7, PI, **proof)) == ["alpha"]
    assert site.people.invitations() == []


def test_confirming_gives_the_role_the_hours_and_the_default_project(site):
    invited = invite(site, "alpha", manager=True)
    site.admin.treasury.deposit(AccountRef("alpha", invited.id), 50, ADMIN)
    site.admin.users.set_default_project(invited.id, "alpha", ADMIN)
    registered = account(7, PI, since=later(site))
    waiting = site.people.identify(registered)
    later(site)
    site.admin.users.confirm([waiting.id], ADMIN)
    user = site.people.identify(registered)
    assert (user.id, user.email, user.default_project) == (waiting.id, PI, "alpha")
    assert roles(site, "alpha") == {user.id: True}
    assert site.bank.balance(Payer(user.id, "alpha", "cluster")).available == 50
    assert site.admin.users.confirm([user.id], ADMIN) == []


def test_a_confirmation_is_for_whoever_has_the_address_at_that_moment(site):
    invited = invite(site, "alpha")
    site.people.identify(account(7, PI, since=later(site)))
    gave_it_up, owner = account(7, "other@example.org", since=later(site)), account(8, PI, since=later(site))
    later(site)
    site.admin.users.confirm([invited.id], ADMIN)
    assert projects_of(site, gave_it_up) == []
    assert projects_of(site, account(9, PI, since=later(site))) == []
    assert projects_of(site, owner) == ["alpha"]


def test_an_account_that_waits_costs_no_write_and_is_disabled_by_its_address(site, mocker):
    invited = invite(site, "alpha")
    typed = account(7, PI, since=later(site))
    site.people.identify(typed)
    site.admin.users.set_active(invited.id, False, ADMIN)
    writes = mocker.spy(site.database, "transaction")
    assert not site.people.identify(typed).active
    assert writes.call_count == 0


@pytest.mark.parametrize("email", ["new@example.org", PI])
def test_an_id_that_galaxy_gives_out_again_is_a_new_user(site, email):
    invite(site, "alpha")
    lost = site.people.identify(account(7, PI))
    newcomer = account(7, email, created_at=later(site), since=site.clock.now)
    assert projects_of(site, newcomer) == []
    assert site.people.identify(newcomer).id != lost.id
    assert [each.user.id for each in site.people.invitations("alpha")] == [lost.id]


@pytest.mark.parametrize("former_holder_is_seen_first", [True, False])
def test_what_is_given_to_a_swapped_address_goes_to_its_present_holder(site, former_holder_is_seen_first):
    one, two = "one@example.org", "two@example.org"
    former, present = site.people.identify(account(7, one)), site.people.identify(account(8, two))
    invite(site, "earlier", one)
    swapped = [account(7, two, since=later(site)), account(8, one, since=later(site))]
    invite(site, "alpha", one)
    invite(site, "earlier", one, manager=True)
    site.admin.treasury.deposit(AccountRef("alpha", site.people.invite(one).id), 50, ADMIN)
    site.admin.accounts.add("faculty", ADMIN)
    site.admin.treasury.deposit(AccountRef(name="faculty"), 7, ADMIN)
    site.admin.accounts.set_access(AccountRef(name="faculty"), "alpha", former.id, True, ADMIN)
    later(site)
    for each in swapped if former_holder_is_seen_first else reversed(swapped):
        site.people.identify(each)
    assert [projects_of(site, each) for each in swapped] == [["earlier"], ["alpha", "earlier"]]
    assert roles(site, "earlier") == {former.id: False, present.id: True}
    assert site.bank.balance(Payer(present.id, "alpha", "cluster")).available == 57


def test_what_is_given_by_number_stays_whatever_became_of_the_address(site):
    user = site.people.identify(account(7, PI))
    renamed = account(7, "new@example.org", since=later(site))
    later(site)
    site.admin.projects.add("alpha", ADMIN, members=[user.id])
    assert projects_of(site, renamed) == ["alpha"]


@pytest.mark.parametrize("is_seen_leaving", [True, False])
def test_an_address_that_passes_through_accounts_has_one_allowance_and_keeps_its_ban(site, is_seen_leaving):
    site.configure(starter_hours=1)

    def arrives(number):
        if is_seen_leaving and number > 1:
            site.people.identify(account(number - 1, f"left{number}@example.org", since=later(site)))
        user = site.people.identify(account(number, PI, since=later(site), verified=True))
        return Payer(user.id, "default", "cluster")

    site.spend("first", arrives(1), 1)
    assert [site.bank.membership(arrives(number).user_id) for number in (2, 3)] == [[], []]
    site.admin.users.set_active(site.people.find(PI).id, False, ADMIN)
    with pytest.raises(DisabledUser):
        site.bank.balance(arrives(4))


def test_a_confirmed_account_gets_the_allowance_that_its_address_had_and_no_other(site):
    site.configure(starter_hours=1)
    invited = invite(site, "alpha")
    site.spend("by-hand", Payer(invited.id, "default", "cluster"), 600)
    registered = account(7, PI, since=later(site))
    assert projects_of(site, registered) == []
    site.admin.users.confirm([invited.id], ADMIN)
    user = site.people.identify(registered)
    assert site.bank.balance(Payer(user.id, "default", "cluster")).available == HOUR - 600


def test_a_member_who_takes_an_address_invited_as_manager_becomes_one_on_the_record(site):
    invite(site, "alpha", "member@example.org")
    user = site.people.identify(account(7, "member@example.org"))
    invite(site, "alpha", manager=True)
    site.people.identify(account(7, PI, since=later(site), verified=True))
    assert roles(site, "alpha") == {user.id: True}
    last = site.admin.projects.history("alpha")[-1]
    assert (last.action, last.user_id, last.actor) == ("manager added", user.id, "galaxy")


@pytest.mark.parametrize("is_seen_leaving", [True, False])
def test_whoever_only_typed_an_invited_address_costs_its_owner_nothing(site, is_seen_leaving):
    site.configure(starter_hours=1)
    invited = invite(site, "alpha")
    impostor = site.people.identify(account(7, PI, since=later(site)))
    site.spend("theirs", Payer(impostor.id, "default", "cluster"), 1)
    if is_seen_leaving:
        site.people.identify(account(7, "other@example.org", since=later(site)))
    site.admin.users.set_active(impostor.id, False, ADMIN)

    registered = account(8, PI, since=later(site))
    site.people.identify(registered)
    site.admin.users.confirm([invited.id], ADMIN)
    owner = site.people.identify(registered)
    assert site.bank.balance(Payer(owner.id, "default", "cluster")).available == HOUR
    assert site.people.former_holders(PI) == []


def test_a_managers_confirmation_lets_an_account_in_and_verifies_nothing_for_others(site):
    manager = Actor.user(invite(site, "alpha", "lead@example.org", manager=True).id)
    site.admin.projects.add_members("alpha", [PI], manager)
    shown = account(7, PI, since=later(site))
    site.people.identify(shown)
    assert [len(site.admin.users.confirm([PI], manager, "alpha")) for _ in range(2)] == [1, 0]
    assert projects_of(site, shown) == ["alpha"]
    assert not site.people.identify(shown).verified


def test_a_manager_cannot_hand_over_a_higher_cap_in_another_project(site):
    manager = Actor.user(invite(site, "alpha", "lead@example.org", manager=True).id)
    site.admin.projects.add("open", ADMIN, open_to_all=True)
    site.admin.caps.set("open", PI, 1000 * HOUR, None, ADMIN)
    site.admin.projects.add_members("alpha", [PI], manager)
    with pytest.raises(NotAuthorized):
        site.admin.users.confirm([PI], manager, "alpha")
