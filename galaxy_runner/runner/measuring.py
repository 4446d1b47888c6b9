"""A handler's thread that notes what finished jobs used. No round waits for it."""

import time
from functools import partial
from typing import Any

from galaxy_runner.attempts import turns
from galaxy_runner.attempts.measuring import AskScheduler, Measurer
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.tables import IS_WRAPPED
from galaxy_runner.chores import Chores
from galaxy_runner.wrapped.measuring import read_job_facts

_ROUNDS_PER_PAUSE = 6
_LEAST_PAUSE_SECONDS = 2


class MeasuringThread(Chores):
    """For the jobs of that scheduler, or else of the wrapped runners. Handlers take turns at it."""

    def __init__(self, app: Any, site: Site, ask_scheduler: AskScheduler | None = None) -> None:
        super().__init__()
        self._site = site
        self._task = "measuring Slurm's jobs" if ask_scheduler else "measuring wrapped jobs"
        which = ~IS_WRAPPED if ask_scheduler else IS_WRAPPED
        self._measurer = Measurer(site.store, which, partial(read_job_facts, app.model.engine), ask_scheduler)

    def start(self) -> None:
        self._repeat("measuring", "Measuring jobs", self._measure, self._pause_seconds)

    def _pause_seconds(self) -> float:
        return max(_ROUNDS_PER_PAUSE * self._site.settings.poll_seconds, _LEAST_PAUSE_SECONDS)

    def _measure(self) -> None:
        now = time.time()
        keys = self._measurer.due(now)
        if keys and turns.take_if_due(self._site.books.database, self._task, now, self._pause_seconds()):
            self._measurer.measure(keys, now, self._stopping.is_set)
