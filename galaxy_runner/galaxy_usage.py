"""What Galaxy's database says that jobs read and used, for many jobs at once and without Galaxy's code."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Connection, Select, bindparam, case, column, func, select, table, union

from accounting.database import in_batches
from galaxy_runner.galaxy_tables import metric_table

# As `measured_by` has it. A cgroup's peak counts the page cache too, so the job needed at most that.
BY_CGROUP = "cgroup"

_MB = 2**20
# With swap where that is counted, and then cgroup v1's and v2's without.
_PEAKS = ("memory.memsw.max_usage_in_bytes", "memory.max_usage_in_bytes", "memory.peak")
_CPU_UNITS_PER_SECOND = {"cpu.stat.usage_usec": 10**6, "cpuacct.usage": 10**9}
_CORE = ("galaxy_slots", "galaxy_memory_mb", "runtime_seconds")
# A job writes its own metrics, so they may be anything. No shell runs in less, and no node has more.
_LEAST_PEAK_MB, _MOST_MB = 1, 2**27
_MOST_CPUS, _MOST_SECONDS = 10**5, 10**8
# A cgroup that counted more CPU time than its job can have had is a service's, or the whole machine's.
_MOST_CPU_OVERUSE, _START_UP_SECONDS = 2, 5

_IDS: BindParameter[list[int]] = bindparam("ids", expanding=True)
_METRIC = metric_table.c
_METRICS = (
    select(_METRIC.job_id, _METRIC.metric_name, _METRIC.metric_value)
    .where(_METRIC.job_id.in_(_IDS), _METRIC.plugin.in_(("core", "cgroup")))
    .where(_METRIC.metric_name.in_((*_CORE, *_PEAKS, *_CPU_UNITS_PER_SECOND)))
    .order_by(_METRIC.id)
)
_TEXT = table("job_metric_text", *map(column, ("job_id", "plugin", "metric_name", "metric_value"))).c
_IN_DOCKER = select(_TEXT.job_id).where(
    _TEXT.job_id.in_(_IDS), _TEXT.metric_name == "container_type", _TEXT.metric_value == "docker"
)


def _input_files(links: str, link_column: str, datasets: str) -> Select[Any]:
    link = table(links, column("job_id"), column(link_column))
    dataset = table(datasets, column("id"), column("dataset_id"))
    joined = link.join(dataset, dataset.c.id == link.c[link_column])
    return select(link.c.job_id, dataset.c.dataset_id).select_from(joined).where(link.c.job_id.in_(_IDS))


# Galaxy lists each element of a collection among the datasets too, and some datasets twice.
_INPUTS = union(
    _input_files("job_to_input_dataset", "dataset_id", "history_dataset_association"),
    _input_files("job_to_input_library_dataset", "ldda_id", "library_dataset_dataset_association"),
).subquery()
_FILE = table("dataset", *map(column, ("id", "state", "file_size", "total_size"))).c
# The total has the extra files. A deferred dataset is fetched by the job itself.
_SIZE = case((_FILE.state != "deferred", func.coalesce(func.nullif(_FILE.total_size, 0), _FILE.file_size)))
_INPUT_BYTES = (
    select(_INPUTS.c.job_id, case((func.count(_SIZE) == func.count(), func.sum(_SIZE))))
    .where(_FILE.id == _INPUTS.c.dataset_id)
    .group_by(_INPUTS.c.job_id)
)


class Metrics(NamedTuple):
    """Of a job's last run, as the job itself wrote them. None is unknown."""

    # What it was given.
    cpus: int | None = None
    memory_mb: int | None = None
    elapsed_seconds: int | None = None
    peak_mb: int | None = None
    cpu_seconds: int | None = None
    # Docker's daemon then ran the tool, unseen by the job's cgroup and by its scheduler.
    is_in_docker: bool = False

    @property
    def measured_by(self) -> str:
        return "" if self.peak_mb is None and self.cpu_seconds is None else BY_CGROUP

    def of_its_own(self, cpus: int | None, memory_mb: int | None, seconds: int | None) -> "Metrics":
        """Without what a job of this size and run time cannot have used."""
        if seconds is None or self.cpu_seconds is None:
            return self
        if self.cpu_seconds <= _MOST_CPU_OVERUSE * (cpus or 1) * (seconds + _START_UP_SECONDS):
            return self
        # Under cgroup v1 it may yet have had one of its own for memory.
        fits = (self.peak_mb or 0) <= (memory_mb or 0)
        return self._replace(cpu_seconds=None, peak_mb=self.peak_mb if fits else None)


def read_input_bytes(connection: Connection, job_ids: Collection[int]) -> dict[int, int | None]:
    """For each job, with each file counted once. None where Galaxy does not know the size of one."""
    sizes: dict[int, int | None] = dict.fromkeys(job_ids, 0)
    for batch in in_batches(job_ids):
        for job_id, size in connection.execute(_INPUT_BYTES, {"ids": batch}):
            sizes[job_id] = None if size is None or size < 0 else int(size)
    return sizes


def read_metrics(
    connection: Connection, job_ids: Collection[int], in_pods: Collection[int] = ()
) -> dict[int, Metrics]:
    """For each job, from the plugins `core` and `cgroup`. A killed job has written no more than its size.

    The jobs `in_pods` ran whole in their containers, and so could measure their tools.
    """
    values: dict[int, dict[str, float]] = defaultdict(dict)
    in_docker: set[int] = set()
    for batch in in_batches(job_ids):
        for job_id, name, value in connection.execute(_METRICS, {"ids": batch}):
            if value is not None:
                values[job_id][name] = float(value)
        in_docker.update(connection.scalars(_IN_DOCKER, {"ids": batch}))
    in_docker.difference_update(in_pods)
    return {job_id: _metrics(values[job_id], job_id in in_docker) for job_id in job_ids}


def _metrics(values: Mapping[str, float], is_in_docker: bool) -> Metrics:
    cpus = _within(values.get("galaxy_slots"), 1, _MOST_CPUS)
    memory_mb = _within(values.get("galaxy_memory_mb"), 1, _MOST_MB)
    seconds = _within(values.get("runtime_seconds"), 0, _MOST_SECONDS)
    if is_in_docker:
        return Metrics(cpus, memory_mb, seconds, is_in_docker=True)
    peak_mb = max((values[name] / _MB for name in _PEAKS if name in values), default=None)
    cpu = max(
        (values[name] / per for name, per in _CPU_UNITS_PER_SECOND.items() if name in values), default=0
    )
    used = _within(peak_mb, _LEAST_PEAK_MB, _MOST_MB), _within(cpu or None, 0, _MOST_CPUS * _MOST_SECONDS)
    return Metrics(cpus, memory_mb, seconds, *used).of_its_own(cpus, memory_mb, seconds)


def _within(value: float | None, least: int, most: int) -> int | None:
    return math.ceil(value) if value is not None and least <= value <= most else None
