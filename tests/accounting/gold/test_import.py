"""`bursar import-gold`, from a real PostgreSQL that holds a recorded site."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sqlalchemy import select

from accounting.allocations import ALWAYS
from accounting.bank import Denied, KeyConflict, Payer, dump_runs
from accounting.daily_use import use_by_day
from accounting.database import metadata
from accounting.gold.store import CORRECTION_MARKER, Action, BookingRecord, BooksMoved, GoldStore, Intent
from accounting.ledger import Ledger, Scope
from accounting.ledger.gold_import import ImportOptions, ImportRefused, import_gold, open_source
from accounting.people import GalaxyAccount, People
from accounting.spending import read_spending
from tests.accounting.gold.commands import bursar, configure, facts
from tests.accounting.gold.network import closed_port
from tests.accounting.gold.recorded_site import SITE, editing, golds_answer, load_site
from tests.accounting.harness import ADMIN, run

# Gold's answers hold from July 2025 to the end of 2034, when the site's holds end.
NOW = 1_800_000_000
HOLDS_END = 2_051_222_400
FIGURES = {
    "amount": "Amount",
    "reserved": "Reserved",
    "credit_limit": "CreditLimit",
    "available": "Available",
}


@pytest.fixture(scope="session")
def gold_database(postgres):
    return postgres.create_database()


@pytest.fixture
def url(gold_database):
    load_site(gold_database)
    return gold_database


def change(url, statements):
    with editing(url) as cursor:
        cursor.execute(statements)


def copy(url, database, **options):
    with open_source(url) as source:
        return import_gold(source, database, ImportOptions(ADMIN, "gx_default", clock=lambda: NOW, **options))


def ledger_of(database, now=NOW, **options):
    return Ledger(database, clock=lambda: now, **options)


def everything(database):
    with database.reading() as connection:
        return {name: connection.execute(select(table)).all() for name, table in metadata.tables.items()}


def available(database, email, project):
    try:
        return ledger_of(database).balance(Payer(People(database).invite(email).id, project, "hpc")).available
    except Denied:
        return None


def entry_of_ours(database, key):
    user_id = People(database).invite("alice@example.org").id
    return BookingRecord(key, "genomics", user_id, "hpc", NOW - 100, dump_runs([run(900)]))


def book_in_gold(database, key, credits=0, **columns):
    """What the bank stores once Gold has confirmed a request. Returns its JobId there."""
    store = GoldStore(database, 30)
    store.confirm(store.begin(entry_of_ours(database, key), Intent(Action.CHARGE, columns)), credits)
    return store.prefix + key


def test_every_account_and_every_pair_has_golds_balance(url, database):
    report = copy(url, database)
    ledger = ledger_of(database)
    names = {account.gold_id: account.name for account in report.accounts}
    found = {account.name: account for account in ledger.reports.balance(Scope()).accounts}
    for row in golds_answer("gbalance-raw"):
        account = found[names[int(row["Id"])]]
        assert [getattr(account, name) for name in FIGURES] == [int(row[name]) for name in FIGURES.values()]
    for row in golds_answer("available-by-user-project"):
        ours = available(database, row["User"], row["Project"])
        assert (ours or 0) == int(row["Available"]) if row["Code"] == "000" else ours is None, row
    assert ledger.audit().faults == []


@pytest.mark.parametrize(("since", "is_admitted"), [(1_704_186_000, True), (1_704_186_002, False)])
def test_an_imported_user_is_an_invitation_as_old_as_it_was_in_gold(url, sqlite, since, is_admitted):
    copy(url, sqlite)
    user = People(sqlite).identify(GalaxyAccount(7, 0, "alice@example.org", since, is_verified=False))
    assert ("genomics" in ledger_of(sqlite).membership(user.id, "hpc")) == is_admitted


def test_the_command_from_refusal_to_audit(url, monkeypatch):
    monkeypatch.setenv("GOLDDB", url)
    assert "bursar import-gold" in bursar("init", status=2)
    assert "bursar import-gold" in bursar("balance", status=2)
    assert "This was a dry run" in bursar("import-gold --dry-run")
    assert not Path("bursar.sqlite").exists()

    report = facts("import-gold")
    assert report["rates"] == {"cpu": 1, "memory_gb": 0.1024, "qos": {"premium": 2}}
    assert facts("explain --spec='--ntasks=4 --mem=8G --qos=premium' --param time=1")["price"] == 34_698
    [orphan] = [note["message"] for note in report["notes"] if note["kind"] == "orphaned_account"]
    assert "pilot" in orphan
    assert "776,869" in orphan
    before = facts("balance")
    assert before["amount"] == 776_869 + sum(int(row["Amount"]) for row in golds_answer("gbalance-raw"))
    assert facts("balance -p genomics -u ALICE@example.org -m hpc")["available"] == 6_939_481
    assert "Nothing was changed" in bursar("import-gold")
    bursar("init")
    assert facts("balance") == before
    assert facts("audit")["ok"]


def test_history_is_golds(url, sqlite):
    copy(url, sqlite)
    configure()
    for path in (SITE / "expected").glob("gusage-p-*.txt"):
        project, _, year = path.stem.removeprefix("gusage-p-").partition("-")
        dates = f"--start {year}-01-01 --end {year}-12-31" if year else ""
        theirs = {
            line.split()[0]: int(line.split()[1]) for line in path.read_text().splitlines() if "@" in line
        }
        # `gusage` does not take refunds off.
        assert {
            row["user"]: row["charged"] for row in facts(f"usage -p {project} {dates}")["usage"]
        } == theirs


def test_the_daily_totals_have_the_imported_jobs(url, sqlite):
    copy(url, sqlite)
    by_journal = {usage.user_id: usage.net for usage in ledger_of(sqlite, NOW).reports.usage("genomics")}
    with sqlite.reading() as connection:
        assert {
            id_: sum(use_by_day(connection, "genomics", id_).values()) for id_ in by_journal
        } == by_journal
        assert sum(use_by_day(connection, "genomics").values()) == sum(by_journal.values()) > 0


def test_imported_jobs_have_golds_processors_times_its_wall_time(url, sqlite):
    with editing(url) as cursor:
        cursor.execute(
            "SELECT g_project, sum(g_processors * g_wall_duration) FROM g_job "
            "WHERE g_stage = 'Charge' AND g_deleted <> 'True' GROUP BY g_project"
        )
        theirs = dict(cursor.fetchall())
    # Gold has deleted this project, and an account has its name.
    theirs["pilot-2"] = theirs.pop("pilot")
    change(url, f"UPDATE g_transaction SET g_description = '{CORRECTION_MARKER} 1' WHERE g_action = 'Refund'")
    copy(url, sqlite)
    usage = ledger_of(sqlite, NOW).reports.usage()
    assert (
        {name: sum(each.cpu_seconds for each in usage if each.project == name) for name in theirs}
        == theirs
        != {}
    )


def test_live_holds_keep_their_expiry(url, sqlite):
    copy(url, sqlite)
    theirs = {row["Name"]: int(row["Amount"]) for row in golds_answer("glsres-active-raw")}
    holds = ledger_of(sqlite, HOLDS_END - 1).open_holds()
    assert {hold.key.rpartition(":")[2]: hold.held_credits for hold in holds} == theirs
    later = ledger_of(sqlite, HOLDS_END)
    assert later.reports.balance(Scope()).reserved == 0
    assert list(later.open_holds()) == []
    assert later.audit().faults == []


def test_an_imported_hold_is_charged_and_an_imported_charge_refunded(url, sqlite):
    copy(url, sqlite)
    ledger = ledger_of(sqlite)
    ledger.charge("gold-hold:63:42301", [run(1000)])
    ledger.refund("gold:1:41005", "back", 500, ADMIN)
    with pytest.raises(KeyConflict):
        ledger.release("gold:1:41005")
    assert ledger.audit().faults == []


def test_a_correction_of_ours_is_not_taken_for_a_refund(url, sqlite):
    change(url, f"UPDATE g_transaction SET g_description = '{CORRECTION_MARKER} 1' WHERE g_action = 'Refund'")
    copy(url, sqlite)
    ledger = ledger_of(sqlite)
    with editing(url) as cursor:
        cursor.execute(
            "SELECT 'gold:' || g_id || ':' || g_job_id, g_charge FROM g_job "
            "WHERE g_job_id IN (SELECT g_job_id FROM g_transaction WHERE g_action = 'Refund')"
        )
        net = dict(cursor.fetchall())
    assert net
    assert {key: booking.charged_credits for key, booking in ledger.bookings(net).items()} == net
    assert ledger.audit().faults == []


def spending_of(database, ledger, key):
    with database.reading() as connection:
        found = read_spending(
            ledger.reports, connection, ALWAYS, None, lambda view: select(view.c.at).where(view.c.key == key)
        )
        return list(found)


@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_charge_of_ours_is_not_made_again_in_the_ledger(url, sqlite, is_pruned):
    with editing(url) as cursor:
        cursor.execute("SELECT g_charge::int FROM g_job WHERE g_id = 1")
        [credits] = cursor.fetchone()
    used = [run(credits)]
    job_id = book_in_gold(sqlite, "job", credits, state="charged", charged_runs=dump_runs(used))
    change(url, f"UPDATE g_job SET g_job_id = '{job_id}', g_deleted = '{is_pruned}' WHERE g_id = 1")
    report = copy(url, sqlite)
    assert ("missing_charges" in [note.kind for note in report.notes]) == is_pruned
    ledger = ledger_of(sqlite)
    [(_, spent)] = spending_of(sqlite, ledger, "job")
    assert spent.cpu_seconds == credits
    with pytest.raises(KeyConflict, match="already charged"):
        ledger.charge("job", used)
    assert ledger.correct("job", used, ADMIN).charged_credits == credits
    assert available(sqlite, "alice@example.org", "genomics") == 6_939_481
    assert ledger.audit().faults == []


def test_a_charge_that_gold_refused_is_listed(url, sqlite):
    book_in_gold(sqlite, "job", state="held", owed_runs=dump_runs([run(70)]))
    [owed] = [note.message for note in copy(url, sqlite).notes if note.kind == "owed"]
    assert "job to genomics" in owed
    assert "70 credits" in owed
    ledger_of(sqlite).charge("job", [run(70)])
    assert available(sqlite, "alice@example.org", "genomics") == 6_939_481 - 70


def test_nothing_is_sent_to_gold_once_its_snapshot_is_taken(url, database):
    store, entry = GoldStore(database, 30), entry_of_ours(database, "late")
    rivals = []
    with ThreadPoolExecutor() as pool:

        def reserve_meanwhile(done, total):
            rivals.append(pool.submit(store.begin, entry, Intent(Action.RESERVE, {})))

        copy(url, database, progress=reserve_meanwhile)
    assert {type(rival.exception()) for rival in rivals} == {BooksMoved}


def test_rules_for_other_machines_than_ours_are_pointed_out(url):
    change(url, "UPDATE g_account_machine SET g_name = 'hpc' WHERE g_account = 16")
    configure()
    assert "set bank.machine" in bursar(f"import-gold {url} --dry-run")
    configure(bank={"machine": "hpc"})
    assert "set bank.machine" not in bursar(f"import-gold {url} --dry-run")


def test_what_cannot_be_carried_over_is_listed_and_no_credit_is_dropped(url, sqlite):
    change(
        url,
        """
        INSERT INTO g_user (g_name, g_special, g_deleted, g_active, g_creation_time) VALUES
            ('Bob@Example.org', 'False', 'False', 'True', 1), ('hpcuser', 'False', 'False', 'True', 1);
        INSERT INTO g_project (g_name, g_special, g_deleted, g_active, g_creation_time) VALUES
            ('Genomics', 'False', 'False', 'True', 2000000000), ('two words', 'False', 'False', 'True', 1);
        INSERT INTO g_project_user (g_project, g_name, g_active, g_deleted, g_creation_time) VALUES
            ('proteomics', 'Bob@Example.org', 'True', 'False', 1), ('neuro', 'hpcuser', 'True', 'False', 1);
        INSERT INTO g_account_account (g_account, g_id, g_overflow, g_deleted) VALUES
            (16, 19, 'True', 'False');
        INSERT INTO g_charge_rate (g_type, g_name, g_instance, g_rate, g_deleted) VALUES
            ('NBF', 'Queue', 'gpu', 50, 'False');
        INSERT INTO g_allocation (
            g_id, g_account, g_start_time, g_end_time, g_amount, g_credit_limit, g_call_type, g_deleted,
            g_creation_time
        ) VALUES
            (901, 17, 0, 2147483647, 0.4, 0, 'Normal', 'False', 1),
            (902, 17, 1, 2147483647, 0.4, 0, 'Normal', 'False', 1),
            (903, 17, 2, 100, -70, 0, 'Normal', 'False', 1),
            (904, 17, 0, 2147483647, 80, 0, 'Back', 'False', 1),
            (905, 99, 0, 2147483647, 90, 0, 'Normal', 'False', 1);
        INSERT INTO g_account_user (g_account, g_name, g_access, g_deleted) VALUES
            (16, 'carol@example.org', 'False', 'False');
        DELETE FROM g_transaction WHERE g_job_id = '41006';
        """,
    )
    report = copy(url, sqlite)
    for kind, words in [
        ("merged_users", "Bob@Example.org"),
        ("user_without_address", "hpcuser"),
        ("renamed_project", "Genomics-2"),
        ("renamed_project", "two_words"),
        ("nested_account", "neuro-own"),
        ("rate", "NBF Queue gpu"),
        ("fraction", "0.4"),
        ("expired_debt", "70 credits"),
        ("foreign_allocation", "80 credits"),
        ("orphaned_account", "90 credits"),
        ("untraced_charges", "gold-history"),
    ]:
        assert any(note.kind == kind and words in note.message for note in report.notes), (kind, report.notes)
    assert available(sqlite, "bob@example.org", "proteomics") == 2_006_949 + 1
    assert not available(sqlite, "carol@example.org", "genomics")
    assert ledger_of(sqlite).audit().faults == []


@pytest.mark.parametrize(
    "rates",
    ["UPDATE g_charge_rate SET g_type = 'NBR' WHERE g_type = 'VBR'", "DELETE FROM g_charge_rate"],
)
def test_rates_that_were_left_out_make_no_job_free(url, sqlite, rates):
    change(url, rates)
    configure()
    assert "none was taken over" in bursar(f"import-gold {url}")
    assert facts("explain --spec=--ntasks=1 --param time=1")["price"] == 3600
    assert ledger_of(sqlite).charge("gold-hold:63:42301", [run(1000)]).charged_credits == 1000


def test_golds_rates_are_recognised_though_a_qos_has_capitals(url):
    change(url, "UPDATE g_charge_rate SET g_instance = 'Premium' WHERE g_instance = 'premium'")
    configure()
    advice = bursar(f"import-gold {url} --dry-run")
    (rates,) = (line.strip() for line in advice.splitlines() if line.strip().startswith("rates: "))
    assert "Premium" in rates
    with Path("bursar.yml").open("a") as file:
        print(rates, file=file)
    assert "Gold's rates are not" not in bursar(f"import-gold {url} --dry-run")


def test_a_dry_run_a_failure_and_a_second_run_change_nothing(url, database):
    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    empty = everything(database)
    assert copy(url, database, dry_run=True).counts["jobs"] > 50
    with pytest.raises(KeyboardInterrupt):
        copy(url, database, progress=interrupt)
    assert everything(database) == empty

    copy(url, database)
    imported = everything(database)
    assert copy(url, database).imported_before_at == NOW
    change(url, "UPDATE g_allocation SET g_amount = g_amount - 1 WHERE g_account = 16")
    with pytest.raises(ImportRefused, match="credits have moved"):
        copy(url, database)
    assert everything(database) == imported


def test_a_balance_that_would_differ_stops_the_import(url, sqlite, mocker):
    mocker.patch("accounting.ledger.gold_import.bookings.BookingCopier.copy_holds")
    empty = everything(sqlite)
    with pytest.raises(ImportRefused, match="genomics has"):
        copy(url, sqlite)
    assert everything(sqlite) == empty


def test_gold_is_read_as_of_one_moment(url, sqlite):
    def spend_meanwhile(done, total):
        change(url, "UPDATE g_allocation SET g_amount = 0; UPDATE g_reservation SET g_deleted = 'True'")

    copy(url, sqlite, progress=spend_meanwhile)
    assert available(sqlite, "alice@example.org", "genomics") == 6_939_481
    with open_source(url) as source:
        assert list(source.rows("SELECT current_setting('transaction_read_only') AS setting")) == [("on",)]


def test_nobody_gets_a_second_starter_allowance(url, sqlite):
    configure(defaults={"time": "1h", "project": "gx_default"}, bank={"starter_hours": 2})
    bursar("init")
    bursar(f"import-gold {url}")
    assert facts("balance -p gx_default -u bob@example.org")["available"] == 717_960
    assert facts("balance -p gx_default -u new@example.org")["available"] == 7200


def test_a_source_that_is_not_gold_is_named_without_its_password(url):
    configure()
    change(url, "DROP TABLE g_reservation")
    assert "not a database of Gold" in bursar(f"import-gold {url}", status=2)
    assert "GOLDDB" in bursar("import-gold", status=2)
    with closed_port() as address:
        assert "s3cret" not in bursar(f"import-gold postgresql://gold:s3cret@{address}/gold", status=3)
        assert "s3cret" not in bursar(f"import-gold postgresql://gold:a@s3cret@{address}/gold", status=2)
        assert "s3cret" not in bursar(f"import-gold mysql://gold:s3cret@{address}/gold", status=2)
