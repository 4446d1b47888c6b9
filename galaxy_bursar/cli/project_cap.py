"""`bursar project cap`, and how other commands show a cap."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accounting.bank import Cap, CapBalance, Payer
from accounting.periods import Every
from accounting.units import date_of, describe_credits
from cluster_state.times import timestamp
from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import Changing, CommandError
from galaxy_bursar.cli.output import Column, hours, in_hours, print_section, say

if TYPE_CHECKING:
    from galaxy_runner.books import Books

_EVERY = Column("every", cell=lambda every: every or "in all")
_CAPS = (
    Column("user", "For", lambda user: user or "each member"),
    in_hours("credits", "Hours"),
    _EVERY,
    "fixed",
)
_MEMBERS: Sequence[Column | str] = (
    "user",
    in_hours("credits", "Cap"),
    _EVERY,
    *map(in_hours, ("used", "held", "available")),
)


def cap(
    call: Changing,
    name: Annotated[str, typer.Argument(metavar="PROJECT")],
    user: options.User = None,
    hours: options.Hours = None,
    credits: options.Credits = None,
    every: Annotated[
        Every | None, typer.Option(case_sensitive=False, help="In each calendar period, in UTC; else in all.")
    ] = None,
    delegate: Annotated[bool, typer.Option("--delegate", help="Let the managers change it.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the cap.")] = False,
) -> None:
    """Set the most that each member, or with -u one, may spend. With no amount, show the caps."""
    is_setting = hours is not None or credits is not None
    if remove and (is_setting or every or delegate):
        raise CommandError("--remove cannot be combined with an amount, --every or --delegate.")
    if not is_setting and (every or delegate):
        raise CommandError("--every and --delegate need the amount too, with --hours or with --credits.")
    if remove:
        call.books.admin.caps.remove(name, user, call.actor)
        whom = user or "each member"
        _conclude(call, name, user, f"The cap for {whom} in {name} is removed.", "There is no such cap")
    elif is_setting:
        amount = options.amount(hours, credits, least=0)
        call.books.admin.caps.set(name, user, amount, every, call.actor, delegated=delegate)
        terms = f"{describe_credits(amount)} {Cap(name, None, amount, every).how_often}"
        done = f"{user or 'Each member'} may spend at most {terms} in {name}."
        _conclude(call, name, user, done, f"The cap is {terms} already")
    else:
        _show(call, name, user)


def cap_facts(balance: CapBalance | None) -> dict[str, Any] | None:
    if balance is None:
        return None
    return _terms(balance.cap) | {
        "own": balance.cap.user_id is not None,
        "used": balance.used,
        "held": balance.held,
        "available": max(balance.available, 0),
        "renews_at": balance.ends_at and timestamp(balance.ends_at),
    }


def describe_cap(balance: CapBalance) -> str:
    renews = f" It starts afresh on {date_of(balance.ends_at)}." if balance.ends_at else ""
    return (
        f"This user's cap is {hours(balance.cap.credits)} hours {balance.cap.how_often}, of which "
        f"{hours(balance.used)} are used, {hours(balance.held)} held and "
        f"{hours(max(balance.available, 0))} left.{renews}"
    )


def caps_facts(books: "Books", caps: Sequence[Cap]) -> list[dict[str, Any]]:
    labels = books.people.labels([each.user_id for each in caps if each.user_id])
    return [{"user": labels.get(each.user_id or 0), "id": each.user_id, **_terms(each)} for each in caps]


def print_caps(caps: Sequence[dict[str, Any]]) -> None:
    print_section("Caps", caps, _CAPS)


def _terms(cap: Cap) -> dict[str, Any]:
    return {"credits": cap.credits, "every": cap.every and cap.every.value, "fixed": cap.is_fixed}


def _standing(books: "Books", project: str, who: str) -> CapBalance | None:
    payer = Payer(books.user_id_of(who), project, books.bank.machine)
    return books.bank.caps([payer]).get(payer)


def _conclude(call: Changing, project: str, who: str | None, done: str, as_it_was: str) -> None:
    books, standing, notes = call.books, None, []
    caps = books.admin.caps.of(project)
    if who is None:
        if own := sum(each.user_id is not None for each in caps):
            notes.append(f"Users with a cap of their own keep it: {own}.")
    elif standing := _standing(books, project, who):
        notes.append(describe_cap(standing))
        if project not in books.bank.membership(standing.user_id):
            notes.append(f"They cannot spend in {project} at present; check the address.")
    call.conclude(
        " ".join([done, *notes]),
        unchanged=f"{as_it_was}; nothing changed.",
        project=project,
        user=who,
        cap=cap_facts(standing),
        caps=caps_facts(books, [each for each in caps if who is None and each.user_id is None]),
    )


def _show(call: Changing, project: str, who: str | None) -> None:
    books = call.books
    caps = books.admin.caps.of(project)
    if who is not None:
        standing = _standing(books, project, who)
        text = describe_cap(standing) if standing else f"This user has no cap in {project}."
        call.show({"project": project, "user": who, "cap": cap_facts(standing)}, text)
        return
    reports = books.bank.reports
    user_ids = {each.user_id for each in caps if each.user_id}
    if caps and caps[0].user_id is None:
        # An open project is used by people who are no members.
        user_ids.update(reports.member_ids(project), (each.user_id for each in reports.usage(project)))
    found = books.bank.caps([Payer(each, project, books.bank.machine) for each in sorted(user_ids)])
    labels, listed = books.people.labels(user_ids), caps_facts(books, caps)
    members = [
        {"user": labels[each.user_id], "id": each.user_id, **(cap_facts(each) or {})}
        for each in found.values()
    ]

    def print_all() -> None:
        say(f"Project {project}" if caps else f"Project {project} has no caps.")
        print_caps(listed)
        print_section("Members", members, _MEMBERS)

    call.show({"project": project, "caps": listed, "members": members}, print_all)
