"""A handler's thread that enters the members of Galaxy's groups in the books before they run anything.

No job depends on it, since each looks its own user up. It is for lists and notifications.
"""

import logging
import threading
import time
from typing import Any

from accounting.bank import Unreachable
from galaxy_runner.attempts import turns
from galaxy_runner.attempts.site import Site
from galaxy_runner.galaxy_groups import follow_everyone
from galaxy_runner.galaxy_tables import vouching_of

log = logging.getLogger(__name__)

_TASK = "groups"
_LEAST_PAUSE_SECONDS = 10
_MOST_PAUSE_SECONDS = 600
# So that large groups take a hundredth of the time.
_PAUSE_FACTOR = 100


class GroupWatcher:
    def __init__(self, app: Any, site: Site) -> None:
        self._app = app
        self._site = site
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="BursarRunner.groups", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _watch(self) -> None:
        pause_seconds: float = _LEAST_PAUSE_SECONDS
        was_put_off = False
        while not self._stopping.wait(pause_seconds):
            began_at = time.thread_time()
            try:
                self._follow()
            except Exception as error:
                if not was_put_off:
                    log.warning(
                        "Reading groups is put off: %s", error, exc_info=not isinstance(error, Unreachable)
                    )
                was_put_off = True
            else:
                was_put_off = False
            pause_seconds = _PAUSE_FACTOR * (time.thread_time() - began_at)
            pause_seconds = min(max(pause_seconds, _LEAST_PAUSE_SECONDS), _MOST_PAUSE_SECONDS)

    def _follow(self) -> None:
        books = self._site.books
        if books.people.has_group_rules() and turns.take_if_due(
            books.database, _TASK, time.time(), _LEAST_PAUSE_SECONDS
        ):
            # Commands read the groups too, and must judge addresses alike.
            books.people.note_vouching(vouching := vouching_of(self._app.config))
            with self._app.model.engine.connect() as connection:
                follow_everyone(books.people, connection, vouching, self._stopping.is_set)
