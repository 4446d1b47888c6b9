"""The rows of allowances, and of what each recipient has had of them.

An account's draws are written only under that account's lock, which is why nobody gets a period twice.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import fields, replace
from datetime import date
from typing import Any, NamedTuple

from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Connection,
    Row,
    Select,
    Subquery,
    Text,
    bindparam,
    case,
    cast,
    exists,
    func,
    literal,
    literal_column,
    select,
    text,
)

from accounting.allocations import FOREVER, Allocation, Period
from accounting.allowances import Allowance, Draw, Offer
from accounting.changes import Values, read_changes
from accounting.database import insert_row
from accounting.ledger.entries import Draft, EntryKind
from accounting.periods import Every
from accounting.tables import (
    ANY_PROJECT,
    ANYONE,
    accounts,
    allocations,
    allowances,
    changes,
    draws,
    grants,
    journal,
    members,
    users,
)

# Each allowance of an account, with the moment from which it has yet to be entered.
Due = list[tuple[Allowance, int]]

# For folding into a statement that every job sends anyway.
HAS_ALLOWANCES = exists(select(allowances.c.id))

_TERMS = [allowances.c[field.name] for field in fields(Allowance)]
_NOW: BindParameter[int] = bindparam("now")
_IDS: BindParameter[Any] = bindparam("ids", expanding=True, literal_execute=True)
_LIVE = select(*_TERMS).where(allowances.c.ended_at.is_(None), allowances.c.ends_at > _NOW)
_LIVE_OF_ACCOUNTS = _LIVE.where(allowances.c.account_id.in_(_IDS))
_ADD_DRAW = text(
    f"""INSERT INTO {draws.name} (allowance_id, user_id, starts_at, credits, forfeited_credits)
    VALUES (:allowance_id, :user_id, :starts_at, :credits, :forfeited_credits)
    ON CONFLICT (allowance_id, user_id, starts_at) DO UPDATE SET
        credits = {draws.name}.credits + excluded.credits,
        forfeited_credits = {draws.name}.forfeited_credits + excluded.forfeited_credits"""
)


def gives_to_members(project: ColumnElement[str]) -> ColumnElement[bool]:
    """As HAS_ALLOWANCES, for hours for each member. Only then does a job need a statement for them."""
    return exists().where(allowances.c.project == project, allowances.c.account_id.is_(None))


def _shared_rule(
    project: ColumnElement[str], user_id: ColumnElement[int] | int, allowed: bool
) -> ColumnElement[bool]:
    """On the project's own account. A pool that is open to all in every project makes nobody a member."""
    rule, shared = grants.alias(), accounts.alias()
    return (
        exists()
        .where(
            rule.c.project.in_([project, ANY_PROJECT]), rule.c.user_id == user_id, rule.c.allowed == allowed
        )
        .where(shared.c.name == project, rule.c.account_id == shared.c.id)
        .correlate_except(rule, shared)
    )


def _counts_as_member(user_id: ColumnElement[int]) -> ColumnElement[bool]:
    is_listed = exists().where(members.c.project == allowances.c.project, members.c.user_id == user_id)
    is_open_to_them = _shared_rule(allowances.c.project, ANYONE, True) & ~_shared_rule(
        allowances.c.project, user_id, False
    )
    return is_listed.correlate_except(members) | is_open_to_them


def _offers(project: ColumnElement[str], user_id: ColumnElement[int]) -> Select[Any]:
    return _offers_if_member(project, user_id).where(_counts_as_member(user_id))


def _offers_if_member(project: ColumnElement[str], user_id: ColumnElement[int]) -> Select[Any]:
    own = draws.alias()
    last = select(own).where(own.c.allowance_id == allowances.c.id, own.c.user_id == user_id)
    last = last.where(own.c.starts_at <= _NOW).order_by(own.c.starts_at.desc()).limit(1).correlate_except(own)
    return (
        _LIVE.add_columns(
            last.with_only_columns(own.c.starts_at).scalar_subquery(),
            last.with_only_columns(own.c.credits + own.c.forfeited_credits).scalar_subquery(),
        )
        .where(allowances.c.project == project, allowances.c.account_id.is_(None))
        .order_by(allowances.c.id)
    )


_OFFERS_TO_PAYER = _offers(bindparam("project"), bindparam("user_id"))
_OFFERS_IF_MEMBER = _offers_if_member(bindparam("project"), bindparam("user_id"))
_OFFERS_TO_USERS = (
    _offers(bindparam("project"), users.c.id).add_columns(users.c.id).join(users, users.c.id.in_(_IDS))
)
_OFFERS_TO_OWNERS = (
    # As an expression, or PostgreSQL would look for the accounts among all those of the project.
    _offers(grants.c.project + "", grants.c.user_id)
    .add_columns(grants.c.account_id, grants.c.user_id)
    .where(
        grants.c.account_id.in_(_IDS),
        grants.c.allowed,
        accounts.c.id == grants.c.account_id,
        accounts.c.name == grants.c.project + "/user-" + cast(grants.c.user_id, Text),
    )
)


def _allowance(row: Row[Any]) -> Allowance:
    id_, project, account_id, credits, every, *others = row[: len(_TERMS)]
    return Allowance(id_, project, account_id, credits, every and Every(every), *others)


def _offer(row: Row[Any]) -> Offer:
    return Offer(_allowance(row), row[len(_TERMS)], row[len(_TERMS) + 1] or 0)


def read_allowances(connection: Connection, now: int, **which: object) -> list[Allowance]:
    """Those that still give anything, by any of their fields."""
    rows = connection.execute(_LIVE.filter_by(**which).order_by(allowances.c.id), {"now": now})
    return [_allowance(row) for row in rows]


def read_former_allowances(connection: Connection, now: int, project: str) -> list[Allowance]:
    """Those that give nothing any more, each with every set of terms that it has had."""
    is_over = allowances.c.ended_at.is_not(None) | (allowances.c.ends_at <= now)
    return [terms for terms, _, _ in past_terms(connection, (allowances.c.project == project) & is_over)]


def read_ended_early(connection: Connection, now: int, **which: object) -> list[Allowance]:
    """Those that were ended by hand, and would otherwise still give."""
    query = select(*_TERMS).where(allowances.c.ended_at.is_not(None), allowances.c.ends_at > now)
    return [_allowance(row) for row in connection.execute(query.filter_by(**which))]


def allowances_of_accounts(connection: Connection, now: int, account_ids: Collection[int]) -> list[Allowance]:
    rows = connection.execute(_LIVE_OF_ACCOUNTS, {"now": now, "ids": list(account_ids)})
    return [_allowance(row) for row in rows]


def find_allowance(connection: Connection, allowance_id: int) -> tuple[Allowance, bool] | None:
    """With whether it was ended by hand."""
    row = connection.execute(select(*_TERMS, allowances.c.ended_at).filter_by(id=allowance_id)).first()
    return None if row is None else (_allowance(row), row.ended_at is not None)


def is_open(connection: Connection, project: str) -> bool:
    """Whether hours for each member go to every user."""
    return bool(connection.scalar(select(_shared_rule(literal(project), ANYONE, True))))


def has_free_tier(connection: Connection, project: str) -> bool:
    """Whether it is open to all, and has or has had hours for each member."""
    name = literal(project)
    return bool(connection.scalar(select(gives_to_members(name) & _shared_rule(name, ANYONE, True))))


def offers_to(connection: Connection, now: int, project: str, user_id: int) -> list[Offer]:
    rows = connection.execute(_OFFERS_TO_PAYER, {"now": now, "project": project, "user_id": user_id})
    return [_offer(row) for row in rows]


def offers_to_draw_on(connection: Connection, now: int, project: str, user_id: int) -> list[Offer]:
    """As `offers_to`, unless none is due. Most jobs find that, and are spared the question of membership."""
    rows = connection.execute(_OFFERS_IF_MEMBER, {"now": now, "project": project, "user_id": user_id})
    offers = [_offer(row) for row in rows]
    is_due = any(offer.credits_due(now) for offer in offers)
    return offers_to(connection, now, project, user_id) if is_due else offers


def undrawn_by_user(
    connection: Connection, now: int, project: str, user_ids: Collection[int]
) -> dict[int, int]:
    found: dict[int, int] = defaultdict(int)
    for row in connection.execute(_OFFERS_TO_USERS, {"now": now, "project": project, "ids": list(user_ids)}):
        found[row[-1]] += _offer(row).credits_due(now)
    return dict(found)


def offers_by_payer(connection: Connection, now: int, payers: Subquery) -> dict[tuple[str, int], list[Offer]]:
    """For each `project` and `user_id` that the query gives."""
    query = _offers(payers.c.project, payers.c.user_id).add_columns(payers.c.project, payers.c.user_id)
    found = defaultdict(list)
    for row in connection.execute(query, {"now": now}):
        found[row[-2], row[-1]].append(_offer(row))
    return found


def offers_by_account(
    connection: Connection, now: int, account_ids: Collection[int]
) -> dict[tuple[int, int], list[Offer]]:
    """For those that are personal, by the ids of the account and its owner."""
    found = defaultdict(list)
    for row in connection.execute(_OFFERS_TO_OWNERS, {"now": now, "ids": list(account_ids)}):
        found[row[-2], row[-1]].append(_offer(row))
    return found


def due_renewals(connection: Connection, now: int, which: ColumnElement[bool]) -> Due:
    """Of the accounts that meet a condition."""
    query = select(*_TERMS, allowances.c.due_at).join(accounts).where(which, allowances.c.due_at <= now)
    return [(_allowance(row), row.due_at) for row in connection.execute(query)]


def drafts_by_account(stored: Iterable[Allocation], now: int) -> defaultdict[int, Draft]:
    drafts: defaultdict[int, Draft] = defaultdict(lambda: Draft([], now))
    for allocation in stored:
        drafts[allocation.account_id].allocations[allocation.id] = allocation
    return drafts


def drafted_renewals(stored: Iterable[Allocation], due: Due, now: int) -> list[Draft]:
    """Each account as it will stand once they are written. The allocations given are changed."""
    drafts, due_by_account = drafts_by_account(stored, now), defaultdict(list)
    for allowance, due_at in due:
        due_by_account[allowance.account_id or 0].append((allowance, due_at))
    for account_id, own in due_by_account.items():
        drafts[account_id].renew(own)
    return list(drafts.values())


def with_renewals(stored: Iterable[Allocation], due: Due, now: int) -> Iterable[Allocation]:
    if not due:
        return stored
    return [each for draft in drafted_renewals(stored, due, now) for each in draft.allocations.values()]


def add_allowance(connection: Connection, allowance: Allowance) -> int:
    """It is not due until `schedule` says so."""
    values = vars(allowance) | {"every": allowance.every and allowance.every.value}
    del values["id"]
    return insert_row(connection, allowances, **values)


def set_terms(connection: Connection, allowance_id: int | None, **values: object) -> None:
    connection.execute(allowances.update().filter_by(id=allowance_id).values(values))


def schedule(connection: Connection, allowance: Allowance, now: int) -> None:
    """For an account's allowance that has been entered up to now.

    A clock that was ahead may have entered later periods already.
    """
    last = select(func.max(draws.c.starts_at)).filter_by(allowance_id=allowance.id, user_id=ANYONE)
    coming = next(allowance.periods_after(max(now, connection.scalar(last) or 0)), None)
    set_terms(connection, allowance.id, due_at=coming.starts_at if coming else None)


def note_draws(
    connection: Connection, user_id: int, made: Iterable[Draw], *, forfeited: bool = False
) -> None:
    """The user is ANYONE for an account's own allowance."""
    rows = [
        {
            "allowance_id": draw.allowance.id,
            "user_id": user_id,
            "starts_at": draw.starts_at,
            "credits": 0 if forfeited else draw.credits,
            "forfeited_credits": draw.credits if forfeited else 0,
        }
        for draw in made
    ]
    if rows:
        connection.execute(_ADD_DRAW, rows)


def total_drawn(
    connection: Connection, allowance: Allowance, period: Period, user_id: int | None = None
) -> tuple[int, int]:
    """How many have drawn on that period, and how much in all."""
    query = select(func.count(), func.sum(draws.c.credits)).select_from(draws).where(draws.c.credits > 0)
    if user_id is not None:
        query = query.where(draws.c.user_id == user_id)
    count, credits = connection.execute(
        query.filter_by(allowance_id=allowance.id, starts_at=period.starts_at)
    ).one()
    return count, int(credits or 0)


class Entered(NamedTuple):
    """An allocation into which an allowance has put credits."""

    account_id: int
    allocation_id: int
    credits: int
    # From deposits and other allowances with the same dates.
    other_credits: int


def entered_for(
    connection: Connection, allowance: Allowance, period: Period, account_id: int | None = None
) -> list[Entered]:
    """Wherever it has put any with these dates."""
    own = func.sum(case((journal.c.allowance_id == allowance.id, journal.c.amount), else_=0))
    kinds = [kind.value for kind in (EntryKind.DEPOSIT, EntryKind.RENEWAL, EntryKind.TRANSFER)]
    query = (
        select(allocations.c.account_id, allocations.c.id, own, func.sum(journal.c.amount))
        .join_from(allocations, journal)
        .where(allocations.c.starts_at == period.starts_at, allocations.c.ends_at == period.ends_at)
        .where(journal.c.amount != literal_column("0"), journal.c.kind.in_(kinds))
        .group_by(allocations.c.account_id, allocations.c.id)
        .having(own > 0)
        .order_by(allocations.c.account_id)
    )
    if account_id := account_id or allowance.account_id:
        query = query.where(allocations.c.account_id == account_id)
    return [
        Entered(account, allocation, int(credits), max(int(total - credits), 0))
        for account, allocation, credits, total in connection.execute(query)
    ]


def recorded_terms(allowance: Allowance) -> Values:
    """Those that can change."""
    last = allowance.dates.days[1]
    return {"allowance": allowance.id, "credits": allowance.credits, "end": last and last.isoformat()}


def past_terms(connection: Connection, which: ColumnElement[bool]) -> list[tuple[Allowance, int, int]]:
    """Each set of terms that these allowances have had, with since and until when."""
    by_id: dict[object, Allowance] = {
        row.id: _allowance(row) for row in connection.execute(select(*_TERMS).where(which))
    }
    projects = select(allowances.c.project).where(which)
    in_projects = changes.c.project.in_(projects) | changes.c.project.is_(None)
    history = (
        read_changes(connection, in_projects & changes.c.action.startswith("allowance ")) if by_id else []
    )
    found, replaced_at = [], dict.fromkeys(by_id, FOREVER)
    for change in reversed(history):
        values: Any = change.after or change.before
        if (allowance := by_id.get(values["allowance"])) is None:
            continue
        if change.after:
            ends_at = Period.of_days(None, values["end"] and date.fromisoformat(values["end"])).ends_at
            terms = {"credits": values["credits"], "actor": change.actor, "reason": change.reason}
            found.append((replace(allowance, ends_at=ends_at, **terms), change.at, replaced_at[allowance.id]))
        replaced_at[allowance.id] = change.at
    return found[::-1]


def offered_to(user_id: int) -> ColumnElement[bool]:
    """For the allowances of the projects in which the user counts as a member."""
    return _counts_as_member(literal(user_id))


def latest_draws(connection: Connection, user_id: int) -> dict[int, Offer]:
    """For each allowance that the user has had anything of, by its id."""
    had = draws.c.credits + draws.c.forfeited_credits
    query = select(*_TERMS, draws.c.starts_at, had).join(draws).where(draws.c.user_id == user_id)
    return {row[0]: _offer(row) for row in connection.execute(query.order_by(draws.c.starts_at))}
