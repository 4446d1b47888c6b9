"""The tools by which Galaxy moves and prepares data. They run none of a user's own code."""

HOUSEKEEPING_TOOL_IDS = (
    *("upload1", "__DATA_FETCH__", "__SET_METADATA__", "export_remote"),
    *("__IMPORT_HISTORY__", "__EXPORT_HISTORY__", "__EXPORT_HISTORY_TO_URI__"),
)
# Downloads from other sites, and the steps that pass a value on within a workflow.
HOUSEKEEPING_TOOL_TYPES = ("data_source", "data_source_async", "expression")
