"""Likely holds on four real workflows. The times are simulated, so any machine gives the same figures."""

from collections.abc import Iterator
from pathlib import Path

from accounting.bank import CREDITS_PER_HOUR
from benchmarks.figures import Figure
from galaxy_runner.replay.holds import POLICIES, HoldsReplay, endless_site, read_trace

DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "job-traces"


def figures() -> Iterator[Figure]:
    if not DIRECTORY.is_dir():
        print(f"skipped: the traces are not in {DIRECTORY}")
    site = endless_site()
    for path in sorted(DIRECTORY.glob("nfcore-*")):
        trace = read_trace(path, site.rates)
        for with_history, most_ratio in ((True, 1.5), (False, 3.5)):
            name = path.name.partition(".")[0] + ("" if with_history else " with no history")
            yield from at_twice_the_cost(name, HoldsReplay(trace, site, 2, with_history), most_ratio)
            yield at_half_the_cost(name, HoldsReplay(trace, site, 0.5, with_history))


def at_twice_the_cost(name: str, replay: HoldsReplay, most_ratio: float) -> Iterator[Figure]:
    bursar, whole, unlimited = map(replay.run, POLICIES)
    detail = (
        f"held {bursar.held_credits / bursar.used_credits:.1f} x the charge, "
        f"{bursar.growths:,} growths for {len(replay.scored):,} jobs; "
        f"whole limits {whole.mean_finish_s / unlimited.mean_finish_s:.0f} x, {whole.refused} refused"
    )
    ratio = bursar.mean_finish_s / unlimited.mean_finish_s
    yield Figure.at_most(f"{name}: time to finish", ratio, most_ratio, detail=detail)
    yield Figure.at_most(f"{name}: stopped or refused", bursar.stopped + bursar.refused, 0, "jobs")


def at_half_the_cost(name: str, replay: HoldsReplay) -> Figure:
    result = replay.run("bursar")
    debt, bound, lost, funds = (
        credits / CREDITS_PER_HOUR
        for credits in (
            result.debt_credits,
            result.debt_bound_credits,
            result.lost_credits,
            replay.funds_credits,
        )
    )
    detail = (
        f"of {funds:,.1f} hours, {lost:,.1f} lost in {result.stopped} stopped jobs; {result.refused} refused"
    )
    return Figure.at_most(f"{name}: debt at half the cost", debt, bound, "hours", detail)
