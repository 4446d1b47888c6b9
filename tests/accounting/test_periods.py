from datetime import date, datetime

import pytest

from accounting.periods import Every


@pytest.mark.parametrize(
    ("every", "moment", "first", "last"),
    [
        (Every.MONTH, "2028-02-29 23:59:59", "2028-02-01", "2028-02-29"),
        (Every.MONTH, "2028-03-01 00:00:00", "2028-03-01", "2028-03-31"),
        (Every.MONTH, "2027-12-31 23:59:59", "2027-12-01", "2027-12-31"),
        (Every.QUARTER, "2027-06-30 23:59:59", "2027-04-01", "2027-06-30"),
        (Every.QUARTER, "2027-10-01 00:00:00", "2027-10-01", "2027-12-31"),
        (Every.YEAR, "2027-07-15 12:00:00", "2027-01-01", "2027-12-31"),
    ],
)
def test_periods_follow_the_calendar_in_utc(every, moment, first, last):
    period = every.period_at(int(datetime.fromisoformat(f"{moment}+00:00").timestamp()))
    assert period.days == (date.fromisoformat(first), date.fromisoformat(last))
    assert every.period_at(period.ends_at).starts_at == period.ends_at
