"""`bursar power`: a pass, and the list of nodes under control."""

from typing import TYPE_CHECKING, Annotated

import typer

from cluster_state.hostlists import expand_hosts
from galaxy_bursar.cli.common import CommandError, CommandGroup, Invocation, expecting, with_shared_options
from galaxy_bursar.cli.controllers import Pass, logged, show_nodes

if TYPE_CHECKING:
    from cluster_state.power.controller import PowerController
    from cluster_state.power.state import PowerMemory

app = CommandGroup("Put idle nodes to sleep, and wake them for waiting jobs. Alone, it makes one pass.")
app.info.no_args_is_help = False

HostsArgument = Annotated[list[str], typer.Argument(metavar="HOSTS...", help="Such as 'node[01-20]'.")]
_LOG = "bursar-power.log"


@app.callback(invoke_without_command=True)
@with_shared_options
def one_pass(call: Pass, context: typer.Context) -> None:
    if name := context.invoked_subcommand:
        if call.dry_run or call.log_file or call.as_json:
            raise CommandError(f"-n, -l and --json before `{name}` are for a pass alone.")
        return
    controller = _controller(call)
    with call.logged(_LOG):
        outcomes, plan, meter = controller.run(call.dry_run)
    woken = {outcome.node for outcome in outcomes}
    remarks = [f"{name} stays awake: {reason}" for name, reason in plan.kept.items() if name not in woken]
    if not plan.memory.controlled:
        remarks = ["No node is under control. `bursar power add HOSTS` puts some there."]
    call.report(outcomes, remarks, plan.failures, power=meter.describe())


@app.command()
def add(
    call: Invocation,
    hosts: HostsArgument,
    always_on: Annotated[bool, typer.Option("--always-on", help="Never let them sleep.")] = False,
) -> None:
    """Put nodes under control, or change whether they are always on."""
    names, controller = _names(hosts), _controller(call)
    with logged(call.cluster.state_directory / _LOG):
        changed = controller.add(names, always_on)
    _print_nodes(call, controller.memory(), changed=changed)


@app.command()
def remove(call: Invocation, hosts: HostsArgument) -> None:
    """Take nodes out of control. The next pass wakes those that sleep."""
    names, controller = _names(hosts), _controller(call)
    with logged(call.cluster.state_directory / _LOG):
        changed = controller.remove(names)
    _print_nodes(call, controller.memory(), changed=changed)


@app.command("list")
def list_nodes(call: Invocation) -> None:
    """Show the nodes under control, as of the last pass."""
    _print_nodes(call, _controller(call).memory())


def _controller(call: Invocation) -> "PowerController":
    from cluster_state.power.controller import PowerController

    return PowerController(call.cluster)


def _names(hostlists: list[str]) -> list[str]:
    with expecting(ValueError):
        names = [name for text in hostlists for word in text.split() for name in expand_hosts(word)]
    if not names:
        raise CommandError("Name at least one host, such as 'node[01-20]'.")
    return names


def _print_nodes(call: Invocation, memory: "PowerMemory", **outcome: bool) -> None:
    def control(name: str) -> str:
        if name in memory.always_on:
            return "always-on"
        return "controlled" if name in memory.controlled else "removed"

    rows = [(name, control(name), phase.value) for name, phase in memory.phases().items()]
    keys, headings = ("name", "control", "phase"), ("Node", "Control", "Phase")
    show_nodes(call, keys, headings, rows, "No node is under control.", **outcome)
