"""The comparison of our record with Gold's, and of what other tools left there. Only ours is mended."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from accounting.bank import Actor, BookingState, load_runs
from accounting.gold.client import ChargeRefused, NotPermitted
from accounting.gold.idempotent_requests import InDoubt, charged
from accounting.gold.store import BookingRecord
from accounting.gold.tables import bookings, steps
from accounting.gold.wire import Request, Row, Where
from accounting.reports import Finding
from accounting.units import SECONDS_PER_DAY, describe_credits

if TYPE_CHECKING:
    from accounting.gold.bank import GoldBank

# Longer than a job is likely to wait and run.
STALE_AFTER_DAYS = 60


class GoldReview:
    obstacles: tuple[type[Exception], ...] = (ChargeRefused, InDoubt, NotPermitted)

    def __init__(self, bank: "GoldBank", actor: Actor) -> None:
        self._bank = bank
        self._client = bank.client
        self._store = bank.store
        self._actor = actor
        self.notes: list[str] = []

    def unfinished(self) -> Iterator[Finding]:
        for entry in self._store.scan(steps.c.token.is_not(None)):
            if entry.step and not self._store.is_attended(entry.step):
                message = f"Gold has not confirmed its {entry.step.intent.action.value}."
                remedy = "--fix looks it up in Gold, and gives it up once it can no longer arrive."
                yield Finding(
                    "unconfirmed", entry.key, message, remedy, partial(self._bank.requests.at_rest, entry.key)
                )
        for entry in self._store.scan(bookings.c.owed_runs.is_not(None), steps.c.token.is_(None)):
            settle = self._bank.charge if entry.state == BookingState.HELD else self._bank.correct
            cause = entry.refusal or "Gold did not get the charge."
            message = f"Project {entry.project} still owes for it. {cause}"
            remedy = "Put that right in Gold, if only for a moment; --fix then charges it."
            mend = partial(settle, entry.key, load_runs(entry.owed_runs or "[]"), self._actor)
            yield Finding("owed", entry.key, message, remedy, mend)

    def holds(self, is_jobless: Callable[[str], bool]) -> Iterator[Finding]:
        # Ours are read first, so that one made meanwhile is not missed in Gold.
        expected = {hold.key: hold.held_credits for hold in self._bank.open_holds()}
        for hold in self._ours_and_this_machines(
            "Reservation", "Name", ["User", "Project", "StartTime", "EndTime"]
        ):
            if key := self._key(hold["Name"]):
                yield from self._own_hold(key, hold, is_jobless)
            else:
                yield from self._foreign_hold(hold)
        self._note_other_amounts(expected)

    def charges(self, since: float) -> Iterator[Finding]:
        recent = bookings.c.held_at >= since, bookings.c.charged_credits > 0
        expected = {entry.key: entry.net_credits for entry in self._store.scan(*recent)}
        own: dict[str, list[int]] = {}
        first_ids: dict[tuple[str, ...], str] = {}
        where = Where("Stage", "Charge"), Where("ModificationTime", int(since), "GE")
        for job in self._ours_and_this_machines("Job", "JobId", ["User", "Project", "Charge"], *where):
            if key := self._key(job["JobId"]):
                own.setdefault(key, []).append(job.credits("Charge"))
            elif job["JobId"] and job.credits("Charge") > 0:
                # A JobId alone says little: schedulers use theirs again.
                likeness = (job["JobId"], job["User"], job["Project"], job["Charge"])
                if (first_id := first_ids.setdefault(likeness, job["Id"])) != job["Id"]:
                    yield _foreign_double(job, first_id)
        expected |= {
            key: entry.net_credits for key, entry in self._store.get_many(own.keys() - expected).items()
        }
        for key in sorted(own.keys() | expected.keys()):
            if own.get(key) != [expected.get(key)]:
                yield from self._own_charge(key)

    def _ours_and_this_machines(
        self, object: str, name: str, more: list[str], *where: Where
    ) -> Iterator[Row]:
        return self._client.scan(
            object,
            [name, *more],
            Where("Machine", self._bank.machine, group=1),
            Where(name, f"{self._store.prefix}*", "Match", conj="Or", group=-1),
            *where,
        )

    def _key(self, job_id: str) -> str | None:
        return job_id.removeprefix(self._store.prefix) if job_id.startswith(self._store.prefix) else None

    def _own_hold(self, key: str, hold: Row, is_jobless: Callable[[str], bool]) -> Iterator[Finding]:
        entry = self._store.get(key)
        is_needed = (entry.step or entry.state == BookingState.HELD) if entry else not is_jobless(key)
        if is_needed:
            return
        this_hold = Where("Id", hold["Id"])
        # Asked again, since it may have been charged since the first answer.
        if self._client.query("Reservation", ["Id"], this_hold):
            cause = f"it is {entry.state}" if entry else "there is no such booking"
            message = f"Gold still holds credits of project {hold['Project']} for it, but {cause}."
            remove = partial(self._client.call, Request("Reservation", "Delete", where=[this_hold]))
            yield Finding("stale_hold", key, message, "--fix removes the hold.", remove)

    def _note_other_amounts(self, expected: dict[str, int]) -> None:
        by_job = self._bank.funds.held_by_job(Where("Name", f"{self._store.prefix}*", "Match"))
        in_gold = {key: by_job.get(self._store.prefix + key, 0) for key in expected}
        for key, entry in self._store.get_many([k for k in expected if in_gold[k] != expected[k]]).items():
            if entry.state != BookingState.HELD or entry.step or entry.held_credits != expected[key]:
                continue
            difference = "was removed in Gold"
            if in_gold[key]:
                theirs, ours = describe_credits(in_gold[key]), describe_credits(expected[key])
                difference = f"is {theirs} in Gold, and we know of {ours}"
            self.notes.append(f"The hold {key} {difference}. Its job will still be charged.")

    def _foreign_hold(self, hold: Row) -> Iterator[Finding]:
        now = time.time()
        if hold.number("EndTime") <= now:
            cause = "has lapsed without a charge"
        elif hold.number("StartTime") < now - STALE_AFTER_DAYS * SECONDS_PER_DAY:
            cause = f"has tied up credits for more than {STALE_AFTER_DAYS} days"
        else:
            return
        yield Finding(
            "stale_hold",
            None,
            f"Another tool's hold for job {hold['Name']} of {hold['User']} "
            f"in project {hold['Project']} {cause}.",
            f"If that job is gone, `grmres -r {hold.number('Id')}`. --fix leaves it alone.",
        )

    def _own_charge(self, key: str) -> Iterator[Finding]:
        entry = self._store.get(key)
        records = charged(self._bank.requests.records(key))
        if entry != self._store.get(key) or (entry and entry.step):
            return
        for copy in records[1:]:
            if credits := copy.credits("Charge"):
                # With no amount, a repeat of this request finds nothing left to refund.
                refund = partial(self._client.call, Request("Job", "Refund", options={"Id": copy["Id"]}))
                message = f"Gold charged it again, for {describe_credits(credits)}."
                remedy = f"--fix refunds that, as does `grefund -j {copy['Id']}`."
                yield Finding("double_charge", key, message, remedy, refund)
        yield from self._own_amount(key, entry, records[0] if records else None)

    def _own_amount(self, key: str, entry: BookingRecord | None, record: Row | None) -> Iterator[Finding]:
        ours = entry.net_credits if entry else 0
        if record is None:
            if ours:
                message = f"It was charged {describe_credits(ours)}, and Gold no longer has a record of that."
                remedy = f"If Gold was restored from a backup, `gcharge -J {self._store.prefix}{key}` again."
                yield Finding("missing_charge", key, message, remedy)
        elif (theirs := record.credits("Charge")) < ours:
            self.notes.append(
                f"Of the charge {key}, {describe_credits(ours - theirs)} were refunded in Gold."
            )
        # A charge for a key that is still held is taken over when its job is settled.
        elif theirs > ours and not (entry and entry.state == BookingState.HELD):
            message = f"Gold charged {describe_credits(theirs)}, and we know of {describe_credits(ours)}."
            remedy = f"If Gold is wrong, `grefund -j {record['Id']} -z {theirs - ours}`."
            yield Finding("wrong_charge", key, message, remedy)


def _foreign_double(job: Row, first_id: str) -> Finding:
    return Finding(
        "double_charge",
        None,
        f"Another tool charged job {job['JobId']} of {job['User']} in project {job['Project']} twice, "
        f"{describe_credits(job.credits('Charge'))} each time (Gold's jobs {first_id} and {job['Id']}).",
        f"If it ran only once, `grefund -j {job.number('Id')}`. --fix leaves it alone.",
    )
