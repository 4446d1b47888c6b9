"""`bursar power`: a pass, and the list of nodes under control."""

from typing import TYPE_CHECKING, Annotated

import typer

from galaxy_bursar.cli.common import (
    DEFAULT_CONFIG,
    CommandError,
    ConfigOption,
    JsonOption,
    command_group,
    print_json,
    print_table,
    say,
)
from galaxy_bursar.cli.controllers import (
    DryRunOption,
    LogFileOption,
    LogLevel,
    LogLevelOption,
    logged,
    report_pass,
)

if TYPE_CHECKING:
    from cluster_state.power.state import PowerMemory

app = command_group("Put idle nodes to sleep, and wake them for waiting jobs. Alone, it makes one pass.")
app.info.no_args_is_help = False

HostsArgument = Annotated[list[str], typer.Argument(metavar="HOSTS...", help="Such as 'node[01-20]'.")]
_LOG = "bursar-power.log"


@app.callback(invoke_without_command=True)
def one_pass(
    context: typer.Context,
    dry_run: DryRunOption = False,
    log_file: LogFileOption = None,
    log_level: LogLevelOption = LogLevel.INFO,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    from cluster_state.power.controller import PowerController
    from galaxy_runner.config import load_cluster_settings

    if context.invoked_subcommand:
        if dry_run or log_file or as_json:
            raise CommandError(
                f"-n, -l and --json before `{context.invoked_subcommand}` are for a pass alone."
            )
        return
    cluster = load_cluster_settings(config)
    controller = PowerController(cluster)
    with logged(log_file or cluster.state_directory / _LOG, log_level, dry_run):
        outcomes, plan, meter = controller.run(dry_run)
    woken = {outcome.node for outcome in outcomes}
    remarks = [f"{name} stays awake: {reason}" for name, reason in plan.kept.items() if name not in woken]
    if not plan.memory.controlled:
        remarks = ["No node is under control. `bursar power add HOSTS` puts some there."]
    report_pass(outcomes, remarks, plan.failures, dry_run, as_json, power=meter.describe())


@app.command()
def add(
    hosts: HostsArgument,
    always_on: Annotated[bool, typer.Option("--always-on", help="Never let them sleep.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Put nodes under control, or change whether they are always on."""
    from cluster_state.power.controller import PowerController
    from galaxy_runner.config import load_cluster_settings

    names, cluster = _names(hosts), load_cluster_settings(config)
    controller = PowerController(cluster)
    with logged(cluster.state_directory / _LOG):
        controller.add(names, always_on)
    _print_nodes(controller.memory(), as_json)


@app.command()
def remove(hosts: HostsArgument, config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Take nodes out of control. The next pass wakes those that sleep."""
    from cluster_state.power.controller import PowerController
    from galaxy_runner.config import load_cluster_settings

    names, cluster = _names(hosts), load_cluster_settings(config)
    controller = PowerController(cluster)
    with logged(cluster.state_directory / _LOG):
        controller.remove(names)
    _print_nodes(controller.memory(), as_json)


@app.command("list")
def list_nodes(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Show the nodes under control, as of the last pass."""
    from cluster_state.power.controller import PowerController
    from galaxy_runner.config import load_cluster_settings

    _print_nodes(PowerController(load_cluster_settings(config)).memory(), as_json)


def _names(hostlists: list[str]) -> list[str]:
    from cluster_state.hostlists import expand_hosts

    try:
        names = [name for text in hostlists for word in text.split() for name in expand_hosts(word)]
    except ValueError as error:
        raise CommandError(str(error)) from None
    if not names:
        raise CommandError("Name at least one host, such as 'node[01-20]'.")
    return names


def _print_nodes(memory: "PowerMemory", as_json: bool) -> None:
    def control(name: str) -> str:
        if name in memory.always_on:
            return "always-on"
        return "controlled" if name in memory.controlled else "removed"

    rows = [(name, control(name), phase.value) for name, phase in memory.phases().items()]
    if as_json:
        print_json({"nodes": [dict(zip(("name", "control", "phase"), row, strict=True)) for row in rows]})
    elif rows:
        print_table(("Node", "Control", "Phase"), rows)
    else:
        say("No node is under control.")
