"""The books as one logged-in person may see them. Looking creates nobody whose address is undisputed."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from accounting.allocations import Allocation
from accounting.bank import Balance, Denied, Payer
from galaxy_runner.attempts.shortage import share_of
from galaxy_runner.attempts.site import Site
from galaxy_runner.portal.context import Viewer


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

    def __init__(self, site: Site, viewer: Viewer) -> None:
        self.site = site
        self.viewer = viewer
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
    def default_project(self) -> str:
        given = self._user.default_project if self._user else None
        return self.viewer.chosen_project or given or self.config.defaults.project

    @cached_property
    def payers(self) -> dict[str, Payer]:
        """By project, in the order of their names."""
        found: dict[str, Payer] = {}
        for user_id in self._user_ids:
            for project in self.books.bank.membership(user_id):
                found.setdefault(project, Payer(user_id, project, self.config.bank.machine))
        return dict(sorted(found.items()))

    def balances(self) -> list[ProjectBalance]:
        found = []
        for project in self.payers:
            with suppress(NotYours):
                found.append(self.balance_in(project))
        return found

    def balance_in(self, project: str) -> ProjectBalance:
        if payer := self.payers.get(project):
            with suppress(Denied):
                return ProjectBalance(payer, self.books.bank.balance(payer))
        raise NotYours

    def share_of(self, own: ProjectBalance) -> Balance | None:
        return share_of(self.site.store, own.payer.user_id, own.balance, self.config.holds)

    def is_personal(self, balance: Balance, allocations: list[Allocation]) -> bool:
        """Whether nobody else draws on these hours. A starter allowance yet to come has no account."""
        funded = {allocation.account_id for allocation in allocations}
        if not funded and balance.available <= 0:
            funded = {account.id for account in balance.accounts}
        return not self.reports.shared(funded)

    def oversees(self, project: str) -> bool:
        """Whether the viewer may see the whole project, and what each member used."""
        if self.viewer.is_admin:
            return project in self.reports.project_names()
        return project in self.payers and project in self._managed

    @cached_property
    def _managed(self) -> set[str]:
        return {project for user_id in self._user_ids for project in self.reports.managed_by(user_id)}

    @cached_property
    def _user_ids(self) -> list[int]:
        bank, account = self.books.bank, self.viewer.account
        # A bank judges an address once it has an account, so a newcomer who may fail is given one.
        if not (self._user and self._user.galaxy_user_id is not None) and bank.doubts(account):
            self._user = self.books.people.identify(account)
        if self._user:
            return [self._user.id] if self._user.active else []
        return [bank.newcomer_id(account.email or "")] if bank.welcomes(account.email) else []
