"""`pool`, `power` and their files, with Torque's recorded output or a made-up snapshot for a scheduler."""

import time
from dataclasses import replace
from pathlib import Path

import pytest

from cluster_state.commands import CommandFailed
from cluster_state.control import StateFile
from cluster_state.model import BatchSystem, Power
from cluster_state.pool.controller import PoolState
from cluster_state.power.controller import SlurmActuator
from tests.accounting.gold.commands import bursar, configure, facts
from tests.cluster_state.control.scenes import POOL, node, running, scene, waiting
from tests.cluster_state.harness import recorded


@pytest.fixture
def shown(mocker):
    """Sets what the scheduler shows, and returns the mock that stands for its commands."""
    reading = mocker.patch("cluster_state.control.read_cluster")
    mocker.patch("cluster_state.pool.controller.read_cluster", reading)
    commands = mocker.patch(
        "cluster_state.pool.controller.run_command", return_value="PartitionName=p Nodes=a "
    )
    mocker.patch.object(SlurmActuator, "check_set_up")
    mocker.patch.object(SlurmActuator, "take", commands)
    configure(cluster={"batch_system": "slurm", "pool": {"candidates": "a,b"}, "power": {}})

    def show(snapshot, age_seconds=0):
        reading.side_effect = snapshot if isinstance(snapshot, Exception) else None
        if not reading.side_effect:
            reading.return_value = replace(snapshot, taken_at=time.time() - age_seconds)
        return commands

    return show


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


WORK_FOR_BOTH = scene([node("a", queues=POOL, last_busy_at=1), node("b", last_busy_at=1)])


@pytest.mark.parametrize("command", ["pool", "power"])
def test_nothing_is_done_in_a_dry_run_or_on_a_doubtful_snapshot_or_beside_another_pass(shown, command):
    commands = shown(WORK_FOR_BOTH)
    bursar("power add b")
    before = files()
    assert "would" in bursar(f"{command} -n -l other.log")
    assert files() == before
    with StateFile(Path(f"bursar-{command}.json"), PoolState).locked():
        assert "Another pass" in bursar(command, status=1)
    shown(WORK_FOR_BOTH, age_seconds=121)
    assert "max_snapshot_age_seconds" in bursar(command, status=3)
    shown(replace(WORK_FOR_BOTH, lists_all_jobs=False))
    assert "hides" in bursar(command, status=2)
    shown(CommandFailed("scontrol", "no controller"))
    bursar(command, status=3)
    assert "ERROR scontrol failed: no controller" in Path(f"bursar-{command}.log").read_text()
    shown(WORK_FOR_BOTH)
    Path(f"bursar-{command}.json").write_text('{"memory": ')
    assert "damaged" in bursar(command, status=2)
    commands.assert_not_called()


def test_a_move_that_does_not_show_is_a_failure(shown):
    shown(WORK_FOR_BOTH)
    assert "a did not leave: the scheduler took the command" in bursar("pool", status=1)


def test_a_state_that_cannot_be_written_leaves_the_old_one_and_stops_the_pass(shown, mocker):
    commands = shown(WORK_FOR_BOTH)
    bursar("pool -d 5")
    mocker.patch("os.fsync", side_effect=OSError(28, "No space left on device"))
    assert "No space left" in bursar("pool", status=2)
    assert facts("pool -q")["max_draining_nodes"] == 5
    commands.assert_not_called()


def test_the_flags_for_limits_store_them_and_make_no_pass(shown):
    commands = shown(WORK_FOR_BOTH)
    bursar("pool -d 5 -m 20")
    bursar("pool -p 7 -f 0.5 -L DEBUG")
    bursar("pool -n -d 6")
    keys = ("max_draining_nodes", "max_idle_slots", "max_idle_slots_per_node", "candidates")
    assert [facts("pool -q")[key] for key in keys] == [5, 20, 7, ["a"]]
    assert [facts("pool -r")[key] for key in keys] == [32, None, 3, ["a", "b"]]
    for line, words in {
        "-f 2": "-f should be less",
        "-d -1": "-d should",
        "-L loud": "loud",
        "-A -D": "one of",
    }.items():
        assert words in bursar(f"pool {line}", status=2)
    commands.assert_not_called()


def test_on_torque_one_directive_swaps_a_nodes_properties(shown):
    snapshot = recorded("torque/pbsnodes_a_ranges_243nodes.txt", "torque/qstat_f_ranges_532jobs.txt")
    found = next(each for each in snapshot.nodes if each.free_slots and each.features)
    ordinary = min(found.features)
    pool = {"name": "mc", "ordinary": ordinary, "queue": snapshot.queues[0].name, "candidates": found.name}
    configure(cluster={"batch_system": BatchSystem.TORQUE.value, "pool": pool})
    commands = shown(snapshot)
    bursar("pool -A", status=1)
    directive = f"set node {found.name} properties += mc,properties -= {ordinary}"
    assert [call.args[0] for call in commands.call_args_list] == [("qmgr", "-c", directive)]


def test_settings_can_be_repeated_and_say_whether_they_changed(shown):
    shown(WORK_FOR_BOTH)
    for line in ("power add a", "power add a --always-on", "power remove a,c", "pool -d 5", "pool -r"):
        assert facts(line)["changed"] is True, line
        before = files()
        assert facts(line)["changed"] is False, line
        assert "nothing" in bursar(line).lower()
        assert files() == before
    assert facts("pool -n -d 6")["changed"] is facts("pool -n")["changed"] is False


def test_power_leaves_a_node_that_the_pool_is_draining(shown):
    shown(WORK_FOR_BOTH)
    bursar("power add a,b")
    assert [action["node"] for action in facts("power -n")["actions"]] == ["b"]


def test_the_list_of_nodes_and_the_energy_are_kept_between_commands(shown):
    snapshot = scene([node("a", running(8)), node("b", power=Power.ASLEEP)], [waiting(64)])
    shown(snapshot, age_seconds=100)
    assert "no node c" in bursar("power add a c", status=2)
    assert facts("power list") == {"nodes": []}
    bursar("power add --always-on a b")
    bursar("power add b")
    bursar("power")
    shown(snapshot)
    assert facts("power")["power"]["energy_used_kwh"] * 3.6e6 >= (156 + 10) * 100
    assert [list(each.values()) for each in facts("power remove b")["nodes"]] == [
        ["a", "always-on", "awake"],
        ["b", "removed", "asleep"],
    ]
    bursar("init")
    metrics = {each["name"]: each["value"] for each in facts("metrics")["metrics"]}
    assert metrics["bursar_power_watts"] == 156 + 10
    assert metrics["bursar_energy_saved_joules_total"] >= (92 - 10) * 100


def test_the_pool_needs_no_other_section():
    Path("bursar.yml").write_text("cluster: {pool: {candidates: a}}")
    assert facts("pool -q")["candidates"] == ["a"]


@pytest.mark.parametrize("line", ["pool", "pool -q", "power", "power add a"])
def test_without_its_section_a_controller_says_so_and_writes_nothing(line):
    configure()
    assert f"no section cluster.{line.split()[0]}" in bursar(line, status=2)
    assert list(files()) == ["bursar.yml"]
