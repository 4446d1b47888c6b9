"""Reads a trace in the Standard Workload Format, and a cluster written as `20x80,48x12`."""

import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple, cast

# Uncompressed. It holds some twenty million jobs.
_MOST_TRACE_MB = 2000
MAX_NODES = 10_000
MAX_DAYS = 3660
_MAX_LINE_BYTES = 1024**2
_GZIP_MAGIC = b"\x1f\x8b"
_MAX_SECONDS = MAX_DAYS * 86400
# The statuses of a line that is one stretch of a preempted job: to be continued, completed, failed.
_PART_STATUSES = ("2", "3", "4")


class BadReplay(ValueError):
    """The trace or the cluster cannot be replayed."""


class TraceJob(NamedTuple):
    # Counted from the first job.
    submitted_at: float
    run_seconds: float
    cores: int
    requested_seconds: int | None = None


class Trace(NamedTuple):
    jobs: list[TraceJob]
    # Those that never ran, or whose size is unknown.
    skipped: int


def read_trace(path: Path, days: float | None = None) -> Trace:
    """Jobs after the first `days` are not kept, so a long trace need not fit in memory."""
    span_seconds = math.inf if days is None else days * 86400
    jobs, skipped, first = [], 0, math.inf
    try:
        for job in _whole_jobs(path):
            if job is None:
                skipped += 1
            elif job.submitted_at <= first + span_seconds:
                first = min(first, job.submitted_at)
                jobs.append(job)
    except (OSError, EOFError, zlib.error) as error:
        raise BadReplay(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    except BadReplay as error:
        raise BadReplay(f"{path}: {error}") from None
    if not jobs:
        raise BadReplay(f"{path} has no job that ran")
    jobs.sort(key=lambda job: job.submitted_at)
    jobs = [
        TraceJob(job.submitted_at - first, *job[1:])
        for job in jobs
        if job.submitted_at <= first + span_seconds
    ]
    if jobs[-1].submitted_at > _MAX_SECONDS:
        raise BadReplay(f"{path} spans more than {MAX_DAYS:,} days")
    return Trace(jobs, skipped)


def parse_nodes(text: str) -> dict[str, int]:
    """The slots of each node. Those of 80 slots are called c80-1, c80-2 and so on."""
    counts: dict[int, int] = {}
    for part in text.split(","):
        match = re.fullmatch(r"\s*([1-9]\d{0,5})\s*[xX]\s*([1-9]\d{0,4})\s*", part, re.ASCII)
        if not match:
            raise BadReplay(f"{part!r} is not NODESxCORES, as in 20x80,48x12")
        counts[int(match[2])] = counts.get(int(match[2]), 0) + int(match[1])
    if sum(counts.values()) > MAX_NODES:
        raise BadReplay(f"A replay takes at most {MAX_NODES:,} nodes")
    return {f"c{slots}-{number + 1}": slots for slots, count in counts.items() for number in range(count)}


def _whole_jobs(path: Path) -> Iterator[TraceJob | None]:
    """A preempted job is listed in parts, perhaps after a line that sums them up. None never ran."""
    last_whole = ""
    in_parts: dict[str, TraceJob | None] = {}
    for number, line in _lines(path):
        fields = line.split(maxsplit=11)
        job_id, job = fields[0], _job(number, fields)
        if len(fields) <= 10 or fields[10] not in _PART_STATUSES:
            last_whole = job_id
            yield job
        elif job_id == last_whole:
            continue
        elif first := in_parts.get(job_id):
            # Only the first part has a time of submission.
            in_parts[job_id] = first._replace(run_seconds=first.run_seconds + max(float(fields[3]), 0))
        else:
            in_parts[job_id] = job
    yield from in_parts.values()


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open("rb") as raw:
        # Only comments hold more than digits, and old ones are in any encoding.
        file = io.TextIOWrapper(_measured(raw), encoding="utf-8-sig", errors="replace")
        previous = ""
        for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), ""), start=1):
            if len(line) == _MAX_LINE_BYTES:
                raise BadReplay(f"line {number} is longer than 1 MB")
            if "\0" in line:
                raise BadReplay("it is neither UTF-8 text nor gzip")
            if fields := line.partition(";")[0].strip():
                if not line.endswith("\n") and len(fields.split()) < len(previous.split()):
                    raise BadReplay(f"it was cut off in line {number}")
                previous = fields
                yield number, fields


def _measured(raw: IO[bytes]) -> IO[bytes]:
    """The uncompressed content. Looking past the limit takes seconds; parsing up to it would take minutes."""
    most_bytes = _MOST_TRACE_MB * 1024**2
    if not raw.seekable():
        raw = io.BytesIO(raw.read(most_bytes + 1))
    is_gzip = raw.read(2) == _GZIP_MAGIC
    content = cast("IO[bytes]", gzip.GzipFile(fileobj=raw)) if is_gzip else raw
    for stream in (raw, content):
        stream.seek(most_bytes)
        if stream.read(1):
            raise BadReplay(f"it is larger than {_MOST_TRACE_MB:,} MB uncompressed, the most that is read")
        stream.seek(0)
    return content


def _job(number: int, fields: list[str]) -> TraceJob | None:
    try:
        _, submitted, _, ran, cores, _, _, cores_asked, limit = map(float, fields[:9])
    except ValueError:
        raise BadReplay(f"line {number} does not start with the nine numbers of a job") from None
    if (
        not all(abs(value) < 1e12 for value in (submitted, cores, cores_asked, limit))
        or not ran < _MAX_SECONDS
    ):
        raise BadReplay(f"line {number} has a time or a size that no job can have")
    width = int(cores if cores >= 1 else cores_asked)
    if ran <= 0 or width < 1 or submitted < 0:
        return None
    return TraceJob(submitted, ran, width, int(limit) if limit >= 1 else None)
