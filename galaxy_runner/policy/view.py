"""What a decision knows of the cluster. It comes in as a value, so any decision can be made again."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cluster_state.slurm.standing import UNKNOWN, Standing
from cluster_state.snapshot import Demand, Snapshot


@dataclass(frozen=True)
class Traffic:
    """The portal's own jobs, by partition, over all handlers."""

    jobs: Mapping[str, int] = field(default_factory=dict)
    # Of the user whose job is being decided.
    users_jobs: Mapping[str, int] = field(default_factory=dict)
    # On their way, or sent too lately for the snapshot to show them.
    just_sent: Mapping[str, Demand] = field(default_factory=dict)
    # For a replay, in place of the load and the caps of its day: the partition that the job got, or "".
    went_to: str | None = None


@dataclass(frozen=True)
class ClusterView:
    """The cluster as a decision sees it. Without a snapshot, the configured limits alone decide."""

    snapshot: Snapshot | None = None
    # A stale snapshot still gives the size of a node, and nothing else.
    is_stale: bool = False
    # The first snapshot is on its way, so a job that only it can price may wait for it.
    is_awaited: bool = False
    traffic: Traffic = Traffic()
    # Of the Unix user who submits the portal's jobs.
    standing: Standing = UNKNOWN
