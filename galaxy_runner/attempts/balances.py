"""The balances of all who wait, kept up to date in a few statements however many they are."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import islice

from accounting.bank import UNOPENED, AccountBalance, Balance, Bank, CapBalance, Payer
from galaxy_runner.attempts.site import Site

# Gold does not tell when a payer's accounts change, so these many are asked for anew in each round.
_PAYERS_ASKED_AGAIN = 3


def read_accounts(bank: Bank, account_ids: Iterable[int]) -> list[AccountBalance]:
    """Their figures, whoever may draw on them."""
    accounts = [AccountBalance(each, "", 0, 0, 0) for each in sorted(account_ids) if each]
    return bank.refreshed(accounts) if accounts else []


class KnownBalances:
    """It remembers which accounts each payer can draw on, so that only their figures need reading."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._access_mark: object = None
        # The one that was read longest ago is first.
        self._by_payer: dict[Payer, Balance] = {}
        self._accounts: dict[int, AccountBalance] = {}
        # By project and user.
        self.caps: dict[tuple[str, int | None], CapBalance] = {}

    def refresh(self, payers: Collection[Payer]) -> None:
        """Bring the figures of these payers up to date, and forget the others."""
        kept = {}
        if payers:
            mark = self._site.bank.access_mark()
            if mark == self._access_mark:
                known = ((payer, balance) for payer, balance in self._by_payer.items() if payer in payers)
                kept = dict(islice(known, _PAYERS_ASKED_AGAIN, None))
            self._access_mark = mark
        self._by_payer, self._accounts, self.caps = {}, {}, {}
        accounts = {each.id: each for balance in kept.values() for each in balance.accounts}
        if accounts:
            self._note(self._site.bank.refreshed(list(accounts.values())))
        if capped := [payer for payer, balance in kept.items() if balance.cap]:
            self.caps = {
                (each.project, each.user_id): cap for each, cap in self._site.bank.caps(capped).items()
            }
        self._by_payer = kept

    def of(self, payer: Payer) -> Balance:
        """As of this round. Raises Denied."""
        balance = self._by_payer.get(payer) or self.read(payer)
        # An account may be open to all in one project, and not in another.
        return Balance(
            tuple(
                replace(self._accounts.get(each.id, each), is_open=each.is_open) for each in balance.accounts
            ),
            cap=self.caps.get((payer.project, payer.user_id)),
        )

    def of_accounts(self, account_ids: Iterable[int]) -> Balance:
        """Those of them that are known."""
        return Balance(tuple(self._accounts[each] for each in account_ids if each in self._accounts))

    def read(self, payer: Payer) -> Balance:
        """As of now. Raises Denied."""
        self._by_payer.pop(payer, None)
        balance = self._by_payer[payer] = self._site.bank.balance(payer)
        self._note(balance.accounts)
        self.caps.pop((payer.project, payer.user_id), None)
        if balance.cap:
            self.caps[payer.project, payer.user_id] = balance.cap
        return balance

    def _note(self, accounts: Iterable[AccountBalance]) -> None:
        # An account that is not opened yet is another one for each payer.
        self._accounts.update((each.id, each) for each in accounts if each.id != UNOPENED)
