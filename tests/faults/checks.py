"""What must be true after a campaign. Each problem starts with the name of its kind."""

import math
import re
from collections import Counter, defaultdict

from tests.faults.plan import DRY_CREDITS, ENDLESS, HOUR, TIMED

# A job is stopped for what it will have used two rounds later, and times are rounded to seconds.
_FORESEEN_CREDITS = 4
# How far the charge of a wrapped runner's job may be from the time that the job logged.
WITHIN_SECONDS = 10
# A runner need not wait for a job that it has killed.
_SECONDS_TO_DIE = 2
# Finishing a handler's work is the job of `reconcile`. Mending one of these would hide a handler's mistake.
MISTAKES_OF_HANDLERS = ("wrong_charge", "missing_charge", "missing_hold", "unknown_job")


def problems_in(evidence):
    checks = (
        overdrafts,
        _duplicate_jobs,
        _lost_jobs,
        _stray_jobs,
        stray_holds,
        _unheld_runs,
        _differences,
        _differences_from_logs,
        _wrong_holds,
        _wrong_stops,
        _events_left_out,
    )
    return [problem for check in checks for problem in check(evidence)]


def overdrafts(evidence):
    """Entries of one account are written under its lock, so the journal replays every moment."""
    available = Counter()
    for entry in evidence.journal:
        allocation = entry["allocation_id"]
        available[allocation] += entry["amount"] - entry["reserved"]
        if entry["kind"] in ("hold", "growth") and available[allocation] < 0:
            yield f"overdraft: the hold {entry['booking_key']} left {available[allocation]} credits"


def _duplicate_jobs(evidence):
    for number, starts in evidence.starts.items():
        if len({job_id for job_id, _ in starts}) > 1 or len(set(starts)) < len(starts):
            yield f"duplicate job: job {number} started as {starts}"
    for name, runs in _grouped(evidence.slurm_runs, lambda run: run.name).items():
        if len(job_ids := {run.job_id for run in runs}) > 1:
            yield f"duplicate job: {name} was submitted as {sorted(job_ids)}"


def _lost_jobs(evidence):
    for job in evidence.jobs:
        ending = evidence.endings.get(job.number)
        if ending == "error" and evidence.died_with_handler(job):
            continue
        if ending not in job.allowed_endings:
            yield f"lost job: job {job.number} ({job.fault}) is {ending}, not {sorted(job.allowed_endings)}"
        elif ending != "deleted" and job.tool != ENDLESS and not evidence.starts[job.number]:
            yield f"lost job: job {job.number} ({job.fault}) is {ending}, and never ran"


def _stray_jobs(evidence):
    for run in evidence.slurm_runs:
        if run.state in ("PENDING", "RUNNING"):
            yield f"stray job: Slurm job {run.job_id} ({run.name}) is {run.state}"


def stray_holds(evidence):
    for booking in evidence.bookings:
        if booking["state"] == "held":
            yield f"stray hold: {booking['key']} is still held"
    for attempt in evidence.attempts:
        if attempt["state"] not in ("settled", "released"):
            yield f"stray hold: the attempt {attempt['key']} is {attempt['state']}"
    for allocation in evidence.allocations:
        if allocation["reserved"]:
            yield f"stray hold: allocation {allocation['id']} has {allocation['reserved']} credits reserved"


def _unheld_runs(evidence):
    """A job that ran was held for once, in full if its user chose the time, and until it had ended."""
    entries = _grouped(evidence.journal, lambda entry: entry["booking_key"])
    for job, key, ended_at in _runs_of_scripts(evidence):
        own = [entry for entry in entries[key] if entry["reserved"]]
        changes = [entry["reserved"] for entry in own]
        # In an account that is in debt, one charge may end a hold in two entries.
        steps = " ".join(entry["kind"] for entry in own)
        is_held = re.fullmatch("hold( growth)*( charge| release){1,2}", steps) and not sum(changes)
        if not is_held or (job.tool == TIMED and changes != [job.cpus * HOUR, -job.cpus * HOUR]):
            yield f"unheld run: job {job.number} on {job.cpus} CPUs was held for as {changes}"
        elif own[-1]["at"] < (ended_at or 0):
            yield f"unheld run: the hold of job {job.number} ended before the job did"


def _runs_of_scripts(evidence):
    """Each with its job, its attempt's key and its end."""
    runs = _grouped(evidence.slurm_runs, lambda run: run.job_id)
    for job in evidence.jobs:
        if not job.runner:
            for job_id in {job_id for job_id, _ in evidence.starts[job.number]} & runs.keys():
                yield job, runs[job_id][-1].key, runs[job_id][-1].ended_at
        elif times := evidence.logged_times[job.number]:
            own = [each for each in evidence.attempts if each["galaxy_job_id"] == job.number]
            sent = [
                (each["sent_at"], each["key"]) for each in own if (each["sent_at"] or math.inf) < times[0]
            ]
            yield job, max(sent)[1] if sent else None, times[-1] - _SECONDS_TO_DIE


def _most_used(evidence):
    """By key, in credits."""
    used = Counter()
    for run in evidence.slurm_runs:
        used[run.key] += run.cpu_seconds
    for attempt in evidence.attempts:
        if attempt["runner"] and attempt["sent_at"]:
            job = evidence.jobs[attempt["galaxy_job_id"] - 1]
            used[attempt["key"]] = job.cpus * (evidence.logged_seconds(job) + WITHIN_SECONDS)
    return used


def _wrong_holds(evidence):
    """A booking has what the journal has taken, and grows to little more than twice what its job has used."""
    entries = _grouped(evidence.journal, lambda entry: entry["booking_key"])
    most_used = _most_used(evidence)
    for booking in evidence.bookings:
        key, held = booking["key"], booking["held_credits"]
        if held != (taken := sum(max(entry["reserved"], 0) for entry in entries[key])):
            yield f"wrong hold: the booking of {key} has {held} credits, and the journal {taken}"
        used = most_used[key]
        if (
            any(entry["kind"] == "growth" for entry in entries[key])
            and held > 2 * used + 4 * _FORESEEN_CREDITS
        ):
            yield f"wrong hold: {key} grew to {held} credits, and used only {used}"


def _wrong_stops(evidence):
    """Only a project that has run dry has jobs stopped or refused, and a warning comes before a stop."""
    dry_projects = {job.project for job in evidence.jobs if job.tool == ENDLESS}
    most_used = _most_used(evidence)
    for project, attempts in _grouped(evidence.attempts, lambda attempt: attempt["project"]).items():
        used = sum(most_used[attempt["key"]] for attempt in attempts)
        is_dry = project in dry_projects and used >= DRY_CREDITS - _FORESEEN_CREDITS
        warned_at = min((each["short_since"] for each in attempts if each["short_since"]), default=math.inf)
        for attempt in attempts:
            key, stopped_at = attempt["key"], attempt["stopped_at"]
            if (stopped_at or attempt["outcome"] in ("out_of_funds", "unfunded")) and not is_dry:
                yield f"wrong stop: {key} is {attempt['outcome']}, and {project} has used only {used} credits"
            elif stopped_at and stopped_at <= warned_at:
                yield f"wrong stop: {key} was stopped with no warning before"
            elif attempt["outcome"] == "out_of_funds" and "run out of hours" not in attempt["message"]:
                yield f"wrong stop: {key} was stopped with no reason"


def _events_left_out(evidence):
    """In each project that runs dry a hold grows, can grow no more, and its job is stopped."""
    least = len({job.project for job in evidence.jobs if job.tool == ENDLESS})
    for name, count in evidence.events_of_funds.items():
        if count < least:
            yield f"missing event: {name} {count} times, not {least}"


def _differences(evidence):
    """A job pays for the Slurm job that ran its script, or that its attempt ended with before it could.

    Any other is a late submission that was turned away, and costs nothing. Nor does a run that Slurm lost.
    """
    runs = _grouped(evidence.slurm_runs, lambda run: run.job_id)
    attempts = _grouped(evidence.attempts, lambda attempt: attempt["galaxy_job_id"])
    used_in_all = 0
    for job in evidence.jobs:
        charged = evidence.charge_of(job)
        if job.runner:
            used_in_all += charged
            continue
        job_ids = {job_id for job_id, _ in evidence.starts[job.number]}
        launched = [attempt for attempt in attempts[job.number] if attempt["usage_source"] != "not_launched"]
        job_ids |= {attempt["external_id"] for attempt in launched} - {None}
        if missing := [job_id for job_id in job_ids if not runs[job_id]]:
            yield f"difference: sacct does not have Slurm job {missing[0]} of job {job.number}"
        used = sum(run.cpu_seconds for job_id in job_ids for run in runs[job_id] if run.state != "NODE_FAIL")
        used_in_all += used
        if charged != used:
            yield f"difference: job {job.number} ({job.fault}) was charged {charged}, and sacct has {used}"
    expected = sum(evidence.credits_by_project.values()) - used_in_all
    left = sum(allocation["amount"] for allocation in evidence.allocations)
    if left != expected:
        yield f"difference: the accounts have {left} credits, and by sacct should have {expected}"


def _differences_from_logs(evidence):
    """A wrapped runner's job pays once, for about as long as it logged that it ran."""
    for job in evidence.jobs:
        if evidence.died_with_handler(job):
            if charged := evidence.charge_of(job):
                yield f"difference: job {job.number} died with its handler, and was charged {charged}"
        elif job.runner:
            seconds, logged = evidence.charge_of(job) / job.cpus, evidence.logged_seconds(job)
            is_unpaid = evidence.starts[job.number] and not seconds and job.fault != "deleted_at_random"
            if is_unpaid or max(evidence.witnessed_seconds(job) - seconds, seconds - logged) > WITHIN_SECONDS:
                yield f"difference: job {job.number} paid for {seconds} s, and logged {logged:.0f} s"


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def faults_left_out(plan, faults):
    """A campaign that is clean because it broke nothing proves nothing."""
    least = Counter(job.fault for job in plan.jobs if job.fault)
    least.update(outage.subject for outage in plan.outages)
    least.update(plan.other_faults)
    # The last of these may be due only when every job has ended.
    least["deleted_at_random"] //= 2
    least["killed_at_random"] = len(plan.kills) // 2
    least["reconcile_run"] = 1
    return [f"missing fault: {name} {faults[name]} times, not {least[name]}" for name in least - faults]
