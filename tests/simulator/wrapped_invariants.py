"""What must be true of the jobs of wrapped runners when a world is over."""

import math
from collections import Counter, defaultdict

from galaxy_runner.attempts.attempt import Outcome
from tests.simulator.trace import WRAPPED_RUNS, job_id_in

# The product takes a start or an end as seen within five seconds, and rounds.
_MARGIN_SECONDS = 6


def problems_of_wrapped_runs(world, books):
    entries = defaultdict(list)
    for entry in books.journal:
        entries[entry["booking_key"]].append(entry)
    attempts = [attempt for attempt in books.attempts if attempt["runner"]]
    for attempt in attempts:
        yield from _differences(world, attempt, entries[attempt["key"]])
    for run in world.remote.runs.values():
        yield from _unheld_runs(run)
        yield from _misreported_ends(world, run)
    yield from _duplicate_jobs(world)
    yield from _jobs_that_never_ran(world, attempts)


def _differences(world, attempt, entries):
    key, job = attempt["key"], world.galaxy.rows[job_id_in(attempt["key"])]
    charged = -sum(entry["amount"] for entry in entries if entry["project"] == job.project)
    runs = [run for run in world.remote.runs_by_key.get(key, ()) if run.has_run]
    if len(runs) > 1:
        yield f"duplicate job: {key} ran as {[run.id for run in runs]}"
    least = most = 0
    if runs and not job.is_free:
        world.trace.counts[WRAPPED_RUNS][attempt["usage_source"]] += 1
        run = runs[0]
        if attempt["usage_source"] == "unknown" and _was_watched(world, run):
            yield f"difference: {key} was left to an administrator, although its handler was up"
        least, most = run.cpus * _least_seconds(world, run), run.cpus * _most_seconds(run, attempt)
    if not least <= charged <= most:
        yield f"difference: {key} was charged {charged}, and should pay {least:.0f} to {most:.0f}"


def _was_watched(world, run):
    return world.witness.ended_by.get(run.key) is run.launcher.process


def _least_seconds(world, run):
    """All of it by honest metrics. Else what was witnessed, whatever the job wrote."""
    if run.outcome is Outcome.NODE_FAIL:
        return 0
    if run.is_collected and not run.forgery:
        return run.seconds - _MARGIN_SECONDS
    until = run.witnessed_until
    if _was_watched(world, run):
        until = run.heard_running_at if run.launcher.shows_running else run.ended_at
    return max(until - run.shown_at - 2, 0)


def _most_seconds(run, attempt):
    if run.outcome is Outcome.NODE_FAIL and attempt["outcome"] == "node_fail":
        return 0
    if run.is_collected and run.forgery == "metrics_raised":
        return (attempt["ended_at"] or math.inf) - attempt["sent_at"] + 1
    return _apparent_seconds(run) + _MARGIN_SECONDS


def _apparent_seconds(run):
    """Unless a witness shows each answer, a handler cannot tell silence from a job that runs on."""
    return run.seconds + (0 if run.launcher.shows_running else run.unheard_seconds)


def _unheld_runs(run):
    job = run.job
    least = 0 if job.is_free else run.cpus * max(job.sure_seconds, 1)
    if not run.outcome:
        yield f"stray job: #{run.id} of job {job.id} has not ended"
    elif not all(least <= credits <= run.cpus * job.limit_seconds for credits in run.held_credits):
        yield f"unheld run: #{run.id} of job {job.id} needed {least}, and had {run.held_credits}"


def _misreported_ends(world, run):
    job = run.job
    if run.outcome in (Outcome.CANCELLED, Outcome.NODE_FAIL) and run.is_collected:
        yield f"lost job: job {job.id} was killed, and Galaxy took it for a success"
    has_cause = job.state == "deleted" or run.key in world.witness.stopped_keys
    is_overdue = _apparent_seconds(run) + 1 > job.limit_seconds
    if run.outcome is Outcome.CANCELLED and not (has_cause or is_overdue):
        yield f"lost job: job {job.id} was killed although it was wanted"
    if run.outcome is Outcome.COMPLETED and not (has_cause or is_overdue or run.is_collected):
        yield f"lost job: job {job.id} ran to its end, and its result was thrown away"


def _duplicate_jobs(world):
    """One that died with its handler may be run again."""
    done = [run for run in world.remote.runs.values() if run.has_run and run.outcome is not Outcome.NODE_FAIL]
    runs = Counter((run.job.id, run.generation) for run in done)
    for (job_id, _), count in runs.items():
        if count > 1:
            yield f"duplicate job: job {job_id} ran {count} times"


def _jobs_that_never_ran(world, attempts):
    for attempt in attempts:
        job = world.galaxy.rows[attempt["galaxy_job_id"]]
        has_cause = job.is_misspecified or job.id in world.witness.too_dear
        if attempt["outcome"] in ("refused", "unfunded", "rejected") and not has_cause:
            yield f"lost job: {attempt['key']} was {attempt['outcome']} without cause"
