"""What a configuration makes of a recorded request, by the runner's own `assess`."""

import json
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial

from accounting.bank import AccountBalance, Balance, Bank, Cap, CapBalance, Denied, Payer, Resources, Run
from galaxy_bursar.reports.run_history import RunHistory
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome, UsageSource
from galaxy_runner.attempts.settlement import costs_of
from galaxy_runner.attempts.waivers import FAILURES
from galaxy_runner.config import Config
from galaxy_runner.policy import ClusterView, Decision, Refusal, Request, Traffic, decide
from galaxy_runner.policy.holds import grown_seconds, lookahead_seconds, needs_to_grow
from galaxy_runner.policy.request import HOUSEKEEPING_TOOL_IDS, Learned
from galaxy_runner.pricing import OVER_SHARE, Assessment, Funds, assess, with_learned_size
from galaxy_runner.spec import parse_spec
from galaxy_runner.spec.values import divide_up
from replica_exchange.pilots.fleet import TOOL as PILOT

# The bank's answers about a payer, which no limit or rate changes.
_DENIALS = ("unknown_project", "inactive_project", "not_a_member", "disabled_user", "hold_failed")
_SIZES = ("cpus", "nodes", "memory_mb", "gpus")
_REMEMBERED = 10_000
_parsed = lru_cache(_REMEMBERED)(parse_spec)


@dataclass(frozen=True)
class Verdict:
    """What became of one request, or would have."""

    project: str
    # Empty unless it is refused.
    cause: str = ""
    message: str = ""
    partition: str | None = None
    # Only for a job of a wrapped runner, which has no partition.
    destination: str | None = None
    slurm_account: str | None = None
    resources: Resources | None = None
    seconds: int = 0
    # The hold, as far as it grew. None for a recorded attempt that never got as far.
    price: int | None = 0
    # The price of its time limit. None where the hold is.
    most_price: int | None = 0
    # Whether it holds that from the start. None if it has no hold.
    is_held_whole: bool | None = None
    # Set if it starts from a first slice. A record does not tell.
    first_slice_seconds: int | None = None
    # Of the time for which the job really ran; nothing if it never did.
    cost: int = 0
    # The job ran for longer than this time limit would have let it.
    is_timed_out: bool = False
    is_funds_unknown: bool = False


def can_be_replayed(attempt: Attempt) -> bool:
    """Not a job that another runner decided, or that was only found in Slurm, nor one job twice."""
    if attempt.outcome is Outcome.HANDED_BACK or attempt.was_stopped_unstarted or attempt.is_waived:
        return False
    return attempt.billing is not Billing.INHERITED and "native_spec" in attempt.request


def as_booked(bank: Bank, attempts: list[Attempt]) -> list[Attempt]:
    """With the bank's costs. One that was refunded or set by hand would be the same under any settings."""
    costs = costs_of(bank, attempts)
    return [
        each
        if costs[each.key] == each.cost
        else replace(each, cost=costs[each.key], usage_source=UsageSource.BY_HAND)
        for each in attempts
    ]


def as_recorded(attempt: Attempt) -> Verdict:
    if attempt.refusal_cause:
        return Verdict(attempt.project, attempt.refusal_cause, attempt.message)
    spec = _parsed(attempt.native_spec)
    return Verdict(
        attempt.project,
        partition=spec.partition,
        destination=_wrapped_destination(attempt),
        slurm_account=spec.account,
        resources=attempt.resources,
        seconds=attempt.seconds,
        price=attempt.price if attempt.admitted_at else None,
        most_price=attempt.most_price if attempt.admitted_at else None,
        is_held_whole=attempt.sure_seconds >= attempt.seconds
        if attempt.admitted_at and attempt.price
        else None,
        cost=attempt.cost or 0,
    )


class Judge:
    """One configuration's verdicts. `bank` says who may spend, and sets the prices unless `rates` does."""

    def __init__(self, config: Config, bank: Bank, view: ClusterView, past: RunHistory) -> None:
        self._past = past
        self._config = config
        self._bank = bank
        self._view = view
        # Most requests repeat an earlier one.
        self._request = lru_cache(_REMEMBERED)(self._decided_request)
        self._today = lru_cache(_REMEMBERED)(self._ask_bank)
        self._quote = lru_cache(_REMEMBERED)(self._price)

    def verdict(self, attempt: Attempt) -> Verdict:
        went_to = (attempt.resources and attempt.resources.partition) or ""
        recorded = _recorded_request(attempt)
        request, decision = self._request(json.dumps(recorded), went_to)
        if attempt.galaxy_job_id is not None and self._config.sizing.applies_to(attempt.tool):
            learned = self._learned(attempt, replace(request, tool=attempt.tool))
            sized = recorded | {"tool": attempt.tool, "learned": asdict(replace(learned, reasons=()))}
            smaller = self._request(json.dumps(sized), went_to)
            if isinstance(smaller[1], Decision) and not _would_run_again(attempt, smaller[1]):
                request, decision = smaller

        def decided(*_: object) -> Decision:
            if isinstance(decision, Refusal):
                raise decision.with_traceback(None)
            return decision

        funds = Funds(self._quote, partial(self._balance_then, attempt), lambda _: self._past.met_by(attempt))
        answer = assess(request, self._config, self._view, attempt.payer, funds, decide=decided)
        if answer.decision and answer.project == attempt.project and attempt.refusal_cause in _DENIALS:
            return as_recorded(attempt)
        if answer.action == "refuse":
            return Verdict(answer.project, answer.refusal_cause, answer.message)
        return self._accepted(attempt, answer)

    def _learned(self, attempt: Attempt, request: Request) -> Learned:
        if not attempt.request.get("learned"):
            history, config = self._past.history_of(attempt.tool), self._config
            request = with_learned_size(
                request, config, self._view, history, attempt.tool_version, attempt.input_bytes
            )
            return request.learned or Learned()
        return Learned(**attempt.request["learned"])

    def _decided_request(self, request_json: str, went_to: str) -> tuple[Request, Decision | Refusal]:
        request = Request(**json.loads(request_json)).under(self._config)
        view = replace(self._view, traffic=Traffic(went_to=went_to))
        try:
            return request, decide(request, self._config, view)
        except Refusal as refusal:
            return request, refusal

    def _balance_then(self, attempt: Attempt, payer: Payer) -> Balance | None:
        is_same_payer = payer.project == attempt.project
        if is_same_payer and attempt.budget is not None:
            is_open = attempt.refusal_cause == OVER_SHARE or self._is_all_open(payer)
            cap = None
            if attempt.cap_budget is not None:
                cap = CapBalance(Cap(payer.project, None, attempt.cap_budget), payer.user_id, used=0, held=0)
            return Balance((AccountBalance(0, payer.project, attempt.budget, 0, 0, is_open=is_open),), cap)
        # The bank was never asked about this payer, so its answer of today stands in.
        if (attempt.refusal_cause or not is_same_payer) and isinstance(denial := self._today(payer), Denied):
            raise denial.with_traceback(None)
        return None

    def _is_all_open(self, payer: Payer) -> bool:
        """The record does not tell how much of a budget was the user's own, so any that may be counts so."""
        today = self._today(payer)
        return isinstance(today, Balance) and all(each.is_open for each in today.accounts)

    def _ask_bank(self, payer: Payer) -> Balance | Denied:
        try:
            return self._bank.balance(payer)
        except Denied as denial:
            return denial

    def _accepted(self, attempt: Attempt, answer: Assessment) -> Verdict:
        decision, seconds = answer.decision, answer.seconds
        assert decision
        runs = [Run(_allocated(attempt, decision, run.resources), run.seconds) for run in attempt.runs or ()]
        # Slurm lets a job overrun its limit a little, which is no news under the limit that it had.
        is_tighter = seconds < attempt.seconds or attempt.billing is Billing.OBSERVED
        is_timed_out = is_tighter and any(run.seconds > seconds for run in runs)
        if is_timed_out:
            runs = [Run(run.resources, min(run.seconds, seconds)) for run in runs]
        return Verdict(
            answer.project,
            partition=decision.spec.partition,
            destination=_wrapped_destination(attempt),
            slurm_account=decision.spec.account,
            resources=decision.resources,
            seconds=seconds,
            price=self._last_hold(answer, runs[-1].seconds if runs else 0),
            most_price=answer.most_price,
            is_held_whole=decision.holds_whole_limit if answer.price else None,
            first_slice_seconds=min(self._config.holds.first_seconds, seconds)
            if answer.price and not (decision.holds_whole_limit or answer.run_times)
            else None,
            cost=self._cost(attempt, runs, replace(attempt.payer, project=answer.project))
            if answer.project
            else 0,
            is_timed_out=is_timed_out,
            is_funds_unknown=bool(answer.project) and answer.balance is None,
        )

    def _last_hold(self, answer: Assessment, used_seconds: int) -> int:
        """What the first hold would have grown to, if the project had the hours."""
        held, limit = answer.held_seconds, answer.seconds
        lookahead = lookahead_seconds(self._config.dispatch.poll_seconds)
        while answer.price and needs_to_grow(held, used_seconds, limit, lookahead):
            is_due = partial(needs_to_grow, held, limit_seconds=limit, lookahead=lookahead)
            held = grown_seconds(bisect_left(range(used_seconds), True, key=is_due), limit, lookahead)
        return answer.price if held == answer.held_seconds else divide_up(answer.most_price * held, limit)

    def _price(self, run: Run, payer: Payer | None) -> int:
        return (
            self._bank.quote(run, payer) if self._config.bank_sets_prices else self._config.rates.price([run])
        )

    def _cost(self, attempt: Attempt, runs: Sequence[Run], payer: Payer) -> int:
        if attempt.usage_source is UsageSource.BY_HAND or not runs:
            return attempt.cost or 0
        if not self._config.bank_sets_prices:
            return self._config.rates.price(runs)
        # Gold takes a request for each price, and has given this one before.
        if tuple(runs) == attempt.runs and payer.project == attempt.project and attempt.cost is not None:
            return attempt.cost
        return sum(self._quote(run, payer) for run in runs)


def _would_run_again(attempt: Attempt, decision: Decision) -> bool:
    """If so, all that it would pay for is its run at the site's size."""
    if attempt.has_learned_size and attempt.resources == decision.resources:
        return False
    is_too_big = bool(decision.site_memory_mb) and (attempt.peak_mb or 0) > decision.memory_mb_per_node
    is_too_long = bool(decision.site_seconds) and any(
        run.seconds > decision.seconds for run in attempt.runs or ()
    )
    return is_too_big or is_too_long or (bool(decision.site_memory_mb) and attempt.outcome in FAILURES)


def _wrapped_destination(attempt: Attempt) -> str | None:
    return (attempt.destination or attempt.runner) if attempt.runner else None


def _recorded_request(attempt: Attempt) -> dict[str, object]:
    """Release 0.1.0 did not record what makes a job free or held whole, so its tool and billing tell."""
    free_because = attempt.request.get("free_because") or ("destination" if attempt.is_free else "")
    by_tool = {
        "housekeeping": attempt.tool in HOUSEKEEPING_TOOL_IDS,
        "whole_hold": attempt.tool == PILOT or None,
    }
    # No decision depends on the tool, and without it more requests are alike.
    known = {"free_because": free_because, "tool": "", "learned": None, "destination": attempt.destination}
    return {**by_tool, **attempt.request, **known}


def _allocated(attempt: Attempt, decision: Decision, given: Resources) -> Resources:
    """What Slurm really gave, which may be more than was asked, but for what is now decided otherwise."""
    # An observed job ran as its destination had it, whatever was decided.
    then = given if attempt.billing is Billing.OBSERVED or not attempt.resources else attempt.resources
    now = decision.resources
    sizes = {
        name: getattr(now, name) for name in _SIZES if getattr(now, name) not in (0, getattr(then, name))
    }
    partitions = decision.spec.partitions
    stays = not partitions or given.partition in partitions or now.partition == then.partition
    partition = given.partition if stays else now.partition
    return replace(given, partition=partition, destination=now.destination, **sizes)
