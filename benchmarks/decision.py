"""Deciding a job's size, with 1,000,000 and with 10,000 past jobs, on SQLite and on PostgreSQL.

Half the jobs are attempts and half are imported, and all are of one tool, with inputs of many sizes.
A decision is timed in three ways, on both books in turn, and set against a hold on the larger:

- cached: a job of the tool has just ended in this handler, and joins the history;
- refreshed: the history is a minute old, so the database is asked for news. At most once a minute for a tool;
- cold: the handler has no history of the tool. That is so once a day, or if its older jobs have changed.

The target against a hold is for the first. The other two are given beside it.
"""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from unittest.mock import patch

from benchmarks.books import ASKED, NUMBERS, Books
from benchmarks.figures import Figure, median_seconds, ratio_at_most
from benchmarks.history import model_attempt
from galaxy_bursar.sandbox.host import scratch_directory
from galaxy_runner.attempts import past_runs
from galaxy_runner.attempts.past_runs import PastRuns
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.attempts.tables import attempts, imported_jobs
from galaxy_runner.sizing.sizes import learned_size
from tests.services.postgres import PostgresServer

ROUNDS = 200
# As SQL, for job n.
_KILOBYTES = "(n % 1009 * 997 + 1)"


class Portal:
    def __init__(self, url: str, jobs: int) -> None:
        self.books = Books(url)
        self._store = AttemptStore(self.books.database)
        self._model = replace(model_attempt(self.books), measured_by="sacct", ended_at=0)
        self._store.add(self._model)
        alike = {
            "ended_at": f"{int(time.time()) - 3600} - n",
            "input_bytes": f"{_KILOBYTES} * 1000",
            "peak_mb": f"500 + {_KILOBYTES} / 1000 + n % 37",
        }
        own = alike | {"key": "'job' || n || '-1'", "job_key": "'job' || n", "state": "'settled'"}
        imported = alike | {"galaxy_job_id": "n", "has_succeeded": "true", "cpus": "4", "asked_mb": "8192"}
        imported |= {"asked_seconds": "seconds", "elapsed_seconds": "600 + n % 300"}
        for table, values, parity in [(imported_jobs, imported, 0), (attempts, own, 1)]:
            copied = (
                each for each in table.c if table is attempts or not (each.nullable or each.server_default)
            )
            names = list(dict.fromkeys([*values, *(each.name for each in copied)]))
            self.books.load(
                f"""INSERT INTO {table.name} ({", ".join(names)}) {NUMBERS}
                    SELECT {", ".join(values.get(name, name) for name in names)}
                    FROM numbers CROSS JOIN (SELECT * FROM bursar_attempts LIMIT 1) AS model
                    WHERE n % 2 = {parity}""",
                first=1,
                last=jobs,
            )
        self._ended = [
            replace(
                self._model, job_key=f"new{n}", ended_at=time.time(), input_bytes=n * 10**6, peak_mb=520 + n
            )
            for n in range(3 * ROUNDS)
        ]
        self._cached, self._refreshed = PastRuns(self._store), PastRuns(self._store)

    def close(self) -> None:
        self.books.close()

    def cached(self, number: int) -> None:
        self._cached.learn_from(self._ended[number])
        self._decide(self._cached, number)

    def refreshed(self, number: int) -> None:
        with patch.object(past_runs, "_FRESH_SECONDS", 0):
            self._decide(self._refreshed, number)

    def cold(self, number: int) -> None:
        self._decide(PastRuns(self._store), number)

    def hold(self, number: int) -> None:
        self.books.ledger.hold(f"held{number}-1", self.books.payer, ASKED)

    def _decide(self, runs: PastRuns, number: int) -> None:
        size = learned_size(runs.history(self._model.tool), "", number * 4_999_999 % 10**9, 8192, 86_400, 4)
        if not (size.memory_mb and size.seconds):
            raise AssertionError(f"no size was learned: {size.reasons}")


def _figures_on(name: str, new_url: Callable[[str], str]) -> Iterator[Figure]:
    ways = ("cached", "refreshed", "cold")
    with (
        closing(Portal(new_url("small"), 10_000)) as small,
        closing(Portal(new_url("large"), 1_000_000)) as large,
    ):
        seconds = {}
        for way in ways:
            pair = {f"{way} small": getattr(small, way), f"{way} large": getattr(large, way)}
            seconds |= median_seconds(pair, ROUNDS // 5 if way == "cold" else ROUNDS, warm_up=5)
        seconds |= median_seconds(
            {"hold": large.hold, "beside holds": lambda number: large.cached(ROUNDS + 5 + number)}, ROUNDS
        )
    for way in ways:
        title = f"{name}: {way} decision with 1,000,000 jobs, against 10,000"
        yield ratio_at_most(title, seconds[f"{way} large"], seconds[f"{way} small"], 1.5)
    against_hold = ratio_at_most(
        f"{name}: cached decision against a hold", seconds["beside holds"], seconds["hold"], 1
    )
    others = "".join(f"; {way} {seconds[f'{way} large'] / seconds['hold']:.1f} x" for way in ways[1:])
    yield replace(against_hold, detail=against_hold.detail + others)


def figures() -> Iterator[Figure]:
    directory = scratch_directory("bench")
    try:
        yield from _figures_on("SQLite", lambda name: f"sqlite:///{directory / name}.sqlite")
        with PostgresServer(directory / "postgres") as server:
            yield from _figures_on("PostgreSQL", server.create_database)
    finally:
        shutil.rmtree(directory)
