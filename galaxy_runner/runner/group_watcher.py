"""A handler's thread that enters the members of Galaxy's groups in the books before they run anything.

No job depends on it, since each looks its own user up. It is for lists and notifications.
"""

import time
from typing import Any

from galaxy_runner.attempts import turns
from galaxy_runner.attempts.site import Site
from galaxy_runner.chores import Chores
from galaxy_runner.galaxy_accounts import vouching_of
from galaxy_runner.galaxy_groups import follow_everyone

_TASK = "groups"
_LEAST_PAUSE_SECONDS = 10
_MOST_PAUSE_SECONDS = 600
# So that large groups take a hundredth of the time.
_PAUSE_FACTOR = 100


class GroupWatcher(Chores):
    def __init__(self, app: Any, site: Site) -> None:
        super().__init__()
        self._app = app
        self._site = site
        self._cpu_seconds = 0.0

    def start(self) -> None:
        self._repeat("groups", "Reading groups", self._follow, self._pause_seconds)

    def _pause_seconds(self) -> float:
        before, self._cpu_seconds = self._cpu_seconds, time.thread_time()
        return min(
            max(_PAUSE_FACTOR * (self._cpu_seconds - before), _LEAST_PAUSE_SECONDS), _MOST_PAUSE_SECONDS
        )

    def _follow(self) -> None:
        books = self._site.books
        if books.people.has_group_rules() and turns.take_if_due(
            books.database, _TASK, time.time(), _LEAST_PAUSE_SECONDS
        ):
            # Commands read the groups too, and must judge addresses alike.
            books.people.note_vouching(vouching := vouching_of(self._app.config))
            with self._app.model.engine.connect() as connection:
                follow_everyone(books.people, connection, vouching, self._stopping.is_set)
