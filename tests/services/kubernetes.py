"""Kubernetes' real API server and job controller on loopback. A thread stands in for scheduler and node."""

import os
import secrets
import shutil
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import requests
import yaml

from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.processes import Daemon, run

# The directory that has the programs below.
PROGRAMS_VARIABLE = "BURSAR_TEST_KUBERNETES_PROGRAMS"
PODS = "api/v1/namespaces/default/pods"
JOBS = "apis/batch/v1/namespaces/default/jobs"
_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager")


def _find(program: str) -> str | None:
    return shutil.which(program, path=os.environ.get(PROGRAMS_VARIABLE))


def why_no_cluster() -> str:
    """Empty if one can be started."""
    missing = ", ".join(each for each in _PROGRAMS if not _find(each))
    return missing and f"{missing}: neither on the PATH nor in ${PROGRAMS_VARIABLE}"


class KubernetesCluster:
    """A pod's command runs as a plain process, with `environment`. One with a node selector stays pending."""

    def __init__(self, directory: Path, environment: dict[str, str] | None = None) -> None:
        self.directory = directory.absolute()
        self.config_path = self.directory / "kubeconfig"
        self.environment = dict(environment or {})
        # The values of node selectors for which there is a node after all.
        self.nodes: set[str] = set()
        self._port = host.free_port()
        self._token = secrets.token_hex(16)
        self._certificate = str(self.directory / "apiserver.crt")
        self._processes: dict[str, tuple[subprocess.Popen, str]] = {}
        self._disrupted: set[str] = set()
        self._is_stopping = threading.Event()
        self._stack = ExitStack()

    def __enter__(self) -> "KubernetesCluster":
        try:
            self._start()
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def request(self, method: str, path: str, body: object = None) -> requests.Response:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with requests.Session() as session:
            session.trust_env = False
            return session.request(
                method,
                f"https://{host.LOOPBACK}:{self._port}/{path}",
                json=body,
                headers={"Authorization": f"Bearer {self._token}", "Content-Type": kind},
                verify=self._certificate,
                timeout=60,
            )

    def preempt(self, job_name: str) -> None:
        self._disrupted.add(job_name)

    def _start(self) -> None:
        directory = host.make_directory(self.directory, 0o700)
        store, peers = (f"http://{host.LOOPBACK}:{host.free_port()}" for _ in range(2))
        self._run(
            "etcd",
            *(f"--{name}-client-urls={store}" for name in ("listen", "advertise")),
            *(f"--{name}-peer-urls={peers}" for name in ("listen", "initial-advertise")),
            f"--initial-cluster=default={peers}",
        )
        key = directory / "accounts.key"
        run(["openssl", "genrsa", "-out", str(key), "2048"])
        tokens = host.write_secret(directory / "tokens", f"{self._token},galaxy,galaxy,system:masters\n")
        self._run(
            "kube-apiserver",
            *(f"--{name}-address={host.LOOPBACK}" for name in ("bind", "advertise")),
            *(f"--service-account-{name}-file={key}" for name in ("key", "signing-key")),
            f"--secure-port={self._port}",
            f"--etcd-servers={store}",
            f"--cert-dir={directory}",
            f"--token-auth-file={tokens}",
            "--service-account-issuer=sandbox",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount",
        ).wait_until_ready(self._is_ready, 180)
        server = {
            "server": f"https://{host.LOOPBACK}:{self._port}",
            "certificate-authority": self._certificate,
        }
        config = {
            "clusters": [{"name": "sandbox", "cluster": server}],
            "users": [{"name": "galaxy", "user": {"token": self._token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "galaxy"}}],
            "current-context": "sandbox",
        }
        host.write_secret(self.config_path, yaml.safe_dump(config))
        self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.config_path}",
            "--controllers=job,garbagecollector",
            "--secure-port=0",
            "--leader-elect=false",
        )
        node = threading.Thread(target=self._be_node, daemon=True)
        node.start()
        self._stack.callback(node.join)
        self._stack.callback(self._is_stopping.set)

    def _run(self, program: str, *options: str) -> Daemon:
        daemon = Daemon(self.directory, program)
        self._stack.callback(daemon.stop, grace_seconds=0)
        daemon.start([str(_find(program)), *options])
        return daemon

    def _is_ready(self) -> bool:
        with suppress(OSError):
            return self.request("GET", "readyz").ok
        return False

    def _be_node(self) -> None:
        while not self._is_stopping.wait(0.5):
            pods = {each["metadata"]["name"]: each for each in self.request("GET", PODS).json()["items"]}
            for name in self._processes.keys() - pods.keys():
                _kill(self._processes.pop(name)[0])
            for name, pod in pods.items():
                if status := self._advance(name, pod):
                    self.request("PATCH", f"{PODS}/{name}/status", {"status": status})
        for process, _ in self._processes.values():
            _kill(process)

    def _advance(self, name: str, pod: dict) -> dict | None:
        (container,), is_deleted = pod["spec"]["containers"], "deletionTimestamp" in pod["metadata"]
        has_node = self.nodes.issuperset(pod["spec"].get("nodeSelector", {}).values())
        if (
            pod["status"]["phase"] == "Pending"
            and name not in self._processes
            and has_node
            and not is_deleted
        ):
            variables = {each["name"]: each.get("value", "") for each in container.get("env", ())}
            process = subprocess.Popen(
                container["command"] + container["args"],
                cwd=container["workingDir"],
                env=os.environ | self.environment | variables,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            self._processes[name] = process, _now()
            return _status(container, "Running", running={"startedAt": _now()})
        if pod["status"]["phase"] != "Running":
            return None
        process, started_at = self._processes[name]
        is_disrupted = pod["metadata"]["labels"]["job-name"] in self._disrupted
        if is_deleted or is_disrupted:
            _kill(process)
        if (code := process.poll()) is None:
            return None
        ended = {"startedAt": started_at, "finishedAt": _now(), "exitCode": code if code >= 0 else 128 - code}
        ended["reason"] = "Error" if code else "Completed"
        status = _status(container, "Failed" if code else "Succeeded", terminated=ended)
        return status | (
            {"conditions": [{"type": "DisruptionTarget", "status": "True"}]} if is_disrupted else {}
        )


def _status(container: dict, phase: str, **state: dict) -> dict:
    return {"phase": phase, "containerStatuses": [{"name": container["name"], "state": state}]}


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def _kill(process: subprocess.Popen) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
