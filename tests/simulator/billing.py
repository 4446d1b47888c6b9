"""The real billing runner and its witnesses, on the models of Galaxy's runners."""

import time
from types import SimpleNamespace
from unittest.mock import patch

import psutil

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.runner import billing, paying, rewinding, unwanted_jobs
from galaxy_runner.runner.witnesses import local
from galaxy_runner.runner.witnesses.base import Witness
from tests.simulator.galaxy import LOCAL
from tests.simulator.galaxy_objects import Wrapper
from tests.simulator.runners import BlockingRunner, GalaxysRunner, MessagedRunner, PollingRunner


class Billing(billing.BillingJobRunner, GalaxysRunner):
    """Only its threads are the simulator's."""

    def in_thread(self, work, *arguments):
        self.world.timeline.start_thread(self.process, self._work, work, *arguments)

    def _work(self, work, *arguments):
        if not self.is_stopping:
            work(*arguments)

    def monitor_job(self, job_state):
        self._new_watches.append(job_state)

    def _init_worker_threads(self):
        self._new_watches = []

    def _init_monitor_thread(self):
        self._is_in_round = False
        self.in_thread(self._monitor)

    def _monitor(self):
        while not self.is_stopping:
            self.watched += self._new_watches
            self._new_watches, self._is_in_round = [], True
            self.world.witness.begin()
            self._run_round()
            self._is_in_round = False
            time.sleep(self.world.round_seconds)

    def _open(self, watch):
        self.sa_session.reach()
        self.world.witness.begin()
        super()._open(watch)

    def _look_at_jobs(self, news):
        self.world.witness.see_round(self._handler)
        super()._look_at_jobs(news)
        self.world.witness.see_watch(self._handler)

    def _wind_up(self):
        while self._is_in_round:
            time.sleep(0.1)
        super()._wind_up()


class _Finding(Witness):
    """Of a runner whose remote side keeps a run under Galaxy's id until the next begins, as Pulsar does."""

    def bursar_find(self, wrapper):
        return next((run.id for run in self._kept_runs(wrapper)), None)

    def bursar_is_wanted(self, wrapper):
        if is_wanted := super().bursar_is_wanted(wrapper):
            for run in self._kept_runs(wrapper):
                run.is_discarded = True
        return is_wanted

    def _kept_runs(self, wrapper):
        runs = self.world.remote.runs_by_job[wrapper.job_id]
        return [run for run in runs if type(run.launcher) is type(self) and not run.is_discarded]


class _Showing(_Finding):
    shows_running = bursar_notes_answers = True

    def _hear_running(self, wrapper, run):
        run.heard_running_at = time.time()
        self.bursar_sighting(wrapper).note_running()
        super()._hear_running(wrapper, run)


RUNNERS = {
    "polling": type("Polling", (_Finding, PollingRunner), {}),
    "showing": type("Showing", (_Showing, PollingRunner), {}),
    "messaged": type("Messaged", (_Finding, MessagedRunner), {"bursar_hears_early": True}),
    LOCAL: type("Blocking", (local.LocalWitness, BlockingRunner), {}),
}


def runner_patches(world):
    """What reads Galaxy's tools, forms and files."""

    def describe(wrapper, workflow_form, observe, external_id, kind):
        return wrapper.get_job().as_described(external_id, kind)

    def nothing(*_):
        return SimpleNamespace(start=nothing, stop=nothing)

    return [
        patch.object(billing, "witnessed_class", lambda kind: (kind, RUNNERS[kind])),
        patch.multiple(
            paying, describe=describe, Notifier=nothing, GroupWatcher=nothing, read_workflow_form=nothing
        ),
        patch.object(unwanted_jobs, "delete_jobs_without_outputs", nothing),
        patch.object(rewinding, "_discard_files", nothing),
        _host_patch(world),
    ]


def _host_patch(world):
    """The processes and files that the local runner's witness looks at."""
    remote = world.remote

    class HostProcess:
        def __init__(self, pid):
            self.pid, self._run = pid, remote.runs.get(str(pid))
            if not (self._run and self.is_running()):
                raise psutil.NoSuchProcess(pid)

        def cmdline(self):
            return [local._script_of(Wrapper(self._run.launcher.process, self._run.job))]

        def ppid(self):
            return id(self._run.launcher.process)

        def is_running(self):
            if not isinstance(self._run.launcher, BlockingRunner):
                return self._run.is_running  # Its own runner learns nothing from a look at the host.
            if self._run.is_running:
                self._run.heard_running_at = time.time()
            else:
                self._run.heard_end_at = min(self._run.heard_end_at, time.time())
            return self._run.is_running

        def status(self):
            return psutil.STATUS_RUNNING

    def exists(path):
        run = remote.run_in_directory_of(world.galaxy.rows[int(path.split("/")[3])])
        return bool(run and (path.endswith(".sh") or run.outcome in (Outcome.COMPLETED, Outcome.FAILED)))

    def was_started(wrapper):
        run = remote.run_in_directory_of(wrapper.get_job())
        return bool(run and isinstance(run.launcher, BlockingRunner))

    def thread(target, args, daemon):
        return SimpleNamespace(start=lambda: world.timeline.process.in_galaxys_thread(target, *args))

    return patch.multiple(
        local,
        psutil=SimpleNamespace(
            Process=HostProcess,
            process_iter=lambda: [HostProcess(int(run.id)) for run in remote.runs.values() if run.is_running],
            wait_procs=lambda *_, timeout: None,
            Error=psutil.Error,
            STATUS_ZOMBIE=psutil.STATUS_ZOMBIE,
        ),
        os=SimpleNamespace(
            path=SimpleNamespace(exists=exists),
            getpid=lambda: id(world.timeline.process),
            getpgid=lambda pid: pid,
            killpg=lambda pid, _: remote.end(remote.runs[str(pid)], Outcome.CANCELLED),
        ),
        threading=SimpleNamespace(Thread=thread),
        _was_started=was_started,
    )
