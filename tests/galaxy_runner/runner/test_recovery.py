"""A real handler through a crash and an outage of the books."""

from sqlalchemy import NullPool, create_engine, text

from accounting.database.connections import SCHEMA_REVISION
from accounting.database.sql import VERSION_TABLE
from galaxy_runner.attempts.attempt import Outcome
from tests.galaxy_runner.attempts.harness import HOUR, accounted_cpu_seconds, wait_for


def test_a_killed_handler_takes_up_every_job_where_it_was(portal, gate):
    member = portal.member(hours=9)
    running, unrecorded, ended_unrecorded, deleted = job_ids = [
        member.run("work_until_told", {"gate": str(gate(name))}, time=2)
        for name in ("late", "late", "early", "late")
    ]
    slurm_ids = [portal.slurm_id_once_running(member, job_id) for job_id in job_ids]
    waiting = member.run(time=5)
    assert member.client.wait(waiting, "waiting") == "waiting"

    portal.galaxy.kill_handler()
    # As if killed between Slurm's answer and Galaxy's note of it: Galaxy will dispatch these two again.
    for job_id in (unrecorded, ended_unrecorded):
        forget = "UPDATE job SET job_runner_external_id = NULL, state = 'queued' WHERE id = :id"
        portal.sql(forget, id=portal.number_of(job_id))
    gate("early").touch()
    member.client.cancel(deleted)
    portal.galaxy.start_handler()

    assert member.client.wait(ended_unrecorded) == "ok"
    assert portal.slurm_id_once_running(member, unrecorded) == slurm_ids[1]
    assert portal.closed_attempts(deleted)[0].outcome is Outcome.CANCELLED
    assert member.client.wait(waiting, "waiting") == "waiting"
    gate("late").touch()
    assert [member.client.wait(job_id) for job_id in (running, unrecorded, waiting)] == ["ok"] * 3
    used = 0
    for job_id in (*job_ids, waiting):
        (attempt,) = portal.closed_attempts(job_id)
        assert len(portal.slurm_job_names(attempt)) == 1
        used += accounted_cpu_seconds(portal.slurm, attempt.external_id)
    assert (member.balance().amount, member.balance().reserved) == (9 * HOUR - used, 0)


def test_on_a_schema_mismatch_new_jobs_wait_and_running_ones_finish_and_pay_later(portal, member, gate):
    running = member.run("work_until_told", {"gate": str(gate("go"))})
    slurm_id = portal.slurm_id_once_running(member, running)
    portal.sql(f"UPDATE {VERSION_TABLE} SET version_num = 'other'")
    try:
        new = member.run()
        assert member.client.wait(new, "waiting") == "waiting"
        assert "accounts cannot be reached" in member.client.message(new)
        gate("go").touch()
        assert member.client.wait(running) == "ok"
        assert portal.sql(f"SELECT version_num FROM {VERSION_TABLE}") == [("other",)]
    finally:
        portal.sql(f"UPDATE {VERSION_TABLE} SET version_num = '{SCHEMA_REVISION}'")
    assert member.client.wait(new) == "ok"
    assert portal.closed_attempts(running)[0].cost == accounted_cpu_seconds(portal.slurm, slurm_id)


def test_jobs_outlast_an_outage_of_galaxys_own_database(portal, postgres, gate):
    member = portal.member(hours=5)
    # More than the runner has worker threads, which Galaxy lets die of a database error.
    job_ids = [member.run("work_until_told", {"gate": str(gate("go"))}, time=1) for _ in range(3)]
    slurm_ids = [portal.slurm_id_once_running(member, job_id) for job_id in job_ids]
    waiting = member.run(time=4)
    assert member.client.wait(waiting, "waiting") == "waiting"
    notices = [f"({portal.number_of(job_id)}) Waits, as Galaxy's database" for job_id in job_ids]
    postgres.stop()
    try:
        gate("go").touch()
        wait_for(lambda: all(each in portal.galaxy.log() for each in notices), "each job to meet the outage")
    finally:
        postgres.start()
    assert [member.client.wait(job_id) for job_id in (*job_ids, waiting)] == ["ok"] * 4
    costs = [portal.closed_attempts(job_id)[0].cost for job_id in job_ids]
    assert costs == [accounted_cpu_seconds(portal.slurm, slurm_id) for slurm_id in slurm_ids]


def test_a_job_whose_finishing_is_cut_off_keeps_its_result(portal, member, gate):
    job_id = member.run("work_until_told", {"gate": str(gate("go"))})
    portal.slurm_id_once_running(member, job_id)
    lock_output = text(
        "SELECT pg_backend_pid() FROM history_dataset_association WHERE id IN"
        " (SELECT dataset_id FROM job_to_output_dataset WHERE job_id = :id) FOR UPDATE"
    )
    cut_off = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE :pid = ANY(pg_blocking_pids(pid))"
    with create_engine(portal.galaxy.database_url, poolclass=NullPool).begin() as connection:
        pid = connection.scalar(lock_output, {"id": portal.number_of(job_id)})
        gate("go").touch()
        wait_for(lambda: portal.sql(cut_off, pid=pid), "Galaxy to write the output")
    assert member.client.wait(job_id) == "ok", member.client.message(job_id)
    assert member.client.output(job_id) == "done\n"


def test_a_waiting_job_that_was_queued_as_the_database_went_still_starts(portal, gate):
    member = portal.member(hours=3)
    running = member.run("work_until_told", {"gate": str(gate("go"))}, time=2)
    portal.slurm_id_once_running(member, running)
    waiting = member.run(time=2)
    assert member.client.wait(waiting, "waiting") == "waiting"
    # Galaxy commits the new state in the middle of queueing a job.
    woken = "UPDATE job SET state = 'queued' WHERE id = :id"
    portal.sql(woken, id=portal.number_of(waiting))
    gate("go").touch()
    assert member.client.wait(waiting) == "ok"
