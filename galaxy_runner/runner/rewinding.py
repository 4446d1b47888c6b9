"""Rewinding: a job becomes as it was before it came to the runner, so that Galaxy can offer it again."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from galaxy import model
from galaxy.jobs import MinimalJobWrapper
from galaxy.objectstore import ObjectStore

from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.galaxy_tables import hand_back, job_table
from galaxy_runner.runner.job_description import add_to_history, generation_of, was_resubmitted
from galaxy_runner.runner.parking import locked_job, offer_again

_STATES = model.Job.states
ACTIVE_STATES = (_STATES.WAITING, _STATES.QUEUED, _STATES.RUNNING)


def has_gone_on(wrapper: MinimalJobWrapper, attempt: Attempt) -> bool:
    """Read afresh: while a handler stalls, another may finish the job, and its files are then results."""
    job = wrapper.get_job()
    wrapper.sa_session.expire(job, ["state_history"])
    return generation_of(job) != attempt.generation


def send_back(wrapper: MinimalJobWrapper, attempt: Attempt, note: str) -> bool:
    """Galaxy offers it again, by its rules or, if it was resubmitted, at the destination that it has."""
    job = rewind(wrapper, attempt, note, state_if_resubmitted=_STATES.RESUBMITTED)
    tool_id = job.tool_id if job else None
    wrapper.sa_session.commit()
    if job:
        offer_again(wrapper, tool_id)
    return job is not None


def rewind(
    wrapper: MinimalJobWrapper, attempt: Attempt, note: str, state_if_resubmitted: str
) -> model.Job | None:
    """Without committing. A note ends the generation of a job that was sent.

    None if the job was given up, or has gone on without this attempt.
    """
    job, session = locked_job(wrapper), wrapper.sa_session
    if has_gone_on(wrapper, attempt):
        return None
    if note:
        _discard_files(wrapper, job)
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


def _discard_files(wrapper: MinimalJobWrapper, job: model.Job) -> None:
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
    for output in job.output_datasets + job.output_library_datasets:
        if (file := output.dataset.dataset) and file.external_filename is None:
            _renew(wrapper.object_store, file)


def _renew(store: ObjectStore, file: model.Dataset) -> None:
    """Make an output as new, whatever the tool left in its place and the job sent to a remote store."""
    parts: list[dict[str, Any]] = [{}]
    if name := file.extra_files_path_name:
        parts.append({"extra_dir": name, "dir_only": True})
    for part in parts:
        path = Path(store.construct_path(file, in_cache=True, **part))
        # Most likely to its input. The store would follow it.
        if path.is_symlink():
            path.unlink()
        if store.exists(file, **part):
            store.delete(file, entire_dir=bool(part), **part)
    if not file.purged:
        store.create(file)
