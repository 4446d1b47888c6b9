"""`bursar remd`."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accounting.units import describe_credits
from galaxy_bursar.cli.common import CommandError, CommandGroup, ExitStatus, Invocation, expecting
from galaxy_bursar.cli.output import Column, hours, print_json, print_records, print_table, progress_bar, say
from galaxy_runner.text_output import plain
from replica_exchange.errors import BadInput, RunFailed

if TYPE_CHECKING:
    from replica_exchange.paying import Charge, PaidRun
    from replica_exchange.pilots.allocation import Allocation
    from replica_exchange.pilots.orders import Quote
    from replica_exchange.results import Summary
    from replica_exchange.run import Run

app = CommandGroup("Temperature replica exchange, in pilots that a project pays for.")

_RESUME = "Finished rounds are kept: run the same command again to resume."


@app.command()
def example(directory: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write a small OpenMM system and DIR/remd.conf."""
    with _reporting():
        from replica_exchange.example import write_example

        path = write_example(directory)
    say(f"Wrote {path}. Run it with: bursar remd run {path}")


@app.command()
def tool() -> None:
    """Print the path of the Galaxy tool, for tool_conf.xml."""
    say(str(files("replica_exchange") / "tools" / "replica_exchange.xml"))


@app.command()
def run(
    call: Invocation,
    file: Annotated[Path, typer.Argument(metavar="CONFIG", help="The run's INI file.")],
    user: Annotated[
        str | None, typer.Option("-u", "--user", metavar="EMAIL", help="Who pays; else the key `user`.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For results and checkpoint; else beside CONFIG.")
    ] = None,
    quote_only: Annotated[bool, typer.Option("--quote", help="Check and price the run, and stop.")] = False,
    yes: Annotated[
        bool, typer.Option("-y", "--yes", help="At a terminal, do not ask before paying.")
    ] = False,
    local: Annotated[
        bool, typer.Option("--local", help="Ignore the sites, and run as processes here.")
    ] = False,
    cores: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="For processes on this host; else all of its cores."),
    ] = None,
) -> None:
    """Run replica exchange, or resume it where it stopped."""
    from replica_exchange.ini import read_run_config
    from replica_exchange.results import summarise
    from replica_exchange.run import open_run

    with _reporting(), ExitStack() as stack:
        settings = read_run_config(file)
        remd = stack.enter_context(open_run(settings, output or settings.path.parent))
        for notice in (*settings.notices, *remd.engine.notices):
            _tell(f"Notice: {notice}")
        paid = None
        if not local and any(site.uses_slurm for site in settings.sites.values()):
            from replica_exchange.paying import PaidRun

            paid = PaidRun(remd, call.config)
        source: PaidRun | Allocation = paid or remd.own_cores(cores, as_processes=local)
        quotes = paid.quote(user or settings.settings.user) if paid and remd.rounds_left else []
        if paid and quotes and (idle := paid.idle_cores(quotes)):
            _tell(f"Notice: no replica will use {idle:,} of the pilots' cores, which are paid for too.")
        price = sum(quote.price for quote in quotes)
        report: dict[str, object] = {"quote": [asdict(quote) for quote in quotes], "price": price}
        if not call.as_json:
            _print_plan(remd, source, quotes)
        if quote_only:
            if call.as_json:
                print_json(report)
            return
        if quotes and not yes and sys.stdin.isatty():
            typer.confirm(f"Start, for at most {describe_credits(price)}?", abort=True, err=True)

        failure = _run_rounds(remd, source) if remd.rounds_left else None
        if remd.history.rounds:
            remd.write_results()
        summary, bill = summarise(remd.history), paid.bill() if paid else []
    if call.as_json:
        report |= {**asdict(summary), "directory": remd.directory, "pilots": [asdict(each) for each in bill]}
        report["cost"] = sum(each.cost or 0 for each in bill)
        if failure:
            report |= {"error": "run_failed", "message": failure, "exit_status": int(ExitStatus.REFUSED)}
        print_json(report)
    else:
        _print_summary(summary, remd.directory)
        _print_bill(bill)
        if failure:
            _tell(failure)
    if failure:
        raise typer.Exit(ExitStatus.REFUSED)


def _run_rounds(remd: "Run", source: "PaidRun | Allocation") -> str | None:
    """Returns why the run stopped early, if it did."""
    from replica_exchange.pilots.allocation import Allocation, AllocationSource, OwnCores

    remd.prepare(_tell)
    rounds = remd.config.settings.rounds
    try:
        with _interrupted_once() as ignore_signals, progress_bar() as progress, ExitStack() as stack:
            allocations: AllocationSource
            if isinstance(source, Allocation):
                allocations = OwnCores(source)
            else:
                progress("Waiting for a pilot", len(remd.history.rounds), rounds)
                allocations = stack.enter_context(source.pilots(_tell))
                stack.callback(lambda: progress("Ending the pilots", len(remd.history.rounds), rounds))
                stack.callback(ignore_signals)
                allocations.wait_for_allocations()
            remd.run_rounds(
                remd.manager(allocations, _tell),
                lambda done: progress(f"Round {done + 1:,} of {rounds:,}", done, rounds),
            )
    except RunFailed as failure:
        return f"{failure} {_RESUME}"
    except KeyboardInterrupt:
        return f"Interrupted. {_RESUME}"
    return None


@contextmanager
def _interrupted_once() -> Iterator[Callable[[], None]]:
    """`kill` and a closed terminal act as Ctrl-C. Under `nohup`, a hang-up stays ignored.

    No signal counts after the first, or after the yielded function is called: pilots are being cancelled.
    """
    is_ending = False

    def ignore_signals() -> None:
        nonlocal is_ending
        is_ending = True

    def interrupt(*_: object) -> None:
        if not is_ending:
            ignore_signals()
            raise KeyboardInterrupt

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if (
                threading.current_thread() is threading.main_thread()
                and signal.getsignal(number) != signal.SIG_IGN
            ):
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield ignore_signals


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        with expecting(RunFailed, ExitStatus.REFUSED), expecting(BadInput):
            yield
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        raise CommandError(f"{cause}.", ExitStatus.REFUSED) from None


def _tell(news: str) -> None:
    # Whatever became of the terminal, pilots must still be watched and cancelled.
    with suppress(OSError):
        print(plain(news), file=sys.stderr, flush=True)


def _print_plan(remd: "Run", source: "PaidRun | Allocation", quotes: Sequence["Quote"]) -> None:
    from galaxy_runner.policy.wording import counted, duration
    from replica_exchange.pilots.allocation import Allocation

    settings, done = remd.config.settings, len(remd.history.rounds)
    say(
        f"{settings.replicas:,} replicas, {counted(settings.rounds, 'round')}"
        + (f", {done:,} done." if done else ".")
    )
    if isinstance(source, Allocation) and remd.rounds_left:
        terms = "which is paid for as a whole" if source.slurm_job_id else "at no cost"
        say(f"They run on {counted(source.cores, 'core')} of {source.name}, {terms}.")
    if not quotes:
        return
    print_table(
        ["Pilot", "Project", "Partition", "CPUs", "Time limit", "Hours at most"],
        [[q.name, q.project, q.partition, q.cpus, duration(q.seconds), hours(q.price)] for q in quotes],
    )
    for quote in quotes:
        if quote.message:
            say(f"Pilot {quote.name}: {quote.message}")
    for project, last in {quote.project: quote for quote in quotes}.items():
        available, share = last.available, last.share_available
        price = sum(quote.price for quote in quotes if quote.project == project)
        say(f"Quote: at most {describe_credits(price)} from {project}, which has {hours(available)} hours.")
        if price > available:
            say("A pilot that the project cannot cover yet waits until it can.")
        elif last.cap_available is not None and price > last.cap_available:
            say(
                f"Your cap in the project has {hours(last.cap_available)} hours left. A pilot beyond that "
                "waits while your other jobs and pilots hold them, and is refused once they are spent."
            )
        elif share is not None and price > share:
            say(
                f"The project is open to all, and you may hold only {hours(share)} more of its hours. "
                "A pilot beyond that waits until enough of your other jobs and pilots have ended."
            )


def _print_summary(summary: "Summary", directory: Path) -> None:
    from replica_exchange.results import ENERGIES_FILE, PLOT_FILE, TEMPERATURES_FILE

    def figure(value: float | None) -> str | None:
        return None if value is None else f"{value:,.2f}"

    if not summary.rounds:
        return
    say("")
    mean = Column("mean_potential_kj_per_mol", "Mean potential (kJ/mol)", figure)
    error = Column("standard_error_kj_per_mol", "Standard error", figure)
    kelvin = Column("kelvin", cell="{:g}".format)
    print_records(map(asdict, summary.temperatures), [kelvin, "samples", mean, error])
    say("")
    print_table(
        ["Pair", "Trials", "Accepted", "Acceptance"],
        [
            [f"{pair.cold_kelvin:g}-{pair.hot_kelvin:g}", pair.trials, pair.accepted, figure(pair.acceptance)]
            for pair in summary.pairs
        ],
    )
    say("")
    say(f"Round trips: {sum(summary.round_trips):,} (by replica: {' '.join(map(str, summary.round_trips))}).")
    say(f"Rounds: {summary.rounds:,}. Seed: {summary.seed}.")
    say(f"Results in {directory}: {TEMPERATURES_FILE}, {ENERGIES_FILE}, {PLOT_FILE}.")


def _print_bill(bill: Sequence["Charge"]) -> None:
    if not bill:
        return
    say("")
    print_table(
        ["Pilot", "Project", "Slurm job", "Ended", "CPU-seconds", "Hours"],
        [[c.name, c.project, c.slurm_job_id, c.outcome, f"{c.cpu_seconds:,}", hours(c.cost)] for c in bill],
    )
    say(f"Cost: {describe_credits(sum(charge.cost or 0 for charge in bill))}.")
    if unsettled := [charge.key for charge in bill if charge.cost is None]:
        say(f"Not charged yet: {', '.join(unsettled)}. `bursar reconcile --fix` settles them.")
