"""A wrapped runner's job may run on no cluster, so the refusals that it can get speak of none."""

import pytest

from accounting.bank import DisabledUser
from galaxy_runner.policy import Refusal, Request, decide
from galaxy_runner.policy.refusals import refusal_for
from galaxy_runner.policy.request import Size


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"size": Size(), "anonymous": True}, "open only to registered users"),
        ({"size": Size(problem="bursar_cpus is 0")}, "cannot be used: bursar_cpus is 0"),
    ],
)
def test_of_a_request(site, facts, words):
    with pytest.raises(Refusal, match=words) as refused:
        decide(Request("", runner="local", **facts), site)
    assert "cluster" not in str(refused.value)


def test_of_a_disabled_user():
    message = str(refusal_for(DisabledUser(), "alpha"))
    assert "disabled" in message
    assert "cluster" not in message
