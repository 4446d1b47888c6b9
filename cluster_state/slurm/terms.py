"""The terms on which Slurm runs a job in a partition: whether it is let in, and which limits it has there.

A job whose account or QoS is not known gets the best terms of all that it could have.
"""

from functools import lru_cache
from typing import NamedTuple

from cluster_state.model import Queue, SlurmRules
from cluster_state.slurm.standing import NO_LIMITS, WALL_SECONDS, Association, Qos, SlurmLimits, Standing

# The flags by which a job's QoS lifts a limit of the partition itself.
LIFTS_TIME, LIFTS_MAX_NODES, LIFTS_MIN_NODES = "PartitionTimeLimit", "PartitionMaxNodes", "PartitionMinNodes"
_LIFTS = frozenset({LIFTS_TIME, LIFTS_MAX_NODES, LIFTS_MIN_NODES})
_NO_LIMIT = 2**63
_NO_QOS = Qos()


class Applicant(NamedTuple):
    """What a job says of itself that bears on its terms."""

    account: str | None = None
    qos: str | None = None
    has_reservation: bool = False
    # If so, it is submitted by someone other than the user whose standing was read.
    as_real_user: bool = False


class Terms(NamedTuple):
    # Why the job is not let in, as what the partition does: "does not admit the QoS normal".
    bar: str = ""
    limits: SlurmLimits = NO_LIMITS
    # The flags that its QoS surely has, and those that it may have.
    lifts: frozenset[str] = frozenset()
    may_lift: frozenset[str] = frozenset()
    # If so, Slurm also holds the request itself to the limits, as it is submitted.
    denies_on_limit: bool = False


def usual_identity(
    queue: Queue, rules: SlurmRules, standing: Standing, job: Applicant
) -> tuple[str | None, str | None]:
    """The job's account and QoS, unless a plugin of Slurm's changes them. None is unknown."""
    account = job.account or standing.default_account
    own = None if job.as_real_user else _association(standing, rules, account, queue)
    return own.account if own else job.account, job.qos or (own.default_qos if own else None)


@lru_cache(maxsize=4096)
def terms_of(queue: Queue, rules: SlurmRules, standing: Standing, job: Applicant) -> Terms:
    if bar := _bar_of_user(queue, standing, job):
        return Terms(bar)
    associations = _possible_associations(queue, rules, standing, job)
    if not associations:
        return Terms("is not among those in which the job's Slurm account may be used")
    possible = [
        _terms(queue, rules, standing, association.account if association else job.account, association, qos)
        for association in associations
        for qos in _possible_qos(rules, standing, job, association)
    ]
    if all(each.bar for each in possible):
        return possible[0]
    return _best([each for each in possible if not each.bar])


def _bar_of_user(queue: Queue, standing: Standing, job: Applicant) -> str:
    if queue.needs_reservation and not job.has_reservation:
        return "takes only jobs with a reservation"
    if queue.is_root_only and (job.as_real_user or standing.is_superuser is False):
        return "takes only root's jobs"
    if job.as_real_user or standing.is_superuser or not queue.allowed_groups:
        return ""
    is_outsider = all(standing.groups.get(name) is False for name in queue.allowed_groups)
    return "is kept for other Unix groups" if is_outsider else ""


def _association(standing: Standing, rules: SlurmRules, account: str, queue: Queue) -> Association | None:
    own = {each.partition.lower(): each for each in standing.associations if each.account == account.lower()}
    found = own.get(queue.name.lower()) or own.get("")
    if found or "associations" in rules.enforced or account == standing.default_account:
        return found
    return _association(standing, rules, standing.default_account, queue)  # So does Slurm.


def _possible_associations(
    queue: Queue, rules: SlurmRules, standing: Standing, job: Applicant
) -> list[Association | None]:
    """None stands for one that is not known."""
    known = {each.account for each in standing.associations}
    is_enforced = "associations" in rules.enforced
    account = (job.account or standing.default_account).lower()
    # An account that is newer than the reading is left to Slurm.
    if job.as_real_user or not known or (is_enforced and account not in known):
        return [None]
    accounts = sorted(known) if rules.has_submit_plugin and not job.account else [account]
    found = [_association(standing, rules, each, queue) for each in accounts]
    return [each for each in found if each or not is_enforced]


def _possible_qos(
    rules: SlurmRules, standing: Standing, job: Applicant, association: Association | None
) -> list[str | None]:
    """None stands for one that is not known, or for none at all without slurmdbd."""
    if rules.has_accounting is False:
        return [None]
    if job.qos:
        return [*job.qos.lower().split(",")]
    if association and not rules.has_submit_plugin:
        return [association.default_qos]
    return [*standing.qos] or [None]


def _terms(
    queue: Queue,
    rules: SlurmRules,
    standing: Standing,
    account: str | None,
    association: Association | None,
    qos_name: str | None,
) -> Terms:
    if account and not _admits_account(queue, rules, account.lower(), association):
        return Terms(f"does not admit the Slurm account {account}")
    if qos_name and not _admits(queue.allowed_qos, queue.denied_qos, {qos_name}):
        return Terms(f"does not admit the QoS {qos_name}")
    qos = standing.qos.get(qos_name or "")
    if qos is None:
        return Terms(may_lift=_LIFTS if qos_name or rules.has_accounting else frozenset())
    is_bound = "qos" in rules.enforced and not (standing.is_superuser or standing.is_operator)
    if is_bound and association and qos_name not in association.allowed_qos:
        return Terms(f"does not give the Slurm account {account} the QoS {qos_name}")
    lifts = qos.flags & _LIFTS
    partition_qos = standing.qos.get(queue.qos.lower()) if queue.qos else _NO_QOS
    if "limits" not in rules.enforced or partition_qos is None:
        return Terms(lifts=lifts, may_lift=lifts)
    first, second = (qos, partition_qos) if "OverPartQOS" in qos.flags else (partition_qos, qos)
    factor = first.limit_factor or second.limit_factor or 1
    # Each limit is that of the first to set it, even if a later one is lower.
    limits = {
        key: int(most * factor) if key[0] in ("MaxTRES", "GrpTRES") else most
        for key, most in (association.limits if association else {}).items()
    }
    limits |= _absolute(second) | _absolute(first)
    unknowable = ("MaxWall", "MaxTRESMins", "GrpTRESRunMins") if "UsageFactorSafe" in qos.flags else ()
    counted = {
        (name, tres): amount
        for (name, tres), amount in limits.items()
        if amount < _NO_LIMIT and name not in unknowable
        if not tres.startswith("gres/") or tres in rules.tracked
    }
    return Terms("", counted, lifts, lifts, "DenyOnLimit" in first.flags | second.flags)


def _absolute(qos: Qos) -> dict[tuple[str, str], int]:
    """Limits that are percentages of the cluster are left to Slurm."""
    is_relative = "Relative" in qos.flags
    return {key: _NO_LIMIT if is_relative and key != WALL_SECONDS else n for key, n in qos.limits.items()}


def _admits_account(queue: Queue, rules: SlurmRules, account: str, association: Association | None) -> bool:
    if not rules.has_account_trees:
        return _admits(queue.allowed_accounts, queue.denied_accounts, {account})
    if "associations" not in rules.enforced:
        return True
    if association and association.lineage:
        return _admits(queue.allowed_accounts, queue.denied_accounts, set(association.lineage))
    return bool(queue.allowed_accounts) or account not in queue.denied_accounts


def _admits(allowed: tuple[str, ...], denied: tuple[str, ...], names: set[str]) -> bool:
    return not names.isdisjoint(allowed) if allowed else names.isdisjoint(denied)


def _best(possible: list[Terms]) -> Terms:
    shared = set.intersection(*(set(each.limits) for each in possible))
    return Terms(
        limits={
            key: (min if key[0] == "MinTRES" else max)(each.limits[key] for each in possible)
            for key in sorted(shared)
        },
        lifts=frozenset.intersection(*(each.lifts for each in possible)),
        may_lift=frozenset.union(*(each.may_lift for each in possible)),
        denies_on_limit=all(each.denies_on_limit for each in possible),
    )


def is_preemptible(queue: Queue, rules: SlurmRules, standing: Standing) -> bool:
    """By a partition of a higher tier, or by a QoS that preempts all those that the partition is for."""
    if not rules.preempts_by_qos:
        return queue.is_outranked
    prey = {name for qos in standing.qos.values() for name in qos.preempts}
    return queue.qos.lower() in prey or bool(queue.allowed_qos and prey.issuperset(queue.allowed_qos))
