"""Finds what would go wrong in a site's setup, above all what would go wrong quietly."""

from galaxy_runner.check.cluster import check_cluster
from galaxy_runner.check.coverage import check_coverage
from galaxy_runner.check.destinations import check_destinations, check_runners, check_that_jobs_fit
from galaxy_runner.check.form import check_form
from galaxy_runner.check.hooks import check_hooks
from galaxy_runner.check.limits import check_groups, check_rates
from galaxy_runner.check.membership import check_addresses, check_bank
from galaxy_runner.check.portal import Portal, read_portal
from galaxy_runner.check.report import Report, Severity
from galaxy_runner.check.versions import check_galaxy_version
from galaxy_runner.config import Config
from galaxy_runner.policy import ClusterView

__all__ = ["Portal", "Report", "Severity", "check_site", "read_portal"]


def check_site(
    config: Config, portal: Portal, *, offline: bool = False, galaxy_user: str | None = None
) -> Report:
    report = Report()
    report.passed(f"{config.path} is valid")
    check_galaxy_version(portal, report)
    check_groups(config, report)
    check_rates(config, report)
    check_runners(config, portal, report)
    check_destinations(config, portal, report)
    check_coverage(config, portal, report)
    check_form(config, portal, report)
    check_hooks(config, portal, report)
    check_addresses(portal, report)
    if offline:
        report.skipped("the bank and Slurm")
    else:
        check_bank(config, report)
        if snapshot := check_cluster(config, portal, galaxy_user, report):
            check_that_jobs_fit(config, portal, ClusterView(snapshot), report)
    return report
