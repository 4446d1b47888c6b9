"""The Bank interface on our own tables."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from accounting import refusals
from accounting.allocations import balance_of, credit_line, in_spending_order, own_credits, spread
from accounting.allowances import next_renewal
from accounting.bank import (
    AccountBalance,
    Actor,
    Balance,
    Booking,
    BookingState,
    CapBalance,
    Denied,
    InvalidRequest,
    Payer,
    Run,
    dump_runs,
    load_runs,
)
from accounting.changes import Edit, change_mark
from accounting.daily_use import day_of
from accounting.database import Database, in_batches, in_pages, insert_if_absent
from accounting.growth import grown
from accounting.ledger.access import Access, Reach, Standing, not_a_member
from accounting.ledger.accounts import check_name
from accounting.ledger.allowances import allowances_of_accounts
from accounting.ledger.audit import Audit, audit
from accounting.ledger.bookings import (
    Expiry,
    as_booking,
    checked_price,
    find_row,
    get_row,
    load_rates,
    lock_with_membership,
)
from accounting.ledger.caps import lock_cap, read_cap_balances
from accounting.ledger.entitlement import Entitlement, read_with_undrawn
from accounting.ledger.headroom import Headroom
from accounting.ledger.posting import (
    Clock,
    EntryKind,
    Posting,
    check_credits,
    read_allocations,
)
from accounting.ledger.reports import LedgerReports
from accounting.ledger.settlement import Settlement
from accounting.ledger.spending import with_earlier_correction
from accounting.names import is_key
from accounting.operations import check_key, claim
from accounting.settings import BankSettings, Rates
from accounting.tables import IS_HELD, bookings, journal
from accounting.users import NEWCOMER_ID, GalaxyAccount

_UPDATE = bookings.update().where(bookings.c.key == bindparam("booking_key"))
_BY_KEYS = select(bookings).where(bookings.c.key.in_(bindparam("keys", expanding=True)))
_HELD = select(bookings).where(IS_HELD)


class Ledger:
    has_own_users = False
    dates_refunds = True

    def __init__(
        self,
        database: Database,
        rates: Rates | None = None,
        settings: BankSettings | None = None,
        *,
        default_project: str | None = None,
        anonymous_project: str | None = None,
        clock: Clock = time.time,
    ) -> None:
        settings = settings or BankSettings()
        self.machine = settings.machine
        self._database = database
        self._rates = rates or Rates()
        self._rates_text = self._rates.model_dump_json()
        self._clock = clock
        self._access = Access(default_project, anonymous_project, settings.starter_credits)
        self.expiry = Expiry(database, clock, self.release)
        self.reports = LedgerReports(database, clock, self._access, self.expiry, self.machine)

    def quote(self, run: Run, payer: Payer | None = None) -> int:
        return checked_price(self._rates, [run])

    def membership(self, user_id: int, machine: str | None = None) -> list[str]:
        names = []
        with self._database.reading() as connection:
            for project in self._access.projects_of(connection, user_id):
                try:
                    self._admitted(
                        connection, int(self._clock()), Payer(user_id, project, machine or self.machine)
                    )
                except Denied:
                    continue
                names.append(project)
        return names

    def balance(self, payer: Payer) -> Balance:
        self.expiry.release_due()
        with self._database.reading() as connection:
            now = int(self._clock())
            standing, reach, entitlement = self._admitted(connection, now, payer)
            stored = read_allocations(connection, reach.names, now)
            balance = entitlement.shown_in(now, reach.names, stored, reach.open_to_all)
            if standing.has_allowances:
                feeding = (*allowances_of_accounts(connection, now, reach.names), *entitlement.allowances)
                balance = replace(balance, allowances=feeding, renews_at=next_renewal(feeding, now))
            if standing.is_capped:
                balance = replace(balance, cap=read_cap_balances(connection, [payer], now)[payer])
            return balance

    def caps(self, payers: Collection[Payer]) -> dict[Payer, CapBalance]:
        self.expiry.release_due()
        with self._database.reading() as connection:
            return read_cap_balances(connection, payers, int(self._clock()))

    def refreshed(self, accounts: Collection[AccountBalance]) -> list[AccountBalance]:
        self.expiry.release_due()
        names = {account.id: account.name for account in accounts}
        with self._database.reading() as connection:
            now = int(self._clock())
            return balance_of(names, read_with_undrawn(connection, names, now), now).figures_of(accounts)

    def access_mark(self) -> object:
        return change_mark(self._database), day_of(self._clock())

    def hold(self, key: str, payer: Payer, run: Run, actor: Actor | None = None) -> Booking:
        check_key(key)
        if payer.user_id == NEWCOMER_ID:
            raise InvalidRequest("A hold needs a known user.")
        check_name(payer.machine, "a machine")
        price = checked_price(self._rates, [run])
        runs = dump_runs([run])
        self.expiry.release_due()
        with self._database.transaction() as connection:
            standing = self._access.standing(connection, payer, key)
            if standing.key_used:
                return _repeated_hold(get_row(connection, key), payer, runs)
            self._access.admit(payer, standing)
            reach, posting = self._lock_reach(connection, payer, standing, actor)
            balance = balance_of(reach.names, posting.allocations.values(), posting.now, reach.open_to_all)
            if standing.is_capped:
                balance = replace(balance, cap=lock_cap(connection, payer, posting.now))
            booking = Booking(key, payer, BookingState.HELD, posting.now, price, held_seconds=run.seconds)
            # A hold for no time only names the payer of a job that has run, which a debt must not prevent.
            is_short = price > balance.spendable and run.seconds > 0
            if is_short or not self._insert(connection, booking, runs):
                # The same call from another process may have finished while this one waited for the lock.
                if row := find_row(connection, key):
                    return _repeated_hold(row, payer, runs)
                if balance.cap and price > max(balance.cap.available, 0):
                    raise refusals.over_cap(price, balance)
                raise refusals.insufficient_funds(payer, price, balance)

            posting.concerning(payer.project, payer.user_id, key)
            order = in_spending_order(posting.allocations.values(), posting.now, reach.personal)
            room = {account.id: account.available for account in balance.accounts}
            for allocation, share in spread(price, order, [own_credits, credit_line], room):
                posting.add(EntryKind.HOLD, allocation, reserved=share)
            posting.write(even_if_empty=EntryKind.HOLD)
            _record_if_by_hand(posting, EntryKind.HOLD, None, booking)
            return booking

    def grow(self, key: str, seconds: int) -> Booking:
        self.expiry.release_due()
        with self._database.transaction() as connection:
            row = lock_with_membership(connection, key)
            hold = as_booking(row)
            rates, resources = load_rates(row.rates), load_runs(row.held_runs)[0].resources
            price_of = cache(lambda each: checked_price(rates, [Run(resources, each)]))
            # Refuses an impossible time in any state.
            price_of(seconds)
            if hold.state is not BookingState.HELD or seconds <= hold.held_seconds:
                return hold
            entitlement = Entitlement.of(
                connection, int(self._clock()), hold.payer, row.gives_to_members, to_draw=True
            )
            reach = self._access.lock_reach_of_hold(connection, hold, row.is_member)
            now = int(self._clock())
            headroom = Headroom(connection, now, hold, reach, entitlement)
            room = headroom.credits
            if row.is_capped and (cap := lock_cap(connection, hold.payer, now)):
                room = min(room, max(cap.available, 0))
            target = grown(hold, seconds, price_of, hold.held_credits + room)
            if target == hold:
                return hold
            headroom.take(target.held_credits - hold.held_credits)
            connection.execute(
                _UPDATE,
                {
                    "booking_key": key,
                    "held_credits": target.held_credits,
                    "grown_seconds": target.held_seconds,
                },
            )
            return target

    def charge(self, key: str, runs: Sequence[Run], actor: Actor | None = None) -> Booking:
        with self._database.transaction() as connection:
            row = get_row(connection, key, lock=True)
            booking = as_booking(row)
            price, text = checked_price(load_rates(row.rates), runs), dump_runs(runs)
            if booking.state is BookingState.RELEASED:
                raise refusals.cannot_charge_released(key)
            if booking.state is BookingState.CHARGED:
                if text in (row.charged_runs, row.corrected_runs):
                    return booking
                raise refusals.charged_otherwise(booking)
            access = self._access if price > booking.held_credits else None
            settlement = Settlement(connection, self._clock, booking, actor, access=access)
            settlement.drop_hold(EntryKind.CHARGE, price)
            settlement.posting.write(even_if_empty=EntryKind.CHARGE)
            charged = replace(booking, state=BookingState.CHARGED, charged_credits=price)
            return _save(
                settlement, EntryKind.CHARGE, charged, charged_runs=text, settled_at=settlement.posting.now
            )

    def release(self, key: str, actor: Actor | None = None) -> Booking:
        with self._database.transaction() as connection:
            row = get_row(connection, key, lock=True)
            booking = as_booking(row)
            # A charge that was imported has no runs.
            if row.charged_runs or (booking.state is BookingState.CHARGED and not row.corrected_runs):
                raise refusals.cannot_release_charged(key)
            if booking.state is not BookingState.HELD:
                return booking
            settlement = Settlement(connection, self._clock, booking, actor)
            settlement.drop_hold(EntryKind.RELEASE, 0)
            settlement.posting.write(even_if_empty=EntryKind.RELEASE)
            released = replace(booking, state=BookingState.RELEASED)
            return _save(settlement, EntryKind.RELEASE, released, settled_at=settlement.posting.now)

    def refund(self, key: str, refund_key: str, credits: int | None, actor: Actor) -> Booking:
        if credits is not None:
            check_credits(credits)
        with self._database.transaction() as connection:
            is_new = claim(connection, refund_key, EntryKind.REFUND, key, credits)
            booking = as_booking(get_row(connection, key, lock=True))
            if not is_new:
                return booking
            if booking.state is not BookingState.CHARGED:
                raise refusals.cannot_refund_uncharged(booking)
            left = booking.cost or 0
            credits = credits or left
            if not 0 < credits <= left:
                raise refusals.refund_too_large(booking)
            settlement = Settlement(connection, self._clock, booking, actor, with_ended=True)
            settlement.give_back(EntryKind.REFUND, credits)
            settlement.posting.write()
            refunded = replace(booking, refunded_credits=booking.refunded_credits + credits)
            return _save(settlement, EntryKind.REFUND, refunded)

    def correct(self, key: str, runs: Sequence[Run], actor: Actor) -> Booking:
        with self._database.transaction() as connection:
            row = get_row(connection, key, lock=True)
            booking = as_booking(row)
            price, text = checked_price(load_rates(row.rates), runs), dump_runs(runs)
            if booking.state is BookingState.HELD:
                raise refusals.cannot_correct_held(key)
            if text == (row.corrected_runs or row.charged_runs):
                return booking
            more = price - booking.charged_credits
            refunded = min(booking.refunded_credits, price)
            access = self._access if more > 0 else None
            settlement = Settlement(connection, self._clock, booking, actor, access=access, with_ended=True)
            if more > 0:
                settlement.draw(EntryKind.CORRECTION, more)
            else:
                returned_before = booking.refunded_credits - refunded
                settlement.give_back(EntryKind.CORRECTION, -more - returned_before)
                settlement.reclassify_refunds(returned_before)
            settlement.posting.write(even_if_empty=EntryKind.CORRECTION)
            booking = replace(
                booking, state=BookingState.CHARGED, charged_credits=price, refunded_credits=refunded
            )
            earlier = with_earlier_correction(row, settlement.posting.now)
            return _save(
                settlement, EntryKind.CORRECTION, booking, corrected_runs=text, earlier_corrections=earlier
            )

    def bookings(self, keys: Collection[str]) -> dict[str, Booking]:
        wanted = [key for key in keys if is_key(key)]
        found: dict[str, Booking] = {}
        if wanted:
            with self._database.reading() as connection:
                for batch in in_batches(wanted):
                    rows = connection.execute(_BY_KEYS, {"keys": batch})
                    found.update((row.key, as_booking(row)) for row in rows)
        return found

    def rates_of(self, keys: Collection[str]) -> dict[str, Rates]:
        columns = select(bookings.c.key, bookings.c.rates)
        return {
            key: load_rates(rates)
            for batch in in_batches(filter(is_key, keys))
            for key, rates in self._database.rows(columns.where(bookings.c.key.in_(batch)))
        }

    def settled_by_hand(self, booking: Booking) -> Actor | None:
        kinds = [kind.value for kind in (EntryKind.CHARGE, EntryKind.RELEASE, EntryKind.CORRECTION)]
        query = select(journal.c.actor, journal.c.reason).where(
            journal.c.booking_key == booking.key, journal.c.kind.in_(kinds), journal.c.actor.is_not(None)
        )
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(journal.c.id.desc())).all()
        return next((actor for row in rows if (actor := Actor(row.actor, row.reason or "")).is_by_hand), None)

    def open_holds(self) -> Iterator[Booking]:
        return (
            as_booking(row) for page in in_pages(self._database.rows, _HELD, bookings.c.key) for row in page
        )

    def booking(self, key: str) -> Booking:
        with self._database.reading() as connection:
            return as_booking(get_row(connection, key))

    def held_run(self, key: str) -> Run:
        with self._database.reading() as connection:
            return load_runs(get_row(connection, key).held_runs)[0]

    def newcomer_id(self, address: str) -> int:
        return NEWCOMER_ID

    def onlooker(self) -> "Ledger":
        return self

    def welcomes(self, address: str | None) -> bool:
        return True

    def doubts(self, account: GalaxyAccount) -> bool:
        return False

    def review(self, actor: Actor) -> None:
        return None

    def audit(self) -> Audit:
        with self._database.reading() as connection:
            return audit(connection)

    def _admitted(
        self, connection: Connection, now: int, payer: Payer
    ) -> tuple[Standing, Reach, Entitlement]:
        """What `hold` would find."""
        standing = self._access.standing(connection, payer)
        self._access.admit(payer, standing)
        reach = self._access.reach(connection, payer, standing.member)
        entitlement = self._access.entitlement(connection, now, payer, standing).within(reach.names)
        if not (standing.member or reach.names or entitlement.offers):
            raise not_a_member(payer, standing)
        return standing, reach, entitlement

    def _lock_reach(
        self, connection: Connection, payer: Payer, standing: Standing, actor: Actor | None
    ) -> tuple[Reach, Posting]:
        """Lock the payer's accounts, and draw what their allowances owe them."""
        entitlement = self._access.entitlement(connection, int(self._clock()), payer, standing, to_draw=True)
        reach = self._access.reach(connection, payer, standing.member, lock=True)
        if not standing.member and not reach.names:
            raise not_a_member(payer, standing)
        posting = Posting(connection, int(self._clock()), reach.names, actor)
        entitlement.draw(posting, reach.names)
        return reach, posting

    def _insert(self, connection: Connection, booking: Booking, runs: str) -> bool:
        return insert_if_absent(
            connection,
            bookings,
            key=booking.key,
            **vars(booking.payer),
            state=booking.state.value,
            held_at=booking.held_at,
            held_credits=booking.held_credits,
            charged_credits=0,
            refunded_credits=0,
            rates=self._rates_text,
            held_runs=runs,
        )


def _save(settlement: Settlement, kind: EntryKind, booking: Booking, **more: object) -> Booking:
    values = {
        "booking_key": booking.key,
        "state": booking.state.value,
        "charged_credits": booking.charged_credits,
        "refunded_credits": booking.refunded_credits,
    }
    settlement.posting.connection.execute(_UPDATE, values | more)
    _record_if_by_hand(settlement.posting, kind, settlement.booking, booking)
    return booking


def _record_if_by_hand(posting: Posting, kind: EntryKind, before: Booking | None, after: Booking) -> None:
    if posting.actor and posting.actor.is_by_hand:
        edit = Edit(posting.connection, posting.now, posting.actor)
        edit.record_booking(f"{kind.value} {after.key}", before, after)


def _repeated_hold(row: Row[Any], payer: Payer, runs: str) -> Booking:
    booking = as_booking(row)
    if booking.payer != payer or row.held_runs != runs:
        raise refusals.key_used_otherwise(booking.key)
    return booking
