"""The rules by which projects take members from Galaxy's groups and roles, and the places that they give.

The places are kept with those given by hand, so that a hold reads one table. They are brought up to date
whenever the user is met.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, Connection, select

from accounting.bank import Actor
from accounting.changes import Edit
from accounting.database import in_batches, insert_if_absent
from accounting.ledger.accounts import close_accounts_shared_with, close_own_accounts, reopen_personal_account
from accounting.tables import group_rules, members
from accounting.users import GalaxyGroup, Place, place_in, read_place, set_place_by_groups

_BY_GROUPS = select(members).where(members.c.galaxy_groups.is_not(None))
# A dropped rule counts until the last of its members has left.
HAS_RULES = select(group_rules.c.project).exists() | _BY_GROUPS.with_only_columns(members.c.project).exists()


@dataclass(frozen=True, order=True)
class GroupRule:
    project: str
    # "group" or "role".
    kind: str
    # A name, in which `*` stands for any characters.
    pattern: str
    manager: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.pattern}"

    def matches(self, group: GalaxyGroup) -> bool:
        """With no regular expression, since compiling one for each of thousands of rules is slow."""
        if "*" not in self.pattern:
            return group == (self.kind, self.pattern)
        first, *middle, last = self.pattern.split("*")
        is_match, rest = group.name.startswith(first), group.name[len(first) :]
        for part in filter(None, middle):
            _, found, rest = rest.partition(part)
            is_match &= bool(found)
        return is_match and rest.endswith(last) and group.kind == self.kind


class RuleBook:
    """Some rules, ready to be asked about many people."""

    def __init__(self, rules: Iterable[GroupRule]) -> None:
        self._by_start: dict[str, list[GroupRule]] = defaultdict(list)
        self._matching: dict[GalaxyGroup, list[GroupRule]] = {}
        for rule in rules:
            self._by_start[rule.pattern.partition("*")[0]].append(rule)

    def matching(self, group: GalaxyGroup) -> list[GroupRule]:
        if group not in self._matching:
            starts = (group.name[:length] for length in range(len(group.name) + 1))
            self._matching[group] = [
                rule for start in starts for rule in self._by_start.get(start, ()) if rule.matches(group)
            ]
        return self._matching[group]

    def places(self, groups: Iterable[GalaxyGroup]) -> dict[str, Place]:
        """By project: what being in these groups gives. The first of a place's groups gives its role."""
        found: dict[str, Place] = {}
        pairs = [(rule, group) for group in groups for rule in self.matching(group)]
        for rule, group in sorted(pairs, key=lambda pair: (not pair[0].manager, pair[1])):
            before = found.get(rule.project, Place(by_groups="manager" if rule.manager else "member"))
            found[rule.project] = replace(before, groups=tuple(dict.fromkeys([*before.groups, group])))
        return found


def read_rules(connection: Connection, project: str | None = None) -> list[GroupRule]:
    query = select(group_rules) if project is None else select(group_rules).filter_by(project=project)
    return sorted(GroupRule(*row) for row in connection.execute(query))


def rules_for(connection: Connection, groups: Collection[GalaxyGroup]) -> RuleBook:
    """Those that may match. A large site has a rule for each of thousands of projects."""
    may_match: list[ColumnElement[bool]] = [
        group_rules.c.pattern.in_(batch) for batch in in_batches({each.name for each in groups})
    ]
    if may_match:
        may_match[0] |= group_rules.c.pattern.contains("*")
    rows = (row for each in may_match for row in connection.execute(select(group_rules).where(each)))
    return RuleBook({GroupRule(*row) for row in rows})


def write_rule(edit: Edit, rule: GroupRule, is_wanted: bool) -> bool:
    """Whether it changed. The project may then have `outdated_members`."""
    connection, key = edit.connection, {"project": rule.project, "kind": rule.kind, "pattern": rule.pattern}
    was_manager = connection.scalar(select(group_rules.c.manager).filter_by(**key))
    manager = rule.manager if is_wanted else None
    if was_manager == manager:
        return False
    connection.execute(group_rules.delete().filter_by(**key))
    if is_wanted:
        insert_if_absent(connection, group_rules, **vars(rule))
    roles = {None: None, False: "member", True: "manager"}
    action = f"takes {roles[manager]}s from {rule}" if is_wanted else f"takes nobody from {rule}"
    edit.record(action, {"role": roles[was_manager]}, {"role": roles[manager]}, project=rule.project)
    return True


def outdated_members(
    connection: Connection, project: str, user_ids: Collection[int] | None = None
) -> dict[int, Place]:
    """By user: the place that their groups on record give now, where they have another."""
    rules, query = RuleBook(read_rules(connection, project)), _BY_GROUPS.filter_by(project=project)
    if user_ids is not None:
        query = query.where(members.c.user_id.in_(user_ids))
    found = {}
    for row in connection.execute(query.order_by(members.c.user_id)):
        before = replace(read_place(row), by_hand=None)
        if (after := rules.places(before.groups).get(project, Place())) != before:
            found[row.user_id] = after
    return found


def judge_anew(edit: Edit, project: str, user_ids: Collection[int]) -> None:
    """By their groups on record. The transaction must have `take_turn`."""
    for user_id, place in outdated_members(edit.connection, project, user_ids).items():
        _move(edit, project, user_id, place)


def places_by_groups(connection: Connection, user_ids: Collection[int] | None) -> dict[int, dict[str, Place]]:
    """By user and project, as on record, less what was given by hand. None stands for everyone."""
    queries = (
        [_BY_GROUPS]
        if user_ids is None
        else [_BY_GROUPS.where(members.c.user_id.in_(each)) for each in in_batches(user_ids)]
    )
    found: dict[int, dict[str, Place]] = defaultdict(dict)
    for query in queries:
        for row in connection.execute(query):
            found[row.user_id][row.project] = replace(read_place(row), by_hand=None)
    return found


def differences(connection: Connection, user_id: int, groups: Collection[GalaxyGroup]) -> Mapping[str, Place]:
    """By project: the places that these groups give, where the record says otherwise."""
    wanted = rules_for(connection, groups).places(groups)
    known = places_by_groups(connection, [user_id])[user_id]
    return {
        project: wanted.get(project, Place())
        for project in sorted(wanted.keys() | known.keys())
        if wanted.get(project) != known.get(project)
    }


def follow(edit: Edit, user_id: int, groups: Collection[GalaxyGroup]) -> None:
    """Give the user the places of these groups, and no others. The transaction must have `take_turn`."""
    for project, place in differences(edit.connection, user_id, groups).items():
        reason = f"in {place.groups[0]}" if place.groups else "in none of its groups"
        _move(replace(edit, actor=Actor(edit.actor.name, reason)), project, user_id, place)


def _move(edit: Edit, project: str, user_id: int, place: Place) -> None:
    """Coming and going open and close the same accounts as they do by hand."""
    connection, before = edit.connection, place_in(edit.connection, project, user_id)
    is_leaving = not (before.by_hand or place.by_groups)
    if is_leaving:
        close_own_accounts(connection, project, user_id)
    elif before.role is None:
        reopen_personal_account(connection, project, user_id)
    set_place_by_groups(edit, project, user_id, place)
    if is_leaving:
        close_accounts_shared_with(connection, project, user_id)
