"""Recorded output, and starting and waiting for a live cluster."""

import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from cluster_state.model import BatchSystem
from cluster_state.outputs import Outputs
from cluster_state.readers import parse_outputs, read_cluster, read_saved
from tests.conftest import scratch
from tests.services.slurm import SlurmCluster
from tests.services.waiting import PATIENCE_SECONDS

RECORDINGS = Path(__file__).parents[3] / "shared" / "data" / "schedulers"


def recording(name):
    if not RECORDINGS.is_dir():
        pytest.skip(f"the recorded scheduler output is not in {RECORDINGS}")
    return RECORDINGS / name


def recorded(nodes=None, jobs=None, *queues):
    """The batch system is left for the content to tell."""
    return read_saved(None, nodes and recording(nodes), jobs and recording(jobs), [*map(recording, queues)])


def parse(batch_system, nodes=None, jobs=None, queues=None):
    return parse_outputs(BatchSystem(batch_system), Outputs(nodes, jobs, queues), taken_at=1_800_000_000)


def by_id(snapshot):
    return {job.id: job for job in snapshot.jobs}


@contextmanager
def slurm_set_up_with(settings):
    """A cluster of the test's own, which Slurm's commands reach meanwhile."""
    with (
        scratch("slurm") as directory,
        SlurmCluster(directory, accounting=False, extra_conf=settings) as slurm,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("SLURM_CONF", str(slurm.conf_path))
        yield slurm


def snapshot_when(condition, batch_system=BatchSystem.SLURM):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition(snapshot := read_cluster(batch_system)):
        assert time.monotonic() < deadline, (snapshot.nodes, snapshot.jobs)
        time.sleep(0.1)
    return snapshot
