"""What `bursar status` shows from the books: reruns, and without a cluster the portal's open attempts."""

import time
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

from accounting.bank import Unreachable
from galaxy_bursar.cli.common import Invocation
from galaxy_bursar.cli.output import Column, in_hours, print_records, say
from galaxy_runner.attempts.states import OPEN_STATES, SENT_STATES, UNSENT_STATES

if TYPE_CHECKING:
    from galaxy_runner.attempts.store import AttemptStore

_FIGURES = ("waiting", "submitted", "cpus", "unsettled", "held")
_TABLE: list[Column | str] = [
    *("destination", "runner", "waiting", "submitted"),
    *(Column("cpus", "Their CPUs"), "unsettled", in_hours("held", "Hours held")),
]


def store_without_slurm(call: Invocation) -> "AttemptStore | None":
    """None unless there are books, and they have no use for Slurm."""
    from galaxy_runner.attempts.store import AttemptStore
    from galaxy_runner.config import ConfigError
    from galaxy_runner.slurm.presence import uses_slurm

    try:
        store = AttemptStore(call.books.database)
    except ConfigError:
        return None  # A site that only watches its cluster needs no file, or only one section.
    return None if uses_slurm(store) else store


def describe_portal(store: "AttemptStore") -> dict[str, Any]:
    from galaxy_runner.attempts.attempt import Billing
    from galaxy_runner.attempts.store import in_states

    places: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for attempt in store.find(in_states(*OPEN_STATES)):
        figures, state = places[attempt.destination, attempt.runner], attempt.state
        figures[
            "waiting" if state in UNSENT_STATES else "submitted" if state in SENT_STATES else "unsettled"
        ] += 1
        if state in SENT_STATES and attempt.resources:
            figures["cpus"] += attempt.resources.cpus
        if attempt.billing is Billing.CHARGED and attempt.admitted_at:
            figures["held"] += attempt.price
    rows = [
        {"destination": destination, "runner": runner, **{name: figures[name] for name in _FIGURES}}
        for (destination, runner), figures in sorted(places.items())
    ]
    return {"batch_system": None, "destinations": rows}


def describe_sizing(call: Invocation) -> dict[str, Any]:
    """Empty unless the site has learned sizes. The cluster is shown even while the books are down."""
    from galaxy_runner.config import ConfigError

    try:
        if not call.settings.sizing.apply:
            return {}
        from galaxy_bursar.reports.reruns import recent_reruns

        return {"sizing": recent_reruns(call.books.database, time.time())}
    except ConfigError:
        return {}
    except Unreachable as outage:
        return {"sizing": {"error": str(outage)}}


def print_sizing(facts: dict[str, Any]) -> None:
    if not (day := facts.get("sizing")):
        return
    say("")
    if "error" in day:
        say(f"Learned sizes: {day['error']}")
        return
    say(f"Learned sizes in the last 24 hours: {day['sized_jobs']:,} given, {day['reruns']:,} run again")
    if day["tools"]:
        print_records(day["tools"], ["tool", Column("sized_jobs", "Given"), Column("reruns", "Run again")])


def print_portal(facts: dict[str, Any]) -> None:
    if facts["destinations"]:
        print_records(facts["destinations"], _TABLE)
    else:
        say("The portal has no jobs just now.")
