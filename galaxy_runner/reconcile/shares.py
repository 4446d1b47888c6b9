"""Which of the portal's jobs were charged, observed, free, or outside the books."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from sqlalchemy import Row, Text, case, select, type_coerce

from accounting.database import Database, in_batches
from cluster_state.times import timestamp
from galaxy_runner.attempts.attempt import NEVER_SUBMITTED, Billing, make_job_key
from galaxy_runner.attempts.tables import attempts, installation
from galaxy_runner.config import Config
from galaxy_runner.policy.request import HOUSEKEEPING_TOOL_IDS
from galaxy_runner.policy.wording import counted
from galaxy_runner.reconcile.galaxy_database import GalaxyDatabase
from galaxy_runner.reconcile.job_history import EndedJob


class Standing(str, Enum):
    """How a job that ran stands in the books."""

    CHARGED = "charged"
    OBSERVED = "observed"
    FREE = "free"
    HOUSEKEEPING = "housekeeping"
    OUTSIDE = "outside"

    @property
    def in_words(self) -> str:
        words = {"free": "free by destination", "housekeeping": "free as housekeeping"}
        return (words | {"outside": "outside the books"}).get(self, self.value)


@dataclass
class Tally:
    """Of one destination at one runner, or of them all."""

    jobs: Counter[Standing] = field(default_factory=Counter)
    cpu_seconds: Counter[Standing] = field(default_factory=Counter)
    # Galaxy's ids of the latest jobs without and with an attempt. An upload or the like needs none.
    last_unbooked_id: int = 0
    last_booked_id: int = 0

    @property
    def is_escaping(self) -> bool:
        """False once the destination's jobs have come into the books."""
        return self.last_unbooked_id > self.last_booked_id

    def facts(self) -> dict[str, dict[str, int]]:
        return {
            "jobs": {each.value: self.jobs[each] for each in Standing},
            "cpu_seconds": {each.value: self.cpu_seconds[each] for each in Standing},
        }

    def in_words(self) -> str:
        total = self.jobs.total()
        parts = [f"{percent(self.jobs[each], total)} {each.in_words}" for each in Standing if self.jobs[each]]
        return f"{counted(total, 'job')} ran" + (f": {', '.join(parts)}" if parts else "")


@dataclass
class Shares:
    """Of the jobs that ended in a period, which starts no earlier than the books."""

    since: float
    # By the ids of destination and runner.
    places: dict[tuple[str, str], Tally] = field(default_factory=lambda: defaultdict(Tally))

    @property
    def total(self) -> Tally:
        tallies = self.places.values()
        return Tally(
            sum((each.jobs for each in tallies), Counter()),
            sum((each.cpu_seconds for each in tallies), Counter()),
        )

    def ranked(self) -> list[tuple[tuple[str, str], Tally]]:
        """Those with most jobs outside the books come first."""
        return sorted(
            self.places.items(),
            key=lambda item: (-item[1].jobs[Standing.OUTSIDE], -item[1].jobs.total(), item[0]),
        )

    def facts(self) -> dict[str, Any]:
        since = timestamp(self.since)
        places = [
            {"destination": destination, "runner": runner, **tally.facts()}
            for (destination, runner), tally in self.ranked()
        ]
        return {"since": since, **self.total.facts(), "destinations": places}


def percent(part: int, whole: int) -> str:
    """Never 0% for something, nor 100% for less than all."""
    share = part / whole if whole else 0
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def read_shares(
    config: Config, books: Database, galaxy: GalaxyDatabase, since: float, until: float
) -> Shares:
    """A job counts once, by its last run. Raises Unreachable."""
    name, began_at = books.rows(select(installation.c.name, installation.c.created_at))[0]
    free_tools = () if config.dispatch.charge_housekeeping else HOUSEKEEPING_TOOL_IDS
    shares = Shares(max(since, began_at))
    for jobs in galaxy.ended_jobs(since, until, made_since=began_at):
        sent = _last_sent(books, {make_job_key(name, str(job.id), job.created_at): job for job in jobs})
        # A job that Galaxy split has an attempt for each of its tasks.
        others = {job.id: job for job in jobs if job.id not in sent}
        tasks = galaxy.first_tasks(list(others)) if others else {}
        sent |= _last_sent(
            books,
            {
                make_job_key(name, f"{id_}_{task}", others[id_].created_at): others[id_]
                for id_, task in tasks.items()
            },
        )
        for job in jobs:
            tally, attempt = shares.places[job.destination, job.runner_id], sent.get(job.id)
            standing = _standing(attempt, job.tool in free_tools)
            tally.jobs[standing] += 1
            tally.cpu_seconds[standing] += job.cpu_seconds
            if attempt:
                tally.last_booked_id = max(tally.last_booked_id, job.id)
            elif job.tool not in HOUSEKEEPING_TOOL_IDS:
                tally.last_unbooked_id = max(tally.last_unbooked_id, job.id)
    return shares


def _says(reason: str) -> Any:
    """By its text, since parsing every request would take most of the time."""
    return type_coerce(attempts.c.request, Text).contains(f'"free_because":"{reason}"')


_FREE_AS = case(
    (attempts.c.billing == Billing.CHARGED.value, None),
    (_says("housekeeping"), Standing.HOUSEKEEPING.value),
    (_says("destination") | (attempts.c.billing == Billing.FREE.value), Standing.FREE.value),
)
_SENT = (
    select(*attempts.c["job_key", "destination", "billing", "outcome"], _FREE_AS.label("free_as"))
).order_by(attempts.c.number)


def _last_sent(books: Database, jobs: dict[str, EndedJob]) -> dict[int, Row[Any]]:
    """By Galaxy's id. An attempt at another destination was for an earlier run."""
    return {
        jobs[row.job_key].id: row
        for batch in in_batches(jobs)
        for row in books.rows(_SENT.where(attempts.c.job_key.in_(batch)))
        if row.outcome not in NEVER_SUBMITTED and row.destination in ("", jobs[row.job_key].destination)
    }


def _standing(attempt: Row[Any] | None, is_free_tool: bool) -> Standing:
    if attempt and attempt.free_as:
        return Standing(attempt.free_as)
    if attempt and attempt.billing != Billing.INHERITED:
        return Standing(attempt.billing)
    return Standing.HOUSEKEEPING if is_free_tool else Standing.OUTSIDE
