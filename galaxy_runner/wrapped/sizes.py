"""The size of a wrapped runner's job, read from the parameters of its destination.

For each measure the site's own word counts first, then what the runner is told to allocate, then TPV's.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple

from galaxy_runner.parameters import CPUS_PARAM, GPUS_PARAM, MEMORY_PARAM, SPEC_PARAMS, TIME_PARAM
from galaxy_runner.policy.request import Size
from galaxy_runner.policy.wording import counted, duration, size
from galaxy_runner.settings import read_duration_seconds, read_size_mb
from galaxy_runner.spec import parse_spec, values
from galaxy_runner.wrapped import pbs

LOCAL, PULSAR, HTCONDOR, KUBERNETES = "local", "pulsar", "htcondor", "kubernetes"
# By the module of Galaxy's that has the runner, or a class that it derives from.
KINDS = {
    "galaxy.jobs.runners.local": LOCAL,
    "galaxy.jobs.runners.pulsar": PULSAR,
    "galaxy.jobs.runners.condor": HTCONDOR,
    "galaxy.jobs.runners.htcondor": HTCONDOR,
    "galaxy.jobs.runners.kubernetes": KUBERNETES,
}

_Measure = Literal["cpus", "nodes", "memory_mb", "gpus", "seconds"]
_MOST: dict[_Measure, int] = {
    "cpus": values.MAX_COUNT,
    "nodes": values.MAX_COUNT,
    "memory_mb": values.MAX_MEMORY_MB,
    "gpus": values.MAX_COUNT,
    "seconds": values.MAX_SECONDS,
}
_IN_WORDS: dict[_Measure, Callable[[int], str]] = {
    "cpus": lambda count: counted(count, "CPU"),
    "nodes": lambda count: counted(count, "node"),
    "memory_mb": lambda megabytes: f"{size(megabytes)} of memory",
    "gpus": lambda count: counted(count, "GPU"),
    "seconds": lambda seconds: f"a time limit of {duration(seconds)}",
}
_MB_BYTES = 1024**2
_NUMBER = rf"(?:{values.DECIMAL}|\.[0-9]{{1,20}})(?:[eE][-+]?[0-9]{{1,2}})?"
_WALLTIME_PARAM = "request_walltime"


class _Param(NamedTuple):
    name: str
    measure: _Measure
    # Raises ValueError.
    read: Callable[[str], int]


def _quantity(units: Mapping[str, Fraction | int]) -> Callable[[str], int]:
    """A reader of a number with one of these suffixes. A part of a CPU or a megabyte counts as a whole."""

    def read(text: str) -> int:
        match = re.fullmatch(rf"({_NUMBER}) *(\w*)", text)
        if not match or match[2] not in units:
            raise ValueError("write a number")
        return math.ceil(Fraction(match[1]) * units[match[2]])

    return read


_count = _quantity({"": 1})
_kubernetes_cpus = _quantity({"": 1, "m": Fraction(1, 1000)})
_kubernetes_mb = _quantity(
    {"": Fraction(1, _MB_BYTES)}
    | {prefix: Fraction(1000**power, _MB_BYTES) for power, prefix in enumerate("KMGT", 1)}
    | {f"{prefix}I": Fraction(1024**power, _MB_BYTES) for power, prefix in enumerate("KMGT", 1)}
)
_in_binary_mb = _quantity(
    {"": 1}
    | {
        prefix + ending: Fraction(1024**power, _MB_BYTES)
        for power, prefix in enumerate("KMGT", 1)
        for ending in ("", "B")
    }
)


def _walltime_seconds(text: str) -> int:
    """As Galaxy's HTCondor runner reads it: unlike in Slurm, a bare number is seconds."""
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,12}(?::[0-9]{1,9}){0,2})", text)
    if not match:
        raise ValueError("write a time")
    parts = reversed(match[2].split(":"))
    seconds = sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600), strict=False))
    return int(match[1] or 0) * 86_400 + seconds


def _of_specification(name: str) -> list[_Param]:
    """Slurm's or PBS's syntax. That of another scheduler cannot be read, and so says nothing."""

    def read(measure: _Measure, text: str) -> int:
        return pbs.total_in(text, measure) if pbs.is_for_pbs(text) else _slurm_totals(text)[measure]

    return [_Param(name, measure, partial(read, measure)) for measure in _MOST]


@lru_cache
def _slurm_totals(text: str) -> Mapping[_Measure, int]:
    spec = parse_spec(text)
    if spec.whole_nodes:
        raise ValueError("the size of a node is not known")
    footprint = spec.known_footprint()
    names_cpus = spec.ntasks_named or spec.ntasks_per_node or spec.cpus_per_task or spec.mincpus
    return {
        "cpus": footprint.cpus if names_cpus or footprint.cpus != 1 else 0,
        "nodes": footprint.nodes,
        "memory_mb": footprint.memory_mb,
        "gpus": footprint.gpus,
        "seconds": spec.seconds or 0,
    }


_OURS = [
    _Param(CPUS_PARAM, "cpus", _count),
    _Param(MEMORY_PARAM, "memory_mb", read_size_mb),
    _Param(GPUS_PARAM, "gpus", _count),
    _Param(TIME_PARAM, "seconds", read_duration_seconds),
]
_OF_HTCONDOR = [
    _Param("request_cpus", "cpus", _count),
    _Param("request_memory", "memory_mb", lambda text: _in_binary_mb(text.upper())),
    _Param("request_gpus", "gpus", _count),
]
# A pod is given what it requests, which is its limit if it names only that.
_OF_KUBERNETES = [
    *(_Param(f"{which}_cpu", "cpus", _kubernetes_cpus) for which in ("requests", "limits")),
    # Galaxy takes the suffix in either case.
    *(
        _Param(f"{which}_memory", "memory_mb", lambda text: _kubernetes_mb(text.upper()))
        for which in ("requests", "limits")
    ),
]
_OF_RUNNERS = {
    LOCAL: [_Param("local_slots", "cpus", _count)],
    PULSAR: [
        *_of_specification("submit_native_specification"),
        *(each._replace(name=f"submit_{each.name}") for each in _OF_HTCONDOR),
        *(each._replace(name=prefix + each.name) for each in _OF_KUBERNETES for prefix in ("tool_", "")),
        _Param("k8s_walltime_limit", "seconds", _count),
    ],
    HTCONDOR: [
        *_OF_HTCONDOR,
        _Param(_WALLTIME_PARAM, "seconds", _walltime_seconds),
        *(_Param(f"allowed_{which}_duration", "seconds", _count) for which in ("job", "execute")),
    ],
    KUBERNETES: _OF_KUBERNETES,
}
_OF_ANY_RUNNER = [
    *(each for params in _OF_RUNNERS.values() for each in params),
    *(each for name in SPEC_PARAMS for each in _of_specification(name)),
]
_OF_TPV = [
    _Param("tpv_cores", "cpus", _count),
    _Param("tpv_mem", "memory_mb", _quantity({"": 1024})),
    _Param("tpv_gpus", "gpus", _count),
]
# These give a job one CPU unless they are told otherwise.
_ONE_CPU_BY_DEFAULT = (LOCAL, HTCONDOR)
SIZING_PARAMS = frozenset(each.name.lower() for each in (*_OURS, *_OF_ANY_RUNNER, *_OF_TPV))


def kind_named(class_name: str) -> str:
    """From `MODULE:CLASS` alone. What a site's own class derives from shows only once it is loaded."""
    module, _, name = class_name.partition(":")
    return KINDS.get(module) or name or module or "unknown"


class Told(NamedTuple):
    amount: int
    param: str


def size_of(kind: str, params: Mapping[str, Any]) -> Size:
    """Where nothing tells the CPUs, one is assumed: the job must neither fail nor run free."""
    try:
        found = told_by(kind, params)
    except ValueError as error:
        return Size(problem=str(error))
    written = _written(params)
    names_cpus = any(each.measure == "cpus" and each.name.lower() in written for each in _after_ours(kind))
    is_assumed = "cpus" not in found and (names_cpus or kind not in _ONE_CPU_BY_DEFAULT)
    amounts: dict[str, Any] = {measure: told.amount for measure, told in found.items()}
    sources = tuple(_sources(found, is_assumed))
    # Galaxy words `request_walltime` with an attribute that HTCondor lacks, so nothing else enforces it.
    is_limit_ours = "seconds" in found and found["seconds"].param in (TIME_PARAM, _WALLTIME_PARAM)
    return Size(**amounts, is_limit_ours=is_limit_ours, is_assumed=is_assumed, sources=sources)


def told_by(kind: str, params: Mapping[str, Any]) -> dict[_Measure, Told]:
    """The measures that the parameters tell. Raises ValueError if one of ours cannot be read."""
    written = _written(params)
    found: dict[_Measure, Told] = {}
    for param in _OURS:
        if text := written.get(param.name):
            try:
                found[param.measure] = Told(_read(param, text), param.name)
            except ValueError as error:
                raise ValueError(f"{param.name} is {values.shown(text)}: {error}") from None
    if "cpus" in found and found["cpus"].amount == 0:
        raise ValueError(f"{CPUS_PARAM} is 0: write a number above 0, or make the destination free")
    for param in _after_ours(kind):
        if param.measure not in found and (text := written.get(param.name.lower())):
            # The runner may know forms that we do not, such as an expression.
            with suppress(ValueError):
                if amount := _read(param, text):
                    found[param.measure] = Told(amount, param.name)
    return found


def _after_ours(kind: str) -> list[_Param]:
    return [*_OF_RUNNERS.get(kind, _OF_ANY_RUNNER), *_OF_TPV]


def _written(params: Mapping[str, Any]) -> dict[str, str]:
    """TPV writes `None` for what a tool does not set."""
    texts = {str(name).lower(): str(value).strip() for name, value in params.items()}
    return {name: text for name, text in texts.items() if text not in ("", "None")}


def _read(param: _Param, text: str) -> int:
    amount = param.read(text)
    if amount > _MOST[param.measure]:
        raise ValueError(f"write at most {_MOST[param.measure]:,}")
    return amount


def _sources(found: Mapping[_Measure, tuple[int, str]], is_assumed: bool) -> Iterator[str]:
    if is_assumed:
        yield "1 CPU is assumed, as the destination does not tell the job's size"
    elif "cpus" not in found:
        yield "1 CPU, which is the runner's default"
    for measure, in_words in _IN_WORDS.items():
        if measure in found and found[measure][0] > (measure == "nodes"):
            yield f"{in_words(found[measure][0])}, from {found[measure][1]}"
