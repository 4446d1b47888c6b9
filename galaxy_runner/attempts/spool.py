"""Keeps the outcome and usage of jobs that end while the database is down."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from accounting.bank import Unreachable
from accounting.migrations.spool import upgrade_spool_entry
from cluster_state.files import replacing
from galaxy_runner.attempts.attempt import Attempt, Outcome
from galaxy_runner.attempts.states import SENT_STATES, State, Transition
from galaxy_runner.attempts.store import AttemptStore, Superseded, UnreadableAttempt
from galaxy_runner.attempts.waivers import waive

log = logging.getLogger(__name__)

_ATTEMPT = TypeAdapter(Attempt)
# The tool ran to its end. The backend sees only the script's exit status, so the portal's verdict counts.
_VERDICTS = (Outcome.COMPLETED, Outcome.FAILED)


class Spool:
    """A directory with one file for each ending that the database has yet to get."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def keep(self, ended: Attempt) -> None:
        """Write an ending through to the disk, since Galaxy is about to delete the job's own evidence."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The request may hold an address, and a directory that the site made may be open to all.
        with replacing(self.directory / f"{ended.key}.json", mode=0o600) as file:
            file.write(_ATTEMPT.dump_json(ended))

    def note_verdict(self, store: AttemptStore, ended: Attempt, has_succeeded: bool) -> Attempt:
        """Give an attempt the portal's verdict on its tool: at once if the database allows, else later."""
        judged = replace(ended, outcome=Outcome.COMPLETED if has_succeeded else Outcome.FAILED)
        if ended.outcome not in _VERDICTS or ended.outcome is judged.outcome:
            return ended
        self._store_or_keep(store, judged)
        return judged

    def note_waiver(self, store: AttemptStore, ended: Attempt, outcome: Outcome) -> None:
        """Likewise make it free, as its job is to run again."""
        self._store_or_keep(store, replace(ended, outcome=outcome, waived_seconds=ended.run_seconds))

    def _store_or_keep(self, store: AttemptStore, judged: Attempt) -> None:
        # An entry that is still here would bring the backend's verdict back.
        if not (self.directory / f"{judged.key}.json").exists():
            with suppress(Unreachable, UnreadableAttempt):
                while True:
                    with suppress(Superseded):
                        _store_ending(store, judged)
                        return
        self.keep(judged)

    def entries(self) -> list[Path]:
        return sorted(self.directory.glob("*.json"))

    def rejected_entries(self) -> list[Path]:
        return sorted(self.directory.glob("*.rejected"))

    def replay(self, store: AttemptStore) -> None:
        for entry in self.entries():
            try:
                _store_ending(
                    store, _ATTEMPT.validate_python(upgrade_spool_entry(json.loads(entry.read_bytes())))
                )
                entry.unlink()
            except (FileNotFoundError, Superseded):
                continue  # Another process is at the same entry.
            except UnreadableAttempt:
                continue  # It is stored once the row is mended.
            except PermissionError:
                continue  # It is another Unix user's, who will replay it.
            except (ValueError, KeyError):
                log.exception("Setting %s aside: it is damaged, or its attempt is not in the database", entry)
                entry.replace(entry.with_suffix(".rejected"))


def _store_ending(store: AttemptStore, ended: Attempt) -> None:
    stored = store.get(ended.key)
    if stored.submissions > ended.submissions:
        return  # It was judged from an old reading, and has been sent again since.
    # A process that could not see this spool may have given the usage up as unknown.
    if stored.state in SENT_STATES or (stored.runs is None and stored.closed_at is None):
        is_measured = ended.state is not State.MEASURING
        replay = Transition.REPLAY_END if is_measured else Transition.REPLAY_UNMEASURED_END
        stored = store.move(stored, replay, **{name: getattr(ended, name) for name in replay.fields})
    if ended.is_waived or stored.is_waived:
        waive(store, stored, ended.outcome)
    elif stored.outcome is not ended.outcome and stored.outcome in _VERDICTS and ended.outcome in _VERDICTS:
        store.move(stored, Transition.JUDGE, outcome=ended.outcome)
