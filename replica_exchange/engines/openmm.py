"""OpenMM: Langevin dynamics of a serialised System."""

import io
import json
import math
import os
import sys
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from cluster_state.files import flush_to_disk, replacing
from replica_exchange.engines import Segment
from replica_exchange.errors import BadInput, SegmentFailed
from replica_exchange.ini import RunConfig, read_input

try:
    import openmm
except ModuleNotFoundError:
    raise BadInput("OpenMM is not installed: run `pip install 'galaxy-bursar[openmm]'`.") from None

from replica_exchange.engines import openmm_segment
from replica_exchange.engines.openmm_segment import ENERGY_FILE, FRAME_FILE, JOB_FILE, STATE_FILE

_MOST_INPUT_MB = 1000
_SYSTEM, _START, _PROGRAM = "system.xml", "start.xml", "run_segment.py"


class OpenMM:
    state_files: Sequence[str] = (STATE_FILE,)
    can_use_mpi = False
    notices: Sequence[str] = ()

    def __init__(self, config: RunConfig) -> None:
        settings = config.settings
        if settings.system is None or settings.coordinates is None:
            raise BadInput(f"{config.path}: engine = openmm needs the keys system and coordinates.")
        system_path, coordinates_path = (
            config.path.parent / os.path.expanduser(path) for path in (settings.system, settings.coordinates)
        )
        system_text = read_input(system_path, _MOST_INPUT_MB).strip()
        system = _deserialized(system_path, system_text, "System")
        self._atoms: int = system.getNumParticles()
        self._is_periodic: bool = system.usesPeriodicBoundaryConditions()
        self._platform = settings.platform
        self._dynamics = settings.model_dump(include={"steps", "timestep_fs", "friction_per_ps"})
        start, coordinates_text = self._start(coordinates_path, system)
        self.inputs: Mapping[str, Path | bytes] = {
            _SYSTEM: system_text.encode(),
            _START: start.encode(),
            _PROGRAM: Path(openmm_segment.__file__).read_bytes(),
        }
        self.identity: Sequence[Path | bytes] = [
            system_text.encode(),
            coordinates_text.encode(),
            json.dumps(self._dynamics).encode(),
        ]

    def default_executable(self, is_remote: bool) -> str:
        return "python3" if is_remote else sys.executable

    def prepare(self, segment: Segment) -> None:
        start = segment.previous / STATE_FILE if segment.previous else segment.inputs / _START
        job = {
            "system": os.path.relpath(segment.inputs / _SYSTEM, segment.directory),
            "start": os.path.relpath(start, segment.directory),
            "kelvin": segment.kelvin,
            "velocity_scale": segment.velocity_scale if segment.previous else None,
            "seed": segment.seed,
            "platform": self._platform,
            **self._dynamics,
        }
        (segment.directory / JOB_FILE).write_text(json.dumps(job), encoding="utf-8")

    def arguments(self, segment: Segment, threads: int) -> list[str]:
        return [os.path.relpath(segment.inputs / _PROGRAM, segment.directory)]

    def potential_kj_per_mol(self, directory: Path) -> float:
        try:
            energy = float((directory / ENERGY_FILE).read_text(encoding="utf-8"))
            flush_to_disk(directory / FRAME_FILE)
        except (FileNotFoundError, ValueError):
            raise SegmentFailed("OpenMM left no energy") from None
        if not math.isfinite(energy):
            raise SegmentFailed(f"its potential energy is {energy}; a shorter timestep_fs may help")
        return energy

    def collect(self, directories: Sequence[Path], trajectory: Path) -> None:
        import numpy
        from openmm import app, unit

        topology = app.Topology()
        residue = topology.addResidue("", topology.addChain())
        for _ in range(self._atoms):
            topology.addAtom("", None, residue)
        if self._is_periodic:
            topology.setUnitCellDimensions((1, 1, 1))
        steps = self._dynamics["steps"]
        trajectory.parent.mkdir(exist_ok=True)
        # If old segments were deleted for room, the trajectory that is there has the only copy of them.
        with replacing(trajectory, is_sole_writer=True) as file:
            writer = app.DCDFile(file, topology, self._dynamics["timestep_fs"] / 1000, steps, steps)
            for directory in directories:
                vectors = numpy.array(array("f", (directory / FRAME_FILE).read_bytes()), float).reshape(-1, 3)
                box = [openmm.Vec3(*vector) for vector in vectors[:3]] * unit.nanometer
                writer.writeModel(unit.Quantity(vectors[3:], unit.nanometer), periodicBoxVectors=box)

    def _start(self, path: Path, system: Any) -> tuple[str, str]:
        """A State with only the positions and the box, and the text that it was made from."""
        text = read_input(path, _MOST_INPUT_MB, errors="replace").strip()
        try:
            if text.startswith("<"):
                state = _deserialized(path, text, "State")
                positions, box = state.getPositions(), state.getPeriodicBoxVectors()
            else:
                from openmm.app import PDBFile

                pdb = PDBFile(io.StringIO(text))
                positions, box = pdb.positions, pdb.topology.getPeriodicBoxVectors()
        except (openmm.OpenMMException, ValueError, IndexError, AttributeError, AssertionError, KeyError):
            raise BadInput(f"{path} is neither a PDB file nor an OpenMM State with positions.") from None
        if len(positions) != self._atoms:
            raise BadInput(f"{path} has {len(positions):,} atoms, but the system has {self._atoms:,}.")
        return state_xml(positions, box or system.getDefaultPeriodicBoxVectors()), text


def state_xml(positions: Any, box: Any = None) -> str:
    """Only a Context can make a State, and one without forces is made at once."""
    empty = openmm.System()
    for _ in range(len(positions)):
        empty.addParticle(1)
    integrator = openmm.VerletIntegrator(1)
    context = openmm.Context(empty, integrator, openmm.Platform.getPlatformByName("Reference"))
    context.setPositions(positions)
    if box is not None:
        context.setPeriodicBoxVectors(*box)
    return str(openmm.XmlSerializer.serialize(context.getState(getPositions=True)))


def _deserialized(path: Path, text: str, kind: str) -> Any:
    # Loading one runs the Python code that is pickled in it, and a portal's users may not run their own.
    if "PythonForce" in text:
        raise BadInput(f"{path} holds a PythonForce, which is a program and is not loaded.")
    try:
        # OpenMM's own parser takes a file that was cut short for a smaller system.
        if ElementTree.fromstring(text).get("type") == kind:
            return openmm.XmlSerializer.deserialize(text)
        problem = "it holds something else"
    except (ElementTree.ParseError, openmm.OpenMMException, ValueError) as error:
        problem = str(error)
    raise BadInput(f"{path} is not a {kind} written by OpenMM's XmlSerializer: {problem}.")
