"""For those who only look: which running jobs are short of hours, and what is left of a user's share."""

from dataclasses import replace

from accounting.bank import Balance
from galaxy_runner.attempts.attempt import Attempt, Outcome
from galaxy_runner.attempts.credits_ahead import held_on
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.store import AttemptStore, in_states
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.policy.hold_terms import stopped_to_resume
from galaxy_runner.policy.purses import purses_of
from galaxy_runner.settings import HoldSettings

IS_SHORT = in_states(State.SUBMITTED) & attempts.c.short_since.is_not(None) & attempts.c.stopped_at.is_(None)


def as_paused(attempt: Attempt) -> Attempt:
    """Where stopped jobs are paused. Running one again, as its message says, would pay for it twice."""
    is_stopped = attempt.stopped_at and attempt.outcome in (None, Outcome.OUT_OF_FUNDS)
    message = stopped_to_resume(attempt.project, attempt.is_at_cap)
    return replace(attempt, message=message) if is_stopped else attempt


def share_of(store: AttemptStore, user_id: int, balance: Balance, settings: HoldSettings) -> Balance | None:
    """None unless some of the balance is open to all."""
    is_users = attempts.c.user_id == user_id
    purses = purses_of(balance, user_id, lambda each: held_on([each], store.open_holds(is_users)), settings)
    return next((each.balance for each in purses if each.is_share), None)
