"""The cost of workflow runs and histories, in the shared Galaxy."""

import json
import secrets

import pytest
from typer.testing import CliRunner

from galaxy_bursar.cli import app
from galaxy_runner.attempts.states import CLOSED_STATES
from galaxy_runner.attempts.tables import attempts
from tests.galaxy_runner.attempts.harness import wait_for
from tests.galaxy_runner.portal.client import save_preferences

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
    """Has run the workflow on a list of two, and one job by hand in the same history."""

    def __init__(self, portal):
        self.portal, self.member = portal, portal.member(password=secrets.token_urlsafe(9))
        self.client = client = self.member.client
        save_preferences(client, {"bursar|default_project": self.member.project})
        client.history_id = client.new_history(NAME)
        self.texts = client.upload_collection(["one", "two"])
        self.workflow = client.post("/api/workflows", {"workflow": NESTED})["id"]
        self.by_hand = self.member.run("work", {"seconds": 1})
        self.run = self.invoke()
        portal.closed_attempts(self.by_hand)

    def invoke(self):
        request = {"inputs": {"0": {"src": "hdca", "id": self.texts}}, "history_id": self.client.history_id}
        run = self.client.post(f"/api/workflows/{self.workflow}/invocations", request)["id"]
        wait_for(lambda: sum(each.state in CLOSED_STATES for each in self.attempts(run)) == 8, "its end")
        return run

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
    return Analyst(shared_galaxy)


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
