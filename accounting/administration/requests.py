"""Requests: asking, deciding and withdrawing, and who may read which.

An approval does what was asked in its own transaction, and all take the same turn, so each is decided once.
Each change returns the request, and whether it changed anything.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select, true

from accounting import refusals
from accounting.administration import allowances
from accounting.administration.authority import Subject, managed_by, require_oversight
from accounting.administration.projects import add_project, join_project
from accounting.administration.treasury import Movement, post
from accounting.allocations import FOREVER, Period
from accounting.allowances import Allowance
from accounting.bank import Actor, BankError, InvalidRequest, NotAuthorized, NotFound
from accounting.changes import Edit, check_reason, one_line
from accounting.ledger import AccountRef
from accounting.ledger.accounts import check_person, check_unused
from accounting.ledger.allowances import read_allowances
from accounting.ledger.extension import extend, extendable, last_end
from accounting.ledger.posting import EntryKind, check_credits
from accounting.names import is_project_name
from accounting.requests import (
    IS_OPEN,
    Request,
    RequestKind,
    RequestState,
    Terms,
    close_request,
    find_request,
    find_requests,
    open_request,
)
from accounting.tables import projects, requests
from accounting.units import SECONDS_PER_DAY
from accounting.users import get_user, role_in

# For one user. Each request is a notification to somebody.
MOST_OPEN = 10
MOST_IN_A_DAY = 10

_GOLD_TOOLS = "gdeposit, gchalloc, gchproject or gmkproject"
_BY_MANAGERS = (RequestKind.HOURS, RequestKind.EXTENSION)
_IS_TO_JOIN = requests.c.kind == RequestKind.JOIN.value


class Requests(Subject):
    def ask(self, kind: RequestKind, terms: Terms, actor: Actor) -> tuple[Request, bool]:
        """For the actor, with their reason. Asking again for what is still open gives that request."""
        what = "ask for more hours or a later end date" if kind in _BY_MANAGERS else "ask for this"
        with self._authority.editing(
            actor, what, _GOLD_TOOLS, as_manager_of=terms.project, as_any_user=kind not in _BY_MANAGERS
        ) as edit:
            if actor.user_id is None:
                raise InvalidRequest("Only a user of Galaxy can make a request.")
            check_person(actor.user_id)
            reason = _text(actor.reason)
            if not reason:
                raise InvalidRequest("Give a reason, for those who decide.")
            terms = _checked(edit, kind, terms)
            if kind is not RequestKind.PROJECT and not _is_enabled(edit.connection, terms.project):
                raise refusals.inactive_project(terms.project)
            if kind is RequestKind.JOIN and role_in(edit.connection, terms.project, actor.user_id):
                raise BankError(f"You are a member of {terms.project} already.")
            if earlier := _open_already(edit.connection, kind, terms, actor.user_id):
                return earlier, False
            _refuse_a_flood(edit, actor.user_id)
            return open_request(edit, kind, actor.user_id, terms, reason), True

    def approve(
        self,
        number: int,
        actor: Actor,
        *,
        project: str | None = None,
        credits: int | None = None,
        ends_at: int | None = None,
    ) -> tuple[Request, bool]:
        """As asked, or with the values given. The actor's reason is the answer that the asker gets."""
        values: dict[str, Any] = {"project": project, "credits": credits, "ends_at": ends_at}
        given = {name: value for name, value in values.items() if value is not None}
        with self._deciding(number, actor) as (edit, request):
            terms = replace(request.asked, **given)
            if request.granted and request.granted == replace(request.granted, **given):
                return request, False
            _require_open(request)
            if terms.project != request.asked.project and request.kind is not RequestKind.PROJECT:
                raise InvalidRequest("Only a new project can be given another name than was asked for.")
            if not get_user(edit.connection, request.user_id).active:
                raise BankError(f"The user who made request {number} is disabled. Decline it.")
            terms = _checked(edit, request.kind, terms)
            _grant(replace(edit, actor=replace(actor, reason=f"request {number}")), request, terms)
            return close_request(edit, request, RequestState.APPROVED, terms), True

    def decline(self, number: int, actor: Actor) -> tuple[Request, bool]:
        with self._deciding(number, actor) as (edit, request):
            return _close_once(edit, request, RequestState.DECLINED)

    def withdraw(self, number: int, actor: Actor) -> tuple[Request, bool]:
        actor = replace(actor, reason="")
        with self._authority.editing(actor, "withdraw a request", _GOLD_TOOLS, as_any_user=True) as edit:
            request = find_request(edit.connection, number)
            if request is None or request.user_id != actor.user_id:
                raise NotAuthorized("Only the user who made a request may withdraw it.")
            return _close_once(edit, request, RequestState.WITHDRAWN)

    def get(self, number: int, reader: Actor) -> Request:
        reader.require_administrator("read any request")
        with self._authority.reading(_GOLD_TOOLS) as connection:
            return _existing(connection, number)

    def of_site(self, reader: Actor, *, only_open: bool) -> list[Request]:
        reader.require_administrator("read everyone's requests")
        with self._authority.reading(_GOLD_TOOLS) as connection:
            return find_requests(connection, IS_OPEN if only_open else true())

    def of_project(self, project: str, reader: Actor, most: int | None = None) -> list[Request]:
        """For its managers, also while it is disabled."""
        with self._authority.reading(_GOLD_TOOLS) as connection:
            require_oversight(connection, reader, project)
            asked = (requests.c.project == project) & (requests.c.kind != RequestKind.PROJECT.value)
            return find_requests(connection, asked | (requests.c.granted_project == project), most=most)

    def own(self, reader: Actor, most: int) -> list[Request]:
        with self._authority.reading(_GOLD_TOOLS) as connection:
            return find_requests(connection, requests.c.user_id == reader.user_id, most=most)

    def to_decide(self, reader: Actor, most: int) -> tuple[list[Request], int]:
        """The oldest, and how many there are in all. Those to join come last, as managers can decide them."""
        with self._authority.reading(_GOLD_TOOLS) as connection:
            theirs = (IS_OPEN, _may_decide(connection, reader))
            found = find_requests(connection, *theirs, ~_IS_TO_JOIN, most=most)
            found += find_requests(connection, *theirs, _IS_TO_JOIN, most=most - len(found))
            return found, _count(connection, *theirs)

    def decidable(self, reader: Actor, numbers: list[int]) -> set[int]:
        with self._authority.reading(_GOLD_TOOLS) as connection:
            theirs = (IS_OPEN, requests.c.id.in_(numbers), _may_decide(connection, reader))
            return set(connection.scalars(select(requests.c.id).where(*theirs)))

    @contextmanager
    def _deciding(self, number: int, actor: Actor) -> Iterator[tuple[Edit, Request]]:
        with self._authority.editing(actor, "decide requests", _GOLD_TOOLS, as_any_user=True) as edit:
            connection = edit.connection
            # The same whether or not there is such a request.
            if not actor.is_administrator and not (
                find_request(connection, number)
                and _count(connection, requests.c.id == number, _may_decide(connection, actor))
            ):
                raise NotAuthorized(
                    "Only a site administrator may decide this. A manager decides when somebody else asks "
                    "to join their project."
                )
            yield (
                replace(edit, actor=replace(actor, reason=_text(actor.reason))),
                _existing(connection, number),
            )


def _may_decide(connection: Connection, actor: Actor) -> ColumnElement[bool]:
    if actor.is_administrator:
        return true()
    is_of_another = requests.c.user_id != actor.user_id
    return _IS_TO_JOIN & is_of_another & requests.c.project.in_(managed_by(connection, actor))


def _existing(connection: Connection, number: int) -> Request:
    if request := find_request(connection, number):
        return request
    raise NotFound(f"There is no request {number}. `bursar request list` shows the open ones.")


def _count(connection: Connection, *conditions: ColumnElement[bool]) -> int:
    return connection.execute(select(func.count()).select_from(requests).where(*conditions)).scalar_one()


def _text(text: str) -> str:
    check_reason(text)
    return " ".join(one_line(text).split())


def _is_enabled(connection: Connection, project: str) -> bool:
    """Raises UnknownProject, in words for somebody who has no commands."""
    query = select(projects.c.active).filter_by(name=project)
    is_active: bool | None = connection.scalar(query) if is_project_name(project) else None
    if is_active is None:
        raise refusals.unknown_project(project)
    return is_active


def _checked(edit: Edit, kind: RequestKind, terms: Terms) -> Terms:
    """Raises unless they could be granted now. More hours with no date end with the project's."""
    connection, project, now = edit.connection, terms.project, int(edit.now)
    if kind is RequestKind.PROJECT:
        check_unused(connection, project, "a project")
    else:
        _is_enabled(connection, project)
    if kind is RequestKind.JOIN and terms != Terms(project):
        raise InvalidRequest("A request to join has no hours and no end date.")
    if kind is RequestKind.EXTENSION and (terms.credits is not None or terms.ends_at is None):
        raise InvalidRequest("A later end date takes that date, and no hours.")
    if kind is RequestKind.PROJECT and terms.ends_at and terms.credits is None:
        raise InvalidRequest("An end date is that of the hours, so say how many hours.")
    if kind is RequestKind.HOURS:
        if terms.credits is None:
            raise InvalidRequest("Say how many hours.")
        terms = replace(terms, ends_at=terms.ends_at or _project_end(edit, project))
    if terms.credits is not None:
        check_credits(terms.credits)
    if terms.ends_at is not None and terms.ends_at <= now:
        raise InvalidRequest(
            f"The hours would end on {terms.last_day}, which is past. Give a later end date."
        )
    if kind is RequestKind.EXTENSION and not (
        extendable(connection, project, terms.ends_at or 0, now) or _ending_sooner(edit, terms)
    ):
        raise BankError(f"Project {project} has no hours that end before {terms.last_day}.")
    return terms


def _project_end(edit: Edit, project: str) -> int:
    ends = [each.ends_at for each in read_allowances(edit.connection, 0, project=project)]
    return max([*ends, last_end(edit.connection, project) or 0]) or FOREVER


def _ending_sooner(edit: Edit, terms: Terms) -> list[Allowance]:
    """If all the project's hours have ended, those that ended last."""
    live_at = min(int(edit.now), _project_end(edit, terms.project) - 1)
    live = read_allowances(edit.connection, live_at, project=terms.project)
    return [each for each in live if each.ends_at < (terms.ends_at or 0)]


def _open_already(connection: Connection, kind: RequestKind, terms: Terms, user_id: int) -> Request | None:
    """Two managers who ask for the same would get it twice."""
    alike = [IS_OPEN, requests.c.kind == kind.value, requests.c.project == terms.project]
    if kind not in _BY_MANAGERS:
        alike.append(requests.c.user_id == user_id)
    for earlier in find_requests(connection, *alike):
        if (earlier.asked, earlier.user_id) != (terms, user_id):
            raise BankError(
                f"Request {earlier.id} asks much the same for {terms.project}, and is still open. "
                "Wait for the answer, or have it withdrawn."
            )
        return earlier
    return None


def _refuse_a_flood(edit: Edit, user_id: int) -> None:
    own = requests.c.user_id == user_id
    if _count(edit.connection, own, IS_OPEN) >= MOST_OPEN:
        raise BankError(f"You have {MOST_OPEN} open requests. Wait for an answer, or withdraw one.")
    if _count(edit.connection, own, requests.c.asked_at > int(edit.now) - SECONDS_PER_DAY) >= MOST_IN_A_DAY:
        raise BankError(f"You have made {MOST_IN_A_DAY} requests within a day. Ask again tomorrow.")


def _require_open(request: Request) -> None:
    if request.state is not RequestState.OPEN:
        raise BankError(f"Request {request.id} was {request.state.value} before, and stays as it is.")


def _close_once(edit: Edit, request: Request, state: RequestState) -> tuple[Request, bool]:
    if request.state is state:
        return request, False
    _require_open(request)
    return close_request(edit, request, state), True


def _grant(edit: Edit, request: Request, terms: Terms) -> None:
    if request.kind is RequestKind.PROJECT:
        add_project(edit, terms.project)
    if request.kind in (RequestKind.PROJECT, RequestKind.JOIN):
        join_project(edit, terms.project, request.user_id, manager=request.kind is RequestKind.PROJECT)
    if terms.credits:
        period = Period(0, terms.ends_at or FOREVER)
        post(edit, Movement(EntryKind.DEPOSIT, None, AccountRef(terms.project), terms.credits, period))
    if request.kind is RequestKind.EXTENSION:
        # Read first, since which of them ended last depends on the deposits.
        sooner = _ending_sooner(edit, terms)
        extend(edit, terms.project, terms.ends_at or FOREVER)
        for allowance in sooner:
            allowances.change(edit, allowance, ends_at=terms.ends_at)
