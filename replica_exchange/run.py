"""One run, from its checked configuration to its results."""

import hashlib
import itertools
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from replica_exchange import results
from replica_exchange.checkpoint import Checkpoint, new_heading, open_checkpoint
from replica_exchange.engines import Engine, engine_for
from replica_exchange.errors import BadInput
from replica_exchange.ini import RunConfig
from replica_exchange.manager import Manager
from replica_exchange.pilots.allocation import Allocation, AllocationSource, surrounding_job, this_host
from replica_exchange.pilots.workspace import INPUTS, Workspace

WORK_DIRECTORY = "remd-work"


class Run:
    def __init__(self, config: RunConfig, engine: Engine, checkpoint: Checkpoint, directory: Path) -> None:
        self.config = config
        self.engine = engine
        self.directory = directory
        self.home = directory / WORK_DIRECTORY
        self.history = checkpoint.history
        self._checkpoint = checkpoint

    @property
    def rounds_left(self) -> int:
        return max(self.config.settings.rounds - len(self.history.rounds), 0)

    def own_cores(self, cores: int | None, as_processes: bool) -> Allocation:
        """For a run without pilots. A site with `scheduler = fork` tells how to run on this host."""
        workspace = Workspace(self.home, self.home)
        fork = next((site for site in self.config.sites.values() if not site.uses_slurm), None)
        launch = fork or self.config.launch
        executable = launch.executable or self.engine.default_executable(is_remote=False)
        if not shutil.which(executable):
            raise BadInput(f"The program {executable} is not on this host. Name it with the key executable.")
        job = None if as_processes or not shutil.which("srun") else surrounding_job(workspace, launch)
        return job or this_host(workspace, launch, cores or (fork.cores if fork else None))

    def prepare(self, tell: Callable[[str], None]) -> None:
        """Comes before any pilot, which would be paid to wait for it."""
        self._copy_inputs()
        for sample in self.history.latest.values():
            for name in self.engine.state_files:
                if not (path := self.home / sample.directory / name).exists():
                    raise BadInput(f"{path} is gone, so the run cannot be resumed.")
        if not self.history.rounds:
            self._set_earlier_results_aside(tell)
        results.write_temperatures(self.history, self.directory)

    def manager(self, source: AllocationSource, tell: Callable[[str], None]) -> Manager:
        return Manager(self.config.settings, self.engine, self._checkpoint, self.home, source, tell)

    def run_rounds(self, manager: Manager, progress: Callable[[int], None]) -> None:
        while self.rounds_left:
            progress(len(self.history.rounds))
            manager.run_round()
            with (self.directory / results.TEMPERATURES_FILE).open("a", encoding="utf-8") as file:
                file.write(results.temperature_line(self.history, self.history.rungs))

    def write_results(self) -> None:
        results.write_temperatures(self.history, self.directory)
        results.write_results(self.history, self.engine, self.home, self.directory)

    def _copy_inputs(self) -> None:
        """An edit during the run must reach no replica. Unchanged copies stay, and are not sent again."""
        directory = self.home / INPUTS
        directory.mkdir(exist_ok=True)
        for name, source in self.engine.inputs.items():
            copy = directory / name
            if copy.exists() and _checksum(copy) == _checksum(source):
                continue
            copy.unlink(missing_ok=True)
            if isinstance(source, bytes):
                copy.write_bytes(source)
            else:
                shutil.copy(source, copy)
            # Every replica shares it.
            copy.chmod(copy.stat().st_mode & 0o555)

    def _set_earlier_results_aside(self, tell: Callable[[str], None]) -> None:
        for name in (
            results.TEMPERATURES_FILE,
            results.ENERGIES_FILE,
            results.PLOT_FILE,
            results.TRAJECTORIES,
        ):
            path = self.directory / name
            if path.exists() and (path.is_dir() or path.stat().st_size):
                names = (path.with_name(f"{name}.{number}") for number in itertools.count(1))
                kept = path.rename(next(each for each in names if not each.exists()))
                tell(f"{name} is from another run, and is kept as {kept.name}.")


@contextmanager
def open_run(config: RunConfig, directory: Path) -> Iterator[Run]:
    """Resumes the run in the directory, or starts one. Raises BadInput before anything is written."""
    settings, engine = config.settings, engine_for(config)
    parts = [settings.engine, settings.temperature_labels, settings.seed, *map(_checksum, engine.identity)]
    heading = new_heading(settings.temperature_labels, _checksum(repr(parts).encode()), settings.seed)
    directory = directory.resolve()
    with open_checkpoint(directory / WORK_DIRECTORY, heading) as checkpoint:
        yield Run(config, engine, checkpoint, directory)


def _checksum(source: Path | bytes) -> str:
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    checksum = hashlib.sha256()
    with source.open("rb") as file:
        while block := file.read(1024**2):
            checksum.update(block)
    return checksum.hexdigest()
