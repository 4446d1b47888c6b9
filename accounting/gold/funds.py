"""Who may draw on which of Gold's accounts, and what is in them."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from accounting import refusals
from accounting.bank import (
    AccountBalance,
    Balance,
    Denied,
    DisabledUser,
    NotAMember,
    Payer,
)
from accounting.gold.client import GoldClient, GoldRefusal, NoEffect
from accounting.gold.wire import Get, Request, Where, any_of, is_safe
from accounting.names import is_project_name

# Names that stand for groups in an account's lists.
SPECIAL_NAMES = frozenset({"ANY", "NONE", "MEMBERS", "SELF", "ADMIN"})

# A hold starts by Gold's clock, and must count at once even where ours is behind.
_CLOCK_SKEW_SECONDS = 300
MOST_IDS_PER_QUERY = 50

_SHARES = "ReservationAllocation"
_SHARE_OF_RESERVATION = Where("Id", "Reservation", object="Reservation", subject=_SHARES)

AccountNames = Mapping[int, str]
_MemberKind = Literal["User", "Machine"]


class GoldFunds:
    def __init__(self, client: GoldClient) -> None:
        self._client = client

    def accounts(
        self, project: str | None, user: str | None, machine: str | None, with_parents: bool = True
    ) -> dict[int, str]:
        """Those that `gbalance` lists."""
        if project is not None:
            check_project_name(project)
        named = {"Project": project, "User": user, "Machine": machine}
        options = {name: value for name, value in named.items() if value is not None}
        try:
            rows = self._client.query(
                "Account", ["Id", "Name"], UseRules="True", IncludeAncestors=str(with_parents), **options
            )
        except GoldRefusal as refusal:
            raise denial(refusal) from None
        return {row.number("Id"): row["Name"] for row in rows}

    def choose(self, payer: Payer, names: Sequence[str]) -> tuple[str, AccountNames]:
        """The first of a person's Gold users who may spend in the project, with their accounts."""
        denials = []
        for name in names:
            try:
                return name, self._spendable(payer, name)
            except (NotAMember, DisabledUser) as denied:
                denials.append(denied)
        raise denials[0]

    def candidate_projects(self, user: str) -> set[str]:
        """Every project in which the user might spend."""
        names = self._joined("User", user)
        if account_ids := list(self._open_by_name("User", user)):
            rows = self._client.query("AccountProject", ["Account", "Name"], *_among("Account", account_ids))
            names |= {row["Name"] for row in rows if row.number("Account") in account_ids}
        if "ANY" in names:
            names = {row["Name"] for row in self._client.query("Project", ["Name"], Where("Active", "True"))}
        return names - SPECIAL_NAMES

    def with_openness(self, balance: Balance) -> Balance:
        """An account is open to all if its users include ANY, or such an account overflows into it."""
        if not (ids := [account.id for account in balance.accounts]):
            return balance
        open_ids = self._open_by_name("User", "ANY", *_among("Account", ids)) & set(ids)
        if 0 < len(open_ids) < len(ids):
            open_ids = self._with_parents(open_ids)
        return Balance(tuple(replace(each, is_open=each.id in open_ids) for each in balance.accounts))

    def held_by_job(self, job_ids: Where) -> dict[str, int]:
        """The credits under each JobId that meets the condition. A hold that grew is several reservations."""
        where = [_SHARE_OF_RESERVATION, replace(job_ids, object="Reservation")]
        totals = [Get("Name", "GroupBy", "Reservation"), Get("Amount", "Sum", _SHARES)]
        reply = self._client.call(Request("Reservation", "Query", totals, where, joined_object=_SHARES))
        return {row["Name"]: row.credits("Amount") for row in reply.rows}

    def balance(self, accounts: AccountNames) -> Balance:
        if not accounts:
            return Balance(())
        now = int(time.time())
        # Holds first: a charge that falls between the two queries then counts twice, not never.
        reserved = self._reserved(list(accounts), now)
        totals = [Get("Account", "GroupBy"), Get("Amount", "Sum"), Get("CreditLimit", "Sum")]
        current = [Where("StartTime", now, "LE"), Where("EndTime", now, "GT"), Where("CallType", "Normal")]
        reply = self._client.call(
            Request("Allocation", "Query", totals, current + _among("Account", list(accounts)))
        )
        found = {
            row.number("Account"): (row.credits("Amount"), row.credits("CreditLimit")) for row in reply.rows
        }
        return Balance(
            tuple(
                AccountBalance(id_, name, amount, reserved.get(id_, 0), credit_limit)
                for id_, name in sorted(accounts.items())
                for amount, credit_limit in [found.get(id_, (0, 0))]
            )
        )

    def _reserved(self, account_ids: list[int], now: int) -> dict[int, int]:
        where = [
            _SHARE_OF_RESERVATION,
            Where("StartTime", now + _CLOCK_SKEW_SECONDS, "LE", "Reservation"),
            Where("EndTime", now, "GT", "Reservation"),
            *_among("Account", account_ids, _SHARES),
        ]
        totals = [Get("Account", "GroupBy", _SHARES), Get("Amount", "Sum", _SHARES)]
        reply = self._client.call(Request("Reservation", "Query", totals, where, joined_object=_SHARES))
        return {row.number("Account"): row.credits("Amount") for row in reply.rows}

    def _spendable(self, payer: Payer, user: str) -> AccountNames:
        """Exactly those on which Gold would reserve. With one more, a job could wait for it for ever."""
        accounts = self.accounts(payer.project, user, payer.machine)
        if closed := self._for_other_projects_members(payer, user, list(accounts)):
            direct = self.accounts(payer.project, user, payer.machine, with_parents=False).keys() - closed
            usable = self._with_parents(direct)
            accounts = {id_: name for id_, name in accounts.items() if id_ in usable}
        if accounts or payer.project in self._joined("User", user):
            return accounts
        raise refusals.not_a_member(payer.project)

    def _for_other_projects_members(self, payer: Payer, user: str, account_ids: list[int]) -> set[int]:
        """Gold lists a shared account for the members of all its projects, and reserves for this one's."""
        if not account_ids:
            return set()
        projects = defaultdict(set)
        rules = Where("Access", "True"), *_among("Account", account_ids)
        for row in self._client.query("AccountProject", ["Account", "Name"], *rules):
            projects[row.number("Account")].add(row["Name"])
        shared = {
            id_ for id_ in account_ids if projects[id_] > {payer.project} and "ANY" not in projects[id_]
        }
        members: dict[_MemberKind, str] = {"User": user, "Machine": payer.machine}
        closed: set[int] = set()
        for kind, name in members.items():
            if shared and payer.project not in self._joined(kind, name):
                closed |= shared - self._open_by_name(kind, name, *_among("Account", list(shared)))
        return closed

    def _with_parents(self, account_ids: set[int]) -> set[int]:
        """And every account that they overflow into."""
        links = self._client.query("AccountAccount", ["Account", "Id"], Where("Overflow", "True"))
        found = set(account_ids)
        while parents := {link.number("Account") for link in links if link.number("Id") in found} - found:
            found |= parents
        return found

    def _joined(self, kind: _MemberKind, name: str) -> set[str]:
        rows = self._client.query(f"Project{kind}", ["Project", "Active"], Where("Name", name))
        return {row["Project"] for row in rows if row.flag("Active")}

    def _open_by_name(self, kind: _MemberKind, name: str, *where: Where) -> set[int]:
        rules = *any_of("Name", [name, "ANY"]), Where("Access", "True"), *where
        return {row.number("Account") for row in self._client.query(f"Account{kind}", ["Account"], *rules)}


def check_project_name(project: str) -> None:
    if not (is_project_name(project) and is_safe(project)) or project in SPECIAL_NAMES:
        raise refusals.unknown_project(project)


def denial(refusal: GoldRefusal) -> Denied | NoEffect:
    """Gold gives these one code, and tells them apart only in words."""
    subject, _, rest = refusal.reason.partition(" ")
    is_inactive = rest.endswith("is not active")
    if subject == "Project":
        name = rest.partition(" ")[0]
        if is_inactive:
            return refusals.inactive_project(name)
        return refusals.unknown_project(name)
    if subject == "User":
        if is_inactive:
            return DisabledUser("This user has been disabled in Gold. Ask the portal's administrators why.")
        return NotAMember("Gold does not know this user, who is therefore not a member of any project.")
    # Not the payer's fault, so the job waits for it to be put right.
    advice = " Check gold.machine against `glsmachine`." if subject == "Machine" else ""
    return NoEffect(f"{refusal}{advice}")


def _among(name: str, ids: Sequence[int], object: str | None = None) -> list[Where]:
    """For many, it is cheaper to get all."""
    return any_of(name, ids, object) if len(ids) <= MOST_IDS_PER_QUERY else []
