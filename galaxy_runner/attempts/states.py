"""Every state of an attempt, and every transition between them. The store refuses any other change."""

from collections.abc import Iterable
from enum import Enum, unique


class State(str, Enum):
    """Where an attempt stands. The states are in order, and most jobs skip MISSING and MEASURING."""

    # In the line. It has no hold.
    WAITING = "waiting"
    # The bank is being asked, so it may have a hold. It has taken its place in its partitions.
    HOLDING = "holding"
    # It may be submitted: it has its hold, or needs none.
    HELD = "held"
    # The backend is being asked, so it may have the job. The deadline says how long silence proves nothing.
    SUBMITTING = "submitting"
    # The backend has the job, queued or running.
    SUBMITTED = "submitted"
    # The backend took it, but has no trace of the job or of its start. News is awaited until the deadline.
    MISSING = "missing"
    # The outcome is stored, but not all of the usage. `runs` is what to charge if none comes by the deadline.
    MEASURING = "measuring"
    # Outcome and usage are stored. The bank has yet to charge or release.
    ENDED = "ended"
    SETTLED = "settled"
    RELEASED = "released"
    # Nobody can say what it used, so it keeps its hold.
    UNRESOLVED = "unresolved"

    @property
    def shown(self) -> str:
        """Its name in commands and metrics, which do not tell the brief states from their neighbours."""
        return {"holding": "waiting", "missing": "submitted", "measuring": "ended"}.get(self, self.value)


LINE_STATES = (State.WAITING, State.HOLDING)
UNSENT_STATES = (*LINE_STATES, State.HELD)
SENT_STATES = (State.SUBMITTING, State.SUBMITTED, State.MISSING)
# Those in which the backend's news is awaited.
POLLED_STATES = (*SENT_STATES, State.MEASURING)
# Those that `settle` can close.
OWING_STATES = (State.ENDED, State.UNRESOLVED)
CLOSED_STATES = (State.SETTLED, State.RELEASED)
OPEN_STATES = (*UNSENT_STATES, *POLLED_STATES, *OWING_STATES)
# Those in which a paying attempt may have a hold.
HOLDING_STATES = OPEN_STATES[1:]
_ALL = (*OPEN_STATES, *CLOSED_STATES)

_PLACE = "native_spec resources partitions reasons"
_DECISION = f"{_PLACE} project time_chosen_by_user seconds sure_seconds clusters site_memory_mb site_seconds"
_HOLD = "price held_seconds most_price"
_BUDGETS = "budget cap_budget"
_AWAITED = "awaited_accounts awaits_share claimed_at"
_USAGE = "usage_source runs nodes paid_nodes"
_ENDING = f"outcome {_USAGE} restarts external_id message ended_at deadline_at"
_CLOSING = "cost closed_at usage_source"
_WAIVER = "outcome waived_seconds"
_PAYER = "billing user_id project machine seconds price"
_SENDING = "handler submissions native_spec resources runner destination generation sent_at"


class IllegalTransition(Exception):
    """A fault in the program. Nothing was stored."""


@unique
class Transition(Enum):
    """A change to an attempt: the states that it starts from, where it leads, and the fields that it may set.

    One that starts from no state makes an attempt. One that leads to None leaves the state as it is.
    """

    # Opening
    OPEN = (), State.WAITING, ""
    REFUSE = (), State.ENDED, ""
    # A job that the backend has already: from an earlier runner, or from before a restore of the books.
    INHERIT = (), State.SUBMITTED, ""

    # Admission
    RECONSIDER = (State.WAITING,), None, f"{_DECISION} {_HOLD} {_AWAITED} awaited_partitions message"
    CLAIM_TURN = (State.WAITING,), None, "claimed_at"
    ASK_FOR_HOLD = (State.WAITING,), State.HOLDING, f"{_DECISION} {_HOLD} accounts message {_BUDGETS}"
    # Another handler took the credits first.
    MISS_HOLD = (State.HOLDING,), State.WAITING, f"{_AWAITED} accounts message"
    GET_HOLD = (State.HOLDING,), State.HELD, "admitted_at message price accounts"
    ADMIT_UNPAID = (State.WAITING,), State.HELD, f"{_DECISION} admitted_at message"
    REDIRECT = (State.HELD,), None, _PLACE
    # Refused in the line, withdrawn, or handed back to the portal.
    GIVE_UP = UNSENT_STATES, State.ENDED, f"{_ENDING} refusal_cause {_BUDGETS}"

    # In the backend
    SUBMIT = (State.HELD,), State.SUBMITTING, "submissions sent_at deadline_at"
    # The submission was turned away or never arrived, and has been fenced.
    RETRY = (State.SUBMITTING,), State.HELD, "deadline_at lost_submissions"
    CONFIRM = SENT_STATES, State.SUBMITTED, "external_id deadline_at"
    LOSE_TRACK = (State.SUBMITTING, State.SUBMITTED), State.MISSING, "external_id deadline_at"
    SET_DEADLINE = (State.SUBMITTING, State.MISSING, State.MEASURING), None, "deadline_at"
    END = SENT_STATES, State.ENDED, f"{_ENDING} lost_submissions request"
    END_UNMEASURED = SENT_STATES, State.MEASURING, _ENDING
    MEASURE = (State.MEASURING,), State.ENDED, f"{_USAGE} deadline_at"

    # The hold follows the job
    GROW = (State.SUBMITTED,), None, "price held_seconds short_since lacks running_since accounts message"
    NOTE_START = (State.SUBMITTED,), None, "running_since"
    STOP_FOR_FUNDS = (State.SUBMITTED,), None, "stopped_at lacks message"

    # In the bank
    SETTLE = OWING_STATES, State.SETTLED, f"{_CLOSING} {_WAIVER} runs"
    RELEASE = OWING_STATES, State.RELEASED, f"{_CLOSING} {_WAIVER} runs"
    LEAVE_UNRESOLVED = (State.ENDED,), State.UNRESOLVED, ""

    # A run that our size may have failed is free
    WAIVE = (*POLLED_STATES, *OWING_STATES), None, f"{_WAIVER} too_small closed_at"
    WAIVE_CHARGE = CLOSED_STATES, State.ENDED, f"{_WAIVER} too_small closed_at"
    BLAME = _ALL, None, "too_small"

    # Repairs. The spool's endings apply to any open state, since the books may come from a backup.
    REPLAY_END = OPEN_STATES, State.ENDED, _ENDING
    REPLAY_UNMEASURED_END = OPEN_STATES, State.MEASURING, _ENDING
    RESOLVE = (State.UNRESOLVED,), State.ENDED, f"{_USAGE} restarts"
    RECHARGE = CLOSED_STATES, State.SETTLED, "usage_source runs restarts cost external_id"
    # The backend has a later submission than the books know of.
    REOPEN = _ALL, State.SUBMITTED, f"{_ENDING} {_CLOSING} {_PAYER} {_SENDING}"

    # Notes
    ADOPT = _ALL, None, "handler"
    # The portal's verdict on the tool outranks the exit status of its script.
    JUDGE = (State.MEASURING, *OWING_STATES, *CLOSED_STATES), None, "outcome"
    NOTE_ENTRY_BY_HAND = CLOSED_STATES, None, "reasons usage_source cost"
    ERASE_ADDRESSES = _ALL, None, "request native_spec reasons message"

    def __init__(self, sources: tuple[State, ...], target: State | None, fields: str) -> None:
        self.sources = sources
        self.target = target
        self.fields = frozenset(fields.split())

    def state_after(self, state: State, changed_fields: Iterable[str]) -> State:
        """Raises IllegalTransition."""
        if state not in self.sources:
            raise IllegalTransition(f"{self.name} does not start from {state.value}")
        if others := set(changed_fields) - self.fields:
            raise IllegalTransition(f"{self.name} does not set {', '.join(sorted(others))}")
        return self.target or state


FIRST_STATES = tuple(each.target for each in Transition if not each.sources)
