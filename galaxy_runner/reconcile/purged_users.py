"""Finds the users whom Galaxy has purged, and erases them here too."""

from functools import partial

from accounting.database import Database
from accounting.people import GalaxyAccount, User
from galaxy_runner.attempts.erasure import erase_from_files, erase_person
from galaxy_runner.reconcile.findings import Difference, Kind
from galaxy_runner.reconcile.inquiry import Inquiry


def compare_purged_users(inquiry: Inquiry, database: Database) -> None:
    purged = inquiry.ask_galaxy(lambda galaxy: galaxy.purged_accounts())
    if not purged:
        return
    bound = {user.galaxy_user_id: user for user in inquiry.people.everyone() if user.galaxy_user_id}
    found = [
        (user, account)
        for account in purged
        if (user := bound.get(account.id)) and not user.erased and user.is_tied_to(account)
    ]
    # Erasing cannot be undone, and an id alone would match in any Galaxy.
    is_our_galaxy = any(user.galaxy_created_at is None for user, _ in found) and _is_ours(inquiry, bound)
    erased: list[User] = []
    for user, account in found:
        message = f"User {user.id} is still known here, and their account {account.id} is purged in Galaxy."
        if user.galaxy_created_at is not None or is_our_galaxy:
            remedy, mend = "--fix erases them.", partial(_erase, inquiry, database, account, erased)
        else:
            remedy, mend = f"If this is the right Galaxy, run `bursar user erase {user.id}`.", None
        inquiry.record(Difference(Kind.PURGED_USER, None, message, remedy), mend)
    if erased:
        erase_from_files(database, erased[-1])


def _is_ours(inquiry: Inquiry, bound: dict[int, User]) -> bool:
    """Whether most of the addresses in the books are those of the same accounts in this Galaxy."""
    accounts = inquiry.ask_galaxy(lambda galaxy: galaxy.accounts(bound, inquiry.people.vouching())) or {}
    alike = [each.address == bound[each.id].address for each in accounts.values() if each.address]
    return 2 * sum(alike) > len(alike)


def _erase(inquiry: Inquiry, database: Database, account: GalaxyAccount, erased: list[User]) -> None:
    # What was given to the address after the purge is somebody else's, which this sets aside.
    user = inquiry.people.identify(account)
    erased.append(erase_person(inquiry.books, user, inquiry.actor("purged in Galaxy")))
