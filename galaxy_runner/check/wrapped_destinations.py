"""Checks of the destinations of wrapped runners: what their jobs are priced by, and what bounds them."""

from collections import defaultdict
from collections.abc import Collection

from galaxy_runner.check.galaxy_setup import GalaxySetup
from galaxy_runner.check.job_conf import Destination
from galaxy_runner.check.job_metrics import check_job_metrics
from galaxy_runner.check.report import Report, Severity, named
from galaxy_runner.config import Config
from galaxy_runner.parameters import CPUS_PARAM, FREE_PARAM, GPUS_PARAM, MEMORY_PARAM, TIME_PARAM
from galaxy_runner.policy import Decision, Refusal, decide
from galaxy_runner.policy.wording import duration
from galaxy_runner.wrapped.sizes import size_of, told_by

_NOUNS = {"cpus": "CPUs", "memory_mb": "memory", "gpus": "GPUs", "seconds": "time limit"}
_NO_TIME_LIMIT = (
    "no_time_limit",
    "jobs have no time limit, so one that hangs can spend all of its project's hours: "
    f"set `limits.max_time` in bursar.yml, or `{TIME_PARAM}` on the destination",
)


def check_wrapped_destinations(config: Config, galaxy: GalaxySetup, report: Report) -> None:
    """Destinations that are alike share a line, since a large portal has dozens."""
    sizes: dict[str, list[str]] = defaultdict(list)
    warnings: dict[tuple[str, str], list[str]] = defaultdict(list)
    paying = []
    for destination in galaxy.wrapped_destinations:
        kind = galaxy.billing_runners[destination.runner].kind
        decision = _decision(config, destination, kind, report)
        if decision is None or destination.flag(FREE_PARAM):
            continue
        paying.append(destination)
        sizes[_size_in_words(destination, kind, decision)].append(destination.id)
        told = told_by(kind, destination.sample_params)
        for warning in filter(
            None, [_unknown_size(galaxy, destination, kind), _unpriced(config, destination, decision, told)]
        ):
            warnings[warning].append(destination.id)
        if not decision.has_time_limit:
            warnings[_NO_TIME_LIMIT].append(destination.id)
    for words, names in sizes.items():
        report.passed(f"the size at {', '.join(names)}: {words}")
    for (code, message), names in warnings.items():
        report.warn(code, named("destination", names), message)
    check_job_metrics(galaxy, paying, report)


def _decision(config: Config, destination: Destination, kind: str, report: Report) -> Decision | None:
    request = destination.blank_request(kind)
    try:
        return decide(request, config)
    except Refusal as refusal:
        is_computed = bool(destination.computed_params)
        where = destination.label + (" (reading its computed values as 1)" if is_computed else "")
        severity = Severity.WARNING if is_computed else Severity.FAULT
        if problem := request.size and request.size.problem:
            if problem.startswith(TIME_PARAM) and isinstance(destination.params.get(TIME_PARAM), int):
                problem += " (in quotes, or YAML makes a number of it)"
            report.add(severity, "bad_param", where, f"every job is refused, as {problem}")
        else:
            report.add(severity, refusal.cause, where, f"every job is refused: {refusal}")
        return None


def _size_in_words(destination: Destination, kind: str, decision: Decision) -> str:
    """Where TPV computes a parameter, the figures differ by job and are left out."""
    params = destination.sample_params
    told, size = told_by(kind, params), size_of(kind, params)
    computed: dict[str, list[str]] = defaultdict(list)
    for measure, (_, param) in told.items():
        if param.lower() in destination.computed_params:
            computed[param] += [_NOUNS[measure]] if measure in _NOUNS else []
    parts = [f"{_in_a_row(nouns)}, from {param}" for param, nouns in computed.items() if nouns]
    parts += [each for each in size.sources if each.rpartition(" from ")[2] not in computed]
    if decision.has_time_limit and not size.seconds:
        parts.append(f"a time limit of {duration(decision.seconds)}, from bursar.yml")
    return "; ".join(parts)


def _in_a_row(nouns: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(nouns[:-1]), nouns[-1]]))


def _unknown_size(galaxy: GalaxySetup, destination: Destination, kind: str) -> tuple[str, str] | None:
    if not size_of(kind, destination.sample_params).is_assumed:
        return None
    example = "'{cores}'" if destination.from_tpv else "4"
    unread = ", unless a file that was not read does" if destination.from_tpv and galaxy.tpv.unread else ""
    return (
        "unknown_size",
        f"no parameter tells the size of a job{unread}, so each pays for 1 CPU: "
        f"add one such as `{CPUS_PARAM}: {example}`, or `{FREE_PARAM}: true`",
    )


def _unpriced(
    config: Config, destination: Destination, decision: Decision, told: Collection[str]
) -> tuple[str, str] | None:
    """Most jobs have no GPU, so it is missed only where TPV sends some, or nothing else is priced."""
    rates, resources = config.rates, decision.resources
    if config.bank_sets_prices:
        return None
    is_free = not (rates.cpu or rates.node or (rates.memory_gb and resources.memory_mb))
    remedies = {}
    if rates.memory_gb and not resources.memory_mb:
        remedies["memory"] = f"`{MEMORY_PARAM}` (or `defaults.memory_per_cpu` in bursar.yml)"
    if rates.gpu and (is_free or destination.accepts_gpus) and "gpus" not in told:
        remedies["GPUs"] = f"`{GPUS_PARAM}` (which may be 0)"
    if not remedies:
        return None
    what, remedy = " and ".join(remedies), " and ".join(remedies.values())
    effect = "jobs cost nothing" if is_free and not (rates.gpu and resources.gpus) else "jobs pay for none"
    return "untold_measure", f"`rates` prices {what}, which no parameter tells, so {effect}: add {remedy}"
