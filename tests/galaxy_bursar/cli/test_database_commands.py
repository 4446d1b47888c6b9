"""`bursar database`, and the refusal of a second host."""

import json
import shutil
import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import make_url, select, text
from typer.testing import CliRunner

from accounting.bank import Unreachable
from accounting.database import Database, metadata, moving
from accounting.ledger import Ledger
from galaxy_bursar.cli import app
from galaxy_runner.attempts.store import AttemptStore
from tests.accounting.harness import LedgerSite, run
from tests.services.postgres import _find as find_program


def bursar(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def use(database):
    Path("bursar.yml").write_text(f"defaults: {{time: 1h, project: starters}}\ndatabase: {database}\n")


def amount():
    return json.loads(bursar("balance", "-p", "alpha", "--json"))["amount"]


def contents(url):
    with closing(Database(url, checks_owner=False)) as database, database.reading() as connection:
        tables = (table for table in metadata.sorted_tables if table.name != "bursar_custody")
        return {table.name: set(map(repr, connection.execute(select(table)))) for table in tables}


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """Project alpha has 900 credits left and 50 of them held. Its connection stays open, as a handler's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BURSAR_CONFIG", raising=False)
    use("bursar.sqlite")
    bursar("init")
    with closing(Database(f"sqlite:///{tmp_path}/bursar.sqlite")) as database:
        site = LedgerSite(database)
        site.member = site.add_project(credits=1000)
        site.spend("spent", site.member, 100)
        site.bank.hold("held", site.member, run(50))
        yield site


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.service)])
def target(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/new.sqlite"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def become(monkeypatch):
    return lambda host: monkeypatch.setattr(socket, "gethostname", lambda: host)


def test_a_backup_is_closed_to_others_even_if_the_books_are_not():
    Path("bursar.sqlite").chmod(0o644)
    bursar("database", "backup", "copy.sqlite")
    assert Path("copy.sqlite").stat().st_mode & 0o777 == 0o640


def test_a_second_host_is_refused_before_it_touches_the_file(site, become, tmp_path):
    site.database.close()
    first_host = socket.gethostname().lower()
    become("second")
    for command in (["balance"], ["init"], ["reconcile"], ["database", "backup", "copy"]):
        refusal = bursar(*command, status=3)
        assert f"on {first_host}, run `bursar database move postgresql://" in refusal
    with pytest.raises(Unreachable):
        site.bank.hold("job", site.member, run(1))
    # With this, opening the file in the ordinary way would fail with another error.
    (tmp_path / "bursar.sqlite-wal").mkdir()
    assert "serves the host" in bursar("balance", status=3)


def test_a_claim_hands_the_file_over_once_no_handler_runs(site, become):
    first_host = socket.gethostname()
    store = AttemptStore(site.database)
    store.report_alive("main/slurm", time.time() + 60)
    become("second")
    assert "main/slurm" in bursar("database", "claim", status=1)
    become(first_host)
    store.report_alive("main/slurm", 0)
    become("second")
    bursar("database", "claim")
    assert amount() == 900
    become(first_host)
    with pytest.raises(Unreachable, match="serves the host second"):
        site.bank.hold("job", site.member, run(1))


def test_a_move_copies_everything_retires_the_source_and_can_be_undone(site, target, tmp_path):
    use(target)
    bursar("init")
    use("bursar.sqlite")
    before = contents(site.database.url)
    output = bursar("database", "move", target, "--json")
    assert json.loads(output)["rows"] == {name: len(rows) for name, rows in before.items()}
    assert contents(target) == before
    with pytest.raises(Unreachable, match="have moved"):
        site.bank.charge("held", [run(50)])
    for command in (["init"], ["database", "claim"], ["database", "move", f"sqlite:///{tmp_path}/third"]):
        output += bursar(*command, status=3)
    assert "already holds books" in bursar("database", "move", target, status=1)
    assert "have moved" in bursar("balance", status=3)
    assert (make_url(target).password or "no password") not in output

    # Each of these takes the next id in a table.
    use(target)
    bursar("project", "add", "beta", "--member", "new@example.org")
    bursar("deposit", "-p", "beta", "--hours", 1)
    bursar("charge", "held", "--seconds", 40)
    bursar("database", "move", f"sqlite:///{tmp_path}/back.sqlite")
    assert "have moved" in bursar("balance", status=3)
    use("back.sqlite")
    assert amount() == 860
    bursar("audit")


def test_a_move_loses_no_charge_that_was_being_made(site, target, tmp_path):
    bursar("database", "move", target)
    use(target)
    charged, has_begun = [], threading.Event()

    def spend_until_refused():
        with closing(Database(target)) as database, pytest.raises(Unreachable, match="have moved"):  # noqa: PT012
            while True:
                key = f"job{len(charged)}"
                Ledger(database).hold(key, site.member, run(0))
                charged.append(key)
                has_begun.set()
                time.sleep(0.001)

    spender = threading.Thread(target=spend_until_refused, daemon=True)
    spender.start()
    assert has_begun.wait(60)
    bursar("database", "move", f"sqlite:///{tmp_path}/back.sqlite")
    spender.join(60)
    assert not spender.is_alive()
    with closing(Database(f"sqlite:///{tmp_path}/back.sqlite")) as database:
        assert len(Ledger(database).bookings(charged)) == len(charged)


def test_a_target_with_books_of_its_own_is_refused(site, target):
    use(target)
    bursar("init")
    bursar("project", "add", "theirs")
    use("bursar.sqlite")
    before = contents(target)
    assert "already holds books" in bursar("database", "move", target, status=1)
    assert (contents(target), amount()) == (before, 900)


def test_a_copy_that_fails_its_checks_leaves_the_source_in_use(site, target, mocker):
    insert = moving._insert
    spoiled = mocker.patch.object(moving, "_insert")
    spoiled.side_effect = lambda connection, table, page: (
        insert(connection, table, page),
        connection.execute(text("UPDATE bursar_projects SET description = 'garbled'")),
    )
    assert "bursar_projects differs" in bursar("database", "move", target, status=1)
    mocker.stopall()
    with site.database.transaction() as connection:
        connection.execute(text("UPDATE bursar_allocations SET amount = 901"))
    assert "do not add up" in bursar("database", "move", target, status=1)
    assert (amount(), contents(target)["bursar_journal"]) == (901, set())


def test_a_move_that_was_killed_can_be_repeated(site, target):
    with site.database.transaction() as connection:
        connection.execute(text("UPDATE bursar_custody SET moved_to = :it"), {"it": str(Database(target))})
    assert "run it again" in bursar("balance", status=3)
    bursar("database", "move", target)
    use(target)
    assert amount() == 900


def test_a_backup_has_all_that_was_committed_and_cannot_be_spent_from(site, tmp_path):
    before = contents(site.database.url)
    with site.database.transaction() as connection:
        connection.execute(text("UPDATE bursar_projects SET description = 'not committed'"))
        bursar("database", "backup", "odd #1?.bak")
        connection.rollback()
    (backup,) = tmp_path.glob("*odd*")
    assert backup.stat().st_mode == site.database.path.stat().st_mode
    backup.rename("monday")
    assert contents(f"sqlite:///{tmp_path}/monday") == before
    use("monday")
    assert "is a backup" in bursar("deposit", "-p", "alpha", "--hours", 1, status=3)
    bursar("database", "restore", "monday")
    assert amount() == 900


def test_a_restore_keeps_the_books_that_it_replaces(site):
    bursar("database", "backup", "monday")
    site.spend("later", site.member, 200)
    AttemptStore(site.database).report_alive("main/slurm", time.time() + 60)
    assert "Stop Galaxy" in bursar("database", "restore", "monday", status=1)
    AttemptStore(site.database).report_alive("main/slurm", 0)
    done = json.loads(bursar("database", "restore", "monday", "--json"))
    assert f"reconcile --fix --since {done['backed_up_at'][:10]}" in done["message"]
    with pytest.raises(Unreachable, match="is a backup"):
        site.bank.release("held")
    assert amount() == 900
    bursar("database", "restore", done["replaced"])
    assert amount() == 700


@pytest.mark.parametrize("disaster", ["damaged", "deleted", "only its log is left", "overwritten"])
def test_a_restore_after_a_disaster_on_a_new_host(site, become, disaster):
    bursar("database", "backup", "monday")
    site.spend("later", site.member, 200)
    shutil.copy("bursar.sqlite-wal", "log")
    site.database.close()
    site.database.path.unlink()
    if disaster == "damaged":
        site.database.path.write_text("not a database " * 100)
    elif disaster == "only its log is left":
        Path("log").rename("bursar.sqlite-wal")
    elif disaster == "overwritten":
        shutil.copy("monday", "bursar.sqlite")
    become("second")
    bursar("database", "restore", "monday")
    assert amount() == 900
    bursar("audit")
    with closing(sqlite3.connect("bursar.sqlite")) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_postgresqls_own_tools_back_up_and_restore_the_books_as_documented(postgres):
    url = postgres.create_database()
    bursar("database", "move", url)
    use(url)
    dump = [find_program("pg_dump"), "--format=custom", "--table=bursar_*", "--file=dump", url]
    subprocess.run(dump, check=True)
    bursar("charge", "held", "--seconds", 40)
    restore = [find_program("pg_restore"), "--clean", "--if-exists", "--single-transaction"]
    subprocess.run([*restore, f"--dbname={url}", "dump"], check=True)
    bursar("charge", "held", "--seconds", 10)
    assert amount() == 890
    bursar("audit")


def test_mistakes_name_their_cause_and_change_nothing(site, tmp_path):
    bursar("database", "backup", "monday")
    Path("cut").write_bytes(Path("monday").read_bytes()[:20_000])
    Path("empty").touch()
    before = contents(site.database.url), sorted(tmp_path.iterdir())
    for arguments, status, cause in [
        (["backup", "monday"], 2, "exists"),
        (["backup", "absent/monday"], 2, "cannot be written"),
        (["restore", "absent"], 2, "no backup"),
        (["restore", "cut"], 1, "malformed"),
        (["restore", "bursar.yml"], 1, "not a database"),
        (["restore", "empty"], 2, "not a backup"),
        (["move", site.database.url], 2, "already"),
        (["move", "dbhost"], 2, "must be given as"),
        (["move", f"postgresql:///bursar?host={tmp_path}"], 3, "cannot be used"),
    ]:
        assert cause in bursar("database", *arguments, status=status)
    assert (contents(site.database.url), sorted(tmp_path.iterdir()), amount()) == (*before, 900)

    bursar("database", "move", f"sqlite:///{tmp_path}/new.sqlite")
    assert "second set" in bursar("database", "restore", "monday", status=1)
    use(f"postgresql:///bursar?host={tmp_path}")
    assert "pg_dump" in bursar("database", "backup", "tuesday", status=2)
