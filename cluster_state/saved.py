"""Output in files. Plain text does not show where it ends, so `status --save` marks each file's end."""

import re
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from cluster_state.files import read_text
from cluster_state.outputs import Outputs, UnreadableOutput
from cluster_state.snapshot import Snapshot

_MOST_MB = 1000
_HEADING = re.compile(r"\s*# Saved by bursar at (\d{1,11}) .*\n")
_END = "\n# End of saved output"


class SavedFile(NamedTuple):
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
