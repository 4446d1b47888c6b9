"""A job that has waited goes through Galaxy's rules and limits again."""

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.states import State
from tests.galaxy_runner.attempts.harness import HOUR, QUICK_DISPATCH, accounted_cpu_seconds, wait_for
from tests.galaxy_runner.portal.client import page_data


def test_a_job_that_has_waited_runs_and_pays_once(portal, gate):
    member = portal.member(hours=3)
    first = member.take_hours(2, gate("go"))
    second = member.run_and_wait("work", {"seconds": 2}, time=2)
    gate("go").touch()
    assert [member.client.wait(job_id) for job_id in (first, second)] == ["ok", "ok"]
    assert member.client.message(second) == ""
    (earlier,), (later,) = portal.closed_attempts(first), portal.closed_attempts(second)
    assert later.cost == accounted_cpu_seconds(portal.slurm, later.external_id) >= 2
    assert (member.balance().amount, member.balance().reserved) == (3 * HOUR - earlier.cost - later.cost, 0)


def test_tpvs_limit_holds_for_jobs_that_have_waited_and_those_that_it_defers_hold_nothing(
    portal, gate, edit_config
):
    edit_config(dispatch=QUICK_DISPATCH | {"deferred_hold_seconds": 3})
    member = portal.member(hours=11)
    member.take_hours(11, gate("hours"))
    job_ids = [member.run_and_wait("work_two_at_a_time", {"gate": str(gate("go"))}, time=2) for _ in range(5)]
    gate("hours").touch()

    def outcomes():
        return [portal.attempts(job_id)[-1].outcome for job_id in job_ids]

    try:
        wait_for(lambda: outcomes().count(Outcome.HANDED_BACK) == 3, "three holds to be given back")
        wait_for(lambda: member.balance().reserved == 4 * HOUR, "only two jobs to hold hours")
        wait_for(lambda: [*map(member.client.state, job_ids)].count("running") == 2, "two jobs to run")
        assert sorted(map(member.client.state, job_ids)) == ["new"] * 3 + ["running"] * 2
    finally:
        gate("go").touch()
    assert {member.client.wait(job_id) for job_id in job_ids} == {"ok"}
    for job_id in job_ids:
        assert [each.state for each in portal.closed_attempts(job_id)].count(State.SETTLED) == 1
    assert [job["status"] for job in page_data(member.client)["jobs"]] == ["completed"] * 6


def test_a_job_that_is_mapped_anew_after_its_wait_keeps_its_turn_and_is_no_retry(portal, gate):
    member = portal.member(hours=3)
    member.take_hours(2, gate("go"))
    job_ids = [member.run_and_wait("resources_mapped_anew", time=2) for _ in range(2)]
    gate("go").touch()
    assert [member.client.wait(job_id) for job_id in job_ids] == ["ok", "ok"]
    (given_up, first), (_, second) = map(portal.closed_attempts, job_ids)
    assert given_up.resources.memory_mb < first.resources.memory_mb
    assert first.admitted_at < second.admitted_at
    granted = member.client.granted(job_ids[0])
    assert (granted["memory_mb_per_node"], granted["cpus"]) == (str(first.resources.memory_mb), "1")


def test_a_resubmitted_job_that_has_waited_keeps_its_second_destination(portal, gate):
    member = portal.member(hours=10)
    member.take_hours(10, gate("go"))
    job_id = member.run("work_free_at_first", {"seconds": 1, "memory_mb": 400})
    wait_for(lambda: "Waiting" in member.client.message(job_id), "the resubmission to wait")
    gate("go").touch()
    assert member.client.wait(job_id) == "ok"
    assert [each.resources.memory_mb for each in portal.closed_attempts(job_id)] == [200, 2048]
    assert portal.sql("SELECT destination_id FROM job WHERE id = :id", id=portal.number_of(job_id)) == [
        ("roomy",)
    ]


def test_a_job_that_reconcile_handed_back_under_a_live_handler_runs_once(portal, gate):
    member = portal.member(hours=3)
    member.take_hours(2, gate("go"))
    job_id = member.run_and_wait(time=2)
    portal.galaxy_database.hand_back([portal.number_of(job_id)])
    assert member.client.wait(job_id, "waiting") == "waiting"
    gate("go").touch()
    assert member.client.wait(job_id) == "ok"
    (attempt,) = portal.closed_attempts(job_id)
    assert len(portal.slurm_job_names(attempt)) == 1


def test_a_job_that_the_cache_serves_needs_no_hours(portal):
    member = portal.member(hours=3)
    client = member.client
    source = client.dataset(member.finished("work", time=1))
    inputs = {"input": {"src": "hda", "id": source["id"]}, "__job_resource|__job_resource__select": "yes"}
    inputs |= {"__job_resource|project": member.project, "__job_resource|time": 2}
    request = {"tool_id": "copy", "history_id": client.history_id, "inputs": inputs, "use_cached_job": True}

    def run(**other_inputs):
        job_id = client.post("/api/tools", request | {"inputs": inputs | other_inputs})["jobs"][0]["id"]
        return job_id, client.wait(job_id)

    original, _ = run()
    portal.closed_attempts(original)
    member.withdraw(hours=2)
    # Galaxy's first search goes by the inputs' names too.
    client.request("PUT", f"/api/histories/{client.history_id}/contents/{source['id']}", {"name": "Renamed"})
    served, state = run()
    assert (state, client.output(served), portal.attempts(served)) == ("ok", "done\n", [])
    unserved, state = run(seconds=1)
    assert (state, portal.closed_attempts(unserved)[0].outcome) == ("error", Outcome.UNFUNDED)
