"""What the default holds must achieve on real workflows. The times are simulated."""

import random
from pathlib import Path
from statistics import fmean

import pytest

from galaxy_runner.replay.holds import HoldsReplay, endless_site, read_trace
from galaxy_runner.replay.job_trace import BadTrace
from galaxy_runner.sizing.past_job import PastJob

DIRECTORY = Path(__file__).parents[4] / "shared" / "data" / "job-traces"
SITE = endless_site()

needs_traces = pytest.mark.skipif(not DIRECTORY.is_dir(), reason="the public job traces are not here")


@pytest.fixture(scope="module", params=["eager", "iwd", "methylseq", "rnaseq"])
def traces(request):
    """As it was recorded, shuffled, and half of it."""
    trace, chance = read_trace(DIRECTORY / f"nfcore-{request.param}.csv.gz", SITE.rates), random.Random(1)
    return [trace, chance.sample(trace, len(trace)), chance.sample(trace, len(trace) // 2)]


@needs_traces
@pytest.mark.parametrize(("with_history", "most_ratio"), [(True, 1.5), (False, 3.5)])
def test_twice_the_cost_is_nearly_as_good_as_endless_funds(traces, with_history, most_ratio):
    for trace in traces:
        replay = HoldsReplay(trace, SITE, 2, with_history)
        result = replay.run("bursar")
        assert result.mean_finish_s <= most_ratio * fmean(job.elapsed_seconds for job in replay.scored)
        assert (result.completed, result.used_credits) == (len(replay.scored), replay.cost_credits)


@needs_traces
@pytest.mark.parametrize("with_history", [True, False])
def test_a_fifth_to_spare_is_enough_for_every_job(traces, with_history):
    for trace in traces:
        result = HoldsReplay(trace, SITE, 1.2, with_history).run("bursar")
        assert (result.stopped, result.refused) == (0, 0)


@needs_traces
@pytest.mark.parametrize("with_history", [True, False])
def test_half_the_cost_leaves_the_debt_within_its_bound(traces, with_history):
    for trace in traces:
        result = HoldsReplay(trace, SITE, 0.5, with_history).run("bursar")
        assert result.stopped + result.refused
        assert result.debt_credits <= result.debt_bound_credits


@needs_traces
def test_a_trace_of_memory_alone_is_turned_down():
    with pytest.raises(BadTrace, match="elapsed_seconds is blank in every row"):
        read_trace(DIRECTORY / "eu-trinity-2.9.1.csv.gz", SITE.rates)


def test_the_bound_holds_for_any_jobs_grace_and_polling_interval():
    chance, past_grace = random.Random(3), 0
    for _ in range(300):
        holds = {"grace_percent": chance.choice((0, 10, 50)), "first_seconds": chance.choice((1, 60, 900))}
        site = SITE.model_copy(
            update={
                "holds": SITE.holds.model_copy(update=holds),
                "dispatch": SITE.dispatch.model_copy(
                    update={"poll_seconds": chance.choice((0.2, 1.3, 5, 120))}
                ),
            }
        )
        trace = [
            PastJob(row, f"tool{cpus}", cpus=cpus, elapsed_seconds=1 + chance.lognormvariate(4, 1.5))
            for row, cpus in enumerate(chance.choices((1, 4, 16), k=chance.randint(1, 40)))
        ]
        replay = HoldsReplay(trace, site, chance.uniform(0.05, 0.9), chance.random() < 0.5)
        result = replay.run("bursar")
        assert result.completed + result.stopped + result.refused == len(replay.scored)
        assert result.debt_credits <= result.debt_bound_credits
        assert replay.run("whole-limit").debt_credits == 0
        past_grace += result.debt_credits > replay.funds_credits * holds["grace_percent"] / 100
    assert past_grace, "the rounds' delay is part of the bound, so some case must need it"
