"""Outages of Galaxy's own database, which a job must outlast, as against errors that fail the job."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from galaxy import model
from galaxy.jobs import MinimalJobWrapper
from sqlalchemy import exc, update
from sqlalchemy.orm import Session, scoped_session

from galaxy_runner.policy.wording import first_line

log = logging.getLogger(__name__)

_OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.PendingRollbackError, exc.TimeoutError)


class GalaxyDatabaseDown(Exception):
    """An outage of Galaxy's database. Its worker would drop the job until a restart, so we keep it."""


@contextmanager
def noticing_outage(session: scoped_session[Session]) -> Iterator[None]:
    """Turn an outage into GalaxyDatabaseDown. It is Galaxy's, since the books raise Unreachable."""
    try:
        yield
    except exc.SQLAlchemyError as error:
        if not _comes_of_outage(error):
            raise
        roll_back(session)
        raise GalaxyDatabaseDown(first_line(error)) from error


def _comes_of_outage(error: BaseException | None) -> bool:
    """Galaxy answers a lost commit by failing the job, which raises another error on the same session."""
    if error is None:
        return False
    is_outage = isinstance(error, _OUTAGES) or getattr(error, "connection_invalidated", False)
    return is_outage or _comes_of_outage(error.__context__)


def roll_back(session: scoped_session[Session]) -> None:
    """Roll back quietly: a transaction whose connection is lost is gone already."""
    with suppress(exc.DBAPIError):
        session.rollback()


def outlast_outages(loop: Callable[[], None], session: scoped_session[Session]) -> None:
    """Run one of Galaxy's loops again after an outage, which would otherwise end its thread."""
    while True:
        try:
            return loop()
        except exc.DBAPIError as error:
            log.warning("Galaxy's database went away during a transaction: %s", first_line(error))
            session.remove()


class HalfQueuedJobs:
    """Jobs whose queueing failed after Galaxy had committed `queued`. It would never offer them again."""

    def __init__(self, session: scoped_session[Session]) -> None:
        self._session = session
        self._earlier_states: dict[int, str] = {}
        # Held while undoing, so that a job which Galaxy is queueing anew is left alone.
        self._lock = threading.Lock()

    @contextmanager
    def queueing(self, wrapper: MinimalJobWrapper) -> Iterator[None]:
        with self._lock:
            self._earlier_states.pop(wrapper.job_id, None)
        state = wrapper.get_job().state
        try:
            yield
        except Exception:
            roll_back(self._session)
            with self._lock:
                self._earlier_states[wrapper.job_id] = state
            raise

    def undo(self) -> None:
        """Put their states back. `set_state` would add an entry that counts as another resubmission."""
        with self._lock, suppress(GalaxyDatabaseDown), noticing_outage(self._session):
            for job_id, state in list(self._earlier_states.items()):
                queued = update(model.Job).filter_by(id=job_id, state=model.Job.states.QUEUED)
                self._session.execute(queued.values(state=state))
                self._session.commit()
                del self._earlier_states[job_id]
