"""Whether a job can be paid for now, later, with less time, or not at all."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from accounting.bank import Balance, Run
from galaxy_runner.policy.decision import Decision
from galaxy_runner.policy.refusals import funds_summary, low_balance_message
from galaxy_runner.policy.wording import duration
from galaxy_runner.spec.values import divide_up

# Enough for a price that grows in a straight line; any other is bisected from there.
_INTERPOLATIONS = 4
_AWAITS_HOURS = "Waiting: it starts when enough other jobs have ended."


class Funding(NamedTuple):
    """The time limit that a balance allows a job, its price, and whether that can be held now."""

    action: Literal["submit", "wait", "refuse"]
    seconds: int
    price: int
    message: str = ""


def affordable(decision: Decision, balance: Balance | None, quote: Callable[[Run], int]) -> Decision:
    """Only an overflow costs more, and no job is refused, cut short or kept waiting for the sake of one.

    The prices are the bank's own. Without a balance, the project is taken to have enough.
    """
    moved = []
    while decision.fallback:
        moved.append(decision)
        decision = decision.fallback
    usual_price = quote(Run(decision.resources, decision.seconds)) if moved else 0
    for each in moved:
        price = quote(Run(each.resources, each.seconds))
        if price <= usual_price or (each.is_overflow and (balance is None or price <= balance.available)):
            return each
    return decision


def fit_to_funds(
    decision: Decision, balance: Balance, price_of: Callable[[int], int], floor_seconds: int
) -> Funding:
    """`price_of` prices the job for a number of seconds. It is called once, or about four times for a cut."""
    seconds = decision.seconds
    price = price_of(seconds)
    budget = balance.available_without_holds
    notes = []
    if price > budget:
        floor = divide_up(max(floor_seconds, decision.least_seconds, 1), 60)
        refusal = partial(
            low_balance_message, decision.project, price, balance, can_shrink=not decision.resources_final
        )
        if decision.time_chosen_by_user or floor * 60 >= seconds or budget <= 0:
            return Funding("refuse", seconds, price, refusal())
        floor_price = price_of(floor * 60)
        if floor_price > budget:
            return Funding("refuse", seconds, price, refusal(cut=(duration(floor * 60), floor_price)))
        minutes, price = _longest_covered(budget, price_of, (floor, floor_price), (seconds // 60, price))
        notes.append(
            f"The time limit was cut from {duration(seconds)} to {duration(minutes * 60)}, which is what "
            f"project '{decision.project}' can pay for. The job is stopped if it runs longer."
        )
        seconds = minutes * 60
    if price <= balance.available:
        return Funding("submit", seconds, price, " ".join(notes))
    parts = [_AWAITS_HOURS, *notes, f"{funds_summary(decision.project, price, balance)}."]
    return Funding("wait", seconds, price, " ".join(parts))


def _longest_covered(
    budget: int, price_of: Callable[[int], int], covered: tuple[int, int], too_dear: tuple[int, int]
) -> tuple[int, int]:
    """Narrow two pairs of minutes and price down to the last minute that the budget covers."""
    tries = 0
    while too_dear[0] - covered[0] > 1:
        span = too_dear[0] - covered[0]
        step = span * (budget - covered[1]) // (too_dear[1] - covered[1])
        minutes = covered[0] + (max(step, 1) if tries < _INTERPOLATIONS else span // 2)
        price = price_of(minutes * 60)
        if price <= budget:
            covered = (minutes, price)
        else:
            too_dear = (minutes, price)
        tries += 1
    return covered
