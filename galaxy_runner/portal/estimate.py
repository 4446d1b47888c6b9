"""What a workflow's next run is likely to cost, going by earlier ones. Pure."""

from collections.abc import Collection
from statistics import median, quantiles
from typing import NamedTuple

from accounting.bank import CREDITS_PER_HOUR

# With fewer, the figures would tell what one person's run has cost.
FEWEST_OTHER_USERS = 5


class PastRun(NamedTuple):
    """A whole run: every job succeeded, and has been paid for."""

    credits: int
    # Of its largest input collection. 0 without one.
    items: int
    is_of_this_version: bool


class Estimate(NamedTuple):
    """Amounts are credits."""

    typical: int
    least: int
    most: int
    runs: int
    # The size of the collection that all the runs had, if the amounts are for a whole run on one.
    items: int | None
    is_per_item: bool
    is_own: bool
    is_of_this_version: bool


def from_own_runs(runs: Collection[PastRun]) -> Estimate | None:
    """The median, and the whole range."""
    if not (runs := _comparable(runs, fewest=1)):
        return None
    sizes = {run.items for run in runs}
    is_per_item = len(sizes) > 1 and all(sizes)
    amounts = [run.credits / (run.items if is_per_item else 1) for run in runs]
    typical, least, most = (round(pick(amounts)) for pick in (median, min, max))
    items = min(sizes) or None if len(sizes) == 1 else None
    return Estimate(typical, least, most, len(runs), items, is_per_item, True, _is_current(runs))


def from_others_runs(runs: Collection[PastRun]) -> Estimate | None:
    """Of one run for each user. Only the middle half is told, in round figures, and no collection's size."""
    if not (runs := _comparable(runs, FEWEST_OTHER_USERS)):
        return None
    is_per_item = all(run.items for run in runs)
    amounts = [run.credits / (run.items if is_per_item else 1) for run in runs]
    least, typical, most = map(_rounded, quantiles(amounts, n=4, method="inclusive"))
    return Estimate(typical, least, most, len(runs), None, is_per_item, False, _is_current(runs))


def _comparable(runs: Collection[PastRun], fewest: int) -> Collection[PastRun]:
    """Any edit makes a new version, so other versions count until this one has enough runs."""
    current = [run for run in runs if run.is_of_this_version]
    return next((each for each in (current, runs) if len(each) >= fewest), [])


def _is_current(runs: Collection[PastRun]) -> bool:
    return all(run.is_of_this_version for run in runs)


def _rounded(credits: float) -> int:
    """To two digits of hours."""
    return round(float(f"{credits / CREDITS_PER_HOUR:.1e}") * CREDITS_PER_HOUR)
