"""What a user reads of a refusal in the 255 characters that Galaxy keeps on a dataset."""

import re

import pytest

from accounting import bank
from accounting.bank import AccountBalance, Balance
from galaxy_runner.policy import Refusal, Request, decide, refusal_for
from galaxy_runner.policy.funds import fit_to_funds

HOUR = 3600
LONGEST_PROJECT = "p" * 64
ADVICE = re.compile(r"(Ask|Choose|Correct|Fill in|Log in|Run it again|Tell)\b[^.]{0,150}\. ")


def balance(credits, held=0):
    return Balance((AccountBalance(1, "alpha", credits, held, 0),))


def funding_of(site, funds, project="alpha", **form):
    return fit_to_funds(decide(Request("", {"project": project, **form}), site), funds, int, HOUR)


@pytest.mark.parametrize(
    "request_",
    [
        Request("", {"memory": 200, "cores": 6}),
        Request("", {"project": "a b " * 30}),
        Request("", {"cores": 2, "processors": 3}),
        Request("", {"nodes": 2, "cores": 1}),
        Request("", {"nodes": 5000, "ntasks-per-node": 5000}),
        Request("", user_default_project="a b"),
        Request("", anonymous=True),
        Request("--array=1-3"),
    ],
)
def test_the_policys_refusals_begin_with_their_advice(site, request_):
    with pytest.raises(Refusal) as refusal:
        decide(request_, site)
    assert ADVICE.match(str(refusal.value))


@pytest.mark.parametrize(
    "denied",
    [
        *(each("") for each in (bank.UnknownProject, bank.InactiveProject, bank.NotAMember)),
        *(each("") for each in (bank.DisabledUser, bank.Denied)),
    ],
)
def test_the_banks_refusals_begin_with_their_advice(denied):
    assert ADVICE.match(str(refusal_for(denied, LONGEST_PROJECT)))


def test_a_waiting_job_tells_of_its_cut_time_limit_before_galaxy_cuts_the_text(site):
    funding = funding_of(site, balance(10 * HOUR, held=HOUR), LONGEST_PROJECT)
    assert funding.message.startswith("Waiting: it starts when")
    assert "cut from 24 hours to 10 hours" in funding.message[:255]


@pytest.mark.parametrize(
    ("funds", "form", "figures"),
    [
        (balance(HOUR - 1), {}, ["has 0.9997 hours available", "still need 1 hour"]),
        (balance(HOUR - 1), {"time": 1}, ["needs 1 hour", "has 0.9997 hours", "0.0003 hours short"]),
        (balance(2 * HOUR, held=HOUR + 9), {"time": 1}, ["needs 1 hour", "has 0.9975 hours"]),
        (balance(-3), {"time": 1}, ["has 0 hours"]),
    ],
)
def test_what_a_job_needs_never_reads_the_same_as_what_falls_short_of_it(site, funds, form, figures):
    message = funding_of(site, funds, **form).message
    assert [figure for figure in figures if figure not in message] == []


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ({"time": "soon"}, "The field 'Time limit (hours)' of the form"),
        (
            {"cores": 2, "processors": 3},
            "The fields 'processors' and 'Kerne f\u00fcr das Werkzeug' of the form",
        ),
    ],
)
def test_a_field_is_called_by_its_label_if_it_has_one(site, form, words):
    labels = {"time": "Time limit (hours)", "cores": "Kerne f\u00fcr das Werkzeug"}
    with pytest.raises(Refusal, match=re.escape(words)):
        decide(Request("", form, labels=labels), site)
