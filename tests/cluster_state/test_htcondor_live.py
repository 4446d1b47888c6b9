"""The HTCondor reader against real daemons. CONTRIBUTING.md describes the pool that these tests need."""

import json
import os
import socket
import subprocess
import time

import pytest
from typer.testing import CliRunner

from cluster_state.commands import NoAnswer
from cluster_state.model import BatchSystem, JobState, Needs, NodeState, SlotCounts
from cluster_state.readers import read_cluster, read_saved
from galaxy_bursar.cli import app
from tests.cluster_state.harness import by_id, snapshot_when

HTCONDOR = BatchSystem.HTCONDOR

pytestmark = [
    pytest.mark.service,
    pytest.mark.skipif(not os.environ.get("BURSAR_TEST_HTCONDOR"), reason="$BURSAR_TEST_HTCONDOR is not set"),
]


def run(*arguments, text=None):
    done = subprocess.run(arguments, input=text, stdout=subprocess.PIPE, encoding="latin-1", check=True)
    return done.stdout


@pytest.fixture(scope="module")
def ids():
    """One slot has 5 of its 8 CPUs in use. The other has 1 in use, and no memory left."""
    idle = snapshot_when(lambda snapshot: snapshot.idle_nodes and not snapshot.jobs, HTCONDOR)
    assert (idle.slots.total, idle.slots.free) == (16, 16), "the pool is not as the tests need it"
    ids = {}

    def submit(name, *lines, count=1):
        description = ["executable=/bin/sleep", "arguments=600", "transfer_executable=false", *lines]
        output = run("condor_submit", "-terse", text="\n".join([*description, f"queue {count}\n"]))
        ids[name] = output.partition(".")[0]

    try:
        submit("greedy", "request_memory=16000", "requirements=SlotID==2")
        first = "requirements=SlotID==1"
        vo = 'My.x509UserProxyVOName="{}"'.format
        submit(
            "wide",
            first,
            "request_cpus=4",
            "request_memory=2048",
            "allowed_execute_duration=5400",
            vo("atlas"),
        )
        submit("grouped", first, "accounting_group=group_lhcb.prod")
        submit("held", "hold=true", vo("cms"), 'My.AcctGroup="caf\xe9"', 'My.MaxRuntime=real("INF")')
        snapshot_when(lambda snapshot: (snapshot.job_counts.running, snapshot.slots.used) == (3, 6), HTCONDOR)
        submit("too_wide", "request_cpus=9", vo("atlas"))
        submit("choosy", 'requirements=Arch=="none"', vo("atlas"))
        submit("patient", "My.Wanted=2", "requirements=SlotID==Wanted && Memory>=16000", vo("atlas"))
        submit("factory", "request_cpus=8", "max_materialize=2", vo("cms"), count=20)
        snapshot_when(lambda snapshot: f"{ids['factory']}.1" in by_id(snapshot), HTCONDOR)
        yield ids
    finally:
        run("condor_rm", *ids.values())


def test_slots_and_jobs(ids):
    snapshot = read_cluster(HTCONDOR)
    assert snapshot.slots == SlotCounts(total=16, used=6, free=3, sleeping=0, unavailable=7, wasted=10)
    assert snapshot.version == run("condor_version").split()[1]
    assert snapshot.queues[0].max_running_jobs == int(
        run("condor_status", "-schedd", "-af", "MaxJobsRunning")
    )
    counts = {name: counts[:3] for name, counts in snapshot.counts_by_vo_or_account.items()}
    assert counts == {"": (1, 0, 0), "atlas": (1, 3, 0), "cms": (0, 20, 1), "group_lhcb.prod": (1, 0, 0)}
    assert sum(job.copies for job in snapshot.startable_jobs) == 21
    assert {job.id for job in snapshot.jobs if job.is_blocked} == {
        f"{ids['choosy']}.0",
        f"{ids['too_wide']}.0",
    }
    wide = by_id(snapshot)[f"{ids['wide']}.0"]
    assert wide.needs == Needs(4, min_slots_per_node=4, memory_mb_per_node=2048, seconds=5400)
    assert wide.placement == ((snapshot.nodes[0].name, 4),)
    assert abs(wide.started_at - time.time()) < 300
    held = by_id(snapshot)[f"{ids['held']}.0"]
    assert (held.state, held.account, held.needs.seconds) == (JobState.HELD, "caf\ufffd", None)


def test_the_commands_json_reads_like_the_bindings(ids, tmp_path):
    (tmp_path / "nodes").write_text(run("condor_status", "-json"))
    (tmp_path / "jobs").write_text(run("condor_q", "-allusers", "-json"))
    saved, live = read_saved(None, tmp_path / "nodes", tmp_path / "jobs"), read_cluster(HTCONDOR)
    assert (saved.slots, saved.counts_by_vo_or_account) == (live.slots, live.counts_by_vo_or_account)


@pytest.mark.parametrize("attribute", ["Name", "MyAddress"])
def test_scheduler_names_the_schedd(ids, attribute):
    address = run("condor_status", "-schedd", "-af", attribute).strip()
    result = CliRunner().invoke(app, ["glue", "--console", "--json", "--scheduler", address])
    assert json.loads(result.stdout)["jobs"]["running"] == 3


def test_an_unknown_schedd_is_an_error():
    with pytest.raises(NoAnswer, match=r"knows no schedd elsewhere; it knows \S"):
        read_cluster(HTCONDOR, "elsewhere")


@pytest.mark.parametrize(
    ("accepts", "message"), [(False, "query to HTCondor failed"), (True, "did not answer")]
)
def test_a_dead_or_frozen_collector_is_an_error(monkeypatch, accepts, message):
    with socket.socket() as collector:
        collector.bind(("127.0.0.1", 0))
        if accepts:
            collector.listen()
        monkeypatch.setenv("_CONDOR_COLLECTOR_HOST", f"127.0.0.1:{collector.getsockname()[1]}")
        with pytest.raises(NoAnswer, match=message):
            read_cluster(HTCONDOR, timeout_seconds=1 if accepts else 60)


def test_a_draining_machine_keeps_its_slots_and_offers_none(ids):
    machine = run("condor_status", "-af", "MyAddress").split()[0]
    run("condor_drain", "-graceful", machine)
    try:
        snapshot = snapshot_when(lambda snapshot: snapshot.nodes[0].state is NodeState.CLOSED, HTCONDOR)
    finally:
        run("condor_drain", "-cancel", machine)
    assert snapshot.slots[:3] == (16, 6, 0)
    assert snapshot.startable_jobs == ()
