"""The Reports interface on a running Gold."""

from collections.abc import Collection, Iterator

from sqlalchemy import BigInteger, Connection, Subquery, cast, func, null, select

from accounting.allocations import ALWAYS, FOREVER, Allocation, Period
from accounting.allowances import Allowance
from accounting.bank import Balance, BookingState, KeptByGold
from accounting.database import Database, in_batches
from accounting.gold.client import GoldClient
from accounting.gold.funds import MOST_IDS_PER_QUERY, SPECIAL_NAMES, GoldFunds
from accounting.gold.tables import bookings
from accounting.gold.users import GoldUsers
from accounting.gold.wire import END_OF_TIME, Row, Where, any_of
from accounting.member_list import ListedMember, MemberOrder, MemberQuery, list_members
from accounting.money import MoneySettings
from accounting.reports import ProjectTerms, Scope, Statement, Usage, open_to_several
from accounting.spending import Share
from accounting.users import Who

_ACTIVE_ADMINS = (Where("Admin", "True"), Where("Active", "True"))
_COST = bookings.c.charged_credits - bookings.c.refunded_credits


class GoldReports:
    def __init__(self, client: GoldClient, funds: GoldFunds, users: GoldUsers, database: Database) -> None:
        self._database = database
        self._query = client.query
        self._machine = client.settings.machine
        self._funds = funds
        self._users = users

    def balance(self, scope: Scope) -> Balance:
        if scope.user is not None or scope.account is not None:
            raise KeptByGold("gbalance")
        return self._funds.balance(self._funds.accounts(scope.project, None, scope.machine))

    def site_balance(self) -> Balance:
        return self.balance(Scope(machine=self._machine))

    def statement(self, scope: Scope, period: Period = ALWAYS, *, sums_jobs: bool = False) -> Statement:
        raise KeptByGold("gstatement")

    def allowances(self, project: str) -> list[Allowance]:
        return []

    def undrawn_credits(self, project: str, user_ids: Collection[int]) -> dict[int, int]:
        return {}

    def usage(
        self,
        project: str | None = None,
        user: Who | None = None,
        period: Period = ALWAYS,
        money: MoneySettings | None = None,
    ) -> list[Usage]:
        raise KeptByGold("gusage")

    def project_names(self) -> list[str]:
        return sorted({row["Name"] for row in self._query("Project", ["Name"])} - SPECIAL_NAMES)

    def has_project(self, project: str) -> bool:
        return project in self.project_names()

    def find_projects(self, search: str, most: int, user_id: int | None = None) -> dict[str, bool]:
        found = {row["Name"]: row.flag("Active") for row in self._query("Project", ["Name", "Active"])}
        names = sorted(name for name in found.keys() - SPECIAL_NAMES if search.lower() in name.lower())
        return {name: found[name] for name in names[:most]}

    def own_projects_if_many(self, user_id: int, most: int) -> None:
        return None

    def disabled_projects(self, user_id: int) -> set[str]:
        return set()

    def terms_of(self, project: str) -> ProjectTerms:
        return ProjectTerms()

    def list_members(self, query: MemberQuery) -> tuple[list[ListedMember], MemberOrder]:
        with self._database.reading() as connection:
            return list_members(connection, query, has_members=False)

    def personal_credits(self, project: str, user_ids: Collection[int]) -> dict[int, int]:
        return {}

    def account_use(self, project: str, account_ids: Collection[int], since: int) -> None:
        return None

    def holdings(self, first_day: int, machine: str) -> None:
        return None

    def check_project(self, project: str) -> None:
        """Only Gold could tell, and our own records are to be read while it is down."""

    def is_disabled(self, project: str) -> bool:
        """Gold refuses to list the accounts of such a project."""
        return False

    def allocations(self, account_ids: Collection[int], now: int) -> list[Allocation]:
        names = ["Id", "Account", "StartTime", "EndTime", "Amount", "CreditLimit"]
        live = Where("EndTime", now, "GT"), Where("CallType", "Normal")
        return [
            Allocation(
                row.number("Id"),
                row.number("Account"),
                row.number("StartTime"),
                FOREVER if row.number("EndTime") >= END_OF_TIME else row.number("EndTime"),
                row.credits("Amount"),
                0,
                row.credits("CreditLimit"),
            )
            for row in self._of_accounts(account_ids, "Allocation", names, *live)
        ]

    def shared(self, account_ids: Collection[int]) -> set[int]:
        rows = self._of_accounts(account_ids, "AccountUser", ["Account", "Name"], Where("Access", "True"))
        return open_to_several(((row.number("Account"), row["Name"]) for row in rows), SPECIAL_NAMES)

    def managed_by(self, user_id: int) -> set[str]:
        return {
            row["Project"]
            for name in self._users.names(user_id)
            for row in self._query("ProjectUser", ["Project"], Where("Name", name), *_ACTIVE_ADMINS)
        }

    def member_ids(self, project: str) -> list[int]:
        return []

    def manager_addresses(self, project: str) -> set[str]:
        return self._addresses_of_managers(Where("Project", project))

    def addresses_to_warn(self) -> set[str]:
        return self._addresses_of_managers()

    def _addresses_of_managers(self, *where: Where) -> set[str]:
        managers = {row["Name"] for row in self._query("ProjectUser", ["Name"], *where, *_ACTIVE_ADMINS)}
        people = self._query("User", ["Name", "EmailAddress"]) if managers else []
        return {
            address.lower()
            for row in people
            if row["Name"] in managers
            for address in (row["Name"], row["EmailAddress"])
            if "@" in address
        }

    def projects_to_warn_of(self, user_id: int) -> set[str]:
        return self.managed_by(user_id)

    def refunded_since(self, account_ids: Collection[int], moment: int) -> int:
        refunds = Where("Object", "Job"), Where("Action", "Refund"), Where("CreationTime", moment, "GE")
        rows = self._of_accounts(account_ids, "Transaction", ["Amount"], *refunds)
        return sum(row.credits("Amount") for row in rows)

    def were_topped_up_since(self, account_ids: Collection[int], moment: int) -> bool:
        recent = Where("Object", "Account"), Where("CreationTime", moment, "GE")
        rows = self._of_accounts(account_ids, "Transaction", ["Action", "Delta"], *recent)
        return any(row["Action"] in ("Deposit", "Transfer") and row.credits("Delta") > 0 for row in rows)

    def costs_view(self) -> Subquery:
        return select(
            bookings.c.key, bookings.c.charged_credits.label("charged"), _COST.label("cost")
        ).subquery()

    def spending_views(self, period: Period) -> list[Subquery]:
        """Our record of a booking has no dates for its charge and refunds."""
        query = select(
            *bookings.c["key", "project", "user_id", "held_at"],
            _COST.label("credits"),
            bookings.c.refunded_credits.label("refunded"),
            func.coalesce(bookings.c.corrected_runs, bookings.c.charged_runs).label("runs"),
            *(cast(null(), BigInteger).label(name) for name in ("at", "entry")),
        )
        return [query.where(bookings.c.state == BookingState.CHARGED.value).subquery()]

    def shares(self, connection: Connection, keys: Collection[str]) -> dict[int, Share]:
        return {}

    def _of_accounts(
        self, ids: Collection[int], object: str, names: list[str], *where: Where
    ) -> Iterator[Row]:
        for batch in in_batches(ids, MOST_IDS_PER_QUERY):
            yield from self._query(object, names, *where, *any_of("Account", batch))
