"""What all readers share: whatever goes wrong is an error, never an empty or smaller cluster."""

import random
import sys

import pytest

from cluster_state.commands import CommandFailed, CommandInterrupted, CommandMissing, NoAnswer
from cluster_state.hostlists import expand_hosts
from cluster_state.model import BatchSystem
from cluster_state.outputs import Outputs, UnreadableOutput
from cluster_state.readers import read_cluster, read_saved, save_outputs
from cluster_state.slurm import queued
from tests.cluster_state.harness import parse, recording

PROGRAMS = ("scontrol", "squeue", "qconf", "qstat", "qhost", "pbsnodes", "python")
SAMPLES = [
    ("htcondor", "nodes", "status_busy.json"),
    ("htcondor", "jobs", "q_busy.json"),
    ("htcondor", "queues", "schedd.json"),
    ("gridengine", "nodes", "qhost_q_j.xml"),
    ("gridengine", "jobs", "qstat_f_r.xml"),
    ("gridengine", "jobs", "qstat_f.txt"),
    ("gridengine", "queues", "qconf_sq.txt"),
    ("torque", "nodes", "pbsnodes_x_5nodes.xml"),
    ("torque", "nodes", "pbsnodes_a_down.txt"),
    ("torque", "jobs", "qstat_x_arrays.xml"),
    ("torque", "jobs", "qstat_f_perslot_121jobs.txt"),
]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """No real scheduler's command can be found, only the scripts installed with this."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))

    def install(script, names=PROGRAMS):
        for name in names:
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

    return install


@pytest.mark.parametrize("batch_system", BatchSystem)
@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        (None, CommandMissing, "could not be run"),
        ("echo no server >&2; exit 1", CommandFailed, "no server"),
        ("echo part; kill -9 $$", CommandInterrupted, "killed"),
        ("exec /bin/sleep 60", CommandInterrupted, "did not answer"),
        ("exit 0", UnreadableOutput, None),
        ("echo Welcome to the cluster", UnreadableOutput, None),
    ],
)
def test_a_command_that_gives_no_answer(install, batch_system, script, error, message):
    if script:
        install(script)
    with pytest.raises(error, match=message):
        read_cluster(batch_system, timeout_seconds=0.05 if message == "did not answer" else 60)


def test_torque_asks_for_nodes_and_jobs(install):
    install(f"/bin/cat {recording('torque/pbsnodes_x_5nodes.xml')}", ["pbsnodes"])
    install(f"[ $1 = -Q ] || /bin/cat {recording('torque/qstat_x_arrays.xml')}", ["qstat"])
    snapshot = read_cluster(BatchSystem.TORQUE)
    assert (snapshot.slots.total, snapshot.job_counts[:2]) == (60, (1, 1))


def test_missing_bindings_name_the_extra(tmp_path, monkeypatch):
    (tmp_path / "htcondor2.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(NoAnswer, match=r"pip install 'galaxy-bursar\[htcondor\]'"):
        read_cluster(BatchSystem.HTCONDOR)


@pytest.mark.parametrize(("system", "kind", "name"), SAMPLES)
def test_cut_off_output(system, kind, name):
    text = recording(f"{system}/{name}").read_text().rstrip()
    for length in random.Random(name).sample(range(1, min(len(text), 20_000)), 40):
        # Plain text has no end mark, so a cut between two lines can be a whole, shorter listing.
        if not (name.endswith(".txt") and text[:length].rstrip(" ").endswith("\n")):
            with pytest.raises(UnreadableOutput):
                parse(system, **{kind: text[:length]})


@pytest.mark.parametrize(("system", "kind", "name"), SAMPLES)
def test_another_systems_output(system, kind, name):
    for other in set(BatchSystem) - {BatchSystem(system)}:
        with pytest.raises(UnreadableOutput):
            parse(other, **{kind: recording(f"{system}/{name}").read_text()})


@pytest.mark.parametrize(("system", "kind", "name"), [each for each in SAMPLES if each[1] != "queues"])
def test_a_file_saved_on_windows(tmp_path, system, kind, name):
    original, copy = recording(f"{system}/{name}"), tmp_path / name
    copy.write_text(original.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    expected, found = (read_saved(**{f"{kind}_file": path}) for path in (original, copy))
    assert (found.batch_system.value, found.nodes, found.jobs) == (system, expected.nodes, expected.jobs)


def test_what_bursar_saved_keeps_its_time_and_shows_any_cut(tmp_path):
    save_outputs(Outputs(recording("torque/pbsnodes_a_down.txt").read_text()), 1_800_000_000, tmp_path)
    path = tmp_path / "nodes.txt"
    path.write_text("\n" + path.read_text())
    snapshot = read_saved(None, path, tmp_path / "jobs.txt")
    assert (len(snapshot.nodes), snapshot.jobs, snapshot.taken_at) == (2, (), 1_800_000_000)
    assert {each.stat().st_mode & 0o777 for each in tmp_path.iterdir()} == {0o600}
    lines = path.read_text().splitlines(keepends=True)
    for kept in range(len(lines)):
        path.write_text("".join(lines[:kept]))
        with pytest.raises(UnreadableOutput):
            read_saved(None, path)


@pytest.mark.parametrize(
    ("reason", "is_blocked"),
    [
        ("Resources", False),
        ("Insufficient resources in topology unit", False),
        ("No suitable topology unit found", False),
        ("Required nodes lack available resources", False),
        ("QOSMaxCpuPerUserLimit", True),
    ],
)
def test_a_job_that_lacks_room_is_not_blocked_in_any_slurms_words(reason, is_blocked):
    values = {"State": "PENDING", "Reason": reason, "NumCPUs": "1", "NumNodes": "1", "MinCpus": "1"}
    values |= {"MinMemory": "1G", "TimeLimit": "1:00:00"}
    line = queued.FIELD_SEPARATOR.join(values.get(name, "") for name in queued.FIELDS)
    (job,) = queued.parse_jobs(f"{line}{queued.RECORD_END}\n")
    assert job.is_blocked == is_blocked


def test_host_lists():
    assert expand_hosts("n[08-10,3],gpu1,r[1-2]c[1]") == ["n08", "n09", "n10", "n3", "gpu1", "r1c1", "r2c1"]


@pytest.mark.parametrize("text", ["n[1-", "n[3-1]", "n[a]", "n[1-99999999999]", "n[1-9999]c[1-9999]"])
def test_bad_host_lists(text):
    with pytest.raises(ValueError, match="hosts"):
        expand_hosts(text)
