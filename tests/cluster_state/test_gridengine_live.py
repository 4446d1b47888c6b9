"""The Grid Engine reader against real daemons. CONTRIBUTING.md describes the cell that these tests need."""

import os
import subprocess
import time

import pytest

from cluster_state.commands import NoAnswer
from cluster_state.model import BatchSystem, JobState, NodeState, SlotCounts
from cluster_state.readers import read_cluster
from cluster_state.snapshot import JobCounts
from galaxy_bursar.sandbox import host
from tests.cluster_state.harness import by_id, snapshot_when

GRIDENGINE = BatchSystem.GRIDENGINE

pytestmark = [
    pytest.mark.service,
    pytest.mark.skipif(
        not os.environ.get("BURSAR_TEST_GRIDENGINE"), reason="$BURSAR_TEST_GRIDENGINE is not set"
    ),
]


def run(*arguments):
    return subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def ids():
    """Of the host's 8 slots, 4 run a job in main.q and 1 holds a suspended job in long.q."""
    idle = snapshot_when(lambda snapshot: snapshot.idle_nodes and not snapshot.jobs, GRIDENGINE)
    assert (idle.slots.total, idle.slots.free) == (8, 8), "the cell is not as the tests need it"
    ids = {}

    def submit(name, options):
        quiet = ("-terse", "-b", "y", "-o", "/dev/null", "-j", "y", "-w", "n")
        ids[name] = run("qsub", *quiet, *options.split(), "sleep", "600").strip().partition(".")[0]

    try:
        submit("wide", "-pe smp 4 -l h_rt=1:30:00 -P atlas -N a<b&c")
        submit("paused", "-q long.q")
        submit("broken", "-wd /no/such/directory")
        snapshot_when(
            lambda snapshot: (snapshot.job_counts.running, snapshot.job_counts.held) == (2, 1), GRIDENGINE
        )
        run("qmod", "-sj", ids["paused"])
        submit("array", "-pe smp 8 -t 1-9:2 -P atlas")
        submit("too_wide", "-pe mpi 9")
        submit("too_long", "-q main.q -l h_rt=37:00:00")
        submit("held", "-h -l h_vmem=1e9")
        submit("dependent", f"-hold_jid {ids['wide']}")
        submit("deferred", "-a 203712311200")
        snapshot_when(lambda snapshot: snapshot.job_counts.suspended == 1, GRIDENGINE)
        yield ids
    finally:
        run("qdel", "-f", *ids.values())


def test_a_host_in_two_queues_counts_once(ids):
    snapshot = read_cluster(GRIDENGINE)
    assert snapshot.slots == SlotCounts(total=8, used=5, free=3, sleeping=0, unavailable=0, wasted=3)
    limits = {name: (each.slots.free, each.queue.max_seconds) for name, each in snapshot.summaries.items()}
    assert limits == {"main.q": (3, 36 * 3600), "long.q": (3, None)}
    assert snapshot.version in run("qstat", "-help").split()[:3]
    assert snapshot.lists_all_jobs


def test_jobs(ids):
    snapshot = read_cluster(GRIDENGINE)
    jobs = by_id(snapshot)
    wide = jobs[ids["wide"]]
    assert (wide.slots, wide.needs.seconds, wide.account, wide.owner) == (
        4,
        5400,
        "atlas",
        host.current_user(),
    )
    assert abs(wide.started_at - time.time()) < 300
    assert jobs[ids["paused"]].state is JobState.SUSPENDED
    assert {jobs[ids[name]].state for name in ("broken", "held", "dependent", "deferred")} == {JobState.HELD}
    assert snapshot.counts_by_vo_or_account["atlas"] == JobCounts(1, 5, running_slots=4, waiting_slots=40)
    assert [(job.id, job.queues) for job in snapshot.startable_jobs] == [
        (f"{ids['array']}.1-9:2", ("main.q",))
    ]


def test_disabled_queues(ids):
    try:
        run("qmod", "-d", "main.q")
        one_disabled = read_cluster(GRIDENGINE)
        run("qmod", "-d", "long.q")
        both_disabled = read_cluster(GRIDENGINE)
    finally:
        run("qmod", "-e", "main.q", "long.q")
    assert (one_disabled.slots.free, one_disabled.startable_jobs) == (3, ())
    assert [name for name, summary in one_disabled.summaries.items() if summary.is_up] == ["long.q"]
    assert (both_disabled.nodes[0].state, both_disabled.slots[:3]) == (NodeState.CLOSED, (8, 5, 0))


def test_a_dead_qmaster_is_an_error(monkeypatch):
    monkeypatch.setenv("SGE_QMASTER_PORT", str(host.free_port()))
    with pytest.raises(NoAnswer, match="qconf"):
        read_cluster(GRIDENGINE)
