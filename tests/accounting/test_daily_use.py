"""The daily totals against the journal, which is the record."""

from accounting.daily_use import day_of, rebuild_use, use_by_day
from tests.accounting.harness import ADMIN, DAY, START, LedgerSite, days, run


def test_every_step_that_moves_a_jobs_credits_counts_once_on_its_day(database):
    site = LedgerSite(database)
    payer = site.add_project(credits=60, period=days(0, 5))
    site.deposit("alpha", 100)
    other = site.payer(name="other")
    site.admin.projects.add_members("alpha", [other.user_id], ADMIN)
    for _ in range(2):
        site.spend("split", payer, 80)
        site.spend("into-debt", other, 100, held=10)
    site.clock.now += DAY
    site.deposit("alpha", 500, days(0, 9))
    site.bank.hold("released", payer, run(5))
    site.bank.release("released")
    for _ in range(2):
        site.bank.refund("split", "sorry", 30, ADMIN)
        site.bank.correct("split", [run(20)], ADMIN)
        site.bank.correct("into-debt", [run(107)], ADMIN)

    first = day_of(START)
    by_journal = {usage.user_id: usage.net for usage in site.bank.reports.usage("alpha")}
    with database.transaction() as connection:
        for _ in ("as kept", "as rebuilt"):
            assert use_by_day(connection, "alpha") == {first: 180, first + 1: -73}
            own = {user_id: use_by_day(connection, "alpha", user_id) for user_id in by_journal}
            assert {user_id: sum(use.values()) for user_id, use in own.items()} == by_journal
            assert [own[each.user_id][first + 1] for each in (payer, other)] == [-80, 7]
            rebuild_use(connection)
