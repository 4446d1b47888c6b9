"""How much a job holds: at first, and as it runs. When hours run out, which jobs stop."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from galaxy_runner.settings import HoldSettings
from galaxy_runner.sizing.run_times import RunTimes
from galaxy_runner.spec.values import divide_up

# A hold grows once the time that it has left is under a quarter of the time that the job has run.
_MARGIN_DIVISOR = 4
# A long job takes a day at a time, so that it does not keep as much again idle.
_LONGEST_STEP_SECONDS = 86_400
# A shorter hold would only have to grow in the job's first round.
_SHORTEST_HOLD_SECONDS = 10
# A job is stopped only once so many polls in a row have listed it.
POLLS_BEFORE_A_STOP = 3


class Hold(NamedTuple):
    """The run time that a hold covers, and its credits."""

    seconds: int
    price: int


class Timing(NamedTuple):
    """What a job's first hold follows from."""

    limit_seconds: int
    # For this long the job is never stopped for funds, so that much is held in any case.
    sure_seconds: int
    run_times: RunTimes | None

    def likely_seconds(self, settings: HoldSettings) -> int:
        if self.run_times is None:
            return self._bounded(settings.first_seconds, settings)
        # With the margin, so that a job which takes that long has no need to grow.
        long_seconds = self.run_times.long_seconds
        return self._bounded(long_seconds + long_seconds // _MARGIN_DIVISOR, settings)

    def least_seconds(self, settings: HoldSettings) -> int:
        """With less, the job would more likely be stopped than finish."""
        return self._bounded(self.run_times.median_seconds if self.run_times else 0, settings)

    def _bounded(self, seconds: int, settings: HoldSettings) -> int:
        shortest = min(_SHORTEST_HOLD_SECONDS, settings.first_seconds)
        return min(max(seconds, shortest, self.sure_seconds), self.limit_seconds)


def first_hold(
    timing: Timing, settings: HoldSettings, price_of: Callable[[int], int], most_credits: int | None
) -> Hold:
    """The likely cost, or as much of it as `most_credits` allows. It is more only if the least hold is."""
    likely, least = timing.likely_seconds(settings), timing.least_seconds(settings)
    price = price_of(likely)
    if most_credits is None or price <= most_credits or least == likely:
        return Hold(likely, price)
    seconds = likely * max(most_credits, 0) // max(price, 1)
    # A bank's fees may bend the price away from a straight line.
    if seconds > least and (price := price_of(seconds)) <= most_credits:
        return Hold(seconds, price)
    return Hold(least, price_of(least))


def lookahead_seconds(poll_seconds: float) -> int:
    """How long a job may run on before a decision about it has taken effect."""
    return max(round(2 * poll_seconds), 1)


def needs_to_grow(held_seconds: int, used_seconds: int, limit_seconds: int, lookahead: int) -> bool:
    margin = max(min(used_seconds, _LONGEST_STEP_SECONDS) // _MARGIN_DIVISOR, lookahead)
    return held_seconds < min(used_seconds + margin, limit_seconds)


def grown_seconds(used_seconds: int, limit_seconds: int, lookahead: int) -> int:
    """What a hold grows to: twice the time so far."""
    return min(used_seconds + max(min(used_seconds, _LONGEST_STEP_SECONDS), 4 * lookahead), limit_seconds)


class Holder(NamedTuple):
    """A job with a hold, as far as it bears on who is stopped."""

    key: str
    admitted_at: float
    # What its payer had then, other holds aside.
    budget: int
    held_credits: int
    # The price of its whole time limit.
    most_credits: int
    limit_seconds: int
    sure_seconds: int
    used_seconds: int
    # It has ended or is being stopped, so the rest of its hold is on its way back.
    is_ending: bool = False

    def cost_after(self, more_seconds: int) -> int:
        seconds = min(self.used_seconds + more_seconds, self.limit_seconds)
        return divide_up(self.most_credits * seconds, self.limit_seconds)

    def outruns_hold(self, lookahead: int) -> bool:
        return not self.is_ending and self.cost_after(lookahead) > self.held_credits

    @property
    def is_sure(self) -> bool:
        return self.sure_seconds >= self.limit_seconds or self.used_seconds < self.sure_seconds


def grace_credits(holders: Iterable[Holder], settings: HoldSettings) -> int:
    """A share of the most that the project is known to have had while these jobs ran."""
    budget = held = 0
    for each in holders:
        budget, held = max(budget, each.budget), held + each.held_credits
    return int(max(budget, held) * settings.grace_percent / 100)


def most_debt_credits(budget: int, credits_per_second: float, settings: HoldSettings, lookahead: int) -> int:
    """The most that a project overspends, if it had `budget` and its jobs together never cost more a second.

    The scheduler's time to stop a job comes on top.
    """
    return math.ceil(budget * settings.grace_percent / 100 + 2 * lookahead * credits_per_second)


def jobs_to_stop(holders: list[Holder], available: int, settings: HoldSettings, lookahead: int) -> list[str]:
    """The keys of those that must stop for all that draw on the same credits to stay within the grace.

    The oldest job is paid first, and one that has not started last. A job that is within its hold is stopped
    only to let an older one outrun its own, and never for a debt that is already made.
    """
    if not any(each.outruns_hold(lookahead) for each in holders):
        return []
    stoppable = [each for each in holders if each.is_ending or not each.is_sure]
    # What would be left if they all stopped now.
    left = available + grace_credits(holders, settings)
    left += sum(each.held_credits - each.cost_after(0) for each in stoppable)
    stopped, one_outruns = [], False
    for each in sorted(stoppable, key=lambda each: (not each.used_seconds, each.admitted_at, each.key)):
        needed = max(each.held_credits, each.cost_after(lookahead)) - each.cost_after(0)
        if each.is_ending or not needed:
            continue
        if needed <= left or not (one_outruns or each.outruns_hold(lookahead)):
            left -= needed
            one_outruns |= each.outruns_hold(lookahead)
        else:
            stopped.append(each.key)
    return stopped
