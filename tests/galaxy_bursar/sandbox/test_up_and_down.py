import json
import os
import subprocess
import sys

import psutil
import pytest

from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.errors import SandboxError
from galaxy_bursar.sandbox.galaxy import GalaxyServer
from galaxy_bursar.sandbox.processes import recorded_daemons
from galaxy_bursar.sandbox.site import start
from tests.services.galaxy import GalaxyClient
from tests.services.waiting import wait_until


def sandbox(command, directory, *options):
    arguments = [sys.executable, "-m", "galaxy_bursar", "sandbox", command, "--directory", str(directory)]
    return subprocess.run([*arguments, *options], capture_output=True, text=True)


def processes_working_in(directory):
    return [
        process
        for process in psutil.process_iter(["cwd", "name"])
        if (process.info["cwd"] or "").startswith(str(directory))
    ]


def is_readable_by_others(path, top):
    between = [parent for parent in path.parents if parent.is_relative_to(top)]
    return path.stat().st_mode & 0o044 and all(parent.stat().st_mode & 0o011 for parent in between)


@pytest.mark.own_galaxy
@pytest.mark.usefixtures("slurm_without_accounting")  # skips where Slurm is not installed
def test_the_login_runs_a_job_and_down_leaves_nothing(open_tmp_path):
    directory = open_tmp_path / "sandbox"
    try:
        result = sandbox("up", directory, "--json")
        assert result.returncode == 0, result.stderr
        up = json.loads(result.stdout)
        member = GalaxyClient(up["url"], up["api_key"])
        job_id = member.run_tool("resources")
        assert member.wait(job_id) == "ok"
        assert member.granted(job_id)["partition"] == "normal"

        again = sandbox("up", directory)
        assert again.returncode == 2
        assert "already up" in again.stderr

        for name in [
            "galaxy/galaxy.yml",
            "galaxy/private/galaxy.sqlite",
            "slurm/munge.key",
            "bank/bursar.sqlite",
        ]:
            assert not is_readable_by_others(directory / name, directory)

        assert member.wait(member.run_tool("resources", {"seconds": 600}), "running") == "running"
        wait_until(lambda: "sleep" in [p.info["name"] for p in processes_working_in(directory)], "the job")
        keepers = [psutil.Process(daemon.process.pid).parent() for daemon in recorded_daemons(directory)]
        started = keepers + [process for keeper in keepers for process in keeper.children(recursive=True)]
        assert {"slurmstepd", "sleep"} <= {p.name() for p in started if p.is_running()}
    finally:
        down = sandbox("down", directory)
    assert down.returncode == 0, down.stderr
    assert [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
    assert not directory.exists()


@pytest.mark.service
def test_a_failed_start_leaves_no_process(open_tmp_path, mocker):
    mocker.patch.object(GalaxyServer, "start", side_effect=SandboxError("Galaxy will not start"))
    with pytest.raises(SandboxError, match="will not start"):
        start(open_tmp_path, report=print)
    assert (open_tmp_path / "slurm" / "slurmctld.log").exists()
    assert processes_working_in(open_tmp_path) == []


def test_without_galaxy_nothing_is_started_or_written(open_tmp_path, mocker):
    mocker.patch.object(host, "PYTHON_PROGRAMS", open_tmp_path)
    with pytest.raises(SandboxError, match="Galaxy is not installed"):
        start(open_tmp_path, report=print)
    assert os.listdir(open_tmp_path) == []


def test_a_directory_with_other_files_is_neither_used_nor_deleted(open_tmp_path):
    (open_tmp_path / "thesis.tex").write_text("precious")
    up = sandbox("up", open_tmp_path)
    assert up.returncode == 2
    assert "holds other files" in up.stderr
    assert "no sandbox" in sandbox("down", open_tmp_path).stdout
    assert os.listdir(open_tmp_path) == ["thesis.tex"]


def test_a_link_is_not_followed(open_tmp_path):
    (open_tmp_path / "elsewhere").mkdir()
    (open_tmp_path / "link").symlink_to("elsewhere")
    assert sandbox("up", open_tmp_path / "link").returncode == 2
    assert os.listdir(open_tmp_path / "elsewhere") == []
