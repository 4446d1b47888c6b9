"""Checks each decision about funds as it is stored, against what was true while it was being made.

A decision rests on what its thread has read since its round or its dispatch began. So it is wrong only if
no moment since then bears it out. The figures come from the scheduler and the journal, never the product.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from typing import NamedTuple

from greenlet import getcurrent

from galaxy_runner.attempts.attempt import Attempt, Outcome
from galaxy_runner.attempts.states import State, Transition
from galaxy_runner.pricing import PORTAL_IS_FULL
from tests.simulator.funds import AMPLE, OPEN, SHARED
from tests.simulator.trace import job_id_in

# No first hold is cut below this.
_SHORTEST_HOLD_SECONDS = 10
# After a restart, a job is watched only from the second round on.
_ROUNDS_TO_KILL = 2


class Outset(NamedTuple):
    """How things stood when a thread began a round or a dispatch."""

    at: float
    # The attempts that were short or had claimed their turn, each with how long its handler counts as alive.
    owed_first: list[tuple[Attempt, float]]
    # By key.
    held_credits: dict[str, int]


class Witness:
    def __init__(self, world):
        self._world, self._funds = world, world.funds
        # By key, as last stored.
        self._open_attempts = {}
        self._outsets = {}
        # By project: the periods in which a job had a warning stored, by key and start.
        self._warnings = defaultdict(dict)
        # By key, for those that hold or are about to: when it was asked for, by which thread, and how much.
        self._asked = {}
        # By key. A job may be resized between its attempts.
        self.cpus = {}
        self.stopped_keys = set()
        self._overdue_rounds = Counter()
        # By job id: the attempt that was last sent.
        self.sent_keys = {}
        # By key: the process that saw the attempt end.
        self.ended_by = {}
        # By handler: the attempts that have ended since its last round was looked at.
        self._just_ended = defaultdict(list)
        # By key: the run time that an ended wrapped job pays for.
        self.timed_seconds = {}
        # Since when there were how many open attempts for Slurm.
        self._slurm_counts = [(0, 0)]
        # The jobs that were admitted and then taken back, and so keep their turn.
        self._handed_back = set()
        # The jobs that were refused for want of credits, and rightly so.
        self.too_dear = set()

    def begin(self):
        """Call it as a thread starts on something in which it may decide about funds."""
        owed = [each for each in self._open_attempts.values() if _is_short(each) or _has_claim(each)]
        rows = self._world.database.query("SELECT * FROM bursar_handlers") if owed else []
        alive_until = {row["name"]: row["alive_until"] for row in rows}
        self._outsets[getcurrent()] = Outset(
            self._world.timeline.now,
            [(each, alive_until.get(each.handler, 0)) for each in owed],
            {key: held for key in self._open_attempts if (held := self._funds.held_credits[key])},
        )

    def see_move(self, attempt, transition):
        before = self._open_attempts.pop(attempt.key, None)
        if not attempt.closed_at:
            self._open_attempts[attempt.key] = attempt
        if attempt.closed_at or transition is Transition.MISS_HOLD:
            self._asked.pop(attempt.key, None)
        if transition is Transition.SUBMIT:
            self.sent_keys[attempt.galaxy_job_id] = attempt.key
        if transition is Transition.ADOPT and attempt.runner and attempt.sent_at:
            self.see_sent_job_move()
        if attempt.runner and attempt.outcome:
            self.timed_seconds[attempt.key] = sum(run.seconds for run in attempt.runs or ())
        if transition is Transition.END:
            self.ended_by[attempt.key] = self._world.timeline.process
            self._just_ended[attempt.handler].append(attempt.key)
        if attempt.outcome is Outcome.HANDED_BACK and attempt.admitted_at:
            self._handed_back.add(attempt.galaxy_job_id)
        self._follow_warning(before, attempt)
        self._world.problems += self._place_in_slurm(before, attempt)
        self._world.problems += self._wrong_cause(attempt)
        check = {
            Transition.ASK_FOR_HOLD: self._admission,
            Transition.GIVE_UP: self._giving_up,
            Transition.GROW: self._growth,
            Transition.NOTE_START: self._note,
            Transition.STOP_FOR_FUNDS: self._stop,
        }.get(transition)
        if check:
            self._world.problems += check(before, attempt, self._world.galaxy.rows[attempt.galaxy_job_id])
        if transition is Transition.CLAIM_TURN:
            self._count("claim")

    def see_sent_job_move(self):
        """It sets back the one moment that is stored for its new handler's jobs."""
        for run in self._world.remote.runs.values():
            run.witnessed_until = 0

    def see_entry(self, entry):
        """An entry of the journal about a job."""
        key, kind, problems = entry["booking_key"], entry["kind"], self._world.problems
        if entry["reserved"] < 0 and kind not in ("charge", "release"):
            problems.append(f"wrong hold: the hold of {key} shrank, by a {kind}")
        if kind == "growth":
            self._count("growth")
            problems += self._needless_write(key, self._funds.first_holds[key] / self.cpus[key])

    def see_deposit(self, project):
        is_dry = math.inf in self._warnings[project].values()
        self._count("deposit within the grace" if is_dry else "deposit after the grace")

    def see_round(self, handler_name):
        """After an undisturbed round, each running job's hold covers it, or its user has been warned."""
        world = self._world
        if world.faults.calm_since > self._outset.at - world.round_seconds:
            return
        for key, attempt in self._open_attempts.items():
            if attempt.handler == handler_name and attempt.state is State.SUBMITTED and attempt.price:
                held = self._funds.held_credits[key]
                if held != attempt.price and world.runs_of(key).is_running(key):
                    world.problems.append(f"wrong hold: {key} has {attempt.price}, and the journal {held}")
                used = min(world.runs_of(key).paid_seconds(key), attempt.seconds) * attempt.resources.cpus
                is_told = attempt.short_since or attempt.stopped_at
                if used > held and world.runs_of(key).is_running(key) and not is_told:
                    world.problems.append(f"unheld run: {key} has used {used} of {held}, with no warning")

    def see_watch(self, handler_name):
        """After an undisturbed round, what it saw of a wrapped runner's jobs outlasts the handler."""
        world, own = self._world, self._just_ended.pop(handler_name, [])
        if world.faults.calm_since > self._outset.at - world.round_seconds:
            return
        own += [key for key, each in self._open_attempts.items() if each.handler == handler_name]
        runs = [
            run for key in own for run in world.remote.runs_by_key.get(key, ()) if run.shown_at < math.inf
        ]
        for run in runs:
            if run.is_running and run.launcher.process is world.timeline.process:
                # One moment is stored for all of a handler's jobs.
                run.witnessed_until = min(self._outset.at, *(each.ended_at for each in runs))
            is_overdue = self._outset.at - run.shown_at > run.job.limit_seconds + 1
            if run.is_running and is_overdue and not run.job.is_free:
                self._overdue_rounds[run.key] += 1
                if self._overdue_rounds[run.key] > _ROUNDS_TO_KILL:
                    world.problems.append(f"stray job: {run.key} runs on past its time limit")

    # Admission

    def _place_in_slurm(self, before, attempt):
        counts = self._slurm_counts
        if not attempt.runner and (change := (not attempt.closed_at) - bool(before)):
            counts.append((self._world.timeline.now, counts[-1][1] + change))
        if attempt.message != PORTAL_IS_FULL or (before and before.message == PORTAL_IS_FULL):
            return
        since = counts[bisect_left(counts, (self._outset.at,)) - 1 :]
        if attempt.runner:
            yield f"wrong cap: {attempt.key} waits for a place in Slurm, and does not go there"
        elif max(count for _, count in since) <= self._world.config.dispatch.most_jobs_sent:
            yield f"wrong cap: {attempt.key} waits for a place in Slurm, which has room for all"

    def _wrong_cause(self, attempt):
        """Only a cap can be in the way in the ample project, and anywhere only the user's own."""
        is_waiting = attempt.state is State.WAITING and attempt.awaited_accounts
        if not (is_waiting or _is_short(attempt)):
            return
        job = self._world.galaxy.rows[attempt.galaxy_job_id]
        is_at_cap = attempt.awaited_accounts[0] < 0 if is_waiting else attempt.is_at_cap
        if is_at_cap:
            self._count(f"{'wait' if is_waiting else 'shortage'} at a member's cap")
        if job.user not in self._funds.caps_in(job.project) if is_at_cap else job.project == AMPLE:
            yield f"another's cap: {attempt.key} is kept back, though nothing of its user's has run out"

    def _admission(self, before, attempt, job):
        self.cpus[attempt.key] = attempt.resources.cpus
        yield from self._first_hold(attempt, job)
        if job.project == OPEN:
            yield from self._share(attempt, job)
        still_owed = [
            now
            for then, alive_until in self._outset.owed_first
            if (now := self._open_attempts.get(then.key))
            and now.project == job.project
            and (now.short_since, now.lacks, now.claimed_at, now.handler)
            == (then.short_since, then.lacks, then.claimed_at, then.handler)
            and alive_until > self._world.timeline.now
        ]
        own_credits = max(each.amounts[job.user] - each.held[job.user] for each in self._figures(job))
        for short in filter(_is_short, still_owed):
            if short.user_id == attempt.user_id or (attempt.price > own_credits and not short.is_at_cap):
                yield f"unfair line: {attempt.key} was admitted while {short.key} ran short"
        has_turn = before.claimed_at or job.id in self._handed_back
        if not has_turn and len(self._funds.deposits[job.project]) == 1:
            yield from self._passing(attempt, job, [each for each in still_owed if _has_claim(each)])
        self._asked[attempt.key] = self._world.timeline.now, getcurrent(), attempt.price

    def _first_hold(self, attempt, job):
        seconds = attempt.held_seconds
        if (
            attempt.price != attempt.resources.cpus * seconds
            or not job.sure_seconds <= seconds <= job.limit_seconds
        ):
            yield f"wrong hold: {attempt.key} asks for {attempt.price} credits, for {seconds} s"
        if not job.holds_whole_limit and seconds > self._world.config.holds.first_seconds:
            self._count("longer first hold, from past runs")

    def _share(self, attempt, job):
        share = max(self._share_of(job.user, each) for each in self._figures(job))
        taken = attempt.price + sum(
            price
            for key, (_, _, price) in self._asked.items()
            if (other := self._open_attempts[key]).project == OPEN
            and other.user_id == attempt.user_id
            and other.accounts
        )
        if taken > share + 1:
            yield f"exceeded share: with {attempt.key} its user holds {taken} credits, and may {share:.0f}"

    def _share_of(self, user, figures):
        kept_percent = 100 - self._world.config.holds.open_share_percent
        if not kept_percent or figures.amounts[SHARED] <= 1:
            return math.inf
        return figures.amount_of(user) - figures.amounts[SHARED] * kept_percent / 100

    def _passing(self, attempt, job, claimants):
        """Jobs that are admitted after a claim leave it room. Two threads at once may both miscount."""
        all_claims = [each for each in self._open_attempts.values() if _has_claim(each)]
        if len(claimants) != 1 or [each for each in all_claims if each.project == job.project] != claimants:
            return
        (claimant,), later_holds = claimants, attempt.price
        for key, (at, thread, price) in self._asked.items():
            if self._open_attempts[key].project == job.project and at > claimant.claimed_at:
                is_under_way = at >= self._outset.at or not self._outset.held_credits.get(key)
                if thread is not getcurrent() and is_under_way:
                    return
                later_holds += price
        least_price = min(each.price for each, _ in self._outset.owed_first if each.key == claimant.key)
        room = max(each.amounts[SHARED] for each in self._figures(job)) - min(claimant.price, least_price)
        self._count("job that passed a claim")
        # Unless holds from before the claim, which keep it waiting anyway, outlast this one.
        ends_at = self._outset.at + attempt.held_seconds
        earlier = [
            each
            for each in self._open_attempts.values()
            if (each.admitted_at or math.inf) < claimant.claimed_at
        ]
        outlasting = [each for each in earlier if each.admitted_at + each.held_seconds >= ends_at]
        if sum(each.price for each in outlasting if each.project == job.project) > room:
            return
        if later_holds > room and not claimant.awaits_share:
            yield f"unfair line: {attempt.key} and others that came later leave no room for {claimant.key}"

    def _giving_up(self, before, attempt, job):
        if attempt.refusal_cause in ("low_balance", "over_share", "over_cap"):
            self._count(f"refusal for {attempt.refusal_cause}")
            self._funds.ask_for_more(job.project)
            is_share = attempt.outcome is Outcome.REFUSED and job.project == OPEN
            had = min(
                self._share_of(job.user, each) if is_share else each.amount_of(job.user)
                for each in self._figures(job)
            )
            if attempt.refusal_cause == "over_cap":
                had = min(each.cap_budget_of(job.user) for each in self._figures(job))
            usual_seconds = max(
                each.longest_run_of(job.tool) for each in (self._world.scheduler, self._world.remote)
            )
            least_seconds = max(job.sure_seconds, _SHORTEST_HOLD_SECONDS, usual_seconds)
            if had < attempt.resources.cpus * min(least_seconds, attempt.seconds):
                self.too_dear.add(job.id)
        return ()

    # Running

    def _growth(self, before, attempt, job):
        held = self._funds.held_credits[attempt.key]
        is_priced = attempt.price == attempt.held_seconds * attempt.resources.cpus
        if held and not (is_priced and before.price <= attempt.price <= held):
            yield f"wrong hold: {attempt.key} went from {before.price} to {attempt.price}, and holds {held}"
        # Any job that is about to be stopped may first have its accounts put right.
        is_only_accounts = (attempt.price, attempt.short_since) == (before.price, None) and self._warned_at(
            job
        )
        if is_only_accounts and attempt.accounts != before.accounts:
            return
        if not before.short_since:
            yield from self._needless_write(attempt.key, before.held_seconds)
        elif not attempt.short_since:
            self._count("recovery")

    def _needless_write(self, key, held_seconds):
        used = self._world.runs_of(key).seconds_run(key)
        if used < held_seconds / 2 and used + 2 * self._world.round_seconds + 1 < held_seconds:
            yield f"needless write: {key} has run {used:.0f} s, and its hold covers {held_seconds:.0f}"

    def _note(self, before, attempt, job):
        if not self._warned_at(job):
            yield f"needless write: the start of {attempt.key} was noted, and its project is not short"

    def _stop(self, before, attempt, job):
        world, key = self._world, attempt.key
        self._count("stop at a member's cap" if attempt.is_at_cap else "stop")
        self.stopped_keys.add(key)
        self._funds.ask_for_more(job.project)
        if job.holds_whole_limit or world.runs_of(key).seconds_run(key) + 1 < job.sure_seconds:
            yield f"wrong stop: {key} was sure of {job.sure_seconds} s"
        if min(self._warned_at(job), default=math.inf) > world.timeline.now - world.round_seconds:
            yield f"wrong stop: {key} was stopped with no warning a round before"
        if "run out of hours" not in attempt.message:
            yield f"wrong stop: {key} was stopped with no reason"
        # Time that nobody has held for: so far, and in the two rounds that a stop may take.
        unheld = 0
        taken_since = {each: price for each, (_, _, price) in self._asked.items()}
        for other, credits in (taken_since | self._outset.held_credits).items():
            rival = world.galaxy.rows[job_id_in(other)]
            if rival.project == job.project and (rival.user == job.user or not attempt.is_at_cap):
                seconds = world.runs_of(other).seconds_run(other) + 2 * world.round_seconds + 2
                unheld += max(self.cpus[other] * seconds - credits, 0)
        figures = self._figures(job)
        available = min(each.available_to(job.user) for each in figures)
        held = min(each.held[SHARED] + each.held[job.user] for each in figures)
        grace = held * world.config.holds.grace_percent / 100 if len(figures[-1].amounts) == 1 else 0
        if attempt.is_at_cap:
            available = min(each.left_of_cap(job.user) for each in figures)
            grace = min(each.held_by[job.user] for each in figures) * world.config.holds.grace_percent / 100
        if unheld <= available + grace:
            yield f"wrong stop: {key} was stopped with {available} credits free and {unheld:.0f} more needed"

    def _follow_warning(self, before, attempt):
        was_short = bool(before and _is_short(before))
        if was_short and not (_is_short(attempt) and attempt.short_since == before.short_since):
            periods = self._warnings[attempt.project]
            periods[max(each for each in periods if each[0] == attempt.key)] = self._world.timeline.now
            was_short = False
        if _is_short(attempt) and not was_short:
            self._count("shortage")
            # A stall may come between the decision and its write, and no other handler can know of that.
            decided_at = min(max(attempt.short_since, self._outset.at), self._world.timeline.now)
            self._warnings[attempt.project][attempt.key, decided_at] = math.inf
            self._funds.ask_for_more(attempt.project)
            if "more hours" not in attempt.message:
                self._world.problems.append(f"wrong stop: {attempt.key} is short, and has no warning")

    def _warned_at(self, job):
        """When those warnings in its project were given that have stood at some time since the outset."""
        return [at for (_, at), until in self._warnings[job.project].items() if until >= self._outset.at]

    @property
    def _outset(self):
        return self._outsets[getcurrent()]

    def _figures(self, job):
        return self._funds.figures_since(job.project, self._outset.at)

    def _count(self, name):
        self._world.trace.counts["Funds"][name] += 1


def _is_short(attempt):
    return attempt.state is State.SUBMITTED and attempt.short_since and not attempt.stopped_at


def _has_claim(attempt):
    return attempt.state is State.WAITING and attempt.claimed_at
