"""Tells Galaxy's own housekeeping from a user's computing."""

from galaxy import model
from galaxy.jobs import MinimalJobWrapper

from galaxy_runner.policy.housekeeping import HOUSEKEEPING_TOOL_IDS, HOUSEKEEPING_TOOL_TYPES


def is_housekeeping(wrapper: MinimalJobWrapper) -> bool:
    job, tool = wrapper.get_job(), wrapper.tool
    # Users who write a tool choose its id too, and Galaxy lets that be `upload1`.
    if tool is None or job.dynamic_tool_id is not None:
        return False
    if tool.id in HOUSEKEEPING_TOOL_IDS or tool.tool_type in HOUSEKEEPING_TOOL_TYPES:
        return True
    return _is_implicit_conversion(job)


def _is_implicit_conversion(job: model.Job) -> bool:
    """Not by the tool, since a converter can be run like any other."""
    return any(output.dataset.implicitly_converted_parent_datasets for output in job.output_datasets)
