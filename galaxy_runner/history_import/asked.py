"""What a past job asked for, from the parameters that Galaxy kept of its destination."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from galaxy_runner.parameters import FREE_PARAM, SPEC_PARAMS, as_bool
from galaxy_runner.policy.request import Size
from galaxy_runner.spec import Option, SpecError, parse_spec
from galaxy_runner.spec.options import INTERPRETED, split_options
from galaxy_runner.wrapped import pbs
from galaxy_runner.wrapped.sizes import SIZING_PARAMS, size_of

# Galaxy keeps only the id of a job's runner, so the parameters of every kind are tried.
_ANY_RUNNER = ""
# Those that size or place a job. The others may name a person, and differ from job to job.
_KEPT_OPTIONS = INTERPRETED - {"account", "project", "job-name"} | {"constraint"}
_READ_PARAMS = SIZING_PARAMS | {FREE_PARAM}
_REMEMBERED = 10_000


class Asked(NamedTuple):
    """None is unknown."""

    cpus: int | None = None
    nodes: int = 1
    gpus: int = 0
    memory_mb: int | None = None
    seconds: int | None = None
    # Empty unless it went to Slurm with one.
    native_spec: str = ""
    is_free: bool = False


def asked_by(stored: bytes | memoryview | str | None) -> Asked:
    """Of a job's `destination_params`. Damaged ones tell nothing."""
    try:
        params = json.loads(bytes(stored) if isinstance(stored, memoryview) else stored or "null")
    except (ValueError, TypeError):
        return Asked()
    if not isinstance(params, dict):
        return Asked()
    texts = {name: str(each) for name, each in params.items() if name.lower() in _READ_PARAMS}
    name = next((each for each in SPEC_PARAMS if each in texts), "")
    native_spec, seconds = _for_slurm(texts.get(name, ""))
    if native_spec:
        texts[name] = native_spec
    size = _size_of(tuple(texts.items()))
    return Asked(
        None if size.is_assumed or size.problem else size.cpus,
        size.nodes,
        size.gpus,
        size.memory_mb or None,
        size.seconds or seconds,
        native_spec,
        bool(as_bool(texts.get(FREE_PARAM))),
    )


@lru_cache(_REMEMBERED)
def _size_of(params: tuple[tuple[str, str], ...]) -> Size:
    return size_of(_ANY_RUNNER, dict(params))


@lru_cache(_REMEMBERED)
def _for_slurm(text: str) -> tuple[str, int | None]:
    """The options to keep of a specification, and its time limit. Nothing if it is another scheduler's."""
    if text.strip() and not pbs.is_for_pbs(text):
        with suppress(SpecError):
            return _canonical(tuple(each for each in split_options(text) if each.name in _KEPT_OPTIONS))
    return "", None


@lru_cache(_REMEMBERED)
def _canonical(options: tuple[Option, ...]) -> tuple[str, int | None]:
    spec = parse_spec(" ".join(each.render() for each in options))
    is_one_task_implied = spec.ntasks == 1 and not spec.ntasks_named
    kept = _KEPT_OPTIONS - {"ntasks"} if is_one_task_implied else _KEPT_OPTIONS
    texts = [each.render() for each in spec.canonical_options() if each.name in kept]
    return " ".join(texts), spec.seconds or None
