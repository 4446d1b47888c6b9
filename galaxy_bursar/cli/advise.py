"""`bursar advise`."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import CommandError, Listing, expecting
from galaxy_bursar.cli.output import Column, say, warn

if TYPE_CHECKING:
    from galaxy_bursar.reports.advice import Advice


class Resource(str, Enum):
    MEMORY = "memory"
    CPUS = "cpus"
    TIME = "time"


def advise(
    call: Listing,
    by: Annotated[Resource, typer.Option(help="Rank by what is wasted of this.")] = Resource.MEMORY,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many tools get advice.")] = 30,
    tool: Annotated[
        str,
        typer.Option("--tool", metavar="TEXT", show_default=False, help="Only tools with this in their id."),
    ] = "",
    start: options.Start = None,
    end: options.End = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Also write an HTML page with plots."),
    ] = None,
    tpv: Annotated[
        Path | None, typer.Option("--tpv", metavar="FILE", help="Also write the tools' memory as TPV rules.")
    ] = None,
    max_failed_percent: Annotated[
        float, typer.Option(metavar="P", help="Write no rule that would have failed more of its jobs.")
    ] = 1,
    resubmit_to: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="TPV's dispatcher. A job that a rule fails then runs again at full size."
        ),
    ] = None,
) -> None:
    """Rank tools by the memory, CPUs and time that they waste, and say what to give them."""
    from cluster_state.files import UnreadableFile
    from galaxy_bursar.reports.advice import KEYS, advise_on
    from galaxy_bursar.reports.size_steps import rule_for
    from galaxy_bursar.reports.tpv_rules import DESTINATION_ID, earlier_site_sizes, tpv_file
    from galaxy_runner.attempts.past_jobs import latest_jobs_of_others, latest_past_jobs
    from galaxy_runner.sizing.evidence import JOBS_REMEMBERED

    if not 0 <= max_failed_percent <= 100:
        raise CommandError(f"--max-failed-percent must be from 0 to 100, not {max_failed_percent:g}.")
    if resubmit_to is not None and not (tpv and DESTINATION_ID.fullmatch(resubmit_to)):
        raise CommandError(
            "--resubmit-to needs --tpv, and an id from the job configuration, like tpv_dispatcher."
        )
    with expecting(UnreadableFile):
        earlier = earlier_site_sizes(tpv) if tpv else {}
    database = call.books.database
    advice = advise_on(database, options.period(start, end), by.value, top, tool)
    keys, table, notes = list(KEYS), _table(by), [advice.hint] if advice.hint else []
    records = [each.figures for each in advice.tools]
    lost: dict[str, str] = {}
    if tpv:
        # A tool that has a rule wastes little, and may no longer be listed.
        rules = {
            family: rule_for(
                latest_past_jobs(database, family, JOBS_REMEMBERED),
                max_failed_percent,
                earlier.get(family, 0),
                latest_jobs_of_others(database, family, JOBS_REMEMBERED),
            )
            for family in dict.fromkeys([*(each.family for each in advice.tools), *earlier])
        }
        call.write_file(tpv, tpv_file(rules, resubmit_to))
        keys += ["rule_lowered_jobs", "rule_failed_share", "no_rule_because"]
        records = [
            record | dict(zip(keys[-3:], (rule.lowered_jobs, rule.failed_share, rule.objection), strict=True))
            for record, rule in zip(records, rules.values(), strict=False)
        ]
        table += [
            Column("rule_failed_share", "Rule fails %", _percent),
            Column("no_rule_because", "No rule, as"),
        ]
        notes.append(_on_rules(tpv, sum(not each.objection for each in rules.values()), resubmit_to))
        lost = {family: why for family in earlier if (why := rules[family].objection)}
        notes += [f"{family} has lost its rule: {why}." for family, why in lost.items()]
    if output:
        from galaxy_bursar.reports.advice_section import advice_section
        from galaxy_bursar.reports.page import template

        call.write_file(output, template("advice_page.html").render(advice_section(advice, top)))
        notes.append(f"Wrote {output}.")
    if not records and not (call.as_json or call.as_csv):
        say("\n".join(notes))
        return
    call.show_records(
        "tools",
        keys,
        records,
        table,
        below="\n".join(["", *_legend(advice), *notes]),
        **advice.totals,
        tpv_file=tpv,
        lost_rules=lost,
        file=output,
    )
    if call.as_csv and not call.as_json and notes:
        warn("\n".join(notes))


def _table(by: Resource) -> list[Column | str]:
    def whole(value: float | None) -> str:
        return "" if value is None else f"{value:,.0f}"

    return [
        Column("name", "Tool"),
        Column("jobs", cell=whole),
        Column("wasted_gb_hours", "Idle GB h", whole),
        Column("memory_used_share", "Used %", _percent),
        Column("wasted_cpu_hours", "Idle CPU h", whole),
        Column("cpu_used_share", "Used %", _percent),
        Column("wasted_limit_hours", "Spare limit h", whole),
        Column("time_used_share", "Used %", _percent),
        *([Column("cpus", "CPUs"), Column("busy_cpus", "Busy")] if by is Resource.CPUS else []),
        Column("asked_mb", "Asked MB", whole),
        Column("memory_mb", "Give MB", whole),
        Column("seconds", "Give min", lambda seconds: whole(seconds and -(-seconds // 60))),
        Column("failed_share", "Fails %", _percent),
    ]


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def _legend(advice: "Advice") -> list[str]:
    lines = [
        "Give is for a usual job of the tool, and is empty where the site's size stands.",
        "Fails is the share of its latest jobs that a size learnt from earlier ones would have failed.",
    ]
    if more := len(advice.ranked) - len(advice.tools):
        lines.insert(0, f"and {more:,} more, which --top shows")
    return lines


def _on_rules(path: Path, count: int, resubmit_to: str | None) -> str:
    from galaxy_runner.policy.wording import counted

    written = f"Wrote {path}, with rules for {counted(count, 'tool')}."
    if count and not resubmit_to:
        return f"{written} A job that they fail runs again only if you resubmit it; --resubmit-to adds that."
    return written
