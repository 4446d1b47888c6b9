import csv
import io
import sqlite3
import time
from contextlib import closing
from dataclasses import asdict, replace

import pytest

from accounting.bank import Resources, Run
from accounting.ledger import AccountRef, Ledger, Period
from accounting.units import date_of
from cluster_state.model import Queue
from cluster_state.readers import read_cluster
from cluster_state.slurm.standing import Standing
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome
from galaxy_runner.attempts.growth import STOPPED
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import State
from galaxy_runner.policy import Request
from galaxy_runner.policy.decision import NO_TIME_LIMIT
from galaxy_runner.portal.calculator import BlankJob, quote
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.job_list import JOBS_PER_PAGE
from galaxy_runner.portal.page_parameters import BadRequest
from galaxy_runner.portal.user_view import NotYours, UserView
from tests.accounting.harness import account
from tests.cluster_state.harness import slurm_set_up_with
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, fund, write_config
from tests.galaxy_runner.attempts.planting import plant
from tests.galaxy_runner.policy.clusters import cluster, nodes
from tests.galaxy_runner.portal.people import ADMIN, ANN, BOB, ask, payer, projects, spend

DAY = 24 * HOUR
PER_PROJECT = ("project", "members", "members.csv", "price")


def add_job(site, name, state=State.SETTLED, billing=Billing.CHARGED, **fields):
    user_id = payer(site, ANN, "alpha").user_id
    attempt = Attempt(name, 1, state, billing, "handler", time.time(), "", 0, user_id=user_id, tool=name)
    return plant(site, replace(attempt, project="alpha", **fields)).key


def credits_of(project, *names):
    return [project[name]["credits"] for name in names]


def test_figures_end_date_and_the_day_on_which_the_hours_run_out(site):
    now = int(time.time())
    fund(site.books, "dated", 0, [ANN.email])
    site.books.admin.treasury.deposit(AccountRef("dated"), 1000 * HOUR, TESTER, Period(0, now + 400 * DAY))
    for days_ago, hours in [(100, 100), (29, 200), (0, 100)]:
        then = Ledger(site.books.database, clock=lambda ago=days_ago: now - ago * DAY)
        spend(site, f"job{days_ago}", ANN, "dated", hours * HOUR, then)
    site.bank.hold("running", payer(site, ANN, "dated"), Run(Resources(1), 50 * HOUR))
    dated = projects(site, ANN)["dated"]
    figures = credits_of(dated, "available", "held", "used", "used_ever")
    assert figures == [550 * HOUR, 50 * HOUR, 300 * HOUR, 400 * HOUR]
    assert dated["ends_on"] == date_of(now + 400 * DAY - 1)
    assert [credits // HOUR for credits in dated["daily_credits"] if credits] == [200, 100]
    # 600 hours, the held ones included, at 300 in 30 days. Midnight may have passed since `now`.
    assert dated["run_out"]["in_days"] in (pytest.approx(60), pytest.approx(180))


def test_nobody_gets_anothers_project_or_learns_whether_it_exists(site):
    add_job(site, "anns")
    assert list(projects(site, ANN)) == ["alpha"]
    assert list(projects(site, BOB)) == ["beta"]
    assert "alpha" not in str([ask(site, BOB), ask(site, BOB, "jobs"), ask(site, BOB, "jobs.csv")])
    for view in PER_PROJECT:
        for project in ("alpha", "nonesuch", "", "*", "a\0b"):
            with pytest.raises(NotYours):
                ask(site, BOB, view, project=project)


def test_managers_and_administrators_see_use_by_member_and_members_do_not(site):
    site.books.admin.projects.add_members("alpha", [payer(site, BOB, "alpha").user_id], TESTER, manager=True)
    spend(site, "one", ANN, "alpha", 3 * HOUR)
    for viewer in (BOB, ADMIN):
        members = ask(site, viewer, "project", project="alpha")["members"]
        used = [(member["user"], member["used"]["text"]) for member in members]
        assert used == [("ann@example.org", "3 hours"), ("bob@example.org", "0 hours")]
    assert (ask(site, ADMIN)["all_projects"], ask(site, BOB)["all_projects"]) == (["alpha", "beta"], [])
    for viewer, project in [(ANN, "alpha"), (BOB, "beta")]:
        for view in ("project", "members.csv"):
            with pytest.raises(NotYours):
                ask(site, viewer, view, project=project)


def test_an_address_opens_a_project_only_when_verified_and_not_anothers(site):
    assert projects(site, Viewer(account(1, None))) == {}
    site.books.people.identify(ANN.account)
    assert projects(site, Viewer(account(9, ANN.email))) == {}
    # She keeps hers under a new address, and sees at once what that was invited to.
    assert list(projects(site, Viewer(account(1, BOB.email)))) == ["alpha", "beta"]


def test_looking_changes_nothing_even_for_a_newcomer_with_a_starter_allowance(site, tmp_path):
    def dump():
        with closing(sqlite3.connect(site.books.database.path)) as connection:
            return list(connection.iterdump())

    write_config(tmp_path, bank={"starter_hours": 7})
    before = dump()
    assert (
        projects(site, Viewer(account(9, "new@example.org")))["gx_default"]["available"]["text"] == "7 hours"
    )
    ask(site, ANN, "price", project="gx_default")
    ask(site, ANN, "jobs.csv")
    ask(site, ADMIN, "members.csv", project="alpha")
    assert dump() == before


def test_with_personal_hours_the_use_is_ones_own_and_with_shared_ones_the_projects(site, tmp_path):
    write_config(tmp_path, bank={"starter_hours": 7})
    site.books.admin.projects.add_members("alpha", [payer(site, BOB, "alpha").user_id], TESTER)
    for project in ("gx_default", "alpha"):
        spend(site, project, BOB, project, HOUR)
    used = {name: (each["is_personal"], each["used"]["text"]) for name, each in projects(site, ANN).items()}
    assert used == {"alpha": (False, "1 hour"), "gx_default": (True, "0 hours")}
    assert projects(site, BOB)["gx_default"]["used"]["text"] == "1 hour"


def test_jobs_show_what_they_held_and_cost_or_why_not(site):
    charged = add_job(site, "charged", outcome=Outcome.COMPLETED)
    site.bank.hold(charged, payer(site, ANN, "alpha"), Run(Resources(1), 5 * HOUR))
    site.bank.charge(charged, [Run(Resources(1), 3 * HOUR)])
    site.bank.refund(charged, "sorry", HOUR, TESTER)
    running = add_job(site, "running", State.SUBMITTED)
    site.bank.hold(running, payer(site, ANN, "alpha"), Run(Resources(1), 4 * HOUR))
    add_job(site, "waiting", State.WAITING, message="Waiting: for hours.")
    add_job(site, "refused", State.RELEASED, outcome=Outcome.REFUSED, message="Too large.")
    add_job(
        site, "observed", billing=Billing.OBSERVED, outcome=Outcome.COMPLETED, message="Too large.", cost=9
    )
    shown = [
        (job["status"], *(job[name] and job[name]["text"] for name in ("held", "cost")), job["note"])
        for job in ask(site, ANN)["jobs"]
    ]
    assert shown == [
        ("completed", None, "0 hours", "This job is not charged."),
        ("refused", None, "0 hours", "Too large."),
        ("waiting", None, None, "Waiting: for hours."),
        ("on the cluster", "4 hours", None, ""),
        ("completed", "5 hours", "2 hours", "Refunded: 1 hour."),
    ]
    assert projects(site, ANN)["alpha"]["used"]["text"] == "2 hours"


def test_jobs_show_their_most_and_whether_they_are_short_or_stopped(site):
    live = {"seconds": 9 * HOUR, "price": HOUR, "most_price": 9 * HOUR}
    add_job(site, "growing", State.SUBMITTED, **live)
    add_job(site, "sure", State.SUBMITTED, **live, sure_seconds=9 * HOUR)
    add_job(site, "short", State.SUBMITTED, **live, short_since=1.0)
    add_job(site, "stopping", State.SUBMITTED, **live, short_since=1.0, stopped_at=2.0)
    add_job(site, "stopped", **live, short_since=1.0, stopped_at=2.0, outcome=Outcome.OUT_OF_FUNDS)
    add_job(site, "waits again", **live, stopped_at=2.0, outcome=Outcome.OUT_OF_FUNDS, runs=())
    add_job(site, "saved", **live, short_since=1.0, outcome=Outcome.COMPLETED)
    jobs = {job["tool"]: job for job in ask(site, ANN)["jobs"]}
    shown = {
        name: (job["status"], job["most"] and job["most"]["text"], job["may_be_stopped"])
        for name, job in jobs.items()
    }
    assert shown == {
        "growing": ("on the cluster", "9 hours", True),
        "sure": ("on the cluster", "9 hours", False),
        "short": ("short of hours", "9 hours", True),
        "stopping": ("out of hours", "9 hours", True),
        "stopped": ("out of hours", None, False),
        "saved": ("completed", None, False),
    }


@pytest.mark.parametrize(("setting", "advice"), [("fail", "run this job again"), ("pause", "resumed")])
def test_a_stopped_job_that_is_paused_is_not_to_be_run_again(site, tmp_path, setting, advice):
    message = STOPPED.format(project="alpha")
    add_job(site, "stopped", stopped_at=2.0, outcome=Outcome.OUT_OF_FUNDS, message=message)
    write_config(tmp_path, dispatch={"when_short_of_funds": setting})
    [job] = ask(site, ANN)["jobs"]
    assert [each for each in ("run this job again", "resumed") if each in job["note"]] == [advice]


def test_a_short_job_is_announced_however_far_down_the_list_it_is(site):
    add_job(site, "short", State.SUBMITTED, short_since=1.0, created_at=1.0)
    for number in range(JOBS_PER_PAGE):
        add_job(site, f"job{number}", State.SUBMITTED)
    [warning] = ask(site, ANN)["short_of_hours"]
    assert warning["message"].startswith("Ask now for more hours for project 'alpha'")
    assert "1 running job of yours" in warning["message"]
    site.books.people.identify(BOB.account)
    assert ask(site, BOB)["short_of_hours"] == []


@pytest.mark.parametrize(("own_hours", "available_hours"), [(0, 50), (20, 30), (70, 0)])
def test_in_an_open_project_available_is_the_most_that_a_new_job_can_hold(site, own_hours, available_hours):
    site.books.admin.projects.add("commons", TESTER, open_to_all=True)
    site.books.admin.treasury.deposit(AccountRef("commons"), 100 * HOUR, TESTER)
    ann = payer(site, ANN, "commons")
    if own_hours:
        accounts = tuple(each.id for each in site.bank.balance(ann).accounts)
        key = add_job(site, "own", State.SUBMITTED, price=own_hours * HOUR, accounts=accounts)
        site.bank.hold(key, ann, Run(Resources(1), own_hours * HOUR))
    commons = projects(site, ANN)["commons"]
    assert commons["available"]["credits"] == available_hours * HOUR
    assert credits_of(commons["share"], "most", "of_available") == [50 * HOUR, (100 - own_hours) * HOUR]
    assert projects(site, ANN)["alpha"]["share"] is None
    for hours in {available_hours, available_hours + 1} - {0}:
        decision = ask(site, ANN, "price", project="commons", hours=str(hours))["decision"]
        assert (decision == "submit") == (hours == available_hours)


def test_older_jobs_follow_page_by_page(site):
    for number in range(JOBS_PER_PAGE + 1):
        add_job(site, f"job{number}", created_at=1000.5 + number)
    first = ask(site, ANN)
    rest = ask(site, ANN, "jobs", before=str(first["jobs"][-1]["created_at"]))
    assert (first["has_older_jobs"], rest["has_older_jobs"]) == (True, False)
    assert [job["tool"] for job in rest["jobs"]] == ["job0"]


def test_names_stay_text_in_both_files(site):
    add_job(site, "=cmd()", outcome=Outcome.REFUSED, message='@sum(1), "å"\nmore')
    [job] = csv.DictReader(io.StringIO(ask(site, ANN, "jobs.csv")["csv"]))
    assert (job["tool"], job["note"], job["cost_credits"]) == ("'=cmd()", '\'@sum(1), "å"\nmore', "0")
    site.books.admin.projects.add_members("beta", [site.books.people.invite("=1+1@example.org").id], TESTER)
    rows = ask(site, ADMIN, "members.csv", project="beta")["csv"].splitlines()
    assert rows[1].startswith("beta,'=1+1@example.org,0.0000,0,")


def test_the_calculator_routes_prices_and_refuses_as_the_runner_does(site, tmp_path):
    write_config(tmp_path, rates={"partitions": {"hugemem": 2}}, form={"cpus": "ignore"})

    def price(**entered):
        return ask(site, ANN, "price", project="alpha", **entered)

    large = price(cpus="4", memory="200", hours="1.5")
    assert (large["decision"], large["price"]["text"]) == ("submit", "12 hours")
    assert large["job"] == "4 CPUs for 1 hour 30 minutes in partition hugemem"
    assert "100 hours available" in price(cpus="11", hours="10")["message"]
    assert "900 GB" in price(memory="1024")["message"]
    assert "whole number" in price(cpus="many")["message"]


@pytest.mark.parametrize(("as_real_user", "decision"), [(True, "submit"), (False, "refuse")])
def test_behind_a_rule_the_calculator_knows_whose_rights_the_job_has(site, mocker, as_real_user, decision):
    outsider = Standing(is_superuser=False, groups={"lab": False})
    view = cluster(nodes("lab"), queues=[Queue("lab", allowed_groups=("lab",))], standing=outsider)
    mocker.patch.object(site.cluster, "view_on_demand", return_value=view)
    add_job(site, "bwa", request=asdict(Request("-p lab", as_real_user=as_real_user)))
    answer = quote(UserView(site, ANN), {"project": "alpha"}, BlankJob(Request("", tool="bwa")))
    assert answer["decision"] == decision


@pytest.mark.service
def test_the_calculator_prices_the_whole_cores_that_slurm_hands_out(site, mocker):
    reading = mocker.patch("galaxy_runner.snapshot_cache.read_cluster", wraps=read_cluster)
    settings = {
        "NodeName": "DEFAULT Sockets=2 CoresPerSocket=4 ThreadsPerCore=2",
        "SelectTypeParameters": "CR_Core_Memory",
    }
    with slurm_set_up_with(settings):
        prices = [ask(site, ANN, "price", project="alpha", cpus=cpus, hours="1")["price"] for cpus in "13"]
    assert [price["text"] for price in prices] == ["2 hours", "4 hours"]
    assert reading.call_count == 1


@pytest.mark.parametrize("params", [{"view": "x"}, {"days": "0"}, {"view": "jobs", "before": "nan"}])
def test_a_malformed_request_names_its_fault(site, params):
    with pytest.raises(BadRequest, match=list(params)[-1]):
        ask(site, ANN, **params)


def test_with_gold_away_the_page_says_so_and_still_lists_jobs(site, tmp_path):
    add_job(site, "waiting", State.WAITING)
    gold = {"address": "localhost", "key_file": str(tmp_path / "lost.key"), "actor": "a", "machine": "m"}
    overview = ask(Site(write_config(tmp_path, gold=gold)), ANN)
    assert "cannot be reached" in overview["outage"]
    assert "lost.key" not in str(overview)
    assert [job["status"] for job in overview["jobs"]] == ["waiting"]


def test_a_wrapped_runners_job_is_on_no_cluster_and_may_have_no_highest_cost(site):
    for name, seconds in [("limited", HOUR), ("endless", NO_TIME_LIMIT)]:
        add_job(site, name, State.SUBMITTED, runner="local", seconds=seconds, price=60, most_price=seconds)
    jobs = ask(site, ANN, "jobs")["jobs"]
    assert [(job["status"], job["most"] and job["most"]["text"]) for job in jobs] == [
        ("in progress", None),
        ("in progress", "1 hour"),
    ]


def test_the_calculator_takes_a_decimal_comma_and_tells_nobody_to_run_a_job_again(site):
    def price(**entered):
        return ask(site, ANN, "price", project="alpha", **entered)

    assert price(cpus="2", hours="1,5")["most"]["text"] == "3 hours"
    for entered in ({"hours": "1,500"}, {"hours": "soon"}, {"memory": "1024"}):
        refused = price(**entered)
        assert refused["decision"] == "refuse"
        assert "again" not in refused["message"]


def test_a_job_that_waited_across_a_restart_is_listed_once(site):
    add_job(site, "before", State.RELEASED, outcome=Outcome.HANDED_BACK)
    add_job(site, "after", outcome=Outcome.COMPLETED)
    assert [job["status"] for job in ask(site, ANN)["jobs"]] == ["completed"]
