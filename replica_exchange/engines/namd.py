"""NAMD, driven through its configuration file, its restart files and its log."""

import math
import os
import re
import sys
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path

from replica_exchange.engines import Segment
from replica_exchange.errors import BadInput, SegmentFailed
from replica_exchange.ini import RunConfig, read_input
from replica_exchange.pilots.batch import ERROR_FILE, OUTPUT_FILE

KJ_PER_KCAL = 4.184

_MOST_CONFIGURATION_MB = 10
_END = "remd-end"
_SCALED_VELOCITIES = "remd-start.vel"
_DESIRED_TEMP = re.compile(r"^([ \t]*set[ \t]+desired_temp[ \t]+)(?:\[.*\]|[^\s;#]+)", re.MULTILINE)
# NAMD refuses a parameter that is given twice.
_ALWAYS_OURS = ("outputname", "binaryoutput", "seed")
_FIRST_ROUND_ONLY = (
    *("temperature", "velocities", "binvelocities", "bincoordinates", "extendedsystem"),
    *("minimize", "reinitvels"),
)
_OUTPUT_ENERGIES = re.compile(r"^([ \t]*outputEnergies[ \t=]+)(\d{1,18})(?=[\s;]|$)", re.I | re.M)
_STEP_COUNT = re.compile(r"^[ \t]*(?:run|minimize|numsteps|firsttimestep)[ \t=]+(\d{1,18})\b", re.I | re.M)
_FINAL_STEP = re.compile(r"WRITING COORDINATES TO OUTPUT FILE AT STEP (\d+)")


class Namd:
    state_files: Sequence[str] = (f"{_END}.coor", f"{_END}.vel", f"{_END}.xsc")
    can_use_mpi = True

    def __init__(self, config: RunConfig) -> None:
        settings, directory = config.settings, config.path.parent
        self._arguments = settings.arguments or ("NPT.conf",)
        staged = _by_name([directory / os.path.expanduser(name) for name in settings.stage_in_file])
        # NAMD takes the last argument that is no option or option's value for its configuration.
        named = [word for word in self._arguments if word in staged or (directory / word).is_file()]
        self._argument = (named or self._arguments)[-1]
        self._name = Path(self._argument).name
        path = staged.get(self._argument, directory / self._argument)
        # Its comments may be in any encoding, and pass through as they are.
        self._template = read_input(path, _MOST_CONFIGURATION_MB, errors="surrogateescape")
        if not _DESIRED_TEMP.search(self._template):
            raise BadInput(
                f"{path} has no line `set desired_temp KELVIN`, which gives a replica its temperature."
            )
        self.inputs: Mapping[str, Path | bytes] = {
            name: staged[name] for name in sorted(staged.keys() - {self._name})
        }
        self.identity: Sequence[Path | bytes] = [
            self._template.encode(errors="surrogateescape"),
            *self.inputs.values(),
        ]
        notices = []
        if not re.search(r"\$\{?desired_temp\b", self._template):
            notices.append(f"{path} never uses $desired_temp. Unless a file that it sources does, it must.")
        if (mended := _printing_the_last_energy(self._template)) != self._template:
            notices.append(f"outputEnergies is lowered in the copies of {path}, to print the last step's.")
            self._template = mended
        self.notices: Sequence[str] = notices

    def default_executable(self, is_remote: bool) -> str:
        return "namd2"

    def prepare(self, segment: Segment) -> None:
        directory = segment.directory
        inputs = os.path.relpath(segment.inputs, directory)
        for name in self.inputs:
            (directory / name).symlink_to(f"{inputs}/{name}")
        ours = {"outputName": _END, "binaryOutput": "yes", "seed": str(segment.seed)}
        if segment.previous:
            end = f"{os.path.relpath(segment.previous, directory)}/{_END}"
            ours |= {
                "binCoordinates": f"{end}.coor",
                "binVelocities": f"{end}.vel",
                "extendedSystem": f"{end}.xsc",
            }
            if segment.velocity_scale != 1:
                velocities = (segment.previous / f"{_END}.vel").read_bytes()
                (directory / _SCALED_VELOCITIES).write_bytes(scaled(velocities, segment.velocity_scale))
                ours["binVelocities"] = _SCALED_VELOCITIES
        replaced = "|".join(_ALWAYS_OURS + (_FIRST_ROUND_ONLY if segment.previous else ()))
        text = re.sub(rf"(?im)^[ \t]*(?:{replaced})[ \t=][^;\n]*(?:;|$)", _commented, self._template)
        text = _DESIRED_TEMP.sub(lambda match: f"{match[1]}{segment.kelvin}", text)
        heading = "".join(f"{name} {value}\n" for name, value in ours.items())
        (directory / self._name).write_text(heading + text, encoding="utf-8", errors="surrogateescape")

    def arguments(self, segment: Segment, threads: int) -> list[str]:
        words = [self._name if word == self._argument else word for word in self._arguments]
        return [f"+p{threads}", *words] if threads > 1 else words

    def potential_kj_per_mol(self, directory: Path) -> float:
        energy = final_potential_kcal_per_mol((directory / OUTPUT_FILE).read_text("utf-8", errors="replace"))
        for name in (f"{_END}.coor", f"{_END}.vel"):
            if not (directory / name).exists() or _byte_order((directory / name).read_bytes()) is None:
                raise SegmentFailed(f"NAMD left no whole {name} to continue from")
        (directory / _SCALED_VELOCITIES).unlink(missing_ok=True)
        return energy * KJ_PER_KCAL

    def collect(self, directories: Sequence[Path], trajectory: Path) -> None:
        """Its trajectories are those that the configuration asks for, in the segments' directories."""


def final_potential_kcal_per_mol(log: str) -> float:
    titles: list[str] = []
    values: list[str] = []
    for line in log.splitlines():
        if line.startswith("FATAL ERROR"):
            raise SegmentFailed(line.strip())
        if line.startswith("ETITLE:"):
            titles = line.split()
        elif line.startswith("ENERGY:"):
            values = line.split()
    if log.count("Info: Running on ") > 1:
        raise SegmentFailed("this NAMD is not built for MPI, and ran once on each core: set launch = threads")
    if not values:
        raise SegmentFailed("NAMD's log has no ENERGY line")
    if "POTENTIAL" not in titles:
        raise SegmentFailed("NAMD's log has no column with the title POTENTIAL")
    if len(values) != len(titles):
        raise SegmentFailed("the last ENERGY line of NAMD's log does not match its titles")
    final_steps = _FINAL_STEP.findall(log)
    if final_steps and final_steps[-1] != values[1]:
        raise SegmentFailed(
            f"NAMD's last energy is of step {values[1]}, but it ended at step {final_steps[-1]}: "
            "make outputEnergies divide the number of steps"
        )
    text = values[titles.index("POTENTIAL")]
    # NAMD prints a row of nines for a value that is too large or not a number.
    if not re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", text) or text.lstrip("-").startswith("9999999999"):
        raise SegmentFailed(f"NAMD's potential energy is {text}")
    return float(text)


def scaled(binary_file: bytes, factor: float) -> bytes:
    """NAMD's binary format is a 32-bit count of atoms, then three doubles for each."""
    is_foreign = _byte_order(binary_file) != sys.byteorder
    values = array("d", binary_file[4:])
    if is_foreign:
        values.byteswap()
    values = array("d", (value * factor for value in values))
    if is_foreign:
        values.byteswap()
    return binary_file[:4] + values.tobytes()


def _byte_order(binary_file: bytes) -> str | None:
    """None if the file's length fits its count in neither."""
    for order in ("little", "big"):
        if len(binary_file) == 4 + 24 * int.from_bytes(binary_file[:4], order):
            return order
    return None


def _printing_the_last_energy(configuration: str) -> str:
    """NAMD prints an energy only at a multiple of outputEnergies, and a swap needs that of the last step."""
    counts = [int(count) for count in _STEP_COUNT.findall(configuration)]
    return _OUTPUT_ENERGIES.sub(lambda match: f"{match[1]}{math.gcd(int(match[2]), *counts)}", configuration)


def _commented(match: re.Match[str]) -> str:
    """A Tcl comment runs to the end of its line, so what follows a semicolon gets a new one."""
    return f"# {match[0].strip()}" + ("\n" if match[0].endswith(";") else "")


def _by_name(paths: Sequence[Path]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for path in paths:
        if not path.is_file() or not os.access(path, os.R_OK):
            raise BadInput(
                f"stage_in_file: {path} {'cannot be read' if path.exists() else 'does not exist'}."
            )
        if path.name in (OUTPUT_FILE, ERROR_FILE, _SCALED_VELOCITIES) or path.name.startswith(f"{_END}."):
            raise BadInput(f"stage_in_file: {path.name} is the name of a file that each replica writes.")
        if named.setdefault(path.name, path) != path:
            raise BadInput(f"stage_in_file: two files are called {path.name}, and all go into one directory.")
    return named
