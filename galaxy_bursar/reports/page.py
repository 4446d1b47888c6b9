"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta, timezone
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from accounting.bank import CREDITS_PER_HOUR
from accounting.units import as_hours
from cluster_state.times import clock
from galaxy_bursar.reports.advice import Advice
from galaxy_bursar.reports.advice_section import advice_section
from galaxy_bursar.reports.charts import Series, ranking, timeline
from galaxy_bursar.reports.refusals import cause_in_words
from galaxy_bursar.reports.spending import HEADINGS, UNCHARGED, in_words
from galaxy_runner.reconcile.shares import Standing, percent

_BARS = 10
_PLOTTED_TOOLS = 6
# The longest period, in days, that gets a bar for each of these, and how much of a date then names one.
_STEPS = (("day", 100, 10), ("month", 3700, 7), ("year", 10**7, 4))

Record = Mapping[str, Any]


def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "hours": as_hours,
        "number": "{:,}".format,
        "decimal": "{:,.2f}".format,
        "exact": "{:,f}".format,
        "share": _share,
        "clock": clock,
        "cause": cause_in_words,
        "percent": percent,
    }
    environment.globals["made_at"] = datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M")
    return environment.get_template(name)


def render_page(summary: Record, machine: str, is_gold: bool, advice: Advice | None) -> str:
    rows = summary["by_day"]
    return template("report.html").render(
        {**summary, **(advice_section(advice, _PLOTTED_TOOLS) if advice else {})},
        totals=summary,
        machine=machine,
        is_gold=is_gold,
        resources={
            key: name for key, name in HEADINGS.items() if key == "cpu_hours" or any(row[key] for row in rows)
        },
        uncharged=any(summary[UNCHARGED + key] for key in HEADINGS) and in_words(summary, UNCHARGED),
        charts=_charts(summary),
        rows_shown=_BARS,
        standings={each.value: each.in_words for each in Standing},
    )


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole > 0 else ""


def _charts(summary: Record) -> dict[str, str]:
    charts = {}
    if summary["by_day"]:
        charts["time"] = _over_time(summary)
        for label in ("project", "user", "tool", "partition"):
            top = summary[f"by_{label}"][:_BARS]
            charts[label] = ranking([row[label] for row in top], _use(top), "Hours")
    if top := summary["refusals"][:_BARS]:
        series = {"Refused": [row["refused"] for row in top]}
        if any(row["observed"] for row in top):
            series["Observed"] = [row["observed"] for row in top]
        charts["refusals"] = ranking([cause_in_words(row["cause"]) for row in top], series, "Jobs")
    if top := summary["holds"][:_BARS]:
        amounts = {"Used": _hours(top, "used"), "Held": _hours(top, "held")}
        charts["holds"] = ranking([row["tool"] for row in top], amounts, "Hours", stacked=False)
    for label in ("group", "user") if summary["imported"] else ():
        if top := summary["imported"][f"by_{label}"][:_BARS]:
            needed = {"Needed": _hours(top, "needed")}
            charts[f"imported_{label}"] = ranking([row[label] for row in top], needed, "Hours")
    return charts


def _over_time(summary: Record) -> str:
    first, last = (date.fromisoformat(summary[bound]) for bound in ("start", "end"))
    days = (last - first).days + 1
    step, length = next((step, length) for step, most_days, length in _STEPS if days <= most_days)
    names = ((first + timedelta(count)).isoformat()[:length] for count in range(days))
    bars = {name: {"used": 0, "observed": 0} for name in names}
    for row in summary["by_day"]:
        for figure in ("used", "observed"):
            bars[row["day"][:length]][figure] += row[figure]
    return timeline(list(bars), _use(list(bars.values())), f"Hours a {step}")


def _use(rows: Sequence[Record]) -> Series:
    series = {"Charged": _hours(rows, "used")}
    return series | {"Observed": _hours(rows, "observed")} if any(row["observed"] for row in rows) else series


def _hours(rows: Sequence[Record], figure: str) -> list[float]:
    return [row[figure] / CREDITS_PER_HOUR for row in rows]
