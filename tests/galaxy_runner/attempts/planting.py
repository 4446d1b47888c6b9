"""Writes attempts past the store, to set up what a crash, a restore or the passing of time would leave."""

import time
from dataclasses import replace

from sqlalchemy import func, select, update

from galaxy_runner.attempts.backend import ending
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.tables import attempts, imported_jobs


def overwrite(site, attempt, **changes):
    changes["version"] = attempt.version + 1
    values = {name: getattr(value, "value", value) for name, value in changes.items()}
    with site.books.database.transaction() as connection:
        assert connection.execute(
            update(attempts).filter_by(key=attempt.key, version=attempt.version), values
        ).rowcount
    return replace(attempt, **changes)


def plant(site, attempt):
    return overwrite(site, site.store.add(replace(attempt, state=State.WAITING)), state=attempt.state)


def plant_history(books, tool, peak_mb=600, seconds=60, cpus=1, jobs=100):
    """Past jobs of version 1.0 with no input, as if imported."""
    alike = dict.fromkeys(("destination", "measured_by"), "") | {"tool": tool, "tool_family": tool}
    alike |= {"tool_version": "1.0", "has_succeeded": True, "input_bytes": 0, "cpus": cpus}
    alike |= {"peak_mb": peak_mb, "elapsed_seconds": seconds, "created_at": 0, "ended_at": time.time() - 3600}
    with books.database.transaction() as connection:
        first = 10**9 + connection.scalar(select(func.count()).select_from(imported_jobs))
        connection.execute(
            imported_jobs.insert(), [alike | {"galaxy_job_id": first + each} for each in range(jobs)]
        )


def ended_as(outcome, source, runs):
    return {"state": State.ENDED, **ending(outcome, source, runs)}
