"""Each way in which a job ends, as Galaxy shows it and as the bank charges it."""

import time

import pytest
from galaxy.version import VERSION_MAJOR

from galaxy_runner.attempts.attempt import Billing, Outcome
from galaxy_runner.attempts.states import State
from tests.galaxy_runner.attempts.harness import HOUR, accounted_cpu_seconds, wait_for
from tests.galaxy_runner.portal.client import page_data

LONG = {"seconds": 3000}


def charged_outcomes(portal, member, *job_ids):
    """Checks the project's balance against `sacct`, and returns each job's attempts' outcomes."""
    attempts = [portal.closed_attempts(job_id) for job_id in job_ids]
    paid = [each for of_job in attempts for each in of_job if each.billing is Billing.CHARGED]
    used = sum(accounted_cpu_seconds(portal.slurm, attempt.external_id) for attempt in paid)
    assert (member.balance().amount, member.balance().reserved) == (1000 * HOUR - used, 0)
    assert used > 0
    return [[attempt.outcome for attempt in of_job] for of_job in attempts]


def assert_shown_as(portal, member, job_id, word):
    wait_for(lambda: portal.closed_attempts(job_id)[0].outcome.value == word, f"the outcome {word}")
    assert page_data(member.client)["jobs"][0]["status"] == word


def test_a_failed_tool_is_judged_by_galaxy_and_charged(portal, member):
    job_id = member.run("work", {"seconds": 1, "exit_code": 3})
    assert member.client.wait(job_id) == "error"
    assert member.client.job(job_id)["exit_code"] == 3
    assert_shown_as(portal, member, job_id, "failed")
    charged_outcomes(portal, member, job_id)


@pytest.mark.parametrize(
    ("tool", "exit_code", "state", "shown"),
    [("work_accepting_1", 1, "ok", "completed"), ("work_failed_for_output", 0, "error", "failed")],
)
def test_the_outcome_is_galaxys_verdict_whatever_the_exit_code(portal, member, tool, exit_code, state, shown):
    job_id = member.run(tool, {"seconds": 1, "exit_code": exit_code})
    assert member.client.wait(job_id) == state
    assert member.client.job(job_id)["exit_code"] == exit_code
    assert_shown_as(portal, member, job_id, shown)


def test_cancelled_by_the_user_by_galaxys_administrator_and_on_the_cluster(portal, member):
    by_user, by_galaxy, on_cluster = job_ids = [member.run("work", LONG) for _ in range(3)]
    slurm_ids = [portal.slurm_id_once_running(member, job_id) for job_id in job_ids]
    time.sleep(1)
    member.client.cancel(by_user)
    portal.galaxy.admin().cancel(by_galaxy, "maintenance")
    portal.slurm.run("scancel", slurm_ids[2])
    assert charged_outcomes(portal, member, *job_ids) == [[Outcome.CANCELLED]] * 3
    assert member.client.wait(by_user) == "deleted"
    assert member.client.wait(on_cluster) == "error"
    assert "cancelled on the cluster" in member.client.message(on_cluster)


def test_a_job_that_cannot_be_prepared_gets_its_hold_back(portal, member):
    job_id = member.run("resources_broken", time=24)
    assert member.client.wait(job_id) == "error"
    (attempt,) = portal.closed_attempts(job_id)
    assert (attempt.state, attempt.price, attempt.submissions) == (State.RELEASED, 24 * HOUR, 0)
    assert member.balance().available == 1000 * HOUR


def test_at_the_time_limit_a_job_fails_or_is_resubmitted_with_more(portal, member):
    failed, retried = job_ids = [member.run(tool, LONG, time=1) for tool in ("work", "work_retried_for_time")]
    for job_id in job_ids:
        slurm_id = portal.slurm_id_once_running(member, job_id)
        time.sleep(1)
        # Slurm refuses it as past if the second changes on the way.
        end_now = ("scontrol", "update", f"jobid={slurm_id}", "EndTime=now")
        wait_for(lambda end=end_now: not portal.slurm.run(*end, check=False).returncode, "a new end time")
    assert member.client.wait(failed) == "error"
    assert "time limit" in member.client.message(failed)
    second = wait_for(lambda: [each for each in portal.attempts(retried)[1:] if each.external_id], "a retry")[
        0
    ]
    assert second.seconds == 48 * HOUR
    member.client.cancel(retried)
    outcomes = charged_outcomes(portal, member, *job_ids)
    assert outcomes == [[Outcome.TIMEOUT], [Outcome.TIMEOUT, Outcome.CANCELLED]]


def test_out_of_memory_a_job_fails_or_is_resubmitted_and_is_not_free_for_having_been(portal, member):
    hungry = {"memory_mb": 400, "seconds": 1}
    failed, retried = member.run("work_in_200_mb", hungry), member.run("work_free_at_first", hungry)
    assert member.client.wait(failed) == "error"
    assert "more memory than it was allocated" in member.client.message(failed)
    assert member.client.wait(retried) == "ok"
    charged_outcomes(portal, member, failed, retried)
    attempts = [(each.billing, each.resources.memory_mb) for each in portal.attempts(retried)]
    assert attempts == [(Billing.FREE, 200), (Billing.CHARGED, 2048)]


def test_tpv_resubmits_at_4_8_and_16_gb_whatever_the_form_says(portal, member):
    job_id = member.run("resources_by_tpv", memory=4)
    # Before 26.1, Galaxy resubmits to a rule's destination only once.
    sizes_mb, ending = ([4096, 8192], "error") if VERSION_MAJOR == "26.0" else ([4096, 8192, 16384], "ok")
    assert member.client.wait(job_id) == ending
    charged_outcomes(portal, member, job_id)
    attempts = portal.attempts(job_id)
    assert [(each.resources.cpus, each.resources.memory_mb) for each in attempts] == [
        (2, mb) for mb in sizes_mb
    ]
    bookings = portal.site.bank.bookings([attempt.key for attempt in attempts]).values()
    # The tool has no successful run to go by, so each holds the first slice.
    assert [(booking.held_credits, booking.charged_credits > 0) for booking in bookings] == [
        (2 * 900, True)
    ] * len(sizes_mb)


def test_after_a_node_failure_the_job_runs_again_and_pays_once(portal, member, gate):
    job_id = member.run("work_on_one_node", {"gate": str(gate("go"))})
    portal.slurm_id_once_running(member, job_id)
    portal.slurm.run("scontrol", "update", "nodename=huge1", "state=down", "reason=test")
    portal.slurm.run("scontrol", "update", "nodename=huge1", "state=resume", check=False)  # it may be back
    wait_for(lambda: portal.attempts(job_id)[0].outcome, "the first run to end")
    gate("go").touch()
    assert member.client.wait(job_id) == "ok"
    assert charged_outcomes(portal, member, job_id) == [[Outcome.NODE_FAIL, Outcome.COMPLETED]]


def test_galaxys_own_limits_stop_a_job(portal, member):
    job_id = member.run("work_with_a_huge_output", LONG)
    assert member.client.wait(job_id) == "error"
    assert "grew too large" in member.client.message(job_id)
    assert charged_outcomes(portal, member, job_id) == [[Outcome.CANCELLED]]


def test_metadata_is_set_outside_the_job_where_the_destination_says_so(member):
    job_id = member.run("resources_unembedded")
    assert member.client.wait(job_id) == "ok"
    assert member.client.dataset(job_id)["metadata_data_lines"] == len(member.client.granted(job_id))


def test_an_interactive_tool_gets_its_entry_point_and_ends_well_when_stopped(portal, member):
    client = member.client
    job_id = client.run_tool("resources_interactive", LONG)
    [entry_point] = wait_for(
        lambda: [each for each in client.get("/api/entry_points", job_id=job_id) if each["active"]],
        "the port",
    )
    client.request("DELETE", f"/api/entry_points/{entry_point['id']}")
    assert client.wait(job_id) == "ok", client.job(job_id)
    assert portal.closed_attempts(job_id)[0].outcome is Outcome.CANCELLED
