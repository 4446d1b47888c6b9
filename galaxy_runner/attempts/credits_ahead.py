"""The credits that other jobs hold, or are owed before the one that is being assessed."""

import math
import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, cached_property, partial
from itertools import accumulate
from typing import NamedTuple

from accounting.bank import UNOPENED, Bank, Payer
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.balances import read_accounts
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.store import AttemptStore, OpenHold
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.attempts.waits import awaited_by, credits_names, is_claimant, member_name
from galaxy_runner.policy.purses import Claim, Purse, room_in

# An account or a cap, and the user whose part of it is meant, if not the whole.
_Source = tuple[int, int | None]


class CreditsAhead:
    """As one job finds them, by a few questions whose cost does not grow with the line.

    A newcomer has all that wait ahead of it. At the head of the line, only running jobs are.
    """

    def __init__(self, store: AttemptStore, bank: Bank, own_key: str = "", at_head: bool = False) -> None:
        self._store = store
        self._read_accounts = cache(partial(read_accounts, bank))
        self._held_before = cache(self._find_held_before)
        self._at_head = at_head
        # The attempt that asks is not in its own way.
        self.own_key = own_key

    def held_by(self, user_id: int, account_id: int) -> int:
        return self.held_since(0, (account_id,), user_id)

    def held_since(self, moment: float, accounts: tuple[int, ...], user_id: int | None) -> int:
        """By the jobs that can draw on the accounts, of one user or of all, and were admitted since."""
        conditions = [attempts.c.user_id == user_id] if user_id is not None else []
        conditions += (
            [~(attempts.c.admitted_at < moment) | attempts.c.admitted_at.is_(None)] if moment else []
        )
        return held_on(accounts, self._store.open_holds(attempts.c.key != self.own_key, *conditions))

    def room_in(self, purse: Purse, seconds: int, payer: Payer) -> int:
        own = [member_name(payer.project, payer.user_id)] if purse.user_id is None else []
        names = credits_names((each.id for each in purse.balance.accounts), purse.user_id)
        if not (self._at_head or self._store.waits.is_awaited(names + own)):
            return room_in(purse.balance, [], seconds)
        found = self._claimants(credits_names(purse.accounts, purse.user_id) + own)
        claimants = [each for each in found if each.key != self.own_key]
        if any(name in awaited_by(each) for name in own for each in claimants):
            return 0
        claimants.sort(key=_precedence)
        claims = [*self._payable(purse), *(self._claim(each, purse) for each in claimants)]
        return room_in(purse.balance, claims, seconds)

    def forget_holds(self) -> None:
        """Call it on learning that another handler has taken one."""

    def _claimants(self, names: list[str]) -> Iterable[Attempt]:
        found = self._store.find(is_claimant(names)) if names else []
        return [each for each in found if each.short_since or not self._at_head]

    def _claim(self, claimant: Attempt, purse: Purse) -> Claim:
        if claimant.state is not State.WAITING:
            return Claim(claimant.short_accounts + claimant.short_cap)
        accounts = claimant.awaited_accounts
        later_holds = self.held_since(claimant.claimed_at or 0, accounts, purse.user_id)
        elsewhere = self._read_accounts(frozenset(accounts) - {each.id for each in purse.balance.accounts})
        earlier = self._held_before(claimant.claimed_at or 0, accounts, purse.user_id)
        return Claim(accounts, claimant.price, later_holds, tuple(elsewhere), earlier)

    def _find_held_before(
        self, moment: float, accounts: tuple[int, ...], user_id: int | None
    ) -> list[tuple[float, int]]:
        now, wanted = time.time(), set(accounts)
        earlier = [
            (_admitted_at(each) + each.held_seconds - now, each.price)
            for each in self._open_holds
            if _admitted_at(each) < moment
            and user_id in (None, each.user_id)
            and not wanted.isdisjoint(each.accounts_and_cap)
        ]
        return sorted(earlier, reverse=True)

    @cached_property
    def _open_holds(self) -> list[OpenHold]:
        return self._store.open_holds()

    def _payable(self, purse: Purse) -> list[Claim]:
        """Credits that a waiting job can have are its handler's to share out, in its next round."""
        accounts = [each for each in purse.balance.accounts if each.id and each.available > 0]
        if self._at_head or not accounts:
            return []
        names = credits_names((each.id for each in accounts), purse.user_id)
        prices = zip(accounts, self._store.waits.least_prices(names, self.own_key), strict=True)
        return [Claim((each.id,)) for each, price in prices if price is not None and price <= each.available]


class CreditsOfTheLine(CreditsAhead):
    """As a walk along the line finds them. It reads the store once, and then follows what it is told."""

    def __init__(self, store: AttemptStore, bank: Bank) -> None:
        super().__init__(store, bank, at_head=True)
        # Set aside for other handlers' jobs that are about to hold them.
        self._earmarks: Counter[_Source] = Counter()
        self._newly_held: Counter[_Source] = Counter()
        # Only those that were asked for, as a few jobs may wait beside thousands of holds.
        self._holds: dict[_Source, _Holds] = {}

    def held_since(self, moment: float, accounts: tuple[int, ...], user_id: int | None) -> int:
        def held(source: _Source) -> int:
            return self._holds_on(source).since(moment)[0] + self._newly_held[source] + self._earmarks[source]

        # Most jobs on a personal account can draw on the shared one too, so to add up would count them twice.
        return max(map(held, _sources(accounts, user_id)), default=0)

    def least_since(self, moment: float, purse: Purse) -> float:
        """The smallest of the holds taken since then."""
        sources = _sources(purse.accounts, purse.user_id)
        return min((self._holds_on(each).since(moment)[1] for each in sources), default=math.inf)

    def room_in(self, purse: Purse, seconds: int, payer: Payer) -> int:
        # A share has counted them as held.
        sources = [] if purse.is_share else _sources(purse.accounts, purse.user_id)
        earmarks = [self._earmarks[each] for each in sources]
        return max(super().room_in(purse, seconds, payer) - max(earmarks, default=0), 0)

    def note_held(self, attempt: Attempt) -> None:
        self._read_accounts.cache_clear()
        if "_open_holds" in vars(self):
            sources = _sources(OpenHold.of(attempt).accounts_and_cap, None, attempt.user_id)
            self._newly_held.update(dict.fromkeys(sources, attempt.price))
        if attempt.claimed_at:
            vars(self).pop("_first_claimants", None)

    def earmark(self, price: int, accounts: tuple[int, ...], user_id: int | None) -> None:
        self._earmarks.update(dict.fromkeys(_sources(accounts, None, user_id), price))

    def forget_holds(self) -> None:
        for name in ("_open_holds", "_holds_by_user", "_holds_by_account"):
            vars(self).pop(name, None)
        self._holds.clear()
        self._newly_held.clear()

    def _claimants(self, names: list[str]) -> Iterable[Attempt]:
        return [self._first_claimants[name] for name in names if name in self._first_claimants]

    @cached_property
    def _first_claimants(self) -> dict[str, Attempt]:
        last_first = sorted(self._store.find(is_claimant()), key=_precedence, reverse=True)
        return {name: claimant for claimant in last_first for name in awaited_by(claimant)}

    def _holds_on(self, source: _Source) -> "_Holds":
        if source not in self._holds:
            account, user_id = source
            near = self._holds_by_account[account] if user_id is None else self._holds_by_user[user_id]
            self._holds[source] = _Holds.of(each for each in near if account in each.accounts_and_cap)
        return self._holds[source]

    @cached_property
    def _holds_by_user(self) -> dict[int, list[OpenHold]]:
        found = defaultdict(list)
        for hold in self._open_holds:
            found[hold.user_id].append(hold)
        return found

    @cached_property
    def _holds_by_account(self) -> dict[int, list[OpenHold]]:
        found = defaultdict(list)
        for hold in self._open_holds:
            for account in hold.accounts_and_cap:
                found[account].append(hold)
        return found


class _Holds(NamedTuple):
    """The holds on some credits, newest first, with the sum and the least of each number of them."""

    ages: list[float]
    totals: list[int]
    least: list[float]

    @staticmethod
    def of(holds: Iterable[OpenHold]) -> "_Holds":
        newest_first = sorted(holds, key=_admitted_at, reverse=True)
        prices = [each.price for each in newest_first]
        return _Holds(
            [-_admitted_at(each) for each in newest_first],
            list(accumulate(prices, initial=0)),
            list(accumulate(prices, min, initial=math.inf)),
        )

    def since(self, moment: float) -> tuple[int, float]:
        count = bisect_right(self.ages, -moment)
        return self.totals[count], self.least[count]


def held_on(accounts: Iterable[int], holds: Iterable[OpenHold]) -> int:
    wanted = set(accounts)
    return sum(hold.price for hold in holds if not wanted.isdisjoint(hold.accounts_and_cap))


def _sources(accounts: tuple[int, ...], *user_ids: int | None) -> list[_Source]:
    return [(account, user_id) for user_id in user_ids for account in accounts if account != UNOPENED]


def _admitted_at(hold: OpenHold) -> float:
    return hold.admitted_at or math.inf


def _precedence(claimant: Attempt) -> tuple[float, str]:
    return (claimant.claimed_at or 0) if claimant.state is State.WAITING else 0, claimant.key
