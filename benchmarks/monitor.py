"""One monitor round over 10,000 jobs that are queued in a real Slurm, against asking for each in turn."""

import os
import re
import shutil
import statistics
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from sqlalchemy import Engine, event

from accounting.bank import Actor
from accounting.ledger import AccountRef
from accounting.people import GalaxyAccount
from benchmarks.figures import Figure
from galaxy_bursar.sandbox.host import scratch_directory
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.backend import Step
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.opening import Job
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import State
from galaxy_runner.policy import Request
from galaxy_runner.slurm.backend import SlurmBackend, slurm_job_name
from tests.services.galaxy import write_bursar_config
from tests.services.postgres import PostgresServer
from tests.services.slurm import SlurmCluster

JOBS = 10_000
FEW_JOBS = 10
# The jobs are asked for one by one in so many parts, with a round after each, so both meet the same noise.
PARTS = 10

_SPEC = "--time=1:00:00 --mem=100"
_USER = GalaxyAccount(1, 0, "member@example.org", 0, is_verified=True)
# The controller counts a request for its counts too.
_REQUEST_COUNT = re.compile(r"^\s*REQUEST_(?!STATS_INFO)\w+\s*\(\s*\d+\) count:(\d+)", re.MULTILINE)


class Handler:
    """A dispatcher on new books, for a portal that still wants every job."""

    def __init__(self, directory: Path, database_url: str) -> None:
        self._directory = directory
        self._site = site = Site(write_bursar_config(directory / "bursar.yml", {"database": database_url}))
        site.books.database.upgrade()
        member = site.books.people.identify(_USER)
        site.books.admin.projects.add("alpha", Actor.administrator("benchmark"), members=[member.id])
        site.books.admin.treasury.deposit(AccountRef("alpha"), 10**12, Actor.administrator("benchmark"))
        self._life_cycle = LifeCycle(site, "handler", self, SlurmBackend())
        self.attempts: list[Attempt] = []

    def unwanted(self, attempts: Collection[Attempt]) -> set[str]:
        return set()

    def queue(self, count: int, slurm: SlurmCluster) -> None:
        """One attempt is opened as usual. The rest are copies, since a round does not look at their holds."""
        request = Request(_SPEC, form={"project": "alpha"})
        first = len(self.attempts) + 1
        model = self._life_cycle.open(Job(str(first), time.time(), request, "", os.getuid(), _USER))

        def submit(number: int) -> Attempt:
            directory = str(self._directory / "jobs_directory" / f"{number // 1000:03}" / str(number))
            attempt = replace(
                model,
                job_key=model.job_key.replace(f"-{first}-", f"-{number}-"),
                galaxy_job_id=number,
                directory=directory,
                state=State.SUBMITTED,
                submissions=1,
            )
            name = slurm_job_name(f"g{number}_tool", attempt)
            options = ["--hold", f"--job-name={name}", f"--chdir={directory}", *_SPEC.split()]
            return replace(attempt, external_id=slurm.submit("true", *options))

        with ThreadPoolExecutor(4) as pool:
            opened, *copies = pool.map(submit, range(first, first + count))
        store = self._site.store
        stored = store.take(
            Step.found(store.move_into_backend(model, None, submissions=1), opened.external_id)
        )
        self.attempts += [stored, *map(store.add, copies)]

    def run_round(self) -> None:
        news = self._life_cycle.run_round(self.attempts)
        if not news.database_is_up or len(news.attempts) != len(self.attempts):
            raise RuntimeError("The round did not see every attempt.")

    def check_unchanged(self) -> None:
        stored = self._site.store.get_many([attempt.key for attempt in self.attempts])
        if any(stored[attempt.key].version != attempt.version for attempt in self.attempts):
            raise RuntimeError("The rounds did not find every job queued.")


def _statements_in_a_round(handler: Handler) -> int:
    """The fewest of two, since a handler also notes that it is alive, twice a minute."""
    counts = []

    def count(*_: object) -> None:
        counts[-1] += 1

    handler.run_round()
    event.listen(Engine, "before_cursor_execute", count)
    for _ in range(2):
        counts.append(0)
        handler.run_round()
    event.remove(Engine, "before_cursor_execute", count)
    return min(counts)


def _requests_during(work: Callable[[], object], slurm: SlurmCluster) -> int:
    def so_far() -> int:
        return sum(map(int, _REQUEST_COUNT.findall(slurm.run("sdiag").stdout)))

    before = so_far()
    work()
    return so_far() - before


@contextmanager
def _asking_for_one_job(slurm: SlurmCluster) -> Iterator[tuple[str, Callable[[str], object]]]:
    if not os.environ.get("DRMAA_LIBRARY_PATH"):
        yield "`squeue --jobs`, a slower stand-in, as DRMAA_LIBRARY_PATH is not set", slurm.job_state
        return
    import drmaa

    with drmaa.Session() as session:
        yield "slurm-drmaa, as Galaxy's stock runner asks", session.jobStatus


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _speed_up(handler: Handler, slurm: SlurmCluster) -> Figure:
    job_ids = [str(attempt.external_id) for attempt in handler.attempts]
    parts, rounds = [], []
    with _asking_for_one_job(slurm) as (way, ask):
        for part in range(PARTS):
            parts.append(_seconds(lambda part=part: [ask(job_id) for job_id in job_ids[part::PARTS]]))
            rounds.append(_seconds(handler.run_round))
    # The mean, since a median would leave out the rounds that pay for collecting garbage.
    one_by_one, one_round = sum(parts), statistics.mean(rounds)
    detail = f"{one_round * 1000:,.0f} ms against {one_by_one:,.1f} s through {way}"
    return Figure.at_least(f"job by job / a round over {JOBS:,}", one_by_one / one_round, 50, detail=detail)


def figures() -> Iterator[Figure]:
    with ExitStack() as stack:
        directory = scratch_directory("bench")
        stack.callback(shutil.rmtree, directory)
        postgres = stack.enter_context(PostgresServer(directory / "postgres"))
        conf = {"MaxJobCount": str(2 * JOBS), "SchedulerParameters": "defer"}
        # With no slurmdbd, every request that a round can make is in the controller's count.
        slurm = stack.enter_context(SlurmCluster(directory / "slurm", accounting=False, extra_conf=conf))
        os.environ.update(slurm.environment)
        handler = Handler(directory, postgres.create_database())

        handler.queue(FEW_JOBS, slurm)
        with_few = _statements_in_a_round(handler)
        handler.queue(JOBS - FEW_JOBS, slurm)
        with_all = _statements_in_a_round(handler)
        requests = _requests_during(handler.run_round, slurm)
        speed_up = _speed_up(handler, slurm)
        handler.check_unchanged()

    name = f"Slurm requests in a round over {JOBS:,}"
    yield Figure(name, requests, 2, 0 < requests <= 2, "requests", "as `sdiag` counts them")
    detail = f"{with_all} in all, and {with_few} over {FEW_JOBS} jobs"
    yield Figure.at_most("statements added by unchanged jobs", with_all - with_few, 0, "statements", detail)
    yield speed_up
