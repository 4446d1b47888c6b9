"""Chores: work that a handler repeats in threads of its own, so that no job and no round waits for it."""

import logging
import threading
from collections.abc import Callable

from accounting.bank import Unreachable

log = logging.getLogger(__name__)


class Chores:
    """Some that stop together. One that fails is tried again after its pause, and logged once in a row."""

    def __init__(self) -> None:
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def _repeat(
        self, name: str, what: str, work: Callable[[], None], pause_seconds: Callable[[], float]
    ) -> None:
        def loop() -> None:
            was_put_off = False
            while not self._stopping.wait(pause_seconds()):
                try:
                    work()
                except Exception as error:
                    if not was_put_off:
                        log.warning(
                            "%s is put off: %s", what, error, exc_info=not isinstance(error, Unreachable)
                        )
                    was_put_off = True
                else:
                    was_put_off = False

        threading.Thread(target=loop, name=f"BursarRunner.{name}", daemon=True).start()
