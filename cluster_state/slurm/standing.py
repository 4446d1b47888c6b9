"""A Unix user's standing with Slurm: their groups, their associations and every QoS, from `sacctmgr`."""

import grp
import os
import pwd
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import NamedTuple

from cluster_state.commands import NoAnswer, run_command
from cluster_state.outputs import UnreadableOutput, clock_seconds, require_last_line
from cluster_state.slurm.records import memory_mb
from cluster_state.snapshot import Snapshot

# A snapshot waits for these commands, and is of use without them.
_MOST_SECONDS = 10
_ASSOCIATION_LIMITS = ("MaxWall", "MaxTRES", "MaxTRESPerNode", "MaxTRESMins", "GrpTRES", "GrpTRESRunMins")
_QOS_LIMITS = (*_ASSOCIATION_LIMITS, "MaxTRESPU", "MaxTRESPA", "MinTRES")

# By the name of the limit and what it counts, as ("MaxTRES", "gres/gpu"). Memory is in megabytes.
SlurmLimits = Mapping[tuple[str, str], int]
NO_LIMITS: SlurmLimits = MappingProxyType({})
WALL_SECONDS = ("MaxWall", "time")


class Qos(NamedTuple):
    flags: frozenset[str] = frozenset()
    limits: SlurmLimits = NO_LIMITS
    # It multiplies the limits of an association.
    limit_factor: float | None = None
    preempts: frozenset[str] = frozenset()


class Association(NamedTuple):
    """With what it inherits from its account, which is all but the limits for a group."""

    account: str
    # Empty if it serves for any.
    partition: str = ""
    allowed_qos: frozenset[str] = frozenset()
    default_qos: str = ""
    limits: SlurmLimits = NO_LIMITS
    # Its account and all above that. None where PrivateData hides them.
    lineage: frozenset[str] | None = None


@dataclass(frozen=True, eq=False)
class Standing:
    """Whatever could not be read is empty, and then rules nothing out."""

    # Root and SlurmUser may use the partitions of any group, and those for root only.
    is_superuser: bool | None = None
    is_operator: bool = False
    # Of the groups that partitions name and this host knows: whether the user is a member.
    groups: Mapping[str, bool] = field(default_factory=dict)
    qos: Mapping[str, Qos] = field(default_factory=dict)
    associations: tuple[Association, ...] = ()
    default_account: str = ""
    # Why `sacctmgr` did not tell all of that.
    trouble: str = ""


UNKNOWN = Standing()


def read_standing(snapshot: Snapshot, timeout_seconds: float, user: str | None = None) -> Standing:
    """Of this process's user, unless another is named. It takes at most four commands, and never raises."""
    try:
        account = pwd.getpwnam(user) if user else pwd.getpwuid(os.geteuid())
    except KeyError:
        return _with_accounting(UNKNOWN, snapshot, user, timeout_seconds)
    is_superuser = account.pw_uid in (0, snapshot.rules.slurm_uid)
    standing = Standing(is_superuser, groups=dict(_groups(snapshot, account)))
    return _with_accounting(standing, snapshot, account.pw_name, timeout_seconds)


def read_portals_standing(snapshot: Snapshot, timeout_seconds: float, user: str | None = None) -> Standing:
    """For a command, whose user is taken to be the portal's unless that is root."""
    if user or os.geteuid():
        return read_standing(snapshot, timeout_seconds, user)
    return _with_accounting(UNKNOWN, snapshot, None, timeout_seconds)


def is_operator(user: str, timeout_seconds: float) -> bool:
    """Whether slurmdbd has them as an operator or an administrator. Raises NoAnswer."""
    return _has_operators_rights(_ask(timeout_seconds, ["user", f"name={user}"], "AdminLevel"))


def _has_operators_rights(users: list[dict[str, str]]) -> bool:
    return any(row["AdminLevel"].startswith(("Operator", "Admin")) for row in users)


def _with_accounting(
    standing: Standing, snapshot: Snapshot, user: str | None, timeout_seconds: float
) -> Standing:
    if not snapshot.rules.has_accounting:
        return standing
    timeout_seconds = min(timeout_seconds, _MOST_SECONDS)
    try:
        rows = _ask(timeout_seconds, ["qos"], "Name", "Flags", "LimitFactor", "Preempt", *_QOS_LIMITS)
        standing = replace(standing, qos={row["Name"]: _qos(row) for row in rows})
        return _with_associations(standing, snapshot, user, timeout_seconds) if user else standing
    except (NoAnswer, ValueError) as error:
        return replace(standing, trouble=" ".join(str(error).split()))


def _groups(snapshot: Snapshot, account: pwd.struct_passwd) -> Iterator[tuple[str, bool]]:
    names = {name for queue in snapshot.queues for name in queue.allowed_groups}
    own = os.getgrouplist(account.pw_name, account.pw_gid) if names else []
    for name in names:
        with suppress(KeyError):
            yield name, grp.getgrnam(name).gr_gid in own


def _with_associations(standing: Standing, snapshot: Snapshot, user: str, timeout_seconds: float) -> Standing:
    cluster = f"cluster={snapshot.rules.cluster}"
    columns = ("Account", "Partition", "QOS", "DefaultQOS", *_ASSOCIATION_LIMITS)
    rows = _ask(timeout_seconds, ["assoc", cluster, f"user={user}"], *columns)
    if not rows:
        return standing
    users = _ask(timeout_seconds, ["user", f"name={user}", cluster], "DefaultAccount", "AdminLevel")
    accounts = {}
    if "associations" in snapshot.rules.enforced:
        words = ["assoc", cluster, "user=", "WOPLimits"]
        listed = _ask(timeout_seconds, words, "Account", "ParentName", "GrpTRES", "GrpTRESRunMins")
        accounts = {row["Account"]: row for row in listed}
    return replace(
        standing,
        associations=tuple(_association(row, accounts) for row in rows),
        default_account=users[0]["DefaultAccount"] if users else "",
        is_operator=_has_operators_rights(users),
    )


def _ask(timeout_seconds: float, words: list[str], *columns: str) -> list[dict[str, str]]:
    command = ["sacctmgr", "--noheader", "--parsable2", "show", *words, f"format={','.join(columns)}"]
    output = run_command(command, timeout_seconds=timeout_seconds)
    require_last_line(output, "The output of sacctmgr")
    rows = [line.split("|") for line in output.splitlines() if line.strip()]
    if any(len(row) != len(columns) for row in rows):
        raise UnreadableOutput(f"sacctmgr printed something other than a table: {output[:80]!r}")
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _qos(row: Mapping[str, str]) -> Qos:
    factor = float(row["LimitFactor"] or 0)
    return Qos(_names(row["Flags"]), _limits(row), factor if factor > 0 else None, _names(row["Preempt"]))


def _association(row: Mapping[str, str], accounts: Mapping[str, Mapping[str, str]]) -> Association:
    limits, lineage, name = _limits(row), set(), row["Account"]
    while name in accounts and name not in lineage:
        lineage.add(name)
        for key, most in _limits(accounts[name]).items():
            limits[key] = min(most, limits.get(key, most))
        name = accounts[name]["ParentName"]
    allowed = _names(row["QOS"])
    default = row["DefaultQOS"] or (min(allowed) if len(allowed) == 1 else "normal")
    is_whole = "root" in lineage
    return Association(
        row["Account"], row["Partition"], allowed, default, limits, frozenset(lineage) if is_whole else None
    )


def _limits(row: Mapping[str, str]) -> dict[tuple[str, str], int]:
    limits = {}
    for name in row.keys() & _QOS_LIMITS:
        if name == "MaxWall" and row[name]:
            limits[WALL_SECONDS] = clock_seconds(row[name])
            continue
        for item in _names(row[name]):
            tres, _, amount = item.partition("=")
            # Other amounts have a unit only if they are too large to matter.
            if tres == "mem" or amount.isdigit():
                limits[name, tres.lower()] = memory_mb(amount)
    return limits


def _names(text: str) -> frozenset[str]:
    return frozenset(filter(None, text.split(",")))
