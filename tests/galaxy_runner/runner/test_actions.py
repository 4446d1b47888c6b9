"""What managers, users and administrators change through the webhook of the shared Galaxy, and who cannot."""

import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from sqlalchemy import func, select
from typer.testing import CliRunner

from accounting.tables import changes, requests
from galaxy_bursar.cli import app
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, wait_for
from tests.galaxy_runner.portal.acting import Visitor, encoded
from tests.galaxy_runner.portal.client import notifications
from tests.galaxy_runner.runner.portal import Member


@dataclass
class Lab:
    """A project of 10 hours, with a manager who has logged in as a browser does."""

    lead: Member
    manager: Visitor
    admin: Visitor

    @property
    def name(self):
        return self.lead.project

    @property
    def books(self):
        return self.lead.portal.site.books

    def members(self):
        joined = self.books.admin.projects.members(self.name)
        return set(self.books.people.labels([each.user_id for each in joined]).values())

    def change_count(self):
        return self.books.database.rows(select(func.count()).select_from(changes))[0][0]


@pytest.fixture
def lab(portal):
    lead = portal.member(hours=10, password=secrets.token_urlsafe(9))
    portal.site.books.admin.projects.add_members(lead.project, [lead.email], TESTER, manager=True)
    manager = Visitor(portal.galaxy.url).log_in(lead.email, lead.password)
    return Lab(lead, manager, Visitor.of(portal.galaxy.admin()))


def bursar(portal, *words):
    result = CliRunner().invoke(app, [*words, "--json", "--config", str(portal.galaxy.bursar_config)])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def news(client, number):
    """The notifications about one request, once there is one."""
    about = (f"Request {number}:", f"Request {number} for")
    found = lambda: [each for each in notifications(client) if each["subject"].startswith(about)]  # noqa: E731
    return wait_for(found, f"news of request {number}")


def test_a_manager_adds_a_member_caps_them_and_is_granted_more_hours(portal, lab):
    student, project = portal.member(hours=0), lab.name
    assert lab.manager.act("add_members", project=project, users=[student.email.upper()])["changed"]
    lab.manager.act("set_cap", project=project, user=student.email, hours="1,5", every="month")
    too_long = student.run(project=project, time=2)
    assert student.client.wait(too_long) == "error"
    assert "cap" in student.client.message(too_long)
    student.finished("resources", project=project, time=1)

    reason = "Größere Genome, see [this](http://example.org) ![x](http://example.org/x) `<b>`"
    asked = lab.manager.act("ask", kind="hours", project=project, hours="100", reason=reason)["request"]
    [told] = news(portal.galaxy.admin(), asked["id"])
    assert told["subject"] == f"Request {asked['id']}: 100 hours more for {project}, with no end date"
    assert f"Their reason: ` {reason.replace('`', chr(39))} `\n" in told["message"]
    assert asked["id"] in [each["id"] for each in lab.admin.view("requests")["to_decide"]]

    before = lab.lead.balance().amount
    racing = [lab.admin.headers_for("approve", request=asked["id"], hours="80") for _ in range(3)] * 2
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda each: Visitor.of(portal.galaxy.admin()).get(each).json(), racing))
    assert sorted(each["changed"] for each in answers) == [False] * 5 + [True]
    assert lab.lead.balance().amount == pytest.approx(before + 80 * HOUR, abs=60)
    [answer] = news(lab.lead.client, asked["id"])
    assert "was approved" in answer["subject"]
    assert "80 hours more" in answer["message"]

    admin = portal.galaxy.admin().get("/api/users/current")["email"]
    made = [(each["action"], each["by"]) for each in lab.manager.view("changes", project=project)["changes"]]
    assert made[:2] == [(f"request {asked['id']} approved", admin), ("deposit: +80 hours", admin)]
    assert ("member added", lab.lead.email) in made
    assert [by for action, by in made if "1.5 hours a month" in action] == [lab.lead.email]
    history = bursar(portal, "project", "show", project)["history"]
    assert {each["actor"] for each in history if each["action"] == "member added"} >= {lab.lead.email}
    assert "Genome" not in portal.galaxy.log()


def test_a_user_asks_to_join_and_for_a_project_and_is_told_once(portal, lab):
    newcomer = portal.member(hours=0)
    asker, name = Visitor.of(newcomer.client), f"{lab.name}-new"
    joining = asker.act("ask", kind="join", project=lab.name, reason="I am new here")["request"]["id"]
    founding = asker.act("ask", kind="project", project=name, hours=5, reason="Soil")["request"]["id"]
    assert newcomer.email in news(lab.lead.client, joining)[0]["message"]
    assert [each["id"] for each in lab.manager.view("requests")["to_decide"]] == [joining]
    lab.manager.act("approve", request=joining)
    assert bursar(portal, "request", "decline", str(founding), "--reason", "Use the lab's")["changed"]
    assert "Use the lab's" in news(newcomer.client, founding)[0]["message"]
    assert "approved" in news(newcomer.client, joining)[0]["subject"]
    newcomer.finished("resources", project=lab.name, time=1)

    # As if the handler had died between telling and noting that.
    untold = requests.c.id == founding, requests.c.is_untold
    wait_for(lambda: not lab.books.database.rows(select(requests).where(*untold)), "the note")
    with lab.books.database.transaction() as connection:
        connection.execute(requests.update().filter_by(id=founding).values(is_untold=True))
    wait_for(lambda: not lab.books.database.rows(select(requests).where(*untold)), "the second try")
    assert len(news(newcomer.client, founding)) == 1
    assert [each["state"] for each in asker.view("requests")["own"]] == ["declined", "approved"]


def test_erasing_a_user_takes_them_out_of_the_notifications_too(portal, lab):
    stan, admin = portal.member(hours=0), portal.galaxy.admin()
    asked = Visitor.of(stan.client).act("ask", kind="join", project=lab.name, reason="I am Stan")
    mentioning = lab.manager.act("ask", kind="hours", project=lab.name, hours=1, reason=f"For {stan.email}")
    joining, hours = (each["request"]["id"] for each in (asked, mentioning))
    news(lab.lead.client, joining)
    lab.manager.act("decline", request=joining, reason="Sorry, Stan")

    def telling_of_stan():
        told = [news(lab.lead.client, joining), news(stan.client, joining), news(admin, hours)]
        return ["Stan" in each["message"] or stan.email in each["message"] for [each] in told]

    assert telling_of_stan() == [True] * 3
    bursar(portal, "user", "erase", stan.email)
    wait_for(lambda: not any(telling_of_stan()), "the handler to reword them")


def test_each_action_is_refused_to_a_member_a_stranger_and_an_anonymous_visitor(portal, lab):
    member, stranger, other, project = lab.lead.colleague(), portal.member(), portal.member(), lab.name
    lab.books.admin.projects.add_members(stranger.project, [stranger.email], TESTER, manager=True)
    invited = f"invited-to-{project}@example.org"
    lab.manager.act("add_members", project=project, users=[invited])
    Visitor.of(portal.galaxy.user(invited)).view("overview")
    number = Visitor.of(other.client).act("ask", kind="join", project=project, reason="Please")["request"][
        "id"
    ]
    actions = [
        ("add_members", {"project": project, "users": [stranger.email]}),
        ("remove_members", {"project": project, "users": [member.email]}),
        ("confirm", {"project": project}),
        ("confirm", {"project": project, "users": [invited]}),
        ("set_cap", {"project": project, "hours": "1"}),
        ("set_cap", {"project": project, "hours": None}),
        ("ask", {"project": project, "kind": "hours", "hours": "1", "reason": "More"}),
        ("ask", {"project": project, "kind": "extension", "ends_on": "2099-01-01", "reason": "Longer"}),
        *((action, {"request": number}) for action in ("approve", "decline", "withdraw")),
    ]
    anonymous = Visitor(portal.galaxy.url)
    visitors = [Visitor.of(member.client), Visitor.of(stranger.client), anonymous]
    for each in visitors[:2]:
        each.attempt("withdraw", request=0)  # Their first action ties them to their accounts.
    news(lab.lead.client, number)
    count = lab.change_count()
    for visitor in visitors:
        for action, values in actions:
            assert visitor.attempt(action, **values).status_code == 403, (action, values)
        for view in ("requests", "changes"):
            assert visitor.get(view=view, project=project).status_code == 403
    for kind in ("join", "project"):
        assert anonymous.attempt("ask", kind=kind, project=project, reason="Me").status_code == 403
    assert [each.view("requests")["to_decide"] for each in visitors[:2]] == [[], []]
    assert lab.change_count() == count
    assert lab.manager.act("confirm", project=project)["message"] == f"Confirmed {invited}."


def test_only_the_managers_own_page_changes_anything_and_only_once(portal, lab):
    address, manager = f"guest-of-{lab.name}@example.org", lab.manager
    adding = {"project": lab.name, "users": [address]}
    headers = manager.headers_for("add_members", **adding)
    action, ticket = headers["X-Bursar-Action"], headers["X-Bursar-Ticket"]
    second_login = Visitor(portal.galaxy.url).log_in(lab.lead.email, lab.lead.password)
    older = f"{int(time.time()) - 10}.{ticket.partition('.')[2]}"

    # All that a link or an image can send.
    manager.get(action="add_members", ticket=ticket, **adding, **headers)
    refused = [
        manager.get({"X-Bursar-Action": action}),
        manager.get(headers | {"X-Bursar-Ticket": older}),
        manager.get(headers | {"X-Bursar-Ticket": lab.admin.view("ticket")["ticket"]}),
        second_login.get(headers),
        manager.get(headers | {"Origin": "http://elsewhere.example.org"}),
        manager.get(headers | {"Sec-Fetch-Site": "same-site"}),
        manager.get(headers | {"Sec-Fetch-Site": "cross-site"}),
        manager.get({"Origin": "http://elsewhere.example.org"}, view="ticket"),
    ]
    assert [each.status_code for each in refused] == [403] * len(refused)
    assert manager.get(headers, callback="steal").status_code == 400
    assert address not in lab.members()

    assert manager.get(headers | {"Sec-Fetch-Site": "same-origin"}).json()["changed"]
    needless = manager.headers_for("add_members", **adding)
    assert manager.get(needless).json()["changed"] is False
    manager.act("remove_members", **adding)
    assert [manager.get(each).json()["repeated"] for each in (headers, needless)] == [True, True]

    lab.books.admin.projects.set_active(lab.name, False, TESTER)
    too_early = manager.headers_for("add_members", **adding)
    assert manager.get(too_early).status_code == 403
    lab.books.admin.projects.set_active(lab.name, True, TESTER)
    assert "refused before" in manager.get(too_early).json()["err_msg"]
    assert address not in lab.members()


def test_bad_input_gets_a_sentence_and_changes_nothing(lab):
    project, manager = lab.name, lab.manager
    asking = {"action": "ask", "kind": "hours", "project": project, "hours": "1", "reason": "More"}
    manager.attempt("withdraw", request=0)
    count = lab.change_count()
    for action, words in [
        ([], "JSON object"),
        ({"action": "erase"}, "must be one of"),
        ({"action": "add_members", "project": project, "users": ["ok@example.org", "no@"]}, "not an e-mail"),
        ({"action": "add_members", "project": project, "users": "ok@example.org"}, "from 1 to 100"),
        ({"action": "remove_members", "project": project, "users": [{}]}, "by address"),
        ({"action": "set_cap", "project": project, "hours": " "}, "how many hours"),
        ({"action": "set_cap", "project": project, "hours": 1, "every": "week"}, "month, quarter, year"),
        ({"action": "approve", "request": True}, "number"),
        *((asking | {"hours": hours}, "plain number") for hours in ("-1", "1,000", "nan", "1e9")),
        (asking | {"hours": "0"}, "An amount"),
        (asking | {"ends_on": "2001-01-01"}, "past"),
        (asking | {"ends_on": "soon"}, "YYYY-MM-DD"),
        (asking | {"reason": " \0 "}, "Give a reason"),
        (asking | {"reason": "語" * 1001}, "at most 1000"),
        (asking | {"kind": "join", "hours": None, "project": "no\0such"}, "no project"),
    ]:
        answer = manager.get(manager.headers_for("") | {"X-Bursar-Action": encoded(action)})
        assert (answer.status_code, words in answer.text) == (400, True), (action, answer.text)
    assert lab.change_count() == count
