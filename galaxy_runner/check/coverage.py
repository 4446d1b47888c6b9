"""Says of every destination whether its jobs are charged, or why that cannot be told."""

from collections import defaultdict
from collections.abc import Iterator

from galaxy_runner.check.files import as_bool
from galaxy_runner.check.job_conf import Destination, JobConf
from galaxy_runner.check.portal import OUR_RUNNER, Portal
from galaxy_runner.check.report import Coverage, Report
from galaxy_runner.config import Config
from galaxy_runner.parameters import FREE_PARAM, OBSERVE_PARAM

_CHARGED = Coverage.CHARGED, "by this runner"
_EXEMPTIONS = {FREE_PARAM: "free", OBSERVE_PARAM: "only observed"}


def check_coverage(config: Config, portal: Portal, report: Report) -> None:
    if portal.job_conf is None:
        return
    groups: dict[tuple[Coverage, str], list[str]] = defaultdict(list)
    for name, verdict in dict.fromkeys(_verdicts(config, portal, portal.job_conf)):
        groups[verdict].append(name)
    for (coverage, why), names in groups.items():
        report.cover(coverage, why, names)


def _verdicts(config: Config, portal: Portal, conf: JobConf) -> Iterator[tuple[str, tuple[Coverage, str]]]:
    loads = {runner.id: runner.load for runner in conf.runners}
    of_destination = {}
    for destination in portal.all_destinations:
        # Sites list TPV's destinations again, with no runner, to give them tags for Galaxy's limits.
        if not destination.runner and not destination.from_tpv:
            continue
        verdict = of_destination[destination.id] = _verdict(config, destination, loads)
        if destination.rule_of is None or verdict != of_destination[destination.rule_of]:
            yield destination.id, verdict
    for name in conf.with_macros:
        yield name, (Coverage.UNCHECKED, "written with XML macros")
    for name, params in portal.tpv.entity_params:
        if exemption := _exemption(Destination(name, "", params, from_tpv=True), observes=False):
            yield name, exemption


def _verdict(config: Config, destination: Destination, loads: dict[str, str]) -> tuple[Coverage, str]:
    if destination.is_tpv_gateway:
        return Coverage.UNCHECKED, "TPV's code chooses among its destinations"
    if destination.runner == "dynamic":
        return Coverage.UNCHECKED, "a dynamic rule chooses the runner and the parameters"
    load = loads.get(destination.runner)
    if load is not None and load != OUR_RUNNER:
        return Coverage.UNCHARGED, f"on {load.rpartition(':')[2]}"
    if destination.unread_parent:
        return Coverage.UNCHECKED, f"the parent {destination.unread_parent} is in no file that was read"
    if load is None:
        return Coverage.UNCHECKED, "the runner is missing or disabled"
    return _exemption(destination, config.dispatch.observe) or _CHARGED


def _exemption(destination: Destination, observes: bool) -> tuple[Coverage, str] | None:
    params = {FREE_PARAM: False, OBSERVE_PARAM: observes, **destination.params}
    for name, why in _EXEMPTIONS.items():
        if as_bool(params[name]):
            return Coverage.UNCHARGED, why
    for name in _EXEMPTIONS:
        if destination.from_tpv and "{" in str(params[name]):
            return Coverage.UNCHECKED, f"TPV computes `{name}`"
    return None
