"""A private PgBouncer before a PostgreSQL server. It pools by transaction, and else has its defaults."""

from pathlib import Path

from sqlalchemy import make_url

from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.processes import Daemon
from tests.services.postgres import PostgresServer


class PgBouncer:
    """Root runs it as `daemon`, who must be able to enter `directory`."""

    def __init__(self, directory: Path, postgres: PostgresServer, address: str = host.LOOPBACK) -> None:
        self._directory, self._postgres, self._address = directory.absolute(), postgres, address
        self._port = host.free_port()
        self._daemon = Daemon(self._directory, "pgbouncer")

    def __enter__(self) -> "PgBouncer":
        program, user = host.find_program("pgbouncer", "pgbouncer"), host.unprivileged_user()
        server = make_url(self._postgres.url("postgres"))
        host.make_directory(self._directory)
        logins = host.write_secret(
            self._directory / "logins", f'"{server.username}" "{server.password}"\n', user
        )
        lines = [
            "[databases]",
            f"* = host={server.host} port={server.port}",
            "[pgbouncer]",
            "pool_mode = transaction",
            f"listen_addr = {self._address}",
            f"listen_port = {self._port}",
            "unix_socket_dir =",
            f"auth_file = {logins}\n",
        ]
        settings = host.write_file(self._directory / "pgbouncer.ini", "\n".join(lines))
        self._daemon.start([program, str(settings)], user=user)
        try:
            self._daemon.wait_for_log("process up", 90)
        except BaseException:
            self._daemon.stop(grace_seconds=0)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._daemon.stop(grace_seconds=0)

    def before(self, url: str) -> str:
        """The way to the same database through the pool."""
        return make_url(url).set(host=self._address, port=self._port).render_as_string(hide_password=False)
