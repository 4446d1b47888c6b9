"""The configuration and the books that a dispatching process works with."""

from pathlib import Path

from accounting.bank import Bank
from galaxy_runner.attempts.spool import Spool
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.books import Books, open_books
from galaxy_runner.config import Config, LiveConfig
from galaxy_runner.settings import DispatchSettings
from galaxy_runner.snapshot_cache import SnapshotCache


class Site:
    """Follows edits to the configuration, except that it stays with the database that it started on."""

    def __init__(self, config_path: Path) -> None:
        self._live_config = LiveConfig(config_path)
        config = self.config
        self._opened = (config, open_books(config))
        self.store = AttemptStore(self.books.database)
        self.spool = spool_of(config)
        self.cluster = SnapshotCache(self._live_config.current)

    @property
    def config(self) -> Config:
        return self._live_config.current()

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
