"""The sandbox's Slurm, with ways to submit to it and to break it."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from galaxy_bursar.sandbox import slurm


class SlurmCluster(slurm.SlurmCluster):
    @property
    def has_accounting(self) -> bool:
        return self._accounting is not None

    def stop_controller(self, *, kill: bool = False) -> None:
        """Jobs keep running. With `kill` the controller gets no chance to save its state."""
        if kill:
            self._controller.kill()
        self._controller.stop()

    def start_controller(self, clear_state: bool = False) -> None:
        """With `clear_state` the controller forgets every job, as after the loss of its state directory."""
        self._launch_controller(clear_state)
        self._wait_for_nodes()

    def have_nodes_report(self) -> None:
        """Each node lists its jobs for the controller, which by itself asks about every half hour."""
        for daemon in self._slurmds.values():
            if process := daemon.process:
                process.send(signal.SIGHUP)

    @contextmanager
    def losing_launches(self, node_name: str) -> Iterator[None]:
        """Jobs that Slurm starts on the idle node meanwhile, within MessageTimeout, never reach it."""
        node = self._slurmds[node_name]
        assert node.process is not None
        node.process.send(signal.SIGSTOP)
        try:
            yield
        finally:
            self.stop_controller()
            node.kill()
            self._launch_node(node_name)
            self.start_controller()

    def stop_dbd(self) -> None:
        self._require_accounting().stop_dbd()

    def start_dbd(self) -> None:
        self._require_accounting().start_dbd()

    def submit(self, script: str, *options: str, user: str | None = None) -> str:
        """Submits a shell script and returns the job's id."""
        result = self.run("sbatch", "--parsable", *options, user=user, stdin=f"#!/bin/sh\n{script}\n")
        return result.stdout.strip().partition(";")[0]

    def job_state(self, job_id: str) -> str:
        """The controller's word for the job's state; empty if it does not know the job."""
        return self.run("squeue", "-h", "-t", "all", "-j", job_id, "-o", "%T", check=False).stdout.strip()

    def cancel_abandoned_jobs(self) -> None:
        """Those whose directories are gone."""
        jobs = [line.split(" ", 1) for line in self.run("squeue", "-h", "-o", "%i %Z").stdout.splitlines()]
        if job_ids := [job_id for job_id, directory in jobs if not os.path.exists(directory)]:
            self.run("scancel", *job_ids, check=False)

    def time_out(self, job_id: str) -> None:
        """Cuts a running job's limit to nothing. The controller checks limits every 30 s."""
        for change in ("TimeLimit=1", "TimeLimit-=1"):  # a plain 0 would mean no limit
            self.run("scontrol", "update", f"JobId={job_id}", change)
