"""What a long line of waiting jobs asks of the bank, to learn whether anything has changed."""

from accounting.bank import AccountBalance
from accounting.ledger import AccountRef
from accounting.tables import changes
from tests.accounting.harness import ADMIN, account, statements


def test_10000_accounts_are_refreshed_in_two_statements(site):
    payer = site.add_project("alpha", 100)
    [alpha] = site.bank.balance(payer).accounts
    others = [AccountBalance(alpha.id + number, "other", 1, 1, 1) for number in range(1, 10_000)]
    site.deposit("alpha", 50)
    with statements() as sent:
        found = site.bank.refreshed([*others, alpha])
    # One for what they have, and one for what their owners have yet to draw.
    assert (len(sent), [each.available for each in found]) == (2, [0] * 9999 + [150])


def test_the_mark_moves_with_every_change_of_access_and_not_with_jobs(site):
    payer, admin = site.add_project("alpha", 100), site.admin
    shared, own = AccountRef("alpha"), AccountRef("alpha", payer.user_id)
    marks = [site.bank.access_mark()]
    site.spend("job", payer, 10)
    with statements() as sent:
        assert [site.bank.access_mark()] == marks
    assert len(sent) == 1
    for change in (
        lambda: admin.treasury.deposit(own, 10, ADMIN),
        lambda: site.remove_member(payer),
        # It moves no credits, and opens the account again.
        lambda: admin.treasury.set_credit_limit(own, 0, ADMIN),
        lambda: admin.projects.add_members("alpha", [payer.user_id], ADMIN),
        lambda: admin.accounts.set_access(shared, "alpha", payer.user_id, False, ADMIN),
        lambda: admin.accounts.set_machine(shared, "other", True, ADMIN),
        lambda: site.people.identify(account(7, "member@example.org")),
        lambda: site.disable_project("alpha"),
        lambda: admin.users.set_active(payer.user_id, False, ADMIN),
        lambda: site.add_open_project("commons"),
    ):
        change()
        marks.append(site.bank.access_mark())
        assert marks[-1] not in marks[:-1]


def test_the_mark_moves_with_a_change_that_commits_after_a_later_one(site):
    marks = set()
    for id_ in (*range(1, 300), 301, 300):
        with site.database.transaction() as connection:
            connection.execute(
                changes.insert(), {"id": id_, "at": 0, "action": "", "actor": "", "reason": ""}
            )
        marks.add(site.bank.access_mark())
    assert len(marks) == 301
