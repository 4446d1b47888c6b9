"""What can be read from any bank, for the page, the commands and `reconcile`. Nothing here writes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from sqlalchemy import Connection, Subquery

from accounting.allocations import ALWAYS, Allocation, Period
from accounting.allowances import Allowance
from accounting.bank import Balance, Cap, Payer
from accounting.money import MoneySettings
from accounting.spending import Share, Spent
from accounting.users import Who

if TYPE_CHECKING:
    from accounting.member_list import ListedMember, MemberOrder, MemberQuery


@dataclass(frozen=True)
class Scope:
    """Which accounts to report on: one by name, or those open to all that is given."""

    project: str | None = None
    user: Who | None = None
    machine: str | None = None
    account: str | None = None
    # Also the project's personal accounts that have been closed to their owners.
    with_former_members: bool = False
    # Of a project: only the accounts that are open to all its members.
    without_personal: bool = False


class ProjectTerms(NamedTuple):
    """What those who oversee a project are told of it, beside its figures."""

    # None where the bank cannot name them.
    member_count: int | None = None
    # Personal ones, so many that adding them up is slow.
    has_many_accounts: bool = False
    # With other projects.
    shares_accounts: bool = False
    cap_for_each: Cap | None = None
    # Those of Galaxy's groups and roles that it takes, each with the role that it gives.
    groups: Sequence[tuple[str, str]] = ()


class AccountUse(NamedTuple):
    """What jobs take from some accounts, in whichever project."""

    by_day: dict[int, int]
    # By the jobs of other projects. None if no other may use the accounts.
    held_elsewhere: int | None


class Holding(NamedTuple):
    """A payer's balance, and the live allocations behind it, undrawn ones too."""

    balance: Balance
    allocations: list[Allocation]
    # Whether nobody else draws on these hours.
    is_personal: bool


@dataclass(slots=True, kw_only=True)
class Usage(Spent):
    project: str
    user_id: int


@dataclass(frozen=True, slots=True)
class Line:
    at: int
    kind: str
    account: str
    credits: int
    balance: int
    key: str | None = None
    project: str | None = None
    user_id: int | None = None
    actor: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Statement:
    """The movements of credits in a period. Holds and credit limits move none, and are not on it."""

    opening: int
    lines: list[Line]
    closing: int
    # The credits of the jobs that have no lines, by kind of entry and project.
    job_sums: dict[tuple[str, str], int]


class Reports(Protocol):
    """A bank's figures. Where Gold's own tools give a report, asking for it raises KeptByGold."""

    def balance(self, scope: Scope) -> Balance:
        """Whether or not the project and the user are enabled."""

    def site_balance(self) -> Balance:
        """Every account that is this site's to watch."""

    def statement(self, scope: Scope, period: Period = ALWAYS, *, sums_jobs: bool = False) -> Statement:
        """With `sums_jobs` no job has a line, so that a million of them take no memory."""

    def allowances(self, project: str) -> list[Allowance]:
        """Those that have not ended. `balance` counts a member's hours only once they are drawn."""

    def undrawn_credits(self, project: str, user_ids: Collection[int]) -> dict[int, int]:
        """What the allowances for each member owe these users now. Some who are owed nothing are left out."""

    def usage(
        self,
        project: str | None = None,
        user: Who | None = None,
        period: Period = ALWAYS,
        money: MoneySettings | None = None,
    ) -> list[Usage]:
        """By project and user. Each entry counts on the day it was made, so a past period never changes."""

    def project_names(self) -> list[str]: ...

    def has_project(self, project: str) -> bool: ...

    def find_projects(self, search: str, most: int, user_id: int | None = None) -> dict[str, bool]:
        """By a part of the name, with whether each is enabled. For a user, those that they may try."""

    def own_projects_if_many(self, user_id: int, most: int) -> set[str] | None:
        """Those that name the user, if more than `most` are open to them without that. Otherwise None."""

    def disabled_projects(self, user_id: int) -> set[str]:
        """Of which the user is a member."""

    def terms_of(self, project: str) -> ProjectTerms: ...

    def list_members(self, query: "MemberQuery") -> "tuple[list[ListedMember], MemberOrder]": ...

    def personal_credits(self, project: str, user_ids: Collection[int]) -> dict[int, int]:
        """What is left of their own hours, held ones included, for those who have or had any."""

    def account_use(self, project: str, account_ids: Collection[int], since: int) -> AccountUse | None:
        """None where the project's own use must stand for it, as when they pay for its jobs and no others."""

    def holdings(self, first_day: int, machine: str) -> dict[Payer, Holding] | None:
        """Of all members, and of all who have spent since that day. None if the bank cannot tell at once."""

    def check_project(self, project: str) -> None:
        """Raises UnknownProject if our own database shows that there is no such project."""

    def is_disabled(self, project: str) -> bool:
        """For a project whose balance was given all the same."""

    def allocations(self, account_ids: Collection[int], now: int) -> list[Allocation]:
        """At least those that have not ended."""

    def shared(self, account_ids: Collection[int]) -> set[int]:
        """Those that are open to more than one person."""

    def managed_by(self, user_id: int) -> set[str]: ...

    def member_ids(self, project: str) -> list[int]:
        """Those whom the bank can name."""

    def manager_addresses(self, project: str) -> set[str]: ...

    def addresses_to_warn(self) -> set[str]:
        """Of people who should hear of their projects even if they run no job."""

    def projects_to_warn_of(self, user_id: int) -> set[str]:
        """Those projects, for one of these people."""

    def refunded_since(self, account_ids: Collection[int], moment: int) -> int:
        """The credits that refunds and corrections have returned."""

    def were_topped_up_since(self, account_ids: Collection[int], moment: int) -> bool:
        """Whether a deposit or a transfer has added credits to any of them."""

    def costs_view(self) -> Subquery:
        """For joining by `key`: each booking's `charged` credits, and its `cost` after refunds."""

    def spending_views(self, period: Period) -> list[Subquery]:
        """For `read_spending`, and for joining by `key`: together, what was spent in that period at least.

        A row has `project`, `user_id`, `runs`, its net `credits`, and how many it has `refunded`. It has an
        `entry` unless it is all there is to its booking. A bank that does not date its entries gives no `at`,
        but `held_at`.
        """

    def shares(self, connection: Connection, keys: Collection[str]) -> dict[int, Share]:
        """By `entry`, for these bookings."""


@dataclass(frozen=True)
class Finding:
    """A difference between a bank's own books and our record of them."""

    kind: str
    # None for what is not ours.
    key: str | None
    message: str
    remedy: str
    mend: Callable[[], object] | None = None


class Review(Protocol):
    """A comparison of a bank's own books with our record of them."""

    # Worth knowing, and no fault of the books.
    notes: list[str]
    # What a mend raises that stops only itself.
    obstacles: tuple[type[Exception], ...]

    def unfinished(self) -> Iterator[Finding]: ...

    def holds(self, is_jobless: Callable[[str], bool]) -> Iterator[Finding]:
        """`is_jobless` judges a key of ours that has no booking, as after a restore of our database."""

    def charges(self, since: float) -> Iterator[Finding]: ...


def funded_accounts(balance: Balance, stored: Iterable[Allocation]) -> set[int]:
    """Those whose hours the balance is, or was. An allowance that is yet to be drawn has no account."""
    funded = {allocation.account_id for allocation in stored}
    return funded if funded or balance.available > 0 else {account.id for account in balance.accounts}


def open_to_several(rules: Iterable[tuple[int, object]], groups: Collection[object]) -> set[int]:
    """The accounts whose rules name more than one person, or a group."""
    open_to = defaultdict(set)
    for account_id, who in rules:
        open_to[account_id].add(who)
    return {id_ for id_, names in open_to.items() if len(names) > 1 or not names.isdisjoint(groups)}
