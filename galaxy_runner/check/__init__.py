"""Finds what would go wrong in a site's setup, above all what would go wrong quietly."""

from galaxy_runner.check.bank import check_addresses, check_bank, check_rates
from galaxy_runner.check.billing_runners import check_wrapped_classes
from galaxy_runner.check.cluster import check_cluster, check_groups, has_slurm
from galaxy_runner.check.coverage import check_coverage, check_rated_destinations
from galaxy_runner.check.destinations import check_destinations, check_runners, check_that_jobs_fit
from galaxy_runner.check.galaxy_setup import GalaxySetup, read_galaxy_setup
from galaxy_runner.check.measuring import check_measuring_of_wrapped_runners
from galaxy_runner.check.partition_rules import check_partition_rules
from galaxy_runner.check.report import Report, Severity
from galaxy_runner.check.user_interface import check_form, check_hooks
from galaxy_runner.check.versions import check_galaxy_version
from galaxy_runner.check.wrapped_destinations import check_wrapped_destinations
from galaxy_runner.config import Config

__all__ = ["GalaxySetup", "Report", "Severity", "check_site", "read_galaxy_setup"]


def check_site(
    config: Config, galaxy: GalaxySetup, *, offline: bool = False, galaxy_user: str | None = None
) -> Report:
    report = Report()
    report.passed(f"{config.path} is valid")
    for key, advice in config.retired_settings.items():
        report.warn("retired_setting", key, advice)
    check_galaxy_version(galaxy, report)
    check_groups(config, report)
    check_rates(config, report)
    check_runners(config, galaxy, report)
    check_wrapped_classes(galaxy, report)
    check_destinations(config, galaxy, report)
    check_wrapped_destinations(config, galaxy, report)
    check_measuring_of_wrapped_runners(galaxy, report)
    check_rated_destinations(config, galaxy, report)
    check_coverage(config, galaxy, report)
    check_form(config, galaxy, report)
    check_hooks(config, galaxy, report)
    check_addresses(galaxy, report)
    if offline:
        report.skipped("the bank and Slurm" if galaxy.runners or not galaxy.job_conf else "the bank")
        return report
    check_bank(config, report)
    if has_slurm(config, galaxy) and (view := check_cluster(config, galaxy, galaxy_user, report)):
        check_that_jobs_fit(config, galaxy, view, report)
        check_partition_rules(config, galaxy, view, report)
    return report
