"""Answers that a test cluster does not give of itself, put in the place of `squeue`'s and `sacct`'s."""

import logging
import time

import pytest

from cluster_state.commands import NoAnswer
from cluster_state.slurm import queued
from cluster_state.slurm.records import FIELD_SEPARATOR
from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.states import State
from galaxy_runner.slurm.queries import stuck_reasons
from tests.galaxy_runner.attempts.harness import HOUR, SMALL
from tests.galaxy_runner.attempts.planting import overwrite
from tests.galaxy_runner.slurm.rows import END, START, queue_row, row

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")


@pytest.fixture
def answer(intercept, open_tmp_path):
    def set_output(command, *lines):
        output = open_tmp_path / f"{command}.out"
        output.write_text("".join(lines))
        intercept(command, f"cat {output}")

    return set_output


@pytest.fixture
def portal(make_portal, answer):
    portal = make_portal()
    answer("sbatch", "77\n")
    answer("squeue")
    answer("sacct")
    return portal


@pytest.mark.parametrize("counted", ["", ",node=1"])
def test_a_job_whose_nodes_slurm_miscounted_as_it_ended_pays_for_those_that_it_had(portal, answer, counted):
    job = portal.start()
    line = queue_row(job, "COMPLETED", cpus=2).replace(",node=1", counted).replace("node1", "node[1-2]")
    answer("squeue", line)
    portal.round()
    assert (job.attempt.cost, job.attempt.runs[0].resources.nodes) == (20, 2)


@pytest.mark.parametrize(
    ("state", "outcome"), [("CANCELLED by 1001", Outcome.CANCELLED), ("OUT_OF_MEMORY", Outcome.OUT_OF_MEMORY)]
)
def test_slurms_newer_states_settle(portal, answer, state, outcome):
    job = portal.start()
    answer("sacct", row(job, state))
    portal.round()
    assert (job.attempt.outcome, job.attempt.cost) == (outcome, 10)


def test_an_unknown_state_keeps_its_hold_and_is_reported_once(portal, answer, caplog):
    job = portal.start()
    answer("squeue", queue_row(job, "HIBERNATING"))
    with caplog.at_level(logging.WARNING):
        portal.round()
        portal.round()
    assert (job.attempt.state, portal.balance().reserved) == (State.SUBMITTED, HOUR)
    assert caplog.text.count("unknown state HIBERNATING") == 1


def test_a_strangers_job_with_the_same_id_is_ignored(portal, answer):
    job = portal.start()
    answer("sacct", row(job, "COMPLETED", name="thesis", directory="/home/someone"))
    portal.round()
    assert (job.attempt.state, portal.balance().reserved) == (State.MISSING, HOUR)


def test_usage_waits_until_sacct_has_every_run(portal, answer):
    job = portal.start()
    answer("squeue", queue_row(job, "COMPLETED", elapsed="30:00", restarts=2))
    runs = [row(job, "REQUEUED", "01:00:00")] * 2 + [row(job, "COMPLETED", "00:30:00")]
    answer("sacct", runs[0], row(job, "NODE_FAIL"))
    portal.round()
    portal.round()
    assert (job.attempt.outcome, job.attempt.state) == (Outcome.COMPLETED, State.MEASURING)
    answer("sacct", *runs)
    portal.round()
    assert job.attempt.cost == 2.5 * HOUR


@pytest.mark.parametrize("is_forgotten", [False, True])
@pytest.mark.parametrize("unended", [0, 1])
def test_a_run_whose_end_sacct_lacks_is_not_charged_up_to_now(portal, answer, is_forgotten, unended):
    job = portal.start()
    if not is_forgotten:
        answer("squeue", queue_row(job, "COMPLETED", restarts=1))
    runs = [row(job, "REQUEUED"), row(job, "COMPLETED")]
    early = list(runs)
    early[unended] = runs[unended].replace("0:10", "9:00").replace(END, "Unknown")
    answer("sacct", *early)
    portal.round()
    portal.round()
    assert portal.balance().reserved == HOUR
    answer("sacct", *runs)
    portal.round()
    assert job.attempt.cost == 20


@pytest.mark.parametrize("is_forgotten", [False, True])
@pytest.mark.parametrize("state", ["COMPLETED", "FAILED", "CANCELLED"])
def test_a_run_whose_start_sacct_lacks_is_not_free(portal, answer, is_forgotten, state):
    job = portal.start()
    (job.directory / "bursar" / job.attempt.token / "owner").symlink_to("77.cluster")
    if not is_forgotten:
        answer("squeue", queue_row(job, state, restarts=1))
    answer("sacct", row(job, "REQUEUED"), row(job, state, "00:00:00").replace("node1", "None assigned"))
    portal.round()
    portal.round()
    assert portal.balance().reserved == HOUR
    answer("sacct", row(job, "REQUEUED"), row(job, state))
    portal.round()
    assert job.attempt.cost == 20


@pytest.mark.parametrize(("notice", "cost"), [("JOB REQUEUE", 10), ("PREEMPTION", None)])
def test_a_run_that_the_controller_shows_again_after_a_requeue_counts_once(portal, answer, notice, cost):
    job = portal.start()
    log = f"start|0|1|100||normal|normal|0\nend|10|143|CANCELLED AT noon DUE TO {notice}\n"
    (job.directory / "bursar" / job.attempt.token / "runs").write_text(log)
    answer("squeue", queue_row(job, "CANCELLED", restarts=1))
    portal.round()
    job.attempt = overwrite(portal.site, job.attempt, deadline_at=1.0)
    portal.round()
    # That the run was preempted, and so free, rests on the job's own word alone.
    assert (job.attempt.cost, portal.balance().reserved) == (cost, 0 if cost else HOUR)


@pytest.mark.parametrize(
    ("states", "cost"),
    [(["REQUEUED", "REQUEUED"], 20), (["REQUEUED", "PREEMPTED"], 10), (["REQUEUED", "REQUEUED", None], 20)],
)
def test_a_job_cancelled_in_a_requeue_pays_by_sacct_though_it_logged_no_end(portal, answer, states, cost):
    job = portal.start()
    log = "".join(f"start|0|1|100||normal|normal|{restart}\n" for restart in range(2))
    (job.directory / "bursar" / job.attempt.token / "runs").write_text(log)
    never_begun = row(job, "CANCELLED", "00:00:00").replace("node1", "None assigned")
    rows = [row(job, state) if state else never_begun for state in states]
    answer("squeue", queue_row(job, "CANCELLED", elapsed="9:00", restarts=2))
    answer("sacct", rows[0])
    portal.round()
    portal.round()
    assert portal.balance().reserved == HOUR
    answer("sacct", *rows)
    portal.round()
    assert (job.attempt.outcome, job.attempt.cost) == (Outcome.CANCELLED, cost)


@pytest.mark.parametrize("seen_first", ["COMPLETED", "NODE_FAIL"])
def test_a_forgotten_job_is_not_settled_while_sacct_lacks_a_run_that_it_logged(portal, answer, seen_first):
    job = portal.start()
    log = [
        f"start|{at}|1|100||normal|normal|{restart}\nend|{at + 10}|0|\n" for restart, at in enumerate((0, 50))
    ]
    (job.directory / "bursar" / job.attempt.token / "runs").write_text("".join(log))
    nameless = row(job, "REQUEUED", name="allocation").replace(str(job.directory), "")
    answer("sacct", nameless, row(job, seen_first))
    portal.round()
    assert (job.attempt.state, portal.balance().reserved) == (State.MISSING, HOUR)
    answer("sacct", row(job, "REQUEUED"), row(job, "COMPLETED"))
    portal.round()
    assert (job.attempt.outcome, job.attempt.cost, job.attempt.restarts) == (Outcome.COMPLETED, 20, 1)


@pytest.mark.parametrize(
    ("end", "outcome", "cost"),
    [
        ("end|60|0|", Outcome.COMPLETED, 60),
        ("end|598|0|", Outcome.COMPLETED, 600),
        ("", Outcome.CANCELLED, 600),
    ],
)
def test_a_job_that_finished_before_a_cold_start_keeps_its_result_and_pays_for_no_outage(
    portal, answer, end, outcome, cost
):
    job = portal.start()
    job.attempt = overwrite(portal.site, job.attempt, created_at=job.attempt.created_at - 600)
    (job.directory / "bursar" / job.attempt.token / "runs").write_text(
        f"start|0|1|100||normal|normal|0\n{end}"
    )
    answer("sacct", row(job, "CANCELLED", "10:00"))
    portal.round()
    assert (job.attempt.outcome, job.attempt.cost) == (outcome, cost)


def test_a_forged_log_does_not_lower_a_requeued_run_that_sacct_has(portal, answer):
    job = portal.start()
    log = "start|0|1|100||normal|normal|0\nend|0|143|CANCELLED AT noon\n"
    (job.directory / "bursar" / job.attempt.token / "runs").write_text(log)
    answer("squeue", queue_row(job, "COMPLETED", elapsed="9:00", restarts=1))
    answer("sacct", row(job, "REQUEUED", "0:40"))
    portal.round()
    job.attempt = overwrite(portal.site, job.attempt, deadline_at=1.0)
    portal.round()
    assert job.attempt.cost == 40 + 9 * 60


def test_a_job_that_removed_its_marker_is_not_sent_again_or_let_off(portal, answer):
    unconfirmed, runaway = portal.start(), portal.start()
    answer("sacct", row(unconfirmed, "COMPLETED"), row(runaway, "RUNNING"))
    unconfirmed.attempt = overwrite(
        portal.site, unconfirmed.attempt, state=State.SUBMITTING, external_id=None, deadline_at=1.0
    )
    runaway.attempt = overwrite(portal.site, runaway.attempt, state=State.MISSING, deadline_at=1.0)
    portal.watch()
    assert (unconfirmed.attempt.cost, runaway.attempt.state) == (10, State.UNRESOLVED)


def test_a_deadline_set_while_the_clock_was_a_day_ahead_is_brought_back(portal):
    job = portal.start()
    job.attempt = overwrite(
        portal.site, job.attempt, state=State.MISSING, deadline_at=time.time() + 24 * HOUR
    )
    portal.round()
    assert job.attempt.deadline_at <= time.time() + portal.site.settings.accounting_lag_seconds


def test_the_handlers_zone_and_its_clock_changes_do_not_matter(portal, intercept, open_tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "Europe/Oslo")
    job = portal.start()
    # From 02:30 CEST to 02:15 CET. Only Slurm's own count of seconds is read, and the period is asked in UTC.
    (open_tmp_path / "row").write_text(row(job, "COMPLETED", "00:45:00"))
    intercept("sacct", f'[ "$TZ" = UTC ] && cat {open_tmp_path}/row')
    portal.round()
    assert job.attempt.cost == 45 * 60


@pytest.mark.parametrize("damage", [("0:10", "INVALID"), ("cpu=1", "cpu=many"), (FIELD_SEPARATOR, " ")])
def test_one_bad_record_does_not_stop_the_rest(portal, answer, damage):
    jobs = [portal.start() for _ in range(3)]
    rows = [queue_row(job, "COMPLETED") for job in jobs]
    answer("squeue", rows[0], rows[1].replace(*damage, 1), rows[2])
    portal.round()
    assert [job.attempt.state for job in jobs] == [State.SETTLED, State.SUBMITTED, State.SETTLED]
    assert jobs[1].attempt.deadline_at is None, "it is not taken to be missing"


@pytest.mark.parametrize(
    "squeue", ["printf 77", "echo 'squeue: error: Unable to contact slurm controller' >&2", "kill -9 $$"]
)
def test_a_cut_off_or_failed_listing_is_not_an_empty_queue(make_portal, answer, intercept, squeue):
    portal = make_portal(dispatch={"accounting_lag_seconds": 0})
    answer("sbatch", "77\n")
    answer("sacct")
    intercept("squeue", squeue)
    job = portal.start()
    portal.round()
    assert job.attempt.state is State.SUBMITTED
    answer("squeue")
    portal.round()
    assert job.attempt.outcome is Outcome.LOST


def test_a_charge_may_exceed_the_hold(portal, answer):
    job = portal.start(spec=SMALL)
    (job.directory / "bursar" / job.attempt.token / "owner").symlink_to("77.cluster")
    answer("squeue", queue_row(job, "TIMEOUT", elapsed="2-00:00:30", cpus=4))
    portal.round()
    assert portal.balance().available == 100 * HOUR - 4 * (48 * HOUR + 30) < 0
    assert job.attempt.outcome is Outcome.TIMEOUT


@pytest.mark.parametrize(
    ("error", "state"),
    [
        ("Rate limit exceeded, please retry momentarily", State.HELD),
        ("Unable to create job record, try again", State.HELD),
        ("MaxJobCount limit reached", State.HELD),
        ("System submissions disabled", State.HELD),
        ("Invalid authentication credential", State.HELD),
        ("Name an account and try again", State.ENDED),
    ],
)
def test_a_job_waits_out_an_error_that_will_pass(portal, intercept, error, state):
    intercept("sbatch", f"echo 'sbatch: error: Batch job submission failed: {error}' >&2; exit 1")
    assert portal.start().attempt.state is state


def test_a_list_of_waiting_jobs_that_cannot_be_read_is_no_answer(portal, answer):
    job = portal.start()
    answer("squeue", FIELD_SEPARATOR.join("?" for _ in queued.FIELDS) + f"{queued.RECORD_END}\n")
    with pytest.raises(NoAnswer, match="cannot be read"):
        stuck_reasons([job.attempt])


@pytest.mark.parametrize(
    ("reason", "priority", "partitions", "is_stuck"),
    [
        ("Job's QOS not permitted to use this partition (a denies normal including normal)", 1, "a", True),
        ("uid 1 not in group permitted to use this partition (a). groups allowed: bin", 1, "a", True),
        ("uid 1 not in group permitted to use this partition (a). groups allowed: bin", 1, "a,b", False),
        ("Reservation course was deleted", 0, "a", True),
        ("Reservation", 1, "a", False),
    ],
)
def test_a_job_is_stuck_also_where_slurm_says_why_in_a_sentence(
    portal, answer, reason, priority, partitions, is_stuck
):
    job = portal.start()
    values = {"JobArrayID": 77, "State": "PENDING", "Partition": partitions, "PriorityLong": priority}
    values |= {"Reason": reason, "NumCPUs": 1, "NumNodes": 1, "MinCpus": 1}
    line = FIELD_SEPARATOR.join(str(values.get(name, "")) for name in queued.FIELDS)
    answer("squeue", f"{line}{queued.RECORD_END}\n")
    assert stuck_reasons([job.attempt]) == ({job.attempt.key: reason} if is_stuck else {})


@pytest.mark.parametrize(
    ("first_nodes", "sizes"), [("node[1-2]", [(2, 8, 200), (1, 4, 50)]), ("node1", [(1, 4, 200), (1, 4, 50)])]
)
def test_a_job_pays_what_was_held_for_a_first_size_that_sacct_has_overwritten(
    portal, answer, first_nodes, sizes
):
    job = portal.start(spec=f"{SMALL} --nodes=1-2 --ntasks=8")
    first, last = (row(job, state, cpus=4).replace("100M", "50M") for state in ("RESIZING", "COMPLETED"))
    answer("sacct", first.replace("node1", first_nodes), last.replace(START, END))
    portal.round()
    paid = [run.resources for run in job.attempt.runs]
    assert [(each.nodes, each.cpus, each.memory_mb) for each in paid] == sizes
