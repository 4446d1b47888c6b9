"""The learned size, on made-up tools."""

import random

import pytest

from galaxy_runner.sizing.past_job import PastJob
from galaxy_runner.sizing.replayed import as_asked, first_tries, score
from galaxy_runner.sizing.sizes import ToolHistory, learned_size

SITE_MB, DAY, GB = 32_768, 86_400, 10**9


def job(peak_mb=1000, input_bytes=GB, seconds=300, version="1", cpus=1, **more):
    return PastJob(0, "tool", input_bytes, cpus, SITE_MB, DAY, peak_mb, seconds, None, version, **more)


def too_small(given_mb, **more):
    return job(None, seconds=None, given_mb=given_mb, too_small="memory", **more)


def size(jobs, input_bytes=GB, version="1", cpus=1, site_mb=SITE_MB, site_seconds=DAY):
    return learned_size(ToolHistory(jobs), version, input_bytes, site_mb, site_seconds, cpus)


def test_ten_runs_are_enough_and_nine_are_not():
    assert size([job()] * 10) == (
        1030,
        1200,
        (
            "The memory is 1,030 MB instead of the site's 32,768, going by 10 similar runs of this tool.",
            "The time limit is 20 minutes instead of the site's 1,440, "
            "going by 10 similar runs of this tool.",
        ),
    )
    few = size([job()] * 9)
    assert few[:2] == (None, None)
    assert "has 9 of the 10 measured runs" in few.reasons[0]


@pytest.mark.parametrize(("site_mb", "site_seconds"), [(1030, 1200), (500, 60), (None, None), (0, 0)])
def test_it_gives_less_than_the_site_or_nothing(site_mb, site_seconds):
    assert size([job()] * 50, site_mb=site_mb, site_seconds=site_seconds)[:2] == (None, None)


def test_a_tiny_job_has_room_for_galaxys_own_steps():
    assert size([job(2, seconds=0)] * 50)[:2] == (448, 660)


@pytest.mark.parametrize("peak_mb", [0, None])
def test_a_peak_that_was_not_measured_is_not_a_small_one(peak_mb):
    assert size([job(peak_mb)] * 50)[:2] == (None, 1200)
    assert size([job()] * 10 + [job(peak_mb)] * 500).memory_mb == 1030


def test_the_size_follows_the_input_but_not_far_beyond_those_seen():
    jobs = [job(1000 * gb, gb * GB) for gb in (1, 2, 3, 4) * 30]
    assert size(jobs, 2 * GB).memory_mb == pytest.approx(2060, abs=1)
    assert 5500 < size(jobs, 7 * GB).memory_mb < 7500
    assert size(jobs, 1).memory_mb == 1030
    assert size(jobs, None).memory_mb == 4120
    assert size(jobs, 17 * GB)[:2] == (None, None)
    assert "far larger" in size(jobs, 17 * GB).reasons[0]


def test_of_runs_with_equal_inputs_the_newest_count():
    for input_bytes in (GB - 1, GB, GB + 1, None):
        assert size([job(5000)] * 700 + [job()] * 100, input_bytes).memory_mb == 1030


def test_only_the_last_thousand_jobs_count():
    old = [job(9000, 100 * GB)] * 20
    assert size(old + [job()] * 970, 100 * GB).memory_mb
    assert size(old + [job()] * 1000, 100 * GB).memory_mb is None


@pytest.mark.parametrize("new", [{"version": "2"}, {"cpus": 8}])
def test_a_new_variant_inherits_once_three_runs_agree(new):
    old = [job(peak_mb) for peak_mb in (900, 1000) * 50]
    assert size(old + [job(900, **new)] * 2, **new)[:2] == (None, None)
    assert size(old + [job(900, **new)] * 3, **new)[:2] == (1030, 1200)


@pytest.mark.parametrize("peak_mb", [500, 3000])
def test_a_version_that_differs_goes_by_its_own_runs(peak_mb):
    old, new = [job()] * 100, job(peak_mb, version="2")
    early = size(old + [new] * 9, version="2")
    assert early[:2] == (None, 1200)
    assert "behaves differently" in early.reasons[0]
    assert size(old + [new] * 10, version="2").memory_mb == pytest.approx(1.03 * peak_mb, abs=1)
    assert size(old + [new] * 10).memory_mb == 1030


def test_too_many_reruns_bring_the_sites_size_back_for_a_while():
    jobs = [job()] * 200 + [too_small(1030)] * 5
    assert size(jobs[:-1]).memory_mb
    assert size(jobs)[:2] == (None, 1200)
    assert "5 of this tool's last 20 runs were given too little" in size(jobs).reasons[0]
    assert size(jobs + [job(4000)] * 16).memory_mb == 4120


def test_too_many_timeouts_leave_the_memory_alone():
    jobs = [job()] * 200 + [job(None, seconds=None, given_seconds=1200, too_small="time")] * 5
    assert size(jobs)[:2] == (1030, None)
    assert size(jobs[:-4]).seconds == 3000


def test_a_run_that_was_too_small_needed_more_whatever_its_rerun_measured():
    jobs = [job()] * 100 + [too_small(1030), job()] + [job(given_mb=2060)] * 500
    assert size(jobs).memory_mb == 2060
    assert size([*jobs, too_small(2060), job()]).memory_mb == 4120
    assert size(jobs + [job()] * 500).memory_mb == 1030


def test_an_outlier_that_its_rerun_explains_changes_nothing():
    assert size([job()] * 500 + [too_small(1030), job(20_000)]).memory_mb == 1030


def test_short_jobs_that_need_more_than_the_measured_ones_soon_get_it():
    history, failed_at = ToolHistory(), []
    for number in range(900):
        given_mb = learned_size(history, "1", GB, SITE_MB, None).memory_mb
        if number % 10 == 0:
            history.add(job(given_mb=given_mb))
            continue
        if given_mb and given_mb < 4000:
            failed_at.append(number)
            history.add(too_small(given_mb))
            given_mb = None
        history.add(job(None, seconds=20, given_mb=given_mb))
    assert len(failed_at) == 2
    assert 4000 < learned_size(history, "1", GB, SITE_MB, None).memory_mb < 10_000


def sizes_given(peak_mb_with, runs):
    history, chance, given = ToolHistory(), random.Random(1), []
    for number in range(runs):
        memory_mb = learned_size(history, "1", GB, SITE_MB, None).memory_mb
        given.append(memory_mb or SITE_MB)
        history.add(job(peak_mb_with(given[-1], number) * chance.uniform(0.95, 1), given_mb=memory_mb))
    return given


@pytest.mark.parametrize(("share", "most_mb"), [(0.25, SITE_MB), (0.8, SITE_MB), (0.9, SITE_MB), (0.8, 8000)])
def test_a_tool_that_takes_what_it_gets_is_not_starved(share, most_mb):
    given = sizes_given(lambda given_mb, _: min(share * given_mb, most_mb), 2500)
    assert given[-1] >= 0.75 * most_mb


def test_a_tool_whose_need_really_falls_is_followed():
    assert sizes_given(lambda _, number: max(8000 - 10 * number, 1000), 1000)[-1] <= 1030


SHAPES = {
    "noisy": lambda number, gb, chance: 1000 * chance.lognormvariate(0, 0.5),
    "linear": lambda number, gb, chance: 200 + 1000 * gb,
    "square": lambda number, gb, chance: 300 + 500 * gb**2,
    "step in the input": lambda number, gb, chance: 1000 if gb < 1.5 else 8000,
    "step up": lambda number, gb, chance: 1000 if number < 500 else 4000,
    "drift up": lambda number, gb, chance: 1000 * 2 ** (number / 1000),
    "two kinds": lambda number, gb, chance: chance.choice([500] * 9 + [6000]),
}


@pytest.mark.parametrize("knows_inputs", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
def test_tools_of_other_shapes_waste_less_and_are_seldom_run_again(shape, knows_inputs):
    chance, jobs = random.Random(2), []
    for number in range(1000):
        gb = chance.lognormvariate(0, 0.6)
        peak_mb = SHAPES[shape](number, gb, chance) * chance.uniform(0.95, 1.05)
        jobs.append(job(peak_mb, gb * GB if knows_inputs else None, peak_mb * chance.uniform(0.3, 0.5)))
    ours, asked = score(first_tries(jobs)), score(as_asked(jobs))
    assert ours.wasted_gb_hours < 0.4 * asked.wasted_gb_hours
    assert ours.rerun_share < 0.04
    assert ours.limit_hours < 0.15 * asked.limit_hours
    assert ours.time_rerun_share < 0.01
