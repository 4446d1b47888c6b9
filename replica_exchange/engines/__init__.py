"""The simulation programs, and what the manager needs from one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from replica_exchange.ini import RunConfig


@dataclass(frozen=True)
class Segment:
    """One replica's share of one round."""

    # New and empty. All three are in the work directory, and only relative paths hold on another site.
    directory: Path
    inputs: Path
    # The replica's last segment, if it has had one.
    previous: Path | None
    kelvin: float
    velocity_scale: float
    seed: int


class Engine(Protocol):
    """A simulation program. Its constructor checks the inputs, and raises BadInput."""

    # What a segment leaves for the next one, and is of no use after that.
    state_files: Sequence[str]
    can_use_mpi: bool
    # By the name that each has among the run's inputs.
    inputs: Mapping[str, Path | bytes]
    # What must be the same for a run to be resumed.
    identity: Sequence[Path | bytes]
    notices: Sequence[str]

    def default_executable(self, is_remote: bool) -> str: ...

    def prepare(self, segment: Segment) -> None: ...

    def arguments(self, segment: Segment, threads: int) -> list[str]:
        """For the executable, which starts in the segment's directory."""

    def potential_kj_per_mol(self, directory: Path) -> float:
        """Of the state in which the segment ended. Raises SegmentFailed."""

    def collect(self, directories: Sequence[Path], trajectory: Path) -> None:
        """Joins the segments that ran at one temperature, if the program keeps no trajectory of its own."""


def engine_for(config: RunConfig) -> Engine:
    if config.settings.engine == "namd":
        from replica_exchange.engines.namd import Namd

        return Namd(config)
    from replica_exchange.engines.openmm import OpenMM

    return OpenMM(config)
