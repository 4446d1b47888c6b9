"""The size that a PBS or Torque specification asks for, as a Pulsar in front of such a cluster passes on."""

import math
import re
from collections import Counter
from collections.abc import Callable
from fractions import Fraction

from galaxy_runner.settings import read_duration_seconds

_RESOURCE_LIST = re.compile(r"(?<!\S)-l\s*(\w+=\S+)")


def _read_mb(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,20})([kmgt]?)b?", text.lower())):
        raise ValueError("write a size, such as 8gb")
    return math.ceil(Fraction(int(match[1]) * 1024 ** " kmgt".index(match[2] or " "), 1024**2))


def _read_seconds(text: str) -> int:
    return int(text) if text.isdecimal() else read_duration_seconds(text)


_READERS: dict[str, dict[str, Callable[[str], int]]] = {
    "cpus": {"ncpus": int, "ppn": int},
    "memory_mb": {"mem": _read_mb},
    "gpus": {"ngpus": int, "gpus": int},
    "seconds": {"walltime": _read_seconds},
}


def is_for_pbs(specification: str) -> bool:
    """Slurm has no `-l`, and gives other meanings to PBS's other letters."""
    return bool(_RESOURCE_LIST.search(specification))


def total_in(specification: str, measure: str) -> int:
    """Over all of its chunks or nodes, and 0 if it does not say. Raises ValueError."""
    readers, totals = _READERS.get(measure, {}), Counter[str]()
    for resource in ",".join(_RESOURCE_LIST.findall(specification)).split(","):
        name, _, value = resource.partition("=")
        if name in readers:
            totals[name] = readers[name](value)
        elif name in ("select", "nodes"):
            totals[name] = sum(_in_chunk(chunk, measure) for chunk in value.split("+"))
    return max([0, *totals.values()])


def _in_chunk(chunk: str, measure: str) -> int:
    readers, first = _READERS.get(measure, {}), chunk.partition(":")[0]
    copies = int(first) if first.isdecimal() else 1
    parts = (part.partition("=") for part in chunk.split(":"))
    each = sum(readers[name](value) for name, _, value in parts if name in readers)
    return copies * (1 if measure == "nodes" else each)
