"""The rules for money, where a real Gold does not give them. test_bank_contract.py has the rest."""

import os
import re
import shlex
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest

from accounting.administration import Administration
from accounting.bank import (
    BankError,
    BookingState,
    DisabledUser,
    InactiveProject,
    InsufficientFunds,
    NotAMember,
    Payer,
    UnconfirmedAddress,
    Unreachable,
)
from accounting.gold.client import ChargeRefused
from accounting.gold.idempotent_requests import InDoubt
from accounting.gold.wire import END_OF_TIME, Request, UnsafeName, Where
from accounting.people import ANONYMOUS_USER_ID
from galaxy_runner.attempts.site import Site
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.user_view import UserView
from tests.accounting.gold.network import forward, serving, subject
from tests.accounting.gold.real import MACHINE, NEEDS_GOLD, GoldSite
from tests.accounting.harness import ADMIN, account, run
from tests.accounting.test_races import race_processes, race_threads
from tests.galaxy_runner.attempts.harness import write_config

pytestmark = NEEDS_GOLD

STEPS = {
    "hold": ("Job Reserve", lambda bank, payer: bank.hold("new", payer, run(50)), 550),
    "growth": ("Job Reserve", lambda bank, _: bank.grow("held", 340), 560),
    "charge": ("Job Charge", lambda bank, _: bank.charge("held", [run(70)]), 830),
    "release": ("Reservation Delete", lambda bank, _: bank.release("held"), 900),
    "refund": ("Job Refund", lambda bank, _: bank.refund("paid", "back", 10, ADMIN), 610),
    "correct up": ("Job Charge", lambda bank, _: bank.correct("paid", [run(130)], ADMIN), 570),
    "correct down": ("Job Refund", lambda bank, _: bank.correct("paid", [run(80)], ADMIN), 620),
}


@contextmanager
def relayed(site, answer, **settings):
    """A bank whose requests pass through `answer`, which is also given the way to Gold."""
    gold = site.gold.settings().host_and_port
    with serving(lambda request: answer(request, lambda: forward(request, gold))) as address:
        yield site.another_bank(address=address, **settings)


def test_16_processes_racing_for_5_jobs_worth_get_exactly_5(database, gold):
    site = GoldSite(database, gold)
    payer = site.add_project("alpha", 500)
    outcomes = race_processes(16, lambda number: site.bank.hold(f"job-{number}", payer, run(100)).state.value)
    assert outcomes == {"held": 5, "InsufficientFunds": 11}
    assert (gold.balance(), len(gold.holds())) == (0, 5)


def test_the_same_calls_at_once_reach_gold_once(database, gold):
    site = GoldSite(database, gold)
    payer = site.add_project("alpha", 100)
    for step in (
        lambda _: site.bank.hold("job", payer, run(30)),
        lambda _: site.bank.grow("job", 60),
        lambda _: site.bank.charge("job", [run(70)]),
        lambda _: site.bank.refund("job", "refund", 10, ADMIN),
    ):
        assert len(set(race_threads(6, step))) == 1
    assert (gold.balance(), gold.charges()) == (40, [60])


@pytest.mark.parametrize("lost", ["reply", "request"])
@pytest.mark.parametrize("name", STEPS)
def test_a_step_takes_effect_once_whatever_is_lost(site, payer, name, lost):
    request_subject, step, balance = STEPS[name]
    site.spend("paid", payer, 100)
    site.bank.hold("held", payer, run(300))
    losses = []

    def lose_it_and_go_down(request, send):
        if not losses and subject(request) != request_subject:
            return send()
        if not losses and lost == "reply":
            send()
        losses.append(request)
        return b""

    with relayed(site, lose_it_and_go_down, resend_after_seconds=0.2) as bank, pytest.raises(Unreachable):
        step(bank, payer)
    assert site.gold.balance() == (balance if lost == "reply" else 600)
    assert step(site.bank, payer) == step(site.bank, payer)
    assert site.gold.balance() == site.bank.balance(payer).available == balance


def test_a_charge_that_is_still_on_its_way_is_not_sent_again(site, payer):
    site.bank.hold("job", payer, run(100))
    late = []

    def keep_back(request, send):
        if subject(request) != "Job Charge":
            return send()
        late.append(send)
        given_up.wait(60)
        return b""

    given_up = threading.Event()
    with relayed(site, keep_back, timeout_seconds=3) as bank:
        with pytest.raises(Unreachable, match="did not answer within"):
            bank.charge("job", [run(70)])
        given_up.set()
    with pytest.raises(InDoubt):
        site.bank.charge("job", [run(70)])
    late[0]()
    assert site.bank.charge("job", [run(70)]).charged_credits == 70
    assert site.gold.charges() == [70]


def test_a_handler_that_dies_after_sending_a_charge_leaves_it_to_be_found(site, payer):
    site.bank.hold("job", payer, run(100))
    if not (pid := os.fork()):
        site.bank.store.confirm = lambda *_: os._exit(0)
        try:
            site.bank.charge("job", [run(70)])
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
    assert site.bank.charge("job", [run(70)]).charged_credits == 70
    assert site.gold.charges() == [70]


def test_racing_growths_and_holds_take_all_that_there_is_and_no_more(database, gold):
    site = GoldSite(database, gold)
    payer = site.add_project("alpha", 500)
    for number in range(6):
        site.bank.hold(f"job-{number}", payer, run(10))

    def work(number):
        key = f"job-{number}"
        return (site.bank.grow(key, 150) if number < 6 else site.bank.hold(key, payer, run(100))).state.value

    assert race_processes(10, work).keys() <= {"held", "InsufficientFunds"}
    assert (gold.balance(), sum(hold.held_credits for hold in site.bank.open_holds())) == (0, 500)


def kept_back(site, step, **settings):
    """Takes a step whose Job Reserve gets no answer and stays on its way. Returns what delivers that."""
    late, given_up = [], threading.Event()

    def keep_back(request, send):
        if subject(request) != "Job Reserve":
            return send()
        late.append(send)
        given_up.wait(60)
        return b""

    with relayed(site, keep_back, timeout_seconds=2, **settings) as bank:
        with pytest.raises(Unreachable, match="did not answer within"):
            step(bank)
        given_up.set()
    return late[0]


@pytest.mark.parametrize("name", ["charge", "release"])
def test_a_job_is_not_settled_while_its_growth_is_on_its_way(site, payer, name):
    _, settle, balance = STEPS[name]
    site.spend("paid", payer, 100)
    site.bank.hold("held", payer, run(100))
    arrive = kept_back(site, lambda bank: bank.grow("held", 300))
    with pytest.raises(InDoubt):
        settle(site.bank, payer)
    arrive()
    assert settle(site.bank, payer).held_seconds == 300
    assert (site.gold.holds(), site.gold.balance()) == ([], balance)


def review_of_holds(site):
    review = site.bank.review(ADMIN)
    return list(review.holds(lambda _: True)), review.notes


def test_a_growth_that_arrives_after_it_was_given_up_shrinks_nothing_and_is_cleared(site, payer):
    site.bank.hold("job", payer, run(100))
    arrive = kept_back(site, lambda bank: bank.grow("job", 150), resend_after_seconds=0.2)
    site.bank.grow("job", 400)
    assert review_of_holds(site) == ([], [])
    arrive()
    assert site.gold.balance() == 550
    findings, [note] = review_of_holds(site)
    assert (findings, re.findall(r"(\d+) credits", note)) == ([], ["450", "400"])

    assert site.bank.grow("job", 600).held_credits == 600
    assert (site.gold.balance(), review_of_holds(site)) == (400, ([], []))
    arrive()
    site.bank.charge("job", [run(70)])
    assert site.gold.holds() == []

    arrive()
    [stale], _ = review_of_holds(site)
    stale.mend()
    assert (site.gold.holds(), site.gold.charges(), site.gold.balance()) == ([], [70], 930)


def test_growth_restores_what_a_late_copy_of_the_first_hold_gave_up(site, payer):
    arrive = kept_back(site, lambda bank: bank.hold("job", payer, run(100)), resend_after_seconds=0.2)
    site.bank.hold("job", payer, run(100))
    site.bank.grow("job", 400)
    arrive()
    site.bank.grow("job", 500)
    assert site.gold.balance() == 500


def test_a_handler_that_dies_after_sending_a_growth_leaves_it_to_be_found(site, payer):
    site.bank.hold("job", payer, run(100))
    if not (pid := os.fork()):
        site.bank.store.confirm = lambda *_: os._exit(0)
        try:
            site.bank.grow("job", 300)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
    assert site.bank.grow("job", 300).held_seconds == 300
    assert (site.gold.balance(), len(site.gold.holds())) == (700, 2)


def test_a_hold_keeps_its_ended_allocation_and_grows_on_the_next(site, payer):
    site.bank.hold("job", payer, run(100))
    ended = Request("Allocation", "Modify", where=[Where("Account", site.account_id)], set={"EndTime": 1000})
    site.gold.root.call(ended)
    assert site.bank.grow("job", 300).held_seconds == 100
    site.deposit("alpha", 500)
    assert site.bank.grow("job", 300).held_seconds == 300
    shares = site.gold.root.query("ReservationAllocation", ["Id", "Amount"])
    assert sorted(each.credits("Amount") for each in shares) == [100, 200]
    assert len({each["Id"] for each in shares}) == 2


def test_growth_counts_a_debt_and_pays_a_fee_once(site, payer):
    site.gold.create("ChargeRate", Type="NBF", Name="Queue", Instance="gpu", Rate=40)
    site.bank.hold("job", payer, run(10, partition="gpu"))
    assert site.bank.grow("job", 100).held_credits == 140
    site.spend("overrun", payer, 1100, held=1)
    site.gold.deposit(site.account_id, 300, EndTime=int(time.time()) + 86_400)
    short = site.bank.grow("job", 300)
    assert (short.held_seconds, short.held_credits, site.gold.balance()) == (160, 200, 0)


def test_growth_is_denied_where_gold_would_not_reserve(site, payer):
    held = site.bank.hold("job", payer, run(100))
    site.disable_project("alpha")
    with pytest.raises(InactiveProject):
        site.bank.grow("job", 200)
    site.gold.modify("Project", "alpha", Active="True")
    site.remove_member(payer)
    with pytest.raises(NotAMember):
        site.bank.grow("job", 200)
    assert site.bank.booking("job") == held
    assert site.bank.charge("job", [run(150)]).charged_credits == 150


def test_an_account_that_an_open_one_overflows_into_is_open(site, payer):
    shared = site.gold.add_account("shared", 0, "alpha", "ANY")
    parent = site.gold.add_account("parent", 0, "alpha", "root")
    site.gold.create("AccountAccount", Account=parent, Id=shared, Overflow="True")
    is_open = {each.name: each.is_open for each in site.bank.balance(payer).accounts}
    assert is_open == {"alpha": False, "shared": True, "parent": True}


def test_a_hold_that_is_slow_to_arrive_keeps_the_next_from_its_credits(site, payer):
    sent, go_on = threading.Event(), threading.Event()

    def delay(request, send):
        if subject(request) == "Job Reserve":
            sent.set()
            go_on.wait(60)
        return send()

    with relayed(site, delay) as bank, ThreadPoolExecutor() as pool:
        first = pool.submit(bank.hold, "first", payer, run(600))
        assert sent.wait(60)
        with pytest.raises(InDoubt):
            site.another_bank(timeout_seconds=1).hold("second", payer, run(600))
        go_on.set()
        assert first.result().held_credits == 600
    assert site.gold.balance() == 400


def test_a_hold_never_lapses_and_its_name_is_ours_alone(site, payer):
    site.bank.hold("1001", payer, run(100))
    site.gold.as_other_tool("Charge", "1001", 10)
    [hold] = site.gold.holds()
    assert hold.number("EndTime") == END_OF_TIME
    assert site.bank.charge("1001", [run(20)]).charged_credits == 20
    assert site.gold.balance() == 970


def test_a_debt_counts_although_gold_steps_around_it(site, payer):
    site.spend("overrun", payer, 1500, held=1)
    site.gold.deposit(site.account_id, 200, EndTime=int(time.time()) + 86_400)
    with pytest.raises(InsufficientFunds) as denial:
        site.bank.hold("job", payer, run(150))
    assert denial.value.balance.available == -300


def test_a_credit_limit_can_be_spent(site, payer):
    site.gold.deposit(site.account_id, 0, CreditLimit=500)
    assert site.bank.hold("job", payer, run(1500)).held_credits == 1500


def test_free_jobs_leave_nothing_held(site, payer):
    site.spend("free-hold", payer, 30, held=0)
    site.spend("free-charge", payer, 0, held=50)
    site.bank.hold("no-runs", payer, run(50))
    assert site.bank.charge("no-runs", []).state is BookingState.CHARGED
    assert (site.gold.balance(), site.gold.holds()) == (970, [])


def test_gold_sets_the_prices(site, payer):
    site.gold.create("ChargeRate", Type="VBR", Name="Memory", Instance="", Rate="0.001")
    site.gold.create("ChargeRate", Type="NBM", Name="Queue", Instance="hugemem", Rate=3)
    asked = run(10, cpus=2, memory_mb=1000, partition="normal,hugemem")
    assert site.bank.quote(asked) == site.bank.hold("job", payer, asked).held_credits == 90
    used = [run(10, cpus=2, memory_mb=1000, partition="normal"), run(5, partition="hugemem")]
    assert site.bank.charge("job", used).charged_credits == 45
    assert site.gold.balance() == 955


def test_golds_rates_can_go_by_the_destination(site, payer):
    site.gold.create("ChargeRate", Type="NBM", Name="Type", Instance="cloud", Rate=3)
    site.gold.create("ChargeRate", Type="NBM", Name="Type", Instance="<Z_rich_s>", Rate=2)
    prices = [site.bank.quote(run(10, destination=name)) for name in ("<Zürich's>", "NULL", "other")]
    assert prices == [20, 10, 10]
    assert site.bank.hold("job", payer, run(10, destination="cloud")).held_credits == 30
    assert site.bank.grow("job", 20).held_credits == 60
    assert site.bank.charge("job", [run(15, destination="cloud")]).charged_credits == 45
    assert site.bank.correct("job", [run(5, destination="cloud")], ADMIN).charged_credits == 15
    assert site.gold.balance() == 985


def test_a_share_of_a_gpu_is_quoted_held_and_charged_at_that_share(site, payer):
    site.gold.create("ChargeRate", Type="VBR", Name="GPUs", Instance="", Rate=100)
    quarter = run(10, gpus=0.25)
    assert site.bank.quote(quarter, payer) == 260
    # A whole GPU would cost more than the project has.
    assert site.bank.hold("job", payer, quarter).held_credits == 260
    assert site.gold.balance() == 740
    assert site.bank.charge("job", [run(5, gpus=0.25)]).charged_credits == 130
    assert (site.gold.balance(), site.gold.charges(), site.gold.holds()) == (870, [130], [])
    assert site.bank.correct("job", [quarter], ADMIN).charged_credits == 260
    assert site.gold.balance() == 740


def test_a_refused_charge_stays_owed_with_its_hold(site, payer):
    site.bank.hold("job", payer, run(100))
    site.disable_project("alpha")
    with pytest.raises(ChargeRefused, match=r"not active.*stays owed"):
        site.bank.charge("job", [run(70)])
    assert [hold.key for hold in site.bank.open_holds()] == ["job"]
    site.gold.modify("Project", "alpha", Active="True")
    assert site.bank.charge("job", [run(70)]).charged_credits == 70
    assert site.gold.balance() == 930


def test_a_personal_account_needs_no_membership(site, payer):
    site.gold.add_project("starters", 0)
    site.gold.add_account("own", 40, "starters", "member@example.org")
    assert site.bank.membership(payer.user_id) == ["alpha", "starters"]
    assert site.bank.hold("job", replace(payer, project="starters"), run(40)).held_credits == 40
    with pytest.raises(NotAMember):
        site.bank.balance(site.payer("starters", "stranger"))


def test_an_account_that_gold_lists_but_would_not_reserve_on_does_not_count(site, payer):
    gold = site.gold
    gold.add_project("beta", 0)
    gold.create("AccountProject", Account=site.account_id, Name="beta")
    parent = gold.add_account("parent", 20, "beta", "root")
    gold.create("AccountAccount", Account=parent, Id=site.account_id, Overflow="True")
    in_beta = replace(payer, project="beta")
    assert site.bank.balance(payer).available == 1020
    with pytest.raises(NotAMember):
        site.bank.balance(in_beta)

    gold.create("ProjectUser", Project="beta", Name="member@example.org")
    assert site.bank.balance(in_beta).available == 1020
    gold.create("ProjectMachine", Project="alpha", Name=MACHINE)
    gold.create("AccountMachine", Account=site.account_id, Name="MEMBERS")
    any_machine = Where("Account", site.account_id), Where("Name", "ANY")
    gold.root.call(Request("AccountMachine", "Delete", where=any_machine))
    assert site.bank.balance(in_beta).available == 0
    assert site.bank.hold("job", payer, run(1020)).held_credits == 1020


def test_a_hold_without_an_end_can_lie_on_an_allocation_that_has_one(site, payer):
    site.gold.deposit(site.account_id, 200, EndTime=int(time.time()) + 3600)
    assert site.bank.hold("job", payer, run(1200)).held_credits == 1200


@pytest.mark.parametrize(
    ("name", "on_record"),
    [("Lena.BeRg@Example.org", {}), ("lberg", {"EmailAddress": "LENA.berg@example.org"})],
)
def test_a_user_is_found_whatever_the_case_and_after_a_change_of_address(site, name, on_record):
    site.gold.add_user(name, **on_record)
    site.gold.add_user("lina.borg@example.org")
    site.gold.add_project("alpha", 100, name)
    payer = Payer(site.people.identify(account(7, "lena.berg@example.org")).id, "alpha", MACHINE)
    site.spend("before", payer, 10)
    site.people.identify(account(7, "lena@elsewhere.org"))
    site.spend("after", payer, 10)
    assert site.gold.balance() == 80
    with pytest.raises(NotAMember):
        site.bank.balance(
            replace(payer, user_id=site.people.identify(account(8, "lena.berg@example.org")).id)
        )


@pytest.mark.parametrize("is_seen_first_by", ["the runner", "the page"])
def test_an_unverified_address_that_gold_had_first_waits_for_confirmation(site, tmp_path, is_seen_first_by):
    site.gold.add_project("alpha", 100, "pi@example.org", "verified@example.org")
    # Gold dates its users in whole seconds.
    since = time.time() + 2
    typed = account(7, "pi@example.org", since=since)
    config = write_config(
        tmp_path, str(site.database.url), gold=site.gold.section, bank={"starter_hours": None}
    )
    portal = Site(config)

    def seen_by(shown):
        return list(UserView(portal, Viewer(shown)).payers)

    assert seen_by(account(8, "verified@example.org", since=since, verified=True)) == ["alpha"]
    if is_seen_first_by == "the page":
        assert seen_by(typed) == []
    payer = Payer(site.people.identify(typed).id, "alpha", MACHINE)
    with pytest.raises(UnconfirmedAddress):
        site.bank.balance(payer)
    assert seen_by(typed) == []
    assert [each.awaits_confirmation for each in site.people.invitations()] == [True]

    Administration(site.database, site.bank, lambda: since).users.confirm([payer.user_id], ADMIN)
    assert seen_by(typed) == ["alpha"]
    site.spend("job", payer, 10)
    assert site.gold.balance() == 90
    portal.books.database.close()


def test_who_may_not_spend_is_told_why(site, payer):
    with pytest.raises(UnsafeName):
        site.bank.balance(replace(payer, user_id=site.people.invite("o'brien@example.org").id))
    with pytest.raises(NotAMember, match="Gold does not know"):
        site.bank.balance(replace(payer, user_id=site.people.invite("new@example.org").id))
    visitor = replace(payer, user_id=ANONYMOUS_USER_ID)
    with pytest.raises(NotAMember, match="Log in"):
        site.bank.balance(visitor)
    assert site.another_bank(anonymous_user="member@example.org").balance(visitor).available == 1000
    site.gold.modify("User", "member@example.org", Active="False")
    with pytest.raises(DisabledUser):
        site.bank.hold("job", payer, run(0))


def test_faults_of_the_setup_make_a_job_wait_and_leave_its_key_free(site, payer, tmp_path):
    (tmp_path / "wrong.key").write_text("wrong\n")
    with pytest.raises(Unreachable, match="rejects the key"):
        site.another_bank(key_file=tmp_path / "wrong.key").hold("job", payer, run(1))
    with pytest.raises(Unreachable, match="does not allow"):
        site.another_bank(actor="member@example.org").hold("job", payer, run(1))
    with pytest.raises(Unreachable, match=r"gold\.machine"):
        site.bank.hold("job", replace(payer, machine="nosuch"), run(1))
    assert site.bank.hold("job", payer, run(1)).held_credits == 1


def run_grefund(site, advice):
    words = shlex.split(re.search("`grefund (.*?)`", advice)[1])
    names = {"-J": "JobId", "-j": "Id", "-z": "Amount", "-d": "Description", "-a": "Account"}
    options = {names[flag]: value for flag, value in zip(words[::2], words[1::2], strict=True)}
    site.gold.root.call(Request("Job", "Refund", options=options))


def test_a_job_that_outlived_its_allocation_is_corrected_once_by_golds_command(site, payer):
    site.bank.hold("job", payer, run(100))
    ended = Request("Allocation", "Modify", where=[Where("Account", site.account_id)], set={"EndTime": 1000})
    site.gold.root.call(ended)
    site.bank.charge("job", [run(100)])
    with pytest.raises(BankError, match="which account") as refusal:
        site.bank.correct("job", [run(80)], ADMIN)
    run_grefund(site, str(refusal.value).replace("ACCOUNT", site.account_id))
    assert site.bank.correct("job", [run(80)], ADMIN).charged_credits == 80
    assert site.gold.charges() == [80]


@pytest.mark.parametrize("name", ["refund", "correct down"])
def test_without_the_right_to_refund_golds_command_does_it_once(site, payer, name):
    _, step, balance = STEPS[name]
    site.spend("paid", payer, 100)
    site.bank.hold("held", payer, run(300))
    right = Where("Role", "Scheduler"), Where("Name", "Refund")
    site.gold.root.call(Request("RoleAction", "Delete", where=right))
    with pytest.raises(BankError, match="does not allow") as refusal:
        step(site.bank, payer)
    assert site.bank.store.get("paid").net_credits == 100
    run_grefund(site, str(refusal.value))
    step(site.bank, payer)
    assert site.gold.balance() == balance
    assert site.gold.charges() == [site.bank.store.get("paid").net_credits]


@pytest.mark.parametrize("refunded", [95, 100])
def test_a_correction_returns_no_more_than_grefund_has_left(site, payer, refunded):
    site.spend("job", payer, 100)
    options = {"JobId": site.bank.requests.job_id("job"), "Amount": refunded}
    site.gold.root.call(Request("Job", "Refund", options=options))
    assert site.bank.correct("job", [run(80)], ADMIN).charged_credits == 80
    assert site.gold.balance() == 1000
