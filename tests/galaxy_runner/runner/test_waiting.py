"""Jobs that wait in Galaxy for other jobs' holds."""

import os

from accounting.ledger import AccountRef
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.tables import attempts
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, wait_for
from tests.galaxy_runner.runner.conftest import MOST_JOBS_ON_CAPPED
from tests.galaxy_runner.runner.portal import make_list

# `make faults` runs the full size.
COLLECTION_SIZE, HELD_AT_A_TIME = (500, 20) if os.environ.get("BURSAR_FULL_SIZE") else (40, 4)


def test_a_collection_larger_than_the_balance_completes_and_shuts_nobody_out(portal, gate):
    owner, other = portal.member(hours=HELD_AT_A_TIME * 100 + 50), portal.member()
    assert COLLECTION_SIZE > MOST_JOBS_ON_CAPPED + HELD_AT_A_TIME
    texts = make_list(owner.client, *range(COLLECTION_SIZE))
    one_text = make_list(other.client, "other")

    def copy_each(member, collection_id, told):
        form = {"project": member.project, "time": 100}
        return member.client.map_over("copy_capped", collection_id, {"gate": str(told)}, form)

    in_project = attempts.c.project == owner.project

    def all_others_wait():
        waiting = portal.site.store.count(in_project, attempts.c.state == State.WAITING.value)
        return waiting == COLLECTION_SIZE - HELD_AT_A_TIME

    # The first jobs keep their holds until told, or a quick machine would never fill the project.
    try:
        job_ids = copy_each(owner, texts, gate("collection"))
        wait_for(all_others_wait, "the rest of the collection to wait", timeout_seconds=900)
        gate("other").touch()
        (others_job,) = copy_each(other, one_text, gate("other"))
        assert other.client.wait(others_job) == "ok"
        assert all_others_wait()
        assert "Waiting" in owner.client.message(job_ids[-1])
    finally:
        gate("collection").touch()

    def all_settled():
        assert owner.balance().reserved <= HELD_AT_A_TIME * 100 * HOUR
        return portal.site.store.count(in_project, attempts.c.state == State.SETTLED.value) == COLLECTION_SIZE

    wait_for(all_settled, "the collection", timeout_seconds=3000)
    assert {owner.client.wait(job_id) for job_id in job_ids} == {"ok"}
    assert owner.client.message(job_ids[-1]) == ""
    in_order = portal.site.store.find(in_project, order=attempts.c.created_at)
    assert len(in_order) == COLLECTION_SIZE
    late = in_order[2 * HELD_AT_A_TIME :]
    assert late == sorted(late, key=lambda attempt: attempt.admitted_at)
    assert owner.balance().amount == (HELD_AT_A_TIME * 100 + 50) * HOUR - sum(each.cost for each in in_order)


def test_a_waiting_job_shows_why_and_can_be_cancelled(portal):
    member = portal.member(hours=3)
    running = member.run("work", {"seconds": 3000}, time=2)
    portal.slurm_id_once_running(member, running)
    waiting = member.run(time=2)
    assert member.client.wait(waiting, "waiting") == "waiting"
    assert "has 1 hour available to you while other jobs hold 2 hours" in member.client.message(waiting)
    member.client.cancel(waiting)
    assert portal.closed_attempts(waiting)[0].submissions == 0
    member.client.cancel(running)
    portal.closed_attempts(running)
    assert (member.client.wait(waiting), member.balance().reserved) == ("deleted", 0)


def test_a_job_that_is_stopped_as_it_waits_comes_to_an_end(portal, gate):
    member = portal.member(hours=3)
    portal.slurm_id_once_running(member, member.run("work_until_told", {"gate": str(gate("go"))}, time=2))
    waiting = member.run(time=2)
    assert member.client.wait(waiting, "waiting") == "waiting"
    portal.sql("UPDATE job SET state = 'stop' WHERE id = :id", id=portal.number_of(waiting))
    wait_for(lambda: "stopped before it had started" in member.client.message(waiting), "the job to end")
    gate("go").touch()
    assert portal.closed_attempts(waiting)[0].submissions == 0


def test_a_job_that_slurm_cannot_start_says_so_until_the_partition_is_mended(
    portal, member, edit_config, gate
):
    edit_config(dispatch={"poll_seconds": 0.2, "snapshot_seconds": 1})
    slurm = portal.slurm
    job_id = member.run("work_until_told", {"gate": str(gate("go"))}, time=2)
    slurm_id = portal.slurm_id_once_running(member, job_id)
    slurm.run("scontrol", "create", "PartitionName=brief", "Nodes=ALL")
    try:
        slurm.run("scontrol", "requeuehold", slurm_id)
        wait_for(lambda: slurm.job_state(slurm_id) == "PENDING", "the job to be queued again")
        slurm.run("scontrol", "update", f"JobId={slurm_id}", "Partition=brief")
        slurm.run("scontrol", "update", "PartitionName=brief", "MaxTime=10")
        slurm.run("scontrol", "release", slurm_id)
        gate("go").touch()
        wait_for(lambda: "(PartitionTimeLimit)" in member.client.message(job_id), "the user to be told")
        assert f"Slurm cannot start job {slurm_id}: PartitionTimeLimit" in portal.galaxy.log()
        slurm.run("scontrol", "update", "PartitionName=brief", "MaxTime=UNLIMITED")
        assert member.client.wait(job_id) == "ok"
        assert member.client.message(job_id) == ""
    finally:
        slurm.run("scancel", "--partition=brief")
        wait_for(
            lambda: not slurm.run("scontrol", "delete", "PartitionName=brief", check=False).returncode,
            "the partition to go",
        )


def test_a_time_limit_that_the_balance_cannot_cover_is_not_cut(portal):
    member = portal.member(hours=5)
    job_id = member.run(ntasks_per_node=2)
    assert member.client.wait(job_id) == "ok"
    assert member.client.granted(job_id)["time_limit"] == "1-00:00:00"
    assert member.client.message(job_id) == ""


def test_where_the_site_prefers_a_job_is_paused_and_resumed_after_a_deposit(portal, edit_config):
    edit_config(dispatch={"poll_seconds": 0.2, "when_short_of_funds": "pause"})
    member = portal.member(hours=1)
    client, job_id = member.client, member.run(time=3)
    assert client.wait(job_id) == "paused"
    assert "2 hours short" in client.message(job_id)
    portal.site.books.admin.treasury.deposit(AccountRef(member.project), 2 * HOUR, TESTER)
    client.request("PUT", f"/api/jobs/{job_id}/resume")
    assert client.wait(job_id) == "ok"
    assert [attempt.state for attempt in portal.closed_attempts(job_id)] == [State.RELEASED, State.SETTLED]
