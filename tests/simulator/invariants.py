"""What must be true in a world. Each problem starts with its kind, and names a job or a key."""

from collections import Counter, defaultdict
from types import SimpleNamespace

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.backend import MOST_LOST_SUBMISSIONS
from galaxy_runner.attempts.site import spool_of
from tests.faults.checks import overdrafts, stray_holds
from tests.simulator.sizing import problems_of_sizing
from tests.simulator.trace import job_id_in
from tests.simulator.wrapped_invariants import problems_of_wrapped_runs

RESTING_STATES = ("ok", "error", "deleted", "paused")
_TABLES = {"attempts": "key", "bookings": "key", "journal": "id", "allocations": "id"}


def problems_in(world):
    """When it is over. The books are read by plain SQL, and compared with what the scheduler really did."""
    rows = {
        name: world.database.query(f"SELECT * FROM bursar_{name} ORDER BY {by}")
        for name, by in _TABLES.items()
    }
    books = SimpleNamespace(**rows)
    checks = (
        _duplicate_jobs,
        _lost_jobs,
        _stray_jobs,
        _unheld_runs,
        _wrong_holds,
        _differences,
        _exceeded_caps,
        problems_of_wrapped_runs,
        problems_of_sizing,
        _audit,
    )
    return [
        *overdrafts(books),
        *(each for check in checks for each in check(world, books)),
        *stray_holds(books),
    ]


def lost_endings(world, attempts):
    """At each poll. An ending that Galaxy has acted on is kept, since a real scheduler may have forgotten."""
    for attempt in attempts:
        if not attempt.outcome and (key := attempt.key) in world.galaxy.ended_submissions:
            (row,) = world.database.query(f"SELECT * FROM bursar_attempts WHERE key = '{key}'")
            is_due = not row["outcome"] and row["submissions"] == world.galaxy.ended_submissions[key]
            if is_due and not (spool_of(world.config).directory / f"{key}.json").exists():
                yield f"lost ending: Galaxy was told of {key}, and neither the database nor the spool has it"


def holds_left_by(world, attempt):
    """At each transition, since `reconcile` would mend it. Only a hold that came late is left to that."""
    if attempt.closed_at and attempt.admitted_at and world.funds.held_credits[attempt.key]:
        yield f"stray hold: {attempt.key} was closed with its hold in place"


def uncancelled_jobs(world, ids):
    """After each round. Left alone these jobs end by themselves, so the end of the world shows nothing."""
    for job_id in sorted(ids):
        token = world.scheduler.jobs[job_id].record.submission.token
        yield f"stray job: a round saw #{job_id} for {token}, which nobody wants, and did not cancel it"


def _runs_by_number(world):
    """By job id and run number: the scheduler's jobs that began its script."""
    runs = defaultdict(list)
    for job in world.scheduler.jobs.values():
        if job.has_run:
            runs[job.record.submission.script[:2]].append(job)
    return runs


def _duplicate_jobs(world, books):
    for (job_id, _), runs in _runs_by_number(world).items():
        if len(runs) > 1:
            yield f"duplicate job: job {job_id} ran as {[run.record.id for run in runs]}"


def _lost_jobs(world, books):
    """Every job ends, and Galaxy is told what really became of it."""
    runs = _runs_by_number(world)
    for job in world.galaxy.rows.values():
        if job.state not in RESTING_STATES:
            yield f"lost job: job {job.id} is still {job.state}"
        for number, told in enumerate(job.outcomes):
            own = runs[job.id, number]
            if own and own[0].record.submission.key in world.witness.stopped_keys:
                yield from _misreported_stops(job, own[0], told)
            elif own and own[0].is_cancelled_by_product:
                yield f"lost job: job {job.id} was cancelled although it was wanted"
            elif (
                own
                and told is not own[0].record.outcome
                and not (told is Outcome.LOST and own[0].is_record_late)
            ):
                yield f"lost job: job {job.id} ended as {own[0].record.outcome}, and Galaxy was told {told}"
            elif not own and not _had_cause_not_to_run(world, job, number, told):
                yield f"lost job: job {job.id} never ran, and Galaxy was told {told}"


def _misreported_stops(job, run, told):
    """It may have ended by itself before the cancellation came."""
    truth = Outcome.OUT_OF_FUNDS if run.record.outcome is Outcome.CANCELLED else run.record.outcome
    if told is not truth and not (told is Outcome.LOST and run.is_record_late):
        yield f"lost job: job {job.id} was to be stopped and ended as {truth}, and Galaxy was told {told}"


def _had_cause_not_to_run(world, job, number, told):
    scheduler = world.scheduler
    if told is Outcome.REFUSED:
        return job.is_misspecified or job.id in world.witness.too_dear
    if told is Outcome.REJECTED:
        is_given_up = scheduler.submissions_begun[job.id, number] >= MOST_LOST_SUBMISSIONS
        return is_given_up or (job.id, number) in scheduler.rejected
    if told is Outcome.UNFUNDED:
        return job.id in world.witness.too_dear
    if told is Outcome.OUT_OF_FUNDS:
        return job.id in map(job_id_in, world.witness.stopped_keys)
    if told is Outcome.LOST:
        own = (
            each for each in scheduler.jobs.values() if each.record.submission.script[:2] == (job.id, number)
        )
        return any(each.is_record_late for each in own)
    # Galaxy runs it again.
    return told is Outcome.NODE_FAIL


def _stray_jobs(world, books):
    for job in world.scheduler.jobs.values():
        if not job.record.outcome:
            yield f"stray job: the scheduler still has {job.record.submission.token}"


def _unheld_runs(world, books):
    """A job that pays has a hold from the start of each run to its end, for at least its sure time."""
    for job in world.scheduler.jobs.values():
        submission = job.record.submission
        row, cpus = world.galaxy.rows[submission.script.job_id], submission.resources.cpus
        least, most = (0, 0) if row.is_free else (cpus * max(row.sure_seconds, 1), cpus * row.limit_seconds)
        if not all(least <= credits <= most for credits in job.held_credits):
            yield f"unheld run: {submission.token} needed {least} to {most}, and had {job.held_credits}"


def _wrong_holds(world, books):
    taken = Counter()
    for entry in books.journal:
        taken[entry["booking_key"]] += max(entry["reserved"], 0)
    for booking in books.bookings:
        if (held := booking["held_credits"]) != taken[key := booking["key"]]:
            yield f"wrong hold: the booking of {key} has {held} credits, and the journal {taken[key]}"


def _used_credits(world, free_keys):
    """By job id."""
    used = Counter()
    for job in world.scheduler.jobs.values():
        job_id = job.record.submission.script.job_id
        if not world.galaxy.rows[job_id].is_free and job.record.submission.key not in free_keys:
            used[job_id] += sum(run.resources.cpus * run.seconds for run in job.record.runs)
    return used


def _differences(world, books):
    """The charges of wrapped runners have a margin, and a check of their own."""
    # Which runs may be free has a check of its own too.
    free_keys = {attempt["key"] for attempt in books.attempts if attempt["waived_seconds"] is not None}
    used, charged, wrapped_credits = _used_credits(world, free_keys), Counter(), 0
    wrapped_keys = {attempt["key"] for attempt in books.attempts if attempt["runner"]}
    for entry in books.journal:
        if (key := entry["booking_key"]) in wrapped_keys:
            wrapped_credits -= entry["amount"]
        elif key:
            charged[job_id_in(key), entry["project"]] -= entry["amount"]
        if entry["kind"] == "correction" and key not in free_keys:
            yield f"difference: the first charge or release of {key} had to be corrected"
    for job in world.galaxy.rows.values():
        if (paid := charged[job.id, job.project]) != used[job.id]:
            yield f"difference: job {job.id} was charged {paid}, and used {used[job.id]}"
    expected = sum(each.total() for each in world.funds.deposits.values()) - used.total() - wrapped_credits
    expected -= sum(each.total() for each in world.funds.undrawn.values())
    if (left := sum(each["amount"] for each in books.allocations)) != expected:
        yield f"difference: the accounts have {left} credits, and should have {expected}"


def _exceeded_caps(world, books):
    scheduler, (partition,) = world.scheduler, world.config.partitions
    for name, cap, most in (
        ("max_jobs_in_slurm", world.config.dispatch.most_jobs_sent, scheduler.most_jobs_at_once),
        ("max_jobs", partition.max_jobs, scheduler.most_jobs_at_once),
        ("max_jobs_per_user", partition.max_jobs_per_user, scheduler.most_jobs_of_one_user),
    ):
        if cap and most > cap:
            yield f"exceeded cap: the scheduler had {most} jobs at once, and {name} is {cap}"


def _audit(world, books):
    return [f"audit: {fault}" for fault in world.books.bank.audit().faults]
