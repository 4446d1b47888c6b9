"""A run's pilots. Each is an attempt, which the dispatcher holds for, submits, watches and charges."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from accounting.bank import Unreachable
from cluster_state.commands import NoAnswer
from galaxy_runner.attempts.attempt import Attempt, Outcome, make_job_key, split_external_id
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.opening import Job
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import UNSENT_STATES, State
from galaxy_runner.attempts.store import Superseded
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.slurm.backend import JobScript, SlurmBackend
from galaxy_runner.slurm.submitters import RemoteSbatch, Sbatch
from replica_exchange.errors import RunFailed
from replica_exchange.pilots.allocation import Allocation, nodes_of
from replica_exchange.pilots.orders import Order
from replica_exchange.pilots.workspace import INPUTS, Heartbeat, pilot_directory

log = logging.getLogger(__name__)

TOOL = "remd-pilot"
_SHORTEST_PAUSE_SECONDS = 0.2
# Slurm's KillWait is 30 s by default.
_SETTLING_SECONDS = 90
# How long a site that failed is left alone.
_REST_SECONDS = 3


@dataclass
class _Pilot:
    order: Order
    attempt: Attempt | None = None
    # Sent by an earlier manager, whose absence it may just be noticing. Then it is replaced.
    is_adopted: bool = False
    is_wanted: bool = True
    # False too while Slurm is silent, or is clearing the pilot away.
    is_running: bool = False
    allocation: Allocation | None = None
    failing_since: float | None = None
    resting_until: float = 0
    last_news: str = ""

    @property
    def is_over(self) -> bool:
        return not self.is_wanted or bool(self.attempt and self.attempt.outcome)


def _handler_name(run_name: str) -> str:
    return f"remd-{run_name}"


def pilots_of(site: Site, run_name: str, created_at: float) -> list[Attempt]:
    """Those of earlier starts too."""
    mine = (attempts.c.created_at >= created_at, attempts.c.handler == _handler_name(run_name))
    return site.store.find(*mine, order=attempts.c.created_at)


class Fleet:
    """A run's pilots, all dispatched in one thread, where Ctrl-C cannot cut a step in two."""

    def __init__(
        self,
        site: Site,
        orders: Sequence[Order],
        *,
        run_name: str,
        created_at: float,
        user_id: int,
        idle_seconds: int,
        tell: Callable[[str], None],
    ) -> None:
        self._site = site
        self._pilots = [_Pilot(order) for order in orders]
        self._handler = _handler_name(run_name)
        self._created_at = created_at
        self._user_id = user_id
        self._idle_seconds = idle_seconds
        self._tell = tell
        self._life_cycle = LifeCycle(site, self._handler, self, SlurmBackend())
        self.workspaces = {order.workspace for order in orders}
        self._heartbeats = [Heartbeat(each, idle_seconds) for each in self.workspaces]
        self._thread = threading.Thread(target=self._watch, name="pilots", daemon=True)
        self._wake = threading.Event()
        self._news = threading.Condition()
        self._rounds_done = 0
        self._give_up_at: float | None = None
        self._crash: Exception | None = None

    def __enter__(self) -> "Fleet":
        try:
            for heartbeat in self._heartbeats:
                heartbeat.start()
            # Before anything is held: no pilot is paid to wait for them, or to find that rsync fails.
            for workspace in self.workspaces:
                workspace.push([INPUTS])
            self._thread.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        """Cancels the pilots, and waits until they are charged."""
        for heartbeat in self._heartbeats:
            heartbeat.stop()
        for pilot in self._pilots:
            pilot.is_wanted = False
        self._give_up_at = time.monotonic() + _SETTLING_SECONDS
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join()

    def wait_for_allocations(self) -> Sequence[Allocation]:
        with self._news:
            while True:
                if self._crash:
                    raise self._crash
                left = [pilot for pilot in self._pilots if not pilot.is_over]
                if not left:
                    endings = " ".join(_ending(each) for each in self._pilots)
                    raise RunFailed(f"No pilot is left. {endings}")
                usable = (each for each in left if each.is_running and each.resting_until <= time.monotonic())
                if ready := [each.allocation for each in usable if each.allocation]:
                    return ready
                self._news.wait(1)

    def has_ended(self, allocation: Allocation) -> bool:
        pilot = self._pilot_of(allocation)
        return pilot is None or pilot.is_over

    def is_sound(self, allocation: Allocation) -> bool:
        with self._news:
            # A round that is under way may have asked Slurm too early.
            awaited = self._rounds_done + 2
            while self._rounds_done < awaited:
                self._wake.set()
                self._news.wait(1)
        pilot = self._pilot_of(allocation)
        return pilot is not None and pilot.is_running

    def give_up(self, allocation: Allocation, reason: str) -> None:
        if pilot := self._pilot_of(allocation):
            pilot.is_wanted = False
            self._report(pilot, f"is given up: {reason}.")
            self._wake.set()

    def note_contact(self, allocation: Allocation, trouble: str | None) -> None:
        if pilot := self._pilot_of(allocation):
            self._note_contact(pilot, trouble)

    def unwanted(self, attempts: Collection[Attempt]) -> set[str]:
        """For the life cycle. An attempt that no order names was asked for by an earlier configuration."""
        wanted = {self._job_key(pilot.order) for pilot in self._pilots if pilot.is_wanted}
        return {attempt.key for attempt in attempts if attempt.job_key not in wanted}

    def _pilot_of(self, allocation: Allocation) -> _Pilot | None:
        return next((pilot for pilot in self._pilots if pilot.allocation is allocation), None)

    def _note_contact(self, pilot: _Pilot, trouble: str | None) -> None:
        """A pilot that cannot be used must not go on costing."""
        now = time.monotonic()
        if trouble is None:
            pilot.failing_since = None
            return
        pilot.failing_since = pilot.failing_since or now
        pilot.resting_until = now + _REST_SECONDS
        pilot.is_wanted &= now - pilot.failing_since < self._idle_seconds
        self._report(pilot, f"{'cannot be used for now' if pilot.is_wanted else 'is given up'}: {trouble}")

    def _watch(self) -> None:
        # A terminal signals our children too. They inherit this, so `sbatch` and `scancel` get to answer.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
        pause = _SHORTEST_PAUSE_SECONDS
        while True:
            is_closing = self._give_up_at is not None
            before = [(pilot.attempt, pilot.allocation) for pilot in self._pilots]
            try:
                is_settled = self._run_round()
            except Exception as error:
                # The run ends, but its pilots must still be cancelled and charged.
                log.debug("A round of the pilots failed", exc_info=True)
                self._crash, is_settled = error, False
            with self._news:
                self._rounds_done += 1
                self._news.notify_all()
            if is_closing and (is_settled or time.monotonic() > (self._give_up_at or 0)):
                break
            has_news = before != [(pilot.attempt, pilot.allocation) for pilot in self._pilots]
            pause = _SHORTEST_PAUSE_SECONDS if has_news else pause * 1.3
            pause = min(pause, self._site.settings.poll_seconds)
            if self._wake.wait(pause):
                self._wake.clear()
                pause = _SHORTEST_PAUSE_SECONDS
        # `reconcile` need not wait for this handler any more.
        with contextlib.suppress(Unreachable):
            self._site.store.report_alive(self._handler, time.time())

    def _run_round(self) -> bool:
        """Whether nothing is left to wait for."""
        news = self._life_cycle.run_round([pilot.attempt for pilot in self._pilots if pilot.attempt])
        for pilot in self._pilots:
            try:
                if pilot.attempt:
                    self._follow(pilot, news.attempts[pilot.attempt.key], pilot.attempt.key in news.running)
                if pilot.is_wanted and news.database_is_up:
                    self._dispatch(pilot)
            except NoAnswer as silence:
                self._note_contact(pilot, str(silence))
            except (Unreachable, Superseded) as obstacle:
                log.debug("Pilot %s is tried again in the next round: %r", pilot.order.name, obstacle)
        is_open = (
            each.closed_at is None and each.state is not State.UNRESOLVED for each in news.attempts.values()
        )
        return news.database_is_up and not any(is_open)

    def _follow(self, pilot: _Pilot, attempt: Attempt, is_running: bool) -> None:
        pilot.is_running = is_running and not attempt.outcome
        was_missed = attempt.outcome is Outcome.COMPLETED or (attempt.outcome and not pilot.allocation)
        if pilot.is_adopted and was_missed:
            pilot.attempt, pilot.allocation, pilot.is_adopted = None, None, False
            return
        pilot.attempt = attempt
        if pilot.is_running and pilot.is_wanted and not pilot.allocation:
            self._take_into_use(pilot, attempt)

    def _dispatch(self, pilot: _Pilot) -> None:
        if pilot.attempt is None:
            pilot.attempt = self._open(pilot)
        attempt, throttle = pilot.attempt, self._life_cycle.throttle
        if attempt.state is State.HELD and throttle.has_room(attempt):
            throttle.permit(attempt)
            directory = pilot_directory(pilot.order.workspace)
            log_file = str(directory / f"{attempt.key}.log")
            submitter = RemoteSbatch() if attempt.login else Sbatch()
            script = JobScript(str(directory / "pilot.sh"), log_file, log_file, TOOL, submitter)
            attempt = pilot.attempt = self._life_cycle.send(attempt, script)
            self._note_contact(pilot, None)
        if attempt.outcome:
            self._report(pilot, _how_it_ended(attempt.outcome, attempt.message))
        elif attempt.state in UNSENT_STATES and (reason := throttle.obstacle(attempt) or attempt.message):
            self._report(pilot, f"is not queued yet. {reason}")
        elif attempt.external_id and not pilot.allocation:
            self._report(pilot, f"is queued as Slurm job {split_external_id(attempt.external_id)[0]}.")

    def _open(self, pilot: _Pilot) -> Attempt:
        order = pilot.order
        last = self._site.store.last_of(self._job_key(order))
        pilot.is_adopted = bool(last and not last.outcome)
        job = Job(
            order.id_tag,
            self._created_at,
            order.request,
            str(pilot_directory(order.workspace)),
            order.unix_uid,
            user=None,
            user_id=self._user_id,
            chosen_project=self._site.books.people.get(self._user_id).chosen_project,
            generation=last.generation + bool(last.outcome) if last else 0,
            tool=TOOL,
            destination=order.name,
        )
        return self._life_cycle.open(job)

    def _take_into_use(self, pilot: _Pilot, attempt: Attempt) -> None:
        """Once its script has said which cores it has."""
        assert attempt.external_id
        order, job_id = pilot.order, split_external_id(attempt.external_id)[0]
        cores_file = str(pilot_directory(order.workspace) / f"cores.{job_id}")
        words = order.workspace.run('[ ! -e "$1" ] || cat "$1"', cores_file).split()
        if len(words) != 2:
            return
        allocation = Allocation(
            f"pilot {order.name}", order.workspace, order.settings, nodes_of(*words), job_id
        )
        if pilot.is_adopted:
            allocation.cancel_steps()
        self._note_contact(pilot, None)
        pilot.allocation = allocation
        self._report(pilot, f"is running as Slurm job {job_id}, with {allocation.cores} cores.")

    def _job_key(self, order: Order) -> str:
        return make_job_key(self._site.store.installation, order.id_tag, self._created_at)

    def _report(self, pilot: _Pilot, what: str) -> None:
        news = f"Pilot {pilot.order.name} {' '.join(what.split())}"
        if news != pilot.last_news:
            pilot.last_news = news
            self._tell(news)


def _how_it_ended(outcome: Outcome, message: str) -> str:
    if outcome is Outcome.COMPLETED:
        return "has ended itself, having heard nothing from this manager for idle_seconds."
    return f"has ended ({outcome.value}). {message}".strip()


def _ending(pilot: _Pilot) -> str:
    if pilot.is_wanted and pilot.attempt and pilot.attempt.outcome:
        return f"Pilot {pilot.order.name} {_how_it_ended(pilot.attempt.outcome, pilot.attempt.message)}"
    return pilot.last_news
