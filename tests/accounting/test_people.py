import pytest
from sqlalchemy import select

from accounting.bank import Actor, InvalidRequest, Payer
from accounting.database import metadata
from accounting.ledger import AccountRef, Scope
from tests.accounting.harness import ADMIN, HOUR, account, run


def test_an_invited_address_is_bound_at_first_sight_whatever_its_case(site):
    payer = site.add_project("alpha")
    user = site.people.identify(account(7, " Member@Example.ORG"))
    assert (user.id, user.email, user.galaxy_user_id) == (payer.user_id, "member@example.org", 7)
    assert site.people.find("MEMBER@example.org") == user


def test_a_known_user_costs_no_write(site, mocker):
    user = site.people.identify(account(7, "member@example.org"))
    writes = mocker.spy(site.database, "transaction")
    assert site.people.identify(account(7, "MEMBER@example.org")) == user
    assert writes.call_count == 0


def test_projects_follow_the_account_and_not_the_address(site):
    site.add_project("alpha")
    first = site.people.identify(account(7, "member@example.org"))
    # Galaxy has given the address to another account; the first has not run a job since.
    second = site.people.identify(account(8, "member@example.org"))
    assert site.bank.membership(second.id) == []
    assert [user.id for user in site.people.former_holders("member@example.org")] == [first.id]
    assert site.people.identify(account(7, "renamed@example.org")).id == first.id
    assert site.bank.membership(first.id) == ["alpha"]


def test_two_users_can_swap_addresses(site):
    ids = [
        site.people.identify(account(7, "one@example.org")).id,
        site.people.identify(account(8, "two@example.org")).id,
    ]
    assert [
        site.people.identify(account(7, "two@example.org")).id,
        site.people.identify(account(8, "one@example.org")).id,
    ] == ids


def test_a_new_address_brings_what_was_given_to_it(site):
    user = site.people.identify(account(7, "old@example.org"))
    invited = site.add_project("alpha", 100)
    site.admin.treasury.deposit(AccountRef("alpha", invited.user_id), 50, ADMIN)
    assert site.people.identify(account(7, "member@example.org")).id == user.id
    assert site.bank.balance(Payer(user.id, "alpha", "cluster")).available == 150
    assert not site.admin.treasury.withdraw(AccountRef("alpha", user.id), 50, ADMIN).is_repeat
    assert [member.user_id for member in site.admin.projects.members("alpha")] == [user.id]


def test_rebinding_reunites_a_person_without_a_second_allowance(site):
    site.configure(starter_hours=1)
    old = site.people.identify(account(7, "member@example.org"))
    new = site.people.identify(account(8, "member@example.org"))
    site.spend("old", Payer(old.id, "default", "cluster"), HOUR)
    site.spend("new", Payer(new.id, "default", "cluster"), 1)
    with pytest.raises(InvalidRequest, match="no address"):
        site.admin.users.rebind(old.id, None, ADMIN)
    site.admin.users.rebind(old.id, 8, ADMIN)
    assert site.people.identify(account(8, "member@example.org")).id == old.id
    assert site.bank.balance(Payer(old.id, "default", "cluster")).available == 0


def test_after_a_rebuilt_galaxy_everyone_is_found_by_address(site):
    one, two = (
        site.people.identify(account(1, "one@example.org")),
        site.people.identify(account(2, "two@example.org")),
    )
    assert site.admin.users.unbind_all(ADMIN) == 2
    assert site.people.identify(account(1, "two@example.org")).id == two.id
    assert site.people.identify(account(2, "one@example.org")).id == one.id


def test_an_erased_person_is_in_no_table_and_the_books_keep_their_entries(site):
    payer = site.add_project("alpha", 100)
    site.people.identify(account(7, "member@example.org"))
    chatty = Actor.administrator("admin", "as Member@example.org asked, cc stranger@example.org.")
    site.admin.treasury.deposit(AccountRef("alpha", payer.user_id), 50, chatty)
    site.spend("job", payer, 70)
    with pytest.raises(InvalidRequest):
        site.bank.hold("member@example.org-1", payer, run(1))
    site.admin.users.erase(payer.user_id, chatty)

    with site.database.reading() as connection:
        dump = str([connection.execute(select(table)).all() for table in metadata.sorted_tables])
    assert "example.org" not in dump.lower()
    statement = site.bank.reports.statement(Scope("alpha"))
    assert statement.closing == 80
    assert statement.lines[1].reason == f"as user {payer.user_id} asked, cc [address]."


def test_the_anonymous_user_is_one_and_cannot_be_erased(site):
    anonymous = site.people.anonymous()
    assert anonymous.label == "anonymous"
    assert site.people.identify(account(1, "")).id != anonymous.id
    with pytest.raises(InvalidRequest):
        site.admin.users.erase(anonymous.id, ADMIN)
