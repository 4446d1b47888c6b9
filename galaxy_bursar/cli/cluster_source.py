"""Where commands get their snapshot of the cluster. None needs a bursar.yml."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cluster_state import readers
from cluster_state.commands import NoAnswer
from cluster_state.files import UnreadableFile
from cluster_state.model import BatchSystem
from cluster_state.outputs import UnreadableOutput
from cluster_state.snapshot import Snapshot
from galaxy_bursar.cli.common import CommandError, Invocation, expecting, writing
from galaxy_runner.parameters import DEFAULT_CONFIG

if TYPE_CHECKING:
    from cluster_state.settings import ClusterSettings
    from galaxy_runner.policy import ClusterView

_UNASKED_TIMEOUT_SECONDS = 5


def cluster_settings(call: Invocation) -> "ClusterSettings":
    from cluster_state.settings import ClusterSettings

    is_absent = call.config == DEFAULT_CONFIG and not os.path.lexists(call.config)
    return ClusterSettings() if is_absent else call.cluster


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

    @property
    def live_system(self) -> BatchSystem | None:
        """The one that is named, or else installed."""
        chosen = BatchSystem.HTCONDOR if self.scheduler else self.batch_system or self.settings.batch_system
        return chosen or readers.installed_batch_system()

    def read(self, save_in: Path | None = None) -> Snapshot:
        from cluster_state.power.state import with_sleepers

        if self.is_saved:
            return self._read_saved()
        batch_system = self.live_system or BatchSystem.SLURM
        taken_at = time.time()
        outputs = readers.fetch_outputs(batch_system, self.scheduler, self.settings.timeout_seconds)
        # Before it is read, since output that cannot be is the most worth keeping.
        if save_in:
            with writing(save_in):
                readers.save_outputs(outputs, taken_at, save_in)
        snapshot = readers.parse_outputs(batch_system, outputs, taken_at)
        return with_sleepers(snapshot, self.settings)

    def _read_saved(self) -> Snapshot:
        try:
            with expecting(UnreadableFile):
                return readers.read_saved(
                    self.batch_system, self.nodes_file, self.jobs_file, self.queues_files
                )
        except UnreadableOutput as error:
            files = ", ".join(
                str(path) for path in (self.nodes_file, self.jobs_file, *self.queues_files) if path
            )
            raise CommandError(f"{error} (reading {files})") from None


def cluster_view(source: ClusterSource, live: bool | None) -> tuple["ClusterView", list[str]]:
    """For `explain` and `what-if`, which can do without a snapshot, and then get a note."""
    from cluster_state.slurm.standing import read_portals_standing
    from galaxy_runner.policy import ClusterView
    from galaxy_runner.slurm.presence import is_configured

    def with_standing(snapshot: Snapshot, timeout_seconds: float) -> tuple[ClusterView, list[str]]:
        standing = read_portals_standing(snapshot, timeout_seconds)
        note = f"Slurm's associations and QoS could not be read ({standing.trouble}), and are left to Slurm"
        return ClusterView(snapshot, standing=standing), [note] if standing.trouble else []

    if source.is_saved:
        return ClusterView(source.read()), []
    if live:
        return with_standing(source.read(), source.settings.timeout_seconds)
    why = "the cluster was not read"
    if live is None and is_configured():
        try:
            snapshot = readers.read_cluster(timeout_seconds=_UNASKED_TIMEOUT_SECONDS)
            return with_standing(snapshot, _UNASKED_TIMEOUT_SECONDS)
        except NoAnswer as error:
            why = f"the cluster could not be read ({' '.join(str(error).split())})"
    return ClusterView(), [f"{why}, so the configured limits alone decide"]
