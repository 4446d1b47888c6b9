"""The witness for Galaxy's local runner. It also takes up a job that has outlived its handler."""

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from galaxy import model
from galaxy.job_execution.output_collect import default_exit_code_file
from galaxy.jobs import MinimalJobWrapper
from galaxy.jobs.runners import AsynchronousJobState, JobState

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.runner.witnesses.base import Witness
from galaxy_runner.wrapped.sightings import Sighting

_LOOK_SECONDS = 1
_GRACE_SECONDS = 1
# The id of a job that was over before its own was stored. It is above any that Linux gives out.
_NO_PROCESS = str(2**22)
_STREAMS = ("tmp*_stdout", "tmp*_stderr")


class LocalWitness(Witness):
    """Left alone, the runner would fail such a job after a crash, and leave its processes running."""

    def bursar_find(self, wrapper: MinimalJobWrapper) -> str | None:
        if not os.path.exists(_script_of(wrapper)):
            return None
        leaders = (each for each in psutil.process_iter() if _runs_script(each, _script_of(wrapper)))
        if leader := next(leaders, None):
            return str(leader.pid)
        # One that has died must fail. Without an id it would run again, on top of what it has written.
        return _NO_PROCESS if _was_started(wrapper) else None

    def bursar_look(self, wrapper: MinimalJobWrapper) -> None:
        sighting = self.bursar_sighting(wrapper)
        if sighting.recovered_at and _process_of(wrapper):
            sighting.note_running()

    def bursar_kill(self, wrapper: MinimalJobWrapper) -> None:
        """The runner kills only its own children."""
        process = _process_of(wrapper)
        if process is None or process.ppid() == os.getpid():
            super().bursar_kill(wrapper)
            return
        with suppress(ProcessLookupError, psutil.Error):
            os.killpg(process.pid, signal.SIGTERM)
            psutil.wait_procs([process], timeout=_GRACE_SECONDS)
            os.killpg(process.pid, signal.SIGKILL)

    def recover(self, job: model.Job, job_wrapper: MinimalJobWrapper) -> None:
        state = AsynchronousJobState(
            job_wrapper, job_wrapper.job_destination, job_id=job.job_runner_external_id
        )
        state.stop_job = False
        job_wrapper.command_line = job.command_line
        if process := _process_of(job_wrapper):
            sighting = self.bursar_bound_sighting(state)
            sighting.note_running()
            job_wrapper.change_state(model.Job.states.RUNNING if job.state == "queued" else job.state)
            threading.Thread(target=self.bursar_await, args=(process, state, sighting), daemon=True).start()
        else:
            self.bursar_mark_as_over(state)

    def bursar_await(self, process: psutil.Process, state: JobState, sighting: Sighting) -> None:
        with suppress(psutil.Error):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                sighting.note_running()
                time.sleep(_LOOK_SECONDS)
        self.bursar_mark_as_over(state)

    def bursar_mark_as_over(self, state: JobState) -> None:
        self.bursar_bound_sighting(state).note_end()
        self.work_queue.put((self.bursar_finish_orphan, state))

    def bursar_finish_orphan(self, state: JobState) -> None:
        wrapper = state.job_wrapper
        if not self.bursar_may_end(wrapper, job_state=state):
            return
        job = wrapper.get_job()
        if job.state == model.Job.states.STOPPED or os.path.exists(state.exit_code_file):
            self._handle_metadata_if_needed(wrapper)
            self._finish_or_resubmit_job(state, *(self.bursar_stream(wrapper, each) for each in _STREAMS))
        elif job.state in (model.Job.states.QUEUED, model.Job.states.RUNNING):
            self.bursar_sighting(wrapper).note_end(Outcome.NODE_FAIL)
            super().recover(job, wrapper)

    def bursar_stream(self, wrapper: MinimalJobWrapper, pattern: str) -> Any:
        for path in Path(wrapper.working_directory).glob(pattern):
            with path.open("rb") as stream:
                return self._job_io_for_db(stream)
        return ""

    def _fail_job_local(self, job_wrapper: MinimalJobWrapper, message: str) -> None:
        """The runner fails a job so only for a fault of its own, such as Galaxy's shutdown."""
        self.bursar_sighting(job_wrapper).note_end(Outcome.NODE_FAIL)
        super()._fail_job_local(job_wrapper, message)


def _script_of(wrapper: MinimalJobWrapper) -> str:
    return str(JobState.default_job_file(wrapper.working_directory, wrapper.get_id_tag()))


def _was_started(wrapper: MinimalJobWrapper) -> bool:
    """The runner has files for its streams from just before its start until its end."""
    directory = wrapper.working_directory
    has_streams = any(Path(directory).glob(_STREAMS[0]))
    return has_streams or os.path.exists(default_exit_code_file(directory, wrapper.get_id_tag()))


def _process_of(wrapper: MinimalJobWrapper) -> psutil.Process | None:
    """By its command too, since its number may have been reused."""
    with suppress(psutil.Error, ValueError):
        process = psutil.Process(int(wrapper.get_job().job_runner_external_id or ""))
        if _runs_script(process, _script_of(wrapper)):
            return process
    return None


def _runs_script(process: psutil.Process, script: str) -> bool:
    try:
        return script in process.cmdline() and os.getpgid(process.pid) == process.pid
    except (psutil.Error, ProcessLookupError):
        return False
