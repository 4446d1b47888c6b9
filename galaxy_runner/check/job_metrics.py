"""Whether Galaxy's `core` job metrics are on, by which a job tells a run time that no handler saw."""

from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from galaxy_runner.check.files import is_xml, listed, read_xml, read_yaml
from galaxy_runner.check.galaxy_setup import GalaxySetup, setting_path
from galaxy_runner.check.job_conf import Destination
from galaxy_runner.check.report import Report, named


def check_job_metrics(galaxy: GalaxySetup, paying: list[Destination], report: Report) -> None:
    if galaxy.job_conf is None or not paying:
        return
    if galaxy.settings is None:
        report.skipped("whether Galaxy's `core` job metrics are on (name galaxy.yml with --galaxy-config)")
    if off := without_plugin("core", galaxy, paying):
        report.warn(
            "no_core_metrics",
            named("destination", [each.id for each in off]),
            "Galaxy's `core` job metrics are off, so a job that ends while its handler is away pays only for "
            "the time that it was seen running: add `{type: core}` to `job_metrics` or to its own `metrics`",
        )


def without_plugin(plugin: str, galaxy: GalaxySetup, destinations: list[Destination]) -> list[Destination]:
    directory = galaxy.config_directory or Path()
    configured = galaxy.job_conf.destinations if galaxy.job_conf else []
    # Galaxy goes by the id, also for a destination that TPV makes.
    own = {each.id: _has(plugin, each.metrics, directory) for each in configured}
    by_default = _has(plugin, _default_of(galaxy, directory), directory)
    if by_default is None:
        by_default = plugin == "core"
    return [each for each in destinations if not (by_default if own.get(each.id) is None else own[each.id])]


def _default_of(galaxy: GalaxySetup, directory: Path) -> object:
    settings = galaxy.settings or {}
    path = setting_path(settings, "job_metrics_config_file", directory, "job_metrics_conf.xml")
    return {"src": "path", "path": path} if path and path.is_file() else settings.get("job_metrics")


def _has(plugin: str, metrics: object, directory: Path) -> bool | None:
    """None where it is left to the default, or to a file that is not here."""
    if isinstance(metrics, Element):
        return metrics.find(plugin) is not None
    if isinstance(metrics, list):
        return any(isinstance(each, Mapping) and each.get("type") == plugin for each in metrics)
    if not isinstance(metrics, Mapping):
        return None
    if metrics.get("src") == "path" and (path := setting_path(metrics, "path", directory)) and path.is_file():
        return _has(plugin, read_xml(path) if is_xml(path) else listed(read_yaml(path)), directory)
    return False if metrics.get("src") == "disabled" else None
