from dataclasses import replace

import pytest

from benchmarks.routing import generated_cluster
from galaxy_runner.policy import ClusterView, Refusal, Request, Traffic, decide
from galaxy_runner.policy.recent import RecentDecisions
from galaxy_runner.policy.request import Learned

JOB = Request("--mem=8000", tool="bwa")


def test_a_decision_is_made_once_and_is_that_of_decide(configure):
    recent, config = RecentDecisions(), configure("sizing: {apply: all}")
    smaller = replace(JOB, learned=Learned(1000, 600))
    first = recent(smaller, config, ClusterView())
    assert first == decide(smaller, config)
    assert recent(replace(smaller), config, ClusterView()) is first
    assert recent(JOB, config, ClusterView()) is first.at_sites_size


def test_none_outlasts_what_it_rests_on(configure):
    base = "defaults: {time: 24h}\npartitions: [{name: new, max_jobs: 1}]\n"
    recent, config, view = RecentDecisions(), configure(base=base), ClusterView()
    for other_config, other_view in [
        (configure(base=base.replace("24h", "1h")), view),
        (config, ClusterView(is_stale=True)),
        (config, ClusterView(traffic=Traffic({"new": 1}))),
    ]:
        before = recent(JOB, config, view)
        assert before != recent(JOB, other_config, other_view) == decide(JOB, other_config, other_view)
    wide = Request("--cpus-per-task=100")
    assert recent(wide, config, ClusterView(generated_cluster(12, 0).snapshot)).resources.cpus == 100
    with pytest.raises(Refusal):
        recent(wide, config, ClusterView(generated_cluster(3, 0).snapshot))


def test_a_value_that_only_equals_a_good_one_is_refused(site):
    recent = RecentDecisions()
    assert recent(replace(JOB, form={"cores": 1}), site, ClusterView()).resources.cpus == 1
    with pytest.raises(Refusal):
        recent(replace(JOB, form={"cores": True}), site, ClusterView())
