"""The Bank interface on a running Gold."""

import random
import shlex
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from accounting import refusals
from accounting.bank import (
    AccountBalance,
    Actor,
    Balance,
    BankError,
    Booking,
    BookingState,
    CapBalance,
    Denied,
    InsufficientFunds,
    InvalidRequest,
    KeptByGold,
    NotAMember,
    Payer,
    Run,
    dump_runs,
    load_runs,
)
from accounting.changes import change_mark
from accounting.database import Database
from accounting.gold.client import (
    NO_FUNDS,
    ChargeRefused,
    GoldClient,
    GoldRefusal,
    InternalError,
    NotPermitted,
)
from accounting.gold.funds import AccountNames, GoldFunds, check_project_name, denial
from accounting.gold.idempotent_requests import IdempotentRequests, InDoubt, charged
from accounting.gold.pricing import GoldPricing, Properties, check_runs, identity
from accounting.gold.reports import GoldReports
from accounting.gold.review import GoldReview
from accounting.gold.settings import GoldSettings
from accounting.gold.store import (
    CORRECTION_MARKER,
    NOTHING_OWED,
    Action,
    BookingRecord,
    GoldStore,
    Intent,
    Step,
)
from accounting.gold.tables import bookings
from accounting.gold.users import GoldUsers
from accounting.gold.wire import END_OF_TIME, Request, Row, Where
from accounting.growth import grown
from accounting.ledger.audit import Audit
from accounting.ledger.posting import EntryKind, check_credits
from accounting.names import is_key
from accounting.operations import check_key
from accounting.people import NEWCOMER_ID, GalaxyAccount
from accounting.settings import Rates

# Gold gives this the code of every refusal.
_UNTRACED_CHARGE = "could not be found in the transaction logs"
_GREFUND_FLAGS = {"JobId": "-J", "Id": "-j", "Amount": "-z", "Description": "-d", "Account": "-a"}


class GoldBank:
    """Gold as the bank. Each call reads its record and takes the missing step, until that shows it done."""

    has_own_users = True
    dates_refunds = False

    def __init__(self, database: Database, settings: GoldSettings) -> None:
        self.machine = settings.machine
        self._database = database
        self.client = GoldClient(settings)
        self.store = GoldStore(database, settings.timeout_seconds)
        self.requests = IdempotentRequests(self.client, self.store)
        self.users = GoldUsers(self.client, database)
        self.funds = GoldFunds(self.client)
        self.reports = GoldReports(self.client, self.funds, self.users, database)

    def quote(self, run: Run, payer: Payer | None = None) -> int:
        check_runs([run])
        who: Properties = {"MachineName": self.machine}
        if payer:
            check_project_name(payer.project)
            who = {"ProjectId": payer.project, "MachineName": payer.machine}
            with suppress(Denied):
                who["UserId"] = self.users.spending_names(payer.user_id)[0]
        return GoldPricing(self.client, who).price([run])

    def membership(self, user_id: int, machine: str | None = None) -> list[str]:
        projects = set()
        with suppress(Denied):
            for name in self.users.spending_names(user_id):
                for project in self.funds.candidate_projects(name):
                    with suppress(Denied):
                        self.funds.choose(Payer(user_id, project, machine or self.machine), [name])
                        projects.add(project)
        return sorted(projects)

    def balance(self, payer: Payer) -> Balance:
        return self.funds.with_openness(self.funds.balance(self._admit(payer)[1]))

    def refreshed(self, accounts: Collection[AccountBalance]) -> list[AccountBalance]:
        found = self.funds.balance({account.id: account.name for account in accounts})
        return found.figures_of(accounts)

    def caps(self, payers: Collection[Payer]) -> dict[Payer, CapBalance]:
        return {}

    def access_mark(self) -> object:
        return change_mark(self._database)

    def hold(self, key: str, payer: Payer, run: Run, actor: Actor | None = None) -> Booking:
        check_key(key)
        if payer.user_id == NEWCOMER_ID:
            raise InvalidRequest("A hold needs a known user.")
        check_runs([run])
        runs = dump_runs([run])
        while True:
            if entry := self.requests.at_rest(key):
                if (entry.payer, entry.held_runs) != (payer, runs):
                    raise refusals.key_used_otherwise(key)
                return entry.booking
            user, accounts = self._admit(payer)
            pricing = GoldPricing(self.client, identity(payer, user))
            job = pricing.job([run])
            changes = {"state": BookingState.HELD.value}
            price = pricing.quote(job) if run.seconds else 0
            intent = Intent(Action.RESERVE, changes, "", price, list(accounts), actor=actor)
            opened = BookingRecord(key, payer.project, payer.user_id, payer.machine, int(time.time()), runs)
            if step := self._begin_in_turn(opened, intent):
                self._reserve(step, payer, accounts, job)

    def grow(self, key: str, seconds: int) -> Booking:
        """At today's rates, as the charge will be."""
        while True:
            entry = self._entry(key)
            check_runs([Run(load_runs(entry.held_runs)[0].resources, seconds)])
            if entry.state != BookingState.HELD or seconds <= entry.booking.held_seconds:
                return entry.booking
            if not self._try_to_grow(entry, seconds):
                return self._entry(key).booking

    def charge(self, key: str, runs: Sequence[Run], actor: Actor | None = None) -> Booking:
        check_runs(runs)
        text = dump_runs(runs)
        while True:
            entry = self._entry(key)
            if entry.state == BookingState.RELEASED:
                raise refusals.cannot_charge_released(key)
            if entry.state == BookingState.CHARGED:
                if text in (entry.charged_runs, entry.corrected_runs):
                    return entry.booking
                raise refusals.charged_otherwise(entry.booking)
            changes = {"state": BookingState.CHARGED.value, "charged_runs": text, **NOTHING_OWED}
            # With no runs there is nothing to price, and Gold would still add its fees.
            intent = Intent(Action.CHARGE if runs else Action.RELEASE, changes, actor=actor)
            if step := self.store.begin(entry, intent, owed_runs=text):
                with self._owed_if_refused(key):
                    request = (
                        partial(self._charge, step, entry, runs) if runs else partial(self._release, key)
                    )
                    self.requests.deliver(step, request)

    def release(self, key: str, actor: Actor | None = None) -> Booking:
        while True:
            entry = self._entry(key)
            if entry.charged_runs is not None:
                raise refusals.cannot_release_charged(key)
            if entry.state != BookingState.HELD:
                if self.store.write_off(entry):
                    return entry.booking
                continue
            changes = {"state": BookingState.RELEASED.value, **NOTHING_OWED}
            if step := self.store.begin(entry, Intent(Action.RELEASE, changes, actor=actor)):
                self.requests.deliver(step, partial(self._release, key))

    def refund(self, key: str, refund_key: str, credits: int | None, actor: Actor) -> Booking:
        check_key(refund_key)
        if credits is not None:
            check_credits(credits)
        operation = [refund_key, EntryKind.REFUND.value, key, credits]
        while True:
            # In this order, so that the entry is never older than the refund that is found done.
            is_done = self.store.is_done(operation)
            entry = self._entry(key)
            if is_done:
                return entry.booking
            if entry.state != BookingState.CHARGED:
                raise refusals.cannot_refund_uncharged(entry.booking)
            amount = credits or entry.net_credits
            if not 0 < amount <= entry.net_credits:
                if self.store.is_done(operation):
                    continue
                raise refusals.refund_too_large(entry.booking)
            changes = {"refunded_credits": entry.refunded_credits + amount}
            intent = Intent(Action.REFUND, changes, f"refund {refund_key}", operation=operation, actor=actor)
            if step := self.store.begin(entry, intent):
                self._give_back(step, entry, amount)

    def correct(self, key: str, runs: Sequence[Run], actor: Actor) -> Booking:
        """Prices at today's rates: Gold does not keep those of the hold."""
        check_runs(runs)
        text = dump_runs(runs)
        while True:
            entry = self._entry(key)
            if entry.state == BookingState.HELD:
                raise refusals.cannot_correct_held(key)
            if text == (entry.corrected_runs or entry.charged_runs):
                # This takes back any correction that Gold has refused since.
                if self.store.write_off(entry):
                    return entry.booking
                continue
            price = self._pricing(entry, self.requests.records(key)).price(runs)
            refunded = min(entry.refunded_credits, price)
            more = price - refunded - entry.net_credits
            changes = {
                "state": BookingState.CHARGED.value,
                "charged_credits": price,
                "refunded_credits": refunded,
                "corrected_runs": text,
                "corrections": entry.corrections + 1,
                **NOTHING_OWED,
            }
            action = Action.SURCHARGE if more > 0 else Action.REFUND
            intent = Intent(action, changes, f"{CORRECTION_MARKER} {entry.corrections + 1}", actor=actor)
            if more <= 0:
                if step := self.store.begin(entry, intent):
                    self._give_back(step, entry, -more)
            elif step := self.store.begin(entry, intent, owed_runs=text):
                with self._owed_if_refused(key):
                    self.requests.deliver(step, partial(self._charge, step, entry, runs, more))

    def bookings(self, keys: Collection[str]) -> dict[str, Booking]:
        entries = self.store.get_many([key for key in keys if is_key(key)])
        return {key: entry.booking for key, entry in entries.items() if entry.state}

    def rates_of(self, keys: Collection[str]) -> dict[str, Rates]:
        return {}

    def settled_by_hand(self, booking: Booking) -> Actor | None:
        return next((actor for actor in self.store.settlers(booking) if actor.is_by_hand), None)

    def open_holds(self) -> Iterator[Booking]:
        return (entry.booking for entry in self.store.scan(bookings.c.state == BookingState.HELD.value))

    def booking(self, key: str) -> Booking:
        return self._entry(key).booking

    def held_run(self, key: str) -> Run:
        return load_runs(self._entry(key).held_runs)[0]

    def newcomer_id(self, address: str) -> int:
        self.users.newcomer_address = address
        return NEWCOMER_ID

    def onlooker(self) -> "GoldBank":
        own = GoldBank(self._database, self.client.settings)
        own.users.binds_addresses = False
        return own

    def welcomes(self, address: str | None) -> bool:
        return address is not None and self.users.holder_of(address) is None

    def doubts(self, account: GalaxyAccount) -> bool:
        if account.is_verified or not account.address:
            return False
        return not account.proves(self.users.known_since(self.users.with_address(account.address)))

    def audit(self) -> Audit:
        raise KeptByGold("bursar reconcile")

    def review(self, actor: Actor) -> GoldReview:
        return GoldReview(self, actor)

    def _entry(self, key: str) -> BookingRecord:
        if is_key(key) and (entry := self.requests.at_rest(key)):
            return entry
        raise refusals.unknown_key(key)

    def _admit(self, payer: Payer) -> tuple[str, AccountNames]:
        """Never left to Gold, which reserves 0 credits for anybody."""
        check_project_name(payer.project)
        return self.funds.choose(payer, self.users.spending_names(payer.user_id))

    def _begin_in_turn(self, entry: BookingRecord, intent: Intent) -> Step | None:
        """Gold can overlook a hold made while it serves another, so ours take turns on an account."""
        deadline = time.monotonic() + 2 * self.client.settings.timeout_seconds
        while self.store.get(entry.key) == (entry if entry.version else None):
            rivals = self.store.rivals(entry.key, intent.account_ids)
            if not any(map(self.store.is_attended, rivals)):
                for rival in rivals:
                    self.requests.look_into(rival)
                if step := self.store.begin(entry, intent):
                    return step
            if time.monotonic() > deadline:
                raise InDoubt(f"Other holds in project {entry.project} keep Gold too busy.")
            time.sleep(random.uniform(0.01, 0.05))
        return None

    def _try_to_grow(self, entry: BookingRecord, seconds: int) -> bool:
        """False once there is nothing more to take."""
        hold, resources = entry.booking, load_runs(entry.held_runs)[0].resources
        user, accounts = self.funds.choose(
            entry.payer, self._users_of(entry, self.requests.records(entry.key))
        )
        pricing = GoldPricing(self.client, identity(entry.payer, user))
        # Not our own figure: a late copy of an earlier request may have changed Gold's.
        in_gold = self.requests.held_credits(entry.key) or 0
        most = in_gold + max(self.funds.balance(accounts).available, 0)
        target = grown(hold, seconds, lambda each: pricing.price([Run(resources, each)]), most)
        if target == hold:
            return False
        more = max(min(target.held_credits, most) - in_gold, 0)
        job = pricing.job([Run(resources, target.held_seconds - hold.held_seconds)]) | {"Charge": more}
        changes = {"held_credits": target.held_credits, "grown_seconds": target.held_seconds}
        if step := self._begin_in_turn(entry, Intent(Action.GROWTH, changes, "", more, list(accounts))):
            try:
                self._reserve(step, entry.payer, accounts, job)
            except InsufficientFunds as refusal:
                # Where Gold refuses what its figures allow, it would do so again.
                return refusal.balance.available < more
        return True

    def _reserve(self, step: Step, payer: Payer, accounts: AccountNames, job: Properties) -> None:
        price, is_growth = step.intent.price, step.intent.action is Action.GROWTH

        def prepare() -> Request | int:
            # A hold for no time only names the payer of a job that has run. No debt must prevent that, nor
            # a growth that takes nothing.
            if not (price if is_growth else job["WallDuration"]):
                return 0
            in_doubt = sum(rival.intent.price for rival in self.store.rivals(step.key, accounts))
            # Gold's own check steps around debts.
            balance = self.funds.balance(accounts)
            if price > balance.available:
                raise refusals.insufficient_funds(payer, price, self.funds.with_openness(balance))
            if price > balance.available - in_doubt:
                raise InDoubt(f"Gold may still be reserving what is left in project {payer.project}.")
            # A hold would otherwise lapse while its job waits in the queue.
            options: Properties = {"EndTime": END_OF_TIME}
            # Growth is a further reservation of the same name, with a job record of its own. Replace would
            # give up ended allocations, and its late copy would shrink the hold. A late copy that named the
            # first job record would mark that as not charged.
            if not is_growth:
                options["Replace"] = "True"
            named = {"JobId": self.requests.job_id(step.key)} | job
            return Request("Job", "Reserve", options=options, job=named) if price else 0

        try:
            self.requests.deliver(step, prepare)
        except GoldRefusal as refusal:
            if refusal.code != NO_FUNDS:
                raise denial(refusal) from None
            # The same code stands for a user who has just left the project; `balance` raises that.
            raise refusals.insufficient_funds(payer, price, self.balance(payer)) from None

    def _release(self, key: str) -> Request:
        return Request("Reservation", "Delete", where=[Where("Name", self.requests.job_id(key))])

    def _charge(
        self, step: Step, entry: BookingRecord, runs: Sequence[Run], more: int | None = None
    ) -> Request | int:
        # Looked up even the first time: our database may have been restored from before the charge.
        records = self.requests.records(entry.key)
        if (credits := self.requests.find(step, records)) is not None:
            return credits
        job = {"JobId": self.requests.job_id(entry.key)} | self._pricing(entry, records).job(runs)
        if more is not None:
            job |= {"Charge": more, "Description": step.intent.marker}
            if records:
                job["Id"] = (charged(records) or records)[0]["Id"]
        return Request("Job", "Charge", job=job)

    def _give_back(self, step: Step, entry: BookingRecord, credits: int) -> None:
        marker, operation = step.intent.marker, step.intent.operation
        options: Properties = {"JobId": self.requests.job_id(entry.key), "Description": marker}

        def prepare() -> Request | int:
            if not credits or self.requests.find(step) is not None:
                return credits
            records = charged(self.requests.records(entry.key))
            if not records:
                raise BankError(f"Gold no longer has a record of the charge {entry.key}.")
            options["Id"] = records[0]["Id"]
            left = records[0].credits("Charge")
            # What `grefund` has returned already, a correction cannot return again.
            amount = credits if operation else min(credits, left)
            # Without an amount Gold returns all that is left, with any fraction of a credit.
            if amount != left:
                options["Amount"] = amount
            return Request("Job", "Refund", options=options) if amount else 0

        try:
            self.requests.deliver(step, prepare)
        except NotPermitted as refusal:
            if "Id" not in options:
                raise
            raise BankError(f"{refusal} {_refund_by_hand(options, operation)}") from None
        except GoldRefusal as refusal:
            if _UNTRACED_CHARGE not in refusal.reason:
                raise
            raise BankError(
                f"Gold does not know which account to refund, as when an allocation ends during its job. "
                f"{_refund_by_hand(options | {'Account': 'ACCOUNT'}, operation)}"
            ) from None

    def _pricing(self, entry: BookingRecord, records: Sequence[Row]) -> GoldPricing:
        names = self._users_of(entry, records)
        if len(names) > 1:
            with suppress(Denied):
                names = [self.funds.choose(entry.payer, names)[0]]
        return GoldPricing(self.client, identity(entry.payer, names[0]))

    def _users_of(self, entry: BookingRecord, records: Sequence[Row]) -> list[str]:
        """The user of the hold, whom only Gold remembers by name. Failing that, all who could be."""
        if records and records[0]["User"]:
            return [records[0]["User"]]
        if names := self.users.names(entry.user_id):
            return names
        raise NotAMember(f"Gold no longer knows the user of {entry.key}.")

    @contextmanager
    def _owed_if_refused(self, key: str) -> Iterator[None]:
        try:
            yield
        # A fault that only this charge meets must not look like an outage, which holds up all the others.
        except (BankError, InternalError) as refusal:
            self.store.note_refusal(key, str(refusal))
            raise ChargeRefused(f"{refusal} The charge {key} stays owed.") from None


def _refund_by_hand(options: Properties, operation: list[Any]) -> str:
    """By its description, the repeat finds that refund and sends no other."""
    words = [word for name, value in options.items() for word in (_GREFUND_FLAGS[name], str(value))]
    again = f"repeat this with `--key {operation[0]}`" if operation else "repeat this"
    return f"Run `grefund {shlex.join(words)}`, and then {again} to record it."
