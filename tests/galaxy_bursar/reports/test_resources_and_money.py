"""CPU-hours, GPU-hours, memory and money beside the credits, in `usage` and the report."""

import csv
import io
import random
import sqlite3
from contextlib import closing
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pytest

from accounting.bank import Resources, Run
from accounting.settings import Rates
from accounting.units import apportion
from galaxy_runner.attempts.attempt import Billing
from tests.accounting.conftest import database, site  # noqa: F401
from tests.accounting.gold.commands import bursar, configure, facts
from tests.accounting.harness import ADMIN, DAY, HOUR, START, days, run
from tests.galaxy_bursar.reports.test_costs import history  # noqa: F401
from tests.galaxy_bursar.reports.test_usage_by import GROUPINGS

RESOURCES = ("cpu_hours", "gpu_hours", "memory_gb_hours")
# The clock of `site` starts on 2027-01-15.
JANUARY, FEBRUARY, MARCH = (f"--start 2027-0{month}-01 --end 2027-0{month}-28" for month in (1, 2, 3))
EURO = {"currency": "EUR", "per_hour": 0.1}


def resources(found, prefix=""):
    return tuple(found[prefix + key] for key in RESOURCES)


def everywhere(options=""):
    """The totals, which must be the same in each view, and each view's rows must add up to them."""
    views = [facts(f"usage {by} {options}") for by in ("", "--by user", "--by tool")]
    tables = [(view, view["usage"]) for view in views]
    report = facts(f"report {options or '--start 2020-01-01 --end 2030-01-01'}")
    tables += [(report, report[f"by_{label}"]) for label in ("day", "project", "user", "tool", "partition")]
    for total, rows in tables:
        for key in ("used", *RESOURCES):
            assert total[key] == views[0][key] == pytest.approx(sum(row[key] for row in rows), abs=1e-4)
        if "money" in total:
            assert total["money"] == views[0]["money"]
            assert sum(Decimal(row["money"]) for row in rows) == Decimal(total["money"])
    return views[0]


@pytest.fixture
def payer(site):  # noqa: F811
    configure(database=site.database.url, money=EURO)
    site.configure(Rates(gpu=10, partitions={"idle": 0}))
    return site.add_project("alpha", 10_000 * HOUR)


def charge(site, payer, key, *runs):  # noqa: F811
    site.bank.hold(key, payer, runs[0])
    site.bank.charge(key, runs)


def test_each_run_counts_at_its_own_size(site, payer):  # noqa: F811
    charge(site, payer, "resized", run(HOUR, 16, memory_mb=4096, gpus=2), run(2 * HOUR, 8, memory_mb=512))
    charge(site, payer, "shared-gpu", run(4 * HOUR, 1, gpus=0.125))
    site.bank.hold("running", payer, run(HOUR, 100))
    found = everywhere()
    assert resources(found) == (36, 2.5, 5)
    assert (found["used"], found["money"], found["currency"]) == (61 * HOUR, "6.10", "EUR")


def test_a_job_that_cost_nothing_has_its_resources(site, payer):  # noqa: F811
    charge(site, payer, "idle", run(HOUR, 4, partition="idle"))
    site.bank.hold("released", payer, run(HOUR))
    site.bank.release("released")
    found = everywhere()
    assert (resources(found), found["used"], found["money"]) == ((4, 0, 0), 0, "0.00")


def test_a_refund_takes_off_its_share_on_its_own_day(site, payer):  # noqa: F811
    charge(site, payer, "job", run(HOUR, 10, memory_mb=8192, gpus=1))
    january = everywhere(JANUARY)
    site.clock.now += 20 * DAY
    site.bank.refund("job", "part", 5 * HOUR, ADMIN)
    assert resources(everywhere(FEBRUARY)) == (-2.5, -0.25, -2)
    assert resources(everywhere()) == (7.5, 0.75, 6)
    site.bank.refund("job", "rest", None, ADMIN)
    assert (resources(everywhere()), everywhere(JANUARY)) == ((0, 0, 0), january)


def test_no_correction_alters_a_past_period(site, payer):  # noqa: F811
    charge(site, payer, "job", run(HOUR, 10))
    seen = {JANUARY: everywhere(JANUARY)}
    # The first changes only the memory, which costs nothing.
    for month, runs in ((FEBRUARY, run(HOUR, 10, memory_mb=2048)), (MARCH, run(HOUR, 2, gpus=3))):
        site.clock.now += 30 * DAY
        site.bank.correct("job", [runs], ADMIN)
        seen[month] = everywhere(month)
    assert {month: everywhere(month) for month in seen} == seen
    assert [resources(each) for each in seen.values()] == [(10, 0, 0), (0, 0, 2), (-8, 3, -2)]
    assert resources(everywhere()) == (2, 3, 0)


def test_a_job_that_several_allocations_paid_or_that_was_released_first_counts_once(site):  # noqa: F811
    configure(database=site.database.url)
    payer = site.add_project("alpha", HOUR, days(0, 5))
    site.deposit("alpha", 100 * HOUR)
    charge(site, payer, "spread", run(HOUR, 3))
    site.bank.hold("late", payer, run(HOUR))
    site.bank.release("late")
    site.bank.correct("late", [run(HOUR, 4)], ADMIN)
    found = everywhere()
    assert (resources(found), found["usage"][0]["jobs"], "money" in found) == ((7, 0, 0), 1, False)


def test_a_new_price_leaves_past_periods_and_refunds_keep_the_old_one(site, payer):  # noqa: F811
    site.clock.now = START - 8 * HOUR + 17 * DAY - 1  # The last second of January.
    charge(site, payer, "old", run(HOUR, 100))
    site.clock.now += 1
    charge(site, payer, "new", run(HOUR, 10))
    site.bank.refund("old", "back", 50 * HOUR, ADMIN)
    configure(database=site.database.url, money=EURO | {"changes": {"2027-02-01": 0.3}})
    assert everywhere("--start 2027-01-01 --end 2027-01-31")["money"] == "10.00"
    assert (everywhere(FEBRUARY)["money"], everywhere()["money"]) == ("-2.00", "8.00")


def test_money_is_rounded_once_and_the_rows_add_up(site, payer):  # noqa: F811
    for name in "abc":
        member = site.payer(name=name)
        site.admin.projects.add_members("alpha", [member.user_id], ADMIN)
        # A third of a cent each.
        charge(site, member, name, run(120))
    found = everywhere()
    assert (found["money"], sorted(row["money"] for row in found["usage"])) == (
        "0.01",
        ["0.00", "0.00", "0.01"],
    )
    rows = list(csv.DictReader(io.StringIO(bursar("usage --csv"))))
    assert list(rows[0]) == [
        "project",
        "user",
        "jobs",
        "charged",
        "refunded",
        "used",
        *RESOURCES,
        "money",
        "currency",
    ]
    assert [row["money"] for row in rows] == [row["money"] for row in found["usage"]]
    assert "Money: 0.01 EUR" in bursar("usage")
    bursar(f"report {JANUARY} -o report.html")
    assert "<dt>Value in EUR</dt><dd>0.01</dd>" in Path("report.html").read_text()


def test_apportioned_amounts_are_near_their_own_and_add_up():
    chance = random.Random(7)
    for _ in range(300):
        below, decimals = chance.choice([3, 3600, 10**23]), chance.randrange(4)
        above = [
            chance.choice([0, chance.randrange(-below * 9, below * 99)]) for _ in range(chance.randrange(9))
        ]
        parts, [total] = apportion(above, below, decimals), apportion([sum(above)], below, decimals)
        assert sum(parts) == total
        assert abs(Fraction(total) - Fraction(sum(above), below)) <= Fraction(1, 2 * 10**decimals)
        for part, exact in zip(parts, above, strict=True):
            assert abs(Fraction(part) - Fraction(exact, below)) < Fraction(1, 10**decimals)


def test_with_either_bank_free_and_observed_jobs_stand_apart(history):  # noqa: F811
    refunded = history.run(2, "--ntasks=4 --mem=2048")
    bursar(f"refund {refunded.key} --hours 2")
    history.run(1, "--ntasks=2 --mem=1024", billing=Billing.FREE)
    history.run(3, "--ntasks=1 --mem=1024", billing=Billing.OBSERVED)
    for found in (*(facts(f"usage --by {by}") for by in GROUPINGS), facts("report")):
        assert (resources(found), resources(found, "uncharged_")) == ((6, 0, 3), (5, 0, 4))
    assert "apart from that: 5.00 CPU-hours, 0.00 GPU-hours, 4.00 memory GB-hours" in bursar(
        "usage --by tool"
    )


def test_damaged_runs_spoil_no_credits(site, payer):  # noqa: F811
    charge(site, payer, "job", Run(Resources(2), HOUR))
    with site.database.transaction() as connection:
        sound = connection.exec_driver_sql("SELECT charged_runs FROM bursar_bookings").scalar()
        connection.exec_driver_sql("UPDATE bursar_bookings SET charged_runs = '[{'")
    found = facts("usage")
    with site.database.transaction() as connection:
        connection.exec_driver_sql(f"UPDATE bursar_bookings SET charged_runs = '{sound}'")
    assert (found["used"], found["cpu_hours"]) == (2 * HOUR, 0)


@pytest.mark.parametrize(
    ("money", "words"),
    [
        ({"per_hour": 1}, "money.currency: this key is required"),
        ({"currency": "euro", "per_hour": 1}, "three capital letters"),
        ({"currency": "EUR", "per_hour": "0,5"}, "money.per_hour: it should be a number"),
        ({"currency": "EUR", "per_hour": -1}, "money.per_hour"),
        (EURO | {"changes": {"2027-02-30": 1}}, "YYYY-MM-DD"),
        (EURO | {"changes": {"2027": 1}}, "YYYY-MM-DD"),
        (EURO | {"price": 1}, "unknown key"),
    ],
)
def test_a_bad_price_is_named(money, words):
    configure(money=money)
    assert words in bursar("usage", status=2)


def test_the_charges_of_release_0_1_0_have_their_resources():
    with closing(sqlite3.connect("old.sqlite")) as old:
        old.executescript((Path(__file__).parents[2] / "released/0.1.0/books.sql").read_text())
    configure(database="old.sqlite")
    bursar("database claim")
    bursar("init")
    # 2 CPUs and 100 MB for 2 seconds, and one CPU for 500, of which a fifth was refunded.
    expected = (404 / HOUR, 0, 200 / 1024 / HOUR)
    assert resources(facts("usage")) == pytest.approx(expected, abs=1e-6)
