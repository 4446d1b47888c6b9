import pytest

from accounting import bank
from accounting.bank import AccountBalance, Balance
from galaxy_runner.policy import Refusal, Request, decide, refusal_for
from galaxy_runner.sizing.run_times import RunTimes
from tests.galaxy_runner.policy.funds import assessed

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
    ("form", "funds", "action", "held_minutes", "words"),
    [
        ({}, balance(48), "submit", 15, ""),
        ({}, balance(48, 47.75), "wait", 15, "0.25 hours available to you while other jobs hold 47.75"),
        ({}, balance(0.2), "submit", 6, ""),
        (
            {},
            balance(-2),
            "refuse",
            1 / 6,
            "Choose another project, or ask for more hours. This job needs less than 0.01",
        ),
        ({}, Balance(()), "refuse", 1 / 6, "0.0056 hours short"),
        ({"time": 24}, balance(48), "submit", 1440, ""),
        (
            {"time": 24},
            balance(48, 1),
            "wait",
            1440,
            "47 hours available to you while other jobs hold 1 hour",
        ),
        ({"time": 24}, balance(47), "refuse", 1440, "47 hours available to you: it is 1 hour short"),
        (
            {"time": 24},
            balance(47, 5),
            "refuse",
            1440,
            "47 hours available to you, holds aside: it is 1 hour",
        ),
        ({"time": 24}, balance(47.9997), "refuse", 1440, "0.0003 hours short"),
    ],
)
def test_the_hold_fits_the_funds_and_the_limit_is_never_cut(site, form, funds, action, held_minutes, words):
    job = assessed(Request("-c 2", form), site, funds)
    assert (job.action, job.held_seconds, job.price) == (action, held_minutes * 60, held_minutes * 120)
    assert (job.seconds, job.most_price) == (24 * HOUR, 48 * HOUR)
    assert words in job.message
    assert bool(words) == bool(job.message)


@pytest.mark.parametrize(
    ("hours_typed", "action", "held_hours"),
    [
        (None, "submit", 0.25),
        (0.5, "submit", 0.5),
        (5, "submit", 5),
        ("abc", "submit", 0.25),
        (6, "refuse", 6),
    ],
)
def test_under_a_final_limit_the_forms_time_is_held(site, hours_typed, action, held_hours):
    job = assessed(Request("-t 24:00:00", {"time": hours_typed}, resources_final=True), site, balance(5))
    assert (job.action, job.held_seconds, job.seconds) == (action, held_hours * HOUR, 24 * HOUR)


@pytest.mark.parametrize(
    ("facts", "advice"),
    [
        ({}, "Ask for fewer CPUs, choose"),
        ({"form": {"time": 24}}, "Ask for less time or fewer CPUs, choose"),
        ({"whole_hold": True}, "Ask for less time or fewer CPUs, choose"),
        ({"resources_final": True}, "Choose"),
        ({"resources_final": True, "whole_hold": True}, "Choose"),
        ({"resources_final": True, "form": {"time": 2}}, "Ask for less time, choose"),
        ({"resources_final": True, "form": {"time": 24}}, "Ask for less time, choose"),
    ],
)
def test_a_user_is_told_to_shrink_only_what_would_shrink_the_hold(site, facts, advice):
    job = assessed(Request("-t 24:00:00", **facts), site, balance(0.5), RunTimes(9, HOUR, HOUR))
    assert job.message.startswith(f"{advice} another project, or ask for more hours.")
