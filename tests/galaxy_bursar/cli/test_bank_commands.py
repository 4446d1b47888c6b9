"""The bank's commands, as an operator types them."""

import csv
import io
import json
import re
import shlex
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError
from typer.testing import CliRunner

from accounting.administration import Administration
from accounting.bank import Actor
from accounting.database import Database
from accounting.ledger import AccountRef, Ledger, Period
from accounting.people import People
from galaxy_bursar.cli import app
from galaxy_runner.attempts.attempt import Attempt, Billing
from galaxy_runner.attempts.states import State, Transition
from galaxy_runner.attempts.store import AttemptStore
from tests.accounting.harness import account
from tests.accounting.new_books import create_books

MEMBER = "member@example.org"
CONFIG = "defaults: {time: 1h, project: starters}\nbank: {starter_hours: 2}\nrates: {gpu: 10}\n"


def bursar(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def facts(line, status=0):
    return json.loads(bursar(f"{line} --json", status))


def available_hours(options="-p alpha"):
    return facts(f"balance {options}")["available"] / 3600


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    """Project alpha, with one member and 100 hours."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BURSAR_CONFIG", raising=False)
    monkeypatch.setenv("SUDO_USER", "operator")
    (tmp_path / "bursar.yml").write_text(CONFIG)
    with closing(Database(f"sqlite:///{tmp_path}/bursar.sqlite")) as database:
        create_books(database)
        bursar(f"project add alpha --member {MEMBER}")
        bursar("deposit -p alpha --hours 100 --reason grant")
        yield database


def test_balance_and_refusal_give_the_same_figure():
    bursar(f"reserve spent -p alpha -u {MEMBER} --cpus 30 --seconds 3600")
    bursar("charge spent --cpus 30 --seconds 3600")
    bursar(f"reserve held -p alpha -u {MEMBER} --cpus 50 --seconds 3600")
    balance = facts(f"balance -p alpha -u {MEMBER.upper()}")
    assert [balance[name] / 3600 for name in ("amount", "reserved", "available")] == [70, 50, 20]
    assert bursar("balance -p alpha").split()[-1] == "20.00"
    refusal = facts(f"reserve job -p alpha -u {MEMBER} --cpus 21 --seconds 3600", status=1)
    assert (refusal["error"], refusal["available"]) == ("insufficient_funds", balance["available"])
    assert "20.00 hours" in refusal["message"]


@pytest.mark.parametrize(
    ("line", "hours_left"),
    [
        ("deposit -p alpha --hours 1", 91),
        ("withdraw -p alpha --hours 1", 89),
        ("transfer --from alpha --to beta --hours 1", 89),
        ("refund job --hours 1", 91),
    ],
)
def test_an_entry_whose_commit_gets_no_answer_can_be_repeated(monkeypatch, line, hours_left):
    def commit_unconfirmed(connection, commit=Connection.commit):
        commit(connection)
        raise OperationalError("COMMIT", None, Exception("server closed the connection unexpectedly"))

    bursar("project add beta")
    bursar(f"reserve job -p alpha -u {MEMBER} --cpus 10 --seconds 3600")
    bursar("charge job --seconds 3600")
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "commit", commit_unconfirmed)
        advice = re.search("`(--key .*)`", bursar(line, status=3))[1]
    assert "nothing changed" in bursar(f"{line} {advice}")
    assert available_hours() == hours_left


def test_an_allocation_from_another_time_zone_is_named_by_the_days_shown(database):
    treasury = Administration(database, Ledger(database)).treasury
    # 2091 in New York, as Gold would have it there.
    period = Period(3_818_466_000, 3_850_002_000)
    treasury.deposit(AccountRef("alpha"), 7200, Actor.administrator("gold"), period, credit_limit=3600)
    shown = facts("account show alpha")["allocations"][0]
    dates = f"--start {shown['start']} --end {shown['end']}"
    bursar(f"withdraw -p alpha --hours 1 {dates}")
    assert "today come to 0.00" in bursar(f"account credit-limit alpha --hours 5 {dates}")
    assert facts("account show alpha")["allocations"][:-1] == [
        shown | {"amount": 3600, "credit_limit": 18000}
    ]


def test_a_small_charge_is_not_shown_as_minus_zero_hours():
    bursar(f"reserve job -p alpha -u {MEMBER} --cpus 1 --seconds 10")
    bursar("charge job --cpus 1 --seconds 8")
    assert "-0.00" not in bursar("statement -p alpha")


def test_a_charge_keeps_the_holds_other_resources_and_can_be_corrected():
    assert facts(f"reserve job -p alpha -u {MEMBER} --cpus 2 --gpus 1 --seconds 100")["held"] == 1200
    assert [hold["key"] for hold in facts("holds -p alpha")["holds"]] == ["job"]
    for _ in range(2):
        assert facts("charge job --cpus 1 --seconds 10")["charged"] == 110
    assert "already charged" in bursar("charge job --seconds 11", status=1)
    assert facts("charge job --gpus 0 --seconds 10 --correct")["charged"] == 20
    assert facts("holds")["holds"] == []


def test_release_and_refund_can_be_repeated():
    for key in ("dropped", "job"):
        bursar(f"reserve {key} -p alpha -u {MEMBER} --cpus 10 --seconds 3600")
    bursar("charge job --seconds 3600")
    for _ in range(2):
        assert facts("release dropped")["state"] == "released"
        assert facts("refund job --hours 4 --key ticket-1")["refunded"] == 4 * 3600
    assert facts("usage -p alpha")["used"] == 6 * 3600
    assert "6.00 hours" in bursar("refund job")
    assert "nothing changed" in bursar("refund job")
    assert available_hours() == 100


def test_a_charge_corrected_back_to_an_earlier_amount_can_be_refunded_again():
    bursar(f"reserve job -p alpha -u {MEMBER} --cpus 1 --seconds 200")
    for line in ("charge job --seconds 200", "refund job", "charge job --seconds 50 --correct"):
        bursar(line)
    bursar("charge job --seconds 200 --correct")
    assert facts("refund job")["refunded"] == 200
    assert available_hours() == 100


def test_hours_given_to_an_unknown_address_say_so():
    assert "new to the bank" not in bursar(f"deposit -p alpha -u {MEMBER} --hours 1")
    assert "membr@example.org is new" in bursar("deposit -p alpha -u membr@example.org --hours 1")
    assert "b@example.org is new" in bursar(
        "transfer --from alpha --to alpha --to-user b@example.org --hours 1"
    )


def test_erasing_takes_the_address_out_of_attempts_and_descriptions(database):
    bursar(f"project add beta --description 'Led by {MEMBER.title()}. Ask a{MEMBER}'")
    spec = f"--mail-user={MEMBER} -J{MEMBER} --comment=earlier@example.org"
    store = AttemptStore(database)
    attempt = Attempt("job", 1, State.ENDED, Billing.CHARGED, "main", 0, "/", 0, user_id=2, native_spec=spec)
    request = {"native_spec": spec, "form": {"project": [MEMBER.upper()]}}
    store.move(store.add(replace(attempt, request=request)), Transition.SETTLE)
    bursar(f"user erase {MEMBER}")
    erased = store.get(attempt.key)
    assert "example.org" not in repr(erased).lower()
    assert erased.native_spec == "--mail-user={0} -J{0} --comment={0}".format("user-2@erased.invalid")
    assert facts("project show beta")["description"] == f"Led by user 2. Ask a{MEMBER}"


def test_keys_make_deposits_withdrawals_and_transfers_repeatable():
    bursar("project add beta")
    for repeated in (False, True):
        assert facts("deposit -p alpha --hours 0.5 --key in")["repeated"] is repeated
        bursar("withdraw -p alpha --credits 1800 --key out")
        bursar("transfer --from alpha --to beta --hours 30 --key over")
    assert (available_hours(), available_hours("-p beta"), available_hours("")) == (70, 30, 100)
    assert "other values" in bursar("deposit -p alpha --hours 2 --key in", status=1)


def test_the_end_day_is_included_and_other_periods_do_not_count():
    assert "expired" in bursar("deposit -p alpha --hours 5 --start 2020-01-01 --end 2020-01-01")
    assert "from 2999-01-01" in bursar("deposit -p alpha --hours 7 --start 2999-01-01")
    assert available_hours() == 100
    first = facts("account show alpha")["allocations"][0]
    assert (first["start"], first["end"], first["amount"]) == ("2020-01-01", "2020-01-01", 5 * 3600)
    assert facts("statement -p alpha --end 2020-12-31") == {"opening": 0, "closing": 0, "lines": []}


def test_a_statement_says_who_when_and_why():
    [line] = facts("statement -p alpha")["lines"]
    assert (line["kind"], line["credits"], line["actor"], line["reason"]) == (
        "deposit",
        360000,
        "operator",
        "grant",
    )
    assert line["at"].endswith("Z")
    assert bursar("statement").splitlines()[2].split()[3:6] == ["360,000", "100.00", "100.00"]


def test_peoples_text_stays_text():
    bursar("withdraw -p alpha --hours 1 --reason '=HYPERLINK(1) [red]x[/bold] \x1b[2J'")
    assert "=HYPERLINK(1) [red]x[/bold]  [2J" in bursar("statement")
    row = list(csv.DictReader(io.StringIO(bursar("statement --csv"))))[-1]
    assert (row["credits"], row["reason"][:11]) == ("-3600", "'=HYPERLINK")


def test_members_and_managers():
    bursar("project manager add alpha lead@example.org --reason elected")
    bursar(f"project member remove alpha {MEMBER}")
    shown = facts("project show alpha")
    assert [(each["user"], each["manager"]) for each in shown["members"]] == [("lead@example.org", True)]
    assert shown["history"][2]["reason"] == "elected"
    denied = facts(f"balance -p alpha -u {MEMBER}")
    assert denied["available"] == 0
    assert "not a member" in denied["message"]

    bursar("project manager remove alpha lead@example.org")
    bursar(f"project member add alpha {MEMBER}")
    bursar("project disable alpha")
    assert facts("project list")["projects"] == [
        {"name": "alpha", "active": False, "open": False, "members": 2, "description": ""}
    ]
    bursar("project add course --open")
    assert [project["open"] for project in facts("project list")["projects"]] == [False, True]
    bursar("account unset course -p course --anyone")
    assert facts("project show course")["open"] is False
    assert (
        facts(f"reserve job -p alpha -u {MEMBER} --cpus 1 --seconds 1", status=1)["error"]
        == "inactive_project"
    )
    bursar("project enable alpha")
    assert available_hours(f"-p alpha -u {MEMBER}") == 100


def test_accounts_exclusions_machines_and_credit_limits():
    mine = f"-p alpha -u {MEMBER}"
    steps = [
        (f"deposit {mine} --hours 5", 105),
        ("account add pool", 105),
        ("deposit -a pool --hours 20", 105),
        ("account allow pool -p '*'", 125),
        ("account exclude pool -p alpha", 105),
        ("account unset pool -p alpha", 125),
        (f"account exclude alpha -u {MEMBER}", 25),
        ("account credit-limit pool --hours 3", 28),
        ("account allow pool -m elsewhere", 5),
    ]
    for line, expected in steps:
        bursar(line)
        assert available_hours(mine) == expected, line
    assert available_hours(f"{mine} -m elsewhere") == 28


def test_a_newcomer_is_created_only_by_a_hold_in_a_project_open_to_them():
    assert available_hours("-u new@example.org") == 2
    bursar("reserve job -p alpha -u new@example.org --cpus 1 --seconds 1", status=1)
    assert len(facts("user list")["users"]) == 2
    bursar("reserve job -p starters -u new@example.org --cpus 1 --seconds 3600")
    assert facts("user show new@example.org")["projects"] == [{"name": "starters", "available": 3600}]


def test_a_user_is_disabled_rebound_and_erased(database):
    user = People(database).identify(account(7, MEMBER))
    assert facts(f"user default-project {MEMBER} alpha")["default_project"] == "alpha"
    bursar(f"user disable {MEMBER}")
    assert (
        facts(f"reserve job -p alpha -u {MEMBER} --cpus 1 --seconds 9", status=1)["error"] == "disabled_user"
    )
    bursar(f"user enable {user.id}")
    bursar(f"reserve job -p alpha -u {MEMBER} --cpus 1 --seconds 9")
    assert facts(f"user rebind {MEMBER}")["galaxy_user_id"] is None
    assert facts(f"user rebind {MEMBER} --galaxy-id 9")["galaxy_user_id"] == 9
    assert facts("user rebind --all")["unbound"] == 1
    bursar(f"user erase {MEMBER}")
    bursar("charge job --seconds 9")
    assert [(row["user"], row["used"]) for row in facts("usage")["usage"]] == [(f"user {user.id}", 9)]
    assert facts("audit")["ok"]


def test_tables_show_what_json_does():
    bursar(f"reserve job -p alpha -u {MEMBER} --cpus 1 --seconds 3600")
    assert "1.00" in bursar("holds")
    assert f"job,alpha,{MEMBER}" in bursar("holds --csv")
    bursar("charge job --seconds 1800")
    for line in ("usage", "usage --csv", "user list", "user list --csv", "project show alpha", "statement"):
        assert MEMBER in bursar(line), line
    for line in (f"user show {MEMBER}", "account show alpha"):
        assert "99.50" in bursar(line), line


def test_audit_exits_1_on_tampering(database):
    assert "add up" in bursar("audit")
    with database.transaction() as connection:
        connection.exec_driver_sql("UPDATE bursar_allocations SET amount = 1")
    assert "the journal gives 360000" in bursar("audit", status=1)


def test_each_mistake_gets_one_line_and_changes_nothing():
    mistakes = [
        *(
            (f"deposit -p alpha --hours={bad}", 2, "--hours")
            for bad in ("-1", "0", "nan", "inf", "1e999999", "x")
        ),
        ("deposit -p alpha", 2, "--hours"),
        ("deposit -p alpha --hours 1 --credits 1", 2, "once"),
        ("deposit --hours 1", 2, "project"),
        ("deposit -p alpha --hours 1 --start 2030-02-01 --end 2030-01-31", 2, "before --start"),
        ("deposit -p alpha --hours 1 --end 03/04/2030", 2, "YYYY-MM-DD"),
        ("deposit -p alpha --hours 1 --key 'a b'", 2, "key"),
        ("deposit -p alpha -u nobody --hours 1", 2, "e-mail"),
        ("deposit -p alpha -u anonymous --hours 1", 2, "Anonymous"),
        ("deposit -p nope -u new@example.org --hours 1", 1, "no project 'nope'"),
        ("withdraw -p alpha --hours 101", 1, "only 100.00 hours"),
        ("transfer --from alpha --to alpha --hours 1", 2, "two different"),
        ("transfer --from alpha --hours 1", 2, "--to PROJECT"),
        ("project add 'a --qos=high' --member new@example.org", 2, "letters"),
        ("project add Alpha", 1, "already"),
        ("project add beta --member new@example.org --member oops", 2, "e-mail"),
        (f"reserve job -p alpha -u {MEMBER} --cpus {10**30} --seconds 1", 2, "more than"),
        ("charge nope --cpus 1 --seconds 1", 1, "nope"),
        ("account allow alpha", 2, "--machine"),
        ("account unset nope -m nope", 1, "no account"),
        ("user show new@example.org", 1, "Nobody"),
        ("user show 99", 1, "no user 99"),
        *((f"{name} -p nope", 1, "no project") for name in ("balance", "statement", "usage", "holds")),
    ]
    for line, status, words in mistakes:
        [message] = bursar(line, status).splitlines()
        assert words in message, line
    assert (facts("audit")["entries"], len(facts("user list")["users"])) == (1, 2)


def test_the_configuration_is_found_before_or_after_the_command(tmp_path, monkeypatch):
    (tmp_path / "bursar.yml").rename(tmp_path / "site.yml")
    assert "bursar.yml" in bursar("project list", status=2)
    monkeypatch.setenv("BURSAR_CONFIG", "site.yml")
    assert "alpha" in bursar("project list")
    monkeypatch.setenv("BURSAR_CONFIG", "absent.yml")
    for line in (
        "--config site.yml project list",
        "project --config site.yml list",
        "project list --config site.yml",
    ):
        assert "alpha" in bursar(line)


def test_a_database_that_is_not_set_up_exits_3(tmp_path):
    (tmp_path / "bursar.yml").write_text(f"{CONFIG}database: other.sqlite\n")
    assert "bursar init" in facts("balance", status=3)["message"]
    assert not (tmp_path / "other.sqlite").exists()


def test_help_loads_nothing_heavy():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "from galaxy_bursar.cli import main; main()",
        "--help",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "deposit" in result.stdout
    assert not imported & {"sqlalchemy", "pydantic", "alembic", "galaxy"}


@pytest.mark.parametrize("qos", ["High", "high"])
def test_a_qos_has_its_rate_as_the_settings_spell_it_and_as_slurm_does(tmp_path, qos):
    (tmp_path / "bursar.yml").write_text(CONFIG.replace("gpu: 10", "qos: {High: 2}"))
    bursar(f"reserve job -p alpha -u {MEMBER} --cpus 1 --seconds 3600 --qos {qos}")
    assert available_hours() == 98
    bursar(f"charge job --seconds 1800 --qos {qos}")
    assert available_hours() == 99
