"""Learned sizes on ten real traces. Nothing is timed, so any machine gives the same figures."""

from collections.abc import Iterator
from statistics import geometric_mean

from benchmarks.figures import Figure
from benchmarks.holds import DIRECTORY
from galaxy_runner.replay.sizes import POLICIES, SizesReplay, read_trace
from galaxy_runner.sizing.replayed import Score

# By trace, and then by policy.
Scores = dict[str, dict[str, Score]]


def figures() -> Iterator[Figure]:
    if not DIRECTORY.is_dir():
        print(f"skipped: the traces are not in {DIRECTORY}")
        return
    scores = scores_of(POLICIES)
    for name, each in scores.items():
        print(f"{name}: {_waste({name: each}, 'bursar'):.1f}%, {_reruns({name: each}, 'bursar'):.1f}% rerun")
    yield from against_the_targets(scores)


def scores_of(policies: tuple[str, ...]) -> Scores:
    replays = {path.name: SizesReplay(read_trace(path)) for path in sorted(DIRECTORY.glob("*.csv.gz"))}
    return {name: {policy: replay.run(policy) for policy in policies} for name, replay in replays.items()}


def against_the_targets(scores: Scores) -> Iterator[Figure]:
    nfcore, eu = (
        {name: each for name, each in scores.items() if name.startswith(prefix)}
        for prefix in ("nfcore-", "eu-")
    )
    baselines = [policy for policy in POLICIES[2:] if all(policy in each for each in scores.values())]
    for name, measure, some, target in [
        ("nf-core: memory wasted against as asked", _waste, nfcore, 6.5),
        ("usegalaxy.eu: memory wasted against as asked", _waste, eu, 15.5),
        ("jobs run again for memory", _reruns, scores, 2),
    ]:
        detail = ", ".join(f"{policy} {measure(some, policy):.1f}%" for policy in baselines)
        yield Figure.at_most(name, measure(some, "bursar"), target, "%", detail)
    ours, asked = ([each[policy] for each in nfcore.values()] for policy in ("bursar", "as-asked"))
    limits = sum(each.limit_hours for each in ours) / sum(each.limit_hours for each in asked)
    yield Figure.at_most("nf-core: time limits against those asked", 100 * limits, 10, "%")
    reruns = sum(each.time_rerun_share * each.time_jobs for each in ours) / sum(
        each.time_jobs for each in ours
    )
    yield Figure.at_most("nf-core: jobs run again for time", 100 * reruns, 1, "%")


def _waste(scores: Scores, policy: str) -> float:
    ratios = (each[policy].wasted_gb_hours / each["as-asked"].wasted_gb_hours for each in scores.values())
    return 100 * geometric_mean(ratios)


def _reruns(scores: Scores, policy: str) -> float:
    own = [each[policy] for each in scores.values()]
    return (
        100 * sum(each.rerun_share * each.memory_jobs for each in own) / sum(each.memory_jobs for each in own)
    )
