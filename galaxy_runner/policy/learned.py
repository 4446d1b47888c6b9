"""Which of a job's memory and time may be learned from its tool's past, and the specification with them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from galaxy_runner.config import Config
from galaxy_runner.parameters import as_bool
from galaxy_runner.policy.request import Answers, Learned, Request
from galaxy_runner.spec import Memory, Spec
from galaxy_runner.spec.model import ALL_MEMORY
from galaxy_runner.spec.values import divide_up, whole_minutes

_HEAP = re.compile(r"-Xm[xs]\d|-XX:(Max|Initial)(HeapSize|RAM)=|--max-old-space-size")
_CONTAINER_LIMIT = re.compile(r"--memory\b")


def fixed_memory(params: Mapping[str, Any], environment: Iterable[object] = ()) -> str:
    """What of a destination counts on the site's memory, in words. Empty if nothing does."""
    if as_bool(params.get("docker_enabled")):
        return "Docker runs its tool where Slurm neither measures nor limits it"
    settings = " ".join(map(str, [*params.values(), *environment]))
    if _HEAP.search(settings):
        return "its destination sets the size of a heap"
    return "its destination limits a container's memory" if _CONTAINER_LIMIT.search(settings) else ""


def is_sized(request: Request, config: Config) -> bool:
    """Whether the site has asked for learned sizes for such a job."""
    return config.sizing.applies_to(request.tool) and not (request.runner or request.housekeeping)


class Kept(NamedTuple):
    """Why the site's memory stands, and why its time does. Each is empty where we may give less."""

    memory: str
    time: str

    def in_words(self) -> list[str]:
        if self.memory and self.memory == self.time:
            return [f"its size is not learned, as {self.memory}"]
        return [f"its {name} is not learned, as {why}" for name, why in self._asdict().items() if why]


def what_is_kept(request: Request, config: Config, spec: Spec, nodes: int, memory_mb: int) -> Kept:
    """Of a job to which the site gives this specification, and so many nodes with this memory each."""
    if request.rerun_project is not None:
        whole = "it runs again after a failure at a smaller size"
    else:
        whole = "Galaxy has resubmitted it" if request.resubmission else request.keeps_size
    # Also where resources are final, since the site's rule may have read the form.
    answers = Answers(request, config.form)
    has_memory_by_cpu = spec.memory is None or spec.memory.per != "node"
    has_chosen_counts = answers.gives("cpus") or answers.gives("tasks_per_node") or answers.gives("gpus")
    if answers.gives("memory_per_node") or answers.gives("memory_per_cpu"):
        memory = "its user chose it"
    elif has_memory_by_cpu and has_chosen_counts:
        memory = "it follows from what its user chose"
    elif spec.whole_nodes or spec.memory == ALL_MEMORY:
        memory = "it takes all of a node"
    elif nodes > 1:
        memory = "it may run on several nodes"
    else:
        memory = request.keeps_memory if memory_mb else "the site names none"
    time = "its user chose it" if answers.gives("time") else ""
    time = time or ("its destination has --time-min" if spec.value_of("time-min") else "")
    return Kept(whole or memory, whole or time)


def lowered(spec: Spec, learned: Learned, site_mb: int) -> Spec:
    """Memory stays in the site's own terms, which a job may read."""
    if learned.memory_mb:
        units = spec.known_footprint().memory_mb // spec.memory.mb if spec.memory else 1
        memory = Memory(
            divide_up(learned.memory_mb, max(units, 1)), spec.memory.per if spec.memory else "node"
        )
        if memory.mb < (spec.memory.mb if spec.memory else site_mb):
            spec = replace(spec, memory=memory)
    if learned.seconds and whole_minutes(learned.seconds) < (spec.seconds or 0):
        spec = spec.with_seconds(learned.seconds)
    return spec
