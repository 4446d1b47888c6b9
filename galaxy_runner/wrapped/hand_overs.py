"""The note that a job gets in Galaxy's history of states as a wrapped runner begins to launch it.

Like a job's name in Slurm, it says who pays, since books restored from a backup have nothing else to go by.
"""

from collections.abc import Sequence
from typing import NamedTuple

from accounting.bank import Resources
from galaxy_runner.attempts.attempt import Attempt, Billing
from galaxy_runner.wrapped.records import Entry, first_note

# It is stored, as is the order of the words after it, so neither may change.
SENT = "bursar: sent "
# In its place, for an observed job that goes without an attempt.
UNBOOKED = "bursar: launched without the books"
_NO_PROJECT = "-"
_LONGEST_NOTE = 255


class HandOverNote(NamedTuple):
    key: str
    runner: str
    billing: Billing
    project: str
    # None for an observed job that would have been refused.
    resources: Resources | None
    destination: str


def note_of(attempt: Attempt) -> str:
    given = attempt.resources or Resources(cpus=0)
    who = (attempt.key, attempt.runner, attempt.billing.value, attempt.project or _NO_PROJECT)
    words = (*who, given.cpus, given.nodes, given.memory_mb, given.gpus, attempt.destination)
    return (SENT + " ".join(map(str, words)))[:_LONGEST_NOTE]


def parse_note(text: str) -> HandOverNote:
    """Raises ValueError."""
    key, runner, billing, project, cpus, nodes, memory_mb, gpus, destination = text.split(" ", 10)[2:]
    resources = Resources(int(cpus), int(nodes), int(memory_mb), int(gpus)) if int(cpus) else None
    project = "" if project == _NO_PROJECT else project
    return HandOverNote(key, runner, Billing(billing), project, resources, destination)


def may_have_been_launched(entries: Sequence[Entry]) -> bool:
    """Since Galaxy last queued it. If not, whatever its runner has under its id is of an earlier run."""
    queued = [index for index, each in enumerate(entries) if each.state == "queued"]
    # The stock runner, which may have launched it before ours replaced it, writes no note.
    return len(queued) < 2 or bool(first_note(entries[queued[-1] :], SENT, UNBOOKED))
