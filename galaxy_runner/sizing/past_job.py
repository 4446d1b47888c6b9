"""One past run of a tool: a row of a trace, an attempt or an imported job."""

from typing import NamedTuple


class PastJob(NamedTuple):
    """What a job asked for and what it used. None is unknown."""

    # Among the jobs that it was read with, from 1.
    row: int
    tool: str
    input_bytes: float | None = None
    cpus: float | None = None
    # By its user or the site, whatever we gave it.
    asked_mb: float | None = None
    asked_seconds: float | None = None
    peak_mb: float | None = None
    elapsed_seconds: float | None = None
    cpu_seconds: float | None = None
    tool_version: str = ""
    # Set only where we gave less than was asked.
    given_mb: float | None = None
    given_seconds: float | None = None
    # "memory" or "time" if it failed for what we gave. Every other past job succeeded.
    too_small: str = ""
