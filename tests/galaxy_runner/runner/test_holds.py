"""What jobs hold at a site whose TPV rules give every job a limit of 148 hours."""

import pytest

from galaxy_runner.attempts.attempt import Outcome
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, accounted_cpu_seconds, wait_for
from tests.galaxy_runner.portal.client import page_data
from tests.galaxy_runner.runner.portal import Member

SITES_LIMIT = "6-04:00:00"
FIRST_SECONDS = 900
REQUEST_FOR_9900_HOURS = {"ntasks_per_node": 15, "time": 660}


def time_limit(portal, slurm_id):
    return portal.slurm.run("squeue", "-h", "-j", slurm_id, "-o", "%l").stdout.strip()


@pytest.fixture
def strangers(portal):
    """Two users of a project that is open to all. It is disabled afterwards, as every user sees it."""
    first, second = portal.member(hours=0), portal.member(hours=0)
    name, admin = f"open-{first.project}", portal.site.books.admin
    admin.projects.add(name, TESTER, open_to_all=True)
    yield [Member(portal, each.client, each.email, name) for each in (first, second)]
    admin.projects.set_active(name, False, TESTER)


def test_four_short_jobs_on_an_allowance_of_200_hours_run_at_the_same_time(
    portal, strangers, edit_config, gate
):
    user, _ = strangers
    edit_config(defaults={"time": "24h", "project": user.project}, bank={"starter_hours": 200})
    job_ids = [user.client.run_tool("long_on_1_core", {"gate": str(gate("go"))}) for _ in range(4)]
    slurm_ids = [portal.slurm_id_once_running(user, job_id) for job_id in job_ids]
    assert [portal.slurm.job_state(each) for each in slurm_ids] == ["RUNNING"] * 4
    assert [time_limit(portal, each) for each in slurm_ids] == [SITES_LIMIT] * 4
    assert user.balance().reserved <= 4 * FIRST_SECONDS
    gate("go").touch()
    assert [user.client.wait(job_id) for job_id in job_ids] == ["ok"] * 4
    costs = [portal.closed_attempts(job_id)[0].cost for job_id in job_ids]
    assert costs == [accounted_cpu_seconds(portal.slurm, each) for each in slurm_ids]
    assert (user.balance().amount, user.balance().reserved) == (200 * HOUR - sum(costs), 0)


def test_a_job_on_8_cores_does_not_hold_a_labs_1000_hours(portal, member, gate):
    job_id = member.run("long_on_8_cores", {"gate": str(gate("go"))})
    slurm_id = portal.slurm_id_once_running(member, job_id)
    assert (member.balance().reserved, time_limit(portal, slurm_id)) == (8 * FIRST_SECONDS, SITES_LIMIT)
    priced = page_data(member.client, view="price", project=member.project, tool="long_on_8_cores", hours="2")
    assert (priced["price"]["credits"], priced["most"]["credits"]) == (8 * 2 * HOUR, 8 * 148 * HOUR)
    assert priced["hold"]["may_be_stopped"]
    member.colleague().finished("work", ntasks_per_node=2, time=499)
    gate("go").touch()
    assert member.client.wait(job_id) == "ok"


def test_a_request_for_9900_of_10000_hours_that_are_open_to_all_stops_nobody(portal, strangers, gate):
    greedy, other = strangers
    greedy.deposit(hours=10_000)
    large = greedy.run("work_until_told", {"gate": str(gate("never"))}, **REQUEST_FOR_9900_HOURS)
    assert greedy.client.wait(large, "running") == "error"
    assert portal.closed_attempts(large)[0].refusal_cause == "over_share"
    gate("go").touch()
    assert other.client.wait(other.run("long_on_1_core", {"gate": str(gate("go"))})) == "ok"
    other.finished("work", time=148)


def test_a_members_request_for_9900_of_10000_hours_stops_nobody_as_it_waits_or_runs(portal, gate):
    greedy = portal.member(hours=10_000)
    other = greedy.colleague()
    gate("go").touch()
    other.take_hours(148, gate("earlier"))
    large = greedy.run_and_wait("work_until_told", {"gate": str(gate("large"))}, **REQUEST_FOR_9900_HOURS)
    for state in ("waiting", "running"):
        assert greedy.client.wait(large, state) == state
        assert other.client.wait(other.run("long_on_1_core", {"gate": str(gate("go"))})) == "ok"
        assert greedy.client.state(large) == state
        gate("earlier").touch()
    wait_for(lambda: greedy.balance().reserved == 9900 * HOUR, "only the large job to hold hours")
    gate("large").touch()
    assert greedy.client.wait(large) == "ok"


@pytest.mark.parametrize(
    ("tool", "whole"), [("work_held_whole", False), ("long_on_1_core", True)], ids=["destination", "site"]
)
def test_with_whole_holds_a_job_holds_its_limit_or_does_not_run(portal, edit_config, gate, tool, whole):
    edit_config(holds={"whole": whole})
    member, inputs = portal.member(hours=200), {"gate": str(gate("go"))}
    first = member.run(tool, inputs)
    slurm_id = portal.slurm_id_once_running(member, first)
    second = member.run_and_wait(tool, inputs)
    assert (member.balance().reserved, time_limit(portal, slurm_id)) == (148 * HOUR, SITES_LIMIT)
    member.withdraw(hours=52)
    gate("go").touch()
    assert [member.client.wait(job_id) for job_id in (first, second)] == ["ok", "error"]
    assert portal.closed_attempts(second)[-1].outcome is Outcome.UNFUNDED
