"""A project's statement for a funder: the plain values of its JSON, from which its page is made."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from accounting.allocations import Period
from accounting.bank import CREDITS_PER_HOUR
from accounting.money import MoneySettings
from accounting.reports import Line, Scope, Statement
from accounting.spending import Spent, total_of
from accounting.units import SECONDS_PER_DAY, apportion, date_of, last_day
from galaxy_bursar.reports.page import template
from galaxy_bursar.reports.spending import HEADINGS, RESOURCE_HOURS, figures, spending
from galaxy_runner.attempts.costs import Selection
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.books import Books

# In the statement's order.
_MOVEMENTS = {
    "deposit": "Deposited",
    "renewal": "Renewed",
    "deferral": "Set aside until a later start",
    "start": "Released on their start date",
    "transfer": "Transferred in or out",
    "withdrawal": "Withdrawn",
    "charge": "Charged for jobs",
    "refund": "Refunded",
    "others": "Used by other projects, from shared accounts",
    "expiry": "Lapsed unused",
}
_ALWAYS_SHOWN = ("deposit", "charge", "expiry")
_OF_JOBS = {"charge": "charge", "correction": "charge", "refund": "refund"}
_ENTRIES = {
    "deposit": "Deposit",
    "renewal": "Renewal",
    "allowance": "Allowance",
    "deferral": "Set aside",
    "start": "Start",
    "transfer": "Transfer",
    "withdrawal": "Withdrawal",
    "expiry": "Lapse",
}
# Beyond this, entries are listed by month. A free tier has one for each user.
_MOST_ENTRIES = 60

Record = dict[str, Any]


def read_statement(
    books: Books, project: str, period: Period, money: MoneySettings | None, with_names: bool
) -> Record:
    """The period must be over, since the balances and the use are read one after the other."""
    found = books.bank.reports.statement(Scope(project, with_former_members=True), period, sums_jobs=True)
    by_user: dict[int, Spent] = defaultdict(Spent)
    by_day: dict[int, Spent] = defaultdict(Spent)
    with books.database.reading() as connection:
        selection = Selection(project, period=period)
        for row, spent in spending(books, connection, [attempts.c.user_id], selection, money):
            by_user[row.user_id].add(spent)
            by_day[int(row.at) // SECONDS_PER_DAY].add(spent)
    by_month: dict[str, Spent] = defaultdict(Spent)
    for day in sorted(by_day):
        by_month[date_of(day * SECONDS_PER_DAY)[:7]].add(by_day[day])

    labels = books.people.labels(by_user) if with_names else {id_: f"user {id_}" for id_ in by_user}
    ranked = sorted(by_user, key=lambda id_: (-by_user[id_].net, id_))
    total, moved = total_of(by_user.values()), _movements(found, project)
    # With no start given, it starts with the first thing that happened.
    first = period.starts_at or min(
        [
            period.ends_at - 1,
            *(line.at for line in found.lines[:1]),
            *(day * SECONDS_PER_DAY for day in by_day),
        ]
    )
    [totals] = _rows("project", {project: total}, money)
    return totals | {
        "description": books.admin.projects.get(project).description,
        "start": date_of(first),
        "end": last_day(period.ends_at),
        "opening": found.opening,
        "closing": found.closing,
        "movements": [
            {"kind": kind, "credits": moved[kind]}
            for kind in dict.fromkeys([*_MOVEMENTS, *moved])
            if moved[kind] or kind in _ALWAYS_SHOWN
        ],
        "paid_from_other_accounts": total.net + moved["charge"] + moved["refund"],
        "entries": _entries(found.lines),
        "by_member": _rows("user", {labels[id_]: by_user[id_] for id_ in ranked}, money),
        "by_month": _rows("month", by_month, money),
        "prices": _prices(money, first, period.ends_at) if money else [],
    }


def render_statement(statement: Record, machine: str, is_open_ended: bool) -> str:
    """`is_open_ended` says that its last day is not over."""
    return template("statement.html").render(
        statement,
        totals=statement,
        machine=machine,
        is_open_ended=is_open_ended,
        movement_names=_MOVEMENTS,
        entry_names=_ENTRIES,
        resources=HEADINGS,
    )


def _movements(found: Statement, project: str) -> Counter[str]:
    moved: Counter[str] = Counter()
    for line in found.lines:
        moved[line.kind] += line.credits
    for (kind, payer), credits in found.job_sums.items():
        moved[_OF_JOBS[kind] if payer == project else "others"] += credits
    return moved


def _entries(lines: list[Line]) -> list[Record]:
    """All but the jobs. Those of one day that are alike but for their personal account make one row."""
    wanted = [line for line in lines if line.kind in _ENTRIES]

    def grouped(is_by_month: Callable[[Line], bool]) -> list[Record]:
        sums: dict[tuple[str, str, str, str], int] = defaultdict(int)
        for line in wanted:
            account = "personal accounts" if _is_personal(line) else line.account
            day, reason = date_of(line.at), line.reason or ""
            if line.credits and is_by_month(line):
                day, reason = day[:7], ""
            sums[day, line.kind, account, reason] += line.credits
        return [
            {"date": day, "kind": kind, "account": account, "reason": reason, "credits": credits}
            for (day, kind, account, reason), credits in sums.items()
            # A job that ends after its allocation can undo the whole lapse.
            if credits or kind == "allowance"
        ]

    # The members' small entries go first, so that the grant keeps its day and its reason.
    for is_by_month in (lambda line: False, _is_personal, lambda line: True):
        if len(entries := grouped(is_by_month)) <= _MOST_ENTRIES:
            break
    return entries


def _is_personal(line: Line) -> bool:
    return "/" in line.account


def _rows(label: str, spent: Mapping[str, Spent], money: MoneySettings | None) -> list[Record]:
    """`shown` has the hours as the page prints them, rounded so that each column adds up."""
    rows = list(spent.values())
    shown: dict[str, list[Decimal]] = {
        key: apportion([getattr(each, source) for each in rows], per_hour, 2)
        for key, (source, per_hour) in {"hours": ("net", CREDITS_PER_HOUR), **RESOURCE_HOURS}.items()
    }
    return [
        {label: name, "jobs": each.jobs, "used": each.net, **beside}
        | {"shown": {key: column[index] for key, column in shown.items()}}
        for index, (name, each, beside) in enumerate(zip(spent, rows, figures(rows, money), strict=True))
    ]


def _prices(money: MoneySettings, starts_at: int, ends_at: int) -> list[Record]:
    return [
        {
            "per_hour": price,
            "start": date_of(valid.starts_at) if valid.starts_at > starts_at else None,
            "end": last_day(valid.ends_at) if valid.ends_at < ends_at else None,
        }
        for valid, price in money.prices
        if valid.starts_at < ends_at and starts_at < valid.ends_at
    ]
