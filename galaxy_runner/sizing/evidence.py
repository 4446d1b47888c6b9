"""Which past runs of a tool speak for its next one, for one resource."""

import math
from collections import deque
from typing import NamedTuple

from galaxy_runner.sizing.samples import LEAST_RUNS, Sample, Samples

JOBS_REMEMBERED = 1000
# A new variant takes over its forerunner's samples once so many runs agree with them.
RUNS_TO_AGREE = 3
_RUNS_COMPARED = 20
_RUNS_TO_STAND_ALONE = 100
# So many runs that were too small, among so many of the latest, are too many.
_TOO_MANY_RERUNS = ((5, 20), (10, 100))
# A run that needed at most so many times what it was given is a near miss, for so many runs.
_NEAR_MISS, _NEAR_MISS_RUNS = 1.25, 200


class Variant(NamedTuple):
    """Runs that differ in either of these may need quite different sizes."""

    version: str
    cpus: float | None


class _Lineage:
    """A variant's own samples, and its forerunner's for as long as the two agree."""

    def __init__(self, forerunner: Samples | None) -> None:
        self.own = Samples()
        self._forerunner = forerunner
        self._pooled = Samples(forerunner.by_age) if forerunner else None
        self._compared = self._misfits = 0

    @property
    def differs(self) -> bool:
        return self._misfits * 4 > self._compared

    @property
    def samples(self) -> Samples:
        agrees = self._compared >= RUNS_TO_AGREE and not self.differs
        return self._pooled if self._pooled and agrees else self.own

    @property
    def all_samples(self) -> list[Samples]:
        return [self.own] if self._pooled is None else [self.own, self._pooled]

    def add(self, sample: Sample, tolerance: float) -> None:
        if self._forerunner and self._compared < _RUNS_COMPARED:
            uses, used = self._forerunner.likely_uses(sample.log_input), math.exp(sample.log_used)
            self._compared += 1
            self._misfits += not (uses and uses[0] / tolerance**2 <= used <= uses[-1] * tolerance)
        if len(self.own) >= _RUNS_TO_STAND_ALONE:
            self._forerunner = self._pooled = None
        for samples in self.all_samples:
            samples.add(sample)


class _Shortfall(NamedTuple):
    variant: Variant
    sample: Sample
    given: float


class Evidence:
    """Runs are added in the order of their numbers. Use within `tolerance` times counts as alike."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        # The variant that ran last comes last.
        self._lineages: dict[Variant, _Lineage] = {}
        self._too_small: deque[int] = deque(maxlen=max(most for most, _ in _TOO_MANY_RERUNS))
        self._awaiting_rerun: dict[tuple[Variant, float | None], deque[_Shortfall]] = {}
        self._unexplained: deque[_Shortfall] = deque(maxlen=JOBS_REMEMBERED)
        self._near_misses: deque[int] = deque(maxlen=10)

    def add(self, variant: Variant, sample: Sample) -> None:
        lineage = self._lineages.pop(variant, None) or _Lineage(self._forerunner_of(variant, sample.number))
        self._lineages[variant] = lineage
        lineage.add(sample, self._tolerance)
        self.samples_of(variant, sample.number)

    def add_too_small(self, variant: Variant, guess: Sample, given: float) -> None:
        """The guess stands for what it needed, unless its rerun shows more than it was given."""
        self.add(variant, guess)
        self._too_small.append(guess.number)
        shortfall = _Shortfall(variant, guess, given)
        self._awaiting_rerun.setdefault((variant, guess.log_input), deque()).append(shortfall)

    def note_full_size_run(self, variant: Variant, log_input: float | None, used: float | None) -> None:
        """It is taken for the rerun of a run with the same input that was too small, if there is one."""
        if not (waiting := self._awaiting_rerun.get((variant, log_input))):
            return
        shortfall = waiting.popleft()
        if not waiting:
            del self._awaiting_rerun[variant, log_input]
        if used and used > shortfall.given:
            for samples in self._lineages[variant].all_samples:
                samples.discard(shortfall.sample)
            if used <= shortfall.given * _NEAR_MISS:
                self._near_misses.append(shortfall.sample.number)
        else:
            self._unexplained.append(shortfall)

    def samples_of(self, variant: Variant, latest: int) -> Samples:
        if not (lineage := self._lineages.get(variant)):
            return Samples()
        for samples in lineage.all_samples:
            samples.forget_before(latest - JOBS_REMEMBERED + 1)
        return lineage.samples

    def differs(self, variant: Variant) -> bool:
        return variant in self._lineages and self._lineages[variant].differs

    def knows_others(self, variant: Variant, latest: int) -> bool:
        return self._forerunner_of(variant, latest) is not None

    def too_many_reruns(self, latest: int) -> tuple[int, int] | None:
        """How many, among how many runs."""
        for most, among in _TOO_MANY_RERUNS:
            if len(self._too_small) >= most and self._too_small[-most] > latest - among:
                return most, min(among, latest)
        return None

    def near_misses(self, latest: int) -> int:
        return sum(number > latest - _NEAR_MISS_RUNS for number in self._near_misses)

    def unexplained_shortfalls(self, latest: int) -> list[float]:
        """What runs were given that failed, though no measure shows that they needed more. Oldest first."""
        return [each.given for each in self._unexplained if each.sample.number > latest - JOBS_REMEMBERED]

    def _forerunner_of(self, variant: Variant, latest: int) -> Samples | None:
        """Of the latest variant with enough runs, and with as many CPUs if there is one."""
        others = [each for each in reversed(self._lineages) if each != variant]
        others.sort(key=lambda each: each.cpus != variant.cpus)
        known = (self.samples_of(each, latest) for each in others)
        return next((samples for samples in known if len(samples) >= LEAST_RUNS), None)
