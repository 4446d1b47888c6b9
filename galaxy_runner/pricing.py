"""The one answer to "what would become of this request, for this payer, now?". It changes nothing.

The runner acts on the answer. `explain`, the calculator, `what-if`, `replay holds` and pilots show it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal, NamedTuple, Protocol

from accounting.bank import Balance, CapBalance, Denied, InvalidRequest, Payer, Resources, Run
from galaxy_runner.config import Config
from galaxy_runner.policy import ClusterView, Decision, Refusal, Request, Traffic, refusal_for
from galaxy_runner.policy.decision import paying_project
from galaxy_runner.policy.funds import BEHIND_OTHERS as BEHIND_OTHERS
from galaxy_runner.policy.funds import affordable, fit_to_funds
from galaxy_runner.policy.holds import Hold, Timing, first_hold
from galaxy_runner.policy.learned import what_is_kept
from galaxy_runner.policy.purses import Purse, most_held, purses_of
from galaxy_runner.policy.recent import RecentDecisions
from galaxy_runner.policy.request import Learned
from galaxy_runner.sizing.run_times import RunTimes
from galaxy_runner.sizing.sizes import ToolHistory, learned_size

_LARGEST_STORED_PRICE = 2**63 - 1
PORTAL_IS_FULL = "Waiting: the portal has as many jobs on the cluster as it may. This one starts in its turn."
LOW_BALANCE = "low_balance"
OVER_SHARE = "over_share"
OVER_CAP = "over_cap"
_decide = RecentDecisions()


@dataclass(frozen=True)
class Assessment:
    """What a job gets, what that costs, and whether it is submitted, waits or is refused."""

    action: Literal["submit", "wait", "refuse"]
    # Empty for a free job.
    project: str
    # Its size and partition. None if it is refused before it has any.
    decision: Decision | None = None
    # The credits that it holds at first, and the run time that they cover.
    price: int = 0
    held_seconds: int = 0
    # The price of its whole time limit.
    most_price: int = 0
    # The same at the site's size, if it has a learned one and so may have to run again.
    rerun_price: int = 0
    # The tool's past runs, where its hold follows from them.
    run_times: RunTimes | None = None
    # For its user: why it waits or is refused.
    message: str = ""
    refusal_cause: str = ""
    # Those that its hold must fit into, the payer's accounts last. Empty if no funds were looked at.
    purses: tuple[Purse, ...] = ()
    # The one whose credits it waits for.
    awaited_purse: Purse | None = None

    @property
    def seconds(self) -> int:
        """Its time limit."""
        return self.decision.seconds if self.decision else 0

    @property
    def most_cost(self) -> int:
        return max(self.most_price, self.rerun_price)

    @property
    def balance(self) -> Balance | None:
        return self.purses[-1].balance if self.purses else None

    @property
    def share_available(self) -> int | None:
        """What its user may still hold, if some of the credits are open to all."""
        return next((max(each.balance.available, 0) for each in self.purses if each.is_share), None)

    @property
    def cap(self) -> CapBalance | None:
        return self.balance.cap if self.balance else None

    @property
    def budget(self) -> int | None:
        """What the payer has, other jobs' holds aside."""
        return self.balance.available_without_holds if self.balance else None

    @property
    def cap_budget(self) -> int | None:
        """What any cap of theirs has left, their other jobs' holds aside."""
        return self.cap.available_without_holds if self.cap else None


class Funds(NamedTuple):
    """The questions that an assessment puts to the books, or to a record of their answers."""

    quote: Callable[[Run, Payer | None], int]
    # None if it is not known. Raises Denied.
    balance: Callable[[Payer], Balance | None]
    # Of a tool, by its id.
    run_times: Callable[[str], RunTimes | None] = lambda tool: None


class OtherJobs(Protocol):
    """The portal's other jobs, as far as they stand in this one's way."""

    def is_full_for(self, runner: str) -> bool:
        """Whether the portal's cap keeps a job of this kind of runner back."""

    def traffic(self, user_id: int | None, clusters: tuple[str, ...]) -> Traffic: ...

    def held_by(self, user_id: int, account_id: int) -> int:
        """What the user's jobs that can draw on the account hold."""

    def room_in(self, purse: Purse, seconds: int, payer: Payer) -> int:
        """The largest hold for so long that passes no job which is owed the same credits first."""


def with_learned_size(
    request: Request,
    config: Config,
    view: ClusterView,
    history: ToolHistory,
    tool_version: str,
    input_bytes: int | None,
) -> Request:
    """The request with what its tool's past says of it. From then on, `assess` sizes it by that alone."""
    try:
        site = _decide(replace(request, learned=None), config, view)
    except Refusal:
        return request
    kept = what_is_kept(request, config, site.spec, site.resources.nodes, site.memory_mb_per_node)
    site_mb, site_seconds = (
        None if kept.memory else site.memory_mb_per_node,
        None if kept.time else site.seconds,
    )
    size = learned_size(history, tool_version, input_bytes, site_mb, site_seconds, site.resources.cpus)
    return replace(request, learned=Learned(size.memory_mb, size.seconds, size.reasons))


def assess(
    request: Request,
    config: Config,
    view: ClusterView,
    payer: Payer | None = None,
    funds: Funds | None = None,
    others: OtherJobs | None = None,
    decide: Callable[[Request, Config, ClusterView], Decision] = _decide,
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
        return _in_its_turn(Assessment("submit", "", decision), request.runner, others)
    funds = funds or Funds(lambda run, _: config.rates.price([run]), lambda _: None)
    payer = payer and replace(payer, project=decision.project)
    try:
        priced = _priced(decision, request.tool, config, payer, funds, others)
        if decision.at_sites_size:
            # A job that could not pay for its rerun is refused now, as it would be with no learned size.
            as_site = _priced(decision.at_sites_size, request.tool, config, payer, funds, None)
            if "refuse" in (as_site.action, priced.action):
                return assess(replace(request, learned=None), config, view, payer, funds, others)
            priced = replace(priced, rerun_price=as_site.most_price)
    except Denied as denial:
        return _refused(refusal_for(denial, decision.project), decision.project, decision)
    return priced if priced.action == "refuse" else _in_its_turn(priced, request.runner, others)


def _priced(
    decision: Decision, tool: str, config: Config, payer: Payer | None, funds: Funds, others: OtherJobs | None
) -> Assessment:
    @cache
    def price_of(resources: Resources, seconds: int) -> int:
        return funds.quote(Run(resources, seconds), payer)

    purses = []
    if payer and (balance := funds.balance(payer)):
        held_by_user = partial(others.held_by, payer.user_id) if others else lambda _: 0
        purses = purses_of(balance, payer.user_id, held_by_user, config.holds)
    run_times = None if decision.holds_whole_limit else funds.run_times(tool)
    timing = Timing(decision.seconds, decision.sure_seconds, run_times)
    available = min((purse.balance.available for purse in purses), default=None)
    chosen = affordable(decision, available, lambda each: price_of(each, timing.likely_seconds(config.holds)))
    most_credits = most_held(purses) if purses else None
    hold = first_hold(timing, config.holds, partial(price_of, chosen.resources), most_credits)

    def room_in(purse: Purse) -> int:
        return others.room_in(purse, hold.seconds, payer) if others and payer else hold.price

    action, message, purse = fit_to_funds(chosen, hold.price, purses, room_in)
    cause = ""
    if action == "refuse" and purse:
        cause = OVER_CAP if purse.cap else OVER_SHARE if purse.is_share else LOW_BALANCE
    return Assessment(
        action,
        chosen.project,
        chosen,
        price=hold.price,
        held_seconds=hold.seconds,
        most_price=_most_price(chosen, hold, price_of),
        run_times=run_times,
        message=message,
        refusal_cause=cause,
        purses=tuple(purses),
        awaited_purse=purse if action == "wait" else None,
    )


def _most_price(decision: Decision, hold: Hold, price_of: Callable[[Resources, int], int]) -> int:
    """With no time limit it only gives the job's rate, so it may be more than the bank could book."""
    try:
        return price_of(decision.resources, decision.seconds)
    except InvalidRequest:
        if decision.has_time_limit:
            raise
        return min(hold.price * decision.seconds // hold.seconds, _LARGEST_STORED_PRICE)


def _in_its_turn(job: Assessment, runner: str, others: OtherJobs | None) -> Assessment:
    """A job waits first for its partition, then for credits, and last for a place in the portal."""
    if job.decision and job.decision.wait_message:
        return replace(job, action="wait", message=job.decision.wait_message, awaited_purse=None)
    if job.action == "submit" and others and others.is_full_for(runner):
        return replace(job, action="wait", message=PORTAL_IS_FULL)
    return job


def _refused(refusal: Refusal, project: str, decision: Decision | None = None) -> Assessment:
    return Assessment("refuse", project, decision, message=refusal.message, refusal_cause=refusal.cause)
