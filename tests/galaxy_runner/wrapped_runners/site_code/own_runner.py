"""A runner such as a site might write, of which the billing runner knows nothing."""

import os
import signal
import subprocess

from galaxy.jobs.runners import AsynchronousJobRunner, AsynchronousJobState


class DetachedJobRunner(AsynchronousJobRunner):
    runner_name = "DetachedRunner"
    start_methods = ("_init_worker_threads", "_init_monitor_thread")

    def queue_job(self, job_wrapper):
        if not self.prepare_job(job_wrapper, include_metadata=True):
            return
        state = self._state_of(job_wrapper)
        script = self.get_job_file(job_wrapper, exit_code_path=state.exit_code_file)
        self.write_executable_script(state.job_file, script, job_io=job_wrapper.job_io)
        with open(state.output_file, "w") as output, open(state.error_file, "w") as errors:
            command = ["sh", "-c", '"$0"; touch "$0.over"', state.job_file]
            process = subprocess.Popen(
                command,
                cwd=job_wrapper.working_directory,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        job_wrapper.set_external_id(process.pid)
        job_wrapper.change_state("running")
        self.monitor_job(state)

    def check_watched_item(self, job_state):
        if not os.path.exists(f"{job_state.job_file}.over"):
            return job_state
        self.mark_as_finished(job_state)
        return None

    def stop_job(self, job_wrapper):
        over = f"{self._state_of(job_wrapper).job_file}.over"
        if not os.path.exists(over):
            os.killpg(int(job_wrapper.get_job().job_runner_external_id), signal.SIGKILL)
            open(over, "w").close()

    def recover(self, job, job_wrapper):
        job_wrapper.command_line = job.command_line
        self.monitor_job(self._state_of(job_wrapper))

    def _state_of(self, wrapper):
        return AsynchronousJobState(wrapper, wrapper.job_destination, files_dir=wrapper.working_directory)
