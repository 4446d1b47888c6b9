"""What Galaxy calls histories, workflows and steps. The books keep no names, so they are read when needed."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, DateTime, Select, column, select, table

from accounting.database import in_batches
from galaxy_runner.attempts.attempt import creation_stamp
from galaxy_runner.galaxy_tables import epoch_seconds

histories = table(
    "history", *map(column, ("id", "name", "user_id", "purged")), column("create_time", DateTime)
)
invocations = table(
    "workflow_invocation",
    *map(column, ("id", "workflow_id", "history_id", "state")),
    column("create_time", DateTime),
)
workflows = table("workflow", *map(column, ("id", "name", "stored_workflow_id")))
steps = table("workflow_step", *map(column, ("id", "workflow_id", "subworkflow_id", "order_index", "label")))


class Known(NamedTuple):
    """A history or an invocation, as the books know it."""

    id: int
    created_at: float


def read_histories(connection: Connection, wanted: Collection[Known]) -> dict[Known, Any]:
    """The rows of those that this Galaxy has."""
    return _read(connection, select(histories), wanted)


def read_invocations(connection: Connection, wanted: Collection[Known]) -> dict[Known, Any]:
    """The same, each with its workflow's `name` and `stored_workflow_id`."""
    query = select(invocations, workflows.c.name, workflows.c.stored_workflow_id)
    return _read(connection, query.where(workflows.c.id == invocations.c.workflow_id), wanted)


def read_step_labels(connection: Connection, workflow_id: int, path: str = "") -> dict[str, str]:
    """By the numbers that attempts have. A subworkflow without a label goes by its name."""
    query = select(steps, workflows.c.name).outerjoin(workflows, workflows.c.id == steps.c.subworkflow_id)
    labels = {}
    for step in connection.execute(query.where(steps.c.workflow_id == workflow_id)).all():
        number = f"{path}{step.order_index + 1}"
        labels[number] = step.label or step.name or ""
        if step.subworkflow_id:
            labels |= read_step_labels(connection, step.subworkflow_id, f"{number}.")
    return labels


def _read(connection: Connection, query: Select[Any], wanted: Collection[Known]) -> dict[Known, Any]:
    by_stamp = {(each.id, creation_stamp(each.created_at)): each for each in wanted}
    return {
        known: row
        for batch in in_batches({each.id for each in wanted})
        for row in connection.execute(query.where(query.selected_columns.id.in_(batch)))
        if (known := by_stamp.get((row.id, creation_stamp(epoch_seconds(row.create_time)))))
    }
