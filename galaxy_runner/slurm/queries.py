"""Queries to Slurm about a set of attempts. Each takes one `squeue` or one `sacct` for a cluster."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from cluster_state.commands import NoAnswer
from cluster_state.hostlists import expand_hosts
from cluster_state.model import Job, JobState, Node
from cluster_state.slurm.jobs import (
    NoAccounting,
    list_history,
    list_nodes,
    list_pending,
    list_queue,
    list_unlaunched,
)
from cluster_state.slurm.records import JobRecord, Listing, UnreadableRecord
from galaxy_runner.attempts.attempt import Attempt, Billing, join_external_id, split_external_id
from galaxy_runner.attempts.backend import CLOCK_MARGIN_SECONDS
from galaxy_runner.attempts.states import SENT_STATES
from galaxy_runner.spec import Option, Spec, SpecError, parse_spec


def key_in(job_name: str) -> str:
    """The would-be key at the end of a Slurm job's name."""
    return job_name.rpartition("::")[2].partition(".")[0]


def submitted_spec(attempt: Attempt) -> Spec | None:
    """None for a job that was only found in Slurm, or whose specification cannot be read."""
    is_observed = attempt.billing is Billing.OBSERVED
    return _parsed(attempt.request.get("native_spec", "") if is_observed else attempt.native_spec)


@lru_cache(maxsize=1024)
def _parsed(native_spec: str) -> Spec | None:
    try:
        return parse_spec(native_spec) if native_spec else None
    except SpecError:
        return None


class NodeCatalogue:
    """Asks each cluster for its nodes once at most, and only when a run needs them."""

    def __init__(self) -> None:
        self._by_cluster: dict[str | None, dict[str, Node] | NoAnswer] = {}

    def nodes_of(self, attempt: Attempt, record: JobRecord) -> list[Node]:
        """Empty unless Slurm still shows them all. Raises NoAnswer."""
        cluster = record.cluster if attempt.clusters else None
        if cluster not in self._by_cluster:
            try:
                self._by_cluster[cluster] = {node.name: node for node in list_nodes(cluster)}
            except NoAnswer as silence:
                self._by_cluster[cluster] = silence
        known = self._by_cluster[cluster]
        if isinstance(known, NoAnswer):
            raise NoAnswer(str(known))
        names = expand_hosts(record.node_list)
        return [known[name] for name in names] if known.keys() >= set(names) else []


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
            if key in line or line.partition("|")[0] == split_external_id(attempt.external_id or "?")[0]:
                raise UnreadableRecord(f"Slurm's line about it cannot be read: {line[:300]!r}")
        uid = str(attempt.unix_uid)
        named = [record for record in self.with_key(key) if record.uid == uid]
        return named or self._unnamed_records_of(attempt)

    def _unnamed_records_of(self, attempt: Attempt) -> list[JobRecord]:
        """A job that was inherited or renamed. Slurm reuses ids, so something else must match too."""
        if attempt.external_id is None:
            return []
        if self._by_id is None:
            self._by_id = defaultdict(list)
            for record in self.listing.records:
                self._by_id[record.job_id].append(record)
        job_id, _ = split_external_id(attempt.external_id)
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
        ids = [split_external_id(attempt.external_id)[0] for attempt in group if attempt.external_id]
        since = start_of_search(group)
        return list_history(uids_of(group), since, cluster, ids if len(ids) == len(group) else ())

    return _ask(attempts, history)


def clusters_of(attempt: Attempt) -> tuple[str | None, ...]:
    if attempt.external_id:
        return (split_external_id(attempt.external_id)[1],)
    return attempt.clusters or (None,)


def slurm_id_of(record: JobRecord, attempt: Attempt) -> str:
    return join_external_id(record.job_id, None if clusters_of(attempt) == (None,) else record.cluster)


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
        if attempt.external_id:
            job_id, cluster = split_external_id(attempt.external_id)
            by_cluster[cluster][job_id] = attempt
    return by_cluster


def uids_of(attempts: Iterable[Attempt]) -> set[int]:
    return {attempt.unix_uid for attempt in attempts}


def start_of_search(attempts: Iterable[Attempt]) -> float:
    """`sacct` rejects a start in the future, where a clock that has been set back leaves an attempt."""
    return min(time.time(), *(attempt.created_at for attempt in attempts)) - CLOCK_MARGIN_SECONDS


# Slurm's reasons that no other job's end can remove.
_LASTING_REASON = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|MaxMemPerLimit|Invalid(Account|QOS)"
    r"|(Account|QOS)NotAllowed|(Assoc|QOS)Max\w+Per(Job|JobLimit|Node)|QOSMin\w+|DependencyNeverSatisfied"
    r"|.* use this partition .*"
)


def stuck_reasons(attempts: Iterable[Attempt]) -> dict[str, str]:
    """By key, why a job will not start until someone changes the cluster or releases it. Raises NoAnswer.

    Such jobs are reported and never cancelled, since an administrator may be about to mend the partition.
    """
    local = (attempt for attempt in attempts if attempt.state in SENT_STATES and not attempt.login)
    return {
        by_id[job.id].key: job.reason
        for cluster, by_id in by_cluster_and_job_id(local).items()
        for job in list_pending(uids_of(by_id.values()), cluster)
        if job.id in by_id and _is_stuck(job, by_id[job.id])
    }


def _is_stuck(job: Job, attempt: Attempt) -> bool:
    if job.reason == "JobHeldUser" and (spec := submitted_spec(attempt)) and Option("hold") in spec.options:
        return False  # The site submits it held, and releases it itself.
    # Slurm holds a job by taking its priority away, and has many ways to say why.
    is_lasting = job.priority == 0 or bool(_LASTING_REASON.fullmatch(job.reason))
    # A job of several partitions can show the reason of one, and yet start in another.
    return is_lasting and (job.is_blocked or job.state is JobState.HELD)


def ask_whether_unlaunched(doubted: Collection[Attempt]) -> dict[str, bool | NoAnswer | NoAccounting]:
    """By key, from one `sacct` for each cluster. False may yet turn to True while slurmdbd lags."""
    answers: dict[str, bool | NoAnswer | NoAccounting] = {}
    for cluster, by_id in by_cluster_and_job_id(doubted).items():
        group = by_id.values()
        try:
            unlaunched_ids = list_unlaunched(uids_of(group), start_of_search(group), by_id, cluster)
        except (NoAnswer, NoAccounting) as silence:
            answers |= {attempt.key: silence for attempt in group}
        else:
            answers |= {attempt.key: job_id in unlaunched_ids for job_id, attempt in by_id.items()}
    return answers
