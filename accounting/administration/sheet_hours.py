"""The hours of an imported spreadsheet, each given once however often the sheet is imported.

A deposit is known by a note of what imports have given so far, and an allowance by its own terms. An edited
row could be a correction or a further grant, and only the operator knows.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sqlalchemy import select

from accounting import operations
from accounting.administration import allowances
from accounting.administration.spreadsheet import EACH_MEMBER, SHARED, ListedProject, Purpose
from accounting.administration.treasury import Movement, post
from accounting.allocations import Period
from accounting.allowances import Allowance
from accounting.bank import InsufficientFunds
from accounting.changes import Edit
from accounting.database import in_batches
from accounting.ledger.accounts import AccountRef, open_personal_account, open_shared_account
from accounting.ledger.allowances import read_allowances, read_former_allowances
from accounting.ledger.posting import EntryKind, lock_accounts
from accounting.names import personal_account_name
from accounting.periods import Every
from accounting.tables import accounts, grants
from accounting.units import describe_credits

# Nobody can choose a key with a space. Its request holds the credits that imports have given so far.
_KEY_PREFIX = "sheet "


@dataclass(frozen=True)
class LoadedHours:
    # An address, EACH_MEMBER or SHARED.
    recipient: str
    period: Period
    every: Every | None
    credits: int
    # By this run: 0 if it was there already, and below 0 where it was adjusted down.
    deposited: int

    @property
    def is_allowance(self) -> bool:
        return self.every is not None or self.recipient == EACH_MEMBER


class _Doubt(Exception):
    """Why a row cannot be booked as it stands."""


class HoursLoader:
    """It opens and locks all of the sheet's accounts first, which keeps the order of locks."""

    def __init__(
        self,
        edit: Edit,
        projects: list[ListedProject],
        user_ids: Mapping[str, int],
        adjust: bool,
        additional: bool,
    ) -> None:
        self._edit = edit
        self._connection = edit.connection
        self._user_ids = user_ids
        self._adjust = adjust
        self._additional = additional
        # The allowances of the project that is being loaded.
        self._live: dict[int | None, list[Allowance]] = defaultdict(list)
        self._former: list[Allowance] = []
        # By a project's name for its shared account, and by id for a personal one, which may change hands.
        self._imported: dict[str, Counter[Period]] = defaultdict(Counter)
        for key, request in operations.requests_under(self._connection, _KEY_PREFIX).items():
            _, account, starts_at, ends_at = key.split()
            self._imported[account][Period(int(starts_at), int(ends_at))] = json.loads(request)
        self._accounts = {project.name: self._open_accounts(project) for project in projects}
        used = {
            id_ for by_recipient in self._accounts.values() for ids in by_recipient.values() for id_ in ids
        }
        for batch in in_batches(sorted(used)):
            lock_accounts(self._connection, batch)

    def _open_accounts(self, project: ListedProject) -> dict[str, list[int]]:
        """By recipient. A member's own account is first, before any that came with an invitation."""
        name = project.name
        found = {SHARED: [open_shared_account(self._connection, name)]}
        addresses = sorted({each.recipient for each in project.hours} - {SHARED, EACH_MEMBER})
        personal: dict[int, dict[str, int]] = defaultdict(dict)
        query = select(grants.c.user_id, accounts.c.name, accounts.c.id).join_from(grants, accounts)
        query = query.where(grants.c.project == name, grants.c.user_id > 0, accounts.c.name.contains("/"))
        for user_id, account_name, account_id in self._connection.execute(query) if addresses else ():
            personal[user_id][account_name] = account_id
        for address in addresses:
            user_id = self._user_ids[address]
            own = personal[user_id].pop(personal_account_name(name, user_id), None)
            found[address] = [
                own or open_personal_account(self._connection, name, user_id),
                *personal[user_id].values(),
            ]
        return found

    def load(self, project: ListedProject, problems: dict[int, str], notes: list[str]) -> list[LoadedHours]:
        self._live.clear()
        loaded = [LoadedHours(*purpose, listed.credits, 0) for purpose, listed in project.hours.items()]
        if any(each.is_allowance for each in loaded):
            now = int(self._edit.now)
            for allowance in read_allowances(self._connection, now, project=project.name):
                self._live[allowance.account_id].append(allowance)
            self._former = read_former_allowances(self._connection, now, project.name)
        loaded.sort(key=lambda each: (each.recipient, each.period, each.every or ""))
        for at, hours in enumerate(loaded):
            try:
                more = (
                    self._allow(project, hours, notes) if hours.is_allowance else self._fund(project, hours)
                )
                loaded[at] = replace(hours, deposited=more)
            except _Doubt as doubt:
                problems[project.hours[Purpose(hours.recipient, hours.period, hours.every)].row] = str(doubt)
        return loaded

    def _fund(self, project: ListedProject, hours: LoadedHours) -> int:
        period, whom = hours.period, _whom(project, hours)
        ids = self._accounts[project.name][hours.recipient]
        names = [project.name] if hours.recipient == SHARED else [f"#{each}" for each in ids]
        imported: Counter[Period] = Counter()
        for name in names:
            imported.update(self._imported[name])
        more = hours.credits - imported[period]
        if period in imported and more and not self._adjust:
            raise _Doubt(
                f"{whom} got {describe_credits(imported[period])} for these dates from an "
                f"earlier import, and this row says {describe_credits(hours.credits)}. "
                "Give --adjust to book the difference, or use `bursar deposit` for further hours."
            )
        for earlier, credits in () if period in imported or self._additional else imported.items():
            is_alike = earlier.overlaps(period) and 0 < credits == hours.credits
            if is_alike and Purpose(hours.recipient, earlier) not in project.hours:
                raise _Doubt(
                    f"{whom} got the same hours {earlier.in_words or 'without dates'} from an "
                    "earlier import. If they are further hours, give --additional. To move them, add a row "
                    "with the old dates and 0 hours, and give --adjust."
                )
        if more:
            try:
                post(self._edit, _movement(self._account(project, hours), more, period))
            except InsufficientFunds as shortage:
                raise _Doubt(f"the hours cannot be lowered that far. {shortage}") from None
            self._remember(names[0], period, self._imported[names[0]][period] + more)
        return more

    def _remember(self, account: str, period: Period, credits: int) -> None:
        key = f"{_KEY_PREFIX}{account} {period.starts_at} {period.ends_at}"
        operations.free(self._connection, key)
        operations.note(self._connection, key, json.dumps(credits))

    def _allow(self, project: ListedProject, hours: LoadedHours, notes: list[str]) -> int:
        whom, is_for_each = _whom(project, hours), hours.recipient == EACH_MEMBER
        ids = [None] if is_for_each else self._accounts[project.name][hours.recipient]
        alike = [each for id_ in ids for each in self._live[id_] if each.every is hours.every]
        if same_dates := [each for each in alike if each.dates == hours.period]:
            is_there = any(each.credits == hours.credits for each in same_dates)
            return 0 if is_there else self._adjusted(same_dates[0], hours, whom)
        if not hours.credits:
            return 0
        if hours.period.ends_at <= self._edit.now:
            notes.append(f"The hours for {whom} that ended on {hours.period.days[1]} were left out.")
            return 0
        former = [each for each in self._former if each.account_id in ids and each.every is hours.every]
        for each in () if self._additional else former:
            if each.dates == hours.period:
                notes.append(f"Allowance {each.id} for {whom} was ended. To make it anew, give --additional.")
                return 0
        # As with a deposit, the same hours again may be an edited end date.
        alike += [each for each in former if each.credits == hours.credits]
        for each in () if self._additional else alike:
            listed = project.hours.get(Purpose(hours.recipient, each.dates, each.every))
            # A row of 0 hours moves a deposit. It only ends an allowance, and what was drawn stays.
            if each.dates.overlaps(hours.period) and not (listed and listed.credits):
                raise _Doubt(
                    f"{whom} has allowance {each.id} with other dates: {each.terms}. If these are further "
                    f"hours, give --additional. To move its end, use `bursar allowance change {each.id}`."
                )
        terms = self._account(project, hours), hours.credits, hours.period, hours.every, is_for_each
        wanted = allowances.planned(self._edit, *terms)
        if not self._additional and (ended := allowances.ended_twin(self._connection, wanted)):
            number, period = ended
            raise _Doubt(
                f"{whom} still has this period's hours from allowance {number}, which was ended. "
                f"Start the row after {period.days[1]}, or give --additional."
            )
        allowances.add(self._edit, wanted)
        return hours.credits

    def _adjusted(self, allowance: Allowance, hours: LoadedHours, whom: str) -> int:
        if not self._adjust:
            raise _Doubt(
                f"{whom} has allowance {allowance.id}, of {allowance.terms}, and this row says "
                f"{describe_credits(hours.credits)}. Give --adjust to change it."
            )
        if hours.credits:
            allowances.change(self._edit, allowance, credits=hours.credits)
        else:
            allowances.end(self._edit, allowance)
        return hours.credits - allowance.credits

    def _account(self, project: ListedProject, hours: LoadedHours) -> AccountRef:
        return AccountRef(project.name, self._user_ids.get(hours.recipient))


def _whom(project: ListedProject, hours: LoadedHours) -> str:
    whole = f"project {project.name}"
    return whole if hours.recipient == SHARED else f"{hours.recipient} of {whole}"


def _movement(account: AccountRef, credits: int, period: Period) -> Movement:
    if credits > 0:
        return Movement(EntryKind.DEPOSIT, None, account, credits, period)
    return Movement(EntryKind.WITHDRAWAL, account, None, -credits, period)
