"""The `money` section of bursar.yml: what hours are worth. The books themselves hold only credits."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from accounting.allocations import FOREVER, Period
from accounting.bank import CREDITS_PER_HOUR
from accounting.settings import MOST_DECIMALS, Rate, Section
from accounting.units import apportion

# A **value** is an exact amount of money, as a whole number of these parts of the currency's unit.
_PARTS = CREDITS_PER_HOUR * 10**MOST_DECIMALS


def _check_currency(code: str) -> str:
    if not re.fullmatch("[A-Z]{3}", code):
        raise ValueError("write its code of three capital letters, such as EUR")
    return code


def _read_day(text: object) -> date:
    try:
        if (day := date.fromisoformat(str(text))).year >= 1970 and day.isoformat() == str(text):
            return day
    except ValueError:
        pass
    raise ValueError("write a day from 1970 on, as YYYY-MM-DD")


class MoneySettings(Section):
    """A job is worth its credits at the price of the day on which it was charged, and so are its refunds."""

    currency: Annotated[str, AfterValidator(_check_currency)]
    per_hour: Rate
    # The price from each of these days on, in UTC.
    changes: dict[Annotated[date, BeforeValidator(_read_day)], Rate] = Field(default_factory=dict)
    decimals: Annotated[int, Field(ge=0, le=6)] = 2

    @cached_property
    def prices(self) -> list[tuple[Period, Decimal]]:
        """In order, and for all time."""
        since = {Period.of_days(day, None).starts_at: each for day, each in self.changes.items()}
        since = {0: self.per_hour} | since
        starts = sorted(since)
        return [(Period(at, end), since[at]) for at, end in zip(starts, [*starts[1:], FOREVER], strict=True)]

    @cached_property
    def _steps(self) -> tuple[list[int], list[int]]:
        """When the price changes, and the value of a credit before, between and after."""
        ratios = (price.as_integer_ratio() for _, price in self.prices)
        values = [above * 10**MOST_DECIMALS // below for above, below in ratios]
        return [period.starts_at for period, _ in self.prices[1:]], values

    def value(self, credits: int, charged_at: float) -> int:
        moments, values = self._steps
        return credits * values[bisect_right(moments, charged_at)]

    def amounts(self, values: Sequence[int]) -> list[Decimal]:
        """Rounded so that they add up to the rounded total."""
        return apportion(values, _PARTS, self.decimals)
