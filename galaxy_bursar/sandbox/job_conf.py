"""The sample job configurations, adjusted to a sandbox."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from galaxy_bursar.samples import read_sample


def merged(base: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge at every depth, lists are joined, None removes a key, and anything else replaces."""
    result = copy.deepcopy(dict(base))
    for key, value in extra.items():
        present = result.get(key)
        if value is None:
            result.pop(key, None)
        elif isinstance(present, dict) and isinstance(value, Mapping):
            result[key] = merged(present, value)
        elif isinstance(present, list) and isinstance(value, list):
            result[key] = present + copy.deepcopy(value)
        else:
            result[key] = copy.deepcopy(value)
    return result


def yaml_job_conf(
    bursar_config: Path,
    every_destination: Mapping[str, str],
    handlers: Sequence[str],
    extra: Mapping[str, Any],
) -> str:
    conf = yaml.safe_load(read_sample("job_conf.yml"))
    conf["runners"]["slurm"]["config"] = str(bursar_config)
    if handlers:
        conf["handling"] = {"assign": ["db-preassign"], "processes": {name: {} for name in handlers}}
    conf = merged(conf, extra)
    for destination in conf["execution"]["environments"].values():
        parameters = destination.get("params", destination)
        for key, value in every_destination.items():
            parameters.setdefault(key, value)
    return yaml.safe_dump(conf, sort_keys=False)


def xml_job_conf(bursar_config: Path, every_destination: Mapping[str, str], handlers: Sequence[str]) -> str:
    conf = ElementTree.fromstring(read_sample("job_conf.xml"))
    (config_parameter,) = conf.findall("plugins/plugin/param[@id='config']")
    config_parameter.text = str(bursar_config)
    if handlers:
        handling = ElementTree.SubElement(conf, "handlers", assign_with="db-preassign")
        for name in handlers:
            ElementTree.SubElement(handling, "handler", id=name)
    for destination in conf.findall("destinations/destination"):
        for key, value in every_destination.items():
            ElementTree.SubElement(destination, "param", id=key).text = value
    ElementTree.indent(conf, space="    ")
    return ElementTree.tostring(conf, encoding="unicode") + "\n"
