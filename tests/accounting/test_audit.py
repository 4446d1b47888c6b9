import pytest

from accounting.ledger import AccountRef
from tests.accounting.harness import ADMIN, LedgerSite, run


@pytest.fixture
def site(database, mocker):
    # Pages smaller than the books, so that the joins between pages are tested too.
    mocker.patch("accounting.ledger.audit._BOOKINGS_PER_PAGE", 2)
    mocker.patch("accounting.ledger.audit._ENTRIES_PER_PAGE", 3)
    site = LedgerSite(database)
    payer = site.add_project("alpha", 1000)
    site.add_project("beta")
    site.admin.treasury.transfer(AccountRef("alpha"), AccountRef("beta"), 10, ADMIN)
    for key in "abc":
        site.spend(key, payer, 100)
    site.bank.refund("b", "refund", 5, ADMIN)
    site.bank.hold("d", payer, run(50))
    return site


def test_untouched_books_add_up(site):
    audit = site.bank.audit()
    assert (audit.entries, audit.allocations, audit.bookings, audit.faults) == (11, 2, 4, [])


@pytest.mark.parametrize(
    ("tampering", "found"),
    [
        ("UPDATE bursar_allocations SET amount = amount + 1 WHERE id = 2", "of beta: amount is 11"),
        ("UPDATE bursar_allocations SET reserved = 0", "reserved is 0, and the journal gives 50"),
        ("UPDATE bursar_allocations SET credit_limit = 9", "credit_limit is 9"),
        ("DELETE FROM bursar_journal WHERE booking_key = 'c' AND kind = 'charge'", "Booking c: 100 credits"),
        ("UPDATE bursar_journal SET amount = 11 WHERE amount = 10", "transfer entries add up to 1"),
        (
            "UPDATE bursar_bookings SET state = 'released' WHERE key = 'd'",
            "Booking d: 0 credits are still held",
        ),
        ("UPDATE bursar_bookings SET refunded_credits = 0", "Booking b: 0 credits are refunded"),
        ("UPDATE bursar_bookings SET charged_runs = '[]' WHERE key = 'a'", "its runs cost 0"),
        ("UPDATE bursar_bookings SET rates = 'x' WHERE key = 'a'", "cannot be read"),
        ("DELETE FROM bursar_bookings WHERE key = 'd'", "Booking d is in the journal"),
    ],
)
def test_tampering_is_found(site, tampering, found):
    with site.database.transaction() as connection:
        connection.exec_driver_sql(tampering)
    assert found in " ".join(site.bank.audit().faults)
