import pytest

from accounting.allocations import FOREVER, Allocation
from galaxy_runner.portal.forecast import Lot, RunOut, lots_of, pace_per_day, run_out

DAY = 86_400


@pytest.mark.parametrize(
    ("lots", "pace", "expected"),
    [
        ([Lot(0, FOREVER, 100)], 10, RunOut(10 * DAY, 0, False)),
        ([Lot(0, FOREVER, 100)], 0, None),
        ([Lot(0, FOREVER, 10**9)], 1, None),
        ([], 10, RunOut(0, 0, False)),
        ([Lot(0, 4 * DAY, 100)], 10, RunOut(4 * DAY, 60, True)),
        ([Lot(0, 4 * DAY, 100), Lot(0, 4 * DAY, 5)], 0, RunOut(4 * DAY, 105, True)),
        # What expires does not postpone the end.
        ([Lot(0, 4 * DAY, 100), Lot(0, FOREVER, 20)], 10, RunOut(6 * DAY, 60, False)),
        # The next allocation helps only if it starts in time.
        ([Lot(0, 9 * DAY, 50), Lot(3 * DAY, FOREVER, 20)], 10, RunOut(7 * DAY, 0, False)),
        ([Lot(0, 9 * DAY, 50), Lot(8 * DAY, FOREVER, 20)], 10, RunOut(5 * DAY, 0, False)),
    ],
)
def test_running_out(lots, pace, expected):
    assert run_out(lots, pace, 0) == expected


def test_debts_and_a_starter_allowance_count():
    allocations = [Allocation(1, 1, 0, FOREVER, 50, 0, 10), Allocation(2, 1, 0, DAY, 30, 0, 0)]
    assert lots_of(allocations, 55, 0) == [Lot(0, FOREVER, 55)]
    assert lots_of([], 7, 0) == [Lot(0, FOREVER, 7)]


@pytest.mark.parametrize(("use", "pace"), [({}, 0), ({100: 70}, 10), ({91: 70}, 7), ({0: 999, 71: 60}, 2)])
def test_the_pace_is_of_the_last_thirty_days_or_since_the_first_use(use, pace):
    assert pace_per_day(use, 100 * DAY) == pace


def test_allocations_with_the_same_dates_are_one_lot():
    personal = [Allocation(n, n, n, 9 * DAY, 2, 0, 0) for n in range(1000)]
    assert lots_of(personal, 2000, DAY) == [Lot(0, 9 * DAY, 2000)]
