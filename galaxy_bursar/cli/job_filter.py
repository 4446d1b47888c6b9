"""The options by which `jobs` and `refund` choose attempts, so that the one lists what the other refunds."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime, timezone
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from accounting.allocations import ALWAYS, FOREVER, Period
from accounting.units import SECONDS_PER_DAY
from cluster_state.hostlists import expand_hosts
from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import CommandError, Invocation

if TYPE_CHECKING:
    from sqlalchemy import ColumnElement

    from galaxy_runner.attempts.attempt import Attempt

LARGEST_ID = 2**63 - 1

_ROWS_PER_PAGE = 500
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?P<clock>[T ]\d\d:\d\d(:\d\d)? ?(Z|[+-]\d\d:?\d\d)?)?", re.ASCII)

T = TypeVar("T")


def _several(name: str, metavar: str, words: str) -> object:
    return typer.Option(name, metavar=metavar, help=f"{words} May be repeated.")


@dataclass(kw_only=True)
class JobFilter(Invocation):
    """An invocation that chooses attempts. They must meet every option, and any one of its values."""

    project: options.Project = None
    user: options.User = None
    states: Annotated[list[str] | None, _several("--state", "STATE", "Such as waiting, or open.")] = None
    outcomes: Annotated[list[str] | None, _several("--outcome", "OUTCOME", "Such as failed,timeout.")] = None
    nodes: Annotated[list[str] | None, _several("--node", "HOSTS", "Ran on one of 'node[01-04]'.")] = None
    tools: Annotated[list[str] | None, _several("--tool", "TOOL", "Its id, with or without version.")] = None
    galaxy_job: Annotated[
        int | None, typer.Option("--galaxy-job", metavar="ID", min=0, max=LARGEST_ID, help="Galaxy's job id.")
    ] = None
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Ran at or after 2031-03-01T22:00, in UTC or +01:00.")
    ] = None
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Ran before this time, or by the end of this day.")
    ] = None
    start: options.Start = None
    end: options.End = None

    @property
    def filters_given(self) -> set[str]:
        own = {each.name for each in fields(JobFilter)} - {each.name for each in fields(Invocation)}
        return {name for name in own if getattr(self, name) not in (None, [], ())}

    @cached_property
    def window(self) -> Period:
        since = 0 if self.since is None else _moment(self.since, "--since")
        until = FOREVER if self.until is None else _moment(self.until, "--until", SECONDS_PER_DAY)
        if until <= since:
            raise CommandError(f"--until {self.until} is not after --since {self.since}.")
        return Period(since, until)

    @cached_property
    def hosts(self) -> frozenset[str]:
        names: list[str] = []
        for text in self.nodes or ():
            found = []
            with suppress(ValueError):
                found = [name for word in text.split() for name in expand_hosts(word)]
            if not found or not all(name.isprintable() for name in found):
                raise CommandError(f"--node must name hosts, such as 'node[01-04],gpu1', not {text!r}.")
            names += found
        return frozenset(names)

    def has_host_in(self, hostlist: str) -> bool:
        try:
            return not self.hosts.isdisjoint(expand_hosts(hostlist))
        except ValueError:
            return False

    def pages(self, *more: "ColumnElement[bool]") -> Iterator[list["Attempt"]]:
        """The attempts that match, newest first. A page may be empty."""
        from sqlalchemy import select

        from accounting.database import in_pages
        from galaxy_runner.attempts.store import AttemptStore
        from galaxy_runner.attempts.tables import attempts

        # Whole attempts are slow to read, so those on other nodes are passed over first.
        query = select(*attempts.c["key", "nodes", "created_at"])
        query = query.where(*self._on_hosts(), *self.conditions, *more)
        database = self.books.database
        store = AttemptStore(database)
        for page in in_pages(database.rows, query, attempts.c.created_at, _ROWS_PER_PAGE, descending=True):
            keys = [row.key for row in page if not self.hosts or self.has_host_in(row.nodes)]
            found = sorted(store.get_readable(keys).values(), key=attrgetter("creation_order"), reverse=True)
            yield [each for each in found if _began_at(each) < self.window.ends_at]

    @cached_property
    def conditions(self) -> list["ColumnElement[bool]"]:
        """All that the database can check, but for the nodes."""
        from galaxy_runner.attempts.attempt import Outcome
        from galaxy_runner.attempts.states import OPEN_STATES, State
        from galaxy_runner.attempts.store import in_states
        from galaxy_runner.attempts.tables import attempts

        column, conditions = attempts.c, []
        if (days := options.period(self.start, self.end)) != ALWAYS:
            conditions += [column.created_at >= days.starts_at, column.created_at < days.ends_at]
        if self.since is not None:
            conditions.append(column.ended_at.is_(None) | (column.ended_at >= self.window.starts_at))
        if self.until is not None:
            conditions.append(column.created_at < self.window.ends_at)
        if self.states:
            alike = {each.shown: [other for other in State if other.shown == each.shown] for each in State}
            groups = _chosen("--state", self.states, {"open": list(OPEN_STATES), **alike})
            conditions.append(in_states(*(state for group in groups for state in group)))
        if self.outcomes:
            names = {each.value: each.value for each in Outcome}
            conditions.append(column.outcome.in_(_chosen("--outcome", self.outcomes, names)))
        if self.tools:
            conditions.append(_is_of_tools(self.tools))
        if self.galaxy_job is not None:
            conditions.append(column.galaxy_job_id == self.galaxy_job)
        if self.project is not None:
            conditions.append(column.project == _printable("--project", self.project))
        if self.user is not None:
            conditions.append(column.user_id == self.books.people.get(self.user).id)
        return conditions

    def _on_hosts(self) -> list["ColumnElement[bool]"]:
        """Most jobs have one node. The database cannot read a list of several, and lets them all through."""
        from accounting.database.sql import among
        from galaxy_runner.attempts.tables import attempts

        if not self.hosts:
            return []
        nodes = attempts.c.nodes
        return [among(nodes, sorted(self.hosts)) | nodes.contains("[") | nodes.contains(",")]


def _began_at(attempt: "Attempt") -> float:
    """Where its run time does not tell, the earliest that it can have been."""
    if attempt.runs and attempt.ended_at and not attempt.restarts:
        return attempt.ended_at - sum(run.seconds for run in attempt.runs)
    return attempt.sent_at or attempt.created_at


def _moment(text: str, option: str, after_midnight_seconds: int = 0) -> int:
    with suppress(ValueError):
        if match := _TIME.fullmatch(text.strip()):
            # Python 3.10 reads only one way of writing the zone.
            written = re.sub(r" ?([+-]\d\d):?(\d\d)$", r"\1:\2", match[0].replace("Z", "+00:00"))
            found = datetime.fromisoformat(written)
            seconds = int(found.replace(tzinfo=found.tzinfo or timezone.utc).timestamp())
            if seconds >= 0:
                return min(seconds + (0 if match["clock"] else after_midnight_seconds), FOREVER)
    raise CommandError(
        f"{option} must be a time such as 2031-03-01T22:00 (UTC), 2031-03-01T23:00+01:00 or 2031-03-01, "
        f"not {text!r}."
    )


def _chosen(option: str, given: list[str], known: Mapping[str, T]) -> list[T]:
    names = [name.strip().lower().replace("-", "_") for text in given for name in text.split(",")]
    if unknown := [name for name in names if name not in known]:
        raise CommandError(f"{option} is one of {', '.join(known)}, not {unknown[0]!r}.")
    return [known[name] for name in names]


def _printable(option: str, text: str) -> str:
    """An empty value is most likely a script's variable that was never set."""
    if not text.strip() or not text.isprintable():
        raise CommandError(f"{option} must be a name, not {text!r}.")
    return text


def _is_of_tools(tools: list[str]) -> "ColumnElement[bool]":
    """A Tool Shed tool also goes by the end of its id: NAME, or NAME/VERSION."""
    from sqlalchemy import func, or_

    from galaxy_runner.attempts.tables import attempts

    def ends_in(column: "ColumnElement[str]", end: str) -> "ColumnElement[bool]":
        # Not LIKE, which ignores case on SQLite alone.
        return func.substr(column, func.length(column) - len(end) + 1) == end

    tool, family = attempts.c.tool, attempts.c.tool_family
    names = [_printable("--tool", name) for name in tools]
    ends = [ends_in(family, f"/{name}") for name in names]
    ends += [ends_in(tool, f"/{name}") for name in names if "/" in name]
    return or_(tool.in_(names), family.in_(names), *ends)
