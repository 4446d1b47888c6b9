"""A handler's thread that delivers warnings as Galaxy's notifications."""

import logging
import threading
import time
from functools import partial
from typing import Any

from galaxy import model
from galaxy.managers.notification import NotificationManager
from galaxy.schema.notifications import NotificationCreateRequest
from sqlalchemy import func, select

from accounting.bank import Unreachable
from accounting.database import in_batches
from galaxy_runner.attempts.site import Site
from galaxy_runner.portal.context import Viewer, viewer_of
from galaxy_runner.portal.warnings import Notice, recent_spenders, take_turn, warn

log = logging.getLogger(__name__)

_CONFIG_CHECK_SECONDS = 1.0


class Notifier:
    """The thread that, in its turn among the handlers, warns everyone who is due a warning."""

    def __init__(self, app: Any, site: Site) -> None:
        self._app = app
        self._site = site
        self._stopping = threading.Event()

    def start(self) -> None:
        if self._app.config.enable_notification_system:
            threading.Thread(target=self._watch, name="BursarRunner.warnings", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _watch(self) -> None:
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

    def _warn_everyone(self) -> None:
        for viewer in self._audience():
            if self._stopping.is_set():
                return
            try:
                warn(self._site, viewer, partial(self._send, viewer), int(time.time()))
            except Unreachable:
                raise
            except Exception:
                log.exception("Galaxy's user %s could not be warned", viewer.galaxy_user_id)

    def _audience(self) -> list[Viewer]:
        ids = recent_spenders(self._site)
        addresses = self._site.bank.reports.addresses_to_warn()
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
