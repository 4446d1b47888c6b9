"""Decisions from snapshots of a real Slurm."""

import threading
import time

import pytest

from galaxy_runner.attempts.attempt import Billing, Outcome
from galaxy_runner.attempts.states import State
from tests.galaxy_runner.attempts.harness import HOUR, SMALL, Portal, wait_for
from tests.galaxy_runner.partitions import TWINS, clear_the_nodes, filled, twin_partitions, with_partitions

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")


@pytest.fixture
def twins(slurm):
    clear_the_nodes(slurm)
    with twin_partitions(slurm):
        yield slurm


def partition_in_slurm(slurm, job):
    return slurm.run("squeue", "-h", "-t", "all", "-j", job.attempt.external_id, "-o", "%P").stdout.strip()


def test_a_burst_on_two_handlers_spreads_and_is_not_counted_twice(make_portal, twins):
    first = with_partitions(make_portal(twins), TWINS)
    second = Portal(first.config_path, "handler1")
    first.site.cluster.refresh(), second.site.cluster.refresh()
    jobs = [portal.start("sleep 600", f"{SMALL} -c 4") for portal in (first, second, second, first)]
    assert [partition_in_slurm(twins, job) for job in jobs] == ["left", "right", "left", "right"]
    first.run_until_started(*first.jobs), second.run_until_started(*second.jobs)
    first.site.cluster.refresh()
    assert "partition left has room for it now, with 8 CPUs free" in first.start().attempt.reasons


def test_a_job_that_waited_for_funds_goes_by_the_cluster_as_it_is_then(make_portal, twins):
    portal = with_partitions(make_portal(twins, hours=1), TWINS)
    portal.site.cluster.refresh()
    ahead, waiting = (portal.open(portal.create(spec=spec)) for spec in (f"{SMALL} -p right", SMALL))
    assert (waiting.attempt.state, waiting.attempt.partitions) == (State.WAITING, ("left",))
    with filled(twins, "left"):
        portal.site.cluster.refresh()
        ahead.is_wanted = False
        portal.run_until_closed()
    assert [run.resources.partition for run in waiting.attempt.runs] == ["right"]


@pytest.mark.parametrize(("rate", "expected"), [(1, ("right",)), (2, ("left",))])
def test_a_held_job_leaves_a_partition_that_closes_if_its_hold_covers_that(
    make_portal, twins, rate, expected
):
    portal = with_partitions(
        make_portal(twins, dispatch={"snapshot_seconds": 0.001}),
        [{"name": "left", "overflow_to": "right"}, {"name": "right"}],
        rates={"partitions": {"right": rate}},
    )
    job = portal.open(portal.create())
    twins.run("scontrol", "update", "PartitionName=left", "State=DRAIN")
    portal.site.cluster.refresh()
    portal.send(job)
    assert job.attempt.partitions == expected
    twins.run("scontrol", "update", "PartitionName=left", "State=UP")
    if rate == 1:
        portal.run_until_closed()
        assert (partition_in_slurm(twins, job), portal.balance().reserved) == ("right", 0)
        assert portal.balance().amount == 100 * HOUR - job.attempt.cost


def test_what_no_node_could_run_is_refused_unless_observed_or_the_snapshot_is_stale(
    make_portal, slurm, intercept, monkeypatch
):
    portal = make_portal(slurm)
    portal.site.cluster.refresh()

    def arrive(**options):
        return portal.open(portal.create(spec=f"{SMALL} -c 17", **options)).attempt

    refused, observed = arrive(), arrive(billing=Billing.OBSERVED)
    assert refused.outcome is Outcome.REFUSED
    assert "partition normal allows at most 16 CPUs per node" in refused.message
    assert (observed.state, observed.refusal_cause) == (State.HELD, "cpus")
    intercept("scontrol", "exit 1")
    portal.site.cluster.refresh()
    assert arrive().outcome is Outcome.REFUSED
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert arrive().state is State.HELD


def test_no_job_waits_for_a_query_but_one_that_only_a_snapshot_can_price(
    make_portal, slurm, intercept, open_tmp_path
):
    portal = make_portal(slurm)
    gate = open_tmp_path / "gate"
    intercept("scontrol", f'until [ -e {gate} ]; do sleep 0.1; done; exec $REAL "$@"')
    threads = set(threading.enumerate())
    portal.site.cluster.start()
    (watcher,) = set(threading.enumerate()) - threads
    try:
        ordinary, whole = portal.start(), portal.open(portal.create(spec=f"{SMALL} --exclusive"))
        assert (ordinary.attempt.state, whole.attempt.state) == (State.SUBMITTED, State.WAITING)
        gate.touch()
        portal.run_until_closed()
    finally:
        gate.touch()
        portal.site.cluster.stop()
    assert (whole.attempt.price, whole.attempt.runs[0].resources.cpus) == (16 * HOUR, 16)
    wait_for(lambda: not watcher.is_alive(), "the watcher to stop")
