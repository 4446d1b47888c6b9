"""`bursar pool`. Its short flags are mcfloat's."""

from typing import TYPE_CHECKING, Annotated

import typer

from galaxy_bursar.cli.common import CommandError
from galaxy_bursar.cli.controllers import Pass, show_nodes
from galaxy_bursar.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from cluster_state.pool.controller import PoolController, PoolState
    from cluster_state.settings import PoolLimits

_LOG = "bursar-pool.log"
_FLAG_OF = {
    "max_draining_nodes": "-d",
    "max_idle_slots": "-m",
    "max_idle_slots_per_node": "-p",
    "share": "-f",
}
_WHEN_UNSET = {"max_idle_slots": "automatic", "share": "each family's own"}


def pool(
    call: Pass,
    add_candidates: Annotated[
        bool, typer.Option("--add-candidates", "-A", help="Add every candidate.")
    ] = False,
    add_all: Annotated[bool, typer.Option("--add-all", "-E", help="Add every node in service.")] = False,
    empty: Annotated[bool, typer.Option("--empty", "-D", help="Empty the pool.")] = False,
    remove_others: Annotated[
        bool, typer.Option("--remove-others", "-R", help="Remove the nodes that are no candidates.")
    ] = False,
    info: Annotated[bool, typer.Option("--info", "-i", help="List the pool's nodes.")] = False,
    max_draining_nodes: Annotated[
        int | None, typer.Option("--max-draining", "-d", metavar="N", help="Store the most nodes draining.")
    ] = None,
    max_idle_slots: Annotated[
        int | None,
        typer.Option("--max-idle", "-m", metavar="N", help="Store the most idle slots in the pool."),
    ] = None,
    max_idle_slots_per_node: Annotated[
        int | None,
        typer.Option("--max-idle-per-node", "-p", metavar="N", help="Store the most idle slots on a node."),
    ] = None,
    share: Annotated[
        float | None,
        typer.Option("--share", "-f", metavar="X", help="Store the share of each family, 0 to 1."),
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", "-r", help="Forget the stored limits.")] = False,
    query: Annotated[bool, typer.Option("--query", "-q", help="Print the limits.")] = False,
) -> None:
    """Resize the pool of nodes for multicore jobs, in one pass.

    A flag that stores a limit makes no pass.
    """
    from cluster_state.pool.controller import PoolController
    from cluster_state.pool.plan import ManualMove

    values = (max_draining_nodes, max_idle_slots, max_idle_slots_per_node, share)
    limits = _limits({key: value for key, value in zip(_FLAG_OF, values, strict=True) if value is not None})
    stores = reset or bool(limits.model_fields_set)
    asked = (add_candidates, add_all, empty, remove_others)
    orders = [order for order, is_asked in zip(ManualMove, asked, strict=True) if is_asked]
    if len(orders) + info + (stores or query) > 1:
        raise CommandError("Give one of -A, -E, -D, -R and -i, or else flags for the limits.")
    controller = PoolController(call.cluster)
    if info:
        _print_members(call, controller)
    elif stores:
        with call.logged(_LOG):
            state, changed = controller.store_limits(limits, reset, call.dry_run)
        _print_limits(call, controller, state, changed=changed)
    elif query:
        _print_limits(call, controller, controller.state())
    else:
        with call.logged(_LOG):
            outcomes, plan = controller.run(orders[0] if orders else None, call.dry_run)
        moved = {outcome.node for outcome in outcomes}
        remarks = [f"{name} stays: {reason}" for name, reason in plan.kept.items() if name not in moved]
        call.report(outcomes, [*remarks, *(f"Held back: {note}" for note in plan.notes)])


def _limits(given: dict[str, float]) -> "PoolLimits":
    from pydantic import ValidationError

    from cluster_state.settings import PoolLimits

    try:
        return PoolLimits.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise CommandError(problem["msg"].replace("Input", _FLAG_OF[str(problem["loc"][0])])) from None


def _print_limits(call: Pass, controller: "PoolController", state: "PoolState", **outcome: bool) -> None:
    settings = controller.settings(state)
    limits = settings.model_dump(include=set(_FLAG_OF))
    if call.as_json:
        lists = {"stored": sorted(state.limits), "candidates": sorted(settings.candidate_names)}
        print_json({**limits, **lists, **outcome})
        return
    shown = {key: _WHEN_UNSET[key] if value is None else value for key, value in limits.items()}
    rows = [(key, flag, shown[key], "stored" * (key in state.limits)) for key, flag in _FLAG_OF.items()]
    print_table(("Limit", "Flag", "Value", ""), rows)
    say(
        f"Candidates: {len(settings.candidate_names):,}"
        + ". Nothing was stored." * (outcome.get("changed") is False)
    )


def _print_members(call: Pass, controller: "PoolController") -> None:
    from cluster_state.pool.plan import PoolMembership, idle_slots, is_draining, is_multicore

    settings, snapshot = controller.settings(controller.state()), controller.snapshot()
    rows = []
    for name, node in PoolMembership(snapshot, settings).members.items():
        jobs, idle = sum(is_multicore(job, settings) for job in snapshot.jobs_on(name)), idle_slots(node)
        state = "draining" if is_draining(node, snapshot, settings) else node.state.value
        rows.append((name, state, jobs, idle, round(idle / jobs, 1) if jobs else None))
    keys = ("name", "state", "multicore_jobs", "idle_slots", "idle_slots_per_job")
    headings = ("Node", "State", "Multicore jobs", "Idle slots", "Idle slots a job")
    show_nodes(call, keys, headings, rows, "The pool is empty.")
