"""The drop-down, the page and the warnings in a real Galaxy, with a real Gold as the bank."""

import time

import pytest

from accounting.bank import Actor
from accounting.gold.wire import Request, Where
from accounting.units import last_day
from galaxy_bursar.sandbox.client import GalaxyRefused
from tests.accounting.gold.commands import facts
from tests.accounting.gold.real import NEEDS_GOLD
from tests.galaxy_runner.attempts.harness import HOUR, wait_for, write_config
from tests.galaxy_runner.portal.client import drop_down, notifications, own_projects, page_data
from tests.galaxy_runner.runner.portal import RealPortal
from tests.services.galaxy import GalaxyServer

pytestmark = [*NEEDS_GOLD, pytest.mark.own_galaxy]


def test_users_see_their_own_projects_in_gold(gold, slurm, open_tmp_path):
    end = int(time.time()) + 5 * 24 * HOUR
    account = gold.add_project("alpha", 0, "Member@example.org", "manager@example.org")
    gold.deposit(account, 10 * HOUR, StartTime=0, EndTime=end)
    gold.add_project("beta", 20 * HOUR, "other@example.org")
    manager_of_alpha = [Where("Project", "alpha"), Where("Name", "manager@example.org")]
    gold.root.call(Request("ProjectUser", "Modify", where=manager_of_alpha, set={"Admin": "True"}))
    gold.allow_refunds()
    sections = {"gold": gold.section, "bank": {"starter_hours": None}}
    config = write_config(open_tmp_path, **sections)
    facts(f"init --config {config}")
    # Which vouches for the addresses that Gold had first.
    settings = {"allow_local_account_creation": False}
    with GalaxyServer(open_tmp_path / "galaxy", config, slurm.environment, settings=settings) as galaxy:
        portal = RealPortal(galaxy, slurm)
        member, manager, other = (
            galaxy.user(f"{name}@example.org") for name in ("member", "manager", "other")
        )
        for client, label in [(member, "alpha: 10 hours left"), (other, "beta: 20 hours left")]:
            wait_for(lambda client=client, label=label: drop_down(client) == [label], label)
        [alpha] = own_projects(member).values()
        assert (alpha["available"]["text"], alpha["ends_on"]) == ("10 hours", last_day(end))
        assert page_data(member, view="price", project="alpha", cpus=2, hours=3)["price"]["text"] == "6 hours"
        assert [user.label for user in portal.site.books.people.everyone()] == ["anonymous"]

        job_id = member.run_tool("work", {"seconds": 2}, {"project": "alpha", "time": 1})
        assert member.wait(job_id) == "ok"
        [attempt] = portal.closed_attempts(job_id)
        portal.site.bank.refund(attempt.key, "one-credit", 1, Actor.administrator("tests"))
        paid = 10 * HOUR - gold.balance()
        assert paid == attempt.cost - 1 > 0
        overview = page_data(member)
        [job], [alpha] = overview["jobs"], overview["projects"]
        assert (job["held"]["credits"], job["cost"]["credits"], alpha["used"]["credits"]) == (
            HOUR,
            paid,
            paid,
        )
        by_command = facts(f"balance -p alpha -u member@example.org --config {config}")["available"]
        assert alpha["available"]["credits"] == by_command == gold.balance()
        assert not alpha["is_personal"]

        for client in (manager, galaxy.admin()):
            [used] = page_data(client, view="project", project="alpha")["members"]
            assert (used["user"], used["used"]["credits"]) == ("member@example.org", paid)
        assert page_data(galaxy.admin())["all_projects"] == ["alpha", "beta"]
        for client in (member, other):
            with pytest.raises(GalaxyRefused, match="403"):
                page_data(client, view="project", project="alpha")

        write_config(open_tmp_path, **sections, warnings={"check_seconds": 1})
        for client in (member, manager):
            [warning] = wait_for(lambda client=client: notifications(client), "the warning")
            assert warning["subject"] == f"Hours of project alpha end on {last_day(end)}"
        assert notifications(other) == []
