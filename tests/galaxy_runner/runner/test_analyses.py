"""The cost of workflow runs and histories, in the shared Galaxy."""

import json
import secrets

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from galaxy_bursar.cli import app
from galaxy_bursar.sandbox.client import GalaxyRefused
from galaxy_runner.attempts.states import CLOSED_STATES
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.policy.wording import counted
from galaxy_runner.portal.analyses import ROWS_PER_PAGE
from galaxy_runner.portal.estimate import FEWEST_OTHER_USERS
from tests.galaxy_runner.attempts.harness import TESTER, wait_for
from tests.galaxy_runner.attempts.planting import overwrite
from tests.galaxy_runner.portal.browser import PHONE, Tab, chromium
from tests.galaxy_runner.portal.client import page_data, save_preferences
from tests.galaxy_runner.runner.portal import make_list

NAME = "Reads <b>&amp; more"
LIST = {"texts": {"type": "collection", "collection_type": "list"}}


def tool_step(tool="copy", **connections):
    state = {"__job_resource": {"__job_resource__select": "no"}, "seconds": 1}
    if tool == "work":
        state |= {"memory_mb": 0, "exit_code": 0}
    return {"tool_id": tool, "tool_version": "1.0", "state": state, "in": connections}


def workflow(name, **steps):
    outputs = {"copies": {"outputSource": f"{next(iter(steps))}/{'output' if name == 'Inner' else 'copies'}"}}
    return {"class": "GalaxyWorkflow", "name": name, "inputs": LIST, "outputs": outputs, "steps": steps}


def nested(inner):
    return {"run": inner, "in": {"texts": "texts"}}


# Two steps share each tool, so only Galaxy's links tell their jobs apart.
NESTED = workflow(
    NAME,
    prepare=nested(workflow("Middle", deeper=nested(workflow("Inner", trim=tool_step(input="texts"))))),
    align=tool_step(input="prepare/copies"),
    polish=tool_step(input="align/output"),
    index=tool_step("work"),
    report=tool_step("work"),
)


class Analyst:
    """A user whose default project pays, with a history of their own."""

    def __init__(self, portal):
        self.portal, self.member = portal, portal.member(password=secrets.token_urlsafe(9))
        self.client = self.member.client
        save_preferences(self.client, {"bursar|default_project": self.member.project})
        self.client.history_id = self.client.new_history(NAME)

    def store(self, content):
        return self.client.post("/api/workflows", {"workflow": content})["id"]

    def start(self, workflow_id, **request):
        request = {"history_id": self.client.history_id, **request}
        return self.client.post(f"/api/workflows/{workflow_id}/invocations", request)["id"]

    def finish(self, run, jobs=1):
        def is_over():
            statuses = {each["id"]: each["status"] for each in page_data(self.client, view="runs")["runs"]}
            closed = sum(each.state in CLOSED_STATES for each in self.attempts(run))
            return closed == jobs and statuses.get(run) in ("completed", "failed")

        wait_for(is_over, "the run's end")
        return run

    def estimate(self, workflow_id):
        return page_data(self.client, view="workflow", workflow_id=workflow_id)["estimate"]

    def attempts(self, run):
        return self.portal.site.store.find(attempts.c.invocation_encoded_id == run)

    def charged(self, found):
        return sum(self.portal.site.bank.booking(each.key).cost for each in found)

    def usage(self, *options):
        galaxy = self.portal.galaxy
        where = ["--config", str(galaxy.bursar_config), "--galaxy-database", galaxy.database_url]
        result = CliRunner().invoke(app, ["usage", "--json", *where, *options], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)


@pytest.fixture(scope="module")
def analyst(shared_galaxy):
    """Has run the nested workflow on a list of two, and one job by hand in the same history."""
    analyst = Analyst(shared_galaxy)
    inputs = {"0": {"src": "hdca", "id": make_list(analyst.client, "one", "two")}}
    analyst.workflow = analyst.store(NESTED)
    analyst.by_hand = analyst.member.run("work", {"seconds": 1})
    analyst.run = analyst.finish(analyst.start(analyst.workflow, inputs=inputs), jobs=8)
    shared_galaxy.closed_attempts(analyst.by_hand)
    return analyst


def test_a_run_has_its_mapped_steps_and_those_of_its_subworkflows(analyst):
    found = analyst.usage("--invocation", analyst.run)
    assert sorted(
        (row["name"], row["tool"], row["step"].count("."), row["jobs"]) for row in found["usage"]
    ) == [
        ("align", "copy", 0, 2),
        ("index", "work", 0, 1),
        ("polish", "copy", 0, 2),
        ("report", "work", 0, 1),
        ("trim", "copy", 2, 2),
    ]
    assert found["used"] == analyst.charged(analyst.attempts(analyst.run)) >= 8
    assert analyst.usage("--invocation", str(analyst.portal.number_of(analyst.run))) == found
    steps = analyst.client.get(f"/api/invocations/{analyst.run}")["steps"]
    numbers = {step["workflow_step_label"]: str(step["order_index"] + 1) for step in steps}
    numbers["trim"] = f"{numbers['prepare']}.2.2"
    assert all(row["step"] == numbers[row["name"]] for row in found["usage"])


def test_a_history_has_its_runs_and_its_other_jobs(analyst):
    by_hand = analyst.charged(analyst.portal.attempts(analyst.by_hand))
    of_run = analyst.charged(analyst.attempts(analyst.run))
    rows = analyst.usage("--history", analyst.client.history_id)["usage"]
    assert [(row["invocation"], row["workflow"], row["name"], row["used"]) for row in rows] == [
        (analyst.run, analyst.workflow, NAME, of_run),
        (None, None, None, by_hand),
    ]
    [row] = analyst.usage("--by", "history", "-u", analyst.member.email)["usage"]
    assert (row["history"], row["name"], row["used"]) == (analyst.client.history_id, NAME, of_run + by_hand)


def test_the_books_keep_no_names(analyst):
    stored = repr(analyst.attempts(analyst.run))
    assert analyst.run in stored
    assert not any(name in stored for name in ("Reads", "Inner", "polish"))


def test_a_job_that_galaxy_has_not_linked_to_its_step_still_counts_in_its_run(portal):
    user = Analyst(portal)
    steps = {"first": tool_step("work"), "second": tool_step("work"), "third": tool_step("resources")}
    workflow_id = user.store({"class": "GalaxyWorkflow", "name": "Unlinked", "steps": steps})
    history = portal.number_of(user.client.history_id)
    portal.sql(f"""
        CREATE FUNCTION unlink() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.job_id IN (SELECT id FROM job WHERE history_id = {history}) THEN NEW.job_id = NULL; END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER unlink BEFORE INSERT OR UPDATE ON workflow_invocation_step
            FOR EACH ROW EXECUTE FUNCTION unlink()""")
    try:
        run = user.finish(user.start(workflow_id), jobs=3)
    finally:
        portal.sql("DROP FUNCTION unlink CASCADE")
    assert sorted((each.tool, each.step) for each in user.attempts(run)) == [
        ("resources", "3"),
        *[("work", "?")] * 2,
    ]


def test_the_page_has_the_commands_figures_for_a_keyboard_and_a_phone(analyst):
    member, url = analyst.member, analyst.portal.galaxy.url
    of_run, [of_history] = (
        analyst.usage("--invocation", analyst.run),
        analyst.usage("--by", "history", "-u", member.email)["usage"],
    )
    with chromium() as browser:
        tab = Tab(browser, url)
        tab.log_in(member.email, member.password, then=f"/workflows/run?id={analyst.workflow}")
        tab.open_hours()
        planned = tab.hours.locator(".hours-workflow")
        expect(planned).to_contain_text(f"Before you run “{NAME}”")
        expect(planned).to_contain_text("for a collection of 2 items")
        run = tab.hours.locator(f'[data-run="{analyst.run}"]')
        expect(run.locator("summary")).to_contain_text(f"{NAME} completed")
        expect(run.locator("summary .hours-cost small")).to_have_text(counted(of_run["used"], "credit"))
        run.locator("summary").press("Enter")
        steps = run.get_by_role("list", name="Steps")
        expect(steps.locator(".hours-cost small")).to_have_text(
            [counted(row["used"], "credit") for row in of_run["usage"]]
        )
        expect(steps).to_contain_text("Copy, in prepare / deeper · 2 jobs")
        expect(run).to_contain_text("your one whole run")
        history = tab.hours.locator(f'[data-history="{analyst.client.history_id}"]')
        expect(history.locator(".hours-cost small")).to_have_text(counted(of_history["used"], "credit"))
        tab.page.keyboard.press("Tab")
        tab.page.keyboard.press("Enter")
        tab.page.wait_for_url(f"**/workflows/invocations/{analyst.run}")
        expect(tab.page.locator("#center").get_by_text(NAME).first).to_be_visible()

        phone = Tab(browser, url, PHONE | {"storage_state": tab.page.context.storage_state()})
        tab.page.close()
        phone.page.goto("/#compute-hours")
        phone.hours.locator("summary").tap()
        expect(phone.hours.locator("[data-step]")).to_have_count(5)
        assert phone.hours.evaluate("page => page.scrollWidth") == PHONE["viewport"]["width"]
        phone.hours.get_by_role("link", name=NAME).tap()
        phone.page.wait_for_url(f"**/histories/view?id={analyst.client.history_id}")


def test_nobody_else_sees_a_run_or_a_history_not_even_a_manager_or_an_administrator(analyst):
    [run] = page_data(analyst.client, view="runs")["runs"]
    manager = analyst.member.colleague(manager=True).client
    for client in (manager, analyst.portal.galaxy.admin()):
        shown = [page_data(client, view=view, at=run["at"]) for view in ("runs", "steps", "histories")]
        assert shown[1] == {"steps": []}
        assert not any(private in str(shown) for private in (NAME, repr(run["at"])))
    with pytest.raises(GalaxyRefused, match="403"):
        page_data(manager, view="workflow", workflow_id=analyst.workflow)
    for bad in (
        {"view": "steps"},
        {"view": "runs", "before": "nan"},
        {"view": "workflow", "workflow_id": "x"},
    ):
        with pytest.raises(GalaxyRefused, match="400"):
            page_data(analyst.client, **bad)


def test_an_id_from_an_earlier_galaxy_gets_no_name_and_no_link(analyst):
    site, before = analyst.portal.site, analyst.attempts(analyst.run)
    moved = [overwrite(site, each, invocation_created_at=1.0, history_created_at=1.0) for each in before]
    try:
        [run] = page_data(analyst.client, view="runs")["runs"]
        assert (run["id"], run["name"], run["cost"]["credits"]) == (None, None, analyst.charged(before))
        histories = page_data(analyst.client, view="histories")["histories"]
        assert {each["name"] for each in histories} == {NAME, None}
        assert analyst.usage("--invocation", analyst.run)["usage"][0]["name"] is None
        assert analyst.estimate(analyst.workflow) is None
    finally:
        for each, old in zip(moved, before, strict=True):
            times = {name: getattr(old, name) for name in ("invocation_created_at", "history_created_at")}
            overwrite(site, each, **times)


def test_only_whole_runs_tell_what_the_next_will_cost(portal):
    user = Analyst(portal)
    workflow_id = user.store({"class": "GalaxyWorkflow", "name": "Short", "steps": [tool_step("work")]})
    assert user.estimate(workflow_id) is None
    failed = user.start(workflow_id, parameters={"0": {"exit_code": 1}})
    runs = [user.start(workflow_id) for _ in range(ROWS_PER_PAGE)]
    for run in reversed(runs):
        user.finish(run)
    wait_for(lambda: any(each.state in CLOSED_STATES for each in user.attempts(failed)), "the failed run")
    newest = page_data(user.client, view="runs")
    older = page_data(user.client, view="runs", before=newest["runs"][-1]["at"])
    assert [each["id"] for each in newest["runs"] + older["runs"]] == [*reversed(runs), failed]
    assert (newest["has_older"], older["has_older"]) == (True, False)

    [refunded], [observed] = user.attempts(runs[0]), user.attempts(runs[1])
    portal.site.books.admin.bookings.refund(refunded.key, None, TESTER)
    overwrite(portal.site, observed, billing="observed")
    costs = sorted(user.charged(user.attempts(run)) for run in runs[2:])
    estimate = user.estimate(workflow_id)
    assert [estimate[name]["credits"] for name in ("least", "typical", "most")] == costs
    assert (estimate["runs"], estimate["is_own"], estimate["is_of_this_version"]) == (3, True, True)

    # As release 0.1.0 would have left a job that ran while the newest run did.
    [earlier] = user.attempts(failed)
    overwrite(
        portal.site, earlier, history_id=None, created_at=user.attempts(runs[-1])[0].invocation_created_at
    )
    assert (user.estimate(workflow_id) or {"runs": 0})["runs"] < 3


def test_a_shared_workflows_cost_is_told_only_once_enough_users_have_run_it(portal):
    newcomer, author, *others = users = [Analyst(portal) for _ in range(FEWEST_OTHER_USERS + 1)]
    workflow_id = author.store({"class": "GalaxyWorkflow", "name": "Shared", "steps": [tool_step("work")]})
    author.client.request("PUT", f"/api/workflows/{workflow_id}/publish")
    for user, run in [(user, user.start(workflow_id)) for user in (others[0], *others)]:
        user.finish(run)
    assert newcomer.estimate(workflow_id) is None
    author.finish(author.start(workflow_id))
    found = page_data(newcomer.client, view="workflow", workflow_id=workflow_id)
    assert (found["estimate"]["runs"], found["estimate"]["is_own"]) == (len(users) - 1, False)
    assert "5 other users" in found["message"]
