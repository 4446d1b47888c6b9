"""A private HTCondor pool on loopback, run by the current user. It reads none of the machine's settings."""

import os
import shutil
import signal
from pathlib import Path

from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.processes import Daemon, run

# The directory that has HTCondor's `bin` and `sbin`.
RELEASE_VARIABLE = "BURSAR_TEST_HTCONDOR_RELEASE"
SCHEDD_NAME = "galaxy@localhost"
_DIRECTORIES = ("log", "spool", "execute", "lock", "run", "private", "tokens")


def why_no_pool() -> str:
    """Empty if one can be started."""
    if not _release():
        return f"HTCondor's daemons are not installed, and ${RELEASE_VARIABLE} is not set"
    return "HTCondor takes no jobs from root" if os.geteuid() == 0 else ""


def _release() -> Path | None:
    if named := os.environ.get(RELEASE_VARIABLE):
        return Path(named)
    master = shutil.which("condor_master", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    return Path(master).resolve().parents[1] if master else None


class HTCondorPool:
    """One machine that claims 256 CPUs. With `environment`, HTCondor's commands and bindings reach it."""

    def __init__(self, directory: Path) -> None:
        release = _release()
        assert release is not None
        self.directory, self._release = directory.absolute(), release
        self.collector = f"{host.LOOPBACK}:{host.free_port()}"
        self.config_path = self.directory / "condor_config"
        self.environment = {
            "CONDOR_CONFIG": str(self.config_path),
            "PATH": os.pathsep.join([str(release / "bin"), str(release / "sbin"), *os.get_exec_path()]),
        }
        self._master = Daemon(self.directory, "condor_master")

    def __enter__(self) -> "HTCondorPool":
        for name in _DIRECTORIES:
            host.make_directory(self.directory / name)
        host.write_file(self.config_path, "".join(f"{name} = {value}\n" for name, value in self._settings()))
        try:
            self._master.start([str(self._release / "sbin" / "condor_master"), "-f"], self.environment)
            self._master.wait_until_ready(self._is_ready)
            token = self.run("condor_token_create", "-identity", f"{host.current_user()}@localhost")
            host.write_secret(self.directory / "tokens" / "user", token)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._master.stop(signal.SIGQUIT, grace_seconds=5)

    def run(self, *command: str, stdin: str = "", check: bool = True) -> str:
        return run(command, self.environment, directory=self.directory, stdin=stdin, check=check).stdout

    def _is_ready(self) -> bool:
        kinds = self.run("condor_status", "-any", "-af", "MyType", check=False).split()
        return {"Scheduler", "Machine", "Negotiator"} <= set(kinds)

    def _settings(self) -> list[tuple[str, object]]:
        return list(
            {
                "RELEASE_DIR": self._release,
                "LIBEXEC": "$(RELEASE_DIR)/libexec/condor",
                "LOCAL_DIR": self.directory,
                "LOCK": "$(LOCAL_DIR)/lock",
                "DAEMON_LIST": "MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD",
                "SCHEDD_NAME": SCHEDD_NAME,
                "CONDOR_HOST": host.LOOPBACK,
                "COLLECTOR_HOST": self.collector,
                "NETWORK_INTERFACE": host.LOOPBACK,
                "NETWORK_HOSTNAME": "localhost",
                "BIND_ALL_INTERFACES": False,
                "ENABLE_IPV6": False,
                "USE_SHARED_PORT": False,
                "SEC_DEFAULT_AUTHENTICATION": "REQUIRED",
                # Newer bindings do not accept an older schedd's proof by the file system.
                "SEC_DEFAULT_AUTHENTICATION_METHODS": "FS, IDTOKENS",
                "SEC_TOKEN_POOL_SIGNING_KEY_FILE": "$(LOCAL_DIR)/private/POOL",
                "SEC_PASSWORD_DIRECTORY": "$(LOCAL_DIR)/private",
                "SEC_TOKEN_DIRECTORY": "$(LOCAL_DIR)/tokens",
                **{
                    f"ALLOW_{level}": f"{host.current_user()}@*"
                    for level in ("READ", "WRITE", "DAEMON", "NEGOTIATOR", "ADMINISTRATOR")
                },
                # Each of these would reach beyond the pool.
                "CONDOR_DEVELOPERS": "NONE",
                "CONDOR_DEVELOPERS_COLLECTOR": "NONE",
                "MAIL": "/bin/true",
                "ENABLE_KERNEL_TUNING": False,
                "ENABLE_URL_TRANSFERS": False,
                "BASE_CGROUP": "",
                "STARTD_DETECT_GPUS": "",
                "DOCKER": "",
                "SINGULARITY": "",
                "RUNBENCHMARKS": False,
                "NUM_CPUS": 256,
                "MEMORY": 256_000,
                "NUM_SLOTS_TYPE_1": 1,
                "SLOT_TYPE_1": "100%",
                "SLOT_TYPE_1_PARTITIONABLE": True,
                "NEGOTIATOR_INTERVAL": 1,
                "NEGOTIATOR_CYCLE_DELAY": 1,
                "NEGOTIATOR_MIN_INTERVAL": 1,
                "UPDATE_INTERVAL": 2,
                "SCHEDD_INTERVAL": 2,
                "SCHEDD_MIN_INTERVAL": 1,
                "PERIODIC_EXPR_INTERVAL": 1,
            }.items()
        )
