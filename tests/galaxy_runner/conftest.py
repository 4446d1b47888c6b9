import os
import shutil

import pytest

from tests.conftest import scratch
from tests.galaxy_runner.attempts.harness import HOLDS, HOUR, Portal, set_up_books
from tests.services.slurm import SlurmCluster


@pytest.fixture
def make_portal(open_tmp_path, monkeypatch):
    """A Galaxy-free portal on new books, where user 1 has 100 hours in project alpha."""

    def make(cluster=None, database_url=None, hours=100, users=(1,), **sections):
        for name, value in (cluster.environment if cluster else {}).items():
            monkeypatch.setenv(name, value)
        portal = Portal(set_up_books(open_tmp_path, database_url, **sections))
        portal.fund(hours=hours, users=users)
        return portal

    return make


@pytest.fixture
def first_slice_of_an_hour(monkeypatch):
    """For tests that count in whole hours. Their jobs still have likely holds, as by default."""
    monkeypatch.setitem(HOLDS, "first_seconds", HOUR)


@pytest.fixture
def intercept(open_tmp_path, monkeypatch):
    """Injects a fault: puts a shell script in a Slurm command's place, with $REAL naming the real one."""
    directory = open_tmp_path / "intercepted"
    directory.mkdir()
    real_path = os.environ["PATH"]
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{real_path}")

    def install(command, script):
        wrapper = directory / command
        wrapper.unlink(missing_ok=True)
        if script is not None:
            wrapper.write_text(f"#!/bin/bash\nREAL={shutil.which(command, path=real_path)}\n{script}\n")
            wrapper.chmod(0o755)

    return install


@pytest.fixture(scope="session")
def limited_slurm(slurm):
    """A second cluster, `limited`, whose users may have two jobs submitted of at most four CPUs each."""
    limits = ["MaxSubmitJobsPerUser=2", "MaxTRESPerJob=cpu=4", "Flags=DenyOnLimit"]
    slurm.run("sacctmgr", "-i", "add", "qos", "tight", *limits)
    conf = {"AccountingStorageEnforce": "limits,qos"}
    with (
        scratch("slurm") as directory,
        SlurmCluster(directory, name="limited", sibling=slurm, extra_conf=conf) as cluster,
    ):
        cluster.run("sacctmgr", "-i", "modify", "cluster", "limited", "set", "qos=tight")
        yield cluster
