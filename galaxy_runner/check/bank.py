"""Checks of the bank, built in or Gold, and of the addresses on which membership rests."""

from contextlib import closing

from accounting.bank import Denied, InactiveProject, Payer, Resources, Run, UnknownProject, Unreachable
from accounting.gold.bank import GoldBank
from accounting.gold.store import BooksMoved
from accounting.gold.wire import Where, any_of
from accounting.people import ANONYMOUS_USER_ID, NEWCOMER_ID
from accounting.settings import Rates
from galaxy_runner.books import open_books
from galaxy_runner.check.galaxy_setup import GalaxySetup
from galaxy_runner.check.report import Report, Severity
from galaxy_runner.config import Config

_RIGHTS_NEEDED_IN_GOLD = [("Job", "Quote"), ("Job", "Reserve"), ("Job", "Charge"), ("Reservation", "Delete")]


def check_bank(config: Config, report: Report) -> None:
    books = open_books(config)
    if isinstance(books.bank, GoldBank):
        with closing(books.database):
            _check_gold(config, books.bank, report)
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


def check_rates(config: Config, report: Report) -> None:
    rates = config.rates
    if config.gold is None and not (rates.cpu or rates.memory_gb or rates.gpu or rates.node):
        report.warn("free_jobs", "rates", "all are 0, so no job costs anything and no project runs out")


def check_addresses(galaxy: GalaxySetup, report: Report) -> None:
    if galaxy.settings is None:
        report.skipped("whether Galaxy verifies e-mail addresses (name galaxy.yml with --galaxy-config)")
    elif galaxy.is_on("user_activation_on"):
        report.passed("Galaxy verifies e-mail addresses")
    elif _is_closed_to_registration(galaxy):
        report.passed("nobody can register, so the address that an account is made with is vouched for")
    else:
        report.warn(
            "unverified_addresses",
            "galaxy.yml",
            "Galaxy does not verify e-mail addresses, so a member who registers after being added waits for "
            "`bursar user confirm`, and you must know that an account is theirs before you add its address: "
            "set `user_activation_on`, or behind an identity provider `allow_local_account_creation: false`",
        )


def _is_closed_to_registration(galaxy: GalaxySetup) -> bool:
    # Galaxy still reads the second, its older name.
    switches = {"allow_local_account_creation", "allow_user_creation"} & (galaxy.settings or {}).keys()
    is_switched_off = bool(switches) and not any(map(galaxy.is_on, switches))
    return is_switched_off or galaxy.is_on("use_remote_user") or galaxy.is_on("disable_local_accounts")


def _check_gold(config: Config, bank: GoldBank, report: Report) -> None:
    settings = bank.client.settings
    if config.rates != Rates():
        report.warn("unused_rates", "rates", "Gold sets the prices, so this section has no effect")
    if config.defaults.anonymous_project and not settings.anonymous_user:
        message = "name the Gold user who pays for anonymous jobs in gold.anonymous_user"
        report.fault("gold_anonymous_user", "defaults.anonymous_project", message)
    try:
        bank.store.refuse_after_import()
        report.passed(f"our JobIds in Gold start with {bank.store.prefix}")
        _check_gold_names(config, bank, report)
        report.passed(f"{bank.client} answers")
        may_charge = _check_gold_roles(config, bank, report)
        if may_charge and not bank.quote(Run(Resources(cpus=1, memory_mb=1024), 3600)):
            report.warn(
                "gold_rates", "gold", "Gold prices a CPU-hour at 0 credits: see `goldsh ChargeRate Query`"
            )
    except BooksMoved as error:
        report.fault("gold_imported", "gold", str(error))
        return
    except Unreachable as error:
        report.add(Severity.UNREACHABLE, "bank", "the bank", str(error))


def _check_gold_names(config: Config, bank: GoldBank, report: Report) -> None:
    named = [
        ("gold.machine", "Machine", bank.machine),
        ("gold.anonymous_user", "User", bank.client.settings.anonymous_user),
        ("defaults.project", "Project", config.defaults.project),
        ("defaults.anonymous_project", "Project", config.defaults.anonymous_project),
        *(("slurm_accounts", "Project", name) for name in config.slurm_accounts),
    ]
    for key, kind, name in named:
        if name is None:
            continue
        severity = Severity.WARNING if key == "slurm_accounts" else Severity.FAULT
        rows = bank.client.query(kind, ["Active"], Where("Name", name))
        kind = kind.lower()
        if not rows:
            report.add(severity, f"missing_{kind}", key, f"Gold has no {kind} {name}: `gmk{kind}` makes one")
        elif not rows[0].flag("Active"):
            report.add(severity, f"inactive_{kind}", key, f"Gold's {kind} {name} is not active")


def _check_gold_roles(config: Config, bank: GoldBank, report: Report) -> bool:
    actor = bank.client.settings.actor
    roles = {row["Role"] for row in bank.client.query("RoleUser", ["Role"], *any_of("Name", [actor, "ANY"]))}
    rights = [
        row for row in bank.client.query("RoleAction", ["Role", "Object", "Name"]) if row["Role"] in roles
    ]

    def may(object: str, action: str) -> bool:
        return any(row["Object"] in (object, "ANY") and row["Name"] in (action, "ANY") for row in rights)

    if missing := [" ".join(right) for right in _RIGHTS_NEEDED_IN_GOLD if not may(*right)]:
        remedy = f"`goldsh RoleUser Create Role=Scheduler Name={actor}`"
        report.fault(
            "gold_role", "gold.actor", f"Gold does not allow {', '.join(missing)} to {actor}: {remedy}"
        )
    elif may("Job", "Refund"):
        report.passed(f"{actor} may reserve, charge, release and refund in Gold")
    elif config.sizing.apply:
        report.warn(
            "gold_refund",
            "sizing.apply",
            f"Gold does not allow refunds to {actor}, so after an outage a free run may stay charged: "
            "`goldsh RoleAction Create Role=Scheduler Object=Job Name=Refund`",
        )
    else:
        report.passed(f"{actor} may reserve, charge and release in Gold; refunds need `grefund`")
    return not missing
