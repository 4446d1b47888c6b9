"""Checks the bank, and that the addresses on which membership rests can be trusted."""

from contextlib import closing

from accounting.bank import Denied, InactiveProject, Payer, UnknownProject, Unreachable
from accounting.gold.bank import GoldBank
from accounting.people import ANONYMOUS_USER_ID, NEWCOMER_ID
from galaxy_runner.books import open_books
from galaxy_runner.check.gold import check_gold
from galaxy_runner.check.portal import Portal
from galaxy_runner.check.report import Report, Severity
from galaxy_runner.config import Config


def check_bank(config: Config, report: Report) -> None:
    books = open_books(config)
    if isinstance(books.bank, GoldBank):
        with closing(books.database):
            check_gold(config, books.bank, report)
        return
    defaults = config.defaults
    create_it = "run `bursar init` to create it"
    projects = [("defaults.project", defaults.project, NEWCOMER_ID, create_it)]
    if defaults.anonymous_project:
        projects.append(
            ("defaults.anonymous_project", defaults.anonymous_project, ANONYMOUS_USER_ID, create_it)
        )
    projects += [
        ("slurm_accounts", name, NEWCOMER_ID, "check the spelling") for name in config.slurm_accounts
    ]
    try:
        for key, project, user_id, remedy in projects:
            try:
                books.bank.balance(Payer(user_id, project, config.bank.machine))
            except UnknownProject:
                severity = Severity.FAULT if key.startswith("defaults") else Severity.WARNING
                report.add(severity, "missing_project", key, f"the bank has no project {project}: {remedy}")
            except InactiveProject:
                report.warn(
                    "inactive_project", key, f"project {project} is disabled, so its jobs are refused"
                )
            except Denied:
                # A project for members only exists, which is all that was asked.
                continue
        report.passed(f"the bank answers at {books.database}")
    except Unreachable as error:
        report.add(Severity.UNREACHABLE, "bank", "the bank", str(error))
    finally:
        books.database.close()


def check_addresses(portal: Portal, report: Report) -> None:
    """Other settings only hide the field: Galaxy's API lets a user change their address all the same."""
    if portal.settings is None:
        report.skipped("whether Galaxy verifies e-mail addresses (name galaxy.yml with --galaxy-config)")
    elif portal.is_on("user_activation_on"):
        report.passed("Galaxy verifies e-mail addresses")
    else:
        report.warn(
            "unverified_addresses",
            "galaxy.yml",
            "Galaxy does not verify e-mail addresses, so any user can take the address of a member who has "
            "no account yet, and spend that project's hours: set `user_activation_on`, or add people to "
            "projects only once they have logged in",
        )
