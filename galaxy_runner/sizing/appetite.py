"""Tells a tool that takes whatever memory it gets. Sized by its peaks, it would shrink until it fails."""

from collections.abc import Collection
from statistics import median
from typing import NamedTuple

MEALS_COMPARED = 20
_GROUP = 5
_LEAST_CUT = 1.05
_MOST_SPREAD = 1.25


class Meal(NamedTuple):
    """What one run was given, and the share of it that it used."""

    given_mb: float
    number: int
    input_bytes: float
    share: float


def takes_what_it_gets(meals: Collection[Meal]) -> bool:
    """Whether later runs got less, for no smaller inputs, and used the same share of it."""
    if len(meals) < 2 * _GROUP:
        return False
    ordered = sorted(meals)
    small, large = ordered[:_GROUP], ordered[-_GROUP:]
    cut, shares = large[0].given_mb / small[-1].given_mb, [each.share for each in small + large]
    return (
        cut >= _LEAST_CUT
        and max(shares) / min(shares) <= min(cut**0.5, _MOST_SPREAD)
        and median(each.number for each in small) > median(each.number for each in large)
        and median(each.input_bytes for each in small) >= min(each.input_bytes for each in large)
    )
