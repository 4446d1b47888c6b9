"""Credits entering, leaving and moving between accounts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace

from accounting.administration.authority import Edit, Subject, once
from accounting.allocations import ALWAYS, Part, Period, balance_of, in_spending_order, own_credits, spread
from accounting.bank import AccountBalance, Actor, InsufficientFunds, InvalidRequest
from accounting.ledger import Ledger
from accounting.ledger.accounts import AccountRef, resolve
from accounting.ledger.posting import (
    EntryKind,
    Posting,
    check_credits,
    lock_accounts,
    read_allocations,
)
from accounting.operations import claim
from accounting.units import describe_credits
from accounting.users import look_up


@dataclass(frozen=True)
class Receipt:
    """The account as an operation leaves it. For a transfer, the account that received."""

    account: AccountBalance
    # The key had been used for the same operation, so nothing changed.
    is_repeat: bool
    # The address of the account's owner was not known before.
    is_newcomer: bool = False
    # For a transfer, the name of the account that gave.
    source: str | None = None


class Treasury(Subject):
    """Deposits, withdrawals and transfers. With a `key`, each is done once however often it is repeated."""

    def deposit(
        self,
        account: AccountRef,
        credits: int,
        actor: Actor,
        period: Period = ALWAYS,
        *,
        credit_limit: int | None = None,
        key: str | None = None,
    ) -> Receipt:
        """Top up the allocation with these dates, or open one. A `credit_limit` replaces its limit."""
        check_credits(credits, least=1 if credit_limit is None else 0)
        check_credits(credit_limit or 0, least=0)
        with once(key) as key, self._editing(actor, "deposit hours", "gdeposit") as edit:
            account, is_newcomer = _receiver(edit, account)
            request = (EntryKind.DEPOSIT, account.account_name, credits, astuple(period), credit_limit)
            if is_new := claim(edit.connection, key, *request):
                account_id = resolve(edit.connection, account, create=True)
                with posting_by_hand(edit, EntryKind.DEPOSIT, [account_id], account) as posting:
                    if credits:
                        posting.add(
                            EntryKind.DEPOSIT, posting.allocation_for(account_id, period), amount=credits
                        )
                    if credit_limit is not None:
                        _replace_credit_limit(posting, account_id, period, credit_limit)
            return Receipt(_balance(edit, account), not is_new, is_newcomer)

    def set_credit_limit(
        self, account: AccountRef, credits: int, actor: Actor, period: Period = ALWAYS
    ) -> AccountBalance:
        """How far below zero holds may take the allocation with these dates."""
        check_credits(credits, least=0)
        with self._editing(actor, "set credit limits", "gchalloc -L") as edit:
            account, _ = _receiver(edit, account)
            account_id = resolve(edit.connection, account, create=True)
            with posting_by_hand(edit, EntryKind.CREDIT_LIMIT, [account_id], account) as posting:
                _replace_credit_limit(posting, account_id, period, credits)
            return _balance(edit, account)

    def withdraw(
        self,
        account: AccountRef,
        credits: int,
        actor: Actor,
        period: Period | None = None,
        *,
        key: str | None = None,
    ) -> Receipt:
        """From the current allocations, soonest end first, or from the one with the given dates."""
        check_credits(credits)
        with once(key) as key, self._editing(actor, "withdraw hours", "gwithdraw") as edit:
            account = _giver(edit, account)
            name = account.account_name
            if is_new := claim(
                edit.connection, key, EntryKind.WITHDRAWAL, name, credits, period and astuple(period)
            ):
                account_id = resolve(edit.connection, account)
                with posting_by_hand(edit, EntryKind.WITHDRAWAL, [account_id], account) as posting:
                    for allocation, share in take_credits(posting, account_id, name, credits, period):
                        posting.add(EntryKind.WITHDRAWAL, allocation, amount=-share)
            return Receipt(_balance(edit, account), not is_new)

    def transfer(
        self,
        source: AccountRef,
        target: AccountRef,
        credits: int,
        actor: Actor,
        period: Period | None = None,
        *,
        key: str | None = None,
    ) -> Receipt:
        """Taken like a withdrawal. The credits keep their dates."""
        check_credits(credits)
        with once(key) as key, self._editing(actor, "transfer hours", "gtransfer") as edit:
            source = _giver(edit, source)
            target, is_newcomer = _receiver(edit, target)
            names = (source.account_name, target.account_name)
            if names[0] == names[1]:
                raise InvalidRequest("A transfer needs two different accounts.")
            if is_new := claim(
                edit.connection, key, EntryKind.TRANSFER, names, credits, period and astuple(period)
            ):
                source_id = resolve(edit.connection, source)
                target_id = resolve(edit.connection, target, create=True)
                with posting_by_hand(
                    edit, EntryKind.TRANSFER, [source_id, target_id], AccountRef()
                ) as posting:
                    for allocation, share in take_credits(posting, source_id, names[0], credits, period):
                        received = posting.allocation_for(target_id, allocation.period)
                        posting.move(EntryKind.TRANSFER, allocation, received, share)
            return Receipt(_balance(edit, target), not is_new, is_newcomer, names[0])

    @contextmanager
    def _editing(self, actor: Actor, what: str, gold_tool: str) -> Iterator[Edit]:
        if isinstance(bank := self._authority.bank, Ledger):
            # The receipt must not count a hold whose date has passed.
            bank.expiry.release_due()
        with self._authority.editing(actor, what, gold_tool) as edit:
            yield edit


@contextmanager
def posting_by_hand(
    edit: Edit, kind: EntryKind, account_ids: list[int], about: AccountRef
) -> Iterator[Posting]:
    """Locks the accounts, writes the entries, and records each account's figures before and after."""
    lock_accounts(edit.connection, account_ids)
    posting = Posting(edit.connection, int(edit.now), account_ids, edit.actor, with_ended=True)
    posting.concerning(about.project, None if about.user is None else int(about.user))
    before = {account_id: _figures(posting, account_id) for account_id in account_ids}
    yield posting
    if posting.has_entries:
        posting.write()
        for account_id, figures in before.items():
            action = kind.value.replace("_", " ")
            edit.record(action, account_id=account_id, before=figures, after=_figures(posting, account_id))


def _figures(posting: Posting, account_id: int) -> dict[str, int]:
    """In credits. What starts later counts, and what has expired does not."""
    own = [each for each in posting.allocations.values() if each.account_id == account_id]
    return {
        "amount": sum(each.counted_amount(max(posting.now, each.starts_at)) for each in own),
        "credit_limit": sum(each.counted_limit(max(posting.now, each.starts_at)) for each in own),
    }


def _giver(edit: Edit, account: AccountRef) -> AccountRef:
    return account if account.user is None else replace(account, user=edit.known_id(account.user))


def _receiver(edit: Edit, account: AccountRef) -> tuple[AccountRef, bool]:
    """With its owner by number, and whether that is a new invitation."""
    if account.user is None:
        return account, False
    is_newcomer = look_up(edit.connection, account.user) is None
    return replace(account, user=edit.invited_id(account.user)), is_newcomer


def _balance(edit: Edit, account: AccountRef) -> AccountBalance:
    now, names = int(edit.now), {resolve(edit.connection, account): account.account_name}
    return balance_of(names, read_allocations(edit.connection, names, now), now).accounts[0]


def _replace_credit_limit(posting: Posting, account_id: int, period: Period, credits: int) -> None:
    first, *others = posting.allocations_on(account_id, period) or [
        posting.allocation_for(account_id, period)
    ]
    for allocation, limit in [(first, credits), *((other, 0) for other in others)]:
        if limit != allocation.credit_limit:
            posting.add(EntryKind.CREDIT_LIMIT, allocation, credit_limit=limit - allocation.credit_limit)


def take_credits(
    posting: Posting, account_id: int, name: str, credits: int, period: Period | None
) -> list[Part]:
    """Only credits that the account owns and has not promised: none held, owed or borrowed."""
    now = posting.now
    allocations = [each for each in posting.allocations.values() if each.account_id == account_id]
    balance = balance_of({account_id: name}, allocations, now)
    if period is None:
        sources = in_spending_order(allocations, now, frozenset())
    else:
        sources = [each for each in posting.allocations_on(account_id, period) if each.ends_at > now]
    not_started = all(each.starts_at > now for each in sources)
    room = None if not_started else {account_id: balance.amount - balance.reserved}
    parts = spread(credits, sources, [own_credits], room)
    found = sum(share for _, share in parts)
    if found < credits:
        where = f"Account {name}" if period is None else f"With those dates, account {name}"
        message = f"{where} has only {describe_credits(found)} that are neither held nor owed"
        raise InsufficientFunds(f"{message}, not {describe_credits(credits)}.", credits, balance)
    return parts
