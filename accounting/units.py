"""Credits and days as people read them."""

from accounting.bank import CREDITS_PER_HOUR

# Far from the database's 64 bits, and exact in a JSON reader that uses doubles.
MAX_CREDITS = 10**15
SECONDS_PER_DAY = 86_400


def describe_credits(credits: int) -> str:
    """Hours for a feel of the size, and credits because hours are rounded."""
    return f"{credits / CREDITS_PER_HOUR:,.2f} hours ({credits:,} credits)"
