"""A recent snapshot of the local cluster, kept for a handler's threads so that no job waits for a query."""

import logging
import math
import threading
import time
from collections.abc import Callable

from cluster_state.commands import NoAnswer
from cluster_state.readers import read_cluster
from cluster_state.slurm.standing import UNKNOWN, read_standing
from cluster_state.snapshot import Snapshot
from galaxy_runner.config import Config
from galaxy_runner.policy import ClusterView, index_for_decisions

log = logging.getLogger(__name__)

# A snapshot is stale after this many intervals, and a minute for a slow reading.
_FRESH_INTERVALS = 3
_SLOW_READING_SECONDS = 60
# Accounts and limits seldom change, so slurmdbd is asked once in so many intervals.
_STANDING_INTERVALS = 4
# While it does not answer, its last answer serves for this long.
_STANDING_KEPT_SECONDS = 3600
_CONFIG_CHECK_SECONDS = 1.0
_STOP_SECONDS = 5


class SnapshotCache:
    """The latest snapshot. Slurm is asked only once this is started, refreshed or viewed on demand."""

    def __init__(self, current_config: Callable[[], Config]) -> None:
        self._current_config = current_config
        self._snapshot: Snapshot | None = None
        self._standing = UNKNOWN
        self._standing_asked_at = self._standing_read_at = -math.inf
        self._fresh_seconds = 0.0
        self._last_trouble = ""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="BursarRunner.cluster", daemon=True)
        self._demand_lock = threading.Lock()
        self._demanded_at = -math.inf
        self._demanded_reading = threading.Thread()

    def start(self) -> None:
        self._thread.start()

    def view_on_demand(self, timeout_seconds: float) -> ClusterView:
        """For a process that decides no jobs, and so is not started: it reads Slurm only when asked."""
        with self._demand_lock:
            interval_seconds = self._current_config().dispatch.snapshot_seconds
            is_due = time.monotonic() >= self._demanded_at + interval_seconds
            if is_due and not self._demanded_reading.is_alive():
                self._demanded_at = time.monotonic()
                self._demanded_reading = threading.Thread(target=self.refresh, daemon=True)
                self._demanded_reading.start()
            reading, waits_until = self._demanded_reading, self._demanded_at + timeout_seconds
        reading.join(max(0, waits_until - time.monotonic()))
        return self.view()

    def stop(self) -> None:
        """A reading that hangs is left to its own time limit, and is the last."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)

    def view(self) -> ClusterView:
        snapshot = self._snapshot
        if snapshot is None:
            return ClusterView(is_awaited=self._thread.ident is not None)
        is_stale = not snapshot.is_fresh(time.time(), self._fresh_seconds)
        return ClusterView(snapshot, is_stale, standing=self._standing)

    def refresh(self) -> None:
        """If Slurm gives no answer, the last snapshot stays until it is stale."""
        config = self._current_config()
        self._fresh_seconds = _FRESH_INTERVALS * config.dispatch.snapshot_seconds + _SLOW_READING_SECONDS
        try:
            snapshot = read_cluster(timeout_seconds=config.cluster.timeout_seconds)
            index_for_decisions(snapshot, config)
            self._refresh_standing(snapshot, config)
            self._snapshot = snapshot
        except Exception as error:
            if repr(error) != self._last_trouble:
                log.warning(
                    "The cluster cannot be read; until it can, the configured limits will decide alone: %s",
                    error,
                    exc_info=not isinstance(error, NoAnswer),
                )
            self._last_trouble = repr(error)
        else:
            self._last_trouble = ""

    def _refresh_standing(self, snapshot: Snapshot, config: Config) -> None:
        now = time.monotonic()
        if now < self._standing_asked_at + _STANDING_INTERVALS * config.dispatch.snapshot_seconds:
            return
        self._standing_asked_at = now
        standing = read_standing(snapshot, config.cluster.timeout_seconds)
        if not standing.trouble:
            self._standing_read_at = now
        elif now < self._standing_read_at + _STANDING_KEPT_SECONDS:
            return
        elif not self._standing.trouble:
            log.warning(
                "Slurm's associations and QoS are left to Slurm, as they cannot be read: %s", standing.trouble
            )
        self._standing = standing

    def _watch(self) -> None:
        refreshed_at = -math.inf
        while not self._stopping.is_set():
            due_in = refreshed_at + self._current_config().dispatch.snapshot_seconds - time.monotonic()
            if due_in > 0:
                self._stopping.wait(min(due_in, _CONFIG_CHECK_SECONDS))
            else:
                self.refresh()
                refreshed_at = time.monotonic()
