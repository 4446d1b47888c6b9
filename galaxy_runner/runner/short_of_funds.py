"""A job that its project could not pay for, and that is to run later: it is paused, or goes back to wait.

All that Galaxy must know is stored in one transaction. After a crash before it, the job still has its ended
attempt and comes here again. After it, the job has no Slurm id and is in a new generation.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from galaxy import model
from galaxy.jobs import MinimalJobWrapper

from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.galaxy_tables import REWOUND, hand_back, job_table
from galaxy_runner.policy.hold_terms import stopped_to_resume
from galaxy_runner.pricing import OVER_CAP
from galaxy_runner.runner.job_description import add_to_history, was_resubmitted
from galaxy_runner.runner.parking import locked_job, offer_again

_STATES = model.Job.states


def pause(wrapper: MinimalJobWrapper, attempt: Attempt) -> None:
    """Galaxy pauses the jobs that depend on it, and resumes them with it."""
    if job := _rewind(wrapper, attempt, state_if_resubmitted=_STATES.QUEUED):
        is_at_cap = attempt.is_at_cap or attempt.refusal_cause == OVER_CAP
        advice = (
            "Paused; resume it once your cap allows." if is_at_cap else "Paused; resume it after a deposit."
        )
        reason = stopped_to_resume(attempt.project, is_at_cap) if attempt.stopped_at else attempt.message
        wrapper.pause(job, message=f"{advice} {reason}")
    wrapper.sa_session.commit()


def send_back(wrapper: MinimalJobWrapper, attempt: Attempt) -> None:
    """Galaxy offers it again, by its rules or, if it was resubmitted, at the destination that it has."""
    job = _rewind(wrapper, attempt, state_if_resubmitted=_STATES.RESUBMITTED)
    tool_id = job.tool_id if job else None
    wrapper.sa_session.commit()
    if job:
        offer_again(wrapper, tool_id)


def _rewind(wrapper: MinimalJobWrapper, attempt: Attempt, state_if_resubmitted: str) -> model.Job | None:
    """Make the job as it was before it came to the runner, without committing. None if it was given up."""
    if attempt.stopped_at:
        _discard_files(wrapper)
    job, session = locked_job(wrapper), wrapper.sa_session
    if job.state not in (_STATES.WAITING, _STATES.QUEUED, _STATES.RUNNING):
        return None
    if attempt.stopped_at:
        add_to_history(job, REWOUND)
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
            os.truncate(output.real_path, 0)
