"""The sandbox's Galaxy, with collections, workflows, and handlers that can be killed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from galaxy_bursar.samples import read_sample
from galaxy_bursar.sandbox import client, galaxy, host
from galaxy_bursar.sandbox.client import Values
from galaxy_bursar.sandbox.errors import SandboxError
from galaxy_bursar.sandbox.processes import wait_until
from galaxy_runner.config_file import mark_as_saved


def write_bursar_config(path: Path, extra: Mapping[str, Any] | None = None) -> Path:
    """Writes the sample bursar.yml with `extra` merged in, in one step, as a runner may be reading it."""
    text = read_sample("bursar.yml")
    if extra:
        text = yaml.safe_dump(galaxy.merged(yaml.safe_load(text), extra), sort_keys=False)
    return mark_as_saved(host.write_secret(path.with_suffix(".draft"), text)).replace(path)


class GalaxyClient(client.GalaxyClient):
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
        if self.wait(job_id, timeout_seconds=300) != "ok":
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

    def invoke(self, steps: Sequence[Values], resource_params: Values) -> str:
        """Stores a workflow of these steps, in Galaxy's YAML format, and returns its invocation's id."""
        workflow = {"class": "GalaxyWorkflow", "name": "Sandbox", "steps": steps}
        workflow_id = self.post("/api/workflows", {"workflow": workflow})["id"]
        request = {
            "history_id": self.history_id,
            # On PostgreSQL, Galaxy cannot store numbers beside text.
            "resource_params": {name: str(value) for name, value in resource_params.items()},
            "allow_tool_state_corrections": True,  # an input that a step leaves out takes its default
        }
        return str(self.post(f"/api/workflows/{workflow_id}/invocations", request)["id"])


class GalaxyServer(galaxy.GalaxyServer):
    client_class = GalaxyClient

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
