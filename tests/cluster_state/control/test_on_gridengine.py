"""The power controller against real daemons. CONTRIBUTING.md describes the cell that these tests need."""

import os
import subprocess
from pathlib import Path

import pytest

from cluster_state.model import BatchSystem, NodeState
from cluster_state.power.controller import GridEngineActuator
from cluster_state.readers import read_cluster
from tests.accounting.gold.commands import bursar, configure, facts
from tests.cluster_state.harness import snapshot_when

GRIDENGINE = BatchSystem.GRIDENGINE
JOB_NAME = "bursar-power-test"
# It starts the host's sge_execd.
START_EXECD = os.environ.get("BURSAR_TEST_GRIDENGINE_EXECD")

pytestmark = [
    pytest.mark.service,
    pytest.mark.skipif(
        not os.environ.get("BURSAR_TEST_GRIDENGINE"), reason="$BURSAR_TEST_GRIDENGINE is not set"
    ),
]


def run(*arguments, check=True):
    return subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=check).stdout


def submit(*command):
    return run("qsub", "-terse", "-b", "y", "-o", "/dev/null", "-j", "y", "-N", JOB_NAME, *command)


def open_queues():
    return [cap.queue for cap in read_cluster(GRIDENGINE).nodes[0].queue_slots if cap.is_open]


def actions(status=0):
    return [action["action"] for action in facts("power", status)["actions"]]


def control(node, sleep_command, wake_command=("true",), **more):
    eager = {"min_idle_seconds": 0, "reserve_watt_hours_per_job": 0}
    commands = {"sleep_command": list(sleep_command), "wake_command": list(wake_command)}
    configure(cluster={"batch_system": "gridengine", "power": eager | commands | more})
    bursar(f"power add {node}")


@pytest.fixture
def node():
    yield snapshot_when(lambda snapshot: snapshot.idle_nodes and not snapshot.jobs, GRIDENGINE).nodes[0].name
    run("qdel", "-f", JOB_NAME, check=False)
    run("qmod", "-e", "main.q", "long.q")


@pytest.mark.skipif(not START_EXECD, reason="$BURSAR_TEST_GRIDENGINE_EXECD is not set")
def test_a_node_is_put_to_sleep_and_woken_by_a_waiting_job(node):
    control(node, ["qconf", "-ke"], ["sh", "-c", START_EXECD, "{node}"])
    run("qmod", "-d", "long.q")
    assert actions() == ["sleep"]
    snapshot_when(lambda snapshot: snapshot.nodes[0].state is NodeState.DOWN, GRIDENGINE)
    submit("-h", "true")
    submit("-q", "long.q", "true")
    assert actions() == [], "neither job could run there"
    assert facts("status")["slots"]["sleeping"] == 8

    submit("sleep", "600")
    assert actions() == ["wake"]
    snapshot_when(lambda snapshot: snapshot.nodes[0].state is not NodeState.DOWN, GRIDENGINE)
    assert actions() == ["reopen"]
    snapshot_when(lambda snapshot: snapshot.job_counts.running == 1, GRIDENGINE)
    assert open_queues() == ["main.q"]


def test_a_job_that_starts_after_the_snapshot_keeps_its_node_awake(node, mocker):
    control(node, ["touch"])
    take = GridEngineActuator.take

    def overtaken(*arguments):
        submit("sleep", "600")
        snapshot_when(lambda snapshot: snapshot.job_counts.running, GRIDENGINE)
        take(*arguments)

    mocker.patch.object(GridEngineActuator, "take", overtaken)
    assert actions() == []
    assert not Path(node).exists()
    assert (sorted(open_queues()), read_cluster(GRIDENGINE).job_counts.running) == (["long.q", "main.q"], 1)
    assert "a job started there meanwhile" in Path("bursar-power.log").read_text()


def test_after_a_failed_command_the_queues_stay_disabled_until_the_time_out(node):
    control(node, ["false"])
    assert (actions(status=1), actions(), open_queues()) == (["sleep"], [], [])
    control(node, ["false"], timeout_seconds=0.001)
    assert facts("power", status=1)["failures"] == [f"{node} failed to fall asleep"]
    assert (actions(), len(open_queues())) == ([], 2)
