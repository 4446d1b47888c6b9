"""What a page shows of the advice, beyond its table."""

from collections.abc import Iterator
from typing import Any

from galaxy_bursar.reports.advice import Advice, ToolAdvice, ranked_by, short_names
from galaxy_bursar.reports.charts import use_by_input

_LEADERS = 5
_MOST_POINTS = 400
_POINTS_ON_THE_LINE = 30
_LEAST_INPUT_BYTES = 1000
# What was used, asked for and learnt; the unit on the plot, and how many of theirs make one.
_PLOTS = {
    "memory": ("peak_mb", "asked_mb", "memory_mb", "GB", 1024),
    "run time": ("elapsed_seconds", "asked_seconds", "seconds", "Minutes", 60),
}


def advice_section(advice: Advice, plotted_tools: int) -> dict[str, Any]:
    """The values for advice.html."""
    return {
        "advice": advice,
        "leaders": [
            ("idle CPU hours", _leaders(advice, "cpus")),
            ("spare hours of time limits", _leaders(advice, "time")),
        ],
        "plots": [plot for tool in advice.tools[:plotted_tools] for plot in _plots(tool)],
    }


def _leaders(advice: Advice, resource: str) -> list[tuple[str, float]]:
    leading = list(ranked_by(resource, advice.ranked).items())[:_LEADERS]
    names = short_names(advice.ranked)
    hours = [(names[family], getattr(waste, resource).unused / 3600) for family, waste in leading]
    return [each for each in hours if each[1] >= 1]


def _plots(tool: ToolAdvice) -> Iterator[tuple[str, str]]:
    jobs = [
        (max(job.input_bytes, _LEAST_INPUT_BYTES), job)
        for job in tool.succeeded[-_MOST_POINTS:]
        if job.input_bytes is not None
    ]
    if not jobs:
        return
    least, most = min(at for at, _ in jobs), max(at for at, _ in jobs)
    line = sorted(
        {least * (most / least) ** (n / _POINTS_ON_THE_LINE) for n in range(_POINTS_ON_THE_LINE + 1)}
    )
    sizes = [(at, tool.size_at(at)) for at in line]
    for what, (used, asked, learnt, unit, per_unit) in _PLOTS.items():
        sites = getattr(tool.usual_job, asked)
        amounts = (
            [(at, getattr(job, used)) for at, job in jobs],
            [(at, getattr(job, asked)) for at, job in jobs],
            [(at, getattr(size, learnt) or sites) for at, size in sizes],
        )
        series = [[(at, amount / per_unit) for at, amount in each if amount] for each in amounts]
        if not any(getattr(size, learnt) for _, size in sizes):
            series[2] = []
        if series[0] and series[1]:
            yield f"{tool.figures['name']}: {what}", use_by_input(series[0], series[1], series[2], unit)
