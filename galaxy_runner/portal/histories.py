"""The project of a history, which pays for the jobs in it that name none.

It is kept among the user's preferences, by history. Galaxy would show a tag or an annotation to everyone with
whom the history is shared, and hand it on to each copy, whose owner would then spend a project unawares.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

from galaxy import model
from sqlalchemy import Select, bindparam, select
from sqlalchemy.orm import object_session

from galaxy_runner.portal.hooks import HISTORY_PREFERENCE

# Galaxy does not record that it made a history for a workflow's results, but does both in one request.
ONE_REQUEST = timedelta(minutes=1)


@dataclass(frozen=True)
class HistoryChoice:
    """The project that a user chose for a history, and when."""

    # Empty if the user went back to their default project.
    project: str
    made_at: float


def choice_for(app: Any, preferences: Mapping[str, Any], history: Any) -> HistoryChoice | None:
    """A history that was made for a workflow's results follows the one that had the inputs."""
    choices = _stored(preferences)
    while choices and history is not None:
        match choices.get(app.security.encode_id(history.id)):
            case [str(project), int(made_at)]:
                return HistoryChoice(project, made_at)
        history = source_of(history)
    return None


def with_choice(user: Any, encoded_history_id: str, choice: HistoryChoice) -> str:
    """The text of the preference, for the page to save."""
    choices = _stored(user.extra_preferences) | {encoded_history_id: [choice.project, int(choice.made_at)]}
    return json.dumps(choices, separators=(",", ":"))


def source_of(history: Any) -> Any:
    """The older history of the same user from which a workflow's results were sent to this one, if any."""
    session = object_session(history)
    if session is None:
        return None
    run = session.scalar(first_run(), {"history": history.id, "before": history.create_time + ONE_REQUEST})
    for item in inputs_of(run) if run else ():
        source = getattr(copied_from(item), "history", None)
        if source is not None and source.user_id == history.user_id and source.id < history.id:
            return source
    return None


@cache
def first_run() -> Select[tuple[Any]]:
    runs = model.WorkflowInvocation
    made_with_it = (runs.history_id == bindparam("history")) & (runs.create_time < bindparam("before"))
    return select(runs).where(made_with_it).order_by(runs.id).limit(1)


def inputs_of(run: Any) -> list[Any]:
    """The datasets and collections on which a workflow was run."""
    datasets = [each.dataset for each in run.input_datasets]
    collections = [each.dataset_collection for each in run.input_dataset_collections]
    return [item for item in (*datasets, *collections) if item is not None]


def copied_from(item: Any) -> Any:
    if isinstance(item, model.HistoryDatasetCollectionAssociation):
        return item.copied_from_history_dataset_collection_association
    return item.copied_from_history_dataset_association


def _stored(preferences: Mapping[str, Any]) -> dict[str, object]:
    """The user can write anything there."""
    try:
        stored = json.loads(preferences.get(HISTORY_PREFERENCE) or "{}")
    except (TypeError, ValueError, RecursionError):
        return {}
    return stored if isinstance(stored, dict) else {}
