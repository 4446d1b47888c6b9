"""A handler's threads that deliver warnings, and news of requests, as Galaxy's notifications."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

from galaxy import model
from galaxy.managers.notification import NotificationManager
from galaxy.schema.notifications import NotificationCreateRequest
from sqlalchemy import func, select

from accounting.bank import Unreachable
from accounting.database import in_batches
from accounting.requests import Request, tell_of_requests
from galaxy_runner.attempts.site import Site
from galaxy_runner.chores import Chores
from galaxy_runner.galaxy_tables import epoch_seconds, galaxy_time
from galaxy_runner.portal.context import Viewer, viewer_of
from galaxy_runner.portal.request_notices import News, news_of, whom_to_tell
from galaxy_runner.portal.shortages import QUIET_SECONDS, Shortage, news_in, shortages_since, tell
from galaxy_runner.portal.thresholds import Notice
from galaxy_runner.portal.warnings import running_costs, take_turn, warn, whom_to_warn

log = logging.getLogger(__name__)

_CONFIG_CHECK_SECONDS = 1.0
# A row is stored a little after the time that it bears, and handlers' clocks differ.
_OVERLAP_SECONDS = 60
_REQUEST_CHECK_SECONDS = 5
_SOURCE = "Compute hours"


class Notifier(Chores):
    """One thread checks everyone's balances, in its turn. That takes long, so others tell the news."""

    def __init__(self, app: Any, site: Site) -> None:
        super().__init__()
        self._app = app
        self._site = site
        self._balances_tried_at = time.monotonic()
        self._shortages_since = time.time() - QUIET_SECONDS
        self._told: set[Shortage] = set()

    def start(self) -> None:
        if self._app.config.enable_notification_system:
            self._repeat("warnings", "Checking balances", self._check_balances, lambda: _CONFIG_CHECK_SECONDS)
            self._repeat("shortages", "News of shortages", self._check_jobs, self._round_seconds)
            self._repeat("requests", "News of requests", self._check_requests, lambda: _REQUEST_CHECK_SECONDS)

    def _round_seconds(self) -> float:
        return max(self._site.settings.poll_seconds, _CONFIG_CHECK_SECONDS)

    def _check_balances(self) -> None:
        settings = self._site.config.warnings
        is_on = settings.percent_left or settings.days_left
        if is_on and time.monotonic() >= self._balances_tried_at + settings.check_seconds:
            try:
                if take_turn(self._site, time.time()):
                    self._warn_everyone()
            finally:
                self._balances_tried_at = time.monotonic()

    def _check_jobs(self) -> None:
        began_at = time.time()
        found = shortages_since(self._site, self._shortages_since)
        self._tell_of(news_in(self._site, found, self._told))
        self._shortages_since, self._told = began_at - _OVERLAP_SECONDS, found

    def _check_requests(self) -> None:
        tell_of_requests(self._site.books.database, self._tell_of_request, time.time)

    def _tell_of_request(self, request: Request) -> None:
        books, admins = self._site.books, [address.lower() for address in self._app.config.admin_users_list]
        *earlier, latest = news_of(request, books)
        for news in earlier:
            self._reword(news)
        if not self._reword(latest) and (
            ids := whom_to_tell(request, books, self._viewers, admins, time.time())
        ):
            notice = Notice(latest.subject, latest.message)
            self._notify(ids, notice, variant="info", publication_time=galaxy_time(latest.at))

    def _reword(self, news: News) -> bool:
        """Make Galaxy's copy say no more than the books do after an erasure. Whether anybody has one.

        They may, from a handler that died before it could note that. Galaxy adds recipients in a second step.
        """
        stored = select(model.Notification).filter_by(source=_SOURCE, publication_time=galaxy_time(news.at))
        with self._app.model.new_session() as session:
            copies = [each for each in session.scalars(stored) if each.content["subject"] == news.subject]
            was_sent = any(each.user_notification_associations for each in copies)
            for each in copies:
                each.content = each.content | {"message": news.message}
            session.commit()
        return was_sent

    def _tell_of(self, shortages: Iterable[Shortage]) -> None:
        """One person's failure does not keep the news from the others. It is raised at the end."""
        by_project = defaultdict(list)
        for each in shortages:
            by_project[each.project].append(each)
        failure = None
        for project, own in by_project.items():
            users = map(self._site.books.people.get, {each.user_id for each in own})
            ids = {user.galaxy_user_id for user in users if user.galaxy_user_id}
            for viewer in self._viewers(ids, self._site.bank.reports.manager_addresses(project)):
                try:
                    tell(self._site, viewer, own, partial(self._send, viewer), time.time())
                except Unreachable:
                    raise
                except Exception as error:
                    failure = error
        if failure:
            raise failure

    def _warn_everyone(self) -> None:
        running = running_costs(self._site, self._running_seconds())
        for viewer in self._viewers(*whom_to_warn(self._site, int(time.time()), running)):
            if self._stopping.is_set():
                return
            try:
                warn(self._site, viewer, partial(self._send, viewer), int(time.time()), running)
            except Unreachable:
                raise
            except Exception:
                log.exception("Galaxy's user %s could not be warned", viewer.galaxy_user_id)

    def _running_seconds(self) -> dict[int, float]:
        """By job. The books do not note when a job starts."""
        job, history, running = model.Job, model.JobStateHistory, model.Job.states.RUNNING
        starts = (
            select(job.id, func.max(history.create_time))
            .join(job.state_history)
            .where(job.state == running, history.state == running)
            .group_by(job.id)
        )
        with self._app.model.new_session() as session:
            return {job_id: max(time.time() - epoch_seconds(at), 0) for job_id, at in session.execute(starts)}

    def _viewers(self, ids: Collection[int], addresses: Collection[str]) -> list[Viewer]:
        conditions = [
            column.in_(batch)
            for column, wanted in ((model.User.id, ids), (func.lower(model.User.email), addresses))
            for batch in in_batches(wanted)
        ]
        with self._app.model.new_session() as session:
            found = {
                user.id: viewer_of(self._app, user)
                for condition in conditions
                for user in session.scalars(select(model.User).where(condition).filter_by(deleted=False))
            }
        return list(found.values())

    def _send(self, viewer: Viewer, notice: Notice) -> None:
        self._notify([viewer.galaxy_user_id], notice, variant="warning")

    def _notify(self, galaxy_user_ids: list[int], notice: Notice, **settings: object) -> None:
        content = {"category": "message", "subject": notice.subject, "message": notice.message}
        request = NotificationCreateRequest.model_validate(
            {
                "recipients": {"user_ids": galaxy_user_ids},
                "notification": {"source": _SOURCE, "category": "message", "content": content, **settings},
            }
        )
        try:
            self._app[NotificationManager].send_notification_to_recipients(request)
        finally:
            self._app.model.context.remove()
