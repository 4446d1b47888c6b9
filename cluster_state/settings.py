"""The `cluster` section of bursar.yml, with its `pool`, `power` and `glue`."""

import math
import os
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cluster_state.commands import DEFAULT_TIMEOUT_SECONDS
from cluster_state.hostlists import expand_hosts
from cluster_state.model import BatchSystem

USUAL_MAX_IDLE_SLOTS = 40


def _host_list(text: str) -> str:
    text = ",".join(text.replace(",", " ").split())
    if not expand_hosts(text):
        raise ValueError("name at least one host, such as node[01-20]")
    return text


def _spelled_out(value: object) -> object:
    """A bare host list stands for a family, and one family for a list of them."""
    families = [value] if isinstance(value, str | dict) else value
    if not isinstance(families, list | tuple):
        return families
    return [{"hosts": family} if isinstance(family, str) else family for family in families]


Count = Annotated[int, Field(gt=0, lt=10**9, strict=True)]
Hours = Annotated[float, Field(gt=0, le=100_000, strict=True)]
HostList = Annotated[str, AfterValidator(_host_list)]
Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=100)]
Amount = Annotated[int, Field(ge=0, le=10**7, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Seconds = Annotated[float, Field(ge=0, le=30 * 86400, strict=True)]
Watts = Annotated[float, Field(ge=0, le=10**6, strict=True)]
Command = Annotated[tuple[str, ...], Field(min_length=1)]


class Section(BaseModel):
    """A part of bursar.yml."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class HostFamily(Section):
    """Hosts of one kind, from which the pool may take nodes."""

    hosts: HostList
    # The first so many of the hosts are candidates.
    share: Share = 1.0


class PoolLimits(Section):
    """What the flags of `bursar pool` can override."""

    max_draining_nodes: Amount = 32
    # None is USUAL_MAX_IDLE_SLOTS, or the width of the widest waiting job if that is more.
    max_idle_slots: Amount | None = None
    max_idle_slots_per_node: Amount = 3
    # If given, it replaces the share of every family.
    share: Share | None = None


class PoolSettings(PoolLimits):
    # Partitions on Slurm, node properties on Torque.
    name: Name = "multicore"
    ordinary: Name = "normal"
    # Torque's queue for multicore jobs, if it is not called like the property.
    queue: Name | None = None
    candidates: Annotated[tuple[HostFamily, ...], BeforeValidator(_spelled_out), Field(min_length=1)]
    min_job_slots: Annotated[int, Field(ge=2, le=10**7, strict=True)] = 2
    # How long a node keeps idle slots for the next job, when none waits for them.
    linger_seconds: Seconds = 0

    @model_validator(mode="after")
    def _check(self) -> "PoolSettings":
        if self.name == self.ordinary:
            raise ValueError("`name` and `ordinary` must differ")
        return self

    @property
    def job_queue(self) -> str:
        return self.queue or self.name

    @cached_property
    def listed_names(self) -> frozenset[str]:
        """Those that some share would make candidates."""
        return frozenset(name for family in self.candidates for name in expand_hosts(family.hosts))

    @cached_property
    def candidate_names(self) -> frozenset[str]:
        names: set[str] = set()
        for family in self.candidates:
            hosts = expand_hosts(family.hosts)
            share = family.share if self.share is None else self.share
            names.update(hosts[: math.floor(round(share * len(hosts), 6))])
        return frozenset(names)


class NodeWatts(Section):
    """Watts of one node. Between idle and busy, the draw follows the slots in use."""

    hosts: HostList | None = None
    idle: Watts
    busy: Watts
    asleep: Watts = 10

    @model_validator(mode="after")
    def _check(self) -> "NodeWatts":
        if not self.asleep <= self.idle <= self.busy:
            raise ValueError("`asleep` is at most `idle`, which is at most `busy`")
        return self


class PowerSettings(Section):
    # Grid Engine only. The node's name replaces {node}, or else comes last.
    sleep_command: Command | None = None
    wake_command: Command | None = None
    min_idle_seconds: Seconds = 60
    min_awake_seconds: Seconds = 600
    # For falling asleep as well as for waking.
    timeout_seconds: Annotated[Seconds, Field(gt=0)] = 900
    retry_seconds: Seconds = 6 * 3600
    reserve_slots: Amount = 0
    # The idle energy that is worth spending so that one job need not wait for a boot.
    reserve_watt_hours_per_job: Annotated[float, Field(ge=0, le=10**6, strict=True)] = 100
    watts: Annotated[tuple[NodeWatts, ...], BeforeValidator(_spelled_out)] = ()

    @model_validator(mode="after")
    def _check(self) -> "PowerSettings":
        if (self.sleep_command is None) != (self.wake_command is None):
            raise ValueError("`sleep_command` and `wake_command` each need the other")
        return self

    def draw_of(self, node: str, slots: int) -> NodeWatts:
        """By the first entry that names the node, else the first that names none, else a guess."""
        draws = self._draws
        draw = draws.get(node) or draws.get(None) or draws.get(slots)
        if draw is None:
            draw = draws[slots] = NodeWatts(idle=60 + 4 * slots, busy=60 + 12 * slots)
        return draw

    @cached_property
    def _draws(self) -> dict[str | int | None, NodeWatts]:
        draws: dict[str | int | None, NodeWatts] = {}
        for draw in reversed(self.watts):
            draws |= dict.fromkeys(expand_hosts(draw.hosts) if draw.hosts else [None], draw)
        return draws


class GlueLimits(Section):
    """Limits that the scheduler does not report. Where it reports one too, the tighter is published."""

    max_wall_hours: Hours | None = None
    default_wall_hours: Hours | None = None
    max_cpu_hours: Hours | None = None
    max_slots_per_job: Count | None = None
    max_memory_mb: Count | None = None
    max_virtual_memory_mb: Count | None = None
    max_running_jobs: Count | None = None
    max_waiting_jobs: Count | None = None


class GlueQueue(GlueLimits):
    # The scheduler's name for the queue, if the static file has another.
    queue: str | None = None


class GlueVo(GlueLimits):
    # Shell patterns for the accounts and Unix groups whose jobs are the VO's.
    groups: tuple[str, ...] = ()


class GlueSettings(Section):
    limits: GlueLimits = GlueLimits()
    queues: dict[str, GlueQueue] = Field(default_factory=dict)
    vos: dict[str, GlueVo] = Field(default_factory=dict)


class ClusterSettings(Section):
    # None is the one whose commands are installed.
    batch_system: BatchSystem | None = None
    timeout_seconds: float = Field(default=DEFAULT_TIMEOUT_SECONDS, gt=0, le=3600)
    glue: GlueSettings = GlueSettings()
    pool: PoolSettings | None = None
    power: PowerSettings | None = None
    # For the state, locks and logs of those two. It is relative to bursar.yml.
    state_directory: Path = Field(default=Path(), validate_default=True)
    max_snapshot_age_seconds: float = Field(default=120, gt=0, le=3600)

    @field_validator("state_directory")
    @classmethod
    def _locate(cls, path: Path, info: ValidationInfo) -> Path:
        if not str(path).isprintable():
            raise ValueError("it holds an invisible or control character: retype it")
        return Path((info.context or {}).get("directory", ""), os.path.expanduser(path))
