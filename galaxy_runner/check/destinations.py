"""Checks of our runners' entries, of each destination's parameters, and of those that lead to Slurm."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from galaxy_runner.check.galaxy_setup import GalaxySetup
from galaxy_runner.check.job_conf import Destination
from galaxy_runner.check.report import Report, Severity
from galaxy_runner.config import Config
from galaxy_runner.parameters import (
    BILLING_RUNNER,
    CONFIG_PARAM,
    DESTINATION_PARAMS,
    FREE_PARAM,
    RESOURCES_FINAL_PARAM,
    RUNNER_PARAMS,
    SIZE_PARAMS,
    SLURM_RUNNER,
    SPEC_PARAMS,
    TIME_PARAM,
    as_bool,
)
from galaxy_runner.policy import ClusterView, Refusal, Request, decide
from galaxy_runner.policy.pool import off_the_pool
from galaxy_runner.policy.wording import counted, credit_hours
from galaxy_runner.pricing import assess
from galaxy_runner.spec import Spec, SpecError, drmaa_problems, parse_spec
from galaxy_runner.wrapped.sizes import SIZING_PARAMS

# As the runner sees it at its start: the cluster will tell the size of a node.
_BEFORE_ANY_SNAPSHOT = ClusterView(is_awaited=True)


def check_runners(config: Config, galaxy: GalaxySetup, report: Report) -> None:
    if galaxy.job_conf is None:
        return
    if galaxy.job_conf_in_use:
        message = f"Galaxy takes its job configuration from {galaxy.job_conf_in_use}, not from this file"
        report.warn("unused_job_conf", galaxy.job_conf.path.name, message)
    ours = [runner for runner in galaxy.job_conf.runners if runner.is_ours]
    if not ours:
        wanted = SLURM_RUNNER if galaxy.runners else BILLING_RUNNER
        report.warn("no_runner", galaxy.job_conf.path.name, f"no runner loads {wanted}, so no job is charged")
    for runner in galaxy.job_conf.runners:
        if not runner.is_ours and (runner.wraps or re.search("(?i)galaxy_runner|bursar", runner.load)):
            meant = BILLING_RUNNER if runner.wraps or "billing" in runner.load.lower() else SLURM_RUNNER
            report.warn("no_runner", f"runner {runner.id}", f"`load` should probably be {meant}")
    by_file = defaultdict(list)
    for runner in ours:
        where = f"runner {runner.id}"
        for name in runner.params:
            # The billing runner passes the others on.
            if runner.load == SLURM_RUNNER and name not in RUNNER_PARAMS:
                report.fault("unknown_param", where, f"Galaxy will not start with the parameter `{name}`")
            elif name in DESTINATION_PARAMS:
                report.fault("stray_param", where, f"`{name}` belongs on its destinations")
        named = Path(str(runner.params.get(CONFIG_PARAM) or ""))
        if not named.is_absolute():
            report.warn(
                "runner_config",
                where,
                f"which file it reads depends on how Galaxy is started: set `config` to {config.path}",
            )
            continue
        by_file[named.resolve()].append(runner.id)
        if named.resolve() != config.path.resolve():
            report.warn("runner_config", where, f"it reads {named}, not the file checked here")
    if len(by_file) > 1:
        report.warn(
            "several_configs",
            "; ".join(f"{', '.join(names)} in {path}" for path, names in by_file.items()),
            "the runners read different files, so their books, rates and limits can differ, and users are "
            "shown only the first: give all the same `config`",
        )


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
    loads = dict.fromkeys(galaxy.runners, SLURM_RUNNER) | dict.fromkeys(
        galaxy.billing_runners, BILLING_RUNNER
    )
    for destination in galaxy.all_destinations:
        own = [loads[destination.runner]] if destination.runner in loads else []
        _check_params(destination, own, destination.label, report)
    for name, params in galaxy.tpv.entity_params:
        # They reach any destination, and so perhaps one of ours.
        _check_params(
            Destination(name, "", params, from_tpv=True), {*loads.values()} or {SLURM_RUNNER}, name, report
        )
    wrapped = galaxy.wrapped_destinations
    for destination in wrapped:
        if not destination.computed_params:
            blank = destination.blank_request(galaxy.billing_runners[destination.runner].kind)
            _check_starter_hours(config, blank, destination.label, report)
    for destination in ours:
        _check_spec(config, galaxy, destination, report)
        if not destination.is_template:
            _check_starter_hours(config, destination.blank_request(), destination.label, report)
        if destination.from_tpv:
            _check_form_counts(config, galaxy, destination, report)
    for source in galaxy.tpv.unread:
        report.skipped(f"TPV's rules in {source} (no such file here)")
    if galaxy.tpv.uses_shared_database:
        report.skipped(
            "TPV's shared database (not fetched, and taken to set tpv_cores, tpv_mem and tpv_gpus "
            "on the destination `default`)"
        )
    count = sum(destination.rule_of is None for destination in (*ours, *wrapped))
    report.passed(f"{counted(count, 'destination')} read from {galaxy.job_conf.path}")


def check_that_jobs_fit(config: Config, galaxy: GalaxySetup, view: ClusterView, report: Report) -> None:
    """Reports the destinations that only the real nodes rule out."""
    for destination in galaxy.destinations:
        try:
            decide(destination.blank_request(), config, _BEFORE_ANY_SNAPSHOT)
        except Refusal:
            continue
        try:
            decide(
                replace(destination.blank_request(), as_real_user=galaxy.hides_identity(destination)),
                config,
                view,
            )
        except Refusal as refusal:
            severity = Severity.WARNING if destination.is_template else Severity.FAULT
            message = f"on this cluster, a job with a blank form is refused: {refusal}"
            report.add(severity, "does_not_fit", destination.label, message)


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


def _check_params(destination: Destination, loads: Collection[str], where: str, report: Report) -> None:
    """`loads` are those of our runners that may get its jobs."""
    for name in destination.stray_params:
        report.fault("stray_param", where, f"Galaxy ignores `{name}`: move it under `params`")
    known = (*DESTINATION_PARAMS, *SPEC_PARAMS) if SLURM_RUNNER in loads else DESTINATION_PARAMS
    for name, value in destination.params.items():
        if name in DESTINATION_PARAMS:
            is_computed = destination.from_tpv and "{" in str(value)
            if name not in SIZE_PARAMS and as_bool(value) is None and not is_computed:
                report.fault("bad_param", where, f"`{name}` must be true or false")
            elif why := _why_idle(name, destination, loads):
                report.warn("idle_param", where, f"`{name}` has no effect {why}")
        elif name not in known and not (name in SIZING_PARAMS and name.startswith("submit_")):
            close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.8)
            if close or name.lower().startswith("bursar"):
                hint = f"did you mean {close[0]}?" if close else f"use {', '.join(DESTINATION_PARAMS)}"
                report.fault("unknown_param", where, f"`{name}` is ignored; {hint}")
    if SLURM_RUNNER in loads and all(name in destination.params for name in SPEC_PARAMS):
        report.warn("two_specs", where, f"`{SPEC_PARAMS[1]}` is ignored beside `{SPEC_PARAMS[0]}`")


def _why_idle(name: str, destination: Destination, loads: Collection[str]) -> str | None:
    if not loads:
        return "with this runner"
    if name in SIZE_PARAMS and BILLING_RUNNER not in loads:
        return "with the Slurm runner, which goes by the specification and by what Slurm allocates"
    if name == RESOURCES_FINAL_PARAM and SLURM_RUNNER not in loads:
        return "with a wrapped runner, whose jobs the form never sizes"
    if name == TIME_PARAM and destination.flag(FREE_PARAM):
        return "at a free destination, whose jobs are never stopped"
    return None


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
        decided = decide(destination.blank_request(), config, _BEFORE_ANY_SNAPSHOT).spec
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
    # A time still says how much the job holds.
    sizing = [
        name
        for name in dict.fromkeys(galaxy.offered_fields)
        if name in config.form and config.form[name].means not in ("project", "time", "ignore")
    ]
    if sizing and not galaxy.tpv.reads_form and RESOURCES_FINAL_PARAM not in destination.params:
        report.warn(
            "form_without_effect",
            destination.label,
            "TPV's sizing is final and its rules do not read the form, so what users enter "
            f"({', '.join(sizing)}) sizes no job: take that out of the resource groups, or set "
            f"`{RESOURCES_FINAL_PARAM}` to false to let it override TPV, or to true if that is meant",
        )
