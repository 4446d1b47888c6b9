"""Caps on a partition's jobs. A withdrawn job frees its place too, so none needs to reach Slurm."""

import pytest
from sqlalchemy import Engine, event

from galaxy_runner.attempts.attempt import Billing, Outcome
from galaxy_runner.attempts.states import State
from tests.galaxy_runner.attempts.harness import HOUR, Portal, race
from tests.galaxy_runner.partitions import with_partitions

HELD, WAITING = State.HELD, State.WAITING


def capped(**caps):
    return [{"name": "normal", "max_memory_per_node": "61G"}, {"name": "hugemem", **caps}]


def arrive(portal, memory=200, **options):
    return portal.open(portal.create(form={"memory": memory, "time": 1}, **options))


def states(*jobs):
    return [job.attempt.state for job in jobs]


def test_the_samples_sixth_hugemem_job_waits_holding_nothing_and_blocking_nobody(make_portal):
    portal = make_portal(hours=7, users=(1, 2), dispatch={"max_jobs_in_slurm": 7})
    portal.watch()
    first, *_, sixth, seventh = [arrive(portal) for _ in range(7)]
    assert states(first, sixth, seventh) == [HELD, WAITING, WAITING]
    assert "hugemem takes at most 5 jobs of each user" in sixth.attempt.message
    assert (portal.booking(sixth), portal.balance().reserved) == (None, 5 * HOUR)
    assert states(arrive(portal, memory=1), arrive(portal, user=2)) == [HELD, HELD]
    first.is_wanted = False
    portal.watch()
    assert states(sixth, seventh) == [HELD, WAITING]
    assert sixth.attempt.message == ""


def test_jobs_at_a_cap_do_not_cost_their_user_a_turn_at_the_funds(make_portal):
    portal = with_partitions(make_portal(hours=2, users=(1, 2)), capped(max_jobs=1))
    arrive(portal)
    running, at_cap = arrive(portal, memory=1, user=2), arrive(portal)
    own, others = arrive(portal, memory=1), arrive(portal, memory=1, user=2)
    running.is_wanted = False
    portal.watch()
    assert states(at_cap, own, others) == [WAITING, HELD, WAITING]


def test_a_freed_place_goes_to_whoever_waited_on_any_handler(make_portal):
    first = with_partitions(make_portal(users=(1, 2)), capped(max_jobs=1))
    second = Portal(first.config_path, "handler1")
    first.watch(), second.watch()
    running, earlier, later = arrive(first), arrive(second, user=2), arrive(first)
    running.is_wanted = False
    first.watch()
    newcomer = arrive(first)
    second.watch()
    assert states(earlier, later, newcomer) == [HELD, WAITING, WAITING]


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.service)])
def test_handlers_that_race_take_no_more_places_than_there_are(make_portal, request, database):
    url = request.getfixturevalue("postgres").create_database() if database == "postgresql" else None
    first = with_partitions(make_portal(None, url), capped(max_jobs_per_user=2))
    first.balance()
    assert sorted(states(*race(first, arrive))) == [HELD] * 2 + [WAITING] * 3
    assert first.balance().reserved == 2 * HOUR


def test_free_jobs_count_and_observed_ones_neither_count_nor_wait(make_portal):
    portal = with_partitions(make_portal(), capped(max_jobs=1))
    billings = (Billing.OBSERVED, Billing.FREE, Billing.FREE, Billing.OBSERVED)
    jobs = [arrive(portal, billing=billing) for billing in billings]
    assert states(*jobs) == [HELD, HELD, WAITING, HELD]
    stranger = arrive(portal, user=2)
    assert stranger.attempt.outcome is Outcome.REFUSED, "it need not wait to learn that"
    jobs[1].is_wanted = False
    portal.watch()
    assert (jobs[2].attempt.state, jobs[2].attempt.message) == (HELD, "")


def test_a_waiting_job_follows_edits_and_is_held_at_its_new_partitions_price(make_portal):
    portal = with_partitions(make_portal(), capped(max_jobs=1))
    _, waiting = arrive(portal), arrive(portal)
    portal.watch()
    partitions = [*capped(max_jobs=1, overflow_to="vast"), {"name": "vast"}]
    with_partitions(portal, partitions, rates={"partitions": {"vast": 60}})
    portal.watch()
    assert (waiting.attempt.partitions, portal.booking(waiting).held_credits) == (("vast",), 60 * HOUR)
    cannot_pay_for_vast = arrive(portal)
    assert cannot_pay_for_vast.attempt.awaited_partitions == ("hugemem",)


def test_a_round_makes_no_more_queries_for_more_capped_jobs(make_portal):
    portal = with_partitions(make_portal(), capped(max_jobs=1))

    def queries_with(more_jobs):
        for _ in range(more_jobs):
            arrive(portal)
        portal.watch()
        queries = []

        def note(*_):
            queries.append(1)

        event.listen(Engine, "before_cursor_execute", note)
        try:
            portal.watch()
        finally:
            event.remove(Engine, "before_cursor_execute", note)
        return len(queries)

    few = queries_with(2)
    assert 0 < queries_with(10) <= few
