import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from galaxy_runner.attempts.attempt import UsageSource
from galaxy_runner.wrapped.timing import Evidence, run_seconds

# It waited for 1,000 seconds, and ran for 100.
SEEN = Evidence(
    sent_at=1, started_at=1001, running_until=1100, over_by=1101, was_watched=True, has_result=True
)
ENDED_IN_AN_OUTAGE = SEEN._replace(running_until=1041, over_by=5001, was_watched=False)
NEVER_SEEN = SEEN._replace(started_at=None, running_until=0)


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (SEEN, (100, UsageSource.RUNNER)),
        (SEEN._replace(logged_seconds=0), (100, UsageSource.RUNNER)),
        (SEEN._replace(logged_seconds=-500), (100, UsageSource.RUNNER)),
        (SEEN._replace(logged_seconds=101), (100, UsageSource.RUNNER)),
        (SEEN._replace(logged_seconds=160), (160, UsageSource.METRICS)),
        (SEEN._replace(logged_seconds=10**9), (1100, UsageSource.METRICS)),
        (SEEN._replace(logged_seconds=160, reported_seconds=97), (97, UsageSource.ACCOUNTING)),
        (ENDED_IN_AN_OUTAGE._replace(logged_seconds=100), (100, UsageSource.METRICS)),
        (ENDED_IN_AN_OUTAGE._replace(logged_seconds=1), (40, UsageSource.LAST_SEEN)),
        (ENDED_IN_AN_OUTAGE, (40, UsageSource.LAST_SEEN)),
        (NEVER_SEEN, (1, UsageSource.RUNNER)),
        (NEVER_SEEN._replace(has_result=False), (0, UsageSource.NOT_RUN)),
        (NEVER_SEEN._replace(was_watched=False, logged_seconds=0), (1, UsageSource.METRICS)),
        (
            NEVER_SEEN._replace(was_watched=False, has_result=False, was_found_running=True),
            (None, UsageSource.UNKNOWN),
        ),
        (NEVER_SEEN._replace(was_watched=False), (None, UsageSource.UNKNOWN)),
        (NEVER_SEEN._replace(was_watched=False, logged_seconds=100), (100, UsageSource.METRICS)),
    ],
)
def test_the_run_time_and_its_witness(evidence, expected):
    assert run_seconds(evidence) == expected


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.integers(1, 40), min_size=4, max_size=4), *[st.booleans()] * 3, st.integers(-50, 500))
def test_nothing_that_a_job_writes_lowers_its_witnessed_time(
    times, was_seen, was_watched, has_result, logged
):
    sent_at, started_at, running_until, over_by = sorted(times)
    silent = Evidence(
        sent_at, started_at if was_seen else None, running_until, over_by, was_watched, has_result
    )
    without, _ = run_seconds(silent)
    seconds, _ = run_seconds(silent._replace(logged_seconds=logged))
    assert (without or 1) <= seconds <= max(over_by - sent_at, 1)
