"""The sections of bursar.yml that the runner reads: all but the bank's and the cluster's."""

import math
import re
from fnmatch import fnmatchcase
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from accounting.names import PROJECT_NAME_RULE, is_project_name
from cluster_state.settings import Section
from galaxy_runner.spec import NodeSize, values

SECONDS_PER_UNIT = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400}
MB_PER_UNIT = {"MB": 1, "GB": 1024, "TB": 1024**2}

_DURATION_PART = rf"({values.DECIMAL}) *(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *"


def read_duration_seconds(value: object) -> int:
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+:\d+:\d+|\d+-\d+(:\d+){0,2}", text):
        return values.read_seconds(text)
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError("write a time with its unit, such as 24h, 90m, 7d or 24:00:00")
    per_letter = {unit[0]: seconds for unit, seconds in SECONDS_PER_UNIT.items()}
    total = sum(Fraction(count) * per_letter[unit[0]] for count, unit in re.findall(_DURATION_PART, text))
    if not 0 < total <= values.MAX_SECONDS:
        raise ValueError(f"write a time above zero and up to {values.MAX_SECONDS // 86_400} days")
    return values.whole_minutes(math.ceil(total))


def read_size_mb(value: object) -> int:
    match = re.fullmatch(rf"({values.DECIMAL}) *([MGT])(?:I?B)?", str(value).strip().upper())
    if not match or not Fraction(match[1]):
        raise ValueError("write a size above zero with its unit, such as 61G or 500M")
    return values.read_memory_mb(match[1] + match[2])


def _text(value: object) -> object:
    """Names such as 1234 need no quotes."""
    return str(value) if type(value) is int else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


def _project_name(name: str) -> str:
    if not is_project_name(name):
        raise ValueError(f"a project's name is {PROJECT_NAME_RULE}")
    return name


Seconds = Annotated[int, BeforeValidator(read_duration_seconds)]
Megabytes = Annotated[int, BeforeValidator(read_size_mb)]
Count = Annotated[int, Field(strict=True, gt=0)]
GpuCount = Annotated[int, Field(strict=True, ge=0)]
ProjectName = Annotated[str, BeforeValidator(_text), AfterValidator(_project_name)]
SlurmName = Annotated[str, BeforeValidator(_text), AfterValidator(values.read_name)]


class Defaults(Section):
    """What a job gets where neither its user nor its destination says."""

    seconds: Seconds = Field(alias="time")
    project: ProjectName = "gx_default"
    anonymous_project: ProjectName | None = None
    memory_mb_per_cpu: Megabytes | None = Field(default=None, alias="memory_per_cpu")


class Limits(Section):
    """The most that one job may have, on the portal or in a partition."""

    max_memory_mb_per_node: Megabytes | None = Field(default=None, alias="max_memory_per_node")
    max_memory_mb_per_job: Megabytes | None = Field(default=None, alias="max_memory_per_job")
    max_cpus_per_node: Count | None = None
    max_cpus_per_job: Count | None = None
    max_gpus_per_node: GpuCount | None = None
    max_gpus_per_job: GpuCount | None = None
    max_nodes: Count | None = None
    max_seconds: Seconds | None = Field(default=None, alias="max_time")


class Partition(Limits):
    """A partition that jobs are routed to, with its limits and caps."""

    name: SlurmName
    only_when_named: bool = False
    # Partitions of one group are equivalent.
    group: SlurmName | None = None
    overflow_to: Annotated[tuple[SlurmName, ...], BeforeValidator(_listed)] = ()
    max_jobs: Count | None = None
    max_jobs_per_user: Count | None = None
    # The size of its nodes, which prices a job that takes them whole until the cluster has told it.
    node_cpus: Count | None = None
    node_memory_mb: Megabytes | None = Field(default=None, alias="node_memory")
    node_gpus: GpuCount | None = None

    @property
    def has_cap(self) -> bool:
        return bool(self.max_jobs or self.max_jobs_per_user)

    @property
    def node(self) -> NodeSize:
        return NodeSize(self.node_cpus, self.node_memory_mb, self.node_gpus)


Meaning = Literal[
    "nodes", "tasks_per_node", "cpus", "gpus", "memory_per_node", "memory_per_cpu", "time", "project",
    "partition", "ignore",
]  # fmt: skip

_UNITS = {"time": SECONDS_PER_UNIT, "memory_per_node": MB_PER_UNIT, "memory_per_cpu": MB_PER_UNIT}


class FormField(Section):
    """What one field of Galaxy's resource form means."""

    means: Meaning
    unit: str | None = None
    # From the form's value to the partition. Users could otherwise name any partition of the cluster.
    choices: dict[str, SlurmName] = Field(default_factory=dict)
    # How to ask for GPUs where the destination has none. slurm-drmaa needs a prefix, as in gres:gpu.
    gres: str = Field(default="gpu", pattern=r"^(gres[:/])?gpu(:[A-Za-z][A-Za-z0-9_.+-]*)?$")

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: object) -> object:
        return {"means": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> "FormField":
        units = _UNITS.get(self.means, {})
        if self.unit is not None and self.unit not in units:
            raise ValueError(
                f"`unit` is one of {', '.join(units)}" if units else f"{self.means} has no `unit`"
            )
        if (self.means == "partition") != bool(self.choices):
            raise ValueError("`choices` goes with `means: partition`, and each needs the other")
        if "gres" in self.model_fields_set and self.means != "gpus":
            raise ValueError("`gres` goes with `means: gpus`")
        return self

    @property
    def unit_name(self) -> str:
        return self.unit or ("hours" if self.means == "time" else "GB")

    @property
    def scale(self) -> int:
        """Seconds or megabytes in one of the field's units."""
        return _UNITS[self.means][self.unit_name]


BUILT_IN_FIELDS = {
    "nodes": FormField(means="nodes"),
    "ntasks-per-node": FormField(means="tasks_per_node"),
    "processors": FormField(means="cpus"),
    "cores": FormField(means="cpus"),
    "ntasks": FormField(means="cpus"),
    "mem-per-cpu": FormField(means="memory_per_cpu"),
    "memory": FormField(means="memory_per_node"),
    "mem": FormField(means="memory_per_node"),
    "time": FormField(means="time"),
    "project": FormField(means="project"),
}


class DispatchSettings(Section):
    observe: bool = False
    charge_housekeeping: bool = False
    poll_seconds: float = Field(default=5, gt=0, le=120)
    snapshot_seconds: float = Field(default=30, gt=0, le=3600)
    max_jobs_in_slurm: int | None = Field(default=None, gt=0)
    submit_deadline_seconds: int = Field(default=120, ge=2)
    accounting_lag_seconds: int = Field(default=300, ge=0)
    deferred_hold_seconds: float = Field(default=60, gt=0)
    # Has no effect. A file that names it must still load.
    min_cut_minutes: int | None = None
    when_short_of_funds: Literal["fail", "pause"] = "fail"
    address_in_job_name: bool = False
    spool_directory: Path = Path("bursar-spool")

    @property
    def most_jobs_sent(self) -> int | None:
        """The same cap, for the life cycle, which knows no scheduler."""
        return self.max_jobs_in_slurm


class HoldSettings(Section):
    """What a job holds where its user chose no time, and what happens when hours run out."""

    whole: bool = False
    first_seconds: int = Field(default=900, strict=True, gt=0, le=values.MAX_SECONDS)
    grace_percent: float = Field(default=10, ge=0, le=1000)
    open_share_percent: float = Field(default=50, gt=0, le=100)


def _tool_patterns(value: object) -> object:
    if isinstance(value, bool) or value == "all":
        return ["*"] if value else []
    return _listed(value)


ToolPatterns = Annotated[tuple[Annotated[str, BeforeValidator(_text)], ...], BeforeValidator(_tool_patterns)]


class SizingSettings(Section):
    """The tools whose jobs get the memory and time that their past jobs needed."""

    apply: ToolPatterns = ()
    exceptions: ToolPatterns = Field(default=(), alias="except")

    def applies_to(self, tool_id: str) -> bool:
        return bool(tool_id) and _is_among(tool_id, self.apply) and not _is_among(tool_id, self.exceptions)


def _is_among(tool_id: str, patterns: tuple[str, ...]) -> bool:
    """A Tool Shed tool also goes by its id without the version, and by its short one."""
    unversioned = tool_id.rpartition("/")[0] if "/repos/" in tool_id else tool_id
    names = tool_id, unversioned, unversioned.rpartition("/")[2]
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


class WarningSettings(Section):
    percent_left: tuple[Annotated[int, Field(strict=True, ge=0, lt=100)], ...] = (20, 5)
    days_left: tuple[Annotated[int, Field(strict=True, gt=0, le=3650)], ...] = (30, 7)
    check_seconds: int = Field(default=900, strict=True, gt=0)
