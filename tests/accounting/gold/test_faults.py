"""A Gold that is down, slow or cut off, played by a server with fixed answers."""

import itertools
import logging
import re
import threading
import time
import traceback
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from accounting.bank import InactiveProject, InsufficientFunds, NotAMember, Payer, UnknownProject, Unreachable
from accounting.gold import client
from accounting.gold.bank import GoldBank
from accounting.gold.client import (
    ChargeRefused,
    GoldClient,
    GoldRefusal,
    HungUp,
    NoEffect,
    NoReply,
    NotPermitted,
)
from accounting.gold.idempotent_requests import InDoubt
from accounting.gold.review import GoldReview
from accounting.gold.settings import GoldSettings
from accounting.gold.wire import Request, encode
from accounting.people import People
from tests.accounting.gold.network import RECORDED_KEY, closed_port, recorded, serving, subject
from tests.accounting.harness import ADMIN, run
from tests.accounting.test_races import race_threads

ANY_REQUEST = Request("Account", "Balance")
ASKED, USED = run(600, cpus=4), [run(100, cpus=4)]


def reply_to(number):
    return recorded(number)[1]


def rows(*each):
    data = "".join(f"<Row>{''.join(f'<{k}>{v}</{k}>' for k, v in row.items())}</Row>" for row in each)
    return reply_to(16).replace(b"</Response>", f"<Data>{data}</Data></Response>".encode())


@pytest.fixture
def call(section):
    def call(answer, **settings):
        with serving(answer) as address:
            return GoldClient(GoldSettings(address=address, **section | settings)).call(ANY_REQUEST)

    return call


@pytest.mark.parametrize(
    ("number", "error", "words"),
    [
        (18, GoldRefusal, "Insufficient balance"),
        (26, NoEffect, "rejects the key"),
        (29, NoEffect, "code 242"),
        (36, NotPermitted, "does not allow Account Balance to root"),
    ],
)
def test_a_failure_is_told_from_a_refusal_and_shows_no_key(call, caplog, number, error, words):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(error, match=words) as failure:
        call(lambda _: reply_to(number))
    shown = traceback.TracebackException(failure.type, failure.value, failure.tb.tb_next, capture_locals=True)
    assert RECORDED_KEY.decode() not in "".join(shown.format()) + caplog.text


def test_a_trickling_reply_meets_the_time_limit(call):
    with pytest.raises(NoReply, match=r"within 0\.1 seconds"):
        call(lambda _: (time.sleep(0.02) or b" " for _ in itertools.count()), timeout_seconds=0.1)


def test_an_endless_reply_meets_the_size_limit(call, monkeypatch):
    monkeypatch.setattr(client, "MAX_REPLY_BYTES", 2**20)
    with pytest.raises(NoReply, match="more than 1 MB"):
        call(lambda _: itertools.repeat(b" " * 2**16))


@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 200 OK\r\n\r\n<html></html>"])
def test_what_is_not_golds_reply_leaves_the_outcome_open(call, reply):
    with pytest.raises(HungUp):
        call(lambda _: reply)


def test_nothing_is_sent_without_a_server_or_a_key(section, call, tmp_path):
    with closed_port() as address, pytest.raises(NoEffect, match="cannot be reached"):
        GoldClient(GoldSettings(address=address, **section)).call(ANY_REQUEST)
    with pytest.raises(NoEffect, match="key_file cannot be read"):
        call(pytest.fail, key_file=tmp_path / "absent")


@pytest.mark.parametrize("saved", [b"%b", b"%b\r\n", b"\xef\xbb\xbf%b\r\n", b" %b \n\nolder key\n"])
def test_a_key_file_signs_alike_however_it_was_saved(call, tmp_path, saved):
    requests = []
    (tmp_path / "gold.key").write_bytes(saved % RECORDED_KEY)
    call(lambda request: requests.append(request) or reply_to(4))
    assert requests == [encode(ANY_REQUEST, "root", RECORDED_KEY)]


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "plain text"), ("key".encode("utf-16"), "plain text"), (b"k" * 4097, "larger")],
)
def test_what_cannot_be_a_key_file_is_refused(call, tmp_path, content, words):
    (tmp_path / "gold.key").write_bytes(content)
    with pytest.raises(NoEffect, match=words):
        call(pytest.fail)


class Script:
    """Alice has 10,000 credits in genomics. Like Gold, it carries out every charge that it gets."""

    def __init__(self):
        self.received = Counter()
        self.charges = []
        self.answers = {
            "User Query": rows({"Name": "Alice@example.org", "EmailAddress": ""}),
            "Account Query": rows({"Id": 1, "Name": "genomics"}),
            "ProjectUser Query": rows({"Project": "genomics", "Active": "True"}),
            "Allocation Query": rows({"Account": 1, "Amount": 10_000, "CreditLimit": 0}),
            "Job Quote": reply_to(2),
            "Job Reserve": reply_to(3),
            "Job Charge": self.charge,
            "Job Query": lambda: rows(*self.charges),
        }

    def charge(self):
        self.charges.append({"Id": 1, "User": "Alice@example.org", "Stage": "Charge", "Charge": 400})
        return reply_to(11)

    def __call__(self, request):
        self.received[subject(request)] += 1
        answer = self.answers.get(subject(request), rows)
        return answer() if callable(answer) else answer


@pytest.fixture
def script():
    return Script()


@pytest.fixture
def bank(script, sqlite, section):
    with serving(script) as address:
        yield GoldBank(sqlite, GoldSettings(address=address, resend_after_seconds=0.05, **section))


@pytest.fixture
def payer(sqlite):
    return Payer(People(sqlite).invite("alice@example.org").id, "genomics", "hpc")


def test_a_charge_whose_reply_is_lost_is_looked_up_and_not_sent_again(script, bank, payer):
    def charge_and_go_down():
        script.charge()
        script.answers["Job Query"] = b""
        return b""

    bank.hold("job", payer, ASKED)
    script.answers["Job Charge"] = charge_and_go_down
    for _ in range(2):
        with pytest.raises(Unreachable):
            bank.charge("job", USED)
    script.answers["Job Query"] = rows(*script.charges)
    assert bank.charge("job", USED).charged_credits == 400
    assert script.received["Job Charge"] == 1


def test_a_key_that_everyone_can_read_is_not_used_and_the_charge_waits(
    script, bank, payer, sqlite, open_tmp_path
):
    bank.hold("job", payer, ASKED)
    (key_file := open_tmp_path / "gold.key").write_bytes(RECORDED_KEY)
    key_file.chmod(0o644)
    exposed = GoldBank(sqlite, bank.client.settings.model_copy(update={"key_file": key_file}))
    script.received.clear()
    with pytest.raises(Unreachable, match=f"chmod o-r {key_file}"):
        exposed.charge("job", USED)
    assert not script.received
    key_file.chmod(0o640)
    assert exposed.charge("job", USED).charged_credits == 400
    assert len(script.charges) == 1


def test_a_charge_that_never_arrived_is_sent_again(script, bank, payer):
    bank.hold("job", payer, ASKED)
    script.answers["Job Charge"] = b""
    with pytest.raises(Unreachable):
        bank.charge("job", USED)
    script.answers["Job Charge"] = script.charge
    assert bank.charge("job", USED).charged_credits == 400
    assert len(script.charges) == 1


def test_a_charge_that_gold_may_still_be_working_on_is_not_sent_again(script, bank, payer, sqlite):
    bank.hold("job", payer, ASKED)
    go_on = threading.Event()
    script.answers["Job Charge"] = lambda: go_on.wait(60) and script.charge()
    settings = bank.client.settings.model_copy(update={"timeout_seconds": 0.3, "resend_after_seconds": 120})
    while not script.received["Job Charge"]:
        with pytest.raises(Unreachable):
            GoldBank(sqlite, settings).charge("job", USED)
    with pytest.raises(InDoubt):
        bank.charge("job", USED)
    go_on.set()
    assert script.received["Job Charge"] == 1


def test_of_simultaneous_charges_one_is_sent(script, bank, payer):
    bank.hold("job", payer, ASKED)
    assert set(race_threads(6, lambda _: bank.charge("job", USED).charged_credits)) == {400}
    assert script.received["Job Charge"] == 1


@pytest.mark.parametrize(("has_arrived", "sent"), [(True, 1), (False, 2)])
def test_a_growth_without_a_reply_is_sent_again_only_if_gold_lacks_it(script, bank, payer, has_arrived, sent):
    def gold_holds(credits):
        row = {"Name": bank.requests.job_id("job"), "Account": 1, "Amount": credits}
        script.answers["Reservation Query"] = rows(row)

    held = bank.hold("job", payer, ASKED)
    gold_holds(held.held_credits)
    script.received.clear()
    dearer = re.sub(rb"<Count>\d+", b"<Count>4800", reply_to(2))
    script.answers |= {"Job Quote": dearer, "Job Reserve": b""}
    with pytest.raises(Unreachable):
        bank.grow("job", 1200)
    assert bank.bookings(["job"]) == {"job": held}
    if has_arrived:
        gold_holds(4800)
    script.answers["Job Reserve"] = reply_to(3)
    assert bank.grow("job", 1200) == replace(held, held_seconds=1200, held_credits=4800)
    assert script.received["Job Reserve"] == sent


def test_a_growth_that_gold_has_no_funds_for_leaves_the_hold_as_it_is(script, bank, payer):
    held = bank.hold("job", payer, ASKED)
    script.answers["Job Reserve"] = reply_to(18)
    assert bank.grow("job", 1200) == bank.booking("job") == held


def test_a_refund_whose_reply_is_lost_is_made_once(script, bank, payer):
    bank.hold("job", payer, ASKED)
    bank.charge("job", USED)
    script.answers["Job Refund"] = b""
    with pytest.raises(Unreachable):
        bank.refund("job", "back", 10, ADMIN)
    script.answers["Transaction Query"] = rows({"Amount": 10})
    assert bank.refund("job", "back", 10, ADMIN).refunded_credits == 10
    assert script.received["Job Refund"] == 1


@pytest.mark.parametrize("was_charged", [True, False])
def test_a_refused_correction_that_is_taken_back_is_not_owed(script, bank, payer, was_charged):
    bank.hold("job", payer, ASKED)
    settle = partial(bank.correct, "job", USED, ADMIN) if was_charged else partial(bank.release, "job")
    settled = bank.charge("job", USED) if was_charged else settle()
    script.answers |= {"Job Charge": reply_to(23), "Job Query": rows()}
    with pytest.raises(ChargeRefused):
        bank.correct("job", [ASKED], ADMIN)
    assert [finding.kind for finding in GoldReview(bank, ADMIN).unfinished()] == ["owed"]
    assert settle() == settled
    assert list(GoldReview(bank, ADMIN).unfinished()) == []


def test_a_refused_charge_stays_owed(script, bank, payer):
    bank.hold("job", payer, ASKED)
    script.answers["Job Charge"] = reply_to(23)
    with pytest.raises(ChargeRefused, match="stays owed"):
        bank.charge("job", USED)
    assert "not active" in bank.store.get("job").refusal
    assert [hold.key for hold in bank.open_holds()] == ["job"]


@pytest.mark.parametrize(
    ("number", "error"),
    [(18, InsufficientFunds), (20, UnknownProject), (21, NotAMember), (22, NoEffect), (23, InactiveProject)],
)
def test_a_refused_hold_says_why_and_leaves_the_key_free(script, bank, payer, number, error):
    script.answers["Job Reserve"] = reply_to(number)
    with pytest.raises(error):
        bank.hold("job", payer, ASKED)
    assert bank.store.get("job") is None


def test_reserved_0_credits_is_no_approval(script, bank, payer):
    script.answers["Job Reserve"] = reply_to(17)
    with pytest.raises(Unreachable, match="reserved nothing"):
        bank.hold("job", payer, ASKED)
    assert bank.store.get("job") is None
    script.answers |= {"Job Quote": reply_to(17), "Account Query": rows(), "ProjectUser Query": rows()}
    with pytest.raises(NotAMember):
        bank.hold("job", payer, run(0))
