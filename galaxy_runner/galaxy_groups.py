"""Galaxy's groups and roles, without Galaxy's code, and keeping the projects' members in step with them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from sqlalchemy import (
    Boolean,
    Connection,
    Select,
    Text,
    bindparam,
    column,
    literal_column,
    select,
    table,
    union,
)

from accounting.database import in_batches
from accounting.groups import GroupRule, RuleBook
from accounting.people import People, Vouching
from accounting.users import GalaxyGroup
from galaxy_runner.galaxy_accounts import read_accounts, role_table, user_role_table, user_table

_groups = table("galaxy_group", column("id"), column("name"), column("deleted", Boolean))
_in_group = table("user_group_association", column("user_id"), column("group_id"))
_group_has_role = table("group_role_association", column("group_id"), column("role_id"))
_IS_GROUP = _groups.c.deleted.is_not(True) & _groups.c.name.is_not(None)
# Only administrators make these. Private and sharing roles are named after addresses, which users choose.
_ROLE_TYPES = ("admin", "system", "user_tool_create", "user_tool_execute")
_IS_ROLE = (
    role_table.c.deleted.is_not(True) & role_table.c.type.in_(_ROLE_TYPES) & role_table.c.name.is_not(None)
)
_GROUP = literal_column("'group'", Text), _groups.c.name
_ROLE = literal_column("'role'", Text), role_table.c.name
_ALL = union(select(*_GROUP).where(_IS_GROUP), select(*_ROLE).where(_IS_ROLE))

_IN_GROUP = (_in_group.c.user_id == user_table.c.id, _in_group.c.group_id == _groups.c.id, _IS_GROUP)
_THROUGH_GROUP = (_group_has_role.c.group_id == _groups.c.id, _group_has_role.c.role_id == role_table.c.id)
_DIRECTLY = (user_role_table.c.user_id == user_table.c.id, user_role_table.c.role_id == role_table.c.id)
# Each gives a user's id, a kind and a name.
_WAYS: list[Select[Any]] = [
    way.where(user_table.c.deleted.is_not(True))
    for way in (
        select(user_table.c.id, *_GROUP).where(*_IN_GROUP),
        select(user_table.c.id, *_ROLE).where(*_DIRECTLY, _IS_ROLE),
        select(user_table.c.id, *_ROLE).where(*_IN_GROUP, *_THROUGH_GROUP, _IS_ROLE),
    )
]
_OF_USERS = union(*(way.where(user_table.c.id.in_(bindparam("values"))) for way in _WAYS))
_OF_NAMES = union(*(way.where(way.selected_columns.name.in_(bindparam("values"))) for way in _WAYS))
# Each value stands in a statement once for each way.
_BATCH_SIZE = 300
_ACCOUNTS_COMPARED = 20


def read_groups(connection: Connection, galaxy_user_id: int) -> set[GalaxyGroup]:
    return read_groups_of(connection, [galaxy_user_id])[galaxy_user_id]


def read_groups_of(connection: Connection, galaxy_user_ids: Collection[int]) -> dict[int, set[GalaxyGroup]]:
    return _read(connection, _OF_USERS, galaxy_user_ids)


def unmatched(connection: Connection, rules: Collection[GroupRule]) -> list[GroupRule]:
    """Those for which Galaxy has no group or role."""
    book = RuleBook(rules)
    matched = {rule for group in _all_groups(connection) for rule in book.matching(group)}
    return [rule for rule in rules if rule not in matched]


def follow_users(people: People, connection: Connection, user_ids: Collection[int]) -> None:
    """Bring these users of the books up to date, in a few statements however many they are."""
    galaxy_ids = people.galaxy_ids(user_ids)
    held = read_groups_of(connection, set(filter(None, galaxy_ids.values())))
    rules, known = people.rules_for(set().union(*held.values())), people.places_by_groups(user_ids)
    for user_id, galaxy_id in galaxy_ids.items():
        if galaxy_id and rules.places(held[galaxy_id]) != known[user_id]:
            people.follow_groups(user_id, held[galaxy_id])


def follow_everyone(
    people: People,
    connection: Connection,
    vouching: Vouching,
    should_stop: Callable[[], bool] = lambda: False,
) -> None:
    """Also those who have never run a job. Only what differs is written, a user at a time."""
    rules = RuleBook(people.group_rules())
    held = _read(
        connection, _OF_NAMES, {each.name for each in _all_groups(connection) if rules.matching(each)}
    )
    known = people.places_by_groups(None)
    galaxy_ids = people.galaxy_ids(known.keys())
    on_record = {galaxy_id: known[user_id] for user_id, galaxy_id in galaxy_ids.items() if galaxy_id}
    differing = sorted(
        each for each in {*held, *on_record} if rules.places(held[each]) != on_record.get(each, {})
    )
    for galaxy_id in differing:
        if should_stop():
            return
        # Read anew, since a job of theirs may have brought later news meanwhile.
        if account := read_accounts(connection, [galaxy_id], vouching).get(galaxy_id):
            people.identify(replace(account, read_groups=partial(read_groups, connection, galaxy_id)))
        connection.rollback()
    # Galaxy no longer has these, or they are no longer tied to it.
    doubtful = {None, *(each for each in differing if not held[each])}
    user_ids = [user_id for user_id, each in galaxy_ids.items() if each in doubtful]
    for user_id, tied_to in people.galaxy_ids(user_ids).items():
        people.follow_groups(user_id, read_groups(connection, tied_to) if tied_to else ())


def is_galaxy_of(people: People, connection: Connection) -> bool:
    """False if it has none of the accounts that the books met last. Its ids then mean other people."""
    latest = people.latest_tied(_ACCOUNTS_COMPARED)
    accounts = read_accounts(connection, [user.galaxy_user_id or 0 for user in latest], Vouching())
    return not latest or any(user.is_tied_to(account) for user in latest for account in accounts.values())


def _all_groups(connection: Connection) -> list[GalaxyGroup]:
    return [GalaxyGroup(*row) for row in connection.execute(_ALL)]


def _read(connection: Connection, query: Any, values: Iterable[object]) -> dict[int, set[GalaxyGroup]]:
    """By Galaxy's id of the user."""
    found: dict[int, set[GalaxyGroup]] = defaultdict(set)
    for batch in in_batches(values, _BATCH_SIZE):
        for galaxy_id, kind, name in connection.execute(query, {"values": batch}):
            found[galaxy_id].add(GalaxyGroup(kind, name))
    return found
