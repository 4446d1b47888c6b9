"""Galaxy jobs that go by the handler's snapshot, and by a partition's cap."""

from galaxy_runner.attempts.attempt import Outcome
from tests.galaxy_runner.attempts.harness import HOUR, wait_for
from tests.galaxy_runner.partitions import TWINS, clear_the_nodes, filled, twin_partitions


def test_with_one_of_two_equivalent_partitions_full_a_job_runs_on_the_other(portal, member, edit_config):
    client = member.client

    def handler_knows_the_partitions():
        too_wide = member.run(ntasks_per_node=17)
        wait_for(
            lambda: any(each.outcome or each.external_id for each in portal.attempts(too_wide)), "a decision"
        )
        if portal.attempts(too_wide)[0].external_id:
            # Sent on the limits alone. Slurm keeps it in case the partition gets a wider node.
            client.cancel(too_wide)
        return portal.closed_attempts(too_wide)[0].outcome is Outcome.REFUSED

    clear_the_nodes(portal.slurm)
    # Filled first, so that any snapshot that has the partitions has the full node too.
    with filled(portal.slurm, "left"), twin_partitions(portal.slurm):
        edit_config(partitions=TWINS, dispatch={"poll_seconds": 0.2, "snapshot_seconds": 1})
        wait_for(handler_knows_the_partitions, "a new snapshot")
        job_id = member.run()
        assert client.wait(job_id) == "ok"
        assert client.granted(job_id)["partition"] == "right"


def test_a_sixth_hugemem_job_waits_for_one_of_five(portal, member, gate):
    client = member.client

    def run(name):
        return member.run("work_until_told", {"gate": str(gate(name))}, memory=100, time=1)

    try:
        five = [run(name) for name in ("first", *["rest"] * 4)]
        for job_id in five:
            portal.slurm_id_once_running(member, job_id)
        sixth = run("first")
        assert client.wait(sixth, "waiting") == "waiting"
        assert "hugemem takes at most 5 jobs of each user" in client.message(sixth)
        assert member.balance().reserved == 5 * HOUR
        gate("first").touch()
        assert client.wait(sixth) == "ok"
        assert [client.state(job_id) for job_id in five[1:]] == ["running"] * 4
        assert portal.attempts(sixth)[0].admitted_at >= portal.attempts(five[0])[0].ended_at
    finally:
        gate("first").touch()
        gate("rest").touch()
    assert {client.wait(job_id) for job_id in five} == {"ok"}


def test_a_job_that_one_partition_rejects_runs_in_the_next_and_pays_there(portal, member, edit_config):
    clear_the_nodes(portal.slurm)
    with twin_partitions(portal.slurm):
        portal.slurm.run("scontrol", "update", "PartitionName=left", "AllocNodes=elsewhere")
        edit_config(partitions=[{"name": "left"}, {"name": "right"}])
        job_id = member.run()
        assert member.client.wait(job_id) == "ok"
        assert member.client.granted(job_id)["partition"] == "right"
        rejected, run = portal.closed_attempts(job_id)
    assert (rejected.outcome, rejected.cost, run.outcome) == (Outcome.HANDED_BACK, 0, Outcome.COMPLETED)
    assert member.balance().available == 1000 * HOUR - run.cost
