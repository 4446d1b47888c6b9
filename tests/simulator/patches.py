"""The seams at which the product is put into a world: time, chance, one lock, the database and the log."""

import logging
import random
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from galaxy_runner import books, pricing
from galaxy_runner.attempts import line, site, store
from galaxy_runner.attempts.states import Transition
from tests.simulator.billing import runner_patches
from tests.simulator.clock import clock_patches, in_this_thread
from tests.simulator.database import CommitUnconfirmed
from tests.simulator.galaxy_objects import GalaxyIsDown
from tests.simulator.invariants import holds_left_by
from tests.simulator.timeline import Lock

_OPENINGS = {each.target: each for each in Transition if not each.sources}


@contextmanager
def product_in(world):
    timeline = world.timeline
    with ExitStack() as stack:
        for each in (
            *clock_patches(timeline),
            # For the jitter of retries.
            in_this_thread(random, "uniform", world.chance.uniform),
            patch.object(line, "threading", SimpleNamespace(Lock=lambda: Lock(timeline))),
            patch.object(books, "Database", lambda url: world.database),
            # Nobody edits the file, so reading it again would only take time.
            patch.object(site, "LiveConfig", lambda path: SimpleNamespace(current=lambda: world.config)),
            patch.object(pricing, "learned_size", world.sizing.learned_size),
            *runner_patches(world),
            *_transitions_traced(world),
            _errors_reported(world),
        ):
            stack.enter_context(each)
        yield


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
