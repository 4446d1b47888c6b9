"""The end of a Galaxy job, as its attempt ended. Outcome and usage are stored, so the directory may go."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from galaxy import model
from galaxy.jobs import MinimalJobWrapper
from galaxy.jobs.runners import slurm

from galaxy_runner.attempts.attempt import GIVEN_UP, NEVER_SUBMITTED, Attempt, Billing, Outcome, UsageSource
from galaxy_runner.attempts.waivers import FreeRun, could_be_our_fault, is_our_fault
from galaxy_runner.galaxy_tables import ENDING_STATES, REWOUND, note_of
from galaxy_runner.runner.job_description import generation_of
from galaxy_runner.runner.parking import unpark
from galaxy_runner.runner.rewinding import ACTIVE_STATES, has_gone_on, send_back
from galaxy_runner.runner.short_of_funds import pause
from galaxy_runner.runner.too_small import tools_outcome
from galaxy_runner.runner.watched_job import WatchedJob, embeds_metadata
from galaxy_runner.wrapped.records import ending_of, read_history

if TYPE_CHECKING:
    from galaxy_runner.runner.paying import PayingJobRunner

_STATES = model.Job.states
_STDERR_TAIL_BYTES = 2048
_MESSAGES = {
    Outcome.TIMEOUT: "This job reached its time limit and was stopped. Run it again with more time.",
    Outcome.OUT_OF_MEMORY: f"{slurm.OUT_OF_MEMORY_MSG} Run it again with more memory.",
    Outcome.CANCELLED: "This job was cancelled on the cluster by an administrator.",
    Outcome.PREEMPTED: "This job was stopped for a more urgent one, and cost nothing. Run it again.",
    Outcome.FAILED: "This job failed on the cluster before the tool could finish.",
    Outcome.LOST: "The cluster has no record of this job, and it left no result. Run it again.",
}
_NEVER_LAUNCHED = (
    "The cluster did not start this job within its time limit. Nothing was charged. "
    "Please tell the portal's administrators."
)


def end_job(runner: "PayingJobRunner", watch: WatchedJob, pause_if_unfunded: bool) -> None:
    """Finish, fail, pause or resubmit a Galaxy job, as its attempt's outcome calls for."""
    attempt, wrapper = watch.attempt, watch.job_wrapper
    assert attempt is not None
    is_over = generation_of(wrapper.get_job()) != attempt.generation
    outcome = None if is_over else _failure_at_our_size(runner, watch, attempt)
    if is_over or (outcome and has_gone_on(wrapper, attempt)):
        # Ended already, as by a call that lost the database at its very end, or by another handler.
        _note_verdict(runner, wrapper, attempt)
    elif outcome:
        # First, so that after a crash the job comes here again whatever is left of its files.
        runner._site.spool.note_waiver(runner._site.store, attempt, outcome)
        _run_again(wrapper, attempt)
        return
    else:
        _end_as_it_ended(runner, watch, attempt, pause_if_unfunded)
    runner._life_cycle.note_judged(attempt)


def _failure_at_our_size(runner: "PayingJobRunner", watch: WatchedJob, attempt: Attempt) -> Outcome | None:
    """Its outcome, if the run is to be free and its results thrown away."""
    if not (attempt.has_learned_size or attempt.is_waived):
        return None
    wrapper = watch.job_wrapper
    state = wrapper.get_state()
    if attempt.is_waived or is_our_fault(attempt):
        return None if state in (_STATES.OK, _STATES.ERROR, _STATES.PAUSED) else attempt.outcome
    if state not in ACTIVE_STATES or watch.is_over_limit:
        return None
    wrapper.reclaim_ownership()
    outcome = _refined_outcome(watch, attempt)
    if outcome is Outcome.COMPLETED and attempt.site_memory_mb:
        outcome = tools_outcome(runner, watch)
    return outcome if could_be_our_fault(attempt, outcome) else None


def _run_again(wrapper: MinimalJobWrapper, attempt: Attempt) -> None:
    """Galaxy sees neither a failure nor a resubmission, and its rules give the job the site's size anew."""
    wrapper.reclaim_ownership()
    if send_back(wrapper, attempt, note_of(FreeRun.of(attempt))) or has_gone_on(wrapper, attempt):
        return
    state = wrapper.get_state()
    if state in (_STATES.STOPPING, _STATES.STOPPED):
        refuse(wrapper, "This job was stopped before it had a result. Nothing was charged.")
    elif state in (_STATES.DELETED, _STATES.DELETING) and wrapper.cleanup_job in ("always", "onsuccess"):
        wrapper.cleanup()


def _end_as_it_ended(
    runner: "PayingJobRunner", watch: WatchedJob, attempt: Attempt, pause_if_unfunded: bool
) -> None:
    wrapper = watch.job_wrapper
    unpark(watch, notice="" if attempt.outcome in NEVER_SUBMITTED or attempt.stopped_at else attempt.notice)
    # A task is a part of a job that is running, so it can only fail.
    may_pause = pause_if_unfunded and not wrapper.is_task
    state = wrapper.get_job().state if wrapper.is_task else wrapper.get_state()
    was_stopped = state in (_STATES.STOPPING, _STATES.STOPPED)
    if state in (_STATES.DELETED, _STATES.DELETING):
        wrapper.reclaim_ownership()
        if wrapper.cleanup_job in ("always", "onsuccess"):
            wrapper.cleanup()
    elif was_stopped and attempt.outcome in GIVEN_UP:
        refuse(wrapper, "This job was stopped before it had started. Nothing was charged.")
    elif state in (*model.Job.terminal_states, _STATES.PAUSED) or attempt.outcome in GIVEN_UP:
        return
    elif attempt.outcome is Outcome.UNFUNDED and may_pause:
        pause(wrapper, attempt)
    elif attempt.outcome in NEVER_SUBMITTED:
        refuse(wrapper, attempt.message)
    elif attempt.outcome is Outcome.OUT_OF_FUNDS and not (was_stopped or watch.is_over_limit):
        _end_stopped_for_funds(wrapper, attempt, may_pause)
    else:
        _end_after_its_run(runner, watch, attempt, was_stopped)
        _note_verdict(runner, wrapper, attempt)


def refuse(wrapper: MinimalJobWrapper, message: str) -> None:
    """Fail a job for good. `fail_job` might resubmit it, only for it to be refused again."""
    # Galaxy cuts a dataset's message at 255 characters, but not the error stream.
    wrapper.fail(message, tool_stderr=message)


def _end_stopped_for_funds(wrapper: MinimalJobWrapper, attempt: Attempt, may_pause: bool) -> None:
    wrapper.reclaim_ownership()
    if attempt.was_stopped_unstarted and not wrapper.is_task:
        send_back(wrapper, attempt, REWOUND)
    elif may_pause:
        pause(wrapper, attempt)
    else:
        refuse(wrapper, attempt.message)


def _end_after_its_run(
    runner: "PayingJobRunner", watch: WatchedJob, attempt: Attempt, was_stopped: bool
) -> None:
    wrapper = watch.job_wrapper
    wrapper.reclaim_ownership()
    outcome = _refined_outcome(watch, attempt)
    if watch.is_over_limit:
        runner.fail_job(watch)
    elif was_stopped or outcome is Outcome.COMPLETED:
        if not embeds_metadata(wrapper):
            runner._handle_metadata_externally(wrapper, resolve_requirements=True)
        runner.finish_job(watch)
    elif outcome is Outcome.NODE_FAIL:
        # Left in place, the old id would be taken for the resubmission's after a restart.
        wrapper.set_external_id(None)
        why = " after a fault of the cluster" if attempt.runs else ", free of charge, as its node failed"
        runner.mark_as_resubmitted(watch, info=f"This job was resubmitted{why}.")
    elif outcome is Outcome.TIMEOUT and attempt.usage_source is UsageSource.NOT_LAUNCHED:
        watch.fail_message = _NEVER_LAUNCHED
        runner.fail_job(watch)
    else:
        watch.fail_message = _MESSAGES[outcome]
        if outcome is Outcome.TIMEOUT:
            watch.runner_state = watch.runner_states.WALLTIME_REACHED
        elif outcome is Outcome.OUT_OF_MEMORY:
            watch.runner_state = watch.runner_states.MEMORY_LIMIT_REACHED
        runner.fail_job(watch)


def _note_verdict(runner: "PayingJobRunner", wrapper: MinimalJobWrapper, attempt: Attempt) -> None:
    """Store Galaxy's verdict on the tool. It accepts some exit codes but 0, and fails some outputs."""
    verdict: str | None
    if wrapper.is_task:
        verdict = wrapper.get_state()
    else:
        ending = ending_of(read_history(wrapper.sa_session.connection(), wrapper.job_id), attempt.generation)
        verdict = ending.state if ending else None
    if verdict in ENDING_STATES:
        site = runner._site
        judged = site.spool.note_verdict(site.store, attempt, has_succeeded=verdict == _STATES.OK)
        if judged.outcome is not attempt.outcome:
            site.past_runs.learn_from(judged)


def _refined_outcome(watch: WatchedJob, attempt: Attempt) -> Outcome:
    """The outcome for Galaxy. COMPLETED means that the tool ran to its end, and Galaxy judges it."""
    assert attempt.outcome is not None
    if attempt.outcome in (Outcome.CANCELLED, Outcome.FAILED) and _was_killed_for_memory(watch.error_file):
        return Outcome.OUT_OF_MEMORY
    # An inherited job has no log of its runs, so its exit code is all the evidence there is.
    is_judged_by_exit_code = attempt.outcome is Outcome.FAILED or (
        attempt.outcome is Outcome.LOST and attempt.billing is Billing.INHERITED
    )
    return (
        Outcome.COMPLETED
        if is_judged_by_exit_code and os.path.exists(watch.exit_code_file)
        else attempt.outcome
    )


def _was_killed_for_memory(stderr_file: str) -> bool:
    """Without cgroups, Slurm reports such a job as cancelled or failed and says why only here."""
    try:
        with Path(stderr_file).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _STDERR_TAIL_BYTES))
            tail = file.read()
    except OSError:
        return False
    return b"Exceeded job memory limit" in tail or b"Exceeded step memory limit" in tail
