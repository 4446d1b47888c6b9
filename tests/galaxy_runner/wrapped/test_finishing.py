"""What it takes to finish a job is kept until its end is stored, since its handler may die meanwhile."""

import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from galaxy.jobs.runners import JobState
from galaxy.jobs.runners.local import LocalJobRunner
from galaxy.model import WorkerProcess
from sqlalchemy import create_engine, insert

from galaxy_runner.galaxy_tables import galaxy_time
from galaxy_runner.runner.witnesses import base, pulsar
from galaxy_runner.runner.witnesses.local import LocalWitness
from galaxy_runner.runner.witnesses.pulsar import PolledPulsarWitness, QueuePulsarWitness
from galaxy_runner.wrapped import sightings
from galaxy_runner.wrapped.records import FINISHING, STOPPING_FOR_FUNDS, Entry
from galaxy_runner.wrapped.sightings import Sighting


class Runner:
    """Finishes a job in the steps of Galaxy's Pulsar runner."""

    def __init__(self, removes=True, clean_error=None):
        self.steps, self._removes, self._clean_error = [], removes, clean_error
        self.bursar_sightings = {1: Sighting("key")}

    def get_client_from_state(self, job_state):
        return SimpleNamespace(clean=self._clean)

    def finish_job(self, job_state):
        client = self.get_client_from_state(job_state)
        if self._removes:
            client.clean()
        self.steps.append("stored")

    def _clean(self):
        if self._clean_error:
            raise self._clean_error
        self.steps.append("removed")


class Witnessed(PolledPulsarWitness, Runner):
    pass


@pytest.mark.parametrize(
    ("ways", "steps"),
    [({}, ["stored", "removed"]), ({"removes": False}, ["stored"]), ({"clean_error": OSError()}, ["stored"])],
)
def test_a_job_is_removed_from_pulsar_only_once_its_end_is_stored(ways, steps):
    runner = Witnessed(**ways)
    runner.finish_job(SimpleNamespace(job_wrapper=SimpleNamespace(job_id=1)))
    assert runner.steps == steps


@pytest.mark.parametrize(
    ("state", "is_finished"), [("deleting", False), ("stop", False), ("deleted", True), ("stopped", True)]
)
def test_a_job_that_galaxy_has_killed_is_finished_only_once_its_new_state_is_stored(state, is_finished):
    finish = Mock(return_value=None)
    stock = type("Stock", (), {"_update_job_state_for_status": finish})
    job_state = Mock(bursar_sighting=Sighting("key"), **{"job_wrapper.get_state.return_value": state})
    kept = type("Polled", (PolledPulsarWitness, stock), {})()._update_job_state_for_status(
        job_state, "cancelled"
    )
    assert (finish.called, kept) == (is_finished, None if is_finished else job_state)


def test_a_slow_message_is_not_taken_for_the_last_of_those_that_waited(monkeypatch):
    clock, was_catching_up = SimpleNamespace(time=lambda: 0), []
    monkeypatch.setattr(pulsar, "time", clock)

    class Slow:
        app = Mock()

        def _update_job_state_for_status(self, *_):
            clock.time = lambda: 10
            was_catching_up.append(runner.bursar_is_catching_up())

    runner = type("Queue", (QueuePulsarWitness, Slow), {})()
    runner.bursar_reading_since = runner.bursar_heard_at = 0
    wrapper = Mock(job_id=1, get_job=lambda: Mock(job_runner_external_id="1"))
    runner._update_job_state_for_status(Mock(job_wrapper=wrapper), "failed", {"job_id": "1"})
    for now in (11, 20):
        clock.time = lambda now=now: now
        was_catching_up.append(runner.bursar_is_catching_up())
    assert was_catching_up == [True, True, False]


def test_the_messages_that_waited_are_not_taken_for_read_while_galaxy_recovers_its_jobs(monkeypatch):
    clock = SimpleNamespace(time=lambda: 0, sleep=time.sleep)
    monkeypatch.setattr(pulsar, "time", clock)
    stock = type("Stock", (), {"app": Mock(), "start": Mock(), "_should_stop": False})
    runner = type("Queue", (QueuePulsarWitness, stock), {"bursar_claim_dropped_results": list})()
    taker = runner.app.job_manager.job_handler.job_queue.monitor_thread
    taker.ident = None
    runner.start()
    clock.time = lambda: 500
    was_catching_up = [runner.bursar_is_catching_up()]
    taker.ident = 1
    runner.bursar_await_recovery()
    for now in (502, 504):
        clock.time = lambda now=now: now
        was_catching_up.append(runner.bursar_is_catching_up())
    assert was_catching_up == [True, True, False]


def test_a_job_runs_on_while_its_kill_waits_for_the_messages(monkeypatch):
    now, killed_at = [100], []
    clock = SimpleNamespace(time=lambda: now[-1], sleep=lambda _: now.append(now[-1] + 1))
    for module in (base, pulsar, sightings):
        monkeypatch.setattr(module, "time", clock)
    runner, sighting = QueuePulsarWitness(), Sighting(recovered_at=100, awaits_answer=True)
    runner.bursar_sightings = {1: sighting}
    runner.bursar_reading_since, runner.bursar_heard_at = 100, 120
    runner.get_client = lambda *_: SimpleNamespace(kill=lambda: killed_at.append(now[-1]))
    runner.stop_job(Mock(job_id=1))
    assert killed_at == [sighting.running_at] == [sighting.ended_at] == [123]


@pytest.mark.parametrize(
    ("finishers", "age_seconds", "askers"),
    [
        ([], 0, []),
        (["own"], 0, ["own"]),
        (["other"], 0, ["other"]),
        (["other", "own"], 0, ["own"]),
        # Whichever starts first writes a new note.
        (["other"], 700, ["own", "other"]),
    ],
)
def test_one_handler_asks_again_for_results_that_a_crash_left_unfetched(finishers, age_seconds, askers):
    job = SimpleNamespace(handler="own", state_history=[])
    notes = [pulsar._finishing_note(job, each) for each in finishers]
    history = [Entry("waiting", each, time.time() - age_seconds) for each in notes]
    assert all(each.startswith(FINISHING) for each in notes)
    starting = ("own", "other", "third")
    assert [each for each in starting if pulsar._is_left_to(each, job, history, live=())] == askers


@pytest.mark.parametrize(("silent_seconds", "asks"), [(90, False), (700, True)])
def test_results_that_take_long_are_left_to_the_handler_that_fetches_them(silent_seconds, asks):
    job = SimpleNamespace(handler="own", state_history=[])
    history = [Entry("waiting", pulsar._finishing_note(job, "other"), time.time() - 3600)]
    with create_engine("sqlite://").connect() as connection:
        WorkerProcess.__table__.create(connection)
        beat = {"server_name": "other", "update_time": galaxy_time(time.time() - silent_seconds)}
        connection.execute(insert(WorkerProcess), beat)
        assert pulsar._is_left_to("own", job, history, pulsar._live_handlers(connection)) is asks


def test_so_does_one_that_was_given_the_job_after_it_had_begun_to_fetch_them():
    job = SimpleNamespace(handler="own", state_history=[])
    history = [Entry("waiting", pulsar._finishing_note(job, "other"), time.time())]
    job.handler = "other"
    assert pulsar._is_left_to("other", job, history, live=())


@pytest.mark.parametrize("was_stopped", [False, True])
def test_a_job_that_was_stopped_as_it_waited_for_a_worker_is_not_launched_later(monkeypatch, was_stopped):
    history = [Entry("queued", None, 0), *[Entry("waiting", STOPPING_FOR_FUNDS, 1)] * was_stopped]
    monkeypatch.setattr(base, "read_history", lambda *_: history)
    monkeypatch.setattr(base, "read_jobs", lambda *_: {1: Mock(state="queued", runner_id="local")})
    launched = []
    runner = type("Local", (base.Witness, type("Stock", (), {"queue_job": launched.append})), {})()
    runner.bursar_sightings, runner.sa_session, runner.bursar_is_outdated = {}, Mock(), lambda _: False
    runner.queue_job(Mock(job_id=1, job_destination=Mock(runner="local")))
    assert bool(launched) is not was_stopped


def test_an_answer_that_was_held_up_does_not_show_that_a_job_ran_meanwhile(monkeypatch):
    clock = SimpleNamespace(time=lambda: 100)
    monkeypatch.setattr(pulsar, "time", clock)

    class HeldUp:
        def check_watched_item(self, job_state):
            clock.time = lambda: 500
            return self._update_job_state_for_status(job_state, "running")

        def _update_job_state_for_status(self, job_state, *_):
            return job_state

    job_state = Mock(bursar_sighting=Sighting())
    type("Polled", (PolledPulsarWitness, HeldUp), {})().check_watched_item(job_state)
    assert job_state.bursar_sighting.running_at == 100


def test_a_job_keeps_its_exit_code_until_its_end_is_stored_and_other_files_still_go(tmp_path):
    directory, elsewhere = tmp_path / "1", tmp_path / "1.sh"
    directory.mkdir()
    exit_code = directory / "galaxy_1.ec"
    for path in (exit_code, elsewhere, directory / "tool_stdout", directory / "tool_stderr"):
        path.write_text("0")
    kept = []
    wrapper = Mock(job_id=1, working_directory=str(directory), cleanup_job="always", get_id_tag=lambda: "1")
    wrapper.check_tool_output.return_value = "ok"
    wrapper.finish = lambda *_, **__: kept.extend(each for each in (exit_code, elsewhere) if each.exists())
    runner = object.__new__(type("Local", (LocalWitness, LocalJobRunner), {}))
    runner.bursar_sightings, runner.sa_session = {1: Sighting("key")}, Mock()
    state = JobState(wrapper, None)
    state.job_file = str(elsewhere)
    runner._finish_or_resubmit_job(state, "", "")
    assert kept == [exit_code]
