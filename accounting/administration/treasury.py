"""Credits entering, leaving and moving between accounts."""

from dataclasses import astuple, dataclass, replace

from accounting.administration.authority import Subject, invited_id, known_id, once
from accounting.allocations import ALWAYS, Part, Period, balance_of, in_spending_order, own_credits, spread
from accounting.bank import AccountBalance, Actor, InsufficientFunds, InvalidRequest, Payer
from accounting.changes import Edit
from accounting.ledger import Ledger
from accounting.ledger.accounts import AccountRef, check_project, is_closed_to_owner, resolve
from accounting.ledger.entitlement import Entitlement, draw_for_owner, read_with_undrawn
from accounting.ledger.posting import EntryKind, Posting, check_credits, lock_accounts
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


@dataclass(frozen=True)
class Movement:
    """Credits on their way. With no source they enter the books, and with no target they leave them."""

    kind: EntryKind
    source: AccountRef | None
    target: AccountRef | None
    credits: int
    period: Period | None
    credit_limit: int | None = None

    @property
    def accounts(self) -> list[AccountRef]:
        return [account for account in (self.source, self.target) if account]

    @property
    def request(self) -> list[object]:
        """What a key is stored with, and so must not change."""
        names = [account.account_name for account in self.accounts]
        dates = astuple(self.period) if self.period else None
        values: list[object] = [self.kind, names if len(names) > 1 else names[0], self.credits, dates]
        return values if self.source else [*values, self.credit_limit]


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
        movement = Movement(EntryKind.DEPOSIT, None, account, credits, period, credit_limit)
        with once(key) as key:
            return self._enter(movement, key, actor, "deposit hours", "gdeposit")

    def set_credit_limit(
        self, account: AccountRef, credits: int, actor: Actor, period: Period = ALWAYS
    ) -> AccountBalance:
        """How far below zero holds may take the allocation with these dates."""
        check_credits(credits, least=0)
        movement = Movement(EntryKind.CREDIT_LIMIT, None, account, 0, period, credits)
        return self._enter(movement, None, actor, "set credit limits", "gchalloc -L").account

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
        movement = Movement(EntryKind.WITHDRAWAL, account, None, credits, period)
        with once(key) as key:
            return self._enter(movement, key, actor, "withdraw hours", "gwithdraw")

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
        movement = Movement(EntryKind.TRANSFER, source, target, credits, period)
        with once(key) as key:
            return self._enter(movement, key, actor, "transfer hours", "gtransfer")

    def _enter(self, movement: Movement, key: str | None, actor: Actor, what: str, gold_tool: str) -> Receipt:
        if isinstance(bank := self._authority.bank, Ledger):
            # The receipt must not count a hold whose date has passed.
            bank.expiry.release_due()
        # Whoever waits for a busy account while it is their turn keeps every newcomer's job waiting too.
        names_somebody = any(account.user is not None for account in movement.accounts)
        with self._authority.editing(actor, what, gold_tool, takes_turn=names_somebody) as edit:
            source, target, is_newcomer = movement.source, movement.target, False
            if source and source.user is not None:
                source = replace(source, user=known_id(edit, source.user))
            if target and target.user is not None:
                is_newcomer = look_up(edit.connection, target.user) is None
                target = replace(target, user=invited_id(edit, target.user))
            if source and target and source.account_name == target.account_name:
                raise InvalidRequest("A transfer needs two different accounts.")
            movement = replace(movement, source=source, target=target)
            if is_new := key is None or claim(edit.connection, key, *movement.request):
                post(edit, movement)
            giver = source.account_name if source and target else None
            return Receipt(_balance(edit, movement.accounts[-1]), not is_new, is_newcomer, giver)


def post(edit: Edit, movement: Movement) -> None:
    """Locks the accounts, writes the entries, and records each account's figures before and after."""
    kind, source, target, credits = movement.kind, movement.source, movement.target, movement.credits
    is_opening = target is not None and is_closed_to_owner(edit.connection, target)
    if source and source.project and source.user is not None:
        _open_for_allowances(edit, source.project, int(source.user))
    account_ids = [resolve(edit.connection, each, create=each is target) for each in movement.accounts]
    lock_accounts(edit.connection, account_ids)
    posting = Posting(edit.connection, int(edit.now), account_ids, edit.actor, with_ended=True)
    if source:
        draw_for_owner(posting, account_ids[0])
    if kind is not EntryKind.TRANSFER:
        [about] = movement.accounts
        posting.concerning(about.project, None if about.user is None else int(about.user))
    before = {account_id: _figures(posting, account_id) for account_id in account_ids}
    if source:
        for allocation, share in _take(
            posting, account_ids[0], source.account_name, credits, movement.period
        ):
            if target:
                posting.move(
                    kind, allocation, posting.allocation_for(account_ids[1], allocation.period), share
                )
            else:
                posting.add(kind, allocation, amount=-share)
    else:
        period = movement.period or ALWAYS
        if credits:
            posting.add(kind, posting.allocation_for(account_ids[0], period), amount=credits)
        if movement.credit_limit is not None:
            _replace_credit_limit(posting, account_ids[0], period, movement.credit_limit)
    if posting.entries or is_opening:
        posting.write()
        for account_id, figures in before.items():
            action = kind.value.replace("_", " ")
            edit.record(action, figures, _figures(posting, account_id), account_id=account_id)


def _open_for_allowances(edit: Edit, project: str, user_id: int) -> None:
    """A member's hours can be taken before they have drawn any."""
    check_project(edit.connection, project)
    payer = Payer(user_id, project, machine="")
    Entitlement.of(edit.connection, int(edit.now), payer, gives_to_members=True, to_draw=True)


def _figures(posting: Posting, account_id: int) -> dict[str, int]:
    """In credits. What starts later counts, and what has expired does not."""
    own = posting.allocations_of(account_id)
    return {
        "amount": sum(each.counted_amount(max(posting.now, each.starts_at)) for each in own),
        "credit_limit": sum(each.counted_limit(max(posting.now, each.starts_at)) for each in own),
    }


def _balance(edit: Edit, account: AccountRef) -> AccountBalance:
    now, names = int(edit.now), {resolve(edit.connection, account): account.account_name}
    return balance_of(names, read_with_undrawn(edit.connection, names, now), now).accounts[0]


def _replace_credit_limit(posting: Posting, account_id: int, period: Period, credits: int) -> None:
    first, *others = posting.allocations_on(account_id, period) or [
        posting.allocation_for(account_id, period)
    ]
    for allocation, limit in [(first, credits), *((other, 0) for other in others)]:
        if limit != allocation.credit_limit:
            posting.add(EntryKind.CREDIT_LIMIT, allocation, credit_limit=limit - allocation.credit_limit)


def _take(posting: Posting, account_id: int, name: str, credits: int, period: Period | None) -> list[Part]:
    """Only credits that the account owns and has not promised: none held, owed or borrowed."""
    now = posting.now
    allocations = posting.allocations_of(account_id)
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
