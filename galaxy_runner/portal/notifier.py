"""A handler's threads that deliver warnings as Galaxy's notifications."""

import logging
import threading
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
from galaxy_runner.attempts.site import Site
from galaxy_runner.galaxy_tables import epoch_seconds
from galaxy_runner.portal.context import Viewer, viewer_of
from galaxy_runner.portal.shortages import QUIET_SECONDS, Shortage, news_in, shortages_since, tell
from galaxy_runner.portal.warnings import Notice, recent_spenders, running_costs, take_turn, warn

log = logging.getLogger(__name__)

_CONFIG_CHECK_SECONDS = 1.0
# A row is stored a little after the time that it bears, and handlers' clocks differ.
_OVERLAP_SECONDS = 60


class Notifier:
    """One thread checks everyone's balances, in its turn. That takes long, so another tells of shortages."""

    def __init__(self, app: Any, site: Site) -> None:
        self._app = app
        self._site = site
        self._stopping = threading.Event()

    def start(self) -> None:
        if self._app.config.enable_notification_system:
            threading.Thread(target=self._watch_balances, name="BursarRunner.warnings", daemon=True).start()
            threading.Thread(target=self._watch_jobs, name="BursarRunner.shortages", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _watch_balances(self) -> None:
        tried_at = time.monotonic()
        while not self._stopping.wait(_CONFIG_CHECK_SECONDS):
            settings = self._site.config.warnings
            is_on = settings.percent_left or settings.days_left
            if not is_on or time.monotonic() < tried_at + settings.check_seconds:
                continue
            try:
                if take_turn(self._site, time.time()):
                    self._warn_everyone()
            except Exception as error:
                log.warning("Warnings are put off: %s", error, exc_info=not isinstance(error, Unreachable))
            tried_at = time.monotonic()

    def _watch_jobs(self) -> None:
        since = time.time() - QUIET_SECONDS
        told: set[Shortage] = set()
        was_put_off = False
        while not self._stopping.wait(max(self._site.settings.poll_seconds, _CONFIG_CHECK_SECONDS)):
            began_at = time.time()
            try:
                found = shortages_since(self._site, since)
                self._tell_of(news_in(self._site, found, told))
            except Exception as error:
                if not was_put_off:
                    log.warning(
                        "News of shortages is put off: %s", error, exc_info=not isinstance(error, Unreachable)
                    )
                was_put_off = True
            else:
                since, told, was_put_off = began_at - _OVERLAP_SECONDS, found, False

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
        for viewer in self._viewers(recent_spenders(self._site), self._site.bank.reports.addresses_to_warn()):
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
        content = {"category": "message", "subject": notice.subject, "message": notice.message}
        request = NotificationCreateRequest.model_validate(
            {
                "recipients": {"user_ids": [viewer.galaxy_user_id]},
                "notification": {
                    "source": "Compute hours",
                    "category": "message",
                    "variant": "warning",
                    "content": content,
                },
            }
        )
        try:
            self._app[NotificationManager].send_notification_to_recipients(request)
        finally:
            self._app.model.context.remove()
