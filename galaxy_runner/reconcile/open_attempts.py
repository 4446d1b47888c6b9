"""Takes open attempts as far as their handlers would, where the handlers do not."""

import time
from dataclasses import replace

from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.states import State
from galaxy_runner.reconcile.findings import Difference, Kind
from galaxy_runner.reconcile.inquiry import Inquiry
from galaxy_runner.reconcile.verdicts import Look, Verdict

# A live handler gets two rounds and this long to do its own work.
PATIENCE_SECONDS = 10.0
# Mended while the attempt stays open.
_SIDE_ISSUES = (Kind.MISSING_HOLD, Kind.STRAY_JOB)


def compare_open_attempts(inquiry: Inquiry) -> None:
    keys = inquiry.queries.open_keys()
    inquiry.report.open_attempts = len(keys)
    # One that seems unsent while Slurm has its job must not be withdrawn.
    unknown = {each.key for each in inquiry.report.remaining if each.kind is Kind.UNKNOWN_JOB}
    keys = [key for key in keys if key not in unknown]
    inquiry.options.progress("Open attempts", 0, len(keys))
    look = Look(inquiry, keys)
    verdicts = _without_handlers_work(inquiry, look.verdicts())
    inquiry.report.differences += _mend(inquiry, verdicts) if inquiry.options.fix else _differences(verdicts)
    # Last, so that a job which has just been cancelled is not among them.
    inquiry.report.differences += look.stuck_jobs()


def _without_handlers_work(inquiry: Inquiry, verdicts: list[Verdict]) -> list[Verdict]:
    """Work in flight is told from work left undone by watching it, which needs no common clock."""
    watched = {verdict.attempt.key: verdict.attempt for verdict in verdicts if verdict.needs_patience}
    if not watched:
        return verdicts
    undone = set(watched)
    patience_seconds = 2 * inquiry.config.dispatch.poll_seconds + PATIENCE_SECONDS
    for _ in inquiry.looks("Leaving live handlers their turn", patience_seconds):
        undone = {now.key for now in inquiry.load(undone) if _is_left_undone(watched[now.key], now)}
        if not undone:
            break
    # The wait has aged what was seen of the others too.
    keys = undone | {verdict.attempt.key for verdict in verdicts if not verdict.needs_patience}
    return [
        verdict
        for verdict in Look(inquiry, keys).verdicts()
        if verdict.attempt.key in undone or not verdict.needs_patience
    ]


def _is_left_undone(before: Attempt, now: Attempt) -> bool:
    is_owed = now.state is State.ENDED
    return is_owed or now.version == before.version


def _mend(inquiry: Inquiry, verdicts: list[Verdict]) -> list[Difference]:
    """Acts and looks again until nothing moves, so that a cancelled job is also charged in this run."""
    found = {(each.key, each.kind): each for each in _differences(verdicts)}
    closed_keys: set[str] = set()
    is_answered = True
    _act(inquiry, verdicts)
    give_up_at = time.time() + inquiry.options.wait_seconds
    busy = _busy_keys(verdicts, give_up_at)
    for _ in inquiry.looks("Waiting for Slurm", inquiry.options.wait_seconds):
        if not busy:
            break
        look = Look(inquiry, busy)
        closed_keys |= look.closed_keys
        news = look.verdicts()
        found |= {(each.key, each.kind): each for each in _differences(news)}
        verdicts = [verdict for verdict in verdicts if verdict.attempt.key not in busy] + news
        is_answered = look.is_answered
        busy = _busy_keys(news, give_up_at) - inquiry.troubled if is_answered else set()
        _act(inquiry, [verdict for verdict in news if verdict.attempt.key in busy])
    closed_keys |= {attempt.key for attempt in inquiry.load(busy) if attempt.closed_at is not None}

    remaining = _differences([verdict for verdict in verdicts if verdict.attempt.key not in closed_keys])
    still_there = {(each.key, each.kind) for each in remaining}
    mended = []
    for name, difference in found.items():
        if name in still_there:
            continue
        if difference.key in closed_keys or (is_answered and difference.kind in _SIDE_ISSUES):
            mended.append(replace(difference, fixed=True))
        elif not is_answered:
            remaining.append(difference)
    return mended + remaining


def _busy_keys(verdicts: list[Verdict], give_up_at: float) -> set[str]:
    return {
        verdict.attempt.key
        for verdict in verdicts
        if verdict.mend or verdict.cancel_ids or (verdict.due_at is not None and verdict.due_at < give_up_at)
    }


def _act(inquiry: Inquiry, verdicts: list[Verdict]) -> None:
    inquiry.backend.cancel((verdict.attempt, each) for verdict in verdicts for each in verdict.cancel_ids)
    for done, verdict in enumerate(verdicts):
        if verdict.mend:
            inquiry.options.progress("Open attempts", done, len(verdicts))
            with inquiry.isolated(verdict.attempt.key):
                verdict.mend()


def _differences(verdicts: list[Verdict]) -> list[Difference]:
    return [verdict.difference for verdict in verdicts if verdict.difference]
