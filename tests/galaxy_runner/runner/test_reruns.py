"""Who pays for a job that names no project: in a history that has one, and when work is run again."""

import secrets
from dataclasses import dataclass

import pytest
from playwright.sync_api import expect

from galaxy_bursar.sandbox.client import GalaxyClient, GalaxyRefused
from tests.galaxy_runner.attempts.harness import TESTER, fund, wait_for
from tests.galaxy_runner.portal.browser import PHONE, Tab, chromium
from tests.galaxy_runner.portal.client import choose_for_history, drop_down, page_data, save_preferences
from tests.galaxy_runner.runner.portal import RealPortal, make_list

SWITCHED_OFF = {"__job_resource": {"__job_resource__select": "no"}, "seconds": 0}
COPIES_A_LIST = {
    "class": "GalaxyWorkflow",
    "name": "Copies",
    "inputs": {"texts": {"type": "collection", "collection_type": "list"}},
    "steps": {
        "copy": {"tool_id": "copy", "tool_version": "1.0", "state": SWITCHED_OFF, "in": {"input": "texts"}}
    },
}


@dataclass
class Researcher:
    """A member of two projects, of which `usual` is their default."""

    portal: RealPortal
    client: GalaxyClient
    email: str
    password: str
    usual: str
    lab: str

    def tab(self, browser):
        tab = Tab(browser, self.portal.galaxy.url)
        tab.log_in(self.email, self.password)
        tab.switch_history(self.client.history_id)
        return tab

    def new_job(self, action):
        """The one job that an action makes, once it has run."""
        known = {job["id"] for job in self.client.get("/api/jobs")}
        action()
        [job_id] = wait_for(lambda: {job["id"] for job in self.client.get("/api/jobs")} - known, "a new job")
        assert self.client.wait(job_id) == "ok", self.client.message(job_id)
        return job_id

    def payer(self, job_id):
        return self.portal.closed_attempts(job_id)[-1].project

    def invoke(self, workflow_id, collection_id, **more):
        request = {
            "inputs": {"0": {"src": "hdca", "id": collection_id}},
            "history_id": self.client.history_id,
        }
        request = {name: value for name, value in (request | more).items() if value is not None}
        return self.new_job(lambda: self.client.post(f"/api/workflows/{workflow_id}/invocations", request))

    def store(self, workflow):
        return self.client.post("/api/workflows", {"workflow": workflow})["id"]


def new_researcher(portal):
    name, password = secrets.token_hex(4), secrets.token_urlsafe(9)
    email, usual, lab = f"{name}@example.org", f"usual-{name}", f"lab-{name}"
    client = portal.galaxy.user(email, password)
    for project in (usual, lab):
        fund(portal.site.books, project, 1000, [email])
    save_preferences(client, {"bursar|default_project": usual})
    assert client.history_id
    return Researcher(portal, client, email, password, usual, lab)


@pytest.fixture
def user(portal):
    return new_researcher(portal)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_rerunning_a_workflow_or_one_of_its_jobs_keeps_the_inputs_and_the_project_named(user, browser):
    client, workflow_id = user.client, user.store(COPIES_A_LIST)
    right = make_list(client, "right")
    first = user.invoke(workflow_id, right, resource_params={"project": user.lab})
    [invocation] = client.get("/api/invocations")
    newest = make_list(client, "wrong")

    with user.tab(browser) as tab:
        rerun = user.new_job(lambda: tab.rerun_workflow(invocation["id"]))
        assert (client.output(rerun).strip(), user.payer(rerun)) == ("right", user.lab)
        for job_id in (first, rerun):
            again = user.new_job(lambda job_id=job_id: tab.run_job_again(job_id))
            assert (client.output(again).strip(), user.payer(again)) == ("right", user.lab)

    assert user.payer(user.invoke(workflow_id, newest)) == user.usual, "other data make it no rerun"
    choose_for_history(client, "")
    assert user.payer(user.invoke(workflow_id, right)) == user.usual, "a later choice has the last word"


def test_a_nested_step_without_data_is_run_again_only_with_the_same_parameters(user):
    client, step = user.client, {"tool_id": "resources", "state": SWITCHED_OFF}
    choose_for_history(client, user.usual)
    nested = [{"run": {"class": "GalaxyWorkflow", "steps": [step]}}]
    first = user.new_job(lambda: client.invoke(nested, {"project": user.lab}))
    assert user.payer(first) == user.lab
    jobs = [client.run_tool("resources", {"seconds": seconds}) for seconds in (0, 1)]
    jobs.append(client.run_tool("resources", {"seconds": 0}, {"project": user.usual}))
    assert [user.payer(job_id) for job_id in jobs] == [user.lab, user.usual, user.usual]
    user.portal.sql("UPDATE job SET imported = true WHERE id = :id", id=user.portal.number_of(first))
    assert user.payer(client.run_tool("resources", {"seconds": 0})) == user.usual


def test_a_historys_project_is_chosen_on_the_page_and_pays_ahead_of_the_default(user, browser):
    client, name = user.client, "<b>Reads</b> of " + "x" * 60
    client.request("PUT", f"/api/histories/{client.history_id}", {"name": name})
    name = client.get(f"/api/histories/{client.history_id}")["name"]
    workflow_id, texts = user.store(COPIES_A_LIST), make_list(client, "text")

    with user.tab(browser) as tab:
        tab.open_hours()
        expect(tab.hours.locator(".hours-history h2")).to_contain_text(name)
        tab.hours.get_by_label("Project of this history").select_option(user.lab)
        expect(tab.hours.locator(".hours-messages")).to_contain_text(f"From now on, {user.lab} pays")
        expect(tab.card(user.usual)).to_contain_text("default")

        # Galaxy's own form saves all preferences anew.
        tab.page.goto("/user/information")
        tab.page.locator("#submit").click()
        # It then loads another page by itself, which would cut off the next one that is asked for.
        tab.page.wait_for_url("**/user?*status=success*")
        step = user.new_job(lambda: tab.run_workflow(workflow_id))
        assert user.payer(step) == user.lab

        with Tab(browser, tab.url, PHONE | {"storage_state": tab.page.context.storage_state()}) as phone:
            phone.page.goto("/#compute-hours")
            expect(phone.hours.get_by_label("Project of this history")).to_have_value(user.lab)
            assert phone.hours.evaluate("page => page.scrollWidth") == PHONE["viewport"]["width"]

    marked = [label.partition(":")[0] for label in drop_down(client) if "(default" in label]
    assert marked == [f"{user.lab} (default in this history)"]
    assert user.payer(client.run_tool("resources", resources={"project": user.usual})) == user.usual
    sent_away = user.invoke(workflow_id, texts, history_id=None, new_history_name="Results")
    assert client.job(sent_away)["history_id"] != client.history_id
    assert user.payer(sent_away) == user.lab
    client.history_id = client.new_history()
    assert user.payer(client.run_tool("resources")) == user.usual


def test_a_historys_project_is_neither_shown_to_others_nor_copied(portal, user):
    client, colleague = user.client, new_researcher(portal)
    books = portal.site.books
    books.admin.projects.add_members(user.lab, [books.people.find(colleague.email).id], TESTER)
    choose_for_history(client, user.lab)
    client.request("PUT", f"/api/histories/{client.history_id}/publish")
    assert user.lab not in str(colleague.client.get(f"/api/histories/{client.history_id}"))
    with pytest.raises(GalaxyRefused, match="403"):
        page_data(colleague.client, view="choice", history_id=client.history_id, project=user.lab)
    with pytest.raises(GalaxyRefused, match="not one of your projects"):
        choose_for_history(client, colleague.lab)
    colleague.client.history_id = colleague.client.post("/api/histories", {"history_id": client.history_id})[
        "id"
    ]
    assert colleague.payer(colleague.client.run_tool("resources")) == colleague.usual


def test_no_other_project_pays_in_a_history_whose_project_the_user_has_left(portal, user, browser):
    client, books = user.client, portal.site.books
    choose_for_history(client, user.lab)
    books.admin.projects.remove_members(user.lab, [books.people.find(user.email).id], TESTER)
    job_id = client.run_tool("resources")
    assert client.wait(job_id) == "error"
    assert f"'{user.lab}'" in wait_for(lambda: client.message(job_id), "the refusal")
    with user.tab(browser) as tab:
        tab.open_hours()
        expect(tab.hours.locator(".hours-history")).to_contain_text("these jobs are refused")
        tab.hours.get_by_label("Project of this history").select_option("")
        expect(tab.hours.locator(".hours-messages")).to_contain_text("your default project pays")
    assert user.payer(client.run_tool("resources")) == user.usual


@pytest.mark.parametrize("text", ["{", "[1]", '{"ID": 5}'])
def test_a_mangled_preference_counts_as_no_choice(user, text):
    save_preferences(user.client, {"bursar|history_projects": text.replace("ID", user.client.history_id)})
    assert any(label.startswith(f"{user.usual} (default):") for label in drop_down(user.client))


def test_fractions_of_a_gigabyte_and_an_hour_count_as_typed(user, browser):
    with user.tab(browser) as tab:
        tab.page.goto("/?tool_id=resources")
        tab.specify_resources()
        tab.type("__job_resource|memory", "1.5")
        tab.type("__job_resource|time", "0.5")
        granted = user.client.granted(user.new_job(tab.run_tool))
    assert (granted["memory_mb_per_node"], granted["time_limit"]) == ("1536", "30:00")
