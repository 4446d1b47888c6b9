"""What groups of jobs have cost, by the bank's figures. The page and `bursar usage` both ask here."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, case, func, select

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


def costs_by(books: Books, columns: Columns, selection: Selection) -> dict[Group, Cost]:
    """By these columns of the attempts, which are None for a charge that has no attempt, but for the user.

    A charge or a refund counts on the day that it was made, and a job without one on the day that it came.
    """
    if selection.conditions and selection.period == ALWAYS:
        # A few attempts' bookings are found much sooner than their entries, and add up to the same.
        queries = [_of_attempts(books, columns, selection, with_charges=True)]
    else:
        queries = [
            _spent(books, columns, selection),
            _of_attempts(books, columns, selection, with_charges=False),
        ]
    found: dict[Group, Counter[str]] = defaultdict(Counter)
    with books.database.reading() as connection:
        for query in queries:
            names = query.selected_columns.keys()[len(columns) :]
            for row in connection.execute(query):
                figures = (int(each or 0) for each in row[len(columns) :])
                found[tuple(row[: len(columns)])].update(dict(zip(names, figures, strict=True)))
    return {group: Cost(**figures) for group, figures in found.items()}


def step_order(step: str | None) -> list[int]:
    """A step that is not known comes first among its workflow's."""
    return [int(part) if part.isdecimal() else 0 for part in (step or "").split(".")]


def _spent(books: Books, columns: Columns, selection: Selection) -> Select[Any]:
    spent = books.bank.reports.spending_view(selection.period)
    groups = [spent.c.user_id if each is attempts.c.user_id else each for each in columns]
    at = func.coalesce(spent.c.at, attempts.c.closed_at, spent.c.held_at)
    return (
        select(*groups, func.sum(spent.c.jobs).label("jobs"), func.sum(spent.c.credits).label("used"))
        .select_from(spent.outerjoin(attempts, attempts.c.key == spent.c.key))
        .where(*_selected(selection, spent.c, at))
        .group_by(*groups)
    )


def _of_attempts(books: Books, columns: Columns, selection: Selection, with_charges: bool) -> Select[Any]:
    booked = books.bank.reports.costs_view()
    is_unpaid = func.coalesce(booked.c.charged, 0) == 0
    is_open, has_run = is_unpaid & in_states(*OPEN_STATES), is_unpaid & in_states(State.SETTLED)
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
        .where(counted, *_selected(selection, attempts.c, attempts.c.created_at))
        .group_by(*columns)
    )


def _selected(selection: Selection, payer: Any, at: ColumnElement[Any]) -> list[ColumnElement[bool]]:
    conditions = list(selection.conditions)
    if selection.period != ALWAYS:
        conditions += [at >= selection.period.starts_at, at < selection.period.ends_at]
    if selection.project is not None:
        conditions.append(payer.project == selection.project)
    if selection.user_id is not None:
        conditions.append(payer.user_id == selection.user_id)
    return conditions
