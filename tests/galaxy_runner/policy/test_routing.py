import pytest

from accounting.bank import Resources
from galaxy_runner.policy import Refusal, Request, decide


@pytest.mark.parametrize(
    ("text", "partition"),
    [
        ("", "normal"),
        ("--mem=61G -c 64", "normal"),
        ("--mem=62465", "hugemem"),
        ("--mem=900G -n 5", "hugemem"),
        ("-N 10 --ntasks-per-node=16 --mem=60G", "normal"),
        ("-N 2 -n 10 --mem=100G", "hugemem"),
        ("-p hugemem", "hugemem"),
        ("-p hugemem -c 6", "normal"),
        ("-p normal --mem=200G", "hugemem"),
        ("-p gpu --mem=2T", "gpu"),
        ("-p normal,hugemem,gpu --mem=200G", "hugemem,gpu"),
    ],
)
def test_partition(site, text, partition):
    decision = decide(Request(text), site)
    assert decision.resources.partition == partition
    assert f"--partition={partition}" in decision.spec.arguments()


def test_no_list_means_no_routing(unrouted):
    assert decide(Request("--mem=2T"), unrouted).spec.partition is None


def test_memory_per_node_is_not_multiplied_by_the_cpus(configure):
    config = configure(
        base="defaults: {time: 1h}\npartitions: [{name: normal, max_memory_per_node: 61G}, {name: hugemem}]"
    )
    for option, partition in (("--mem=8192", "normal"), ("--mem-per-cpu=8192", "hugemem")):
        spec = decide(Request(f"--ntasks=8 {option}"), config).spec
        assert spec.partition == partition
        assert [argument for argument in spec.arguments() if argument.startswith("--mem")] == [option]


def test_hugemem_follows_from_the_forms_memory_alone(site):
    decision = decide(Request("--nodes=1 --ntasks=1", {"memory": 200}), site)
    assert decision.resources == Resources(1, 1, 204_800, partition="hugemem")


def test_refusal_for_memory(site):
    with pytest.raises(
        Refusal, match=r"Ask for less memory .* asks for 1,024 GB .* at most 900 GB"
    ) as refused:
        decide(Request("", {"memory": 1024}), site)
    assert refused.value.cause == "memory"


def test_refusal_for_cpus_on_hugemem(site):
    with pytest.raises(
        Refusal, match=r"fewer CPUs .* 6 CPUs per node.* hugemem allows at most 5 CPUs"
    ) as refused:
        decide(Request("-c 6", {"memory": 200}), site)
    assert refused.value.cause == "cpus"


@pytest.mark.parametrize(
    ("limit", "within", "beyond", "cause"),
    [
        ("max_memory_per_node: 8G", "-N 2 --mem=8G", "-n 2 --mem-per-cpu=4097", "memory"),
        ("max_memory_per_job: 8G", "-N 2 --mem=4G", "-N 2 --mem=5G", "memory"),
        ("max_cpus_per_node: 4", "-N 2 -n 8", "-n 5", "cpus"),
        ("max_cpus_per_job: 4", "-N 2 -c 2", "-N 2 -c 3", "cpus"),
        ("max_gpus_per_node: 0", "", "--gres=gpu", "gpus"),
        ("max_gpus_per_job: 2", "-G 2", "-N 2 --gres=gpu:2", "gpus"),
        ("max_nodes: 2", "-N 2", "-N 1-3", "nodes"),
        ("max_time: 2d", "-t 2-00", "-t 48:00:01", "time"),
    ],
)
def test_site_limits_hold_in_any_partition(configure, limit, within, beyond, cause):
    config = configure(f"limits: {{{limit}}}")
    assert decide(Request(f"-p other {within}"), config).spec.partition == "other"
    with pytest.raises(Refusal, match="this portal allows at most") as refused:
        decide(Request(f"-p other {beyond}"), config)
    assert refused.value.cause == cause


def test_whole_nodes_are_priced_from_the_configured_size(configure):
    config = configure("  - {name: wide, node_cpus: 48, node_memory: 2T, only_when_named: true}")
    decision = decide(Request("-p wide -N 2 --exclusive --mem=0"), config)
    assert decision.resources == Resources(96, 2, 4 * 1024**2, partition="wide")
    with pytest.raises(Refusal, match="at most 900 GB"):
        decide(Request("--mem=1T"), config)


def test_whole_nodes_count_against_the_limits(configure):
    config = configure("  - {name: wide, node_cpus: 48}\nlimits: {max_cpus_per_job: 32}")
    with pytest.raises(Refusal, match="asks for 48 CPUs in all"):
        decide(Request("-p wide --exclusive"), config)


def test_whole_nodes_of_unknown_size_name_the_key_unless_free(site):
    with pytest.raises(Refusal, match="partition normal needs `node_cpus`"):
        decide(Request("--exclusive"), site)
    assert decide(Request("--exclusive", free_because="destination"), site).spec.whole_nodes


def test_a_bad_destination_is_a_refusal(site):
    with pytest.raises(Refusal, match=r"administrators.*--array is not supported") as refused:
        decide(Request("--array=1-3"), site)
    assert refused.value.cause == "bad_specification"


@pytest.mark.parametrize(
    ("form", "tasks_per_node", "cpus"),
    [
        ({"cores": 10, "memory": 200}, 5, 10),
        ({"cores": 7, "memory": 200}, 4, 8),
        ({"cores": 10, "mem-per-cpu": 12}, 5, 10),
        ({"cores": 6, "memory": 200}, None, 6),
        ({"cores": 7, "memory": 8}, None, 7),
    ],
)
def test_tasks_are_spread_where_one_full_node_would_exceed_a_limit(site, form, tasks_per_node, cpus):
    decision = decide(Request("", {"nodes": 2, **form}), site)
    assert (decision.spec.ntasks_per_node, decision.resources.cpus) == (tasks_per_node, cpus)


def test_spreading_does_not_take_a_job_over_another_limit(configure):
    site = configure("limits: {max_cpus_per_node: 4, max_cpus_per_job: 7}")
    with pytest.raises(Refusal, match="at most 7 CPUs in all"):
        decide(Request("", {"nodes": 2, "cores": 7}), site)
