"""Galaxy reads all jobs that are being deleted at once, and commits only after it has had the last killed."""

from unittest.mock import Mock

import pytest
from galaxy import model
from sqlalchemy import create_engine, insert, update
from sqlalchemy.orm import Session

from galaxy_runner.runner.billing import BillingJobRunner
from galaxy_runner.runner.deleted_outputs import _jobs_without_outputs

JOBS = model.Job.__table__


@pytest.fixture
def session():
    engine = create_engine("sqlite://")
    model.Base.metadata.create_all(engine)
    with Session(engine) as session:
        session.execute(insert(JOBS), [{"id": 1, "state": "deleting"}, {"id": 2, "state": "running"}])
        yield session


def test_a_job_that_was_launched_meanwhile_is_stopped_by_its_id(session):
    job, stopped_ids = session.get_one(model.Job, 1), []
    session.connection().execute(update(JOBS).values(job_runner_external_id="7"))
    runner = Mock(sa_session=session)
    runner._wrapped.stop_job = lambda wrapper: stopped_ids.append(wrapper.get_job().job_runner_external_id)
    BillingJobRunner.stop_job(runner, Mock(get_job=lambda: job))
    assert stopped_ids == ["7"]


def test_the_search_for_jobs_without_outputs_does_not_wait_for_their_rows(session):
    assert [job.id for job in session.scalars(_jobs_without_outputs(), {"ids": [1, 2]})] == [2]
