"""The sandbox's Galaxy, with collections, workflows, and handlers that can be killed."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from galaxy_bursar.samples import read_sample
from galaxy_bursar.sandbox import client, galaxy, host
from galaxy_bursar.sandbox.client import Values
from galaxy_bursar.sandbox.errors import SandboxError
from galaxy_bursar.sandbox.processes import Daemon
from galaxy_runner.config_file import mark_as_saved
from tests.services.waiting import PATIENCE_SECONDS, wait_until

# For a Galaxy that runs no workflow, whose handler would look for one five times a second.
NO_WORKFLOWS = {"workflow_monitor_sleep": 60}


def merged(base: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge at every depth, lists are joined, None removes a key, and anything else replaces."""
    result = copy.deepcopy(dict(base))
    for key, value in extra.items():
        present = result.get(key)
        if value is None:
            result.pop(key, None)
        elif isinstance(present, dict) and isinstance(value, Mapping):
            result[key] = merged(present, value)
        elif isinstance(present, list) and isinstance(value, list):
            result[key] = present + copy.deepcopy(value)
        else:
            result[key] = copy.deepcopy(value)
    return result


def write_bursar_config(path: Path, extra: Mapping[str, Any] | None = None) -> Path:
    """Writes the sample bursar.yml with `extra` merged in, in one step, as a runner may be reading it."""
    text = read_sample("bursar.yml")
    if extra:
        text = yaml.safe_dump(merged(yaml.safe_load(text), extra), sort_keys=False)
    return mark_as_saved(host.write_secret(path.with_suffix(".draft"), text)).replace(path)


class GalaxyClient(client.GalaxyClient):
    def wait(self, job_id: str, *states: str, timeout_seconds: float = PATIENCE_SECONDS) -> str:
        return super().wait(job_id, *states, timeout_seconds=timeout_seconds)

    def map_over(
        self, tool_id: str, collection_id: str, inputs: Values | None = None, resources: Values | None = None
    ) -> list[str]:
        """Starts one job for each element of a collection, as the tool's `input`."""
        batch = {"batch": True, "values": [{"src": "hdca", "id": collection_id}]}
        return self._run(tool_id, {"input": batch, **(inputs or {})}, resources)

    def upload_collection(self, texts: Sequence[str]) -> str:
        elements = [
            {"src": "pasted", "paste_content": text, "ext": "txt", "name": f"element{number}"}
            for number, text in enumerate(texts)
        ]
        target = {"destination": {"type": "hdca"}, "collection_type": "list", "name": "texts"}
        answer = self.post(
            "/api/tools/fetch", {"history_id": self.history_id, "targets": [{**target, "elements": elements}]}
        )
        job_id = answer["jobs"][0]["id"]
        if self.wait(job_id) != "ok":
            raise SandboxError(f"The upload failed: {self.job(job_id)['stderr']}")
        return str(answer["output_collections"][0]["id"])

    def run_workflow(
        self,
        tool_id: str,
        inputs: Values | None = None,
        *,
        resource_params: Values | None = None,
        step_resources: Values | None = None,
    ) -> str:
        """Invokes a workflow of one step, and returns that step's job.

        `resource_params` are for the whole invocation, and `step_resources` are stored in the step.
        """
        state = dict(inputs or {})
        if step_resources is not None:
            state["__job_resource"] = {"__job_resource__select": "yes", **step_resources}
        invocation_id = self.invoke([{"tool_id": tool_id, "state": state}], resource_params or {})
        jobs = wait_until(lambda: self.get("/api/jobs", invocation_id=invocation_id), "the workflow's job")
        return str(jobs[0]["id"])


class GalaxyServer(galaxy.GalaxyServer):
    """A web process that also handles jobs, or that leaves them to `handlers` separate processes.

    `job_conf` is merged into the YAML sample and `settings` into galaxy.yml. Both, and `environment`, are
    read at each start, so a test can change them before a restart.
    """

    client_class = GalaxyClient
    # Under pytest it is ForkedDaemon. The benchmarks and the fault campaign start the programs as sites do.
    daemon_class = Daemon

    def __init__(
        self,
        directory,
        bursar_config,
        environment,
        *,
        database_url=None,
        job_conf_format="yaml",
        job_conf=None,
        settings=None,
        extra_tools=(),
        handlers=0,
        metadata_in_handler=True,
    ):
        if job_conf and job_conf_format == "xml":
            raise ValueError("additions to the job configuration need the YAML format")
        super().__init__(directory, bursar_config, environment)
        self.database_url = database_url or self.database_url
        if job_conf_format == "yaml":
            self.job_conf_path = self.directory / "job_conf.yml"
            self._wrapped_tools = {}
        self.web = self.daemon_class(self.directory, self.web.name)
        self.handlers = [self.daemon_class(self.directory, f"handler{each}") for each in range(handlers)]
        self.job_conf = dict(job_conf or {})
        self.settings = dict(settings or {})
        self._tools += extra_tools
        if not metadata_in_handler:
            self._every_destination = {}

    def __enter__(self) -> "GalaxyServer":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        super().start()
        try:
            self._start_handlers(self.handlers)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        for handler in self.handlers:
            handler.stop(grace_seconds=0)
        super().stop()

    def restart(self) -> None:
        self.stop()
        self.start()

    def kill_handler(self, number: int = 0) -> None:
        self.handlers[number].kill()

    def start_handler(self, number: int = 0) -> None:
        self._start_handlers([self.handlers[number]])

    def log(self) -> str:
        """All that the web process and the handlers have logged."""
        return "".join(daemon.log() for daemon in [self.web, *self.handlers])

    def anonymous(self) -> GalaxyClient:
        return GalaxyClient(self.url, api_key=None)

    def _start_handlers(self, handlers: Sequence[Daemon]) -> None:
        program = host.find_galaxy_program("galaxy-main")
        for handler in handlers:
            command = [program, "-c", str(self._config_path), "--server-name", handler.name]
            handler.start(command, self._process_environment())
        for handler in handlers:
            handler.wait_for_log(
                f"Galaxy server instance '{handler.name}' is running", galaxy.START_TIMEOUT_SECONDS
            )

    def _settings(self) -> dict[str, Any]:
        return merged(super()._settings(), self.settings)

    def _job_conf(self) -> str:
        names = [handler.name for handler in self.handlers]
        if self.job_conf_path.suffix == ".xml":
            return _with_handlers(super()._job_conf(), names)
        conf = yaml.safe_load(read_sample("job_conf.yml"))
        conf["runners"]["slurm"]["config"] = str(self.bursar_config)
        if names:
            conf["handling"] = {"assign": ["db-preassign"], "processes": {name: {} for name in names}}
        conf = merged(conf, self.job_conf)
        for destination in conf["execution"]["environments"].values():
            parameters = destination.get("params", destination)
            for key, value in self._every_destination.items():
                parameters.setdefault(key, value)
        return yaml.safe_dump(conf, sort_keys=False)


def _with_handlers(xml: str, names: Sequence[str]) -> str:
    conf = ElementTree.fromstring(xml)
    if names:
        handling = ElementTree.SubElement(conf, "handlers", assign_with="db-preassign")
        for name in names:
            ElementTree.SubElement(handling, "handler", id=name)
    ElementTree.indent(conf, space="    ")
    return ElementTree.tostring(conf, encoding="unicode") + "\n"
