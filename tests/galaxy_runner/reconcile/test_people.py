import time
from datetime import datetime, timezone

import pytest

from accounting.people import Vouching
from accounting.tables import users
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import email_of
from tests.galaxy_runner.reconcile.scene import assert_clean, forget, lose_booking, run, used


def galaxys_time(seconds):
    return f"'{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%d %H:%M:%S.%f}'"


def purge(galaxy, created_at=0):
    galaxy.execute(
        f"UPDATE galaxy_user SET purged = true, email = 'a1b2', create_time = {galaxys_time(created_at)}, "
        f"update_time = {galaxys_time(time.time())} WHERE id = 1"
    )


def found(report):
    return [(each.kind.value, each.fixed) for each in report.differences]


def test_a_purged_user_is_erased_but_not_the_next_invitation_of_their_address(portal, galaxy):
    people = portal.site.books.people
    user = people.identify(account(1, email_of(1)))
    purge(galaxy)
    portal.fund("beta")
    assert found(run(portal, galaxy)) == [("purged_user", False)]
    assert found(run(portal, galaxy, fix=True)) == [("purged_user", True)]
    assert people.get(user.id).erased
    [invitation] = people.invitations()
    assert "beta" in invitation.projects
    assert_clean(portal, galaxy=galaxy)


def test_a_purged_account_that_only_shares_an_id_erases_nobody(portal, galaxy):
    portal.site.books.people.identify(account(1, email_of(1)))
    purge(galaxy, created_at=1000)
    assert_clean(portal, galaxy=galaxy)


@pytest.mark.parametrize(("neighbour", "is_erased"), [(email_of(2), True), ("stranger@example.org", False)])
def test_a_user_known_by_id_alone_is_erased_only_for_the_right_galaxy(portal, galaxy, neighbour, is_erased):
    for number in (1, 2):
        portal.site.books.people.identify(account(number, email_of(number)))
    with portal.site.books.database.transaction() as connection:
        connection.execute(users.update().values(galaxy_created_at=None, address_since=time.time()))
    galaxy.execute(f"INSERT INTO galaxy_user (id, email) VALUES (2, '{neighbour}')")
    purge(galaxy)
    assert found(run(portal, galaxy, fix=True)) == [("purged_user", is_erased)]


@pytest.mark.parametrize("is_activated", [True, False])
def test_an_unknown_jobs_user_is_judged_as_the_runner_would(slurm, portal, galaxy, is_activated):
    job = portal.start()
    used(slurm, job)
    lose_booking(portal, job)
    forget(portal, job)
    galaxy.add(job, "ok")
    # The books are from before the account, which took its address after the invitation.
    with portal.site.books.database.transaction() as connection:
        connection.execute(users.update().values(galaxy_user_id=None, galaxy_created_at=None))
    galaxy.execute(f"UPDATE galaxy_user SET active = true, update_time = {galaxys_time(time.time())}")
    portal.site.books.people.note_vouching(Vouching(by_activation=is_activated))
    remaining = run(portal, galaxy, fix=True).remaining
    assert (remaining == []) == is_activated == (portal.booking(job) is not None)
    assert any("bursar user confirm" in each.message for each in remaining) != is_activated
