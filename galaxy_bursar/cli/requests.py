"""`bursar request`: what users have asked for on the page."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from cluster_state.times import timestamp
from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import Changing, CommandGroup, Invocation, Listing, operator
from galaxy_bursar.cli.output import Column, heading

if TYPE_CHECKING:
    from accounting.requests import Request

app = CommandGroup("What users have asked for on the page: hours, time, a place in a project, or a new one.")

Number = Annotated[int, typer.Argument(metavar="NUMBER", help="As `bursar request list` shows it.")]

_KEYS = (
    *("id", "state", "kind", "project", "user", "summary", "credits", "end", "reason", "asked_at"),
    *("decided_at", "decided_by", "answer", "granted", "granted_credits", "address"),
)
_TABLE = (
    Column("id", "Number"),
    Column("asked_at", "Asked"),
    "state",
    "user",
    "address",
    Column("summary", "For"),
    "reason",
)


def _facts(call: Invocation, found: "Sequence[Request]") -> list[dict[str, object]]:
    from galaxy_runner.portal.request_wording import summary

    users = call.books.people.by_id({each.user_id for each in found})
    deciders = call.books.people.actor_labels({each.decided_by for each in found if each.decided_by})
    return [
        {
            "id": each.id,
            "state": each.state.value,
            "kind": each.kind.value,
            "project": each.asked.project,
            "user": users[each.user_id].label,
            "address": "verified" if users[each.user_id].verified else "not verified",
            "summary": summary(each.kind, each.asked),
            "credits": each.asked.credits,
            "end": each.asked.last_day,
            "reason": each.reason,
            "asked_at": timestamp(each.asked_at),
            "decided_at": timestamp(each.decided_at) if each.decided_at else None,
            "decided_by": deciders.get(each.decided_by or ""),
            "answer": each.answer,
            "granted": each.granted and summary(each.kind, each.granted),
            "granted_credits": each.granted and each.granted.credits,
        }
        for each in found
    ]


@app.command("list")
def list_(
    call: Listing,
    project: options.Project = None,
    everything: Annotated[bool, typer.Option("--all", help="Also those that are no longer open.")] = False,
) -> None:
    """List the open requests, oldest first."""
    found = call.books.admin.requests.of_site(operator(), only_open=not everything)
    found = [each for each in found if project in (None, (each.granted or each.asked).project)]
    call.show_records("requests", _KEYS, _facts(call, found), _TABLE)


@app.command()
def show(call: Invocation, number: Number) -> None:
    """Show one request, and what became of it."""
    [facts] = _facts(call, [call.books.admin.requests.get(number, operator())])
    lines = (f"{heading(key)}: {value}" for key, value in facts.items() if value and "credits" not in key)
    call.show(facts, "\n".join(lines))


@app.command()
def approve(
    call: Changing,
    number: Number,
    hours: Annotated[
        str | None, typer.Option("--hours", metavar="H", help="Grant these, not those asked for.")
    ] = None,
    end: options.End = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Another name for a new project.")
    ] = None,
) -> None:
    """Do what was asked, once. The asker is told, with the --reason."""
    credits = None if hours is None else options.amount(hours, None)
    ends_at = None if end is None else options.period(None, end).ends_at
    desk = call.books.admin.requests
    _conclude(call, *desk.approve(number, call.actor, project=name, credits=credits, ends_at=ends_at))


@app.command()
def decline(call: Changing, number: Number) -> None:
    """Turn a request down. The asker is told, with the --reason."""
    _conclude(call, *call.books.admin.requests.decline(number, call.actor))


def _conclude(call: Changing, request: "Request", is_new: bool) -> None:
    [facts] = _facts(call, [request])
    state, what = request.state.value, facts["granted"] or facts["summary"]
    message = f"Request {request.id} of {facts['user']} is {state}: {what}."
    unchanged = f"Request {request.id} was {state} before; nothing changed."
    call.conclude(message, unchanged=unchanged, changed=is_new, request=facts)
