"""Changes to caps. A manager makes them too, but cannot get round one that an administrator has fixed."""

from contextlib import suppress

from sqlalchemy import Connection

from accounting.administration.authority import Subject, invited_id
from accounting.bank import Actor, Cap, NotAMember, NotAuthorized, NotFound
from accounting.changes import Edit
from accounting.daily_use import projects_used
from accounting.ledger.accounts import check_project
from accounting.ledger.caps import find_cap, read_caps, write_cap
from accounting.ledger.posting import check_credits
from accounting.periods import Every
from accounting.units import describe_credits
from accounting.users import Who, look_up, role_in

# Gold has no caps, but an account of the member's own does much the same.
_GOLD_TOOL = "gmkaccount -p PROJECT -u USER"
# Each period lies within one of the next kind.
_SHORTEST_FIRST = [Every.MONTH, Every.QUARTER, Every.YEAR, None]


class Caps(Subject):
    """None in place of a user stands for each member, and for everyone else who may spend in the project."""

    def set(
        self,
        project: str,
        who: Who | None,
        credits: int,
        every: Every | None,
        actor: Actor,
        *,
        delegated: bool = False,
    ) -> bool:
        """Whether it changed. An administrator's cap is fixed, unless it is `delegated` to the managers."""
        with self._authority.editing(actor, "set caps", _GOLD_TOOL, as_manager_of=project) as edit:
            check_project(edit.connection, project)
            user_id = None
            if who is not None:
                user_id = invited_id(edit, who) if actor.is_administrator else _spender_id(edit, project, who)
            return set_cap(edit, project, user_id, credits, every, delegated)

    def remove(self, project: str, who: Who | None, actor: Actor) -> bool:
        """Whether there was one. A member who loses their own comes under the one for each member."""
        with self._authority.editing(actor, "remove caps", _GOLD_TOOL, as_manager_of=project) as edit:
            check_project(edit.connection, project)
            if who is None:
                return set_cap(edit, project, None, None)
            if not actor.is_administrator:
                return set_cap(edit, project, _spender_id(edit, project, who), None)
            user = look_up(edit.connection, who)
            return user is not None and set_cap(edit, project, user.id, None)

    def of(self, project: str) -> list[Cap]:
        """Any for each member comes first."""
        with self._authority.reading(_GOLD_TOOL) as connection:
            check_project(connection, project)
            return read_caps(connection, project=project)


def set_cap(
    edit: Edit,
    project: str,
    user_id: int | None,
    credits: int | None,
    every: Every | None = None,
    delegated: bool = False,
) -> bool:
    """Without credits it is removed. Whether that changed anything."""
    cap = None
    if credits is not None:
        check_credits(credits, least=0)
        cap = Cap(project, user_id, credits, every, is_fixed=edit.actor.is_administrator and not delegated)
    if not edit.actor.is_administrator:
        before = find_cap(edit.connection, project, user_id)
        if before and before.is_fixed:
            if cap == before._replace(is_fixed=False):
                return False
            raise NotAuthorized("A site administrator has fixed this cap. Ask one of them to change it.")
        if cap and cap != before and user_id is not None:
            _check_within_fixed_cap(edit.connection, cap)
    return write_cap(edit, project, user_id, cap)


def _spender_id(edit: Edit, project: str, who: Who) -> int:
    """Whom a manager may name: a member, or a user of an open project. It tells nothing of anybody else."""
    connection, user = edit.connection, None
    with suppress(NotFound):
        user = look_up(connection, who)
    if user and (
        role_in(connection, project, user.id)
        or find_cap(connection, project, user.id)
        or projects_used(connection, user.id, [project], first_day=0)
    ):
        return user.id
    raise NotAMember(f"That is not a member of {project}. Check the address, or add them first.")


def _check_within_fixed_cap(connection: Connection, own: Cap) -> None:
    each = find_cap(connection, own.project, None)
    if each and each.is_fixed:
        renews_sooner = _SHORTEST_FIRST.index(own.every) < _SHORTEST_FIRST.index(each.every)
        if own.credits > each.credits or (own.credits and renews_sooner):
            raise NotAuthorized(
                f"A site administrator has fixed each member's cap at {describe_credits(each.credits)} "
                f"{each.how_often}. You may give a member no more hours than that, for no shorter a period. "
                "Ask an administrator for anything else."
            )
