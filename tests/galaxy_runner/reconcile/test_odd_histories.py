"""Answers that a test cluster does not give of itself, put in the place of `squeue`'s and `sacct`'s."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from sqlalchemy import text

from accounting.bank import Actor, Resources, Run
from cluster_state.slurm.records import FIELD_SEPARATOR
from galaxy_runner.attempts.attempt import Outcome, UsageSource, make_job_key
from galaxy_runner.attempts.settlement import settle
from galaxy_runner.attempts.states import State
from galaxy_runner.reconcile import GalaxyDatabase, unmatched_jobs
from galaxy_runner.slurm.backend import SlurmBackend
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, write_config
from tests.galaxy_runner.attempts.planting import ended_as
from tests.galaxy_runner.reconcile.scene import (
    alter,
    assert_clean,
    assert_listed_once,
    assert_mends,
    bursar,
    bursar_json,
    everything_stored,
    kinds,
    lose_booking,
    run,
    stored,
)
from tests.galaxy_runner.slurm.rows import row as slurm_row

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")

ONE_CPU = Resources(cpus=1, memory_mb=100, partition="normal", qos="normal")
DAY = 24 * HOUR
NAME_FIELD = 10


def row(job, state, seconds=100, **fields):
    return slurm_row(job, state, f"{seconds // 60}:{seconds % 60}", **fields)


@pytest.fixture
def answer(intercept, open_tmp_path):
    def set_output(command, *lines):
        stem = open_tmp_path / command
        stem.with_suffix(".out").write_text("".join(lines))
        names = [line.rstrip("\n").split(FIELD_SEPARATOR)[NAME_FIELD:][:1] for line in lines]
        stem.with_suffix(".names").write_text("".join(f"{name}\n" for each in names for name in each))
        reply = f"if [[ $* = *--format=JobName* ]]; then cat {stem}.names; else cat {stem}.out; fi"
        intercept(command, f'echo "$@" >> {stem}.log; {reply}')

    return set_output


@pytest.fixture
def portal(make_portal, answer, intercept, open_tmp_path):
    intercept("sbatch", f"echo >> {open_tmp_path}/ids; wc -l < {open_tmp_path}/ids")
    for command in ("squeue", "sacct", "scancel"):
        answer(command)
    return make_portal()


def settled(portal, *seconds, source=UsageSource.CONTROLLER, **changes):
    job = portal.start()
    runs = tuple(Run(ONE_CPU, each) for each in seconds)
    alter(portal, job, **ended_as(Outcome.COMPLETED, source, runs) | changes)
    job.attempt = settle(portal.site.store, portal.bank, job.attempt)
    return job


@pytest.mark.parametrize("outcome", [Outcome.COMPLETED, Outcome.FAILED])
def test_a_finished_job_that_a_cold_start_shows_as_cancelled_keeps_its_charge(portal, answer, outcome):
    job = settled(portal, 100, source=UsageSource.DIRECTORY, outcome=outcome)
    answer("sacct", row(job, "CANCELLED", 3000))
    assert run(portal, fix=True).differences == []
    assert portal.balance().amount == 100 * HOUR - 100


def test_a_strangers_job_with_the_same_id_changes_nothing(portal, answer):
    waiting, charged = portal.start(), settled(portal, 100)
    answer(
        "sacct",
        *(row(job, "COMPLETED", 999, name="thesis", directory="/home/x") for job in (waiting, charged)),
    )
    report = run(portal, fix=True, wait_seconds=0)
    assert kinds(report.remaining) == [("uncharged", waiting.attempt.key)]
    assert stored(portal, waiting).state is State.MISSING
    assert (portal.balance().amount, portal.balance().reserved) == (100 * HOUR - 100, HOUR)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda line: line.replace("1:40", "soon"),
        lambda line: f"extra{FIELD_SEPARATOR}{line}",
        lambda line: line[:20] + "\n",
    ],
    ids=["a bad field", "a field too many", "cut short"],
)
def test_one_bad_row_stops_no_other(portal, answer, spoil):
    first, second, third = (portal.start() for _ in range(3))
    answer("sacct", row(first, "COMPLETED"), spoil(row(second, "COMPLETED")), row(third, "COMPLETED"))
    status, report = bursar_json(portal, "reconcile", "--fix")
    left = [(each["kind"], each["key"]) for each in report["differences"] if not each["fixed"]]
    assert (status, left) == (1, [("bad_record", second.attempt.key)])
    assert [stored(portal, job).cost for job in (first, second, third)] == [100, None, 100]

    before = everything_stored(portal)
    assert bursar(portal, "reconcile", "--fix").exit_code == 1
    assert everything_stored(portal) == before


def test_a_damaged_attempt_stops_no_other(portal, answer):
    damaged, sound = portal.start(), portal.start()
    with portal.site.books.database.transaction() as connection:
        connection.execute(text("UPDATE bursar_attempts SET resources = '{' WHERE external_id = '1'"))
    answer("sacct", row(damaged, "COMPLETED"), row(sound, "COMPLETED"))
    assert kinds(run(portal, fix=True).remaining) == [("bad_record", damaged.attempt.key)]
    assert stored(portal, sound).cost == 100


@pytest.mark.parametrize(
    ("charged", "changes", "rows"),
    [
        pytest.param([100], {}, [], id="purged"),
        pytest.param([100, 50], {"restarts": 1}, [("COMPLETED", 50)], id="first run purged"),
        pytest.param(
            [100, 50],
            {"source": UsageSource.ACCOUNTING},
            [("NODE_FAIL", 9), ("COMPLETED", 50)],
            id="one of three purged",
        ),
        pytest.param([100], {}, [("RUNNING", 999)], id="end not stored yet"),
        pytest.param(
            [100], {"source": UsageSource.DIRECTORY}, [("NODE_FAIL", 9)], id="last run not stored yet"
        ),
        pytest.param([100], {}, [("COMPLETED", 0)], id="closed as a runaway"),
        pytest.param(
            [100], {}, [("REQUEUED", 350), ("FAILED", 1)], id="requeued after its end and turned away"
        ),
        pytest.param(
            [],
            {"outcome": Outcome.NODE_FAIL},
            [("REQUEUED", 350), ("FAILED", 1)],
            id="requeued after its node had failed",
        ),
        pytest.param(
            [100, 50],
            {"outcome": Outcome.CANCELLED},
            [("REQUEUED", 100), ("CANCELLED", 50)],
            id="cancelled in the prolog of its second run",
        ),
    ],
)
def test_a_history_that_proves_nothing_leaves_the_charge(portal, answer, charged, changes, rows):
    job = settled(portal, *charged, **changes)
    answer("sacct", *(row(job, *each) for each in rows))
    assert_clean(portal, everything=True)


def test_a_job_that_ran_again_after_its_end_pays_for_that_run_and_not_for_the_gap(portal, answer):
    job = settled(portal, 100)
    answer("sacct", row(job, "REQUEUED", 350), row(job, "COMPLETED", 50))
    assert_mends(portal, [("wrong_charge", job)], everything=True)
    assert stored(portal, job).cost == 150


def test_a_duplicate_is_cancelled_and_not_billed(portal, answer, intercept, open_tmp_path):
    job = portal.start()
    (job.directory / "bursar" / job.attempt.key / "owner").symlink_to("1.cluster")
    own = row(job, "RUNNING", restarts=0)
    answer("squeue", own, row(job, "PENDING", job_id="900", restarts=0))
    (open_tmp_path / "after").write_text(own)
    intercept("scancel", f'[ "$2" = 900 ] && cp {open_tmp_path}/after {open_tmp_path}/squeue.out')
    assert_mends(portal, [("stray_job", job)])

    answer("squeue")
    answer("sacct", row(job, "COMPLETED"), row(job, "FAILED", 1, job_id="900"))
    assert_mends(portal, [("uncharged", job)])
    assert stored(portal, job).cost == 100


def test_a_job_that_cannot_be_cancelled_stays_a_difference(portal, answer):
    job = settled(portal, 100)
    answer("squeue", row(job, "RUNNING", restarts=1))
    assert kinds(run(portal, fix=True, wait_seconds=0.1).remaining) == [("stray_job", job.attempt.key)]


def test_a_given_up_submission_that_really_ran_is_charged(portal, answer):
    job = portal.start()
    alter(portal, job, **ended_as(Outcome.WITHDRAWN, UsageSource.NOT_RUN, ()), external_id=None)
    settle(portal.site.store, portal.bank, job.attempt)
    answer("sacct", row(job, "COMPLETED", job_id="900"))
    assert_mends(portal, [("uncharged", job)])
    assert (stored(portal, job).external_id, portal.booking(job).charged_credits) == ("900", 100)


def test_new_rates_make_no_difference_and_a_correction_keeps_the_old(portal, answer):
    right, short = settled(portal, 100), settled(portal, 60)
    write_config(portal.config_path.parent, rates={"cpu": 5})
    answer("sacct", row(right, "COMPLETED"), row(short, "COMPLETED"))
    assert_mends(portal, [("wrong_charge", short)])
    assert portal.balance().amount == 100 * HOUR - 200


def test_a_charge_by_hand_stands_when_sacct_knows_the_job(portal, answer):
    job = portal.start()
    alter(portal, job, **ended_as(Outcome.LOST, UsageSource.UNKNOWN, None))
    portal.bank.charge(job.attempt.key, [Run(ONE_CPU, 500)], TESTER)
    run(portal, fix=True)
    assert_clean(portal)
    assert stored(portal, job).cost == 500

    answer("sacct", row(job, "COMPLETED"))
    assert_listed_once(portal, job)
    assert portal.booking(job).charged_credits == 500


def test_a_correction_by_hand_stands_and_each_new_one_is_listed_once(portal, answer):
    job = settled(portal, 100)
    answer("sacct", row(job, "COMPLETED"))
    for seconds in (10, 20):
        portal.bank.correct(job.attempt.key, [Run(ONE_CPU, seconds)], Actor("lead", "slow disk"))
        assert "Entered by lead: slow disk" in run(portal).differences[0].message
        assert_listed_once(portal, job)
        assert portal.booking(job).charged_credits == seconds


def test_a_charge_that_the_bank_lacks_is_made_again_only_on_request(portal, answer):
    job = settled(portal, 100)
    answer("sacct", row(job, "COMPLETED"))
    with portal.site.books.database.transaction() as connection:
        connection.execute(text("UPDATE bursar_bookings SET key = 'elsewhere'"))
        connection.execute(
            text("UPDATE bursar_journal SET booking_key = 'elsewhere' WHERE booking_key <> ''")
        )
    assert kinds(run(portal, fix=True).remaining) == [("missing_charge", job.attempt.key)]
    portal.bank.hold(job.attempt.key, job.attempt.payer, Run(ONE_CPU, 1), TESTER)
    answer("sacct")
    assert_mends(portal, [("uncharged", job)])
    assert portal.booking(job).charged_credits == 100


def test_a_release_by_hand_under_a_running_job_stands(portal, answer):
    job = portal.start()
    answer("squeue", row(job, "RUNNING", restarts=0))
    portal.bank.release(job.attempt.key, TESTER)
    assert_clean(portal)
    answer("squeue", row(job, "COMPLETED", restarts=0))
    assert_mends(portal, [("uncharged", job)])
    answer("sacct", row(job, "COMPLETED"))
    assert_listed_once(portal, job)
    assert portal.balance().available == 100 * HOUR


def test_a_hold_that_the_product_released_under_a_running_job_is_named(portal, answer):
    job = portal.start()
    answer("squeue", row(job, "RUNNING", restarts=0))
    portal.bank.release(job.attempt.key)
    assert kinds(run(portal, fix=True).remaining) == [("missing_hold", job.attempt.key)]
    answer("squeue", row(job, "COMPLETED", restarts=0))
    assert_mends(portal, [("uncharged", job)])
    assert portal.booking(job).charged_credits == 100


def test_a_job_that_is_charged_just_after_it_was_seen_running_lacks_no_hold(portal, answer, mocker):
    job = portal.start()
    answer("squeue", row(job, "RUNNING", restarts=0))
    poll = SlurmBackend.poll

    def poll_and_be_overtaken(*arguments):
        news = poll(*arguments)
        mocker.stop(patched)
        answer("squeue", row(job, "COMPLETED", restarts=0))
        portal.run_until_closed()
        return news

    patched = mocker.patch.object(SlurmBackend, "poll", side_effect=poll_and_be_overtaken, autospec=True)
    assert run(portal).differences == []
    assert portal.booking(job).charged_credits == 100


def test_a_job_that_lost_its_hold_is_charged_to_a_project_in_debt(portal, answer):
    job = portal.start()
    lose_booking(portal, job)
    settled(portal, 101 * HOUR)
    answer("sacct", row(job, "COMPLETED"))
    assert_mends(portal, [("missing_hold", job), ("uncharged", job)])
    assert portal.balance().amount == -HOUR - 100


def test_a_job_that_ends_while_the_books_move_is_charged_in_the_new_ones(portal, answer, open_tmp_path):
    job = portal.start()
    portal.watch()
    url = f"sqlite:///{open_tmp_path}/new.sqlite"
    assert bursar(portal, "database", "move", url).exit_code == 0
    answer("squeue", row(job, "COMPLETED", restarts=0))
    assert not portal.watch().database_is_up
    assert job.attempt.outcome is Outcome.COMPLETED
    answer("squeue")
    write_config(open_tmp_path, url)
    portal.restart()
    portal.watch()
    assert (portal.balance().amount, portal.balance().reserved) == (100 * HOUR - 100, 0)
    assert_clean(portal)


def test_two_fixes_at_once_charge_once(portal, answer):
    jobs = [portal.start() for _ in range(4)] + [settled(portal, 60) for _ in range(4)]
    answer("sacct", *(row(job, "COMPLETED") for job in jobs))
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda _: run(portal, fix=True), range(2)))
    assert [report.remaining for report in reports] == [[], []]
    assert (portal.balance().amount, portal.balance().reserved) == (100 * HOUR - 800, 0)
    assert_clean(portal)


def test_the_spool_is_replayed_only_by_a_fix(portal):
    job = portal.start()
    ended = ended_as(Outcome.COMPLETED, UsageSource.CONTROLLER, (Run(ONE_CPU, 100),))
    portal.site.spool.keep(replace(job.attempt, **ended))
    assert_mends(portal, [("uncharged", job)])
    assert (stored(portal, job).cost, portal.site.spool.entries()) == (100, [])


def test_a_silent_slurmdbd_is_not_taken_for_no_such_job(portal, intercept):
    job = portal.start()
    alter(portal, job, state=State.MISSING, deadline_at=time.time() - HOUR)
    settled(portal, 100)
    intercept("sacct", "echo 'sacct: error: Problem talking to the database: Connection refused' >&2")
    result = bursar(portal, "reconcile", "--fix")
    assert (result.exit_code, "Connection refused" in result.stderr) == (3, True)
    assert (stored(portal, job).state, portal.balance().reserved) == (State.MISSING, HOUR)


def test_jobs_that_private_data_hides_are_not_taken_for_gone(portal, answer, monkeypatch):
    job = portal.start()
    alter(portal, job, unix_uid=4242, state=State.MISSING, deadline_at=time.time() - HOUR)
    monkeypatch.setattr(os, "getuid", lambda: 1)
    answer("scontrol", "PrivateData             = jobs,usage\nSlurmUser               = slurm(64030)\n")
    answer("sacctmgr", "None\n")
    report = run(portal, fix=True)
    assert (report.differences, "Unix user 4242" in report.unanswered[0]) == ([], True)

    answer("sacctmgr", "Operator\n")
    assert kinds(run(portal).differences) == [("hold_without_job", job.attempt.key)]


@pytest.mark.parametrize("has_attempts", [True, False])
def test_a_routine_run_looks_back_to_where_restored_books_break_off(
    portal, intercept, open_tmp_path, has_attempts
):
    now = time.time()
    with portal.site.books.database.transaction() as connection:
        connection.execute(text("UPDATE bursar_installation SET created_at = :at"), {"at": now - 20 * DAY})
    if has_attempts:
        alter(portal, settled(portal, 100), created_at=now - 10 * DAY, closed_at=now - 10 * DAY)
    key = make_job_key(portal.site.store.installation, "77", now - 8 * DAY) + "-1"
    lost = row(None, "COMPLETED", job_id="900", name=f"g77::alpha::{key}", directory="/jobs/77")
    (open_tmp_path / "lost").write_text(lost)
    ran_at = time.strftime("--starttime=%Y-%m-%d", time.gmtime(now - 8 * DAY))
    asks_early_enough = f'[[ $a = --starttime=* && $a < "{ran_at}" ]]'
    intercept("sacct", f'for a in "$@"; do {asks_early_enough} && cat {open_tmp_path}/lost; done; true')
    for options in ({}, {"everything": True}):
        assert kinds(run(portal, **options).differences) == [("unknown_job", key)]
    assert "--all" in run(portal).notes[0]


def test_the_search_reads_whole_records_only_where_a_name_is_not_accounted_for(portal, answer, open_tmp_path):
    job, log = settled(portal, 100), open_tmp_path / "sacct.log"
    answer("sacct", row(job, "COMPLETED"), row(job, "COMPLETED", job_id="800", name="thesis"))
    assert_clean(portal)
    assert all("--format=JobName" in call or "--jobs=" in call for call in log.read_text().splitlines())
    resent = row(job, "COMPLETED", job_id="900", name=f"g::alpha::{job.attempt.key}.2")
    answer("sacct", row(job, "COMPLETED"), resent)
    assert ("unknown_job", job.attempt.key) in kinds(run(portal).differences)


def test_a_routine_run_leaves_old_attempts_to_a_full_one(portal, answer, open_tmp_path, monkeypatch):
    monkeypatch.setattr("galaxy_runner.attempts.store._KEYS_PER_PAGE", 2)
    monkeypatch.setattr(unmatched_jobs, "_ATTEMPTS_PER_WINDOW", 2)
    jobs, long_ago = [settled(portal, 60) for _ in range(3)], time.time() - 5 * DAY
    for job in jobs:
        alter(portal, job, created_at=long_ago, closed_at=long_ago)
    answer("sacct", *(row(job, "COMPLETED") for job in jobs))
    assert bursar_json(portal, "reconcile")[1]["closed_attempts"] == 0
    day = time.strftime("%Y-%m-%d", time.gmtime(long_ago))
    assert bursar_json(portal, "reconcile", "--since", day)[1]["remaining"] == 3
    assert bursar(portal, "reconcile", "--all", "--fix").exit_code == 0
    assert portal.balance().amount == 100 * HOUR - 300
    calls = (open_tmp_path / "sacct.log").read_text().splitlines()
    assert all("--user=" in call and "--starttime=" in call and "--endtime=" in call for call in calls)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--all", "--since", "2020-01-01"], "not both"),
        (["--since", "2999-01-01"], "no later than today"),
        (["--galaxy-database", "universe"], "must be given as"),
        (["--galaxy-database", "sqlite:///{directory}/absent.sqlite"], "does not exist"),
        (["--galaxy-database", "sqlite:///{directory}/bursar.sqlite"], "not a Galaxy database"),
        (["--galaxy-database", "postgresql://galaxy:se@x/cret@/galaxy?host={directory}"], "%40"),
    ],
)
def test_bad_usage_names_its_cause(portal, open_tmp_path, arguments, cause):
    result = bursar(portal, "reconcile", *(each.format(directory=open_tmp_path) for each in arguments))
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_a_silent_galaxy_stops_nothing_else_and_its_password_is_not_shown(portal, open_tmp_path):
    job = portal.open(portal.create())
    url = f"postgresql://galaxy:secret@/galaxy?host={open_tmp_path}"
    result = bursar(portal, "reconcile", "--fix", "--galaxy-database", url)
    assert (result.exit_code, stored(portal, job).state) == (3, State.RELEASED)
    assert "secret" not in result.output + str(GalaxyDatabase(url))


def test_a_job_that_was_refunded_in_full_stays_free_when_sacct_has_more(portal, answer):
    job = settled(portal, 100, source=UsageSource.DIRECTORY)
    assert bursar(portal, "refund", job.attempt.key).exit_code == 0
    answer("sacct", row(job, "COMPLETED", 300))
    assert_listed_once(portal, job)
    assert portal.balance().amount == 100 * HOUR
