"""The store takes the transitions that exist, and nothing else."""

from dataclasses import fields, replace

import pytest

from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome
from galaxy_runner.attempts.states import (
    CLOSED_STATES,
    OPEN_STATES,
    UNSENT_STATES,
    IllegalTransition,
    State,
    Transition,
)
from galaxy_runner.attempts.store import Superseded
from tests.accounting.gold.commands import facts
from tests.galaxy_runner.attempts.planting import plant


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.service)])
def site(request, make_portal):
    url = request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else None
    return make_portal(database_url=url).site


def attempt_in(state, name="job"):
    return Attempt(f"{name}-{state.value}", 1, state, Billing.FREE, "handler0", 1, "/", 0)


def test_each_transition_is_taken_from_its_own_states_and_from_no_other(site):
    for transition in Transition:
        for state in State:
            before = plant(site, attempt_in(state, transition.name))
            if state in transition.sources:
                site.store.move(before, transition)
                assert site.store.get(before.key).state is (transition.target or state)
            else:
                with pytest.raises(IllegalTransition, match=f"does not start from {state.value}"):
                    site.store.move(before, transition)
                assert site.store.get(before.key) == before


@pytest.mark.parametrize("smuggled", [{"state": State.WAITING}, {"cost": 0}])
def test_a_transition_sets_only_its_own_fields(site, smuggled):
    settled = plant(site, attempt_in(State.SETTLED))
    with pytest.raises(IllegalTransition, match=f"JUDGE does not set {next(iter(smuggled))}"):
        site.store.move(settled, Transition.JUDGE, outcome=Outcome.FAILED, **smuggled)
    assert site.store.get(settled.key) == settled


def test_the_stored_state_counts_and_not_the_callers(site):
    settled = plant(site, attempt_in(State.SETTLED))
    with pytest.raises(Superseded):
        site.store.move(replace(settled, state=State.HOLDING), Transition.MISS_HOLD)
    assert site.store.get(settled.key) == settled


@pytest.mark.parametrize("state", [State.HELD, State.SETTLED])
def test_no_attempt_starts_with_a_hold_or_a_charge(site, state):
    with pytest.raises(IllegalTransition, match="No attempt starts"):
        site.store.add(attempt_in(state))
    assert site.store.count() == 0


def reachable_from(state):
    found = {state}
    while more := {each.target for each in Transition if each.target and found & {*each.sources}} - found:
        found |= more
    return found


def test_every_attempt_can_close():
    assert {*OPEN_STATES, *CLOSED_STATES} == set(State)
    assert all(reachable_from(state) >= set(CLOSED_STATES) for state in State)


def test_only_a_fenced_retry_leads_back_to_where_a_job_is_sent():
    back = [
        each for each in Transition if each.target in UNSENT_STATES and {*each.sources} - {*UNSENT_STATES}
    ]
    assert back == [Transition.RETRY]


def test_transitions_name_real_fields():
    changeable = {field.name for field in fields(Attempt)} - {"job_key", "number", "state", "version"}
    assert all(each.fields <= changeable for each in Transition)


def test_commands_show_the_brief_states_under_their_neighbours_names(make_portal, monkeypatch):
    portal = make_portal()
    monkeypatch.chdir(portal.config_path.parent)
    for state in (State.WAITING, State.HOLDING, State.MISSING, State.MEASURING):
        plant(portal.site, attempt_in(state))
    assert [job["state"] for job in facts("jobs --state waiting")["jobs"]] == ["waiting", "waiting"]
    assert [job["state"] for job in facts("jobs --state submitted")["jobs"]] == ["submitted"]
    assert [job["state"] for job in facts("jobs --state ended")["jobs"]] == ["ended"]
    assert facts(f"jobs {attempt_in(State.MEASURING).key}")["usage_source"] == "pending"


def test_of_two_threads_that_open_one_job_the_slower_is_superseded(make_portal, mocker):
    portal = make_portal()
    job = portal.open(portal.create())
    # It looked before the other had stored the attempt.
    mocker.patch.object(portal.site.store, "last_of", return_value=None)
    with pytest.raises(Superseded):
        portal.life_cycle.open(job.job)
    assert portal.site.store.find() == [job.attempt]
