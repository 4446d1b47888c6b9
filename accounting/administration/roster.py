"""The import of a spreadsheet, in one transaction. It adds, and never removes a project or a member."""

import json
import re
from dataclasses import dataclass, field

from sqlalchemy import select

from accounting import operations
from accounting.administration.authority import Subject, invited_id
from accounting.administration.projects import add_project, join_project
from accounting.administration.spreadsheet import InvalidSheet, ListedHours, ListedProject, Sheet
from accounting.administration.treasury import Movement, post
from accounting.allocations import Period
from accounting.bank import Actor, BankError, InsufficientFunds
from accounting.changes import Edit
from accounting.ledger import AccountRef
from accounting.ledger.accounts import open_shared_account
from accounting.ledger.posting import EntryKind, lock_accounts
from accounting.tables import projects
from accounting.units import describe_credits

# Nobody can choose a key with a space. Its request holds the credits that imports have given so far.
_KEY_PREFIX = "sheet "


@dataclass(frozen=True)
class RosterOptions:
    dry_run: bool = False
    # Bring hours that were imported before to the sheet's figure.
    adjust: bool = False
    # Hours that look like an earlier import with its dates changed are meant as more.
    additional: bool = False


@dataclass(frozen=True)
class LoadedHours:
    period: Period
    credits: int
    # By this run: 0 if it was there already, and below 0 where it was adjusted down.
    deposited: int


@dataclass
class LoadedProject:
    name: str
    is_new: bool = False
    is_disabled: bool = False
    members: int = 0
    # Those who were not members before, or have been made managers.
    joined: list[str] = field(default_factory=list)
    hours: list[LoadedHours] = field(default_factory=list)


class Roster(Subject):
    def load(self, sheet: Sheet, actor: Actor, options: RosterOptions) -> list[LoadedProject]:
        """Raises InvalidSheet. A dry run takes every step of a real one, so it meets the same problems."""
        tools = "gmkproject, gchproject --addUsers and gdeposit"
        with self._authority.editing(actor, "import projects", tools, dry_run=options.dry_run) as edit:
            return _Loader(edit, options).load(sheet)


class _Loader:
    def __init__(self, edit: Edit, options: RosterOptions) -> None:
        self._edit = edit
        self._connection = edit.connection
        self._options = options
        self._problems: dict[int, str] = {}

    def load(self, sheet: Sheet) -> list[LoadedProject]:
        addresses = dict.fromkeys(address for each in sheet.projects for address in each.members)
        user_ids = {address: invited_id(self._edit, address) for address in addresses}
        is_active = dict(self._connection.execute(select(projects.c.name, projects.c.active)).tuples().all())
        self._check_spellings(sheet, set(is_active))
        loaded = [self._enrol(project, is_active.get(project.name), user_ids) for project in sheet.projects]
        self._stop_at_problems()
        imported = self._imported_before()
        account_ids = [open_shared_account(self._connection, project.name) for project in sheet.projects]
        lock_accounts(self._connection, account_ids)
        for project, result in zip(sheet.projects, loaded, strict=True):
            result.hours = self._fund(project, imported.get(project.name, {}))
        self._stop_at_problems()
        return loaded

    def _check_spellings(self, sheet: Sheet, known: set[str]) -> None:
        """A stray full stop would make a second project, with the hours a second time."""
        spellings = {_unpunctuated(name): name for name in known}
        for project in sheet.projects:
            other = spellings.setdefault(_unpunctuated(project.name), project.name)
            if other != project.name and project.name not in known:
                self._problems[project.row] = (
                    f"project {project.name} is nearly the same as {other}. Correct it, "
                    "or if they are two projects, first add it with `bursar project add`."
                )

    def _stop_at_problems(self) -> None:
        if self._problems:
            raise InvalidSheet(*(f"Row {row}: {why}" for row, why in sorted(self._problems.items())))

    def _enrol(
        self, project: ListedProject, is_active: bool | None, user_ids: dict[str, int]
    ) -> LoadedProject:
        name = project.name
        loaded = LoadedProject(name, is_active is None, is_active is False, len(project.members))
        if loaded.is_new:
            try:
                add_project(self._edit, name, project.description)
            except BankError as clash:
                self._problems[project.row] = f"project {name} cannot be added. {clash}"
                return loaded
        for address, is_manager in sorted(project.members.items()):
            if join_project(self._edit, name, user_ids[address], is_manager):
                loaded.joined.append(address)
        return loaded

    def _imported_before(self) -> dict[str, dict[Period, int]]:
        imported: dict[str, dict[Period, int]] = {}
        for key, request in operations.requests_under(self._connection, _KEY_PREFIX).items():
            _, name, starts_at, ends_at = key.split()
            imported.setdefault(name, {})[Period(int(starts_at), int(ends_at))] = json.loads(request)
        return imported

    def _fund(self, project: ListedProject, imported: dict[Period, int]) -> list[LoadedHours]:
        loaded = []
        for period, listed in sorted(project.hours.items()):
            more = listed.credits - imported.get(period, 0)
            if doubt := self._doubt(project, period, listed, imported):
                self._problems[listed.row] = doubt
            elif more:
                try:
                    post(self._edit, _movement(AccountRef(project.name), more, period))
                except InsufficientFunds as shortage:
                    self._problems[listed.row] = f"the hours cannot be lowered that far. {shortage}"
                self._remember(project.name, period, listed.credits)
            loaded.append(LoadedHours(period, listed.credits, more))
        return loaded

    def _doubt(
        self, project: ListedProject, period: Period, listed: ListedHours, imported: dict[Period, int]
    ) -> str:
        """An edited row could be a correction or a further grant, and only the operator knows."""
        if period in imported:
            if imported[period] == listed.credits or self._options.adjust:
                return ""
            return (
                f"project {project.name} got {describe_credits(imported[period])} for these dates from an "
                f"earlier import, and this row says {describe_credits(listed.credits)}. "
                "Give --adjust to book the difference, or use `bursar deposit` for further hours."
            )
        for earlier, credits in imported.items():
            overlaps = earlier.starts_at < period.ends_at and period.starts_at < earlier.ends_at
            is_alike = overlaps and 0 < credits == listed.credits
            if is_alike and earlier not in project.hours and not self._options.additional:
                return (
                    f"project {project.name} got the same hours {_in_words(earlier)} from an earlier import. "
                    "If they are further hours, give --additional. To move them, add a row with the old "
                    "dates and 0 hours, and give --adjust."
                )
        return ""

    def _remember(self, name: str, period: Period, credits: int) -> None:
        key = f"{_KEY_PREFIX}{name} {period.starts_at} {period.ends_at}"
        operations.free(self._connection, key)
        operations.note(self._connection, key, json.dumps(credits))


def _movement(account: AccountRef, credits: int, period: Period) -> Movement:
    if credits > 0:
        return Movement(EntryKind.DEPOSIT, None, account, credits, period)
    return Movement(EntryKind.WITHDRAWAL, account, None, -credits, period)


def _unpunctuated(name: str) -> str:
    return re.sub(r"[._-]+", " ", name).strip().lower()


def _in_words(period: Period) -> str:
    bounds = (f"{word} {day}" for word, day in zip(("from", "until"), period.days, strict=True) if day)
    return " ".join(bounds) or "without dates"
