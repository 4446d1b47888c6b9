"""A job's request: its destination's specification, and the values that its user entered, checked.

The form can be bypassed, so no value is trusted.
"""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from dataclasses import field as dataclass_field
from decimal import Decimal
from fractions import Fraction
from typing import Generic, Literal, TypeVar

from accounting.names import PROJECT_NAME_RULE, is_project_name
from galaxy_runner.config import Config
from galaxy_runner.policy.refusals import Refusal
from galaxy_runner.settings import FormField, Meaning
from galaxy_runner.spec import values
from galaxy_runner.spec.values import shown

T = TypeVar("T")
# The `min` and `max` of fields, by name, as Galaxy's form writes them. Either may be blank.
Bounds = Mapping[str, Sequence[str]]
# The fields of a tool's form, by name, each with its values if it is a fixed list.
Offered = Mapping[str, Sequence[str]]

# The tools by which Galaxy moves and prepares data. They run none of a user's own code.
HOUSEKEEPING_TOOL_IDS = (
    *("upload1", "__DATA_FETCH__", "__SET_METADATA__", "export_remote"),
    *("__IMPORT_HISTORY__", "__EXPORT_HISTORY__", "__EXPORT_HISTORY_TO_URI__"),
)
# Downloads from other sites, and the steps that pass a value on within a workflow.
HOUSEKEEPING_TOOL_TYPES = ("data_source", "data_source_async", "expression")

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
class Size:
    """What the destination of a wrapped runner gives a job, in all."""

    cpus: int = 1
    nodes: int = 1
    # 0 where the destination does not say.
    memory_mb: int = 0
    gpus: int = 0
    seconds: int = 0
    # Whether that time limit is for us to enforce, as the runner knows nothing of it.
    is_limit_ours: bool = False
    # Whether nothing told the CPUs.
    is_assumed: bool = False
    # Where each figure came from, in words.
    sources: Sequence[str] = ()
    # Why the destination cannot be used.
    problem: str = ""


@dataclass(frozen=True)
class Learned:
    """What a tool's past jobs said of a job when it came. Each figure is None where the site's stands."""

    memory_mb: int | None = None
    seconds: int | None = None
    reasons: Sequence[str] = ()


@dataclass(frozen=True)
class Request:
    """All that a job asks for: its destination's specification, and what its user entered."""

    native_spec: str
    form: Mapping[str, object] = dataclass_field(default_factory=dict)
    invocation: Mapping[str, object] = dataclass_field(default_factory=dict)
    user_default_project: str | None = None
    anonymous: bool = False
    resubmission: bool = False
    resources_final: bool = False
    # Galaxy holds a tool's form to its bounds, but not an invocation.
    invocation_bounds: Bounds = dataclass_field(default_factory=dict)
    # What the form calls the fields that were filled in, by name.
    labels: Mapping[str, str] = dataclass_field(default_factory=dict)
    # None if the tool is not known. Then every field counts.
    offered: Offered | None = None
    # The values of an invocation of which this job is a rerun. Only its project counts.
    repeated_run: Mapping[str, object] = dataclass_field(default_factory=dict)
    history_project: str | None = None
    # An upload, or another job that Galaxy runs to move or prepare data.
    housekeeping: bool = False
    # A free job needs no project, and no node size to be priced by.
    free_because: Literal["", "destination", "housekeeping"] = ""
    # The id of its tool, whose past runs say what it is likely to cost.
    tool: str = ""
    # Whether it holds its whole time limit although its user chose none. None leaves that to the site.
    whole_hold: bool | None = None
    destination: str = ""
    # Only for a job of a wrapped runner, which has no specification: the kind of runner, and the job's size.
    runner: str = ""
    size: Size | None = None
    # Only for one that goes to HTCondor: how its schedd is reached.
    schedd: Mapping[str, object] | None = None
    # Why it must have the site's memory and time, or the site's memory, whatever its tool's past says.
    keeps_size: str = ""
    keeps_memory: str = ""
    # Set once, so that its size stays the same while it waits.
    learned: Learned | None = None
    # Only if it runs again after a failure at a learned size: the project of that run, which is to pay.
    rerun_project: str | None = None
    # Whether it is submitted under its user's own Unix account, of which Slurm has told us nothing.
    as_real_user: bool = False
    # The partitions in which Slurm has rejected it.
    rejected_in: Sequence[str] = dataclass_field(default_factory=list)

    def __post_init__(self) -> None:
        if isinstance(said := self.learned, Mapping):
            object.__setattr__(self, "learned", Learned(**{**said, "reasons": tuple(said["reasons"])}))
        if isinstance(stored := self.size, Mapping):
            object.__setattr__(self, "size", Size(**{**stored, "sources": tuple(stored["sources"])}))

    def under(self, config: Config) -> "Request":
        """With the site's word on whether housekeeping is free, which then stays with the job."""
        if self.free_because == "destination" or not self.housekeeping:
            return self
        return replace(self, free_because="" if config.dispatch.charge_housekeeping else "housekeeping")


@dataclass(frozen=True)
class Given(Generic[T]):
    """A value, and in words where it came from."""

    value: T
    source: str


class Answers:
    """The user's values by meaning. Only those that count are read, and so only those can be refused."""

    def __init__(self, request: Request, fields: Mapping[str, FormField]) -> None:
        self._request = request
        self._sources: dict[str, list[tuple[str, FormField, object]]] = {
            source: [] for source in (_FORM, _INVOCATION, _REPEATED)
        }
        # Entered, but not among the tool's fields.
        self.passed_over: list[str] = []
        for name, field in fields.items():
            # Whatever the tool, no other project may pay than the one that was named.
            is_project = field.means == "project"
            for source, entered in (
                (_FORM, request.form),
                (_INVOCATION, request.invocation),
                (_REPEATED, request.repeated_run),
            ):
                if _is_blank(entered.get(name), field) or (source == _REPEATED and not is_project):
                    continue
                if is_project or request.offered is None or name in request.offered:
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
        if (listed := (self._request.offered or {}).get(name)) and _as_text(entered) not in listed:
            raise _invalid(self._label(name), entered, source, f"one of {', '.join(listed)}")
        if name in self._request.invocation_bounds:
            _check_bounds(self._label(name), entered, *self._request.invocation_bounds[name])

    def _label(self, name: str) -> str:
        return self._request.labels.get(name) or name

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
