"""A real Galaxy with the runner in separate handlers."""

import os
import re
import sysconfig
from contextlib import ExitStack

from sqlalchemy import NullPool, create_engine, text

from galaxy_bursar.sandbox.host import LOOPBACK, make_directory
from galaxy_runner.parameters import BILLING_RUNNER
from tests.faults.plan import LOCAL, PULSAR
from tests.galaxy_runner.attempts.harness import email_of
from tests.services.galaxy import GalaxyServer
from tests.services.postgres import PostgresServer
from tests.services.pulsar import PulsarServer

_TOOL = """<tool id="{tool}" name="Run a script" version="1.0" profile="24.0">
    <command detect_errors="exit_code"><![CDATA['$script' && echo done > '$output']]></command>
    <inputs><param name="script" type="text"/></inputs>
    <outputs><data name="output" format="txt"/></outputs>
</tool>
"""
_ENDED_JOBS = text("SELECT id, state FROM job WHERE state IN ('ok', 'error', 'deleted')")
_HANDLER = text("SELECT handler FROM job WHERE id = :id")
_SAW_RUNNING = text("SELECT count(*) FROM job_state_history WHERE job_id = :id AND state = 'running'")
# Each with its class, and the parameter for its CPUs.
_WRAPPED = {
    LOCAL: ("galaxy.jobs.runners.local:LocalJobRunner", "local_slots"),
    PULSAR: ("galaxy.jobs.runners.pulsar:PulsarRESTJobRunner", "bursar_cpus"),
}


class GalaxyPortal:
    database_address = LOOPBACK

    def __init__(self, stage, plan, environment):
        self._stage, self._plan, self._environment = stage, plan, environment
        self._job_ids = {}

    def __enter__(self):
        directory = self._stage.directory
        # Apart, since Pulsar takes any path under a tool's directory for one of its files.
        tool_directory = make_directory(directory / "tools")
        tools = sorted({tool_directory / f"{self._tool_id(job)}.xml" for job in self._plan.jobs})
        for path in tools:
            path.write_text(_TOOL.format(tool=path.stem))
        # Replacing Galaxy's PATH, this must name what the sandbox puts there.
        path = [str(directory / "galaxy" / "bin"), sysconfig.get_path("scripts"), self._environment["PATH"]]
        environment = self._environment | {"PATH": os.pathsep.join(path), "DRMAA_LIBRARY_PATH": ""}
        with ExitStack() as stack:
            # A server of its own, which stays up: how Galaxy bears the loss of its database is not at issue.
            server = PostgresServer(directory / "galaxy-database", address=self.database_address)
            url = stack.enter_context(server).create_database()
            self._galaxy = GalaxyServer(
                directory / "galaxy",
                self._stage.config_path,
                environment,
                database_url=url,
                extra_tools=tools,
                job_conf=self._job_conf(stack),
                # Which vouches for the addresses that the projects were given.
                settings={"allow_local_account_creation": False},
                handlers=self._plan.handlers,
            )
            self._start(stack)
            self._services = stack.pop_all()
        self._engine = create_engine(url, poolclass=NullPool)
        self.reconcile_options = ("--galaxy-database", url)
        return self

    def __exit__(self, *_):
        self._services.close()

    def start_handler(self, number):
        self._galaxy.start_handler(number)

    def kill_handler(self, number):
        self._galaxy.kill_handler(number)

    def handler_pid(self, number):
        process = self._galaxy.handlers[number].process
        return process.pid if process and process.is_alive() else None

    def handler_of(self, job):
        with self._engine.connect() as connection:
            name = connection.scalar(_HANDLER, {"id": job.number})
        # A job may be deleted before any handler has taken it.
        return int(name.removeprefix("handler")) if name.startswith("handler") else None

    def saw_running(self, job):
        with self._engine.connect() as connection:
            return bool(connection.scalar(_SAW_RUNNING, {"id": job.number}))

    def submit(self, job):
        inputs = {"script": str(self._stage.file(job, "job.sh"))}
        form = job.form | {"memory": 1, "ntasks-per-node": job.cpus}
        self._job_ids[job] = self._galaxy.user(email_of(job.user)).run_tool(self._tool_id(job), inputs, form)

    def delete(self, job):
        self._galaxy.user(email_of(job.user)).cancel(self._job_ids[job])

    def endings(self):
        with self._engine.connect() as connection:
            return dict(connection.execute(_ENDED_JOBS).tuples().all())

    def errors(self):
        return re.findall(r"^galaxy_runner\S* ERROR .*", self._galaxy.log(), re.MULTILINE)

    def _start(self, stack):
        stack.enter_context(self._galaxy)

    def _tool_id(self, job):
        """The form cannot size a wrapped runner's job, so each size has its own tool and destination."""
        return f"{job.tool}_{job.runner}_{job.cpus}" if job.runner else job.tool

    def _job_conf(self, stack):
        pulsar = stack.enter_context(PulsarServer(self._stage.directory / "pulsar"))
        pulsar.wait_until_ready()
        entry = {"load": BILLING_RUNNER, "config": str(self._stage.config_path), "workers": 4}
        params = {LOCAL: {}, PULSAR: {"url": pulsar.url, "private_token": pulsar.token}}
        environments = {
            self._tool_id(job): {
                "runner": f"charged_{job.runner}",
                _WRAPPED[job.runner][1]: str(job.cpus),
                **params[job.runner],
            }
            for job in self._plan.jobs
            if job.runner
        }
        return {
            "runners": {
                f"charged_{name}": entry | {"wraps": runner} for name, (runner, _) in _WRAPPED.items()
            },
            "execution": {"environments": environments},
            "tools": [{"id": name, "environment": name, "resources": "all"} for name in environments],
        }
