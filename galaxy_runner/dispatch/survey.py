"""What Slurm says about a set of attempts, from at most one `squeue` and one `sacct` for each cluster."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from cluster_state.commands import NoAnswer
from cluster_state.slurm.jobs import NoAccounting, list_history, list_queue
from cluster_state.slurm.records import JobRecord, Listing, UnreadableRecord
from galaxy_runner.dispatch.attempt import Attempt, Billing, join_slurm_id, key_in, split_slurm_id
from galaxy_runner.dispatch.uncounted import NodeCatalogue

# `sacct` goes by the controller's clock and attempts by the handler's.
CLOCK_MARGIN_SECONDS = 3600


class JobIndex:
    """One cluster's listing, searchable by attempt."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        # Nearly every key is on one record, and a list for each would set off the garbage collector.
        self.first_by_key: dict[str, JobRecord] = {}
        self.others_by_key: dict[str, list[JobRecord]] = defaultdict(list)
        for record in listing.records:
            key = key_in(record.name)
            if self.first_by_key.setdefault(key, record) is not record:
                self.others_by_key[key].append(record)
        self._by_id: dict[str, list[JobRecord]] | None = None

    def with_key(self, key: str) -> list[JobRecord]:
        first = self.first_by_key.get(key)
        return [first, *self.others_by_key.get(key, ())] if first else []

    def records_of(self, attempt: Attempt) -> list[JobRecord]:
        key = attempt.key
        for line in self.listing.unreadable_lines:
            # A line that was cut short has lost the name, which comes last.
            if key in line or line.partition("|")[0] == split_slurm_id(attempt.slurm_job_id or "?")[0]:
                raise UnreadableRecord(f"Slurm's line about it cannot be read: {line[:300]!r}")
        uid = str(attempt.unix_uid)
        named = [record for record in self.with_key(key) if record.uid == uid]
        return named or self._unnamed_records_of(attempt)

    def _unnamed_records_of(self, attempt: Attempt) -> list[JobRecord]:
        """A job that was inherited or renamed. Slurm reuses ids, so something else must match too."""
        if attempt.slurm_job_id is None:
            return []
        if self._by_id is None:
            self._by_id = defaultdict(list)
            for record in self.listing.records:
                self._by_id[record.job_id].append(record)
        job_id, _ = split_slurm_id(attempt.slurm_job_id)
        return [record for record in self._by_id.get(job_id, ()) if _looks_like(record, attempt)]


def _looks_like(record: JobRecord, attempt: Attempt) -> bool:
    # Galaxy's command-line runner does not start a job in its directory, but names it after the Galaxy job.
    has_galaxys_name = record.name.startswith(f"g{attempt.galaxy_job_id}_") and "::" not in record.name
    return record.directory == attempt.directory or (
        attempt.billing is Billing.INHERITED and has_galaxys_name
    )


@dataclass
class Answers:
    """For each cluster that was asked, its listing or the reason that there is none."""

    by_cluster: dict[str | None, JobIndex | NoAnswer | NoAccounting] = field(default_factory=dict)
    nodes: NodeCatalogue = field(default_factory=NodeCatalogue)

    def records_of(self, attempt: Attempt) -> list[JobRecord]:
        """Raises NoAnswer or NoAccounting rather than say that there are none."""
        records = []
        for cluster in clusters_of(attempt):
            answer = self.by_cluster[cluster]
            if not isinstance(answer, JobIndex):
                # A copy, since raising one exception for thousands of attempts piles up its traceback.
                raise NoAccounting if isinstance(answer, NoAccounting) else NoAnswer(str(answer))
            records += answer.records_of(attempt)
        return records

    def sole_records(self) -> Iterator[tuple[str | None, str, JobRecord]]:
        """Cluster, key and record, wherever a key is certain to be on just one record."""
        for cluster, answer in self.by_cluster.items():
            if isinstance(answer, JobIndex) and not answer.listing.unreadable_lines:
                for key, record in answer.first_by_key.items():
                    if key not in answer.others_by_key:
                        yield cluster, key, record

    @property
    def failures(self) -> dict[str | None, NoAnswer]:
        return {name: answer for name, answer in self.by_cluster.items() if isinstance(answer, NoAnswer)}


def ask_controllers(attempts: Collection[Attempt]) -> Answers:
    return _ask(attempts, lambda cluster, group: list_queue(uids_of(group), cluster))


def ask_accounting(attempts: Collection[Attempt]) -> Answers:
    def history(cluster: str | None, group: list[Attempt]) -> Listing:
        ids = [split_slurm_id(attempt.slurm_job_id)[0] for attempt in group if attempt.slurm_job_id]
        since = start_of_search(group)
        return list_history(uids_of(group), since, cluster, ids if len(ids) == len(group) else ())

    return _ask(attempts, history)


def clusters_of(attempt: Attempt) -> tuple[str | None, ...]:
    if attempt.slurm_job_id:
        return (split_slurm_id(attempt.slurm_job_id)[1],)
    return attempt.clusters or (None,)


def slurm_id_of(record: JobRecord, attempt: Attempt) -> str:
    return join_slurm_id(record.job_id, None if clusters_of(attempt) == (None,) else record.cluster)


def _ask(attempts: Iterable[Attempt], query: Callable[[str | None, list[Attempt]], Listing]) -> Answers:
    groups: dict[str | None, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        for cluster in clusters_of(attempt):
            groups[cluster].append(attempt)
    answers = Answers()
    for cluster, group in groups.items():
        try:
            answers.by_cluster[cluster] = JobIndex(query(cluster, group))
        except (NoAnswer, NoAccounting) as silence:
            answers.by_cluster[cluster] = silence
    return answers


def by_cluster_and_job_id(attempts: Iterable[Attempt]) -> dict[str | None, dict[str, Attempt]]:
    """Those that have a Slurm id."""
    by_cluster: dict[str | None, dict[str, Attempt]] = defaultdict(dict)
    for attempt in attempts:
        if attempt.slurm_job_id:
            job_id, cluster = split_slurm_id(attempt.slurm_job_id)
            by_cluster[cluster][job_id] = attempt
    return by_cluster


def uids_of(attempts: Iterable[Attempt]) -> set[int]:
    return {attempt.unix_uid for attempt in attempts}


def start_of_search(attempts: Iterable[Attempt]) -> float:
    """`sacct` rejects a start in the future, where a clock that has been set back leaves an attempt."""
    return min(time.time(), *(attempt.created_at for attempt in attempts)) - CLOCK_MARGIN_SECONDS
