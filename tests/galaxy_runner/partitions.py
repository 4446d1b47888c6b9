"""Partitions for tests: in bursar.yml, and two equivalent ones in the sandbox, of one node each."""

from contextlib import contextmanager

import yaml

from tests.galaxy_runner.attempts.harness import wait_for

NODE_OF = {"left": "node1", "right": "node2"}
TWINS = [{"name": name, "group": "general"} for name in NODE_OF]


def with_partitions(portal, partitions, **sections):
    """Replaces the sample's list, to which the harness would add."""
    path = portal.config_path
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | sections | {"partitions": partitions}))
    return portal


def clear_the_nodes(slurm):
    """Of what earlier tests left running in the sandbox."""
    slurm.run("scancel", "--partition=normal")
    wait_for(lambda: not slurm.run("squeue", "-h", "-p", "normal").stdout, "idle nodes")


@contextmanager
def twin_partitions(slurm):
    try:
        for name, node in NODE_OF.items():
            slurm.run("scontrol", "create", f"PartitionName={name}", f"Nodes={node}")
        yield
    finally:
        for name in NODE_OF:
            slurm.run("scancel", f"--partition={name}", check=False)
        wait_for(lambda: not slurm.run("squeue", "-h", "-p", ",".join(NODE_OF)).stdout, "their jobs to end")
        for name in NODE_OF:
            slurm.run("scontrol", "delete", f"PartitionName={name}", check=False)


@contextmanager
def filled(slurm, partition):
    """By a job of another partition, so it can be done before this one exists."""
    job_id = slurm.submit("sleep 600", "--exclusive", "--mem=100", f"--nodelist={NODE_OF[partition]}")
    try:
        wait_for(lambda: slurm.job_state(job_id) == "RUNNING", "the node to be filled")
        yield
    finally:
        slurm.run("scancel", job_id)
        wait_for(lambda: slurm.job_state(job_id) == "CANCELLED", "the node to be free")
