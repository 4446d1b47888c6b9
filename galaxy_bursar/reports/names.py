"""What reports call things."""

NO_GROUP = "(no group)"
NO_PROJECT = "(no project)"
NO_TOOL = "(no tool)"


def tool_name(tool_id: str | None) -> str:
    """A Tool Shed id is a long path that ends in the tool's name and version. All versions count as one."""
    if not tool_id:
        return NO_TOOL
    return tool_id.split("/")[-2] if "/repos/" in tool_id else tool_id


def short_tool_id(tool_id: str) -> str:
    """With its version."""
    return "/".join(tool_id.split("/")[-2:]) if "/repos/" in tool_id else tool_id
