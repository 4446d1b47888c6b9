"""Warnings of low or ending hours: who is due one, and how just one handler comes to send each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from pydantic import TypeAdapter
from sqlalchemy import select, tuple_

from accounting.bank import Balance, Payer, cap_id
from accounting.daily_use import day_of, projects_used, spenders_since, use_by_day, uses_by_day
from accounting.database import in_batches, insert_absent, insert_if_absent
from accounting.reports import Holding
from galaxy_runner.attempts import turns
from galaxy_runner.attempts.attempt import Billing
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.store import in_states
from galaxy_runner.attempts.tables import attempts, warnings
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.thresholds import FIRST_SIGHT_DAYS, Notice, WarningState, at_first_sight, due
from galaxy_runner.portal.user_view import NotYours, ProjectBalance, UserView

_TASK = "warnings"
_RECENT_DAYS = 90
# Three values each and a fourth to find them by, within SQLite's limit.
_STATES_PER_STATEMENT = 240
_STATE = TypeAdapter(WarningState)

# The credits that running jobs have used and not yet paid, by the accounts and the cap that they draw on.
RunningCosts = Mapping[tuple[int, ...], int]


def take_turn(site: Site, now: float) -> bool:
    """True for one handler in each interval."""
    return turns.take_if_due(site.books.database, _TASK, now, site.config.warnings.check_seconds)


def running_costs(site: Site, seconds_by_job: Mapping[int, float]) -> RunningCosts:
    """From how long Galaxy's jobs have been running. That may count a suspension, so the hold bounds it."""
    costs: Counter[tuple[int, ...]] = Counter()
    for each in site.store.find(in_states(State.SUBMITTED), attempts.c.billing == Billing.CHARGED.value):
        seconds = seconds_by_job.get(each.galaxy_job_id or 0, 0)
        used = round(each.price * min(seconds / max(each.held_run.seconds, 1), 1))
        costs[each.accounts] += used
        costs[(cap_id(each.project, each.payer.user_id),)] += used
    return costs


def _unused_given(running: RunningCosts) -> Callable[[Balance], int]:
    """Of a hold, only what its job has yet to use counts as left."""
    by_account = defaultdict(list)
    for accounts in filter(None, running):
        # The newest is the likeliest to be personal, which keeps these lists short.
        by_account[max(accounts)].append(accounts)

    def unused(balance: Balance) -> int:
        own = {account.id for account in balance.accounts}
        used = sum(running[each] for id_ in own for each in by_account.get(id_, ()) if own.issuperset(each))
        return balance.available_without_holds - min(used, balance.reserved)

    return unused


def whom_to_warn(site: Site, now: int, running: RunningCosts) -> tuple[set[int], set[str]]:
    """Galaxy's ids of those for whom `warn` may have something, and the addresses of those who have none yet.

    A project that is open to all has no members to warn but those who have spent in it.
    """
    books, reports, machine = site.books, site.bank.reports, site.config.bank.machine
    first_day = day_of(now) - _RECENT_DAYS
    holdings = reports.holdings(first_day, machine)
    if holdings is None:
        spenders = books.database.rows(spenders_since(first_day))
        user_ids, addresses = {user_id for _, user_id in spenders}, reports.addresses_to_warn()
    else:
        user_ids, addresses = _with_news(site, holdings, now, running), set()
    users = books.people.by_id(user_ids).values()
    addresses |= {each.email for each in users if each.email and each.galaxy_user_id is None}
    return {each.galaxy_user_id for each in users if each.galaxy_user_id is not None}, addresses


def _with_news(site: Site, holdings: Mapping[Payer, Holding], now: int, running: RunningCosts) -> set[int]:
    """Everybody is judged in memory. The states of those who are due nothing are brought up to date here."""
    settings, unused, refunded = (
        site.config.warnings,
        _unused_given(running),
        cache(site.bank.reports.refunded_since),
    )
    with site.books.database.reading() as connection:
        stored = {(row.project, row.user_id): row.state for row in connection.execute(select(warnings))}
        unseen = {
            payer: _whose(payer, each)
            for payer, each in holdings.items()
            if (payer.project, payer.user_id) not in stored
        }
        uses = uses_by_day(connection, set(unseen.values()), day_of(now) - FIRST_SIGHT_DAYS)
    with_news, changes = set(), []
    for payer, holding in holdings.items():
        text = stored.get((payer.project, payer.user_id))
        before = (
            _STATE.validate_json(text) if text else at_first_sight(holding, uses.get(unseen[payer], {}), now)
        )
        came_back = partial(refunded, tuple(each.id for each in holding.balance.accounts), before.left_at)
        new, notices = due(payer.project, holding, unused, before, came_back, settings, now)
        # Until somebody has been warned, it does not matter what they had left at the last check.
        compared = new if new.percent is not None else replace(new, left=before.left, left_at=before.left_at)
        if notices:
            with_news.add(payer.user_id)
        elif not text or compared != before:
            changes.append((payer, text, _STATE.dump_json(new).decode()))
    for batch in in_batches(changes, _STATES_PER_STATEMENT):
        _swap_states(site, batch)
    return with_news


def _whose(payer: Payer, holding: Holding) -> tuple[str, int | None]:
    return payer.project, payer.user_id if holding.is_personal else None


def _swap_states(site: Site, changes: Sequence[tuple[Payer, str | None, str]]) -> None:
    """Each is a payer's old state and the new. One that another handler has changed meanwhile stays."""
    old = [(payer.user_id, payer.project, text) for payer, text, _ in changes if text]
    new = [{"user_id": payer.user_id, "project": payer.project, "state": text} for payer, _, text in changes]
    is_old = warnings.c.user_id.in_([each[0] for each in old]) & tuple_(*warnings.c).in_(old)
    with site.books.database.transaction() as connection:
        if old:
            connection.execute(warnings.delete().where(is_old))
        insert_absent(connection, warnings, new)


def warn(site: Site, viewer: Viewer, send: Callable[[Notice], None], now: int, running: RunningCosts) -> None:
    if viewer.email is None:
        return
    # A manager may never run a job, which is what binds everyone else.
    user_id = site.books.people.identify(viewer.account).id
    user_view = UserView(site, viewer)
    for project in _projects_of_concern(user_view, user_id, now):
        with suppress(NotYours):
            _warn_of(user_view, user_view.balance_in(project), user_id, send, now, running)


def _projects_of_concern(user_view: UserView, user_id: int, now: int) -> list[str]:
    """Being free to use an open project is no reason to hear of it."""
    among = None if user_view.has_more_projects else list(user_view.payers)
    with user_view.books.database.reading() as connection:
        used = projects_used(connection, user_id, among, day_of(now) - _RECENT_DAYS)
    return sorted(used | user_view.reports.projects_to_warn_of(user_id))


def _warn_of(
    user_view: UserView,
    own: ProjectBalance,
    user_id: int,
    send: Callable[[Notice], None],
    now: int,
    running: RunningCosts,
) -> None:
    project, balance, database = own.payer.project, own.balance, user_view.books.database
    row = {"user_id": user_id, "project": project}
    account_ids = [account.id for account in balance.accounts]
    allocations = user_view.reports.allocations(account_ids, now)
    holding = Holding(balance, [*allocations, *balance.undrawn], user_view.is_personal(balance, allocations))
    with database.reading() as connection:
        stored: str | None = connection.scalar(select(warnings.c.state).filter_by(**row))
        use = {} if stored else use_by_day(connection, *_whose(own.payer, holding))
    before = _STATE.validate_json(stored) if stored else at_first_sight(holding, use, now)
    came_back = partial(user_view.reports.refunded_since, account_ids, before.left_at)
    unused = _unused_given(running)
    new, notices = due(project, holding, unused, before, came_back, user_view.config.warnings, now)
    state = _STATE.dump_json(new).decode()

    def swap(old: str | None, text: str) -> bool:
        with database.transaction() as connection:
            if old is None:
                return insert_if_absent(connection, warnings, **row, state=text)
            return bool(
                connection.execute(warnings.update().filter_by(**row, state=old).values(state=text)).rowcount
            )

    # Noted first, so that two handlers never both send; taken back if Galaxy fails, to be tried again.
    if state != stored and swap(stored, state):
        try:
            for notice in notices:
                send(notice)
        except Exception:
            swap(state, _STATE.dump_json(before).decode())
            raise
