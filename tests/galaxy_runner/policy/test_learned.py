"""Which jobs get a learned size, and what that makes of their specifications."""

import pytest

from accounting.bank import AccountBalance, Balance, Payer
from galaxy_runner.config import ConfigError
from galaxy_runner.policy import ClusterView, Refusal, Request, decide
from galaxy_runner.policy.learned import fixed_memory
from galaxy_runner.policy.request import Learned, Size
from galaxy_runner.pricing import Funds, assess

BWA = "shed.example.org/repos/devteam/bwa/bwa_mem/0.7.17"
DAY = 86_400


@pytest.fixture(scope="module")
def sizing(configure):
    return configure("sizing: {apply: all}")


def request(spec="--mem=100G", **fields):
    return Request(spec, **{"tool": BWA, "learned": Learned(1000, 1200)} | fields)


@pytest.mark.parametrize(
    ("settings", "is_sized"),
    [
        ("", False),
        ("sizing: {apply: false}", False),
        ("sizing: {apply: true}", True),
        ("sizing: {apply: bwa_mem}", True),
        ("sizing: {apply: [bwa, 12]}", False),
        (f"sizing: {{apply: [{BWA.rpartition('/')[0]}]}}", True),
        (f"sizing: {{apply: all, except: [{BWA}]}}", False),
        ("sizing: {apply: all, except: ['*/devteam/*']}", False),
        ("sizing: {apply: all, except: [spades]}", True),
    ],
)
def test_the_site_names_the_tools(configure, settings, is_sized):
    assert bool(decide(request(), configure(settings)).at_sites_size) == is_sized


def test_a_misspelt_key_is_named(configure):
    with pytest.raises(ConfigError, match=r"sizing.exept: unknown key; did you mean except\?"):
        configure("sizing: {apply: all, exept: [a]}")


@pytest.mark.parametrize(
    ("spec", "given", "site_mb"),
    [
        ("--mem=100G", "--partition=normal --ntasks=1 --mem=1000", 102_400),
        ("--mem=100G -p hugemem", "--partition=hugemem --ntasks=1 --mem=1000", 102_400),
        ("-c 3 --mem-per-cpu=4G", "--cpus-per-task=3 --mem-per-cpu=334", 12_288),
        ("--gpus=2 --mem-per-gpu=4G", "--mem-per-gpu=500", 8192),
        ("--mem=800", "--mem=800", None),
        ("--nodes=2 --mem=4G", "--mem=4096", None),
        ("", "--ntasks=1", None),
    ],
)
def test_memory_is_lowered_in_the_sites_terms_and_routed_anew(sizing, spec, given, site_mb):
    decision = decide(request(spec), sizing)
    assert f"{given} --time=0:20:00" in decision.spec.render()
    assert (decision.site_memory_mb, decision.site_seconds) == (site_mb, DAY)


@pytest.mark.parametrize("spec", ["--mem=0", "--exclusive --mem=8G"])
def test_a_whole_node_keeps_its_memory(configure, spec):
    base = "defaults: {time: 24h}\npartitions: [{name: a, node_cpus: 8, node_memory: 60G}]\n"
    decision = decide(request(spec), configure("sizing: {apply: all}", base))
    assert (decision.site_memory_mb, decision.seconds) == (None, 1200)


@pytest.mark.parametrize(("memory", "partition"), [("30G", "long"), ("60G", "short"), ("90G", "long")])
def test_a_shorter_time_does_not_change_a_jobs_memory_by_the_way(configure, memory, partition):
    short = f"{{name: short, max_time: 1h, node_cpus: 8, node_memory: {memory}}}"
    base = f"defaults: {{time: 24h}}\npartitions: [{short}, {{name: long, node_cpus: 8, node_memory: 60G}}]\n"
    decision = decide(request("--mem=0"), configure("sizing: {apply: all}", base))
    assert (decision.spec.partitions, decision.memory_mb_per_node) == ((partition,), 60 * 1024)


@pytest.mark.parametrize(
    ("fields", "kept", "why"),
    [
        ({"form": {"memory": 8}}, "memory", "its user chose it"),
        ({"form": {"memory": 8}, "resources_final": True}, "memory", "its user chose it"),
        ({"invocation": {"time": 5}}, "time", "its user chose it"),
        ({"spec": "--mem-per-cpu=4G", "form": {"cores": 2}}, "memory", "what its user chose"),
        ({"spec": "--mem=8G --time-min=60"}, "time", "--time-min"),
        ({"spec": "--mem=8G --time=10"}, "time", ""),
        ({"keeps_memory": "of a heap"}, "memory", "of a heap"),
        ({"resubmission": True}, "memory time", "Galaxy has resubmitted it"),
        ({"rerun_project": ""}, "memory time", "runs again"),
        ({"keeps_size": "it is interactive"}, "memory time", "it is interactive"),
        ({"housekeeping": True}, "memory time", ""),
        ({"runner": "local", "size": Size(memory_mb=8000)}, "memory time", ""),
    ],
)
def test_what_others_have_chosen_stands(sizing, fields, kept, why):
    decision = decide(request(**fields), sizing)
    assert (not decision.site_memory_mb, not decision.site_seconds) == ("memory" in kept, "time" in kept)
    assert why in " ".join(decision.reasons)


@pytest.mark.parametrize(
    ("params", "environment", "is_fixed"),
    [
        ({}, [{"name": "_JAVA_OPTIONS", "value": "-Xmx30G -Xms1G"}], True),
        ({"singularity_run_extra_arguments": "--memory 30G"}, [], True),
        ({"docker_enabled": True}, [], True),
        ({"docker_enabled": "false", "native_specification": "--mem=30G"}, [], False),
        ({}, [{"name": "_JAVA_OPTIONS", "value": "-Djava.io.tmpdir=/scratch"}], False),
        ({}, [{"name": "_JAVA_OPTIONS", "value": "-Xmx${GALAXY_MEMORY_MB}m"}], False),
    ],
)
def test_a_destination_may_count_on_its_memory(params, environment, is_fixed):
    assert bool(fixed_memory(params, environment)) == is_fixed


def test_a_job_that_the_sites_size_would_have_refused_is_refused(sizing):
    with pytest.raises(Refusal, match="Ask for less memory"):
        decide(request("--mem=2T"), sizing)


def test_a_size_that_leads_to_a_dearer_partition_is_not_given(configure):
    decision = decide(request(), configure("sizing: {apply: all}\nrates: {partitions: {normal: 2}}"))
    assert (decision.spec.partitions, decision.at_sites_size) == (("hugemem",), None)


@pytest.mark.parametrize(("credits", "action", "price"), [(DAY, "submit", 1200), (DAY - 1, "refuse", DAY)])
def test_a_whole_hold_is_of_the_learned_limit_if_the_rerun_could_be_paid(sizing, credits, action, price):
    balance = Balance((AccountBalance(1, "alpha", credits, 0, 0),))
    funds = Funds(lambda run, _: run.seconds, lambda _: balance)
    answer = assess(request(whole_hold=True), sizing, ClusterView(), Payer(1, "", "cluster"), funds)
    assert (answer.action, answer.price, answer.most_cost) == (action, price, DAY)
    assert answer.decision.holds_whole_limit


def test_a_rerun_is_paid_as_its_first_run_was(sizing):
    assert decide(request(rerun_project="alpha", history_project="beta"), sizing).project == "alpha"
