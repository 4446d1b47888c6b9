"""Rewinding: a job becomes as it was before it came to the runner, so that Galaxy can offer it again."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from galaxy import model
from galaxy.jobs import MinimalJobWrapper

from galaxy_runner.galaxy_tables import hand_back, job_table
from galaxy_runner.runner.job_description import add_to_history, was_resubmitted
from galaxy_runner.runner.parking import locked_job, offer_again

_STATES = model.Job.states
ACTIVE_STATES = (_STATES.WAITING, _STATES.QUEUED, _STATES.RUNNING)


def send_back(wrapper: MinimalJobWrapper, note: str) -> bool:
    """Galaxy offers it again, by its rules or, if it was resubmitted, at the destination that it has."""
    job = rewind(wrapper, note, state_if_resubmitted=_STATES.RESUBMITTED)
    tool_id = job.tool_id if job else None
    wrapper.sa_session.commit()
    if job:
        offer_again(wrapper, tool_id)
    return job is not None


def rewind(wrapper: MinimalJobWrapper, note: str, state_if_resubmitted: str) -> model.Job | None:
    """Without committing. None if the job was given up. A note ends the generation of one that was sent."""
    if note:
        _discard_files(wrapper)
    job, session = locked_job(wrapper), wrapper.sa_session
    if job.state not in ACTIVE_STATES:
        return None
    if note:
        add_to_history(job, note)
    job.job_runner_external_id = None
    # Not by `set_state`, whose entry in the history would count as another resubmission.
    job.state = state_if_resubmitted if was_resubmitted(job) else _STATES.WAITING
    session.flush()
    hand_back(session.connection(), job_table.c.id == job.id)
    session.expire(job)
    return job


def _discard_files(wrapper: MinimalJobWrapper) -> None:
    """Galaxy's own way moves the whole directory, and a job that a crash leaves without one is stuck."""
    directory = Path(wrapper.working_directory)
    directory.mkdir(parents=True, exist_ok=True)
    entries = list(directory.iterdir())
    # What the tool has made read-only can be moved, even if it cannot be deleted.
    discarded = Path(tempfile.mkdtemp(prefix="stopped-", dir=directory))
    for entry in entries:
        entry.rename(discarded / entry.name)
    for name in ("working", "outputs"):
        (directory / name).mkdir()
    if wrapper.cleanup_job == "always":
        shutil.rmtree(discarded, ignore_errors=True)
    # A tool may append to an output.
    for output in wrapper.job_io.get_mutable_output_fnames():
        with suppress(FileNotFoundError):
            _empty(output.real_path)
    for each in wrapper.get_job().output_datasets:
        if (file := each.dataset.dataset) and file.extra_files_path_exists():
            shutil.rmtree(file.extra_files_path, ignore_errors=True)


def _empty(path: str) -> None:
    if os.path.islink(path) or os.stat(path).st_nlink > 1:
        # The tool has linked it to another file, most likely its input.
        os.unlink(path)
        Path(path).touch()
    else:
        os.truncate(path, 0)
