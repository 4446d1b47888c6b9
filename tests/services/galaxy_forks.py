"""Starts Galaxy's programs by forking a process that has imported Galaxy, which is most of a start.

Each still runs under a keeper, with its own environment, directory and log, and loads our runner itself.
"""

import gc
import json
import os
import pkgutil
import runpy
import signal
import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

from galaxy_bursar.sandbox import keeper
from galaxy_bursar.sandbox.errors import SandboxError
from galaxy_bursar.sandbox.galaxy import START_TIMEOUT_SECONDS
from galaxy_bursar.sandbox.processes import Daemon, wait_until


class ForkedDaemon(Daemon):
    def _start_keeper(self, command, environment, user):
        server = _server()
        request = [str(self._record), str(self.log_path), command, environment]
        print(json.dumps(request), file=server.stdin, flush=True)
        wait_until(
            lambda: self._record.exists() or server.poll() is not None, self.name, START_TIMEOUT_SECONDS
        )
        if not self._record.exists():
            raise SandboxError(f"The process that forks Galaxy ended with status {server.returncode}.")


@cache
def _server():
    """It ends with this process, as its input closes, and the keepers then end what they keep."""
    return subprocess.Popen(
        [sys.executable, "-m", __name__],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    )


def _serve():
    gc.set_threshold(100_000)
    _import_galaxy()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that ended keepers need no reaping
    server_pid = os.getpid()
    for line in sys.stdin:
        if os.fork() == 0:
            _keep(server_pid, *json.loads(line))
            break
    os._exit(0)  # taking Galaxy's modules apart would take seconds


def _import_galaxy():
    for name in ("galaxy.main", "galaxy.webapps.galaxy.script", "galaxy.webapps.galaxy.fast_factory"):
        import_module(name)
    api = import_module("galaxy.webapps.galaxy.api")
    for module in pkgutil.iter_modules(api.__path__):
        import_module(f"{api.__name__}.{module.name}")
    import_module("sqlalchemy.orm").configure_mappers()
    # The description of the API takes a fifth of a start. FastAPI writes one anyway if it is asked for.
    import_module("galaxy.webapps.galaxy.fast_app").include_legacy_openapi = lambda *_: None


def _keep(server_pid, record, log_path, command, environment):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    os.chdir(Path(record).parent)
    with open(os.devnull) as nothing, open(log_path, "ab") as log:
        for source, target in ((nothing, 0), (log, 1), (log, 2)):
            os.dup2(source.fileno(), target)
    keeper.keep(Path(record), server_pid, lambda: os.fork() or _run(command, environment))


def _run(command, environment):
    keeper.unblock_signals()
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = command
    sys.path[:1] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    # This module reads the configuration as it is imported.
    celery = import_module("galaxy.celery")
    celery.get_app_properties.cache_clear()
    celery.get_config.cache_clear()
    celery.config_celery_app(celery.get_config(), celery.celery_app)
    runpy.run_path(command[0], run_name="__main__")
    sys.exit()


if __name__ == "__main__":
    _serve()
