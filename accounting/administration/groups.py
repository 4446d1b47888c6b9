"""Changes to the rules by which projects take members and managers from Galaxy's groups and roles."""

import time
from collections.abc import Sequence
from functools import partial

from accounting.administration.authority import Subject
from accounting.bank import Actor, InvalidRequest
from accounting.database import in_batches
from accounting.groups import GroupRule, judge_anew, outdated_members, read_rules, write_rule
from accounting.ledger.accounts import check_project

# That of Galaxy's own columns.
_LONGEST_NAME = 255
_MEMBERS_AT_ONCE = 200
# A writer that waits for SQLite tries again this often, and must find the books free.
_PAUSE_SECONDS = 0.1


class Groups(Subject):
    def add(self, rules: Sequence[GroupRule], actor: Actor) -> list[GroupRule]:
        """Each replaces the project's rule for the same name. Returns those that changed anything."""
        return self._write(rules, actor, is_wanted=True)

    def remove(self, rules: Sequence[GroupRule], actor: Actor) -> list[GroupRule]:
        """Those who were members by these alone leave at once. Returns the rules that were there."""
        return self._write(rules, actor, is_wanted=False)

    def rules(self, project: str | None = None) -> list[GroupRule]:
        with self._authority.reading("glsproject") as connection:
            if project is not None:
                check_project(connection, project)
            return read_rules(connection, project)

    def _write(self, rules: Sequence[GroupRule], actor: Actor, is_wanted: bool) -> list[GroupRule]:
        """If this is cut short, each member is put right when next met, or by a repeat."""
        what = "change which groups a project takes"
        editing = partial(self._authority.editing, actor, what, "gchproject --addUsers or --delUsers")
        with editing() as edit:
            for rule in rules:
                check_project(edit.connection, rule.project)
                _check_pattern(rule)
            changed = [rule for rule in rules if write_rule(edit, rule, is_wanted)]
        for project in sorted({rule.project for rule in rules}):
            with self._authority.reading() as connection:
                outdated = outdated_members(connection, project)
            for user_ids in in_batches(outdated, _MEMBERS_AT_ONCE):
                with editing() as edit:
                    judge_anew(edit, project, user_ids)
                time.sleep(_PAUSE_SECONDS)
        return changed


def _check_pattern(rule: GroupRule) -> None:
    name = rule.pattern
    if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise InvalidRequest(
            f"{name!r} cannot name a {rule.kind}: use up to {_LONGEST_NAME} characters on one line."
        )
    if "@" in name:
        # The record of changes cannot be erased.
        raise InvalidRequest(
            f"{name!r} looks like an address. Add a person with `bursar project member add`, "
            "or write `*` for the `@` in a name."
        )
