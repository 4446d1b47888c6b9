"""Galaxy's job configuration, from XML or YAML."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

from galaxy_runner.check.files import mapping
from galaxy_runner.config import ConfigError
from galaxy_runner.parameters import (
    BILLING_RUNNER,
    DESTINATION_PARAMS,
    FREE_PARAM,
    SLURM_RUNNER,
    SPEC_PARAMS,
    TIME_PARAM,
    WHOLE_HOLDS_PARAM,
    WRAPS_PARAM,
    as_bool,
    native_spec_in,
)
from galaxy_runner.policy import Request
from galaxy_runner.policy.learned import fixed_memory
from galaxy_runner.wrapped.sizes import SIZING_PARAMS, kind_named, size_of

_RUNNER_KEYS = ("id", "load", "workers")
_DESTINATION_KEYS = ("id", "tags", "runner", "shell", "env", "resubmit")
_PLACEHOLDER = "\0"


@dataclass(frozen=True)
class Runner:
    id: str
    load: str
    params: Mapping[str, Any]

    @property
    def is_ours(self) -> bool:
        return self.load in (SLURM_RUNNER, BILLING_RUNNER)

    @property
    def wraps(self) -> str:
        return str(self.params.get(WRAPS_PARAM) or "").strip()

    @property
    def kind(self) -> str:
        """Of the runner that it wraps, or of itself if it is yet to be wrapped."""
        return kind_named(self.wraps if self.load == BILLING_RUNNER else self.load)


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
    # TPV's: those that its default tool brings along, and the id that Galaxy is given in place of its own.
    tool_params: Mapping[str, Any] = field(default_factory=dict)
    name_override: str | None = None
    accepts_gpus: bool = False
    # Its own job metrics, in any form that Galaxy takes.
    metrics: object = None
    # Likewise the variables that it sets.
    environment: object = None

    @property
    def galaxy_id(self) -> str:
        return self.name_override or self.rule_of or self.id

    @property
    def is_gateway(self) -> bool:
        return self.runner == "dynamic" or self.is_tpv_gateway

    @property
    def is_tpv_gateway(self) -> bool:
        return self.runner == "dynamic_tpv" or self.params.get("rules_module") == "tpv.rules"

    @property
    def label(self) -> str:
        return f"{'TPV ' if self.from_tpv else ''}destination {self.id}"

    @property
    def native_spec(self) -> str:
        return native_spec_in(self.params)

    @property
    def is_template(self) -> bool:
        return self.from_tpv and "{" in self.native_spec

    @property
    def sample_spec(self) -> str:
        """The specification with 1 for each number that TPV computes, and no other computed part."""
        return _sample_of_spec(self.native_spec) if self.is_template else self.native_spec

    @property
    def computed_params(self) -> set[str]:
        """Of those that can size a wrapped runner's job, in lower case."""
        return {name for name, text in self._sizing_params.items() if self.from_tpv and "{" in text}

    @property
    def sample_params(self) -> dict[str, str]:
        """Those that can size a wrapped runner's job, with 1 for each number that TPV computes."""
        params = self._sizing_params
        return params | {name: _sample_of(name, params[name]) for name in self.computed_params}

    @property
    def _sizing_params(self) -> dict[str, str]:
        params = {name.lower(): value for name, value in {**self.tool_params, **self.params}.items()}
        return {name: str(value) for name, value in params.items() if name in SIZING_PARAMS}

    def flag(self, name: str) -> bool:
        return bool(as_bool(self.params.get(name)))

    def blank_request(self, wrapped_kind: str = "") -> Request:
        """That of a job whose user enters nothing."""
        return Request(
            "" if wrapped_kind else self.sample_spec,
            free_because="destination" if self.flag(FREE_PARAM) else "",
            whole_hold=as_bool(self.params.get(WHOLE_HOLDS_PARAM)),
            destination=self.galaxy_id,
            runner=wrapped_kind,
            size=size_of(wrapped_kind, self.sample_params) if wrapped_kind else None,
            keeps_memory=fixed_memory(self.params, [self.environment]),
        )


def _with_placeholders(template: str) -> str:
    count = 1
    while count:
        template, count = re.subn(r"\{[^{}]*\}", _PLACEHOLDER, template)
    return template


def _sample_of_spec(template: str) -> str:
    named = r"(?:-[pMAq]|--(?:partition|clusters?|account|qos|mail-type))"
    text = re.sub(rf"(?<!\S){named}[=\s]\s*\S*{_PLACEHOLDER}\S*", "", _with_placeholders(template))
    text = re.sub(rf"(?<!\S)(-[A-Za-z]\s+){_PLACEHOLDER}", r"\g<1>1", text)
    return re.sub(rf"(?<!\S){_PLACEHOLDER}+(?!\S)", "", text).replace(_PLACEHOLDER, "1")


def _sample_of(name: str, template: str) -> str:
    if name.endswith("specification"):
        return _sample_of_spec(template)
    text = _with_placeholders(template)
    return "1m" if name == TIME_PARAM and text == _PLACEHOLDER else text.replace(_PLACEHOLDER, "1")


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
            runner, params = element.get("runner", ""), _xml_params(element, settings)
            variables = [(each.attrib, each.text) for each in element.iterfind("env")]
            destinations.append(
                Destination(name, runner, params, metrics=_xml_metrics(element), environment=variables)
            )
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


def _xml_metrics(destination: Element) -> object:
    if not (written := destination.get("metrics")):
        return destination.find("job_metrics")
    return {"src": "disabled"} if as_bool(written) is False else {"src": "path", "path": written}


def _entries(section: object, where: str) -> dict[str, dict[str, Any]]:
    if isinstance(section, list):
        section = {str(mapping(entry, where).get("id")): entry for entry in section}
    return {name: mapping(entry, f"{where}.{name}") for name, entry in mapping(section, where).items()}


def _yaml_destination(name: str, entry: dict[str, Any], where: str) -> Destination:
    params = _yaml_params(entry, "params", _DESTINATION_KEYS, where)
    stray = tuple(key for key in entry if key in (*DESTINATION_PARAMS, *SPEC_PARAMS) and key not in params)
    return Destination(
        name,
        str(entry.get("runner", "")),
        params,
        stray_params=stray,
        metrics=entry.get("metrics"),
        environment=entry.get("env"),
    )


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
