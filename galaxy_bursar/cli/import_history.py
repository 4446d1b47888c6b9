"""`bursar import-history`."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from accounting.units import date_of
from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import CommandError, ExitStatus, Invocation
from galaxy_bursar.cli.output import print_table, progress_bar, say, warn

if TYPE_CHECKING:
    from galaxy_runner.history_import.coverage import Coverage

_LEFT_OUT = {
    "not_ended": "not ended yet, which a later import takes",
    "in_the_books": "in the books already",
    "copied": "from the job cache or another Galaxy",
    "not_run": "never run by a job runner",
    "erased": "of erased or purged users",
}
_KNOWN = {
    "timed_by_metrics": "Run time, from the job's metrics",
    "timed_by_states": "Run time, from its history of states",
    "with_cpus": "CPUs asked for",
    "with_asked_memory": "Memory asked for",
    "with_time_limit": "Time limit",
    "with_input_size": "Size of the inputs",
    "with_peak_memory": "Peak memory",
    "with_cpu_time": "CPU time",
}


def import_history(
    call: Invocation,
    galaxy_database: options.GalaxyDatabase = None,
    since: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="Only the jobs made from this day on, in UTC.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Go on although Galaxy has other users than the books.")
    ] = False,
) -> None:
    """Learn from the jobs that Galaxy ran without bursar. Nothing is charged, and Galaxy is only read.

    It can be interrupted, and run again at any time.
    """
    from galaxy_runner.galaxy_groups import is_galaxy_of
    from galaxy_runner.history_import.coverage import read_coverage
    from galaxy_runner.history_import.run import Fate, HistoryImport
    from galaxy_runner.policy.wording import counted
    from galaxy_runner.reconcile import GalaxyDatabase

    if not galaxy_database:
        raise CommandError(
            "Name Galaxy's database with --galaxy-database or BURSAR_GALAXY_DATABASE, "
            "as `database_connection` in galaxy.yml has it."
        )
    starts_at = options.start_of_day(since, "--since")
    if starts_at > time.time():
        raise CommandError(f"--since {since} is in the future.")
    books, galaxy = call.books, GalaxyDatabase(galaxy_database)
    galaxy.check()
    with galaxy.reading() as connection:
        if not (yes or is_galaxy_of(books.people, connection)):
            raise CommandError(
                f"{galaxy} has none of the users whom the books met last, so it may be another Galaxy's. "
                "Nothing was imported. If it is the right one, add --yes.",
                ExitStatus.REFUSED,
            )
    work = HistoryImport(books, galaxy)
    try:
        with progress_bar() as show_progress:
            work.run(starts_at, lambda share: show_progress(f"{work.counts.total():,} jobs read", share, 1))
    except BaseException:
        if count := work.counts[Fate.IMPORTED]:
            warn(f"Stopped after importing {counted(count, 'job')}. Run it again to go on.")
        raise
    counts = {fate.value: work.counts[fate] for fate in Fate}
    coverage, first_at = read_coverage(books.database)
    first_day = None if first_at is None else date_of(first_at)
    notes = list(_notes(coverage, first_day))
    facts = {**counts, "changed": counts["imported"] > 0, "known": coverage._asdict(), "first_day": first_day}
    call.show({**facts, "notes": notes}, lambda: _print(counts, coverage, notes))


def _print(counts: dict[str, int], coverage: "Coverage", notes: list[str]) -> None:
    from galaxy_runner.policy.wording import counted
    from galaxy_runner.reconcile.shares import percent

    before = f", beside {counts['imported_before']:,} imported before" if counts["imported_before"] else ""
    say(f"Imported {counted(counts['imported'], 'job')}{before}. Nothing was charged.")
    for fate, why in _LEFT_OUT.items():
        if counts[fate]:
            say(f"Left out: {counted(counts[fate], 'job')} {why}.")
    if coverage.jobs:
        say("")
        known = {words: getattr(coverage, name) for name, words in _KNOWN.items()}
        rows = [[words, f"{count:,}", percent(count, coverage.jobs)] for words, count in known.items()]
        print_table([f"Known of {counted(coverage.jobs, 'imported job')}", "Jobs", "Share"], rows)
        say("\n" + "\n".join(notes))


def _notes(found: "Coverage", first_day: str | None) -> Iterator[str]:
    if not found.jobs:
        return
    if not found.with_peak_memory:
        yield (
            "No job has its peak memory, so these jobs teach holds and time limits, but no memory sizes. "
            "Galaxy records it only with the `cgroup` job metrics, which are off by default."
        )
    if found.timed_by_states:
        yield "A run time from the history of states includes the handler's delays, so it is a little long."
    if found.jobs > found.timed_by_metrics + found.timed_by_states:
        yield "A job with no run time counts as needing no hours."
    if found.jobs > found.with_cpus:
        yield "A job whose CPUs are not known counts as having had one."
    yield f"`bursar report --start {first_day}` shows what each user and group would have needed."
