"""A real Pulsar server on loopback, and a real RabbitMQ for one that takes its jobs from a queue."""

import secrets
from functools import partial
from pathlib import Path

import yaml

from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.processes import Daemon


def app_settings(directory):
    return {
        "staging_directory": str(directory / "staging"),
        "persistence_directory": str(directory / "persisted"),
        "tool_dependency_dir": "none",
        "dependency_resolution": {"resolvers": []},
        # Each would reach for the internet.
        "conda_auto_init": False,
        "conda_auto_install": False,
        "managers": {
            "_default_": {"type": "queued_python", "num_concurrent_jobs": 40},
        },
    }


class _Server:
    """It starts in the background, since the tests have Galaxy to start meanwhile."""

    def __init__(self, directory, name):
        self.directory = host.make_directory(directory)
        self.port = host.free_port()
        self.daemon = Daemon(directory, name)

    def __enter__(self):
        self.launch()
        return self

    def __exit__(self, *_):
        self.daemon.stop(grace_seconds=0)

    def wait_until_ready(self):
        self.daemon.wait_until_ready(partial(host.is_listening, self.port), 300)


class PulsarServer(_Server):
    """`settings` go into its app.yml."""

    def __init__(self, directory, environment=None, **settings):
        super().__init__(directory, "pulsar")
        self.url = f"http://{host.LOOPBACK}:{self.port}/"
        self.token = secrets.token_hex(8)
        self.environment = environment
        self.settings = app_settings(directory) | {"private_token": self.token} | settings

    def launch(self):
        metrics = host.write_file(self.directory / "job_metrics_conf.yml", "- type: core\n")
        settings = {"job_metrics_config_file": str(metrics)} | self.settings
        host.write_secret(self.directory / "app.yml", yaml.safe_dump(settings))
        ini = f"[server:main]\nhost = {host.LOOPBACK}\nport = {self.port}\n"
        command = [
            host.find_galaxy_program("pulsar-serve"),
            str(host.write_file(self.directory / "server.ini", ini)),
        ]
        # Gunicorn keeps a socket under the home directory.
        self.daemon.start(command, {"HOME": str(self.directory), **(self.environment or {})})


class RabbitMq(_Server):
    """It has its own files and its own Erlang port mapper."""

    def __init__(self, directory):
        super().__init__(directory, "rabbitmq")
        self.url = f"amqp://guest:guest@{host.LOOPBACK}:{self.port}//"

    def launch(self):
        # The one in sbin would switch to the machine's own user and directories.
        program = host.find_program("rabbitmq-server", "rabbitmq-server", [Path("/usr/lib/rabbitmq/bin")])
        directory = self.directory
        config = f"listeners.tcp.1 = {host.LOOPBACK}:{self.port}\n"
        loopback = "-kernel inet_dist_use_interface {127,0,0,1}"
        environment = {
            "HOME": str(directory),
            "ERL_EPMD_ADDRESS": host.LOOPBACK,
            "ERL_EPMD_PORT": str(host.free_port()),
            "RABBITMQ_DIST_PORT": str(host.free_port()),
            "RABBITMQ_NODENAME": "tests@localhost",
            "RABBITMQ_CONF_ENV_FILE": str(host.write_file(directory / "rabbitmq-env.conf", "")),
            "RABBITMQ_CONFIG_FILE": str(host.write_file(directory / "rabbitmq.conf", config)),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(host.write_file(directory / "plugins", "[].\n")),
            "RABBITMQ_MNESIA_BASE": str(directory / "data"),
            "RABBITMQ_LOG_BASE": str(directory / "log"),
            # Erlang's schedulers would spin while idle.
            "ERL_FLAGS": f"+S 1 +sbwt none +sbwtdcpu none +sbwtdio none {loopback}",
        }
        self.daemon.start([program], environment)
