"""Every administrative command can be run again, as Ansible does, and says whether it changed anything."""

import shlex
import time
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import select
from typer.main import get_group

from accounting.bank import Actor
from accounting.database import Database, metadata
from accounting.people import People
from accounting.requests import RequestKind, Terms
from accounting.tables import allowances
from galaxy_bursar.cli import app
from galaxy_runner.books import open_books
from galaxy_runner.config import load_config
from tests.accounting.conftest import empty_url, reused_postgresql_url, sqlite_template  # noqa: F401
from tests.accounting.harness import account
from tests.accounting.new_books import create_books
from tests.galaxy_bursar.cli.test_bank_commands import CONFIG, MEMBER, bursar, facts

LEAD, NEW = "lead@example.org", "new@example.org"

# In this order, each line changes something the first time.
PLAYBOOK = [
    f"project add alpha --member {MEMBER} --manager {LEAD} --description Soil",
    "project add course --open",
    "project import term.csv",
    "project disable course",
    "project enable course",
    "project group add alpha 'lab-*'",
    "project group add alpha 'lab-*' --managers",
    "project group remove alpha 'lab-*'",
    "request approve 1 --hours 2",
    "request decline 2",
    f"project member add alpha {NEW}",
    f"project manager add alpha {NEW}",
    "project cap alpha --hours 50 --every month",
    f"project cap alpha -u {NEW} --hours 5",
    f"project cap alpha -u {NEW} --hours 5 --delegate",
    "project cap alpha --remove",
    f"user confirm {NEW}",
    "deposit -p alpha --hours 100 --key grant",
    f"user default-project {MEMBER} alpha",
    f"user default-project {MEMBER}",
    f"deposit -p alpha -u {NEW} --hours 5 --credit-limit 1 --key own",
    "deposit -p course --hours 10 --each-member --every month",
    "deposit -p alpha --hours 50 --each-member --key term",
    f"deposit -p alpha -u {MEMBER} --hours 5 --every quarter",
    "allowance change 3 --hours 8 --end 2999-12-31",
    "allowance end 1",
    "withdraw -p alpha --hours 1 --key back",
    "transfer --from alpha --to course --hours 1 --key gift",
    "account add faculty",
    "account allow faculty -p alpha",
    f"account exclude faculty -u {NEW}",
    f"account unset faculty -u {NEW}",
    "account allow faculty -m cluster",
    "account unset faculty -m cluster",
    "account credit-limit faculty --hours 10",
    f"reserve workshop -p alpha -u {MEMBER} --cpus 2 --seconds 3600",
    "charge workshop --seconds 1800",
    "charge workshop --seconds 2400 --correct",
    "refund workshop --hours 0.5 --key half",
    "refund workshop",
    f"reserve cancelled -p alpha -u {MEMBER} --cpus 2 --seconds 3600",
    "release cancelled",
    f"project manager remove alpha {NEW}",
    f"project member remove alpha {NEW}",
    f"user disable {MEMBER}",
    f"user enable {MEMBER}",
    f"user rebind {MEMBER} --galaxy-id 9",
    f"user rebind {MEMBER}",
    "user rebind --all",
    f"user erase {NEW}",
]


@pytest.fixture
def books(empty_url, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BURSAR_CONFIG", raising=False)
    Path("bursar.yml").write_text(f"{CONFIG}database: {empty_url}\n")
    Path("term.csv").write_text(f"project,member,hours,start,end\ngamma,{LEAD},10,,\n")
    with closing(Database(empty_url)) as database:
        create_books(database)
        for number, address in enumerate((MEMBER, LEAD), start=1):
            People(database).identify(account(number, address))
        yield database


def everything(database):
    """But for when an address was last named, which only guards against one that has changed hands."""
    with database.reading() as connection:
        return {
            name: set(connection.execute(select(*(each for each in table.c if each.name != "named_at"))))
            for name, table in metadata.tables.items()
        }


def changing_commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from changing_commands(command, (*path, name))
        elif any(parameter.name == "reason" for parameter in command.params):
            yield [*path, name]


def test_the_playbook_has_every_command_that_takes_a_reason():
    lines = [shlex.split(line) for line in PLAYBOOK]
    commands = list(changing_commands(get_group(app)))
    assert ["deposit"] in commands
    assert [each for each in commands if not any(line[: len(each)] == each for line in lines)] == []


def test_a_repeated_command_succeeds_writes_nothing_and_says_so(books):
    desk = open_books(load_config(Path("bursar.yml")), books).admin.requests
    for name in ("granted", "declined"):
        desk.ask(RequestKind.PROJECT, Terms(name), Actor.user(People(books).get(LEAD).id, "Soil"))
    for line in PLAYBOOK:
        before = everything(books)
        first = facts(line)
        after = everything(books)
        assert (first["changed"], after != before) == (True, True), line
        again = facts(line)
        assert again["changed"] is False, line
        assert "nothing changed" in again["message"] or "Nothing was changed" in again["message"], line
        assert everything(books) == after, line
    assert facts("audit")["ok"]


def test_removing_what_never_was_changes_nothing_and_names_it(books):
    bursar(f"project add alpha --member {MEMBER}")
    before = everything(books)
    for line in ("project member remove alpha", "project manager remove alpha", "user erase"):
        assert f"{NEW}; nothing changed" in bursar(f"{line} {NEW}")
    assert "no such rule; nothing changed" in bursar(f"account unset alpha -u {NEW}")
    assert everything(books) == before
    mixed = facts(f"project member remove alpha {NEW} {MEMBER}")
    assert (mixed["changed"], mixed["removed"]) == (True, [MEMBER])
    assert mixed["message"].endswith(f"Not among the members of alpha: {NEW}.")


def test_a_real_conflict_is_an_error_and_changes_nothing(books):
    bursar(f"project add alpha --member {MEMBER} --description Soil")
    bursar("account add faculty")
    bursar("deposit -p alpha --hours 100 --key grant")
    before = everything(books)
    for line, words in {
        "project add alpha --description Rocks": "another description",
        "project add alpha --open": "not open to all",
        f"project add alpha --member {NEW}": "`bursar project member add`",
        f"project add alpha --manager {MEMBER}": "`bursar project manager add`",
        "project add Alpha": "already a project alpha",
        "project add faculty": "already an account",
        "account add alpha": "already a project",
        "deposit -p alpha --hours 101 --key grant": "grant",
        f"project member remove nope {MEMBER}": "no project",
    }.items():
        assert words in bursar(line, status=1), line
    assert everything(books) == before


def test_a_dry_run_changes_nothing_and_says_whether_a_real_one_would(books):
    def trial():
        found = facts("project import term.csv --dry-run")
        return found["changed"], found["would_change"]

    assert trial() == (False, True)
    bursar("project import term.csv")
    assert trial() == (False, False)


def test_confirming_again_counts_once_a_later_account_shows_the_address(books):
    bursar(f"project add alpha --member {NEW}")
    assert [facts(f"user confirm {NEW}")["changed"] for _ in range(2)] == [True, False]
    People(books).identify(account(7, NEW, since=time.time()))
    assert [facts(f"user confirm {NEW}")["changed"] for _ in range(2)] == [True, False]


def test_setting_up_says_whether_there_was_anything_to_do(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BURSAR_CONFIG", raising=False)
    assert [facts("init")["changed"] for _ in range(2)] == [True, False]
    assert "nothing changed" in bursar("init")
    assert facts("database claim")["changed"] is False
    assert facts("database backup copy.sqlite")["changed"] is True


@pytest.mark.parametrize("whom", ["", "--each-member"])
def test_a_renewal_can_still_be_repeated_once_its_last_day_has_passed(books, whom):
    bursar(f"project add alpha --member {MEMBER}")
    line = f"deposit -p alpha --hours 10 --every month {whom} --end 2999-12-31"
    bursar(line)
    with books.transaction() as connection:
        connection.execute(allowances.update().values(ends_at=1_609_459_200))  # 2021-01-01
    before = everything(books)
    assert facts(line.replace("2999", "2020"))["changed"] is False
    assert "has passed" in bursar(line.replace("2999", "2021"), status=2)
    assert everything(books) == before
