"""Quantities and errors as users read them."""

from datetime import datetime, timezone

from accounting.bank import CREDITS_PER_HOUR, Cap
from galaxy_runner.spec.values import MAX_SECONDS


def counted(count: float, noun: str) -> str:
    return f"{round(count, 3):,} {noun}{'' if count == 1 else 's'}"


def size(memory_mb: int) -> str:
    """Exact, so that a job just over a limit does not seem to equal it."""
    if memory_mb >= 1024 and memory_mb % 256 == 0:
        return f"{_trimmed(memory_mb / 1024)} GB"
    return f"{memory_mb:,} MB"


def duration(seconds: int) -> str:
    hours, minutes = divmod(seconds // 60, 60)
    parts = [counted(count, unit) for count, unit in ((hours, "hour"), (minutes, "minute")) if count]
    return " ".join(parts) or counted(seconds, "second")


def time_limit(seconds: int) -> str:
    return "no time limit" if seconds >= MAX_SECONDS else duration(seconds)


def day(moment: float) -> str:
    when = datetime.fromtimestamp(moment, timezone.utc)
    return f"{when.day} {when:%b %Y}"


def credit_hours(credits: int, decimals: int = 2) -> str:
    if decimals == 2 and 0 < credits < CREDITS_PER_HOUR / 100:
        return "less than 0.01 hours"
    number = _trimmed(credits / CREDITS_PER_HOUR, decimals)
    return "1 hour" if number == "1" else f"{number} hours"


def cap_terms(cap: Cap) -> str:
    return f"{credit_hours(cap.credits)} {cap.how_often}"


def decimals_apart(credits: int, other: int) -> int:
    """Enough for two amounts, and the gap between them, to read as different hours. A credit is 0.0003."""
    return 4 if 0 < abs(credits - other) <= CREDITS_PER_HOUR / 100 else 2


def _trimmed(number: float, decimals: int = 2) -> str:
    # Adding zero keeps a debt of a few credits from reading "-0".
    return f"{round(number, decimals) + 0.0:,.{decimals}f}".rstrip("0").rstrip(".")


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
