"""A model of the Slurm runner. It uses the real life cycle as runner/plugin.py does, step for step."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass

from accounting.bank import Unreachable
from galaxy_runner.attempts.attempt import GIVEN_UP, NEVER_SUBMITTED, Attempt, Outcome
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import UNSENT_STATES, State
from galaxy_runner.attempts.store import Superseded
from galaxy_runner.attempts.waivers import FreeRun, could_be_our_fault, is_our_fault
from galaxy_runner.galaxy_tables import REWOUND, handler_name, is_unwanted, note_of
from tests.simulator.backend import SimulatedBackend
from tests.simulator.faults import RISK_BEFORE_A_WRITE
from tests.simulator.galaxy import SLURM, JobRow
from tests.simulator.galaxy_database import Entry
from tests.simulator.invariants import uncancelled_jobs
from tests.simulator.sizing import was_resubmitted

_ACTIVE_STATES = ("new", "queued", "running")


@dataclass(eq=False)
class Watch:
    job: JobRow
    external_id: str | None = None
    attempt: Attempt | None = None
    is_parked: bool = False


class SlurmRunner:
    def __init__(self, process):
        self._process, self._world = process, process.world
        self._galaxy, self._step = self._world.galaxy, self._world.faults.step
        self._name = handler_name(process.name, SLURM)
        self._site = Site(self._world.config.path)
        self._backend = SimulatedBackend(self._world)
        self._life_cycle = LifeCycle(self._site, self._name, self, self._backend)
        self._watches = []
        # By job id: the latest watch, which outdates any other.
        self._offered = {}
        # By key: unsent attempts whose jobs Galaxy keeps back or has sent elsewhere, and since when.
        self._taken_back = {}
        self._books_are_down = self._is_stopping = self._is_in_round = False

    def start(self):
        self._in_thread(self._monitor)

    def shutdown(self):
        self._is_stopping = True
        while self._is_in_round:
            time.sleep(0.1)
        with suppress(Unreachable):
            self._life_cycle.wind_up()

    def put(self, job):
        job.enqueue()
        self._offered[job.id] = Watch(job)
        self._in_thread(self._dispatch, self._offered[job.id])

    def recover(self, job):
        if job.job_runner_external_id is None:
            self.put(job)
        else:
            self._offered[job.id] = Watch(job, job.job_runner_external_id)
            self._watches.append(self._offered[job.id])

    def unwanted(self, attempts):
        """As the life cycle's JobOwner."""
        seen_before, self._taken_back = self._taken_back, {}
        if attempts:
            self._step()
        keys = set()
        for attempt in attempts:
            job = self._galaxy.rows[attempt.galaxy_job_id].as_read()
            if attempt.state in UNSENT_STATES and job.state in _ACTIVE_STATES and job.runner_id != SLURM:
                if job.runner_id:
                    self._taken_back[attempt.key] = attempt, -math.inf
                elif attempt.state is State.HELD:
                    self._taken_back[attempt.key] = seen_before.get(attempt.key, (attempt, time.time()))
            elif is_unwanted(attempt, job, [SLURM]):
                keys.add(attempt.key)
        return keys

    def _in_thread(self, work, *arguments):
        self._world.timeline.start_thread(self._process, work, *arguments)

    # In a worker thread

    def _dispatch(self, watch):
        try:
            if watch.attempt is None and not self._books_are_down:
                self._open(watch)
            if watch.attempt and watch.attempt.state is State.HELD and not self._send(watch):
                return
        except Unreachable:
            self._books_are_down = watch.attempt is None
        except Superseded:
            pass
        if watch.attempt and watch.attempt.outcome and watch.attempt.outcome not in GIVEN_UP:
            self._record_external_id(watch)
            self._end(watch)
        else:
            self._show(watch)
            self._watches.append(watch)

    def _open(self, watch):
        self._step()
        self._world.witness.begin()
        watch.attempt = self._life_cycle.open(self._world.sizing.described(watch.job, watch.external_id))

    def _send(self, watch):
        if self._life_cycle.throttle.obstacle(watch.attempt):
            return True
        self._step()
        if watch.job.state != "queued":
            with suppress(Unreachable):
                self._life_cycle.withdraw(watch.attempt)
            return False
        watch.attempt = self._life_cycle.send(watch.attempt, watch.job.script)
        return True

    def _end(self, watch):
        """As runner/endings.py."""
        job, attempt = watch.job, watch.attempt
        self._step(RISK_BEFORE_A_WRITE)
        if job.generation == attempt.generation and (outcome := self._failure_at_our_size(job, attempt)):
            self._site.spool.note_waiver(self._site.store, attempt, outcome)
            self._step(RISK_BEFORE_A_WRITE)
            if job.generation == attempt.generation and job.state in ("waiting", "queued", "running"):
                job.outcomes.append(self._world.sizing.first_told(attempt))
                job.state_history.append(Entry("waiting", note_of(FreeRun.of(attempt))))
                job.job_runner_external_id = job.job_runner_name = None
                job.set_state("new")
            return
        self._end_as_it_ended(job, attempt)
        self._life_cycle.note_judged(attempt)

    def _failure_at_our_size(self, job, attempt):
        if attempt.is_waived or is_our_fault(attempt):
            return None if job.state in ("ok", "error", "paused") else attempt.outcome
        if job.state not in ("waiting", "queued", "running") or self._is_ok(job, attempt):
            return None
        outcome = Outcome.FAILED if attempt.outcome is Outcome.COMPLETED else attempt.outcome
        return outcome if could_be_our_fault(attempt, outcome) else None

    def _is_ok(self, job, attempt):
        """Galaxy accepts some exit codes other than 0, and fails a tool for some words."""
        is_accepted = attempt.outcome is Outcome.COMPLETED or (
            attempt.outcome is Outcome.FAILED and job.id % 3 == 0
        )
        return is_accepted and attempt.key not in self._world.sizing.complaints

    def _end_as_it_ended(self, job, attempt):
        world = self._world
        if job.generation != attempt.generation or job.is_over or attempt.outcome in GIVEN_UP:
            return
        if job.state == "paused":
            return
        job.outcomes.append(attempt.outcome)
        self._galaxy.ended_submissions[attempt.key] = attempt.submissions
        is_short = attempt.outcome in (Outcome.UNFUNDED, Outcome.OUT_OF_FUNDS)
        never_ran = attempt.outcome is Outcome.OUT_OF_FUNDS and attempt.runs == ()
        if never_ran or (is_short and world.config.dispatch.when_short_of_funds == "pause"):
            self._rewind(job, attempt, "new" if never_ran else "paused")
            return
        is_ok = self._is_ok(job, attempt)
        world.sizing.shown[attempt.key] = attempt.outcome, not is_ok
        may_retry = not is_ok and not is_short and attempt.outcome not in NEVER_SUBMITTED
        if attempt.outcome is Outcome.NODE_FAIL or (
            may_retry and world.faults.strikes("job_resubmitted", job.id)
        ):
            self._galaxy.resubmit(job, may_move=attempt.outcome is not Outcome.NODE_FAIL)
        else:
            job.set_state("ok" if is_ok else "error")
        self._site.spool.note_verdict(self._site.store, attempt, has_succeeded=is_ok)

    def _rewind(self, job, attempt, state):
        """As runner/short_of_funds.py."""
        if attempt.stopped_at:
            job.state_history.append(Entry("waiting", REWOUND))
        job.job_runner_external_id = job.job_runner_name = None
        job.set_state(state)
        if state == "new":
            self._world.trace.counts["Funds"]["return to the line"] += 1

    # In the monitor thread

    def _monitor(self):
        while not self._is_stopping:
            self._is_in_round = True
            self._run_round()
            self._is_in_round = False
            time.sleep(self._world.round_seconds)

    def _run_round(self):
        watches, self._watches = self._watches, []
        self._open_deferred(watches)
        self._world.witness.begin()
        news = self._life_cycle.run_round(watch.attempt for watch in watches if watch.attempt)
        self._world.witness.see_round(self._name)
        self._world.problems += uncancelled_jobs(self._world, self._backend.ids_to_cancel)
        for watch in watches:
            if watch.attempt:
                watch.attempt = news.attempts.get(watch.attempt.key, watch.attempt)
        for attempt, since in self._taken_back.values():
            if time.time() - since >= self._world.config.dispatch.deferred_hold_seconds:
                with suppress(Unreachable):
                    self._life_cycle.withdraw(attempt, Outcome.HANDED_BACK)
        watches.sort(key=lambda each: (each.attempt and each.attempt.admitted_at) or 0)
        kept = [watch for watch in watches if self._follow(watch, news)]
        self._watches = kept + self._watches

    def _open_deferred(self, watches):
        for watch in watches:
            try:
                if watch.attempt is None:
                    self._open(watch)
            except Unreachable:
                return
            except Superseded:
                continue
        self._books_are_down = False

    def _follow(self, watch, news):
        attempt, job, throttle = watch.attempt, watch.job, self._life_cycle.throttle
        if self._offered[job.id] is not watch:
            return False
        if attempt and attempt.outcome in GIVEN_UP:
            self._step()
            if job.job_runner_name != SLURM:
                return False
            if not job.is_over:
                watch.attempt = attempt = None
        if attempt and attempt.outcome:
            self._record_external_id(watch)
            self._in_thread(self._end, watch)
            return False
        if attempt and attempt.state is State.HELD and news.database_is_up and throttle.has_room(attempt):
            throttle.permit(attempt)
            if not self._hand_back_if_parked(watch):
                self._in_thread(self._dispatch, watch)
            return False
        self._show(watch)
        if attempt and attempt.key in news.running and job.state == "queued":
            job.set_state("running")
        return True

    # In either, as runner/parking.py

    def _show(self, watch):
        attempt, job = watch.attempt, watch.job
        must_wait = attempt.state in UNSENT_STATES if attempt else watch.external_id is None
        if must_wait and not watch.is_parked:
            self._step()
            watch.is_parked = True
            if job.state == "queued" and not was_resubmitted(job) and not self._has_lost(watch):
                job.set_state("waiting")
        elif attempt and not must_wait and not attempt.outcome:
            if watch.is_parked:
                self._step()
                watch.is_parked = False
                if job.state == "waiting" and not self._has_lost(watch):
                    job.set_state("queued")
            self._record_external_id(watch)

    def _hand_back_if_parked(self, watch):
        if watch.is_parked:
            self._step()
            if self._has_lost(watch):
                return True
            if watch.job.state in ("waiting", "new"):
                self._galaxy.hand_back(watch.job)
                return True
        watch.is_parked = False
        return False

    def _has_lost(self, watch):
        return self._offered[watch.job.id] is not watch or watch.job.job_runner_name not in (None, SLURM)

    def _record_external_id(self, watch):
        if watch.attempt.external_id not in (None, watch.external_id):
            self._step(RISK_BEFORE_A_WRITE)
            watch.job.job_runner_external_id = watch.external_id = watch.attempt.external_id
