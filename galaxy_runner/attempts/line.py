"""The line of waiting attempts, which all handlers share.

Users take turns, and a job that cannot be paid yet lets smaller ones pass until it claims its turn. Each
handler holds only for its own attempts, and leaves room for those of other handlers that are ahead.
A round sorts out in memory which attempts could move. Only for those does it assess, or look at the others.
"""

import logging
import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial

from accounting.bank import Balance, BankError, Denied, Payer
from galaxy_runner.attempts.admission import Admission
from galaxy_runner.attempts.attempt import Attempt, Outcome
from galaxy_runner.attempts.balances import KnownBalances
from galaxy_runner.attempts.credits_ahead import CreditsAhead, CreditsOfTheLine
from galaxy_runner.attempts.settlement import settle
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import State, Transition
from galaxy_runner.attempts.store import PartitionIsFull, Superseded
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.attempts.waits import Queued
from galaxy_runner.policy.holds import Hold, Timing, first_hold
from galaxy_runner.policy.purses import Purse, is_cap, may_claim, most_held, purses_of, short_purse

log = logging.getLogger(__name__)

# Another handler's job that has not taken the room left for it by then is kept back by something unseen.
_RIGHT_OF_WAY_ROUNDS = 12

_Waiter = Attempt | Queued
# A purse's accounts, and whose share or cap it is.
_PurseId = tuple[tuple[int, ...], int | None]


class Line:
    """One handler's way into the line."""

    def __init__(self, site: Site, handler: str) -> None:
        self._site = site
        self._handler = handler
        self._lock = threading.Lock()
        self._balances = KnownBalances(site)
        # What the last round found.
        self._last_config = site.config
        self._last_choices: object = None
        self._last_purses: dict[_PurseId, Purse] = {}
        self._rounds_given_way: Counter[Hashable] = Counter()

    def join(self, attempt: Attempt) -> Attempt:
        """Hold for a newcomer at once, unless others are owed the same things first."""
        with self._lock:
            return self._alone(attempt, at_head=self._inherit_turn(attempt)).consider(attempt, is_new=True)

    def advance(self, own_waiting: list[Attempt]) -> Iterator[Attempt]:
        """Let go whatever can. Yields those of the handler's attempts that were considered."""
        with self._lock:
            self._balances.refresh({each.payer for each in own_waiting if each.awaited_accounts})
            walk = _Walk(self._site, self._handler, self._balances, own_waiting)
            config, choices = self._site.config, walk.admission.partitions_on_offer()
            # An edit may change any price. It, or a partition that has come up, may open a way round a cap.
            outdated = {
                each.key
                for each in own_waiting
                if (each.awaited_accounts and config is not self._last_config)
                or (each.awaited_partitions and choices != self._last_choices)
            }
            yield from walk.admit(outdated, self._rounds_given_way)
            yield from walk.set_aside_at_caps()
            yield from walk.update_first_in_line(self._last_purses)
            yield from walk.claim_turns()
            self._last_config, self._last_choices = config, choices
            self._last_purses, self._rounds_given_way = walk.short_purses, walk.rounds_given_way

    def redirect(self, attempt: Attempt) -> Attempt:
        """Choose a partition again for a held attempt that could not be sent at once."""
        is_stale = time.time() - (attempt.admitted_at or 0) >= self._site.settings.snapshot_seconds
        if not (attempt.state is State.HELD and attempt.partitions and is_stale):
            return attempt
        with self._lock, suppress(PartitionIsFull, BankError):
            return self._alone(attempt, at_head=True).redirect(attempt)
        return attempt

    def _alone(self, attempt: Attempt, at_head: bool) -> Admission:
        credits = CreditsAhead(self._site.store, self._site.bank, attempt.key, at_head)
        return Admission(self._site, self._balances, credits, at_head)

    def _inherit_turn(self, attempt: Attempt) -> bool:
        """A job that the portal sent elsewhere after its admission keeps its turn. True if this is one."""
        if attempt.number == 1:
            return False
        store = self._site.store
        earlier = store.find(attempts.c.job_key == attempt.job_key, attempts.c.number == attempt.number - 1)
        if not earlier or earlier[0].outcome is not Outcome.HANDED_BACK or earlier[0].admitted_at is None:
            return False
        if earlier[0].state is State.ENDED:
            with suppress(Superseded):
                settle(store, self._site.bank, earlier[0])  # Its hold would be in the way.
        return True


class _Walk:
    """One round's pass along the line."""

    def __init__(self, site: Site, handler: str, balances: KnownBalances, own: list[Attempt]) -> None:
        self._site, self._handler, self._balances = site, handler, balances
        self._settings = site.config.holds
        self._own = {each.key: each for each in own}
        self._credits = CreditsOfTheLine(site.store, site.bank)
        self.admission = Admission(site, balances, self._credits, at_head=True)
        self._ahead = self.admission.ahead
        self._shortages: dict[Hashable, tuple[Purse, int] | None] = {}
        self._served_at: dict[tuple[int | None, str], float] = {}
        self.short_purses: dict[_PurseId, Purse] = {}
        self.rounds_given_way: Counter[Hashable] = Counter()

    def admit(self, outdated: set[str], rounds_given_way: Counter[Hashable]) -> Iterator[Attempt]:
        movable = []
        for attempt in self._own.values():
            with _isolated(attempt):
                if attempt.key in outdated or not self._is_kept_back(attempt):
                    movable.append(attempt)
        if not movable:
            return
        others: list[_Waiter] = []
        for each in self._line:
            if each.handler != self._handler and not self._is_kept_back(each):
                first_job = each.handler, each.user_id, each.created_at
                self.rounds_given_way[first_job] = rounds = rounds_given_way[first_job] + 1
                others += [each] * min(each.jobs, len(movable)) if rounds <= _RIGHT_OF_WAY_ROUNDS else []
        to_come = len(movable)
        for waiter in self._in_turn([*movable, *others]):
            if isinstance(waiter, Queued):
                self._leave_room_for(waiter)
                continue
            with _isolated(waiter):
                if waiter.key in outdated or not self._is_kept_back(waiter):
                    yield self._consider(waiter)
            if not (to_come := to_come - 1):
                break

    def set_aside_at_caps(self) -> Iterator[Attempt]:
        """Jobs whose user has reached their cap since they lined up must not stay in the others' way."""
        caps = self._balances.caps
        for attempt in list(self._own.values()) if caps else ():
            is_in_the_way = attempt.awaited_accounts and not attempt.awaits_share
            if is_in_the_way and (attempt.project, attempt.user_id) in caps:
                with _isolated(attempt):
                    if (shortage := self._shortage(attempt)) and shortage[0].cap:
                        yield self._consider(attempt)

    def update_first_in_line(self, last_purses: dict[_PurseId, Purse]) -> Iterator[Attempt]:
        """Assess again the first job at each purse with new figures, and any that has changed purse."""
        for attempt in self._first_of_each_user():
            with _isolated(attempt):
                if (shortage := self._shortage(attempt)) is None:
                    continue
                purse = shortage[0]
                purse_id = purse.accounts, purse.user_id
                is_news = purse_id not in self.short_purses and last_purses.get(purse_id, purse) != purse
                self.short_purses.setdefault(purse_id, purse)
                if is_news or purse_id != _awaited_purse(attempt):
                    yield self._consider(attempt)

    def claim_turns(self) -> Iterator[Attempt]:
        """A handler has one claim at a time on each purse, so that the claims of all take turns."""
        claimed = {_awaited_purse(each) for each in self._own.values() if each.claimed_at}
        entitled = []
        for attempt in self._first_of_each_user():
            with _isolated(attempt):
                if _awaited_purse(attempt) not in claimed and (shortage := self._shortage(attempt)):
                    purse, price = shortage
                    since = self._credits.held_since(attempt.created_at, purse.accounts, purse.user_id)
                    if may_claim(price, purse, since, self._credits.least_since(attempt.created_at, purse)):
                        entitled.append(attempt)
        for each in self._in_turn(entitled) if len(entitled) > 1 else entitled:
            assert isinstance(each, Attempt)
            if _awaited_purse(each) not in claimed:
                claimed.add(_awaited_purse(each))
                with _isolated(each):
                    yield self._site.store.move(each, Transition.CLAIM_TURN, claimed_at=time.time())

    def _consider(self, attempt: Attempt) -> Attempt:
        self._shortages.clear()
        self._own.pop(attempt.key)
        after = self.admission.consider(attempt)
        if after.state is State.WAITING:
            self._own[after.key] = after
        elif after.state is State.HELD:
            self._credits.note_held(after)
            self._served_at[after.user_id, after.project] = time.time()
        return after

    def _is_kept_back(self, waiter: _Waiter) -> bool:
        """Whether it would wait on, which spares a query for each job in a long line."""
        if isinstance(waiter, Attempt) and (waiter.state is State.HOLDING or not waiter.message):
            return False
        if self._ahead.is_full_for(waiter.runner):
            return True
        if waiter.awaited_accounts:
            return self._shortage(waiter) is not None
        return self._ahead.fill_its_partitions(waiter)

    def _leave_room_for(self, other: Queued) -> None:
        if self._is_kept_back(other):
            return
        if other.awaited_accounts:
            self._credits.earmark(other.price, other.awaited_accounts, other.user_id)
            self._shortages.clear()
        self._ahead.leave_place_for(other)

    def _shortage(self, waiter: _Waiter) -> tuple[Purse, int] | None:
        """The purse that cannot pay it now, and its price. None if it can go, or is to be refused."""
        alike: Hashable = waiter
        if isinstance(waiter, Attempt):
            hold = waiter.tool, waiter.seconds, waiter.sure_seconds, waiter.most_price, waiter.price
            alike = waiter.user_id, waiter.project, waiter.machine, hold, waiter.claimed_at and waiter.key
        if alike not in self._shortages:
            self._shortages[alike] = self._find_shortage(waiter)
        return self._shortages[alike]

    def _find_shortage(self, waiter: _Waiter) -> tuple[Purse, int] | None:
        if isinstance(waiter, Queued):
            self._credits.own_key = waiter.claimant_key or ""
            # A cap is known if its user has jobs waiting here too. If not, no room is left for one at it.
            cap = self._balances.caps.get((waiter.project, waiter.user_id))
            purses = self._purses(
                waiter, replace(self._balances.of_accounts(waiter.awaited_accounts), cap=cap)
            )
            if cap and is_cap(waiter.awaited_accounts):
                purses = [Purse.of_cap(cap)]
            hold = Hold(waiter.held_seconds, waiter.price)
        else:
            self._credits.own_key = waiter.key
            try:
                purses = self._purses(waiter, self._balances.of(waiter.payer))
            except Denied:
                return None
            hold = self._hold_now(waiter, most_held(purses))
            if hold.price > most_held(purses):
                return None
        payer = Payer(waiter.user_id or 0, waiter.project, machine="")
        purse = short_purse(hold.price, purses, lambda each: self._credits.room_in(each, hold.seconds, payer))
        return (purse, hold.price) if purse else None

    def _purses(self, waiter: _Waiter, balance: Balance) -> list[Purse]:
        assert waiter.user_id is not None
        return purses_of(
            balance, waiter.user_id, partial(self._credits.held_by, waiter.user_id), self._settings
        )

    def _hold_now(self, attempt: Attempt, most_credits: int) -> Hold:
        """Without asking the bank. Its tool may have run since, and its project may have less."""
        if not attempt.is_stoppable:
            return Hold(attempt.held_seconds, attempt.price)

        def price_of(seconds: int) -> int:
            is_known = seconds == attempt.held_seconds
            return attempt.price if is_known else round(attempt.most_price * seconds / attempt.seconds)

        run_times = self._site.past_runs.run_times(attempt.tool, fresh_seconds=math.inf)
        timing = Timing(attempt.seconds, attempt.sure_seconds, run_times)
        return first_hold(timing, self._settings, price_of, most_credits)

    def _first_of_each_user(self) -> list[Attempt]:
        """Of those that wait for credits: each user's first in each project, and those with a claim."""
        firsts: dict[Hashable, Attempt] = {}
        for each in sorted(self._own.values(), key=lambda each: each.created_at):
            if each.awaited_accounts and each.state is State.WAITING:
                firsts.setdefault(each.key if each.claimed_at else (each.user_id, each.project), each)
        return list(firsts.values())

    def _in_turn(self, waiting: Iterable[_Waiter]) -> list[_Waiter]:
        """Everyone's first job, then everyone's second; whoever was served or arrived earliest leads."""
        served_at = {(each.user_id, each.project): each.last_admitted_at for each in self._line}
        served_at |= self._served_at
        queues: dict[tuple[int | None, str, bool], list[_Waiter]] = defaultdict(list)
        for waiter in sorted(waiting, key=lambda each: each.created_at):
            # Jobs at a cap must not push their user's other jobs back.
            queues[waiter.user_id, waiter.project, bool(waiter.awaited_partitions)].append(waiter)
        ranked = []
        for (user_id, project, _), queue in queues.items():
            turn = max(served_at.get((user_id, project), 0), queue[0].created_at)
            ranked += [((position, turn), waiter) for position, waiter in enumerate(queue)]
        return [waiter for _, waiter in sorted(ranked, key=lambda pair: pair[0])]

    @cached_property
    def _line(self) -> list[Queued]:
        return self._site.store.waits.queues(self._handler)


def _awaited_purse(attempt: Attempt) -> _PurseId:
    return attempt.awaited_accounts, attempt.user_id if attempt.awaits_share else None


@contextmanager
def _isolated(attempt: Attempt) -> Iterator[None]:
    try:
        yield
    except Superseded:
        pass
    except (BankError, LookupError, TypeError, ValueError):
        log.exception("(%s) Could not be admitted; the line goes on without it", attempt.key)
