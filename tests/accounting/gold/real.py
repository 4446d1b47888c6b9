"""A real `goldd`, which the tests empty and fill. CONTRIBUTING.md names the variables that point to it."""

import fcntl
import os
import time
from contextlib import closing, contextmanager

import psycopg2
import pytest

from accounting.bank import Payer
from accounting.gold.bank import GoldBank
from accounting.gold.client import GoldClient
from accounting.gold.settings import GoldSettings
from accounting.gold.wire import Request, Where
from accounting.people import People
from tests.accounting.harness import LedgerSite

NEEDS_GOLD = [
    pytest.mark.service,
    pytest.mark.skipif(not os.environ.get("BURSAR_TEST_GOLD"), reason="BURSAR_TEST_GOLD names no goldd"),
]
MACHINE = "bursar-tests"
ACTOR = "portal"

_EMPTIED = """
    project_user project_machine account account_project account_user account_machine account_account
    allocation reservation reservation_allocation job transaction charge_rate
"""


class RealGold:
    """Does as Gold's administrator would, with the requests that Gold's own commands send."""

    def __init__(self):
        self.database_url = os.environ["BURSAR_TEST_GOLD_DATABASE"]
        self.section = {
            "address": os.environ["BURSAR_TEST_GOLD"],
            "key_file": os.environ["BURSAR_TEST_GOLD_KEY_FILE"],
            "actor": ACTOR,
            "machine": MACHINE,
        }
        self.root = GoldClient(self.settings(actor="root"))

    def settings(self, **changes):
        return GoldSettings(**self.section | changes)

    def reset(self):
        with closing(psycopg2.connect(self.database_url)) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT g_name FROM g_machine WHERE g_special <> 'True'")
            if any(not name.startswith(MACHINE) for (name,) in cursor.fetchall()):
                pytest.fail("This Gold has machines of its own, and the tests would erase its books.")
            for table in _EMPTIED.split():
                cursor.execute(f"DELETE FROM g_{table}")
            for table in ("project", "machine", "user"):
                cursor.execute(f"DELETE FROM g_{table} WHERE g_special <> 'True' AND g_name <> 'root'")
            cursor.execute("DELETE FROM g_role_user WHERE g_name = %s", [ACTOR])
            cursor.execute("DELETE FROM g_role_action WHERE g_role = 'Scheduler' AND g_name = 'Refund'")
            connection.commit()
        self.create("Machine", Name=MACHINE)
        self.create("ChargeRate", Type="VBR", Name="Processors", Instance="", Rate=1)
        self.create("User", Name=ACTOR)
        self.create("RoleUser", Role="Scheduler", Name=ACTOR)

    def allow_refunds(self):
        self.create("RoleAction", Role="Scheduler", Object="Job", Name="Refund")

    def create(self, object, **values):
        self.root.call(Request(object, "Create", set=values))

    def modify(self, object, name, **values):
        self.root.call(Request(object, "Modify", where=[Where("Name", name)], set=values))

    def add_user(self, name, **values):
        if not self.root.query("User", ["Name"], Where("Name", name)):
            self.create("User", Name=name, **values)

    def add_project(self, name, credits, *members):
        """Returns the id of its account."""
        self.root.call(Request("Project", "Create", set={"Name": name}, options={"CreateAccount": "False"}))
        for member in members:
            self.add_user(member)
            self.create("ProjectUser", Project=name, Name=member)
        return self.add_account(name, credits, name, "MEMBERS")

    def add_account(self, name, credits, project, user):
        options = {"Project": project, "User": user, "Machine": "ANY"}
        self.root.call(Request("Account", "Create", set={"Name": name}, options=options))
        [account] = self.root.query("Account", ["Id"], Where("Name", name))
        if credits:
            self.deposit(account["Id"], credits)
        return account["Id"]

    def deposit(self, account_id, credits, **options):
        self.root.call(Request("Account", "Deposit", options={"Id": account_id, "Amount": credits} | options))

    def as_other_tool(self, action, job_id, seconds, machine=MACHINE, **options):
        who = {"UserId": "member@example.org", "ProjectId": "alpha", "MachineName": machine}
        job = {"JobId": job_id, **who, "Processors": 1, "WallDuration": seconds}
        self.root.call(Request("Job", action, options=options, job=job))

    def balance(self, project="alpha"):
        """Gold's own figure, net of holds."""
        return self.root.call(Request("Account", "Balance", options={"Project": project})).count

    def holds(self):
        return self.root.query("Reservation", ["Name", "EndTime"])

    def charges(self):
        return [row.credits("Charge") for row in self.root.scan("Job", ["Charge"], Where("Stage", "Charge"))]


@contextmanager
def emptied_gold():
    gold = RealGold()
    with open(gold.section["key_file"]) as lock:
        # Tests in other processes wait their turn.
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            gold.reset()
            yield gold
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)


class GoldSite:
    """LedgerSite's counterpart."""

    spend = LedgerSite.spend
    figures = LedgerSite.figures

    def __init__(self, database, gold):
        self.database = database
        self.gold = gold
        self.people = People(database, time.time)
        self.bank = self.another_bank()
        gold.allow_refunds()

    def another_bank(self, **settings):
        return GoldBank(self.database, self.gold.settings(**settings))

    def payer(self, project="alpha", name="member"):
        self.gold.add_user(f"{name}@example.org")
        return Payer(self.people.invite(f"{name}@example.org").id, project, MACHINE)

    def add_project(self, name="alpha", credits=0):
        self.account_id = self.gold.add_project(name, credits, "member@example.org")
        return self.payer(name)

    def deposit(self, project, credits):
        [account] = self.gold.root.query("Account", ["Id"], Where("Name", project))
        self.gold.deposit(account["Id"], credits)

    def add_open_project(self, name):
        self.gold.root.call(
            Request("Project", "Create", set={"Name": name}, options={"CreateAccount": "False"})
        )
        self.gold.add_account(name, 0, name, "ANY")

    def remove_member(self, payer):
        member = Where("Project", payer.project), Where("Name", self.people.get(payer.user_id).email)
        self.gold.root.call(Request("ProjectUser", "Delete", where=member))

    def disable_project(self, name):
        self.gold.modify("Project", name, Active="False")
