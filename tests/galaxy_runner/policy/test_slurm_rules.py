"""Routing and the draft, by who may use a partition and by the limits of QoS and associations."""

from dataclasses import replace

import pytest

from cluster_state.model import Queue, SlurmRules
from cluster_state.slurm.standing import UNKNOWN, WALL_SECONDS, Association, Qos, Standing
from galaxy_runner.policy import Refusal, Request, decide
from galaxy_runner.policy.draft import draft_partitions
from tests.galaxy_runner.policy.clusters import cluster, nodes

HOUR = 3600
LISTED = "defaults: {time: 2h}\npartitions: [{name: first}, {name: second}]\n"
ENFORCED = SlurmRules(has_accounting=True, enforced=frozenset({"associations", "limits"}))
QOS = {
    "normal": Qos(),
    "hour": Qos(limits={WALL_SECONDS: HOUR}),
    "day": Qos(limits={WALL_SECONDS: 24 * HOUR}),
    "busy": Qos(limits={("GrpTRESRunMins", "cpu"): 200}),
    "gpus": Qos(limits={("MinTRES", "gres/gpu"): 1}),
    "share": Qos(frozenset({"Relative"}), {("MaxTRES", "cpu"): 1}),
}
OVERRIDING = QOS | {"over": Qos(frozenset({"OverPartQOS"}), {WALL_SECONDS: 24 * HOUR})}
OWN = Association("galaxy", default_qos="normal", lineage=frozenset({"galaxy", "bio", "root"}))
GALAXY = Standing(False, groups={"lab": False}, qos=QOS, associations=(OWN,), default_account="galaxy")


def view_of(first=None, rules=ENFORCED, standing=GALAXY, **more):
    queues = [Queue("first", **first or {}), Queue("second", **more)]
    view = cluster(nodes("first", 4), nodes("second", 4), queues=queues, standing=standing)
    rules = rules._replace(tracked=frozenset({"gres/gpu"}))
    return replace(view, snapshot=replace(view.snapshot, rules=rules))


@pytest.fixture(scope="module")
def listed(configure):
    return configure(base=LISTED)


@pytest.mark.parametrize(
    ("first", "text", "partition"),
    [
        ({"allowed_accounts": ("lab",)}, "", "second"),
        ({"denied_accounts": ("galaxy",)}, "", "second"),
        ({"allowed_qos": ("day",)}, "", "second"),
        ({"allowed_qos": ("day",)}, "--qos=Day", "first"),
        ({"denied_qos": ("normal",)}, "", "second"),
        ({"allowed_groups": ("lab",)}, "", "second"),
        ({"allowed_groups": ("lab", "unknown_here")}, "", "first"),
        ({"is_root_only": True}, "", "second"),
        ({"needs_reservation": True}, "", "second"),
        ({"needs_reservation": True}, "--reservation=course", "first"),
        ({"accepts_jobs": False}, "", "second"),
        ({"accepts_jobs": False}, "-p first", "first"),
        ({"starts_jobs": False}, "", "first"),
        ({"qos": "hour"}, "--qos=day", "second"),
        ({"qos": "day"}, "--qos=hour", "first"),
        ({"qos": "hour"}, "--time-min=30", "first"),
        ({"qos": "busy"}, "", "first"),
        ({"qos": "busy"}, "-c2", "second"),
        ({"qos": "gpus"}, "", "second"),
        ({"qos": "share"}, "-c2", "first"),
        ({"min_nodes_per_job": 2}, "", "second"),
        ({"min_nodes_per_job": 2}, "-n20", "first"),
        ({"max_nodes_per_job": 1}, "-n20", "second"),
    ],
)
def test_a_job_passes_over_a_partition_that_would_not_run_it(listed, first, text, partition):
    assert decide(Request(text), listed, view_of(first)).spec.partition == partition


@pytest.mark.parametrize(
    ("rules", "standing", "as_real_user"),
    [
        (ENFORCED._replace(enforced=frozenset()), GALAXY, False),
        (ENFORCED, UNKNOWN, False),
        (ENFORCED, replace(GALAXY, qos=OVERRIDING), True),
        (ENFORCED._replace(has_submit_plugin=True), replace(GALAXY, qos=OVERRIDING), False),
    ],
    ids=["not enforced", "unread", "another user's QoS may override", "a plugin may choose such a QoS"],
)
def test_a_limit_that_may_not_count_rules_nothing_out(listed, rules, standing, as_real_user):
    view = view_of({"qos": "hour"}, rules, standing)
    assert decide(Request("", as_real_user=as_real_user), listed, view).spec.partition == "first"


@pytest.mark.parametrize("rule", [{"allowed_qos": ("day",)}, {"qos": "hour"}, {"qos": "gpus"}])
def test_what_a_plugin_may_rewrite_steers_a_job_but_does_not_refuse_it(listed, rule):
    request, with_plugin = Request("--qos=normal"), ENFORCED._replace(has_submit_plugin=True)
    assert decide(request, listed, view_of(rule, with_plugin)).spec.partition == "second"
    assert decide(request, listed, view_of(rule, with_plugin, **rule)).spec.partition == "first"
    with pytest.raises(Refusal):
        decide(request, listed, view_of(rule, **rule))


def test_a_time_limit_that_a_usage_factor_scales_is_left_to_slurm(listed):
    standing = replace(GALAXY, qos=QOS | {"normal": Qos(frozenset({"UsageFactorSafe"}))})
    assert decide(Request(""), listed, view_of({"qos": "hour"}, standing=standing)).spec.partition == "first"


def test_a_limit_that_no_qos_overrides_counts_for_a_real_user_too(listed):
    assert decide(Request("", as_real_user=True), listed, view_of({"qos": "hour"})).spec.partition == "second"


@pytest.mark.parametrize(
    ("has_account_trees", "lineage", "partition"),
    [(False, OWN.lineage, "second"), (True, OWN.lineage, "first"), (True, None, "first")],
)
def test_an_allowed_account_covers_those_below_it_in_newer_slurms(
    listed, has_account_trees, lineage, partition
):
    rules = ENFORCED._replace(has_account_trees=has_account_trees)
    view = view_of(
        {"allowed_accounts": ("bio",)}, rules, replace(GALAXY, associations=(OWN._replace(lineage=lineage),))
    )
    assert decide(Request(""), listed, view).spec.partition == partition


def test_a_time_limit_that_an_unread_qos_may_lift_steers_a_job_but_does_not_refuse_it(listed):
    short = {"max_seconds": HOUR}
    assert decide(Request(""), listed, view_of(short, standing=UNKNOWN)).spec.partition == "second"
    assert decide(Request(""), listed, view_of(short, standing=UNKNOWN, **short)).spec.partition == "first"
    with pytest.raises(Refusal, match="Ask for less time"):
        decide(Request(""), listed, view_of(short, **short))


def test_a_refusal_names_the_limits_of_open_partitions_or_else_what_closes_each(listed):
    with pytest.raises(Refusal, match=r"less time .* but partition second allows at most 1 hour\.$"):
        decide(Request(""), listed, view_of({"is_root_only": True}, qos="hour"))
    with pytest.raises(Refusal, match="only root's jobs, and partition second does not admit the QoS normal"):
        decide(Request(""), listed, view_of({"is_root_only": True}, allowed_qos=("day",)))


def test_a_job_waits_for_a_closed_partition_if_the_next_costs_more(configure):
    dearer = configure("rates: {partitions: {second: 2}}", LISTED)
    assert decide(Request(""), dearer, view_of({"accepts_jobs": False})).spec.partition == "first"


def test_a_job_that_a_partition_widens_holds_all_of_its_nodes_for_its_whole_limit(listed):
    decision = decide(Request("-p first -c8"), listed, view_of({"min_nodes_per_job": 4}))
    assert (decision.resources.cpus, decision.holds_whole_limit) == (32, True)


def test_the_hold_has_the_rate_of_the_associations_default_qos(configure):
    standing = replace(GALAXY, associations=(OWN._replace(default_qos="day"),))
    config = configure("rates: {qos: {day: 2, normal: 0.5}}", LISTED)
    assert decide(Request(""), config, view_of(standing=standing)).resources.qos == "day"


@pytest.mark.parametrize("rated", ["day", "DAY"])
def test_the_hold_has_the_rate_of_a_qos_however_it_is_spelled(configure, rated):
    config = configure(f"rates: {{qos: {{{rated}: 2}}}}", LISTED)
    assert config.rates.per_second(decide(Request("--qos=Day"), config, view_of()).resources) == 2


@pytest.mark.parametrize(
    ("second", "is_routed"),
    [
        ({}, True),
        ({"qos": "hour"}, False),
        ({"allowed_accounts": ("galaxy",)}, True),
        ({"allowed_accounts": ("lab",)}, False),
        ({"denied_qos": ("normal",)}, False),
        ({"allowed_groups": ("unknown_here",)}, False),
        ({"is_outranked": True}, False),
        ({"accepts_jobs": False}, False),
        ({"min_nodes_per_job": 2}, False),
    ],
)
def test_a_draft_routes_long_jobs_only_to_an_open_partition(second, is_routed):
    view = view_of({"is_default": True, "qos": "hour"}, **second)
    first, entry = draft_partitions(view.snapshot, view.standing)
    assert (first["name"], "only_when_named" not in entry) == ("first", is_routed)


def test_a_draft_avoids_a_partition_whose_qos_is_preempted():
    standing = replace(GALAXY, qos=QOS | {"normal": Qos(preempts=frozenset({"day"}))})
    view = view_of(
        {"is_default": True, "qos": "hour"}, ENFORCED._replace(preempts_by_qos=True), standing, qos="day"
    )
    assert draft_partitions(view.snapshot, standing)[1]["only_when_named"]


@pytest.mark.parametrize(("text", "sent"), [("-n40", (3, 3)), ("-n3 -c10", (3, 3)), ("-n20", None)])
def test_a_job_names_its_nodes_where_only_its_qos_allows_so_many(listed, text, sent):
    standing = replace(GALAXY, qos={"normal": Qos(frozenset({"PartitionMaxNodes"}))})
    view = view_of({"max_nodes_per_job": 2}, standing=standing)
    assert decide(Request(f"-p first {text}"), listed, view).spec.nodes == sent
