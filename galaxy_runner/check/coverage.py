"""Which destinations' jobs are charged, how to bring in the others, and whether rates name real ones."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping

from galaxy_runner.check.galaxy_setup import GalaxySetup
from galaxy_runner.check.job_conf import Destination, JobConf, Runner
from galaxy_runner.check.report import Coverage, Report, named
from galaxy_runner.config import Config
from galaxy_runner.parameters import (
    BILLING_RUNNER,
    CONFIG_PARAM,
    FREE_PARAM,
    OBSERVE_PARAM,
    SLURM_RUNNER,
    WRAPS_PARAM,
    as_bool,
)
from galaxy_runner.wrapped.sizes import size_of

_Verdict = tuple[Coverage, str]
_EXEMPTIONS = {FREE_PARAM: "free", OBSERVE_PARAM: "only observed"}


def check_coverage(config: Config, galaxy: GalaxySetup, report: Report) -> None:
    if galaxy.job_conf is None:
        return
    groups: dict[_Verdict, list[str]] = defaultdict(list)
    for name, verdict in dict.fromkeys(_verdicts(config, galaxy, galaxy.job_conf)):
        groups[verdict].append(name)
    remedies: dict[_Verdict, list[str]] = defaultdict(list)
    for load in dict.fromkeys(runner.load for runner in galaxy.job_conf.runners if not runner.is_ours):
        alike = {runner.id: runner for runner in galaxy.job_conf.runners if runner.load == load}
        if destinations := [each for each in galaxy.all_destinations if each.runner in alike]:
            remedies[_outside(load)] += _way_in(config, load, destinations, alike)
    for verdict, names in groups.items():
        report.cover(*verdict, names, remedies[verdict])


def check_rated_destinations(config: Config, galaxy: GalaxySetup, report: Report) -> None:
    if galaxy.job_conf is None or config.bank_sets_prices:
        return
    made = [each for each in galaxy.all_destinations if each.rule_of is None and not each.is_gateway]
    known = {each.galaxy_id for each in made if each.runner} | set(galaxy.job_conf.with_macros)
    is_all_known = not (
        galaxy.tpv.unread
        or galaxy.job_conf.with_macros
        or any(each.is_gateway and not each.is_tpv_gateway for each in galaxy.all_destinations)
        or any("{" in name for name in known)
    )
    for name in config.rates.destinations:
        if name in known:
            continue
        close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
        if any(each.id == name and each.is_gateway for each in galaxy.all_destinations):
            message = f"no job runs at {name}, which only chooses a destination: name those that it chooses"
        elif is_all_known or close:
            message = f"there is no destination {name}" + (f"; did you mean {close[0]}?" if close else "")
        else:
            report.skipped(f"whether a rule or an unread file makes the destination {name} of `rates`")
            continue
        report.warn("missing_destination", "rates.destinations", message)


def _verdicts(config: Config, galaxy: GalaxySetup, conf: JobConf) -> Iterator[tuple[str, _Verdict]]:
    runners = {runner.id: runner for runner in conf.runners}
    of_destination = {}
    for destination in galaxy.all_destinations:
        # Sites list TPV's destinations again, with no runner, to give them tags for Galaxy's limits.
        if not destination.runner and not destination.from_tpv:
            continue
        verdict = _verdict(config, destination, runners.get(destination.runner))
        of_destination[destination.id] = verdict
        if destination.rule_of is None or verdict != of_destination[destination.rule_of]:
            yield destination.id, verdict
    for name in conf.with_macros:
        yield name, (Coverage.UNCHECKED, "written with XML macros")
    for name, params in galaxy.tpv.entity_params:
        if exemption := _exemption(Destination(name, "", params, from_tpv=True), observes=False):
            yield name, exemption


def _verdict(config: Config, destination: Destination, runner: Runner | None) -> _Verdict:
    if destination.is_tpv_gateway:
        return Coverage.UNCHECKED, "TPV's code chooses among its destinations"
    if destination.is_gateway:
        return Coverage.UNCHECKED, "a dynamic rule chooses the runner and the parameters"
    if runner and not runner.is_ours:
        return _outside(runner.load)
    if destination.unread_parent:
        return Coverage.UNCHECKED, f"the parent {destination.unread_parent} is in no file that was read"
    if runner is None:
        return Coverage.UNCHECKED, "the runner is missing or disabled"
    wrapped = runner.wraps.rpartition(":")[2] or "no runner"
    by_whom = "our Slurm runner" if runner.load == SLURM_RUNNER else f"the billing runner, on {wrapped}"
    return _exemption(destination, config.dispatch.observe) or (Coverage.CHARGED, f"by {by_whom}")


def _outside(load: str) -> _Verdict:
    return Coverage.UNCHARGED, f"on {load.rpartition(':')[2]}"


def _exemption(destination: Destination, observes: bool) -> _Verdict | None:
    params = {FREE_PARAM: False, OBSERVE_PARAM: observes, **destination.params}
    for name, why in _EXEMPTIONS.items():
        if as_bool(params[name]):
            return Coverage.UNCHARGED, why
    for name in _EXEMPTIONS:
        if destination.from_tpv and "{" in str(params[name]):
            return Coverage.UNCHECKED, f"TPV computes `{name}`"
    return None


def _way_in(
    config: Config, load: str, destinations: list[Destination], runners: Mapping[str, Runner]
) -> Iterator[str]:
    """The lines that make the jobs of these runners, which all load one class, pay."""
    used = list(dict.fromkeys(each.runner for each in destinations))
    yield f"To charge them, give {named('runner', used)}:"
    is_slurm = load.startswith("galaxy.jobs.runners.slurm")
    yield f"  load: {SLURM_RUNNER if is_slurm else BILLING_RUNNER}"
    if not is_slurm:
        yield f"  {WRAPS_PARAM}: {load if ':' in load else f'{load}:CLASS'}"
    yield f"  {CONFIG_PARAM}: {config.path}"
    unsized = [
        each.id
        for each in destinations
        if not is_slurm and size_of(runners[each.runner].kind, each.sample_params).is_assumed
    ]
    if unsized:
        yield f"No parameter tells the size at {', '.join(unsized)}, so a job there would pay for 1 CPU."
