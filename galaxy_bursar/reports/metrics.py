"""Prometheus metrics. Each group is a function from `Sources` to its families, listed in `GROUPS`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from sqlalchemy import func, select

from accounting.bank import AccountBalance, BankError, Unreachable
from cluster_state.commands import NoAnswer
from cluster_state.control import CannotControl
from cluster_state.power.state import Phase, power_file
from galaxy_bursar.reports.refusals import CAUSE, CAUSES, WAS_REFUSED
from galaxy_bursar.reports.reruns import recent_reruns, reruns_by_cause
from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.shortage import IS_SHORT
from galaxy_runner.attempts.states import LINE_STATES, OPEN_STATES, State
from galaxy_runner.attempts.store import in_states
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.books import Books
from galaxy_runner.config import Config
from galaxy_runner.policy.purses import is_cap

_BALANCE_FIGURES = {
    "amount": "Current credits, less debts.",
    "reserved": "Credits that holds have set aside.",
    "credit_limit": "Credits by which the account may go below zero.",
    "available": "Credits that can still be held.",
}


@dataclass(frozen=True)
class Sources:
    config: Config
    books: Books
    now: float


def gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for labelled, value in values.items():
        family.add_metric([labelled], value)
    return family


def balances(sources: Sources) -> Iterator[Metric]:
    accounts = sources.books.bank.reports.site_balance().accounts
    for figure, meaning in _BALANCE_FIGURES.items():
        totals: Counter[str] = Counter()
        for account in accounts:
            totals[_series_name(account)] += getattr(account, figure)
        yield gauge(f"bursar_account_{figure}_credits", meaning, "account", totals)


def _series_name(account: AccountBalance) -> str:
    """A project's personal accounts make one series, or starter allowances would make one for each user."""
    project, is_personal, _ = account.name.partition("/user-")
    return f"{project}/personal" if is_personal else account.name or f"account {account.id}"


def holds(sources: Sources) -> Iterator[Metric]:
    counts, credits, oldest_at = Counter[str](), Counter[str](), sources.now
    for hold in sources.books.bank.open_holds():
        counts[hold.payer.project] += 1
        credits[hold.payer.project] += hold.held_credits
        oldest_at = min(oldest_at, hold.held_at)
    yield gauge("bursar_holds", "Open holds.", "project", counts)
    yield gauge("bursar_held_credits", "Credits in open holds.", "project", credits)
    yield GaugeMetricFamily(
        "bursar_oldest_hold_age_seconds", "Age of the oldest open hold.", round(sources.now - oldest_at)
    )


def open_attempts(sources: Sources) -> Iterator[Metric]:
    column = attempts.c
    last_step_at = func.coalesce(column.ended_at, column.sent_at, column.admitted_at, column.created_at)
    query = select(column.state, func.count(), func.min(last_step_at)).where(in_states(*OPEN_STATES))
    counts = {state.shown: 0 for state in OPEN_STATES}
    ages = dict(counts)
    with sources.books.database.reading() as connection:
        for state, count, since in connection.execute(query.group_by(column.state)):
            shown = State(state).shown
            counts[shown] += count
            ages[shown] = max(ages[shown], round(sources.now - since))
    yield gauge("bursar_attempts", "Open attempts.", "state", counts)
    yield gauge("bursar_oldest_attempt_age_seconds", "Longest time since the last step.", "state", ages)
    unsettled = (State.ENDED.value, State.UNRESOLVED.value)
    yield GaugeMetricFamily(
        "bursar_unsettled_attempts",
        "Attempts that have ended, and are neither charged nor released.",
        sum(counts[state] for state in unsettled),
    )
    yield GaugeMetricFamily(
        "bursar_oldest_unsettled_age_seconds",
        "Time since the oldest of them ended.",
        max(ages[state] for state in unsettled),
    )


def waiting(sources: Sources) -> Iterator[Metric]:
    awaited = (attempts.c.awaited_accounts, attempts.c.awaits_share, attempts.c.awaited_partitions)
    query = select(*awaited, func.count()).where(in_states(*LINE_STATES)).group_by(*awaited)
    counts = {"hours": 0, "share": 0, "member_cap": 0, "partition_cap": 0, "other": 0}
    with sources.books.database.reading() as connection:
        for accounts, is_share, partitions, count in connection.execute(query):
            credits = "member_cap" if is_cap(accounts) else "share" if is_share else "hours"
            counts["partition_cap" if partitions else credits if accounts else "other"] += count
    yield gauge("bursar_waiting_attempts", "Attempts not yet held, by what they wait for.", "reason", counts)


def running_dry(sources: Sources) -> Iterator[Metric]:
    column = attempts.c
    short = select(column.project, func.count(), func.min(column.short_since)).where(IS_SHORT)
    # `stopped_at` adds nothing but the use of its index. One that had not started only waits again.
    stopped = select(func.count(), func.coalesce(func.sum(column.cost), 0)).where(
        column.stopped_at.is_not(None), column.outcome == Outcome.OUT_OF_FUNDS.value, column.runs != ()
    )
    with sources.books.database.reading() as connection:
        projects = connection.execute(short.group_by(column.project)).all()
        jobs, credits = connection.execute(stopped).one()
    counts = {project: count for project, count, _ in projects}
    yield gauge("bursar_short_attempts", "Running attempts whose holds cannot grow.", "project", counts)
    yield GaugeMetricFamily(
        "bursar_oldest_short_age_seconds",
        "For how long the oldest of them has been short.",
        round(sources.now - min((since for *_, since in projects), default=sources.now)),
    )
    yield CounterMetricFamily("bursar_stopped_attempts", "Attempts ever stopped for funds.", jobs)
    yield CounterMetricFamily("bursar_stopped_credits", "What they were charged.", int(credits))


def sizing(sources: Sources) -> Iterator[Metric]:
    counts, seconds = reruns_by_cause(sources.books.database)
    # No counter, since a rerun that fails too changes its cause.
    yield gauge("bursar_reruns_by_cause", "Jobs ever run again at the site's size.", "cause", counts)
    yield CounterMetricFamily(
        "bursar_reruns", "Jobs ever run again at the site's size.", sum(counts.values())
    )
    yield CounterMetricFamily("bursar_waived_seconds", "For how long they had run, free of charge.", seconds)
    day = recent_reruns(sources.books.database, sources.now)
    yield GaugeMetricFamily(
        "bursar_sized_jobs_last_day", "Ended with a learned size in 24 hours.", day["sized_jobs"]
    )


def refusals(sources: Sources) -> Iterator[Metric]:
    query = select(CAUSE, func.count()).where(WAS_REFUSED).group_by(CAUSE)
    # `increase()` misses the first refusal of a cause unless its series was there before, at zero.
    counts = dict.fromkeys(CAUSES, 0)
    with sources.books.database.reading() as connection:
        counts.update(connection.execute(query).tuples().all())
    family = CounterMetricFamily("bursar_refused_attempts", "Attempts ever refused.", labels=["cause"])
    for cause, count in counts.items():
        family.add_metric([cause], count)
    yield family


def power(sources: Sources) -> Iterator[Metric]:
    """As of the controller's last pass, so that no scheduler is asked."""
    cluster = sources.config.cluster
    state = power_file(cluster).read() if cluster.power else None
    if state is None or state.meter.read_at is None:
        return
    meter, phases = state.meter, Counter(state.memory.phases().values())
    yield GaugeMetricFamily("bursar_power_watts", "The cluster's estimated draw.", meter.watts)
    yield CounterMetricFamily("bursar_energy_used_joules", "Estimated energy used.", meter.used_joules)
    yield CounterMetricFamily("bursar_energy_saved_joules", "Energy saved by sleep.", meter.saved_joules)
    counts = {phase.value: phases[phase] for phase in Phase}
    yield gauge("bursar_power_nodes", "Nodes under the power controller.", "phase", counts)
    yield GaugeMetricFamily("bursar_power_pass_timestamp_seconds", "When it last ran.", meter.read_at)


GROUPS: list[Callable[[Sources], Iterable[Metric]]] = [
    balances,
    holds,
    open_attempts,
    waiting,
    running_dry,
    sizing,
    refusals,
    power,
]


@dataclass
class Reading:
    families: list[Metric] = field(default_factory=list)
    # Why, by the name of each group that could not be read.
    failures: dict[str, str] = field(default_factory=dict)

    def collect(self) -> list[Metric]:
        return self.families

    def text(self) -> str:
        return generate_latest(self).decode()


def read_metrics(sources: Sources) -> Reading:
    """A group that cannot be read is left out and marked down: an outage is when the others matter most."""
    reading = Reading()
    for group in GROUPS:
        try:
            reading.families += list(group(sources))
        except (Unreachable, BankError, NoAnswer, CannotControl) as error:
            reading.failures[group.__name__] = str(error)
    is_up = {group.__name__: int(group.__name__ not in reading.failures) for group in GROUPS}
    reading.families += [
        gauge("bursar_metrics_up", "Whether this group of metrics could be read.", "group", is_up),
        GaugeMetricFamily("bursar_metrics_timestamp_seconds", "When they were read.", int(sources.now)),
    ]
    return reading
