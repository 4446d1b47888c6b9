"""What the closed attempts of wrapped runners should have paid for.

Their handlers saw more than Galaxy's records keep, so what was stored stands unless the records rule it out.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from galaxy_runner.attempts.attempt import Attempt, Outcome, UsageSource
from galaxy_runner.attempts.states import State
from galaxy_runner.reconcile.context import Context
from galaxy_runner.wrapped.records import Entry, ending_of

# For the clocks of two handlers, and for rounding.
_MARGIN_SECONDS = 60
# Galaxy notes these ends only once the job is over. A deleted job runs on until it is killed.
_RAN_ITS_COURSE = (Outcome.COMPLETED, Outcome.FAILED)


def contradicted(context: Context, closed: Sequence[Attempt]) -> dict[str, Attempt]:
    """By key, each as Galaxy's records would have it end."""
    finished = [each for each in closed if each.outcome in _RAN_ITS_COURSE and each.runs is not None]
    if not finished:
        return {}
    histories = context.ask_galaxy(
        lambda galaxy: galaxy.histories({each.galaxy_job_id or 0 for each in finished})
    )
    if histories is None:
        context.note_lack_of_galaxy()
        return {}
    too_long = [
        each for each in finished if _outlasts_its_job(each, histories.get(each.galaxy_job_id or 0, []))
    ]
    unseen = [each for each in finished if each.usage_source in (UsageSource.NOT_RUN, UsageSource.LAST_SEEN)]
    to_their_ends = {each.handler: math.inf for each in too_long}
    return {
        **{
            now.key: now
            for then, now in _ended_anew(context, unseen, {})
            if now.run_seconds > then.run_seconds + _MARGIN_SECONDS
        },
        **{now.key: now for _, now in _ended_anew(context, too_long, to_their_ends)},
    }


def _outlasts_its_job(attempt: Attempt, history: Sequence[Entry]) -> bool:
    last = ending_of(history, attempt.generation)
    sent_at = attempt.sent_at or attempt.created_at
    return last is not None and attempt.run_seconds > last.at - sent_at + _MARGIN_SECONDS


def _ended_anew(
    context: Context, closed: Sequence[Attempt], watched_until: Mapping[str, float]
) -> list[tuple[Attempt, Attempt]]:
    poll = context.poll_galaxy([replace(each, state=State.SUBMITTED) for each in closed], watched_until)
    pairs = [(each, poll.steps[each.key].result) for each in closed if poll and each.key in poll.steps]
    return [(then, now) for then, now in pairs if now.outcome in _RAN_ITS_COURSE and now.runs is not None]
