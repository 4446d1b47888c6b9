"""How long a tool's next job is likely to run."""

import math
from collections.abc import Collection
from typing import NamedTuple

# So many of a tool's latest successful runs count.
RUNS_REMEMBERED = 100
# Or else a few long runs would have every job of the tool hold many times what such jobs cost.
_MOST_TIMES_THE_MEAN = 2.5


class RunTimes(NamedTuple):
    """What a tool's latest runs took."""

    runs: int
    median_seconds: int
    # Nine in ten took no longer, unless that is far above their mean.
    long_seconds: int


def run_times_of(latest_seconds: Collection[int]) -> RunTimes | None:
    ordered = sorted(latest_seconds)
    if not ordered:
        return None
    median, nine_in_ten = (ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.9))
    most_seconds = math.ceil(_MOST_TIMES_THE_MEAN * sum(ordered) / len(ordered))
    return RunTimes(len(ordered), median, min(nine_in_ten, most_seconds))


def tool_family(tool_id: str) -> str:
    """The name that all versions of a tool share. Only a Tool Shed tool has its version in its id."""
    shed, repos, rest = tool_id.partition("/repos/")
    return shed + repos + "/".join(rest.split("/")[:3])
