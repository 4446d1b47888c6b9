"""Our decisions against a real Slurm's, on drawn rules and requests.

BURSAR_TEST_DRAWS sets the number of requests, and BURSAR_TEST_SEED the seed of the first set of rules.
"""

import os
import random
from collections import Counter
from dataclasses import replace

import pytest

from cluster_state.readers import read_cluster
from cluster_state.slurm.standing import UNKNOWN, read_standing
from galaxy_runner.policy import ClusterView, Refusal, Request, decide
from galaxy_runner.spec import parse_spec
from tests.conftest import scratch
from tests.galaxy_runner.policy.drawn_clusters import (
    PARTITIONS,
    USER,
    DrawnCluster,
    Grant,
    draw_request,
    draw_rules,
)

pytestmark = pytest.mark.service

REQUESTS_PER_SEED = 10
FIRST_SEED = int(os.environ.get("BURSAR_TEST_SEED", 1))
SEEDS = range(FIRST_SEED, FIRST_SEED + -(-int(os.environ.get("BURSAR_TEST_DRAWS", 20)) // REQUESTS_PER_SEED))


@pytest.fixture(scope="module")
def drawn():
    with scratch("slurm") as directory, DrawnCluster(directory) as cluster:
        yield cluster


def decided(text, config, view, **more):
    try:
        return decide(Request(text, **more), config, view)
    except Refusal as refusal:
        return refusal


def held_too_little(decision, grant, config):
    held = decision.resources
    priced = ("cpus", "memory_mb", "gpus", *["nodes"] * bool(config.rates.node))
    return held.qos != grant.qos or any(getattr(held, name) < getattr(grant, name) for name in priced)


def launched(drawn, spec, view):
    outcome = drawn.launch(spec)
    takes_whole_nodes = spec.whole_nodes or view.snapshot.queues_by_name[spec.partition].whole_nodes
    depends_on_its_nodes = takes_whole_nodes or len(set(spec.node_range)) > 1
    if depends_on_its_nodes and str(outcome).startswith("it waits"):
        return drawn.allocate_beside_others(spec) or outcome
    return outcome


def slips_past_max_memory(spec, grant, view):
    """Slurm holds only one task of a job with no node count to MaxMemPerNode. We keep to the limit."""
    most_mb = view.snapshot.queues_by_name[spec.partition].max_memory_mb_per_node
    return spec.nodes is None and most_mb and grant.memory_mb > most_mb * grant.nodes


def disagreements(drawn, text, rules, configs, view, tally):
    unlisted, listed = configs
    runs_in = []
    for name in sorted(set(PARTITIONS) - set(rules.closed)):
        named = f"-p {name} {text}"
        ours = decided(named, unlisted, view)
        is_refused = isinstance(ours, Refusal)
        spec = parse_spec(named) if is_refused else ours.spec
        theirs = drawn.allocate(spec)
        if isinstance(theirs, Grant) == is_refused:
            theirs = launched(drawn, spec, view)  # Jobs go by `sbatch`, so that has the last word.
        tally["runs" if isinstance(theirs, Grant) else "cannot run"] += 1
        if not isinstance(theirs, Grant):
            if not is_refused:
                yield f"{named}: sent as {spec.render()}, but {theirs}"
            continue
        if is_refused and slips_past_max_memory(spec, theirs, view):
            tally["refused, though it slips past MaxMemPerNode"] += 1
            continue
        runs_in.append(name)
        if is_refused:
            yield f"{named}: Slurm grants {theirs}, but: {ours}"
        elif held_too_little(ours, theirs, unlisted):
            yield f"{named}: Slurm grants {theirs}, but {ours.resources} is held"
        for blindly in (
            decided(named, unlisted, replace(view, standing=UNKNOWN)),
            decided(named, unlisted, view, as_real_user=True),
        ):
            if isinstance(blindly, Refusal) and not is_refused:
                yield f"{named}: Slurm runs it, but without its association: {blindly}"

    routed = decided(text, listed, view)
    if isinstance(routed, Refusal):
        tally["refused"] += 1
        if runs_in:
            yield f"{text}: it runs in {runs_in}, but: {routed}"
    elif routed.spec.partition not in rules.closed:
        tally["routed"] += 1
        theirs = launched(drawn, routed.spec, view)
        if not isinstance(theirs, Grant) or held_too_little(routed, theirs, listed):
            yield f"{text}: routed as {routed.spec.render()} and held as {routed.resources}, but {theirs}"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_goes_only_where_slurm_runs_it_and_holds_all_that_it_gets(drawn, configure, monkeypatch, seed):
    chance = random.Random(seed)
    rules = draw_rules(chance, seed)
    drawn.take_up(rules)
    monkeypatch.setenv("SLURM_CONF", str(drawn.conf_path))
    snapshot = read_cluster()
    view = ClusterView(snapshot, standing=read_standing(snapshot, 60, USER))
    assert not view.standing.trouble
    rates = {"memory_gb": 1, "gpu": 9, "node": seed % 2, "qos": dict.fromkeys(rules.qos, 2)}
    base = f"defaults: {{time: 1h}}\nrates: {rates}\n"
    configs = configure(base=base), configure(f"partitions: {[{'name': name} for name in PARTITIONS]}", base)
    tally = Counter()
    requests = [draw_request(chance, rules) for _ in range(REQUESTS_PER_SEED)]
    found = [each for text in requests for each in disagreements(drawn, text, rules, configs, view, tally)]
    print(f"seed {seed}: {dict(tally)}")
    assert not found, "\n".join([*found, str(rules)])
