"""Models of Galaxy's runners: what all have in common, and three ways of learning how a job is doing."""

import time
from collections import deque
from types import SimpleNamespace

from galaxy.jobs.runners import AsynchronousJobRunner, JobState

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.wrapped.sightings import CATCH_UP_SECONDS
from tests.simulator.faults import RISK_AFTER_A_SUBMISSION, RISK_BEFORE_A_WRITE
from tests.simulator.galaxy_objects import Wrapper

_LOOK_SECONDS = 1
_LOCAL_WORKERS = 4


class GalaxysRunner(AsynchronousJobRunner):
    """Galaxy's base class. Each piece of work has a thread of its own."""

    def __init__(self, app, nworkers, runner_param_specs=None, **params):
        self.app, self.sa_session = app, app.model.context
        self.process, self.world = app.process, app.process.world
        self.runner_params = SimpleNamespace(**params)
        self.work_queue = SimpleNamespace(put=lambda work: self.in_thread(*work))
        self.watched = []
        self.is_stopping = False

    def in_thread(self, work, *arguments):
        self.process.in_galaxys_thread(work, *arguments)

    def _init_worker_threads(self):
        pass

    def put(self, job_wrapper):
        job_wrapper.get_job().enqueue()
        self.mark_as_queued(job_wrapper)
        return True

    def shutdown(self):
        self.is_stopping = True

    def fail_job(self, job_state):
        self._handle_runner_state("failure", job_state)
        if not job_state.runner_state_handled:
            job_state.job_wrapper.fail(job_state.fail_message)

    def _handle_runner_state(self, runner_state, job_state):
        self.sa_session.reach(RISK_BEFORE_A_WRITE)
        job = job_state.job_wrapper.get_job()
        if not job.is_over and self.world.faults.strikes("job_resubmitted", job.id):
            job_state.runner_state_handled = True
            self.world.galaxy.resubmit(job)


class _Wrapped(GalaxysRunner):
    # Whether its witness says each time that a job was found running.
    shows_running = False

    def start(self):
        self._init_worker_threads()

    def stop_job(self, job_wrapper):
        if run := self._run_of(job_wrapper):
            self._hear_end(run)
            self.world.remote.end(run, Outcome.CANCELLED)

    def finish_job(self, job_state):
        """Once its results are fetched."""
        self._stage()
        self._finish_or_resubmit_job(job_state)

    def _finish_or_resubmit_job(self, job_state, stdout="", stderr=""):
        """A job that left no exit code counts as a success, as in Galaxy."""
        job, run = job_state.job_wrapper.get_job(), self._run_of(job_state.job_wrapper)
        if run.outcome is Outcome.FAILED:
            self._handle_runner_state("failure", job_state)
        if not job_state.runner_state_handled:
            self.sa_session.reach(RISK_BEFORE_A_WRITE)
            if not job.is_over:
                self.world.galaxy.finish(job, run)

    def _launch(self, wrapper, longest_wait_seconds):
        if wrapper.get_state() != "queued":
            return None
        self._stage()
        run = self.world.remote.accept(wrapper.get_job(), self, longest_wait_seconds)
        self.world.faults.step(RISK_AFTER_A_SUBMISSION)
        wrapper.set_external_id(run.id)
        return run

    def _stage(self):
        time.sleep(self.world.chance.choice((0.1, 0.1, 20)) * self.world.chance.random())

    def _run_of(self, wrapper):
        return self.world.remote.runs.get(wrapper.get_job().job_runner_external_id)

    def _hear_running(self, wrapper, run):
        if wrapper.get_job().state == "queued":
            wrapper.change_state("running")

    def _hear_end(self, run):
        now = self.world.timeline.now
        if run.is_news_to(self.process):
            run.heard_end_at, run.heard_by = now, self.process
            run.note_unheard(self.process, now)


class _Queueing(_Wrapped):
    """Its jobs wait in a queue elsewhere."""

    def queue_job(self, job_wrapper):
        if run := self._launch(job_wrapper, self.world.chance.choice((0.1, 5, 60))):
            self._follow(job_wrapper, run)

    def recover(self, job, job_wrapper):
        if not self.shows_running:
            self.world.faults.disturb_for(CATCH_UP_SECONDS)
        self._follow(job_wrapper, self._run_of(job_wrapper))

    def _take_end(self, wrapper, run):
        """Of a job that was killed, it may make a success or a failure, or never hear."""
        self._hear_end(run)
        state = JobState(wrapper, wrapper.job_destination)
        state.fail_message = "It was ended from outside."
        ways = [self.mark_as_finished]
        if run.outcome is Outcome.TIMEOUT:
            state.runner_state, ways = state.runner_states.WALLTIME_REACHED, [self.mark_as_failed]
        elif run.outcome is Outcome.CANCELLED and self._run_of(wrapper) is run:
            ways += [self.mark_as_failed, lambda _: None]
        if self._run_of(wrapper) is run:
            way = self.world.chance.choice(ways)
            way(state)
            run.is_end_stored |= way == self.mark_as_finished


class PollingRunner(_Queueing):
    def start(self):
        super().start()
        self.in_thread(self._monitor)

    def _follow(self, wrapper, run):
        self.watched.append((wrapper, run))

    def _monitor(self):
        while not self.is_stopping:
            time.sleep(_LOOK_SECONDS)
            for wrapper, run in list(self.watched) if self.world.remote.service.is_up else ():
                if run.outcome:
                    self.watched.remove((wrapper, run))
                    self._take_end(wrapper, run)
                elif run.is_running:
                    self._hear_running(wrapper, run)


class MessagedRunner(_Queueing):
    """It is told of each start and end in turn. Messages wait while it is away."""

    def start(self):
        super().start()
        self._inbox = deque()
        self.in_thread(self._consume)

    def _follow(self, wrapper, run):
        run.listener = self._post
        self._inbox.extend([(run, False)] * run.has_run + [(run, True)] * bool(run.outcome))

    def _post(self, run):
        self._inbox.append((run, bool(run.outcome)))

    def _consume(self):
        world = self.world
        while not self.is_stopping:
            time.sleep(_LOOK_SECONDS)
            while self._inbox and world.remote.service.is_up:
                run, is_end = self._inbox.popleft()
                if world.faults.strikes("message_late", run.job.id):
                    time.sleep(world.faults.disturb_for(world.chance.uniform(1, 40)))
                wrapper = Wrapper(self.process, run.job)
                if is_end:
                    self._take_end(wrapper, run)
                elif self._run_of(wrapper) is run:
                    self._hear_running(wrapper, run)


class BlockingRunner(_Wrapped):
    """As Galaxy's local runner: a worker starts a process and waits for it."""

    def start(self):
        super().start()
        self._waiting, self._idle_workers, self.children = deque(), _LOCAL_WORKERS, []

    def mark_as_queued(self, job_wrapper):
        self._waiting.append(job_wrapper)
        if self._idle_workers:
            self._idle_workers -= 1
            self.in_thread(self._work)

    def _work(self):
        while self._waiting and not self.is_stopping:
            self.queue_job(self._waiting.popleft())
        self._idle_workers += 1

    def queue_job(self, job_wrapper):
        if not (run := self._launch(job_wrapper, longest_wait_seconds=0)):
            return
        self.children.append(run)
        self._hear_running(job_wrapper, run)
        while not run.outcome:
            time.sleep(_LOOK_SECONDS / 2)
        self._hear_end(run)
        run.is_end_stored = True
        if run.outcome is Outcome.NODE_FAIL:
            self._fail_job_local(job_wrapper, "job terminated by Galaxy shutdown")
        else:
            self._finish_or_resubmit_job(JobState(job_wrapper, job_wrapper.job_destination))

    def recover(self, job, job_wrapper):
        job_wrapper.change_state("error", "This job was killed when Galaxy was restarted.")

    def shutdown(self):
        super().shutdown()
        for run in self.children:
            self.world.remote.end(run, Outcome.NODE_FAIL)
        time.sleep(_LOOK_SECONDS)

    def _run_of(self, wrapper):
        """Its results are in its directory, whatever id Galaxy has."""
        return self.world.remote.run_in_directory_of(wrapper.get_job())

    def _fail_job_local(self, job_wrapper, message):
        state = JobState(job_wrapper, job_wrapper.job_destination)
        state.fail_message = message
        self.fail_job(state)

    def _handle_metadata_if_needed(self, job_wrapper):
        pass
