"""What was spent: credits, the resources that they paid for, and their value in money.

Resources follow the credits. They count on the day of the charge, a correction adds the difference on its
own day, and a refund takes off its share. So a past period stays as it was.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import from_json
from sqlalchemy import Connection, Row, Select, Subquery

from accounting.allocations import Period
from accounting.bank import Run
from accounting.database import in_batches, streamed
from accounting.money import MoneySettings

if TYPE_CHECKING:
    from accounting.reports import Reports

# A job may have a share of a GPU.
PARTS_PER_GPU = 10**6


class Footprint(NamedTuple):
    """Resources times the time for which they were occupied."""

    cpu_seconds: int = 0
    gpu_part_seconds: int = 0
    memory_mb_seconds: int = 0

    @classmethod
    def of(cls, runs: Iterable[Run]) -> "Footprint":
        return cls._of_values({**vars(run.resources), "seconds": run.seconds} for run in runs)

    @classmethod
    def of_stored(cls, runs: str | None) -> "Footprint":
        """Of what `dump_runs` wrote. A damaged text, which `audit` reports, counts as nothing."""
        try:
            return cls._of_values(from_json(runs or "[]"))
        except (ValueError, TypeError, KeyError):
            return cls()

    @classmethod
    def _of_values(cls, runs: Iterable[dict[str, Any]]) -> "Footprint":
        cpus = gpus = memory_mb = 0
        for run in runs:
            seconds = run["seconds"]
            cpus += run["cpus"] * seconds
            gpus += round(run["gpus"] * PARTS_PER_GPU) * seconds
            memory_mb += run["memory_mb"] * seconds
        return cls(cpus, gpus, memory_mb)

    def after_refunds(self, charged: int, refunded: int) -> "Footprint":
        if not refunded or charged <= 0:
            return self
        return Footprint(*(each - each * refunded // charged for each in self))

    def less(self, other: "Footprint") -> "Footprint":
        return Footprint(*(own - theirs for own, theirs in zip(self, other, strict=True)))


@dataclass(slots=True)
class Spent:
    # Those that cost anything.
    jobs: int = 0
    # Credits, corrections included.
    charged: int = 0
    refunded: int = 0
    cpu_seconds: int = 0
    gpu_part_seconds: int = 0
    memory_mb_seconds: int = 0
    # As `MoneySettings` counts it.
    value: int = 0

    @property
    def net(self) -> int:
        return self.charged - self.refunded

    def add(self, other: "Spent") -> None:
        self.jobs += other.jobs
        self.charged += other.charged
        self.refunded += other.refunded
        self.cpu_seconds += other.cpu_seconds
        self.gpu_part_seconds += other.gpu_part_seconds
        self.memory_mb_seconds += other.memory_mb_seconds
        self.value += other.value


def total_of(parts: Iterable[Spent]) -> Spent:
    total = Spent()
    for each in parts:
        total.add(each)
    return total


class Share(NamedTuple):
    """What one entry stands for, where a booking has several."""

    jobs: int
    footprint: Footprint
    charged_at: int


def read_spending(
    reports: "Reports",
    connection: Connection,
    period: Period,
    money: MoneySettings | None,
    narrow: Callable[[Subquery], Select[Any]],
) -> Iterator[tuple[Row[Any], Spent]]:
    """Each entry, in no order. `narrow` selects from a view, and its last column is the entry's time."""

    def spent(jobs: int, footprint: Footprint, at: float, credits: int, refunded: int) -> Spent:
        return Spent(jobs, credits + refunded, refunded, *footprint, money.value(credits, at) if money else 0)

    for view in reports.spending_views(period):
        query = narrow(view).add_columns(*view.c["key", "entry", "credits", "refunded", "runs"])
        for rows in in_batches(streamed(connection, query)):
            shares = reports.shares(connection, {row[-5] for row in rows if row[-4] is not None})
            for row in rows:
                at, _, entry, credits, refunded, runs = row[-6:]
                if entry is None:
                    footprint = Footprint.of_stored(runs).after_refunds(credits + refunded, refunded)
                    yield row, spent(int(credits + refunded > 0), footprint, at, credits, refunded)
                elif credits or any(shares[entry].footprint):
                    yield row, spent(*shares[entry], credits, refunded)
