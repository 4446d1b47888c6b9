"""A real Galaxy on loopback, configured from the sample files."""

import os
import secrets
from collections.abc import Mapping
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

import yaml

from galaxy_bursar.samples import read_sample
from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.client import GalaxyClient
from galaxy_bursar.sandbox.errors import SandboxError
from galaxy_bursar.sandbox.processes import Daemon
from galaxy_runner.parameters import BILLING_RUNNER, CONFIG_PARAM, TIME_PARAM, WRAPS_PARAM
from galaxy_runner.portal import hooks

ADMIN_EMAIL = "admin@example.org"

_TOOL_DIRECTORY = Path(str(files("galaxy_bursar.sandbox") / "tools"))
_TOOL_FILES = ("resources.xml", "work.xml", "copy.xml")
# Copies of `work`, by id, each with its name and the runner that the billing runner wraps for it.
_WRAPPED_TOOLS = {
    "work_local": ("on Galaxy's host", "galaxy.jobs.runners.local:LocalJobRunner", {"local_slots": "1"}),
    "work_pulsar": (
        "through Pulsar",
        "galaxy.jobs.runners.pulsar:PulsarEmbeddedJobRunner",
        # The metadata is then left to the handler here too.
        {"bursar_cpus": "1", "remote_metadata": "true"},
    ),
}
_REMD_TOOL = Path(str(files("replica_exchange") / "tools" / "replica_exchange.xml"))
START_TIMEOUT_SECONDS = 1800
_POLL_SECONDS = 0.2


class GalaxyServer:
    """A web process that also handles jobs. `environment` tells it of a cluster."""

    client_class = GalaxyClient

    def __init__(self, directory: Path, bursar_config: Path, environment: Mapping[str, str]) -> None:
        self.directory = directory = directory.absolute()
        self.bursar_config = bursar_config.absolute()
        self.database_url = f"sqlite:///{directory}/private/galaxy.sqlite?isolation_level=IMMEDIATE"
        self.job_conf_path = directory / "job_conf.xml"
        self.port = host.free_port()
        self.url = f"http://{host.LOOPBACK}:{self.port}"
        self.web = Daemon(directory, "web")
        self.environment = dict(environment)
        self._tools = [*(_TOOL_DIRECTORY / name for name in _TOOL_FILES), _REMD_TOOL]
        self._wrapped_tools = _WRAPPED_TOOLS
        # Setting metadata in the job imports all of Galaxy, for seconds. This runs a program that does
        # nothing, and the handler then sets the metadata itself, in milliseconds.
        self._every_destination = {"use_metadata_binary": "true"}
        self._config_path = directory / "galaxy.yml"
        self._bootstrap_key = secrets.token_hex(16)
        self._id_secret = secrets.token_hex(16)
        self._users: dict[str, GalaxyClient] = {}

    def start(self) -> None:
        """Returns once Galaxy takes jobs. If that fails, nothing is left running."""
        program = host.find_galaxy_program("galaxy-web")
        command = [program, "-c", str(self._config_path), "-b", f"{host.LOOPBACK}:{self.port}"]
        if self.web.is_running():
            raise SandboxError(f"Galaxy is already running in {self.directory}.")
        try:
            self.write_configuration()
            self.web.start(command, self._process_environment())
            self.web.wait_for_log("Galaxy app startup finished", START_TIMEOUT_SECONDS)
            self.web.wait_until_ready(partial(host.is_listening, self.port), START_TIMEOUT_SECONDS)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        self.web.stop(grace_seconds=0)  # Galaxy takes many seconds to end, and must survive a crash anyway

    def user(self, email: str, password: str | None = None) -> GalaxyClient:
        """A client for the user with this address, who is created at first mention."""
        if email not in self._users:
            bootstrap = self.client_class(self.url, self._bootstrap_key)
            self._users[email] = bootstrap.create_user(email, password or secrets.token_urlsafe(12))
        return self._users[email]

    def admin(self) -> GalaxyClient:
        return self.user(ADMIN_EMAIL)

    def write_configuration(self) -> None:
        # Others may pass through but not list, so that a job can run as the real user.
        directory = host.make_directory(self.directory, 0o711)
        host.make_directory(directory / "private", 0o700)
        host.write_file(
            directory / "job_resource_params_conf.xml", read_sample("job_resource_params_conf.xml")
        )
        host.write_file(directory / "tool_data_tables.xml", "<tables/>\n")
        paths = [*self._tools, *map(self._write_copy_of_work, self._wrapped_tools)]
        tools = "".join(f"    <tool file={quoteattr(str(path))}/>\n" for path in paths)
        upload = '    <tool file="data_source/upload.xml"/>\n'
        host.write_file(directory / "tool_conf.xml", f"<toolbox>\n{upload}{tools}</toolbox>\n")
        if self._every_destination:
            host.write_file(
                host.make_directory(directory / "bin") / "galaxy-set-metadata", "#!/bin/sh\n", 0o755
            )
        host.write_file(self.job_conf_path, self._job_conf())
        host.write_secret(self._config_path, yaml.safe_dump({"galaxy": self._settings()}, sort_keys=False))

    def _write_copy_of_work(self, tool_id: str) -> Path:
        tool = ElementTree.parse(_TOOL_DIRECTORY / "work.xml").getroot()
        tool.attrib |= {"id": tool_id, "name": f"{tool.get('name')} {self._wrapped_tools[tool_id][0]}"}
        path = host.make_directory(self.directory / "tools") / f"{tool_id}.xml"
        return host.write_file(path, ElementTree.tostring(tool, encoding="unicode") + "\n")

    def _job_conf(self) -> str:
        conf = ElementTree.fromstring(read_sample("job_conf.xml"))
        (config_parameter,) = conf.findall("plugins/plugin/param[@id='config']")
        config_parameter.text = str(self.bursar_config)
        for tool_id, (_, runner, parameters) in self._wrapped_tools.items():
            name = tool_id.replace("work", "charged")
            entry = {WRAPS_PARAM: runner, CONFIG_PARAM: str(self.bursar_config)}
            _add(conf, "plugins", "plugin", entry, id=name, type="runner", load=BILLING_RUNNER, workers="2")
            _add(conf, "destinations", "destination", parameters | {TIME_PARAM: "24h"}, id=name, runner=name)
            _add(conf, "tools", "tool", {}, id=tool_id, destination=name, resources="all")
        for destination in conf.findall("destinations/destination"):
            for key, value in self._every_destination.items():
                ElementTree.SubElement(destination, "param", id=key).text = value
        ElementTree.indent(conf, space="    ")
        return ElementTree.tostring(conf, encoding="unicode") + "\n"

    def _process_environment(self) -> dict[str, str]:
        path = [str(self.directory / "bin"), str(host.PYTHON_PROGRAMS), *os.get_exec_path()]
        return {
            "PATH": os.pathsep.join(path),
            "VIRTUAL_ENV": "",  # or the job script activates it, which reorders the PATH
            "GALAXY_CONFIG_FILE": str(self._config_path),
            "BURSAR_CONFIG": str(self.bursar_config),
            **self.environment,
        }

    def _settings(self) -> dict[str, Any]:
        directory = self.directory
        return {
            "brand": "Bursar sandbox",
            "data_dir": str(directory / "data"),
            "managed_config_dir": str(directory / "data" / "config"),
            "database_connection": self.database_url,
            "amqp_internal_connection": f"sqlalchemy+sqlite:///{directory}/private/control.sqlite",
            "id_secret": self._id_secret,
            "bootstrap_admin_api_key": self._bootstrap_key,
            "admin_users": ADMIN_EMAIL,
            "galaxy_infrastructure_url": self.url,
            "job_config_file": str(self.job_conf_path),
            "job_resource_params_file": str(directory / "job_resource_params_conf.xml"),
            "workflow_resource_params_mapper": hooks.WORKFLOW_MAPPER,
            "webhooks_dir": str(hooks.WEBHOOKS_DIRECTORY),
            "user_preferences_extra_conf_path": str(hooks.PREFERENCES_FILE),
            "enable_notification_system": True,
            "tool_config_file": str(directory / "tool_conf.xml"),
            "datatypes_config_file": str(_TOOL_DIRECTORY / "datatypes_conf.xml"),
            "enable_celery_tasks": False,
            "log_level": "INFO",  # at least: start-up is followed in the log
            # Each of these would reach for the internet.
            "conda_auto_init": False,
            "involucro_auto_init": False,
            "enable_mulled_containers": False,
            "tool_data_table_config_path": str(directory / "tool_data_tables.xml"),
            "dependency_resolvers": [],
            # Sleeps that suit a large site and a shared file system.
            "job_handler_monitor_sleep": _POLL_SECONDS,
            "job_runner_monitor_sleep": _POLL_SECONDS,
            "workflow_monitor_sleep": _POLL_SECONDS,
            "check_job_script_integrity": False,
        }


def _add(
    conf: ElementTree.Element, section: str, tag: str, parameters: Mapping[str, str], **attributes: str
) -> None:
    (parent,) = conf.findall(section)
    element = ElementTree.SubElement(parent, tag, attributes)
    for key, value in parameters.items():
        ElementTree.SubElement(element, "param", id=key).text = value
