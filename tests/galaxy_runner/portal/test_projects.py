"""What the page says of projects and their members, on both databases."""

import csv
import io
import time

import pytest

from accounting.bank import Resources, Run, Unreachable
from accounting.ledger import AccountRef, Ledger, Period
from accounting.periods import Every
from accounting.tables import ANYONE
from accounting.units import date_of, last_day
from galaxy_runner.attempts.site import Site
from galaxy_runner.portal.actions import act
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.oversight import MEMBERS_PER_PAGE
from galaxy_runner.portal.page_parameters import BadRequest
from galaxy_runner.portal.records import changes_view
from galaxy_runner.portal.user_view import NotYours
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, fund
from tests.galaxy_runner.portal.people import ADMIN, ANN, BOB, ask, payer, projects, spend

DAY = 24 * HOUR


@pytest.fixture
def site(site_on_each_database):
    return site_on_each_database


def deposit(site, project, hours, first_day=0, last_day=None):
    """The days count from now."""
    now = int(time.time())
    period = Period(first_day and now + first_day * DAY, *([now + last_day * DAY] if last_day else []))
    site.books.admin.treasury.deposit(AccountRef(project), hours * HOUR, TESTER, period)
    return period


def test_a_disabled_project_is_marked_and_stays_in_sight_of_its_manager(site):
    site.books.admin.projects.add_members("alpha", [BOB.email], TESTER, manager=True)
    spend(site, "one", ANN, "alpha", 70 * HOUR)
    site.books.admin.projects.set_active("alpha", False, TESTER)
    for viewer in (BOB, ADMIN):
        whole = ask(site, viewer, "project", project="alpha")
        assert (whole["is_disabled"], whole["available"]["text"], whole["run_out"]) == (
            True,
            "30 hours",
            None,
        )
    for viewer in (ANN, BOB):
        closed = {"name": "alpha", "is_disabled": True, "is_overseen": viewer is BOB}
        assert ask(site, viewer)["closed_projects"] == [closed]
    assert ask(site, ADMIN, "projects", search="ALP")["found"] == [{"name": "alpha", "is_disabled": True}]
    with pytest.raises(NotYours):
        ask(site, ANN, "project", project="alpha")


def test_a_disabled_user_is_told_so_and_oversees_nothing(site):
    site.books.admin.projects.add_members("alpha", [ANN.email], TESTER, manager=True)
    site.books.admin.users.set_active(ANN.email, False, TESTER)
    assert [ask(site, viewer)["is_disabled"] for viewer in (ANN, BOB)] == [True, False]
    with pytest.raises(NotYours):
        ask(site, ANN, "members", project="alpha")


def test_another_project_on_the_same_account_sets_the_pace_and_keeps_its_holds(site):
    fund(site.books, "gamma", 0, [BOB.email])
    site.books.admin.accounts.set_access(AccountRef("alpha"), "gamma", None, True, TESTER)
    spend(site, "theirs", BOB, "gamma", 70 * HOUR)
    site.bank.hold("there", payer(site, BOB, "gamma"), Run(Resources(1), 5 * HOUR))
    site.bank.hold("here", payer(site, ANN, "alpha"), Run(Resources(1), 2 * HOUR))
    for alpha in (projects(site, ANN)["alpha"], ask(site, ADMIN, "project", project="alpha")):
        shown = [
            alpha[name]["text"] for name in ("available", "held", "held_elsewhere", "used", "pace_per_day")
        ]
        assert shown == ["23 hours", "2 hours", "5 hours", "0 hours", "10 hours"]
        assert alpha["run_out"]["in_days"] == 3
        assert "gamma" not in str(alpha)


def test_what_others_spend_of_their_own_hours_is_not_in_my_pace(site):
    site.books.admin.projects.add_members("alpha", [BOB.email], TESTER)
    site.books.admin.treasury.deposit(AccountRef("alpha", BOB.email), 700 * HOUR, TESTER)
    spend(site, "own", BOB, "alpha", 714 * HOUR)
    assert projects(site, ANN)["alpha"]["pace_per_day"]["text"] == "2 hours"


@pytest.mark.parametrize("second_starts_on", [0, 30])
def test_of_two_allocations_the_card_calls_one_date_the_end(site, second_starts_on):
    fund(site.books, "dated", 0, [ANN.email])
    first, second = deposit(site, "dated", 10, 0, 4), deposit(site, "dated", 20, second_starts_on, 360)
    dated = projects(site, ANN)["dated"]
    assert (
        dated["ends_on"]
        == dated["run_out"]["on"]
        == last_day((first if second_starts_on else second).ends_at)
    )
    if second_starts_on:
        assert dated["next"]["on"] == dated["run_out"]["back_on"] == date_of(second.starts_at)
    else:
        assert (dated["expiring"]["left"]["text"], dated["expiring"]["on"]) == (
            "10 hours",
            last_day(first.ends_at),
        )


@pytest.mark.parametrize("each_member", [True, False])
def test_hours_that_renew_neither_end_nor_expire(site, each_member):
    fund(site.books, "tier", 0, [ANN.email])
    site.books.admin.allowances.add(
        AccountRef("tier"), 100 * HOUR, TESTER, every=Every.MONTH, each_member=each_member
    )
    next_on = date_of(Every.MONTH.period_at(int(time.time())).ends_at)
    spend(site, "little", ANN, "tier", HOUR)
    for tier in (projects(site, ANN)["tier"], ask(site, ADMIN, "project", project="tier")):
        assert (tier["available"]["text"], tier["ends_on"], tier["run_out"], tier["expiring"]) == (
            "99 hours",
            None,
            None,
            None,
        )
        assert [(each["every"], each["next_on"]) for each in tier["renewals"]] == [("month", next_on)]
    spend(site, "rest", ANN, "tier", 99 * HOUR)
    assert projects(site, ANN)["tier"]["run_out"]["back_on"] == next_on


def test_a_cap_bounds_what_is_available_and_its_manager_sees_who_has_reached_it(site):
    site.books.admin.projects.add_members("alpha", [BOB.email], TESTER)
    site.books.admin.caps.set("alpha", None, 10 * HOUR, Every.MONTH, TESTER)
    spend(site, "all", BOB, "alpha", 10 * HOUR)
    spend(site, "some", ANN, "alpha", 4 * HOUR)
    assert projects(site, ANN)["alpha"]["available"]["text"] == "6 hours"
    whole = ask(site, ADMIN, "project", project="alpha")
    assert (whole["available"]["text"], whole["cap_for_each"]["every"]) == ("86 hours", "month")
    assert [(each["cap"]["left"]["text"], each["cap"]["is_reached"]) for each in whole["members"]] == [
        ("0 hours", True),
        ("6 hours", False),
    ]


def test_a_spent_cap_is_told_apart_from_a_spent_project_and_from_hours_that_are_held(site):
    site.books.admin.projects.add_members("alpha", [BOB.email], TESTER)
    site.books.admin.caps.set("alpha", BOB.email, 10 * HOUR, None, TESTER)
    run = Run(Resources(1), 10 * HOUR)

    def spent():
        found = projects(site, BOB)["alpha"]
        assert found["available"]["credits"] == 0
        return found["cap"]["is_spent"], found["is_spent"]

    site.bank.hold("bob", payer(site, BOB, "alpha"), run)
    assert spent() == (False, False)
    site.bank.charge("bob", [run])
    assert spent() == (True, False)
    spend(site, "ann", ANN, "alpha", 90 * HOUR)
    assert spent() == (True, True)


@pytest.mark.parametrize("is_large", [False, True])
def test_members_come_page_by_page_in_any_order_and_can_be_searched(site, mocker, is_large):
    if is_large:
        mocker.patch("accounting.member_list.MOST_TO_SORT", MEMBERS_PER_PAGE + 2)
    addresses = [f"m{n:02}@example.org" for n in range(2 * MEMBERS_PER_PAGE)]
    site.books.admin.projects.add_members("alpha", [*addresses, "m_x@example.org"], TESTER)
    site.books.admin.projects.add_members("alpha", [addresses[9]], TESTER, manager=True)
    spend(site, "former", ANN, "alpha", HOUR)
    site.books.admin.projects.remove_members("alpha", [ANN.email], TESTER)

    def listed(**params):
        found = []
        while True:
            page = ask(site, ADMIN, "members", project="alpha", offset=str(len(found)), **params)
            assert len(page["members"]) <= MEMBERS_PER_PAGE
            found += [each["user"] for each in page["members"]]
            if not page["has_more_members"]:
                return found

    everyone = ["ann@example.org", *addresses, "m_x@example.org"]
    assert listed(order="newest") == everyone[::-1]
    assert listed() == listed(order="newest" if is_large else "use")
    assert [listed(order=order)[0] for order in ("use", "address", "managers")] == [
        everyone[0],
        everyone[0],
        addresses[9],
    ]
    assert sorted(listed(order="use")) == sorted(everyone)
    assert [listed(search=text) for text in (" M4", "m_", "%")] == [addresses[40:], ["m_x@example.org"], []]
    for name, value in [("order", "x"), ("offset", "-1"), ("search", "a\0")]:
        with pytest.raises(BadRequest, match=name):
            ask(site, ADMIN, "members", project="alpha", **{name: value})


def test_many_personal_accounts_are_added_up_only_when_asked_for(site, mocker):
    for address in (ANN.email, BOB.email):
        site.books.admin.treasury.deposit(AccountRef("alpha", address), 7 * HOUR, TESTER)

    def whole(**params):
        found = ask(site, ADMIN, "project", project="alpha", **params)
        return found["available"]["text"], found["is_partial"], found["members"][0]["own_hours"]["text"]

    assert whole() == ("114 hours", False, "7 hours")
    mocker.patch("accounting.ledger.overview.MOST_ACCOUNTS_TO_ADD_UP", 1)
    assert [whole(), whole(everything="1")] == [
        ("100 hours", True, "7 hours"),
        ("114 hours", False, "7 hours"),
    ]


def test_the_hours_of_many_members_who_have_run_nothing_are_added_up_only_when_asked_for(site, mocker):
    fund(site.books, "tier", 0, [ANN.email, BOB.email])
    site.books.admin.allowances.add(AccountRef("tier"), 7 * HOUR, TESTER, each_member=True)
    mocker.patch("galaxy_runner.portal.oversight.MOST_MEMBERS_TO_ADD_UP", 1)
    first, whole = (ask(site, ADMIN, "project", project="tier", everything=each) for each in "01")
    assert (first["is_partial"], first["members"][0]["own_hours"]["text"]) == (True, "7 hours")
    assert (whole["is_partial"], whole["available"]["text"], whole["is_spent"]) == (False, "14 hours", False)


def test_a_change_to_an_allowance_names_its_hours_once(site):
    site.books.admin.allowances.add(AccountRef("alpha"), 7 * HOUR, TESTER, each_member=True)
    latest = changes_view(site.books, TESTER, {"project": "alpha"})["changes"][0]
    assert latest["action"].count("hours") == 1


def test_a_number_among_pasted_addresses_adds_nobody(site):
    bob = site.books.people.find(BOB.email).id
    action = {"action": "add_members", "project": "alpha", "users": [str(bob), "student@example.org"]}
    with pytest.raises(BadRequest, match="not an e-mail address"):
        act(site.books, ADMIN, f"{int(time.time())}.ticket", action)
    assert "alpha" not in projects(site, BOB)


def test_among_very_many_open_projects_ones_own_are_listed_and_the_rest_are_found(site, mocker):
    fund(site.books, "gamma", 0, [])
    site.books.admin.accounts.set_access(AccountRef("beta"), None, ANYONE, True, TESTER)
    assert (list(projects(site, ANN)), ask(site, ANN)["has_more_projects"]) == (
        ["alpha", "beta", "gamma"],
        False,
    )
    mocker.patch("galaxy_runner.portal.user_view.MOST_OPEN_PROJECTS", 2)
    assert (list(projects(site, ANN)), ask(site, ANN)["has_more_projects"]) == (["alpha"], True)
    assert [each["name"] for each in ask(site, ANN, "projects", search="mm")["found"]] == ["gamma"]
    for project, names in [("gamma", ["alpha", "gamma"]), ("nonesuch", ["alpha"]), ("a\0", ["alpha"])]:
        assert [each["name"] for each in ask(site, ANN, project=project)["projects"]] == names
    assert list(projects(site, Viewer(ANN.account, chosen_project="gamma"))) == ["alpha", "gamma"]
    assert ask(site, ANN, "price", project="gamma", hours="1")["decision"] == "submit"


def test_a_search_finds_no_project_that_is_closed_to_the_viewer(site):
    assert [each["name"] for each in ask(site, ANN, "projects")["found"]] == ["alpha"]
    assert ask(site, Viewer(account(9, "new@example.org")), "projects", search="a")["found"] == []


def test_the_members_file_names_its_period(site):
    now = time.time()
    spend(site, "old", ANN, "alpha", HOUR, Ledger(site.books.database, clock=lambda: now - 40 * DAY))
    file = ask(site, ADMIN, "members.csv", project="alpha", days="30")
    [row] = csv.DictReader(io.StringIO(file["csv"]))
    first, last = date_of(now - 29 * DAY), date_of(now)
    assert (row["first_day"], row["last_day"], row["used_credits"]) == (first, last, "0")
    assert file["file_name"] == f"compute-hours-alpha-{first}-to-{last}.csv"


def test_books_that_are_down_are_an_outage_and_not_an_empty_page(site):
    with site.books.database.transaction() as connection:
        connection.exec_driver_sql("ALTER TABLE bursar_schema_version RENAME TO bursar_away")
    for view in ("overview", "project", "members", "projects", "price", "jobs.csv"):
        with pytest.raises(Unreachable):
            ask(Site(site.config.path), ADMIN, view, project="alpha")
