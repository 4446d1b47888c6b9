"""The cluster as `explain` and `what-if` see it: both can do without."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from galaxy_bursar.cli.cluster_source import ClusterSource

if TYPE_CHECKING:
    from galaxy_runner.policy import ClusterView

LiveOption = Annotated[
    bool | None,
    typer.Option(
        "--live/--offline",
        show_default=False,
        help="Insist on reading the cluster, or do not try. Else it is read if this host has one.",
    ),
]

# Where Slurm's commands look for their cluster. With none of these they would search the network for one.
_SLURM_CONFS = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/usr/local/etc/slurm.conf")
_UNASKED_TIMEOUT_SECONDS = 5


def cluster_view(source: ClusterSource, live: bool | None) -> tuple["ClusterView", list[str]]:
    """With a note if there is no snapshot."""
    from cluster_state.commands import NoAnswer
    from cluster_state.readers import read_cluster
    from galaxy_runner.policy import ClusterView

    if source.is_saved or live:
        return ClusterView(source.read()), []
    why = "the cluster was not read"
    if live is None and (os.environ.get("SLURM_CONF") or any(map(os.path.exists, _SLURM_CONFS))):
        try:
            return ClusterView(read_cluster(timeout_seconds=_UNASKED_TIMEOUT_SECONDS)), []
        except NoAnswer as error:
            why = f"the cluster could not be read ({' '.join(str(error).split())})"
    return ClusterView(), [f"{why}, so the configured limits alone decide"]
