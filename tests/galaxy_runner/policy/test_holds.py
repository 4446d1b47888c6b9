"""The first hold, its growth, and the choice of jobs to stop."""

import math
import random
from itertools import count

import pytest

from galaxy_runner.policy.holds import (
    Hold,
    Holder,
    Timing,
    first_hold,
    grace_credits,
    grown_seconds,
    jobs_to_stop,
    lookahead_seconds,
    most_debt_credits,
    needs_to_grow,
)
from galaxy_runner.settings import HoldSettings
from galaxy_runner.sizing.run_times import RunTimes, run_times_of

DAY = 86_400
DEFAULTS = HoldSettings()
LOOKAHEAD = 10
PAST = RunTimes(20, 100, 400)


@pytest.mark.parametrize(
    ("timing", "most_credits", "seconds"),
    [
        (Timing(DAY, 0, None), None, 900),
        (Timing(DAY, 0, PAST), None, 500),
        (Timing(DAY, 0, RunTimes(5, 0, 1)), None, 10),
        (Timing(120, 0, PAST), None, 120),
        (Timing(DAY, 3600, PAST), None, 3600),
        # A project with little holds what it has. Less than the median, or than is sure, will not do.
        (Timing(DAY, 0, PAST), 601, 300),
        (Timing(DAY, 0, PAST), 150, 100),
        (Timing(DAY, 0, None), -5, 10),
        (Timing(DAY, DAY, PAST), 600, DAY),
    ],
)
def test_the_first_hold_of_a_job_with_two_cpus(timing, most_credits, seconds):
    assert first_hold(timing, DEFAULTS, lambda each: 2 * each, most_credits) == Hold(seconds, 2 * seconds)


def test_a_first_hold_is_beyond_the_funds_only_if_the_least_hold_is():
    chance = random.Random(1)
    for _ in range(3000):
        limit, rate, fee = chance.randint(1, 5000), chance.uniform(0, 8), chance.choice((0, 0, 300))
        past = run_times_of([round(chance.lognormvariate(4, 2)) for _ in range(chance.randrange(12))])
        timing = Timing(limit, chance.choice((0, 0, chance.randint(1, 6000))), past)
        funds = chance.randint(-10, 5000)

        def price_of(seconds, rate=rate, fee=fee):
            return fee + round(rate * seconds)

        hold, least = first_hold(timing, DEFAULTS, price_of, funds), timing.least_seconds(DEFAULTS)
        assert hold.price == price_of(hold.seconds)
        assert (
            min(timing.sure_seconds, limit)
            <= least
            <= hold.seconds
            <= timing.likely_seconds(DEFAULTS)
            <= limit
        )
        assert hold.price <= funds or price_of(least) > funds


@pytest.mark.parametrize(
    ("held", "used", "limit", "grows_to"),
    [
        (900, 720, DAY, None),
        (900, 725, DAY, 1450),
        (900, 725, 1000, 1000),
        (900, 899, 900, None),
        (10, 5, DAY, 45),
        (900, 5000, DAY, 10_000),
        (4 * DAY, 3.7 * DAY, 30 * DAY, None),
        (4 * DAY, 4 * DAY, 30 * DAY, 5 * DAY),
    ],
)
def test_when_a_hold_grows_and_how_far(held, used, limit, grows_to):
    is_due = needs_to_grow(held, used, limit, LOOKAHEAD)
    assert (grown_seconds(used, limit, LOOKAHEAD) if is_due else None) == grows_to


@pytest.mark.parametrize("poll_seconds", [0.2, 1.3, 5, 120])
def test_a_hold_stays_a_round_ahead_of_its_job_in_few_growths(poll_seconds):
    held, limit, growths, lookahead = 10, 20_000, 0, lookahead_seconds(poll_seconds)
    for now in count(poll_seconds, poll_seconds):
        if now > limit:
            break
        if needs_to_grow(held, round(now), limit, lookahead):
            held, growths = grown_seconds(round(now), limit, lookahead), growths + 1
        assert min(now + poll_seconds, limit) <= held <= limit
    assert growths <= math.log(limit / 10, 1.6)


def job(key, held, used, budget=1000, sure_seconds=0, is_ending=False):
    """It costs a credit a second. Jobs were admitted in the order of their keys."""
    return Holder(key, ord(key), budget, held, DAY, DAY, sure_seconds, used, is_ending)


@pytest.mark.parametrize(
    ("holders", "available", "stopped"),
    [
        # The grace is 100.
        ([job("a", 1000, 1090)], 0, ""),
        ([job("a", 1000, 1091)], 0, "a"),
        ([job("a", 1000, 1091)], 1, ""),
        ([job("a", 500, 100), job("b", 500, 100)], -900, ""),
        # The newest goes first, and before it one that has not started. One is enough.
        ([job("a", 400, 495), job("b", 300, 50), job("c", 300, 50)], 0, "c"),
        ([job("a", 400, 495), job("b", 300, 0), job("c", 300, 50)], 0, "b"),
        # A job that has ended gives the rest of its hold back.
        ([job("a", 700, 795), job("b", 300, 50, is_ending=True)], 0, ""),
        # A sure job keeps its hold, until its sure time is over.
        ([job("a", 700, 795), job("b", 300, 50, sure_seconds=300)], 0, "a"),
        ([job("a", 700, 795), job("b", 300, 50, sure_seconds=50)], 0, "b"),
        # A round came late, so one job is past the grace already. That does not cost the other its hold.
        ([job("a", 900, 100), job("b", 100, 205)], 0, "b"),
        ([job("a", 100, 5000), job("b", 900, 100)], 0, "a"),
    ],
)
def test_which_jobs_stop(holders, available, stopped):
    assert jobs_to_stop(holders, available, DEFAULTS, LOOKAHEAD) == list(stopped)


def test_the_grace_is_a_share_of_the_most_that_the_project_had():
    assert grace_credits([job("a", 10, 0, budget=5000), job("b", 10, 0, budget=20)], DEFAULTS) == 500
    # After a deposit, the holds have grown past what there was at first.
    assert grace_credits([job("a", 3000, 0), job("b", 4000, 0)], DEFAULTS) == 700
    assert most_debt_credits(5000, 8, DEFAULTS, lookahead_seconds(5)) == 500 + 8 * 20


def random_holder(chance, key):
    cpus, limit = chance.choice((1, 2, 8)), chance.choice((600, DAY))
    held = chance.randint(10, 600)
    used = chance.choice((0, chance.randint(0, held), min(chance.randint(held - 10, held + 200), limit)))
    sure = chance.choice((0, 0, 0, chance.randint(0, held), limit))
    held_credits, is_ending = cpus * max(held, sure), chance.random() < 0.1
    return Holder(key, chance.randrange(5), 3000, held_credits, cpus * limit, limit, sure, used, is_ending)


@pytest.fixture(scope="module")
def choices():
    """Projects in trouble: each one's jobs, what it has in all with its grace, and the jobs that stop."""
    chance, made = random.Random(2), []
    for _ in range(4000):
        holders = [random_holder(chance, str(key)) for key in range(chance.randint(1, 8))]
        available = chance.choice((0, chance.randint(-1500, 300)))
        settings = HoldSettings(grace_percent=chance.choice((0, 1, 10)))
        keys = jobs_to_stop(holders, available, settings, LOOKAHEAD)
        shuffled = chance.sample(holders, len(holders))
        assert jobs_to_stop(shuffled, available, settings, LOOKAHEAD) == keys, "handlers must agree"
        most = available + sum(each.held_credits for each in holders) + grace_credits(holders, settings)
        made.append((holders, most, [each for each in holders if each.key in keys]))
    assert 1000 < sum(bool(stopped) for *_, stopped in made) < 3000
    return made


def committed(holders, stopped):
    """The most that they can have cost by the time that they are next looked at."""
    return sum(
        each.cost_after(0)
        if each.is_ending or each in stopped
        else each.held_credits
        if each.is_sure
        else max(each.held_credits, each.cost_after(LOOKAHEAD))
        for each in holders
    )


def outrunning(holders, stopped):
    going_on = [each for each in holders if each not in stopped and each.used_seconds < each.limit_seconds]
    return [each for each in going_on if not each.is_sure and each.outruns_hold(LOOKAHEAD)]


def turn(holder):
    return not holder.used_seconds, holder.admitted_at, holder.key


def test_no_job_goes_on_beyond_its_hold_unless_all_stay_within_the_grace(choices):
    for holders, most, stopped in choices:
        assert not outrunning(holders, stopped) or committed(holders, stopped) <= most


def test_no_job_that_is_sure_or_ending_is_stopped(choices):
    assert not any(each.is_sure or each.is_ending for *_, stopped in choices for each in stopped)


def test_no_job_that_is_stopped_could_have_been_kept(choices):
    for holders, most, stopped in choices:
        for each in stopped:
            assert committed(holders, set(stopped) - {each}) > most


def test_no_job_is_stopped_for_the_sake_of_a_newer_one(choices):
    for holders, most, stopped in choices:
        for each in stopped:
            newer = {other for other in holders if turn(other) > turn(each) and not other.is_sure}
            assert committed(holders, (set(stopped) | newer) - {each}) > most


def test_a_job_within_its_hold_is_stopped_only_for_an_older_one_that_goes_on(choices):
    for holders, _, stopped in choices:
        for each in stopped:
            older = [other for other in outrunning(holders, stopped) if turn(other) < turn(each)]
            assert each.outruns_hold(LOOKAHEAD) or older
