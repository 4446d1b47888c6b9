"""From Galaxy's form and destinations to what Slurm grants, or to a refusal on the job."""

import os

import pytest

from galaxy_bursar.sandbox import host
from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.states import State
from galaxy_runner.config_file import mark_as_saved
from tests.galaxy_runner.attempts.harness import HOUR, accounted_cpu_seconds, fund
from tests.services.waiting import wait_until


def granted(member, job_id, *names):
    assert member.client.wait(job_id) == "ok", member.client.message(job_id)
    values = member.client.granted(job_id)
    return [values[name] for name in names]


def refusal(portal, client, job_id):
    assert client.wait(job_id) == "error"
    (attempt,) = portal.closed_attempts(job_id)
    assert (attempt.state, attempt.submissions, portal.slurm_job_names(attempt)) == (State.RELEASED, 0, [])
    assert client.message(job_id) == attempt.message, "the user reads all of it"
    return attempt.message


def test_the_form_sizes_the_job_and_the_project_pays_what_sacct_counts(portal, member):
    job_id = member.run(inputs={"seconds": 2}, ntasks_per_node=3, memory=8, time=48)
    values = granted(member, job_id, "cpus", "galaxy_slots", "memory_mb_per_node", "time_limit", "partition")
    assert values == ["3", "3", "8192", "2-00:00:00", "normal"]
    (attempt,) = portal.closed_attempts(job_id)
    used = accounted_cpu_seconds(portal.slurm, attempt.external_id)
    assert (attempt.price, attempt.cost) == (3 * 48 * HOUR, used)
    assert (member.balance().amount, member.balance().reserved) == (1000 * HOUR - used, 0)
    label = f"g{attempt.galaxy_job_id}_resources"
    assert portal.slurm_job_names(attempt) == [f"{label}::{member.project}::{attempt.key}"]
    [(external_id, params)] = portal.sql(
        "SELECT job_runner_external_id, destination_params FROM job WHERE id = :id", id=attempt.galaxy_job_id
    )
    assert external_id == attempt.external_id
    assert b"--time" not in bytes(params), "the rewriting must not outrank a resubmission's"


def test_memory_alone_chooses_hugemem(member):
    assert granted(member, member.run(memory=200), "partition", "memory_mb_per_node") == ["hugemem", "204800"]


def test_without_the_form_the_default_project_pays(portal, member):
    fund(portal.site.books, "gx_default", 30, [member.email])
    job_id = member.client.run_tool("resources")
    assert granted(member, job_id, "time_limit") == ["1-00:00:00"]
    assert portal.closed_attempts(job_id)[0].project == "gx_default"


def test_refusals_reach_the_user_and_nothing_reaches_slurm(portal, member):
    stranger, pauper = portal.member(), portal.member(hours=0)
    # An invocation's values pass no form.
    unchecked = [{"memory": "1024"}, {"memory": "-1"}, {"memory": "abc"}, {"project": "a --qos=high"}]
    too_large, negative, text, injected = (
        member.client.run_workflow("resources", resource_params={"project": member.project} | values)
        for values in unchecked
    )
    cases = [
        (member, too_large, "900"),
        (member, negative, "-1"),
        (member, text, "'Memory per node (GB)' of the workflow invocation is 'abc'"),
        (member, injected, "a --qos=high"),
        (member, member.run(memory=200, ntasks_per_node=6), "5 CPUs"),
        (member, member.run(project=stranger.project), "not a member"),
        (pauper, pauper.run(time=2), "2 hours short"),
    ]
    for user, job_id, expected in cases:
        assert expected in refusal(portal, user.client, job_id)


def test_an_anonymous_user_is_refused_until_the_site_names_a_project(portal, edit_config):
    visitor = portal.galaxy.anonymous()
    assert "log in" in refusal(portal, visitor, visitor.run_tool("resources")).lower()
    fund(portal.site.books, "guests", 30, [])
    edit_config(defaults={"time": "1h", "project": "gx_default", "anonymous_project": "guests"})
    job_id = visitor.run_tool("resources")
    assert visitor.wait(job_id) == "ok"
    assert portal.closed_attempts(job_id)[0].project == "guests"


def test_an_imported_steps_project_is_refused_by_name(portal, member):
    job_id = member.client.run_workflow(
        "resources", step_resources={"project": "foreign"}, resource_params={"project": member.project}
    )
    assert "'foreign'" in refusal(portal, member.client, job_id)
    assert member.balance().available == 1000 * HOUR


def test_an_invocations_values_reach_nested_steps(portal, member):
    def workflow(*steps):
        return {"class": "GalaxyWorkflow", "steps": list(steps)}

    def step_with(**form):
        return {"tool_id": "resources", "state": {"seconds": 0, "__job_resource": form}}

    # Galaxy fills in no defaults inside a subworkflow.
    step = step_with(__job_resource__select="no")
    blank = {"nodes": None, "ntasks-per-node": None, "time": None, "project": None}
    sized = step_with(__job_resource__select="yes", memory=3, **blank)
    client = member.client
    steps = [step, {"run": workflow(sized, {"run": workflow(step)})}]
    client.invoke(steps, {"project": member.project, "memory": 2, "time": 1})
    jobs = wait_until(lambda: len(found := client.get("/api/jobs")) == 3 and found, "three jobs")
    assert sorted(granted(member, job["id"], "memory_mb_per_node")[0] for job in jobs) == [
        "2048",
        "2048",
        "3072",
    ]
    assert [portal.closed_attempts(job["id"])[0].project for job in jobs] == [member.project] * 3


def test_the_camel_case_parameter_sizes_the_job(member):
    job_id = member.run("resources_in_camel_case")
    assert granted(member, job_id, "cpus", "time_limit", "memory_mb_per_node") == ["3", "7-00:00:00", "1024"]


def test_a_final_destination_takes_only_the_project_from_the_form(member):
    job_id = member.run("resources_final", ntasks_per_node=8, memory=20)
    assert granted(member, job_id, "cpus", "memory_mb_per_node") == ["2", "500"]


def test_tpvs_sizing_is_final_whatever_the_form_or_an_invocation_asks(portal, member):
    client, asked = member.client, {"project": member.project, "cores": 16}
    role = {"name": "small", "description": "Two cores", "user_ids": [client.get("/api/users/current")["id"]]}
    portal.galaxy.admin().post("/api/roles", role)
    jobs = [
        client.run_workflow("resources_by_role_without_form", resource_params=asked),
        member.run("resources_by_role", ntasks_per_node=16),
    ]
    assert [granted(member, job_id, "cpus") for job_id in jobs] == [["2"], ["2"]]
    assert [portal.closed_attempts(job_id)[0].project for job_id in jobs] == [member.project] * 2


def test_only_fields_that_the_tool_offers_count_and_the_project_always_does(portal, member):
    client, asked = member.client, {"project": member.project, "cores": 16, "memory": 2}
    jobs = [
        client.run_workflow("resources", resource_params=asked),
        client.run_workflow("resources_without_form", resource_params=asked),
        client.run_workflow("resources_without_form", resource_params=asked, step_resources={"cores": 8}),
    ]
    sizes = [granted(member, job_id, "cpus", "memory_mb_per_node") for job_id in jobs]
    assert sizes == [["1", "2048"], ["1", "100"], ["1", "100"]]
    assert [portal.closed_attempts(job_id)[0].project for job_id in jobs] == [member.project] * 3


def test_an_observed_destination_changes_and_debits_nothing(portal, member):
    job_id = member.run("resources_observed", {"seconds": 1}, memory=200, ntasks_per_node=6)
    assert granted(member, job_id, "cpus", "time_limit", "partition") == ["1", "5:00:00", "normal"]
    (attempt,) = portal.closed_attempts(job_id)
    assert "5 CPUs" in attempt.message
    assert member.client.message(job_id) == ""
    assert attempt.cost == accounted_cpu_seconds(portal.slurm, attempt.external_id)
    assert member.balance().available == 1000 * HOUR


@pytest.mark.parametrize(
    ("tool", "reason"),
    [("resources_rejected", "Invalid feature specification"), ("resources_too_wide", "QOSMaxCpuPerJobLimit")],
)
def test_the_user_sees_why_slurm_rejected_the_job(portal, member, tool, reason):
    job_id = member.run(tool)
    assert member.client.wait(job_id) == "error"
    assert reason in member.client.message(job_id)
    assert portal.closed_attempts(job_id)[0].outcome is Outcome.REJECTED
    assert member.balance().available == 1000 * HOUR


def test_jobs_on_another_cluster_wait_at_its_submit_limit(portal, member, gate):
    def one_was_turned_away():
        attempts = [attempt for job_id in job_ids for attempt in portal.attempts(job_id)]
        return any(
            each.submissions > 1 or (each.submissions and each.state is State.HELD) for each in attempts
        )

    job_ids = [member.run("resources_elsewhere", {"gate": str(gate("go"))}) for _ in range(3)]
    try:
        wait_until(one_was_turned_away, "the third job to meet the limit")
    finally:
        gate("go").touch()
    assert [granted(member, job_id, "cluster") for job_id in job_ids] == [["limited"]] * 3
    attempts = [portal.closed_attempts(job_id)[0] for job_id in job_ids]
    assert max(attempt.submissions for attempt in attempts) > 1
    for attempt in attempts:
        assert attempt.external_id.endswith(".limited")
        assert attempt.cost == accounted_cpu_seconds(portal.slurm, attempt.external_id)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as a second user")
def test_submission_as_the_real_user(portal, member):
    finished, cancelled = (member.run("resources_as_real_user", {"seconds": each}) for each in (1, 3000))
    assert granted(member, finished, "user") == [host.unprivileged_user()]
    portal.slurm_id_once_running(member, cancelled)
    member.client.cancel(cancelled)
    for job_id in (finished, cancelled):
        (attempt,) = portal.closed_attempts(job_id)
        assert attempt.cost == accounted_cpu_seconds(portal.slurm, attempt.external_id)
    state = portal.slurm.run("sacct", "-anPX", "-j", attempt.external_id, "-o", "State").stdout.strip()
    assert state == f"CANCELLED by {attempt.unix_uid}" != "CANCELLED by 0"


def test_an_edit_takes_effect_at_once_and_a_broken_one_is_passed_over(portal, member, edit_config):
    edit_config(limits={"max_time": "3h"}, defaults={"time": "2h", "project": "gx_default"}, rates={"cpu": 5})
    assert "3 hours" in refusal(portal, member.client, member.run(time=4))
    portal.galaxy.bursar_config.write_text("defaults: {time: 2h}\npartitons: []\n")
    mark_as_saved(portal.galaxy.bursar_config)
    job_id = member.run()
    assert granted(member, job_id, "time_limit") == ["2:00:00"]
    assert portal.closed_attempts(job_id)[0].most_price == 5 * 2 * HOUR
    assert "partitons" in portal.galaxy.log()
