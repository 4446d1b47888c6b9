"""What a request for the page's data may ask for."""

import math
from collections.abc import Mapping

from accounting.daily_use import day_of

MOST_DAYS = 3660
_MOST_SEARCH_LENGTH = 254

Params = Mapping[str, str]


class BadRequest(Exception):
    """A parameter that the page's own script would never send."""


def number_of(params: Params, name: str, default: int, least: int, most: int) -> int:
    text = params.get(name, str(default))
    if not (len(text) < 9 and text.isdecimal() and least <= int(text) <= most):
        raise BadRequest(f"`{name}` must be a whole number from {least} to {most}.")
    return int(text)


def days_of(params: Params, now: float) -> range:
    """The period, which ends today, as days since the epoch."""
    today = day_of(now)
    return range(today - number_of(params, "days", 90, 1, MOST_DAYS) + 1, today + 1)


def search_of(params: Params) -> str:
    text = params.get("search", "").strip()
    if len(text) > _MOST_SEARCH_LENGTH or not text.isprintable():
        raise BadRequest(f"`search` must be one line of at most {_MOST_SEARCH_LENGTH} characters.")
    return text


def moment_of(text: str) -> float:
    try:
        if math.isfinite(moment := float(text)):
            return moment
    except ValueError:
        pass
    raise BadRequest("`before` and `at` must be times as the page's data gives them.")
