"""`bursar replay`: controllers, holds and sizes beside their baselines, over a trace of past jobs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from cluster_state.replay.trace import BadReplay
from galaxy_bursar.cli.cluster_source import cluster_settings
from galaxy_bursar.cli.common import CommandError, CommandGroup, Invocation, Listing, expecting, writing
from galaxy_bursar.cli.output import (
    Column,
    Record,
    hours,
    in_hours,
    print_csv,
    print_json,
    print_records,
    print_table,
    say,
)

if TYPE_CHECKING:
    from pydantic import BaseModel

    from cluster_state.replay.cluster import Workload
    from galaxy_runner.config import Config
    from galaxy_runner.replay.holds import Result

Settings = TypeVar("Settings", bound="BaseModel")

app = CommandGroup("Compare the pool, power saving, holds or sizes with simpler policies, on past jobs.")

TraceArgument = Annotated[
    Path, typer.Argument(metavar="TRACE", help="Standard Workload Format, plain or gzip.")
]
JobTraceArgument = Annotated[Path, typer.Argument(metavar="TRACE", help="A job trace in CSV, plain or gzip.")]
NodesOption = Annotated[
    str, typer.Option("--nodes", metavar="20x80,48x12", help="The cluster: how many nodes of how many cores.")
]
CompressOption = Annotated[
    float, typer.Option("--compress", metavar="FACTOR", help="Let the jobs arrive so many times as fast.")
]
DaysOption = Annotated[float | None, typer.Option("--days", metavar="N", help="Only the trace's first days.")]
TryOption = Annotated[
    list[str] | None,
    typer.Option("--try", metavar="KEY=NUMBER", help="Also run bursar with this setting; repeatable."),
]
PlotOption = Annotated[
    Path | None,
    typer.Option("--plot", metavar="FILE", help="Also draw the trade-off, as .svg, .png or .pdf."),
]
IntervalOption = Annotated[
    int, typer.Option("--interval", metavar="SECONDS", min=10, max=86400, help="The time between passes.")
]


def _figure(value: float) -> str:
    return f"{value:,.1f}" if isinstance(value, float) and value < 100 else f"{value:,.0f}"


_HEADINGS = {
    "mean_wait_s": "Mean wait s",
    "multicore_wait_s": "Multicore wait s",
    "ordinary_wait_s": "One-core wait s",
    "wasted_slot_hours": "Wasted slot-hours",
    "multicore_core_hours": "Multicore core-hours",
    "unstarted_jobs": "Not started",
    "moves": "Moves",
    "boot_wait_s": "Of it booting s",
    "energy_kwh": "Energy kWh",
    "wakings": "Wakings",
}
_HOLDS_ROWS = [
    Column("mean_finish_s", "Mean time to finish, s", _figure),
    Column("finish_ratio", "Against unlimited", "{:,.2f}".format),
    Column("completed", "Jobs completed", _figure),
    Column("refused", "Jobs refused", _figure),
    Column("stopped", "Jobs stopped", _figure),
    Column("warned", "Jobs warned of a stop", _figure),
    Column("growths", "Times that a hold grew", _figure),
    in_hours("held_credits", "Hours held"),
    in_hours("used_credits", "Hours charged"),
    in_hours("lost_credits", "Hours lost in stopped jobs"),
    in_hours("debt_credits", "Deepest debt, hours"),
    in_hours("debt_bound_credits", "Bound on the debt, hours"),
]
_MEMORY_ROWS = [
    Column("wasted_gb_hours", "Memory wasted, GB-hours", "{:,.1f}".format),
    Column("waste_ratio", "Against as asked", "{:.3f}".format),
    Column("rerun_share", "Run again for memory", "{:.1%}".format),
]
_TIME_ROWS = [
    Column("limit_hours", "Time limits, hours", "{:,.1f}".format),
    Column("limit_ratio", "Against as asked", "{:.3f}".format),
    Column("time_rerun_share", "Run again for time", "{:.1%}".format),
]
_MOST_FUNDS_FACTOR = 1_000_000
_PLOT_SUFFIXES = (".svg", ".png", ".pdf")
_BAR_WIDTH = 40
# Settings that take a number, but may have none.
_NUMBERS_UNSET = ("max_idle_slots", "share")


@app.command()
def pool(
    call: Invocation,
    trace: TraceArgument,
    nodes: NodesOption,
    compress: CompressOption = 1,
    backlog: Annotated[
        bool,
        typer.Option("--backlog", help="Fill every ordinary slot with one-core jobs, as on a grid farm."),
    ] = False,
    days: DaysOption = None,
    interval: IntervalOption = 300,
    mcfloat_width: Annotated[
        int | None,
        typer.Option(metavar="CORES", min=2, help="The job that mcfloat's thresholds suit; else the median."),
    ] = None,
    trials: TryOption = None,
    plot: PlotOption = None,
) -> None:
    """Compare bursar with no pool, a static pool and mcfloat's rule."""
    from cluster_state.replay.cluster import load_workload
    from cluster_state.replay.pool import POLICIES, PoolReplay, settings_for

    _check_plot(plot, trace)
    with expecting(BadReplay):
        workload = load_workload(trace, nodes, compress, days)
        settings = settings_for(workload.machine, cluster_settings(call).pool)
        variants = _variants(settings, trials)
        replay = PoolReplay(workload.machine, workload.jobs, settings, backlog, interval, mcfloat_width)
        results = [replay.run(policy) for policy in POLICIES]
        results += [
            replace(replay, settings=each).run("bursar")._replace(name=name) for name, each in variants
        ]
    per_node, in_all, draining = replay.thresholds()
    notes = [f"mcfloat may idle {per_node:,} slots a node and {in_all:,} in all, and drain {draining} nodes."]
    if backlog:
        notes.append("A synthetic backlog of one-core jobs fills every slot outside the pool.")
    plotted = ("wasted_slot_hours", "mean_wait_s", "multicore_core_hours")
    _report(call, workload, notes, [result._asdict() for result in results], plotted, plot)


@app.command()
def power(
    call: Invocation,
    trace: TraceArgument,
    nodes: NodesOption,
    compress: CompressOption = 1,
    days: DaysOption = None,
    interval: IntervalOption = 60,
    boot_seconds: Annotated[int, typer.Option(min=0, max=86400, help="How long a node takes to wake.")] = 300,
    sleep_after_seconds: Annotated[
        int, typer.Option(min=0, max=10**7, help="The baseline's idle time.")
    ] = 600,
    wake_on_demand: Annotated[
        bool,
        typer.Option(help="Whether the scheduler wakes nodes too, as Slurm does and Grid Engine does not."),
    ] = True,
    trials: TryOption = None,
    plot: PlotOption = None,
) -> None:
    """Compare bursar with nodes that are always on, and with Slurm's sleep after idle."""
    from cluster_state.replay.cluster import load_workload
    from cluster_state.replay.power import PowerReplay
    from cluster_state.settings import PowerSettings

    _check_plot(plot, trace)
    settings = cluster_settings(call).power or PowerSettings()
    variants = _variants(settings, trials)
    with expecting(BadReplay):
        workload = load_workload(trace, nodes, compress, days)
        machine = workload.machine._replace(boot_seconds=boot_seconds, wakes_on_demand=wake_on_demand)
        replay = PowerReplay(machine, workload.jobs, settings, interval, sleep_after_seconds)
        results = replay.run(dict(variants))
    notes = [f"A node boots in {boot_seconds:,} s. The baseline sleeps after {sleep_after_seconds:,} s idle."]
    for slots in dict.fromkeys(machine.slots.values()):
        name = next(name for name, size in machine.slots.items() if size == slots)
        draw = settings.draw_of(name, slots)
        notes.append(f"{name} draws {draw.busy:g} W busy, {draw.idle:g} W idle and {draw.asleep:g} W asleep.")
    plotted = ("energy_kwh", "mean_wait_s")
    _report(call, workload, notes, [result._asdict() for result in results], plotted, plot)


@app.command()
def holds(
    call: Invocation,
    trace: JobTraceArgument,
    funds_factor: Annotated[
        float, typer.Option(metavar="FACTOR", help="The project has so many times what its jobs cost.")
    ] = 2,
    history: Annotated[
        bool, typer.Option(help="Whether the first 30% of each tool's jobs are known as past runs.")
    ] = True,
) -> None:
    """Compare bursar's holds with holding each whole time limit, and with endless funds."""
    from galaxy_runner.replay.holds import POLICIES, HoldsReplay, endless_site, read_trace
    from galaxy_runner.replay.job_trace import BadTrace

    if not 0 < funds_factor <= _MOST_FUNDS_FACTOR:
        raise CommandError(f"--funds-factor is above 0 and at most {_MOST_FUNDS_FACTOR:,}, such as 2 or 0.5")
    site = _site(call)
    config = endless_site(site)
    with expecting(BadTrace):
        replay = HoldsReplay(read_trace(trace, config.rates), config, funds_factor, history)
        policies = _with_ratios([replay.run(policy) for policy in POLICIES])
    notes = [
        f"{len(replay.scored):,} jobs arrive at once, and {len(replay.history):,} earlier ones are history.",
        f"They cost {hours(replay.cost_credits)} hours, and the project has {hours(replay.funds_credits)}.",
        f"The holds, rates and polling interval are {f'those of {call.config}' if site else 'the defaults'}.",
        *replay.notes(),
    ]
    if site and site.holds.whole:
        notes.append("This site holds whole limits. The policy bursar is what `whole: false` would do.")
    if site and site.bank_sets_prices:
        notes.append("Gold is not asked for its prices.")
    if any(each["refused"] or each["stopped"] for each in policies):
        notes.append("Refused and stopped jobs count as run again after all the others, one at a time.")
    jobs = {"jobs": len(replay.scored), "history_jobs": len(replay.history)}
    credits = {"cost_credits": replay.cost_credits, "funds_credits": replay.funds_credits}
    _show_side_by_side(call, policies, _HOLDS_ROWS, notes, **jobs, **credits)


@app.command()
def sizes(call: Listing, trace: JobTraceArgument) -> None:
    """Compare bursar's sizes with what jobs asked for, a percentile and a regression.

    --csv lists the size that bursar first gives each job.
    """
    from galaxy_runner.replay.job_trace import BadTrace
    from galaxy_runner.replay.sizes import POLICIES, SizesReplay, read_trace

    with expecting(BadTrace):
        replay = SizesReplay(read_trace(trace))
        if call.as_csv and not call.as_json:
            tries = ((job.row, _whole(mb), _whole(seconds)) for job, mb, seconds in replay.first_tries)
            print_csv(["row", "memory_mb", "seconds"], tries)
            return
        scores = {policy: replay.run(policy) for policy in POLICIES}
    asked = scores["as-asked"]
    policies = [
        {
            "name": name,
            **each._asdict(),
            "waste_ratio": each.wasted_gb_hours / asked.wasted_gb_hours if asked.wasted_gb_hours else None,
            "limit_ratio": each.limit_hours / asked.limit_hours if asked.limit_hours else None,
        }
        for name, each in scores.items()
    ]
    jobs, history_jobs = len(replay.scored), len(replay.history)
    notes = [f"{jobs:,} jobs are scored, and {history_jobs:,} earlier ones are history.", *replay.notes()]
    rows = _MEMORY_ROWS + (_TIME_ROWS if asked.time_jobs else [])
    _show_side_by_side(call, policies, rows, notes, jobs=jobs, history_jobs=history_jobs)


def _show_side_by_side(
    call: Invocation, policies: Sequence[Record], rows: Sequence[Column], notes: list[str], **facts: object
) -> None:
    if call.as_json:
        print_json({"policies": policies, **facts, "notes": notes})
        return
    say("\n".join([*notes, ""]))
    cells = (
        [title, *("" if each[key] is None else cell(each[key]) for each in policies)]
        for key, title, cell in rows
    )
    print_table(["", *(each["name"] for each in policies)], cells)


def _whole(number: float | None) -> float | None:
    return int(number) if number is not None and number == int(number) else number


def _site(call: Invocation) -> "Config | None":
    """None if there is no bursar.yml, or it has only `cluster`."""
    from galaxy_runner.config import ConfigError

    cluster_settings(call)  # It raises for any other fault.
    try:
        return call.settings
    except ConfigError:
        return None


def _with_ratios(results: Sequence["Result"]) -> list[Record]:
    unlimited = next(each.mean_finish_s for each in results if each.name == "unlimited")
    return [each._asdict() | {"finish_ratio": each.mean_finish_s / unlimited} for each in results]


def _variants(settings: Settings, trials: Sequence[str] | None) -> list[tuple[str, Settings]]:
    from pydantic import ValidationError

    own = settings.model_dump()
    keys = [key for key, value in own.items() if isinstance(value, int | float) or key in _NUMBERS_UNSET]
    variants = []
    for trial in dict.fromkeys(trials or ()):
        key, _, text = (part.strip() for part in trial.partition("="))
        if key not in keys:
            raise CommandError(f"--try {trial}: the key is one of {', '.join(keys)}")
        try:
            changed = settings.model_validate(own | {key: int(text) if text.isdecimal() else float(text)})
        except ValueError as error:
            why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else "give a number"
            raise CommandError(f"--try {trial}: {why.replace('Input', 'it')}") from None
        variants.append((f"bursar {key}={text}", changed))
    return variants


def _check_plot(plot: Path | None, trace: Path) -> None:
    """Before the replay, which takes a while."""
    if plot is None:
        return
    if plot.suffix.lower() not in _PLOT_SUFFIXES or plot.resolve() == trace.resolve():
        raise CommandError(f"--plot is a new file that ends in one of {', '.join(_PLOT_SUFFIXES)}")
    if not plot.parent.is_dir():
        raise CommandError(f"{plot} cannot be written: its directory does not exist")


def _report(
    call: Invocation,
    workload: "Workload",
    notes: Sequence[str],
    policies: Sequence[Record],
    plotted: Sequence[str],
    plot: Path | None,
) -> None:
    notes = [*workload.notes(), *notes]
    if call.as_json:
        print_json({"policies": policies, **workload.describe(), "notes": notes})
    else:
        say("\n".join([*notes, ""]))
        figures = [Column(key, _HEADINGS[key], _figure) for key in policies[0] if key != "name"]
        print_records(policies, [Column("name", "Policy"), *figures])
        for key in plotted:
            most = max(policy[key] for policy in policies) or 1
            say("")
            bars = (
                (each["name"], _figure(each[key]), "#" * round(_BAR_WIDTH * each[key] / most))
                for each in policies
            )
            print_table(("Policy", _HEADINGS[key], ""), bars)
    if plot:
        from galaxy_bursar.reports.trade_off import draw_trade_off

        series = {_HEADINGS[key]: [policy[key] for policy in policies] for key in plotted}
        with writing(plot):
            draw_trade_off(plot, [policy["name"] for policy in policies], series, notes)
