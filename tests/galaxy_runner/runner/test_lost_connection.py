"""Galaxy's own loops, on a session whose connection is lost in the middle of a transaction."""

from contextvars import copy_context
from queue import Queue
from unittest.mock import Mock

import pytest
from sqlalchemy import create_engine, exc, text

from galaxy_runner.runner.outages import GalaxyDatabaseDown, HalfQueuedJobs, noticing_outage, roll_back


@pytest.fixture
def runner(postgres):
    """Only what the loops need. A whole Galaxy meets this moment by chance."""
    from galaxy.model.base import ModelMapping

    from galaxy_runner.runner import BursarJobRunner

    engine = create_engine(postgres.create_database())
    runner = BursarJobRunner.__new__(BursarJobRunner)
    runner.app = Mock(model=ModelMapping([], engine), config=Mock(job_runner_monitor_sleep=0))
    runner.sa_session = runner.app.model.context
    runner.watched, runner.monitor_queue, runner.work_queue, runner._should_stop = [], Queue(), Queue(), False
    yield runner
    runner.sa_session.remove()
    engine.dispose()


def lose_connection(session):
    pid = session.scalar(text("SELECT pg_backend_pid()"))
    with session.get_bind().connect() as other:
        assert other.scalar(text("SELECT pg_terminate_backend(:pid, 10000)"), {"pid": pid})


def test_the_monitor_goes_on(runner):
    from galaxy.jobs.runners import STOP_SIGNAL

    answers = []

    def check():
        answers.append(runner.sa_session.scalar(text("SELECT 1")))
        if len(answers) == 1:
            lose_connection(runner.sa_session)
        else:
            runner.monitor_queue.put(STOP_SIGNAL)

    runner.check_watched_items = check
    copy_context().run(runner.monitor)
    assert answers == [1, 1]
    assert not runner.sa_session.registry.registry


def test_a_worker_goes_on(runner, monkeypatch):
    from galaxy.jobs.runners import STOP_SIGNAL

    # Galaxy adds this level when it starts.
    monkeypatch.setattr("galaxy.jobs.runners.log.trace", Mock(), raising=False)
    session, answers = runner.sa_session, []
    job = Mock(job_wrapper=Mock(_job_io=None))
    runner.work_queue.put((lambda _: lose_connection(session), job))
    runner.work_queue.put((lambda _: answers.append(session.scalar(text("SELECT 1"))), job))
    runner.work_queue.put((STOP_SIGNAL, None))
    runner.run_next()
    assert answers == [1]
    assert runner.work_queue.empty()


def test_the_session_can_be_rolled_back_and_used_again(runner):
    lose_connection(runner.sa_session)
    roll_back(runner.sa_session)
    assert runner.sa_session.scalar(text("SELECT 1")) == 1


def test_an_error_that_follows_from_a_lost_commit_is_an_outage(runner):
    session = runner.sa_session

    def finish_or_fail_as_galaxy_does():
        try:
            session.commit()
        except exc.DBAPIError:
            session.scalar(text("SELECT 1"))

    lose_connection(session)
    with pytest.raises(GalaxyDatabaseDown), noticing_outage(session):
        finish_or_fail_as_galaxy_does()


@pytest.mark.parametrize("state", ["new", "resubmitted"])
@pytest.mark.parametrize("is_offered_again", [False, True])
def test_a_job_that_was_half_queued_is_offered_again_once(runner, state, is_offered_again):
    session = runner.sa_session
    runner._half_queued, runner._offered = HalfQueuedJobs(session), {}
    session.execute(text("CREATE TABLE job (id int, state text, update_time timestamp)"))
    session.execute(text("INSERT INTO job VALUES (7, :state)"), {"state": state})
    session.commit()

    def enqueue():
        session.execute(text("UPDATE job SET state = 'queued'"))
        session.commit()
        return True

    def enqueue_until_cut_off():
        # Galaxy offers the job again by itself only if the outage came before this commit.
        if not is_offered_again:
            enqueue()
        lose_connection(session)
        session.execute(text("SELECT 1"))

    wrapper = Mock(job_id=7, get_job=lambda: Mock(state=state), enqueue=enqueue_until_cut_off)
    wrapper.fail = lambda *_, **__: session.execute(text("SELECT 1"))
    with pytest.raises(exc.SQLAlchemyError):
        runner.put(wrapper)
    if is_offered_again:
        wrapper.enqueue = enqueue
        runner.put(wrapper)
    runner._half_queued.undo()
    found = session.scalar(text("SELECT state FROM job")), runner.work_queue.qsize()
    assert found == (("queued", 1) if is_offered_again else (state, 0))
