"""What a scheduler printed, and the pieces that every reader takes it apart with."""

import re
from typing import NamedTuple
from xml.etree import ElementTree

from cluster_state.commands import NoAnswer

# A user can ask for more, but it bounds nothing, and sums of such amounts would overflow.
LARGEST_AMOUNT = 2**63

_SIZE = re.compile(r"(\d+(?:\.\d*)?)([kmgtp]?)([bw]?)", re.IGNORECASE)
_TASK_RANGE = re.compile(r"(\d+)(?:-(\d+)(?::(\d+))?)?")
# Schedulers copy these from job names and messages into their XML, where they are not allowed.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


class UnreadableOutput(NoAnswer):
    """The output was cut off, or is not what that command prints."""


class Outputs(NamedTuple):
    """What a scheduler printed. None was not given, and an empty text is a command that printed nothing."""

    nodes: str | None = None
    jobs: str | None = None
    queues: str | None = None


def require_last_line(text: str, what: str) -> None:
    if text.strip() and not text.rstrip(" ").endswith("\n"):
        raise UnreadableOutput(f"{what} was cut off in the middle of a line")


def parse_xml(text: str, what: str) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(_CONTROL_CHARACTERS.sub("", text.strip()))
    except ElementTree.ParseError as error:
        raise UnreadableOutput(f"{what} was cut off or is not XML: {error}") from None


def is_xml(text: str) -> bool:
    return text.lstrip().startswith("<")


def size_mb(text: str) -> int:
    """Of a size such as `23.5G` or `16438604kb`; a bare number is bytes."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a size")
    unit = 1024 ** " kmgtp".index(match[2].lower() or " ") * (8 if match[3].lower() == "w" else 1)
    return int(float(match[1]) * unit / 1024**2)


def clock_seconds(text: str) -> int:
    """Of `[DAYS-][[HOURS:]MINUTES:]SECONDS`."""
    days, _, clock = text.rpartition("-")
    seconds = 0.0
    for part in clock.split(":"):
        seconds = seconds * 60 + float(part or 0)
    return int(days or 0) * 86400 + int(seconds)


def count_in_ranges(text: str) -> int:
    """Of a list such as `1,2,5-9:2`, without expanding it."""
    count = 0
    for item in text.split(","):
        match = _TASK_RANGE.fullmatch(item.strip())
        if not match:
            raise ValueError(f"{text!r} is not a list of ranges")
        count += len(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return count
