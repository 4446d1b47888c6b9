"""The seams at which the product is put into a world: time, chance, locks, the database and the log."""

import logging
import random
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import datetime
from types import SimpleNamespace
from unittest.mock import patch

from accounting.administration import Administration
from accounting.ledger import Ledger
from accounting.people import People
from galaxy_runner import books, galaxy_tables, pricing
from galaxy_runner.attempts import line, site, store
from galaxy_runner.attempts.states import Transition
from galaxy_runner.wrapped import watched_until
from tests.simulator.billing import runner_patches
from tests.simulator.database import CommitUnconfirmed
from tests.simulator.galaxy_objects import GalaxyIsDown
from tests.simulator.invariants import holds_left_by
from tests.simulator.timeline import Lock

_REAL_TIME = time.time
_OPENINGS = {each.target: each for each in Transition if not each.sources}


@contextmanager
def product_in(world):
    timeline = world.timeline
    locks = SimpleNamespace(Lock=lambda: Lock(timeline))

    def now():
        return timeline.now

    with ExitStack() as stack:
        for each in (
            *(_with_default_clock(owner.__init__, now) for owner in (Administration, Ledger, People)),
            _in_this_thread(time, "time", now),
            _in_this_thread(time, "monotonic", now),
            _in_this_thread(time, "sleep", timeline.sleep),
            # For the jitter of retries.
            _in_this_thread(random, "uniform", world.chance.uniform),
            *(patch.object(module, "threading", locks) for module in (line, watched_until)),
            patch.object(books, "Database", lambda url: world.database),
            # Nobody edits the file, so reading it again would only take time.
            patch.object(site, "LiveConfig", lambda path: SimpleNamespace(current=lambda: world.config)),
            patch.object(pricing, "learned_size", world.sizing.learned_size),
            *runner_patches(world),
            *_with_calendar(now),
            *_transitions_traced(world),
            _errors_reported(world),
        ):
            stack.enter_context(each)
        yield


def _in_this_thread(module, name, simulated):
    """Other tests leave threads behind, which must not take part in the world."""
    real, own = getattr(module, name), threading.get_ident()
    return patch.object(
        module, name, lambda *given: (simulated if threading.get_ident() == own else real)(*given)
    )


def _with_calendar(clock):
    """For what is written into Galaxy's tables."""
    calendar = SimpleNamespace(now=lambda zone: datetime.fromtimestamp(clock(), zone))
    return [patch.object(galaxy_tables, "datetime", calendar)]


def _with_default_clock(constructor, clock):
    """A default of `clock=time.time` was bound when its module was imported."""

    def replaced(default):
        return clock if default is _REAL_TIME else default

    return patch.multiple(
        constructor,
        __defaults__=tuple(map(replaced, constructor.__defaults__ or ())),
        __kwdefaults__={name: replaced(each) for name, each in (constructor.__kwdefaults__ or {}).items()},
    )


def _transitions_traced(world):
    trace, compare_and_set, add = world.trace, store._compare_and_set, store.AttemptStore.add

    def note(attempt, transition):
        trace.counts["Transitions"][transition.name] += 1
        outcome = f" ({attempt.outcome.value})" if attempt.outcome else ""
        trace.note(
            attempt.galaxy_job_id, f"{transition.name} {attempt.token}: {attempt.state.value}{outcome}"
        )
        world.problems += holds_left_by(world, attempt)
        world.sizing.see_move(attempt)
        world.witness.see_move(attempt, transition)
        return attempt

    def traced_move(connection, attempt, transition, changes):
        return note(compare_and_set(connection, attempt, transition, changes), transition)

    def traced_add(self, attempt):
        try:
            return note(add(self, attempt), _OPENINGS[attempt.state])
        except CommitUnconfirmed:
            note(attempt, _OPENINGS[attempt.state])
            raise

    return patch.object(store, "_compare_and_set", traced_move), patch.object(
        store.AttemptStore, "add", traced_add
    )


@contextmanager
def _errors_reported(world):
    """The product goes on after an error that it did not expect, and only logs it."""
    reporter, logger = logging.Handler(), logging.getLogger("galaxy_runner")
    reporter.emit = lambda record: world.problems.append(f"logged error: {reporter.format(record)}")
    own = threading.get_ident()
    reporter.addFilter(lambda record: record.thread == own)
    reporter.addFilter(lambda record: not (record.exc_info and record.exc_info[0] is GalaxyIsDown))
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with patch.multiple(logger, handlers=[reporter], propagate=False):
            yield
    finally:
        logger.setLevel(level)
