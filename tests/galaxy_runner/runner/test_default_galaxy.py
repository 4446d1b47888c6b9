"""A Galaxy without the sandbox's shortcuts or any of our hooks, which sends even its uploads to Slurm."""

import json
from contextlib import closing

import psutil
import pytest
import requests
import yaml
from sqlalchemy import select
from typer.testing import CliRunner

from galaxy_bursar.cli import app
from galaxy_bursar.sandbox.processes import Daemon
from galaxy_runner.attempts.attempt import Billing, Outcome
from galaxy_runner.attempts.tables import imported_jobs
from galaxy_runner.books import open_books
from galaxy_runner.config import load_config
from tests.conftest import scratch
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, accounted_cpu_seconds, set_up_books, wait_for
from tests.galaxy_runner.runner.portal import WAITS_FOR_A_FILE, RealPortal, write_tool
from tests.services.galaxy import GalaxyServer
from tests.services.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.own_galaxy

# Where things are, who the administrator is, and what would reach for the internet.
KEPT_SETTINGS = {
    *("data_dir", "managed_config_dir", "database_connection", "galaxy_infrastructure_url"),
    *("job_config_file", "tool_config_file", "id_secret", "bootstrap_admin_api_key", "admin_users"),
    *("conda_auto_init", "involucro_auto_init", "enable_mulled_containers", "dependency_resolvers"),
    "tool_data_table_config_path",
}
# Users may write tools, and the handler cannot cover for a job that failed to set its metadata.
ADDED_SETTINGS = {"enable_beta_tool_formats": True, "retry_metadata_internally": False}
JOB_CONF = {
    "handling": {"assign": None},
    "resources": None,
    "execution": {
        "environments": {
            "slurm": {"native_specification": "--ntasks=2 --time=1:00:00"},
            "local": {"runner": "slurm"},
        }
    },
}
EXPRESSION_TOOL = """<tool id="pass_on" name="Pass on" version="1" tool_type="expression">
    <expression type="ecma5.1">{ return {'output': 1}; }</expression>
    <inputs/><outputs><output type="integer" name="output" from="output"/></outputs>
</tool>"""
TABLE = "a,b\n1,2\n"


class PlainGalaxy(GalaxyServer):
    daemon_class = Daemon


@pytest.fixture(scope="module")
def portal(slurm, postgres):
    with scratch("galaxy") as directory:
        (expression_tool := directory / "pass_on.xml").write_text(EXPRESSION_TOOL)
        galaxy = PlainGalaxy(
            directory / "galaxy",
            set_up_books(directory),
            slurm.environment,
            database_url=postgres.create_database(),
            job_conf=JOB_CONF,
            extra_tools=[
                write_tool(directory, "work_until_told", "work", *WAITS_FOR_A_FILE),
                write_tool(directory, "copy_tabular", "copy", ('data" format="txt', 'data" format="tabular')),
                expression_tool,
            ],
            handlers=1,
            metadata_in_handler=False,
        )
        galaxy.write_configuration()
        sandboxes = yaml.safe_load((galaxy.directory / "galaxy.yml").read_text())["galaxy"]
        galaxy.settings = dict.fromkeys(sandboxes.keys() - KEPT_SETTINGS) | ADDED_SETTINGS
        (galaxy.directory / "job_resource_params_conf.xml").unlink()
        with galaxy:
            yield RealPortal(galaxy, slurm)


def member_with(portal, hours):
    member = portal.member(hours)
    portal.site.books.admin.users.set_default_project(member.email, member.project, TESTER)
    return member


@pytest.fixture(scope="module")
def penniless(portal):
    return member_with(portal, hours=0)


@pytest.fixture(scope="module")
def table(penniless):
    """A pasted dataset's id."""
    client = penniless.client
    element = {"src": "pasted", "paste_content": TABLE, "ext": "csv"}
    target = {"destination": {"type": "hdas"}, "elements": [element]}
    answer = client.post("/api/tools/fetch", {"history_id": client.history_id, "targets": [target]})
    job_id = answer["jobs"][0]["id"]
    assert client.wait(job_id) == "ok", client.job(job_id)["stderr"]
    return answer["outputs"][0]["id"]


def assert_ran_free(member, *tool_ids):
    portal = member.portal
    for tool_id in tool_ids:
        (job,) = wait_for(lambda: member.client.get("/api/jobs", tool_id=tool_id), tool_id)  # noqa: B023
        state = member.client.wait(job["id"])
        assert state == "ok", (tool_id, member.client.job(job["id"])["stderr"])
        (attempt,) = portal.closed_attempts(job["id"])
        assert (attempt.billing, attempt.outcome, attempt.cost) == (Billing.FREE, Outcome.COMPLETED, 0)
    assert member.balance().amount == 0


def assert_refused_for_funds(member, job_id):
    assert member.client.wait(job_id) == "error"
    (attempt,) = member.portal.closed_attempts(job_id)
    assert (attempt.destination, attempt.billing, attempt.outcome) == (
        "slurm",
        Billing.CHARGED,
        Outcome.UNFUNDED,
    )


def drop_the_handlers_connections(portal):
    """By default Galaxy does not try a pooled connection before it uses it."""
    handler = psutil.Process(portal.galaxy.handlers[0].process.pid)
    ports = [connection.laddr.port for connection in handler.net_connections("tcp")]
    drop = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE client_port = ANY(:ports)"
    assert portal.sql(drop, ports=ports)


def test_jobs_wait_run_and_pay_what_slurm_counted(portal, gate):
    # Just what the first job holds: a quarter of an hour on 2 CPUs.
    member = member_with(portal, hours=0.5)
    client = member.client
    first = client.run_tool("work_until_told", {"gate": str(gate("open"))})
    portal.slurm_id_once_running(member, first)
    failing = client.run_tool("work", {"exit_code": 3})
    wait_for(lambda: client.message(failing).startswith("Waiting"), "the second job to wait")
    drop_the_handlers_connections(portal)
    gate("open").touch()
    assert [client.wait(job_id) for job_id in (first, failing)] == [
        "ok",
        "error",
    ]
    assert client.dataset(first)["metadata_data_lines"] == 1

    attempts = [attempt for job_id in (first, failing) for attempt in portal.closed_attempts(job_id)]
    counted = [accounted_cpu_seconds(portal.slurm, attempt.external_id) for attempt in attempts]
    assert [attempt.cost for attempt in attempts] == counted
    assert (member.balance().amount, member.balance().reserved) == (HOUR // 2 - sum(counted), 0)


def test_a_user_without_hours_can_upload_convert_and_move_a_history(portal, penniless, table):
    client = penniless.client
    client.request("PUT", f"/api/histories/{client.history_id}/exports", {})
    assert_ran_free(penniless, "__DATA_FETCH__", "__EXPORT_HISTORY__")
    (export,) = client.get(f"/api/histories/{client.history_id}/exports")
    with requests.Session() as session:
        session.trust_env = False
        session.post(
            f"{client.url}/api/histories",
            headers={"x-api-key": client.api_key},
            files={"archive_file": client.request("GET", export["download_url"]).content},
        ).raise_for_status()
    client.run_tool(
        "upload1", {"files_0|url_paste": "hi", "files_0|type": "upload_dataset", "file_type": "txt"}
    )
    client.run_tool("pass_on")
    client.request("PUT", f"/api/histories/{client.history_id}/contents/{table}/validate")
    assert_ran_free(penniless, "__SET_METADATA__")
    after_conversion = client.run_tool("copy_tabular", {"input": {"src": "hda", "id": table}})
    assert_ran_free(penniless, "__IMPORT_HISTORY__", "upload1", "pass_on", "csv_to_tabular")
    assert_refused_for_funds(penniless, after_conversion)


def test_other_books_can_import_what_this_galaxy_ran(portal, penniless, table, open_tmp_path):
    def import_into(config):
        places = ["--config", str(config), "--galaxy-database", portal.galaxy.database_url]
        return json.loads(CliRunner().invoke(app, ["import-history", *places, "--json"]).stdout)

    member = member_with(portal, hours=10)
    job_id = member.client.run_tool("work", {"seconds": 2})
    assert member.client.wait(job_id) == "ok"
    (attempt,) = portal.closed_attempts(job_id)
    assert import_into(portal.galaxy.bursar_config)["imported"] == 0
    found = import_into(config := set_up_books(open_tmp_path))
    assert found["known"]["with_peak_memory"] == 0
    with closing(open_books(load_config(config)).database) as database:
        jobs = {job.galaxy_job_id: job for job in database.rows(select(imported_jobs))}
    job = jobs[attempt.galaxy_job_id]
    assert (job.tool, job.cpus, job.asked_seconds, job.timed_by) == ("work", 2, HOUR, "metrics")
    assert 2 <= job.elapsed_seconds <= attempt.runs[-1].seconds + 1
    assert abs(job.ended_at - attempt.ended_at) < PATIENCE_SECONDS
    # All but the work was an upload, a conversion, an expression or the like.
    assert {each.free_because for each in jobs.values() if "work" not in each.tool} == {"housekeeping"}
    assert job.free_because == ""


def test_a_converter_that_the_user_runs_is_charged(penniless, table):
    job_id = penniless.client.run_tool("csv_to_tabular", {"csv": {"src": "hda", "id": table}})
    assert_refused_for_funds(penniless, job_id)


def test_a_users_own_tool_is_charged_although_it_has_the_id_of_the_upload_tool(portal):
    member = member_with(portal, hours=0)
    client = member.client
    role = {"name": "authors", "description": "Write tools", "role_type": "user_tool_execute"}
    portal.galaxy.admin().post("/api/roles", role | {"user_ids": [client.get("/api/users/current")["id"]]})
    source = {
        "class": "GalaxyUserTool",
        "id": "upload1",
        "name": "My own computing",
        "version": "1.0",
        "container": "busybox",
        "shell_command": "echo done > out.txt",
        "inputs": [],
        "outputs": [{"name": "out", "type": "data", "format": "txt", "from_work_dir": "out.txt"}],
    }
    tool = client.post("/api/unprivileged_tools", {"src": "representation", "representation": source})
    answer = client.post(
        "/api/tools", {"tool_uuid": tool["uuid"], "history_id": client.history_id, "inputs": {}}
    )
    assert_refused_for_funds(member, answer["jobs"][0]["id"])
