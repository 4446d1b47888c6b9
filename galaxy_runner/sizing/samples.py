"""What some past runs used of one resource, and what that would be at another size of input."""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

LEAST_RUNS = 10
_FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS = 20, 100
# Keeps the slope flat among inputs that hardly differ.
_RIDGE = 0.01
# A slope is trusted above its inputs for twice their span, or this far. Then use grows with the input.
_LOG_NEAR = math.log(1.25)
_LOG_TOO_FAR = math.log(4)


class Sample(NamedTuple):
    """What one run used."""

    # Its place among its tool's jobs.
    number: int
    log_input: float | None
    log_used: float


def log_input_of(input_bytes: float | None) -> float | None:
    return None if input_bytes is None else math.log1p(input_bytes)


class Samples:
    """In the order of their runs."""

    def __init__(self, samples: Iterable[Sample] = ()) -> None:
        self.by_age = deque(samples)
        self._by_input = sorted(_entry(each) for each in self.by_age if each.log_input is not None)

    def __len__(self) -> int:
        return len(self.by_age)

    def add(self, sample: Sample) -> None:
        self.by_age.append(sample)
        if sample.log_input is not None:
            insort(self._by_input, _entry(sample))

    def discard(self, sample: Sample) -> None:
        if sample in self.by_age:
            self.by_age.remove(sample)
            if sample.log_input is not None:
                del self._by_input[bisect_left(self._by_input, _entry(sample))]

    def forget_before(self, number: int) -> None:
        while self.by_age and self.by_age[0].number < number:
            self.discard(self.by_age[0])

    def likely_uses(self, log_input: float | None) -> list[float]:
        """What the most similar runs would use with this input, ascending. Empty if it is far larger."""
        if log_input is None or len(self._by_input) < LEAST_RUNS:
            latest = islice(reversed(self.by_age), _MOST_NEIGHBOURS)
            return sorted(math.exp(each.log_used) for each in latest)
        inputs, _, uses = zip(*self._nearest(log_input), strict=True)
        if log_input - self._by_input[-1][0] > _LOG_TOO_FAR:
            return []
        # A tool needs something whatever its input, so a slope is not followed below the inputs seen.
        least, most = min(inputs), max(inputs)
        trusted = min(max(log_input, least), most + max(2 * (most - least), _LOG_NEAR))
        beyond, slope = max(log_input - trusted, 0), _slope(inputs, uses)
        moved = (used + slope * (trusted - at) + beyond for at, used in zip(inputs, uses, strict=True))
        return sorted(map(math.exp, moved))

    def _nearest(self, log_input: float) -> list[tuple[float, int, float]]:
        """Of runs with equal inputs, the newest."""
        entries = self._by_input
        count = min(max(len(entries) // 5, _FEWEST_NEIGHBOURS), _MOST_NEIGHBOURS)
        middle = bisect_left(entries, (log_input,))
        start = max(middle - count, 0)
        # The cut may fall among equal inputs, whose newest come first.
        newest = bisect_left(entries, entries[start][:1])
        around = entries[newest : min(newest + count, start)] + entries[start : middle + count]
        around.sort(key=lambda entry: abs(entry[0] - log_input))
        return around[:count]


def _entry(sample: Sample) -> tuple[float, int, float]:
    return sample.log_input or 0, -sample.number, sample.log_used


def _slope(inputs: tuple[float, ...], uses: tuple[float, ...]) -> float:
    mean = sum(inputs) / len(inputs)
    offsets = [each - mean for each in inputs]
    covariance = sum(offset * used for offset, used in zip(offsets, uses, strict=True))
    return min(max(covariance / (sum(offset * offset for offset in offsets) + _RIDGE), 0), 1)
