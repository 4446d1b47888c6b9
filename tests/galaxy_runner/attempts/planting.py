"""Writes attempts past the store, to set up what a crash, a restore or the passing of time would leave."""

from dataclasses import replace

from sqlalchemy import update

from galaxy_runner.attempts.backend import ending
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.tables import attempts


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


def ended_as(outcome, source, runs):
    return {"state": State.ENDED, **ending(outcome, source, runs)}
