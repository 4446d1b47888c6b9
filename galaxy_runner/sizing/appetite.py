"""Tells a tool that takes whatever memory it gets. Sized by its peaks, it would shrink until it fails."""

from collections import deque
from statistics import median_low
from typing import NamedTuple

from galaxy_runner.sizing.evidence import JOBS_REMEMBERED

_RUNS_PER_GROUP = 10
_LEAST_CUT = 1.05
# Between the shares of two groups, and of the runs in one.
_MOST_DIFFERENCE, _MOST_SPREAD = 1.15, 1.25


class _Use(NamedTuple):
    """Of one run, or the medians of a group."""

    given_mb: float
    input_bytes: float
    share_used: float


class Appetite:
    """If runs got less and used the same share of it, they get as much as before, while they still do so."""

    def __init__(self) -> None:
        self._runs: list[_Use] = []
        self._groups: deque[_Use] = deque(maxlen=JOBS_REMEMBERED // _RUNS_PER_GROUP)
        # The least to give.
        self.kept_mb = 0.0
        self._least_share = 0.0

    def add(self, given_mb: float, input_bytes: float | None, peak_mb: float) -> None:
        self._runs.append(_Use(given_mb, input_bytes or 0, peak_mb / given_mb))
        if len(self._runs) == _RUNS_PER_GROUP:
            shares = sorted(each.share_used for each in self._runs)
            medians = _Use(*map(median_low, zip(*self._runs, strict=True)))
            self._compare(medians, is_steady=shares[-2] <= shares[1] * _MOST_SPREAD)
            self._runs.clear()

    def _compare(self, latest: _Use, is_steady: bool) -> None:
        if self.kept_mb and latest.share_used < self._least_share:
            # Its need had really fallen.
            self.kept_mb = 0
            self._groups.clear()
        if not is_steady:
            return
        before = max((each for each in self._groups if _has_shrunk(each, latest)), default=None)
        if before and before.given_mb > self.kept_mb:
            self.kept_mb = before.given_mb
            self._least_share = latest.share_used / min(
                (before.given_mb / latest.given_mb) ** 0.5, _MOST_SPREAD
            )
        self._groups.append(latest)


def _has_shrunk(before: _Use, after: _Use) -> bool:
    cut, change = before.given_mb / after.given_mb, before.share_used / after.share_used
    return bool(
        # The less of its memory such a tool takes, the deeper its first cut.
        cut >= max(_LEAST_CUT, after.share_used**-0.5)
        and after.input_bytes >= before.input_bytes
        and max(change, 1 / change) <= min(cut**0.33, _MOST_DIFFERENCE)
    )
