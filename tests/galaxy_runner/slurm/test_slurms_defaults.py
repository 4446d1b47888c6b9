"""The hold and the charge are right on a Slurm that nobody has set up to help."""

import pytest

from accounting.bank import Resources, Run
from galaxy_bursar.sandbox.slurm import Node
from galaxy_runner.attempts.attempt import Billing, Outcome, UsageSource
from galaxy_runner.attempts.measuring import Use
from galaxy_runner.attempts.settlement import settle
from galaxy_runner.slurm.measuring import SacctUse
from tests.conftest import scratch
from tests.galaxy_runner.attempts.harness import HOUR, SMALL, UNTIL_TOLD, accounted_cpu_seconds
from tests.galaxy_runner.attempts.planting import ended_as
from tests.galaxy_runner.partitions import clear_the_nodes
from tests.galaxy_runner.reconcile.scene import alter, assert_clean, assert_mends, forget, run, stored, used
from tests.services.slurm import SlurmCluster

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")

GPU_RATES = {"cpu": 1, "gpu": 100}
# All that the sandbox sets, and could start without.
AS_IT_COMES = dict.fromkeys(
    (
        *("SelectType", "SelectTypeParameters", "DefMemPerCPU", "SchedulerParameters", "PrivateData"),
        *("JobAcctGatherType", "JobAcctGatherFrequency", "JobAcctGatherParams"),
        *("KillWait", "MessageTimeout", "ReturnToService", "MailProg"),
    )
)


def seconds_of(slurm, job):
    used(slurm, job)
    seconds = int(slurm.run("sacct", "-nPX", "-j", job.attempt.external_id, "-o", "ElapsedRaw").stdout)
    assert seconds > 0
    return seconds


def assert_held_and_charged(slurm, portal, credits_per_second_by_job):
    for job, credits_per_second in credits_per_second_by_job:
        assert job.attempt.price == credits_per_second * HOUR, job.attempt.native_spec
        assert job.attempt.cost == credits_per_second * seconds_of(slurm, job), job.attempt.native_spec
    assert_clean(portal)


@pytest.mark.service
@pytest.mark.parametrize(
    "selection",
    [
        {"SelectType": "select/linear"},
        {"SelectType": "select/cons_tres", "SelectTypeParameters": "CR_Core_Memory"},
    ],
    ids=["before 23.11", "from 23.11"],
)
def test_a_slurm_with_default_settings_charges_what_was_held(make_portal, open_tmp_path, selection):
    nodes = [Node(f"node{n}", "normal", cpus=4, memory_mb=8192, gpus=2 * (n == 1)) for n in (1, 2, 3, 4)]
    conf = {"extra_conf": AS_IT_COMES | selection, "extra_dbd_conf": {"PrivateData": None}}
    with SlurmCluster(open_tmp_path / "slurm", nodes=nodes, **conf) as slurm:
        portal = make_portal(slurm, hours=10_000, rates=GPU_RATES | {"memory_gb": 10})
        portal.site.cluster.refresh()
        specs = ["--gres=gpu:1 --mem=1G", "--nodelist=node2 --mem-per-cpu=1G", "--nodelist=node3"]
        jobs = [portal.start("sleep 2", f"--time=1:00:00 {spec}") for spec in specs]
        cancelled = portal.start("sleep 3000", "--time=1:00:00 --nodelist=node4 --mem=2G")
        portal.run_until_closed(*jobs)
        portal.run_until_started(cancelled)
        cancelled.is_wanted = False
        portal.run_until_closed()
        gives_whole_nodes = "linear" in selection["SelectType"]
        prices = [4 + 200 + 10, 4 + 40, 4] if gives_whole_nodes else [1 + 100 + 10, 1 + 10, 1 + 80]
        assert_held_and_charged(slurm, portal, zip(jobs, prices, strict=True))
        assert cancelled.attempt.cost == (24 if gives_whole_nodes else 21) * seconds_of(slurm, cancelled)
        # It gathers nothing of what jobs use.
        assert SacctUse()([job.attempt for job in jobs]) == {job.attempt.key: Use() for job in jobs}


def test_gpus_are_charged_although_slurms_accounting_has_none(slurm, make_portal, intercept):
    clear_the_nodes(slurm)
    portal = make_portal(slurm, hours=10_000, rates=GPU_RATES)
    portal.site.cluster.refresh()
    per_node = portal.start("sleep 1", f"{SMALL} --gres=gpu:2")
    observed = portal.start("sleep 1", f"{SMALL} --gpus=1", billing=Billing.OBSERVED)
    portal.run_until_closed()
    forgotten = portal.start("sleep 1", f"{SMALL} --ntasks=2 --gpus-per-task=1")
    used(slurm, forgotten)
    intercept("squeue", "true")  # as after MinJobAge
    portal.run_until_closed()

    assert "gpu" not in slurm.run("sacct", "-j", per_node.attempt.external_id, "-Po", "AllocTRES").stdout
    assert forgotten.attempt.usage_source is UsageSource.ACCOUNTING
    assert_held_and_charged(slurm, portal, [(per_node, 201), (observed, 101), (forgotten, 202)])


def test_a_whole_node_job_pays_for_the_gpus_of_the_node_that_it_got(slurm, make_portal):
    clear_the_nodes(slurm)
    portal = make_portal(slurm, hours=10_000, rates=GPU_RATES)
    portal.site.cluster.refresh()
    without, with_two = (
        portal.start("sleep 1", f"{SMALL} --exclusive --exclude={other}") for other in ("node2", "node1")
    )
    portal.run_until_closed()
    assert without.attempt.cost == 16 * seconds_of(slurm, without)
    assert_held_and_charged(slurm, portal, [(with_two, 216)])


@pytest.mark.parametrize("kind", ["uncharged", "wrong_charge"])
def test_reconcile_says_so_when_a_charge_needs_nodes_that_slurm_does_not_show(
    slurm, make_portal, intercept, kind
):
    clear_the_nodes(slurm)
    portal = make_portal(slurm, hours=10_000, rates=GPU_RATES)
    portal.site.cluster.refresh()
    job = portal.start("sleep 1", f"{SMALL} --exclusive --exclude=node1")
    seconds = seconds_of(slurm, job)
    if kind == "wrong_charge":
        cpus_only = Run(Resources(cpus=16), seconds)
        alter(portal, job, **ended_as(Outcome.COMPLETED, UsageSource.CONTROLLER, (cpus_only,)))
        settle(portal.site.store, portal.bank, job.attempt)

    intercept(
        "scontrol", 'if [[ $* = *"show node" ]]; then echo "no nodes today" >&2; exit 1; fi; $REAL "$@"'
    )
    report = run(portal, fix=True)
    assert (report.differences, ["no nodes today" in each for each in report.unanswered]) == ([], [True])

    intercept("scontrol", None)
    assert_mends(portal, [(kind, job)])
    assert stored(portal, job).cost == 216 * seconds


def test_reconcile_finds_gpus_that_were_not_charged(slurm, make_portal):
    portal = make_portal(slurm, hours=10_000, rates=GPU_RATES)
    job = portal.start("sleep 1", f"{SMALL} --gres=gpu:2")
    seconds = seconds_of(slurm, job)
    cpu_only = Run(Resources(cpus=1, memory_mb=100), seconds)
    alter(portal, job, **ended_as(Outcome.COMPLETED, UsageSource.CONTROLLER, (cpu_only,)))
    settle(portal.site.store, portal.bank, job.attempt)
    assert "1 CPU with 2 GPUs for" in run(portal).differences[0].message
    assert_mends(portal, [("wrong_charge", job)])
    assert stored(portal, job).cost == 201 * seconds


def test_a_job_that_restored_books_do_not_know_pays_for_its_gpus(slurm, make_portal):
    portal = make_portal(slurm, hours=10_000, rates=GPU_RATES)
    job = portal.start("sleep 1", f"{SMALL} --gres=gpu:2")
    seconds = seconds_of(slurm, job)
    forget(portal, job)
    assert_mends(portal, [("unknown_job", job)])
    assert stored(portal, job).cost == 201 * seconds


@pytest.mark.service
@pytest.mark.parametrize("accounted", [None, "gres/gpu,gres/shard,gres/mps"])
def test_a_share_of_a_gpu_costs_that_share(make_portal, accounted):
    nodes = [
        Node("node1", "normal", cpus=4, memory_mb=8000, gpus=2, gpu_parts="shard:32"),
        Node("node2", "normal", cpus=4, memory_mb=8000, gpus=1, gpu_parts="mps:400"),
        Node("node3", "normal", cpus=4, memory_mb=8000, gpus=2),
    ]
    conf = {"GresTypes": "gpu,shard,mps", "AccountingStorageTRES": accounted}
    with scratch("slurm") as directory, SlurmCluster(directory, nodes=nodes, extra_conf=conf) as cluster:
        portal = make_portal(cluster, hours=10_000, rates=GPU_RATES)
        unseen = portal.start("sleep 1", f"{SMALL} --gres=shard:4")
        portal.site.cluster.refresh()
        prices = {"--gres=shard:8": 51, "--gres=mps:100": 26, "--gres=gpu:2 --nodelist=node3": 201}
        jobs = [portal.start("sleep 1", f"{SMALL} {spec}") for spec in prices]
        portal.run_until_closed()
        assert_held_and_charged(cluster, portal, zip(jobs, prices.values(), strict=True))
        # Before the cluster has been read, shards are held as a whole GPU.
        assert (unseen.attempt.price, unseen.attempt.cost) == (101 * HOUR, 26 * seconds_of(cluster, unseen))


def test_tasks_that_need_two_nodes_are_held_charged_and_limited_as_two(slurm, make_portal):
    clear_the_nodes(slurm)
    spec = "--time=1:00:00 --partition=normal --mem=32G"
    portal = make_portal(slurm, hours=10_000, rates={"memory_gb": 1})
    portal.site.cluster.refresh()
    wide = portal.start("sleep 1", f"{spec} --ntasks=24")
    portal.run_until_closed()
    assert_held_and_charged(slurm, portal, [(wide, 24 + 2 * 32)])

    portal.config_path.write_text(portal.config_path.read_text() + "limits: {max_nodes: 1}\n")
    portal.restart()
    portal.site.cluster.refresh()
    refused = portal.start(spec=f"{spec} --ntasks=24")
    assert (refused.attempt.outcome, refused.attempt.refusal_cause) == (Outcome.REFUSED, "nodes")


def test_a_busy_cluster_does_not_spread_a_job_beyond_its_hold(slurm, make_portal):
    clear_the_nodes(slurm)
    portal = make_portal(slurm, hours=10_000, rates={"node": 10})
    portal.site.cluster.refresh()
    fillers = [portal.start(UNTIL_TOLD, f"{SMALL} -c14 --nodelist={node}") for node in ("node1", "node2")]
    portal.run_until_started(*fillers)
    job = portal.start("sleep 1", f"{SMALL} --ntasks=4")
    reason = ("squeue", "-h", "-j", job.attempt.external_id, "-o", "%r")
    portal.run_until(lambda: job.starts or "Resources" in slurm.run(*reason).stdout, "Slurm to try the job")
    for filler in fillers:
        (filler.directory / "go").touch()
    portal.run_until_closed()
    assert job.attempt.price == 14 * HOUR
    assert 4 * job.attempt.cost == 14 * accounted_cpu_seconds(slurm, job.attempt.external_id)
