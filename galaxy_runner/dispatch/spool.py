"""Keeps the outcome and usage of jobs that end while the database is down."""

import logging
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from cluster_state.files import flush_to_disk
from galaxy_runner.dispatch.attempt import SENT_STATES, Attempt
from galaxy_runner.dispatch.store import AttemptStore, Superseded

log = logging.getLogger(__name__)

_ATTEMPT = TypeAdapter(Attempt)
_ENDING_FIELDS = (
    *("state", "outcome", "usage_source", "runs", "restarts"),
    *("slurm_job_id", "message", "ended_at", "deadline_at"),
)


class Spool:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def keep(self, ended: Attempt) -> None:
        """On disk when this returns, since Galaxy is about to delete the job's own evidence."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = self.directory / f"{ended.key}.partial"
        # The request may hold an address, and a directory that the site made may be open to all.
        partial.touch(mode=0o600)
        partial.write_bytes(_ATTEMPT.dump_json(ended))
        flush_to_disk(partial)
        partial.replace(partial.with_suffix(".json"))
        flush_to_disk(self.directory)

    def entries(self) -> list[Path]:
        return sorted(self.directory.glob("*.json"))

    def rejected_entries(self) -> list[Path]:
        return sorted(self.directory.glob("*.rejected"))

    def replay(self, store: AttemptStore) -> None:
        for entry in self.entries():
            try:
                _store_ending(store, _ATTEMPT.validate_json(entry.read_bytes()))
                entry.unlink()
            except (FileNotFoundError, Superseded):
                continue  # Another process is at the same entry.
            except PermissionError:
                continue  # It is another Unix user's, who will replay it.
            except (ValidationError, KeyError):
                log.exception("Setting %s aside: it is damaged, or its attempt is not in the database", entry)
                entry.replace(entry.with_suffix(".rejected"))


def _store_ending(store: AttemptStore, ended: Attempt) -> None:
    stored = store.get(ended.key)
    # A process that could not see this spool may have given the usage up as unknown.
    if stored.state in SENT_STATES or (stored.runs is None and stored.closed_at is None):
        store.move(stored, **{name: getattr(ended, name) for name in _ENDING_FIELDS})
