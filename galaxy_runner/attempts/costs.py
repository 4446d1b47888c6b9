"""What groups of jobs have cost, by the bank's figures. The page and `bursar usage` both ask here."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, case, func, select

from accounting.allocations import ALWAYS, Period
from galaxy_runner.attempts.attempt import Billing
from galaxy_runner.attempts.states import HOLDING_STATES, OPEN_STATES, State
from galaxy_runner.attempts.store import in_states
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.books import Books

Group = tuple[Any, ...]
Columns = Sequence[ColumnElement[Any]]


@dataclass(frozen=True)
class Cost:
    """Amounts are credits. Each try of a resubmitted job counts as a job."""

    # Those that were charged, and what they cost after refunds and corrections.
    jobs: int = 0
    used: int = 0
    # Those that wait, run or have yet to be charged, and what is set aside for them.
    open_jobs: int = 0
    held: int = 0
    # Those that ran and paid nothing, the observed aside.
    free_jobs: int = 0
    # Those that ran in observe mode, and what they would have cost.
    observed_jobs: int = 0
    observed: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(getattr(self, name) + getattr(other, name) for name in FIGURES))


FIGURES = tuple(field.name for field in fields(Cost))


class Selection(NamedTuple):
    """Which spending to count."""

    project: str | None = None
    user_id: int | None = None
    period: Period = ALWAYS
    # On attempts, so any of them leaves out the charges that have none.
    conditions: Sequence[ColumnElement[bool]] = ()

    def on(self, payer: Any, at: ColumnElement[Any]) -> list[ColumnElement[bool]]:
        """For rows with these columns of the payer, and this time."""
        conditions = list(self.conditions)
        if self.period != ALWAYS:
            conditions += [at >= self.period.starts_at, at < self.period.ends_at]
        if self.project is not None:
            conditions.append(payer.project == self.project)
        if self.user_id is not None:
            conditions.append(payer.user_id == self.user_id)
        return conditions


def costs_by(books: Books, columns: Columns, selection: Selection) -> dict[Group, Cost]:
    """Of the attempts that came in the period, as of now, by these of their columns."""
    with books.database.reading() as connection:
        return _read(connection, columns, _of_attempts(books, columns, selection, with_charges=True))


def unpaid_costs_by(
    books: Books, connection: Connection, columns: Columns, selection: Selection
) -> dict[Group, Cost]:
    """The same without `jobs` and `used`, for a reader who takes those from the bank's dated entries."""
    return _read(connection, columns, _of_attempts(books, columns, selection, with_charges=False))


def _read(connection: Connection, columns: Columns, query: Select[Any]) -> dict[Group, Cost]:
    count = len(columns)
    names = query.selected_columns.keys()[count:]
    return {
        tuple(row[:count]): Cost(
            **{name: int(each or 0) for name, each in zip(names, row[count:], strict=True)}
        )
        for row in connection.execute(query)
    }


def step_order(step: str | None) -> list[int]:
    """A step that is not known comes first among its workflow's."""
    return [int(part) if part.isdecimal() else 0 for part in (step or "").split(".")]


def _of_attempts(books: Books, columns: Columns, selection: Selection, with_charges: bool) -> Select[Any]:
    booked = books.bank.reports.costs_view()
    is_unpaid = func.coalesce(booked.c.charged, 0) == 0
    is_open, has_run = is_unpaid & in_states(*OPEN_STATES), is_unpaid & in_states(State.SETTLED)
    # The job's next attempt stands for a run that we made too small.
    has_run &= attempts.c.waived_seconds.is_(None)
    pays, is_observed = (attempts.c.billing == each.value for each in (Billing.CHARGED, Billing.OBSERVED))
    figures: dict[str, tuple[ColumnElement[bool], Any]] = {
        "open_jobs": (is_open, 1),
        "held": (is_unpaid & pays & in_states(*HOLDING_STATES), attempts.c.price),
        "free_jobs": (has_run & ~is_observed, 1),
        "observed_jobs": (has_run & is_observed, 1),
        "observed": (has_run & is_observed, attempts.c.cost),
    }
    counted = is_open | has_run
    if with_charges:
        figures |= {"jobs": (~is_unpaid, 1), "used": (~is_unpaid, booked.c.cost)}
        counted |= ~is_unpaid
    return (
        select(*columns, *(func.sum(case(figure)).label(name) for name, figure in figures.items()))
        .outerjoin_from(attempts, booked, booked.c.key == attempts.c.key)
        .where(counted, *selection.on(attempts.c, attempts.c.created_at))
        .group_by(*columns)
    )
