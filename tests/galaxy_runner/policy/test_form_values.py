import itertools
import json
from dataclasses import asdict, replace

import pytest

from galaxy_runner.policy import Refusal, Request, decide
from galaxy_runner.spec import parse_spec


def rendered(config, text, form, **request):
    return decide(Request(text, form, **request), config).spec.render().replace(" --time=24:00:00", "")


@pytest.mark.parametrize(
    ("text", "form", "expected"),
    [
        ("", {"processors": 4}, "--nodes=1-1 --ntasks=4"),
        ("-c 6", {"cores": "2"}, "--nodes=1-1 --ntasks=1 --cpus-per-task=2"),
        ("-N 2 -c 6", {"cores": 8}, "--nodes=2-2 --ntasks=2 --cpus-per-task=4"),
        ("-n 4 -c 2", {"cores": 6}, "--ntasks=3 --cpus-per-task=2"),
        ("-n 4 -c 2", {"cores": 5}, "--ntasks=5"),
        ("-N 1 --ntasks-per-node=8", {"ntasks": 3}, "--nodes=1-1 --ntasks=3 --ntasks-per-node=3"),
        ("-N 4 --ntasks-per-node=8", {"ntasks": 2}, "--nodes=2-2 --ntasks=2 --ntasks-per-node=1"),
        ("--mincpus=8", {"cores": 2}, "--nodes=1-1 --ntasks=2"),
        ("-N 1 -n 1", {"nodes": 2, "ntasks-per-node": 8}, "--nodes=2-2 --ntasks=16 --ntasks-per-node=8"),
        ("--ntasks-per-node=4", {"nodes": 3}, "--nodes=3-3 --ntasks=12 --ntasks-per-node=4"),
        ("-N 4", {"nodes": 2}, "--nodes=2-2 --ntasks=2"),
        ("-n 8", {"nodes": 2}, "--nodes=2-2 --ntasks=8"),
        (
            "",
            {"cores": 8, "ntasks-per-node": 2},
            "--nodes=1-1 --ntasks=2 --ntasks-per-node=2 --cpus-per-task=4",
        ),
        ("--mem-per-cpu=9000", {"memory": 2}, "--ntasks=1 --mem=2048"),
        ("--mem=9000", {"mem-per-cpu": "0.5"}, "--ntasks=1 --mem-per-cpu=512"),
        ("-n 4", {"memory": 6, "mem-per-cpu": 2}, "--ntasks=4 --mem-per-cpu=2048"),
        ("", {"time": 0.1}, "--ntasks=1 --time=0:06:00"),
        ("", {"time": 1e-07}, "--ntasks=1 --time=0:01:00"),
        ("", {"cores": 2.0, "processors": " 2 ", "priority": "high"}, "--nodes=1-1 --ntasks=2"),
    ],
)
def test_form_resizes_the_destination(unrouted, text, form, expected):
    assert rendered(unrouted, text, form) == expected


def test_every_mix_of_destination_and_form_is_consistent(unrouted):
    parts = (["", "-N 1", "-N 2", "-N 2-3"], ["", "-n 1", "-n 6"], ["", "--ntasks-per-node=3"], ["", "-c 2"])
    forms = itertools.product([0, 1, 2], [0, 1, 4, 7], [0, 2])
    for options, (nodes, cpus, per_node) in itertools.product(itertools.product(*parts), forms):
        request = Request(" ".join(options), {"nodes": nodes, "cores": cpus, "ntasks-per-node": per_node})
        try:
            decision = decide(request, unrouted)
        except Refusal as refusal:
            cause = refusal.cause
            assert cause == "conflicting_values"
            assert cpus
            assert per_node or cpus < nodes
            continue
        assert parse_spec(decision.spec.render()) == replace(decision.spec, project=None), request
        assert cpus in (0, decision.resources.cpus), request
        assert nodes in (0, decision.resources.nodes), request
        assert per_node in (0, decision.spec.ntasks_per_node), request


@pytest.mark.parametrize("blank", [None, "", "  ", 0, "0", 0.0])
def test_blank_or_zero_is_not_given(unrouted, blank):
    form = dict.fromkeys(unrouted.form, blank)
    assert decide(Request("-c 2 --mem=5", form), unrouted) == decide(Request("-c 2 --mem=5"), unrouted)


NOT_NUMBERS = [
    *(-1, "-1", "abc", "4G", "1e3", "1_0", "0x10", "٣", "²", "4 --qos=high", "4\n--qos=high", "nan", "inf"),
    *(True, False, float("nan"), float("inf"), 1e300, 1e-300, 10**9, 10**5000, "9" * 5000, [4], [], {"a": 1}),
]


@pytest.mark.parametrize("entered", NOT_NUMBERS, ids=range(len(NOT_NUMBERS)))
def test_bad_numbers_are_refused_by_field(unrouted, entered):
    for name in unrouted.form.keys() - {"project"}:
        for request in (Request("", form={name: entered}), Request("", invocation={name: entered})):
            with pytest.raises(Refusal, match=f"The field '{name}' .* must be") as refused:
                decide(request, unrouted)
            assert refused.value.cause == "invalid_value"
            assert len(str(refused.value)) < 250


def test_counts_are_whole(unrouted):
    with pytest.raises(Refusal, match="must be a whole number"):
        decide(Request("", {"cores": 1.5}), unrouted)


def test_counts_that_multiply_beyond_any_cluster_are_refused(unrouted):
    with pytest.raises(Refusal, match="too many CPUs"):
        decide(Request("", {"nodes": 60_000, "ntasks-per-node": 60_000}), unrouted)


def test_fields_of_one_meaning_must_agree(unrouted):
    with pytest.raises(Refusal, match="'processors' and 'cores' of the form mean the same"):
        decide(Request("", {"cores": 2, "processors": 4}), unrouted)


@pytest.mark.parametrize(
    "project",
    ["a --qos=high", "-x", "a\nb", "<script>", "\x1b[2J", "member@example.org", "x" * 999, ["a"], True],
)
def test_bad_projects_are_refused_and_shown_harmlessly(unrouted, project):
    with pytest.raises(Refusal, match="must be a project's name") as refused:
        decide(Request("", {"project": project}), unrouted)
    message = str(refused.value)
    assert message.isprintable()
    assert len(message) < 300
    assert not {"<", "@"} & set(message)


def test_the_step_outranks_the_invocation_which_outranks_the_destination(unrouted):
    invocation = {"memory": 16, "time": 2, "ntasks-per-node": 8}
    spec = rendered(unrouted, "--mem=5 -t 9:00:00", {"mem-per-cpu": 1, "cores": 3}, invocation=invocation)
    assert spec == "--nodes=1-1 --ntasks=3 --mem-per-cpu=1024 --time=2:00:00"


def test_the_forms_time_reaches_slurm_with_no_custom_code(site):
    decision = decide(Request("--time=24:00:00", {"time": 48}), site)
    assert "--time=48:00:00" in decision.spec.arguments()
    assert decision.time_chosen_by_user
    assert not decide(Request("--time=24:00:00"), site).time_chosen_by_user


def test_the_form_does_not_undo_a_resubmissions_increase(site):
    tries = [Request(f"--mem={gb}G", {"memory": 4}, resubmission=gb > 4) for gb in (4, 8, 16)]
    assert [decide(request, site).resources.memory_mb for request in tries] == [4096, 8192, 16_384]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("--mem=2G -t 9:00:00", "--ntasks=1 --mem=4096 --time=9:00:00"),
        ("-n 8 --mem-per-cpu=1G -t 1:00:00", "--ntasks=8 --mem-per-cpu=1024 --time=2:00:00"),
        ("", "--ntasks=1 --mem=4096 --time=2:00:00"),
    ],
)
def test_a_resubmission_takes_the_larger_memory_and_time(unrouted, text, expected):
    assert rendered(unrouted, text, {"memory": 4, "time": 2}, resubmission=True) == expected


def test_final_resources_leave_the_form_only_the_project(unrouted):
    form = {"cores": "abc", "time": 2, "project": "alpha"}
    decision = decide(Request("-c 4 -t 2:00:00", form, resources_final=True), unrouted)
    assert (decision.project, decision.resources.cpus, decision.time_chosen_by_user) == ("alpha", 4, True)


def test_configured_fields_and_units(configure):
    config = configure(
        """
        defaults: {time: 24h, memory_per_cpu: 2G}
        form:
          memory: {means: memory_per_cpu, unit: MB}
          walltime: {means: time, unit: minutes}
          nodes: ignore
          gpu: {means: gpus, gres: "gres:gpu"}
          queue: {means: partition, choices: {0: short, 1: long}}
        """,
        base="",
    )
    form = {"memory": 2500, "walltime": 90, "nodes": 9, "gpu": "1", "queue": "0"}
    expected = "--partition=short --ntasks=1 --mem-per-cpu=2500 --time=1:30:00 --gres=gres:gpu:1"
    assert rendered(config, "", form) == expected
    expected = "--ntasks=1 --mem-per-cpu=2048 --gres=tmp:5,gpu:a100:2"
    assert rendered(config, "--gres=gpu:a100:1,tmp:5", {"gpu": 2}) == expected
    with pytest.raises(Refusal, match="must be one of 0, 1"):
        rendered(config, "", {"queue": "reserved"})


def test_a_stored_request_decides_alike(site):
    request = Request("-c 2", {"memory": 8}, {"time": 2}, "alpha", resubmission=True)
    request = replace(
        request, offered={"time": ("2",)}, repeated_run={"project": "beta"}, history_project="gamma"
    )
    assert decide(Request(**json.loads(json.dumps(asdict(request)))), site) == decide(request, site)


def test_an_invocation_is_held_to_the_bounds_of_the_form(site):
    def seconds(time):
        return decide(Request("", {}, {"time": time}, invocation_bounds={"time": ["0.5", "9"]}), site).seconds

    assert [seconds(time) for time in ("0.5", "9", "0")] == [1800, 9 * 3600, 24 * 3600]
    for time, bound in (("0.4", "at least 0.5"), ("9.5", "at most 9")):
        with pytest.raises(Refusal, match=f"'time' of the workflow invocation .* must be {bound}"):
            seconds(time)


def test_an_invocation_is_held_to_the_fields_and_lists_of_the_tools_form(site):
    def decided(**invocation):
        return decide(Request("", {}, invocation, offered={"cores": ["1", "2"]}), site)

    decision = decided(cores="2", memory="not even read", project="alpha")
    assert (decision.resources.cpus, decision.spec.memory, decision.project) == (2, None, "alpha")
    assert "the field 'memory' does not count, as the tool does not offer it" in decision.reasons
    with pytest.raises(Refusal, match="must be one of 1, 2"):
        decided(cores="16")


def test_who_pays_from_the_form_down_to_the_destination(site):
    ranked = {
        "form": {"project": "p0"},
        "invocation": {"project": "p1"},
        "repeated_run": {"project": "p2", "time": "1"},
        "history_project": "p3",
        "user_default_project": "p4",
    }
    requests = [Request("--project=p5", **dict(list(ranked.items())[rank:])) for rank in range(6)]
    decisions = [decide(request, site) for request in requests]
    assert [(each.project, each.seconds) for each in decisions] == [(f"p{n}", 24 * 3600) for n in range(6)]
    with pytest.raises(Refusal, match="This history's project is 'a --qos=high'"):
        decide(Request("", history_project="a --qos=high"), site)
