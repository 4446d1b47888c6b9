"""The values of options: counts, sizes, times, names, GPUs and host lists."""

import math
import re
from fractions import Fraction

from cluster_state.hostlists import expand_hosts

# Slurm keeps counts per task and per node in 16 bits, and slurm-drmaa reads memory into a C int.
MAX_COUNT_PER_NODE = 65_533
MAX_MEMORY_MB = 2**31 - 1
# Beyond any cluster, and small enough for a price to fit a 64-bit column.
MAX_COUNT = 1_000_000
MAX_SECONDS = 3650 * 86_400

MB_PER_UNIT = {"K": Fraction(1, 1024), "M": Fraction(1), "G": Fraction(1024), "T": Fraction(1024**2)}
DECIMAL = r"[0-9]{1,20}(?:\.[0-9]{1,20})?"
SLURM_NAME = re.compile(r"[^\s,=\"'-][^\s,=\"']*")

_SIZE = re.compile(rf"({DECIMAL})(?:([KMGT])(?:i?B)?)?", re.IGNORECASE | re.ASCII)
_TIME = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9})(?::([0-9]{1,9}))?(?::([0-9]{1,9}))?")
_GRES_PREFIX = re.compile(r"(^|,)gres[:/]")


class SpecError(ValueError):
    """The specification cannot be used. The text names the option and the remedy."""


def shown(value: object) -> str:
    """Quote untrusted input for a message: short, on one line, with no markup and no e-mail address."""
    if isinstance(value, int) and abs(value) >= 10**30:
        return "a number of over 30 digits"
    if not isinstance(value, str | int | float):
        return "a list" if isinstance(value, list | tuple) else "a structured value"
    text = re.sub(r"\S*@\S*", "(address)", str(value)[:400])
    text = re.sub(r"[^A-Za-z0-9 _.,:=+/()-]", "?", text)
    return f"'{text}'" if len(text) <= 40 else f"'{text[:37]}...'"


def divide_up(amount: int, parts: int) -> int:
    return -(-amount // parts)


def round_up(amount: int, step: int) -> int:
    return divide_up(amount, step) * step


def whole_minutes(seconds: int) -> int:
    """Round up, as sbatch does. slurm-drmaa drops the seconds, and no minutes means no limit."""
    return round_up(seconds, 60)


def clock(seconds: int) -> str:
    hours, minutes = divmod(divide_up(seconds, 60), 60)
    return f"{hours}:{minutes:02}:00"


def read_count(text: str, most: int = MAX_COUNT) -> int:
    if not re.fullmatch(r"[0-9]{1,20}", text) or not 1 <= int(text) <= most:
        raise SpecError(f"write a whole number from 1 to {most:,}")
    return int(text)


def read_node_range(text: str) -> tuple[int, int]:
    if not re.fullmatch(r"[0-9]+(-[0-9]+)?", text):
        raise SpecError("write a number of nodes such as 2, or a range such as 2-4")
    counts = [read_count(part) for part in text.split("-")]
    if counts[0] > counts[-1]:
        raise SpecError("write the smaller number of nodes first")
    return counts[0], counts[-1]


def read_memory_mb(text: str) -> int:
    match = _SIZE.fullmatch(text)
    if not match:
        raise SpecError("write a size such as 4096 (MB) or 4G")
    memory_mb = math.ceil(Fraction(match[1]) * MB_PER_UNIT[(match[2] or "M").upper()])
    if memory_mb > MAX_MEMORY_MB:
        raise SpecError(f"the most that can be asked for is {MAX_MEMORY_MB:,} MB")
    return memory_mb


def has_two_fields(time: str) -> bool:
    return time.count(":") == 1 and "-" not in time


def read_seconds(text: str) -> int:
    """Read sbatch's forms, except that two fields are hours and minutes, as under Galaxy's runner."""
    unlimited = SpecError("a job without a time limit cannot be priced, so give one such as 24:00:00")
    if text.lower() in ("infinite", "unlimited", "-1"):
        raise unlimited
    match = _TIME.fullmatch(text)
    if not match:
        raise SpecError("write a time such as 24:00:00, or 2-00 for two days")
    days, first, minutes, seconds = (int(field or 0) for field in match.groups())
    total = first * 60 if text.isdigit() else days * 86_400 + first * 3600 + minutes * 60 + seconds
    if not total:
        raise unlimited
    if total > MAX_SECONDS:
        raise SpecError(f"the longest time limit is {MAX_SECONDS // 86_400} days")
    return whole_minutes(total)


def read_name(text: str) -> str:
    if not SLURM_NAME.fullmatch(text):
        raise SpecError("write one name, without spaces, commas, quotes or an equals sign")
    return text


def read_names(text: str) -> tuple[str, ...]:
    names = tuple(text.split(","))
    if not all(SLURM_NAME.fullmatch(name) for name in names):
        raise SpecError("write a name, or several with commas between them")
    return names


def without_gres_prefix(gres: str) -> str:
    """slurm-drmaa needs `gres:` or `gres/`, by Slurm's version, where sbatch adds its own."""
    return _GRES_PREFIX.sub(r"\1", gres)


def is_gpu(gres_entry: str) -> bool:
    return re.split("[:=]", without_gres_prefix(gres_entry))[0] == "gpu"


def gpus_in_gres(gres: str) -> int:
    total = 0
    for entry in filter(is_gpu, gres.split(",")):
        match = re.fullmatch(
            r"gpu(?::(?![0-9]+[kKmMgG]?$)\w[\w.+-]*)?(?:[:=]([0-9]{1,6}))?", without_gres_prefix(entry)
        )
        if not match:
            raise SpecError("write GPUs as gpu:COUNT or gpu:TYPE:COUNT")
        total += int(match[1] or 1)
    return total


def read_gpu_count(text: str) -> int:
    """Add up a list of `[type:]count`."""
    counts = [entry.rpartition(":")[2] for entry in text.split(",")]
    return sum(0 if count == "0" else read_count(count) for count in counts)


def count_hosts(hostlist: str) -> int:
    if "/" in hostlist:  # sbatch would read a file
        raise SpecError("write the nodes themselves, such as node[1-4],big1")
    try:
        return len(set(expand_hosts(hostlist)))
    except ValueError:
        raise SpecError("write ranges of nodes such as node[1-4,7]") from None
