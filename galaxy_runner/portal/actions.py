"""What the page can change. The administration layer says who may, and `guard` vouches for the request."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from accounting.administration import Administration
from accounting.allocations import Period
from accounting.bank import CREDITS_PER_HOUR, Actor, BankError
from accounting.periods import Every
from accounting.requests import Request, RequestKind, Terms
from accounting.tickets import UsedTicket
from accounting.users import Who
from galaxy_runner.books import Books
from galaxy_runner.policy.wording import credit_hours
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.page_parameters import BadRequest
from galaxy_runner.portal.records import actor_of, request_facts
from galaxy_runner.portal.request_wording import summary
from galaxy_runner.portal.wording import Facts

MOST_USERS = 100
_HOURS = re.compile(r"[0-9]{1,11}([.,][0-9]{1,6})?")
# A thousand to some, and one to others.
_AMBIGUOUS_HOURS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")


@dataclass(frozen=True)
class Fields:
    """An action's values, each read as what it must be. A blank one counts as left out."""

    values: Mapping[str, Any]

    def text(self, name: str) -> str:
        value = self.values.get(name)
        if not isinstance(value, str | None):
            raise BadRequest(f"`{name}` must be text.")
        return (value or "").strip()

    @property
    def project(self) -> str:
        if not self.text("project"):
            raise BadRequest("Name the project.")
        return self.text("project")

    @property
    def number(self) -> int:
        if type(value := self.values.get("request")) is not int:
            raise BadRequest("`request` must be a request's number.")
        return value

    @property
    def users(self) -> list[Who]:
        found = self.values.get("users")
        if not isinstance(found, list) or not 1 <= len(found) <= MOST_USERS:
            raise BadRequest(f"Give from 1 to {MOST_USERS} addresses at a time.")
        return list(dict.fromkeys(map(_who, found)))

    @property
    def credits(self) -> int | None:
        value = self.values.get("hours")
        if not (text := "" if value is None else str(value).strip()):
            return None
        if not _HOURS.fullmatch(text) or _AMBIGUOUS_HOURS.fullmatch(text):
            raise BadRequest("Write the hours as a plain number, such as 1500 or 2.5.")
        return round(Decimal(text.replace(",", ".")) * CREDITS_PER_HOUR)

    @property
    def ends_at(self) -> int | None:
        if not (text := self.text("ends_on")):
            return None
        with suppress(ValueError):
            return Period.of_days(None, date.fromisoformat(text)).ends_at
        raise BadRequest("Write the end date as YYYY-MM-DD.")

    def one_of(self, name: str, choices: Any) -> Any:
        if (text := self.text(name)) not in (allowed := [each.value for each in choices]):
            raise BadRequest(f"`{name}` must be one of {', '.join(allowed)}.")
        return choices(text)


@dataclass(frozen=True)
class Done:
    message: str
    changed: bool = True
    request: Request | None = None


def act(books: Books, viewer: Viewer, ticket: str, values: Mapping[str, Any]) -> Facts:
    """Raises BadRequest, BankError and Unreachable."""
    fields = Fields(values)
    action = _ACTIONS.get(fields.text("action"))
    if action is None:
        raise BadRequest(f"`action` must be one of {', '.join(_ACTIONS)}.")
    if not viewer.galaxy_user_id:
        raise BadRequest("This key belongs to no account, so the change could not say who made it.")
    actor = actor_of(viewer, books.people.identify(viewer.account).id, fields.text("reason"), ticket)
    try:
        done = action(books.admin, fields, actor)
    except UsedTicket as repeat:
        if repeat.was_refused:
            raise
        return {"message": str(repeat), "changed": False, "repeated": True}
    except BankError:
        # Or a copy of it could succeed once the circumstances have changed.
        books.admin.void_ticket(ticket)
        raise
    facts = {"message": done.message, "changed": done.changed, "repeated": False}
    return facts | ({"request": request_facts(books, actor, [done.request])[0]} if done.request else {})


def _who(value: object) -> Who:
    if type(value) is int and 0 < value < 10**9:
        return value
    if not isinstance(value, str):
        raise BadRequest("A user is given by address, or by a member's number.")
    return value.strip()


def _named(whom: list[Who]) -> str:
    return ", ".join(f"user {who}" if isinstance(who, int) else who for who in whom)


def _add_members(admin: Administration, fields: Fields, actor: Actor) -> Done:
    for who in fields.users:
        # A number among pasted addresses, such as a student's, would name whichever user has it here.
        if isinstance(who, str) and "@" not in who:
            raise BadRequest(f"{who!r} is not an e-mail address. Nobody was added.")
    added = admin.projects.add_members(fields.project, fields.users, actor)
    if not added:
        return Done(f"Already members of {fields.project}: {_named(fields.users)}.", changed=False)
    return Done(f"Now members of {fields.project}: {_named(added)}.")


def _remove_members(admin: Administration, fields: Fields, actor: Actor) -> Done:
    project = fields.project
    removed = admin.projects.remove_members(project, fields.users, actor)
    if not removed:
        return Done(f"Not among the members of {project}: {_named(fields.users)}.", changed=False)
    staying = admin.projects.kept_by_groups(project, removed)
    gone = [who for who in removed if who not in staying]
    said = [f"No longer members of {project}: {_named(gone)}."] if gone else []
    return Done(" ".join([*said, *staying.values()]))


def _confirm(admin: Administration, fields: Fields, actor: Actor) -> Done:
    whom = None if fields.values.get("users") is None else fields.users
    confirmed = [user.label for user in admin.users.confirm(whom, actor, fields.project)]
    message = f"Confirmed {', '.join(confirmed)}." if confirmed else "Nobody was confirmed."
    if whom is None and (left := admin.users.awaiting(fields.project)):
        message += f" Only a site administrator can confirm {', '.join(user.label for user in left)}."
    return Done(message, bool(confirmed))


def _set_cap(admin: Administration, fields: Fields, actor: Actor) -> Done:
    project, credits = fields.project, fields.credits
    who = None if fields.values.get("user") is None else _who(fields.values["user"])
    whose = "each member" if who is None else _named([who])
    if credits is None:
        if fields.values.get("hours", "") is not None:
            raise BadRequest("Say how many hours.")
        return Done(f"Project {project} has no cap for {whose}.", admin.caps.remove(project, who, actor))
    every = fields.one_of("every", Every) if fields.text("every") else None
    changed = admin.caps.set(project, who, credits, every, actor)
    how_often = f"a {every.value}" if every else "in all"
    return Done(f"The cap for {whose} in {project} is {credit_hours(credits)} {how_often}.", changed)


def _ask(admin: Administration, fields: Fields, actor: Actor) -> Done:
    terms = Terms(fields.project, fields.credits, fields.ends_at)
    request, is_new = admin.requests.ask(fields.one_of("kind", RequestKind), terms, actor)
    asked = summary(request.kind, request.asked)
    return Done(f"You have asked for {asked}. The answer will be shown here.", is_new, request)


def _approve(admin: Administration, fields: Fields, actor: Actor) -> Done:
    project, credits, ends_at = fields.text("project") or None, fields.credits, fields.ends_at
    return _closed(
        *admin.requests.approve(fields.number, actor, project=project, credits=credits, ends_at=ends_at)
    )


def _decline(admin: Administration, fields: Fields, actor: Actor) -> Done:
    return _closed(*admin.requests.decline(fields.number, actor))


def _withdraw(admin: Administration, fields: Fields, actor: Actor) -> Done:
    return _closed(*admin.requests.withdraw(fields.number, actor))


def _closed(request: Request, is_new: bool) -> Done:
    what = summary(request.kind, request.granted or request.asked)
    return Done(
        f"Request {request.id} {'is' if is_new else 'was already'} {request.state.value}: {what}.",
        is_new,
        request,
    )


_ACTIONS: dict[str, Callable[[Administration, Fields, Actor], Done]] = {
    "add_members": _add_members,
    "remove_members": _remove_members,
    "confirm": _confirm,
    "set_cap": _set_cap,
    "ask": _ask,
    "approve": _approve,
    "decline": _decline,
    "withdraw": _withdraw,
}


def offers(admin: Administration, viewer: Viewer) -> list[str]:
    """The actions that this bank leaves to the page."""
    return list(_ACTIONS) if admin.keeps_projects else ["confirm"] if viewer.is_admin else []
