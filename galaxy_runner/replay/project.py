"""One project on an endless cluster, taken through a handler's rounds: charge, grow, stop, admit.

Every decision is the runner's own. Only the books and the cluster are simulated, and rounds in which
nothing can change are skipped.
"""

import heapq
import itertools
import math
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

from accounting.bank import AccountBalance, Balance, Booking, BookingState, Payer, Run
from accounting.growth import grown
from galaxy_runner.config import Config
from galaxy_runner.policy import ClusterView, Request, Traffic, decide
from galaxy_runner.policy.holds import (
    POLLS_BEFORE_A_STOP,
    Hold,
    Holder,
    Timing,
    first_hold,
    grown_seconds,
    jobs_to_stop,
    lookahead_seconds,
    most_debt_credits,
    needs_to_grow,
)
from galaxy_runner.policy.purses import Claim, Purse, may_claim, room_in
from galaxy_runner.pricing import Assessment, Funds, assess
from galaxy_runner.sizing.run_times import RUNS_REMEMBERED, RunTimes, run_times_of, tool_family

_ACCOUNT_ID = 1
_PAYER = Payer(1, "", "")


class Kind:
    """Jobs that make the same request, and so get the same answer."""

    def __init__(self, request: Request, config: Config) -> None:
        self.request = request
        self.family = tool_family(request.tool)
        self.decision = decision = decide(request, config)
        self.price_of = cache(lambda seconds: config.rates.price([Run(decision.resources, seconds)]))
        self.credits_per_second = float(config.rates.per_second(decision.resources))


@dataclass(eq=False)
class Job:
    """A job of the trace, and what becomes of it."""

    kind: Kind
    run_seconds: float
    outcome: Literal["completed", "stopped", "refused"] | None = None
    ended_at: float = 0
    booking: Booking | None = None
    charged_credits: int = 0
    growths: int = 0
    was_warned: bool = False
    # Its places in the one order of arrivals and admissions, many of which share a moment.
    arrival: int = 0
    admission: int = 0
    first_round: int = 0
    budget: int = 0

    @property
    def held_credits(self) -> int:
        return self.booking.held_credits if self.booking else 0

    @property
    def held_seconds(self) -> int:
        return self.booking.held_seconds if self.booking else 0


@dataclass
class _Turn:
    """The claim of a job that waits."""

    job: Job
    price: int
    since: int


class Project:
    """It has one user and one account, which is not open to all. It is the `OtherJobs` of its assessments."""

    def __init__(self, config: Config, credits: int, history: Iterable[tuple[str, int]]) -> None:
        """The history is tools and their run times, oldest first."""
        self._config, self._poll_seconds = config, config.dispatch.poll_seconds
        self._lookahead = lookahead_seconds(self._poll_seconds)
        self._funds = self._amount = credits
        self._reserved = 0
        self._past: dict[str, deque[int]] = defaultdict(partial(deque, maxlen=RUNS_REMEMBERED))
        for tool, seconds in history:
            self._past[tool_family(tool)].append(seconds)
        self._run_times = {family: run_times_of(seconds) for family, seconds in self._past.items()}
        self._round = 0
        self._order = itertools.count(1)
        self._waiting: dict[Kind, deque[Job]] = {}
        self._turn: _Turn | None = None
        # The one that is being assessed is not in its own way.
        self._asking: Job | None = None
        # By admission, oldest first.
        self._running: dict[int, Job] = {}
        self._short_since: dict[Job, int] = {}
        # Heaps of the rounds in which jobs are seen to have ended and are due to grow, with their admissions.
        self._endings: list[tuple[int, int]] = []
        self._growths: list[tuple[int, int]] = []
        self._credits_per_second = 0.0
        # The bound on its debt.
        self.most_debt_credits = 0

    def run(self, jobs: Iterable[Job]) -> None:
        """They arrive at once. Afterwards each has its outcome."""
        for job in jobs:
            job.arrival = next(self._order)
            if not self._consider(job):
                self._waiting.setdefault(job.kind, deque()).append(job)
        line_has_moved = True
        while self._running or self._waiting:
            self._round = self._round + 1 if line_has_moved else self._next_eventful_round()
            self._charge()
            self._grow()
            for job in self._past_grace(self._round):
                self._stop(job)
            line_has_moved = self._admit() | self._claim_turn()

    def is_full_for(self, runner: str) -> bool:
        return False

    def traffic(self, user_id: int | None, clusters: tuple[str, ...]) -> Traffic:
        return Traffic()

    def held_by(self, user_id: int, account_id: int) -> int:
        return self._reserved

    def room_in(self, purse: Purse, seconds: int, payer: Payer) -> int:
        is_claimant = bool(self._turn and self._turn.job is self._asking)
        return room_in(purse.balance, self._claims(is_claimant), seconds)

    def _next_eventful_round(self) -> int:
        while self._endings[0][1] not in self._running:
            heapq.heappop(self._endings)
        latest = min(heap[0][0] for heap in (self._endings, self._growths) if heap)
        # Until then only the time changes, so once a job must stop, one must in every later round.
        between = range(self._round + 1, latest)
        if between and self._past_grace(between[-1]):
            return between[bisect_left(between, True, key=lambda each: bool(self._past_grace(each)))]
        return latest

    def _charge(self) -> None:
        ended = self._take_due(self._endings)
        for job in sorted(ended, key=lambda job: job.ended_at):
            del self._running[job.admission]
            self._short_since.pop(job, None)
            seconds = self._used_seconds(job, self._round)
            job.outcome, job.charged_credits = job.outcome or "completed", job.kind.price_of(seconds)
            self._amount -= job.charged_credits
            self._reserved -= job.held_credits
            self._credits_per_second -= job.kind.credits_per_second
            if job.outcome == "completed":
                self._past[job.kind.family].append(seconds)
        for family in {job.kind.family for job in ended}:
            self._run_times[family] = run_times_of(self._past[family])

    def _grow(self) -> None:
        is_dry = False
        for job in sorted({*self._take_due(self._growths), *self._short_since}, key=lambda j: j.admission):
            assert job.booking
            if not is_dry:
                used = self._used_seconds(job, self._round)
                wanted = grown_seconds(used, job.kind.decision.seconds, self._lookahead)
                most_credits = job.held_credits + max(self._amount - self._reserved, 0)
                booking = grown(job.booking, wanted, job.kind.price_of, most_credits)
                self._reserved += booking.held_credits - job.held_credits
                job.growths += booking != job.booking
                job.booking, is_dry = booking, booking.held_seconds < wanted
            if is_dry:
                job.was_warned = True
                self._short_since.setdefault(job, self._round)
            else:
                self._short_since.pop(job, None)
                self._plan_growth(job)

    def _past_grace(self, at_round: int) -> list[Job]:
        if not any(
            (at_round - since) * self._poll_seconds >= self._lookahead
            and self._used_seconds(job, at_round) + self._lookahead > job.held_seconds
            for job, since in self._short_since.items()
        ):
            return []
        holders = [self._holder(job, at_round) for job in self._running.values()]
        keys = jobs_to_stop(holders, self._amount - self._reserved, self._config.holds, self._lookahead)
        chosen = (self._running[int(key)] for key in keys)
        return [job for job in chosen if at_round - job.first_round >= POLLS_BEFORE_A_STOP]

    def _holder(self, job: Job, at_round: int) -> Holder:
        decision = job.kind.decision
        return Holder(
            str(job.admission),
            job.admission,
            job.budget,
            job.held_credits,
            job.kind.price_of(decision.seconds),
            decision.seconds,
            decision.sure_seconds,
            self._used_seconds(job, at_round),
            is_ending=job.outcome is not None,
        )

    def _stop(self, job: Job) -> None:
        job.outcome, job.ended_at = "stopped", self._round * self._poll_seconds
        heapq.heappush(self._endings, (self._round + 1, job.admission))

    def _admit(self) -> bool:
        """Only those that could move as the round began are considered, in the order of their arrival."""
        if not self._waiting:
            return False
        balance, claims = self._balance, self._claims(is_claimant=False)
        claimant = self._turn and self._turn.job
        movable = {}
        for kind, jobs in self._waiting.items():
            seconds, price = self._hold_now(kind)
            if price > self._amount or price <= room_in(balance, claims, seconds):
                movable[kind] = math.inf
            elif jobs[0] is claimant and price <= room_in(balance, self._claims(is_claimant=True), seconds):
                movable[kind] = jobs[0].arrival
        heads = sorted((self._waiting[kind][0].arrival, kind) for kind in movable)
        has_moved = False
        while heads:
            arrival, kind = heapq.heappop(heads)
            jobs = self._waiting[kind]
            if arrival <= movable[kind] and self._consider(jobs[0]):
                has_moved = True
                jobs.popleft()
                if jobs:
                    heapq.heappush(heads, (jobs[0].arrival, kind))
                else:
                    del self._waiting[kind]
        return has_moved

    def _claim_turn(self) -> bool:
        """True if the claim is new, or has a new price."""
        if not self._waiting:
            return False
        first = min((jobs[0] for jobs in self._waiting.values()), key=lambda job: job.arrival)
        (seconds, price), before = self._hold_now(first.kind), self._turn
        if before:
            self._turn = _Turn(first, price, before.since)
        elif price > room_in(self._balance, self._claims(is_claimant=True), seconds):
            later = self._holds_since(first.arrival)
            if may_claim(price, Purse(self._balance), sum(later), min(later, default=math.inf)):
                self._turn = _Turn(first, price, next(self._order))
        return self._turn != before

    def _consider(self, job: Job) -> bool:
        """False if it waits."""
        kind, self._asking = job.kind, job
        funds = Funds(lambda run, _: kind.price_of(run.seconds), lambda _: self._balance, self._run_times_of)
        answer = assess(
            kind.request, self._config, ClusterView(), _PAYER, funds, self, lambda *_: kind.decision
        )
        if answer.action == "wait":
            return False
        if self._turn and self._turn.job is job:
            self._turn = None
        if answer.action == "refuse":
            job.outcome, job.ended_at = "refused", self._round * self._poll_seconds
        else:
            self._start(job, answer)
        return True

    def _start(self, job: Job, answer: Assessment) -> None:
        job.booking = Booking(
            "", _PAYER, BookingState.HELD, 0, answer.price, held_seconds=answer.held_seconds
        )
        job.admission, job.first_round, job.budget = next(self._order), self._round, self._amount
        job.ended_at = self._round * self._poll_seconds + job.run_seconds
        self._running[job.admission] = job
        self._reserved += answer.price
        rounds = max(math.ceil(job.run_seconds / self._poll_seconds), 1)
        heapq.heappush(self._endings, (self._round + rounds, job.admission))
        self._plan_growth(job)
        self._credits_per_second += job.kind.credits_per_second
        if not job.kind.decision.holds_whole_limit:
            most = most_debt_credits(
                self._funds, self._credits_per_second, self._config.holds, self._lookahead
            )
            self.most_debt_credits = max(self.most_debt_credits, most)

    def _plan_growth(self, job: Job) -> None:
        def is_due(at_round: int) -> bool:
            used = self._used_seconds(job, at_round)
            return needs_to_grow(job.held_seconds, used, job.kind.decision.seconds, self._lookahead)

        rounds = range(self._round + 1, math.ceil(job.ended_at / self._poll_seconds) + 1)
        if rounds and is_due(rounds[-1]):
            heapq.heappush(self._growths, (rounds[bisect_left(rounds, True, key=is_due)], job.admission))

    def _take_due(self, heap: list[tuple[int, int]]) -> list[Job]:
        due = set()
        while heap and heap[0][0] <= self._round:
            due.add(heapq.heappop(heap)[1])
        return [self._running[admission] for admission in sorted(due) if admission in self._running]

    def _used_seconds(self, job: Job, at_round: int) -> int:
        started_at = job.first_round * self._poll_seconds
        return round(min(min(at_round * self._poll_seconds, job.ended_at) - started_at, job.run_seconds))

    def _run_times_of(self, tool: str) -> RunTimes | None:
        return self._run_times.get(tool_family(tool))

    def _hold_now(self, kind: Kind) -> Hold:
        timing = Timing(kind.decision.seconds, kind.decision.sure_seconds, self._run_times.get(kind.family))
        return first_hold(timing, self._config.holds, kind.price_of, self._amount)

    def _claims(self, is_claimant: bool) -> list[Claim]:
        running = [Claim((_ACCOUNT_ID,))] if self._short_since else []
        if is_claimant or not self._turn:
            return running
        earlier = [
            ((job.first_round - self._round) * self._poll_seconds + job.held_seconds, job.held_credits)
            for job in self._running.values()
            if job.admission < self._turn.since
        ]
        later = sum(self._holds_since(self._turn.since))
        return [*running, Claim((_ACCOUNT_ID,), self._turn.price, later, (), sorted(earlier, reverse=True))]

    def _holds_since(self, place: int) -> list[int]:
        later = itertools.takewhile(lambda job: job.admission > place, reversed(self._running.values()))
        return [job.held_credits for job in later]

    @property
    def _balance(self) -> Balance:
        return Balance((AccountBalance(_ACCOUNT_ID, "", self._amount, self._reserved, credit_limit=0),))
