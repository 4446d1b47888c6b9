"""Runs the rounds: a segment for each replica, the exchange, then the checkpoint."""

import secrets
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from cluster_state.commands import NoAnswer
from cluster_state.files import flush_to_disk
from replica_exchange import exchange
from replica_exchange.checkpoint import Checkpoint, Round, Sample
from replica_exchange.engines import Engine, Segment
from replica_exchange.errors import RunFailed, SegmentFailed
from replica_exchange.pilots.allocation import Allocation, AllocationSource
from replica_exchange.pilots.batch import ERROR_FILE, OUTPUT_FILE, Batch, Task
from replica_exchange.pilots.placement import HangLimit, Lane, plan_lanes
from replica_exchange.pilots.workspace import INPUTS, SEGMENTS, Workspace
from replica_exchange.settings import Launch, RunSettings

_LOOK_AT_PILOTS_SECONDS = 0.5
_MOST_FRUITLESS_ROUNDS = 3


class _CoreGroup(NamedTuple):
    """Cores that one replica can use together: a whole allocation with MPI, else one node of it."""

    allocation: Allocation
    node: str
    cores: int


def uses_mpi(engine: Engine, launch: Launch) -> bool:
    return engine.can_use_mpi and launch.launch == "mpi"


class Manager:
    """The runner of rounds. Every try has a new directory, so what was left running harms nothing."""

    def __init__(
        self,
        settings: RunSettings,
        engine: Engine,
        checkpoint: Checkpoint,
        home: Path,
        source: AllocationSource,
        tell: Callable[[str], None],
    ) -> None:
        self._settings = settings
        self._engine = engine
        self._checkpoint = checkpoint
        self._history = checkpoint.history
        self._home = home
        self._source = source
        self._tell = tell
        # The segments of which each site has a copy.
        self._staged: dict[Workspace, set[str]] = defaultdict(set)
        # For how many rounds running every replica has failed there, and then succeeded elsewhere.
        self._fruitless_rounds: Counter[Allocation] = Counter()
        self._hang_limit = HangLimit(source.has_ended)
        # The rest is of the round under way.
        self._suspects: set[Allocation] = set()
        self._samples: dict[int, Sample] = {}
        self._failures: Counter[int] = Counter()
        # By a task's directory.
        self._replica_in: dict[str, int] = {}

    @property
    def _round_number(self) -> int:
        return len(self._history.rounds) + 1

    def run_round(self) -> None:
        history = self._history
        self._samples, self._failures, self._suspects = {}, Counter(), set()
        shutil.rmtree(self._round_directory, ignore_errors=True)
        replicas = self._choose_replicas()
        while waiting := [replica for replica in replicas if replica not in self._samples]:
            self._run_segments(waiting)
        flush_to_disk(self._round_directory)
        self._give_up_broken_pilots()

        samples = [self._samples[replica] for replica in replicas]
        known = history.latest | self._samples
        trials = exchange.try_swaps(
            history.ladder_kelvin,
            {history.rungs[replica]: sample.potential_kj_per_mol for replica, sample in known.items()},
            {sample.rung for sample in samples},
            self._round_number,
            history.heading.seed,
        )
        superseded = [history.latest[replica] for replica in replicas if replica in history.latest]
        self._checkpoint.add(Round(samples=samples, trials=trials))
        for sample in superseded:
            for path in self._state_of(sample.directory):
                (self._home / path).unlink(missing_ok=True)

    @property
    def _round_directory(self) -> Path:
        return self._home / SEGMENTS / f"{self._round_number:06}"

    def _choose_replicas(self) -> list[int]:
        history, count = self._history, self._settings.replicas
        if self._settings.adaptive_sampling:
            count = len(self._plan(count)[1])
        rungs = exchange.rungs_to_sample(history.samples_by_rung, count)
        return [replica for replica, rung in enumerate(history.rungs) if rung in rungs]

    def _plan(self, tasks: int) -> tuple[list[_CoreGroup], list[Lane]]:
        pools = []
        allocations = self._source.wait_for_allocations()
        for allocation in [each for each in allocations if each not in self._suspects] or allocations:
            if uses_mpi(self._engine, allocation.launch) or len(allocation.nodes) == 1:
                pools.append(_CoreGroup(allocation, "", allocation.cores))
            else:
                pools += [_CoreGroup(allocation, node.name, node.cores) for node in allocation.nodes]
        return pools, plan_lanes([pool.cores for pool in pools], tasks, self._settings.fixed_replica_cores)

    def _run_segments(self, replicas: Sequence[int]) -> None:
        pools, lanes = self._plan(len(replicas))
        self._replica_in = {}
        lanes_of: dict[Allocation, list[list[Task]]] = defaultdict(list)
        for number, lane in enumerate(lanes):
            pool = pools[lane.pool]
            tasks = {
                replica: self._task(replica, pool, lane.cores) for replica in replicas[number :: len(lanes)]
            }
            lanes_of[pool.allocation].append(list(tasks.values()))
            self._replica_in |= {task.directory: replica for replica, task in tasks.items()}
        batches = [Batch(where, own, self._obsolete(where.workspace)) for where, own in lanes_of.items()]
        for batch in batches:
            needed = {str(Path(path).parent) for task in batch.tasks for path in task.needs if path != INPUTS}
            self._staged[batch.allocation.workspace] |= needed | {task.directory for task in batch.tasks}

        threads = ThreadPoolExecutor(len(batches))
        try:
            for batch, statuses in self._as_they_end(batches, threads):
                self._take_results(batch, statuses)
        finally:
            for batch in batches:
                batch.stop()
            # Pilots are not kept waiting for a transfer.
            threads.shutdown(wait=False)

    def _as_they_end(
        self, batches: Sequence[Batch], threads: ThreadPoolExecutor
    ) -> Iterator[tuple[Batch, dict[str, int | None]]]:
        running = {threads.submit(batch.run): batch for batch in batches}
        while running:
            done = wait(running, _LOOK_AT_PILOTS_SECONDS, FIRST_COMPLETED).done
            for batch in running.values():
                for task, seconds in batch.successes():
                    self._hang_limit.note_success(batch.allocation, task.cores, seconds)
            for future in done:
                batch = running.pop(future)
                try:
                    statuses, trouble = future.result(), None
                except NoAnswer as silence:
                    statuses, trouble = {}, str(silence)
                self._source.note_contact(batch.allocation, trouble)
                yield batch, statuses
            for batch in running.values():
                # On a node that has died, a step neither ends nor fails.
                if self._source.has_ended(batch.allocation):
                    batch.stop()
                batch.stop_if_hung(self._limit_seconds)

    def _limit_seconds(self, task: Task) -> float | None:
        failures = self._failures[self._replica_in[task.directory]]
        return self._settings.replica_timeout_seconds or self._hang_limit.limit_seconds(task.cores, failures)

    def _task(self, replica: int, pool: _CoreGroup, cores: int) -> Task:
        history, allocation = self._history, pool.allocation
        previous = history.latest.get(replica)
        kelvin = history.ladder_kelvin[history.rungs[replica]]
        segment = Segment(
            directory=self._round_directory / f"{replica}-{secrets.token_hex(3)}",
            inputs=self._home / INPUTS,
            previous=self._home / previous.directory if previous else None,
            kelvin=kelvin,
            velocity_scale=exchange.velocity_scale(history.ladder_kelvin[previous.rung], kelvin)
            if previous
            else 1,
            seed=exchange.segment_seed(
                history.heading.seed, self._round_number, replica, self._failures[replica]
            ),
        )
        segment.directory.mkdir(parents=True)
        self._engine.prepare(segment)
        processes = cores if allocation.slurm_job_id and uses_mpi(self._engine, allocation.launch) else 1
        is_remote = bool(allocation.workspace.login)
        executable = allocation.launch.executable or self._engine.default_executable(is_remote)
        return Task(
            directory=str(segment.directory.relative_to(self._home)),
            needs=[INPUTS, *(self._state_of(previous.directory) if previous else ())],
            command=[executable, *self._engine.arguments(segment, cores // processes)],
            processes=processes,
            threads=cores // processes,
            node=pool.node,
        )

    def _state_of(self, directory: str) -> list[str]:
        return [f"{directory}/{name}" for name in self._engine.state_files]

    def _obsolete(self, workspace: Workspace) -> set[str]:
        in_use = (*self._history.latest.values(), *self._samples.values())
        obsolete = self._staged[workspace] - {sample.directory for sample in in_use}
        self._staged[workspace] -= obsolete
        return obsolete

    def _take_results(self, batch: Batch, statuses: dict[str, int | None]) -> None:
        failures = {}
        for directory, status in statuses.items():
            replica = self._replica_in[directory]
            try:
                self._samples[replica] = self._sample(replica, directory, status)
            except SegmentFailed as error:
                failures[directory] = error
        if len(failures) < len(statuses):
            self._suspects.discard(batch.allocation)
            self._fruitless_rounds[batch.allocation] = 0
        # Neither a pilot's end nor Slurm's silence is the fault of a replica.
        if not failures or not self._source.is_sound(batch.allocation):
            return
        if any(map(batch.came_too_late, failures)):
            self._source.give_up(batch.allocation, "its time is up")
            return
        if len(failures) == len(statuses):
            self._suspects.add(batch.allocation)
        for directory, failure in failures.items():
            self._count_failure(self._replica_in[directory], batch.allocation, directory, failure)

    def _give_up_broken_pilots(self) -> None:
        self._fruitless_rounds.update(self._suspects)
        for allocation in self._suspects:
            if self._fruitless_rounds[allocation] >= _MOST_FRUITLESS_ROUNDS:
                self._source.give_up(allocation, "replicas that run elsewhere keep failing there")

    def _sample(self, replica: int, directory: str, status: int | None) -> Sample:
        path = self._home / directory
        if status is None:
            raise SegmentFailed("it was stopped as hung; if it is only slow, raise replica_timeout")
        if status:
            raise SegmentFailed(f"exit status {status}: {_last_words(path)}")
        energy = self._engine.potential_kj_per_mol(path)
        try:
            for state_file in self._state_of(directory):
                flush_to_disk(self._home / state_file)
        except FileNotFoundError as missing:
            raise SegmentFailed(f"it left no {Path(missing.filename).name} to continue from") from None
        return Sample(replica, self._history.rungs[replica], energy, directory)

    def _count_failure(self, replica: int, where: Allocation, directory: str, failure: SegmentFailed) -> None:
        self._failures[replica] += 1
        what = f"Replica {replica} failed in round {self._round_number}, on {where.name} ({failure})."
        if self._failures[replica] > self._settings.retries:
            raise RunFailed(f"{what} It has no retry left. Its files are in {self._home / directory}.")
        self._tell(f"{what} It is tried again.")


def _last_words(directory: Path) -> str:
    lines = [
        line.strip()
        for name in (OUTPUT_FILE, ERROR_FILE)
        if (directory / name).exists()
        for line in (directory / name).read_text("utf-8", errors="replace").splitlines()
        if line.strip()
    ]
    # `srun` has the very last word, and says only that the task failed.
    lines = [line for line in lines if not line.startswith('Try "srun --help"')]
    own = [line for line in lines if not line.startswith(("srun:", "slurmstepd"))]
    fatal = [line for line in own if line.startswith("FATAL ERROR")]
    return (fatal or own or lines or ["it printed nothing"])[-1][:300]
