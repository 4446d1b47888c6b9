"""What a destination in Galaxy's job configuration adds to a request, for the runner and the calculator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from galaxy.util import asbool

from galaxy_runner.parameters import (
    BILLING_RUNNER,
    FREE_PARAM,
    OBSERVE_PARAM,
    RESOURCES_FINAL_PARAM,
    WHOLE_HOLDS_PARAM,
    WRAPS_PARAM,
    native_spec_in,
)
from galaxy_runner.policy import Request
from galaxy_runner.policy.learned import fixed_memory
from galaxy_runner.portal.calculator import BlankJob
from galaxy_runner.portal.context import our_runners
from galaxy_runner.wrapped.sizes import kind_named, size_of


def blank_request(params: Mapping[str, Any], is_sized_by_tpv: bool = False, runner: str = "") -> Request:
    """The request of a job at a destination with these parameters, before its user enters anything."""
    return Request(
        native_spec="" if runner else native_spec_in(params),
        runner=runner,
        size=size_of(runner, params) if runner else None,
        free_because="destination" if asbool(params.get(FREE_PARAM, False)) else "",
        resources_final=asbool(params.get(RESOURCES_FINAL_PARAM, is_sized_by_tpv)),
        whole_hold=asbool(params[WHOLE_HOLDS_PARAM]) if WHOLE_HOLDS_PARAM in params else None,
    )


def with_what_is_kept(request: Request, tool: Any, destination: Any) -> Request:
    """Only an ordinary tool can be run twice, and has past jobs that no user has made up."""
    is_ordinary = tool is None or tool.tool_type == "default"
    return replace(
        request,
        keeps_size="" if is_ordinary else f"its tool is of the type {tool.tool_type}",
        keeps_memory=fixed_memory(destination.params, destination.env),
    )


def offered_by(tool: Any) -> dict[str, list[str]]:
    """The resource fields of a tool's form, each with its values if it is a fixed list."""
    group = tool.inputs.get("__job_resource") if tool else None
    fields = [field for case in group.cases for field in case.inputs.values()] if group else []
    return {field.name: [value for _, value, _ in getattr(field, "static_options", ())] for field in fields}


def blank_job_of(app: Any, tool_id: str | None) -> BlankJob:
    """At the tool's destination, or else the default one, unless a rule chooses it or it is not ours."""
    runners = {runner["id"]: runner for runner in our_runners(app)}
    has_slurm = not runners or any(runner["load"] != BILLING_RUNNER for runner in runners.values())
    tool = app.toolbox.get_tool(tool_id) if tool_id else None
    if tool_id and tool is None:
        return BlankJob(has_slurm=has_slurm)
    of_tool: dict[str, Any] = {"tool": tool.id, "offered": offered_by(tool)} if tool else {}
    destination = tool.get_job_destination() if tool else app.job_config.get_destination(None)
    params, runner = destination.params, runners.get(destination.runner)
    wraps = runner.get("kwds", {}).get(WRAPS_PARAM) if runner else None
    blank = blank_request(params, runner=kind_named(str(wraps).strip()) if wraps else "")
    as_real_user = params.get("drmaa_external_runjob_script", app.config.drmaa_external_runjob_script)
    blank = replace(blank, as_real_user=bool(as_real_user))
    # A free default says nothing of the jobs that a project pays for.
    if runner is None or (blank.free_because and not tool):
        return BlankJob(Request("", **of_tool), has_slurm=has_slurm)
    return BlankJob(
        with_what_is_kept(replace(blank, destination=destination.id or "", **of_tool), tool, destination),
        has_destination=True,
        is_observed=asbool(params[OBSERVE_PARAM]) if OBSERVE_PARAM in params else None,
        has_slurm=has_slurm,
    )
