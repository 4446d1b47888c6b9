"""Threads that each hold a connection and wait for a second could empty the pool, and wait for ever."""

import pytest
from sqlalchemy import Pool, event

from galaxy_runner.attempts.states import State
from tests.galaxy_runner.partitions import with_partitions


@pytest.mark.parametrize(
    "caps", [{"max_jobs": 2}, {"max_jobs_per_user": 2}, {"max_jobs": 3, "max_jobs_per_user": 2}]
)
def test_a_job_takes_its_place_under_a_cap_with_one_connection_at_a_time(make_portal, caps):
    portal = with_partitions(make_portal(), [{"name": "normal", **caps}])
    portal.balance()
    in_use = [0]
    listeners = {
        "checkout": lambda *_: in_use.append(in_use[-1] + 1),
        "checkin": lambda *_: in_use.append(in_use[-1] - 1),
    }
    for name, listener in listeners.items():
        event.listen(Pool, name, listener)
    try:
        job = portal.open(portal.create())
    finally:
        for name, listener in listeners.items():
            event.remove(Pool, name, listener)
    assert (job.attempt.state, max(in_use)) == (State.HELD, 1)
