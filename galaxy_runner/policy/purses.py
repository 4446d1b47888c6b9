"""Purses, from which holds are paid, and what a job that waits for one leaves to the others.

A job that cannot be paid yet lets smaller ones pass. Once only jobs admitted after its arrival are in its
way, it claims its turn, and later jobs get only what is unlikely to keep it waiting.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from accounting.bank import AccountBalance, Balance, CapBalance
from galaxy_runner.settings import HoldSettings


class Purse(NamedTuple):
    """Credits that a hold must fit into: the payer's accounts, their share of an open one, or their cap."""

    balance: Balance
    # Whose share or cap it is. The balance then has one account, with that as its amount.
    user_id: int | None = None
    cap: CapBalance | None = None

    @classmethod
    def of_cap(cls, cap: CapBalance) -> "Purse":
        """Its account has the cap's id, so that jobs line up at it as at any other."""
        account = AccountBalance(cap.id, "", max(cap.available_without_holds, 0), cap.held, credit_limit=0)
        return cls(Balance((account,)), cap.user_id, cap)

    @property
    def is_share(self) -> bool:
        return self.user_id is not None and self.cap is None

    @property
    def accounts(self) -> tuple[int, ...]:
        return (self.cap.id,) if self.cap else funded_accounts(self.balance)


class Claim(NamedTuple):
    """Credits that another job is owed first."""

    accounts: tuple[int, ...]
    # None if it takes all that comes free, as a running job does.
    price: int | None = None
    # What the jobs that were admitted after the claim hold.
    later_holds: int = 0
    # Those of its accounts that the job which asks cannot draw on.
    elsewhere: tuple[AccountBalance, ...] = ()
    # The holds from before the claim: the run time that each has left, and its credits. The longest is first.
    earlier_holds: Sequence[tuple[float, int]] = ()


def funded_accounts(balance: Balance) -> tuple[int, ...]:
    """The accounts at which a job lines up. An empty one that all share must not put them in one line."""
    return tuple(sorted(each.id for each in balance.accounts if each.amount + each.credit_limit > 0))


def is_cap(accounts: tuple[int, ...]) -> bool:
    """Whether they are those of a cap's purse."""
    return bool(accounts) and accounts[0] < 0


def purses_of(
    balance: Balance, user_id: int, held_by_user: Callable[[int], int], settings: HoldSettings
) -> list[Purse]:
    """Any cap and share come first, so that a job which waits for its user's own is in nobody else's way."""
    capped = [Purse.of_cap(balance.cap)] if balance.cap else []
    shared = {each.id: max(each.amount + each.credit_limit, 0) for each in balance.accounts if each.is_open}
    kept_for_others = int(sum(shared.values()) * (100 - settings.open_share_percent) / 100)
    if not kept_for_others:
        return [*capped, Purse(balance)]
    account_id = max(shared, key=lambda each: (shared[each], each))
    most = balance.available_without_holds - kept_for_others
    share = AccountBalance(account_id, "", most, held_by_user(account_id), credit_limit=0)
    return [*capped, Purse(Balance((share,)), user_id), Purse(balance)]


def most_held(purses: Iterable[Purse]) -> int:
    """The largest hold that the payer could have, if no job had any."""
    return min(purse.balance.available_without_holds for purse in purses)


def short_purse(price: int, purses: Iterable[Purse], room: Callable[[Purse], int]) -> Purse | None:
    """The first that cannot pay now. A hold of nothing fits into any share or cap."""
    binding = (purse for purse in purses if price or purse.user_id is None)
    return next((purse for purse in binding if price > purse.balance.available or price > room(purse)), None)


def may_claim(price: int, purse: Purse, later_holds: int, least_later_hold: float) -> bool:
    """The later holds are those taken since it arrived. Among jobs of one size, turns are enough."""
    return least_later_hold < price <= purse.balance.available + later_holds


def room_in(balance: Balance, claims: Iterable[Claim], seconds: int) -> int:
    """The largest hold for so long that leaves the claims their due. At each account the first counts."""
    room, unclaimed = balance.available, {each.id: each for each in balance.accounts}
    for claim in claims:
        claimed = Balance(tuple(unclaimed.pop(each) for each in claim.accounts if each in unclaimed))
        beside = _room_beside(claim, Balance(claimed.accounts + claim.elsewhere), seconds)
        room -= max(claimed.available - beside, 0)
    return max(room, 0)


def _room_beside(claim: Claim, balance: Balance, seconds: int) -> int:
    if claim.price is None:
        return 0
    if claim.price <= balance.available:
        return balance.available - claim.price
    # Later jobs get half of what comes free. They may hold so much that they alone would keep it waiting
    # only for as long as earlier holds do so anyway.
    half = (balance.available + claim.later_holds) // 2
    unneeded = max(balance.available_without_holds - claim.price, 0)
    outlasting = takewhile(lambda hold: hold[0] >= seconds, claim.earlier_holds)
    is_harmless = half <= unneeded or sum(credits for _, credits in outlasting) > unneeded
    return max((half if is_harmless else unneeded) - claim.later_holds, 0)
