"""A job that a real Slurm rejects in one partition is tried in the next, and pays once."""

from dataclasses import replace

import pytest

from accounting.bank import BookingState, Unreachable
from galaxy_runner.attempts.attempt import Billing, Outcome
from galaxy_runner.attempts.opening import request_for_elsewhere, request_of
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.tables import attempts
from tests.galaxy_runner.attempts.harness import HOUR, SMALL
from tests.galaxy_runner.partitions import clear_the_nodes, twin_partitions, with_partitions
from tests.galaxy_runner.reconcile.scene import assert_clean

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")


@pytest.fixture
def portal(make_portal, slurm):
    """No snapshot could tell it that `left` takes no jobs from this host."""
    clear_the_nodes(slurm)
    with twin_partitions(slurm):
        slurm.run("scontrol", "update", "PartitionName=left", "AllocNodes=elsewhere")
        listed = [{"name": "left"}, {"name": "right"}]
        yield with_partitions(make_portal(slurm, hours=4), listed, rates={"partitions": {"right": 3}})


def history(portal):
    found = portal.site.store.find(attempts.c.number > 0)
    return [(each.partitions, each.outcome) for each in sorted(found, key=lambda each: each.number)]


def assert_ran_once_on_the_right(portal, job):
    portal.run_until_closed()
    assert history(portal) == [(("left",), Outcome.HANDED_BACK), (("right",), Outcome.COMPLETED)]
    assert (job.starts, portal.balance().reserved) == (1, 0)
    assert job.attempt.cost == 3 * job.attempt.runs[0].seconds == 4 * HOUR - portal.balance().amount > 0
    assert_clean(portal)


def test_the_next_partition_is_tried_with_its_own_hold_in_place_of_the_first(portal):
    job = portal.open(portal.create("sleep 1"))
    first = job.attempt
    portal.send(job)
    assert (job.attempt.state, portal.balance().reserved) == (State.HELD, 3 * HOUR)
    assert portal.bank.booking(first.key).state is BookingState.RELEASED
    assert job.attempt.created_at == first.created_at
    assert "partition left has rejected it" in job.attempt.reasons
    assert "permission denied" in portal.site.store.get(first.key).message
    assert_ran_once_on_the_right(portal, job)


def test_the_rejection_is_remembered_if_the_handler_gets_no_further(portal, mocker):
    job = portal.open(portal.create("sleep 1"))
    mocker.patch.object(portal.site.store, "add", side_effect=Unreachable("cut off"))
    assert portal.send(job).attempt.outcome is Outcome.HANDED_BACK
    portal.restart()
    assert portal.open(job).attempt.partitions == ("right",)
    assert_ran_once_on_the_right(portal, job)


def test_a_job_that_cannot_pay_for_the_next_partition_is_refused_and_pays_nothing(portal):
    job = portal.start(form={"time": 2})
    portal.run_until_closed()
    assert history(portal) == [(("left",), Outcome.HANDED_BACK), (("right",), Outcome.UNFUNDED)]
    assert (job.starts, portal.balance().available) == (0, 4 * HOUR)


def test_a_job_that_every_partition_rejects_fails_with_slurms_words(portal, slurm):
    slurm.run("scontrol", "update", "PartitionName=right", "ReqResv=YES")
    job = portal.start()
    portal.run_until_closed()
    assert history(portal) == [(("left",), Outcome.HANDED_BACK), (("right",), Outcome.REJECTED)]
    assert "permission denied" in job.attempt.message
    assert (job.starts, portal.balance().available) == (0, 4 * HOUR)


@pytest.mark.parametrize(
    ("spec", "billing"),
    [(f"{SMALL} -p right --licenses=none", Billing.CHARGED), (f"{SMALL} -p left", Billing.OBSERVED)],
    ids=["not for its partition", "observed"],
)
def test_other_rejections_are_final(portal, spec, billing):
    portal.start(spec=spec, billing=billing)
    assert [outcome for _, outcome in history(portal)] == [Outcome.REJECTED]


def test_a_job_with_a_learned_size_is_left_to_its_rerun(portal):
    attempt = portal.open(portal.create()).attempt
    assert request_for_elsewhere(portal.site, attempt).rejected_in == ["left"]
    assert request_for_elsewhere(portal.site, replace(attempt, site_seconds=9 * HOUR)) is None


def test_of_the_pool_and_its_ordinary_partition_the_pool_is_given_up_first(portal):
    pool = {"name": "left", "ordinary": "right", "candidates": [{"hosts": "node1"}]}
    with_partitions(portal, [{"name": "right"}], cluster={"pool": pool})
    attempt = replace(portal.open(portal.create()).attempt, partitions=("left", "right"))
    assert request_for_elsewhere(portal.site, attempt).rejected_in == ["left"]


def test_a_job_that_the_pool_rejects_goes_to_slurms_default_where_none_is_listed(portal, intercept):
    rejection = "echo 'Requested node configuration is not available' >&2; exit 1"
    intercept("sbatch", f'case "$*" in *--partition=left*) {rejection};; esac; exec $REAL "$@"')
    pool = {"name": "left", "ordinary": "normal", "candidates": [{"hosts": "node1"}]}
    with_partitions(portal, [], cluster={"pool": pool}).site.cluster.refresh()
    job = portal.start(spec=f"{SMALL} --nodelist=node1")
    portal.run_until_closed()
    assert history(portal) == [(("left", "normal"), Outcome.HANDED_BACK), ((), Outcome.COMPLETED)]
    assert (job.starts, portal.balance().reserved) == (1, 0)


def test_an_attempt_of_0_1_0_is_known_for_a_real_users_by_its_unix_id(portal):
    attempt = portal.open(portal.create()).attempt
    old = {name: value for name, value in attempt.request.items() if name != "as_real_user"}
    assert not request_of(replace(attempt, request=old)).as_real_user
    assert request_of(replace(attempt, request=old, unix_uid=attempt.unix_uid + 1)).as_real_user


def test_a_handler_asks_sacctmgr_seldom_and_keeps_its_answer_through_an_outage(
    make_portal, limited_slurm, intercept, tmp_path
):
    portal, asked = make_portal(limited_slurm), tmp_path / "asked"
    portal.site.cluster.refresh()
    intercept("sacctmgr", f"touch {asked}; exit 1")
    portal.site.cluster.refresh()
    assert not asked.exists()
    with_partitions(portal, [], dispatch={"snapshot_seconds": 0.001})
    portal.site.cluster.refresh()
    assert asked.exists()
    refused = portal.start(spec=f"{SMALL} --ntasks=8").attempt
    assert (refused.outcome, refused.submissions) == (Outcome.REFUSED, 0)
