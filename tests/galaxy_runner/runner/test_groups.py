"""Projects that take members from the groups and roles of the shared Galaxy."""

import pytest
from typer.testing import CliRunner

from accounting.groups import GroupRule
from galaxy_bursar.cli import app
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, wait_for
from tests.galaxy_runner.portal.acting import Visitor
from tests.galaxy_runner.portal.client import drop_down, own_projects
from tests.galaxy_runner.runner.groups import Group, id_of
from tests.galaxy_runner.runner.test_actions import bursar, news


@pytest.fixture
def course(portal, member):
    """The name of a new project that has no hours and no members. Its rules go with the test."""
    name, admin = f"course-{member.project}", portal.site.books.admin
    admin.projects.add(name, TESTER)
    yield name
    admin.groups.remove(admin.groups.rules(name), TESTER)


def refusal(client, project):
    job_id = client.run_tool("resources", None, {"project": project, "time": 1})
    assert client.wait(job_id) == "error"
    return client.message(job_id)


def test_a_course_from_a_group_with_50_hours_each(portal, course):
    ann, bob, idle = (portal.galaxy.user(f"{name}-{course}@example.org") for name in ("ann", "bob", "idle"))
    group = Group(portal, f"{course}-2027", ann, idle)
    bursar(portal, "project", "group", "add", course, f"{course}-*")
    bursar(portal, "deposit", "-p", course, "--hours", "50", "--each-member")

    def cost_of_a_job(client):
        [attempt] = portal.closed_attempts(
            client.run_tool("work", {"seconds": 1}, {"project": course, "time": 2})
        )
        return portal.site.bank.booking(attempt.key).cost

    def available(client):
        return own_projects(client)[course]["available"]["credits"]

    cost = cost_of_a_job(ann)
    assert cost > 0
    assert available(ann) == 50 * HOUR - cost
    assert "not a member" in refusal(bob, course)
    group.set(bob, "PUT")
    assert cost_of_a_job(bob) > 0
    assert f"{course}: 50 hours left" in drop_down(idle)

    group.set(ann, "DELETE")
    assert "not a member" in refusal(ann, course)
    assert course not in own_projects(ann)
    group.set(ann, "PUT")
    assert available(ann) == 50 * HOUR - cost
    assert portal.site.bank.audit().faults == []


def test_a_job_that_waits_is_refused_once_its_user_has_left(portal, member, course, gate):
    group = Group(portal, course, member.client)
    bursar(portal, "project", "group", "add", course, course)
    member.project = course
    member.deposit(3)
    running = member.take_hours(2, gate("end"))
    waiting = member.run_and_wait(time=2)
    group.set(member.client, "DELETE")
    assert member.client.wait(waiting) == "error"
    assert "not a member" in member.client.message(waiting)
    gate("end").touch()
    [attempt] = portal.closed_attempts(running)
    assert portal.site.bank.booking(attempt.key).cost > 0


def test_a_manager_from_a_group_is_told_and_acts_until_they_leave(portal, member, course):
    teacher = portal.galaxy.user(f"teacher-{course}@example.org")
    group, manager = Group(portal, f"{course}-staff", teacher), Visitor.of(teacher)
    bursar(portal, "project", "group", "add", course, f"{course}-staff", "--managers")
    wait_for(lambda: portal.site.books.people.managers_of(course), "the handler to read the group")
    number = Visitor.of(member.client).act("ask", kind="join", project=course, reason="Hi")["request"]["id"]
    assert member.email in news(teacher, number)[0]["message"]
    manager.act("set_cap", project=course, hours="5")
    group.set(teacher, "DELETE")
    assert manager.attempt("approve", request=number).status_code == 403
    assert manager.get(view="project", project=course).status_code == 403


def test_only_roles_that_an_administrator_gives_count_and_nothing_that_is_deleted(portal, member, course):
    admin, books = portal.galaxy.admin(), portal.site.books
    direct, indirect = (portal.galaxy.user(f"{name}-{course}@example.org") for name in ("direct", "indirect"))
    group = Group(portal, f"{course}-lab", indirect)
    role = {
        "name": f"{course}-role",
        "description": "A",
        "user_ids": [id_of(direct)],
        "group_ids": [group.id],
    }
    role_id = admin.post("/api/roles", role)["id"]
    # As Galaxy names them: after their users' addresses.
    for kind in ("private", "sharing"):
        made = "INSERT INTO role (name, type, deleted) VALUES (:name, :kind, false) RETURNING id"
        [(number,)] = portal.sql(made, name=f"{course}-{kind}", kind=kind)
        given = "INSERT INTO user_role_association (user_id, role_id) SELECT id, :role FROM galaxy_user"
        portal.sql(f"{given} WHERE email = :email", role=number, email=member.email)
    books.admin.groups.add([GroupRule(course, "role", f"{course}-*")], TESTER)

    def members():
        return [course in own_projects(each) for each in (direct, indirect, member.client)]

    assert members() == [True, True, False]
    group.delete()
    assert members() == [True, False, False]
    admin.request("DELETE", f"/api/roles/{role_id}")
    assert members() == [False, False, False]


def test_the_commands_show_members_who_have_run_nothing(portal, course, monkeypatch):
    def run(*words):
        return CliRunner().invoke(app, [*words, "--config", str(portal.galaxy.bursar_config)])

    def newcomer(name):
        group.set(portal.galaxy.user(address := f"{name}-{course}@example.org"), "PUT")
        return address

    group = Group(portal, course)
    bursar(portal, "project", "group", "add", course, course, "no-such-group")
    bursar(portal, "deposit", "-p", course, "--hours", "7")
    monkeypatch.delenv("BURSAR_GALAXY_DATABASE", raising=False)
    assert "Set BURSAR_GALAXY_DATABASE" in run("project", "show", course).stderr

    monkeypatch.setenv("BURSAR_GALAXY_DATABASE", portal.galaxy.database_url)
    first = newcomer("first")
    [shown] = bursar(portal, "project", "show", course)["members"]
    assert (shown["user"], shown["groups"], shown["by_hand"]) == (first, [f"group {course}"], False)
    assert bursar(portal, "balance", "-p", course, "-u", newcomer("second"))["available"] == 7 * HOUR
    assert course in [each["name"] for each in bursar(portal, "user", "show", newcomer("third"))["projects"]]
    asked = ("-p", course, "-u", newcomer("fourth"), "--param", "time=1", "--offline")
    assert bursar(portal, "explain", *asked)["available"] == 7 * HOUR
    assert f"through Galaxy's group {course}" in run("project", "member", "remove", course, first).stderr

    warnings = [line for line in run("check").stdout.splitlines() if f"project {course}:" in line]
    assert len(warnings) == 1
    assert "Galaxy has no group no-such-group" in warnings[0]
