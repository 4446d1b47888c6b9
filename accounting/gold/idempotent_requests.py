"""Requests that take effect once, although Gold would carry out every copy.

A step is stored before its request is sent, and while it is stored nobody sends another for that key.
It ends when its sender reads the reply, or when anyone finds its effect in Gold. Absence proves less:
the request may be queued inside `goldd`. So it counts only when seen twice, some time apart, each time
after Gold has finished the writes that it had begun.
"""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from accounting.bank import BankError, Unreachable
from accounting.gold.client import GoldClient, HungUp, InternalError, NoEffect, NoReply
from accounting.gold.funds import GoldFunds
from accounting.gold.store import Action, BookingRecord, GoldStore, Step
from accounting.gold.wire import Request, Row, Where

log = logging.getLogger(__name__)

# Only a relay between us and Gold can hang up on a request that is still under way.
HUNG_UP_PATIENCE_SECONDS = 10

_USUAL_REPLY_SECONDS = 2
_POLL_SECONDS = 0.02
_LOOKUP_INTERVAL_SECONDS = 0.5
_RECORD = ("User", "Stage", "Charge", "Description")


class InDoubt(Unreachable):
    """An earlier request for this key may still take effect."""


class IdempotentRequests:
    def __init__(self, client: GoldClient, store: GoldStore) -> None:
        self._client = client
        self._store = store
        self._settings = client.settings

    def job_id(self, key: str) -> str:
        return self._store.prefix + key

    def records(self, key: str) -> list[Row]:
        """Gold's job records for the key, oldest first."""
        return list(self._client.scan("Job", _RECORD, Where("JobId", self.job_id(key))))

    def held_credits(self, key: str) -> int | None:
        """What Gold holds for the key, if it has any reservation."""
        job_id = self.job_id(key)
        return GoldFunds(self._client).held_by_job(Where("Name", job_id)).get(job_id)

    def deliver(self, step: Step, prepare: Callable[[], Request | int]) -> None:
        """`prepare` runs once the step is ours alone. It gives the credits if nothing need be sent."""
        try:
            request = prepare()
        except Exception:
            self._store.cancel(step)
            raise
        if isinstance(request, int):
            self._store.confirm(step, request)
            return
        try:
            reply = self._client.call(request, step.send_by)
            if step.intent.price and not reply.count:
                # Gold has then checked nothing. The next try starts from a new quote.
                raise NoEffect(f"Gold reserved nothing for {step.key}, although it had quoted a price.")
        except NoReply as silence:
            if not self._recover(step, silence):
                raise
        except (BankError, Unreachable):
            self._store.cancel(step)
            raise
        else:
            self._store.confirm(step, reply.count or 0)

    def at_rest(self, key: str) -> BookingRecord | None:
        """The entry with no step under way. Waits a little for that, and otherwise raises InDoubt."""
        started = time.monotonic()
        while (entry := self._store.get(key)) and (step := entry.step):
            waited = time.monotonic() - started
            is_attended = self._store.is_attended(step)
            if is_attended and waited < _USUAL_REPLY_SECONDS:
                time.sleep(_POLL_SECONDS)
            elif seconds_left := self.look_into(step):
                if is_attended:
                    is_worth_waiting = waited < self._settings.timeout_seconds
                else:
                    is_worth_waiting = seconds_left <= HUNG_UP_PATIENCE_SECONDS
                if not is_worth_waiting:
                    raise InDoubt(
                        f"Gold has not confirmed the {step.intent.action.value} of {key}, and may still "
                        f"be at work on it. It can be sent again in {seconds_left:.0f} seconds."
                    )
                time.sleep(min(seconds_left, _LOOKUP_INTERVAL_SECONDS))
        return entry

    def look_into(self, step: Step) -> float:
        """End somebody's step if Gold shows how. Otherwise, the seconds until it can be given up."""
        asked_at = time.time()
        self._await_begun_writes()
        if (credits := self.find(step)) is not None:
            self._store.confirm(step, credits)
            return 0
        missing_since = step.missing_since or time.time()
        if step.missing_since is None:
            self._store.note_on_step(step, missing_since=missing_since)
        if step.patience_seconds is None:
            give_up_at = max(missing_since, step.send_by) + self._settings.resend_after_seconds
        else:
            give_up_at = missing_since + step.patience_seconds
        if asked_at < give_up_at:
            return give_up_at - asked_at
        log.warning("(%s) The %s never reached Gold", step.key, step.intent.action.value)
        self._store.cancel(step)
        return 0

    def find(self, step: Step, records: Sequence[Row] | None = None) -> int | None:
        """The credits of the step's effect in Gold, if it is there."""
        intent = step.intent
        job_id = self.job_id(step.key)
        if intent.action is Action.REFUND:
            refunds = Where("JobId", job_id), Where("Action", "Refund"), Where("Description", intent.marker)
            return _total(self._client.query("Transaction", ["Amount"], *refunds), "Amount")
        if intent.action is Action.RELEASE:
            return None if self._client.query("Reservation", ["Id"], Where("Name", job_id)) else 0
        if intent.action is Action.RESERVE:
            return self.held_credits(step.key)
        if intent.action is Action.GROWTH:
            held = self.held_credits(step.key) or 0
            return intent.price if held >= intent.changes["held_credits"] else None
        charges = charged(self.records(step.key) if records is None else records)
        if intent.action is Action.SURCHARGE:
            charges = [record for record in charges if record["Description"] == intent.marker]
        return _total(charges[:1], "Charge")

    def _recover(self, step: Step, silence: NoReply) -> bool:
        """Whether the request turns out to have taken effect."""
        if step.intent.action is Action.RELEASE:
            # A late copy does no harm: a released key never has a hold again.
            self._store.cancel(step)
            return False
        patience_seconds = self._settings.resend_after_seconds
        if isinstance(silence, InternalError):
            patience_seconds = 0
        elif isinstance(silence, HungUp):
            patience_seconds = min(patience_seconds, HUNG_UP_PATIENCE_SECONDS)
        self._store.note_on_step(step, patience_seconds=patience_seconds, missing_since=None)
        if isinstance(silence, HungUp):
            with suppress(Unreachable):
                if (credits := self.find(step)) is not None:
                    self._store.confirm(step, credits)
                    return True
        return False

    def _await_begun_writes(self) -> None:
        """Gold's writes take turns on one lock, so this empty one ends after those that have begun."""
        self._client.call(Request("Reservation", "Delete", where=[Where("Name", self.job_id(""))]))


def charged(records: Sequence[Row]) -> list[Row]:
    return [record for record in records if record["Stage"] == "Charge"]


def _total(rows: Sequence[Row], name: str) -> int | None:
    return sum(row.credits(name) for row in rows) if rows else None
