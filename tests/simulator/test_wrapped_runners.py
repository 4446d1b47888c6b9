"""Single jobs of wrapped runners, each with the few faults that it takes to go wrong."""

import itertools
import time
from types import SimpleNamespace

import pytest
from galaxy.jobs.runners import JobState
from sqlalchemy.exc import OperationalError

from accounting.bank import Unreachable
from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.backend import Poll
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.runner import billing, endings, paying
from galaxy_runner.runner.billing import BillingJobRunner
from galaxy_runner.runner.witnesses import base
from galaxy_runner.runner.witnesses.local import LocalWitness
from galaxy_runner.wrapped import backend, hand_overs
from galaxy_runner.wrapped.records import STOPPING_FOR_FUNDS, write_note
from galaxy_runner.wrapped.sightings import Sighting
from galaxy_runner.wrapped.timing import run_seconds
from tests.simulator import witness
from tests.simulator.funds import AMPLE
from tests.simulator.galaxy_objects import Wrapper
from tests.simulator.runners import MessagedRunner, PollingRunner
from tests.simulator.summary import describe_failure
from tests.simulator.timeline import START, Process
from tests.simulator.world import World


class Scene(World):
    """Each fault strikes once and in turn, at its first chance after an event with the given words."""

    def __init__(self, runner, faults=(), away_seconds=100, **job):
        super().__init__(seed=0)
        self.runner_names, self.handler_names = [runner], ["handler0", "handler1"]
        self._faults_left, self._job, self._seen_events = list(faults), job, 0
        self.away_seconds = away_seconds
        self.faults.strikes = self._strikes

    def run(self):
        self.play()
        assert not self.problems, describe_failure(self.result())
        assert not self._faults_left
        return self.database.query("SELECT outcome, cost FROM bursar_attempts ORDER BY number")

    def begin(self):
        self.timeline.start_thread(Process(""), self._keep_running, "handler0")

    def _strikes(self, name, job_id=None, risk=1):
        if not self._faults_left or self._faults_left[0][0] != name:
            return False
        if not any(self._faults_left[0][1] in each.text for each in self.trace.events[self._seen_events :]):
            return False
        del self._faults_left[0]
        self._seen_events = len(self.trace.events)
        self.trace.note(job_id, f"FAULT {name}")
        return True

    def _away_seconds(self):
        return self.away_seconds

    def _run(self):
        self.galaxy.create_job(AMPLE)
        job = self.galaxy.rows[1]
        usual = {"handler": "handler0", "cpus": 1, "timing": "site's", "fails": False, "is_free": False}
        for name, value in (usual | self._job).items():
            setattr(job, name, value)
        self.begin()
        self.timeline.run_for(800)


def outcomes(attempts):
    return [each["outcome"] for each in attempts]


@pytest.mark.parametrize("seconds", [32, 36, 40])
def test_a_run_pays_in_full_although_its_job_is_sent_again_before_the_next_round(seconds):
    attempts = Scene("blocking", [("job_resubmitted", "ends as")], seconds=seconds, fails=True).run()
    assert [each["cost"] for each in attempts] == pytest.approx([seconds] * 2, abs=1)


def test_a_local_job_that_was_over_before_its_id_was_stored_is_not_run_again():
    scene = Scene("blocking", [("crash", "#1 starts")], seconds=10)
    assert scene.run() == [{"outcome": "completed", "cost": 10}]


def test_a_job_is_sent_anew_if_the_books_did_not_confirm_its_sending():
    attempts = Scene("polling", [("commit_reply_lost", "SUBMIT")], seconds=20).run()
    assert outcomes(attempts) == ["handed_back", "completed"]


def test_so_is_a_resubmitted_job_which_is_not_parked_meanwhile():
    faults = [("job_resubmitted", "ends as"), ("commit_reply_lost", "SUBMIT")]
    assert outcomes(Scene("polling", faults, seconds=20, fails=True).run()) == [
        "failed",
        "handed_back",
        "failed",
    ]


def test_after_a_crash_the_unconfirmed_attempt_does_not_pay_for_the_next_ones_run():
    faults = [("commit_reply_lost", "SUBMIT"), ("crash", "Galaxy: waiting")]
    assert outcomes(Scene("polling", faults, seconds=20).run()) == ["handed_back", "completed"]


def test_a_resubmitted_job_that_a_restart_resizes_pays_for_its_new_size():
    faults = [("job_resubmitted", "ends as"), ("crash", "-2: held"), ("job_resized", "Galaxy: new")]
    scene = Scene("polling", faults, seconds=20, fails=True, cpus=3)
    assert outcomes(scene.run()) == ["failed", "handed_back", "failed"]


@pytest.mark.parametrize("runner", ["polling", "blocking"])
@pytest.mark.parametrize("is_deleted_first", [True, False])
def test_a_deleted_job_is_stopped_although_a_crash_kept_its_id_from_galaxy(runner, is_deleted_first):
    scene = Scene(runner, [("crash", "#1 queued")], away_seconds=10, seconds=150)
    accept = scene.remote.accept

    def delete_and_accept(job, launcher, _):
        job.set_state("deleted" if is_deleted_first else "deleting")
        return accept(job, launcher, 0)

    scene.remote.accept = delete_and_accept
    scene.timeline.after(200, scene.release_unresolved)
    assert outcomes(scene.run()) == ["cancelled"]
    assert scene.remote.runs["1"].seconds < 30


def test_after_a_restart_a_job_does_not_pay_while_its_runner_gets_no_answer():
    scene = Scene("showing", [("crash", "Galaxy: running")], away_seconds=10, seconds=40, timing="whole")
    service, strikes = scene.remote.service, scene.faults.strikes

    def with_an_outage(*arguments, **more):
        if has_struck := strikes(*arguments, **more):
            service.is_up = False
            scene.timeline.after(400, setattr, service, "is_up", True)
        return has_struck

    scene.faults.strikes = with_an_outage
    assert scene.run() == [{"outcome": "completed", "cost": 40}]


@pytest.mark.parametrize("runner", ["polling", "messaged"])
def test_a_job_whose_results_were_being_fetched_at_a_crash_is_not_taken_to_run_on(monkeypatch, runner):
    scene = Scene(runner, [("crash", "fetching")], away_seconds=10, seconds=40)
    service, finish = scene.remote.service, base.Witness.finish_job

    def finish_job(self, job_state):
        monkeypatch.setattr(base.Witness, "finish_job", finish)
        scene.trace.note(1, "fetching")
        service.is_up = False
        scene.timeline.after(400, setattr, service, "is_up", True)
        finish(self, job_state)

    monkeypatch.setattr(base.Witness, "finish_job", finish_job)
    assert scene.run() == [{"outcome": "completed", "cost": pytest.approx(40, abs=1)}]


@pytest.mark.parametrize("faults", [[], [("crash", "Galaxy: running")]])
def test_a_job_is_dated_by_its_run_and_not_by_when_galaxy_finished_it(monkeypatch, faults):
    finish = base.Witness.finish_job

    def finish_job(self, job_state):
        time.sleep(200)
        finish(self, job_state)

    monkeypatch.setattr(base.Witness, "finish_job", finish_job)
    scene = Scene("showing", faults, seconds=40)
    assert scene.run() == [{"outcome": "completed", "cost": pytest.approx(40, abs=1)}]
    (attempt,) = scene.database.query("SELECT ended_at FROM bursar_attempts")
    assert attempt["ended_at"] == pytest.approx(scene.remote.runs["1"].ended_at, abs=5)


@pytest.mark.parametrize("is_heard_during_the_stop", [False, True])
def test_a_job_is_not_stopped_while_another_handler_fetches_its_results(
    monkeypatch, is_heard_during_the_stop
):
    scene = Scene("messaged", seconds=500 if is_heard_during_the_stop else 40, has_remote_limit=False)
    finish, take_end = base.Witness.finish_job, MessagedRunner._take_end

    def finish_job(self, job_state):
        time.sleep(400)
        finish(self, job_state)

    def in_another_handler(self, wrapper, run):
        self.bursar_sightings = {}
        take_end(self, wrapper, run)

    def end_just_now(self, wrapper):
        scene.remote.end(scene.remote.runs["1"], Outcome.COMPLETED)
        time.sleep(3)

    monkeypatch.setattr(base.Witness, "finish_job", finish_job)
    monkeypatch.setattr(MessagedRunner, "_take_end", in_another_handler)
    if is_heard_during_the_stop:
        monkeypatch.setattr(base.Witness, "bursar_look", end_just_now)
    scene.play()
    (attempt,) = scene.database.query("SELECT outcome, cost, held_seconds FROM bursar_attempts")
    assert (attempt["outcome"], scene.galaxy.rows[1].state) == ("completed", "ok")
    assert attempt["cost"] == pytest.approx(scene.remote.runs["1"].seconds, abs=2)
    assert is_heard_during_the_stop or attempt["held_seconds"] < scene.galaxy.rows[1].limit_seconds


@pytest.mark.parametrize("later_faults", [[], [("crash", "ADOPT")]])
def test_a_job_that_is_moved_does_not_pay_for_as_long_as_its_new_handler_was_up(later_faults):
    class Moving(Scene):
        def begin(self):
            super().begin()
            self.timeline.after(500, self._move)

        def _move(self):
            store = Site(self.config.path).store
            store.report_alive("handler1/polling", self.timeline.now)
            store.report_watched("handler1/polling", self.timeline.now)
            self.away_seconds = 10
            # So that its attempt is adopted before the job is finished.
            self.remote.service.is_up = False
            self.timeline.after(20, setattr, self.remote.service, "is_up", True)
            self.galaxy.move(self.galaxy.rows[1], "handler1")
            self.timeline.start_thread(Process(""), self._keep_running, "handler1")

    scene = Moving("polling", [("crash", "Galaxy: running"), *later_faults], away_seconds=10_000, seconds=40)
    assert scene.run() == [{"outcome": "completed", "cost": 40}]


def test_a_round_that_missed_a_moved_job_does_not_vouch_for_it():
    class Moving(Scene):
        def begin(self):
            super().begin()
            self.timeline.after(300, self._start_another_job)
            self.timeline.after(400, self._faults_left.append, ("crash", ""))

        def _away_seconds(self):
            if 2 in self.galaxy.rows and self.galaxy.rows[1].handler == "handler0":
                self._move()
            return self.away_seconds

        def _start_another_job(self):
            self.galaxy.create_job(AMPLE)
            job, self.away_seconds = self.galaxy.rows[2], 10
            job.handler, job.timing, job.seconds, job.is_free = "handler1", "site's", 170, False
            self.timeline.start_thread(Process(""), self._keep_running, "handler1")

        def _move(self):
            self.galaxy.move(self.galaxy.rows[1], "handler1")
            self._faults_left += [("commit_reply_lost", "ADOPT"), ("transaction_refused", "")]
            self.timeline.after(0, self._crash_after_that_round)

        def _crash_after_that_round(self):
            if self._faults_left:
                self.timeline.after(1, self._crash_after_that_round)
            else:
                self.timeline.after(2, self._faults_left.append, ("crash", ""))

    scene = Moving("polling", [("crash", "Galaxy: running")], away_seconds=10_000, seconds=40)
    scene.run()
    assert scene.database.query("SELECT cost FROM bursar_attempts WHERE galaxy_job_id = 1") == [{"cost": 40}]


def test_a_job_that_is_stopped_again_after_a_crash_in_its_first_stop_is_no_success():
    class StoppedBefore(Scene):
        def begin(self):
            write_note(self.galaxy.records.connection, 1, STOPPING_FOR_FUNDS)
            super().begin()

    scene = StoppedBefore("blocking", seconds=500)
    assert (outcomes(scene.run()), scene.galaxy.rows[1].state) == (["timeout"], "error")


def test_a_job_does_not_pay_while_its_end_waits_for_a_worker(monkeypatch):
    finish = base.Witness.finish_job

    def finish_job(self, job_state):
        time.sleep(30)
        finish(self, job_state)

    def as_drmaa_does(self, wrapper, run):
        self._hear_end(run)
        self.work_queue.put((self.finish_job, JobState(wrapper, wrapper.job_destination)))

    monkeypatch.setattr(base.Witness, "finish_job", finish_job)
    monkeypatch.setattr(PollingRunner, "_take_end", as_drmaa_does)
    assert Scene("polling", seconds=20).run()[0]["cost"] == pytest.approx(20, abs=1)


@pytest.mark.parametrize("ending", ["finish_job", "fail_job"])
def test_the_end_of_a_killed_run_that_waited_for_a_worker_is_not_taken_for_the_next_ones(monkeypatch, ending):
    scene = Scene("polling", [("job_resubmitted", "ends as cancelled")], seconds=500, has_remote_limit=False)

    def take_end(self, wrapper, run):
        self._hear_end(run)
        state = JobState(wrapper, wrapper.job_destination)
        state.fail_message = "It was ended from outside."
        self.work_queue.put((getattr(self, ending), state))

    def in_thread(self, work, *arguments):
        wait_seconds = 110 if getattr(work, "__name__", "") == ending else 0
        self.process.in_galaxys_thread(lambda: (time.sleep(wait_seconds), work(*arguments)))

    monkeypatch.setattr(PollingRunner, "_take_end", take_end)
    monkeypatch.setattr(PollingRunner, "in_thread", in_thread)
    assert outcomes(scene.run()) == ["timeout", "timeout"]


@pytest.mark.parametrize("ending", ["finish_job", "fail_job"])
def test_nor_is_one_that_its_runners_monitor_comes_to_late(monkeypatch, ending):
    scene = Scene("polling", [("job_resubmitted", "ends as cancelled")], seconds=500, has_remote_limit=False)
    follow, states = PollingRunner._follow, {}

    def watch_and_follow(self, wrapper, run):
        states[run] = JobState(wrapper, wrapper.job_destination)
        states[run].fail_message = "It was ended from outside."
        self.monitor_queue.put(states[run])
        follow(self, wrapper, run)

    def take_end(self, _, run):
        self._hear_end(run)
        self.in_thread(lambda: (time.sleep(110), self.work_queue.put((getattr(self, ending), states[run]))))

    monkeypatch.setattr(PollingRunner, "monitor_queue", SimpleNamespace(put=nothing), raising=False)
    monkeypatch.setattr(PollingRunner, "_follow", watch_and_follow)
    monkeypatch.setattr(PollingRunner, "_take_end", take_end)
    assert outcomes(scene.run()) == ["timeout", "timeout"]


def test_nor_that_of_a_local_job_which_had_outlived_its_handler(monkeypatch):
    faults = [("crash", "Galaxy: running"), ("job_resubmitted", "ends as cancelled")]
    finish = LocalWitness.bursar_finish_orphan

    def finish_late(self, state):
        time.sleep(110)
        finish(self, state)

    monkeypatch.setattr(LocalWitness, "bursar_finish_orphan", finish_late)
    assert outcomes(Scene("blocking", faults, away_seconds=10, seconds=500).run()) == ["timeout", "timeout"]


def test_a_job_that_has_gone_on_to_another_runner_does_not_pay_for_its_handlers_absence(monkeypatch):
    faults = [("crash", "Galaxy: running"), ("job_resubmitted", "handler0 starts")]
    scene = Scene("messaged", faults, away_seconds=200, seconds=40, fails=True)
    resubmit = scene.galaxy.resubmit

    def begin():
        scene.runner_names.append("polling")
        Scene.begin(scene)

    def to_the_other(job):
        job.destination = "polling"
        resubmit(job, may_move=False)

    def late_after_the_restart(method, seconds):
        def delayed(self, *arguments):
            if self._runner_id == "messaged" and self.process.started_at > START + 100:
                time.sleep(seconds)
            method(self, *arguments)

        return delayed

    scene.begin, scene.galaxy.resubmit = begin, to_the_other
    # The job is opened after its second run has begun, and before a round has ended its first.
    for name, seconds in {"_open": 50, "_report_watched": 60}.items():
        delayed = late_after_the_restart(getattr(BillingJobRunner, name), seconds)
        monkeypatch.setattr(BillingJobRunner, name, delayed)
    assert scene.run()[0]["cost"] <= 40


def raising(error):
    def method(*_):
        raise error

    return method


@pytest.mark.parametrize(
    ("step", "error"),
    [("open", Unreachable("down")), ("send", Unreachable("down")), ("open", KeyError("bug"))],
)
@pytest.mark.parametrize("is_observed", [True, False])
def test_only_an_observed_job_runs_without_the_books(monkeypatch, step, error, is_observed):
    make = Wrapper.__init__

    def with_parameter(self, *arguments):
        make(self, *arguments)
        self.job_destination.params["bursar_observe"] = is_observed

    monkeypatch.setattr(Wrapper, "__init__", with_parameter)
    monkeypatch.setattr(LifeCycle, step, raising(error))
    scene = Scene("polling", seconds=20, is_free=True)
    scene.play()
    assert (scene.galaxy.rows[1].state == "ok", len(scene.remote.runs)) == (is_observed, is_observed)
    if is_observed:
        assert not scene.database.query("SELECT key FROM bursar_attempts WHERE closed_at IS NULL")


def test_an_error_of_ours_does_not_fail_a_recovered_job_that_its_runner_has(monkeypatch):
    opened = LifeCycle.open

    def open_only_new(self, job):
        if job.external_id:
            raise KeyError("bug")
        return opened(self, job)

    monkeypatch.setattr(LifeCycle, "open", open_only_new)
    scene = Scene("showing", [("crash", "Galaxy: running")], away_seconds=5, seconds=50)
    scene.play()
    assert scene.galaxy.rows[1].state == "ok"
    assert scene.database.query("SELECT cost FROM bursar_attempts")[0]["cost"] == pytest.approx(50, abs=2)


def test_an_error_after_a_resubmission_does_not_reach_the_worker_that_would_fail_the_next_run(monkeypatch):
    monkeypatch.setattr(endings, "_note_verdict", raising(OSError("The spool is full.")))
    scene = Scene("blocking", [("job_resubmitted", "ends as")], seconds=500)
    scene.play()
    assert [each["outcome"] for each in scene.database.query("SELECT outcome FROM bursar_attempts")] == [
        "timeout"
    ] * 2
    assert not [each for each in scene.problems if each.startswith("exception")]


def test_a_run_that_is_kept_back_again_and_again_has_one_sighting(monkeypatch):
    monkeypatch.setattr(LifeCycle, "send", raising(Unreachable("read-only")))
    scene = Scene("polling", seconds=20)
    made = []
    monkeypatch.setattr(
        billing, "Sighting", lambda *a, **named: made.append(Sighting(*a, **named)) or made[-1]
    )
    scene.play()
    assert len(made) > 1
    assert not any(each.earlier for each in made)


def test_billing_runners_share_their_connections_and_one_notifier(monkeypatch):
    started, sites = [], []

    class Several(Scene):
        def begin(self):
            self.runner_names = ["polling", "showing", "messaged"]
            paying.Notifier = lambda *_: SimpleNamespace(start=lambda: started.append(1))
            super().begin()
            self.timeline.after(5, self._note_sites)

        def _note_sites(self):
            sites.extend(each._life_cycle.site for each in self.live_handler("handler0").runners.values())

    assert outcomes(Several("polling", seconds=20).run()) == ["completed"]
    assert (len(sites), len(set(sites)), len(started)) == (3, 1, 1)


def test_a_job_that_was_killed_just_before_a_crash_does_not_pay_for_the_silence_after_it():
    scene = Scene(
        "polling", [("crash", "ends as cancelled")], away_seconds=10, seconds=500, has_remote_limit=False
    )
    end, services = scene.remote.end, (scene.remote.service, scene.database.service)

    def end_as_outages_begin(run, outcome):
        if not run.outcome:
            end(run, outcome)
            for service in services:
                service.is_up = False
                scene.timeline.after(200, setattr, service, "is_up", True)

    scene.remote.end = end_as_outages_begin
    assert scene.run() == [
        {"outcome": "timeout", "cost": pytest.approx(scene.remote.runs["1"].seconds, abs=2)}
    ]


@pytest.mark.parametrize("was_watch_stored", [True, False])
def test_nor_does_one_whose_end_was_heard_of_and_whose_queue_is_silent(monkeypatch, was_watch_stored):
    if not was_watch_stored:
        monkeypatch.setattr(AttemptStore, "report_watched", nothing)
        monkeypatch.setattr(witness.Witness, "see_watch", nothing)
    scene = Scene("polling", [("crash", "heard")], away_seconds=200, seconds=500, has_remote_limit=False)
    kill = base.Witness.bursar_kill

    def hear_once(self, wrapper, run):
        if scene._faults_left:
            self.work_queue.put((self.fail_job, JobState(wrapper, wrapper.job_destination)))
            scene.trace.note(1, "heard")

    def as_behind_a_queue(self, wrapper):
        kill(self, wrapper)
        self.bursar_sighting(wrapper).note_running()

    monkeypatch.setattr(PollingRunner, "_take_end", hear_once)
    monkeypatch.setattr(base.Witness, "bursar_kill", as_behind_a_queue)
    [attempt] = scene.run()
    assert attempt["cost"] == pytest.approx(scene.remote.runs["1"].seconds, abs=2)


def books_are_away(*_):
    raise Unreachable("The books are away.")


def queue_remote_runs(scene, seconds):
    accept, start = scene.remote.accept, scene.remote._start
    scene.remote.accept = lambda job, launcher, _: accept(job, launcher, 0)
    scene.remote._start = lambda run: scene.timeline.after(seconds, start, run)


def stalling(monkeypatch, owner, name, next_runner, change=lambda arguments: arguments):
    """A job is parked for an outage. Its runner then stalls in one call, until it has been sent anew."""
    scene = Scene("polling", seconds=60, destination="polling")
    scene.runner_names = ["polling", "messaged"]
    real_open, has_stalled = LifeCycle.open, []
    queue_remote_runs(scene, 100)

    def open_once_back(self, job):
        is_back = has_stalled or (owner is LifeCycle and scene.galaxy.rows[1].state == "waiting")
        return (real_open if is_back else books_are_away)(self, job)

    monkeypatch.setattr(LifeCycle, "open", open_once_back)
    step = getattr(owner, name)

    def stall_once_parked(*arguments):
        if not has_stalled and scene.galaxy.rows[1].state == "waiting":
            has_stalled.append(True)
            scene.live_handler("handler0").runners["polling"]._books_are_down = False
            scene.galaxy.rows[1].destination = next_runner
            scene.timeline.after(100, scene.timeline.start_thread, Process("reconcile"), scene._reconcile)
            time.sleep(120)
            arguments = change(arguments)
        return step(*arguments)

    monkeypatch.setattr(owner, name, stall_once_parked)
    return scene


@pytest.mark.parametrize("next_runner", ["polling", "messaged"])
def test_a_runner_that_wakes_from_a_stall_parks_no_job_that_was_sent_meanwhile(monkeypatch, next_runner):
    scene = stalling(monkeypatch, paying, "park", next_runner, lambda given: (given[0], "Another reason."))
    assert scene.run()[0] == {"outcome": "completed", "cost": pytest.approx(60, abs=1)}


@pytest.mark.parametrize("next_runner", ["polling", "messaged"])
def test_nor_does_it_keep_hours_for_that_job(monkeypatch, next_runner):
    scene = stalling(monkeypatch, LifeCycle, "open", next_runner)
    assert outcomes(scene.run()) == ["completed", "handed_back"]
    [late] = scene.database.query("SELECT closed_at FROM bursar_attempts WHERE number = 2")
    assert late["closed_at"] < scene.remote.runs["1"].started_at


def test_after_a_restart_that_job_goes_on_with_the_attempt_that_was_sent(monkeypatch):
    scene = stalling(monkeypatch, LifeCycle, "open", "messaged")
    scene._faults_left, scene.away_seconds = [("crash", "-2: released")], 10
    assert outcomes(scene.run()) == ["completed", "handed_back"]


def test_nor_does_it_send_that_job_if_it_has_failed_to_let_go(monkeypatch):
    monkeypatch.setattr(paying.PayingJobRunner, "_drop_if_lost", lambda *_: None)
    monkeypatch.setattr(LifeCycle, "withdraw", books_are_away)
    attempts = stalling(monkeypatch, LifeCycle, "open", "messaged").run()
    assert [each["cost"] for each in attempts] == [pytest.approx(60, abs=1), 0]


def crashing_before_the_launch(monkeypatch, scene, launch=1):
    """The job has been handed over, and waits for a worker of its runner's."""
    queue_job, launches = base.Witness.queue_job, itertools.count(1)

    def wait_for_a_worker(self, wrapper):
        if next(launches) == launch:
            scene.trace.note(1, "handed over")
            time.sleep(30)
        queue_job(self, wrapper)

    monkeypatch.setattr(base.Witness, "queue_job", wait_for_a_worker)
    return scene


@pytest.mark.parametrize("runner", ["showing", "blocking"])
def test_an_attempt_that_was_never_launched_does_not_pay_for_the_recovered_run_of_the_next(
    monkeypatch, runner
):
    faults = [("crash", "handed over"), ("crash", "Galaxy: running")]
    scene = crashing_before_the_launch(monkeypatch, Scene(runner, faults, away_seconds=2, seconds=100))
    poll = backend.WrappedBackend.poll

    def poll_once_it_is_seen(self, attempts, *more):
        time.sleep(3)
        return Poll() if scene._faults_left else poll(self, attempts, *more)

    monkeypatch.setattr(backend.WrappedBackend, "poll", poll_once_it_is_seen)
    assert outcomes(scene.run()) == ["handed_back", "completed"]


def test_nor_does_it_keep_its_hold_while_the_next_runs_in_a_worker(monkeypatch):
    scene = Scene("blocking", [("crash", "handed over")], away_seconds=2, seconds=100)
    poll = backend.WrappedBackend.poll
    monkeypatch.setattr(backend.WrappedBackend, "poll", lambda *given: time.sleep(25) or poll(*given))
    assert outcomes(crashing_before_the_launch(monkeypatch, scene).run()) == ["handed_back", "completed"]
    [first] = scene.database.query("SELECT closed_at FROM bursar_attempts WHERE number = 1")
    assert first["closed_at"] < scene.remote.runs["1"].ended_at


@pytest.mark.parametrize("moment", ["-2: waiting", "handed over"])
def test_a_restart_does_not_take_a_resubmitted_jobs_last_run_for_its_next(monkeypatch, moment):
    scene = Scene("polling", [("job_resubmitted", "ends as"), ("crash", moment)], seconds=20, fails=True)
    crashing_before_the_launch(monkeypatch, scene, launch=2).run()
    assert len(scene.remote.runs) == 2


def test_a_second_run_is_found_after_a_crash_although_its_note_could_not_be_stored_at_first(monkeypatch):
    faults = [("job_resubmitted", "ends as"), ("crash", "#2 queued")]
    scene = Scene("polling", faults, away_seconds=10, seconds=40, fails=True)
    launches = itertools.count(1)

    def locked_once(connection, job_id, note):
        if note.startswith(hand_overs.SENT) and next(launches) == 2:
            raise OperationalError("INSERT", {}, Exception("database is locked"))
        write_note(connection, job_id, note)

    monkeypatch.setattr(base, "write_note", locked_once)
    assert outcomes(scene.run()) == ["failed", "failed"]
    assert len(scene.remote.runs) == 2


def test_and_so_is_that_of_an_observed_job_that_went_without_the_books(monkeypatch):
    faults = [("job_resubmitted", "ends as"), ("crash", "#2 queued")]
    scene = Scene("polling", faults, away_seconds=10, seconds=40, fails=True, is_free=True)
    monkeypatch.setattr(billing, "is_observed", lambda *_: True)
    monkeypatch.setattr(LifeCycle, "open", raising(KeyError("bug")))
    scene.play()
    assert (len(scene.remote.runs), scene._faults_left) == (2, [])


def test_a_local_job_that_died_before_its_id_was_stored_is_not_run_again():
    scene = Scene("blocking", [("crash", "#1 starts"), ("local_job_dies", "crash")], seconds=100)
    assert (scene.run(), len(scene.remote.runs)) == ([{"outcome": "node_fail", "cost": 0}], 1)


def test_a_job_whose_start_was_heard_of_before_its_id_was_stored_is_not_run_again():
    scene = Scene("messaged", [("crash", "#1 queued")], away_seconds=10, seconds=40)
    accept = scene.remote.accept

    def as_another_handler_does(job, launcher, _):
        run = accept(job, launcher, 0)
        job.set_state("running")
        return run

    scene.remote.accept = as_another_handler_does
    assert outcomes(scene.run()) == ["completed"]


def test_a_galaxy_that_keeps_its_queue_in_memory_gets_a_job_that_a_crash_left_unlaunched(monkeypatch):
    scene = Scene("polling", [("crash", "handed over")], seconds=20)
    scene.galaxy.tracks_jobs_in_database = False
    assert outcomes(crashing_before_the_launch(monkeypatch, scene).run()) == ["handed_back", "completed"]


def test_and_one_that_reconcile_has_handed_back_while_its_handler_was_slow(monkeypatch):
    scene = Scene("polling", seconds=20)
    scene.galaxy.tracks_jobs_in_database = False
    send, run_round = LifeCycle.send, LifeCycle.run_round

    def stall_once_parked(self, watched):
        if scene.galaxy.rows[1].state == "waiting" and LifeCycle.send is not send:
            monkeypatch.setattr(LifeCycle, "send", send)
            scene.timeline.after(100, scene.timeline.start_thread, Process("reconcile"), scene._reconcile)
            time.sleep(200)
        return run_round(self, watched)

    monkeypatch.setattr(LifeCycle, "send", books_are_away)
    monkeypatch.setattr(LifeCycle, "run_round", stall_once_parked)
    assert outcomes(scene.run()) == ["handed_back", "completed"]


def believing_the_job(evidence):
    return evidence.logged_seconds or 1, UsageSource.METRICS


def charging_the_queue(evidence):
    return run_seconds(evidence._replace(started_at=evidence.sent_at))


def nothing(*_):
    return None


def long_queue():
    scene = Scene("polling", seconds=10)
    accept = scene.remote.accept
    scene.remote.accept = lambda job, launcher, _: accept(job, launcher, 500)
    return scene


def overdue():
    return Scene("blocking", seconds=500)


def forging():
    return Scene("polling", [("metrics_lowered", "starts")], seconds=40)


def unwatched():
    return Scene("showing", [("crash", "growth"), ("metrics_deleted", "FAULT crash")], seconds=70)


def half_launched():
    return Scene("polling", [("crash", "#1 queued")], seconds=150)


@pytest.mark.parametrize(
    ("make_scene", "owner", "name", "broken", "harm"),
    [
        (forging, backend, "run_seconds", believing_the_job, "difference"),
        (long_queue, backend, "run_seconds", charging_the_queue, "difference"),
        (unwatched, AttemptStore, "report_watched", nothing, "difference"),
        (overdue, base, "is_taken_from_runner", nothing, "lost job: job 1 was killed"),
        (overdue, BillingJobRunner, "_kill", nothing, "stray job"),
        (half_launched, BillingJobRunner, "_record_ids_of_found_jobs", nothing, "unheld run"),
        (half_launched, BillingJobRunner, "_record_ids_of_found_jobs", nothing, "duplicate job"),
    ],
)
def test_the_checks_notice_a_guard_that_is_taken_out(monkeypatch, make_scene, owner, name, broken, harm):
    make_scene().run()
    monkeypatch.setattr(owner, name, broken)
    scene = make_scene()
    scene.play()
    assert any(problem.startswith(harm) for problem in scene.problems), scene.problems
