"""The statement for a funder."""

import re
import stat
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest

from accounting.allocations import Period
from accounting.ledger import AccountRef
from accounting.periods import Every
from accounting.settings import Rates
from tests.accounting.conftest import database, site  # noqa: F401
from tests.accounting.gold.commands import bursar, configure, facts
from tests.accounting.harness import ADMIN, DAY, HOUR, run

NEW_YEAR = 1_735_689_600  # 2025-01-01
SPRING = "statement -p alpha --start 2025-02-01 --end 2025-04-30"
MONEY = {"currency": "NOK", "per_hour": 0.5, "changes": {"2025-03-01": 0.75, "2026-01-01": 9}}


@pytest.fixture
def spring(site):  # noqa: F811
    """Project alpha enters February with 90 hours that lapse with March, and is then given 1,020."""

    def charge(key, payer, day, *size, **more):
        site.clock.now = NEW_YEAR + day * DAY
        site.bank.hold(key, payer, run(*size, **more))
        site.bank.charge(key, [run(*size, **more)])

    configure(database=site.database.url, money=MONEY)
    site.configure(Rates(gpu=10))
    site.clock.now = NEW_YEAR
    member, second = site.payer(), site.payer(name="second")
    people = [member.user_id, second.user_id]
    site.admin.projects.add("alpha", ADMIN, members=people, description="Soil <b>genomes</b>")
    site.deposit("alpha", 100 * HOUR, Period(0, NEW_YEAR + 90 * DAY))
    charge("january", member, 10, HOUR, 10)
    site.clock.now = NEW_YEAR + 31 * DAY
    site.admin.treasury.deposit(AccountRef("alpha"), 1000 * HOUR, replace(ADMIN, reason="Grant <i>7</i>"))
    site.admin.treasury.deposit(AccountRef("alpha", second.user_id), 20 * HOUR, ADMIN)
    charge("february", member, 40, HOUR, 20, gpus=1, memory_mb=4096)
    charge("march", member, 70, 1200, 1)
    site.bank.refund("february", "back", 15 * HOUR, ADMIN)
    charge("april", second, 100, 1200, 1)
    charge("may", member, 120, HOUR, 500)
    return site


def moved(found):
    return {each["kind"]: each["credits"] for each in found["movements"]}


def test_the_balance_and_the_use_agree_with_the_books_and_add_up(spring):
    found = facts(f"{SPRING} -o alpha.html")
    listed, usage = facts(SPRING), facts(SPRING.replace("statement", "usage"))
    assert (found["opening"], found["closing"]) == (listed["opening"], listed["closing"])
    assert moved(found) == {
        "deposit": 1020 * HOUR,
        "charge": -30 * HOUR - 2400,
        "refund": 15 * HOUR,
        "expiry": -75 * HOUR + 1200,
    }
    assert found["opening"] + sum(moved(found).values()) == found["closing"]
    assert {key: found[key] for key in usage if key != "usage"} | {"usage": usage["usage"]} == usage
    assert (found["money"], found["gpu_hours"], found["paid_from_other_accounts"]) == ("8.00", 0.5, 0)
    assert [row["month"] for row in found["by_month"]] == ["2025-02", "2025-03", "2025-04"]
    for rows in (found["by_member"], found["by_month"]):
        assert sum(Decimal(row["money"]) for row in rows) == Decimal(found["money"])
        for key, total in found["shown"].items():
            assert sum(Decimal(row["shown"][key]) for row in rows) == Decimal(total)


def test_the_page_stands_alone_and_keeps_text_as_text(spring):
    assert "15.67 hours used, worth 8.00 NOK" in bursar(f"{SPRING} -o alpha.html")
    page = Path("alpha.html").read_text()
    text = " ".join(re.sub(r"<[^>]+>", " ", page).split())
    for words in (
        "Soil &lt;b&gt;genomes&lt;/b&gt;",
        "2025-02-01 to 2025-04-30, UTC Facility",
        "0.5 NOK until 2025-02-28, and 0.75 NOK from 2025-03-01.",
        "Opening balance 324,000 90.00",
        "2025-02-01 Deposit alpha Grant &lt;i&gt;7&lt;/i&gt; 1,000.00",
        "2025-04-01 Lapse alpha -74.67",
        "second@example.org 1 0.33 0.00 0.00 0.33 0.25",
        "Total 3 10.67 0.50 2.00 15.67 8.00",
    ):
        assert words in text
    assert not re.search(r"<script|<link|<img|src=|url\(", page)
    assert not Path("alpha.html").stat().st_mode & stat.S_IROTH
    bursar(f"{SPRING} -o alpha.html --no-names")
    assert "example.org" not in Path("alpha.html").read_text()


def test_a_member_who_leaves_alters_no_past_statement(spring):
    before = facts(f"{SPRING} -o alpha.html")
    spring.remove_member(spring.payer(name="second"))
    assert facts(f"{SPRING} -o alpha.html") == before


def test_a_shared_account_shows_what_others_took_and_what_it_paid_once_closed(site):  # noqa: F811
    configure(database=site.database.url)
    site.clock.now = NEW_YEAR
    faculty = AccountRef(name="faculty")
    site.admin.accounts.add("faculty", ADMIN)
    site.admin.treasury.deposit(faculty, 100, ADMIN)
    for name, credits in (("alpha", 10), ("beta", 30)):
        payer = site.add_project(name)
        site.admin.accounts.set_access(faculty, name, None, True, ADMIN)
        site.spend(name, payer, credits)
    line = "statement -p alpha --end 2025-12-31 -o alpha.html"
    found = facts(line)
    assert (found["start"], found["used"], "money" in found) == ("2025-01-01", 10, False)
    assert moved(found) == {"deposit": 100, "charge": -10, "others": -30, "expiry": 0}
    site.admin.accounts.set_access(faculty, "alpha", None, None, ADMIN)
    assert facts(line)["paid_from_other_accounts"] == 10
    assert "no longer open to the project" in Path("alpha.html").read_text()


def test_no_line_is_kept_for_each_job(spring, mocker):
    read = mocker.spy(type(spring.bank.reports), "statement")
    assert facts(f"{SPRING} -o alpha.html")["jobs"] == 3
    assert {line.kind for line in read.spy_return.lines} == {"deposit", "expiry"}


def test_many_entries_are_listed_by_month(site):  # noqa: F811
    configure(database=site.database.url)
    site.add_project("alpha")
    for day in range(61):
        site.clock.now = NEW_YEAR + day * DAY
        site.deposit("alpha", 1)
    entries = facts("statement -p alpha --end 2025-12-31 -o alpha.html")["entries"]
    assert [(each["date"], each["credits"]) for each in entries] == [
        ("2025-01", 31),
        ("2025-02", 28),
        ("2025-03", 2),
    ]


def test_a_grant_keeps_its_day_and_reason_beside_many_personal_entries(site):  # noqa: F811
    configure(database=site.database.url)
    site.clock.now = NEW_YEAR
    member = site.add_project("alpha")
    site.admin.treasury.deposit(AccountRef("alpha"), 500, replace(ADMIN, reason="Grant 7"))
    for day in range(61):
        site.clock.now = NEW_YEAR + day * DAY
        site.admin.treasury.deposit(AccountRef("alpha", member.user_id), 1, ADMIN)
    entries = facts("statement -p alpha --end 2025-12-31 -o alpha.html")["entries"]
    assert [(each["date"], each["reason"], each["credits"]) for each in entries] == [
        ("2025-01-01", "Grant 7", 500),
        ("2025-01", "", 31),
        ("2025-02", "", 28),
        ("2025-03", "", 2),
    ]


def test_a_lapse_that_a_late_charge_undoes_is_not_listed(site):  # noqa: F811
    configure(database=site.database.url)
    site.clock.now = NEW_YEAR
    site.bank.hold("late", site.add_project("alpha", 100, Period(0, NEW_YEAR + DAY)), run(100))
    site.clock.now += DAY + HOUR
    site.bank.charge("late", [run(100)])
    assert [each["kind"] for each in facts("statement -p alpha -o alpha.html")["entries"]] == ["deposit"]


def test_a_period_that_is_not_over_has_the_latest_charge_and_says_so(history):
    history.run(2)
    assert facts("statement -p alpha -o alpha.html")["closing"] == 998 * HOUR
    assert "until the time of issue" in Path("alpha.html").read_text()


def test_mistakes_write_nothing(history):
    for line, status, words in (
        ("-o a.html", 2, "--project"),
        ("-p alpha --no-names", 2, "--output"),
        ("-p alpha -o a.html --csv", 2, "--csv"),
        ("-p alpha -o a.pdf", 2, "a.html"),
        ("-p alpha -o a.html --start 2999-01-01", 2, "future"),
        ("-p nope -o a.html --end 2020-01-01", 1, "no project"),
        ("-p alpha -o bursar.yml --end 2020-01-01", 2, "own configuration"),
    ):
        assert words in bursar(f"statement {line}", status), line
    assert list(Path().glob("a.*")) == []


def test_renewals_and_their_lapses_are_there_though_nobody_spent_from_them(site):  # noqa: F811
    configure(database=site.database.url)
    site.clock.now = NEW_YEAR
    member = site.add_project("alpha")
    site.admin.allowances.add(AccountRef("alpha"), 100, ADMIN, every=Every.MONTH)
    site.admin.allowances.add(AccountRef("alpha"), 7, ADMIN, each_member=True, every=Every.YEAR)
    site.clock.now += 40 * DAY
    site.spend("job", member, 105)
    found = facts(f"{SPRING} -o alpha.html")
    given = moved(found)
    assert (found["opening"], given["deposit"] + given["renewal"], given["charge"]) == (100, 307, -105)
    assert (given["expiry"], found["closing"]) == (-200, 102)
    assert "Renewed" in Path("alpha.html").read_text()
    assert "allowance" in [
        each["kind"] for each in facts("statement -p alpha --end 2025-01-31 -o a.html")["entries"]
    ]
