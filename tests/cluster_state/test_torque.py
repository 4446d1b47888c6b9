"""Torque, on recorded output. The totals were counted apart from the reader, slot number by slot number."""

import pytest

from cluster_state.model import JobState, Needs, NodeState, Power
from cluster_state.outputs import UnreadableOutput
from cluster_state.readers import read_saved
from cluster_state.snapshot import JobCounts
from tests.cluster_state.harness import by_id, parse, recorded, recording


def node(name, state="free", **attributes):
    lines = {"state": state, "np": 8, "ntype": "cluster"} | attributes
    return f"{name}\n" + "".join(f"     {key} = {value}\n" for key, value in lines.items()) + "\n"


def job(job_id, state="Q", **resources):
    lines = "".join(f"    Resource_List.{key} = {value}\n" for key, value in resources.items())
    return f"Job Id: {job_id}\n    job_state = {state}\n    queue = batch\n{lines}\n"


@pytest.mark.parametrize(
    ("name", "nodes", "total", "used", "free", "wasted", "idle", "jobs"),
    [
        ("pbsnodes_a_down.txt", 2, 72, 0, 0, 0, 0, 0),
        ("pbsnodes_a_perslot_829nodes.txt", 829, 7872, 7629, 151, 199, 6, 7587),
        ("pbsnodes_a_ranges_243nodes.txt", 243, 8936, 8157, 743, 779, 11, 173),
        ("pbsnodes_a_status_message.txt", 1, 20, 0, 20, 20, 1, 0),
        ("pbsnodes_x_5nodes.xml", 5, 60, 36, 12, 12, 1, 6),
        ("pbsnodes_x_64nodes.xml", 64, 512, 57, 431, 455, 53, 3),
        ("pbsnodes_x_down_with_jobs.xml", 1, 32, 32, 0, 0, 0, 3),
    ],
)
def test_recorded_nodes(name, nodes, total, used, free, wasted, idle, jobs):
    snapshot = recorded(f"torque/{name}")
    assert snapshot.slots == (total, used, free, 0, total - used - free, wasted)
    assert (len(snapshot.nodes), len(snapshot.idle_nodes), len(snapshot.jobs)) == (nodes, idle, jobs)
    assert not snapshot.lists_all_jobs


@pytest.mark.parametrize(
    ("name", "counts", "placed_slots"),
    [
        ("qstat_f_perslot_121jobs.txt", JobCounts(56, 65, 0, 0, 2378, 3973), 2378),
        # Three of the 319 queued records are arrays of two. Six running arrays of 9 slots have no hosts.
        ("qstat_f_ranges_532jobs.txt", JobCounts(179, 322, 0, 0, 7916 + 6 * 9, 13764), 7916),
        ("qstat_x_arrays.xml", JobCounts(1, 1, 0, 0, 1, 1), 1),
    ],
)
def test_recorded_jobs(name, counts, placed_slots):
    snapshot = recorded(None, f"torque/{name}")
    assert snapshot.job_counts == counts
    assert sum(slots for each in snapshot.jobs for _, slots in each.placement) == placed_slots


def test_what_is_known_of_a_node_and_a_job():
    down = recorded("torque/pbsnodes_a_down.txt").nodes_by_name["n00107"]
    assert (down.state, down.memory_mb, down.gpus) == (NodeState.DOWN, 192494548 // 1024, 4)
    assert "skylake" in down.features
    running, waiting = recorded(None, "torque/qstat_x_arrays.xml").jobs
    assert (running.owner, running.nodes, running.started_at) == ("user1", ("node01",), 1479339665)
    assert waiting.needs == Needs(memory_mb_per_slot=32768, seconds=86340)


def test_commas_inside_a_range_of_slots():
    snapshot = parse("torque", node("a", np=36, jobs="1/81[5].srv,20,23-33/901.srv,4/968.srv"))
    assert {each.id: each.slots for each in snapshot.jobs} == {"81[5].srv": 1, "901.srv": 12, "968.srv": 1}


@pytest.mark.parametrize(
    ("resources", "needs"),
    [
        ({}, Needs()),
        ({"nodes": "2:ppn=8:fast"}, Needs(16, 2, min_slots_per_node=8, features=(frozenset({"fast"}),))),
        ({"nodes": "fast"}, Needs(features=(frozenset({"fast"}),))),
        ({"nodes": "a:ppn=4"}, Needs(4, min_slots_per_node=4, hosts=frozenset("a"))),
        ({"nodes": "1:ppn=2:gpus=1:default"}, Needs(2, min_slots_per_node=2, gpus_per_node=1)),
        ({"procs": 20, "walltime": "335:34:49"}, Needs(20, spreads=True, seconds=1208089)),
        ({"ncpus": 4, "mem": "8gb"}, Needs(4, memory_mb_per_slot=2048)),
    ],
)
def test_ways_of_asking(resources, needs):
    assert parse("torque", node("a"), job("1.s", **resources)).jobs[0].needs == needs


def test_states():
    nodes = node("a", "busy") + node("b", "offline") + node("c", "down", power_state="Hibernate")
    snapshot = parse("torque", nodes, "".join(job(letter, letter) for letter in "QWHSEC"))
    assert snapshot.slots == (24, 0, 0, 8, 16, 16)
    assert snapshot.nodes_by_name["c"].power is Power.ASLEEP
    assert [each.id for each in snapshot.startable_jobs] == ["Q"]
    assert (by_id(snapshot)["W"].state, snapshot.job_counts[:4]) == (JobState.HELD, (1, 1, 2, 1))


def test_an_array_is_not_counted_beside_its_tasks():
    assert list(by_id(parse("torque", jobs=job("7[].s") + job("7[1].s") + job("7[2].s")))) == [
        "7[1].s",
        "7[2].s",
    ]


def test_queues():
    queues = (
        "Queue: batch\n    queue_type = Execution\n    max_running = 50\n"
        "    resources_max.walltime = 72:00:00\n"
        "    resources_default.neednodes = fast\n    enabled = True\n    started = True\n\n"
        "Queue: old\n    queue_type = Execution\n    enabled = False\n    started = True\n\n"
    )
    jobs = job("1.s", walltime="72:00:00") + job("2.s", walltime="72:00:01")
    snapshot = parse("torque", node("a", properties="fast") + node("b"), jobs, queues)
    batch, old = snapshot.summaries.values()
    assert (batch.nodes, batch.is_up, batch.queue.max_running_jobs) == (1, True, 50)
    assert (old.nodes, old.is_up) == (2, False)
    assert [each.id for each in snapshot.startable_jobs] == ["1.s"]


@pytest.mark.parametrize(
    ("kind", "name", "last_line"),
    [
        ("nodes", "pbsnodes_a_ranges_243nodes.txt", "     ntype = cluster\n"),
        ("jobs", "qstat_f_ranges_532jobs.txt", "    Priority = 0\n"),
    ],
)
def test_text_cut_between_two_lines_of_a_record(kind, name, last_line):
    text = recording(f"torque/{name}").read_text()[:30_000]
    with pytest.raises(UnreadableOutput, match="cut off"):
        parse("torque", **{kind: text[: text.rindex(last_line) + len(last_line)]})


def test_a_request_that_cannot_be_read_hides_no_other_job():
    snapshot = parse("torque", node("a"), job("1.s", nodes="1:ppn=all") + job("2.s"))
    assert (snapshot.job_counts.waiting, [each.id for each in snapshot.startable_jobs]) == (2, ["2.s"])


def test_text_cut_between_two_records_shows_against_the_other_list(tmp_path):
    def read(nodes, jobs):
        (tmp_path / "nodes").write_text("".join(nodes))
        (tmp_path / "jobs").write_text("".join(jobs))
        return read_saved(None, tmp_path / "nodes", tmp_path / "jobs")

    nodes = [node(name, jobs=f"0/{name}.s") for name in "ab"]
    jobs = [job(f"{name}.s", "R").replace("\n\n", f"\n    exec_host = {name}/0\n\n") for name in "ab"]
    assert (read(nodes, jobs).lists_all_jobs, read(nodes, jobs[:1]).lists_all_jobs) == (True, False)
    with pytest.raises(UnreadableOutput, match="lacks b, where a job runs"):
        read(nodes[:1], jobs)
