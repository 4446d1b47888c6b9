"""Where commands get their snapshot of the cluster, and the options for it. None needs a bursar.yml."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cluster_state.model import BatchSystem
from galaxy_bursar.cli.common import DEFAULT_CONFIG, CommandError

if TYPE_CHECKING:
    from cluster_state.outputs import Outputs
    from cluster_state.settings import ClusterSettings
    from cluster_state.snapshot import Snapshot
    from galaxy_runner.policy import ClusterView

BatchSystemOption = Annotated[
    BatchSystem | None,
    typer.Option(
        "--batch-system",
        case_sensitive=False,
        help="Else the one that saved output is from, or is configured, or is installed.",
    ),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="The HTCondor schedd to ask; else all in the pool."),
]
NodesFileOption = Annotated[
    Path | None, typer.Option("--nodes-file", metavar="FILE", help="Read the nodes from saved output.")
]
JobsFileOption = Annotated[
    Path | None, typer.Option("--jobs-file", metavar="FILE", help="Read the jobs from saved output.")
]
QueuesFileOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--queues-file", metavar="FILE", help="Read the queues' limits from saved output; repeatable."
    ),
]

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


def cluster_settings(config: Path) -> "ClusterSettings":
    from cluster_state.settings import ClusterSettings
    from galaxy_runner.config import load_cluster_settings

    if config == DEFAULT_CONFIG and not os.path.lexists(config):
        return ClusterSettings()
    return load_cluster_settings(config)


@dataclass(frozen=True)
class ClusterSource:
    settings: "ClusterSettings"
    batch_system: BatchSystem | None
    scheduler: str | None
    nodes_file: Path | None
    jobs_file: Path | None
    queues_files: Sequence[Path]

    def __post_init__(self) -> None:
        if self.scheduler and self.batch_system not in (None, BatchSystem.HTCONDOR):
            raise CommandError(
                "--scheduler is the address of an HTCondor schedd; leave it out for other systems"
            )
        if self.scheduler and self.is_saved:
            raise CommandError("--scheduler asks a live schedd, so it cannot go with saved output")
        if self.queues_files and not self.is_saved:
            raise CommandError("--queues-file needs --nodes-file or --jobs-file")

    @property
    def is_saved(self) -> bool:
        return bool(self.nodes_file or self.jobs_file)

    def read(self, save_in: Path | None = None) -> "Snapshot":
        from cluster_state.power.state import with_sleepers
        from cluster_state.readers import fetch_outputs, installed_batch_system, parse_outputs

        if self.is_saved:
            return self._read_saved()
        chosen = BatchSystem.HTCONDOR if self.scheduler else self.batch_system or self.settings.batch_system
        batch_system = chosen or installed_batch_system() or BatchSystem.SLURM
        taken_at = time.time()
        outputs = fetch_outputs(batch_system, self.scheduler, self.settings.timeout_seconds)
        # Before it is read, since output that cannot be is the most worth keeping.
        if save_in:
            _save(outputs, taken_at, save_in)
        snapshot = parse_outputs(batch_system, outputs, taken_at)
        return with_sleepers(snapshot, self.settings)

    def _read_saved(self) -> "Snapshot":
        from cluster_state.files import UnreadableFile
        from cluster_state.outputs import UnreadableOutput
        from cluster_state.readers import read_saved

        try:
            return read_saved(self.batch_system, self.nodes_file, self.jobs_file, self.queues_files)
        except UnreadableFile as error:
            raise CommandError(str(error)) from None
        except UnreadableOutput as error:
            files = ", ".join(
                str(path) for path in (self.nodes_file, self.jobs_file, *self.queues_files) if path
            )
            raise CommandError(f"{error} (reading {files})") from None


def _save(outputs: "Outputs", taken_at: float, directory: Path) -> None:
    from cluster_state.readers import save_outputs

    try:
        save_outputs(outputs, taken_at, directory)
    except OSError as error:
        raise CommandError(f"{error.filename or directory} cannot be written: {error.strerror}") from None


def cluster_view(source: ClusterSource, live: bool | None) -> tuple["ClusterView", list[str]]:
    """For `explain` and `what-if`, which can do without a snapshot, and then get a note."""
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
