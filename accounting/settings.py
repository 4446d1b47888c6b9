"""The `rates` and `bank` sections of bursar.yml."""

from collections.abc import Iterable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from accounting.bank import CREDITS_PER_HOUR, Resources, Run
from accounting.names import PROJECT_NAME_RULE, is_project_name

MB_PER_GB = 1024
MOST_DECIMALS = 20
_SMALLEST = Decimal(f"1e-{MOST_DECIMALS}")
_EXACT = Context(prec=2 * MOST_DECIMALS)


def _check_machine(machine: str) -> str:
    if not is_project_name(machine):
        raise ValueError(f"a machine's name is {PROJECT_NAME_RULE}")
    return machine


def _check_decimals(number: Decimal) -> Decimal:
    """Pydantic's own check rounds first and so passes 1e-999999999, whose exact fraction takes for ever."""
    if number == number.quantize(_SMALLEST, context=_EXACT):
        exponent = number.as_tuple().exponent
        return number if abs(int(exponent)) <= MOST_DECIMALS else number.normalize(_EXACT)
    raise ValueError(f"write at most {MOST_DECIMALS} decimal places")


MachineName = Annotated[str, AfterValidator(_check_machine)]
Rate = Annotated[Decimal, Field(ge=0, le=1_000_000, allow_inf_nan=False), AfterValidator(_check_decimals)]
Hours = Annotated[
    Decimal, Field(ge=0, le=1_000_000_000, allow_inf_nan=False), AfterValidator(_check_decimals)
]


class Section(BaseModel):
    """A part of bursar.yml."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Rates(Section):
    """Credits per second for each unit held, times the multipliers of the partition, QoS and destination."""

    cpu: Rate = Decimal(1)
    memory_gb: Rate = Decimal(0)
    gpu: Rate = Decimal(0)
    node: Rate = Decimal(0)
    partitions: dict[str, Rate] = Field(default_factory=dict)
    qos: dict[str, Rate] = Field(default_factory=dict)
    destinations: dict[str, Rate] = Field(default_factory=dict)

    def with_lower_case_qos(self) -> "Rates":
        """Slurm reports a QoS so. The names as written stay, for bookings by hand and from Gold."""
        lowered = {name.lower(): each for name, each in self.qos.items()}
        return self.model_copy(update={"qos": lowered | self.qos})

    def per_second(self, resources: Resources) -> Fraction:
        units = (
            (self.cpu, resources.cpus),
            (self.memory_gb, Fraction(resources.memory_mb, MB_PER_GB)),
            (self.gpu, Fraction(resources.gpus)),
            (self.node, resources.nodes),
        )
        base = sum((Fraction(rate) * count for rate, count in units if rate), Fraction(0))
        if resources.destination in self.destinations:
            base *= Fraction(self.destinations[resources.destination])
        return base * _dearest(self.partitions, resources.partition) * _dearest(self.qos, resources.qos)

    def price(self, runs: Iterable[Run]) -> int:
        """Exact until the end, then rounded once, ties to even."""
        return round(sum(self.per_second(run.resources) * run.seconds for run in runs))


def _dearest(multipliers: dict[str, Decimal], names: str | None) -> Fraction | int:
    if not multipliers or not names:
        return 1
    return Fraction(max(multipliers.get(name, Decimal(1)) for name in names.split(",")))


class BankSettings(Section):
    # What accounts call this cluster when they are open to some machines only.
    machine: MachineName = "cluster"
    # What the default project gives each user, once, in an account of their own.
    starter_hours: Hours | None = None

    @property
    def starter_credits(self) -> int:
        return round((self.starter_hours or 0) * CREDITS_PER_HOUR)
