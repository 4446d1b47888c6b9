"""Who is who on a real Galaxy: with its default settings, and with activation."""

import itertools
import json
from contextlib import contextmanager

import pytest
import requests
from sqlalchemy import NullPool, create_engine

from accounting.people import Vouching
from galaxy_runner.galaxy_accounts import read_accounts
from tests.accounting.gold.commands import facts
from tests.galaxy_runner.attempts.harness import TESTER, fund, set_up_books, wait_for
from tests.galaxy_runner.portal.client import drop_down, own_projects, page_data
from tests.galaxy_runner.runner.portal import WAITS_FOR_A_FILE, RealPortal, write_tool
from tests.services.galaxy import NO_WORKFLOWS, GalaxyServer

_numbers = itertools.count(1)


def invite_manager(portal):
    """A new address, which no account has, and its project."""
    number, books = next(_numbers), portal.site.books
    email, project = f"pi{number}@example.org", f"invited{number}"
    fund(books, project, 100, [])
    books.admin.projects.add_members(project, [books.people.invite(email).id], TESTER, manager=True)
    return email, project


def id_of(client):
    return client.get("/api/users/current")["id"]


def change_address(client, email):
    client.request("PUT", f"/api/users/{id_of(client)}/information/inputs", {"email": email})


def outcome(client, project):
    """Of a job, which the page and the form must have foretold."""
    listed = project in own_projects(client)

    def form_agrees():
        """It may reuse the bank's last answer for some seconds."""
        return any(label.startswith(f"{project}:") for label in drop_down(client)) == listed

    wait_for(form_agrees, "the form to agree with the page")
    job_id = client.run_tool("resources", None, {"project": project, "time": 1})
    state = client.wait(job_id)
    assert (state == "ok") == listed, client.message(job_id)
    return "ran" if listed else client.message(job_id)


def command(portal, line, status=0):
    return facts(f"{line} --config {portal.galaxy.bursar_config}", status)


@contextmanager
def galaxys_database(portal):
    with create_engine(portal.galaxy.database_url, poolclass=NullPool).connect() as connection:
        yield connection


def test_typing_an_invited_address_gains_nothing_and_its_owner_is_confirmed(portal, member):
    assert outcome(member.client, member.project) == "ran"
    email, project = invite_manager(portal)
    change_address(member.client, email)
    assert "confirm your e-mail address" in outcome(member.client, project)
    assert page_data(member.client)["awaits_confirmation"]
    assert page_data(portal.galaxy.admin(), view="project", project=project)["unconfirmed"] == [email]
    change_address(member.client, member.email)

    owner = portal.galaxy.user(email)
    assert project not in own_projects(owner)
    command(portal, f"user confirm {email}")
    assert outcome(owner, project) == "ran"
    assert own_projects(owner)[project]["is_overseen"]
    assert "not a member" in outcome(member.client, project)


def test_an_account_that_had_its_address_first_needs_no_confirmation_whatever_else_changes(portal, member):
    member.client.request("PUT", f"/api/users/{id_of(member.client)}", {"username": f"new-{member.project}"})
    assert outcome(member.client, member.project) == "ran"


def test_a_swapped_address_admits_its_present_holder(portal):
    former, present = portal.member(), portal.member()
    for each in (former, present):
        assert outcome(each.client, each.project) == "ran"
    change_address(former.client, f"between-{former.email}")
    change_address(present.client, former.email)
    change_address(former.client, present.email)
    project = f"after-{former.project}"
    fund(portal.site.books, project, 100, [former.email])
    assert "not a member" in outcome(former.client, project)
    assert outcome(present.client, project) == "ran"
    assert former.project in own_projects(former.client)


def test_whoever_gets_a_lost_users_id_is_a_new_user(portal, member):
    assert outcome(member.client, member.project) == "ran"
    # What a restore, and then a registration, leave under this id.
    portal.sql(
        "UPDATE galaxy_user SET email = :new, create_time = now() AT TIME ZONE 'UTC' WHERE email = :old",
        old=member.email,
        new=f"after-{member.email}",
    )
    assert page_data(member.client)["jobs"] == []
    assert "not a member" in outcome(member.client, member.project)


def test_where_nobody_can_register_only_an_accounts_first_address_is_vouched_for(portal, member):
    def is_verified():
        number = portal.number_of(id_of(member.client))
        with galaxys_database(portal) as connection:
            return read_accounts(connection, [number], Vouching(by_provider=True))[number].is_verified

    assert is_verified()
    change_address(member.client, f"typed-{member.email}")
    assert not is_verified()
    portal.sql("UPDATE role SET update_time = create_time WHERE name = :name", name=f"typed-{member.email}")
    assert not is_verified(), "however soon it was changed"


def test_a_jobs_name_has_the_address_only_if_the_site_asks(portal, member, edit_config):
    def name():
        job_id = member.run(time=1)
        [attempt] = portal.closed_attempts(job_id)
        return portal.slurm_job_names(attempt)[0]

    assert "example" not in name()
    edit_config(dispatch=portal.site.config.dispatch.model_dump(mode="json") | {"address_in_job_name": True})
    assert "_example_org::" in name()


@pytest.mark.own_galaxy
def test_a_site_that_activates_and_purges_accounts(slurm, open_tmp_path, monkeypatch):
    mailbox, gate = open_tmp_path / "mail.json", open_tmp_path / "gate"
    settings = NO_WORKFLOWS | {
        "user_activation_on": True,
        "smtp_server": f"mock_emails_to_path://{mailbox}",
        "email_from": "portal@example.org",
        "allow_user_deletion": True,
    }
    prints_environment = ("echo done", r"env | cat - /proc/\$PPID/environ > '${gate}.env' && echo done")
    tool = write_tool(open_tmp_path, "until_told", "work", *WAITS_FOR_A_FILE, prints_environment)
    environment = slurm.environment | {
        "BURSAR_GALAXY_DATABASE": "postgresql://galaxy:hunter2@localhost/galaxy"
    }
    config = set_up_books(open_tmp_path)
    with GalaxyServer(
        open_tmp_path / "galaxy", config, environment, settings=settings, extra_tools=[tool]
    ) as galaxy:
        portal = RealPortal(galaxy, slurm)
        email, project = invite_manager(portal)
        member = portal.member()
        # Before activation an address brings nothing, not even what it was given later.
        assert member.project not in own_projects(member.client)
        portal.sql("UPDATE galaxy_user SET active = true")
        gate.touch()
        assert member.client.wait(member.run("until_told", {"gate": str(gate)}, time=1)) == "ok"
        seen = gate.with_suffix(".env").read_text()
        assert ("SLURM_JOB_ID" in seen, "hunter2" in seen) == (True, False)
        assert portal.site.books.people.vouching() == Vouching(by_activation=True)

        change_address(member.client, email)
        assert project not in own_projects(member.client)
        # Active, but not by the link.
        portal.sql("UPDATE galaxy_user SET active = true")
        assert "confirm your e-mail address" in outcome(member.client, project)
        portal.sql("UPDATE galaxy_user SET active = false WHERE email = :email", email=email)
        [link] = [
            word for word in json.loads(mailbox.read_text())["body"].split() if "/user/activate" in word
        ]
        with requests.Session() as browser:
            browser.trust_env = False
            browser.get(link.replace("&amp;", "&"), timeout=60).raise_for_status()
        assert outcome(member.client, project) == "ran"

        user, path = portal.site.books.people.find(email), f"/api/users/{id_of(member.client)}"
        galaxy.admin().request("DELETE", path)
        galaxy.admin().request("DELETE", path, {"purge": True})
        for name, value in slurm.environment.items():
            monkeypatch.setenv(name, value)
        reconcile = f"reconcile --galaxy-database {galaxy.database_url}"
        assert "purged_user" in [each["kind"] for each in command(portal, reconcile, status=1)["differences"]]
        assert portal.site.books.people.get(user.id) == user
        command(portal, f"{reconcile} --fix")
        assert command(portal, reconcile)["differences"] == []
        assert not portal.site.books.people.get(user.id).active
        for file in open_tmp_path.glob("bursar.sqlite*"):
            assert b"@example.org" not in file.read_bytes()
