"""A handler dies, or a reply is lost, at each point of an attempt: one job, one hold, one charge."""

import errno
import itertools
import time
from dataclasses import replace
from pathlib import Path

import pytest

from accounting.bank import BookingState, Unreachable
from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.backend import MOST_LOST_SUBMISSIONS, OutcomeUnknown, Step
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.states import CLOSED_STATES, State
from galaxy_runner.reconcile import Options, reconcile
from galaxy_runner.slurm.backend import SlurmBackend
from galaxy_runner.slurm.search import SlurmSearch
from galaxy_runner.slurm.submitters import Sbatch
from galaxy_runner.wrapped.sizes import LOCAL, size_of
from tests.galaxy_runner.attempts.harness import (
    HOUR,
    SMALL,
    UNTIL_TOLD,
    Portal,
    accounted_cpu_seconds,
    wait_for,
)
from tests.galaxy_runner.attempts.planting import overwrite

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")

SHORT_DEADLINE = {"submit_deadline_seconds": 10}
# Opening, marking the hold, holding, admitting, marking the submission, submitting, storing the id,
# storing the end, charging and closing.
EFFECTS_OF_AN_ATTEMPT = 10


class Killed(BaseException):
    """No `except Exception` sees it, as none sees `kill -9`."""


def doom(portal, fatal_moment):
    """Kills the portal at one of the moments just before and just after each of its effects."""
    moments = itertools.count()

    def mortal(effect):
        def call(*arguments, **options):
            if next(moments) == fatal_moment:
                raise Killed
            result = effect(*arguments, **options)
            if next(moments) == fatal_moment:
                raise Killed
            return result

        return call

    store = portal.site.store
    for owner, names in [
        (store, ["add", "move", "move_within_caps", "move_into_backend"]),
        (portal.bank, ["hold", "charge", "release"]),
        (portal.submitter, ["submit"]),
    ]:
        for name in names:
            setattr(owner, name, mortal(getattr(owner, name)))


def slurm_jobs_of(slurm, job):
    names = slurm.run("squeue", "-h", "-t", "all", "-o", "%j %T").stdout.splitlines()
    return [line.split()[1] for line in names if job.attempt.job_key in line]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_handler_killed_at_every_point(request, slurm, make_portal, database):
    url = request.getfixturevalue("postgres").create_database() if database == "postgresql" else None
    books = make_portal(slurm, url, dispatch=SHORT_DEADLINE)
    portals = [Portal(books.config_path, f"handler{n}") for n in range(2 * EFFECTS_OF_AN_ATTEMPT)]
    jobs = [portal.create("sleep 1") for portal in portals]
    for moment, portal in enumerate(portals):
        doom(portal, moment)
    deaths = []

    def live_a_round():
        for portal, job in zip(portals, jobs, strict=True):
            try:
                portal.round() if job.attempt else portal.send(portal.open(job))
            except Killed:
                deaths.append(portal.handler)
                portal.submitter = Sbatch()
                portal.restart()

    wait_for(
        lambda: all(job.attempt and job.attempt.state in CLOSED_STATES for job in jobs),
        "every job to be settled",
        between=live_a_round,
    )
    assert len(deaths) == len(portals)
    for job in jobs:
        assert (job.attempt.number, job.attempt.outcome, job.starts) == (1, Outcome.COMPLETED, 1)
        assert slurm_jobs_of(slurm, job) == ["COMPLETED"]
    balance = books.balance()
    used = sum(accounted_cpu_seconds(slurm, job.attempt.external_id) for job in jobs)
    assert (balance.reserved, balance.amount) == (0, 100 * HOUR - used)


def test_a_timed_out_submission_that_slurm_accepted_is_adopted(slurm, make_portal, intercept):
    portal = make_portal(slurm)
    intercept("sbatch", '$REAL "$@" >/dev/null; echo "Socket timed out on send/recv operation" >&2; exit 1')
    job = portal.start("sleep 1")
    assert job.attempt.state is State.SUBMITTING
    portal.run_until_closed()
    assert (job.attempt.submissions, job.starts, slurm_jobs_of(slurm, job)) == (1, 1, ["COMPLETED"])
    assert portal.booking(job).state is BookingState.CHARGED


def test_a_submission_that_arrives_after_it_was_given_up_does_not_run(slurm, make_portal):
    class Delayed:
        def submit(self, submission):
            self.submission = submission
            raise OutcomeUnknown("no reply")

    portal = make_portal(slurm, dispatch={"submit_deadline_seconds": 600})
    portal.submitter = delayed = Delayed()
    job = portal.start(UNTIL_TOLD)
    portal.submitter = Sbatch()
    portal.round()
    assert job.attempt.state is State.SUBMITTING, "nothing is sent again before the deadline"
    job.attempt = overwrite(portal.site, job.attempt, deadline_at=time.time())
    portal.run_until(lambda: job.attempt.state is State.SUBMITTED)

    late = Sbatch().submit(delayed.submission)
    wait_for(lambda: slurm.job_state(late) == "FAILED", "the late arrival to give up")
    (job.directory / "go").touch()
    portal.run_until_closed()
    assert (job.attempt.outcome, job.starts) == (Outcome.COMPLETED, 1)
    assert job.attempt.cost == accounted_cpu_seconds(slurm, job.attempt.external_id)


class RealUsersDirectory:
    """Refuses the handler's links, as a directory does that a site's script has given away."""

    def __init__(self, monkeypatch, when_taken_back=lambda: None):
        self.changes_of_owner = 0
        self._when_taken_back = when_taken_back
        link = Path.symlink_to

        def link_if_ours(path, target):
            if not (self.is_taken_back or path.is_symlink()):
                raise PermissionError
            link(path, target)

        monkeypatch.setattr(Path, "symlink_to", link_if_ours)

    @property
    def is_taken_back(self):
        return self.changes_of_owner % 2 == 1

    def chown(self, attempt, uid):
        self.changes_of_owner += 1
        if self.is_taken_back:
            self._when_taken_back()


@pytest.fixture
def in_doubt(slurm, make_portal, intercept, mocker):
    """A portal, its job, and what makes that job's unanswered submission arrive after all."""
    portal = make_portal(slurm)
    submit = mocker.spy(portal.submitter, "submit")
    intercept("sbatch", "echo 'Socket timed out' >&2; exit 1")
    job = portal.start()
    intercept("sbatch", None)
    (submission,) = submit.call_args.args

    def arrive():
        late = Sbatch().submit(submission)
        wait_for(lambda: slurm.job_state(late) in ("COMPLETED", "FAILED"), "the late arrival to end")
        return late

    return portal, job, arrive


def give_up(portal, job, chown):
    portal.life_cycle = LifeCycle(portal.site, portal.handler, portal, SlurmBackend(chown=chown))
    job.attempt = overwrite(portal.site, job.attempt, deadline_at=1)
    portal.watch()


def test_nor_does_it_run_as_the_real_user_once_its_hold_is_released(in_doubt, monkeypatch):
    portal, job, arrive = in_doubt
    job.is_wanted = False
    give_up(portal, job, RealUsersDirectory(monkeypatch).chown)
    portal.run_until_closed()
    arrive()
    assert (job.attempt.state, job.starts) == (State.RELEASED, 0)


def test_a_job_that_starts_as_its_directory_is_taken_back_gets_it_again(in_doubt, monkeypatch):
    portal, job, arrive = in_doubt
    directory = RealUsersDirectory(monkeypatch, when_taken_back=arrive)
    give_up(portal, job, directory.chown)
    portal.run_until_closed()
    assert (job.attempt.outcome, job.starts, directory.changes_of_owner) == (Outcome.COMPLETED, 1, 2)


def test_a_job_that_meets_the_fence_of_an_unstored_retry_is_to_run_again(slurm, in_doubt):
    portal, job, arrive = in_doubt
    # As far as a handler gets that then dies, or has lost the database.
    assert SlurmBackend().fence_or_close(Step.never_arrived(job.attempt))
    late = arrive()
    portal.run_until_closed()
    assert (job.attempt.outcome, job.starts) == (Outcome.NODE_FAIL, 0)
    assert job.attempt.cost == accounted_cpu_seconds(slurm, late)


@pytest.mark.parametrize("looker", ["handler", "reconcile"])
def test_a_later_submission_is_no_stray_to_one_who_read_the_attempt_before(
    slurm, in_doubt, monkeypatch, looker
):
    portal, job, _ = in_doubt
    poll, seen = SlurmBackend.poll, []

    def send_again_then_poll(backend, attempts, lag_seconds):
        monkeypatch.setattr(SlurmBackend, "poll", poll)
        step = Step.never_arrived(portal.site.store.get(job.attempt.key))
        assert backend.fence_or_close(step)
        job.attempt = portal.site.store.take(step)
        job.attempt = overwrite(portal.site, job.attempt, native_spec=f"{job.attempt.native_spec} --hold")
        portal.send(job)
        seen.append(poll(backend, attempts, lag_seconds))
        return seen[0]

    monkeypatch.setattr(SlurmBackend, "poll", send_again_then_poll)
    if looker == "handler":
        portal.life_cycle.run_round([job.attempt])
    else:
        site = portal.site
        reconcile(site.config, site.books, SlurmBackend(), SlurmSearch(), Options(fix=True, wait_seconds=1))
    second = job.attempt.external_id
    assert seen[0].later_jobs == {job.attempt.key: (second,)}
    assert slurm.job_state(second) == "PENDING"
    slurm.run("scontrol", "release", second)
    portal.run_until_closed()
    assert (job.attempt.outcome, job.starts) == (Outcome.COMPLETED, 1)


def test_a_later_submission_that_restored_books_lack_is_cancelled(slurm, make_portal):
    portal = make_portal(slurm)
    job = portal.open(portal.create("sleep 600"))
    job.attempt = overwrite(portal.site, job.attempt, submissions=2)
    portal.send(job)
    third = job.attempt.external_id
    job.attempt = overwrite(portal.site, job.attempt, submissions=1, external_id=None, state=State.SUBMITTING)
    portal.watch()
    wait_for(lambda: slurm.job_state(third) == "CANCELLED", "the job to be cancelled")


def test_the_portal_gets_no_id_of_a_submission_that_may_yet_be_given_up(slurm, in_doubt, mocker):
    """After a restart it would pass for the id of a job that another runner had sent."""
    portal, job, _ = in_doubt
    (submission,) = portal.submitter.submit.call_args.args
    queued = Sbatch().submit(replace(submission, arguments=[*submission.arguments, "--hold"]))
    outage = mocker.patch.object(portal.site.store, "take", side_effect=Unreachable("down"))
    portal.watch()
    assert (outage.call_count, job.attempt.external_id) == (1, None)
    mocker.stop(outage)
    portal.watch()
    assert job.attempt.external_id == queued
    slurm.run("scontrol", "release", queued)
    portal.run_until_closed()
    assert (job.attempt.outcome, job.starts) == (Outcome.COMPLETED, 1)


def test_a_submission_that_cannot_be_fenced_keeps_its_hold(in_doubt, monkeypatch, caplog):
    portal, job, _ = in_doubt
    RealUsersDirectory(monkeypatch)
    give_up(portal, job, chown=None)
    assert (job.attempt.state, portal.balance().reserved) == (State.SUBMITTING, HOUR)
    assert "its directory is out of reach" in caplog.text


@pytest.mark.parametrize("arrives_first", [False, True])
def test_a_handler_that_stops_leaves_no_submission_in_doubt(in_doubt, arrives_first):
    portal, job, arrive = in_doubt
    slurm_job_id = arrive() if arrives_first else None
    portal.life_cycle.wind_up()
    left = portal.site.store.get(job.attempt.key)
    assert (left.state, left.external_id) == (State.SUBMITTED if arrives_first else State.HELD, slurm_job_id)
    if not arrives_first:
        arrive()
    assert job.starts == arrives_first
    portal.restart()
    portal.open(job)
    portal.run_until_closed()
    assert (job.attempt.outcome, job.starts) == (Outcome.COMPLETED, 1)


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE])
def test_a_job_whose_marker_cannot_be_read_is_not_sent_again(in_doubt, mocker, caplog, code):
    portal, job, arrive = in_doubt
    arrive()
    failing = mocker.patch("os.readlink", side_effect=OSError(code, "The file server fails"))
    portal.life_cycle.wind_up()
    assert not SlurmBackend().fence_or_close(Step.never_arrived(job.attempt))
    mocker.stop(failing)
    assert portal.site.store.get(job.attempt.key).state is State.SUBMITTING
    assert "May yet start" in caplog.text
    portal.run_until_closed()
    assert (job.attempt.outcome, job.starts) == (Outcome.COMPLETED, 1)


@pytest.mark.parametrize("error", [PermissionError, OSError])
def test_it_names_one_that_it_cannot_fence_and_goes_on(in_doubt, intercept, mocker, caplog, error):
    portal, first, _ = in_doubt
    intercept("sbatch", "echo 'Socket timed out' >&2; exit 1")
    second = portal.start()
    link = Path.symlink_to

    def link_unless_first(path, target):
        if first.directory in path.parents:
            raise error
        link(path, target)

    mocker.patch.object(Path, "symlink_to", link_unless_first)
    portal.life_cycle.wind_up()
    states = [portal.site.store.get(job.attempt.key).state for job in (first, second)]
    assert states == [State.SUBMITTING, State.HELD]
    assert f"({first.attempt.key}) May yet start" in caplog.text
    assert f"({second.attempt.key}) May yet start" not in caplog.text


def test_of_two_copies_of_one_submission_the_one_that_ran_counts(slurm, make_portal, intercept):
    portal = make_portal(slurm)
    intercept("sbatch", '$REAL "$@" >/dev/null; exec $REAL --hold "$@"')
    job = portal.start(UNTIL_TOLD)
    held_twin = job.attempt.external_id
    portal.run_until(lambda: slurm.job_state(held_twin) == "CANCELLED", "the other copy to be cancelled")
    (job.directory / "go").touch()
    portal.run_until_closed()
    assert (job.attempt.outcome, job.starts) == (Outcome.COMPLETED, 1)
    assert job.attempt.external_id != held_twin


def test_an_error_that_is_misread_as_a_rejection_cannot_run_a_job_for_free(slurm, make_portal, intercept):
    portal = make_portal(slurm)
    intercept("sbatch", '$REAL --hold "$@" >/dev/null; echo "an error nobody has seen yet" >&2; exit 1')
    job = portal.start()
    assert job.attempt.outcome is Outcome.REJECTED
    slurm.run("scontrol", "release", f"jobname=g{job.job.id_tag}::alpha::{job.attempt.key}")
    wait_for(lambda: slurm_jobs_of(slurm, job) == ["FAILED"], "the job to give up")
    assert job.starts == 0


def test_retries_of_lost_submissions_are_limited(slurm, make_portal, intercept, monkeypatch):
    portal = make_portal(slurm)
    intercept("sbatch", 'echo "Zero Bytes were transmitted or received" >&2; exit 1')
    job = portal.start(spec=SMALL)
    real_time, hours = time.time, itertools.count()
    monkeypatch.setattr(time, "time", lambda: real_time() + HOUR * next(hours))
    portal.run_until_closed()
    assert (job.attempt.outcome, job.attempt.submissions) == (Outcome.REJECTED, MOST_LOST_SUBMISSIONS)
    assert portal.booking(job).state is BookingState.RELEASED


def test_a_rebuilt_galaxy_does_not_adopt_the_old_job_with_the_same_id(make_portal):
    portal = make_portal()
    old = portal.open(portal.create())
    new = portal.open(portal.create(id_tag=old.job.id_tag, created_at=old.job.created_at + 86400))
    assert new.attempt.key != old.attempt.key
    assert portal.balance().reserved == 2 * HOUR


def test_a_job_that_was_settled_meanwhile_keeps_its_outcome_despite_a_stray_later_attempt(make_portal, slurm):
    portal = make_portal(slurm)
    job = portal.start()
    portal.run_until_closed(job)
    settled = job.attempt
    # As from a runner that woke from a stall, and still took the job for its own.
    request = replace(job.job.request, native_spec="", runner=LOCAL, size=size_of(LOCAL, {}))
    stray = portal.life_cycle.open(replace(job.job, request=request))
    assert portal.life_cycle.withdraw(stray, Outcome.HANDED_BACK).number == 2
    portal.restart()
    recovered = portal.life_cycle.open(replace(job.job, external_id=settled.external_id))
    assert (recovered.key, recovered.outcome) == (settled.key, Outcome.COMPLETED)
