"""What a past job asked for, from the parameters that Galaxy kept of its destination."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from galaxy_runner.parameters import FREE_PARAM, SPEC_PARAMS
from galaxy_runner.spec import Spec, SpecError, parse_spec
from galaxy_runner.spec.options import INTERPRETED
from galaxy_runner.wrapped import pbs
from galaxy_runner.wrapped.sizes import SIZING_PARAMS, size_of

# Galaxy keeps only the id of a job's runner, so the parameters of every kind are tried.
_ANY_RUNNER = ""
# Those that size or place a job. The others may name a person, and differ from job to job.
_KEPT_OPTIONS = INTERPRETED | {"constraint"}
_READ_PARAMS = SIZING_PARAMS | {FREE_PARAM}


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
    return _asked(tuple((name, str(each)) for name, each in params.items() if name.lower() in _READ_PARAMS))


@lru_cache(10_000)
def _asked(pairs: tuple[tuple[str, str], ...]) -> Asked:
    params = dict(pairs)
    size, spec = size_of(_ANY_RUNNER, params), _slurm_spec(params)
    return Asked(
        None if size.is_assumed or size.problem else size.cpus,
        size.nodes,
        size.gpus,
        size.memory_mb or None,
        size.seconds or (spec and spec.seconds) or None,
        spec.render() if spec else "",
        params.get(FREE_PARAM, "").lower() in ("true", "yes", "on", "y", "t", "1"),
    )


def _slurm_spec(params: Mapping[str, Any]) -> Spec | None:
    text = next((params[name] for name in SPEC_PARAMS if name in params), "")
    if text.strip() and not pbs.is_for_pbs(text):
        with suppress(SpecError):
            spec = parse_spec(text)
            options = tuple(each for each in spec.options if each.name in _KEPT_OPTIONS)
            return replace(spec, account=None, options=options)
    return None
