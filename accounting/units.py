"""Credits and days as people read them."""

from collections.abc import Sequence
from datetime import datetime, timezone
from decimal import Decimal

from accounting.bank import CREDITS_PER_HOUR

# Far from the database's 64 bits, and exact in a JSON reader that uses doubles.
MAX_CREDITS = 10**15
SECONDS_PER_DAY = 86_400


def as_hours(credits: int) -> str:
    """Adding zero turns -0.00 into 0.00."""
    return f"{round(credits / CREDITS_PER_HOUR, 2) + 0.0:,.2f}"


def describe_credits(credits: int) -> str:
    """Hours for a feel of the size, and credits because hours are rounded."""
    return f"{as_hours(credits)} hours ({credits:,} credits)"


def date_of(moment: float) -> str:
    return datetime.fromtimestamp(moment, timezone.utc).date().isoformat()


def last_day(ends_at: float) -> str:
    return date_of(ends_at - 1)


def apportion(numerators: Sequence[int], denominator: int, decimals: int) -> list[Decimal]:
    """Each fraction rounded up or down, so that together they make their exact sum rounded half up."""
    parts = [divmod(each * 10**decimals, denominator) for each in numerators]
    missing = (2 * sum(rest for _, rest in parts) + denominator) // (2 * denominator)
    raised = set(sorted(range(len(parts)), key=lambda index: -parts[index][1])[:missing])
    return [Decimal(f"{whole + (index in raised)}e-{decimals}") for index, (whole, _) in enumerate(parts)]
