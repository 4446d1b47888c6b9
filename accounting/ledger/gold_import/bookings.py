"""Gold's holds, jobs and deposits as bookings and journal entries, on their own dates.

Those that were ours keep their keys.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

from sqlalchemy import select

from accounting.bank import Actor, BookingState, Resources, Run, dump_runs, load_runs
from accounting.changes import MAX_REASON_LENGTH, without_addresses
from accounting.database import in_pages
from accounting.gold import tables as gold
from accounting.gold.store import CORRECTION_MARKER
from accounting.gold.wire import END_OF_TIME
from accounting.ledger.gold_import.accounts import NameMap
from accounting.ledger.gold_import.funds import AllocationCopier
from accounting.ledger.gold_import.source import LIVE, Source
from accounting.ledger.gold_import.target import Rounding, Target, exact, whole
from accounting.ledger.posting import EntryKind
from accounting.names import is_key
from accounting.settings import Rates
from accounting.tables import bookings
from accounting.units import describe_credits

_HOLDS = """
    SELECT r.g_id AS id, r.g_name AS name, r.g_user AS "user", r.g_project AS project, r.g_machine AS machine,
        r.g_start_time AS starts_at, r.g_end_time AS ends_at,
        j.g_processors AS processors, j.g_nodes AS nodes,
        j.g_queue AS queue, j.g_quality_of_service AS qos, j.g_type AS type, j.g_wall_duration AS seconds,
        s.g_id AS allocation, s.g_account AS account, s.g_amount AS amount
    FROM g_reservation r
    JOIN g_reservation_allocation s ON s.g_reservation = r.g_id AND s.g_deleted <> 'True'
    LEFT JOIN g_job j ON j.g_id::text = r.g_job::text AND j.g_deleted <> 'True'
    WHERE r.g_deleted <> 'True'
    ORDER BY r.g_id, s.g_id
"""
_BLANK = {
    "held_credits": 0,
    "charged_credits": 0,
    "refunded_credits": 0,
    "expires_at": None,
    "settled_at": None,
    "grown_seconds": None,
}


_CHARGED = f"{LIVE} AND (g_stage = 'Charge' OR g_charge <> 0)"
_COUNT = f"SELECT count(*) AS jobs FROM g_job WHERE {_CHARGED}"
_FUNDING = f"""
    SELECT g_creation_time AS at, g_action AS action, g_actor AS actor, g_description AS description,
        g_amount AS amount, g_delta AS delta, g_account AS account, g_allocation AS allocation
    FROM g_transaction
    WHERE {LIVE} AND g_object = 'Account' AND g_action IN ('Deposit', 'Withdraw', 'Transfer')
    ORDER BY g_id
"""
# A refund may name only a JobId. Gold accepts that while one job of that name has been charged: the first.
_JOBS = f"""
    WITH moves AS (
        SELECT g_id, g_action, nullif(g_name, '') AS g_name, g_job_id, g_creation_time, g_amount, g_account,
            g_allocation, strpos(g_description, '{CORRECTION_MARKER}') = 1 AS is_correction
        FROM g_transaction
        WHERE {LIVE} AND g_object = 'Job' AND g_action IN ('Charge', 'Refund') AND g_amount <> 0
    ), first_charged AS (
        SELECT g_job_id, min(g_id)::text AS g_name FROM g_job
        WHERE {_CHARGED} AND g_job_id IN (SELECT g_job_id FROM moves WHERE g_name IS NULL)
        GROUP BY g_job_id
    ), owned AS (
        SELECT moves.*, coalesce(moves.g_name, first_charged.g_name) AS job
        FROM moves LEFT JOIN first_charged USING (g_job_id)
    )
    SELECT j.g_id AS id, j.g_job_id AS job_id, j.g_user AS "user", j.g_project AS project,
        j.g_machine AS machine, j.g_charge AS charge, j.g_processors AS processors, j.g_nodes AS nodes,
        j.g_queue AS queue, j.g_quality_of_service AS qos, j.g_type AS type, j.g_wall_duration AS seconds,
        j.g_creation_time AS created_at, j.g_modification_time AS modified_at, m.g_action AS action,
        m.g_creation_time AS at, m.g_amount AS amount, m.g_account AS account, m.g_allocation AS allocation,
        m.is_correction
    FROM (SELECT * FROM g_job WHERE {_CHARGED}) j LEFT JOIN owned m ON m.job = j.g_id::text
    ORDER BY j.g_id, m.g_id
"""
_JOBS_PER_PROGRESS_REPORT = 1000
# Called with the jobs copied so far, and the number of all.
Progress = Callable[[int, int], None]
_Move = tuple[int, EntryKind, int, int]


class BookingCopier:
    def __init__(self, target: Target, name_map: NameMap, rates: Rates) -> None:
        self._target = target
        self._connection = connection = target.connection
        self._name_map = name_map
        self._price = rates.price
        self._rates = rates.model_dump_json()
        self._prefix = str(connection.scalar(select(gold.namespace.c.prefix)))

    def add(self, key: str, job_id: str | None, payer: Any, run: Run, **values: Any) -> dict[str, Any]:
        """Returns what its journal entries must name."""
        row = _BLANK | values | {"rates": self._rates}
        if own := self._own(job_id, values["state"]):
            # Its attempt will end it, under its own key.
            row |= _identity(own) | {"expires_at": None}
            self._connection.execute(bookings.insert(), row)
        else:
            row |= {
                "key": f"{key}:{job_id}" if job_id and is_key(f"{key}:{job_id}") else key,
                "project": self._name_map.past_project(payer.project),
                "user_id": self._name_map.user(payer.user),
                "machine": payer.machine or "",
                "held_runs": dump_runs([run]),
            }
            self._target.add(bookings, row)
        return {"booking_key": row["key"], "project": row["project"], "user_id": row["user_id"]}

    def copy_holds(self, source: Source, funds: AllocationCopier) -> None:
        target, report = self._target, self._target.report
        roundings: dict[int, Rounding] = defaultdict(Rounding)
        for shares in self._live_holds(source, funds):
            hold, what = shares[0], _described(shares[0])
            in_gold = sum(exact(share.amount) for share in shares)
            parts = [(share, roundings[share.account].take(share.amount)) for share in shares]
            held = sum(credits for _, credits in parts)
            if held != in_gold:
                report.note("fraction", f"{what} of {float(in_gold)} credits is {held} here.")
            booking = self.add(
                f"gold-hold:{hold.id}",
                hold.name,
                hold,
                run_of(hold),
                state=BookingState.HELD.value,
                held_at=hold.starts_at,
                held_credits=held,
                expires_at=hold.ends_at,
            )
            if hold.ends_at >= END_OF_TIME and booking["booking_key"].startswith("gold-hold:"):
                report.note("endless_hold", f"{what} never ends: `bursar release {booking['booking_key']}`.")
            for share, credits in parts:
                allocation_id = funds.reserve(share.allocation, funds.accounts[share.account], credits)
                kind = EntryKind.HOLD if share.id == hold.id else EntryKind.GROWTH
                target.post(share.starts_at, kind, allocation_id, reserved=credits, **booking)
            report.counts["holds"] += 1

    def copy_own_keys(self, funds: AllocationCopier) -> None:
        """Those of our bookings that left nothing in Gold, so that no attempt finds its key unknown."""
        target = self._target
        forgotten = []
        copied = select(bookings.c.key).where(bookings.c.key == gold.bookings.c.key)
        left = select(gold.bookings).where(~copied.exists())
        for rows in in_pages(lambda query: self._connection.execute(query).all(), left, gold.bookings.c.key):
            for own in rows:
                kept = ("state", "held_at", "charged_credits", "refunded_credits")
                values = {name: getattr(own, name) for name in kept} | {"rates": self._rates}
                values["settled_at"] = None if own.state == BookingState.HELD else own.held_at
                target.add(bookings, _BLANK | _identity(own) | values)
                if own.charged_credits:
                    self._post_forgotten_charge(own, funds)
                    forgotten.append(own.charged_credits - own.refunded_credits)
        if forgotten:
            target.report.note(
                "missing_charges",
                f"Charges of ours that this Gold has no job for: {len(forgotten):,}, of "
                f"{describe_credits(sum(forgotten))}. They count as paid. Unless Gold's history was "
                "pruned, this is an old copy of its database, whose balances are too high.",
            )

    def note_owed(self) -> None:
        owed = select(gold.bookings).where(gold.bookings.c.owed_runs.is_not(None))
        for own in self._connection.execute(owed.order_by(gold.bookings.c.key)).all():
            price = describe_credits(self._price(load_runs(own.owed_runs)))
            self._target.report.note(
                "owed",
                f"Gold has not taken the charge {own.key} to {own.project}, for usage worth {price}. "
                "The handler charges a Galaxy job in the ledger. Any other needs `bursar charge` again.",
            )

    def _live_holds(self, source: Source, funds: AllocationCopier) -> Iterable[list[Any]]:
        """The shares of each. One of ours that has grown is several reservations in Gold."""
        now, report = self._target.now, self._target.report
        holds: dict[int | str, list[Any]] = defaultdict(list)
        lapsed = 0
        for _, same_hold in groupby(source.rows(_HOLDS), attrgetter("id")):
            shares = [share for share in same_hold if share.account in funds.accounts]
            if not shares or (hold := shares[0]).starts_at is None or (hold.ends_at or 0) <= now:
                lapsed += 1
            elif hold.starts_at > now:
                credits = describe_credits(round(sum(exact(share.amount) for share in shares)))
                report.note(
                    "future_hold", f"{_described(hold)} has not started, and was left out: {credits}."
                )
            else:
                holds[hold.name if (hold.name or "").startswith(self._prefix) else hold.id] += shares
        if lapsed:
            report.note("lapsed_holds", f"Holds that no longer count in Gold, and were left out: {lapsed:,}.")
        return holds.values()

    def _post_forgotten_charge(self, own: Any, funds: AllocationCopier) -> None:
        """Left at 0, it would look uncharged, and `reconcile` would take the credits a second time."""
        named = {"booking_key": own.key, "project": own.project, "user_id": own.user_id}
        allocation_id = funds.history_allocation(own.held_at)
        for kind, credits in (
            (EntryKind.CHARGE, -own.charged_credits),
            (EntryKind.REFUND, own.refunded_credits),
        ):
            if credits:
                self._target.post(own.held_at, kind, allocation_id, amount=credits, **named)

    def _own(self, job_id: str | None, state: str) -> Any:
        if not job_id or not job_id.startswith(self._prefix):
            return None
        key = job_id.removeprefix(self._prefix)
        # A late copy of a request can have left a second charge, or a hold on a job that is settled.
        is_taken = select(bookings.c.key).filter_by(key=key).exists()
        query = select(gold.bookings).filter_by(key=key).where(~is_taken)
        own = self._connection.execute(query).first()
        return own if own and state in (BookingState.CHARGED, own.state) else None


def _described(hold: Any) -> str:
    return f"Gold's hold {hold.id} for job {hold.name}"


def run_of(job: Any) -> Run:
    resources = Resources(
        job.processors or 0, job.nodes or 1, partition=job.queue, qos=job.qos, destination=job.type or None
    )
    return Run(resources, job.seconds or 0)


def _identity(own: Any) -> dict[str, Any]:
    """Not the charged runs: `audit` would price them, and our rates may not be all of Gold's."""
    kept = ("key", "project", "user_id", "machine", "held_runs", "grown_seconds")
    return {name: getattr(own, name) for name in kept}


def copy_funding(source: Source, target: Target, funds: AllocationCopier) -> None:
    for row in source.rows(_FUNDING):
        at = min(row.at or 0, target.now)
        allocation_id = funds.locate(row.allocation, row.account, at)
        # The delta is 0 for an allocation that was not current, which leaves a transfer without a direction.
        sign = {"Deposit": 1, "Withdraw": -1}.get(row.action, 0)
        credits = whole(row.delta) or sign * whole(row.amount)
        if allocation_id and credits:
            reason = ": ".join(filter(None, [f"{row.action.lower()} in Gold", row.description]))
            actor = without_addresses(target.connection, Actor(row.actor or "", reason[:MAX_REASON_LENGTH]))
            kind = EntryKind.DEPOSIT if credits > 0 else EntryKind.WITHDRAWAL
            target.post(at, kind, allocation_id, amount=credits, actor=actor.name, reason=actor.reason)


def copy_jobs(
    source: Source, target: Target, funds: AllocationCopier, bookings: BookingCopier, progress: Progress
) -> None:
    [(total,)] = source.rows(_COUNT)
    report = target.report
    fractions = 0
    progress(0, total)
    for _, same_job in groupby(source.rows(_JOBS), attrgetter("id")):
        rows = list(same_job)
        job = rows[0]
        moves = list(_moves(rows, funds, target.now))
        booking = bookings.add(
            f"gold:{job.id}",
            job.job_id,
            job,
            run_of(job),
            state=BookingState.CHARGED.value,
            held_at=job.created_at or 0,
            settled_at=moves[0][0] if moves else job.modified_at,
            charged_credits=-sum(credits for _, kind, _, credits in moves if kind is not EntryKind.REFUND),
            refunded_credits=sum(credits for _, kind, _, credits in moves if kind is EntryKind.REFUND),
        )
        for at, kind, allocation_id, credits in moves:
            target.post(at, kind, allocation_id, amount=credits, **booking)
        fractions += whole(job.charge) != (job.charge or 0)
        report.counts["jobs"] += 1
        if report.counts["jobs"] % _JOBS_PER_PROGRESS_REPORT == 0:
            progress(report.counts["jobs"], total)
    progress(total, total)
    if fractions:
        message = (
            f"Jobs whose charge was rounded to whole credits: {fractions:,}. No balance depends on that."
        )
        report.note("fraction", message)


def _moves(rows: list[Any], funds: AllocationCopier, now: int) -> Iterator[_Move]:
    """Gold's transactions for one job, completed to what the job's own record says it cost."""
    job = rows[0]
    unexplained = max(whole(job.charge), 0)
    last_id = None
    for row in rows:
        if row.action and (credits := whole(row.amount)) > 0:
            at = min(row.at or 0, now)
            last_id = funds.locate(row.allocation, row.account, at) or funds.history_allocation(at)
            kind, credits = (
                (EntryKind.CHARGE, -credits) if row.action == "Charge" else (EntryKind.REFUND, credits)
            )
            unexplained += credits
            # Taken for a refund, it would leave the charge too high, and `reconcile` would lower it again.
            yield at, EntryKind.CORRECTION if row.is_correction else kind, last_id, credits
    if unexplained:
        at = min(job.modified_at or 0, now)
        kind = EntryKind.CHARGE if unexplained > 0 else EntryKind.REFUND
        yield at, kind, last_id or funds.history_allocation(at), -unexplained
