"""Changes to the rules by which projects take members and managers from Galaxy's groups and roles."""

from collections.abc import Sequence

from accounting.administration.authority import Subject
from accounting.bank import Actor, InvalidRequest
from accounting.groups import GroupRule, read_rules, write_rule
from accounting.ledger.accounts import check_project

# That of Galaxy's own columns.
_LONGEST_NAME = 255
_MOST_STARS = 4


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
        what = "change which groups a project takes"
        with self._authority.editing(actor, what, "gchproject --addUsers or --delUsers") as edit:
            for rule in rules:
                check_project(edit.connection, rule.project)
                _check_pattern(rule)
            return [rule for rule in rules if write_rule(edit, rule, is_wanted)]


def _check_pattern(rule: GroupRule) -> None:
    name = rule.pattern
    if (
        not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME)
        or name.count("*") > _MOST_STARS
    ):
        raise InvalidRequest(
            f"{name!r} cannot name a {rule.kind}: use up to {_LONGEST_NAME} characters on one line, "
            f"with at most {_MOST_STARS} of `*`."
        )
    if "@" in name:
        # The record of changes cannot be erased.
        raise InvalidRequest(
            f"{name!r} looks like an address. Add a person with `bursar project member add`, "
            "or write `*` for the `@` in a name."
        )
