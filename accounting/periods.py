"""Calendar months, quarters and years in UTC, by which renewals and caps count."""

import calendar
import time
from enum import Enum

from accounting.allocations import Period


class Every(str, Enum):
    MONTH = "month"
    QUARTER = "quarter"
    YEAR = "year"

    def period_at(self, moment: int) -> Period:
        """The one that the moment falls in."""
        year, month = time.gmtime(moment)[:2]
        months = _MONTHS[self]
        first = year * 12 + (month - 1) // months * months
        return Period(_start_of(first), _start_of(first + months))


_MONTHS = {Every.MONTH: 1, Every.QUARTER: 3, Every.YEAR: 12}


def _start_of(months_since_year_0: int) -> int:
    year, month = divmod(months_since_year_0, 12)
    return calendar.timegm((year, month + 1, 1, 0, 0, 0))
