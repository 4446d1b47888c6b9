"""`make simulate` in small, and proof that it replays exactly and can fail."""

import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest
from sqlalchemy import update

from accounting.bank import BookingState
from accounting.ledger import bank
from galaxy_runner import pricing
from galaxy_runner.attempts import growth, opening, settlement, store
from galaxy_runner.attempts.attempt import Lack
from galaxy_runner.attempts.backend import Step
from galaxy_runner.attempts.credits_ahead import CreditsAhead
from galaxy_runner.attempts.jobs_ahead import JobsAhead
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.monitor import Monitor
from galaxy_runner.attempts.spool import Spool
from galaxy_runner.attempts.states import Transition
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.policy import decision, learned
from galaxy_runner.policy.purses import purses_of
from galaxy_runner.reconcile import free_runs
from tests.simulator import funds
from tests.simulator.summary import FUNDS_EVENTS, LONG_RUN_ATTEMPTS, WITNESSES, Summary, describe_failure
from tests.simulator.trace import WRAPPED_RUNS
from tests.simulator.world import simulate

SHORT_RUN = range(10)
# A guard's test stops at the first world in which harm is done.
SEARCH = range(100)
HARM = ("duplicate job", "lost job", "unheld run", "difference")


@pytest.fixture(scope="module")
def results():
    """A few more if need be, since any change to the code gives each world other faults."""
    played, summary = [], Summary()
    for result in map(simulate, range(4 * len(SHORT_RUN))):
        played.append(result)
        summary.add(result)
        if len(played) >= len(SHORT_RUN) and not (summary.missing_faults or summary.problems):
            break
    return played


@pytest.fixture
def summary(results):
    summary = Summary()
    for result in results:
        summary.add(result)
    return summary


def test_another_thread_takes_no_part_in_a_world(results):
    is_over = threading.Event()

    def doze():
        while not is_over.is_set():
            time.sleep(0.001)

    bystander = threading.Thread(target=doze)
    bystander.start()
    try:
        assert simulate(results[0].seed).digest == results[0].digest
    finally:
        is_over.set()
        bystander.join()


def test_a_short_run_meets_every_fault_and_is_clean(results, summary):
    for result in results:
        assert not result.problems, describe_failure(result)
    assert summary.missing_faults == []
    assert summary.problems == []


@pytest.mark.parametrize("event", FUNDS_EVENTS)
def test_even_a_short_run_fails_if_funds_never_came_to_some_event(summary, event):
    del summary.counts["Funds"][event]
    assert summary.problems == [f"missing event: there was no {event}"]


@pytest.mark.parametrize("witness", WITNESSES)
def test_and_if_no_wrapped_run_was_timed_by_some_witness(summary, witness):
    del summary.counts[WRAPPED_RUNS][witness]
    assert summary.problems == [f"missing event: no wrapped run was timed by {witness}"]


def test_a_long_run_in_which_a_fault_never_struck_fails(summary):
    summary.attempts = LONG_RUN_ATTEMPTS
    del summary.counts["Faults"]["crash"]
    assert summary.problems == ["missing fault: crash never struck"]


def test_worlds_replay_exactly_in_another_process_with_other_hashes(results):
    seeds = SHORT_RUN[:-4:-1]
    replay = subprocess.run(
        [sys.executable, "-m", "tests.simulator", "--world", *map(str, seeds)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"},
        capture_output=True,
        text=True,
    )
    expected = [f"World {seed} is clean (trace {results[seed].digest})." for seed in seeds]
    assert replay.stdout.splitlines() == expected, replay.stderr
    assert len({result.digest for result in results}) == len(results)


def without_compare_and_set(monkeypatch):
    compare_and_set = store._compare_and_set

    def overwrite(connection, attempt, *arguments):
        as_read = {"version": attempt.version, "state": attempt.state.value}
        connection.execute(update(attempts).filter_by(key=attempt.key), as_read)
        return compare_and_set(connection, attempt, *arguments)

    monkeypatch.setattr(store, "_compare_and_set", overwrite)


def without_the_fence_before_a_retry(monkeypatch):
    retry = Step.retry
    monkeypatch.setattr(Step, "retry", lambda *args, **more: replace(retry(*args, **more), needs_fence=False))


def without_storing_submitting_first(monkeypatch):
    def submit_and_then_store(self, attempt, script, *_):
        sending = {"submissions": attempt.submissions + 1, "sent_at": time.time()}
        step = self._ask_backend(attempt.after(Transition.SUBMIT, **sending), script, timeout_seconds=5)
        stored = self.site.store.move(attempt, Transition.SUBMIT, deadline_at=0, **sending)
        return (
            self._record(replace(step, attempt=stored))
            if step and self._backend.fence_or_close(step)
            else stored
        )

    monkeypatch.setattr(LifeCycle, "_submit", submit_and_then_store)


def without_the_banks_memory_of_a_charge(monkeypatch):
    charge, as_booking = bank.Ledger.charge, bank.as_booking

    def forgetful(row):
        is_charging = sys._getframe(1).f_code is charge.__code__
        return replace(as_booking(row), state=BookingState.HELD) if is_charging else as_booking(row)

    monkeypatch.setattr(bank, "as_booking", forgetful)


def without_the_release(monkeypatch):
    book = settlement._book
    monkeypatch.setattr(
        settlement, "_book", lambda bank, ended: None if ended.runs == () else book(bank, ended)
    )


def without_the_spool(monkeypatch):
    monkeypatch.setattr(Spool, "keep", lambda *_: None)


def without_cancellations(monkeypatch):
    stop = Monitor._stop_unwanted
    monkeypatch.setattr(Monitor, "_stop_unwanted", lambda self, poll: stop(self, replace(poll, live_jobs={})))


def without_stopping(monkeypatch):
    monkeypatch.setattr(growth, "jobs_to_stop", lambda *_: [])


def without_the_warning_time(monkeypatch):
    running_dry = growth._running_dry
    monkeypatch.setattr(growth, "_running_dry", lambda *given: running_dry(*given) | {"short_since": 1.0})


def without_the_margin_before_growth(monkeypatch):
    monkeypatch.setattr(growth, "needs_to_grow", lambda *_: True)


def without_running_jobs_coming_first(monkeypatch):
    monkeypatch.setattr(CreditsAhead, "room_in", lambda self, purse, *_: purse.balance.available)


def without_the_share(monkeypatch):
    monkeypatch.setattr(
        pricing, "purses_of", lambda *given: [each for each in purses_of(*given) if not each.is_share]
    )


def with_caps_in_every_world(monkeypatch):
    monkeypatch.setattr(funds, "_SHARE_OF_WORLDS_WITH_CAPS", 1)


def without_the_banks_check_of_a_cap(monkeypatch):
    with_caps_in_every_world(monkeypatch)
    monkeypatch.setattr(bank, "lock_cap", lambda *_: None)


def without_stopping_at_a_cap(monkeypatch):
    with_caps_in_every_world(monkeypatch)
    monkeypatch.setattr(growth, "_past_caps", lambda *_: [])


def without_telling_a_cap_from_the_projects_hours(monkeypatch):
    with_caps_in_every_world(monkeypatch)
    monkeypatch.setattr(growth, "_lack", lambda means, *_: Lack.BOTH if means.cap else Lack.HOURS)


def without_clearing_the_index(monkeypatch):
    index_waits = store.index_waits

    def index_only_waiting(connection, before, after):
        if not after.outcome:
            index_waits(connection, before, after)

    monkeypatch.setattr(store, "index_waits", index_only_waiting)


def without_sparing_wrapped_jobs_the_cap(monkeypatch):
    is_full_for = JobsAhead.is_full_for
    monkeypatch.setattr(JobsAhead, "is_full_for", lambda self, _: is_full_for(self, ""))


def without_the_waiver(monkeypatch):
    monkeypatch.setattr(Spool, "note_waiver", lambda *_: None)
    monkeypatch.setattr(opening, "waive", lambda store, attempt: attempt)
    monkeypatch.setattr(free_runs, "_noted_keys", lambda *_: [])


def without_the_sites_size_for_a_rerun(monkeypatch):
    what_is_kept = learned.what_is_kept
    for module in (pricing, decision):
        monkeypatch.setattr(
            module,
            "what_is_kept",
            lambda request, *rest: what_is_kept(replace(request, rerun_project=None), *rest),
        )


@pytest.mark.parametrize(
    ("take_out", "harm"),
    [
        (without_compare_and_set, HARM),
        (without_the_fence_before_a_retry, HARM),
        (without_storing_submitting_first, HARM),
        (without_the_banks_memory_of_a_charge, HARM),
        (without_the_release, "stray hold"),
        (without_the_spool, "lost ending"),
        (without_cancellations, "stray job"),
        (without_stopping, "excess debt"),
        (without_the_warning_time, "wrong stop"),
        (without_the_margin_before_growth, "needless write"),
        (without_running_jobs_coming_first, "unfair line"),
        (without_the_share, "exceeded share"),
        (without_the_banks_check_of_a_cap, "exceeded member cap"),
        (without_stopping_at_a_cap, "excess over a cap"),
        (without_telling_a_cap_from_the_projects_hours, "another's cap"),
        (without_clearing_the_index, "wrong index"),
        (without_sparing_wrapped_jobs_the_cap, "wrong cap"),
        (without_the_waiver, "paid twice"),
        (without_the_sites_size_for_a_rerun, "wrong size"),
    ],
)
def test_the_simulator_notices_a_guard_that_is_taken_out(take_out, harm):
    def does_harm(result):
        return any(problem.startswith(harm) for problem in result.problems)

    with pytest.MonkeyPatch.context() as monkeypatch:
        take_out(monkeypatch)
        failed = next(filter(does_harm, map(simulate, SEARCH)), None)
        assert failed
        assert simulate(failed.seed) == failed
    assert simulate(failed.seed).problems == []
    report = describe_failure(failed)
    assert f"make simulate WORLD={failed.seed}" in report
    assert "Galaxy: made for" in report
