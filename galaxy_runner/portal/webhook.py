"""The page's one address. Galaxy opens it to everyone, so only `trans.user` says who is asking."""

import logging
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from galaxy import exceptions

from accounting.bank import BankError, NotAuthorized, Unreachable
from galaxy_runner.config import ConfigError
from galaxy_runner.galaxy_tables import read_jobs
from galaxy_runner.portal import guard
from galaxy_runner.portal.actions import act, offers
from galaxy_runner.portal.analyses import Analyses
from galaxy_runner.portal.calculator import quote
from galaxy_runner.portal.context import site_of, viewer_of
from galaxy_runner.portal.destinations import blank_job_of
from galaxy_runner.portal.histories import HistoryChoice, choice_for, with_choice
from galaxy_runner.portal.hooks import HISTORY_PREFERENCE, PREFERENCE, offers_preference
from galaxy_runner.portal.page import BANK_IS_DOWN, answer
from galaxy_runner.portal.page_parameters import BadRequest
from galaxy_runner.portal.records import actor_of, changes_view, requests_view
from galaxy_runner.portal.user_view import NotYours, UserView
from galaxy_runner.portal.wording import Facts

log = logging.getLogger(__name__)


class BooksUnavailable(exceptions.MessageException):
    """An outage of the books, as Galaxy's API reports it."""

    status_code = 503


def respond(trans: Any, params: Mapping[str, object]) -> Facts:
    if trans.user is None:
        raise exceptions.AuthenticationRequired("Log in to see your compute hours.")
    # Galaxy would wrap the answer in a script, which any other site can load with the user's cookie.
    if "callback" in trans.request.params:
        raise exceptions.RequestParameterInvalidException("Compute hours are not served as JSONP.")
    app = trans.app
    try:
        if guard.ACTION_HEADER in trans.request.headers:
            ticket = guard.checked_ticket(trans)
            return act(site_of(app).books, viewer_of(app, trans.user), ticket, guard.read_action(trans))
        if params.get("view") == "ticket":
            return {"ticket": guard.issue_ticket(trans)}
        user_view = UserView(
            site_of(app), viewer_of(app, trans.user), partial(read_jobs, trans.sa_session.connection())
        )
        texts = {name: str(value) for name, value in params.items()}
        if texts.get("view") == "choice":
            facts = _choice(trans, user_view, texts)
        elif texts.get("view") in ("requests", "changes"):
            facts = _records(user_view, texts)
        elif texts.get("view") == "price":
            facts = quote(user_view, texts, blank_job_of(app, texts.get("tool")))
        elif texts.get("view") in ("runs", "steps", "histories", "workflow"):
            facts = _analyses(trans, user_view, texts)
        else:
            facts = answer(user_view, texts)
    except (NotYours, NotAuthorized, guard.Forged) as refusal:
        raise exceptions.ItemAccessibilityException(str(refusal)) from None
    except (BadRequest, BankError) as error:
        raise exceptions.RequestParameterInvalidException(str(error)) from None
    except (Unreachable, ConfigError) as outage:
        # Its text names hosts and files.
        log.warning("The Compute hours page cannot be shown: %s", outage)
        raise BooksUnavailable(BANK_IS_DOWN) from None
    for job in facts.get("jobs", ()):
        number = job.pop("galaxy_job_id")
        job["id"] = number and trans.security.encode_id(number)
    for each in (*facts.get("jobs", ()), *facts.get("steps", ())):
        tool = app.toolbox.get_tool(each["tool"]) if each["tool"] else None
        each["name"] = tool.name if tool else each["tool"]
    if "projects" in facts:
        facts["user_id"] = trans.security.encode_id(trans.user.id)
        offered = app.config.user_preferences_extra
        facts["preference"] = PREFERENCE if offers_preference(offered, PREFERENCE) else None
        facts["history"] = _current_history(trans) if offers_preference(offered, HISTORY_PREFERENCE) else None
    return facts


def _records(user_view: UserView, params: Mapping[str, str]) -> Facts:
    books, viewer = user_view.site.books, user_view.viewer
    reader = actor_of(viewer, user_view.user_id)
    if params["view"] == "changes":
        return changes_view(books, reader, params)
    return requests_view(books, reader, params) | {"offers": offers(books.admin, viewer)}


def _analyses(trans: Any, user_view: UserView, params: Mapping[str, str]) -> Facts:
    analyses = Analyses(user_view, trans.sa_session.connection(), trans.security.encode_id)
    if params["view"] != "workflow":
        views = {"runs": analyses.runs, "steps": analyses.steps, "histories": analyses.histories}
        return views[params["view"]](params)
    if not params.get("workflow_id"):
        raise BadRequest("`workflow_id` must be the id of a workflow that you can run.")
    stored_id = trans.security.decode_id(params["workflow_id"])
    return analyses.next_run(trans.app.workflow_manager.get_stored_accessible_workflow(trans, stored_id))


def _current_history(trans: Any) -> Facts | None:
    """A script has none."""
    history = trans.get_history()
    if history is None or history.user_id != trans.user.id:
        return None
    choice = choice_for(trans.app, trans.user.extra_preferences, history)
    project = choice.project if choice else ""
    return {"id": trans.security.encode_id(history.id), "name": history.name, "project": project or None}


def _choice(trans: Any, user_view: UserView, params: Mapping[str, str]) -> Facts:
    """The preference that would give a history a project. It is the page that saves it."""
    history_id, project = params.get("history_id", ""), params.get("project", "")
    if not history_id:
        raise BadRequest("`history_id` must be the id of one of your histories.")
    history = trans.app.history_manager.get_owned(trans.security.decode_id(history_id), trans.user)
    if project:
        user_view.balance_in(project)
    choice = HistoryChoice(project, time.time())
    return {HISTORY_PREFERENCE: with_choice(trans.user, trans.security.encode_id(history.id), choice)}
