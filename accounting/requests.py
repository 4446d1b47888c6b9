"""What users have asked for, what became of it, and whether those concerned have been told."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, select

from accounting.allocations import FOREVER
from accounting.changes import Edit, without_addresses
from accounting.database import Database, insert_row
from accounting.database.sql import redact_column
from accounting.tables import requests
from accounting.units import last_day

# A process that dies while it tells of a request keeps the others from it for so long.
_TELLING_SECONDS = 120
_MOST_TOLD_AT_ONCE = 20
_IS_DUE = requests.c.is_untold & (requests.c.telling_until <= bindparam("now"))
_DUE = select(requests).where(_IS_DUE).order_by(requests.c.id).limit(_MOST_TOLD_AT_ONCE)


class RequestKind(str, Enum):
    HOURS = "hours"
    EXTENSION = "extension"
    JOIN = "join"
    PROJECT = "project"


class RequestState(str, Enum):
    OPEN = "open"
    APPROVED = "approved"
    DECLINED = "declined"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Terms:
    """What is asked for, or granted."""

    project: str
    credits: int | None = None
    ends_at: int | None = None

    @property
    def last_day(self) -> str | None:
        return last_day(self.ends_at) if self.ends_at and self.ends_at < FOREVER else None


@dataclass(frozen=True)
class Request:
    id: int
    kind: RequestKind
    user_id: int
    asked: Terms
    reason: str
    asked_at: int
    state: RequestState
    decided_at: int | None
    # As the record of changes names actors.
    decided_by: str | None
    answer: str
    granted: Terms | None


IS_OPEN = requests.c.state == RequestState.OPEN.value


def find_requests(
    connection: Connection, *conditions: ColumnElement[bool], most: int | None = None
) -> list[Request]:
    """The open ones, oldest first, and then the others, newest first."""
    query = select(requests).where(*conditions)
    rows = list(connection.execute(query.where(IS_OPEN).order_by(requests.c.id).limit(most)))
    left = most and most - len(rows)
    rows += connection.execute(query.where(~IS_OPEN).order_by(requests.c.id.desc()).limit(left))
    return [_request(row) for row in rows]


def find_request(connection: Connection, number: int) -> Request | None:
    row = connection.execute(select(requests).filter_by(id=number)).first() if 0 < number < 2**31 else None
    return _request(row) if row else None


def open_request(edit: Edit, kind: RequestKind, user_id: int, asked: Terms, reason: str) -> Request:
    state = RequestState.OPEN.value
    row = {
        "kind": kind.value,
        "user_id": user_id,
        "reason": reason,
        "asked_at": int(edit.now),
        "state": state,
    }
    number = insert_row(
        edit.connection, requests, **row, **vars(asked), answer="", is_untold=True, telling_until=0
    )
    return _recorded(edit, number, "made", None)


def close_request(edit: Edit, request: Request, state: RequestState, granted: Terms | None = None) -> Request:
    """The actor's reason is the answer. The transaction must have found it open under `take_turn`."""
    values = {f"granted_{name}": value for name, value in vars(granted).items()} if granted else {}
    values |= {
        "state": state.value,
        "decided_at": int(edit.now),
        "decided_by": without_addresses(edit.connection, edit.actor).name,
        "answer": edit.actor.reason,
        "is_untold": state is not RequestState.WITHDRAWN,
    }
    edit.connection.execute(requests.update().filter_by(id=request.id).values(values))
    return _recorded(edit, request.id, state.value, request.state)


def erase_requests_of(edit: Edit, user_id: int) -> None:
    for request in find_requests(edit.connection, requests.c.user_id == user_id, IS_OPEN):
        close_request(edit, request, RequestState.WITHDRAWN)
    # As news, so that a handler takes the words out of Galaxy's notifications too.
    erased = requests.update().filter_by(user_id=user_id).values(reason="", answer="", is_untold=True)
    edit.connection.execute(erased)


def redact_requests(connection: Connection, redact: Callable[[str], str]) -> None:
    for column in (requests.c.reason, requests.c.answer):
        redact_column(connection, column, redact, is_untold=True)


def tell_of_requests(database: Database, tell: Callable[[Request], None], clock: Callable[[], float]) -> None:
    """Call `tell` for each that has news, in one process at a time.

    After a crash or an error it is called again later, so it must itself know what it has done.
    """
    with database.reading() as connection:
        due = connection.execute(_DUE, now := {"now": int(clock())}).all()
    failure = None
    for row in due:
        this = requests.update().filter_by(id=row.id)
        unchanged = this.filter_by(state=row.state, reason=row.reason, answer=row.answer)
        with database.transaction() as connection:
            taking = unchanged.where(_IS_DUE).values(telling_until=int(clock()) + _TELLING_SECONDS)
            if not connection.execute(taking, now).rowcount:
                continue
        try:
            tell(_request(row))
        except Exception as error:
            failure = error
            continue
        with database.transaction() as connection:
            # A decision or an erasure that came meanwhile is news again.
            connection.execute(unchanged.values(is_untold=False))
            connection.execute(this.values(telling_until=0))
    if failure:
        raise failure


def _recorded(edit: Edit, number: int, what: str, before: RequestState | None) -> Request:
    """Without the texts, since the record cannot be erased."""
    request = find_request(edit.connection, number)
    assert request
    # One for a new project is no part of the history of a project that takes the name later.
    is_of_project = request.kind is not RequestKind.PROJECT or request.granted
    replace(edit, actor=replace(edit.actor, reason="")).record(
        f"request {number} {what}",
        {"state": before and before.value},
        {"state": request.state.value},
        project=(request.granted or request.asked).project if is_of_project else None,
        user_id=request.user_id,
    )
    return request


def _request(row: Row[Any]) -> Request:
    granted = (
        Terms(row.granted_project, row.granted_credits, row.granted_ends_at) if row.granted_project else None
    )
    plain = ("id", "user_id", "reason", "asked_at", "decided_at", "decided_by", "answer")
    return Request(
        kind=RequestKind(row.kind),
        state=RequestState(row.state),
        asked=Terms(row.project, row.credits, row.ends_at),
        granted=granted,
        **{name: getattr(row, name) for name in plain},
    )
