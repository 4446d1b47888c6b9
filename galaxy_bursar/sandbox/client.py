"""As much of Galaxy's API as it takes to run jobs as one user."""

import secrets
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import requests

from galaxy_bursar.sandbox.errors import SandboxError
from galaxy_bursar.sandbox.processes import wait_until

Values = Mapping[str, Any]

END_STATES = ("ok", "error", "deleted", "paused")


class GalaxyRefused(SandboxError):
    """Galaxy answered a request with an error."""


class GalaxyClient:
    """One user, or with no key an anonymous visitor. Jobs, datasets and histories go by their encoded ids."""

    def __init__(self, url: str, api_key: str | None) -> None:
        self.url = url
        self.api_key = api_key
        self._session = requests.Session()
        self._session.trust_env = False  # no proxy for loopback
        if api_key:
            self._session.headers["x-api-key"] = api_key

    def request(self, method: str, path: str, body: Values | None = None, **query: Any) -> requests.Response:
        try:
            response = self._session.request(
                method,
                self.url + path,
                json=body,
                params=query,
                headers={"Connection": "close"},  # the server drops idle connections, racing with their reuse
                timeout=300,
            )
        except requests.RequestException as error:
            raise SandboxError(f"Galaxy at {self.url} did not answer: {error}") from error
        if not response.ok:
            raise GalaxyRefused(f"{method} {path} gave {response.status_code}: {response.text[:2000]}")
        return response

    def get(self, path: str, **query: Any) -> Any:
        return self.request("GET", path, **query).json()

    def post(self, path: str, body: Values | None = None) -> Any:
        return self.request("POST", path, body).json()

    def create_user(self, email: str, password: str) -> "GalaxyClient":
        """For administrators. Returns the new user's client."""
        username = "".join(filter(str.isalnum, email.partition("@")[0].lower())) + f"-{secrets.token_hex(2)}"
        user = self.post("/api/users", {"email": email, "username": username, "password": password})
        return type(self)(self.url, self.post(f"/api/users/{user['id']}/api_key"))

    @cached_property
    def history_id(self) -> str:
        """Where jobs go. Assign `new_history()` to it for a clean one."""
        return self.new_history() if self.api_key else str(self.get("/history/current_history_json")["id"])

    def new_history(self, name: str = "Sandbox") -> str:
        return str(self.post("/api/histories", {"name": name})["id"])

    def run_tool(self, tool_id: str, inputs: Values | None = None, resources: Values | None = None) -> str:
        """Starts one job. `resources` fills the Job Resource Parameters, which are otherwise switched off."""
        (job_id,) = self._run(tool_id, inputs or {}, resources)
        return job_id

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

    def job(self, job_id: str) -> Any:
        return self.get(f"/api/jobs/{job_id}", full=True)

    def state(self, job_id: str) -> str:
        return str(self.get(f"/api/jobs/{job_id}")["state"])

    def wait(self, job_id: str, *states: str, timeout_seconds: float = 120) -> str:
        """Waits for one of `states` or for the job's end, whichever comes first, and returns the state."""

        def probe() -> str | None:
            state = self.state(job_id)
            return state if state in states or state in END_STATES else None

        return wait_until(
            probe, f"job {job_id} to be {' or '.join(states or END_STATES)}", timeout_seconds, 0.25
        )

    def dataset(self, job_id: str) -> Any:
        """The details of the job's first output."""
        return self.get(f"/api/datasets/{self._output_id(job_id)}")

    def message(self, job_id: str) -> str:
        """What the user reads on the output in the history, such as the reason for a refusal."""
        return str(self.dataset(job_id)["misc_info"] or "").strip()

    def output(self, job_id: str) -> str:
        return self.request("GET", f"/api/datasets/{self._output_id(job_id)}/display").text

    def granted(self, job_id: str) -> dict[str, str]:
        """The output of the resources tool, by name."""
        return dict(line.split("=", 1) for line in self.output(job_id).splitlines())

    def cancel(self, job_id: str, message: str | None = None) -> None:
        """An administrator can cancel anyone's job, and say why."""
        self.request("DELETE", f"/api/jobs/{job_id}", {"message": message} if message else None)

    def _output_id(self, job_id: str) -> str:
        outputs = self.get(f"/api/jobs/{job_id}")["outputs"]
        # Datasets that the job discovered are among them, in no fixed order.
        return str(outputs[min(outputs, key=lambda name: name.startswith("__"))]["id"])

    def _run(self, tool_id: str, inputs: Values, resources: Values | None) -> list[str]:
        values = dict(inputs)
        if resources is not None:
            values["__job_resource|__job_resource__select"] = "yes"
            values |= {f"__job_resource|{name}": value for name, value in resources.items()}
        answer = self.post(
            "/api/tools", {"tool_id": tool_id, "history_id": self.history_id, "inputs": values}
        )
        return [job["id"] for job in answer["jobs"]]
