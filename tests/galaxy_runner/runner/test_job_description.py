"""What is read from a resubmitted job's destination, and from the work that a job repeats."""

import json
from unittest.mock import Mock
from uuid import uuid4

from galaxy import model
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from galaxy_runner.runner.job_description import _own_params
from galaxy_runner.runner.reruns import repeated_run
from galaxy_runner.runner.workflow_runs import RUN_UUID


def test_a_rules_destination_without_an_id_is_not_taken_for_the_default():
    params = {"nativeSpecification": "--mem=900", "bursar_free": True}
    default = Mock(params={"native_specification": "--mem=100"})
    job_config = Mock(destinations={"slurm": [default]}, get_destination=lambda _: default)
    wrapper = Mock(job_destination=Mock(id=None, params=params), app=Mock(job_config=job_config))
    assert _own_params(wrapper, is_resubmission=True) == params


def test_a_step_that_is_run_again_in_another_history_is_found_by_its_input():
    engine = create_engine("sqlite://")
    model.Base.metadata.create_all(engine)
    with Session(engine) as session:
        user = model.User(email="member@example.org", password="unused")
        first, second = model.History(user=user), model.History(user=user)
        data = model.HistoryDatasetAssociation(history=first, dataset=model.Dataset(), flush=False)
        run, kind = model.WorkflowInvocation(), model.WorkflowRequestInputParameter
        run.history, run.workflow, run.uuid = first, model.Workflow(), uuid4()
        run.input_parameters.append(kind(name="project", value="lab", type=kind.types.RESOURCE_PARAMETERS))
        session.add(run)

        def job_in(history, *inputs):
            job = model.Job()
            job.user, job.history, job.tool_id = user, history, "copy"
            for each in inputs:
                job.add_input_dataset("input", each)
            session.add(job)
            session.commit()
            return job

        job_in(first, data).add_parameter(RUN_UUID, json.dumps(run.uuid.hex))
        assert repeated_run(job_in(second, data), second.create_time) is run
        assert repeated_run(job_in(second), second.create_time) is None
