"""A real Slurm grants what was priced, whichever way the job reaches it."""

import os
import re
import subprocess
import sys
from dataclasses import astuple

import pytest

from cluster_state.hostlists import expand_hosts
from cluster_state.readers import read_cluster
from galaxy_runner.config import load_config
from galaxy_runner.policy import ClusterView, Refusal, Request, decide
from galaxy_runner.policy.hardware import Hardware
from galaxy_runner.spec import NodeSize, drmaa_problems, parse_spec
from galaxy_runner.spec.values import read_memory_mb, read_seconds
from tests.cluster_state.harness import slurm_set_up_with
from tests.services.waiting import wait_until

CONFIG = """
defaults: {time: 24h, memory_per_cpu: 300M}
partitions:
  - {name: normal, max_memory_per_node: 63G, node_cpus: 16, node_memory: 64000M, node_gpus: 2}
  - {name: hugemem, max_memory_per_node: 900G, max_cpus_per_node: 5}
"""

# Slurm 22.05 allocates all that was priced for these, and 24.11 only these CPUs, which the tasks need.
LOOSE_SHAPES = {
    "--nodes=2 --ntasks=5 --ntasks-per-node=3": 5,
    "--nodes=1 --ntasks=2 --ntasks-per-node=4": 2,
    "--mem-per-cpu=800 --mincpus=4 --share": 1,
}
SHAPES = [
    *((text, {}) for text in LOOSE_SHAPES),
    ("", {}),
    ("--cpus-per-task=6 --mem=4G --time=7-00", {}),
    ("--nodes=1 --ntasks-per-node=4 --mem-per-cpu=2G --time=05:00", {}),
    ("-N2 --ntasks-per-node=8 --mem=3891.2 --time=00:00:30", {}),
    ("--nodes=2 --cpus-per-task=3 --time=90", {}),
    ("--nodes=2 --ntasks=2 --ntasks-per-node=3", {}),
    ("--nodes=2 --ntasks=1", {}),
    ("--nodes=1-2 --ntasks-per-node=4 --mem=100", {}),
    ("--ntasks=8 --ntasks-per-node=4 --mem=100", {}),
    ("--mem=1000 --mem-per-cpu=500 -n 4", {}),
    ("--nodelist=node[1-2]", {}),
    # On the largest node, at which it is priced.
    ("--exclusive --mem-per-cpu=100 --nodelist=node2", {}),
    ("--exclusive=user --ntasks=2", {}),
    ("--exclusive=mcs", {}),
    ("--mem=0", {}),
    ("--gres=gres:gpu:1", {}),
    ("--gpus=2 --cpus-per-gpu=3 --mem-per-gpu=100", {}),
    ("--nodes=1 --ntasks=1", {"ntasks-per-node": 2, "memory": 8, "time": 48}),
    ("--cpus-per-task=2 --mem-per-cpu=1000", {"cores": 5, "memory": 200}),
    ("--nodes=2 --ntasks-per-node=4 --mem=100", {"processors": 7, "mem-per-cpu": 0.5}),
    ("--ntasks=4 --cpus-per-task=2", {"nodes": 2, "ntasks-per-node": 3}),
]

# In a process of its own, since the library reads SLURM_CONF once.
SUBMIT_THROUGH_DRMAA = """
import sys, drmaa
with drmaa.Session() as session:
    job = session.createJobTemplate()
    job.remoteCommand, job.args = "/bin/sleep", ["60"]
    job.outputPath, job.workingDirectory, job.nativeSpecification = ":/dev/null", "/", sys.argv[1]
    print(session.runJob(job))
"""


def submit_through_drmaa(slurm, spec):
    if not os.environ.get("DRMAA_LIBRARY_PATH"):
        pytest.skip("DRMAA_LIBRARY_PATH is not set")
    command = [sys.executable, "-c", SUBMIT_THROUGH_DRMAA, spec.render()]
    result = subprocess.run(command, env=os.environ | slurm.environment, capture_output=True, text=True)
    problems = drmaa_problems(spec)
    assert bool(result.returncode) == any("rejects" in each for each in problems), result.stderr
    job_id = result.stdout.strip()
    if job_id and problems:
        slurm.run("scancel", job_id)  # It was misread.
    return None if problems else job_id


def granted(slurm, job_id):
    wait_until(lambda: slurm.job_state(job_id) == "RUNNING", "the job to start")
    listing = slurm.run("squeue", "-h", "-j", job_id, "-O", "tres-alloc:200,TimeLimit:30,Partition:30")
    tres, limit, partition = listing.stdout.split()
    amounts = dict(item.split("=") for item in tres.split(","))
    details = slurm.run("scontrol", "--details", "show", "job", job_id).stdout
    return {
        "cpus": int(amounts["cpu"]),
        "nodes": int(amounts["node"]),
        "memory_mb": read_memory_mb(amounts["mem"]),
        # By default Slurm's accounting has no GPUs.
        "gpus": sum(map(int, re.findall(r"^ +JOB_GRES=gpu:(\d+)", details, re.MULTILINE))),
        # Slurm prints less than an hour as minutes and seconds.
        "seconds": read_seconds(limit if limit.count(":") == 2 else f"0:{limit}"),
        "partition": partition,
    }


@pytest.mark.parametrize("way", ["sbatch", "drmaa"])
@pytest.mark.parametrize(
    ("text", "form"), SHAPES, ids=[f"{text} {form or ''}".strip() for text, form in SHAPES]
)
def test_slurm_grants_what_was_priced(slurm, tmp_path, text, form, way):
    (tmp_path / "bursar.yml").write_text(CONFIG)
    decision = decide(Request(text, form), load_config(tmp_path / "bursar.yml"))
    if way == "sbatch":
        job_id = slurm.submit("sleep 600", *decision.spec.arguments())
    elif not (job_id := submit_through_drmaa(slurm, decision.spec)):
        return
    try:
        actual = granted(slurm, job_id)
    finally:
        slurm.run("scancel", job_id)
    priced = {**vars(decision.resources), "seconds": decision.seconds}
    if actual["cpus"] == LOOSE_SHAPES.get(text):
        assert priced["cpus"] > actual["cpus"]
        priced["memory_mb"] = priced["memory_mb"] // priced["cpus"] * actual["cpus"]
        priced["cpus"] = actual["cpus"]
    assert actual == {name: priced[name] for name in actual}


def test_slurm_keeps_each_node_within_the_limit(slurm, tmp_path):
    (tmp_path / "bursar.yml").write_text(CONFIG + "limits: {max_cpus_per_node: 5}")
    decision = decide(Request("", {"nodes": 2, "cores": 10}), load_config(tmp_path / "bursar.yml"))
    job_id = slurm.submit("sleep 600", *decision.spec.arguments())
    try:
        granted(slurm, job_id)
        details = slurm.run("scontrol", "--details", "show", "job", job_id).stdout
    finally:
        slurm.run("scancel", job_id)
    ranges = re.findall(r"CPU_IDs=(\S+)", details)
    assert {len(expand_hosts(f"cpu[{each}]")) for each in ranges} == {5}


def test_the_cpus_that_slurm_adds_for_memory_were_priced(slurm, tmp_path, monkeypatch):
    (tmp_path / "bursar.yml").write_text(CONFIG)
    for name, value in slurm.environment.items():
        monkeypatch.setenv(name, value)
    slurm.run("scontrol", "create", "PartitionName=lean", "Nodes=node[1-2]", "MaxMemPerCPU=4000")
    try:
        view = ClusterView(read_cluster())
        for text, cpus in (("--mem=20001", 6), ("-N2 --mem=9000", 6), ("-n2 --mem-per-cpu=9000", 6)):
            decision = decide(Request(f"-p lean {text}"), load_config(tmp_path / "bursar.yml"), view)
            job_id = slurm.submit("sleep 600", *decision.spec.arguments())
            actual = granted(slurm, job_id)
            slurm.run("scancel", job_id)
            assert actual["cpus"] == decision.resources.cpus == cpus
            assert actual["memory_mb"] == decision.resources.memory_mb
    finally:
        slurm.run("scancel", "--partition=lean")
        wait_until(lambda: not slurm.run("squeue", "-h", "-p", "lean").stdout, "its jobs to end")
        slurm.run("scontrol", "delete", "PartitionName=lean")


@pytest.mark.service
@pytest.mark.parametrize("flag", ["", ",CR_ONE_TASK_PER_CORE"])
def test_whole_cores_were_priced_where_a_core_has_two_threads(flag):
    settings = {
        "NodeName": "DEFAULT Sockets=2 CoresPerSocket=4 ThreadsPerCore=2",
        "SelectTypeParameters": f"CR_Core_Memory{flag}",
        "DefMemPerCPU": "100",
    }
    texts = [
        *("-n1", "-c3", "-n3", "-n2 -c3", "-N2 -n2", "-N2 --ntasks-per-node=3"),
        *("-c3 --hint=nomultithread", "-n3 --threads-per-core=1", "-n2 -c3 --ntasks-per-core=1"),
        "-n3 -B 2:3:1",
    ]
    with slurm_set_up_with(settings) as slurm:
        queue = read_cluster().queues_by_name["normal"]
        node = NodeSize(cpus_per_core=queue.slots_per_core, one_task_per_core=queue.one_task_per_core)
        priced, allocated = {}, {}
        for text in texts:
            spec = parse_spec(f"-t10 {text}")
            job_id = slurm.submit("sleep 600", *spec.arguments())
            priced[text], allocated[text] = spec.footprint(node).cpus, granted(slurm, job_id)["cpus"]
            slurm.run("scancel", job_id)
            wait_until(lambda: not slurm.run("squeue", "-h").stdout, "the job to end")
    assert priced == allocated


@pytest.mark.service
@pytest.mark.parametrize(
    ("settings", "partition", "texts"),
    [
        (
            {"SelectTypeParameters": "CR_Core_Memory", "DefMemPerCPU": None},
            "DefMemPerNode=700",
            ["-p normal", "-p normal -n24", "-p other -n2", "-p other -n20"],
        ),
        (
            {"DefCpuPerGPU": "3", "DefMemPerGPU": "500"},
            "MinNodes=2",
            ["-n2", "--gres=gpu:2", "--gres=gpu:2 -c2", "-p other -c8", "-p other -n3 --mem=50"],
        ),
        (
            {
                "NodeName": "DEFAULT Sockets=2 CoresPerSocket=4 ThreadsPerCore=2",
                "SelectTypeParameters": "CR_Socket_Memory",
            },
            "DefMemPerCPU=8000",
            ["-n1", "-n2", "-c9", "-N2 -n2", "-n3 --mem=50"],
        ),
    ],
    ids=["all memory", "defaults for GPUs, MinNodes", "whole sockets"],
)
def test_what_slurm_adds_by_its_own_settings_was_priced(tmp_path, settings, partition, texts):
    (tmp_path / "bursar.yml").write_text("defaults: {time: 1h}\nrates: {memory_gb: 1}")
    priced, allocated = {}, {}
    with slurm_set_up_with(settings) as slurm:
        slurm.run("scontrol", "create", "PartitionName=other", "Nodes=node[1-2]", partition)
        view = ClusterView(read_cluster())
        for text in texts:
            try:
                decision = decide(Request(text), load_config(tmp_path / "bursar.yml"), view)
            except Refusal:
                sent = slurm.run("sbatch", *parse_spec(text).arguments(), "--wrap=true", check=False)
                assert "Task count specification invalid" in sent.stderr, "as from 26.05, below MinNodes"
                continue
            job_id = slurm.submit("sleep 600", *decision.spec.arguments())
            actual = granted(slurm, job_id)
            allocated[text] = [actual[name] for name in ("cpus", "nodes", "memory_mb", "gpus")]
            priced[text] = list(astuple(decision.resources)[:4])
            if text == "-c9" and actual["memory_mb"] == 40_000 < decision.resources.memory_mb:
                priced[text][2] = 40_000  # Slurm 26.05 gives no memory for the sockets' idle cores.
            slurm.run("scancel", job_id)
            wait_until(lambda: not slurm.run("squeue", "-h").stdout, "the job to end")
    assert priced == allocated


@pytest.mark.parametrize(
    "text",
    [
        *("-n 4 -c 6", "-n 5 -c 6", "-n 3 -c 9", "-N 2 -n 3 -c 9", "-c 3 --mincpus=15", "--mincpus=17"),
        *("--gpus=2 --cpus-per-gpu=8", "--gpus=2 --cpus-per-gpu=9", "--gres=gpu:2 --mem-per-gpu=40G"),
        *("--exclusive --mem-per-cpu=4000", "--exclusive --mem-per-cpu=4001"),
        "--exclusive=user --mem-per-cpu=4001",
    ],
)
def test_a_partition_is_ruled_out_just_when_slurm_rules_it_out(slurm, monkeypatch, text):
    for name, value in slurm.environment.items():
        monkeypatch.setenv(name, value)
    spec = parse_spec(f"-p normal {text}")
    trial = slurm.run("sbatch", "--test-only", *spec.arguments(), "--wrap=true", check=False)
    assert bool(Hardware(spec, read_cluster()).excesses("normal")) == bool(trial.returncode), trial.stderr
