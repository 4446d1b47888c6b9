"""What was spent, by anything that attempts record, and as the figures that reports show."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, Row, Select, Subquery, func, select

from accounting.bank import CREDITS_PER_HOUR, Run
from accounting.database import streamed
from accounting.money import MoneySettings
from accounting.settings import MB_PER_GB
from accounting.spending import PARTS_PER_GPU, Footprint, Spent, read_spending
from galaxy_runner.attempts.attempt import Billing
from galaxy_runner.attempts.costs import Columns, Cost, Group, Selection, unpaid_costs_by
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.books import Books

# Each figure, with the field of `Spent` that it comes from and how many of those make one.
RESOURCE_HOURS = {
    "cpu_hours": ("cpu_seconds", CREDITS_PER_HOUR),
    "gpu_hours": ("gpu_part_seconds", CREDITS_PER_HOUR * PARTS_PER_GPU),
    "memory_gb_hours": ("memory_mb_seconds", CREDITS_PER_HOUR * MB_PER_GB),
}
HEADINGS = {"cpu_hours": "CPU-hours", "gpu_hours": "GPU-hours", "memory_gb_hours": "Memory GB-hours"}
# The prefix of the figures of jobs that have no booking: the free and the observed.
UNCHARGED = "uncharged_"

_DECIMALS = 6


@dataclass
class GroupUse:
    spent: Spent = field(default_factory=Spent)
    uncharged: Spent = field(default_factory=Spent)
    # Of the jobs that have paid nothing, or nothing yet.
    unpaid: Cost = field(default_factory=Cost)

    @property
    def cost(self) -> Cost:
        return replace(self.unpaid, jobs=self.spent.jobs, used=self.spent.net)

    def add(self, other: "GroupUse") -> None:
        self.spent.add(other.spent)
        self.uncharged.add(other.uncharged)
        self.unpaid += other.unpaid


def spending(
    books: Books, connection: Connection, columns: Columns, selection: Selection, money: MoneySettings | None
) -> Iterator[tuple[Row[Any], Spent]]:
    """Rows start with these columns of the attempts, and have `at` and `runs`.

    For a charge that has no attempt the columns are None, but for the project and the user.
    """

    def narrow(view: Subquery) -> Select[Any]:
        # What the bank does not date counts on the day that its job was closed.
        at = func.coalesce(view.c.at, attempts.c.closed_at, view.c.held_at)
        own = {attempts.c.user_id: view.c.user_id, attempts.c.project: view.c.project}
        return (
            select(*(own.get(each, each) for each in columns), at.label("at"))  # type: ignore[call-overload]
            .select_from(view.outerjoin(attempts, attempts.c.key == view.c.key))
            .where(*selection.on(view.c, at))
        )

    return read_spending(books.bank.reports, connection, selection.period, money, narrow)


def use_by(
    books: Books, columns: Columns, selection: Selection, money: MoneySettings | None
) -> dict[Group, GroupUse]:
    """An entry counts on the day that it was made, and a job without one on the day that it came."""
    found: dict[Group, GroupUse] = defaultdict(GroupUse)
    uncharged = select(*columns, attempts.c.runs).where(
        attempts.c.billing != Billing.CHARGED.value,
        attempts.c.state == State.SETTLED.value,
        *selection.on(attempts.c, attempts.c.created_at),
    )
    with books.database.reading() as connection:
        for row, spent in spending(books, connection, columns, selection, money):
            found[tuple(row[: len(columns)])].spent.add(spent)
        for group, cost in unpaid_costs_by(books, connection, columns, selection).items():
            found[group].unpaid = cost
        for row in streamed(connection, uncharged):
            found[tuple(row[:-1])].uncharged.add(free_of_charge(row[-1]))
    return found


def free_of_charge(runs: Sequence[Run] | None) -> Spent:
    return Spent(**Footprint.of(runs or ())._asdict())


def resource_hours(spent: Spent, prefix: str = "") -> dict[str, float]:
    return {
        prefix + name: round(getattr(spent, source) / per_hour, _DECIMALS)
        for name, (source, per_hour) in RESOURCE_HOURS.items()
    }


def in_words(found: Mapping[str, Any], prefix: str = "") -> str:
    """Of what `resource_hours` gave."""
    return ", ".join(
        f"{found[prefix + key]:,.2f} {name.replace('Mem', 'mem')}" for key, name in HEADINGS.items()
    )


def figures(rows: Sequence[Spent], money: MoneySettings | None) -> list[dict[str, Any]]:
    """What stands beside the credits of each row of a table. The money adds up to that of their total."""
    found: list[dict[str, Any]] = [{**resource_hours(each)} for each in rows]
    if money:
        for each, amount in zip(found, money.amounts([row.value for row in rows]), strict=True):
            each |= {"money": amount, "currency": money.currency}
    return found
