"""From text to a Spec whose counts agree with each other."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import TypeVar

from galaxy_runner.spec import values
from galaxy_runner.spec.model import ALL_MEMORY, MEMORY_OPTIONS, Memory, Spec
from galaxy_runner.spec.options import INTERPRETED, Option, split_options
from galaxy_runner.spec.values import SpecError, divide_up, shown

T = TypeVar("T")

_read_count_per_node = partial(values.read_count, most=values.MAX_COUNT_PER_NODE)

# Interpreted, yet passed on as written.
_KEPT: dict[str, Callable[[str], object]] = {
    "core-spec": str,
    "cpus-per-gpu": _read_count_per_node,
    "exclusive": str,
    "extra-node-info": str,
    "gpus": values.read_gpu_count,
    "gpus-per-node": values.read_gpu_count,
    "gpus-per-task": values.read_gpu_count,
    "gres": values.gpus_in_gres,
    "hint": str,
    "nodelist": values.count_hosts,
    "ntasks-per-core": _read_count_per_node,
    "overcommit": str,
    "oversubscribe": str,
    "spread-job": str,
    "thread-spec": str,
    "threads-per-core": _read_count_per_node,
}


def clusters_named_in(text: str) -> tuple[str, ...]:
    """The clusters of a line that `parse_spec` may reject, since an observed job is submitted even so."""
    named = re.findall(r"(?:^|\s)(?:--?clusters?[= ]|-M ?)([\w,.-]+)", text)
    return tuple(named[-1].split(",")) if named else ()


# A site has few, and each job needs its own several times.
@lru_cache(maxsize=1024)
def parse_spec(text: str) -> Spec:
    """Read the spellings of sbatch and of slurm-drmaa; where they differ, slurm-drmaa's meaning holds."""
    options = list(split_options(text))
    # Of a repeated option the last counts, with both readers.
    last = {option.name: option for option in options}

    def read(name: str, reader: Callable[[str], T]) -> T | None:
        return _read(last[name], reader) if name in last else None

    for name, reader in _KEPT.items():
        read(name, reader)
    if read("oversubscribe", str):
        raise SpecError("--oversubscribe (--share) takes no value")
    # So does the last of these two, which sbatch from 23.02 would reject together.
    sharing = [option.name for option in options if option.name in ("exclusive", "oversubscribe")]
    for name in set(sharing) - set(sharing[-1:]):
        del last[name]
    memory, warnings = _memory(options)
    seconds = read("time", values.read_seconds)
    if seconds and values.has_two_fields(time := last["time"].value or ""):
        warnings.append(
            f"--time={time} is read as hours and minutes, as slurm-drmaa reads it, where sbatch would read "
            f"minutes and seconds: write --time={values.clock(seconds)}"
        )
    spec = Spec(
        nodes=read("nodes", values.read_node_range),
        ntasks_per_node=read("ntasks-per-node", _read_count_per_node),
        cpus_per_task=read("cpus-per-task", _read_count_per_node),
        mincpus=read("mincpus", _read_count_per_node),
        memory=memory,
        seconds=seconds,
        partitions=read("partition", values.read_names) or (),
        qos=read("qos", values.read_name),
        account=read("account", values.read_name),
        clusters=read("clusters", values.read_names) or (),
        options=tuple(
            option
            for option in options
            if option.name not in INTERPRETED or (option.name in _KEPT and option is last.get(option.name))
        ),
        job_name=read("job-name", str),
        project=read("project", values.read_name),
        warnings=tuple(warnings),
    )
    hosts = read("nodelist", values.count_hosts) or 1
    if hosts > 1 and spec.nodes is None:
        spec = replace(spec, nodes=(hosts, hosts))
    only_minimum = "-" not in (read("nodes", str) or "")
    return _with_tasks(spec, read("ntasks", values.read_count), only_minimum)


def _read(option: Option, reader: Callable[[str], T]) -> T:
    try:
        return reader(option.value or "")
    except SpecError as error:
        raise SpecError(f"--{option.name} cannot be {shown(option.value)}: {error}") from None


def _memory(options: list[Option]) -> tuple[Memory | None, list[str]]:
    scopes = {name: scope for scope, name in MEMORY_OPTIONS.items()}
    given = [
        (Memory(_read(option, values.read_memory_mb), scopes[option.name]), option.argument())
        for option in options
        if option.name in scopes
    ]
    if not given:
        return None, []
    memory, winner = max(given, key=lambda pair: pair[0].mb)
    written = " and ".join(argument for _, argument in given)
    warning = f"of {written} only {winner} counts, as the larger number: give one memory option"
    return memory if memory.mb else ALL_MEMORY, [warning] if len(given) > 1 else []


def _with_tasks(spec: Spec, ntasks: int | None, only_minimum: bool) -> Spec:
    """Spell out the tasks, and settle counts that the two readers would each settle in their own way."""
    per_node = spec.ntasks_per_node
    fewest, most = spec.nodes or (1, 1)
    if ntasks is None:
        ntasks = most * (per_node or 1)
        spec = replace(spec, ntasks_named=False)
    warnings = list(spec.warnings)
    if ntasks < fewest:
        warnings.append(f"--ntasks={ntasks} is raised to one task on each of the {fewest} nodes")
        ntasks = fewest
    needed = divide_up(ntasks, per_node or ntasks)
    if spec.nodes and needed > most:
        conflict = f"--ntasks={ntasks} at {per_node} a node needs {needed} nodes, not {most}"
        if not only_minimum:
            raise SpecError(f"{conflict}: correct one of the three")
        warnings.append(f"{conflict}, and gets them")
        most = needed
    return replace(
        spec,
        ntasks=ntasks,
        nodes=spec.nodes and (max(fewest, needed), min(most, ntasks)),
        # With as many tasks as nodes, Slurm sets the tasks per node aside.
        ntasks_per_node=1 if per_node and ntasks == fewest else per_node,
        warnings=tuple(warnings),
    )
