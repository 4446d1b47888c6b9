"""What the pool and the power controller share: their state on disk, and the snapshot that they act on."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError

from cluster_state.commands import NoAnswer
from cluster_state.files import replacing
from cluster_state.model import BatchSystem
from cluster_state.readers import installed_batch_system, read_cluster
from cluster_state.settings import ClusterSettings
from cluster_state.snapshot import Snapshot

State = TypeVar("State")


class CannotControl(Exception):
    """The site's set-up, or the controller's own files, must be mended first."""


class PassIsRunning(Exception):
    """Another process holds the lock."""


class StaleSnapshot(NoAnswer):
    """The scheduler was too slow for its answer to be acted on."""


class NodeAction(NamedTuple):
    """One action of a pass. In a dry run it is only planned."""

    node: str
    action: str
    reason: str
    # Empty if it was done.
    error: str = ""


class StateFile(Generic[State]):
    """JSON that is replaced whole, so that reading it needs no lock."""

    def __init__(self, path: Path, kind: type[State]) -> None:
        self.path, self._kind, self._json = path, kind, TypeAdapter(kind)

    def read(self) -> State:
        try:
            return self._json.validate_json(self.path.read_text(encoding="utf-8-sig", errors="replace"))
        except FileNotFoundError:
            return self._kind()
        except OSError as error:
            raise CannotControl(f"{self.path} cannot be read: {error.strerror}") from None
        except ValidationError as error:
            raise CannotControl(
                f"{self.path} is damaged ({error.errors()[0]['msg']}). Restore it, or delete it"
            ) from None

    def write(self, state: State) -> None:
        """Needs the lock. The state is on disk when this returns."""
        with writing(self.path), replacing(self.path) as file:
            file.write(self._json.dump_json(state, indent=1))

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """The system drops the lock when its holder dies."""
        path = self.path.with_suffix(".lock")
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = path.open("a")
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise PassIsRunning(f"Another pass holds {path}, so this one does nothing") from None
            yield


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotControl(f"{path} cannot be written: {error.strerror}") from None


def controlled_system(settings: ClusterSettings, controller: str, *supported: BatchSystem) -> BatchSystem:
    system = settings.batch_system or installed_batch_system() or BatchSystem.SLURM
    if system not in supported:
        names = " and ".join(each.value for each in supported)
        raise CannotControl(
            f"`bursar {controller}` acts on {names}, not on {system.value}. Check cluster.batch_system"
        )
    return system


def snapshot_to_act_on(system: BatchSystem, settings: ClusterSettings) -> Snapshot:
    snapshot = read_cluster(system, timeout_seconds=settings.timeout_seconds)
    if not snapshot.is_fresh(now := time.time(), settings.max_snapshot_age_seconds):
        raise StaleSnapshot(
            f"Reading the cluster took {snapshot.age_seconds(now):,.0f} s, which is more than "
            "cluster.max_snapshot_age_seconds, so nothing is done on that picture"
        )
    # Elsewhere a job that started between two queries looks hidden too, and its slots count all the same.
    if system is BatchSystem.SLURM and not snapshot.lists_all_jobs:
        raise CannotControl("Slurm hides other users' jobs from this account. Run it as root or SlurmUser")
    return snapshot
