"""What a destination in Galaxy's job configuration adds to a request, for the runner and the calculator."""

from collections.abc import Mapping
from typing import Any

from galaxy.util import asbool

from galaxy_runner.parameters import FREE_PARAM, RESOURCES_FINAL_PARAM, SPEC_PARAMS, WHOLE_HOLDS_PARAM
from galaxy_runner.policy import Request
from galaxy_runner.portal.context import our_runners


def blank_request(params: Mapping[str, Any], is_sized_by_tpv: bool = False) -> Request:
    """The request of a job at a destination with these parameters, before its user enters anything."""
    return Request(
        native_spec=next((str(params[name]) for name in SPEC_PARAMS if params.get(name) is not None), ""),
        free_because="destination" if asbool(params.get(FREE_PARAM, False)) else "",
        resources_final=asbool(params.get(RESOURCES_FINAL_PARAM, is_sized_by_tpv)),
        whole_hold=asbool(params[WHOLE_HOLDS_PARAM]) if WHOLE_HOLDS_PARAM in params else None,
    )


def blank_request_of(app: Any, tool_id: str | None) -> Request | None:
    """At the tool's destination, or else the default one. None if a rule chooses it, or it is not ours."""
    tool = app.toolbox.get_tool(tool_id) if tool_id else None
    if tool_id and tool is None:
        return None
    destination = tool.get_job_destination() if tool else app.job_config.get_destination(None)
    is_ours = any(runner["id"] == destination.runner for runner in our_runners(app))
    blank = blank_request(destination.params)
    # A free default says nothing of the jobs that a project pays for.
    return blank if is_ours and (tool or not blank.free_because) else None
