"""Validates what the user entered. The form can be bypassed, so no value is trusted."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Generic, TypeVar

from accounting.names import PROJECT_NAME_RULE, is_project_name
from galaxy_runner.policy.refusals import Refusal
from galaxy_runner.policy.settings import FormField, Meaning
from galaxy_runner.spec import values
from galaxy_runner.spec.values import shown

T = TypeVar("T")
# The `min` and `max` of fields, by name, as Galaxy's form writes them. Either may be blank.
Bounds = Mapping[str, Sequence[str]]
# The fields of a tool's form, by name, each with its values if it is a fixed list.
Offered = Mapping[str, Sequence[str]]

_MOST: dict[Meaning, int] = {
    "nodes": values.MAX_COUNT,
    "tasks_per_node": values.MAX_COUNT_PER_NODE,
    "cpus": values.MAX_COUNT,
    "gpus": values.MAX_COUNT_PER_NODE,
    "memory_per_node": values.MAX_MEMORY_MB,
    "memory_per_cpu": values.MAX_MEMORY_MB,
    "time": values.MAX_SECONDS,
}
_WITH_UNIT = ("memory_per_node", "memory_per_cpu", "time")
_FORM, _INVOCATION = "the form", "the workflow invocation"
_REPEATED = "the workflow run that it repeats"
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20}")


@dataclass(frozen=True)
class Given(Generic[T]):
    value: T
    source: str


class Answers:
    """The user's values by meaning. Only those that count are read, and so only those can be refused."""

    def __init__(
        self,
        fields: Mapping[str, FormField],
        form: Mapping[str, object],
        invocation: Mapping[str, object],
        invocation_bounds: Bounds,
        labels: Mapping[str, str],
        offered: Offered | None = None,
        repeated_run: Mapping[str, object] | None = None,
    ) -> None:
        self._offered = offered or {}
        self._labels = labels
        self._invocation_bounds = invocation_bounds
        self._sources: dict[str, list[tuple[str, FormField, object]]] = {
            source: [] for source in (_FORM, _INVOCATION, _REPEATED)
        }
        # Entered, but not among the tool's fields.
        self.passed_over: list[str] = []
        for name, field in fields.items():
            # Whatever the tool, no other project may pay than the one that was named.
            is_project = field.means == "project"
            for source, entered in (
                (_FORM, form),
                (_INVOCATION, invocation),
                (_REPEATED, repeated_run or {}),
            ):
                if _is_blank(entered.get(name), field) or (source == _REPEATED and not is_project):
                    continue
                if is_project or offered is None or name in offered:
                    self._sources[source].append((name, field, entered[name]))
                elif field.means != "ignore" and name not in self.passed_over:
                    self.passed_over.append(name)

    def gives(self, meaning: Meaning) -> bool:
        return self._source_of([meaning]) is not None

    def numbers(self, *meanings: Meaning) -> Given[dict[Meaning, int]] | None:
        """Counts, megabytes or seconds. Meanings that bear on each other come from one source together."""
        source = self._source_of(meanings)
        if source is None:
            return None
        found: dict[Meaning, dict[str, int]] = {}
        for name, field, entered in self._sources[source]:
            if field.means in meanings:
                found.setdefault(field.means, {})[name] = _number(self._label(name), field, entered, source)
                self._check_as_the_form_would(name, entered, source)
        return Given({meaning: self._agreed(named, source) for meaning, named in found.items()}, source)

    def number(self, meaning: Meaning) -> Given[int] | None:
        given = self.numbers(meaning)
        return Given(given.value[meaning], given.source) if given else None

    def name(self, meaning: Meaning) -> Given[str] | None:
        source = self._source_of([meaning])
        if source is None:
            return None
        named = {
            name: _name(self._label(name), field, entered, source)
            for name, field, entered in self._sources[source]
            if field.means == meaning
        }
        for name, field, entered in self._sources[source]:
            if field.means == meaning != "project":
                self._check_as_the_form_would(name, entered, source)
        return Given(self._agreed(named, source), source)

    def field_for(self, meaning: Meaning) -> FormField:
        """Of a meaning that was given."""
        fields = (field for entries in self._sources.values() for _, field, _ in entries)
        return next(field for field in fields if field.means == meaning)

    def _source_of(self, meanings: Collection[Meaning]) -> str | None:
        for source, entries in self._sources.items():
            if any(field.means in meanings for _, field, _ in entries):
                return source
        return None

    def _check_as_the_form_would(self, name: str, entered: object, source: str) -> None:
        if source == _FORM:
            return
        if (listed := self._offered.get(name)) and _as_text(entered) not in listed:
            raise _invalid(self._label(name), entered, source, f"one of {', '.join(listed)}")
        if name in self._invocation_bounds:
            _check_bounds(self._label(name), entered, *self._invocation_bounds[name])

    def _label(self, name: str) -> str:
        return self._labels.get(name) or name

    def _agreed(self, named: dict[str, T], source: str) -> T:
        first, *others = named.values()
        if any(other != first for other in others):
            labels = " and ".join(f"'{self._label(name)}'" for name in named)
            raise Refusal(
                "conflicting_values",
                "Fill in only one of these fields and run the job again. "
                f"The fields {labels} of {source} mean the same but differ.",
            )
        return first


def _as_text(entered: object) -> str | None:
    """None for what no field can hold."""
    if isinstance(entered, str):
        return entered.strip()
    if isinstance(entered, bool) or not isinstance(entered, int | float) or not abs(entered) < 10**20:
        return None
    # The shortest form, since 0.1 hours in binary is a little over 6 minutes.
    return format(Decimal(repr(entered)), "f")


def _is_blank(entered: object, field: FormField) -> bool:
    text = _as_text(entered)
    if text in field.choices:
        return False
    return entered is None or (text is not None and re.fullmatch(r"(0+(\.0*)?)?", text) is not None)


def _number(label: str, field: FormField, entered: object, source: str) -> int:
    has_unit = field.means in _WITH_UNIT
    scale, most = field.scale if has_unit else 1, _MOST[field.means]
    text = _as_text(entered)
    if text is not None and _NUMBER.fullmatch(text):
        number = Fraction(text.rstrip(".")) * scale
        if 0 < number <= most and (has_unit or number.denominator == 1):
            return math.ceil(number)
    kind = f"a number of {field.unit_name}" if has_unit else "a whole number"
    raise _invalid(label, entered, source, f"{kind} above 0 and up to {most // scale:,}")


def _check_bounds(label: str, number: object, least: str, most: str) -> None:
    value = Decimal(_as_text(number) or 0)
    if least and value < Decimal(least):
        raise _invalid(label, number, _INVOCATION, f"at least {least}")
    if most and value > Decimal(most):
        raise _invalid(label, number, _INVOCATION, f"at most {most}")


def _name(label: str, field: FormField, entered: object, source: str) -> str:
    text = _as_text(entered) or ""
    if field.means == "partition":
        if text not in field.choices:
            raise _invalid(label, entered, source, f"one of {', '.join(field.choices)}")
        return field.choices[text]
    if not is_project_name(text):
        raise _invalid(label, entered, source, f"a project's name: {PROJECT_NAME_RULE}")
    return text


def _invalid(label: str, entered: object, source: str, allowed: str) -> Refusal:
    return Refusal(
        "invalid_value",
        "Correct this field, or leave it blank for the default, and run the job again. "
        f"The field '{label}' of {source} is {shown(entered)}, but it must be {allowed}.",
    )
