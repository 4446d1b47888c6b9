"""The page in Chromium on the shared Galaxy, whose books are PostgreSQL."""

import secrets
import threading
import time
from contextlib import contextmanager
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from accounting.administration import Administration
from accounting.bank import Payer, Resources, Run
from accounting.groups import GroupRule
from accounting.ledger import AccountRef, Ledger, Period
from accounting.periods import Every
from galaxy_bursar.sandbox.galaxy import ADMIN_EMAIL
from galaxy_bursar.sandbox.host import LOOPBACK
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, fund, wait_for
from tests.galaxy_runner.portal.browser import DESKTOP, PHONE, Tab, chromium
from tests.galaxy_runner.portal.client import own_projects, page_data

DAY = 24 * HOUR
PASSWORD = secrets.token_urlsafe(9)
DATA = "/api/webhooks/compute_hours/data"
MANAGERS_BUTTONS = "Add members", "Cap for each member", "Ask for more hours", "Remove", "Confirm", "Approve"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(portal, browser):
    """Opens the page as somebody, by its link. No error of its script may go unnoticed."""
    tabs = []

    def visit(email, project="", device=DESKTOP):
        tabs.append(tab := Tab(browser, portal.galaxy.url, device))
        tab.log_in_unseen(email, PASSWORD)
        tab.page.goto(f"/#compute-hours{'/' * bool(project)}{project}")
        expect(tab.hours.locator(".hours-jobs")).to_be_visible()
        return tab

    yield visit
    for tab in tabs:
        tab.page.context.close()
    assert [error for tab in tabs for error in tab.errors] == []


def new_manager(portal, hours=100):
    manager = portal.member(hours, PASSWORD)
    portal.site.books.admin.projects.add_members(manager.project, [manager.email], TESTER, manager=True)
    return manager


def administrator(portal, like):
    """Galaxy's, who now has the same password."""
    portal.galaxy.admin()
    password = "SELECT password FROM galaxy_user WHERE email = :like"
    portal.sql(
        f"UPDATE galaxy_user SET password = ({password}) WHERE email = :admin",
        like=like.email,
        admin=ADMIN_EMAIL,
    )
    return ADMIN_EMAIL


def spend(portal, member, project, hours, bank=None):
    bank, run, key = bank or portal.site.bank, Run(Resources(1), hours * HOUR), secrets.token_hex(8)
    bank.hold(key, Payer(portal.site.books.people.find(member.email).id, project, bank.machine), run)
    bank.charge(key, [run])


def day_name(moment):
    day = datetime.fromtimestamp(moment, timezone.utc)
    # British English has four letters for one month.
    return f"{day.day} {day:%b} {day.year}".replace("Sep", "Sept")


def test_a_manager_adds_a_member_caps_them_and_is_granted_more_hours(portal, visit):
    manager, student = new_manager(portal), portal.member(0, PASSWORD)
    project, reason = manager.project, "Two <b>more</b> genomes: å 植物"
    tab = visit(manager.email, project)
    tab.act("Add members", "Add", {"E-mail addresses": "nonsense"}, refusal="not an e-mail address")
    tab.submit("Add", {"E-mail addresses": f'"Lee, Sam" <{student.email}>; later@example.org'})
    expect(tab.member(student.email)).to_be_visible()
    tab.act("Remove later@example.org", "Remove")
    expect(tab.member("later@example.org")).to_have_count(0)
    tab.act(f"Cap {student.email}", "Set the cap", {"Hours": "2,5", "Counted": "Each month"})
    expect(tab.member(student.email)).to_contain_text("2.5 hours a month")
    expect(tab.hours.get_by_role("button", name=f"Cap {student.email}")).to_be_focused()

    too_long = student.run(project=project, time=3)
    assert student.client.wait(too_long) == "error"
    assert "cap" in student.client.message(too_long)
    assert student.client.wait(student.run(project=project, time=2)) == "ok"
    students = visit(student.email, project)
    expect(students.card(project)).to_contain_text("Your cap is 2.5 hours a month")
    assert students.offered(*MANAGERS_BUTTONS) == []
    students.page.close()

    tab.act("Ask for more hours", "Send the request", {"Hours": "500", "Reason": reason})
    asked = tab.hours.locator(".hours-own-requests li")
    expect(asked).to_contain_text("open")
    assert tab.offered("Approve", "Withdraw") == ["Withdraw"]
    admin = visit(administrator(portal, manager))
    expect(admin.hours.locator(".hours-to-decide li", has_text=project).locator("q")).to_have_text(reason)
    admin.act(
        f"Approve: 500 hours more for {project},", "Approve", {"Hours": "400", "Your answer": "For now."}
    )
    expect(admin.hours.get_by_text("Any project")).to_be_visible()
    admin.page.close()

    tab.refresh()
    expect(asked).to_contain_text(f"Approved by {ADMIN_EMAIL}")
    expect(asked).to_contain_text("Granted: 400 hours")
    assert 499 * HOUR < manager.balance().available <= 500 * HOUR
    expect(tab.card(project).locator(".hours-available b")).to_have_text(
        own_projects(manager.client)[project]["available"]["text"]
    )
    changes = tab.hours.locator(".hours-changes li")
    expect(changes.filter(has_text="cap set")).to_contain_text(f"by {manager.email}")
    expect(changes.filter(has_text="+400 hours")).to_contain_text(f"by {ADMIN_EMAIL}")


def test_a_stranger_asks_to_join_and_a_lost_answer_does_nothing_twice(portal, visit):
    manager, stranger = new_manager(portal), portal.member(0, PASSWORD)
    asking = visit(stranger.email, manager.project, PHONE)
    assert asking.offered(*MANAGERS_BUTTONS) == []
    assert manager.project not in asking.hours.inner_text()
    asking.act(
        "Ask to join a project", "Send the request", {"Project": manager.project, "Reason": "I am new."}
    )
    asking.act(
        "Ask for a new project", "Send the request", {"Name": f"{stranger.project}b", "Reason": "Mine."}
    )
    asking.act("Withdraw: a new project", "Withdraw")

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    deciding = visit(manager.email)
    deciding.page.route(f"**{DATA}", lose_the_answer, times=1)
    deciding.act("Approve: a place in", "Approve", refusal="will not be done twice")
    assert manager.project in own_projects(stranger.client)
    deciding.submit("Approve")
    expect(deciding.hours.locator(".hours-to-decide")).to_be_hidden()
    expect(
        deciding.hours.locator(".hours-changes li", has_text=f"{stranger.email}: member added")
    ).to_have_count(1)
    asking.refresh()
    expect(asking.card(manager.project)).to_contain_text("100 hours available")
    expect(asking.hours.locator(".hours-own-requests .hours-tag")).to_have_text(["withdrawn", "approved"])


def test_a_course_from_a_group_gives_each_student_fifty_hours(portal, visit):
    teacher, student, admin = (
        new_manager(portal, hours=0),
        portal.member(0, PASSWORD),
        portal.site.books.admin,
    )
    course, group = teacher.project, f"training-{teacher.project}-a"
    admin.groups.add([GroupRule(course, "group", f"training-{course}-*")], TESTER)
    admin.allowances.add(AccountRef(course), 50 * HOUR, TESTER, each_member=True)
    student_id = student.client.get("/api/users/current")["id"]
    portal.galaxy.admin().post("/api/groups", {"name": group, "user_ids": [student_id]})

    learning = visit(student.email, course)
    expect(learning.card(course)).to_contain_text("50 hours available")
    spend(portal, student, course, 20)
    learning.refresh()
    expect(learning.card(course)).to_contain_text("30 hours available")
    expect(learning.hours.locator(".hours-use h2")).to_have_text(f"Your use of {course}")
    learning.page.close()

    teaching = visit(teacher.email, course)
    row = teaching.member(student.email)
    expect(row).to_contain_text(f"From group {group}")
    expect(row.locator("[data-column='Own hours']")).to_have_text("30 hours left")
    expect(row.get_by_role("button")).to_have_text(["Cap"])
    expect(teaching.hours.locator(".hours-summary")).to_contain_text("has 80 hours available")
    expect(teaching.hours.locator(".hours-summary")).to_contain_text("Each member gets 50 hours")
    teaching.hours.get_by_label("Find a member").fill(student.email.upper())
    expect(teaching.hours.locator(".hours-members .hours-who")).to_have_text([student.email])


def test_a_free_tier_is_whole_again_after_a_months_end(portal, visit):
    user, database = portal.member(0, PASSWORD), portal.site.books.database
    tier, month = f"{user.project}-free", Every.MONTH.period_at(int(time.time()))
    bank = Ledger(database, clock=lambda: month.starts_at - 60)
    last_month = Administration(database, bank, lambda: month.starts_at - 60)
    last_month.projects.add(tier, TESTER, open_to_all=True)
    try:
        last_month.allowances.add(AccountRef(tier), 100 * HOUR, TESTER, each_member=True, every=Every.MONTH)
        spend(portal, user, tier, 20, bank)
        tab = visit(user.email, tier)
        expect(tab.card(tier)).to_contain_text("100 hours available")
        expect(tab.card(tier)).to_contain_text(
            f"You get 100 hours a month, next on {day_name(month.ends_at)}"
        )
        expect(tab.card(tier).locator(".hours-tag")).to_have_count(0)
        spend(portal, user, tier, 100)
        tab.refresh()
        expect(tab.hours.locator(".hours-forecast")).to_have_text(
            f"No hours are left until {day_name(month.ends_at)}."
        )
        tab.hours.get_by_role("button", name="Make this my default").click()
        expect(tab.dialog).to_contain_text("has no hours for you now")
    finally:
        # It is open to the other tests' users too.
        portal.site.books.admin.projects.set_active(tier, False, TESTER)


def test_a_member_at_their_cap_is_not_told_that_the_project_is_empty(portal, visit):
    member = portal.member(100, PASSWORD)
    project, bank, colleague = member.project, portal.site.bank, member.colleague()
    portal.site.books.admin.caps.set(project, member.email, HOUR, None, TESTER)
    spend(portal, member, project, 1)
    tab = visit(member.email, project)
    expect(tab.card(project)).to_contain_text("At your cap")
    assert tab.hours.locator(".hours-forecast").inner_text().startswith("At the recent pace")

    payer = Payer(portal.site.books.people.find(colleague.email).id, project, bank.machine)
    bank.hold(key := secrets.token_hex(8), payer, run := Run(Resources(1), HOUR))
    tab.refresh()
    expect(tab.card(project)).to_contain_text("Held1 hour")
    bank.charge(key, [run])
    tab.hours.get_by_role("button", name="Make this my default").click()
    expect(tab.dialog).to_contain_text("has no hours for you now")


@contextmanager
def another_origin():
    """On Galaxy's host, so that the browser sends the login's cookie with its requests."""

    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<!doctype html><title>Elsewhere</title>")

    with ThreadingHTTPServer((LOOPBACK, 0), Blank) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{LOOPBACK}:{server.server_port}/"
        server.shutdown()


# Gives the status of each way of asking, or "unread" where the browser keeps the answer from the page.
SEND_EVERY_WAY = """async ({ url, ticket, action }) => {
    const headers = { "X-Bursar-Ticket": ticket, "X-Bursar-Action": btoa(JSON.stringify(action)) };
    const link = `${url}?${new URLSearchParams({ ...headers, ...action, view: action.action, ticket })}`;
    for (const tag of ["img", "script", "iframe"]) {
        const node = Object.assign(document.createElement(tag), { src: link });
        await new Promise((done) => ((node.onload = node.onerror = done), document.body.append(node)));
    }
    const send = (address, more) => fetch(address, { credentials: "include", ...more })
        .then((answer) => answer.status || "unread", () => "unread");
    const ways = [[`${url}?view=ticket`], [url, { headers }], [url, { headers, mode: "no-cors" }]];
    return Promise.all(ways.map((way) => send(...way)));
}"""


def test_no_action_comes_from_another_origin_a_visitor_a_stranger_or_a_member(portal, browser, visit):
    manager, asker = new_manager(portal), portal.member(0, PASSWORD)
    project, books = manager.project, portal.site.books
    colleague = portal.member(0, PASSWORD)
    books.admin.projects.add_members(project, [colleague.email, f"late-{manager.email}"], TESTER)
    # Galaxy and the books date addresses by the same clock.
    time.sleep(0.1)
    page_data(portal.galaxy.user(f"late-{manager.email}"))
    asking = visit(asker.email)
    asking.act("Ask to join a project", "Send the request", {"Project": project, "Reason": "Please."})
    asking.page.close()
    tab = visit(manager.email, project)
    tab.act("Ask for more hours", "Send the request", {"Hours": "5", "Reason": "More."})
    requests = page_data(manager.client, view="requests")
    [[own], [to_decide]] = ([each["id"] for each in requests[kind]] for kind in ("own", "to_decide"))
    actions = [
        {"action": "add_members", "project": project, "users": ["new@example.org"]},
        {"action": "remove_members", "project": project, "users": [colleague.email]},
        {"action": "set_cap", "project": project, "hours": "1"},
        {"action": "confirm", "project": project},
        {"action": "ask", "kind": "project", "project": f"{project}b", "reason": "Why not."},
        {"action": "approve", "request": to_decide},
        {"action": "decline", "request": to_decide},
        {"action": "withdraw", "request": own},
    ]
    assert {each["action"] for each in actions} == set(requests["offers"])

    def recorded():
        return [
            page_data(manager.client, view=view, project=project) for view in ("changes", "requests")
        ], page_data(manager.client, view="requests")

    before, url = recorded(), portal.galaxy.url.rstrip("/") + DATA
    ticket = tab.page.request.get(DATA, params={"view": "ticket"}).json()["ticket"]
    with another_origin() as address:
        foreign = tab.page.context.new_page()
        foreign.goto(address)
        for action in actions:
            assert (
                foreign.evaluate(SEND_EVERY_WAY, {"url": url, "ticket": ticket, "action": action})
                == ["unread"] * 3
            )
        foreign.close()
    with Tab(browser, portal.galaxy.url) as visitor:
        visitor.page.goto("/#compute-hours")
        expect(visitor.hours).to_contain_text("Log in to see your compute hours.")
        assert visitor.hours.get_by_role("button").all_inner_texts() == ["Refresh", "Close"]
        for action in actions:
            assert (
                visitor.page.evaluate(SEND_EVERY_WAY, {"url": url, "ticket": ticket, "action": action})
                == [403] * 3
            )
    for other in (asker, colleague):
        theirs = visit(other.email).page
        for action in actions:
            # Anyone may ask for a new project, but not for this one's hours.
            action = (
                action | {"kind": "hours", "project": project, "hours": "5"} if "kind" in action else action
            )
            valid = theirs.request.get(DATA, params={"view": "ticket"}).json()["ticket"]
            sent = theirs.evaluate(SEND_EVERY_WAY, {"url": url, "ticket": valid, "action": action})
            assert sent[:2] == [200, 403]
        theirs.close()
    assert recorded() == before

    # The same script and ticket do work from Galaxy's own page.
    assert tab.page.evaluate(SEND_EVERY_WAY, {"url": url, "ticket": ticket, "action": actions[0]})[:2] == [
        200,
        200,
    ]
    assert recorded() != before
    tab.act(f"Confirm late-{manager.email}", "Confirm")
    expect(tab.hours.locator(".hours-unconfirmed")).to_have_count(0)
    tab.act("Decline: a place in", "Decline", {"Your answer": "Full."})
    assert page_data(asker.client, view="requests")["own"][0]["answer"] == "Full."


def test_the_page_shows_what_a_job_used_and_what_less_would_have_saved(portal, visit, tmp_path):
    member = portal.member(100, PASSWORD)
    inputs = {"seconds": 3, "memory_mb": 400, "gate": str(tmp_path)}
    job_id = member.run("work_until_told", inputs, ntasks_per_node=4, memory=8)
    assert member.client.wait(job_id) == "ok"
    [attempt] = wait_for(lambda: [each for each in portal.attempts(job_id) if each.measured_by], "its use")
    assert (attempt.measured_by, attempt.tool_version, attempt.input_bytes) == ("sacct", "1.0", 0)
    assert 400 <= attempt.peak_mb < 1000
    for device in (DESKTOP, PHONE):
        tab = visit(member.email, member.project, device)
        row = tab.hours.locator(f'[data-job="{job_id}"]')
        expect(row.locator("[data-column=Used]")).to_contain_text(f"of 4 CPUs{attempt.peak_mb} MB of 8 GB")
        expect(row).to_contain_text("Asking for 1 CPU would have saved")
        assert tab.hours.evaluate("page => page.scrollWidth <= page.clientWidth")


def test_the_page_follows_a_job_and_outlasts_outages(portal, visit, gate):
    member = portal.member(100, PASSWORD)
    job_id = member.take_hours(2, gate("open"))
    tab = visit(member.email, member.project)
    status, notices = (
        tab.hours.locator(f'[data-job="{job_id}"] .hours-tag'),
        tab.hours.locator(".hours-notices"),
    )
    expect(status).to_have_text("on the cluster")
    hours = tab.hours.get_by_label("Time (hours)")
    hours.fill("1,5")
    expect(tab.hours.locator(".hours-price b")).to_have_text("6 hours")
    gate("open").touch()
    expect(status).to_have_text("completed")
    expect(hours).to_be_focused()
    expect(hours).to_have_value("1,5")
    portal.closed_attempts(job_id)

    tab.page.route(f"**{DATA}*", lambda route: route.abort())
    hours.fill("2")
    assert tab.hours.locator(".hours-price b").count() == 0
    tab.hours.get_by_label("Period").select_option("30")
    expect(notices).to_contain_text("Galaxy cannot be reached just now. The figures below are from")
    expect(tab.hours.get_by_label("Period")).to_have_value("90")
    expect(tab.card(member.project)).to_contain_text("Used in 90 days")
    tab.page.unroute(f"**{DATA}*")

    def as_with_gold_away(route):
        route.fulfill(json=route.fetch().json() | {"projects": [], "outage": "Gold is away."})

    tab.page.route(f"**{DATA}?view=overview*", as_with_gold_away)
    tab.refresh()
    expect(notices).to_contain_text("Gold is away.")
    assert "The figures below are from" in notices.inner_text()
    assert tab.card(member.project).count() == 1
    tab.page.unroute_all(behavior="wait")

    portal.sql("ALTER TABLE bursar_schema_version RENAME TO bursar_away")
    try:
        tab.refresh()
        expect(notices).to_contain_text("The portal's accounts cannot be reached just now")
        expect(tab.hours.locator(".hours-age.stale")).to_contain_text("Updated")
        expect(tab.card(member.project)).to_contain_text("hours available")
        fields = {"Name": f"{member.project}b", "Reason": "Kept."}
        tab.act("Ask for a new project", "Send the request", fields, refusal="cannot be reached")
    finally:
        portal.sql("ALTER TABLE bursar_away RENAME TO bursar_schema_version")
    tab.submit("Send the request")
    expect(tab.hours.locator(".hours-own-requests q")).to_have_text("Kept.")
    expect(notices).not_to_contain_text("cannot be reached")
    expect(tab.hours.locator(".hours-price b")).to_have_text("8 hours")


def test_back_reload_and_the_keyboard(portal, visit):
    manager = new_manager(portal)
    tab = visit(manager.email)
    page = tab.page
    page.keyboard.press("Escape")
    expect(tab.hours).to_have_count(0)
    page.goto("/?tool_id=work")
    seconds = tab.field("seconds").locator("input").first
    seconds.fill("7")
    tab.open_hours()
    for _ in range(20):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate("!document.activeElement.closest('#columns')")
    page.go_back()
    expect(tab.hours).to_have_count(0)
    expect(seconds).to_have_value("7")
    seconds.fill("8")

    tab.open_hours()
    tab.card(manager.project).press("Enter")
    page.reload()
    expect(tab.card(manager.project)).to_have_attribute("aria-pressed", "true")
    add = tab.hours.get_by_role("button", name="Add members")
    add.press("Enter")
    expect(tab.dialog.get_by_label("E-mail addresses")).to_be_focused()
    page.keyboard.press("Escape")
    expect(add).to_be_focused()
    # The button is replaced while its dialog is open.
    add.press("Enter")
    spend(portal, manager, manager.project, 3)
    page.evaluate("computeHours()")
    expect(tab.hours.locator(".hours-summary")).to_contain_text("used 3 hours")
    page.keyboard.press("Escape")
    expect(add).to_be_focused()
    page.keyboard.press("Escape")
    expect(tab.hours).to_have_count(0)
    wait_for(
        lambda: page.evaluate("location.search + location.hash") == "?tool_id=work", "the form's address"
    )


def test_of_quick_choices_for_a_history_the_last_one_pays(portal, visit):
    member, held_up = portal.member(100, PASSWORD), []
    fund(portal.site.books, last := f"{member.project}b", 1, [member.email])
    tab = visit(member.email)
    choice = tab.hours.get_by_label("Project of this history")
    tab.page.route("**/information/inputs", lambda route: held_up.append(route), times=1)
    with tab.page.expect_request("**/information/inputs"):
        choice.select_option(member.project)
    choice.select_option(last)
    # Time for the second choice to overtake the first, if it could.
    tab.page.wait_for_timeout(3000)
    with tab.page.expect_response(lambda response: response.request.method == "PUT"):
        held_up[0].continue_()
    expect(tab.hours.locator(".hours-messages")).to_contain_text(f"{last} pays")
    assert tab.page.request.get(DATA).json()["history"]["project"] == last
    expect(choice).to_have_value(last)


def test_on_a_phone_a_card_among_ten_brings_its_figures_into_sight(portal, visit):
    manager, books = new_manager(portal), portal.site.books
    names = [f"{manager.project}-{n}" for n in range(9)]
    for name in names:
        fund(books, name, 0, [manager.email])
        books.admin.treasury.deposit(AccountRef(name), HOUR, TESTER, Period(0, int(time.time()) + 90 * DAY))
    books.admin.projects.add_members(manager.project, [f"{'long.' * 12}name@example.org"], TESTER)
    books.admin.projects.set_active(names[-1], False, TESTER)
    tab = visit(manager.email, device=PHONE)
    expect(tab.card(names[-1])).to_contain_text("disabled")
    for name in (names[0], manager.project):
        tab.card(name).tap()
        expect(tab.hours.get_by_role("img", name=f"Hours used in {name} over")).to_be_in_viewport()
    expect(tab.member(manager.email)).to_be_visible()
    assert tab.hours.evaluate("page => page.scrollWidth") == PHONE["viewport"]["width"]
