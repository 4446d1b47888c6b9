"""`bursar what-if`. Tables show hours; JSON and CSV, credits."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accounting.bank import Denied
from cluster_state.model import BatchSystem
from cluster_state.times import timestamp
from galaxy_bursar.cli import options
from galaxy_bursar.cli.cluster_source import ClusterSource, cluster_view
from galaxy_bursar.cli.common import CommandError, Listing
from galaxy_bursar.cli.output import heading, hours, print_csv, print_table, progress_bar, say

if TYPE_CHECKING:
    from galaxy_bursar.reports.comparison import Comparison, Totals
    from galaxy_bursar.reports.needs import JudgedJob
    from galaxy_bursar.reports.verdicts import Verdict
    from galaxy_runner.attempts.attempt import Attempt
    from galaxy_runner.books import Books
    from galaxy_runner.config import Config

Replayed = tuple["Attempt", "Verdict", "Verdict"]

_COMPARED = ("project", "cause", "partition", "seconds", "price", "cost")
_HEADLINES = {
    "refused": "would be refused",
    "accepted": "would no longer be refused",
    "still_refused": "would be refused for another cause",
    "rerouted": "would go to another partition",
    "resized": "would get other resources or another time limit",
    "timed_out": "ran for longer than the new time limit",
    "reassigned": "would go to another project or Slurm account",
    "repriced": "would be priced differently",
    "held_otherwise": "would hold otherwise",
}


def what_if(
    call: Listing,
    new: Annotated[Path, typer.Argument(metavar="NEW.yml", help="An edited copy of the configuration.")],
    project: options.Project = None,
    user: options.User = None,
    start: options.Start = None,
    end: options.End = None,
    recorded: Annotated[
        bool, typer.Option("--recorded", help="Compare with what happened, not with today's configuration.")
    ] = False,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many rows each table shows.")] = 10,
    live: options.Live = None,
    nodes_file: options.NodesFile = None,
    queues_file: options.QueuesFile = None,
) -> None:
    """Replay the recorded requests and the imported jobs under other limits, rates or holds."""
    from galaxy_bursar.reports.comparison import Comparison
    from galaxy_bursar.reports.needs import Needs, judged_jobs, read_needs
    from galaxy_bursar.reports.run_history import RunHistory
    from galaxy_bursar.reports.verdicts import Judge, as_booked, as_recorded, can_be_replayed
    from galaxy_runner.attempts.store import AttemptStore
    from galaxy_runner.attempts.tables import IS_WRAPPED, attempts
    from galaxy_runner.books import open_books
    from galaxy_runner.policy import ClusterView

    if call.as_json and call.as_csv:
        raise CommandError("Give --json or --csv, not both.")
    dates, current = options.period(start, end), call.settings
    proposed, books = _read_proposal(new, current), call.books
    conditions = [attempts.c.created_at >= dates.starts_at, attempts.c.created_at < dates.ends_at]
    if project is not None:
        conditions.append(attempts.c.project == project)
    account_ids = None
    if user is not None:
        user_id, account_ids = _whose_jobs(books, user)
        conditions.append(attempts.c.user_id == user_id)
    source = ClusterSource(current.cluster, BatchSystem.SLURM, None, nodes_file, None, queues_file or ())
    store = AttemptStore(books.database)
    total = store.count(*conditions)
    is_all_wrapped = total > 0 and not store.find(*conditions, ~IS_WRAPPED, limit=1)
    view, view_notes = (ClusterView(), []) if is_all_wrapped else cluster_view(source, live)
    # Whatever database or Gold the new file names, the history and the people are in today's.
    proposed_bank = books.bank if current.bank_sets_prices else open_books(proposed, books.database).bank
    past = RunHistory(books.database)
    before = as_recorded if recorded else Judge(current, books.bank, view, past).verdict
    after = Judge(proposed, proposed_bank, view, past).verdict

    def replayed(pages: Iterable[list["Attempt"]]) -> Iterator[Replayed]:
        return ((each, before(each), after(each)) for page in pages for each in page if can_be_replayed(each))

    pages = (
        as_booked(books.bank, sorted(page, key=attrgetter("creation_order")))
        for page in store.pages(*conditions, by=attempts.c.created_at)
    )
    sides = {"_before": Needs(current, books.bank, view), "_after": Needs(proposed, proposed_bank, view)}
    if project:
        account_ids = []  # Imported jobs have no project.
    if call.as_csv:
        imported_jobs = judged_jobs(books.database, dates, [*sides.values()], account_ids)
        _print_changed_requests(replayed(pages), imported_jobs, books)
        return
    comparison = Comparison()
    with progress_bar() as show_progress:
        for page in pages:
            for verdicts in replayed([page]):
                comparison.add(*verdicts)
            show_progress("Replaying", comparison.overall.requests, total)
        imported = read_needs(books.database, dates, sides, account_ids, show_progress)
    facts = _facts(comparison, books) | {"imported": imported}
    facts["notes"] = [
        *_notes_on_requests(comparison, total, facts["by_project"], current.path.name),
        *_notes_on_settings(current, proposed),
        *(f"{note[0].upper()}{note[1:]}." for note in view_notes),
    ]
    compared = f"under {new} than {'at the time' if recorded else f'under {call.config}'}"
    call.show(facts, lambda: _print(facts, compared, top))


def _whose_jobs(books: "Books", who: str) -> tuple[int, list[int | None]]:
    """The user's number, and those of their imported accounts. Somebody may have only those."""
    from accounting.users import ANONYMOUS_USER_ID, NEWCOMER_ID
    from galaxy_runner.attempts.imported_jobs import ImportedJobs

    imported = ImportedJobs(books.database)
    if not books.people.look_up(who) and (accounts := imported.accounts_with(who)):
        return NEWCOMER_ID, [each.id for each in accounts]
    user = books.people.get(who)
    if user.id == ANONYMOUS_USER_ID:
        return user.id, [None]
    return user.id, [each.id for each in imported.accounts_of(user)]


def _read_proposal(path: Path, current: "Config") -> "Config":
    from galaxy_runner.config import load_config

    if not path.is_file():
        raise CommandError(f"There is no file {path}. Copy {current.path.name} to it, and edit the copy.")
    proposed = load_config(path)
    if proposed.bank_sets_prices and not current.bank_sets_prices:
        raise CommandError(
            f"{path} makes Gold the bank, which is no limit or rate. Remove its `gold` section."
        )
    return proposed


def _facts(comparison: "Comparison", books: "Books") -> dict[str, Any]:
    labels = books.people.labels(comparison.by_user)
    cases = sorted(comparison.cases.items(), key=lambda item: (-item[1].requests, item[0]))
    projects = _changed_groups("project", comparison.by_project)
    return {
        **_figures(comparison.overall),
        "changes": [change._asdict() | {"kind": change.kind.value} | vars(found) for change, found in cases],
        "by_tool": _changed_groups("tool", comparison.by_tool),
        "by_user": _changed_groups("user", {labels[id_]: each for id_, each in comparison.by_user.items()}),
        "by_project": [row | {"available": _available(books, row["project"])} for row in projects],
    }


def _figures(totals: "Totals") -> dict[str, Any]:
    from galaxy_bursar.reports.comparison import ChangeKind

    figures = {name: value for name, value in vars(totals).items() if name != "kinds"}
    return figures | {kind.value: totals.kinds[kind] for kind in ChangeKind}


def _changed_groups(label: str, groups: Mapping[str, "Totals"]) -> list[dict[str, Any]]:
    ranked = sorted(groups.items(), key=lambda item: (-item[1].changed, item[0]))
    return [{label: name, **_figures(totals)} for name, totals in ranked if totals.changed]


def _available(books: "Books", project: str) -> int | None:
    from accounting.reports import Scope

    bank = books.bank
    try:
        return bank.reports.balance(Scope(project, machine=bank.machine)).available
    except Denied:
        return None


def _notes_on_requests(
    comparison: "Comparison", total: int, projects: list[dict[str, Any]], config_name: str
) -> Iterator[str]:
    from galaxy_runner.policy.wording import counted

    for row in projects:
        more = row["cost_after"] - row["cost_before"]
        if row["available"] is not None and more > max(row["available"], 0):
            yield (
                f"Project {row['project']} would have paid {hours(more)} hours more, "
                f"and has only {hours(row['available'])} left."
            )
    if count := comparison.funds_unknown:
        yield f"Funds were not checked for {counted(count, 'changed request')} with no balance on record."
    if count := comparison.unlike_record:
        yield (
            f"{config_name} already refuses, accepts or routes {counted(count, 'request')} otherwise than "
            "happened at the time. --recorded compares with what happened."
        )
    if (count := total - comparison.overall.requests) > 0:
        yield f"Left out: {counted(count, 'job')} that bursar did not decide."


def _notes_on_settings(current: "Config", proposed: "Config") -> Iterator[str]:
    def waiting(config: "Config") -> object:
        rules = {
            each.name: (each.max_jobs, each.max_jobs_per_user, each.group, each.overflow_to)
            for each in config.partitions
            if each.has_cap or each.group or each.overflow_to
        }
        return rules, config.dispatch.max_jobs_in_slurm

    if waiting(current) != waiting(proposed):
        yield "Caps, groups or overflows differ. The queue is not replayed, so waits are not compared."
    if current.holds != proposed.holds:
        yield (
            "`holds` differs. The queue is not replayed, so neither waits nor stopped jobs are compared: "
            "`bursar replay holds` does that for a trace."
        )
    if current.bank.starter_hours != proposed.bank.starter_hours:
        yield "bank.starter_hours differs, but each request is judged by the balance that it really met."
    if proposed.bank_sets_prices and current.rates != proposed.rates:
        yield "Gold sets the prices, so `rates` changes none."


def _print(facts: dict[str, Any], compared: str, top: int) -> None:
    from galaxy_runner.policy.wording import counted

    if not facts["requests"]:
        say("No recorded request matches.")
    else:
        changed = f"{facts['changed']:,}" if facts["changed"] else "none"
        say(f"Of {counted(facts['requests'], 'request')}, {changed} would fare otherwise {compared}.")
    kinds = [kind for kind in _HEADLINES if facts[kind]]
    if kinds:
        say(f"Hours held: {hours(facts['held_before'])} -> {hours(facts['held_after'])}")
        say(
            f"Hours used: {hours(facts['cost_before'])} -> {hours(facts['cost_after'])}, by the jobs that ran"
        )
    for kind in kinds:
        say(f"\n{facts[kind]:,} {_HEADLINES[kind]}")
        rows = [
            [
                f"{each['requests']:,}",
                _side(each, "before"),
                _side(each, "after"),
                each["key"],
                each["message"],
            ]
            for each in facts["changes"]
            if each["kind"] == kind
        ]
        columns = ["Requests", "Before", "After", "Latest", "Message"][: 5 if rows[0][-1] else 4]
        _print_top(columns, [row[: len(columns)] for row in rows], top)
    counts = ("requests", *kinds)
    for label in ("tool", "user", "project") if kinds else ():
        headings = [heading(name) for name in (label, *counts)]
        rows = [
            [
                row[label],
                *(f"{row[name]:,}" for name in counts),
                hours(row["cost_before"]),
                hours(row["cost_after"]),
            ]
            for row in facts[f"by_{label}"]
        ]
        say("")
        _print_top([*headings, "Hours before", "Hours after"], rows, top)
    if facts["imported"]:
        _print_imported(facts["imported"], top)
    if facts["notes"]:
        say("\n" + "\n".join(facts["notes"]))


def _print_imported(found: dict[str, Any], top: int) -> None:
    from galaxy_bursar.reports.refusals import cause_in_words
    from galaxy_runner.policy.wording import counted

    def both(name: str) -> str:
        return f"{found[f'{name}_before']:,} -> {found[f'{name}_after']:,}"

    jobs = counted(found["all_jobs"], "imported job")
    say(f"\nNever charged: {jobs}, from {found['first_day']} to {found['last_day']}.")
    say(f"Hours needed: {hours(found['needed_before'])} -> {hours(found['needed_after'])}")
    say(f"Would be refused: {both('refused')}. Would time out: {both('timed_out')}. Their hours still count.")
    for cause, count in found["refusals_after"].items():
        say(f"  {cause_in_words(cause)}: {count:,}")
    if found["untimed_jobs"]:
        say(f"No hours are counted for {counted(found['untimed_jobs'], 'job')} with no known run time.")
    headings = ["Jobs", "Hours before", "Hours after", "Busiest month", "Refused", "Timed out"]
    for label in ("group", "user"):
        rows = [
            [
                row[label] + (" (role)" if row.get("kind") == "role" else ""),
                f"{row['jobs_after']:,}",
                *(hours(row[name]) for name in ("needed_before", "needed_after", "busiest_month_after")),
                *(f"{row[name]:,}" for name in ("refused_after", "timed_out_after")),
            ]
            for row in found[f"by_{label}"]
        ]
        if rows:
            say("")
            _print_top([heading(label), *headings], rows, top)


def _side(change: dict[str, Any], side: str) -> str:
    used = f": {hours(change[f'cost_{side}'])} hours used" if change["kind"] == "repriced" else ""
    return f"{change[side]}{used}"


def _print_top(columns: list[str], rows: list[list[Any]], top: int) -> None:
    print_table(columns, rows[:top])
    if len(rows) > top:
        say(f"and {len(rows) - top:,} more, which --top shows")


def _print_changed_requests(
    replayed: Iterable[Replayed], imported: Iterable["JudgedJob"], books: "Books"
) -> None:
    from galaxy_bursar.reports.comparison import changes_between

    label = cache(lambda user_id: books.people.labels([user_id])[user_id])
    sides = [f"{name}_{side}" for name in _COMPARED for side in ("before", "after")]
    jobs = chain(
        ((each.key, each.created_at, each.tool, label(each.user_id or 0), both) for each, *both in replayed),
        ((f"imported-{each.galaxy_job_id}", *each[1:]) for each in imported),
    )
    rows = (
        [key, timestamp(created_at), tool, user, kinds]
        + [_compared(side, name) for name in _COMPARED for side in (before, after)]
        + [after.message]
        for key, created_at, tool, user, (before, after) in jobs
        if (kinds := " ".join(change.kind.value for change in changes_between(before, after)))
    )
    print_csv(["key", "created", "tool", "user", "changes", *sides, "message"], rows)


def _compared(verdict: "Verdict", name: str) -> object:
    from galaxy_runner.policy.decision import NO_TIME_LIMIT

    return None if name == "seconds" and verdict.seconds == NO_TIME_LIMIT else getattr(verdict, name)
