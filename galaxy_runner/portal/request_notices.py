"""Who is told of a request, and in which words: those who decide it when it is made, and then the asker."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from accounting.requests import Request, RequestKind, RequestState
from accounting.units import SECONDS_PER_DAY
from galaxy_runner.books import Books
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.request_wording import summary

# A site that turns notifications on should not get all that went before.
_NEWS_SECONDS = 30 * SECONDS_PER_DAY

# Galaxy's users who have these ids or addresses.
FindViewers = Callable[[Collection[int], Collection[str]], list[Viewer]]


class News(NamedTuple):
    """One notification to several people. Its subject and time tell it from any other."""

    subject: str
    message: str
    at: int


def news_of(request: Request, books: Books) -> list[News]:
    """All that there has been to tell, the latest last, in the words that the books have now."""
    news = [News(*_asked(request, books.people.get(request.user_id).label), request.asked_at)]
    if request.state in (RequestState.APPROVED, RequestState.DECLINED):
        news.append(News(*_decided(request), request.decided_at or 0))
    return news


def whom_to_tell(
    request: Request, books: Books, find: FindViewers, admin_addresses: Collection[str], now: float
) -> list[int]:
    """Galaxy's ids of those whom the latest news is for."""
    asker, at = books.people.get(request.user_id), request.decided_at or request.asked_at
    if asker.erased or request.state is RequestState.WITHDRAWN or at < now - _NEWS_SECONDS:
        return []
    if request.state is RequestState.OPEN:
        viewers = _managers(books, request, find) if request.kind is RequestKind.JOIN else []
        viewers = viewers or [each for each in find((), admin_addresses) if each.is_admin]
    else:
        viewers = [each for each in find([asker.galaxy_user_id or 0], ()) if asker.is_tied_to(each.account)]
    return [each.galaxy_user_id for each in viewers]


def _managers(books: Books, request: Request, find: FindViewers) -> list[Viewer]:
    """Meeting them drops whoever has left the managers' group, or only shows a manager's address."""
    project = request.asked.project
    listed = books.people.managers_of(project)
    ids = [each.galaxy_user_id for each in listed if each.galaxy_user_id]
    viewers = find(ids, [each.email for each in listed if each.email and not each.galaxy_user_id])
    met = [(viewer, books.people.identify(viewer.account).id) for viewer in viewers]
    managers = {each.id for each in books.people.managers_of(project) if each.active} - {request.user_id}
    return [viewer for viewer, user_id in met if user_id in managers]


def _asked(request: Request, asker: str) -> tuple[str, str]:
    return (
        f"Request {request.id}: {summary(request.kind, request.asked)}",
        f"{_literal(asker)} asks for {summary(request.kind, request.asked, '`')}.\n\n"
        f"Their reason: {_literal(request.reason or 'erased')}\n\n"
        "Approve or decline it under Compute hours, the hourglass at the top of Galaxy.",
    )


def _decided(request: Request) -> tuple[str, str]:
    lines = [f"You asked for {summary(request.kind, request.asked, '`')}. That was {request.state.value}."]
    if request.granted and request.granted != request.asked:
        lines.append(f"What was granted differs: {summary(request.kind, request.granted, '`')}.")
    if request.answer:
        lines.append(f"The answer: {_literal(request.answer)}")
    return f"Request {request.id} for {request.asked.project} was {request.state.value}", "\n\n".join(lines)


def _literal(line: str) -> str:
    """Galaxy renders Markdown. In a code span no link, image or tag takes effect."""
    text = line.replace("`", "'")
    return f"` {text} `"
