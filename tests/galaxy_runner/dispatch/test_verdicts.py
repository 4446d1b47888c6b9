"""The portal's verdict on a tool, which replaces what Slurm made of the job's script."""

from dataclasses import replace

import pytest

from accounting.bank import Unreachable
from galaxy_runner.dispatch.attempt import Outcome, State, UsageSource
from galaxy_runner.dispatch.tracking import ending


def ended_as(portal, outcome):
    attempt = portal.open(portal.create()).attempt
    return portal.site.store.move(attempt, **ending(outcome, UsageSource.CONTROLLER, (attempt.run_of(60),)))


@pytest.mark.parametrize(
    ("slurms", "has_succeeded", "kept"),
    [
        (Outcome.COMPLETED, False, Outcome.FAILED),
        (Outcome.FAILED, True, Outcome.COMPLETED),
        (Outcome.TIMEOUT, False, Outcome.TIMEOUT),
    ],
)
def test_a_verdict_that_comes_after_the_charge_changes_only_the_outcome(
    make_portal, slurms, has_succeeded, kept
):
    portal = make_portal()
    ended = ended_as(portal, slurms)
    settled = portal.dispatcher.run_round([]).attempts[ended.key]
    portal.site.spool.note_verdict(portal.site.store, ended, has_succeeded)
    assert replace(portal.site.store.get(ended.key), version=0) == replace(settled, outcome=kept, version=0)


def test_a_verdict_outlasts_an_outage(make_portal, mocker):
    portal = make_portal()
    ended = ended_as(portal, Outcome.COMPLETED)
    mocker.patch.object(portal.site.store, "get", side_effect=Unreachable)
    portal.site.spool.note_verdict(portal.site.store, ended, has_succeeded=False)
    portal.restart()
    settled = portal.dispatcher.run_round([]).attempts[ended.key]
    assert (settled.state, settled.outcome, settled.cost) == (State.SETTLED, Outcome.FAILED, 60)
