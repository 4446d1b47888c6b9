"""Whether anything measures the memory of jobs: Slurm's accounting, or Galaxy's `cgroup` metrics."""

from collections.abc import Mapping

from cluster_state.slurm.steps import sampling_seconds_in
from galaxy_runner.check.galaxy_setup import GalaxySetup
from galaxy_runner.check.job_metrics import without_plugin
from galaxy_runner.check.report import Report, named
from galaxy_runner.config import Config
from galaxy_runner.slurm.measuring import LEAST_SAMPLES
from galaxy_runner.wrapped.sizes import LOCAL

_ADD_CGROUP = "add `{type: cgroup}` to `job_metrics` in galaxy.yml"


def check_measuring_on_slurm(
    config: Config, galaxy: GalaxySetup, settings: Mapping[str, str], report: Report
) -> None:
    """By `scontrol show config`. It is a warning only where the site counts on learned sizes."""
    plugins = [settings.get(name, "") for name in ("TaskPlugin", "JobAcctGatherType")]
    has_cgroups = any("cgroup" in each for each in plugins)
    has_metrics = bool(galaxy.destinations) and not without_plugin("cgroup", galaxy, galaxy.destinations)
    interval_seconds = sampling_seconds_in(settings)
    lacking = []
    if "slurmdbd" not in settings.get("AccountingStorageType", ""):
        lacking.append("run slurmdbd")
    if "nosteps" in settings.get("AccountingStorageEnforce", ""):
        lacking.append("take `nosteps` out of AccountingStorageEnforce")
    if interval_seconds is None:
        lacking.append("set JobAcctGatherType=jobacct_gather/linux with a JobAcctGatherFrequency above 0")
    if has_cgroups and has_metrics:
        report.passed("Galaxy's `cgroup` metrics measure the memory of Slurm's jobs")
    elif interval_seconds and not lacking:
        least_seconds = LEAST_SAMPLES * interval_seconds
        report.passed(f"Slurm measures the memory of jobs that run for over {least_seconds} seconds")
    else:
        other_way = ["set TaskPlugin=task/cgroup"] * (not has_cgroups) + [_ADD_CGROUP] * (not has_metrics)
        message = f"nothing measures its jobs' memory: {' and '.join(lacking)}, or {' and '.join(other_way)}"
        if config.sizing.apply:
            report.warn("unmeasured_memory", "Slurm", message)
        else:
            report.note(f"Slurm: {message}")


def check_measuring_of_wrapped_runners(galaxy: GalaxySetup, report: Report) -> None:
    """The local runner's jobs have no cgroups of their own, and so nothing to set."""
    remote = [
        each for each in galaxy.wrapped_destinations if galaxy.billing_runners[each.runner].kind != LOCAL
    ]
    if galaxy.settings is not None and (blind := without_plugin("cgroup", galaxy, remote)):
        where = named("destination", [each.id for each in blind])
        report.note(f"{where}: nothing measures jobs' memory there: {_ADD_CGROUP}")
