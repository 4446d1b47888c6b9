"""A real Galaxy with the runner in separate handlers."""

import os
import re
import sysconfig
from contextlib import ExitStack

from sqlalchemy import NullPool, create_engine, text

from tests.faults.plan import TOOLS
from tests.galaxy_runner.attempts.harness import email_of
from tests.services.galaxy import GalaxyServer
from tests.services.postgres import PostgresServer

_TOOL = """<tool id="{tool}" name="Run a script" version="1.0" profile="24.0">
    <command detect_errors="exit_code"><![CDATA['$script' && echo done > '$output']]></command>
    <inputs><param name="script" type="text"/></inputs>
    <outputs><data name="output" format="txt"/></outputs>
</tool>
"""
_ENDED_JOBS = text("SELECT id, state FROM job WHERE state IN ('ok', 'error', 'deleted')")


class GalaxyPortal:
    def __init__(self, stage, plan, environment):
        self._stage, self._plan, self._environment = stage, plan, environment
        self._job_ids = {}

    def __enter__(self):
        directory = self._stage.directory
        tools = [directory / f"{tool}.xml" for tool in TOOLS]
        for path in tools:
            path.write_text(_TOOL.format(tool=path.stem))
        # Replacing Galaxy's PATH, this must name what the sandbox puts there.
        path = [str(directory / "galaxy" / "bin"), sysconfig.get_path("scripts"), self._environment["PATH"]]
        environment = self._environment | {"PATH": os.pathsep.join(path), "DRMAA_LIBRARY_PATH": ""}
        with ExitStack() as stack:
            # A server of its own, which stays up: how Galaxy bears the loss of its database is not at issue.
            url = stack.enter_context(PostgresServer(directory / "galaxy-database")).create_database()
            self._galaxy = GalaxyServer(
                directory / "galaxy",
                self._stage.config_path,
                environment,
                database_url=url,
                extra_tools=tools,
                # Which vouches for the addresses that the projects were given.
                settings={"allow_local_account_creation": False},
                handlers=self._plan.handlers,
            )
            stack.enter_context(self._galaxy)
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

    def submit(self, job):
        inputs = {"script": str(self._stage.file(job, "job.sh"))}
        form = job.form | {"memory": 1, "ntasks-per-node": job.cpus}
        self._job_ids[job] = self._galaxy.user(email_of(job.user)).run_tool(job.tool, inputs, form)

    def delete(self, job):
        self._galaxy.user(email_of(job.user)).cancel(self._job_ids[job])

    def endings(self):
        with self._engine.connect() as connection:
            return dict(connection.execute(_ENDED_JOBS).tuples().all())

    def errors(self):
        return re.findall(r"^galaxy_runner\S* ERROR .*", self._galaxy.log(), re.MULTILINE)
