"""The public workload traces that the controllers are replayed on."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from benchmarks.figures import Figure
from cluster_state.replay.cluster import Workload, load_workload

Result = TypeVar("Result")

DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "schedulers" / "swf"
# Each with the cluster that it is replayed on. NASA's machine had 128 nodes of one processor.
TRACES = {"wagap": ("wagap-2013.swf.gz", "20x80,48x12"), "NASA": ("NASA-iPSC-1993-3.1-cln.swf.gz", "16x8")}


def are_present() -> bool:
    if not DIRECTORY.is_dir():
        print(f"skipped: the traces are not in {DIRECTORY}")
    return DIRECTORY.is_dir()


def workload(name: str, compression: float = 1) -> Workload:
    file, nodes = TRACES[name]
    return load_workload(DIRECTORY / file, nodes, compression)


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """In CPU seconds, which a busy machine changes little."""
    started = time.process_time()
    return work(), time.process_time() - started


def within_a_minute(name: str, seconds: float) -> Figure:
    return Figure.at_most(name, seconds, 60, "CPU s")
