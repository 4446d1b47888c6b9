"""How learned sizes have fared: the jobs that got one, and those that had to run again."""

from typing import Any

from sqlalchemy import func, select

from accounting.database import Database
from accounting.units import SECONDS_PER_DAY
from galaxy_runner.attempts.tables import WAS_WAIVED, attempts

# What a rerun is put down to. It is `other` if the job failed at the site's size too.
CAUSES = ("memory", "time", "other")
_MOST_TOOLS = 5


def reruns_by_cause(database: Database) -> tuple[dict[str, int], int]:
    """Of all time, with the seconds for which their first runs were free."""
    column = attempts.c
    query = select(column.too_small, func.count(), func.sum(column.waived_seconds)).where(WAS_WAIVED)
    rows = database.rows(query.group_by(column.too_small))
    counts = dict.fromkeys(CAUSES, 0) | {cause or "other": count for cause, count, _ in rows}
    return counts, int(sum(seconds for *_, seconds in rows))


def recent_reruns(database: Database, now: float) -> dict[str, Any]:
    """Of the attempts with a learned size that have closed in the last 24 hours."""
    column, since = attempts.c, now - SECONDS_PER_DAY
    is_learned = column.site_memory_mb.is_not(None) | column.site_seconds.is_not(None)
    query = select(column.tool_family, func.count(), func.count(column.waived_seconds))
    rows = database.rows(query.where(column.closed_at >= since, is_learned).group_by(column.tool_family))
    tools = [{"tool": tool, "sized_jobs": jobs, "reruns": reruns} for tool, jobs, reruns in rows]
    tools.sort(key=lambda each: (-each["reruns"], each["tool"]))
    return {
        "sized_jobs": sum(each["sized_jobs"] for each in tools),
        "reruns": sum(each["reruns"] for each in tools),
        "tools": [each for each in tools[:_MOST_TOOLS] if each["reruns"]],
    }
