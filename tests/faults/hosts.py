"""The services of the part `hosts`, each on a host of its own. They share only the file system."""

import re
from contextlib import ExitStack, contextmanager

from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.processes import Daemon
from galaxy_bursar.sandbox.slurm import DEFAULT_PARTITION, Node
from tests.faults.galaxy_portal import GalaxyPortal
from tests.faults.scenes import BOOKS, CONTROLLER, NODE_CPUS, NODES, POOL, PORTAL
from tests.services.pgbouncer import PgBouncer
from tests.services.postgres import PostgresServer
from tests.services.slurm import SlurmCluster

# Slurm's own is 300.
_NODE_SILENCE_SECONDS = 30


@contextmanager
def services_on(network, directory, slurm_conf):
    """Slurm, PostgreSQL, and PgBouncer before it."""
    with ExitStack() as stack:
        with network.on(CONTROLLER):
            slurm = stack.enter_context(_SpreadSlurm(network, directory / "slurm", slurm_conf))
        with network.on(BOOKS):
            postgres = PostgresServer(directory / "postgres", address=network.address(BOOKS))
            stack.enter_context(postgres)
        with network.on(POOL):
            pool = stack.enter_context(PgBouncer(directory / "pgbouncer", postgres, network.address(POOL)))
        yield slurm, postgres, pool


class _SpreadSlurm(SlurmCluster):
    """`slurmdbd` is on the controller's host."""

    def __init__(self, network, directory, conf):
        self._network, address = network, network.address(CONTROLLER)
        super().__init__(
            directory,
            nodes=[Node(name, DEFAULT_PARTITION, NODE_CPUS, memory_mb=64_000) for name in NODES],
            extra_conf={
                **conf,
                "SlurmctldHost": f"localhost({address})",
                "AccountingStorageHost": address,
                "CommunicationParameters": None,
                "SlurmdTimeout": _NODE_SILENCE_SECONDS,
            },
            extra_dbd_conf={"DbdAddr": address, "CommunicationParameters": None},
        )

    def node_of(self, job_id):
        return self.run("squeue", "-h", "-j", job_id, "-o", "%N").stdout.strip()

    def kill_node(self, name):
        """With its jobs."""
        self._slurmds[name].kill()
        self._slurmds[name].stop()

    def start_node(self, name):
        self._launch_node(name)

    def _launch_node(self, name):
        with self._network.on(name):
            super()._launch_node(name)

    def _write_configuration(self):
        super()._write_configuration()
        conf = re.sub(
            r"(NodeName=(\S+) .*NodeAddr=)\S+",
            lambda line: line[1] + self._network.address(line[2]),
            self.conf_path.read_text(),
        )
        host.write_file(self.conf_path, conf)


class SpreadPortal(GalaxyPortal):
    """Each job goes to the handler that the plan names."""

    def __init__(self, network, stage, plan, environment):
        super().__init__(stage, plan, environment)
        self._network = network
        self.database_address = network.address(PORTAL)

    def handler_log(self, number):
        return self._galaxy.handlers[number].log()

    def _tool_id(self, job):
        return f"{job.tool}_on_{job.handler}"

    def _job_conf(self, _stack):
        handlers = {self._tool_id(job): f"handler{job.handler}" for job in self._plan.jobs}
        return {
            "tools": [{"id": tool, "handler": name, "resources": "all"} for tool, name in handlers.items()]
        }

    def _start(self, stack):
        self._galaxy.handlers = [_DaemonOnItsHost(self._network, each) for each in self._galaxy.handlers]
        super()._start(stack)


class _DaemonOnItsHost(Daemon):
    def __init__(self, network, daemon):
        super().__init__(daemon.directory, daemon.name)
        self._network = network

    def start(self, *arguments, **options):
        with self._network.on(self.name):
            super().start(*arguments, **options)
