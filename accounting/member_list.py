"""A project's people with what each used, a page at a time. With either bank the use is from our totals."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, false, func, select, true, union

from accounting.tables import daily_use, members, users
from accounting.users import Place, User, read_place

# Ordering by use or by address reads everybody, so a longer list comes with its newest users first.
MOST_TO_SORT = 500

MemberOrder = Literal["use", "address", "newest", "managers"]


class MemberQuery(NamedTuple):
    project: str
    # Use counts from this day. Whoever has any is listed, member or not.
    first_day: int
    # A part of the address.
    search: str = ""
    order: MemberOrder | None = None
    offset: int = 0
    limit: int | None = None


@dataclass(frozen=True)
class ListedMember:
    user: User
    place: Place
    used: int


def list_members(
    connection: Connection, query: MemberQuery, *, has_members: bool = True
) -> tuple[list[ListedMember], MemberOrder]:
    """With the order that they have. A bank that keeps its own members has none in our table."""
    is_member = (members.c.project == query.project) & (true() if has_members else false())
    is_use = (daily_use.c.project == query.project) & (daily_use.c.day >= query.first_day)
    sources: list[Select[tuple[int]]] = [
        select(members.c.user_id).where(is_member),
        select(daily_use.c.user_id).where(is_use, daily_use.c.user_id > 0).distinct(),
    ]
    newest_first = [
        each.order_by(each.selected_columns[0].desc()).limit(MOST_TO_SORT + 1) for each in sources
    ]
    newest = sorted({id_ for each in newest_first for id_ in connection.scalars(each)}, reverse=True)
    is_short = len(newest) <= MOST_TO_SORT
    order = query.order or ("use" if is_short or query.search else "newest")
    end = query.offset + (query.limit or MOST_TO_SORT + 1)
    is_among_newest = order == "newest" and not query.search and end <= MOST_TO_SORT
    listed = newest if is_short else newest[:end] if is_among_newest else union(*sources)

    use = select(func.coalesce(func.sum(daily_use.c.credits), 0)).where(
        is_use, daily_use.c.user_id == users.c.id
    )
    used = use.scalar_subquery().label("used")
    address = func.coalesce(users.c.email, users.c.claimed_email, "")
    keys: dict[MemberOrder, list[ColumnElement[object]]] = {
        "use": [used.desc(), address],
        "address": [address],
        "newest": [],
        "managers": [func.coalesce(members.c.manager, false()).desc(), address],
    }
    statement = (
        select(users, members, used)
        .outerjoin_from(users, members, is_member & (members.c.user_id == users.c.id))
        .where(users.c.id.in_(listed))
        .order_by(*keys[order], users.c.id.desc())
        .offset(query.offset)
        .limit(query.limit)
    )
    if query.search:
        statement = statement.where(address.contains(query.search.lower(), autoescape=True))
    return [
        ListedMember(User(*row[: len(users.c)]), read_place(row) if row.project else Place(), int(row.used))
        for row in connection.execute(statement)
    ], order


def unconfirmed_addresses(connection: Connection, project: str) -> list[str]:
    """Of invitations to the project that an account took up only later. Such accounts are few."""
    claimant = users.alias()
    is_invited = select(members).filter_by(project=project, user_id=users.c.id).exists()
    query = (
        select(users.c.email)
        .join_from(claimant, users, users.c.email == claimant.c.claimed_email)
        .where(claimant.c.claimed_email > "", claimant.c.address_since > users.c.address_since)
        .where(users.c.galaxy_user_id.is_(None), is_invited)
    )
    return sorted(set(connection.scalars(query)))
