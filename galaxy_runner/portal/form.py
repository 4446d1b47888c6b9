"""The project drop-down of tool forms, and what a workflow's invocation may send.

The list informs and never decides. Galaxy silently replaces a stored value that a list lacks, which would
move a job to the default project, so the list always has the value that was asked for. The runner judges it.
"""

import logging
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from typing import Any

from accounting.bank import Balance
from galaxy_runner.policy.wording import cap_terms, credit_hours
from galaxy_runner.portal.background_cache import BackgroundCache
from galaxy_runner.portal.context import site_of, viewer_of
from galaxy_runner.portal.histories import choice_for
from galaxy_runner.portal.user_view import UserView
from galaxy_runner.portal.workflow_field import listed_values

log = logging.getLogger(__name__)

BANK_TIMEOUT_SECONDS = 3

_GROUP = "__job_resource"
_left_by_project = BackgroundCache[tuple[dict[str, str], str, bool]](BANK_TIMEOUT_SECONDS)


def project_options(trans: Any, values: object, field: str = "project") -> list[tuple[str, Any, bool]]:
    """For `dynamic_options`. Nothing is preselected, or workflow steps would keep their author's project."""
    labels, is_current, has_more = _labels(trans)
    options: dict[Any, str] = dict(labels)
    why = "not one of your projects" if is_current else "hours unknown just now"
    for asked in _asked_for(values, field):
        # A list that leaves some projects out says nothing of them.
        label = str(asked) if has_more else f"{asked}: {why}"
        options.setdefault(asked, label if asked != "" else "Your default project")
    # Given no option at all, Galaxy drops an old tool's value without a word.
    if not options:
        options[""] = "You have no project" if is_current else "Your projects cannot be listed just now"
    return [(label, value, False) for value, label in options.items()]


def workflow_fields(
    trans: Any, workflow_resource_params: Mapping[str, str], stored_workflow: object = None, **_: object
) -> list[dict[str, Any]]:
    """A `workflow_resource_params_mapper`. Without a function there, Galaxy fails invocations with values.

    The run form gets no field: one would bring up Galaxy's legacy form, where a rerun loses its inputs.
    Without a stored workflow, Galaxy is validating an invocation, which must not depend on the bank.
    """
    if stored_workflow is not None:
        return []
    form = site_of(trans.app).config.form
    listed = {
        name: listed_values(xml)
        for name, xml in workflow_resource_params.items()
        if name not in form or form[name].means != "project"
    }
    return [
        {"name": name, "type": "select", "data": [{"value": value} for value in values]}
        for name, values in listed.items()
        if values
    ]


def _labels(trans: Any) -> tuple[dict[str, str], bool, bool]:
    """By project; whether they are current; and whether the user has more projects than are listed.

    Never raises: Galaxy would take that for an empty list.
    """
    try:
        # A handler asks too, as it prepares each job, and shows the list to nobody.
        if trans is None or trans.user is None or not getattr(trans.app, "is_webapp", True):
            return {}, True, False
        site, viewer = site_of(trans.app), viewer_of(trans.app, trans.user)

        def ask() -> tuple[dict[str, str], str, bool]:
            user_view = UserView(site, viewer)
            left = {each.payer.project: _left_in(each.balance) for each in user_view.balances()}
            return left, user_view.default_project, user_view.has_more_projects

        choice = choice_for(trans.app, trans.user.extra_preferences, trans.history)
        reading, is_current = _left_by_project.read((site, viewer), ask)
    except Exception:
        log.exception("A form lacks its projects")
        return {}, False, False
    if reading is None:
        return {}, False, False
    hours_left, default, has_more = reading.value
    marks = (
        {choice.project: " (default in this history)"}
        if choice and choice.project
        else {default: " (default)"}
    )
    when = (
        "" if is_current else f" on {datetime.fromtimestamp(reading.read_at, timezone.utc):%d %b, %H:%M} UTC"
    )
    labels = {
        project: f"{project}{marks.get(project, '')}: {left}{when}" for project, left in hours_left.items()
    }
    if has_more and choice and choice.project:
        labels.setdefault(choice.project, choice.project + marks[choice.project])
    return labels, is_current, has_more


def _left_in(balance: Balance) -> str:
    left, cap = f"{credit_hours(balance.spendable)} left", balance.cap
    return (
        f"{left} of your cap of {cap_terms(cap.cap)}" if cap and cap.available <= balance.available else left
    )


def _asked_for(values: Any, field: str) -> Iterator[str | int]:
    """Galaxy chains its values: first the field's own group, and last the request as it came."""
    while values is not None:
        level = getattr(values, "dict", values)
        group = level.get(_GROUP, level if f"{_GROUP}__select" in level else None)
        if isinstance(group, Mapping) and isinstance(group.get(field), str | int):
            yield group[field]
        values = getattr(values, "parent", None)
