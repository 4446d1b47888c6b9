"""`check` on what measures jobs' memory."""

from pathlib import Path

from galaxy_runner.check import Report, read_galaxy_setup
from galaxy_runner.check.measuring import check_measuring_on_slurm
from galaxy_runner.config import load_config
from tests.galaxy_runner.check.test_billing_runners import PULSAR, printed, wrapping
from tests.galaxy_runner.check.test_check_command import check, job_conf, site, write  # noqa: F401

CGROUP = {"galaxy": {"job_metrics": [{"type": "core"}, {"type": "cgroup"}]}}
DEFAULTS = {"defaults": {"time": "1h"}}


def test_a_real_slurm_with_and_without_accounting(slurm, slurm_without_accounting, monkeypatch):
    def report_on(cluster, **sections):
        write("bursar.yml", DEFAULTS | sections)
        for name, value in cluster.environment.items():
            monkeypatch.setenv(name, value)
        return check(write("job_conf.yml", job_conf()))[1]

    measured = report_on(slurm)
    assert "Slurm measures the memory of jobs that run for over 2 seconds" in measured["checked"]
    assert measured["notes"] == []
    [note] = report_on(slurm_without_accounting)["notes"]
    assert "run slurmdbd, or set TaskPlugin=task/cgroup and add `{type: cgroup}`" in note
    sizing = report_on(slurm_without_accounting, sizing={"apply": ["*"]})
    assert "unmeasured_memory" in [each["code"] for each in sizing["findings"]]


def test_galaxys_metrics_make_up_for_a_slurm_that_gathers_nothing_if_jobs_have_cgroups():
    def notes(**settings):
        report, galaxy = Report(), read_galaxy_setup(Path(write("job_conf.yml", job_conf())), None, None)
        settings["AccountingStorageType"] = "accounting_storage/slurmdbd"
        check_measuring_on_slurm(load_config(Path("bursar.yml")), galaxy, settings, report)
        return " ".join(report.notes)

    assert "JobAcctGatherType=jobacct_gather/linux" in notes(TaskPlugin="task/cgroup")
    write("galaxy.yml", CGROUP)
    assert notes(TaskPlugin="task/cgroup,task/affinity") == ""
    assert notes().endswith("or set TaskPlugin=task/cgroup")


def test_a_wrapped_runner_needs_galaxys_metrics():
    write("galaxy.yml", {"galaxy": {"user_activation_on": True}})
    assert "note: destination main: nothing measures" in printed(wrapping(PULSAR))
    assert "note:" not in printed(wrapping(PULSAR, metrics=[{"type": "cgroup"}])) + printed(wrapping())
    write("galaxy.yml", CGROUP)
    assert "note:" not in printed(wrapping(PULSAR))
