"""A run's record: a heading, then a line for each finished round. Everything else follows from it."""

import fcntl
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel, ValidationError

from cluster_state.files import flush_to_disk
from replica_exchange.errors import BadInput, RunFailed
from replica_exchange.exchange import Trial, after_swaps

CHECKPOINT_FILE = "checkpoint.jsonl"


class RunHeader(BaseModel):
    run_id: str
    created_at: float
    seed: int
    # Each replica's first temperature, as it was written.
    temperature_labels: tuple[str, ...]
    # Of the inputs and of the settings that shape the simulation.
    fingerprint: str


@dataclass(frozen=True, slots=True)
class Sample:
    """The end of one replica's segment."""

    replica: int
    rung: int
    potential_kj_per_mol: float
    # Relative to the work directory.
    directory: str


class Round(BaseModel):
    samples: list[Sample]
    trials: list[Trial]


class History:
    """The finished rounds, and where they have left each replica."""

    def __init__(self, heading: RunHeader) -> None:
        self.heading = heading
        labels = heading.temperature_labels
        coldest_first = sorted(range(len(labels)), key=lambda replica: float(labels[replica]))
        self.ladder_labels = [labels[replica] for replica in coldest_first]
        self.ladder_kelvin = [float(label) for label in self.ladder_labels]
        self.rounds: list[Round] = []
        # The replicas' rungs at the start, and after each round's swaps.
        self.walks = [sorted(range(len(labels)), key=coldest_first.__getitem__)]
        self.latest: dict[int, Sample] = {}
        self.samples_by_rung = [0] * len(labels)

    @property
    def rungs(self) -> list[int]:
        return self.walks[-1]

    def add(self, finished: Round) -> None:
        self.rounds.append(finished)
        self.walks.append(after_swaps(self.rungs, finished.trials))
        for sample in finished.samples:
            self.latest[sample.replica] = sample
            self.samples_by_rung[sample.rung] += 1


class Checkpoint:
    """A history whose rounds are written to disk as they are added."""

    def __init__(self, file: BinaryIO, history: History) -> None:
        self._file = file
        self.history = history

    def add(self, finished: Round) -> None:
        _append(self._file, finished)
        self.history.add(finished)


def new_heading(temperature_labels: Sequence[str], fingerprint: str, seed: int | None) -> RunHeader:
    return RunHeader(
        run_id=secrets.token_hex(6),
        created_at=time.time(),
        seed=secrets.randbelow(2**31) if seed is None else seed,
        temperature_labels=tuple(temperature_labels),
        fingerprint=fingerprint,
    )


@contextmanager
def open_checkpoint(work_directory: Path, heading: RunHeader) -> Iterator[Checkpoint]:
    """Continues the run that is there, else starts one with this heading. It keeps other managers out."""
    path = work_directory / CHECKPOINT_FILE
    work_directory.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RunFailed(f"Another `bursar remd run` is at work in {work_directory}.") from None
        file.seek(0)
        content = file.read()
        # A line without its end was being written in a crash, and its round is run again.
        whole = content[: content.rfind(b"\n") + 1]
        history = _replayed(path, whole.splitlines()) if whole else History(heading)
        if history.heading.fingerprint != heading.fingerprint and not history.rounds:
            # Nothing to continue, as after a mistake in an input. Its pilots are still its own.
            kept = history.heading.model_dump(include={"run_id", "created_at"})
            history, whole = History(heading.model_copy(update=kept)), b""
        if history.heading.fingerprint != heading.fingerprint:
            raise BadInput(
                f"{work_directory} holds a run with other inputs, temperatures or seed. Put those back to "
                "resume it, give --output for a new run elsewhere, or delete that directory to start again."
            )
        file.truncate(len(whole))
        if not whole:
            _append(file, history.heading)
            flush_to_disk(work_directory)
        yield Checkpoint(file, history)


def _replayed(path: Path, lines: list[bytes]) -> History:
    line_number = 1
    try:
        history = History(RunHeader.model_validate_json(lines[0]))
        for line in lines[1:]:
            line_number += 1
            history.add(Round.model_validate_json(line))
    except (ValidationError, IndexError):
        raise BadInput(f"Line {line_number:,} of {path} is damaged, so the run cannot be resumed.") from None
    return history


def _append(file: BinaryIO, record: BaseModel) -> None:
    file.write(record.model_dump_json().encode() + b"\n")
    file.flush()
    os.fsync(file.fileno())
