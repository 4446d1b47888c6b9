"""Jobs that are given up in ways of which Galaxy tells no runner."""

import secrets

import pytest

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.states import State
from tests.galaxy_runner.attempts.harness import HOUR, accounted_cpu_seconds, wait_for
from tests.galaxy_runner.portal.browser import Tab, chromium
from tests.galaxy_runner.runner.portal import make_list


def assert_withdrawn(portal, member, job_id):
    (attempt,) = portal.closed_attempts(job_id)
    assert (attempt.outcome, attempt.submissions, attempt.cost) == (Outcome.WITHDRAWN, 0, 0)
    assert member.client.state(job_id) in ("deleting", "deleted")


def delete_in_bulk(client, job_id):
    items = [{"id": client.dataset(job_id)["id"], "history_content_type": "dataset"}]
    path = f"/api/histories/{client.history_id}/contents/bulk"
    client.request("PUT", path, {"operation": "delete", "items": items})


@pytest.fixture
def short_member(portal, gate):
    """Has 1 hour free until the test's end, and works in another history than the job that holds the rest."""
    member = portal.member(hours=3, password=secrets.token_urlsafe(9))
    member.take_hours(2, gate("go"))
    member.client.history_id = member.client.new_history("Doomed")
    yield member
    gate("go").touch()


def test_waiting_jobs_go_with_a_selection_a_collection_or_a_history_in_chromium(portal, short_member):
    member, client = short_member, short_member.client
    texts = make_list(client, "one", "two")
    mapped = client.map_over("copy", texts, resources={"project": member.project, "time": 2})
    selected, last = member.run_and_wait(time=2), member.run_and_wait("work", time=2)
    with chromium() as browser:
        tab = Tab(browser, portal.galaxy.url)
        tab.log_in(member.email, member.password)
        page = tab.page
        page.request.get(f"/history/set_as_current?id={client.history_id}")
        page.reload()
        panel = page.locator("#current-history-panel")

        panel.locator(".content-item", has_text="Copy on").locator(".delete-btn").click()
        panel.get_by_text("Collection and elements").locator("visible=true").click()
        for job_id in mapped:
            assert_withdrawn(portal, member, job_id)
        assert client.state(selected) == "waiting"

        panel.locator(".show-history-content-selectors-btn").click()
        panel.locator(f'.content-item[data-hid="{client.dataset(selected)["hid"]}"] .selector').click()
        panel.locator('[data-description="selected content menu"]').click()
        panel.locator('[data-description="delete option"]').click()
        page.get_by_role("dialog").get_by_role("button", name="Delete").click()
        assert_withdrawn(portal, member, selected)
        assert client.state(last) == "waiting"

        panel.locator('[data-description="history options"]').click()
        panel.get_by_role("menuitem", name="Delete History").click()
        page.get_by_role("dialog").get_by_role("button", name="Delete").click()
        assert_withdrawn(portal, member, last)
    assert member.balance().reserved == 2 * HOUR


def test_a_job_whose_output_was_moved_to_another_history_runs(portal, short_member, gate):
    client = short_member.client
    moved, deleted = short_member.run_and_wait(time=2), short_member.run_and_wait(time=2)
    copy = {"source": "hda", "content": client.dataset(moved)["id"]}
    client.post(f"/api/histories/{client.new_history()}/contents", copy)
    client.request("DELETE", f"/api/histories/{client.history_id}")
    assert_withdrawn(portal, short_member, deleted)
    gate("go").touch()
    assert client.wait(moved) == "ok"


def test_a_job_goes_with_its_only_collection_and_one_without_outputs_stays(portal, short_member, gate):
    client = short_member.client
    tools = ("work_without_output", "work_into_a_collection", "work_into_a_collection")
    *kept, deleted = (short_member.run_and_wait(tool, time=2) for tool in tools)
    collection_id = client.job(deleted)["output_collections"]["parts"]["id"]
    client.request(
        "DELETE", f"/api/histories/{client.history_id}/contents/dataset_collections/{collection_id}"
    )
    assert_withdrawn(portal, short_member, deleted)
    gate("go").touch()
    assert [client.wait(job_id) for job_id in kept] == ["ok", "ok"]


def test_a_running_job_that_is_deleted_in_bulk_stops_and_pays_for_its_time(portal, member, gate):
    job_id = member.take_hours(1, gate("never"))
    delete_in_bulk(member.client, job_id)
    (attempt,) = portal.closed_attempts(job_id)
    assert attempt.outcome is Outcome.CANCELLED
    assert attempt.cost == accounted_cpu_seconds(portal.slurm, attempt.external_id)


def test_a_job_that_is_deleted_in_bulk_before_its_input_is_ready_is_never_sent(portal, member, gate):
    client = member.client
    source = client.dataset(member.take_hours(1, gate("go")))
    job_id = member.run("copy", {"input": {"src": "hda", "id": source["id"]}})
    delete_in_bulk(client, job_id)
    gate("go").touch()
    assert_withdrawn(portal, member, job_id)


def test_the_outputs_of_a_cancelled_invocation_no_longer_say_that_they_wait(portal, short_member):
    client = short_member.client
    form = {"__job_resource__select": "yes", "project": short_member.project, "time": 2}
    invocation_id = client.invoke([{"tool_id": "resources", "state": {"__job_resource": form}}], {})
    (job,) = wait_for(lambda: client.get("/api/jobs", invocation_id=invocation_id), "the workflow's job")
    assert client.wait(job["id"], "waiting") == "waiting"
    assert "Waiting" in client.message(job["id"])
    client.request("DELETE", f"/api/invocations/{invocation_id}")
    assert_withdrawn(portal, short_member, job["id"])
    assert client.message(job["id"]) == ""


@pytest.mark.parametrize(
    "restore",
    [
        "UPDATE job SET id = -id, state = 'ok' WHERE id = :id",
        "UPDATE job SET create_time = create_time + interval '1 day', handler = 'other' WHERE id = :id",
    ],
    ids=["removed", "id reused"],
)
def test_a_waiting_job_that_a_restore_of_galaxy_lost_is_withdrawn(portal, short_member, restore):
    job_id = short_member.run_and_wait(time=2)
    # As a restore does, without regard to the rows that refer to the job.
    portal.sql(f"SET LOCAL session_replication_role = replica; {restore}", id=portal.number_of(job_id))
    (attempt,) = portal.closed_attempts(job_id)
    assert (attempt.state, attempt.outcome, attempt.submissions) == (State.RELEASED, Outcome.WITHDRAWN, 0)
    # Or `reconcile` would find it parked in later tests.
    portal.sql("UPDATE job SET state = 'deleted' WHERE id = :id", id=portal.number_of(job_id))


def test_another_job_with_a_lost_jobs_id_is_not_deleted_for_its_outputs(portal, short_member):
    job_id = short_member.run_and_wait(time=2)
    number = portal.number_of(job_id)
    portal.sql(
        "UPDATE job SET create_time = create_time + interval '1 day', handler = 'other' WHERE id = :id; "
        "UPDATE history_dataset_association SET deleted = true "
        "WHERE id IN (SELECT dataset_id FROM job_to_output_dataset WHERE job_id = :id)",
        id=number,
    )
    (attempt,) = portal.closed_attempts(job_id)
    state = short_member.client.state(job_id)
    # Or `reconcile` would find it parked in later tests.
    portal.sql("UPDATE job SET state = 'deleted' WHERE id = :id", id=number)
    assert (attempt.outcome, state) == (Outcome.WITHDRAWN, "waiting")
