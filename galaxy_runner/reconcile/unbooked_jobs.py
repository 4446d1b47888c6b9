"""Runs that Galaxy has noted as handed to a wrapped runner, and that the books lack, as after a restore.

Each becomes a submitted attempt, and is settled like any other whose handler is gone.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from galaxy_runner.attempts.attempt import Attempt, Billing, is_key_of
from galaxy_runner.attempts.backend import NO_HANDLER
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.store import Summary
from galaxy_runner.galaxy_tables import ends_generation, is_note
from galaxy_runner.reconcile.context import Context
from galaxy_runner.reconcile.galaxy_database import GalaxyDatabase
from galaxy_runner.reconcile.unmatched_jobs import record_unknown
from galaxy_runner.wrapped.hand_overs import SENT, parse_note
from galaxy_runner.wrapped.records import Entry


def compare_hand_overs(context: Context, since: float) -> bool:
    """True if Galaxy was searched, so that a run which was not found does not exist."""
    if context.options.since is None:
        # Books restored from an old backup have a gap that reaches back beyond the period.
        since = min(since, context.store.last_activity_before(since))
    histories = context.ask_galaxy(lambda galaxy: _histories_in_doubt(context, galaxy, since))
    if histories is None:
        return False
    live_handlers = context.store.live_handlers(time.time())
    for done, (job_id, history) in enumerate(sorted(histories.items())):
        context.progress("Jobs that the books do not know", done, len(histories))
        for attempt, has_ended in _noted_attempts(context, job_id, history):
            with context.isolated(attempt.key):
                known = next(iter(context.load([attempt.key])), None)
                # A handler on restored books may yet send its own job under that key. Or it has taken
                # ours for the last runner's, which is charged once it is over.
                is_in_use = (
                    known
                    and known.closed_at is None
                    and (
                        known.handler in live_handlers
                        or (known.billing is Billing.INHERITED and not has_ended)
                    )
                )
                if attempt.key not in context.bad_keys and _is_unbooked(known) and not is_in_use:
                    message = (
                        f"Galaxy gave the job to a {attempt.runner} runner, and the books lack that run."
                    )
                    record_unknown(context, attempt, known, message)
    return True


def _histories_in_doubt(context: Context, galaxy: GalaxyDatabase, since: float) -> dict[int, list[Entry]]:
    """Galaxy is read first, since an attempt is stored as sent before its note is made."""
    job_ids, installation = set(), context.store.installation
    for noted in galaxy.noted_keys(since):
        counts = Counter(key for _, key in noted if is_key_of(installation, key))
        known = context.store.summaries(counts)
        job_ids |= {
            job_id
            for job_id, key in noted
            if key in counts and (counts[key] > 1 or _is_unbooked(known.get(key)))
        }
    return galaxy.histories(job_ids) if job_ids else {}


def _is_unbooked(known: Attempt | Summary | None) -> bool:
    return known is None or known.submissions == 0


def _noted_attempts(
    context: Context, job_id: int, history: Sequence[Entry]
) -> Iterator[tuple[Attempt, bool]]:
    """Each with whether its run has ended."""
    noted = {index: each.info or "" for index, each in enumerate(history) if is_note(each, SENT)}
    for index, text in noted.items():
        try:
            note = parse_note(text)
        except ValueError:
            context.note_bad_record(None, f"The note on Galaxy's job {job_id} cannot be read: {text!r}")
            continue
        if not is_key_of(context.store.installation, note.key):
            continue
        installation, id_tag, stamp, number = note.key.split("-")
        # Restored books have given the key to a later run as well.
        if any(later > index and each.startswith(f"{SENT}{note.key} ") for later, each in noted.items()):
            id_tag += f"_run{index}"
        sent_at = history[index].at
        end = next(
            (each.at for each in history[index:] if ends_generation(each) or each.state == "deleted"), None
        )
        # Its own limit is not in the note.
        until = end or time.time() + context.config.defaults.seconds
        attempt = Attempt(
            job_key=f"{installation}-{id_tag}-{stamp}",
            number=int(number),
            state=State.SUBMITTED,
            billing=note.billing,
            handler=NO_HANDLER,
            created_at=sent_at,
            directory="",
            unix_uid=0,
            galaxy_job_id=job_id,
            generation=sum(map(ends_generation, history[:index])),
            destination=note.destination,
            runner=note.runner,
            project=note.project,
            machine=context.config.bank.machine,
            reasons=("Found in Galaxy's records by `bursar reconcile`.",),
            resources=note.resources and replace(note.resources, destination=note.destination or None),
            seconds=max(round(until - sent_at), 0) if note.billing is Billing.CHARGED else 0,
            sent_at=sent_at,
            submissions=1,
        )
        yield attempt, end is not None
