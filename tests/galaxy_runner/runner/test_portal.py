"""The drop-down, the page and the warnings in the shared Galaxy. The rest of their tests need none."""

import json
import secrets
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg2
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from accounting.bank import Payer, Resources, Run
from accounting.ledger import AccountRef, Period
from galaxy_bursar.cli import app
from galaxy_bursar.sandbox.client import GalaxyRefused
from galaxy_runner.check import check_site, read_galaxy_setup
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, accounted_cpu_seconds, fund, wait_for
from tests.galaxy_runner.portal.browser import PHONE, Tab, chromium
from tests.galaxy_runner.portal.client import (
    drop_down,
    drop_down_at_once,
    notifications,
    own_projects,
    page_data,
)

PROJECT_FIELD = "__job_resource|project"
ADDRESS = dict.fromkeys(["desc", "name", "institution", "address", "city", "state", "country"], "here")


def payer_of(member):
    site = member.portal.site
    return Payer(site.books.people.find(member.email).id, member.project, site.config.bank.machine)


def test_two_users_in_chromium(portal):
    books, password, markup = portal.site.books, secrets.token_urlsafe(9), "<img src=x>&amp;"
    first, second = "first@example.org", "second@example.org"
    client = portal.galaxy.user(first, password)
    portal.galaxy.user(second, password)
    for project, hours, email in [("reads", 120, first), ("images", 30, first), ("proteins", 75.5, second)]:
        fund(books, project, hours, [email])
    books.admin.projects.add_members("reads", [books.people.find(first).id], TESTER, manager=True)
    # Galaxy allows such an address no account, but an import from Gold can bring any name.
    member_id = books.people.identify(account(10**9, markup)).id
    books.admin.projects.add_members("reads", [member_id], TESTER)
    information = f"/api/users/{client.get('/api/users/current')['id']}/information/inputs"
    address = ADDRESS | {"postal_code": "1", "phone": "2"}
    client.request("PUT", information, {f"address_0|{name}": value for name, value in address.items()})

    def projects_on_the_form(tab, email):
        drop_down(portal.galaxy.user(email))  # The first answer of the bank may be too slow for a form.
        tab.log_in(email, password, then="/?tool_id=work")
        tab.specify_resources()
        return [text for text in tab.options(PROJECT_FIELD)[1:] if not text.startswith("gx_default")]

    with chromium() as browser:
        tab = Tab(browser, portal.galaxy.url)
        assert projects_on_the_form(tab, second) == ["proteins: 75.5 hours left"]
        tab.page.context.clear_cookies()
        assert projects_on_the_form(tab, first) == ["images: 30 hours left", "reads: 120 hours left"]
        tab.choose(PROJECT_FIELD, "reads")
        tab.field("seconds").locator("input").first.fill("2")
        tab.field("__job_resource|time").locator("input").first.fill("3")
        tab.page.locator("#execute").first.click()
        [job] = wait_for(lambda: client.get("/api/jobs"), "the form's job")
        [attempt] = portal.closed_attempts(job["id"])
        cost = accounted_cpu_seconds(portal.slurm, attempt.external_id)
        assert cost >= 2

        tab.open_hours()
        assert tab.hours.count() == 1
        row = tab.hours.locator(f'[data-job="{job["id"]}"]')
        expect(row.locator("[data-column=Project]")).to_have_text("reads")
        expect(row.locator("[data-column=Held]")).to_contain_text("3 hours")
        expect(row.locator("[data-column=Cost] small")).to_have_text(f"{cost} credits")
        assert "proteins" not in tab.hours.inner_text()

        tab.card("reads").click()
        expect(tab.hours.locator(".hours-members .hours-who")).to_have_text([first, markup])
        expect(tab.hours.get_by_role("img", name="Hours used in reads")).to_be_visible()
        tab.hours.get_by_label("Time (hours)").fill("2.5")
        expect(tab.hours.locator(".hours-price b")).to_have_text("10 hours")
        with tab.page.expect_response(lambda response: "tool=work" in response.url):
            tab.hours.get_by_label("Tool", exact=True).select_option("work")
        expect(tab.hours.locator(".hours-price b")).to_have_text("10 hours")
        with tab.page.expect_download() as download:
            tab.hours.locator(".hours-jobs").get_by_text("Download CSV").click()
        line = Path(download.value.path()).read_text(encoding="utf-8-sig").splitlines()[1]
        assert f",work,reads,completed,3.0000,10800,{cost / HOUR:.4f},{cost},," in line

        tab.card("images").click()
        tab.hours.get_by_text("Make this my default").click()
        expect(tab.card("images")).to_contain_text("default")

        phone = Tab(browser, portal.galaxy.url, PHONE | {"storage_state": tab.page.context.storage_state()})
        tab.page.close()
        phone.page.goto("/#compute-hours")
        expect(phone.card("images")).to_be_visible()
        expect(phone.page.locator("#masthead")).to_be_attached()
        assert phone.hours.evaluate("page => page.scrollWidth") == PHONE["viewport"]["width"]

    assert [each["city"] for each in client.get(information)["addresses"]] == ["here"]
    assert portal.closed_attempts(client.run_tool("resources"))[0].project == "images"
    assert books.people.find(first).preferred_project == "images"


def test_only_the_login_says_whose_data_is_given(portal, member):
    stranger, visitor = portal.member(), portal.galaxy.anonymous()
    portal.closed_attempts(member.run(memory=1024))
    assert len(page_data(member.client)["jobs"]) == 1
    member_id = member.client.get("/api/users/current")["id"]
    naming_the_member = page_data(stranger.client, user_id=member_id, email=member.email, is_admin=True)
    assert naming_the_member == page_data(stranger.client)
    assert naming_the_member["jobs"] == naming_the_member["all_projects"] == []
    assert member.project not in own_projects(stranger.client)
    for view in ("overview", "jobs", "jobs.csv", "project", "members.csv", "price"):
        with pytest.raises(GalaxyRefused, match=r"403.*Log in"):
            page_data(visitor, view=view, project=member.project)
    for view in ("project", "members.csv", "price"):
        with pytest.raises(GalaxyRefused, match=r"403.*not one of your projects"):
            page_data(stranger.client, view=view, project=member.project)
    with pytest.raises(GalaxyRefused, match="JSONP"):
        page_data(member.client, callback="show")
    assert drop_down(visitor) == ["You have no project"]
    whole = page_data(portal.galaxy.admin(), view="project", project=member.project)
    assert [each["user"] for each in whole["members"]] == [member.email]


def test_the_calculator_and_explain_foretell_the_hold_and_the_wait_of_a_tools_job(portal, gate):
    member, tool = portal.member(hours=200.5), "resources_for_two_days"
    who = ["-u", member.email, "-p", member.project, "--config", str(portal.galaxy.bursar_config)]

    def calculate(**params):
        return page_data(member.client, view="price", project=member.project, cpus="", hours="", **params)

    def foretold():
        command = ["explain", "--spec=--ntasks=4 --time=48:00:00 --mem=100", "--offline", "--json", *who]
        explained = json.loads(CliRunner().invoke(app, [*command, "--tool", tool]).stdout)
        calculated = calculate(tool=tool)
        assert explained["price"] == calculated["price"]["credits"] == HOUR
        assert explained["most_price"] == calculated["most"]["credits"] == 192 * HOUR
        assert explained["decision"] == calculated["decision"]
        return calculated["decision"], calculated["message"]

    assert (calculate()["most"]["text"], calculate()["caveat"]) == ("24 hours", None)
    assert "only what you enter" in calculate(tool="resources_by_tpv")["caveat"]
    assert foretold() == ("submit", "")
    member.take_hours(200, gate("open"))
    decision, message = foretold()
    job_id = member.run_and_wait(tool)
    assert (decision, message) == ("wait", portal.attempts(job_id)[0].message)
    # There are hours for this smaller one, so it may pass.
    assert calculate()["decision"] == "submit"
    gate("open").touch()
    [attempt] = portal.closed_attempts(job_id)
    assert portal.site.bank.booking(attempt.key).held_credits == HOUR


def test_forms_page_command_line_and_refusal_agree(portal):
    member = portal.member(hours=10.125)
    client, key = member.client, f"by-hand-{member.project}"
    portal.site.bank.hold(key, payer_of(member), Run(Resources(1), 2 * HOUR))
    available = own_projects(client)[member.project]["available"]
    assert available == {"credits": 8.125 * HOUR, "text": "8.12 hours"}
    assert f"{member.project}: 8.12 hours left" in drop_down(client)
    command = [
        "balance",
        "-p",
        member.project,
        "-u",
        member.email,
        "--config",
        str(portal.galaxy.bursar_config),
    ]
    assert (
        json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["available"] == available["credits"]
    )
    assert CliRunner().invoke(app, command).stdout.split()[-1] == "8.12"
    for hours, state, words in [
        (11, "error", "has 10.12 hours available to you, holds aside"),
        (9, "waiting", "has 8.12 hours available"),
    ]:
        job_id = member.run(time=hours)
        assert client.wait(job_id, state) == state
        assert words in wait_for(partial(client.message, job_id), "the job's message")
        assert words in page_data(client)["jobs"][0]["note"]
    client.cancel(job_id)
    portal.site.bank.release(key)


def test_a_silent_bank_neither_hangs_the_form_nor_moves_a_job(portal, member):
    client, seen = member.client, portal.member()
    assert f"{seen.project}: 1,000 hours left" in drop_down(seen.client)
    with closing(psycopg2.connect(portal.galaxy.database_url.replace("+psycopg2", ""))) as connection:
        connection.cursor().execute("LOCK TABLE bursar_grants")
        assert drop_down_at_once(client) == ["Your projects cannot be listed just now"]
        stale = f"{seen.project}: 1,000 hours left on "
        wait_for(
            lambda: any(label.startswith(stale) for label in drop_down_at_once(seen.client)),
            "the last figure",
        )
        jobs = [
            member.run(),
            client.run_workflow("resources", step_resources={"project": member.project}),
            client.run_workflow("resources", resource_params={"project": member.project}),
        ]
    assert [client.wait(job_id) for job_id in jobs] == ["ok"] * 3
    assert [portal.closed_attempts(job_id)[-1].project for job_id in jobs] == [member.project] * 3


def test_warnings_arrive_once_as_notifications(portal, edit_config):
    member, bank = portal.member(hours=99), portal.site.bank
    treasury = portal.site.books.admin.treasury
    treasury.deposit(AccountRef(member.project), HOUR, TESTER, Period(0, int(time.time()) + 48 * HOUR))

    def subjects(count):
        def probe():
            found = [
                each["subject"] for each in notifications(member.client) if member.project in each["subject"]
            ]
            return len(found) >= count and sorted(found)

        return wait_for(probe, f"{count} notifications")

    edit_config(warnings={"check_seconds": 1})
    [ending] = subjects(1)
    assert ending.startswith(f"Hours of project {member.project} end on 20")
    bank.hold(member.project, payer_of(member), Run(Resources(1), 85 * HOUR))
    bank.charge(member.project, [Run(Resources(1), 85 * HOUR)])
    assert subjects(2) == [ending, f"Project {member.project} is running low on hours"]


def test_check_accepts_the_configuration_that_these_tests_run_on(portal):
    report = check_site(
        portal.site.config, read_galaxy_setup(portal.galaxy.directory / "galaxy.yml"), offline=True
    )
    assert any('have the drop-down, the "Compute hours" page' in line for line in report.checked)
