import pytest

from accounting import bank
from accounting.bank import AccountBalance, Balance
from galaxy_runner.policy import Refusal, Request, decide, refusal_for
from galaxy_runner.policy.funds import fit_to_funds

HOUR = 3600


def balance(amount_hours, held_hours=0):
    return Balance((AccountBalance(1, "alpha", round(amount_hours * HOUR), round(held_hours * HOUR), 0),))


@pytest.mark.parametrize(
    ("request_", "project"),
    [
        (Request(""), "gx_default"),
        (Request("--project=dest"), "dest"),
        (Request("--project=dest", user_default_project="own"), "own"),
        (Request("", {"project": ""}, {"project": "flow"}, "own"), "flow"),
        (Request("", {"project": 1234}, {"project": "flow"}, "own"), "1234"),
    ],
)
def test_which_project_pays(site, request_, project):
    decision = decide(request_, site)
    assert decision.project == project
    assert "project" not in decision.spec.render()


def test_another_sites_project_is_refused_by_name_and_never_replaced(site):
    decision = decide(Request("--project=dest", {"project": "foreign"}, {"project": "alpha"}, "own"), site)
    assert decision.project == "foreign"
    assert "'foreign', which does not exist" in str(refusal_for(bank.UnknownProject(), decision.project))


def test_the_account_changes_only_where_it_is_mapped(configure):
    config = configure("slurm_accounts: {alpha: proj01}")
    assert decide(Request("-A portal", {"project": "alpha"}), config).spec.account == "proj01"
    assert decide(Request("-A portal", {"project": "beta"}), config).spec.account == "portal"


def test_anonymous_users_need_a_project_of_their_own(site, configure):
    with pytest.raises(Refusal, match="Log in"):
        decide(Request("--project=alpha", anonymous=True), site)
    config = configure(base="defaults: {time: 1h, anonymous_project: guests}")
    assert decide(Request("--project=alpha", anonymous=True), config).project == "guests"
    with pytest.raises(Refusal, match="'alpha', which is open only to its members"):
        decide(Request("", {"project": "alpha"}, anonymous=True), config)


def test_a_free_destination_needs_no_project(site):
    assert (
        decide(Request("", {"project": "a b"}, anonymous=True, free_because="destination"), site).project
        == ""
    )


BANKS_WORDS = "member@example.org may not"


@pytest.mark.parametrize(
    ("denied", "cause", "words"),
    [
        (bank.UnknownProject(BANKS_WORDS), "unknown_project", "does not exist"),
        (bank.InactiveProject(BANKS_WORDS), "inactive_project", "not active"),
        (bank.NotAMember(BANKS_WORDS), "not_a_member", "not a member"),
        (bank.DisabledUser(BANKS_WORDS), "disabled_user", "disabled"),
        (bank.Denied(BANKS_WORDS), "hold_failed", "declined to reserve"),
    ],
)
def test_each_denial_has_its_refusal(denied, cause, words):
    refusal = refusal_for(denied, "alpha")
    assert refusal.cause == cause
    assert words in str(refusal)
    assert "'alpha'" in str(refusal)
    assert "@" not in str(refusal)


@pytest.mark.parametrize(
    ("form", "funds", "action", "minutes", "words"),
    [
        ({}, balance(48), "submit", 1440, ""),
        ({}, balance(48, 1), "wait", 1440, "47 hours available to you while other jobs hold 1 hour"),
        ({}, balance(21.02), "submit", 630, "cut from 24 hours to 10 hours 30 minutes"),
        ({}, balance(20, 5), "wait", 600, "cut from 24 hours to 10 hours"),
        ({}, balance(2), "submit", 60, "to 1 hour"),
        ({}, balance(1.99), "refuse", 1440, "it would still need 2 hours"),
        ({}, balance(-2), "refuse", 1440, "Choose another project, or ask for more hours. This job needs 48"),
        ({}, Balance(()), "refuse", 1440, "48 hours short"),
        ({"time": 24}, balance(47), "refuse", 1440, "47 hours available to you: it is 1 hour short"),
        ({"time": 24}, balance(47.9997), "refuse", 1440, "0.0003 hours short"),
    ],
)
def test_fit_to_funds(site, form, funds, action, minutes, words):
    quoted = []

    def price_of(seconds):
        quoted.append(seconds)
        return 2 * seconds

    funding = fit_to_funds(decide(Request("-c 2", form), site), funds, price_of, floor_seconds=HOUR)
    assert (funding.action, funding.seconds, funding.price) == (action, minutes * 60, minutes * 120)
    assert words in funding.message
    assert bool(words) == bool(funding.message)
    assert len(quoted) <= 4


@pytest.mark.parametrize(
    "price_of",
    [lambda s: 5000 + s, lambda s: s * s // 10_000, lambda s: -(-s // HOUR) * HOUR, lambda s: round(s / 3)],
)
def test_a_cut_is_the_last_minute_covered_whatever_the_tariff(site, price_of):
    funding = fit_to_funds(decide(Request(""), site), balance(5.5), price_of, floor_seconds=60)
    assert price_of(funding.seconds) == funding.price <= 5.5 * HOUR < price_of(funding.seconds + 60)


@pytest.mark.parametrize(
    ("hours_typed", "action", "hours"),
    [(None, "submit", 5), (0.5, "submit", 5), (5, "submit", 5), ("abc", "submit", 5), (6, "refuse", 24)],
)
def test_a_final_time_is_cut_to_the_balance_but_not_below_the_forms(site, hours_typed, action, hours):
    request = Request("-t 24:00:00", {"time": hours_typed}, resources_final=True)
    funding = fit_to_funds(decide(request, site), balance(5), int, floor_seconds=HOUR)
    assert (funding.action, funding.seconds) == (action, hours * HOUR)


@pytest.mark.parametrize("form", [{}, {"time": 24}])
def test_a_user_is_not_told_to_shrink_a_job_whose_size_is_final(site, form):
    request = Request("-t 24:00:00", form, resources_final=True)
    funding = fit_to_funds(decide(request, site), balance(0.5), int, floor_seconds=HOUR)
    assert funding.message.startswith("Choose another project, or ask for more hours.")


def test_a_limit_below_the_floor_is_not_cut(site):
    funding = fit_to_funds(decide(Request("-t 30"), site), balance(0.4), int, floor_seconds=HOUR)
    assert funding.action == "refuse"
