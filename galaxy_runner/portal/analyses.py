"""The page's costs by workflow run and by history. The figures are the books', and the names Galaxy's."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection, Select, func, select

from galaxy_runner.attempts.costs import Cost, Group, Selection, costs_by, step_order
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.galaxy_names import Known, read_histories, read_invocations, read_step_labels
from galaxy_runner.policy.wording import credit_hours
from galaxy_runner.portal.estimate import Estimate, from_others_runs, from_own_runs
from galaxy_runner.portal.page_parameters import BadRequest, Params, moment_of
from galaxy_runner.portal.past_workflow_runs import PastWorkflowRuns
from galaxy_runner.portal.run_progress import read_progress
from galaxy_runner.portal.user_view import UserView
from galaxy_runner.portal.wording import Facts, amount, time_of

ROWS_PER_PAGE = 5
_TOO_FEW_RUNS = "There is no estimate yet. It takes a run of yours in which every job succeeded and paid."
_RUN = attempts.c["invocation_id", "invocation_created_at"]
_HISTORY = attempts.c["history_id", "history_created_at"]


class Analyses:
    """Only ever the viewer's own jobs, whoever the viewer is."""

    def __init__(self, user_view: UserView, galaxy: Connection, encode_id: Callable[[int], str]) -> None:
        self._books, self._galaxy, self._encode_id = user_view.books, galaxy, encode_id
        self._galaxy_user_id = user_view.viewer.galaxy_user_id
        # Nobody has the id 0.
        self._is_own = attempts.c.user_id == (user_view.user_id or 0)

    def runs(self, params: Params) -> Facts:
        """The newest first."""
        started = attempts.c.invocation_created_at
        query = select(*_RUN).where(self._is_own, attempts.c.invocation_id.is_not(None)).distinct()
        if "before" in params:
            query = query.where(started < moment_of(params["before"]))
        rows, has_older = self._page(query.order_by(started.desc(), attempts.c.invocation_id.desc()))
        runs = [Known(*row) for row in rows]
        is_listed = attempts.c.invocation_id.is_not(None) & started.in_([run.created_at for run in runs])
        costs = self._costs(_RUN, is_listed)
        found = read_invocations(self._galaxy, runs)
        progress = read_progress(self._galaxy, found.values())

        def facts(run: Known) -> Facts:
            row = found.get(run)
            return {
                "id": row and self._encode_id(run.id),
                "name": row and row.name,
                "workflow_id": row and row.stored_workflow_id and self._encode_id(row.stored_workflow_id),
                "status": row and progress[run.id].status,
                "at": run.created_at,
                "time": time_of(run.created_at),
            } | _figures(costs.get(run, Cost()))

        return {"runs": list(map(facts, runs)), "has_older": has_older}

    def steps(self, params: Params) -> Facts:
        """Of the run that was started `at` that moment, which unlike its id no other Galaxy has given out."""
        if "at" not in params:
            raise BadRequest("`at` must be the `at` of one of your runs.")
        is_of_run = attempts.c.invocation_created_at == moment_of(params["at"])
        costs = self._costs(
            [*_RUN, attempts.c.step, attempts.c.tool], attempts.c.invocation_id.is_not(None) & is_of_run
        )
        labels: dict[str, str] = {}
        for row in read_invocations(self._galaxy, {Known(*group[:2]) for group in costs}).values():
            labels = read_step_labels(self._galaxy, row.workflow_id)
        steps = [
            {
                "step": step,
                "tool": tool,
                "label": labels.get(step) or None,
                "within": _within(step or "", labels),
            }
            | _figures(cost)
            for (_, _, step, tool), cost in costs.items()
        ]
        return {"steps": sorted(steps, key=lambda each: (step_order(each["step"]), each["tool"]))}

    def histories(self, params: Params) -> Facts:
        """By their latest job, the newest first."""
        first, last = func.min(attempts.c.created_at), func.max(attempts.c.created_at)
        query = select(*_HISTORY, first, last).where(self._is_own, attempts.c.history_id.is_not(None))
        if "before" in params:
            query = query.having(last < moment_of(params["before"]))
        rows, has_older = self._page(query.group_by(*_HISTORY).order_by(last.desc()))
        is_listed = attempts.c.history_id.in_([row.history_id for row in rows])
        costs = self._costs(_HISTORY, attempts.c.history_id.is_not(None) & is_listed)
        found = read_histories(self._galaxy, [Known(*row[:2]) for row in rows])

        def facts(history: Known, first_at: float, last_at: float) -> Facts:
            row = found.get(history)
            row = row if row and row.user_id == self._galaxy_user_id else None
            return {
                "id": self._encode_id(history.id) if row and not row.purged else None,
                "name": row and row.name,
                "at": last_at,
                "first_time": time_of(first_at),
                "time": time_of(last_at),
            } | _figures(costs.get(history, Cost()))

        return {"histories": [facts(Known(*row[:2]), *row[2:]) for row in rows], "has_older": has_older}

    def next_run(self, workflow: Any) -> Facts:
        """Of a stored workflow that the viewer may run."""
        past, user_id = (
            PastWorkflowRuns(self._books, self._galaxy, self._encode_id, workflow),
            self._galaxy_user_id,
        )
        estimate = from_own_runs(past.of_user(user_id)) or from_others_runs(past.of_all_but(user_id))
        if estimate is None:
            return {"name": workflow.name, "estimate": None, "message": _TOO_FEW_RUNS}
        amounts = {name: amount(getattr(estimate, name)) for name in ("typical", "least", "most")}
        return {"name": workflow.name, "estimate": estimate._asdict() | amounts, "message": _basis(estimate)}

    def _page(self, query: Select[Any]) -> tuple[Sequence[Any], bool]:
        rows = self._books.database.rows(query.limit(ROWS_PER_PAGE + 1))
        return rows[:ROWS_PER_PAGE], len(rows) > ROWS_PER_PAGE

    def _costs(self, columns: Any, which: Any) -> dict[Group, Cost]:
        return costs_by(self._books, list(columns), Selection(conditions=[self._is_own, which]))


def _figures(cost: Cost) -> Facts:
    """Users are not told what an observed job would have cost."""
    return {
        "cost": amount(cost.used),
        "held": amount(cost.held),
        "charged_jobs": cost.jobs,
        "open_jobs": cost.open_jobs,
        "free_jobs": cost.free_jobs,
        "observed_jobs": cost.observed_jobs,
    }


def _within(step: str, labels: dict[str, str]) -> list[str]:
    """The subworkflows around a step, the outermost first."""
    parts = step.split(".")
    return [label for depth in range(1, len(parts)) if (label := labels.get(".".join(parts[:depth])))]


def _basis(estimate: Estimate) -> str:
    least, most = credit_hours(estimate.least), credit_hours(estimate.most)
    spread = (least if least == most else f"from {least} to {most}") + " an item" * estimate.is_per_item
    if not estimate.is_own:
        basis = f"This goes by the runs of {estimate.runs} other users. The middle half cost {spread}."
    elif estimate.runs == 1:
        basis = "This goes by your one whole run, so it is a rough guess."
    else:
        basis = f"This goes by {estimate.runs} whole runs of yours, which cost {spread}."
    if not estimate.is_of_this_version:
        basis += " The workflow has been edited since" + ("." if estimate.is_own else " some of them.")
    return f"{basis} Larger data can cost more."
