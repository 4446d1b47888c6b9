"""The description of a Galaxy job that the life cycle takes: its request, its user and its destination."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from galaxy import model
from galaxy.jobs import MinimalJobWrapper
from galaxy.util import asbool, parse_resource_parameters
from sqlalchemy import bindparam, select
from sqlalchemy.orm import object_session

from galaxy_runner.attempts.attempt import Billing
from galaxy_runner.attempts.opening import Job
from galaxy_runner.galaxy_tables import ends_generation, epoch_seconds, free_run_in
from galaxy_runner.parameters import OBSERVE_PARAM, SPEC_PARAMS
from galaxy_runner.policy.request import HOUSEKEEPING_TOOL_IDS, HOUSEKEEPING_TOOL_TYPES
from galaxy_runner.portal.context import account_of, chosen_project
from galaxy_runner.portal.destinations import blank_request, offered_by
from galaxy_runner.portal.histories import choice_for
from galaxy_runner.portal.hooks import HISTORY_PREFERENCE
from galaxy_runner.portal.workflow_field import bounds_of, labels_of
from galaxy_runner.runner.real_user import unix_uid_of
from galaxy_runner.runner.reruns import repeated_run
from galaxy_runner.runner.workflow_runs import analysis_of
from galaxy_runner.wrapped.records import read_histories

_STATES = model.Job.states
# Loading a user or a history as an object costs a handler several times as much.
_PREFERENCES_AND_HISTORY = select(
    select(model.UserPreference.value)
    .filter_by(user_id=bindparam("user"), name="extra_user_preferences")
    .order_by(model.UserPreference.id.desc())
    .limit(1)
    .scalar_subquery(),
    select(model.History.create_time).filter_by(id=bindparam("history")).scalar_subquery(),
)


def describe(
    wrapper: MinimalJobWrapper,
    workflow_form: Mapping[str, str],
    observe_everywhere: bool,
    external_id: str | None,
    runner: str = "",
) -> Job:
    app, job, connection = wrapper.app, wrapper.get_job(), wrapper.sa_session.connection()
    entries = read_histories(connection, [job.id])[job.id]
    whose = {"user": job.user_id, "history": job.history_id}
    stored_preferences, history_made_at = connection.execute(_PREFERENCES_AND_HISTORY, whose).one()
    preferences = _preferences_in(stored_preferences)
    is_resubmission = any(entry.state == _STATES.RESUBMITTED for entry in entries)
    params = _own_params(wrapper, is_resubmission)
    invocation = _stored_mapping(job, "__workflow_resource_params__")
    form = _form_values(job)
    choice = choice_for(app, preferences, job.history) if preferences.get(HISTORY_PREFERENCE) else None
    run = None if invocation else repeated_run(job, history_made_at)
    if run and choice and choice.made_at > epoch_seconds(run.create_time):
        run = None  # Or nothing in the browser could move a workflow off a project that has run dry.
    return Job(
        id_tag=wrapper.get_id_tag(),
        created_at=epoch_seconds(job.create_time),
        request=replace(
            blank_request(params, _is_sized_by_tpv(wrapper), runner),
            form=form,
            invocation=invocation,
            invocation_bounds=bounds_of(workflow_form, invocation) if invocation else {},
            labels=labels_of(workflow_form, invocation) | labels_of(app.job_config.resource_parameters, form),
            anonymous=job.user_id is None,
            resubmission=is_resubmission,
            housekeeping=_is_housekeeping(wrapper),
            offered=offered_by(wrapper.tool),
            repeated_run=run.resource_parameters if run else {},
            history_project=choice.project if choice else None,
        ),
        directory=os.path.abspath(wrapper.working_directory),
        unix_uid=os.getuid() if runner else unix_uid_of(wrapper),
        user=account_of(app, object_session(job), job.user_id) if job.user_id else None,
        # Opening the attempt makes it free, where the request is.
        billing=Billing.OBSERVED if _observes(params, observe_everywhere) else Billing.CHARGED,
        galaxy_job_id=job.id,
        generation=sum(map(ends_generation, entries)),
        tool=job.tool_id or "",
        destination=wrapper.job_destination.id or "",
        analysis=analysis_of(app, job, history_made_at),
        external_id=external_id,
        free_run=free_run_in(entries),
        chosen_project=chosen_project(preferences),
    )


def is_observed(wrapper: MinimalJobWrapper, observe_everywhere: bool) -> bool:
    return _observes(_own_params(wrapper, was_resubmitted(wrapper.get_job())), observe_everywhere)


def _observes(params: Mapping[str, Any], observe_everywhere: bool) -> bool:
    return bool(asbool(params.get(OBSERVE_PARAM, observe_everywhere)))


def _preferences_in(text: str | None) -> dict[str, Any]:
    """Like Galaxy, it takes what it cannot read for none."""
    with suppress(TypeError, ValueError, RecursionError):
        return dict(json.loads(text or "{}"))
    return {}


def was_resubmitted(job: model.Job) -> bool:
    return any(entry.state == _STATES.RESUBMITTED for entry in job.state_history)


def generation_of(job: model.Job) -> int:
    return sum(map(ends_generation, job.state_history))


def add_to_history(job: model.Job, note: str) -> None:
    """By an entry that no resubmission rule counts."""
    entry = model.JobStateHistory(job)
    entry.state, entry.info = _STATES.WAITING, note
    job.state_history.append(entry)


def _own_params(wrapper: MinimalJobWrapper, is_resubmission: bool) -> Mapping[str, Any]:
    """Galaxy lets a resubmission inherit the last destination's parameters, `bursar_free` among them."""
    destination = wrapper.job_destination
    job_config = wrapper.app.job_config
    # One that is not configured was made afresh by a rule.
    if destination.id not in job_config.destinations or not is_resubmission:
        return destination.params
    configured = job_config.get_destination(destination.id).params
    names_a_spec = any(name in configured for name in SPEC_PARAMS)
    return {
        name: value
        for name, value in destination.params.items()
        if name in configured
        or not (name.startswith(("bursar_", "tpv_")) or (names_a_spec and name in SPEC_PARAMS))
    }


def _is_sized_by_tpv(wrapper: MinimalJobWrapper) -> bool:
    """TPV leaves no mark on what it makes, and a site's own rule may hand a job on to it."""
    configured = wrapper.app.job_config.destinations
    if wrapper.job_destination.id in configured:
        leading_here = [wrapper.tool.get_job_destination()] if wrapper.tool else []
    else:
        leading_here = [each for tagged in configured.values() for each in tagged]
    return any(each.params.get("rules_module") == "tpv.rules" for each in leading_here)


def _form_values(job: model.Job) -> dict[str, Any]:
    """As stored. Galaxy's own reader can drop a value it dislikes, and the job would change project."""
    values = _stored_mapping(job, "__job_resource")
    if str(values.get("__job_resource__select")).lower() not in ("1", "yes", "true"):
        return {}
    return {name: value for name, value in values.items() if not name.startswith("__")}


def read_workflow_form(app: Any) -> Mapping[str, str]:
    """The fields of its own file, if there is one, and the rest of the tools' form."""
    form: Mapping[str, str] = parse_resource_parameters(app.config.workflow_resource_params_file or "")
    return {**app.job_config.resource_parameters, **form}


def _stored_mapping(job: model.Job, parameter: str) -> dict[str, Any]:
    stored = json.loads(job.raw_param_dict().get(parameter) or "null")
    return stored if isinstance(stored, dict) else {}


def _is_housekeeping(wrapper: MinimalJobWrapper) -> bool:
    """Whether Galaxy runs the job for its own purposes, as against a user's computing."""
    job, tool = wrapper.get_job(), wrapper.tool
    # Users who write a tool choose its id too, and Galaxy lets that be `upload1`.
    if tool is None or job.dynamic_tool_id is not None:
        return False
    if tool.id in HOUSEKEEPING_TOOL_IDS or tool.tool_type in HOUSEKEEPING_TOOL_TYPES:
        return True
    converters = wrapper.app.datatypes_registry.converter_tools
    return any(each.id == tool.id for each in converters) and _is_implicit_conversion(job)


def _is_implicit_conversion(job: model.Job) -> bool:
    """Not by the tool, since a converter can be run like any other."""
    return any(output.dataset.implicitly_converted_parent_datasets for output in job.output_datasets)
