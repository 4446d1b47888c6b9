"""A job that its project could not pay for, and that is to run later: it is paused.

All that Galaxy must know is stored in one transaction. After a crash before it, the job still has its ended
attempt and comes here again. After it, the job has no Slurm id and is in a new generation.
"""

from galaxy import model
from galaxy.jobs import MinimalJobWrapper

from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.galaxy_tables import REWOUND
from galaxy_runner.policy.hold_terms import stopped_to_resume
from galaxy_runner.pricing import OVER_CAP
from galaxy_runner.runner.rewinding import rewind

_STATES = model.Job.states


def pause(wrapper: MinimalJobWrapper, attempt: Attempt) -> None:
    """Galaxy pauses the jobs that depend on it, and resumes them with it."""
    note = REWOUND if attempt.stopped_at else ""
    if job := rewind(wrapper, attempt, note, state_if_resubmitted=_STATES.QUEUED):
        is_at_cap = attempt.is_at_cap or attempt.refusal_cause == OVER_CAP
        advice = (
            "Paused; resume it once your cap allows." if is_at_cap else "Paused; resume it after a deposit."
        )
        reason = stopped_to_resume(attempt.project, is_at_cap) if attempt.stopped_at else attempt.message
        wrapper.pause(job, message=f"{advice} {reason}")
    wrapper.sa_session.commit()
