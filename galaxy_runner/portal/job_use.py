"""How much of its CPUs and memory a job used, and what asking for less would have saved."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from accounting.bank import Bank, Booking, Resources, Run
from galaxy_runner.attempts.attempt import Attempt, Outcome, UsageSource
from galaxy_runner.config import Config
from galaxy_runner.galaxy_usage import BY_CGROUP
from galaxy_runner.policy import ClusterView, Request
from galaxy_runner.policy.wording import counted, size
from galaxy_runner.portal.wording import Facts, amount
from galaxy_runner.pricing import assess
from galaxy_runner.spec import Memory, SpecError, parse_spec
from galaxy_runner.spec.values import divide_up

_MB_PER_GB = 1024
# Room for a peak that fell between two looks.
_MEMORY_MARGIN = 1.25
# A tool of one thread keeps a little more than one CPU busy.
_SPARE_CPUS = 0.1
# Less is suggested only if it is at most this share of what the job had.
_WORTHWHILE_SHARE = 0.75


def cpu_use(attempt: Attempt) -> Facts | None:
    if not attempt.runs or attempt.cpu_seconds is None or not attempt.runs[-1].seconds:
        return None
    cpus, busy = attempt.runs[-1].resources.cpus, attempt.cpu_seconds / attempt.runs[-1].seconds
    shown = f"{round(busy, 1):g}" if busy >= 0.1 else "under 0.1"
    return {"used": round(busy, 2), "given": cpus, "text": f"{shown} of {counted(cpus, 'CPU')}"}


def memory_use(attempt: Attempt) -> Facts | None:
    """The peak of a job that was killed for its memory was never seen."""
    if not attempt.runs or not attempt.peak_mb or attempt.outcome is Outcome.OUT_OF_MEMORY:
        return None
    given_mb = attempt.runs[-1].resources.memory_mb or None
    text = " of ".join(_roughly(each) for each in (attempt.peak_mb, given_mb) if each)
    return {
        "used": attempt.peak_mb,
        "given": given_mb,
        "text": "up to " * (attempt.measured_by == BY_CGROUP) + text,
    }


def _roughly(memory_mb: int) -> str:
    return f"{memory_mb:,} MB" if memory_mb < 1000 else f"{round(memory_mb / _MB_PER_GB, 1):,g} GB"


def savings(
    attempts: Sequence[Attempt], bookings: Mapping[str, Booking], bank: Bank, config: Config
) -> dict[str, Facts]:
    """By key, for the jobs that succeeded and paid for more than they needed, had they run no slower."""
    paid = [each for each in attempts if each.key in bookings and _paid_for_its_run(each, bookings[each.key])]
    rates_by_key, routed = bank.rates_of([each.key for each in paid]), cache(partial(_routed, config))
    found = {}
    for attempt in paid:
        if not attempt.runs or (rates := rates_by_key.get(attempt.key)) is None:
            continue
        run = attempt.runs[-1]
        best, less = run.resources, []
        if cpus := _fewer_cpus(attempt, run):
            best, less = replace(best, cpus=cpus), [counted(cpus, "CPU")]
            if rates.per_second(best) >= rates.per_second(run.resources):
                best, less = run.resources, []
        if memory_mb := _less_memory(attempt, run):
            smaller = replace(best, memory_mb=memory_mb)
            if rates.partitions and best.partition and not attempt.runner:
                route = partial(routed, attempt.request.get("native_spec", ""), attempt.native_spec)
                # Only if it was its size that took it there.
                if route(run.resources) == best.partition:
                    smaller = replace(smaller, partition=route(smaller) or best.partition)
            if rates.per_second(smaller) < rates.per_second(best):
                per_node = " a node" * (best.nodes > 1)
                best, less = smaller, [*less, f"{size(memory_mb // best.nodes)} of memory{per_node}"]
        if (credits := rates.price([run]) - rates.price([Run(best, run.seconds)])) > 0:
            text = amount(credits)["text"]
            saved = counted(credits, "credit") if text.startswith("less") else f"about {text}"
            advice = f"Asking for {' and '.join(less)} would have saved {saved}."
            found[attempt.key] = amount(credits) | {"advice": advice}
    return found


def _paid_for_its_run(attempt: Attempt, booking: Booking) -> bool:
    is_its_price = attempt.usage_source is not UsageSource.BY_HAND and booking.cost == attempt.cost
    is_measured = bool(attempt.peak_mb or attempt.cpu_seconds)
    return attempt.outcome is Outcome.COMPLETED and is_its_price and is_measured


def _fewer_cpus(attempt: Attempt, run: Run) -> int | None:
    given = run.resources
    # A cluster that gave it more than it asked for would do so again.
    if attempt.cpu_seconds is None or not run.seconds or _was_rounded_up(attempt, given):
        return None
    cpus = given.nodes * max(math.ceil((attempt.cpu_seconds / run.seconds - _SPARE_CPUS) / given.nodes), 1)
    return cpus if cpus <= _WORTHWHILE_SHARE * given.cpus else None


def _was_rounded_up(attempt: Attempt, given: Resources) -> bool:
    with suppress(SpecError):
        spec = parse_spec(attempt.native_spec)
        return bool(attempt.native_spec) and (spec.whole_nodes or spec.footprint().cpus < given.cpus)
    return True


def _less_memory(attempt: Attempt, run: Run) -> int | None:
    """Where we chose the memory, its user has nothing to change."""
    if not attempt.peak_mb or attempt.site_memory_mb:
        return None
    needed_mb, nodes = math.ceil(attempt.peak_mb * _MEMORY_MARGIN), run.resources.nodes
    # In halves of a GB, which a form takes. Any one node may have had the whole peak.
    step_mb = _MB_PER_GB // 2 if needed_mb <= 4 * _MB_PER_GB else _MB_PER_GB
    memory_mb = nodes * divide_up(needed_mb, step_mb) * step_mb
    return memory_mb if memory_mb <= _WORTHWHILE_SHARE * run.resources.memory_mb else None


def _routed(config: Config, sites_spec: str, given_spec: str, resources: Resources) -> str | None:
    """The partition that the site's rules have for a job like that one, of this size."""
    with suppress(SpecError):
        spec = replace(
            parse_spec(given_spec),
            partitions=parse_spec(sites_spec).partitions,
            memory=Memory(resources.memory_mb // resources.nodes),
            ntasks=resources.cpus,
            ntasks_per_node=None,
            cpus_per_task=None,
        )
        decision = assess(Request(spec.render()), config, ClusterView()).decision
        return decision.resources.partition if decision else None
    return None
