"""Checks a Gold that is the bank, changing nothing in it."""

from accounting.bank import Resources, Run, Unreachable
from accounting.gold.bank import GoldBank
from accounting.gold.store import BooksMoved
from accounting.gold.wire import Where, any_of
from accounting.settings import Rates
from galaxy_runner.check.report import Report, Severity
from galaxy_runner.config import Config

_NEEDED = [("Job", "Quote"), ("Job", "Reserve"), ("Job", "Charge"), ("Reservation", "Delete")]


def check_gold(config: Config, bank: GoldBank, report: Report) -> None:
    settings = bank.client.settings
    if config.rates != Rates():
        report.warn("unused_rates", "rates", "Gold sets the prices, so this section has no effect")
    if config.defaults.anonymous_project and not settings.anonymous_user:
        message = "name the Gold user who pays for anonymous jobs in gold.anonymous_user"
        report.fault("gold_anonymous_user", "defaults.anonymous_project", message)
    try:
        bank.store.refuse_after_import()
        report.passed(f"our JobIds in Gold start with {bank.store.prefix}")
        _check_names(config, bank, report)
        report.passed(f"{bank.client} answers")
        if _check_roles(bank, report) and not bank.quote(Run(Resources(cpus=1, memory_mb=1024), 3600)):
            report.warn(
                "gold_rates", "gold", "Gold prices a CPU-hour at 0 credits: see `goldsh ChargeRate Query`"
            )
    except BooksMoved as error:
        report.fault("gold_imported", "gold", str(error))
        return
    except Unreachable as error:
        report.add(Severity.UNREACHABLE, "bank", "the bank", str(error))


def _check_names(config: Config, bank: GoldBank, report: Report) -> None:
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


def _check_roles(bank: GoldBank, report: Report) -> bool:
    actor = bank.client.settings.actor
    roles = {row["Role"] for row in bank.client.query("RoleUser", ["Role"], *any_of("Name", [actor, "ANY"]))}
    rights = [
        row for row in bank.client.query("RoleAction", ["Role", "Object", "Name"]) if row["Role"] in roles
    ]

    def may(object: str, action: str) -> bool:
        return any(row["Object"] in (object, "ANY") and row["Name"] in (action, "ANY") for row in rights)

    if missing := [" ".join(right) for right in _NEEDED if not may(*right)]:
        remedy = f"`goldsh RoleUser Create Role=Scheduler Name={actor}`"
        report.fault(
            "gold_role", "gold.actor", f"Gold does not allow {', '.join(missing)} to {actor}: {remedy}"
        )
    elif may("Job", "Refund"):
        report.passed(f"{actor} may reserve, charge, release and refund in Gold")
    else:
        report.passed(f"{actor} may reserve, charge and release in Gold; refunds need `grefund`")
    return not missing
