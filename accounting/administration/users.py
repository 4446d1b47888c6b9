"""Changes to users: confirming, disabling, tying to Galaxy accounts, and erasing."""

import re
from collections.abc import Collection
from functools import partial

from sqlalchemy import Connection, select

from accounting.administration.authority import Subject, look_up_discreetly, managed_by
from accounting.bank import Actor, BankError, InvalidRequest, NotAuthorized, Payer
from accounting.binding import holder_of
from accounting.changes import Edit
from accounting.gold.erasure import redact_refusals, untie
from accounting.ledger.accounts import redact_descriptions
from accounting.ledger.caps import read_caps
from accounting.people import Invitation, read_invitations
from accounting.requests import erase_requests_of, redact_requests
from accounting.tables import grants, users
from accounting.users import (
    ANONYMOUS_USER_ID,
    UNTIED,
    Place,
    User,
    Who,
    change_user,
    find_claimant,
    find_user,
    find_users,
    forget_address,
    get_user,
    roles_of,
    set_place_by_groups,
    set_role,
    untie_everyone,
)


class Users(Subject):
    def confirm(self, whom: Collection[Who] | None, actor: Actor, project: str | None = None) -> list[User]:
        """Vouch for the account that has each invitation's address now, which is tied to it when next seen.

        None stands for all who await confirmation, in the `project` if one is given. A manager must give it,
        and passes over those whom only an administrator may confirm.
        The account that was seen with the address is not simply taken, since it may have given it up since.
        Returns those who were not confirmed before.
        """
        with self._authority.editing(actor, "confirm invitations", as_manager_of=project) as edit:
            if whom is None:
                found = _awaiting(edit.connection, project)
                whom = [
                    each.id for each in found if actor.is_administrator or _is_the_managers_alone(edit, each)
                ]
            invited = [user for who in whom if (user := _unconfirmed_invitation(edit, who))]
            return [
                change_user(edit, user.id, "confirmed", project, **_vouched_for(edit)) for user in invited
            ]

    def awaiting(self, project: str) -> list[User]:
        """The invitations that await confirmation."""
        with self._authority.reading() as connection:
            return _awaiting(connection, project)

    def set_default_project(self, who: Who, project: str | None, actor: Actor) -> User:
        what, bank = "set a user's default project", self._authority.bank
        actor.require_administrator(what)
        user_id = self._authority.people.get(who).id
        if project is not None:
            # Raises the refusal that each of their jobs would get. No transaction may wait for Gold.
            bank.balance(Payer(user_id, project, bank.machine))
        with self._authority.editing(actor, what) as edit:
            action = f"default project set to {project}" if project else "default project cleared"
            return change_user(edit, user_id, action, default_project=project)

    def set_active(self, who: Who, active: bool, actor: Actor) -> User:
        """A disabled user gets no new holds. Running jobs are still charged.

        An invitation stands for the account that shows its address too. Once enabled, an erased user's
        address is recorded again.
        """
        action, values = ("enabled", {"erased": False}) if active else ("disabled", {})
        with self._authority.editing(actor, "enable or disable users") as edit:
            user = get_user(edit.connection, who)
            for claimant in (
                find_users(edit.connection, users.c.claimed_email == user.email) if user.email else []
            ):
                change_user(edit, claimant.id, action, active=active)
            return change_user(edit, user.id, action, active=active, **values)

    def rebind(self, who: Who, galaxy_user_id: int | None, actor: Actor) -> User:
        """Tie the user to another Galaxy account; for None, to the one that has their address now."""
        with self._authority.editing(actor, "tie users to Galaxy accounts") as edit:
            user, untied = _person(edit, who), UNTIED | _vouched_for(edit)
            if galaxy_user_id is None:
                if user.email is None:
                    raise InvalidRequest(f"User {user.id} has no address to be found by: give a Galaxy id.")
                if user.galaxy_user_id is None and _is_confirmed(edit.connection, user):
                    return user
                return change_user(edit, user.id, "unbound", **untied)
            if user.galaxy_user_id == galaxy_user_id and user.claimed_email is None:
                return user
            holder = find_user(edit.connection, users.c.galaxy_user_id == galaxy_user_id)
            if holder and holder.id != user.id:
                change_user(edit, holder.id, "unbound", **untied)
            return change_user(edit, user.id, "rebound", **untied | {"galaxy_user_id": galaxy_user_id})

    def unbind_all(self, actor: Actor) -> int:
        """For a rebuilt Galaxy, whose ids mean other people: everyone is bound afresh by address."""
        with self._authority.editing(actor, "tie users to Galaxy accounts") as edit:
            count = untie_everyone(edit.connection, **_vouched_for(edit))
            if count:
                edit.record("all users unbound", before={"bound_users": count}, after={"bound_users": 0})
            return count

    def erase(self, who: Who, actor: Actor) -> User:
        """Forget who this was. The id stays in the journal, so the books still add up.

        So does the number of the Galaxy account, which would otherwise come back as a new user.
        Jobs may name the person too: `galaxy_runner.attempts.erasure` clears those, and then calls this.
        """
        with self._authority.editing(actor, "erase users") as edit:
            connection, user = edit.connection, _person(edit, who)
            for address in filter(None, {user.email, user.former_email, *untie(connection, user.id)}):
                _erase_from_texts(connection, address, user.id)
            for project in roles_of(connection, user.id):
                set_role(edit, project, user.id, None)
                set_place_by_groups(edit, project, user.id, Place())
            erase_requests_of(edit, user.id)
            if user.email:
                forget_address(connection, user.email)
            forgotten = dict.fromkeys(
                ["email", "former_email", "claimed_email", "named_at", "default_project", "chosen_project"]
            )
            return change_user(
                edit, user.id, "erased", active=False, erased=True, verified=False, **forgotten
            )


def _vouched_for(edit: Edit) -> dict[str, object]:
    """Whoever has the address at this moment is the right person. A manager cannot say so for the site."""
    return {"address_since": edit.now, "verified": edit.actor.is_administrator}


def _person(edit: Edit, who: Who) -> User:
    user = get_user(edit.connection, who)
    if user.id == ANONYMOUS_USER_ID:
        raise InvalidRequest("The anonymous user is not a person; it can only be disabled or enabled.")
    return user


def _awaiting(connection: Connection, project: str | None) -> list[User]:
    return [each.user for each in read_invitations(connection, project) if each.awaits_confirmation]


def _is_confirmed(connection: Connection, invited: User) -> bool:
    return Invitation(invited, [], find_claimant(connection, invited)).is_confirmed


def _unconfirmed_invitation(edit: Edit, who: Who) -> User | None:
    """None if it is confirmed, or the address is an account's already."""
    user = look_up_discreetly(edit, who)
    holder = holder_of(edit.connection, user.address) if user else None
    invited = holder if holder and holder.galaxy_user_id is None else None
    if not edit.actor.is_administrator and not (invited and _is_the_managers_alone(edit, invited)):
        raise NotAuthorized(
            "A manager may confirm only a pending invitation that gives nothing but plain membership "
            "and hours in their own projects. Ask a site administrator. Nobody was confirmed."
        )
    if holder is None:
        raise BankError(
            f"{get_user(edit.connection, who).label} has no pending invitation. Nobody was confirmed."
        )
    return invited if invited and not _is_confirmed(edit.connection, invited) else None


def _is_the_managers_alone(edit: Edit, invited: User) -> bool:
    """Confirming hands over all that the address was given, in whichever project."""
    roles = roles_of(edit.connection, invited.id)
    opened = edit.connection.scalars(select(grants.c.project).filter_by(user_id=invited.id, allowed=True))
    concerned = {*roles, *opened, *(cap.project for cap in read_caps(edit.connection, user_id=invited.id))}
    return set(roles.values()) == {"member"} and concerned <= managed_by(edit.connection, edit.actor)


def _erase_from_texts(connection: Connection, address: str, user_id: int) -> None:
    pattern = re.compile(rf"(?<![\w.+-]){re.escape(address)}(?!\.?[\w-])", re.IGNORECASE)
    for redact in (redact_descriptions, redact_refusals, redact_requests):
        redact(connection, partial(pattern.sub, f"user {user_id}"))
