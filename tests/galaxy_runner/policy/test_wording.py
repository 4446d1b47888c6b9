"""What a user reads of a refusal in the 255 characters that Galaxy keeps on a dataset."""

import re

import pytest

from accounting import bank
from accounting.bank import AccountBalance, Balance
from accounting.periods import Every
from galaxy_runner.attempts.growth import AT_CAP, RUNNING_DRY, STOPPED, STOPPED_AT_CAP
from galaxy_runner.policy import Refusal, Request, decide, refusal_for
from tests.galaxy_runner.policy.funds import assessed

HOUR = 3600
# Thousands of hours, with decimals.
WIDE = round(1234.57 * HOUR)
LONGEST_PROJECT = "p" * 64
ADVICE = re.compile(r"(Ask|Choose|Correct|Fill in|Log in|Run it again|Tell)\b[^.]{0,150}\. ")


def balance(credits, held=0, is_open=False):
    return Balance((AccountBalance(1, "alpha", credits, held, 0, is_open),))


def capped(credits, used, held=0):
    cap = bank.Cap("p" * 20, None, credits, Every.QUARTER, is_fixed=True)
    return Balance(balance(WIDE * 9).accounts, bank.CapBalance(cap, 1, used, held, ends_at=1_800_000_000))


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


@pytest.mark.parametrize(
    ("funds", "own_holds", "cause"),
    [
        (balance(WIDE, held=WIDE // 2), 0, "low_balance"),
        (balance(WIDE * 3, held=WIDE * 2), 0, ""),
        (balance(WIDE * 3, held=WIDE, is_open=True), WIDE, "over_share"),
        (balance(WIDE * 5, held=WIDE, is_open=True), WIDE, ""),
        (capped(WIDE * 3, used=WIDE * 2), 0, "over_cap"),
        (capped(WIDE * 5, used=WIDE, held=WIDE * 3), 0, ""),
    ],
)
def test_messages_about_funds_begin_with_what_to_do_and_fit(site, funds, own_holds, cause):
    request = Request("-c 7", {"project": "p" * 20, "time": 333.33})
    job = assessed(request, site, funds, own_holds=own_holds)
    assert (job.action, job.refusal_cause) == ("refuse" if cause else "wait", cause)
    assert ADVICE.match(job.message) if cause else job.message.startswith("Waiting: it starts when")
    assert len(job.message) <= 255


@pytest.mark.parametrize("message", [RUNNING_DRY, STOPPED, AT_CAP, STOPPED_AT_CAP])
def test_messages_about_running_dry_begin_with_their_advice_and_fit(message):
    assert ADVICE.match(message.format(project=LONGEST_PROJECT))
    assert len(message.format(project="p" * 20)) <= 255


@pytest.mark.parametrize(
    ("funds", "form", "figures"),
    [
        (balance(9), {}, ["needs 0.0028 hours", "has 0.0025 hours available"]),
        (balance(HOUR - 1), {"time": 1}, ["needs 1 hour", "has 0.9997 hours", "0.0003 hours short"]),
        (balance(2 * HOUR, held=HOUR + 9), {"time": 1}, ["needs 1 hour", "has 0.9975 hours"]),
        (balance(-3), {"time": 1}, ["has 0 hours"]),
    ],
)
def test_what_a_job_needs_never_reads_the_same_as_what_falls_short_of_it(site, funds, form, figures):
    message = assessed(Request("", form), site, funds).message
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
