"""A portal that is set up with release 0.1.0 and its samples, and can be upgraded."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from sqlalchemy import make_url

from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.processes import run
from tests.services.galaxy import GalaxyServer, merged

RELEASE_COMMIT = "75b2b90"

_HERE = Path(__file__).absolute().parent
_REPOSITORY = _HERE.parents[1]
_PACKAGES = ("accounting", "cluster_state", "galaxy_runner", "replica_exchange", "galaxy_bursar")
_FORM = "job_resource_params_conf.xml"
_PATIENCE_SECONDS = 300
# Each has a tool of the same name.
_DESTINATIONS = {"charged": {}, "free": {"bursar_free": True}, "observed": {"bursar_observe": True}}


class Portal:
    """With `postgres`, the books and Galaxy's database are there. Otherwise both are SQLite."""

    def __init__(self, directory, slurm, postgres):
        self.directory = host.make_directory(directory)
        self._installed = host.make_directory(directory / "installed")
        self._config = directory / "bursar.yml"
        self._books_url = postgres.create_database() if postgres else None
        self._install_release()
        self._write_configuration()
        environment = slurm.environment | {"PYTHONPATH": str(self._installed)}
        hooks = self._installed / "galaxy_runner" / "portal"
        # Not forked, since the process that forks has imported parts of the new version.
        self.galaxy = GalaxyServer(
            directory / "galaxy",
            self._config,
            environment,
            database_url=postgres.create_database() if postgres else None,
            extra_tools=[self._write_tool(name) for name in _DESTINATIONS],
            settings={
                "job_config_file": str(directory / "job_conf.yml"),
                "job_resource_params_file": str(directory / _FORM),
                "webhooks_dir": str(hooks / "webhooks"),
                "user_preferences_extra_conf_path": str(hooks / "user_preferences.yml"),
            },
        )
        self._environment = environment | {
            "BURSAR_CONFIG": str(self._config),
            "BURSAR_GALAXY_DATABASE": self.galaxy.database_url,
        }

    def bursar(self, *arguments, check=True):
        return self._run([str(host.PYTHON_PROGRAMS / "bursar"), *arguments], check=check)

    def answers(self, *commands):
        """The JSON of each command."""
        batch = self._run([sys.executable, str(_HERE / "batch.py")], stdin=json.dumps(commands))
        return json.loads(batch.stdout)

    def stop_galaxy(self, kill):
        self.galaxy.web.stop(grace_seconds=0 if kill else _PATIENCE_SECONDS)

    def back_up(self):
        backup = self.directory / "backup"
        if self._books_url:
            url = make_url(self._books_url)
            command = ["pg_dump", "--format=custom", "--table=bursar_*", f"--file={backup}"]
            server = {"PGHOST": url.host, "PGPORT": str(url.port), "PGDATABASE": url.database}
            run(command, server | {"PGUSER": url.username, "PGPASSWORD": url.password})
        else:
            self.bursar("database", "backup", str(backup))

    def install_new_version(self):
        """In the same place, and with the old files gone, as pip leaves it."""
        shutil.rmtree(self._installed)
        self._installed.mkdir()
        for package in _PACKAGES:
            (self._installed / package).symlink_to(_REPOSITORY / package)

    def edit_as_the_changelog_says(self):
        self._config.write_text(re.sub(r" *min_cut_minutes: .*\n", "", self._config.read_text()))
        form = self.directory / _FORM
        form.write_text(re.sub(r'(name="(memory|time)".* type=)"integer"', r'\1"float"', form.read_text()))

    def _install_release(self):
        archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=_REPOSITORY)
        subprocess.run(["tar", "-x", "-C", self._installed], input=archive, check=True)

    def _write_configuration(self):
        def write(name, extra):
            sample = yaml.safe_load((self._installed / f"{name}.sample").read_text())
            host.write_secret(self.directory / name, yaml.safe_dump(merged(sample, extra)))

        dispatch = {"min_cut_minutes": 30, "when_short_of_funds": "pause"}
        write("bursar.yml", {"database": self._books_url, "dispatch": dispatch})
        common = {"runner": "slurm", "native_specification": "--ntasks=1", "use_metadata_binary": "true"}
        job_conf = {
            "runners": {"slurm": {"config": str(self._config)}},
            "execution": {"environments": {name: common | own for name, own in _DESTINATIONS.items()}},
            "tools": [{"id": name, "environment": name, "resources": "all"} for name in _DESTINATIONS],
        }
        write("job_conf.yml", job_conf)
        shutil.copy(self._installed / f"{_FORM}.sample", self.directory / _FORM)

    def _write_tool(self, name):
        text = (_HERE / "gated.xml").read_text().replace('id="gated"', f'id="{name}"')
        return host.write_file(host.make_directory(self.directory / "tools") / f"{name}.xml", text)

    def _run(self, command, **options):
        return run(
            command, self._environment, directory=self.directory, timeout_seconds=_PATIENCE_SECONDS, **options
        )
