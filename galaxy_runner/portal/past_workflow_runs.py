"""Finds the earlier runs of a workflow that say something of the next: those done and paid in full."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection, Select, case, column, func, select, table

from galaxy_runner.attempts.attempt import Billing, Outcome, creation_stamp
from galaxy_runner.attempts.states import OPEN_STATES
from galaxy_runner.attempts.store import in_states
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.books import Books
from galaxy_runner.galaxy_names import histories, invocations, workflows
from galaxy_runner.galaxy_tables import epoch_seconds
from galaxy_runner.portal.estimate import PastRun
from galaxy_runner.portal.run_progress import SCHEDULED_STATES, Progress, read_progress

# The newest, among which the whole ones are looked for.
MOST_RUNS = 20

_inputs = table(
    "workflow_request_to_input_collection_dataset",
    *map(column, ("workflow_invocation_id", "dataset_collection_id")),
)
_in_history = table("history_dataset_collection_association", column("id"), column("collection_id"))
_collections = table("dataset_collection", column("id"), column("element_count"))
_ITEMS = (
    select(func.max(_collections.c.element_count))
    .where(_inputs.c.workflow_invocation_id == invocations.c.id)
    .where(
        _in_history.c.id == _inputs.c.dataset_collection_id, _collections.c.id == _in_history.c.collection_id
    )
    .scalar_subquery()
)


class PastWorkflowRuns:
    """Of one of Galaxy's stored workflows, whatever their version."""

    def __init__(
        self, books: Books, galaxy: Connection, encode_id: Callable[[int], str], workflow: Any
    ) -> None:
        self._books, self._galaxy, self._encode_id = books, galaxy, encode_id
        self._workflow = workflow

    def of_user(self, galaxy_user_id: int) -> list[PastRun]:
        return self._whole(self._ids(invocations.c.id).where(histories.c.user_id == galaxy_user_id))

    def of_all_but(self, galaxy_user_id: int) -> list[PastRun]:
        """Each user's newest, so that no one's habits outweigh the others'."""
        newest = self._ids(func.max(invocations.c.id)).group_by(histories.c.user_id)
        return self._whole(newest.where(histories.c.user_id != galaxy_user_id))

    def _ids(self, run_id: Any) -> Select[Any]:
        query = select(run_id).where(
            workflows.c.stored_workflow_id == self._workflow.id,
            invocations.c.workflow_id == workflows.c.id,
            invocations.c.state.in_(SCHEDULED_STATES),
            histories.c.id == invocations.c.history_id,
        )
        return query.order_by(run_id.desc()).limit(MOST_RUNS)

    def _whole(self, ids: Select[Any]) -> list[PastRun]:
        chosen = invocations.c.id.in_(self._galaxy.scalars(ids).all())
        runs = self._galaxy.execute(select(invocations, _ITEMS.label("size")).where(chosen)).all()
        progress = read_progress(self._galaxy, runs)
        runs = [run for run in runs if progress[run.id] == Progress("completed", has_cached_jobs=False)]
        paid = self._paid_in_full(runs)
        return [
            PastRun(paid[key], run.size or 0, run.workflow_id == self._workflow.latest_workflow_id)
            for run in runs
            if (key := (run.id, creation_stamp(epoch_seconds(run.create_time)))) in paid
        ]

    def _paid_in_full(self, runs: Sequence[Any]) -> dict[tuple[int, str], int]:
        """A run that was observed, refunded or mended by hand has cost less than the next will."""
        booked = self._books.bank.reports.costs_view()
        run = attempts.c["invocation_id", "invocation_created_at"]
        is_odd = (
            in_states(*OPEN_STATES)
            | attempts.c.billing.in_([Billing.OBSERVED.value, Billing.INHERITED.value])
            | (booked.c.cost != booked.c.charged)
        )
        succeeded = case((attempts.c.outcome == Outcome.COMPLETED.value, attempts.c.job_key))
        query = (
            select(
                *run, func.sum(booked.c.cost), func.max(attempts.c.user_id), func.max(attempts.c.created_at)
            )
            .outerjoin_from(attempts, booked, booked.c.key == attempts.c.key)
            .where(attempts.c.invocation_encoded_id.in_([self._encode_id(each.id) for each in runs]))
            .group_by(*run)
            .having(func.count(case((is_odd, 1))) == 0)
            .having(func.count(succeeded.distinct()) == func.count(attempts.c.job_key.distinct()))
        )
        return {
            (run_id, creation_stamp(created_at)): int(credits or 0)
            for run_id, created_at, credits, user_id, last_at in self._books.database.rows(query)
            if not self._has_unplaced_jobs(user_id, created_at, last_at)
        }

    def _has_unplaced_jobs(self, user_id: int, start: float, end: float) -> bool:
        """Release 0.1.0 recorded no history, so a run that spans the upgrade is known only in part."""
        query = select(attempts.c.key).where(
            attempts.c.user_id == user_id,
            attempts.c.created_at.between(start, end),
            attempts.c.history_id.is_(None),
            attempts.c.galaxy_job_id.is_not(None),
            attempts.c.price > 0,
        )
        return bool(self._books.database.rows(query.limit(1)))
