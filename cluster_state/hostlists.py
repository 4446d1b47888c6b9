"""Host lists in Slurm's notation, such as `node[01-03,7],gpu1`.

The order counts, as in a job's cores by node. ClusterShell loses it, and takes `!` and `&` for operators.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby, product
from math import prod

_MOST_HOSTS = 1_000_000
_PATTERN = r"(?:[^,\[\]\s]|\[\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*\])+"
_LIST = re.compile(rf"{_PATTERN}(?:,{_PATTERN})*")
_NUMBERED = re.compile(r"(.*\D)(\d{1,9})", re.ASCII)


def expand_hosts(hostlist: str) -> list[str]:
    """Raises ValueError for a malformed list."""
    if "[" not in hostlist and "]" not in hostlist:
        return [name for name in hostlist.split(",") if name]
    if not _LIST.fullmatch(hostlist):
        raise ValueError(f"{hostlist!r} is not a list of hosts")
    names: list[str] = []
    for pattern in re.findall(_PATTERN, hostlist):
        pieces = re.split(r"\[(.*?)\]", pattern)
        choices = [_numbers(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        if len(names) + prod(map(len, choices)) > _MOST_HOSTS:
            raise ValueError(f"{hostlist!r} names more than {_MOST_HOSTS:,} hosts")
        names += map("".join, product(*choices))
    return names


def fold_hosts(names: Iterable[str]) -> str:
    """A short list of the same hosts, since Linux allows one argument no more than 128 KiB."""
    patterns = []
    numbers: dict[tuple[str, int], list[int]] = defaultdict(list)
    for name in sorted(set(names)):
        if match := _NUMBERED.fullmatch(name):
            numbers[match[1], len(match[2])].append(int(match[2]))
        else:
            patterns.append(name)
    for (prefix, width), ordered in numbers.items():
        for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
            first, *rest = (str(number).zfill(width) for _, number in pairs)
            patterns.append(f"{prefix}[{first}-{rest[-1]}]" if rest else prefix + first)
    return ",".join(patterns)


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for item in ranges.split(","):
        first, _, last = item.partition("-")
        span = range(int(first), int(last or first) + 1)
        if not span or len(numbers) + span.stop - span.start > _MOST_HOSTS:
            raise ValueError(f"[{ranges}] runs backwards or names more than {_MOST_HOSTS:,} hosts")
        numbers += (str(number).zfill(len(first)) for number in span)
    return numbers
