"""`bursar jobs`. Tables show hours; JSON and CSV, credits."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accounting.bank import NotFound
from accounting.units import describe_credits
from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import CommandError, Listing, expecting
from galaxy_bursar.cli.output import heading, hours, print_csv, print_json, print_table, say, timestamp, warn
from galaxy_runner.attempts.states import OPEN_STATES, State

if TYPE_CHECKING:
    from sqlalchemy import ColumnElement

    from accounting.people import People
    from galaxy_runner.attempts.attempt import Attempt
    from galaxy_runner.books import Books

_COLUMNS = {
    "key": "Key",
    "created": "Created",
    "galaxy_job_id": "Galaxy",
    "slurm_job_id": "Slurm",
    "tool": "Tool",
    "user": "User",
    "project": "Project",
    "state": "State",
    "outcome": "Outcome",
    "billing": "Billing",
    "would_have": "Would",
    "price": "Hold",
    "cost": "Cost",
    "message": "Message",
    # Last, so that a script finds the others in their places.
    "most_price": "At most",
    "short_since": "Short since",
    "runner": "Runner",
    "external_id": "Runner's id",
}
_TABLE = (
    *("key", "created", "galaxy_job_id", "slurm_job_id", "runner", "external_id", "tool", "user", "project"),
    *("state", "outcome", "billing", "would_have", "short_since", "price", "most_price", "cost", "message"),
)
_ONLY_IF_USED = ("would_have", "short_since")
_OUR_RUNNER = "slurm"
# By the source of a wrapped runner's usage.
_WITNESSES = {
    "accounting": "the scheduler's own record",
    "runner": "the runner, which saw the job start and end",
    "metrics": "the job's own metrics, which show more than the runner saw",
    "last_seen": "the runner, until it last saw the job running",
}
_AMOUNTS = ("price", "most_price", "cost")
_LARGEST_ID = 2**63 - 1

KeyArgument = Annotated[str | None, typer.Argument(metavar="[KEY]", help="Show this attempt in full.")]
StateOption = Annotated[
    list[str] | None,
    typer.Option("--state", metavar="STATE", help="Such as waiting, unresolved, or open. May be repeated."),
]
GalaxyJobOption = Annotated[
    int | None, typer.Option("--galaxy-job", metavar="ID", min=0, max=_LARGEST_ID, help="Galaxy's job id.")
]
LimitOption = Annotated[
    int, typer.Option("--limit", "-n", metavar="N", min=1, max=_LARGEST_ID, help="How many, at most.")
]
ShortOption = Annotated[bool, typer.Option("--short", help="Only running jobs whose holds cannot grow.")]
AllOption = Annotated[bool, typer.Option("--all", help="All that match.")]


def jobs(
    call: Listing,
    key: KeyArgument = None,
    project: options.Project = None,
    user: options.User = None,
    states: StateOption = None,
    galaxy_job: GalaxyJobOption = None,
    short: ShortOption = False,
    start: options.Start = None,
    end: options.End = None,
    limit: LimitOption = 50,
    everything: AllOption = False,
) -> None:
    """List the attempts to run jobs, newest first, or show one with its request and reasons."""
    from galaxy_runner.attempts.shortage import IS_SHORT

    if call.as_json and call.as_csv:
        raise CommandError("Give --json or --csv, not both.")
    books = call.books
    if key is not None:
        filters = (project, user, states, galaxy_job, start, end)
        if call.as_csv or short or any(each is not None for each in filters):
            raise CommandError("A key shows one attempt, and goes with no filter and no --csv.")
        _show(books, key, call.as_json)
        return
    conditions = _conditions(books.people, project, user, states, galaxy_job, start, end)
    matches = _newest_first(books, [*conditions, IS_SHORT] if short else conditions)
    shown = matches if everything else islice(matches, limit)
    if call.as_json:
        print_json({"jobs": list(shown), "more": next(matches, None) is not None})
        return
    if call.as_csv:
        print_csv(list(_COLUMNS), (list(record.values()) for record in shown))
    else:
        _print_list(list(shown))
        _warn_of_short_jobs(books, conditions, are_listed=short)
    if next(matches, None):
        warn(f"These are the newest {limit:,}. For more, give --limit or --all.")


def _conditions(
    people: "People",
    project: str | None,
    user: str | None,
    states: list[str] | None,
    galaxy_job: int | None,
    start: str | None,
    end: str | None,
) -> list["ColumnElement[bool]"]:
    from galaxy_runner.attempts.store import in_states
    from galaxy_runner.attempts.tables import attempts

    conditions = []
    if start or end:
        span = options.period(start, end)
        conditions += [attempts.c.created_at >= span.starts_at, attempts.c.created_at < span.ends_at]
    if project is not None:
        conditions.append(attempts.c.project == project)
    if user is not None:
        conditions.append(attempts.c.user_id == _user_id(people, user))
    if galaxy_job is not None:
        conditions.append(attempts.c.galaxy_job_id == galaxy_job)
    if states:
        named: dict[str, tuple[State, ...]] = {
            "open": OPEN_STATES,
            **{each.shown: tuple(alike for alike in State if alike.shown == each.shown) for each in State},
        }
        if unknown := [name for name in states if name.lower() not in named]:
            raise CommandError(f"--state is one of {', '.join(named)}, not {unknown[0]!r}.")
        conditions.append(in_states(*(state for name in states for state in named[name.lower()])))
    return conditions


def _user_id(people: "People", text: str) -> int:
    if text == "anonymous":
        return people.anonymous().id
    if re.fullmatch(r"[0-9]{1,9}", text):
        return people.get(int(text)).id
    user = people.find(text) if text.isprintable() else None
    if user is None:
        raise NotFound(f"Nobody has the address {text}.")
    return user.id


def _newest_first(books: "Books", conditions: list["ColumnElement[bool]"]) -> Iterator[dict[str, Any]]:
    from galaxy_runner.attempts.settlement import costs_of
    from galaxy_runner.attempts.store import AttemptStore
    from galaxy_runner.attempts.tables import attempts

    for page in AttemptStore(books.database).pages(*conditions, by=attempts.c.created_at, descending=True):
        labels = books.people.labels([each.user_id for each in page if each.user_id])
        costs = costs_of(books.bank, page)
        yield from (_record(attempt, labels, costs) for attempt in page)


def _record(attempt: "Attempt", labels: Mapping[int, str], costs: Mapping[str, int | None]) -> dict[str, Any]:
    derived = {
        "short_since": timestamp(int(attempt.short_since or 0)) if attempt.is_short else None,
        "created": timestamp(int(attempt.created_at)),
        "user": labels.get(attempt.user_id or 0),
        "slurm_job_id": None if attempt.runner else attempt.external_id,
        "runner": attempt.runner or _OUR_RUNNER,
        "most_price": attempt.most_price if _has_time_limit(attempt) else None,
        "state": attempt.state.shown,
        "outcome": attempt.outcome and attempt.outcome.value,
        "billing": attempt.billing.value,
        "cost": costs[attempt.key],
        "would_have": _decision_if_enforced(attempt),
    }
    return {name: derived[name] if name in derived else getattr(attempt, name) for name in _COLUMNS}


def _has_time_limit(attempt: "Attempt") -> bool:
    from galaxy_runner.policy.decision import NO_TIME_LIMIT

    return attempt.seconds < NO_TIME_LIMIT


def _decision_if_enforced(attempt: "Attempt") -> str | None:
    from galaxy_runner.attempts.attempt import Billing

    if attempt.billing is not Billing.OBSERVED:
        return None
    if attempt.refusal_cause:
        return "refuse"
    return "wait" if attempt.message.startswith("Waiting") else "submit"


def _print_list(records: list[dict[str, Any]]) -> None:
    if not records:
        say("No jobs match.")
        return
    names = [name for name in _TABLE if name not in _ONLY_IF_USED or any(each[name] for each in records)]
    names = [name for name in names if name not in _needless_ids(records)]
    print_table(
        [_COLUMNS[name] for name in names], ([_cell(each, name) for name in names] for each in records)
    )


def _needless_ids(records: list[dict[str, Any]]) -> tuple[str, ...]:
    is_all_slurm = all(each["runner"] == _OUR_RUNNER for each in records)
    return ("runner", "external_id") if is_all_slurm else ("slurm_job_id",)


def _warn_of_short_jobs(books: "Books", conditions: list["ColumnElement[bool]"], are_listed: bool) -> None:
    """They have run for long, so the newest jobs may hide them."""
    from galaxy_runner.attempts.shortage import IS_SHORT
    from galaxy_runner.attempts.store import AttemptStore
    from galaxy_runner.policy.wording import counted

    if short := AttemptStore(books.database).find(IS_SHORT, *conditions):
        projects = ", ".join(sorted({each.project for each in short}))
        warn(
            f"Deposit hours in {projects}, or {counted(len(short), 'running job')} may soon be stopped."
            + ("" if are_listed else " --short lists them.")
        )


def _cell(record: Mapping[str, Any], name: str) -> object:
    value = record[name]
    if name == "tool" and "/repos/" in value:
        # A Tool Shed id is a long path that ends in the tool's name and version.
        return "/".join(value.split("/")[-2:])
    return hours(value) if name in _AMOUNTS else value


def _show(books: "Books", key: str, as_json: bool) -> None:
    from galaxy_runner.attempts.settlement import costs_of
    from galaxy_runner.attempts.store import AttemptStore, UnreadableAttempt
    from galaxy_runner.reconcile.report import describe_usage

    with expecting(UnreadableAttempt):
        attempt = AttemptStore(books.database).get_many([key]).get(key) if key.isprintable() else None
    if attempt is None:
        raise NotFound(f"No attempt has the key {key!r}. For a Galaxy job's attempts, give --galaxy-job ID.")
    record = _record(
        attempt, books.people.labels([attempt.user_id or 0]), costs_of(books.bank, [attempt])
    ) | {
        "refusal_cause": attempt.refusal_cause,
        "destination": attempt.destination,
        "history": attempt.history_encoded_id,
        "invocation": attempt.invocation_encoded_id,
        "step": attempt.step,
        "handler": attempt.handler,
        "directory": attempt.directory,
        "request": attempt.request,
        "native_spec": attempt.native_spec,
        "size_sources": list((attempt.request.get("size") or {}).get("sources", ())),
        "seconds": attempt.seconds if _has_time_limit(attempt) else None,
        "held_seconds": attempt.held_seconds,
        "may_be_stopped": attempt.is_stoppable and not attempt.outcome,
        "stopped": attempt.stopped_at and timestamp(int(attempt.stopped_at)),
        "reasons": list(attempt.reasons),
        "runs": None if attempt.runs is None else [asdict(run) for run in attempt.runs],
        "usage_source": "pending"
        if attempt.state is State.MEASURING
        else attempt.usage_source and attempt.usage_source.value,
        "timed_by": _WITNESSES.get(attempt.usage_source or "") if attempt.runner else None,
        "closed": attempt.closed_at and timestamp(int(attempt.closed_at)),
    }
    if as_json:
        print_json(record)
        return
    record |= {name: describe_credits(record[name]) for name in _AMOUNTS if record[name] is not None}
    record["runs"] = None if attempt.runs is None else describe_usage(attempt.runs)
    # The size is shown once, with its sources.
    record["request"] = [
        f"{name}: {each}" for name, each in attempt.request.items() if each and name != "size"
    ]
    record["reasons"] = [each for each in attempt.reasons if each not in record["size_sources"]]
    record |= dict.fromkeys(_needless_ids([record]))
    for name, value in record.items():
        label = heading(name)
        for line in value if isinstance(value, list) else [value] if value else []:
            say(f"{label:<15}{line}")
            label = ""
