"""`bursar import-history`. `runner/test_default_galaxy.py` has a database that a real Galaxy wrote."""

import time
from contextlib import closing
from datetime import timedelta, timezone
from pathlib import Path

import pytest
from sqlalchemy import select, text

from accounting.bank import Unreachable
from accounting.database import Database, metadata
from accounting.people import Vouching
from galaxy_runner.attempts.attempt import Outcome, make_job_key
from galaxy_runner.attempts.imported_jobs import ImportedJobs
from galaxy_runner.attempts.past_jobs import latest_past_jobs
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.tables import imported_jobs
from galaxy_runner.history_import import run
from galaxy_runner.history_import.asked import Asked, asked_by
from galaxy_runner.reconcile import GalaxyDatabase
from galaxy_runner.sizing.sizes import learned_size
from tests.accounting.gold.commands import bursar, configure, facts
from tests.accounting.harness import ADMIN
from tests.galaxy_bursar.reports.history import History
from tests.galaxy_runner.attempts.planting import overwrite
from tests.galaxy_runner.history_import.old_portal import FIRST_DAY, MB

POSTGRESQL = pytest.param("postgresql", marks=pytest.mark.service)
on_both_galaxies = pytest.mark.parametrize("galaxy", ["sqlite", POSTGRESQL], indirect=True)
on_both_books = pytest.mark.parametrize("books", ["sqlite", POSTGRESQL], indirect=True)
START = FIRST_DAY.replace(tzinfo=timezone.utc).timestamp()


def imported(options=""):
    found = facts(f"import-history {options}")
    return {fate.value: found[fate.value] for fate in run.Fate if found[fate.value]}


def stored(books, *names):
    query = select(*imported_jobs.c[names]).order_by(*imported_jobs.primary_key)
    return [tuple(row) if len(names) > 1 else row[0] for row in books.database.rows(query)]


def contents(database, wanted=lambda name: True):
    tables = [table for table in metadata.sorted_tables if wanted(table.name)]
    return {table.name: sorted(map(repr, database.rows(select(table)))) for table in tables}


def meet(books, galaxy, user_id):
    """As the runner does at their first job."""
    return books.people.identify(GalaxyDatabase(galaxy.url).accounts([user_id], Vouching())[user_id])


@on_both_galaxies
@on_both_books
def test_a_job_keeps_what_it_asked_for_and_what_it_used(galaxy, books):
    tool = "shed.example.org/repos/iuc/bwa/bwa_mem/0.7"
    used = {"runtime_seconds": 100, "galaxy_slots": 4}
    used |= {"memory.peak": 300 * MB, "cpu.stat.usage_usec": 250 * 10**6}
    galaxy.read_by(galaxy.job(100, metrics=used, tool_id=tool, tool_version="0.7"), 5 * 2**32)
    galaxy.job(50, params={"tpv_cores": 2, "tpv_mem": 1.5}, metrics={}, user_id=None)
    galaxy.job(params=None, metrics={"runtime_seconds": 0, "galaxy_slots": 6, "galaxy_memory_mb": 900})
    found = facts("import-history")
    assert stored(
        books, "cpus", "asked_mb", "asked_seconds", "elapsed_seconds", "peak_mb", "cpu_seconds"
    ) == [
        (4, 8000, 36_000, 100, 300, 250),
        (2, 1536, None, 60, None, None),
        (6, 900, None, 1, None, None),
    ]
    first = stored(books, "tool_family", "tool_version", "input_bytes", "ended_at", "measured_by")[0]
    assert first == (tool.removesuffix("/0.7"), "0.7", 5 * 2**32, START + 120, "cgroup")
    assert [found["known"][name] for name in ("timed_by_metrics", "timed_by_states")] == [2, 1]
    assert (found["known"]["with_peak_memory"], found["changed"]) == (1, True)
    before = contents(books.database)
    assert (imported(), facts("import-history")["changed"]) == ({"imported_before": 3}, False)
    assert contents(books.database) == before


@pytest.mark.parametrize(
    ("stored_text", "expected"),
    [
        (
            '{"native_specification": "-c 2 -t 5 --mail-user=al@example.org -A al --comment=al"}',
            (2, None, 300),
        ),
        ('{"nativeSpecification": "--exclusive --time=60"}', (None, None, 3600)),
        ('{"nativeSpecification": "-l nodes=1:ppn=8,mem=2gb,walltime=01:00:00"}', (8, 2048, 3600)),
        ('{"nativeSpecification": "-pe smp 4"}', (None, None, None)),
        ('{"request_cpus": "3", "request_memory": "2G"}', (3, 2048, None)),
        ('{"submit_native_specification": "--ntasks=5 --mem=100"}', (5, 100, None)),
        ('{"requests_cpu": "1500m", "requests_memory": "1Gi"}', (2, 1024, None)),
        ('{"local_slots": 7, "env": [{"name": "A"}]}', (7, None, None)),
        ('{"bursar_cpus": "many"}', (None, None, None)),
    ],
)
def test_each_runners_parameters_tell_the_size(stored_text, expected):
    asked = asked_by(stored_text.encode())
    assert (asked.cpus, asked.memory_mb, asked.seconds) == expected
    assert not {"mail", "account", "comment"} & set(
        asked.native_spec.replace("-", " ").replace("=", " ").split()
    )


@pytest.mark.parametrize("damaged", [None, b"", b"[1]", b"\x80\x02}q", "{", 7])
def test_damaged_parameters_tell_nothing(damaged):
    assert asked_by(damaged) == Asked()


def test_only_jobs_that_ran_here_are_imported(galaxy, books):
    def job(*states, **values):
        galaxy.job(states=[(state, 100 * step) for step, state in enumerate(states)], metrics={}, **values)

    job("queued", "running", "error")
    job("queued", "running", "deleting", "deleted")
    job("running", "ok", "deleted")
    job("running", "resubmitted", "queued", "running", "waiting", "finishing", "ok")
    job("running", "resubmitted", "queued", "ok")
    job("queued", "error", exit_code=1)
    job("running", state="deleted")
    for states in (["queued", "deleted"], ["new", "error"], ["skipped"]):
        job(*states)
    for runner in ("celery", None):
        galaxy.job(job_runner_name=runner)
    galaxy.job(copied_from_job_id=1)
    galaxy.job(imported=True)
    for state in ("new", "paused", "running"):
        job(state)
    assert imported() == {"imported": 7, "not_run": 5, "copied": 2, "not_ended": 3}
    assert stored(books, "has_succeeded", "elapsed_seconds") == [
        *((False, 100), (False, 100), (True, 100), (True, 200)),
        *((True, None), (False, None), (False, None)),
    ]


def test_with_the_default_metrics_it_says_what_is_missing(galaxy, books):
    assert "Imported 0 jobs." in bursar("import-history")
    galaxy.job()
    galaxy.job(states=[("running", 5)])
    said = bursar("import-history")
    for words in ("Imported 1 job.", "Left out: 1 job not ended", "`cgroup`", "report --start 2025-03-01"):
        assert words in said
    assert ["Peak", "memory", "0", "0.0%"] in [line.split() for line in said.splitlines()]


def test_nobody_gets_hours_a_membership_or_a_number(galaxy, books):
    bursar("project add alpha")
    bursar("project member add alpha alice@example.org")
    bursar("project group add alpha lab")
    galaxy.group(1, "lab", 1, 2)
    for user_id in (1, 2, None):
        galaxy.job(user_id=user_id)
    before = contents(books.database, lambda name: "imported" not in name)
    assert imported() == {"imported": 3}
    assert contents(books.database, lambda name: "imported" not in name) == before


@on_both_galaxies
def test_galaxy_is_only_read_and_is_let_go_before_each_page_is_stored(galaxy, books, monkeypatch):
    for _ in range(7):
        galaxy.job()
    store, pages = ImportedJobs.replace, []

    def store_once_galaxy_is_free(*arguments):
        with galaxy.engine.begin() as connection:
            is_sqlite = connection.dialect.name == "sqlite"
            connection.exec_driver_sql("BEGIN EXCLUSIVE" if is_sqlite else "LOCK TABLE job NOWAIT")
        pages.append(store(*arguments))

    monkeypatch.setattr(ImportedJobs, "replace", store_once_galaxy_is_free)
    assert (imported(), len(pages)) == ({"imported": 7}, 3)
    monkeypatch.setattr(run, "id_range", lambda connection: connection.execute(text("DELETE FROM job")))
    assert "read" in facts("import-history", status=3)["message"].rpartition(":")[2]


@pytest.mark.parametrize(("fault", "status"), [(KeyboardInterrupt(), 130), (Unreachable("It is down."), 3)])
def test_an_interrupted_import_has_the_newest_jobs_and_goes_on(galaxy, books, mocker, fault, status):
    for _ in range(8):
        galaxy.job()
    read = run.read_past_jobs

    def fail_at_the_second_page(connection, jobs):
        if jobs[0].id < 8:
            raise fault
        return read(connection, jobs)

    patch = mocker.patch.object(run, "read_past_jobs", fail_at_the_second_page)
    assert "Stopped after importing 3 jobs" in bursar("import-history", status)
    assert stored(books, "galaxy_job_id") == [6, 7, 8]
    mocker.stop(patch)
    assert imported() == {"imported": 5, "imported_before": 3}


@on_both_books
def test_two_imports_at_once_store_each_job_once(galaxy, books, monkeypatch):
    galaxy.job()
    read = run.read_past_jobs

    def let_another_be_first(*arguments):
        monkeypatch.setattr(run, "read_past_jobs", read)
        assert imported() == {"imported": 1}
        return read(*arguments)

    monkeypatch.setattr(run, "read_past_jobs", let_another_be_first)
    imported()
    assert stored(books, "galaxy_job_id") == [1]


def test_a_later_import_takes_a_job_that_was_running_and_metrics_that_came_late(galaxy, books):
    today = (time.time() - START - 200) / 86_400
    running = galaxy.job(states=[("running", 10)], metrics={})
    just_ended = galaxy.job(100, day=today, metrics={})
    assert imported() == {"imported": 1, "not_ended": 1}
    galaxy.change("job", running, state="ok")
    galaxy.enter(running, [("ok", 40)])
    galaxy.measure(just_ended, {"runtime_seconds": 100})
    assert imported() == {"imported": 1, "imported_before": 1}
    assert stored(books, "elapsed_seconds") == [30, 100]


def test_a_restored_galaxy_may_give_the_ids_of_jobs_and_users_to_others(galaxy, books):
    galaxy.job(3600, user_id=2)
    imported()
    for table in ("job", "job_state_history", "job_metric_numeric", "galaxy_user"):
        galaxy.execute(f"DELETE FROM {table}")
    galaxy.user(2, "carol", created=FIRST_DAY + timedelta(5))
    galaxy.job(1800, user_id=2, day=6, id=1)
    assert imported() == {"imported": 1}
    by_user = facts("report --start 2025-01-01")["imported"]["by_user"]
    assert [(row["user"], row["needed"]) for row in by_user] == [
        ("bob@example.org", 4 * 3600),
        ("carol@example.org", 4 * 1800),
    ]


def test_a_job_with_an_attempt_counts_only_there(galaxy, books):
    history = History(Path("bursar.yml"))

    def book(id_tag, created_at=START, **fields):
        job_key = make_job_key(history.store.installation, id_tag, created_at)
        overwrite(history.site, history.ask(), job_key=job_key, **fields)

    for _ in range(5):
        galaxy.job()
    book("1")
    galaxy.add("task", {"id": 77, "job_id": 2})
    book("2_77")
    book("3", outcome=Outcome.HANDED_BACK)
    book("4", created_at=START - 1000)
    assert imported("--yes") == {"imported": 3, "in_the_books": 2}
    book("5")
    assert imported("--yes") == {"imported_before": 2, "in_the_books": 3}
    assert stored(books, "galaxy_job_id") == [3, 4]
    history.site.books.database.close()


def test_since_takes_the_later_jobs_without_reading_all_the_earlier(galaxy, books, mocker):
    for day in [*range(11), 11, 3, 12]:
        galaxy.job(day=day)
    for _ in range(6):
        galaxy.job(day=-900, imported=True)
    pages = mocker.spy(run, "list_jobs")
    assert imported("--since 2025-03-11") == {"imported": 3}
    assert (stored(books, "galaxy_job_id"), pages.call_count) == ([11, 12, 14], 5)
    assert imported() == {"imported": 11, "imported_before": 3, "copied": 6}


def test_mistakes_name_their_cause(galaxy, books, monkeypatch):
    galaxy.job()
    assert "--since must be a date" in bursar("import-history --since yesterday", 2)
    assert "in the future" in bursar("import-history --since 2999-01-01", 2)
    assert "does not exist" in bursar("import-history --galaxy-database sqlite:///absent.sqlite", 2)
    assert "not a Galaxy database" in bursar("import-history --galaxy-database sqlite:///bursar.sqlite", 2)
    meet(books, galaxy, 1)
    galaxy.change("galaxy_user", 1, create_time=FIRST_DAY + timedelta(1))
    assert "may be another Galaxy's" in bursar("import-history", 1)
    monkeypatch.delenv("BURSAR_GALAXY_DATABASE")
    assert "database_connection" in bursar("import-history", 2)
    assert stored(books, "galaxy_job_id") == []


def test_holds_and_sizes_learn_from_those_that_succeeded(galaxy, books):
    for _ in range(30):
        galaxy.job(600, metrics={"runtime_seconds": 600, "memory.peak": 1000 * MB})
    galaxy.job(states=[("running", 0), ("error", 30_000)], metrics={"memory.peak": 7900 * MB})
    imported()
    site = Site(Path("bursar.yml"))
    with closing(site.books.database):
        assert site.past_runs.run_times("bwa") == (30, 600, 600)
        size = learned_size(site.past_runs.history("bwa"), "1.0.0", 0, 8000, 36_000)
    assert 1000 <= size.memory_mb < 1500
    assert 600 < size.seconds < 3600


def test_a_tool_that_a_user_wrote_teaches_nothing_of_the_tool_whose_id_it_took(galaxy, books):
    galaxy.job(metrics={"memory.peak": 1000 * MB})
    galaxy.job(metrics={"memory.peak": 2 * MB}, dynamic_tool_id=1)
    assert imported() == {"imported": 2}
    assert [job.peak_mb for job in latest_past_jobs(books.database, "bwa", 10)] == [1000]


@on_both_galaxies
def test_what_the_runner_takes_for_housekeeping_is_imported_as_that(galaxy, books):
    download = "python '/srv/galaxy/tools/data_source/data_source.py' '/data/1.dat' 0"
    galaxy.job(tool_id="ucsc_table_direct1", command_line=download)
    galaxy.job(tool_id="pick_value", command_line="cd ../; python _evaluate_expression_.py")
    for output_id in (71, 72):
        job_id = galaxy.job(tool_id="csv_to_tabular", command_line="python tabular_csv.py")
        galaxy.add("job_to_output_dataset", {"job_id": job_id, "dataset_id": output_id})
    # The user ran the second by hand, and Galaxy then converted its output.
    galaxy.add("implicitly_converted_dataset_association", {"hda_id": 71, "hda_parent_id": 72})
    galaxy.job(tool_id="upload1", command_line=download, dynamic_tool_id=1)
    imported()
    assert stored(books, "free_because") == ["housekeeping"] * 3 + [""] * 2


def in_the_files(word):
    return any(word.encode() in path.read_bytes() for path in Path().glob("bursar.sqlite*"))


@pytest.mark.parametrize(
    ("books", "known_as"),
    [
        *(("sqlite", each) for each in ("nobody", "an invitation", "a user", "a user with a new address")),
        pytest.param("postgresql", "a user", marks=pytest.mark.service),
    ],
    indirect=["books"],
)
def test_an_erased_person_is_gone_and_no_import_brings_them_back(galaxy, books, known_as):
    galaxy.group(1, "secret-lab", 1)
    galaxy.job(tool_id="alices_own", params="--ntasks=2 --mail-user=alice@example.org")
    galaxy.job(user_id=2)
    imported()
    assert "alice" in repr(contents(books.database))
    address = "new@example.org" if "new" in known_as else "alice@example.org"
    galaxy.change("galaxy_user", 1, email=address)
    if known_as == "an invitation":
        books.people.invite(address)
    elif known_as != "nobody":
        meet(books, galaxy, 1)
    assert facts(f"user erase {address.upper()}")["changed"]
    galaxy.job()
    for _ in range(2):
        assert stored(books, "galaxy_job_id") == [2]
        for word in ("alice", address, "secret-lab"):
            assert word not in repr(contents(books.database))
            assert not in_the_files(word)
        assert imported() == {"imported_before": 1, "erased": 2}


def test_a_person_who_was_erased_or_purged_before_is_not_imported(galaxy, books):
    # As release 0.1.0 did it.
    books.admin.users.erase(meet(books, galaxy, 1).id, ADMIN)
    galaxy.change("galaxy_user", 2, purged=True)
    galaxy.job(user_id=1)
    galaxy.job(user_id=2)
    assert imported() == {"erased": 2}
    assert not in_the_files("bob@")


def test_a_person_who_is_erased_during_an_import_stays_so(galaxy, books, monkeypatch):
    galaxy.job()
    read = run.read_past_jobs

    def erase_first(*arguments):
        bursar("user erase alice@example.org")
        return read(*arguments)

    monkeypatch.setattr(run, "read_past_jobs", erase_first)
    imported()
    assert stored(books, "galaxy_job_id") == []


@pytest.mark.parametrize("is_a_user", [False, True])
def test_reconcile_erases_the_imported_jobs_of_a_purged_account(galaxy, books, monkeypatch, is_a_user):
    def differences(options, status):
        return [
            (each["kind"], each["fixed"]) for each in facts(f"reconcile {options}", status)["differences"]
        ]

    monkeypatch.setenv("PATH", "no-slurm")
    galaxy.job(user_id=1)
    galaxy.job(user_id=2)
    imported()
    if is_a_user:
        meet(books, galaxy, 1)
    galaxy.change("galaxy_user", 1, purged=True, email="a1b2")
    assert (differences("", 1), stored(books, "galaxy_job_id")) == ([("purged_user", False)], [1, 2])
    assert (differences("--fix", 0), stored(books, "galaxy_job_id")) == ([("purged_user", True)], [2])
    assert differences("", 0) == []
    assert not in_the_files("alice")


def test_a_move_of_the_books_carries_the_jobs_and_the_erasures(galaxy, books, postgres):
    galaxy.group(1, "lab", 2)
    galaxy.job(user_id=1)
    galaxy.job(user_id=2)
    imported()
    bursar("user erase alice@example.org")
    before, target = contents(books.database, lambda name: "imported" in name), postgres.create_database()
    bursar(f"database move {target}")
    with closing(Database(target)) as moved:
        assert contents(moved, lambda name: "imported" in name) == before
    configure(database=target)
    galaxy.user(3, "carol")
    galaxy.job(user_id=3)
    assert imported() == {"imported": 1, "imported_before": 1, "erased": 1}
