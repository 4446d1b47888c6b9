"""`bursar jobs`. Tables show hours; JSON and CSV, credits."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accounting.bank import NotFound
from accounting.units import describe_credits
from cluster_state.times import timestamp
from galaxy_bursar.cli.common import CommandError, Invocation, Listing, expecting
from galaxy_bursar.cli.job_filter import LARGEST_ID, JobFilter
from galaxy_bursar.cli.output import heading, hours, print_csv, print_json, print_table, say, warn
from galaxy_bursar.reports.names import short_tool_id
from galaxy_runner.attempts.states import State

if TYPE_CHECKING:
    from sqlalchemy import ColumnElement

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
    "nodes": "Nodes",
    "ended": "Ended",
    "tool_version": "Version",
    "input_bytes": "Input bytes",
    "cpus": "CPUs",
    "memory_mb": "Memory MB",
    "elapsed_seconds": "Seconds",
    "cpu_seconds": "CPU seconds",
    "peak_mb": "Peak MB",
    "measured_by": "Measured by",
    "too_small": "Too small",
}
_TABLE = (
    *("key", "created", "galaxy_job_id", "slurm_job_id", "runner", "external_id", "tool", "user", "project"),
    *("state", "outcome", "billing", "would_have", "short_since", "nodes", "price", "most_price", "cost"),
    *("cpus_used", "memory_used", "too_small", "message"),
)
_HEADINGS = _COLUMNS | {"cpus_used": "CPUs used", "memory_used": "MB used"}
_ONLY_IF_USED = ("would_have", "short_since", "nodes", "cpus_used", "memory_used", "too_small")
_OUR_RUNNER = "slurm"
# By the source of a wrapped runner's usage.
_WITNESSES = {
    "accounting": "the scheduler's own record",
    "runner": "the runner, which saw the job start and end",
    "metrics": "the job's own metrics, which show more than the runner saw",
    "last_seen": "the runner, until it last saw the job running",
}
_AMOUNTS = ("price", "most_price", "cost")
_AS_IN_THE_LIST = (*_AMOUNTS, "cpus", "memory_mb", "cpu_seconds", "peak_mb")

KeyArgument = Annotated[str | None, typer.Argument(metavar="[KEY]", help="Show this attempt in full.")]
LimitOption = Annotated[
    int, typer.Option("--limit", "-n", metavar="N", min=1, max=LARGEST_ID, help="How many, at most.")
]
ShortOption = Annotated[bool, typer.Option("--short", help="Only running jobs whose holds cannot grow.")]
AllOption = Annotated[bool, typer.Option("--all", help="All that match.")]


@dataclass(kw_only=True)
class JobListing(JobFilter, Listing):
    pass


def jobs(
    call: JobListing,
    key: KeyArgument = None,
    short: ShortOption = False,
    limit: LimitOption = 50,
    everything: AllOption = False,
) -> None:
    """List the attempts to run jobs, newest first, or show one with its request and reasons."""
    from galaxy_runner.attempts.shortage import IS_SHORT

    if call.as_json and call.as_csv:
        raise CommandError("Give --json or --csv, not both.")
    if key is not None:
        if call.as_csv or short or call.filters_given:
            raise CommandError("A key shows one attempt, and goes with no filter and no --csv.")
        _show(call, key)
        return
    pages = call.pages(*([IS_SHORT] if short else []))
    matches = (record for page in pages for record in _records(call, page))
    shown = matches if everything else islice(matches, limit)
    if call.as_json:
        print_json({"jobs": list(shown), "more": next(matches, None) is not None})
        return
    if call.as_csv:
        print_csv(list(_COLUMNS), (list(record.values()) for record in shown))
    else:
        _print_list(list(shown))
        _warn_of_short_jobs(call.books, call.conditions, are_listed=short)
    if next(matches, None):
        warn(f"These are the newest {limit:,}. For more, give --limit or --all.")


def _records(call: Invocation, attempts: list["Attempt"]) -> list[dict[str, Any]]:
    from galaxy_runner.attempts.settlement import costs_of
    from galaxy_runner.attempts.shortage import as_paused

    labels = call.books.people.labels([each.user_id for each in attempts if each.user_id])
    costs = costs_of(call.books.bank, attempts)
    if call.settings.dispatch.when_short_of_funds == "pause":
        attempts = [as_paused(attempt) for attempt in attempts]
    return [_record(attempt, labels, costs) for attempt in attempts]


def _record(attempt: "Attempt", labels: Mapping[int, str], costs: Mapping[str, int | None]) -> dict[str, Any]:
    last_run = attempt.runs[-1] if attempt.runs else None
    given = last_run.resources if last_run else attempt.resources
    derived = {
        "cpus": given and given.cpus,
        "memory_mb": (given and given.memory_mb) or None,
        "elapsed_seconds": last_run.seconds if last_run else attempt.waived_seconds,
        **{name: getattr(attempt, name) or None for name in ("tool_version", "measured_by", "too_small")},
        "short_since": timestamp(attempt.short_since or 0) if attempt.is_short else None,
        "created": timestamp(attempt.created_at),
        "ended": attempt.ended_at and timestamp(attempt.ended_at),
        "nodes": attempt.nodes or None,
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
    records = [each | _use_in_words(each) for each in records]
    names = [name for name in _TABLE if name not in _ONLY_IF_USED or any(each[name] for each in records)]
    names = [name for name in names if name not in _needless_ids(records)]
    print_table(
        [_HEADINGS[name] for name in names], ([_cell(each, name) for name in names] for each in records)
    )


def _use_in_words(record: Mapping[str, Any]) -> dict[str, str | None]:
    cpu_seconds, seconds, peak_mb = record["cpu_seconds"], record["elapsed_seconds"], record["peak_mb"]
    return {
        "cpus_used": f"{cpu_seconds / seconds:.1f} of {record['cpus']}" if cpu_seconds and seconds else None,
        "memory_used": " of ".join(
            f"{each:,}" for each in (peak_mb, record["memory_mb"]) if peak_mb and each
        ),
    }


def _needless_ids(records: list[dict[str, Any]]) -> tuple[str, ...]:
    is_all_slurm = all(each["runner"] == _OUR_RUNNER for each in records)
    return ("runner", "external_id") if is_all_slurm else ("slurm_job_id",)


def _warn_of_short_jobs(books: "Books", conditions: list["ColumnElement[bool]"], are_listed: bool) -> None:
    """They have run for long, so the newest jobs may hide them."""
    from galaxy_runner.attempts.shortage import IS_SHORT
    from galaxy_runner.attempts.store import AttemptStore
    from galaxy_runner.policy.wording import counted

    found = AttemptStore(books.database).find(IS_SHORT, *conditions)
    for remedy, is_at_cap in (("Deposit hours", False), ("Raise their users' caps", True)):
        if short := [each for each in found if each.is_at_cap == is_at_cap]:
            projects = ", ".join(sorted({each.project for each in short}))
            warn(
                f"{remedy} in {projects}, or {counted(len(short), 'running job')} may soon be stopped."
                + ("" if are_listed else " --short lists them.")
            )


def _cell(record: Mapping[str, Any], name: str) -> object:
    value = record[name]
    if name == "tool":
        return short_tool_id(value)
    return hours(value) if name in _AMOUNTS else value


def _show(call: Invocation, key: str) -> None:
    from galaxy_runner.attempts.store import AttemptStore, UnreadableAttempt
    from galaxy_runner.reconcile.report import describe_usage

    with expecting(UnreadableAttempt):
        attempt = AttemptStore(call.books.database).get_many([key]).get(key) if key.isprintable() else None
    if attempt is None:
        raise NotFound(f"No attempt has the key {key!r}. For a Galaxy job's attempts, give --galaxy-job ID.")
    record = _records(call, [attempt])[0] | {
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
        "stopped": attempt.stopped_at and timestamp(attempt.stopped_at),
        "reasons": list(attempt.reasons),
        "runs": None if attempt.runs is None else [asdict(run) for run in attempt.runs],
        "usage_source": "pending"
        if attempt.state is State.MEASURING
        else attempt.usage_source and attempt.usage_source.value,
        "timed_by": _WITNESSES.get(attempt.usage_source or "") if attempt.runner else None,
        "closed": attempt.closed_at and timestamp(attempt.closed_at),
    }
    if call.as_json:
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
        label = _COLUMNS[name] if name in _AS_IN_THE_LIST else heading(name)
        for line in value if isinstance(value, list) else [value] if value else []:
            say(f"{label:<16}{line}")
            label = ""
