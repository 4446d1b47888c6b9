"""One import. Each page is read, and then stored in a transaction of its own, so it can stop anywhere.

It keeps no mark of how far it came. Going through Galaxy's list of jobs again is quick, and also finds those
that have ended since, or that a restored Galaxy has given old ids.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from enum import Enum

from sqlalchemy import select

from accounting.database import in_batches
from accounting.people import Vouching
from galaxy_runner.attempts.attempt import Outcome, make_job_key
from galaxy_runner.attempts.imported_jobs import Identity, ImportedJobs
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.books import Books
from galaxy_runner.galaxy_groups import read_groups_of
from galaxy_runner.history_import.galaxy_jobs import Listed, id_range, list_jobs, read_past_jobs
from galaxy_runner.reconcile.galaxy_database import GalaxyDatabase

_JOBS_PER_PAGE = 2000
# Galaxy may store a job's metrics after its end, so one that was imported sooner is read again.
_SETTLED_SECONDS = 600


class Fate(str, Enum):
    """What an import made of a job."""

    IMPORTED = "imported"
    IMPORTED_BEFORE = "imported_before"
    NOT_ENDED = "not_ended"
    IN_THE_BOOKS = "in_the_books"
    COPIED = "copied"
    NOT_RUN = "not_run"
    ERASED = "erased"


class HistoryImport:
    """Its `counts` stand whenever it stops. Raises Unreachable."""

    def __init__(self, books: Books, galaxy: GalaxyDatabase) -> None:
        self.counts: Counter[Fate] = Counter()
        self._database = books.database
        self._galaxy = galaxy
        self._kept = ImportedJobs(books.database)
        self._installation = AttemptStore(books.database).installation
        self._erased = {user.galaxy_user_id: user for user in books.people.everyone() if user.erased}
        self._purged = {account.id for account in galaxy.purged_accounts()}
        # By Galaxy's id. None for a person who is erased or purged.
        self._account_ids: dict[int, int | None] = {}

    def run(self, since: float, progress: Callable[[float], None]) -> None:
        """`progress` is told the share that is done."""
        self._meet({account.galaxy_user_id for account in self._kept.accounts()})
        with self._galaxy.reading() as connection:
            ids = id_range(connection)
        below_id, newest_at = ids.stop, 0.0
        while page := self._page_below(below_id):
            below_id = page[-1].id
            self._import([job for job in page if job.created_at >= since])
            # A history from another Galaxy brings its own dates.
            made_at = max((job.created_at for job in page if not job.imported), default=None)
            if made_at is not None and made_at < since:
                break
            newest_at = max(newest_at, made_at or 0)
            by_time = (newest_at - made_at) / (newest_at - since + 1) if made_at else 0
            progress(max((ids.stop - below_id) / max(len(ids), 1), by_time))

    def _page_below(self, job_id: int) -> list[Listed]:
        with self._galaxy.reading() as connection:
            return list_jobs(connection, job_id, _JOBS_PER_PAGE)

    def _import(self, page: Sequence[Listed]) -> None:
        if not page:
            return
        fates = {job: fate for job in page if (fate := _plainly(job))}
        ended = [job for job in page if job not in fates]
        fates |= dict.fromkeys(self._with_attempts(ended), Fate.IN_THE_BOOKS)
        self._meet({job.user_id for job in ended if job.user_id is not None and job not in fates})
        known = self._kept.seconds_since_end(page[-1].id, page[0].id)
        outdated, wanted = [], []
        for job in ended:
            identity = Identity(job.id, job.created_at)
            if job in fates:
                # `reconcile` may have booked it since.
                outdated += [identity] if identity in known else []
            elif job.user_id in self._account_ids and self._account_ids[job.user_id] is None:
                fates[job] = Fate.ERASED
            elif identity not in known:
                wanted.append(job)
            else:
                fates[job] = Fate.IMPORTED_BEFORE
                if known[identity] < _SETTLED_SECONDS:
                    outdated.append(identity)
                    wanted.append(job)
        with self._galaxy.reading() as connection:
            found = read_past_jobs(connection, wanted)
        rows = [row | {"account_id": self._account_ids.get(job.user_id or 0)} for job, row in found.items()]
        self._kept.replace(outdated, rows)
        self.counts.update(fates.get(job, Fate.IMPORTED if job in found else Fate.NOT_RUN) for job in page)

    def _with_attempts(self, jobs: Sequence[Listed]) -> list[Listed]:
        """One that Galaxy split has an attempt for each task. One that was handed back ran without it."""
        tasks = self._galaxy.first_tasks([job.id for job in jobs])
        by_key = {
            make_job_key(self._installation, id_tag, job.created_at): job
            for job in jobs
            for id_tag in [str(job.id), *([f"{job.id}_{tasks[job.id]}"] if job.id in tasks else [])]
        }
        query = select(attempts.c.job_key, attempts.c.outcome)
        return [
            by_key[job_key]
            for batch in in_batches(by_key)
            for job_key, outcome in self._database.rows(query.where(attempts.c.job_key.in_(batch)))
            if outcome != Outcome.HANDED_BACK
        ]

    def _meet(self, galaxy_user_ids: Collection[int]) -> None:
        """Each account is read once in a run. Its address only names it, so nobody need vouch for that."""
        for batch in in_batches(each for each in galaxy_user_ids if each not in self._account_ids):
            accounts = self._galaxy.accounts(batch, Vouching())
            with self._galaxy.reading() as connection:
                groups = read_groups_of(connection, batch)
            present = [
                account
                for account in accounts.values()
                if account.id not in self._purged
                and not ((user := self._erased.get(account.id)) and user.is_tied_to(account))
            ]
            self._account_ids |= dict.fromkeys(accounts) | self._kept.note_accounts(present, groups)


def _plainly(job: Listed) -> Fate | None:
    if job.is_copy:
        return Fate.COPIED
    if not job.has_ended:
        return Fate.NOT_ENDED
    return None if job.went_to_a_runner else Fate.NOT_RUN
