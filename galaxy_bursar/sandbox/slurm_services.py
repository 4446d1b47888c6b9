"""What Slurm needs beside it: munge, and for its accounting slurmdbd on a private MariaDB."""

import secrets
from collections.abc import Mapping
from pathlib import Path

from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.host import find_program, write_secret
from galaxy_bursar.sandbox.processes import Daemon, run

_DATABASE = "slurm_acct_db"


class Munge:
    """A private munge, with which Slurm's daemons and commands authenticate each other."""

    def __init__(self, directory: Path) -> None:
        self.socket_path = directory / "munge.socket"
        self._directory = directory
        self._daemon = Daemon(directory, "munged")

    def start(self) -> None:
        program = find_program("munged", "munge")
        key = write_secret(self._directory / "munge.key", secrets.token_hex(64))
        self.socket_path.unlink(missing_ok=True)
        self._daemon.start(
            [
                program,
                "--foreground",
                "--force",  # or it refuses a directory that not every user can reach, such as a home
                f"--socket={self.socket_path}",
                f"--key-file={key}",
                f"--pid-file={self._directory / 'munged.pid'}",
                f"--seed-file={self._directory / 'munged.seed'}",
            ]
        )
        self._daemon.wait_until_ready(self.socket_path.exists)

    def stop(self) -> None:
        self._daemon.stop()


class SlurmAccounting:
    def __init__(self, directory: Path, munge: Munge, extra_conf: Mapping[str, str | None]) -> None:
        self.port = host.free_port()
        self._directory = directory
        self._munge = munge
        self._extra_conf = extra_conf
        self._socket_path = directory / "mariadb" / "socket"
        self._mariadb = Daemon(directory, "mariadb")
        self._slurmdbd = Daemon(directory, "slurmdbd")

    def start(self) -> None:
        self._start_mariadb()
        settings = {
            "AuthType": "auth/munge",
            "AuthInfo": f"socket={self._munge.socket_path}",
            "CommunicationParameters": "NoInAddrAny",
            "DbdHost": "localhost",
            "DbdAddr": host.LOOPBACK,
            "DbdPort": self.port,
            "SlurmUser": host.current_user(),
            "PidFile": self._directory / "slurmdbd.pid",
            "PrivateData": "jobs,usage",
            "StorageType": "accounting_storage/mysql",
            "StorageHost": "localhost",
            "StorageLoc": _DATABASE,
            "StorageUser": host.current_user(),
            **self._extra_conf,
        }
        text = "".join(f"{key}={value}\n" for key, value in settings.items() if value is not None)
        host.write_secret(self._directory / "slurmdbd.conf", text)
        self.start_dbd()

    def stop(self) -> None:
        self.stop_dbd()
        self._mariadb.stop()

    def start_dbd(self) -> None:
        environment = {
            "SLURM_CONF": str(self._directory / "slurm.conf"),  # slurmdbd.conf is looked for beside it
            "MYSQL_UNIX_PORT": str(self._socket_path),  # slurmdbd.conf cannot name a socket
            **host.loopback_name_environment(self._directory),
        }
        self._slurmdbd.start([host.find_program("slurmdbd", "slurmdbd"), "-D"], environment)
        self._slurmdbd.wait_until_ready(lambda: host.is_listening(self.port))

    def stop_dbd(self) -> None:
        self._slurmdbd.stop()

    def _start_mariadb(self) -> None:
        program = host.find_program("mariadbd", "mariadb-server-core")
        # The only way in is a socket in this private directory, which is why it needs no accounts.
        private = host.make_directory(self._socket_path.parent, 0o700)
        data = private / "data"
        options = [
            "--no-defaults",
            f"--datadir={data}",
            f"--tmpdir={private}",
            "--innodb-log-file-size=16M",
            "--innodb-flush-log-at-trx-commit=2",
        ]
        if not data.exists():
            # Without the system tables slurmdbd starts, but loses its stored procedures and so its users.
            run([host.find_program("mariadb-install-db", "mariadb-server-core"), *options, "--skip-test-db"])
            # slurmdbd would create it and connect again, which MariaDB 11.8's client does not survive.
            (data / _DATABASE).mkdir()
        self._socket_path.unlink(missing_ok=True)
        access = ["--skip-networking", "--skip-grant-tables", f"--socket={self._socket_path}"]
        self._mariadb.start([program, *options, *access, f"--user={host.current_user()}"])
        self._mariadb.wait_until_ready(self._socket_path.exists)
