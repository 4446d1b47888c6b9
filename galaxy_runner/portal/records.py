"""The page's lists of requests, and of who changed what. The administration layer says who may read them."""

from collections.abc import Mapping, Sequence

from accounting.bank import Actor
from accounting.changes import Change
from accounting.people import NEWCOMER_ID
from accounting.requests import Request, RequestState
from accounting.units import last_day
from galaxy_runner.books import Books
from galaxy_runner.policy.wording import credit_hours
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.page_parameters import BadRequest
from galaxy_runner.portal.request_wording import summary
from galaxy_runner.portal.wording import Facts, amount, time_of

MOST_REQUESTS = 50
CHANGES_PER_PAGE = 25


def actor_of(viewer: Viewer, user_id: int | None, reason: str = "", ticket: str | None = None) -> Actor:
    user_id = user_id or NEWCOMER_ID
    return Actor(f"user {user_id}", reason, viewer.is_admin, user_id, ticket)


def requests_view(books: Books, reader: Actor, params: Mapping[str, str]) -> Facts:
    if not books.admin.keeps_projects:
        return {"requests": []} if "project" in params else {"own": [], "to_decide": [], "more_to_decide": 0}
    desk = books.admin.requests
    if "project" in params:
        return {
            "requests": request_facts(
                books, reader, desk.of_project(params["project"], reader, MOST_REQUESTS)
            )
        }
    waiting, count = desk.to_decide(reader, MOST_REQUESTS)
    return {
        "own": request_facts(books, reader, desk.own(reader, MOST_REQUESTS)),
        "to_decide": request_facts(books, reader, waiting),
        "more_to_decide": count - len(waiting),
    }


def request_facts(books: Books, reader: Actor, found: Sequence[Request]) -> list[Facts]:
    if not found:
        return []
    askers = books.people.by_id({each.user_id for each in found})
    deciders = books.people.actor_labels({each.decided_by for each in found if each.decided_by})
    decidable = books.admin.requests.decidable(reader, [each.id for each in found])
    return [
        {
            "id": each.id,
            "kind": each.kind.value,
            "project": each.asked.project,
            "summary": summary(each.kind, each.asked),
            "user": askers[each.user_id].label,
            "is_verified": askers[each.user_id].verified,
            "reason": each.reason,
            "hours": amount(each.asked.credits) if each.asked.credits else None,
            "ends_on": each.asked.last_day,
            "asked_at": time_of(each.asked_at),
            "state": each.state.value,
            "decided_at": time_of(each.decided_at) if each.decided_at else None,
            "decided_by": deciders.get(each.decided_by or ""),
            "answer": each.answer,
            "granted": each.granted and summary(each.kind, each.granted),
            "may_decide": each.id in decidable,
            "may_withdraw": each.state is RequestState.OPEN and each.user_id == reader.user_id,
        }
        for each in found
    ]


def changes_view(books: Books, reader: Actor, params: Mapping[str, str]) -> Facts:
    before = params.get("before")
    if before is not None and not (before.isascii() and before.isdecimal() and len(before) < 19):
        raise BadRequest("`before` must be the id of a change.")
    if not books.admin.keeps_projects:
        return {"changes": [], "has_older": False}
    found = books.admin.projects.latest_changes(
        params.get("project", ""), reader, CHANGES_PER_PAGE + 1, int(before) if before else None
    )
    shown = list(found.items())[:CHANGES_PER_PAGE]
    users = books.people.labels({each.user_id for _, each in shown if each.user_id})
    actors = books.people.actor_labels({each.actor for _, each in shown})
    changes = [
        {
            "id": number,
            "time": time_of(each.at),
            "action": _action(each),
            "user": users.get(each.user_id or 0),
            "by": actors[each.actor],
            "reason": each.reason,
        }
        for number, each in shown
    ]
    return {"changes": changes, "has_older": len(found) > len(shown)}


def _action(change: Change) -> str:
    """With the hours or the date that it concerns."""
    before, after = change.before or {}, change.after or {}
    old_amount, new_amount, credits, ends_at = (
        before.get("amount"),
        *map(after.get, ("amount", "credits", "ends_at")),
    )
    if isinstance(old_amount, int) and isinstance(new_amount, int) and old_amount != new_amount:
        return f"{change.action}: {'+' * (new_amount > old_amount)}{credit_hours(new_amount - old_amount)}"
    # An allowance's action has its terms already.
    if isinstance(credits, int) and "allowance" not in after:
        return f"{change.action}: {credit_hours(credits)}" + (
            f" a {after['every']}" if after.get("every") else ""
        )
    return f"{change.action} to {last_day(ends_at)}" if isinstance(ends_at, int) else change.action
