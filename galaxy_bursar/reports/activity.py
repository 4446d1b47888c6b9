"""The figures of a period: who used what, what was refused, and how much of each hold was needed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any

from sqlalchemy import ColumnElement, Row, Select, Subquery, func, select

from accounting.allocations import Period
from accounting.bank import Run, load_runs
from accounting.database import streamed
from accounting.money import MoneySettings
from accounting.spending import Spent
from accounting.units import SECONDS_PER_DAY
from galaxy_bursar.reports.names import NO_PROJECT, tool_name
from galaxy_bursar.reports.refusals import CAUSE, WAS_REFUSED
from galaxy_bursar.reports.spending import free_of_charge, spending
from galaxy_runner.attempts.attempt import Billing, Outcome
from galaxy_runner.attempts.costs import Selection
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.books import Books
from galaxy_runner.policy.decision import NO_TIME_LIMIT

_UNKNOWN_PARTITION = "(not recorded)"


@dataclass
class Use:
    spent: Spent = field(default_factory=Spent)
    # What observed jobs would have cost, and how many would have cost anything.
    observed: int = 0
    observed_jobs: int = 0


@dataclass
class Refusals:
    refused: int = 0
    # Observed jobs, which ran all the same.
    observed: int = 0
    users: Counter[int] = field(default_factory=Counter)
    tools: Counter[str] = field(default_factory=Counter)


@dataclass
class Holds:
    """Of jobs that have been charged."""

    jobs: int = 0
    # Each hold as far as it grew.
    held: int = 0
    used: int = 0
    timeouts: int = 0
    # Those that held their whole time limit from the start.
    whole: int = 0
    longest_seconds: int = 0
    limits: Counter[int] = field(default_factory=Counter)

    @property
    def usual_limit_seconds(self) -> int | None:
        """None if most had no limit."""
        usual = median_low(self.limits.elements())
        return None if usual == NO_TIME_LIMIT else usual


@dataclass
class Stops:
    """Of jobs that were stopped for funds."""

    jobs: int = 0
    # What they were charged, for no result.
    lost: int = 0


class Activity:
    def __init__(self) -> None:
        self.total = Use()
        # By the day's first second.
        self.by_day: dict[int, Use] = defaultdict(Use)
        self.by_project: dict[str, Use] = defaultdict(Use)
        self.by_user: dict[int, Use] = defaultdict(Use)
        self.by_tool: dict[str, Use] = defaultdict(Use)
        self.by_partition: dict[str, Use] = defaultdict(Use)
        self.refusals: dict[str, Refusals] = defaultdict(Refusals)
        self.holds: dict[str, Holds] = defaultdict(Holds)
        # By project.
        self.stops: dict[str, Stops] = defaultdict(Stops)
        self.free_jobs = 0
        # What free and observed jobs occupied.
        self.uncharged = Spent()
        self.unsettled_jobs = 0

    def uses_of(self, row: Row[Any], runs: Sequence[Run] | None) -> tuple[Use, ...]:
        """Each total in which the row counts."""
        partition = runs[-1].resources.partition if runs else None
        if row.runner:
            partition = f"(destination {row.destination or row.runner})"
        return (
            self.total,
            self.by_day[int(row.at) // SECONDS_PER_DAY * SECONDS_PER_DAY],
            self.by_project[row.project or NO_PROJECT],
            self.by_user[row.user_id],
            self.by_tool[tool_name(row.tool)],
            self.by_partition[partition or _UNKNOWN_PARTITION],
        )


def read_activity(books: Books, period: Period, project: str | None, money: MoneySettings | None) -> Activity:
    """From one snapshot of the database. Gold itself is not asked."""

    def rows(query: Select[Any], at: ColumnElement[Any]) -> Iterator[Row[Any]]:
        query = query.where(at >= period.starts_at, at < period.ends_at)
        if project is not None:
            query = query.where(query.selected_columns.project == project)
        return streamed(connection, query)

    activity = Activity()
    reports = books.bank.reports
    with books.database.reading() as connection:
        for row, spent in spending(
            books, connection, _WHO + _WHERE, Selection(project, period=period), money
        ):
            for use in activity.uses_of(row, load_runs(row.runs or "[]")):
                use.spent.add(spent)
        for row in rows(_settled(reports.costs_view()), attempts.c.closed_at):
            _add_settled(activity, row)
        for row in rows(_REFUSED, attempts.c.created_at):
            refusals = activity.refusals[row.cause]
            refusals.refused += bool(row.was_refused)
            refusals.observed += not row.was_refused
            refusals.users[row.user_id] += 1
            refusals.tools[tool_name(row.tool)] += 1
        activity.unsettled_jobs = sum(1 for _ in rows(_UNSETTLED, attempts.c.ended_at))
    return activity


_WHO = (attempts.c.project, attempts.c.user_id, attempts.c.tool)
# A wrapped runner's job has no partition.
_WHERE = (attempts.c.runner, attempts.c.destination)
_REFUSED = select(*_WHO, CAUSE, WAS_REFUSED.label("was_refused")).where(
    WAS_REFUSED | (attempts.c.refusal_cause != "")
)
_UNSETTLED = select(attempts.c.project).where(
    attempts.c.state.in_([State.MEASURING.value, State.ENDED.value, State.UNRESOLVED.value]), ~WAS_REFUSED
)


def _settled(booked: Subquery) -> Select[Any]:
    """With each cost as the bank has it now. A released job may have been charged since."""
    cost = func.coalesce(booked.c.cost, attempts.c.cost)
    return (
        select(
            *_WHO,
            *_WHERE,
            attempts.c.closed_at.label("at"),
            cost.label("cost"),
            (attempts.c.sure_seconds >= attempts.c.seconds).label("is_whole"),
            *(attempts.c[name] for name in ("billing", "price", "seconds", "outcome", "runs")),
        )
        .outerjoin_from(attempts, booked, booked.c.key == attempts.c.key)
        .where((attempts.c.state == State.SETTLED.value) | (booked.c.charged > 0))
    )


def _add_settled(activity: Activity, row: Row[Any]) -> None:
    if row.billing == Billing.CHARGED.value:
        holds = activity.holds[tool_name(row.tool)]
        holds.jobs += 1
        holds.held += row.price
        holds.used += row.cost or 0
        holds.timeouts += row.outcome == Outcome.TIMEOUT.value
        holds.longest_seconds = max([holds.longest_seconds, *(run.seconds for run in row.runs or ())])
        holds.limits[row.seconds] += 1
        holds.whole += bool(row.is_whole)
        if row.outcome == Outcome.OUT_OF_FUNDS.value:
            activity.stops[row.project].jobs += 1
            activity.stops[row.project].lost += row.cost or 0
        return
    activity.uncharged.add(free_of_charge(row.runs))
    if row.billing != Billing.OBSERVED.value:
        activity.free_jobs += 1
    elif row.cost:
        for use in activity.uses_of(row, row.runs):
            use.observed += row.cost
            use.observed_jobs += 1
