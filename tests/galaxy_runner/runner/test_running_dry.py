"""Jobs that outlive their holds: they grow, are warned, stopped, paused and resumed."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from sqlalchemy import NullPool, create_engine, select, text
from sqlalchemy.orm import Session

from accounting.tables import journal
from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.runner.parking import record_slurm_ids
from tests.galaxy_runner.attempts.harness import HOUR, QUICK_DISPATCH, accounted_cpu_seconds, wait_for
from tests.galaxy_runner.portal.client import notifications

WARNING = "Ask now for more hours"
REASON = "stopped because the project had run out of hours"
PAUSING = QUICK_DISPATCH | {"when_short_of_funds": "pause"}
# A project of 12 seconds runs dry after about 5, and is stopped only after two minutes.
PATIENT = {"first_seconds": 3, "grace_percent": 1000}
STRICT = PATIENT | {"grace_percent": 0}


def with_seconds(portal, seconds):
    return portal.member(hours=seconds / HOUR)


def wait_for_warning(member, job_id):
    wait_for(lambda: WARNING in member.client.message(job_id), "the warning on the output")
    assert member.client.state(job_id) == "running"


def news(member, count):
    def probe():
        subjects = [each["subject"].replace(member.project, "P") for each in notifications(member.client)]
        of_jobs = sorted(each for each in subjects if "jobs" in each.lower())
        return len(of_jobs) >= count and of_jobs

    return wait_for(probe, f"{count} notifications")


def resume(member, job_id):
    member.client.request("PUT", f"/api/jobs/{job_id}/resume")


def paid_outcomes(member, job_id):
    """Checks that each of the job's attempts has paid, once, just what `sacct` counts."""
    portal = member.portal
    attempts = portal.closed_attempts(job_id)
    for each in attempts:
        used = accounted_cpu_seconds(portal.slurm, each.external_id) if each.external_id else 0
        charged = -sum(amount for kind, amount in entries(portal, each) if kind == "charge")
        assert charged == (0 if each.is_free else used)
    return [each.outcome for each in attempts]


def entries(portal, attempt):
    query = select(journal.c.kind, journal.c.amount).filter_by(booking_key=attempt.key)
    return portal.site.books.database.rows(query.order_by(journal.c.id))


def growths(portal, job_id):
    return [kind for kind, _ in entries(portal, portal.attempts(job_id)[0])].count("growth")


def test_a_job_is_stopped_after_a_warning_and_not_resubmitted(portal, edit_config, gate):
    edit_config(holds=PATIENT)
    member = with_seconds(portal, 12)
    manager, bystander = member.colleague(manager=True), member.colleague()
    job_id = member.run("long_stopped", {"gate": str(gate("never"))})
    wait_for_warning(member, job_id)
    short, stopped = "Running jobs of project P need more hours", "Jobs of project P were stopped"
    assert news(member, 1) == news(manager, 1) == [short]
    assert member.client.state(job_id) == "running"

    edit_config(holds=STRICT)
    assert member.client.wait(job_id) == "error"
    assert REASON in member.client.message(job_id)
    assert news(member, 2) == news(manager, 2) == [stopped, short]
    assert notifications(bystander.client) == []
    assert paid_outcomes(member, job_id) == [Outcome.OUT_OF_FUNDS]
    (attempt,) = portal.attempts(job_id)
    assert (member.balance().amount, member.balance().reserved) == (12 - attempt.cost, 0)
    log = portal.galaxy.log()
    assert f"Project {member.project} has no hours free for its running jobs" in log
    assert log.count(f"Stopping job {attempt.external_id}, as project {member.project} has run out") == 1


def test_a_deposit_in_time_saves_the_job_and_clears_the_warning_from_copies_too(portal, edit_config, gate):
    edit_config(holds=PATIENT)
    member = with_seconds(portal, 12)
    client, job_id = member.client, member.run("long_saved", {"gate": str(gate("go"))})
    wait_for_warning(member, job_id)
    original = {"source": "hda", "content": client.dataset(job_id)["id"]}
    copy = client.post(f"/api/histories/{client.new_history()}/contents", original)
    assert WARNING in copy["misc_info"]
    member.deposit(hours=1)
    wait_for(lambda: not client.message(job_id), "the warning to go")
    assert not client.get(f"/api/datasets/{copy['id']}")["misc_info"]
    edit_config(holds=STRICT)
    wait_for(lambda: member.balance().reserved > 24, "the hold to pass twice what the project had")
    gate("go").touch()
    assert (client.wait(job_id), client.message(job_id)) == ("ok", "")
    assert paid_outcomes(member, job_id) == [Outcome.COMPLETED]


def test_a_paused_job_and_its_dependant_run_afresh_after_a_deposit(portal, edit_config, gate):
    edit_config(holds=PATIENT, dispatch=PAUSING)
    member = with_seconds(portal, 6)
    client, job_id = member.client, member.run("long_paused", {"gate": str(gate("go"))})
    dependant = member.run("copy", {"input": {"src": "hda", "id": client.dataset(job_id)["id"]}})
    wait_for(gate("go.pid").exists, "the tool to start")
    edit_config(holds=STRICT, dispatch=PAUSING)
    assert [client.wait(each) for each in (job_id, dependant)] == ["paused"] * 2
    assert "starts from the beginning when resumed" in client.message(job_id)
    portal.closed_attempts(job_id)
    if (left := member.balance().amount) > 0:
        member.withdraw(hours=left / HOUR)

    resume(member, job_id)
    assert [client.wait(each) for each in (job_id, dependant)] == ["paused"] * 2
    assert client.message(job_id).startswith("Paused; resume it after a deposit.")

    member.deposit(hours=1)
    gate("go").touch()
    resume(member, job_id)
    assert [client.wait(each) for each in (job_id, dependant)] == ["ok"] * 2
    assert (client.output(dependant), client.message(job_id)) == ("began\ndone\n", "")
    assert paid_outcomes(member, job_id) == [Outcome.OUT_OF_FUNDS, Outcome.UNFUNDED, Outcome.COMPLETED]
    # The rules took none of them for a retry.
    assert {each.resources.memory_mb for each in portal.attempts(job_id)} == {100}


@pytest.mark.parametrize(
    ("tool", "inputs", "resubmissions", "memory_mb", "destination"),
    [
        ("long_queued", {}, 0, 70_000, "for_days"),
        ("work_then_queued", {"seconds": 1, "memory_mb": 400}, 1, 2048, "on_hugemem"),
    ],
    ids=["by its rules", "resubmitted"],
)
def test_a_job_that_is_stopped_in_slurms_queue_waits_again(
    portal, edit_config, gate, tool, inputs, resubmissions, memory_mb, destination
):
    edit_config(holds=STRICT | {"first_seconds": 8})
    # What 5 cores hold, and 1.
    member = with_seconds(portal, 48)
    blocker = portal.slurm.submit("sleep 600", "--partition=hugemem", "--exclusive", "--mem=100")
    try:
        gate("go").touch()
        job_id = member.run(tool, inputs or {"gate": str(gate("go"))})
        wait_for(
            lambda: [each for each in portal.attempts(job_id)[resubmissions:] if each.external_id], "Slurm"
        )
        running = member.run("long_stopped", {"gate": str(gate("never"))})
        wait_for(lambda: member.client.message(job_id).startswith("Waiting"), "the job to wait again")
        assert member.client.state(running) == "running"
        member.deposit(hours=1)
        member.client.cancel(running)
    finally:
        portal.slurm.run("scancel", blocker)
    assert member.client.wait(job_id) == "ok"
    assert "hours" not in member.client.message(job_id)
    assert paid_outcomes(member, job_id)[resubmissions:] == [Outcome.OUT_OF_FUNDS, Outcome.COMPLETED]
    stopped, last = portal.attempts(job_id)[-2:]
    assert (stopped.cost, last.created_at) == (0, stopped.created_at)
    assert (last.resources.memory_mb, last.destination) == (memory_mb, destination)
    counted_by_rules = "SELECT id FROM job_state_history WHERE job_id = :id AND state = 'resubmitted'"
    assert len(portal.sql(counted_by_rules, id=portal.number_of(job_id))) == resubmissions
    assert not [each for each in notifications(member.client) if "were stopped" in each["subject"]]


@contextmanager
def unheard_of(launcher_pid):
    """The job's slurmstepd is held up, so the controller does not learn of the job's end."""
    stepd = next(each for each in psutil.Process(launcher_pid).parents() if each.name() == "slurmstepd")
    os.kill(stepd.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(stepd.pid, signal.SIGCONT)


def test_jobs_that_finish_as_they_are_being_stopped_keep_their_results(portal, edit_config, gate):
    edit_config(holds=STRICT)
    member = with_seconds(portal, 6)
    # They start together, or the first one's hold could grow by the hours that the second needs.
    portal.slurm.run("scontrol", "update", "PartitionName=normal", "State=DOWN")
    try:
        job_ids = [member.run("work_slow_to_stop", {"gate": str(gate(name))}) for name in ("first", "second")]
        wait_for(
            lambda: all(any(each.external_id for each in portal.attempts(job_id)) for job_id in job_ids),
            "both jobs to be queued",
        )
    finally:
        portal.slurm.run("scontrol", "update", "PartitionName=normal", "State=UP")
    for job_id in job_ids:
        portal.slurm_id_once_running(member, job_id)
    wait_for(
        lambda: all(portal.attempts(each)[0].stopped_at for each in job_ids), "the decision to stop them"
    )
    gate("first").touch()
    (second,) = portal.attempts(job_ids[1])
    pid_file, log = gate("second.pid"), Path(second.directory, "bursar", second.token, "runs")
    with unheard_of(int(wait_for(lambda: pid_file.exists() and pid_file.read_text(), "the tool to start"))):
        gate("second").touch()
        wait_for(lambda: "end|" in log.read_text(), "the job's script to end")
        portal.slurm.run("scancel", second.external_id)
    for job_id in job_ids:
        assert member.client.wait(job_id) == "ok"
        assert (member.client.output(job_id), member.client.message(job_id)) == ("done\n", "")
        assert paid_outcomes(member, job_id) == [Outcome.COMPLETED]
    assert portal.slurm.job_state(second.external_id) in ("CANCELLED", "COMPLETING")


def test_growing_warning_pausing_and_resuming_outlast_a_killed_handler(portal, edit_config, gate):
    edit_config(holds=PATIENT, dispatch=PAUSING)
    members = rich, warned, resumed, unpaused = [with_seconds(portal, each) for each in (HOUR, 18, 3, 3)]
    job_ids = [each.run("long_growing", {"gate": str(gate("go"))}) for each in members]
    growing, warned_job, resumed_job, unpaused_job = job_ids
    engine, number = (
        create_engine(portal.galaxy.database_url, poolclass=NullPool),
        portal.number_of(unpaused_job),
    )
    wait_for_warning(unpaused, unpaused_job)
    with engine.begin() as connection:
        # The handler dies once the books have this job's end, and before Galaxy has. Nor has Galaxy its id.
        connection.execute(
            text("UPDATE job SET job_runner_external_id = NULL WHERE id = :id"), {"id": number}
        )
        assert resumed.client.wait(resumed_job) == "paused"
        assert portal.closed_attempts(unpaused_job)[0].outcome is Outcome.OUT_OF_FUNDS
        wait_for_warning(warned, warned_job)
        news(resumed, 2)  # A notice goes at most once, so a kill as it is being sent would lose it.
        portal.galaxy.kill_handler()
    try:
        grown_before = growths(portal, growing)
        for member in (warned, resumed, unpaused):
            member.deposit(hours=1)
        resume(resumed, resumed_job)
        with Session(engine) as session:
            # As a handler does when it is told to stop.
            portal.sql("UPDATE job SET handler = 'aside' WHERE id = :id", id=number)
            record_slurm_ids(session, portal.site.store, "handler0", "slurm")
            portal.sql("UPDATE job SET handler = 'handler0' WHERE id = :id", id=number)
    finally:
        portal.galaxy.start_handler()

    assert unpaused.client.wait(unpaused_job) == "paused"
    wait_for(lambda: not warned.client.message(warned_job), "the warning to go")
    wait_for(lambda: growths(portal, growing) > grown_before >= 2, "the hold to grow on")
    gate("go").touch()
    for member, job_id in zip(members[:3], job_ids, strict=False):
        assert (member.client.wait(job_id), member.client.output(job_id)) == ("ok", "began\ndone\n")
    assert [paid_outcomes(*each) for each in zip(members, job_ids, strict=True)] == [
        [Outcome.COMPLETED],
        [Outcome.COMPLETED],
        [Outcome.OUT_OF_FUNDS, Outcome.COMPLETED],
        [Outcome.OUT_OF_FUNDS],
    ]
    assert (rich.balance().amount, rich.balance().reserved) == (HOUR - portal.attempts(growing)[0].cost, 0)
    assert len(news(resumed, 2)) == 2


def test_the_low_balance_warning_counts_what_a_running_job_has_used(portal, edit_config, gate):
    edit_config(warnings={"check_seconds": 1})
    member = portal.member(hours=10)
    job_id = member.take_hours(10, gate("go"))
    earlier = "UPDATE job_state_history SET create_time = create_time - interval '510 min' WHERE job_id = :id"
    portal.sql(earlier, id=portal.number_of(job_id))
    [warning] = wait_for(lambda: notifications(member.client), "the warning")
    gate("go").touch()
    assert warning["subject"] == f"Project {member.project} is running low on hours"
    assert "has 1.5 hours left for you, of which jobs hold 1.5 hours" in warning["message"]
    assert member.client.wait(job_id) == "ok"
