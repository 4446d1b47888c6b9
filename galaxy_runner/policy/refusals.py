"""Refusals, as the user reads them on the job. Galaxy shows 255 characters, so the advice comes first."""

from dataclasses import replace
from typing import TYPE_CHECKING

from accounting.bank import (
    Balance,
    CapBalance,
    Denied,
    DisabledUser,
    InactiveProject,
    NotAMember,
    UnconfirmedAddress,
    UnknownProject,
)
from accounting.names import is_project_name
from galaxy_runner.policy.wording import cap_terms, credit_hours, day, decimals_apart
from galaxy_runner.spec.values import shown

if TYPE_CHECKING:
    from galaxy_runner.policy.decision import Decision

INTERNAL_ERROR_MESSAGE = (
    "Run this job again later, and tell the portal's administrators if it fails again. "
    "It could not be started because of an error in the portal, not in your request."
)


class Refusal(Exception):
    """A job turned down: what to do, what was asked and what is allowed. It is stored, so it names nobody."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(cause, message)
        self.cause = cause
        self.message = message

    def __str__(self) -> str:
        return self.message


def refusal_for(denied: Denied, project: str) -> Refusal:
    """The refusal of a payer whom the bank turns away. Its own text may hold the user's address."""
    name = f"'{project}'" if is_project_name(project) else shown(project)
    asked = f"This job was to be paid from project {name}"
    choose = "Choose one of your projects on the form or under Compute hours"
    if isinstance(denied, UnknownProject):
        return Refusal(
            "unknown_project",
            f"{choose}. {asked}, which does not exist on this portal. "
            "An imported workflow may still name a project of another site.",
        )
    if isinstance(denied, InactiveProject):
        return Refusal(
            "inactive_project",
            f"{choose}, or ask the portal's administrators to reopen this one. {asked}, which is not active.",
        )
    if isinstance(denied, UnconfirmedAddress):
        return Refusal(
            "not_a_member",
            "Ask the portal's administrators to confirm your e-mail address, which was invited before your "
            f"account had it. {asked}, but you are not a member of it.",
        )
    if isinstance(denied, NotAMember):
        return Refusal(
            "not_a_member",
            f"{choose}, or ask this one's manager to add you. {asked}, but you are not a member of it.",
        )
    if isinstance(denied, DisabledUser):
        return Refusal(
            "disabled_user",
            f"Ask the portal's administrators for access. {asked}, "
            "but your access to compute hours is disabled.",
        )
    return Refusal(
        "hold_failed",
        f"{choose}, or ask the portal's administrators. {asked}, but the bank declined to reserve its price.",
    )


def funds_summary(project: str, price: int, balance: Balance, decimals: int = 0) -> str:
    decimals = max(decimals, decimals_apart(price, balance.available))
    held = f" while other jobs hold {credit_hours(balance.reserved, decimals)}" if balance.reserved else ""
    return (
        f"This job needs {credit_hours(price, decimals)} of credit, and project '{project}' has "
        f"{credit_hours(balance.available, decimals)} available to you{held}"
    )


def share_summary(project: str, price: int, share: Balance) -> str:
    decimals = decimals_apart(price, share.available)
    held = f", and your other jobs hold {credit_hours(share.reserved, decimals)}" if share.reserved else ""
    return (
        f"This job needs {credit_hours(price, decimals)} of credit. Project '{project}' is open to all, "
        f"so you may hold at most {credit_hours(share.amount, decimals)} of it at a time{held}"
    )


def cap_summary(price: int, cap: CapBalance) -> str:
    left = max(cap.available, 0)
    decimals = decimals_apart(price, left)
    held = f" while your other jobs hold {credit_hours(cap.held, decimals)}" if cap.held else ""
    return (
        f"This job needs {credit_hours(price, decimals)}, and your cap of {cap_terms(cap.cap)} "
        f"in project '{cap.cap.project}' has {credit_hours(left, decimals)} left{held}"
    )


def cap_message(decision: "Decision", price: int, cap: CapBalance) -> str:
    whom = "an administrator" if cap.cap.is_fixed else "its manager"
    until = f" until {day(cap.ends_at)}" if cap.ends_at and price <= cap.cap.credits else ""
    return (
        f"{_shrink_or_choose(decision, cap.available_without_holds)} another project, or ask {whom} to raise "
        f"your cap. {cap_summary(price, replace(cap, held=0))}{until}."
    )


def low_balance_message(decision: "Decision", price: int, balance: Balance) -> str:
    budget = balance.available_without_holds
    decimals = decimals_apart(price, budget)
    advice = "another project, or ask for more hours"
    if balance.renews_at:
        advice = f"another project, wait for the hours that come on {day(balance.renews_at)}, or ask for more"
    return (
        f"{_shrink_or_choose(decision, budget)} {advice}. "
        f"{funds_summary(decision.project, price, _without_holds(balance), decimals)}"
        f"{', holds aside' if balance.reserved else ''}: "
        f"it is {credit_hours(price - budget, decimals)} short."
    )


def share_message(decision: "Decision", price: int, share: Balance) -> str:
    return (
        f"{_shrink_or_choose(decision, share.amount)} another project, or ask for hours of your own. "
        f"{share_summary(decision.project, price, _without_holds(share))}."
    )


def _without_holds(balance: Balance) -> Balance:
    """Other jobs' holds are no part of a refusal, as no wait for them would help."""
    return Balance(tuple(replace(each, reserved=0) for each in balance.accounts))


def _shrink_or_choose(decision: "Decision", budget: int) -> str:
    if budget <= 0:
        return "Choose"
    if decision.resources_final:
        # The form's time is held although it sets no limit.
        holds_forms_time = decision.time_chosen_by_user or 0 < decision.sure_seconds < decision.seconds
        return "Ask for less time, choose" if holds_forms_time else "Choose"
    return f"Ask for {'less time or ' if decision.holds_whole_limit else ''}fewer CPUs, choose"
