"""A bad node's jobs on Slurm: found by where and when they ran, and refunded in one command."""

import time
from datetime import datetime, timezone

import pytest

from tests.galaxy_runner.attempts.harness import HOUR, SMALL, UNTIL_TOLD
from tests.galaxy_runner.reconcile.scene import assert_clean, bursar_json, used


def test_a_bad_nodes_jobs_are_listed_and_refunded_once(slurm, portal, intercept):
    def keys(command, *options):
        status, found = bursar_json(portal, command, *options)
        assert status == 0
        return {each["key"] for each in found["jobs"]}

    since = datetime.fromtimestamp(time.time(), timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    failed = portal.start("sleep 2; exit 1", f"{SMALL} --nodelist=node1 --ntasks=2")
    both = portal.start("sleep 2", f"{SMALL} --nodes=2 --ntasks=2")
    elsewhere = portal.start("sleep 2", f"{SMALL} --nodelist=node2 --gres=gpu:1")
    late = portal.start(f"sleep 1; {UNTIL_TOLD}", f"{SMALL} --nodelist=node1")
    portal.run_until_closed(failed, both, elsewhere)
    on_node1 = {failed.attempt.key, both.attempt.key}
    assert keys("jobs", "--node", "node1") == on_node1
    assert keys("jobs", "--node", "node[2-9]") == {both.attempt.key, elsewhere.attempt.key}
    assert keys("jobs", "--node", "node[1-2]", "--outcome", "failed") == {failed.attempt.key}
    assert keys("jobs", "--node", "node1", "--until", since) == set()

    night, balance = ("--node", "node1", "--since", since), portal.balance()
    assert (keys("refund", *night, "--dry-run"), portal.balance()) == (on_node1, balance)
    _, done = bursar_json(portal, "refund", *night)
    assert (done["refunded"], done["not_ended"]) == (used(slurm, failed) + used(slurm, both), 1)

    # The controller has forgotten this one, so its nodes come from `sacct`.
    (late.directory / "go").touch()
    used(slurm, late)
    intercept("squeue", "true")
    portal.run_until_closed()
    intercept("squeue", None)
    assert keys("refund", *night) == {late.attempt.key}
    assert keys("refund", *night) == set()
    seconds = used(slurm, elsewhere)
    assert portal.balance().amount == 100 * HOUR - seconds
    _, usage = bursar_json(portal, "usage")
    hours = pytest.approx([seconds / HOUR, seconds / HOUR, seconds / HOUR * 100 / 1024], abs=1e-6)
    assert [usage["cpu_hours"], usage["gpu_hours"], usage["memory_gb_hours"]] == hours
    assert_clean(portal)
