"""Finds the workflow run that a job repeats, so that the project which that run named pays again.

Galaxy's "Rerun" and "Run Job Again" drop an invocation's `resource_params`, and record no link to what they
repeat. So a rerun is known by what it is: the same user running the same workflow or tool on the same data.
"""

from collections.abc import Collection, Iterable
from datetime import datetime
from functools import cache
from typing import Any

from galaxy import model
from galaxy.util.tool_version import remove_version_from_guid
from sqlalchemy import ColumnElement, Select, bindparam, select
from sqlalchemy.orm import Session, object_session

from galaxy_runner.portal.histories import ONE_REQUEST, copied_from, first_run, inputs_of, source_of
from galaxy_runner.runner.workflow_runs import RUN_UUID, invocation_of, links_above

_Run = model.WorkflowInvocation
# Galaxy adds these to a job's parameters itself.
_NOT_ENTERED = ("__", "chromInfo", "dbkey")
# The newest, among which the repeated one is looked for.
_MOST_CANDIDATES = 200


def repeated_run(job: Any, history_made_at: datetime | None) -> Any:
    """The newest run with `resource_params` that the job, or the run of which it is a step, repeats."""
    session = object_session(job)
    if session is None or job.user_id is None or history_made_at is None:
        return None
    where = {"job": job.id, "history": job.history_id, "before": history_made_at + ONE_REQUEST}
    if not session.connection().scalar(_may_repeat(), where):
        return None
    histories = [job.history, source_of(job.history), *(each.history for each in _datasets(job))]
    own = {each.id for each in histories if each is not None and each.user_id == job.user_id}
    candidates = session.scalars(_runs_with_resources(), {"ids": list(own), "until": job.create_time}).all()
    if not candidates:
        return None
    step = job if RUN_UUID in job.raw_param_dict() else _repeated_step(session, job, own)
    run = step and _whole_run(session, step)
    if run is None or run.resource_parameters:
        return run
    work = _work_of_run(run)
    return next((each for each in candidates if each.id < run.id and _work_of_run(each) == work), None)


@cache
def _may_repeat() -> Select[tuple[bool]]:
    """False for most jobs, which then load none of Galaxy's objects."""
    inputs, dataset = model.JobToInputDatasetAssociation, model.HistoryDatasetAssociation
    of_inputs = select(dataset.history_id).join_from(inputs, inputs.dataset)
    histories = of_inputs.where(inputs.job_id == bindparam("job")).union(select(bindparam("history")))
    runs = select(_Run.id).where(_Run.history_id.in_(histories), _has_resources())
    return select(first_run().exists() | runs.exists())


def _has_resources() -> ColumnElement[bool]:
    return _Run.input_parameters.any(type=model.WorkflowRequestInputParameter.types.RESOURCE_PARAMETERS)


@cache
def _runs_with_resources() -> Select[tuple[Any]]:
    return (
        select(_Run)
        .where(_Run.history_id.in_(bindparam("ids")), _Run.create_time <= bindparam("until"))
        .where(_has_resources())
        .order_by(_Run.id.desc())
        .limit(_MOST_CANDIDATES)
    )


def _repeated_step(session: Session, job: Any, history_ids: Collection[int]) -> Any:
    jobs, inputs = model.Job, model.JobToInputDatasetAssociation
    query = select(jobs).where(
        jobs.history_id.in_(history_ids),
        jobs.id < job.id,
        # The project of an imported history's run was somebody else's choice.
        jobs.imported.is_not(True),
        jobs.tool_id.startswith(_tool(job), autoescape=True),
        jobs.parameters.any(name=RUN_UUID),
    )
    if datasets := _datasets(job):
        query = query.where(jobs.input_datasets.any(inputs.dataset.has(dataset_id=datasets[0].dataset_id)))
    steps = session.scalars(query.order_by(jobs.id.desc()).limit(_MOST_CANDIDATES)).all()
    work = _work_of_job(job)
    return next((step for step in steps if _work_of_job(step) == work), None)


def _whole_run(session: Session, step: Any) -> Any:
    """Of a job that a workflow made, however deep in subworkflows."""
    run = invocation_of(session, step)
    for link in links_above(session, run):
        run = link.parent_workflow_invocation
    return run


def _work_of_job(job: Any) -> tuple[str, object]:
    """A rerun often mends a parameter, so those count only where there is no data to go by."""
    if datasets := _datasets(job):
        return _tool(job), {each.dataset_id for each in datasets}
    entered = job.raw_param_dict().items()
    return _tool(job), {name: value for name, value in entered if not name.startswith(_NOT_ENTERED)}


def _work_of_run(run: Any) -> tuple[int, object]:
    workflow = run.workflow.stored_workflow_id
    if items := inputs_of(run):
        return workflow, set(_originals(items))
    entered = [each for each in run.input_step_parameters if each.workflow_step]
    return workflow, {each.workflow_step.order_index: each.parameter_value for each in entered}


def _originals(items: Iterable[Any]) -> Iterable[tuple[str, int]]:
    """Galaxy copies a run's inputs into the history of its results."""
    for item in items:
        while (source := copied_from(item)) is not None:
            item = source
        yield item.history_content_type, item.id


def _datasets(job: Any) -> list[Any]:
    return [each.dataset for each in job.input_datasets if each.dataset is not None]


def _tool(job: Any) -> str:
    return str(remove_version_from_guid(job.tool_id or "") or job.tool_id)
