"""A handler's thread that notes what finished jobs used. No round waits for it."""

import logging
import threading
import time
from functools import partial
from typing import Any

from accounting.bank import Unreachable
from galaxy_runner.attempts import turns
from galaxy_runner.attempts.measuring import AskScheduler, Measurer
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.tables import IS_WRAPPED
from galaxy_runner.wrapped.measuring import read_job_facts

log = logging.getLogger(__name__)

_ROUNDS_PER_PAUSE = 6
_LEAST_PAUSE_SECONDS = 2


class MeasuringThread:
    """For the jobs of that scheduler, or else of the wrapped runners. Handlers take turns at it."""

    def __init__(self, app: Any, site: Site, ask_scheduler: AskScheduler | None = None) -> None:
        self._site = site
        self._task = "measuring Slurm's jobs" if ask_scheduler else "measuring wrapped jobs"
        which = ~IS_WRAPPED if ask_scheduler else IS_WRAPPED
        self._measurer = Measurer(site.store, which, partial(read_job_facts, app.model.engine), ask_scheduler)
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="BursarRunner.measuring", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    @property
    def _pause_seconds(self) -> float:
        return max(_ROUNDS_PER_PAUSE * self._site.settings.poll_seconds, _LEAST_PAUSE_SECONDS)

    def _watch(self) -> None:
        was_put_off = False
        while not self._stopping.wait(self._pause_seconds):
            try:
                self._measure(time.time())
            except Exception as error:
                if not was_put_off:
                    is_unforeseen = not isinstance(error, Unreachable)
                    log.warning("Measuring jobs is put off: %s", error, exc_info=is_unforeseen)
                was_put_off = True
            else:
                was_put_off = False

    def _measure(self, now: float) -> None:
        keys = self._measurer.due(now)
        if keys and turns.take_if_due(self._site.books.database, self._task, now, self._pause_seconds):
            self._measurer.measure(keys, now, self._stopping.is_set)
