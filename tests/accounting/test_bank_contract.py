"""What every Bank promises."""

from dataclasses import replace

import pytest

from accounting.bank import (
    Actor,
    BankError,
    BookingState,
    InactiveProject,
    InsufficientFunds,
    InvalidRequest,
    KeyConflict,
    NotAMember,
    UnknownKey,
    UnknownProject,
)
from galaxy_runner.spec.values import MAX_COUNT, MAX_SECONDS
from tests.accounting.gold.real import NEEDS_GOLD, GoldSite
from tests.accounting.harness import ADMIN, HOUR, run


@pytest.fixture(params=["ledger", pytest.param("gold", marks=NEEDS_GOLD)])
def site(request, site, database):
    return GoldSite(database, request.getfixturevalue("gold")) if request.param == "gold" else site


@pytest.fixture
def payer(site):
    return site.add_project("alpha", 1000)


def test_a_credit_is_a_cpu_second(site, payer):
    assert site.bank.quote(run(100, cpus=4), payer) == 400


def test_a_large_job_with_no_time_limit_has_a_price(site, payer):
    assert site.bank.quote(run(MAX_SECONDS, cpus=MAX_COUNT), payer) == MAX_SECONDS * MAX_COUNT


def test_a_hold_reserves_and_its_charge_debits(site, payer):
    held = site.bank.hold("job", payer, run(100, cpus=4))
    assert (held.state, held.held_credits, held.payer) == (BookingState.HELD, 400, payer)
    assert site.figures(payer) == (1000, 400, 600)

    charged = site.bank.charge("job", [run(30, cpus=4)])
    assert (charged.state, charged.charged_credits) == (BookingState.CHARGED, 120)
    assert site.figures(payer) == (880, 0, 880)


def test_a_hold_grows_as_far_as_the_funds_go(site, payer):
    assert site.bank.hold("job", payer, run(10, cpus=3)).held_seconds == 10
    grown = site.bank.grow("job", 100)
    assert (grown.held_seconds, grown.held_credits) == (100, 300)
    assert site.figures(payer) == (1000, 300, 700)

    short = site.bank.grow("job", 500)
    assert (short.held_seconds, short.held_credits) == (333, 999)
    assert site.bank.grow("job", 500) == site.bank.booking("job") == short
    assert site.figures(payer) == (1000, 999, 1)

    site.deposit("alpha", 1000)
    assert site.bank.grow("job", 500).held_seconds == 500
    assert site.bank.charge("job", [run(400, cpus=3)]).charged_credits == 1200
    assert site.figures(payer) == (800, 0, 800)


def test_a_grown_hold_never_shrinks_and_is_still_the_same_hold(site, payer):
    site.bank.hold("job", payer, run(10))
    grown = site.bank.grow("job", 100)
    assert site.bank.grow("job", 50) == site.bank.hold("job", payer, run(10)) == grown
    assert (list(site.bank.open_holds()), site.bank.held_run("job")) == ([grown], run(10))
    with pytest.raises(KeyConflict):
        site.bank.hold("job", payer, run(100))
    assert site.figures(payer) == (1000, 100, 900)


@pytest.mark.parametrize("used", [None, 0, 150, 400])
def test_settling_frees_all_growth_and_ends_it(site, payer, used):
    site.bank.hold("job", payer, run(10))
    site.bank.grow("job", 100)
    site.bank.grow("job", 300)
    settled = site.bank.release("job") if used is None else site.bank.charge("job", [run(used)])
    assert site.bank.grow("job", 500) == settled
    assert (settled.held_seconds, settled.held_credits) == (300, 300)
    assert site.figures(payer) == (1000 - (used or 0), 0, 1000 - (used or 0))


def test_a_grown_job_is_refunded_and_corrected(site, payer):
    site.bank.hold("job", payer, run(10))
    site.bank.grow("job", 300)
    site.bank.charge("job", [run(200)])
    assert site.bank.refund("job", "part", 50, ADMIN).cost == 150
    assert site.bank.correct("job", [run(400)], ADMIN).cost == 350
    assert site.bank.correct("job", [run(100)], ADMIN).cost == 50
    assert site.figures(payer) == (950, 0, 950)


def test_a_hold_for_no_time_can_grow(site, payer):
    site.bank.hold("job", payer, run(0))
    assert site.bank.grow("job", 70).held_credits == 70
    assert site.figures(payer) == (1000, 70, 930)


def test_in_debt_only_a_free_hold_grows(site, payer):
    held = site.bank.hold("job", payer, run(10))
    site.bank.hold("free", payer, run(10, cpus=0))
    site.spend("overrun", payer, 1200, held=1)
    assert site.bank.grow("job", 20) == held
    free = site.bank.grow("free", 500)
    assert (free.held_seconds, free.held_credits) == (500, 0)
    assert site.figures(payer) == (-200, 10, -210)


@pytest.mark.parametrize("seconds", [-1, 20.5, 10**20])
def test_a_hold_does_not_grow_to_an_impossible_time(site, payer, seconds):
    held = site.bank.hold("job", payer, run(10))
    with pytest.raises(InvalidRequest):
        site.bank.grow("job", seconds)
    assert site.bank.booking("job") == held


def test_accounts_are_refreshed_and_known_to_be_open_or_not(site, payer):
    site.add_open_project("commons")
    in_commons = replace(payer, project="commons")
    before = site.bank.balance(in_commons).accounts + site.bank.balance(payer).accounts
    assert [(each.name, each.is_open) for each in before] == [("commons", True), ("alpha", False)]
    with pytest.raises(InsufficientFunds) as denial:
        site.bank.hold("job", in_commons, run(300))
    assert denial.value.balance.accounts == before[:1]

    site.deposit("commons", 70)
    site.bank.hold("job", payer, run(300))
    assert site.bank.refreshed(before) == [replace(before[0], amount=70), replace(before[1], reserved=300)]
    assert site.bank.refreshed([]) == []


def test_a_release_costs_nothing(site, payer):
    site.bank.hold("job", payer, run(400))
    assert site.bank.release("job").state is BookingState.RELEASED
    assert site.figures(payer) == (1000, 0, 1000)


def test_exactly_what_is_available_can_be_held_and_a_denial_leaves_the_key_free(site, payer):
    with pytest.raises(InsufficientFunds) as denial:
        site.bank.hold("job", payer, run(1001))
    assert (denial.value.price, denial.value.balance.available) == (1001, 1000)
    assert site.bank.bookings(["job"]) == {}
    assert site.bank.hold("job", payer, run(1000)).held_credits == 1000


@pytest.mark.parametrize("seconds", [0, 10])
def test_a_stranger_is_denied_even_a_free_hold(site, payer, seconds):
    stranger = site.payer("alpha", "stranger")
    with pytest.raises(NotAMember):
        site.bank.hold("job", stranger, run(seconds))
    with pytest.raises(NotAMember):
        site.bank.balance(stranger)


@pytest.mark.parametrize("project", ["beta", "Alpha", "a --qos=high", "o'brien", "nul\0"])
def test_an_unknown_project_is_denied(site, payer, project):
    with pytest.raises(UnknownProject):
        site.bank.hold("job", replace(payer, project=project), run(1))


def test_membership_lists_the_active_projects(site, payer):
    site.add_project("gamma")
    site.add_project("beta")
    site.disable_project("gamma")
    assert site.bank.membership(payer.user_id) == ["alpha", "beta"]
    assert site.bank.membership(site.payer(name="stranger").user_id) == []
    with pytest.raises(InactiveProject):
        site.bank.hold("job", replace(payer, project="gamma"), run(0))


def test_every_step_can_be_repeated(site, payer):
    steps = [
        lambda: site.bank.hold("job", payer, run(400)),
        lambda: site.bank.grow("job", 1000),
        lambda: site.bank.charge("job", [run(600)]),
        lambda: site.bank.refund("job", "refund", 100, ADMIN),
        lambda: site.bank.correct("job", [run(500)], ADMIN),
        lambda: site.bank.hold("other", payer, run(10)),
        lambda: site.bank.release("other"),
    ]
    for step in steps:
        first = step(), site.figures(payer)
        assert (step(), site.figures(payer)) == first
    for late_repeat in steps:
        late_repeat()
    assert site.figures(payer) == (600, 0, 600)


def test_a_key_with_other_values_is_an_error(site, payer):
    other = site.add_project("beta", 1000)
    site.bank.hold("job", payer, run(100))
    with pytest.raises(KeyConflict):
        site.bank.hold("job", payer, run(101))
    with pytest.raises(KeyConflict):
        site.bank.hold("job", other, run(100))
    site.bank.charge("job", [run(50)])
    with pytest.raises(KeyConflict):
        site.bank.charge("job", [run(51)])
    site.bank.refund("job", "refund", 10, ADMIN)
    with pytest.raises(KeyConflict):
        site.bank.refund("job", "refund", 11, ADMIN)
    assert site.figures(payer) == (960, 0, 960)


def test_steps_out_of_order_are_errors(site, payer):
    site.spend("charged", payer, 10)
    site.bank.hold("held", payer, run(10))
    site.bank.hold("released", payer, run(10))
    site.bank.release("released")
    for step in (
        lambda: site.bank.release("charged"),
        lambda: site.bank.charge("released", [run(1)]),
        lambda: site.bank.refund("held", "refund", None, ADMIN),
        lambda: site.bank.correct("held", [run(1)], ADMIN),
    ):
        with pytest.raises(KeyConflict):
            step()
    with pytest.raises(UnknownKey):
        site.bank.charge("never", [run(1)])
    with pytest.raises(UnknownKey):
        site.bank.release("never")
    with pytest.raises(UnknownKey):
        site.bank.grow("never", 1)


def test_a_charge_sums_its_runs_and_may_exceed_both_hold_and_balance(site, payer):
    site.bank.hold("job", payer, run(100))
    assert site.bank.charge("job", [run(600), run(300, cpus=2)]).charged_credits == 1200
    assert site.figures(payer) == (-200, 0, -200)
    with pytest.raises(InsufficientFunds):
        site.bank.hold("next", payer, run(1))


def test_a_job_that_has_run_can_be_booked_to_a_project_in_debt(site, payer):
    site.spend("overrun", payer, 1200, held=1)
    site.spend("lost", payer, 50, held=0)
    assert site.figures(payer) == (-250, 0, -250)


def test_a_charge_succeeds_after_the_member_has_left(site, payer):
    site.bank.hold("job", payer, run(100))
    site.remove_member(payer)
    assert site.bank.charge("job", [run(150)]).charged_credits == 150


def test_refunds_stop_at_the_charge(site, payer):
    site.spend("job", payer, 100)
    assert site.bank.refund("job", "part", 30, ADMIN).refunded_credits == 30
    with pytest.raises(BankError, match="70 credits"):
        site.bank.refund("job", "too-much", 71, ADMIN)
    assert site.bank.refund("job", "rest", None, ADMIN).refunded_credits == 100
    with pytest.raises(BankError):
        site.bank.refund("job", "more", None, ADMIN)
    assert site.figures(payer) == (1000, 0, 1000)


def test_a_correction_goes_either_way_and_charges_a_released_job(site, payer):
    site.spend("job", payer, 100)
    assert site.bank.correct("job", [run(250)], ADMIN).charged_credits == 250
    assert site.bank.correct("job", [run(40)], ADMIN).charged_credits == 40
    site.bank.hold("ran-after-all", payer, run(100))
    site.bank.release("ran-after-all")
    assert site.bank.correct("ran-after-all", [run(60)], ADMIN).state is BookingState.CHARGED
    assert site.figures(payer) == (900, 0, 900)


def test_bookings_and_open_holds(site, payer):
    site.spend("charged", payer, 1)
    held = site.bank.hold("held", payer, run(2))
    found = site.bank.bookings([f"unknown-{number}" for number in range(600)] + ["held", "charged"])
    assert {key: each.state.value for key, each in found.items()} == {"held": "held", "charged": "charged"}
    assert list(site.bank.open_holds()) == [held]


@pytest.mark.parametrize("bad", [run(-1), run(1, cpus=-1), run(1.5), run(10**20)])
def test_impossible_runs_move_nothing(site, payer, bad):
    with pytest.raises(InvalidRequest):
        site.bank.hold("bad", payer, bad)
    site.bank.hold("job", payer, run(10))
    with pytest.raises(InvalidRequest):
        site.bank.charge("job", [bad])
    assert site.figures(payer) == (1000, 10, 990)


def test_a_stale_hold_for_the_same_job_id_is_not_charged(site):
    """Gold charged the wrong account this way: https://github.com/UCL-RITS/Gold/blob/master/CHANGES"""
    alpha, beta = site.add_project("alpha", 1000), site.add_project("beta", 1000)
    site.bank.hold("site-77-old-1", alpha, run(300))
    site.spend("site-77-new-1", beta, 200)
    assert (site.figures(alpha), site.figures(beta)) == ((1000, 300, 700), (800, 0, 800))


def test_the_displayed_balance_is_the_enforced_one(site):
    """https://github.com/jcftang/slurm-bank/pull/4"""
    payer = site.add_project("alpha", 100 * HOUR)
    site.spend("spent", payer, 30 * HOUR)
    site.bank.hold("held", payer, run(50 * HOUR))
    assert site.bank.balance(payer).available == 20 * HOUR
    with pytest.raises(InsufficientFunds, match=r"20\.00 hours \(72,000 credits\) available"):
        site.bank.hold("job", payer, run(20 * HOUR + 1))
    assert site.bank.hold("job", payer, run(20 * HOUR)).held_credits == 20 * HOUR


@pytest.mark.parametrize(
    ("step", "is_by_hand"),
    [
        (lambda bank: bank.correct("job", [run(80)], ADMIN), True),
        (lambda bank: bank.correct("job", [run(120)], ADMIN), True),
        (lambda bank: bank.correct("job", [run(80)], Actor("cron", "reconcile: as used")), False),
        (lambda bank: bank.refund("job", "goodwill", 10, ADMIN), False),
    ],
    ids=["lowered", "raised", "repaired", "refunded"],
)
def test_the_bank_knows_who_set_a_charge_by_hand(site, payer, step, is_by_hand):
    site.spend("job", payer, 100)
    assert site.bank.settled_by_hand(step(site.bank)) == (ADMIN if is_by_hand else None)
