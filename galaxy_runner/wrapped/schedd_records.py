"""What the schedds have on record of the attempts that were sent to HTCondor.

Unlike the event log, which Galaxy's runners read, that is not in the job's directory.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from cluster_state.commands import NoAnswer
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.backend import CLOCK_MARGIN_SECONDS
from galaxy_runner.wrapped.schedd import Ad, Schedd
from galaxy_runner.wrapped.schedd_ads import KEY_ATTRIBUTE, ScheddJob, read_ad

log = logging.getLogger(__name__)


class _Known(NamedTuple):
    job: ScheddJob
    at: float


def _schedd_of(attempt: Attempt) -> Schedd | None:
    stored = attempt.request.get("schedd")
    return None if stored is None else Schedd(**stored)


class ScheddRecords:
    """Each schedd is asked once for its queue, and once for the jobs that have newly left it."""

    def __init__(self) -> None:
        self._known: dict[str, _Known] = {}
        self._silent_keys: set[str] = set()
        self._silent_schedds: set[Schedd] = set()
        # In neither queue nor history, like a job that the stock runner submitted. Sought again as it ends.
        self._unknown_keys: set[str] = set()

    def read(self, attempts: Iterable[Attempt], live_ids: Mapping[str, str | None]) -> None:
        """Forgets all others. `live_ids` has those that have not ended in Galaxy, with any external id."""
        unsubmitted_keys = {key for key, external_id in live_ids.items() if not external_id}
        by_schedd: dict[Schedd, dict[str, Attempt]] = defaultdict(dict)
        earlier, self._known, self._silent_keys = self._known, {}, set()
        unknown, self._unknown_keys = self._unknown_keys & live_ids.keys(), set()
        for attempt in attempts:
            known = earlier.get(attempt.key)
            if known and known.job.is_over:
                self._known[attempt.key] = known
            elif (schedd := _schedd_of(attempt)) is not None:
                by_schedd[schedd][attempt.key] = attempt
        for schedd, own in by_schedd.items():
            try:
                found = _ask(schedd, own, unsubmitted_keys | unknown)
            except NoAnswer as silence:
                if schedd not in self._silent_schedds:
                    log.warning("HTCondor gave no answer, so its jobs are timed by their runner: %s", silence)
                self._silent_schedds.add(schedd)
                self._silent_keys.update(own)
                self._known |= {key: earlier[key] for key in own if key in earlier}
            else:
                self._silent_schedds.discard(schedd)
                self._unknown_keys |= own.keys() - found.keys() - unsubmitted_keys
                self._known |= {key: _after(earlier.get(key), job) for key, job in found.items()}

    def is_silent_about(self, attempt: Attempt) -> bool:
        return attempt.key in self._silent_keys

    def job_of(self, attempt: Attempt) -> ScheddJob | None:
        """None without an answer, and if the schedd never had it or has forgotten it."""
        known = self._known.get(attempt.key)
        return known.job if known and not self.is_silent_about(attempt) else None

    def presumed_job_of(self, attempt: Attempt, running_until: float) -> ScheddJob | None:
        """Without an answer, one that was running has gone on for as long as its runner has seen."""
        known = self._known.get(attempt.key)
        if known is None or not (known.job.is_running and self.is_silent_about(attempt)):
            return known.job if known else None
        return known.job._replace(seconds=known.job.seconds + max(round(running_until - known.at), 0))

    def remove(self, attempt: Attempt, cluster_id: str) -> None:
        schedd = _schedd_of(attempt)
        assert schedd is not None
        log.warning("(%s) Removing HTCondor's job %s, which its runner has left", attempt.key, cluster_id)
        try:
            schedd.remove(attempt.key, cluster_id)
        except NoAnswer as failure:
            log.warning("(%s) Could not be removed, and will be tried again: %s", attempt.key, failure)


def _ask(schedd: Schedd, own: dict[str, Attempt], unsought_keys: Set[str]) -> dict[str, ScheddJob]:
    """The queue comes first, since a job is in the history by the time that it has left that."""
    found = _jobs_among(schedd.queue(), own)
    if gone := {key: each for key, each in own.items() if key not in found and key not in unsought_keys}:
        since = min(each.created_at for each in gone.values()) - CLOCK_MARGIN_SECONDS
        found |= _jobs_among(schedd.history(gone, since), gone)
    return found


def _jobs_among(ads: list[Ad], own: dict[str, Attempt]) -> dict[str, ScheddJob]:
    """A job router copies a key to its own job, and so could anyone who reads the queue."""
    keyed = ((str(ad.get(KEY_ATTRIBUTE.lower())), ad) for ad in ads)
    jobs = [(key, read_ad(ad)) for key, ad in keyed if key in own]
    jobs.sort(key=lambda pair: -int(pair[1].cluster_id))
    return {key: job for key, job in jobs if own[key].external_id in (None, job.cluster_id)}


def _after(earlier: _Known | None, job: ScheddJob) -> _Known:
    """The ad of a job that was removed while it was suspended no longer says since when."""
    if earlier and earlier.job.is_suspended and job.is_suspended and job.is_over:
        job = job._replace(seconds=earlier.job.seconds)
    return _Known(job, time.time())
