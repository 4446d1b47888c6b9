"""Adds up how two verdicts on each request differ."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from galaxy_bursar.reports.names import NO_PROJECT, tool_name
from galaxy_bursar.reports.verdicts import Verdict, as_recorded
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.policy.wording import counted, duration, size, time_limit


class ChangeKind(str, Enum):
    REFUSED = "refused"
    ACCEPTED = "accepted"
    # Refused before too, for another cause.
    STILL_REFUSED = "still_refused"
    REROUTED = "rerouted"
    RESIZED = "resized"
    TIMED_OUT = "timed_out"
    # To another project or Slurm account.
    REASSIGNED = "reassigned"
    REPRICED = "repriced"
    # Its whole limit in place of its likely cost, or the reverse, or another first slice.
    HELD_OTHERWISE = "held_otherwise"


class Change(NamedTuple):
    kind: ChangeKind
    before: str
    after: str


_MEASURES: list[Callable[[Verdict], str]] = [
    lambda each: counted(each.resources.cpus if each.resources else 0, "CPU"),
    lambda each: counted(each.resources.nodes if each.resources else 0, "node"),
    lambda each: counted(each.resources.gpus if each.resources else 0, "GPU"),
    lambda each: (
        size(each.resources.memory_mb) if each.resources and each.resources.memory_mb else "any memory"
    ),
    lambda each: time_limit(each.seconds),
]


def changes_between(before: Verdict, after: Verdict) -> Iterator[Change]:
    if before == after:
        return
    if before.cause or after.cause:
        if before.cause != after.cause:
            kind = (
                ChangeKind.ACCEPTED
                if not after.cause
                else ChangeKind.STILL_REFUSED
                if before.cause
                else ChangeKind.REFUSED
            )
            yield Change(kind, before.cause or _place(before), after.cause or _place(after))
        return
    if before.partition != after.partition:
        yield Change(ChangeKind.REROUTED, _place(before), _place(after))
    if differing := [measure for measure in _MEASURES if measure(before) != measure(after)]:
        old, new = (", ".join(measure(side) for measure in differing) for side in (before, after))
        yield Change(ChangeKind.RESIZED, old, new)
    if after.is_timed_out and (after.seconds < before.seconds or not before.is_timed_out):
        yield Change(ChangeKind.TIMED_OUT, time_limit(before.seconds), duration(after.seconds))
    if _payer(before) != _payer(after):
        yield Change(ChangeKind.REASSIGNED, _payer(before), _payer(after))
    if before.cost != after.cost or before.most_price not in (None, after.most_price):
        yield Change(ChangeKind.REPRICED, _place(before), _place(after))
    # The amounts are not compared, as they follow the tool's past runs and the moments of the rounds.
    if {before.is_held_whole, after.is_held_whole} == {True, False}:
        yield Change(ChangeKind.HELD_OTHERWISE, _kind_of_hold(before), _kind_of_hold(after))
    elif (was := before.first_slice_seconds) and (now := after.first_slice_seconds) and was != now:
        yield Change(
            ChangeKind.HELD_OTHERWISE, *(f"a first slice of {duration(each)}" for each in (was, now))
        )


def _kind_of_hold(verdict: Verdict) -> str:
    return "whole limit" if verdict.is_held_whole else "likely cost"


def _place(verdict: Verdict) -> str:
    return verdict.partition or verdict.destination or "Slurm's choice"


def _payer(verdict: Verdict) -> str:
    return verdict.project + (f" (account {verdict.slurm_account})" if verdict.slurm_account else "")


@dataclass
class Totals:
    """Credits, and numbers of requests."""

    requests: int = 0
    changed: int = 0
    kinds: Counter[ChangeKind] = field(default_factory=Counter)
    held_before: int = 0
    held_after: int = 0
    cost_before: int = 0
    cost_after: int = 0

    def add(self, changes: list[Change], before: Verdict | None, after: Verdict | None) -> None:
        self.requests += 1
        self.changed += bool(changes)
        self.kinds.update(change.kind for change in changes)
        if before:
            self.held_before += before.price or 0
            self.cost_before += before.cost
        if after:
            self.held_after += after.price or 0
            self.cost_after += after.cost


@dataclass
class Cases:
    """The requests that change in one way, with the latest as an example."""

    requests: int = 0
    cost_before: int = 0
    cost_after: int = 0
    key: str = ""
    message: str = ""


class Comparison:
    def __init__(self) -> None:
        self.overall = Totals()
        self.cases: dict[Change, Cases] = defaultdict(Cases)
        self.by_tool: dict[str, Totals] = defaultdict(Totals)
        self.by_user: dict[int, Totals] = defaultdict(Totals)
        self.by_project: dict[str, Totals] = defaultdict(Totals)
        # Requests that the first verdict already refuses, accepts or routes otherwise than the runner did.
        self.unlike_record = 0
        self.funds_unknown = 0

    def add(self, attempt: Attempt, before: Verdict, after: Verdict) -> None:
        changes = list(changes_between(before, after))
        for totals in (
            self.overall,
            self.by_tool[tool_name(attempt.tool)],
            self.by_user[attempt.user_id or 0],
        ):
            totals.add(changes, before, after)
        for project in {before.project, after.project}:
            sides = (side if side.project == project else None for side in (before, after))
            self.by_project[project or NO_PROJECT].add(changes, *sides)
        for change in changes:
            cases = self.cases[change]
            cases.requests, cases.key, cases.message = cases.requests + 1, attempt.key, after.message
            cases.cost_before += before.cost
            cases.cost_after += after.cost
        recorded = as_recorded(attempt)
        self.unlike_record += (recorded.cause, recorded.partition) != (before.cause, before.partition)
        self.funds_unknown += bool(changes) and after.is_funds_unknown
