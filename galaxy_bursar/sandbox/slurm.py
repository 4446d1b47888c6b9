"""A private Slurm cluster that runs from one directory."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.errors import SandboxError, UnusableDirectory
from galaxy_bursar.sandbox.processes import Daemon, run
from galaxy_bursar.sandbox.slurm_services import Munge, SlurmAccounting


@dataclass(frozen=True)
class Node:
    name: str
    partition: str
    cpus: int
    memory_mb: int
    gpus: int = 0
    # How its GPUs are shared, in all, as in `shard:16`. GresTypes must name the kind.
    gpu_parts: str = ""


NODES = (
    Node("node1", "normal", cpus=16, memory_mb=64_000),
    Node("node2", "normal", cpus=16, memory_mb=64_000, gpus=2),
    Node("huge1", "hugemem", cpus=32, memory_mb=1_048_576),
)
DEFAULT_PARTITION = "normal"
DEFAULT_MEMORY_MB_PER_CPU = 4000
DEFAULT_ACCOUNT = "galaxy"

# Slurm ignores a GPU without a device file, but any character device will do.
_GPU_DEVICES = ("/dev/null", "/dev/zero")

# A socket's path has 107 bytes, and slurmstepd's is DIRECTORY/spool/NODE/NODE_JOB.STEP.
_MAX_DIRECTORY_BYTES = 107 - len("/spool/node1/node1_67108863.4294967291")


class SlurmCluster:
    """Real daemons on free loopback ports, with nodes that claim more than the machine has.

    `extra_conf` adds to or replaces the settings of slurm.conf, and `extra_dbd_conf` those of slurmdbd.conf.
    A value of None leaves a setting at Slurm's default.
    With `sibling`, a running cluster, this one uses its munge and slurmdbd, so that `--clusters` reaches
    either from the other. Started by root, the cluster takes jobs from any user who can enter `directory`.
    """

    def __init__(
        self,
        directory: Path,
        accounting: bool = True,
        *,
        extra_conf: Mapping[str, str | None] | None = None,
        extra_dbd_conf: Mapping[str, str | None] | None = None,
        nodes: Sequence[Node] = NODES,
        name: str = "sandbox",
        sibling: "SlurmCluster | None" = None,
    ) -> None:
        self.directory = directory = directory.absolute()
        if len(os.fsencode(directory)) > _MAX_DIRECTORY_BYTES:
            raise UnusableDirectory(
                f"{directory} is too long for Slurm's sockets: the most is {_MAX_DIRECTORY_BYTES} bytes."
            )
        self.name = name
        self._nodes = nodes
        self.conf_path = directory / "slurm.conf"
        # Slurm listens either everywhere or at the address of the machine's name.
        self.environment = {"SLURM_CONF": str(self.conf_path), **host.loopback_name_environment(directory)}
        self._extra_conf = dict(extra_conf or {})
        self._owns_shared_services = sibling is None
        self._munge: Munge = sibling._munge if sibling else Munge(directory)
        self._accounting: SlurmAccounting | None = None
        if accounting and sibling:
            self._accounting = sibling._require_accounting()
        elif accounting:
            self._accounting = SlurmAccounting(directory, self._munge, extra_dbd_conf or {})
        self._controller_port = host.free_port()
        self._controller = Daemon(directory, "slurmctld")
        self._slurmds = {node.name: Daemon(directory, f"slurmd-{node.name}") for node in nodes}

    def __enter__(self) -> "SlurmCluster":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Returns once every node takes jobs. If that fails, nothing is left running."""
        host.find_program("slurmd", "slurmd")  # before anything is started
        if self._controller.is_running():
            raise SandboxError(f"Slurm is already running in {self.directory}.")
        try:
            self._write_configuration()
            host.write_hosts_file(self.directory)
            if self._owns_shared_services:
                self._munge.start()
                if self._accounting:
                    self._accounting.start()
            if self._accounting:
                self._register_users()
            self._launch_controller(clear_state=True)
            for name in self._slurmds:
                self._launch_node(name)
            self._wait_for_nodes()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Ends the daemons and every job."""
        self._controller.stop()
        for daemon in self._slurmds.values():
            daemon.stop(grace_seconds=0)
        if self._owns_shared_services:
            if self._accounting:
                self._accounting.stop()
            self._munge.stop()

    def run(
        self, *command: str, user: str | None = None, stdin: str = "", check: bool = True
    ) -> "subprocess.CompletedProcess[str]":
        """Runs a Slurm command against this cluster. Only root can name another `user`."""
        program = host.find_program(command[0], "slurm-client")
        environment = {**self.environment, "LC_ALL": "C", "TZ": "UTC"}
        work = self.directory / "work"
        return run([program, *command[1:]], environment, directory=work, user=user, stdin=stdin, check=check)

    def _require_accounting(self) -> SlurmAccounting:
        if self._accounting is None:
            raise SandboxError(f"The cluster {self.name} runs without slurmdbd.")
        return self._accounting

    def _register_users(self) -> None:
        # Under PrivateData, sacct shows a user without an association nothing, not even their own jobs.
        users = ",".join(filter(None, [host.current_user(), host.unprivileged_user()]))
        if self.run("sacctmgr", "-nP", "list", "cluster", self.name).stdout.strip():
            return
        cluster = f"cluster={self.name}"
        self.run("sacctmgr", "-i", "add", "cluster", self.name)
        self.run("sacctmgr", "-i", "add", "account", DEFAULT_ACCOUNT, cluster)
        self.run("sacctmgr", "-i", "add", "user", users, f"account={DEFAULT_ACCOUNT}", cluster)

    def _launch_controller(self, clear_state: bool) -> None:
        command = [host.find_program("slurmctld", "slurmctld"), "-D", *(["-c"] if clear_state else [])]
        self._controller.start(command, self.environment)
        self._controller.wait_until_ready(lambda: host.is_listening(self._controller_port))

    def _launch_node(self, name: str) -> None:
        self._slurmds[name].start([host.find_program("slurmd", "slurmd"), "-D", "-N", name], self.environment)

    def _wait_for_nodes(self) -> None:
        def has_registered(name: str) -> bool:
            state = self.run("sinfo", "-h", "-N", "-n", name, "-o", "%T", check=False).stdout.strip()
            return bool(state) and not state.startswith("unknown") and not state.endswith("*")

        for name, daemon in self._slurmds.items():
            daemon.wait_until_ready(partial(has_registered, name))

    def _write_configuration(self) -> None:
        host.make_directory(self.directory)
        host.make_directory(self.directory / "state", 0o700)
        host.make_directory(self.directory / "work", 0o1777)
        spool = host.make_directory(self.directory / "spool")
        settings = {**self._settings(), **self._extra_conf}
        lines = [f"{key}={value}" for key, value in settings.items() if value is not None]
        gres_lines = []
        # Unless it was built for several on a host, Slurm 26.05 loses nodes that share a host name.
        host_name = "" if self._version >= "26.05" else " NodeHostname=localhost"
        for node in self._nodes:
            host.make_directory(spool / node.name)
            lines.append(
                f"NodeName={node.name}{host_name} NodeAddr={host.LOOPBACK}"
                f" Port={host.free_port()} CPUs={node.cpus} RealMemory={node.memory_mb}"
                + (f" Gres=gpu:{node.gpus}" if node.gpus else "")
                + (f",{node.gpu_parts}" if node.gpu_parts else "")
            )
            gres_lines += [f"NodeName={node.name} Name=gpu File={path}" for path in _GPU_DEVICES[: node.gpus]]
            if node.gpu_parts:
                gres_lines.append(f"NodeName={node.name} Name={node.gpu_parts.replace(':', ' Count=')}")
        for partition in dict.fromkeys(node.partition for node in self._nodes):
            names = ",".join(node.name for node in self._nodes if node.partition == partition)
            default = "YES" if partition == DEFAULT_PARTITION else "NO"
            lines.append(f"PartitionName={partition} Nodes={names} Default={default}")
        host.write_file(self.conf_path, "\n".join(lines) + "\n")
        host.write_file(self.directory / "gres.conf", "\n".join(gres_lines) + "\n")
        host.write_file(self.directory / "cgroup.conf", f"CgroupPlugin={self._idle_cgroup_plugin()}\n")

    def _idle_cgroup_plugin(self) -> str:
        """Left to find cgroup v2, slurmd asks systemd for a scope of its own, and dies if it gets none.

        Before `disabled` existed, the v1 plugin served: it does nothing until it is used.
        """
        return "disabled" if self._version >= "24.05" else "cgroup/v1"

    @cached_property
    def _version(self) -> str:
        return self.run("slurmctld", "-V").stdout.split()[-1]

    def _settings(self) -> dict[str, object]:
        settings: dict[str, object] = {
            "ClusterName": self.name,
            "SlurmctldHost": f"localhost({host.LOOPBACK})",
            "SlurmctldPort": self._controller_port,
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "SlurmUser": host.current_user(),
            "SlurmdUser": host.current_user(),
            "AuthType": "auth/munge",
            # A requeued job waits for its credential to expire: two minutes by default.
            "AuthInfo": f"socket={self._munge.socket_path},cred_expire=5",
            "StateSaveLocation": self.directory / "state",
            "SlurmdSpoolDir": self.directory / "spool" / "%n",
            "SlurmctldPidFile": self.directory / "slurmctld.pid",
            "SlurmdPidFile": self.directory / "slurmd-%n.pid",
            "SlurmdParameters": "config_overrides",
            "ProctrackType": "proctrack/linuxproc",
            "MailProg": "/bin/true",
            # Before 23.11, Slurm's default gives every job whole nodes.
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU_Memory",
            "DefMemPerCPU": DEFAULT_MEMORY_MB_PER_CPU,
            "GresTypes": "gpu",
            "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1",
            # Without cgroups, sampling is the only way to enforce a job's memory.
            "JobAcctGatherType": "jobacct_gather/linux",
            "JobAcctGatherFrequency": "task=1",
            "JobAcctGatherParams": "OverMemoryKill",
            "KillWait": 2,
            "MessageTimeout": 5,
            "ReturnToService": 2,
        }
        if self._accounting:
            settings |= {
                "AccountingStorageType": "accounting_storage/slurmdbd",
                "AccountingStorageHost": host.LOOPBACK,
                "AccountingStoragePort": self._accounting.port,
                "AccountingStoragePass": self._munge.socket_path,
                # Harder on the runner than Slurm's default, and common on shared clusters.
                "PrivateData": "jobs,usage",
            }
        return settings
