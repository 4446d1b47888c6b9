"""Checks of the runner's entry and of each destination, and whether its jobs are charged."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from galaxy_runner.check.files import as_bool
from galaxy_runner.check.galaxy_setup import OUR_RUNNER, GalaxySetup
from galaxy_runner.check.job_conf import Destination, JobConf
from galaxy_runner.check.report import Coverage, Report, Severity
from galaxy_runner.config import Config
from galaxy_runner.parameters import (
    CONFIG_PARAM,
    DESTINATION_PARAMS,
    FREE_PARAM,
    OBSERVE_PARAM,
    RESOURCES_FINAL_PARAM,
    RUNNER_PARAMS,
    SPEC_PARAMS,
    WHOLE_HOLDS_PARAM,
)
from galaxy_runner.policy import ClusterView, Refusal, Request, decide
from galaxy_runner.policy.pool import off_the_pool
from galaxy_runner.policy.wording import counted, credit_hours
from galaxy_runner.pricing import assess
from galaxy_runner.spec import Spec, SpecError, drmaa_problems, parse_spec

# As the runner sees it at its start: the cluster will tell the size of a node.
_BEFORE_ANY_SNAPSHOT = ClusterView(is_awaited=True)

_CHARGED = Coverage.CHARGED, "by this runner"
_EXEMPTIONS = {FREE_PARAM: "free", OBSERVE_PARAM: "only observed"}


def check_runners(config: Config, galaxy: GalaxySetup, report: Report) -> None:
    if galaxy.job_conf is None:
        return
    if galaxy.job_conf_in_use:
        message = f"Galaxy takes its job configuration from {galaxy.job_conf_in_use}, not from this file"
        report.warn("unused_job_conf", galaxy.job_conf.path.name, message)
    ours = [runner for runner in galaxy.runners.values() if runner.load == OUR_RUNNER]
    if not ours:
        report.warn(
            "no_runner", galaxy.job_conf.path.name, f"no runner loads {OUR_RUNNER}, so no job is charged"
        )
    for runner in galaxy.job_conf.runners:
        if runner.load != OUR_RUNNER and re.search("galaxy_runner|bursar", runner.load, re.IGNORECASE):
            report.warn("no_runner", f"runner {runner.id}", f"`load` should probably be {OUR_RUNNER}")
    for runner in ours:
        where = f"runner {runner.id}"
        for name in runner.params:
            if name not in RUNNER_PARAMS:
                report.fault("unknown_param", where, f"Galaxy will not start with the parameter `{name}`")
        named = Path(str(runner.params.get(CONFIG_PARAM) or ""))
        if not named.is_absolute():
            report.warn(
                "runner_config",
                where,
                f"which file it reads depends on how Galaxy is started: set `config` to {config.path}",
            )
        elif named.resolve() != config.path.resolve():
            report.warn("runner_config", where, f"it reads {named}, not the file checked here")


def check_destinations(config: Config, galaxy: GalaxySetup, report: Report) -> None:
    if galaxy.job_conf is None:
        report.skipped("destinations (name Galaxy's job configuration)")
        try:
            decide(Request(""), config)
        except Refusal as refusal:
            report.warn("refused_defaults", "defaults", f"a job that names nothing is refused: {refusal}")
        _check_starter_hours(config, Request(""), "defaults", report)
        return
    ours = galaxy.destinations
    for destination in galaxy.all_destinations:
        _check_params(destination, destination.label, destination in ours, report)
    for name, params in galaxy.tpv.entity_params:
        # They reach any destination, and so perhaps one of ours.
        _check_params(Destination(name, "", params, from_tpv=True), name, True, report)
    for destination in ours:
        _check_spec(config, galaxy, destination, report)
        if not destination.is_template:
            _check_starter_hours(config, _blank_request(destination), destination.label, report)
        if destination.from_tpv:
            _check_form_counts(config, galaxy, destination, report)
    for source in galaxy.tpv.unread:
        report.skipped(f"TPV's rules in {source} (no such file here)")
    count = sum(destination.rule_of is None for destination in ours)
    report.passed(f"{counted(count, 'destination')} read from {galaxy.job_conf.path}")


def check_that_jobs_fit(config: Config, galaxy: GalaxySetup, view: ClusterView, report: Report) -> None:
    """Reports the destinations that only the real nodes rule out."""
    for destination in galaxy.destinations:
        try:
            _decide_blank(config, destination, _BEFORE_ANY_SNAPSHOT)
        except Refusal:
            continue
        try:
            _decide_blank(config, destination, view)
        except Refusal as refusal:
            severity = Severity.WARNING if destination.is_template else Severity.FAULT
            message = f"on this cluster, a job with a blank form is refused: {refusal}"
            report.add(severity, "does_not_fit", destination.label, message)


def _decide_blank(config: Config, destination: Destination, view: ClusterView) -> Spec:
    return decide(_blank_request(destination), config, view).spec


def _blank_request(destination: Destination) -> Request:
    return Request(
        destination.sample_spec,
        free_because="destination" if destination.flag(FREE_PARAM) else "",
        whole_hold=as_bool(destination.params.get(WHOLE_HOLDS_PARAM)),
    )


def _check_starter_hours(config: Config, blank: Request, where: str, report: Report) -> None:
    """A likely hold shrinks to what the user has, but a whole one does not."""
    starter_credits = config.bank.starter_credits
    job = assess(blank, config, _BEFORE_ANY_SNAPSHOT)
    is_whole = job.decision and job.decision.holds_whole_limit
    if is_whole and job.project == config.defaults.project and 0 < starter_credits < job.price:
        report.warn(
            "starter_too_small",
            where,
            f"a job with a blank form holds its whole limit, {credit_hours(job.price)}, so it is refused "
            f"to a user who has only the {credit_hours(starter_credits)} of bank.starter_hours: raise them, "
            "lower the time limit, or do without whole holds",
        )


def _check_params(destination: Destination, where: str, is_ours: bool, report: Report) -> None:
    for name in destination.stray_params:
        report.fault("stray_param", where, f"Galaxy ignores `{name}`: move it under `params`")
    for name, value in destination.params.items():
        if name in DESTINATION_PARAMS:
            is_computed = destination.from_tpv and "{" in str(value)
            if as_bool(value) is None and not is_computed:
                report.fault("bad_param", where, f"`{name}` must be true or false")
            elif not is_ours:
                report.warn("idle_param", where, f"`{name}` has no effect with this runner")
            continue
        known = (*DESTINATION_PARAMS, *SPEC_PARAMS) if is_ours else DESTINATION_PARAMS
        close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.8)
        if name not in known and (close or name.lower().startswith("bursar")):
            hint = f"did you mean {close[0]}?" if close else f"use {', '.join(DESTINATION_PARAMS)}"
            report.fault("unknown_param", where, f"`{name}` is ignored; {hint}")
    if is_ours and all(name in destination.params for name in SPEC_PARAMS):
        report.warn("two_specs", where, f"`{SPEC_PARAMS[1]}` is ignored beside `{SPEC_PARAMS[0]}`")


def _check_spec(config: Config, galaxy: GalaxySetup, destination: Destination, report: Report) -> None:
    where = destination.label + (" (reading its computed values as 1)" if destination.is_template else "")
    try:
        spec = parse_spec(destination.sample_spec)
    except SpecError as error:
        # What a template's code would really produce is unknown.
        severity = Severity.WARNING if destination.is_template else Severity.FAULT
        report.add(severity, "bad_specification", where, str(error))
        return
    for warning in spec.warnings:
        report.warn("ambiguous_specification", where, warning)
    _check_for_drmaa(spec, galaxy.uses_drmaa(destination), where, report)
    try:
        decided = _decide_blank(config, destination, _BEFORE_ANY_SNAPSHOT)
    except Refusal as refusal:
        severity = Severity.WARNING if destination.is_template else Severity.FAULT
        report.add(severity, refusal.cause, where, f"a job with a blank form is refused: {refusal}")
        return
    if spec.partitions and decided.partitions != off_the_pool(spec, config.cluster.pool, []).partitions:
        message = f"its jobs do not fit {spec.partition} in bursar.yml, and go to {decided.partition}"
        report.warn("moved_partition", where, message)
    elif spec.clusters and decided.partitions != spec.partitions:
        message = (
            f"its jobs get partition {decided.partition} on {','.join(spec.clusters)} too: name a partition"
        )
        report.warn("moved_partition", where, message)


def _check_for_drmaa(spec: Spec, uses_drmaa: bool, where: str, report: Report) -> None:
    for problem in drmaa_problems(spec):
        if uses_drmaa:
            report.fault("drmaa", where, problem)
        else:
            report.warn("drmaa", where, f"if Galaxy is given a DRMAA library, {problem}")
    gres = spec.value_of("gres")
    if uses_drmaa and gres and not gres.startswith("gres"):
        report.warn(
            "drmaa",
            where,
            f"through slurm-drmaa, Slurm can reject --gres={gres}: "
            "depending on its version, it needs gres: or gres/ in front",
        )


def _check_form_counts(config: Config, galaxy: GalaxySetup, destination: Destination, report: Report) -> None:
    sizing = [
        name
        for name in (galaxy.form.presets if galaxy.form else ())
        if name in config.form and config.form[name].means not in ("project", "ignore")
    ]
    if sizing and not galaxy.tpv.reads_form and RESOURCES_FINAL_PARAM not in destination.params:
        report.warn(
            "form_without_effect",
            destination.label,
            "TPV's sizing is final and its rules do not read the form, so what users enter "
            f"({', '.join(sizing)}) sizes no job: set `{RESOURCES_FINAL_PARAM}` to false to let it "
            "override TPV, or to true if that is meant",
        )


def check_coverage(config: Config, galaxy: GalaxySetup, report: Report) -> None:
    if galaxy.job_conf is None:
        return
    groups: dict[tuple[Coverage, str], list[str]] = defaultdict(list)
    for name, verdict in dict.fromkeys(_verdicts(config, galaxy, galaxy.job_conf)):
        groups[verdict].append(name)
    for (coverage, why), names in groups.items():
        report.cover(coverage, why, names)


def _verdicts(
    config: Config, galaxy: GalaxySetup, conf: JobConf
) -> Iterator[tuple[str, tuple[Coverage, str]]]:
    loads = {runner.id: runner.load for runner in conf.runners}
    of_destination = {}
    for destination in galaxy.all_destinations:
        # Sites list TPV's destinations again, with no runner, to give them tags for Galaxy's limits.
        if not destination.runner and not destination.from_tpv:
            continue
        verdict = of_destination[destination.id] = _verdict(config, destination, loads)
        if destination.rule_of is None or verdict != of_destination[destination.rule_of]:
            yield destination.id, verdict
    for name in conf.with_macros:
        yield name, (Coverage.UNCHECKED, "written with XML macros")
    for name, params in galaxy.tpv.entity_params:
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
