"""The history and the workflow run that a job belongs to. Their names are users' text, and stay in Galaxy."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """Galaxy's addresses show encoded ids. A creation time tells an id from its twin in a rebuilt Galaxy."""

    history_id: int | None = None
    history_encoded_id: str | None = None
    history_created_at: float | None = None
    # The outermost, so that a subworkflow counts in its parent.
    invocation_id: int | None = None
    invocation_encoded_id: str | None = None
    invocation_created_at: float | None = None
    # Of the stored workflow, whatever its version.
    workflow_encoded_id: str | None = None
    # As Galaxy numbers it: "3.2" is step 2 of the subworkflow that is step 3. "?" stands for one unknown.
    step: str | None = None
