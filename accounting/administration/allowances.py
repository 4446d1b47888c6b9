"""Making, changing and ending allowances: hours that renew, or go to each member."""

from contextlib import nullcontext
from dataclasses import astuple, dataclass, replace

from sqlalchemy import Connection, select

from accounting import operations
from accounting.administration.authority import Subject, invited_id, once
from accounting.allocations import ALWAYS, Period
from accounting.allowances import Allowance, Offer
from accounting.bank import Actor, BankError, InvalidRequest, NotFound
from accounting.changes import Edit, without_addresses
from accounting.ledger.accounts import AccountRef, check_project, resolve
from accounting.ledger.allowances import (
    add_allowance,
    find_allowance,
    is_open,
    read_allowances,
    read_ended_early,
    recorded_terms,
    schedule,
    set_terms,
    total_drawn,
)
from accounting.ledger.entitlement import write_draws
from accounting.ledger.extension import move_to_new_end
from accounting.ledger.posting import Posting, check_credits, lock_accounts
from accounting.periods import Every
from accounting.tables import ANYONE, accounts, projects
from accounting.users import look_up

_MOST_ID = 2**31 - 1


@dataclass(frozen=True)
class Described:
    """An allowance, and where it stands."""

    allowance: Allowance
    # None if it is for each member.
    account: str | None
    # For each member of a project that is open to all, and so for every user.
    is_for_everyone: bool
    # In this period: how many accounts it has entered, and with how much in all.
    recipients: int
    drawn_credits: int


@dataclass(frozen=True)
class Added:
    described: Described
    # It was there already, under the same key or with the same terms.
    is_repeat: bool
    # The address of the account's owner was not known before.
    is_newcomer: bool


class Allowances(Subject):
    def add(
        self,
        account: AccountRef,
        credits: int,
        actor: Actor,
        dates: Period = ALWAYS,
        *,
        every: Every | None = None,
        each_member: bool = False,
        key: str | None = None,
    ) -> Added:
        """The current period is given in full. A second renewal like an earlier one needs a `key`."""
        check_credits(credits)
        if not (every or each_member):
            raise InvalidRequest("An allowance renews, or is for each member. Anything else is a deposit.")
        if each_member and (account.project is None or account.user is not None):
            raise InvalidRequest("Hours for each member need a project, and neither a user nor an account.")
        # A renewal is known by its terms, so that it is safe to repeat without a key.
        keyed = nullcontext() if every and key is None else once(key)
        with keyed as key, self._authority.editing(actor, "deposit hours", "gdeposit") as edit:
            connection, now = edit.connection, int(edit.now)
            is_newcomer = account.user is not None and look_up(connection, account.user) is None
            if account.user is not None:
                account = replace(account, user=invited_id(edit, account.user))
            request = "allowance", account.account_name, credits, astuple(dates), every, each_member
            # Nobody can choose a key with a space.
            id_key = f"allowance {key}"
            if key is not None and not operations.claim(connection, key, *request):
                earlier, _ = _get(connection, int(operations.request_of(connection, id_key) or 0))
                return Added(_described(connection, earlier, now), True, False)
            wanted = planned(edit, account, credits, dates, every, each_member)
            twin = None if key else _twin(connection, wanted)
            if not (key or twin) and (ended := ended_twin(connection, wanted)):
                number, period = ended
                raise BankError(
                    f"Allowance {number} was ended, but the hours that it gave last until {period.days[1]}. "
                    "Give a --start after that day. To give this period's hours again, give a new --key."
                )
            allowance = twin or add(edit, wanted)
            if key:
                operations.note(connection, id_key, str(allowance.id))
            return Added(_described(connection, allowance, now), twin is not None, is_newcomer)

    def change(
        self, allowance_id: int, actor: Actor, *, credits: int | None = None, ends_at: int | None = None
    ) -> Described:
        with self._authority.editing(actor, "change allowances", "gchalloc") as edit:
            allowance, is_ended = _get(edit.connection, allowance_id)
            if is_ended:
                raise BankError(f"Allowance {allowance_id} was ended. `bursar deposit` makes a new one.")
            changed = change(edit, allowance, credits=credits, ends_at=ends_at)
            return _described(edit.connection, changed, int(edit.now))

    def end(self, allowance_id: int, actor: Actor) -> Described:
        """It gives nothing more. What has entered an account stays until its own end."""
        with self._authority.editing(actor, "end allowances", "gchalloc") as edit:
            allowance, is_ended = _get(edit.connection, allowance_id)
            if not is_ended:
                end(edit, allowance)
            return _described(edit.connection, allowance, int(edit.now))

    def all(self, project: str | None = None) -> list[Described]:
        """Those that still give anything."""
        with self._authority.reading("glsalloc") as connection:
            now, which = int(self._authority.clock()), {} if project is None else {"project": project}
            if project is not None:
                check_project(connection, project)
            return [_described(connection, each, now) for each in read_allowances(connection, now, **which)]


def planned(
    edit: Edit, account: AccountRef, credits: int, dates: Period, every: Every | None, each_member: bool
) -> Allowance:
    """Not stored yet. It opens a personal account."""
    if each_member:
        check_project(edit.connection, account.account_name)
    account_id = None if each_member else resolve(edit.connection, account, create=True)
    # A project's own accounts start with its name.
    owner = select(projects.c.name).filter_by(name=account.account_name.partition("/")[0])
    project = account.project or edit.connection.scalar(owner)
    return Allowance(None, project, account_id, credits, every, dates.starts_at, dates.ends_at, int(edit.now))


def add(edit: Edit, allowance: Allowance) -> Allowance:
    _check_end(edit, allowance)
    allowance = _signed(edit, allowance)
    allowance = replace(allowance, id=add_allowance(edit.connection, allowance))
    _give_current(edit, allowance)
    _record(edit, "added", None, allowance)
    return allowance


def change(
    edit: Edit, allowance: Allowance, *, credits: int | None = None, ends_at: int | None = None
) -> Allowance:
    """More hours count at once. Fewer take nothing back. What is left of this period follows a new end."""
    if credits is not None:
        check_credits(credits)
    new = replace(allowance, credits=credits or allowance.credits, ends_at=ends_at or allowance.ends_at)
    if new == allowance:
        return allowance
    _check_end(edit, new)
    new = _signed(edit, new)
    _catch_up(edit, allowance)
    terms = {name: getattr(new, name) for name in ("credits", "ends_at", "actor", "reason")}
    set_terms(edit.connection, new.id, **terms)
    move_to_new_end(edit, allowance, new)
    _give_current(edit, new)
    _record(edit, "changed", allowance, new)
    return new


def end(edit: Edit, allowance: Allowance) -> None:
    _catch_up(edit, allowance)
    set_terms(edit.connection, allowance.id, ended_at=int(edit.now), due_at=None)
    _record(edit, "ended", allowance, None)


def _get(connection: Connection, allowance_id: int) -> tuple[Allowance, bool]:
    if 0 < allowance_id <= _MOST_ID and (found := find_allowance(connection, allowance_id)):
        return found
    raise NotFound(f"There is no allowance {allowance_id}. `bursar allowance list` shows their numbers.")


def _twin(connection: Connection, wanted: Allowance) -> Allowance | None:
    """A script that runs twice must not double every month's hours for good."""
    # Nor may it start to fail on the day after the last.
    live_at = min(wanted.created_at, wanted.ends_at - 1)
    alike = [
        each
        for each in read_allowances(connection, live_at, **_whose(wanted))
        if each.every is wanted.every and each.dates.overlaps(wanted.dates)
    ]
    same = next(
        (each for each in alike if (each.credits, each.dates) == (wanted.credits, wanted.dates)), None
    )
    if alike and not same:
        raise BankError(
            f"Allowance {alike[0].id} already gives {alike[0].terms}. To alter it, use "
            f"`bursar allowance change {alike[0].id}`. To add a second one beside it, give a new --key."
        )
    return same


def ended_twin(connection: Connection, wanted: Allowance) -> tuple[int | None, Period] | None:
    """An ended renewal's number, and the period that it has given and `wanted` would give again."""
    for ended in read_ended_early(connection, wanted.created_at, **_whose(wanted)) if wanted.every else ():
        period = ended.period_at(wanted.created_at) if ended.every is wanted.every else None
        if period and period.overlaps(wanted.dates) and total_drawn(connection, ended, period)[0]:
            return ended.id, period
    return None


def _whose(allowance: Allowance) -> dict[str, object]:
    if allowance.account_id:
        return {"account_id": allowance.account_id}
    return {"account_id": None, "project": allowance.project}


def _check_end(edit: Edit, allowance: Allowance) -> None:
    if allowance.dates.ends_at <= edit.now:
        raise InvalidRequest(
            f"The end, {allowance.dates.days[1]}, has passed. An allowance gives nothing for the past."
        )


def _signed(edit: Edit, allowance: Allowance) -> Allowance:
    actor = without_addresses(edit.connection, edit.actor)
    return replace(allowance, actor=actor.name, reason=actor.reason)


def _posting(edit: Edit, account_id: int) -> Posting:
    lock_accounts(edit.connection, [account_id])
    return Posting(edit.connection, int(edit.now), [account_id], edit.actor, with_ended=True)


def _catch_up(edit: Edit, allowance: Allowance) -> None:
    """The periods so far are entered on the old terms, so that no past statement changes."""
    if allowance.account_id:
        _posting(edit, allowance.account_id)


def _give_current(edit: Edit, allowance: Allowance) -> None:
    """Members draw theirs when they next need them."""
    if allowance.account_id:
        posting = _posting(edit, allowance.account_id)
        if period := allowance.period_at(posting.now):
            _, had = total_drawn(edit.connection, allowance, period)
            write_draws(posting, allowance.account_id, ANYONE, [Offer(allowance, period.starts_at, had)])
        schedule(edit.connection, allowance, posting.now)


def _record(edit: Edit, verb: str, before: Allowance | None, after: Allowance | None) -> None:
    about = after or before
    assert about
    edit.record(
        f"allowance {about.id} {verb}: {about.terms}",
        recorded_terms(before) if before else None,
        recorded_terms(after) if after else None,
        project=about.project,
        account_id=about.account_id,
    )


def _described(connection: Connection, allowance: Allowance, now: int) -> Described:
    period, name = allowance.period_at(now), None
    if allowance.account_id:
        name = connection.scalar(select(accounts.c.name).filter_by(id=allowance.account_id))
    recipients, credits = total_drawn(connection, allowance, period) if period else (0, 0)
    if name and period:
        # An account has the current period's hours whether or not they are written yet.
        recipients, credits = 1, credits or allowance.credits
    is_for_everyone = name is None and is_open(connection, allowance.project or "")
    return Described(allowance, name, is_for_everyone, recipients, credits)
