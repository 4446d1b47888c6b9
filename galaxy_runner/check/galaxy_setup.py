"""The Galaxy under check: finding its configuration files, and what they say."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from galaxy_runner.check.files import is_xml, mapping, read_mapping, read_xml
from galaxy_runner.check.job_conf import Destination, JobConf, Runner, from_mapping, from_xml
from galaxy_runner.check.tpv import Tpv, read_tpv
from galaxy_runner.config import ConfigError
from galaxy_runner.parameters import BILLING_RUNNER, SLURM_RUNNER, as_bool

_STOCK_RUNNERS = ("galaxy.jobs.runners.slurm", "galaxy.jobs.runners.drmaa")


@dataclass(frozen=True)
class Form:
    path: Path
    # Each field's name and preset value.
    presets: dict[str, str]


@dataclass(frozen=True)
class GalaxySetup:
    """What was found of a Galaxy's configuration. Any part may be missing."""

    job_conf: JobConf | None = None
    # The `galaxy` section of galaxy.yml.
    settings: Mapping[str, Any] | None = None
    form: Form | None = None
    tpv: Tpv = field(default_factory=Tpv)
    # What Galaxy's relative paths start from.
    config_directory: Path | None = None
    # Only if Galaxy's settings lead to another file than the one that was named.
    job_conf_in_use: Path | None = None
    # Where a clone of Galaxy may be, the likeliest first.
    possible_roots: tuple[Path, ...] = ()

    def is_on(self, setting: str) -> bool:
        """Galaxy knows fewer spellings in galaxy.yml than in a job configuration."""
        return str((self.settings or {}).get(setting)).lower() in ("true", "yes", "on", "1")

    @property
    def runners(self) -> dict[str, Runner]:
        """Ours for Slurm; before any switch, the stock runners that it would replace."""
        runners = self.job_conf.runners if self.job_conf else []
        ours = [runner for runner in runners if runner.load == SLURM_RUNNER]
        stock = [runner for runner in runners if runner.load.startswith(_STOCK_RUNNERS)]
        return {runner.id: runner for runner in (ours if ours or self.billing_runners else stock)}

    @property
    def offered_fields(self) -> list[str]:
        """Those of the form that some resource group shows."""
        groups = self.job_conf.resource_groups.values() if self.job_conf else ()
        return [name.strip() for fields in groups for name in fields if name.strip()]

    @property
    def billing_runners(self) -> dict[str, Runner]:
        runners = self.job_conf.runners if self.job_conf else []
        return {runner.id: runner for runner in runners if runner.load == BILLING_RUNNER}

    @property
    def wrapped_destinations(self) -> list[Destination]:
        runners = self.billing_runners
        return [destination for destination in self.all_destinations if destination.runner in runners]

    @property
    def all_destinations(self) -> list[Destination]:
        return [*(self.job_conf.destinations if self.job_conf else []), *self.tpv.destinations]

    @property
    def destinations(self) -> list[Destination]:
        runners = self.runners
        return [destination for destination in self.all_destinations if destination.runner in runners]

    def runs_as_real_user(self, destination: Destination) -> bool:
        key = "drmaa_external_runjob_script"
        return bool(destination.params.get(key, (self.settings or {}).get(key)))

    def hides_identity(self, destination: Destination) -> bool:
        """Whether its jobs' Slurm account and QoS may depend on their user, or on what TPV computes."""
        return destination.is_template or self.runs_as_real_user(destination)

    def uses_drmaa(self, destination: Destination) -> bool:
        library = self.runners[destination.runner].params.get("drmaa_library_path")
        return bool(library or os.environ.get("DRMAA_LIBRARY_PATH") or self.runs_as_real_user(destination))


def read_galaxy_setup(
    job_conf_path: Path | None, galaxy_config_path: Path | None = None, form_path: Path | None = None
) -> GalaxySetup:
    """The first may be galaxy.yml itself. Files not named are sought as Galaxy does. Raises ConfigError."""
    if job_conf_path and not is_xml(job_conf_path) and "galaxy" in read_mapping(job_conf_path):
        job_conf_path, galaxy_config_path = None, job_conf_path
    if job_conf_path and not galaxy_config_path:
        galaxy_config_path = _first_file(job_conf_path.parent, "galaxy.yml")
    anchor = galaxy_config_path or job_conf_path
    if anchor is None:
        return GalaxySetup(form=_read_form(form_path) if form_path else None)
    anchor = anchor.absolute()
    settings = _read_settings(galaxy_config_path) if galaxy_config_path else None
    known = settings or {}
    # A relative one starts where Galaxy is started, which is usually above its configuration.
    directory = anchor.parent.parent / str(known["config_dir"]) if known.get("config_dir") else anchor.parent

    is_inline = "job_config" in known
    galaxys = setting_path(known, "job_config_file", directory, "job_conf.yml", "job_conf.xml")
    in_use = anchor if is_inline else galaxys
    if job_conf_path:
        conf = _read_job_conf(job_conf_path, known)
    elif is_inline:
        conf = from_mapping(anchor, mapping(known["job_config"], f"{anchor}: job_config"))
    elif galaxys:
        conf = _read_job_conf(galaxys, known)
    else:
        raise ConfigError(f"{anchor} has no `job_config`, and no job_conf.yml or .xml is beside it")
    is_another = settings is not None and in_use and in_use.resolve() != conf.path.resolve()
    form_path = form_path or setting_path(
        known, "job_resource_params_file", directory, "job_resource_params_conf.xml"
    )
    form = _read_form(form_path) if form_path else None
    roots = _possible_roots(galaxy_config_path, anchor.parent.parent)
    return GalaxySetup(conf, settings, form, read_tpv(conf), directory, in_use if is_another else None, roots)


def _possible_roots(galaxy_config_path: Path | None, above_config: Path) -> tuple[Path, ...]:
    """Gravity's, then those of a plain clone and of Galaxy's Ansible role."""
    content = read_mapping(galaxy_config_path) if galaxy_config_path else {}
    named = mapping(content.get("gravity"), f"{galaxy_config_path}: gravity").get("galaxy_root")
    return (*([above_config / str(named)] if named else []), above_config, above_config / "server")


def _read_settings(path: Path) -> dict[str, Any]:
    content = read_mapping(path)
    if "galaxy" not in content:
        raise ConfigError(f"{path} is not Galaxy's configuration: it has no `galaxy` section")
    written = mapping(content["galaxy"], f"{path}: galaxy")
    return _from_environment("GALAXY_CONFIG_") | written | _from_environment("GALAXY_CONFIG_OVERRIDE_")


def _from_environment(prefix: str) -> dict[str, str]:
    names = (name for name in os.environ if name.startswith(prefix))
    return {name.removeprefix(prefix).lower(): os.environ[name] for name in names}


def _read_job_conf(path: Path, settings: Mapping[str, Any]) -> JobConf:
    path = path.absolute()
    if is_xml(path):
        return from_xml(path, read_xml(path), settings)
    return from_mapping(path, read_mapping(path))


def _read_form(path: Path) -> Form:
    return Form(path, {param.get("name", ""): _preset(param) for param in read_xml(path).iterfind("param")})


def _preset(param: Element) -> str:
    options = param.findall("option")
    chosen = [option for option in options if as_bool(option.get("selected"))]
    if not as_bool(param.get("optional")):
        chosen += options
    return (chosen[0] if chosen else param).get("value", "")


def setting_path(settings: Mapping[str, Any], key: str, directory: Path, *defaults: str) -> Path | None:
    if not settings.get(key):
        return _first_file(directory, *defaults)
    named = str(settings[key])
    # Galaxy falls back on its root, for settings written as config/NAME.
    return _first_file(directory, named, os.path.join("..", named)) or directory / named


def _first_file(directory: Path, *names: str) -> Path | None:
    return next((directory / name for name in names if (directory / name).is_file()), None)
