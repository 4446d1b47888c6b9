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
    if portal.settings is None:
        report.skipped("whether Galaxy verifies e-mail addresses (name galaxy.yml with --galaxy-config)")
    elif portal.is_on("user_activation_on"):
        report.passed("Galaxy verifies e-mail addresses")
    elif _is_closed_to_registration(portal):
        report.passed("nobody can register, so the address that an account is made with is vouched for")
    else:
        report.warn(
            "unverified_addresses",
            "galaxy.yml",
            "Galaxy does not verify e-mail addresses, so a member who registers after being added waits for "
            "`bursar user confirm`, and you must know that an account is theirs before you add its address: "
            "set `user_activation_on`, or behind an identity provider `allow_local_account_creation: false`",
        )


def _is_closed_to_registration(portal: Portal) -> bool:
    # Galaxy still reads the second, its older name.
    switches = {"allow_local_account_creation", "allow_user_creation"} & (portal.settings or {}).keys()
    is_switched_off = bool(switches) and not any(map(portal.is_on, switches))
    return is_switched_off or portal.is_on("use_remote_user") or portal.is_on("disable_local_accounts")
