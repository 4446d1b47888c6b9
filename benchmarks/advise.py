"""`bursar advise` for a large portal, whose few busy tools have most of the jobs."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from accounting.allocations import Period
from benchmarks.books import NUMBERS, Books
from benchmarks.figures import Figure, median_seconds, ratio_at_most
from galaxy_bursar.reports.advice import advise_on
from galaxy_bursar.reports.size_steps import rule_for
from galaxy_bursar.reports.tpv_rules import tpv_file

_TOOL = "'tool' || CASE WHEN n % 2 = 0 THEN n / 2 % 40 ELSE n / 2 % :tools END"
_JOBS = f"""INSERT INTO bursar_imported_jobs
        (galaxy_job_id, created_at, ended_at, has_succeeded, tool, tool_family,
        tool_version, destination, measured_by, input_bytes, cpus, asked_mb, asked_seconds, peak_mb,
        elapsed_seconds, cpu_seconds)
    {NUMBERS}
    SELECT n, n, n, true, {_TOOL}, {_TOOL}, '1.0', 'slurm', 'cgroup', (1 + n % 997) * 10000000, 4, 32768,
        86400, 500 + n % 997 * 8 + n % 101, 60 + n % 997, 90 + n % 997
    FROM numbers"""


def figures() -> Iterator[Figure]:
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(_books(Path(directory, "small.db"), 100_000, 200)) as small,
        closing(_books(Path(directory, "large.db"), 1_000_000, 2000)) as large,
    ):
        seconds = median_seconds({"small": lambda _: _advise(small), "large": lambda _: _advise(large)}, 3)
    name = "1,000,000 jobs of 2,000 tools, against a tenth of both"
    yield ratio_at_most(name, seconds["large"], seconds["small"], 10)


def _books(path: Path, jobs: int, tools: int) -> Books:
    books = Books(f"sqlite:///{path}")
    books.load(_JOBS, first=1, last=jobs, tools=tools)
    return books


def _advise(books: Books) -> None:
    advice = advise_on(books.database, Period(), "memory", 30)
    assert "_lower_mem" in tpv_file({each.family: rule_for(each.jobs, 1) for each in advice.tools})
