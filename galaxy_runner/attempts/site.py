"""The site: the configuration, the books and the cluster that a process works with."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from accounting.bank import Bank
from galaxy_runner.attempts.past_runs import PastRuns
from galaxy_runner.attempts.spool import Spool
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.attempts.waivers import UnrepeatedRuns
from galaxy_runner.books import Books, open_books
from galaxy_runner.config import Config, LiveConfig
from galaxy_runner.settings import DispatchSettings
from galaxy_runner.snapshot_cache import SnapshotCache


class Site:
    """A site as its configuration now has it. Only the database stays the one that it started on."""

    def __init__(self, config_path: Path) -> None:
        self._live_config = LiveConfig(config_path)
        self._this_thread = threading.local()
        config = self.config
        self._opened = (config, open_books(config))
        self.store = AttemptStore(self.books.database)
        self.past_runs = PastRuns(self.store)
        self.unrepeated_runs = UnrepeatedRuns(self.books.database)
        self.spool = spool_of(config)
        self.cluster = SnapshotCache(lambda: self.config)

    @property
    def config(self) -> Config:
        return getattr(self._this_thread, "config", None) or self._live_config.current()

    @contextmanager
    def frozen_config(self) -> Iterator[None]:
        """Within this, the thread sees one version of the configuration, so no edit splits a decision."""
        outer = getattr(self._this_thread, "config", None)
        self._this_thread.config = self.config
        try:
            yield
        finally:
            self._this_thread.config = outer

    @property
    def settings(self) -> DispatchSettings:
        return self.config.dispatch

    @property
    def books(self) -> Books:
        config = self.config
        opened_with, books = self._opened
        if config is not opened_with:
            books = open_books(config, database=books.database)
            self._opened = (config, books)
        return books

    @property
    def bank(self) -> Bank:
        return self.books.bank


def spool_of(config: Config) -> Spool:
    return Spool(config.path.parent / config.dispatch.spool_directory)
