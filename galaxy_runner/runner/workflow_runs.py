"""Finds a job's history, workflow run and step. It is asked for every job, so it remembers the runs."""

import json
import threading
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from cachetools import LRUCache, cached
from galaxy import model
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from galaxy_runner.attempts.analysis import Analysis
from galaxy_runner.galaxy_tables import epoch_seconds
from galaxy_runner.sizing.run_times import tool_family

RUN_UUID = "__workflow_invocation_uuid__"
_RUNS_REMEMBERED = 2000
_Invoked, _Mapped = model.WorkflowInvocationStep, model.ImplicitCollectionJobsJobAssociation
_MAPPING = select(_Mapped.implicit_collection_jobs_id).where(_Mapped.job_id == bindparam("job_id"))
_STEP_OF_JOB = select(_Invoked.workflow_step_id).where(
    _Invoked.workflow_invocation_id == bindparam("run_id"),
    (_Invoked.job_id == bindparam("job_id")) | _Invoked.implicit_collection_jobs_id.in_(_MAPPING),
)


class _Run(NamedTuple):
    """The run that made a job, which may be a subworkflow's."""

    id: int
    # Its step is the path to this run from the outermost.
    analysis: Analysis
    # The number and the tool of each step, by its id.
    steps: dict[int, tuple[int, str]]


def analysis_of(app: Any, job: Any, history_made_at: datetime | None) -> Analysis:
    if history_made_at is None:
        return Analysis()
    run = _run_of(app, job) if RUN_UUID in job.raw_param_dict() else None
    if run is None:
        return _of_history(app, job.history_id, history_made_at)
    return replace(run.analysis, step=f"{run.analysis.step}{_step_number(app.model.context, run, job)}")


def invocation_of(session: Session, job: Any) -> Any:
    """By the job's own parameters, which unlike its step's link to it are there from the start."""
    uuid = json.loads(job.raw_param_dict()[RUN_UUID])
    runs = select(model.WorkflowInvocation).filter_by(history_id=job.history_id, uuid=uuid)
    return session.scalars(runs).first()


def links_above(session: Session, run: Any) -> Iterator[Any]:
    """From a subworkflow's run to each parent in turn."""
    links = select(model.WorkflowInvocationToSubworkflowInvocationAssociation)
    while run and (link := session.scalars(links.filter_by(subworkflow_invocation_id=run.id)).first()):
        yield link
        run = link.parent_workflow_invocation


def _of_history(app: Any, history_id: int, made_at: datetime) -> Analysis:
    return Analysis(
        history_id=history_id,
        history_encoded_id=app.security.encode_id(history_id),
        history_created_at=epoch_seconds(made_at),
    )


@cached(
    LRUCache(_RUNS_REMEMBERED),
    key=lambda app, job: (job.history_id, job.raw_param_dict()[RUN_UUID]),
    lock=threading.Lock(),
)
def _run_of(app: Any, job: Any) -> _Run | None:
    session, encode = app.model.context, app.security.encode_id
    own = outermost = invocation_of(session, job)
    if own is None:
        return None
    path = ""
    for link in links_above(session, own):
        outermost, path = link.parent_workflow_invocation, f"{link.workflow_step.order_index + 1}.{path}"
    stored_id = outermost.workflow.stored_workflow_id
    analysis = replace(
        _of_history(app, job.history_id, job.history.create_time),
        invocation_id=outermost.id,
        invocation_encoded_id=encode(outermost.id),
        invocation_created_at=epoch_seconds(outermost.create_time),
        workflow_encoded_id=stored_id and encode(stored_id),
        step=path,
    )
    step = model.WorkflowStep
    steps = session.execute(
        select(step.id, step.order_index, step.tool_id).filter_by(workflow_id=own.workflow_id)
    )
    return _Run(own.id, analysis, {id_: (index + 1, tool_family(tool or "")) for id_, index, tool in steps})


def _step_number(session: Session, run: _Run, job: Any) -> int | str:
    """Where Galaxy has not linked the job to its step yet, the tool tells, if only one step has it."""
    step_id = session.connection().scalar(_STEP_OF_JOB, {"run_id": run.id, "job_id": job.id})
    if step_id in run.steps:
        return run.steps[step_id][0]
    numbers = [number for number, tool in run.steps.values() if tool == tool_family(job.tool_id or "")]
    return numbers[0] if len(numbers) == 1 else "?"
