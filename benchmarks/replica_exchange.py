"""Rounds of replica exchange in a pilot of a real Slurm, against bare `srun` and against batch jobs.

The tasks are a stand-in for NAMD that takes a millisecond, so all of a round's time is overhead.
"""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks.figures import Figure, median_seconds, ratio_at_most
from galaxy_bursar.sandbox.host import scratch_directory
from galaxy_bursar.sandbox.processes import wait_until
from galaxy_runner.attempts.site import Site
from replica_exchange.ini import read_run_config
from replica_exchange.manager import Manager
from replica_exchange.paying import PaidRun
from replica_exchange.run import open_run
from tests.galaxy_runner.attempts.harness import fund, set_up_books
from tests.replica_exchange.harness import NAMD, NPT_CONF, namd_run
from tests.services.slurm import SlurmCluster

CORES = 16
FEW_REPLICAS = 16
MANY_REPLICAS = 256
ROUNDS = 9
ROUNDS_OF_MANY = 3

_USER = "member@example.org"
_TASK = shlex.join([str(NAMD), "NPT.conf"])


class Baseline:
    """The same tasks in directories that are ready, with no exchange, checkpoint or books."""

    def __init__(self, directory: Path, slurm: SlurmCluster) -> None:
        self._slurm = slurm
        self._directories = [directory / str(replica) for replica in range(FEW_REPLICAS)]
        for each in self._directories:
            each.mkdir(parents=True)
            (each / "NPT.conf").write_text(f"outputName end\nseed 1\n{NPT_CONF}")
            (each / "water.psf").write_text("PSF\n")

    def as_steps(self, job_id: str) -> None:
        step = f"srun --jobid={job_id} --exact --mem=0 --nodes=1 --ntasks=1 {_TASK}"
        self._run([f"(cd {each} && exec {step} >output.txt 2>error.txt) &" for each in self._directories])

    def as_batch_jobs(self) -> None:
        """On an idle cluster that schedules at once: the best that they can do."""
        job = f"sbatch --job-name=baseline --mem=100 --time=1 --output=output.txt {_TASK}"
        self._run([f"(cd {each} && exec {job}) &" for each in self._directories])
        queue = ("squeue", "--noheader", "--name=baseline", "--states=pending,running")
        wait_until(lambda: not self._slurm.run(*queue).stdout, "the batch jobs", 120, 0.05)

    def check(self) -> None:
        for each in self._directories:
            assert "POTENTIAL" in (each / "output.txt").read_text()
            (each / "output.txt").unlink()

    def _run(self, lines: list[str]) -> None:
        script = "\n".join([*lines, "wait"])
        subprocess.run(
            ["bash", "-c", script], check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )


def _start(stack: ExitStack, directory: Path, config: Path, replicas: int) -> tuple[Manager, str]:
    """A manager whose pilot is running, and that pilot's Slurm job."""
    site = {"allocation": "alpha", "number_nodes": CORES, "walltime": "30m", "memory_per_cpu": "100M"}
    path = namd_run(directory, replicas=replicas, sites={"cluster": site}, retries=0)
    run = stack.enter_context(open_run(read_run_config(path), directory))
    paid = PaidRun(run, config)
    paid.quote(_USER)
    run.prepare(print)
    fleet = stack.enter_context(paid.pilots(lambda news: None))
    (allocation,) = fleet.wait_for_allocations()
    assert allocation.slurm_job_id
    return run.manager(fleet, print), allocation.slurm_job_id


def figures() -> Iterator[Figure]:
    directory = scratch_directory("remd")
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, directory)
        slurm = stack.enter_context(SlurmCluster(directory / "slurm"))
        os.environ.update(slurm.environment)
        config = set_up_books(directory, dispatch={"poll_seconds": 5})
        fund(Site(config).books, "alpha", 1000, [_USER])
        baseline = Baseline(directory / "baseline", slurm)
        few, job_id = _start(stack, directory / "few", config, FEW_REPLICAS)

        seconds = median_seconds(
            {
                "manager": lambda _: few.run_round(),
                "srun": lambda _: baseline.as_steps(job_id),
                "check srun": lambda _: baseline.check(),
                "sbatch": lambda _: baseline.as_batch_jobs(),
                "check sbatch": lambda _: baseline.check(),
            },
            ROUNDS,
            warm_up=1,
        )
        yield ratio_at_most(
            "a round of 16 replicas against bare srun", seconds["manager"], seconds["srun"], 2
        )
        # It has no target: what a pilot saves is the wait in a queue, and this cluster has none.
        ratio, milliseconds = seconds["manager"] / seconds["sbatch"], seconds["sbatch"] * 1000
        print(
            f"     the same against a batch job for each: {ratio:.2f} x  {milliseconds:,.2f} ms for the jobs"
        )

        many, _ = _start(stack, directory / "many", config, MANY_REPLICAS)
        repeats = 4
        seconds = median_seconds(
            {"many": lambda _: many.run_round(), "few": lambda _: [few.run_round() for _ in range(repeats)]},
            ROUNDS_OF_MANY,
            warm_up=1,
        )
        yield ratio_at_most(
            "overhead per replica at 256 against 16",
            seconds["many"] / MANY_REPLICAS,
            seconds["few"] / repeats / FEW_REPLICAS,
            1.5,
        )
