"""Whether a job's hold can be paid now, later or not at all."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from accounting.bank import Resources
from galaxy_runner.policy.decision import Decision
from galaxy_runner.policy.purses import Purse, short_purse
from galaxy_runner.policy.refusals import (
    cap_message,
    cap_summary,
    funds_summary,
    low_balance_message,
    share_message,
    share_summary,
)

BEHIND_OTHERS = "Waiting: other jobs in project {project} are ahead of this one for its hours."
_AWAITS_HOURS = "Waiting: it starts when enough other jobs have ended."
_AWAITS_OWN_JOBS = "Waiting: it starts when enough of your other jobs have ended."


class Funding(NamedTuple):
    """Whether a price can be held now. If not: why, and which purse is short."""

    action: Literal["submit", "wait", "refuse"]
    message: str = ""
    purse: Purse | None = None


def affordable(decision: Decision, available: int | None, price_of: Callable[[Resources], int]) -> Decision:
    """Only an overflow costs more, and no job is refused or kept waiting for the sake of one.

    The prices are the bank's own. If what is available is not known, the project is taken to have enough.
    """
    moved = []
    while decision.fallback:
        moved.append(decision)
        decision = decision.fallback
    usual_price = price_of(decision.resources) if moved else 0
    for each in moved:
        price = price_of(each.resources)
        if price <= usual_price or (each.is_overflow and (available is None or price <= available)):
            return each
    return decision


def fit_to_funds(
    decision: Decision, price: int, purses: list[Purse], room: Callable[[Purse], int]
) -> Funding:
    """`room` is what the jobs ahead leave of a purse."""
    project = decision.project
    for purse in reversed(purses):
        if price > purse.balance.available_without_holds:
            if purse.cap:
                return Funding("refuse", cap_message(decision, price, purse.cap), purse)
            worded = low_balance_message if purse.user_id is None else share_message
            return Funding("refuse", worded(decision, price, purse.balance), purse)
    if (short := short_purse(price, purses, room)) is None:
        return Funding("submit")
    if short.cap:
        message = f"{_AWAITS_OWN_JOBS} {cap_summary(price, short.cap)}."
    elif price <= short.balance.available:
        message = BEHIND_OTHERS.format(project=project)
    elif short.user_id is None:
        message = f"{_AWAITS_HOURS} {funds_summary(project, price, short.balance)}."
    else:
        message = f"{_AWAITS_OWN_JOBS} {share_summary(project, price, short.balance)}."
    return Funding("wait", message, short)
