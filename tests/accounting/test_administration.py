"""Every administrative change: who may make it, and what is recorded of it."""

import inspect
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import reduce
from typing import Any, NamedTuple

import pytest
from sqlalchemy import Engine, event, select, text, true

from accounting.administration import AccountRef
from accounting.administration.roster import RosterOptions
from accounting.administration.spreadsheet import SHARED, ListedHours, ListedProject, Purpose, Sheet
from accounting.allocations import ALWAYS, Period
from accounting.bank import RECONCILING, Actor, NotAuthorized
from accounting.changes import read_changes
from accounting.database import Database, metadata
from accounting.groups import GroupRule
from accounting.ledger.accounts import resolve
from accounting.ledger.posting import lock_accounts
from accounting.people import People
from accounting.tables import ANYONE, operations
from tests.accounting.harness import ADMIN, START, account, run

ALPHA, BETA = AccountRef("alpha"), AccountRef("beta")
# In the order in which the fixture makes them.
MANAGER, MEMBER, INVITED, OTHER_MANAGER, DISABLED_MANAGER, OUTSIDER = range(2, 8)
SHEET = Sheet(
    [ListedProject("gamma", 2, "", {"new@example.org": True}, {Purpose(SHARED, ALWAYS): ListedHours(2, 70)})],
    [],
)
NEW_PROJECT = ("project added", None, {"active": True, "open": False})


def role(action, before, after):
    return action, {"role": before}, {"role": after}


def funds(action, before, after, limit=0):
    return action, {"amount": before, "credit_limit": 0}, {"amount": after, "credit_limit": limit}


def booking(state, held, charged=0, refunded=0):
    return {"state": state, "held": held, "charged": charged, "refunded": refunded}


def terms(number, credits):
    return {"allowance": number, "credits": credits, "end": None}


def flag(action, name, before, after):
    return action, {name: before}, {name: after}


class Case(NamedTuple):
    method: str
    arguments: dict[str, Any]
    # Each is an action, with the values before and after.
    records: list[tuple[str, Any, Any]]
    is_a_managers: bool = False

    def make(self, site, actor):
        reduce(getattr, self.method.split("."), site.admin)(actor=actor, **self.arguments)


CASES = [
    Case(
        "projects.add",
        {"name": "gamma", "members": [MEMBER]},
        [NEW_PROJECT, role("member added", None, "member")],
    ),
    Case(
        "projects.add_defaults",
        {"project": "default", "anonymous_project": "guests"},
        [("project added, open to all", None, {"active": True, "open": True}), NEW_PROJECT],
    ),
    Case(
        "projects.set_active",
        {"name": "alpha", "active": False},
        [flag("project disabled", "active", True, False)],
    ),
    Case(
        "projects.add_members",
        {"name": "alpha", "whom": ["new@example.org"]},
        [role("member added", None, "member")],
        True,
    ),
    Case(
        "projects.add_members",
        {"name": "alpha", "whom": [MEMBER], "manager": True},
        [role("manager added", "member", "manager")],
    ),
    Case(
        "projects.remove_members",
        {"name": "alpha", "whom": [MEMBER]},
        [role("member removed", "member", None)],
        True,
    ),
    Case(
        "projects.remove_members",
        {"name": "alpha", "whom": [MEMBER, DISABLED_MANAGER]},
        [role("member removed", "member", None), role("member removed", "manager", None)],
    ),
    Case(
        "projects.remove_managers",
        {"name": "alpha", "whom": [MANAGER]},
        [role("manager removed", "manager", "member")],
    ),
    Case(
        "groups.add",
        {"rules": [GroupRule("alpha", "group", "lab-*", manager=True)]},
        [role("takes managers from group lab-*", None, "manager")],
    ),
    Case(
        "groups.remove",
        {"rules": [GroupRule("beta", "role", "staff")]},
        [role("takes nobody from role staff", "member", None)],
    ),
    Case("accounts.add", {"name": "spare"}, [("account added", None, {"name": "spare"})]),
    Case(
        "accounts.set_access",
        {"account": ALPHA, "project": "alpha", "who": ANYONE, "allowed": True},
        [flag("allowed anyone in alpha", "allowed", None, True)],
    ),
    Case(
        "accounts.set_machine",
        {"account": ALPHA, "machine": "gpu", "allowed": False},
        [flag("excluded machine gpu", "allowed", None, False)],
    ),
    Case("treasury.deposit", {"account": ALPHA, "credits": 5}, [funds("deposit", 900, 905)]),
    Case(
        "treasury.set_credit_limit",
        {"account": ALPHA, "credits": 5},
        [funds("credit limit", 900, 900, limit=5)],
    ),
    Case(
        "allowances.add",
        {"account": ALPHA, "credits": 1800, "each_member": True},
        [("allowance 2 added: 0.50 hours for each member", None, terms(2, 1800))],
    ),
    Case(
        "allowances.change",
        {"allowance_id": 1, "credits": 7200},
        [("allowance 1 changed: 2.00 hours for each member", terms(1, 3600), terms(1, 7200))],
    ),
    Case(
        "allowances.end",
        {"allowance_id": 1},
        [("allowance 1 ended: 1.00 hours for each member", terms(1, 3600), None)],
    ),
    Case(
        "caps.set",
        {"project": "alpha", "who": MEMBER, "credits": 5, "every": None, "delegated": True},
        [("cap set", None, {"credits": 5, "every": None, "fixed": False})],
        True,
    ),
    Case(
        "caps.remove",
        {"project": "alpha", "who": None},
        [("cap removed", {"credits": 500, "every": None, "fixed": False}, None)],
        True,
    ),
    Case("treasury.withdraw", {"account": ALPHA, "credits": 5}, [funds("withdrawal", 900, 895)]),
    Case(
        "treasury.transfer",
        {"source": ALPHA, "target": BETA, "credits": 5},
        [funds("transfer", 900, 895), funds("transfer", 0, 5)],
    ),
    Case(
        "bookings.reserve",
        {"key": "new", "project": "alpha", "who": MEMBER, "run": run(5)},
        [("hold new", None, booking("held", 5))],
    ),
    Case(
        "bookings.charge",
        {"key": "held", "seconds": 5},
        [("charge held", booking("held", 50), booking("charged", 50, 5))],
    ),
    Case(
        "bookings.charge",
        {"key": "spent", "seconds": 5, "correct": True},
        [("correction spent", booking("charged", 100, 100), booking("charged", 100, 5))],
    ),
    Case(
        "bookings.release", {"key": "held"}, [("release held", booking("held", 50), booking("released", 50))]
    ),
    Case(
        "bookings.refund",
        {"key": "spent", "credits": 5},
        [("refund spent", booking("charged", 100, 100), booking("charged", 100, 100, 5))],
    ),
    Case(
        "bookings.waive",
        {"key": "spent"},
        [("refund spent", booking("charged", 100, 100), booking("charged", 100, 100, 100))],
    ),
    Case(
        "users.confirm",
        {"whom": [INVITED], "project": "alpha"},
        [flag("confirmed", "verified", False, True)],
        True,
    ),
    # This address is to manage beta.
    Case(
        "users.confirm",
        {"whom": [OTHER_MANAGER], "project": "alpha"},
        [flag("confirmed", "verified", False, True)],
    ),
    Case(
        "users.set_default_project",
        {"who": MEMBER, "project": "alpha"},
        [flag("default project set to alpha", "default_project", None, "alpha")],
    ),
    Case("users.set_active", {"who": MEMBER, "active": False}, [flag("disabled", "active", True, False)]),
    Case(
        "users.rebind",
        {"who": MEMBER, "galaxy_user_id": 99},
        [("rebound", {"galaxy_user_id": 20, "verified": False}, {"galaxy_user_id": 99, "verified": True})],
    ),
    Case("users.unbind_all", {}, [flag("all users unbound", "bound_users", 1, 0)]),
    Case(
        "users.erase",
        {"who": MEMBER},
        [
            role("member removed", "member", None),
            ("erased", {"active": True, "erased": False}, {"active": False, "erased": True}),
        ],
    ),
    Case(
        "roster.load",
        {"sheet": SHEET, "options": RosterOptions()},
        [NEW_PROJECT, role("manager added", None, "manager"), funds("deposit", 0, 70)],
    ),
]
WITHOUT_AUTHORITY = {
    "a name alone": Actor("root"),
    "a member": Actor.user(MEMBER),
    "an outsider": Actor.user(OUTSIDER),
    "another project's manager": Actor.user(OTHER_MANAGER),
    "a disabled manager": Actor.user(DISABLED_MANAGER),
}


def each_of(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.method)


@pytest.fixture
def site(site):
    for name in ("manager", "member", "invited", "other", "disabled", "outsider"):
        site.people.invite(f"{name}@example.org")
    site.people.identify(account(20, "member@example.org"))
    site.admin.projects.add("alpha", ADMIN, members=[MEMBER, INVITED], managers=[MANAGER, DISABLED_MANAGER])
    site.admin.projects.add("beta", ADMIN, managers=[OTHER_MANAGER])
    site.admin.groups.add([GroupRule("beta", "role", "staff")], ADMIN)
    site.admin.users.set_active(DISABLED_MANAGER, False, ADMIN)
    site.admin.allowances.add(BETA, 3600, ADMIN, each_member=True)
    site.admin.caps.set("alpha", None, 500, None, ADMIN, delegated=True)
    site.deposit("alpha", 1000)
    site.spend("spent", site.payer(), 100)
    site.bank.hold("held", site.payer(), run(50))
    site.clock.now += 60
    return site


def contents(site):
    with site.database.reading() as connection:
        return {table.name: set(connection.execute(select(table))) for table in metadata.sorted_tables}


def new_records(site):
    with site.database.reading() as connection:
        return [change for change in read_changes(connection, true()) if change.at > START]


def test_the_table_has_every_change(site):
    changes = {
        f"{part}.{name}"
        for part, service in vars(site.admin).items()
        for name, method in inspect.getmembers(service, inspect.ismethod)
        if not name.startswith("_") and "actor" in inspect.signature(method).parameters
    }
    # Requests, which others than managers make too, have their own tests.
    assert {each for each in changes if not each.startswith("requests.")} == {case.method for case in CASES}


@each_of(CASES)
def test_a_change_is_refused_without_authority_and_leaves_no_trace(site, case):
    actors = WITHOUT_AUTHORITY | ({} if case.is_a_managers else {"the manager": Actor.user(MANAGER)})
    before = contents(site)
    for who, actor in actors.items():
        with pytest.raises(NotAuthorized, match="site administrator"):
            case.make(site, actor)
        assert contents(site) == before, who


@each_of(CASES)
def test_a_change_records_who_when_why_before_and_after(site, case):
    case.make(site, Actor.administrator("ada", "ticket 7"))
    found = new_records(site)
    assert [(each.action, each.before, each.after) for each in found] == case.records
    assert {(each.actor, each.at, each.reason) for each in found} == {("ada", START + 60, "ticket 7")}


@each_of(CASES)
def test_a_change_that_cannot_be_recorded_is_not_made(site, case):
    def fail(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO bursar_changes"):
            raise OSError("The disk is full.")

    before = contents(site)
    event.listen(Engine, "before_cursor_execute", fail)
    try:
        with pytest.raises(OSError, match="disk is full"):
            case.make(site, ADMIN)
    finally:
        event.remove(Engine, "before_cursor_execute", fail)
    assert contents(site) == before


@each_of([case for case in CASES if case.is_a_managers])
def test_a_manager_acts_under_their_own_number_and_only_while_the_project_is_enabled(site, case):
    site.disable_project("alpha")
    with pytest.raises(NotAuthorized):
        case.make(site, Actor.user(MANAGER))
    site.admin.projects.set_active("alpha", True, ADMIN)
    case.make(site, Actor.user(MANAGER))
    by_them = [each for each in new_records(site) if each.actor == f"user {MANAGER}"]
    assert [(each.action, each.before, each.after) for each in by_them] == (
        # Their word verifies no address.
        [("confirmed", {}, {})] if case.method == "users.confirm" else case.records
    )


def test_a_refusal_does_not_tell_whether_a_project_exists(site):
    def refusal(project):
        with pytest.raises(NotAuthorized) as raised:
            site.admin.projects.add_members(project, ["member@example.org"], Actor.user(MANAGER))
        return str(raised.value)

    assert refusal("beta") == refusal("nowhere")


def test_an_entry_by_hand_is_recorded_even_with_a_repairs_reason(site):
    released = site.admin.bookings.release("held", Actor.administrator("ada", f"{RECONCILING}stuck"))
    assert [each.action for each in new_records(site)] == ["release held"]
    assert site.bank.settled_by_hand(released).name == "ada"


@pytest.mark.parametrize("who", [OUTSIDER, str(OUTSIDER), 999])
def test_a_manager_cannot_learn_addresses_by_adding_numbers(site, who):
    before = contents(site)
    with pytest.raises(NotAuthorized, match="by number"):
        site.admin.projects.add_members("alpha", ["new@example.org", who], Actor.user(MANAGER))
    assert contents(site) == before


def test_adding_a_member_again_does_not_reopen_an_account_that_was_closed_to_them(site):
    personal = AccountRef("alpha", MEMBER)
    site.admin.treasury.deposit(personal, 5, ADMIN)
    site.admin.accounts.set_access(personal, "alpha", MEMBER, None, ADMIN)
    site.admin.projects.add_members("alpha", ["member@example.org"], Actor.user(MANAGER))
    assert site.admin.accounts.get(personal).grants == []


@pytest.mark.parametrize(
    ("stored", "method", "arguments"),
    [
        ('["deposit", "alpha", 5, [0, 253402300800], null]', "deposit", {"account": ALPHA}),
        (
            '["deposit", "alpha/user-3", 5, [1, 2], 7]',
            "deposit",
            {"account": AccountRef("alpha", "member@example.org"), "period": Period(1, 2), "credit_limit": 7},
        ),
        ('["withdrawal", "alpha", 5, null]', "withdraw", {"account": ALPHA}),
        ('["withdrawal", "alpha", 5, [1, 2]]', "withdraw", {"account": ALPHA, "period": Period(1, 2)}),
        ('["transfer", ["alpha", "beta"], 5, null]', "transfer", {"source": ALPHA, "target": BETA}),
    ],
)
def test_a_key_as_release_0_1_0_stored_it_is_a_repeat(site, stored, method, arguments):
    site.admin.treasury.deposit(AccountRef("alpha", MEMBER), 1, ADMIN)
    with site.database.transaction() as connection:
        connection.execute(operations.insert().values(key="old", request=stored))
    entries = contents(site)["bursar_journal"]
    assert getattr(site.admin.treasury, method)(credits=5, actor=ADMIN, key="old", **arguments).is_repeat
    assert contents(site)["bursar_journal"] == entries


@pytest.mark.parametrize("empty_url", [pytest.param("postgresql", marks=pytest.mark.service)], indirect=True)
def test_a_deposit_that_waits_for_its_account_keeps_no_newcomer_waiting(site, empty_url):
    other = Database(empty_url)
    is_waiting = text("SELECT count(*) FROM pg_locks WHERE NOT granted")
    with closing(other), ThreadPoolExecutor() as pool, site.database.transaction() as handler:
        lock_accounts(handler, [resolve(handler, ALPHA)])
        deposit = pool.submit(site.deposit, "alpha", 5)
        while not (handler.scalar(is_waiting) or deposit.done()):
            time.sleep(0.01)
        assert People(other).identify(account(21, "newcomer@example.org")).galaxy_user_id == 21
        assert not deposit.done()
    deposit.result()
