"""The destinations that Total Perspective Vortex would make. None of its code is run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from galaxy_runner.check.files import listed, mapping, read_mapping
from galaxy_runner.check.job_conf import Destination, JobConf

# Loosely, so that a misspelt parameter is still seen.
_OUR_PARAM = re.compile("bu.?sar|^(submit_)?native|^(submit_)?requests?_|^local_slots", re.IGNORECASE)
# The community's shared database is not fetched. This is the part of it that sizes a wrapped runner's jobs.
_SHARED_DATABASE = re.compile(r"https://(gxy\.io/tpv/db|.*/galaxyproject/tpv-shared-database/)")
_AS_SHARED = {
    "global": {"default_inherits": "default"},
    "destinations": {
        "default": {
            "abstract": True,
            "params": {f"tpv_{name}": f"{{{name}}}" for name in ("cores", "mem", "gpus")},
        }
    },
}


@dataclass
class Tpv:
    destinations: list[Destination] = field(default_factory=list)
    reads_form: bool = False
    unread: list[str] = field(default_factory=list)
    uses_shared_database: bool = False
    # Tools, roles and users, whose parameters TPV adds to those of any destination.
    entity_params: list[tuple[str, dict[str, Any]]] = field(default_factory=list)


def read_tpv(conf: JobConf) -> Tpv:
    tpv = Tpv()
    for dispatcher in conf.destinations:
        if not dispatcher.is_tpv_gateway:
            continue
        documents = []
        for source in listed(
            dispatcher.params.get("tpv_configs") or dispatcher.params.get("tpv_config_files")
        ):
            if isinstance(source, dict):
                documents.append(mapping(source, dispatcher.label))
            elif path := _locate(str(source), conf.path.parent):
                documents.append(read_mapping(path))
            elif _SHARED_DATABASE.match(str(source)):
                documents.append(_AS_SHARED)
                tpv.uses_shared_database = True
            else:
                # An address may carry a token.
                tpv.unread.append(str(source).rpartition("@")[2].partition("?")[0])
        tpv.reads_form |= any(word in repr(documents) for word in ("resource_params", "__job_resource"))
        tpv.destinations += _destinations(documents)
        tpv.entity_params += _entity_params(documents)
    return tpv


def _locate(source: str, config_directory: Path) -> Path | None:
    """TPV opens it from Galaxy's root, which is usually above the configuration."""
    if "://" in source:
        return None
    candidates = (base / source for base in (config_directory.parent, config_directory, Path()))
    return next((path for path in candidates if path.is_file()), None)


def _destinations(documents: list[dict[str, Any]]) -> list[Destination]:
    default_parent = None
    for document in documents:
        default_parent = mapping(document.get("global"), "TPV's global").get(
            "default_inherits", default_parent
        )
    entries = _entries(documents, "destination")
    default_tool = _inherited(str(default_parent), _entries(documents, "tool"), str(default_parent))
    destinations = []
    for name, own in entries.items():
        if own.get("abstract"):
            continue
        entry = _inherited(name, entries, str(default_parent))
        runner, params = str(entry.get("runner", "")), entry["params"]
        override = entry.get("destination_name_override")
        plain = Destination(
            name,
            runner,
            params,
            from_tpv=True,
            unread_parent=entry["unread_parent"],
            tool_params=default_tool.get("params", {}),
            accepts_gpus=bool(entry.get("max_accepted_gpus") or entry.get("min_accepted_gpus")),
            name_override=str(override) if override else None,
            environment=[entry.get("env"), default_tool.get("env")],
        )
        destinations.append(plain)
        for label, extra in _rule_params(name, entry):
            destinations.append(replace(plain, id=label, params=params | extra, rule_of=name))
    return destinations


def _entries(documents: list[dict[str, Any]], kind: str) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    for document in documents:
        for name, entry in mapping(document.get(f"{kind}s"), f"TPV's {kind}s").items():
            entries[name] = _merged(entries.get(name, {}), mapping(entry, f"TPV {kind} {name}"))
    return entries


def _entity_params(documents: list[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    for document in documents:
        for kind in ("tool", "role", "user"):
            for name, content in mapping(document.get(f"{kind}s"), f"TPV's {kind}s").items():
                label = f"TPV {kind} {name}"
                entry = mapping(content, label)
                yield label, mapping(entry.get("params"), label)
                yield from _rule_params(label, entry)


def _rule_params(name: str, entry: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Of the rules that bear on this runner. Most only choose a container."""
    for number, content in enumerate(listed(entry.get("rules")), start=1):
        rule = mapping(content, f"{name}'s rules")
        params = mapping(rule.get("params"), f"{name}'s rules")
        if any(map(_OUR_PARAM.search, params)):
            yield f"{name} (rule {rule.get('id', number)})", params


def _inherited(name: str, entries: dict[str, dict[str, Any]], default_parent: str) -> dict[str, Any]:
    line: list[str] = []
    while name in entries and name not in line:
        line.append(name)
        name = str(entries[name].get("inherits") or "")
    entry: dict[str, Any] = {} if default_parent in line else entries.get(default_parent, {})
    for ancestor in reversed(line):
        entry = _merged(entry, entries[ancestor])
    return entry | {"unread_parent": name if name and name not in entries else None}


def _merged(base: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    params = mapping(base.get("params"), "TPV's params") | mapping(entry.get("params"), "TPV's params")
    # A rule replaces the inherited one that has its id.
    rules = [mapping(rule, "TPV's rules") for rule in listed(base.get("rules")) + listed(entry.get("rules"))]
    by_id = {str(rule.get("id", number)): rule for number, rule in enumerate(rules)}
    return {**base, **entry, "params": params, "rules": list(by_id.values())}
