"""A private `sshd` on loopback, through which a sandbox's cluster is reached as a remote site."""

import os
from collections.abc import Mapping
from pathlib import Path

from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.processes import Daemon, run

# Started by root, sshd insists on this empty directory, which the machine's own service would have made.
_PRIVILEGE_SEPARATION_DIRECTORY = Path("/run/sshd")


class SshServer:
    """Lets the current user in with a new key. Neither end reads or writes anything in ~/.ssh.

    Sessions get `session_environment`. With `environment`, the product's `ssh` knows the server as `alias`.
    """

    def __init__(
        self, directory: Path, session_environment: Mapping[str, str], alias: str = "sandbox-remote"
    ) -> None:
        self.directory = directory = directory.absolute()
        self.alias = alias
        self.port = host.free_port()
        self.client_config = directory / "ssh_config"
        self.environment = {"BURSAR_SSH_CONFIG": str(self.client_config)}
        self._session_environment = dict(session_environment)
        self._daemon = Daemon(directory, "sshd")

    def __enter__(self) -> "SshServer":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        sshd = host.find_program("sshd", "openssh-server")
        host.find_program("rsync", "rsync")
        host.make_directory(self.directory, 0o700)
        if os.geteuid() == 0:
            _PRIVILEGE_SEPARATION_DIRECTORY.mkdir(0o755, exist_ok=True)
        self._write_keys()
        server_config = host.write_file(self.directory / "sshd_config", self._server_settings())
        host.write_secret(self.client_config, self._client_settings())
        try:
            self._daemon.start([sshd, "-D", "-e", "-f", str(server_config)])
            self._daemon.wait_for_log("Server listening", 60)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Ends every session too, and so the clients' shared connection."""
        self._daemon.stop()

    def _write_keys(self) -> None:
        keygen = host.find_program("ssh-keygen", "openssh-client")
        for name in ("host_key", "user_key"):
            key = self.directory / name
            if not key.exists():
                run([keygen, "-q", "-t", "ed25519", "-N", "", "-C", "sandbox", "-f", str(key)])
        host_key = (self.directory / "host_key.pub").read_text(encoding="ascii")
        host.write_file(self.directory / "known_hosts", f"[{host.LOOPBACK}]:{self.port} {host_key}")

    def _server_settings(self) -> str:
        # A home of its own keeps the user's login scripts out.
        variables = {"HOME": str(self.directory), "PATH": os.environ["PATH"], **self._session_environment}
        return _lines(
            ListenAddress=f"{host.LOOPBACK}:{self.port}",
            HostKey=f'"{self.directory}/host_key"',
            AuthorizedKeysFile=f'"{self.directory}/user_key.pub"',
            AllowUsers=host.current_user(),
            AuthenticationMethods="publickey",
            PidFile="none",
            # The directory is private, but its parent is /tmp.
            StrictModes="no",
            PermitUserRC="no",
            DisableForwarding="yes",
            SetEnv=" ".join(f'"{name}={value}"' for name, value in variables.items()),
        )

    def _client_settings(self) -> str:
        return _lines(
            # Whatever host is named, this file leads nowhere else.
            HostName=host.LOOPBACK,
            Port=self.port,
            IdentityFile=f'"{self.directory}/user_key"',
            IdentitiesOnly="yes",
            IdentityAgent="none",
            UserKnownHostsFile=f'"{self.directory}/known_hosts"',
            GlobalKnownHostsFile="none",
            StrictHostKeyChecking="yes",
            KexAlgorithms="curve25519-sha256",
            ControlMaster="auto",
            ControlPath=f'"{self.directory}/connection"',
            ControlPersist=30,
        )


def _lines(**settings: object) -> str:
    return "".join(f"{name} {value}\n" for name, value in settings.items())
