"""Galaxy's job configuration, from XML or YAML."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

from galaxy_runner.check.files import as_bool, mapping
from galaxy_runner.config import ConfigError
from galaxy_runner.parameters import DESTINATION_PARAMS, SPEC_PARAMS

_RUNNER_KEYS = ("id", "load", "workers")
_DESTINATION_KEYS = ("id", "tags", "runner", "shell", "env", "resubmit")
_PLACEHOLDER = "\0"


@dataclass(frozen=True)
class Runner:
    id: str
    load: str
    params: Mapping[str, Any]


@dataclass(frozen=True)
class Destination:
    """A destination of Galaxy's or of TPV's, as it is written."""

    id: str
    runner: str
    params: Mapping[str, Any]
    from_tpv: bool = False
    # Written beside `params`, where Galaxy does not look for them.
    stray_params: tuple[str, ...] = ()
    # TPV's: the destination that this is a variant of, and an ancestor that no file here defines.
    rule_of: str | None = None
    unread_parent: str | None = None

    @property
    def is_tpv_gateway(self) -> bool:
        return self.runner == "dynamic_tpv" or self.params.get("rules_module") == "tpv.rules"

    @property
    def label(self) -> str:
        return f"{'TPV ' if self.from_tpv else ''}destination {self.id}"

    @property
    def native_spec(self) -> str:
        return next((str(self.params[name]) for name in SPEC_PARAMS if self.params.get(name) is not None), "")

    @property
    def is_template(self) -> bool:
        return self.from_tpv and "{" in self.native_spec

    @property
    def sample_spec(self) -> str:
        """The specification with 1 for each number that TPV computes, and no other computed part."""
        text, replaced = self.native_spec, self.is_template
        while replaced:
            text, count = re.subn(r"\{[^{}]*\}", _PLACEHOLDER, text)
            replaced = count > 0
        named = r"(?:-[pMAq]|--(?:partition|clusters?|account|qos|mail-type))"
        text = re.sub(rf"(?<!\S){named}[=\s]\s*\S*{_PLACEHOLDER}\S*", "", text)
        text = re.sub(rf"(?<!\S)(-[A-Za-z]\s+){_PLACEHOLDER}", r"\g<1>1", text)
        return re.sub(rf"(?<!\S){_PLACEHOLDER}+(?!\S)", "", text).replace(_PLACEHOLDER, "1")

    def flag(self, name: str) -> bool:
        return bool(as_bool(self.params.get(name)))


@dataclass(frozen=True)
class JobConf:
    path: Path
    runners: list[Runner]
    destinations: list[Destination]
    # Split as Galaxy splits them, which strips no space.
    resource_groups: dict[str, list[str]] = field(default_factory=dict)
    # The ids of the destinations that are left out for using XML macros.
    with_macros: tuple[str, ...] = ()


def from_xml(path: Path, root: Element, settings: Mapping[str, Any]) -> JobConf:
    if root.tag != "job_conf":
        raise ConfigError(f"{path} is not a job configuration: it does not start with <job_conf>")
    runners = [
        Runner(plugin.get("id", ""), plugin.get("load", ""), _xml_params(plugin, settings))
        for plugin in root.iterfind("plugins/plugin")
    ]
    has_macros = root.find("macros") is not None
    tokens = [re.escape(token.get("name", "")) for token in root.iterfind("macros/token[@name]")]
    # Those of an imported file are not known, but are named alike.
    macro = re.compile("|".join(["<expand ", r"@\w+@", *tokens]))
    destinations, with_macros = [], []
    for element in root.iterfind("destinations/*"):
        name = element.get("id", element.get("macro", ""))
        if has_macros and macro.search(tostring(element, encoding="unicode")):
            with_macros.append(name)
        elif element.tag == "destination":
            destinations.append(Destination(name, element.get("runner", ""), _xml_params(element, settings)))
    groups = {
        group.get("id", ""): list(filter(None, (group.get("fields") or group.text or "").split(",")))
        for group in root.iterfind("resources/group")
    }
    return _enabled_only(JobConf(path, runners, destinations, groups, tuple(with_macros)))


def from_mapping(path: Path, content: Mapping[str, Any]) -> JobConf:
    if "runners" not in content:
        raise ConfigError(f"{path} is not a job configuration: it has no `runners`")
    runners = [
        Runner(
            name,
            str(entry.get("load", "")),
            _yaml_params(entry, "kwds", _RUNNER_KEYS, f"{path}: runners.{name}"),
        )
        for name, entry in _entries(content["runners"], f"{path}: runners").items()
    ]
    environments = mapping(content.get("execution"), f"{path}: execution").get("environments")
    where = f"{path}: execution.environments"
    destinations = [
        _yaml_destination(name, entry, f"{where}.{name}")
        for name, entry in _entries(environments, where).items()
    ]
    resources = mapping(content.get("resources"), f"{path}: resources")
    groups = {}
    for name, fields in mapping(resources.get("groups"), f"{path}: resources.groups").items():
        if not isinstance(fields, list):
            raise ConfigError(f"{path}: resources.groups.{name}: Galaxy needs a list, as in [time, project]")
        groups[name] = [str(item) for item in fields]
    return _enabled_only(JobConf(path, runners, destinations, groups))


def _xml_params(parent: Element, settings: Mapping[str, Any]) -> dict[str, Any]:
    def value(param: Element) -> object:
        if "from_environ" in param.attrib:
            return os.environ.get(param.attrib["from_environ"], param.text)
        return settings.get(param.get("from_config", ""), param.text)

    return {param.get("id", ""): value(param) for param in parent.iterfind("param")}


def _entries(section: object, where: str) -> dict[str, dict[str, Any]]:
    if isinstance(section, list):
        section = {str(mapping(entry, where).get("id")): entry for entry in section}
    return {name: mapping(entry, f"{where}.{name}") for name, entry in mapping(section, where).items()}


def _yaml_destination(name: str, entry: dict[str, Any], where: str) -> Destination:
    params = _yaml_params(entry, "params", _DESTINATION_KEYS, where)
    stray = tuple(key for key in entry if key in (*DESTINATION_PARAMS, *SPEC_PARAMS) and key not in params)
    return Destination(name, str(entry.get("runner", "")), params, stray_params=stray)


def _yaml_params(
    entry: dict[str, Any], nested_key: str, own_keys: tuple[str, ...], where: str
) -> dict[str, Any]:
    if entry.get(nested_key) is not None:
        return mapping(entry[nested_key], f"{where}.{nested_key}")
    return {key: value for key, value in entry.items() if key not in own_keys}


def _enabled_only(conf: JobConf) -> JobConf:
    return replace(
        conf,
        runners=[runner for runner in conf.runners if as_bool(runner.params.get("enabled")) is not False],
        destinations=[
            entry for entry in conf.destinations if as_bool(entry.params.get("enabled")) is not False
        ],
    )
