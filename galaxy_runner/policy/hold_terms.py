"""A job's hold as users read it: what it follows from, and how to make sure that the job is never stopped."""

from typing import NamedTuple

from galaxy_runner.config import Config
from galaxy_runner.policy.decision import Decision
from galaxy_runner.policy.holds import Timing
from galaxy_runner.policy.request import Request
from galaxy_runner.policy.wording import counted, duration
from galaxy_runner.sizing.run_times import RunTimes

# The samples repeat it as the help of the form's time.
IN_GENERAL = (
    "Enter a time, and the job is never stopped for lack of hours within it: all of that time is held from "
    "the start. With none, the job holds what it is likely to cost and more as it runs, but may be stopped "
    "if the project runs out. It costs at most the price of its time limit, and pays for the time it takes."
)
_NEVER_STOPPED = "It is never stopped for lack of hours."
_MAY_BE_STOPPED = "It may be stopped if the project runs out of hours"
_SAFE_WITHIN_ENTERED_TIME = f"{_MAY_BE_STOPPED}, but never within a time that you enter on the form."


class HoldTerms(NamedTuple):
    """What a job is told of its first hold."""

    # whole_limit, entered_time, hours_left, past_runs or first_slice.
    basis: str
    why: str
    may_be_stopped: bool
    advice: str


def hold_terms(
    request: Request,
    config: Config,
    decision: Decision,
    held_seconds: int,
    run_times: RunTimes | None,
    knows_limit: bool = True,
) -> HoldTerms:
    """Unless it `knows_limit`, a rule may yet give the job more time than the decision has."""
    if decision.holds_whole_limit and (knows_limit or config.holds.whole):
        whose = "you chose the time" if decision.time_chosen_by_user else "the portal has it so"
        return HoldTerms("whole_limit", f"It holds its whole time limit, as {whose}.", False, _NEVER_STOPPED)
    if held_seconds <= decision.sure_seconds:
        basis, because = "entered_time", "the time that you entered"
    elif held_seconds < Timing(decision.seconds, decision.sure_seconds, run_times).likely_seconds(
        config.holds
    ):
        basis, because = "hours_left", "less than is usual, as the project has so little for you"
    elif run_times:
        basis, because = "past_runs", f"going by {counted(run_times.runs, 'past run')} of its tool"
    else:
        basis, because = "first_slice", "a first slice, as there are no past runs to go by"
    grows = " The hold grows as the job runs." if held_seconds < decision.seconds else ""
    why = f"It holds the price of {duration(held_seconds)}, {because}.{grows}"
    return HoldTerms(basis, why, True, _how_to_make_sure(request, config, decision, knows_limit))


def _how_to_make_sure(request: Request, config: Config, decision: Decision, knows_limit: bool) -> str:
    offers_time = any(
        field.means == "time" and (request.offered is None or name in request.offered)
        for name, field in config.form.items()
    )
    if not offers_time:
        return f"{_MAY_BE_STOPPED}. Its form has no time to choose, so see that the project has enough."
    if not (knows_limit and decision.has_time_limit):
        return _SAFE_WITHIN_ENTERED_TIME
    if not decision.resources_final:
        return f"{_MAY_BE_STOPPED}. To make sure that it never is, choose its time on the form."
    limit = duration(decision.seconds)
    if decision.sure_seconds:
        return (
            f"{_MAY_BE_STOPPED}, but not in its first {duration(decision.sure_seconds)}. "
            f"To make sure that it never is, enter its whole limit of {limit} as the time."
        )
    return f"{_SAFE_WITHIN_ENTERED_TIME} That time is held, and the portal's limit of {limit} stays."


def short_jobs_warning(project: str, jobs: int, is_at_cap: bool = False) -> str:
    """For a user with running jobs whose holds cannot grow."""
    if is_at_cap:
        return (
            f"Ask now for a higher cap in project '{project}'. Yours has no more hours for "
            f"{counted(jobs, 'running job')}, which will soon be stopped unless it is raised or your "
            "other jobs leave some. Deleting jobs that you do not need frees what they hold."
        )
    return (
        f"Ask now for more hours for project '{project}'. It has none free for "
        f"{counted(jobs, 'running job')} of yours, which will soon be stopped unless hours are added or "
        "other jobs leave some. Deleting jobs that you do not need frees what they hold."
    )


def stopped_to_resume(project: str, is_at_cap: bool = False) -> str:
    """For a stopped job at a site that pauses such jobs."""
    advice = f"Ask for more hours for project '{project}', which had run out."
    if is_at_cap:
        advice = f"Ask for a higher cap in project '{project}', where you had reached yours."
    return (
        f"{advice} "
        "This job was stopped, pays for the time that it ran, and starts from the beginning when resumed."
    )
