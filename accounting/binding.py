"""The tie between a Galaxy account and its user, and what the account's address brings with it.

Anyone can type any free address into Galaxy. Unless it is verified, it therefore brings only what was given
to it while this account had it. An older invitation waits for somebody to confirm it. What was given to an
address passes on to the user who turns out to own it; history stays.
"""

from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, Row, Select, func, select

from accounting.bank import Actor
from accounting.changes import Edit
from accounting.gold.erasure import untie
from accounting.ledger.accounts import move_rule
from accounting.ledger.caps import hand_over_caps
from accounting.ledger.entitlement import accounts_with_allowances, forfeit, unite
from accounting.names import personal_account_name
from accounting.tables import accounts, allocations, changes, grants, journal, users
from accounting.users import (
    UNTIED,
    GalaxyAccount,
    User,
    change_user,
    create_user,
    find_user,
    find_users,
    place_in,
    places_of,
    set_role,
)

GALAXY = Actor("galaxy")


def holder_of(connection: Connection, address: str | None) -> User | None:
    return find_user(connection, users.c.email == address) if address else None


def is_up_to_date(connection: Connection, user: User, account: GalaxyAccount) -> bool:
    """Whether `Binding.bind` would change nothing."""
    if user.galaxy_created_at != account.created_at:
        return False
    if user.erased:
        return True
    if user.address != account.address or (account.is_verified and not user.verified):
        return False
    if not user.claimed_email:
        return True
    invitation = holder_of(connection, user.claimed_email)
    return bool(invitation and invitation.galaxy_user_id is None and not _accepts(account, invitation))


def is_uncontested(connection: Connection, account: GalaxyAccount, holder: User | None) -> bool:
    """Whether a new account would just become the holder of its address, or a new user if there is none."""
    if holder and (holder.galaxy_user_id is not None or not _accepts(account, holder)):
        return False
    had_it = (users.c.former_email == account.address) | (users.c.claimed_email == account.address)
    return not (account.address and find_user(connection, had_it))


def _accepts(account: GalaxyAccount, invitation: User) -> bool:
    return account.proves(invitation.address_since)


@dataclass(frozen=True)
class Binding(Edit):
    """The steps that bring a user up to date with an account. The transaction must have `take_turn`."""

    account: GalaxyAccount

    def bind(self) -> User:
        account = self.account
        user = find_user(self.connection, users.c.galaxy_user_id == account.id)
        if user and not user.is_tied_to(account):
            change_user(self, user.id, "Galaxy account lost", verified=False, **UNTIED)
            user = None
        if user and user.erased:
            return change_user(self, user.id, None, galaxy_created_at=account.created_at)
        if user and user.address != account.address:
            user = self._give_up_address(user, "address changed")
        invitation = self._clear_address(user)
        is_accepted = invitation is not None and _accepts(account, invitation)
        is_verified = account.is_verified or any(
            each.verified for each in (user, invitation if is_accepted else None) if each
        )
        if invitation and is_accepted and not is_verified:
            # A command may have tied the invitation to a user of Gold, which then has to be proved anew.
            untie(self.connection, invitation.id, account.address)

        if user is None:
            user = self._admit(invitation, is_accepted)
        elif invitation and is_accepted:
            user = self._merge(invitation, user)
        is_waiting = invitation is not None and not is_accepted
        return change_user(
            self,
            user.id,
            "address awaits confirmation" if is_waiting and not user.claimed_email else None,
            email=None if is_waiting else account.address,
            claimed_email=account.address if is_waiting else None,
            former_email=None if user.former_email == account.address else user.former_email,
            galaxy_user_id=account.id,
            galaxy_created_at=account.created_at,
            address_since=account.address_since,
            verified=is_verified,
        )

    def _clear_address(self, user: User | None) -> User | None:
        """Galaxy lets one account have an address, so all others have lost it. Returns its invitation."""
        address = self.account.address
        if address is None:
            return None
        shows_it = (users.c.email == address) | (users.c.claimed_email == address)
        for other in find_users(self.connection, shows_it, users.c.galaxy_user_id.is_not(None)):
            if not user or other.id != user.id:
                self._give_up_address(other, "address passed on")
        holder = holder_of(self.connection, address)
        return holder if holder and holder.galaxy_user_id is None else None

    def _give_up_address(self, user: User, action: str) -> User:
        """Projects stay with the account, except those that were given to the address after it had left."""
        if user.address is None:
            return user
        left_at = self.account.address_since
        # Otherwise the two accounts have the address in different cases, or this news is the older.
        has_left = user.galaxy_created_at is None or user.address_since <= left_at
        left_at = max(left_at, user.address_since)
        cleared = dict.fromkeys(["email", "claimed_email", "named_at"])
        # One that was never confirmed was not theirs, and its owner must not inherit their ban.
        former = user.email or user.former_email
        changed = change_user(self, user.id, action, former_email=former, verified=False, **cleared)
        if has_left and user.named_at is not None and user.named_at >= left_at:
            gifts = gifts_since(self.connection, user.id, int(left_at))
            if gifts.first_at is not None:
                # History has whole seconds only.
                given_at = min(user.named_at, gifts.first_at + 1)
                invitation = create_user(self.connection, email=user.email, address_since=given_at)
                pass_on(self, gifts, invitation.id)
        return changed

    def _admit(self, invitation: User | None, is_accepted: bool) -> User:
        """A new account gets no second allowance by taking over an address, and escapes no ban."""
        if invitation and is_accepted:
            user = change_user(self, invitation.id, "bound", galaxy_user_id=self.account.id)
        else:
            user = create_user(self.connection)
        address = self.account.address
        had_it = (users.c.former_email == address) | (users.c.email == address)
        for before in find_users(self.connection, had_it, users.c.id != user.id) if address else []:
            forfeit(self.connection, before.id, user.id)
            if not before.active:
                user = change_user(
                    self, user.id, f"disabled, like user {before.id} of this address", active=False
                )
        return user

    def _merge(self, invitation: User, user: User) -> User:
        change_user(
            self, invitation.id, f"merged into user {user.id}", email=None, former_email=None, active=False
        )
        if not invitation.active:
            return user
        hand_over(self, invitation.id, user.id)
        project = user.default_project or invitation.default_project
        return change_user(self, user.id, f"default project set to {project}", default_project=project)


@dataclass(frozen=True)
class Gifts:
    """What a user was given in some period."""

    user_id: int
    projects: set[str]
    # Those of the projects in which they had been a member before, and became a manager.
    promotions: set[str]
    rules: list[Row[Any]]
    first_at: int | None


def hand_over(edit: Edit, giver_id: int, heir_id: int) -> None:
    """Memberships, roles, caps and accounts move, except a second allowance."""
    connection = edit.connection
    for project, place in places_of(connection, giver_id).items():
        # What groups gave goes by the heir's own groups.
        if set_role(edit, project, giver_id, None):
            set_role(edit, project, heir_id, place.by_hand, demotes=False)
    hand_over_caps(edit, giver_id, heir_id)

    kept = unite(connection, int(edit.now), giver_id, heir_id)
    for rule in connection.execute(_rules_of(giver_id)).all():
        if rule.name != kept:
            move_rule(connection, rule, heir_id)


def gifts_since(connection: Connection, user_id: int, since: int) -> Gifts:
    """Those that the user still has. An allowance is no gift."""
    joined = [project for project, place in places_of(connection, user_id).items() if place.by_hand]
    history = select(changes).filter_by(user_id=user_id).where(changes.c.project.in_(joined))
    projects, earlier, times = set[str](), set[str](), []
    for change in connection.execute(history.order_by(changes.c.id)):
        if change.action == "member removed":
            earlier.discard(change.project)
        elif change.action in ("member added", "manager added") and change.at < since:
            earlier.add(change.project)
        elif change.action in ("member added", "manager added"):
            projects.add(change.project)
            times.append(change.at)

    rules, with_allowances = [], accounts_with_allowances(connection, user_id)
    for rule in connection.execute(_rules_of(user_id).where(grants.c.allowed)).all():
        given_at = _given_at(connection, rule)
        if rule.name not in with_allowances and given_at is not None and given_at >= since:
            rules.append(rule)
            times.append(given_at)
    return Gifts(user_id, projects, earlier & projects, rules, min(times, default=None))


def pass_on(edit: Edit, gifts: Gifts, heir_id: int) -> None:
    """For gifts that were meant for an address which their holder had left by then."""
    edit = replace(edit, actor=Actor(edit.actor.name, "given to an address that had left this account"))
    for project in sorted(gifts.projects):
        role = place_in(edit.connection, project, gifts.user_id).by_hand
        set_role(edit, project, gifts.user_id, "member" if project in gifts.promotions else None)
        set_role(edit, project, heir_id, role, demotes=False)
    hand_over_caps(edit, gifts.user_id, heir_id, gifts.projects - gifts.promotions)
    for rule in gifts.rules:
        move_rule(edit.connection, rule, heir_id)


def _rules_of(user_id: int) -> Select[Any]:
    rules = select(grants, accounts.c.name).join(accounts).where(grants.c.user_id == user_id)
    return rules.order_by(grants.c.account_id)


def _given_at(connection: Connection, rule: Row[Any]) -> int | None:
    """When a personal account was first paid into, or another was first opened to the user."""
    if rule.name == personal_account_name(rule.project, rule.user_id):
        first = select(func.min(journal.c.at)).join(allocations, allocations.c.id == journal.c.allocation_id)
        first = first.where(allocations.c.account_id == rule.account_id, journal.c.amount != 0)
    else:
        is_opening = changes.c.action.startswith(f"allowed user {rule.user_id} in ")
        first = select(func.min(changes.c.at)).where(changes.c.account_id == rule.account_id, is_opening)
    at: int | None = connection.scalar(first)
    return at
