"""What the sandbox needs from the machine: programs, ports, directories and an unprivileged user."""

import contextlib
import os
import pwd
import random
import shutil
import socket
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path

from galaxy_bursar.sandbox.errors import MissingProgram, SandboxError

LOOPBACK = "127.0.0.1"
_HOSTS_FILE = "hosts"
UNPRIVILEGED_USER = "daemon"  # Current Slurm takes no job from `nobody`.
PYTHON_PROGRAMS = Path(sysconfig.get_path("scripts"))

# Below the kernel's range for outgoing connections, so that none takes a port while its daemon restarts.
_PORTS = range(15000, 32000)
_port_reservations: list[socket.socket] = []


def find_program(name: str, debian_package: str, also_in: Iterable[Path] = ()) -> str:
    # Daemons live in sbin, which an ordinary user's PATH leaves out.
    directories = [*map(str, also_in), *os.get_exec_path(), "/usr/local/sbin", "/usr/sbin"]
    path = shutil.which(name, path=os.pathsep.join(directories))
    if path is None:
        raise MissingProgram(name, f"run `make setup`, or install Debian's package {debian_package}")
    return path


def find_galaxy_program(name: str) -> str:
    # Only the Galaxy beside this package can load its runner.
    if not (PYTHON_PROGRAMS / name).exists():
        raise MissingProgram(
            "Galaxy",
            "in galaxy-bursar's source, run `make setup`, or `pip install '.[sandbox]'` in a new environment",
        )
    return str(PYTHON_PROGRAMS / name)


def free_port() -> int:
    """A port that no other sandbox is given while this process lives, even while nothing listens at it."""
    # SystemRandom, because seeded test runs side by side would all try the same ports.
    for port in random.SystemRandom().sample(_PORTS, 200):
        with socket.socket() as probe, socket.socket(socket.AF_UNIX) as reservation:
            try:
                reservation.bind(f"\0galaxy-bursar-port-{port}")  # an abstract name leaves no file behind
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
            _port_reservations.append(reservation.dup())
        return port
    raise SandboxError(f"No free port on {LOOPBACK} between {_PORTS.start} and {_PORTS.stop}.")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


def write_hosts_file(directory: Path) -> None:
    write_file(directory / _HOSTS_FILE, f"{LOOPBACK} localhost {socket.gethostname()}\n")


def loopback_name_environment(directory: Path) -> dict[str, str]:
    """Makes the machine's name resolve to 127.0.0.1, for programs that listen at whatever it resolves to.

    It needs `write_hosts_file`. The name itself must stay, since SQLite books are bound to it.
    """
    with contextlib.suppress(OSError):
        if socket.gethostbyname(socket.gethostname()) == LOOPBACK:
            return {}
    library = next(Path("/usr").glob("lib/*-linux-gnu*/libnss_wrapper.so"), None)
    if library is None:
        raise MissingProgram("nss_wrapper", "run `make setup`, or install Debian's package libnss-wrapper")
    return {"LD_PRELOAD": str(library), "NSS_WRAPPER_HOSTS": str(directory / _HOSTS_FILE)}


def current_user() -> str:
    return pwd.getpwuid(os.geteuid()).pw_name


def unprivileged_user() -> str | None:
    """Whom to switch to for work that root should not do; None when we are not root anyway."""
    return UNPRIVILEGED_USER if os.geteuid() == 0 else None


def scratch_directory(label: str) -> Path:
    """A new directory that other users can enter, with a path short enough for unix sockets."""
    # Not $TMPDIR, which is often long or private.
    return make_directory(Path(tempfile.mkdtemp(prefix=f"bursar-{label}-", dir="/tmp")))


def make_directory(path: Path, mode: int = 0o755, owner: str | None = None) -> Path:
    path.mkdir(mode, parents=True, exist_ok=True)
    path.chmod(mode)  # whatever the umask
    _give(path, owner)
    return path


def write_file(path: Path, content: str, mode: int = 0o644, owner: str | None = None) -> Path:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "w", encoding="utf-8") as file:
        os.fchmod(file.fileno(), mode)
        file.write(content)
    _give(path, owner)
    return path


def write_secret(path: Path, content: str, owner: str | None = None) -> Path:
    return write_file(path, content, 0o600, owner)


def _give(path: Path, owner: str | None) -> None:
    if owner is not None:
        account = pwd.getpwnam(owner)
        os.chown(path, account.pw_uid, account.pw_gid)
