"""The files through which the campaign, the handlers, the jobs and sbatch.sh tell each other things."""

import os
from dataclasses import dataclass
from pathlib import Path

from galaxy_bursar.sandbox import host
from tests.faults.plan import NODE_LOST, RUNNING_FAULTS, SUBMISSION_FAULTS


@dataclass(frozen=True)
class Stage:
    directory: Path

    @property
    def config_path(self):
        return self.directory / "bursar.yml"

    @property
    def doomed(self):
        """Has a file, named by its pid, for each handler that is to be killed where it stands."""
        return self.directory / "doomed"

    def open_gate(self, name):
        self._gate(name).touch()

    def file(self, job, name):
        return self.directory / "jobs" / str(job.number) / name

    def read(self, job, name):
        path = self.file(job, name)
        return path.read_text() if path.exists() else ""

    def write(self, job, name, text):
        """In one step, whenever the writer is killed."""
        draft = self.file(job, f"{name}.draft")
        draft.write_text(text)
        draft.replace(self.file(job, name))

    def starts(self, job):
        """For each start of its own script: Slurm's id, or else the process's, and the restart count."""
        return [tuple(line.split()) for line in self.read(job, "starts").splitlines()]

    def logged_times(self, job):
        """Of a wrapped runner's job: the moments at which it noted that it was running."""
        return [float(line) for line in self.read(job, "times").split()]

    def set_up(self, jobs):
        """Returns the environment in which handlers meet the faulty sbatch."""
        self.doomed.mkdir()
        for job in jobs:
            script = self.file(job, "job.sh")
            script.parent.mkdir(parents=True)
            starts = self.file(job, "starts")
            # Not by Slurm's restart count, which also counts a launch that was lost.
            first_start_waits = f"[ $(wc -l < {starts}) -gt 1 ] || sleep 3000 || exit"
            steps = [
                first_start_waits if job.fault in (*RUNNING_FAULTS, NODE_LOST) else "",
                f"until [ -e {self._gate(job.runs_until)} ]; do sleep 1; done" if job.runs_until else "",
                f"sleep {job.seconds}",
            ]
            lines = [
                "#!/bin/bash",
                f"echo ${{SLURM_JOB_ID:-$$}} ${{SLURM_RESTART_COUNT:-0}} >> {starts}",
                *(self._logging_steps(job) if job.runner else steps),
                f"exit {job.exit_code}\n",
            ]
            host.write_file(script, "\n".join(lines), 0o755)
            if job.fault in SUBMISSION_FAULTS:
                self.write(job, "submission_fault", job.fault)
        programs = host.make_directory(self.directory / "bin")
        (programs / "sbatch").symlink_to(Path(__file__).absolute().with_name("sbatch.sh"))
        return {
            "PATH": os.pathsep.join([str(programs), *os.get_exec_path()]),
            "FAULTS_STAGE": str(self.directory),
            "FAULTS_REAL_SBATCH": host.find_program("sbatch", "slurm-client"),
        }

    def _gate(self, name):
        return self.directory / f"{name}.gate"

    def _logging_steps(self, job):
        """All along, since a job that is killed cannot log its end."""
        seconds = 3000 if job.fault in RUNNING_FAULTS else round(job.seconds)
        log = f"date +%s.%N >> {self.file(job, 'times')}"
        return [
            f"while {log} && ((SECONDS < {seconds})); do sleep 1; done",
            f"touch {self.file(job, 'finished')}",
        ]
