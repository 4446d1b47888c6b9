"""Credits entering, leaving and moving between accounts."""

from dataclasses import astuple

from sqlalchemy import Connection

from accounting.bank import Actor, InsufficientFunds, InvalidRequest, Payer
from accounting.database import Database
from accounting.ledger.accounts import AccountRef, open_personal_account, resolve
from accounting.ledger.funds import ALWAYS, Part, Period, balance_of, in_spending_order, own_credits, spread
from accounting.ledger.posting import Clock, Kind, Posting, check_credits, claim, lock_accounts
from accounting.ledger.projects import create_project
from accounting.ledger.sql import insert_if_absent
from accounting.names import personal_account_name, starter_key
from accounting.tables import operations
from accounting.units import describe_credits


class Treasury:
    """With a `key`, an operation is done once: it returns False, and changes nothing, when repeated."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock

    def deposit(
        self,
        account: AccountRef,
        credits: int,
        actor: Actor,
        period: Period = ALWAYS,
        *,
        credit_limit: int | None = None,
        key: str | None = None,
    ) -> bool:
        """Top up the allocation with these dates, or open one. A `credit_limit` replaces its limit."""
        check_credits(credits, least=1 if credit_limit is None else 0)
        check_credits(credit_limit or 0, least=0)
        with self._database.transaction() as connection:
            if not claim(
                connection, key, Kind.DEPOSIT, account.account_name, credits, astuple(period), credit_limit
            ):
                return False
            account_id = resolve(connection, account, create=True)
            posting = self._posting(connection, [account_id], account, actor)
            if credits:
                posting.add(Kind.DEPOSIT, posting.allocation_for(account_id, period), amount=credits)
            if credit_limit is not None:
                _replace_credit_limit(posting, account_id, period, credit_limit)
            posting.write()
            return True

    def set_credit_limit(
        self, account: AccountRef, credits: int, actor: Actor, period: Period = ALWAYS
    ) -> None:
        """How far below zero holds may take the allocation with these dates."""
        self.deposit(account, 0, actor, period, credit_limit=credits)

    def withdraw(
        self,
        account: AccountRef,
        credits: int,
        actor: Actor,
        period: Period | None = None,
        *,
        key: str | None = None,
    ) -> bool:
        """From the current allocations, soonest end first, or from the one with the given dates."""
        check_credits(credits)
        with self._database.transaction() as connection:
            if not claim(
                connection, key, Kind.WITHDRAWAL, account.account_name, credits, period and astuple(period)
            ):
                return False
            account_id = resolve(connection, account)
            posting = self._posting(connection, [account_id], account, actor)
            for allocation, share in take_credits(posting, account_id, account.account_name, credits, period):
                posting.add(Kind.WITHDRAWAL, allocation, amount=-share)
            posting.write()
            return True

    def transfer(
        self,
        source: AccountRef,
        target: AccountRef,
        credits: int,
        actor: Actor,
        period: Period | None = None,
        *,
        key: str | None = None,
    ) -> bool:
        """Taken like a withdrawal. The credits keep their dates."""
        check_credits(credits)
        names = (source.account_name, target.account_name)
        if names[0] == names[1]:
            raise InvalidRequest("A transfer needs two different accounts.")
        with self._database.transaction() as connection:
            if not claim(connection, key, Kind.TRANSFER, names, credits, period and astuple(period)):
                return False
            source_id, target_id = resolve(connection, source), resolve(connection, target, create=True)
            posting = self._posting(connection, [source_id, target_id], AccountRef(), actor)
            for allocation, share in take_credits(posting, source_id, source.account_name, credits, period):
                posting.move(
                    Kind.TRANSFER, allocation, posting.allocation_for(target_id, allocation.period), share
                )
            posting.write()
            return True

    def _posting(
        self, connection: Connection, account_ids: list[int], about: AccountRef, actor: Actor
    ) -> Posting:
        lock_accounts(connection, account_ids)
        posting = Posting(connection, int(self._clock()), account_ids, actor, with_ended=True)
        posting.concerning(about.project, about.user_id)
        return posting


def _replace_credit_limit(posting: Posting, account_id: int, period: Period, credits: int) -> None:
    first, *others = posting.allocations_on(account_id, period) or [
        posting.allocation_for(account_id, period)
    ]
    for allocation, limit in [(first, credits), *((other, 0) for other in others)]:
        if limit != allocation.credit_limit:
            posting.add(Kind.CREDIT_LIMIT, allocation, credit_limit=limit - allocation.credit_limit)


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


def claim_starter(connection: Connection, payer: Payer) -> int | None:
    """The account for the user's starter allowance, or None if another process has just granted it."""
    name = personal_account_name(payer.project, payer.user_id)
    if not insert_if_absent(connection, operations, key=starter_key(payer.user_id), request=name):
        return None
    create_project(connection, payer.project)
    return open_personal_account(connection, payer.project, payer.user_id)


def deposit_starter(connection: Connection, now: int, payer: Payer, account_id: int, credits: int) -> None:
    """The caller has claimed the allowance and locked the account."""
    posting = Posting(connection, now, [account_id], Actor("bursar", "starter allowance"))
    posting.concerning(payer.project, payer.user_id)
    posting.add(Kind.DEPOSIT, posting.allocation_for(account_id, ALWAYS), amount=credits)
    posting.write()
