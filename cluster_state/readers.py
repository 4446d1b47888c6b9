"""Takes a snapshot of any of the four batch systems, live or from saved output."""

import importlib
import re
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple, Protocol, cast

from cluster_state.commands import DEFAULT_TIMEOUT_SECONDS
from cluster_state.files import read_text
from cluster_state.model import BatchSystem
from cluster_state.outputs import Outputs, UnreadableOutput
from cluster_state.snapshot import Snapshot

_MOST_MB = 1000
_HEADING = re.compile(r"\s*# Saved by bursar at (\d{1,11}) .*\n")
_END = "\n# End of saved output"

_READER_MODULES = {
    BatchSystem.SLURM: "cluster_state.slurm.reader",
    BatchSystem.HTCONDOR: "cluster_state.htcondor.reader",
    BatchSystem.TORQUE: "cluster_state.torque",
    BatchSystem.GRIDENGINE: "cluster_state.gridengine",
}
_TELLTALE_PROGRAMS = {
    "scontrol": BatchSystem.SLURM,
    "condor_status": BatchSystem.HTCONDOR,
    "pbsnodes": BatchSystem.TORQUE,
    "qhost": BatchSystem.GRIDENGINE,
}
_TELLTALE_OUTPUT = {
    r"\A\s*\[": BatchSystem.HTCONDOR,
    r"^NodeName=|^PartitionName=|\x1f": BatchSystem.SLURM,
    r"<qhost|<job_info|^queuename ": BatchSystem.GRIDENGINE,
    r"<Data>|^Job Id:|^\s+np = ": BatchSystem.TORQUE,
}


class SavedFile(NamedTuple):
    """Output in a file. Plain text does not show where it ends, so `status --save` marks each file's end."""

    text: str
    taken_at: float
    # By our mark, or because it is XML or JSON.
    shows_its_end: bool


def save_outputs(outputs: Outputs, taken_at: float, directory: Path) -> None:
    when = datetime.fromtimestamp(taken_at, timezone.utc)
    heading = f"# Saved by bursar at {int(taken_at)} ({when:%Y-%m-%d %H:%M:%S} UTC)\n"
    directory.mkdir(parents=True, exist_ok=True)
    for kind, text in outputs._asdict().items():
        path = directory / f"{kind}.txt"
        # Torque shows a manager every job's environment, and Slurm shows root what it hides from others.
        path.touch(0o600)
        path.chmod(0o600)
        path.write_text(f"{heading}{text or ''}{_END}\n", encoding="utf-8")


def read_file(path: Path) -> SavedFile:
    # A scheduler prints job names and the like in whatever encoding their owners used.
    text = read_text(path, _MOST_MB, errors="replace")
    heading = _HEADING.match(text)
    if not heading:
        return SavedFile(text, path.stat().st_mtime, text.lstrip().startswith(("<", "[")))
    body, end, rest = text[heading.end() :].rpartition(_END)
    if not end or rest.strip():
        raise UnreadableOutput(f"{path.name} was cut off or added to: it does not end as it was saved")
    return SavedFile(body, int(heading[1]), True)


def cross_checked(snapshot: Snapshot, nodes_file: SavedFile) -> Snapshot:
    """Nodes and jobs each show what is missing from the other's list."""
    hosts = {name for job in snapshot.jobs for name in job.nodes}
    missing = hosts - snapshot.nodes_by_name.keys()
    # With no host in common, the jobs say nothing about this list.
    if missing and missing != hosts and not nodes_file.shows_its_end:
        raise UnreadableOutput(
            f"The list of nodes was cut off or leaves some out: it lacks {min(missing)}, where a job runs"
        )
    placed_slots = sum(slots for job in snapshot.jobs for _, slots in job.placement)
    return replace(snapshot, lists_all_jobs=False) if placed_slots < snapshot.slots.used else snapshot


class Reader(Protocol):
    """What the module that reads one batch system offers."""

    def fetch(self, server: str | None, timeout_seconds: float) -> Outputs: ...

    def parse(self, outputs: Outputs, taken_at: float) -> Snapshot: ...


def read_cluster(
    batch_system: BatchSystem = BatchSystem.SLURM,
    server: str | None = None,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
) -> Snapshot:
    """Raises NoAnswer rather than return less than the whole cluster.

    `server` is one HTCondor schedd, or another Slurm cluster. The time limit is for each command.
    """
    taken_at = time.time()
    return parse_outputs(batch_system, fetch_outputs(batch_system, server, timeout_seconds), taken_at)


def fetch_outputs(batch_system: BatchSystem, server: str | None, timeout_seconds: float) -> Outputs:
    return _reader(batch_system).fetch(server, timeout_seconds)


def parse_outputs(batch_system: BatchSystem, outputs: Outputs, taken_at: float) -> Snapshot:
    try:
        snapshot = _reader(batch_system).parse(outputs, taken_at)
    except KeyError as error:
        raise UnreadableOutput(f"The output of {batch_system.value} lacks {error.args[0]}") from error
    except (ValueError, OverflowError) as error:
        raise UnreadableOutput(f"The output of {batch_system.value} cannot be read: {error}") from error
    if outputs.nodes is not None and not snapshot.nodes:
        raise UnreadableOutput(f"The output of {batch_system.value} lists no node")
    if len(snapshot.nodes_by_name) < len(snapshot.nodes):
        raise UnreadableOutput(f"The output of {batch_system.value} lists a node twice")
    _ = snapshot.summaries  # here, so that whoever decides from it does not pay for them
    return snapshot


def read_saved(
    batch_system: BatchSystem | None = None,
    nodes_file: Path | None = None,
    jobs_file: Path | None = None,
    queues_files: Sequence[Path] = (),
) -> Snapshot:
    """As old as the older of the nodes and jobs files. Without a batch system, their content tells it."""
    nodes, jobs = (read_file(path) if path else None for path in (nodes_file, jobs_file))
    outputs = Outputs(
        nodes=nodes.text if nodes else None,
        jobs=jobs.text if jobs else None,
        queues="\n".join(read_file(path).text for path in queues_files) if queues_files else None,
    )
    taken_at = min((file.taken_at for file in (nodes, jobs) if file), default=time.time())
    snapshot = parse_outputs(batch_system or _recognise(outputs), outputs, taken_at)
    return cross_checked(snapshot, nodes) if nodes and jobs else snapshot


def installed_batch_system() -> BatchSystem | None:
    return next((system for program, system in _TELLTALE_PROGRAMS.items() if shutil.which(program)), None)


def _recognise(outputs: Outputs) -> BatchSystem:
    for text in filter(None, outputs):
        for pattern, batch_system in _TELLTALE_OUTPUT.items():
            if re.search(pattern, text[:2000], re.MULTILINE):
                return batch_system
    raise UnreadableOutput("The files are empty, or not the output of Slurm, HTCondor, Grid Engine or Torque")


def _reader(batch_system: BatchSystem) -> Reader:
    return cast(Reader, importlib.import_module(_READER_MODULES[batch_system]))
