"""What the imported jobs would have needed under a configuration, by user and by Galaxy's group."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Select, select

from accounting.allocations import Period
from accounting.bank import Bank, Resources, Run
from accounting.database import Database
from accounting.units import SECONDS_PER_DAY, date_of
from accounting.users import GalaxyGroup
from galaxy_bursar.reports.names import NO_GROUP
from galaxy_bursar.reports.verdicts import Verdict
from galaxy_runner.attempts.imported_jobs import ImportedJobs
from galaxy_runner.attempts.tables import imported_jobs
from galaxy_runner.config import Config
from galaxy_runner.policy import ClusterView, Request
from galaxy_runner.policy.decision import NO_TIME_LIMIT
from galaxy_runner.policy.request import Size
from galaxy_runner.pricing import Funds, assess
from galaxy_runner.spec import parse_spec

_REMEMBERED = 20_000
_ANONYMOUS = "anonymous"
# A bank's price for so long gives its rate, without a request for each job.
_QUOTED_SECONDS = 100_000
# Only the size and the limits are wanted of an assessment.
_UNPRICED = Funds(lambda *_: 0, lambda _: None)


class _Asked(NamedTuple):
    """Most jobs repeat an earlier one in all of this."""

    native_spec: str
    destination: str
    free_because: str
    cpus: int | None
    nodes: int
    gpus: int
    asked_mb: int | None
    asked_seconds: int | None


class _Terms(NamedTuple):
    # None if it is free.
    credits_per_second: float | None
    limit_seconds: int = NO_TIME_LIMIT
    refusal_cause: str = ""
    resources: Resources | None = None
    message: str = ""


class JudgedJob(NamedTuple):
    """An imported job, and what each configuration makes of it."""

    galaxy_job_id: int
    created_at: float
    tool: str
    user: str
    verdicts: list[Verdict]


@dataclass(slots=True)
class Need:
    """Of jobs that would have paid. One that would be refused or cut short counts in full."""

    jobs: int = 0
    refused: int = 0
    timed_out: int = 0
    credits_by_month: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    def facts(self) -> dict[str, int]:
        months = self.credits_by_month.values()
        counts = {"jobs": self.jobs, "refused": self.refused, "timed_out": self.timed_out}
        return {"needed": sum(months), "busiest_month": max(months, default=0), **counts}


def _sum(needs: Iterable[Need]) -> Need:
    total = Need()
    for each in needs:
        total.jobs += each.jobs
        total.refused += each.refused
        total.timed_out += each.timed_out
        for month, credits in each.credits_by_month.items():
            total.credits_by_month[month] += credits
    return total


class Needs:
    """One configuration's sums. `bank` sets the prices unless `rates` does."""

    def __init__(self, config: Config, bank: Bank, view: ClusterView) -> None:
        self.by_account: dict[int | None, Need] = defaultdict(Need)
        self.refusals: Counter[str] = Counter()
        self.free_jobs = 0
        self._config, self._bank, self._view = config, bank, view
        self._terms = lru_cache(_REMEMBERED)(self._assess)
        self._rate = lru_cache(_REMEMBERED)(self._credits_per_second)

    def add(self, account_id: int | None, month: str, seconds: int, asked: Sequence[Any]) -> None:
        rate, limit_seconds, cause, _, _ = self._terms(tuple(asked), account_id is None)
        if rate is None:
            self.free_jobs += 1
            return
        need = self.by_account[account_id]
        need.jobs += 1
        need.credits_by_month[month] += round(rate * seconds)
        if cause:
            need.refused += 1
            self.refusals[cause] += 1
        elif seconds > limit_seconds:
            need.timed_out += 1

    def verdict(self, account_id: int | None, seconds: int, asked: Sequence[Any]) -> Verdict:
        terms = self._terms(tuple(asked), account_id is None)
        return Verdict(
            "",
            terms.refusal_cause,
            terms.message,
            partition=terms.resources.partition if terms.resources else None,
            resources=terms.resources,
            seconds=min(terms.limit_seconds, _Asked(*asked).asked_seconds or NO_TIME_LIMIT),
            price=None,
            most_price=None,
            cost=round((terms.credits_per_second or 0) * seconds),
            is_timed_out=seconds > terms.limit_seconds,
        )

    def _assess(self, values: Sequence[Any], is_anonymous: bool) -> _Terms:
        asked = _Asked(*values)
        request = _request(asked, is_anonymous).under(self._config)
        rate = (lambda _: None) if request.free_because else self._rate
        answer = assess(request, self._config, self._view, funds=_UNPRICED)
        cpus, memory_mb = asked.cpus or 1, asked.asked_mb or 0
        if answer.action == "refuse" or not answer.decision:
            spec = parse_spec(asked.native_spec)
            had = Resources(
                cpus,
                asked.nodes,
                memory_mb,
                asked.gpus,
                spec.partition,
                spec.reported_qos,
                asked.destination or None,
            )
            # The job's own metrics have told the size of its node.
            cause = "" if answer.refusal_cause == "unknown_node_size" else answer.refusal_cause
            return _Terms(rate(had), NO_TIME_LIMIT, cause, had, answer.message if cause else "")
        # What the specification leaves to Slurm is charged as it was allocated.
        given = answer.decision.resources
        given = replace(given, cpus=max(given.cpus, cpus), memory_mb=given.memory_mb or memory_mb)
        # A job may overrun a little the limit that it had.
        is_tighter = answer.seconds < (asked.asked_seconds or NO_TIME_LIMIT)
        return _Terms(rate(given), answer.seconds if is_tighter else NO_TIME_LIMIT, resources=given)

    def _credits_per_second(self, resources: Resources) -> float:
        if self._config.bank_sets_prices:
            return self._bank.quote(Run(resources, _QUOTED_SECONDS), None) / _QUOTED_SECONDS
        return float(self._config.rates.per_second(resources))


def _request(asked: _Asked, is_anonymous: bool) -> Request:
    request = Request(
        asked.native_spec,
        anonymous=is_anonymous,
        resources_final=True,
        housekeeping=asked.free_because == "housekeeping",
        free_because="destination" if asked.free_because == "destination" else "",
        destination=asked.destination,
    )
    if asked.native_spec:
        return request
    size = Size(asked.cpus or 1, asked.nodes, asked.asked_mb or 0, asked.gpus, asked.asked_seconds or 0)
    return replace(request, size=size)


def read_needs(
    database: Database,
    period: Period,
    sides: Mapping[str, Needs],
    account_ids: Collection[int | None] | None = None,
    progress: Callable[[str, float, float], None] = lambda *_: None,
) -> dict[str, Any] | None:
    """As plain values, the largest first. Each side's figures end in its key. None if no job matches."""
    kept, query = ImportedJobs(database), _query(period, account_ids, "ended_at")
    month_of = cache(lambda day: date_of(day * SECONDS_PER_DAY)[:7])
    adders, parts = [side.add for side in sides.values()], kept.parts()
    days: set[int] = set()
    jobs = untimed = 0
    for done, part in enumerate(parts):
        progress("Pricing imported jobs", done, len(parts))
        for row in database.rows(query.where(part)):
            account_id, day, seconds, asked = row[0], int(row[2] // SECONDS_PER_DAY), row[1], row[3:]
            days.add(day)
            jobs += 1
            untimed += seconds is None
            for add in adders:
                add(account_id, month_of(day), seconds or 0, asked)
    if not jobs:
        return None
    first, last = (date_of(end(days) * SECONDS_PER_DAY) for end in (min, max))
    return {"first_day": first, "last_day": last, "all_jobs": jobs, "untimed_jobs": untimed} | _facts(
        kept, sides
    )


def judged_jobs(
    database: Database, period: Period, sides: Sequence[Needs], account_ids: Collection[int | None] | None
) -> Iterator[JudgedJob]:
    kept, query = ImportedJobs(database), _query(period, account_ids, "galaxy_job_id", "created_at", "tool")
    labels = {account.id: account.label for account in kept.accounts()}
    for part in kept.parts():
        for account_id, seconds, job_id, created_at, tool, *asked in database.rows(
            query.where(part).order_by(imported_jobs.c.galaxy_job_id)
        ):
            verdicts = [side.verdict(account_id, seconds or 0, asked) for side in sides]
            yield JudgedJob(job_id, created_at, tool, labels.get(account_id, _ANONYMOUS), verdicts)


def _query(period: Period, account_ids: Collection[int | None] | None, *names: str) -> Select[Any]:
    job = imported_jobs.c
    query = select(*job[("account_id", "elapsed_seconds", *names, *_Asked._fields)]).where(
        job.ended_at >= period.starts_at, job.ended_at < period.ends_at
    )
    if account_ids is None:
        return query
    is_named = job.account_id.in_([each for each in account_ids if each])
    return query.where(is_named | job.account_id.is_(None) if None in account_ids else is_named)


def _facts(kept: ImportedJobs, sides: Mapping[str, Needs]) -> dict[str, Any]:
    def figures(account_ids: Sequence[int | None]) -> dict[str, int]:
        return {
            name + suffix: value
            for suffix, side in sides.items()
            for name, value in _sum(filter(None, map(side.by_account.get, account_ids))).facts().items()
        }

    def ranked(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        return sorted(rows, key=lambda row: -row["needed" + [*sides][-1]])

    paying = {account_id for side in sides.values() for account_id in side.by_account}
    # A person has two accounts where Galaxy was rebuilt.
    users: dict[str, list[int | None]] = defaultdict(list, {_ANONYMOUS: [None]} if None in paying else {})
    groups: dict[GalaxyGroup, list[int | None]] = defaultdict(list)
    ungrouped: list[int | None] = [None] if None in paying else []
    for account in kept.accounts():
        if account.id in paying:
            users[account.label].append(account.id)
            for members in [groups[each] for each in account.galaxy_groups] or [ungrouped]:
                members.append(account.id)
    named = [({"group": group.name, "kind": group.kind}, ids) for group, ids in sorted(groups.items())]
    if groups and ungrouped:
        named.append(({"group": NO_GROUP, "kind": ""}, ungrouped))
    return {
        **figures([*paying]),
        **{f"free_jobs{suffix}": side.free_jobs for suffix, side in sides.items()},
        **{f"refusals{suffix}": dict(side.refusals.most_common()) for suffix, side in sides.items()},
        "by_user": ranked({"user": label, **figures(ids)} for label, ids in sorted(users.items())),
        "by_group": ranked({**name, "users": len(ids), **figures(ids)} for name, ids in named),
    }
