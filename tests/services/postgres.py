"""A private PostgreSQL server on loopback, behind a random password."""

import secrets
import signal
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import OperationalError

from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.processes import Daemon, run

_ROLE = "bursar"


class PostgresServer:
    """Root runs it as `daemon`, who must be able to enter `directory`.

    Without `fsync`, a commit survives the server's crash, but not the machine's.
    """

    def __init__(self, directory: Path, *, fsync: bool = True, address: str = host.LOOPBACK) -> None:
        self._fsync = fsync
        self._address = address
        self.directory = directory.absolute()
        self.port = host.free_port()
        self._home = self.directory / "server"
        self._data = self._home / "data"
        self._password_path = self._home / "password"
        self._user = host.unprivileged_user()
        self._daemon = Daemon(self.directory, "postgres")

    def __enter__(self) -> "PostgresServer":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        program = _find("postgres")
        if not self._data.exists():
            self._initialise()
        settings = {
            "listen_addresses": self._address,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            "fsync": "on" if self._fsync else "off",
            # Unlike the default, this leaves nothing in /dev/shm if the server is killed.
            "dynamic_shared_memory_type": "mmap",
        }
        options = [f"--{key}={value}" for key, value in settings.items()]
        self._daemon.start([program, "-D", str(self._data), *options], user=self._user)
        try:
            self._daemon.wait_until_ready(self._accepts_connections)
        except BaseException:
            self.stop(immediate=True)
            raise

    def stop(self, *, immediate: bool = False) -> None:
        """Drops every connection. `immediate` is a crash: the next start recovers from the log."""
        self._daemon.stop(signal.SIGQUIT if immediate else signal.SIGINT)

    def restart(self, *, immediate: bool = False) -> None:
        self.stop(immediate=immediate)
        self.start()

    def url(self, database: str) -> str:
        return (
            f"postgresql://{_ROLE}:{self._password_path.read_text()}@{self._address}:{self.port}/{database}"
        )

    def create_database(self, name: str | None = None) -> str:
        """Makes an empty database, with a random name unless given one, and returns its URL."""
        name = name or f"db_{secrets.token_hex(6)}"
        with closing(self._connect()) as connection:
            connection.exec_driver_sql(
                f"CREATE DATABASE {connection.dialect.identifier_preparer.quote(name)}"
            )
        return self.url(name)

    def _connect(self) -> Connection:
        return create_engine(self.url("postgres"), poolclass=NullPool, isolation_level="AUTOCOMMIT").connect()

    def _accepts_connections(self) -> bool:
        try:
            self._connect().close()
        except OperationalError:
            return False
        return True

    def _initialise(self) -> None:
        host.make_directory(self.directory)
        host.make_directory(self._home, 0o700, self._user)
        host.write_secret(self._password_path, secrets.token_hex(16), self._user)
        command = [
            _find("initdb"),
            f"--pgdata={self._data}",
            f"--username={_ROLE}",
            f"--pwfile={self._password_path}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        ]
        run(command, directory=self.directory, user=self._user)
        if self._address != host.LOOPBACK:
            (self._data / "pg_hba.conf").write_text("host all all samenet scram-sha-256\n")


def _find(program: str) -> str:
    # Debian keeps the server's programs off the PATH, in a directory for each version.
    versions = sorted(Path("/usr/lib/postgresql").glob("[1-9][0-9]/bin"), reverse=True)
    return host.find_program(program, "postgresql", also_in=versions)
