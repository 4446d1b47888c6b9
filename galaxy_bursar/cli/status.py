"""`bursar status`: the cluster now."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from accounting.bank import Unreachable
from cluster_state.commands import NoAnswer
from cluster_state.model import Node, NodeState, Power
from cluster_state.snapshot import QueueSummary, Snapshot, count_slots, describe
from cluster_state.times import clock
from galaxy_bursar.cli import options
from galaxy_bursar.cli.cluster_source import ClusterSource, cluster_settings
from galaxy_bursar.cli.common import CommandError, Invocation
from galaxy_bursar.cli.output import print_json, print_table, say
from galaxy_bursar.cli.portal_status import (
    describe_portal,
    describe_sizing,
    print_portal,
    print_sizing,
    store_without_slurm,
)

if TYPE_CHECKING:
    from cluster_state.power.state import Meter

_MOST_NODE_ROWS = 20
_MOST_GROUP_ROWS = 10
_EXAMPLES_PER_ROW = 3


def status(
    call: Invocation,
    batch_system: options.System = None,
    scheduler: options.Scheduler = None,
    nodes_file: options.NodesFile = None,
    jobs_file: options.JobsFile = None,
    queues_files: options.QueuesFile = None,
    show_all: Annotated[
        bool, typer.Option("--all", help="List each node and account, however many.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Repeat until interrupted.")] = False,
    interval: Annotated[float, typer.Option(metavar="SECONDS", help="The pause of --watch.")] = 10,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the scheduler's output there.")
    ] = None,
) -> None:
    """Show the cluster's slots, queues, nodes and jobs; without one, the portal's jobs."""
    settings = cluster_settings(call)
    source = ClusterSource(settings, batch_system, scheduler, nodes_file, jobs_file, queues_files or ())
    if save and source.is_saved:
        raise CommandError("--save keeps what a live cluster says, so it cannot go with saved output")
    if not 0.1 <= interval <= 86400:
        raise CommandError("--interval is between 0.1 and 86400 seconds")
    store = None if source.is_saved or source.live_system or save else store_without_slurm(call)

    def look() -> _Look:
        if store:
            facts = describe_portal(store)
            return _Look(lambda: facts, partial(print_portal, facts))
        snapshot = source.read(save)
        sizing = {} if source.is_saved else describe_sizing(call)

        def print_all() -> None:
            _print_snapshot(snapshot, source, show_all)
            print_sizing(sizing)

        return _Look(lambda: _describe(snapshot, source) | sizing, print_all)

    if watch:
        with suppress(KeyboardInterrupt):
            while True:
                _show_one_round(look, call.as_json)
                time.sleep(interval)
    elif call.as_json:
        print_json(look().facts())
    else:
        look().print()


class _Look(NamedTuple):
    """One reading, to be shown in either form."""

    facts: Callable[[], dict[str, object]]
    print: Callable[[], None]


def _show_one_round(look: Callable[[], _Look], as_json: bool) -> None:
    """JSON is a line a round. An outage is shown in place of the figures, and the watch goes on."""
    try:
        seen = look()
    except (NoAnswer, Unreachable) as error:
        if as_json:
            typer.echo(json.dumps({"error": "no_answer", "message": str(error)}))
        else:
            typer.clear()
            say(f"{_moment(time.time())}: {error}")
        return
    if as_json:
        typer.echo(json.dumps(seen.facts()))
    else:
        typer.clear()
        seen.print()


def _meter(snapshot: Snapshot, source: ClusterSource) -> "Meter | None":
    from cluster_state.power.state import meter_now

    return None if source.is_saved else meter_now(snapshot, source.settings)


def _describe(snapshot: Snapshot, source: ClusterSource) -> dict[str, object]:
    meter = _meter(snapshot, source)
    return describe(snapshot) | ({"power": meter.describe()} if meter else {})


def _print_snapshot(snapshot: Snapshot, source: ClusterSource, show_all: bool) -> None:
    title = (snapshot.batch_system.value, snapshot.version, "at", _moment(snapshot.taken_at))
    say(" ".join(filter(None, title)))
    print_totals(snapshot)
    if meter := _meter(snapshot, source):
        say(f"Power: {meter}")
    if snapshot.queues:
        say("")
        print_table(
            ("Queue", "State", "Nodes", "Slots", "Used", "Free", "Running", "Waiting", "Time limit"),
            (_queue_row(summary, bool(snapshot.nodes)) for summary in snapshot.summaries.values()),
        )
    print_groups(snapshot, None if show_all else _MOST_GROUP_ROWS)
    if snapshot.nodes:
        say("")
        if show_all or len(snapshot.nodes) <= _MOST_NODE_ROWS:
            _print_each_node(snapshot)
        else:
            _print_nodes_by_state(snapshot)


def print_totals(snapshot: Snapshot) -> None:
    slots, jobs = snapshot.slots, snapshot.job_counts
    waiting = f"{jobs.waiting:,} waiting"
    if snapshot.nodes:
        say(
            f"Slots: {slots.total:,} total, {slots.used:,} used, {slots.free:,} free, "
            f"{slots.sleeping:,} sleeping, {slots.unavailable:,} unavailable; {slots.wasted:,} wasted"
        )
        if jobs.waiting:
            waiting += f" ({sum(job.copies for job in snapshot.startable_jobs):,} lack only room)"
    say(f"Jobs:  {jobs.running:,} running, {waiting}, {jobs.held:,} held, {jobs.suspended:,} suspended")
    if not snapshot.lists_all_jobs:
        say("Some jobs may be missing: the scheduler hides other users', or no whole list of jobs was given.")


def print_groups(snapshot: Snapshot, most_rows: int | None = None) -> None:
    """The busiest first. Those beyond `most_rows` share the last row."""
    counts = {
        name or "(none)": (jobs.running, jobs.running_slots, jobs.waiting, jobs.waiting_slots, jobs.held)
        for name, jobs in snapshot.counts_by_vo_or_account.items()
    }
    groups = sorted(counts.items(), key=lambda group: (-group[1][1], -group[1][3]))
    rows: list[tuple[object, ...]] = [(name, *figures) for name, figures in groups]
    if most_rows and len(rows) > most_rows:
        rest = [figures for _, figures in groups[most_rows - 1 :]]
        rows[most_rows - 1 :] = [(f"({len(rest)} more)", *map(sum, zip(*rest, strict=True)))]
    if rows:
        say("")
        print_table(("VO or account", "Running", "Slots used", "Waiting", "Slots wanted", "Held"), rows)


def _queue_row(summary: QueueSummary, knows_nodes: bool) -> tuple[object, ...]:
    queue, slots, jobs = summary.queue, summary.slots, summary.jobs
    if not queue.accepts_jobs:
        state = "draining" if queue.starts_jobs else "closed"
    elif not queue.starts_jobs:
        state = "stopped"
    elif knows_nodes:
        state = "up" if summary.is_up else "no nodes"
    else:
        state = ""
    sizes = (summary.nodes, slots.total, slots.used, slots.free) if knows_nodes else (None,) * 4
    limit = None if queue.max_seconds is None else clock(queue.max_seconds)
    return (queue.name, state, *sizes, jobs.running, jobs.waiting, limit)


def _print_each_node(snapshot: Snapshot) -> None:
    print_table(
        ("Node", "State", "Slots", "Used", "Free", "Memory MB", "Free MB", "Jobs", "Queues", "Reason"),
        (
            (
                *(node.name, _node_state(node), node.slots, node.used_slots, node.free_slots),
                *(node.memory_mb, node.free_memory_mb, len(snapshot.jobs_on(node.name))),
                *(",".join(node.queues), node.reason),
            )
            for node in snapshot.nodes
        ),
    )


def _print_nodes_by_state(snapshot: Snapshot) -> None:
    by_state = defaultdict(list)
    for node in snapshot.nodes:
        by_state[_node_state(node)].append(node)
    rows = []
    for state, nodes in sorted(by_state.items()):
        names = [node.name for node in nodes[:_EXAMPLES_PER_ROW]] + ["..."] * (len(nodes) > _EXAMPLES_PER_ROW)
        rows.append((state, len(nodes), *count_slots(nodes)[:3], ", ".join(names)))
    print_table(("State", "Nodes", "Slots", "Used", "Free", "Names (see --all)"), rows)


def _node_state(node: Node) -> str:
    if node.state is not NodeState.UP:
        return "draining" if node.state is NodeState.CLOSED and not node.is_empty else node.state.value
    if node.power is not Power.ON:
        return str(node.power.value)
    if node.is_empty:
        return "idle" if node.free_slots else "blocked"
    return "mixed" if node.free_slots else "full"


def _moment(epoch_seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(epoch_seconds))
