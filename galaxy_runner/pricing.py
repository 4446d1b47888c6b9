"""The one answer to "what would become of this request, for this payer, now?". It changes nothing.

The runner acts on the answer. `explain`, the calculator, `what-if` and pilots show it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol

from accounting.bank import Balance, Bank, Denied, Payer, Run
from galaxy_runner.config import Config
from galaxy_runner.policy import ClusterView, Decision, Refusal, Request, Traffic, decide, refusal_for
from galaxy_runner.policy.decision import paying_project
from galaxy_runner.policy.funds import affordable, fit_to_funds

PORTAL_IS_FULL = "Waiting: the portal has as many jobs on the cluster as it may. This one starts in its turn."
BEHIND_OTHERS = "Waiting: other jobs in project {project} are ahead of this one for its hours."
LOW_BALANCE = "low_balance"


@dataclass(frozen=True)
class Assessment:
    """What a job gets, what that costs, and whether it is submitted, waits or is refused."""

    action: Literal["submit", "wait", "refuse"]
    # Empty for a free job.
    project: str
    # Its size and partition. None if it is refused before it has any.
    decision: Decision | None = None
    # Its time limit, which is the decision's unless it was cut to the funds.
    seconds: int = 0
    # The credits that it holds.
    price: int = 0
    # For its user: why it waits, is cut short or is refused.
    message: str = ""
    refusal_cause: str = ""
    # None if no funds were looked at.
    balance: Balance | None = None
    # The accounts whose credits it waits for.
    awaited_accounts: tuple[int, ...] = ()

    @property
    def budget(self) -> int | None:
        """What the payer has, other jobs' holds aside."""
        return self.balance.available_without_holds if self.balance else None


class Funds(NamedTuple):
    """The two questions that an assessment puts to a bank, or to a record of its answers."""

    quote: Callable[[Run, Payer | None], int]
    # None if it is not known. Raises Denied.
    balance: Callable[[Payer], Balance | None]

    @staticmethod
    def of(bank: Bank) -> "Funds":
        return Funds(bank.quote, bank.balance)


class OtherJobs(Protocol):
    """The portal's other jobs, as far as they stand in this one's way."""

    @property
    def fill_the_portal(self) -> bool: ...

    def traffic(self, user_id: int | None, clusters: tuple[str, ...]) -> Traffic: ...

    def leave_enough(self, price: int, balance: Balance) -> bool:
        """Whether the price can be held without passing a job that waits for the same credits."""


def assess(
    request: Request,
    config: Config,
    view: ClusterView,
    payer: Payer | None = None,
    funds: Funds | None = None,
    others: OtherJobs | None = None,
    decide: Callable[[Request, Config, ClusterView], Decision] = decide,
) -> Assessment:
    """Size and route the job, price it, and see what keeps it back. Raises Unreachable.

    The request chooses the project, so that of `payer` is not read. Without a payer the project is taken
    to have enough, without `funds` the configured rates set the price, and without `others` the job is alone.
    """
    try:
        decision = decide(request, config, view)
        if others and decision.depends_on_traffic:
            traffic = others.traffic(payer.user_id if payer else None, decision.spec.clusters)
            decision = decide(request, config, replace(view, traffic=traffic))
    except Refusal as refusal:
        return _refused(refusal, paying_project(request, config))
    if request.free_because:
        return _in_its_turn(Assessment("submit", "", decision, decision.seconds), others)
    try:
        priced = _priced(decision, config, payer and replace(payer, project=decision.project), funds)
    except Denied as denial:
        return _refused(refusal_for(denial, decision.project), decision.project, decision)
    return priced if priced.action == "refuse" else _in_its_turn(priced, others)


def _priced(decision: Decision, config: Config, payer: Payer | None, funds: Funds | None) -> Assessment:
    def quote(run: Run) -> int:
        return funds.quote(run, payer) if funds else config.rates.price([run])

    balance = funds.balance(payer) if funds and payer else None
    chosen = affordable(decision, balance, quote)

    def price_of(seconds: int) -> int:
        return quote(Run(chosen.resources, seconds))

    if balance is None:
        return Assessment("submit", chosen.project, chosen, chosen.seconds, price_of(chosen.seconds))
    action, seconds, price, message = fit_to_funds(
        chosen, balance, price_of, config.dispatch.min_cut_minutes * 60
    )
    cause = LOW_BALANCE if action == "refuse" else ""
    return Assessment(action, chosen.project, chosen, seconds, price, message, cause, balance)


def _in_its_turn(job: Assessment, others: OtherJobs | None) -> Assessment:
    """A job waits first for its partition, then for credits, and last for a place in the portal."""
    if job.decision and job.decision.wait_message:
        return replace(job, action="wait", message=job.decision.wait_message)
    if job.balance and job.action == "wait":
        return replace(job, awaited_accounts=funded_accounts(job.balance))
    if job.balance and others and not others.leave_enough(job.price, job.balance):
        message = BEHIND_OTHERS.format(project=job.project)
        return replace(job, action="wait", message=message, awaited_accounts=funded_accounts(job.balance))
    if others and others.fill_the_portal:
        return replace(job, action="wait", message=PORTAL_IS_FULL)
    return job


def _refused(refusal: Refusal, project: str, decision: Decision | None = None) -> Assessment:
    seconds = decision.seconds if decision else 0
    return Assessment("refuse", project, decision, seconds, 0, refusal.message, refusal.cause)


def funded_accounts(balance: Balance) -> tuple[int, ...]:
    """The accounts at which a job lines up. An empty one that all share must not put them in one line."""
    return tuple(sorted(each.id for each in balance.accounts if each.amount + each.credit_limit > 0))
