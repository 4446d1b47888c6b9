"""The books as one logged-in person may see them. Looking creates nobody whose address is undisputed."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from sqlalchemy import select

from accounting.allocations import Allocation
from accounting.bank import Balance, Denied, Payer
from accounting.reports import funded_accounts
from galaxy_runner.attempts.shortage import share_of
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.galaxy_tables import GalaxyJob
from galaxy_runner.portal.context import Viewer

# Whoever may spend in more projects than these without being a member is shown only those that concern them.
MOST_OPEN_PROJECTS = 50
_RECENT_JOBS = 200
# Galaxy's own, by their ids.
ReadJobs = Callable[[Collection[int]], Mapping[int, GalaxyJob]]


class NotYours(Exception):
    """A project that the viewer may not see. The text is the same whether or not it exists."""

    def __init__(self, to_manage: bool = False) -> None:
        super().__init__(f"This is not one of your projects{' to manage' * to_manage}.")


@dataclass(frozen=True)
class ProjectBalance:
    """What the viewer can spend in a project."""

    payer: Payer
    balance: Balance


class UserView:
    """One person's projects and balances, for the length of one request."""

    def __init__(self, site: Site, viewer: Viewer, read_jobs: ReadJobs = lambda _: {}) -> None:
        self.site = site
        self.viewer = viewer
        self.read_jobs = read_jobs
        with site.frozen_config():
            self.config, books = site.config, site.books
        self.books = replace(books, bank=books.bank.onlooker())
        self.reports = self.books.bank.reports
        self._user = self.books.people.recognise(viewer.account)

    @property
    def user_id(self) -> int | None:
        """None for somebody whom the books do not know yet."""
        return self._user.id if self._user else None

    @property
    def awaits_confirmation(self) -> bool:
        return self._user is not None and self.books.people.get(self._user.id).claimed_email is not None

    @property
    def is_disabled(self) -> bool:
        return self._user is not None and not self._user.active

    @property
    def default_project(self) -> str:
        given = self._user.default_project if self._user else None
        return self.viewer.chosen_project or given or self.config.defaults.project

    @cached_property
    def payers(self) -> dict[str, Payer]:
        """By project, in the order of their names."""
        if self._spender_id is None:
            return {}
        if self._own_among_many is None:
            names = set(self.books.bank.membership(self._spender_id))
        else:
            newest = select(attempts.c.project).filter_by(user_id=self._spender_id)
            recent = self.books.database.rows(
                newest.order_by(attempts.c.created_at.desc()).limit(_RECENT_JOBS)
            )
            defaults = {self.default_project, self.config.defaults.project}
            names = self._own_among_many | defaults | {name for (name,) in recent if name}
        return {name: Payer(self._spender_id, name, self.config.bank.machine) for name in sorted(names)}

    @property
    def has_more_projects(self) -> bool:
        """Whether `payers` leaves out some that are open to the viewer. It may then have closed ones."""
        return self._own_among_many is not None

    def find_projects(self, search: str, most: int) -> list[str]:
        if self.has_more_projects:
            return list(self.reports.find_projects(search, most, self._spender_id))
        return [name for name in self.payers if search.lower() in name.lower()][:most]

    def disabled_projects(self) -> set[str]:
        return set() if self._spender_id is None else self.reports.disabled_projects(self._spender_id)

    def balances(self, also: str = "") -> list[ProjectBalance]:
        found = []
        for project in sorted({*self.payers, also}):
            with suppress(NotYours):
                found.append(self.balance_in(project))
        return found

    def balance_in(self, project: str) -> ProjectBalance:
        if self._spender_id is not None and (project in self.payers or self.has_more_projects):
            payer = Payer(self._spender_id, project, self.config.bank.machine)
            with suppress(Denied):
                return ProjectBalance(payer, self.books.bank.balance(payer))
        raise NotYours

    def share_of(self, own: ProjectBalance) -> Balance | None:
        return share_of(self.site.store, own.payer.user_id, own.balance, self.config.holds)

    def is_personal(self, balance: Balance, allocations: list[Allocation]) -> bool:
        """Whether nobody else draws on these hours."""
        return not self.reports.shared(funded_accounts(balance, allocations))

    def oversees(self, project: str) -> bool:
        """Whether the viewer may see the whole project, and what each member used."""
        return self.reports.has_project(project) if self.viewer.is_admin else project in self.managed

    @cached_property
    def managed(self) -> set[str]:
        """Enabled or not."""
        return set() if self._spender_id is None else self.reports.managed_by(self._spender_id)

    @cached_property
    def _own_among_many(self) -> set[str] | None:
        user_id = self._spender_id
        return None if user_id is None else self.reports.own_projects_if_many(user_id, MOST_OPEN_PROJECTS)

    @cached_property
    def _spender_id(self) -> int | None:
        """By which to ask the bank. None for somebody who can be given nothing."""
        bank, account = self.books.bank, self.viewer.account
        # A bank judges an address once it has an account, so a newcomer who may fail is given one.
        if not (self._user and self._user.galaxy_user_id is not None) and bank.doubts(account):
            self._user = self.books.people.identify(account)
        if self._user:
            return self._user.id if self._user.active else None
        return bank.newcomer_id(account.email or "") if bank.welcomes(account.email) else None
