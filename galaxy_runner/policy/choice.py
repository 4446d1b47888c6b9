"""The choice among the partitions that a job may use, by their caps and by how soon it would start."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from accounting.settings import Rates
from cluster_state.snapshot import Demand
from galaxy_runner.config import Config
from galaxy_runner.policy.hardware import Hardware
from galaxy_runner.policy.limits import excesses
from galaxy_runner.policy.routing import Fit
from galaxy_runner.policy.view import Traffic
from galaxy_runner.policy.wording import counted, duration
from galaxy_runner.settings import Partition
from galaxy_runner.spec import UnknownNodeSize
from galaxy_runner.spec.values import divide_up, whole_minutes

# Gold's own prices take a request each, so they are asked only about the partition that is chosen.
_GUESS_AT_GOLDS_RATES = Rates()
_WAKING_SECONDS = 300


@dataclass(frozen=True)
class Choice:
    """The partitions to which a job goes, or those in which it awaits a place."""

    # Of several, Slurm takes whichever starts the job first.
    partitions: tuple[str, ...]
    reasons: tuple[str, ...] = ()
    # If any, the job must wait for a place in one of these.
    awaited: tuple[str, ...] = ()
    wait_message: str = ""
    # Whether it may cost more than the partition that the job was routed to, and whether the site allows it.
    may_be_dearer: bool = False
    is_overflow: bool = False
    # Whether the portal's other jobs could have changed it.
    depends_on_traffic: bool = False


class _Option(NamedTuple):
    """A partition that the job could use, and what it would take there."""

    name: str
    cpus: int
    credits_per_second: Fraction
    may_be_dearer: bool = False
    is_overflow: bool = False


def caps_of(partition: Partition, traffic: Traffic) -> Iterator[tuple[str, bool]]:
    """Each cap in words, and whether it keeps one more job of the user out."""
    for most, jobs, whose in (
        (partition.max_jobs_per_user, traffic.users_jobs, "of each user"),
        (partition.max_jobs, traffic.jobs, "of this portal"),
    ):
        if most is not None:
            words = f"partition {partition.name} takes at most {counted(most, 'job')} {whose} at a time"
            yield words, jobs.get(partition.name, 0) >= most


def reached_cap(partition: Partition | None, traffic: Traffic) -> str | None:
    caps = caps_of(partition, traffic) if partition else ()
    return next((words for words, is_reached in caps if is_reached), None)


def choose(
    fit: Fit, routed: tuple[str, ...], config: Config, traffic: Traffic, too_dear: Collection[str]
) -> Choice:
    """`routed` is where the job goes by the limits alone."""
    reasons: list[str] = []
    options = list(_options(fit, routed[0], config, too_dear, reasons)) if len(routed) == 1 else []
    if traffic.went_to is not None:
        taken = (_taking(option) for option in options if option.name == traffic.went_to)
        return next(taken, Choice(routed))
    names = [option.name for option in options] or list(routed)
    has_caps = any(fit.listed[name].has_cap for name in names if name in fit.listed)
    usable = _not_down(fit, names, reasons) or list(routed)
    caps = {name: reached_cap(fit.listed.get(name), traffic) for name in usable}
    reached = [cap for cap in caps.values() if cap]
    reasons.extend(
        f"{words}, and has that many" if is_reached else words
        for name in usable
        if name in fit.listed
        for words, is_reached in caps_of(fit.listed[name], traffic)
    )
    with_place = [name for name in usable if not caps[name]]
    if reached and not with_place:
        message = f"Waiting: {', and '.join(reached)}. This job starts in its turn, as those jobs end."
        return Choice(routed, tuple(reasons), tuple(usable), message, depends_on_traffic=True)
    if len(options) < 2:
        kept = tuple(name for name in routed if not reached_cap(fit.listed.get(name), traffic))
        return Choice(kept, tuple(reasons), depends_on_traffic=has_caps)
    best = _soonest(fit, [each for each in options if each.name in with_place], config, traffic, reasons)
    if best.name != routed[0]:
        reasons.append(f"partition {best.name} takes it in place of {routed[0]}")
    return replace(_taking(best), reasons=tuple(reasons), depends_on_traffic=True)


def _taking(option: _Option) -> Choice:
    return Choice((option.name,), may_be_dearer=option.may_be_dearer, is_overflow=option.is_overflow)


def _options(
    fit: Fit, first: str, config: Config, too_dear: Collection[str], reasons: list[str]
) -> Iterator[_Option]:
    """The first, then whatever the site lets stand in for it. Nothing where there is no choice."""
    entry = fit.listed.get(first)
    if entry is None:
        return
    equivalents = [
        other.name
        for other in fit.listed.values()
        if entry.group and other.group == entry.group and not other.only_when_named
    ]
    others = dict.fromkeys([*(() if first in fit.spec.partitions else equivalents), *entry.overflow_to])
    others.pop(first, None)
    if fit.hardware and not fit.spec.partitions and (stand_in := _stand_in(fit, fit.hardware, first, others)):
        equivalents.append(stand_in)
        others[stand_in] = None
    home = _priced(fit, first, config) if others else None
    if home is None:
        return
    yield home
    for name in others:
        over_site = excesses(fit.limited_footprint([name]), fit.spec.seconds or 0, config.limits)
        option = None if over_site or fit.excesses(name) else _priced(fit, name, config)
        if option is None:
            continue
        is_dearer = option.credits_per_second > home.credits_per_second
        may_be_dearer = is_dearer or config.bank_sets_prices
        if name in too_dear or (is_dearer and name not in entry.overflow_to):
            reasons.append(f"partition {name} is passed over: it would cost more than {first}")
        else:
            is_overflow = name in entry.overflow_to and (may_be_dearer or name not in equivalents)
            yield option._replace(may_be_dearer=may_be_dearer, is_overflow=is_overflow)


def _stand_in(fit: Fit, hardware: Hardware, first: str, others: Collection[str]) -> str | None:
    """The next that fits, if the first takes no jobs and nothing that the site names in its place is up."""
    queue = hardware.snapshot.queues_by_name.get(first)
    if queue is None or queue.accepts_jobs:
        return None
    names = [*others, *(name for name, entry in fit.listed.items() if not entry.only_when_named)]
    usable = (name for name in names if _is_up(hardware, name) and not fit.excesses(name))
    found = next((name for name in usable if not fit.is_widened_in(name)), None)
    return None if found in others else found


def _priced(fit: Fit, name: str, config: Config) -> _Option | None:
    try:
        footprint = fit.laid_out([name]).footprint(fit.node_size([name]))
    except UnknownNodeSize:
        return None
    resources = replace(fit.spec.resources_of(footprint), partition=name)
    rates = _GUESS_AT_GOLDS_RATES if config.bank_sets_prices else config.rates
    return _Option(name, footprint.cpus, rates.per_second(resources))


def _not_down(fit: Fit, names: list[str], reasons: list[str]) -> list[str]:
    if fit.hardware is None:
        return names
    up = [name for name in names if _is_up(fit.hardware, name)]
    known = fit.hardware.snapshot.queues_by_name
    reasons.extend(
        f"partition {name} is down, or all of its nodes that fit are"
        if name in known
        else f"Slurm shows no partition {name}"
        for name in names
        if name not in up
    )
    return up


def _soonest(
    fit: Fit, options: list[_Option], config: Config, traffic: Traffic, reasons: list[str]
) -> _Option:
    if fit.hardware is None or len(options) == 1:
        return options[0]
    estimates = {}
    for option in options:
        just_sent = traffic.just_sent.get(option.name, Demand())
        estimates[option] = _estimate_wait(
            fit.hardware, option.name, option.cpus, just_sent, config.defaults.seconds
        )
        reasons.append(f"partition {option.name} {estimates[option].words}")
    if not fit.hardware.snapshot.lists_all_jobs:
        reasons.append("Slurm hides other accounts' jobs, so only the CPUs that they use are counted")

    def rank(option: _Option) -> tuple[bool, int, bool, Fraction, int]:
        wait_seconds, spare_slots, _ = estimates[option]
        # To overflow only to wait there would cost more, or crowd its own jobs, for the sake of a guess.
        is_last_resort = option.is_overflow and wait_seconds > 0
        return is_last_resort, wait_seconds, option.is_overflow, option.credits_per_second, -spare_slots

    return min(options, key=rank)


class WaitEstimate(NamedTuple):
    """How soon a job would start in a partition. It only has to rank partitions."""

    wait_seconds: int
    # Free, once the jobs ahead have started.
    spare_slots: int
    words: str


def _is_up(hardware: Hardware, partition: str) -> bool:
    """Whether the job would be taken there, and start without an administrator's help."""
    summary = hardware.snapshot.summaries.get(partition)
    return summary is not None and summary.is_up and hardware.snapshot.can_run(hardware.needs, partition)


def _estimate_wait(
    hardware: Hardware, partition: str, cpus: int, just_sent: Demand, usual_seconds: int
) -> WaitEstimate:
    """For a job that takes `cpus` there. Jobs whose end is unknown are taken to run for `usual_seconds`."""
    snapshot, needs = hardware.snapshot, hardware.needs
    summary = snapshot.summaries[partition]
    slots, waiting, running = summary.slots, summary.waiting, summary.running
    if not needs.memory_mb_per_node and not needs.memory_mb_per_slot:
        needs = needs._replace(memory_mb_per_slot=summary.queue.default_memory_mb_per_slot or 0)
    slots_ahead = waiting.slots + just_sent.slots
    spare = slots.free - slots_ahead
    counting = f", counting {counted(just_sent.jobs, 'job')} just sent" if just_sent.jobs else ""
    # Free slots may be scattered or lack memory, so the jobs ahead are also laid out as jobs like this one.
    alike_ahead = divide_up(slots_ahead, cpus)
    if spare >= needs.slots and snapshot.room_for(needs, partition, alike_ahead + 1) > alike_ahead:
        return WaitEstimate(0, spare, f"has room for it now, with {counted(spare, 'CPU')} free{counting}")
    if min(spare, 0) + slots.sleeping >= cpus:
        return WaitEstimate(_WAKING_SECONDS, spare, f"has room once a node has woken{counting}")
    # The nodes also show jobs that PrivateData hides, and those of other partitions. They are half done.
    unseen_slots = max(0, slots.used - running.slots)
    slot_seconds = (
        sum(demand.slot_seconds for demand in (waiting, running, just_sent))
        + (waiting.unlimited_slots + running.unlimited_slots) * usual_seconds
        + unseen_slots * usual_seconds // 2
    )
    seconds = whole_minutes(max(slot_seconds // max(slots.total - slots.unavailable, 1), 1))
    return WaitEstimate(seconds, spare, f"is busy, with about {duration(seconds)} of work ahead{counting}")
