"""A run's INI file, REMDManager's included, and the text files that it names."""

import configparser
import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from cluster_state.files import UnreadableFile, read_text
from replica_exchange.errors import BadInput
from replica_exchange.settings import Launch, RunSettings, SiteSettings

_MOST_MB = 1
_DEFAULT = "DEFAULT"
_RETIRED_KEYS = {
    "advert_host": "tasks are Slurm job steps",
    "cpr": "every round is checkpointed",
    "glide_in": "a site always gets pilots",
    "gridftp_host": "files go to `host` with rsync",
    "gridftp_url": "files go to `host` with rsync",
    "jobtype": "NAMD is started with MPI unless `launch` says otherwise",
    "re_agent": "a pilot needs no agent",
    "scp": "files are always staged with rsync",
    "userproxy": "a site is reached with ssh",
    "working_dirs": "replicas' directories are made under `working_dir_root`",
}
# As REMDManager's earlier versions spelled them.
_OLDER_NAMES = {"total_number_nodes": "number_nodes"}
# configparser would take an indented key or section for more of the value above, and lose it.
_INDENT = re.compile(r"^[^\S\n]+(?=\w+[^\S\n]*[=:]|\[)", re.MULTILINE)
_ENGINE_KEYS = {
    "namd": ("arguments", "stage_in_file"),
    "openmm": ("system", "coordinates", "steps", "timestep_fs", "friction_per_ps", "platform"),
}
_Model = TypeVar("_Model", bound=BaseModel)
_Launch = TypeVar("_Launch", bound=Launch)


@dataclass(frozen=True)
class RunConfig:
    path: Path
    settings: RunSettings
    # For a run without pilots.
    launch: Launch
    sites: Mapping[str, SiteSettings]
    notices: tuple[str, ...]


def read_run_config(path: Path) -> RunConfig:
    path = path.absolute()
    sections = _sections(path)
    run_keys, site_keys = _keys(RunSettings), _keys(SiteSettings)
    for name, values in sections.items():
        _refuse_unknown_keys(path, name, values, site_keys | run_keys if name == _DEFAULT else site_keys)
    retired = sorted({key for values in sections.values() for key in values if key in _RETIRED_KEYS})
    notices = [f"{key} is ignored: {_RETIRED_KEYS[key]}." for key in retired]

    defaults = sections.pop(_DEFAULT, {})
    if defaults.get("system") and not defaults.get("engine"):
        defaults["engine"] = "openmm"
    settings = _validated(path, _DEFAULT, RunSettings, defaults)
    sites = {name: _validated(path, name, SiteSettings, defaults | own) for name, own in sections.items()}
    notices += [
        f"{key} is ignored: it is for engine = {engine}."
        for engine, keys in _ENGINE_KEYS.items()
        for key in keys
        if engine != settings.engine and defaults.get(key)
    ]
    for name, site in sites.items():
        if site.uses_slurm and site.scheduler != "slurm":
            notices.append(f"[{name}] scheduler = {site.scheduler} is ignored: pilots go to Slurm.")
        if not settings.adaptive_replica_size and settings.cores_per_replica > site.cores_per_pilot:
            raise BadInput(
                f"{path}: [{name}] a replica needs {settings.cores_per_replica} cores "
                f"(number_of_mpi_processes), but a pilot here has {site.cores_per_pilot}."
            )
    if any(site.uses_slurm for site in sites.values()):
        forks = [name for name, site in sites.items() if not site.uses_slurm]
        notices += [f"[{name}] is used only with --local, since other sites have pilots." for name in forks]
    launch = _located(_validated(path, _DEFAULT, Launch, defaults), path)
    sites = {name: site if site.is_remote else _located(site, path) for name, site in sites.items()}
    return RunConfig(path, settings, launch, sites, tuple(notices))


def _located(launch: _Launch, path: Path) -> _Launch:
    """A replica starts in a directory of its own, where a relative path would lead nowhere."""
    if not launch.executable or "/" not in launch.executable:
        return launch
    return launch.model_copy(update={"executable": str(path.parent / os.path.expanduser(launch.executable))})


def _sections(path: Path) -> dict[str, dict[str, str]]:
    """Each section's own keys."""
    text = read_input(path, _MOST_MB)
    # No section can have the empty name, so DEFAULT is read as any other.
    parser = configparser.ConfigParser(
        default_section="", interpolation=None, inline_comment_prefixes=("#", ";")
    )
    parser.optionxform = _key_name  # type: ignore[method-assign, assignment]
    try:
        parser.read_string(_INDENT.sub("", text), path.name)
    # These two would quote the line, which in a file given by mistake may hold a password.
    except configparser.MissingSectionHeaderError as error:
        raise BadInput(
            f"{path}: line {error.lineno} comes before any section, such as [{_DEFAULT}]."
        ) from None
    except configparser.ParsingError as error:
        raise BadInput(f"{path}: line {error.errors[0][0]} is neither [SECTION] nor KEY = VALUE.") from None
    except configparser.Error as error:
        raise BadInput(f"{path} is not a valid INI file: {' '.join(str(error).split())}") from None
    return {name.strip(): dict(parser[name]) for name in parser.sections()}


def _key_name(written: str) -> str:
    return _OLDER_NAMES.get(written.lower(), written.lower())


def _keys(model: type[BaseModel]) -> set[str]:
    return {field.alias or name for name, field in model.model_fields.items()}


def _refuse_unknown_keys(path: Path, section: str, values: Mapping[str, str], known: set[str]) -> None:
    for key in sorted(values.keys() - known - _RETIRED_KEYS.keys()):
        if key in _keys(RunSettings):
            raise BadInput(f"{path}: [{section}] {key}: this key belongs in [{_DEFAULT}].")
        close = difflib.get_close_matches(key, known, n=1)
        raise BadInput(
            f"{path}: [{section}] {key}: unknown key{f'; did you mean {close[0]}?' if close else '.'}"
        )


def _validated(path: Path, section: str, model: type[_Model], values: Mapping[str, str]) -> _Model:
    try:
        return model.model_validate({key: values[key] for key in _keys(model) if values.get(key)})
    except ValidationError as error:
        detail = error.errors()[0]
    message = "this key is required" if detail["type"] == "missing" else detail["msg"]
    message = message.removeprefix("Value error, ").replace("Input should", "it should")
    key = f"{detail['loc'][0]}: " if detail["loc"] else ""
    raise BadInput(f"{path}: [{section}] {key}{message}.")


def read_input(path: Path, most_mb: int, errors: str = "strict") -> str:
    # No pipe will do: paths are relative to the file, and a resumed run reads it again.
    if not path.is_file():
        raise BadInput(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    try:
        return read_text(path, most_mb, errors)
    except UnreadableFile as error:
        raise BadInput(f"{error}.") from None
