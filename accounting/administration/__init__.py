"""The one way to make an administrative change, for the commands and the page.

Each change takes an Actor. `authority` says who may make it, and gives the transaction in which it is made
and recorded. A user is named by number or by address, and an address that is given something is invited.
"""

import time

from accounting.administration.accounts import Accounts
from accounting.administration.allowances import Allowances
from accounting.administration.authority import Authority
from accounting.administration.bookings import Bookings
from accounting.administration.caps import Caps
from accounting.administration.groups import Groups
from accounting.administration.projects import Projects
from accounting.administration.requests import Requests
from accounting.administration.roster import Roster
from accounting.administration.treasury import Treasury
from accounting.administration.users import Users
from accounting.bank import Bank
from accounting.database import Database
from accounting.ledger import AccountRef
from accounting.ledger.posting import Clock

__all__ = ["AccountRef", "Administration"]


class Administration:
    """All changes, by subject. With Gold as the bank, what only Gold's tools can do raises KeptByGold."""

    def __init__(self, database: Database, bank: Bank, clock: Clock = time.time) -> None:
        authority = Authority(database, bank, clock)
        self.projects = Projects(authority)
        self.accounts = Accounts(authority)
        self.treasury = Treasury(authority)
        self.allowances = Allowances(authority)
        self.caps = Caps(authority)
        self.bookings = Bookings(authority)
        self.users = Users(authority)
        self.roster = Roster(authority)
        self.groups = Groups(authority)
        self.requests = Requests(authority)
        # Whether members, hours and caps are changed here, and not with the bank's own tools.
        self.keeps_projects = authority.has_ledger
        self.void_ticket = authority.void_ticket
