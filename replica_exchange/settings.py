"""What a run's INI file can say. The keys are REMDManager's, and a few more."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cluster_state.remote import LOGIN
from cluster_state.settings import Section
from galaxy_runner.settings import Megabytes, ProjectName, Seconds, SlurmName

MOST_REPLICAS = 4096
_THIS_HOST = ("localhost", "127.0.0.1")


def _temperatures(text: str) -> list[str]:
    """They stay text, since remd-temp.out shows them as they were written."""
    words = [word.removesuffix(",") for word in text.split() if word != ","]
    for word in words:
        if not re.fullmatch(r"\d{1,6}(\.\d*)?", word, re.ASCII) or not float(word):
            raise ValueError(
                f"{word!r} is not a temperature: write kelvin above zero with spaces between, as in 300 310.5"
            )
    return words


def _login(host: str) -> str:
    if not LOGIN.fullmatch(host):
        raise ValueError("write HOST or USER@HOST; a port goes in ssh's own configuration")
    return host


def _literal_path(path: str) -> str:
    """Else a directory called `$HOME` would be made, and deleting it is an accident in waiting."""
    if re.search(r"\$|%\(|^~(?!/)", path):
        raise ValueError("variables are not expanded: write the path in full, or start it with ~/")
    return path


def _lower(text: str) -> str:
    return text.lower()


Count = Annotated[int, Field(gt=0, le=1_000_000)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Words = Annotated[tuple[str, ...], BeforeValidator(lambda text: shlex.split(text))]


class Launch(Section):
    """How the engine is started in some place."""

    executable: str | None = None
    # For NAMD: `mpi` starts a process on each core, `threads` one process for all.
    launch: Annotated[Literal["mpi", "threads"], BeforeValidator(_lower)] = "mpi"
    step_options: Words = ()


class SiteSettings(Launch):
    host: Annotated[str, AfterValidator(_login)] = _THIS_HOST[0]
    scheduler: Annotated[str, AfterValidator(_lower)] = "slurm"
    partition: SlurmName | None = Field(default=None, alias="queue")
    project: ProjectName | None = Field(default=None, alias="allocation")
    cores: Count = Field(alias="number_nodes")
    pilots: int = Field(default=1, gt=0, le=100, alias="number_glide_in")
    working_dir_root: Annotated[str, AfterValidator(_literal_path)] | None = None
    seconds: Seconds | None = Field(default=None, alias="walltime")
    memory_mb_per_cpu: Megabytes | None = Field(default=None, alias="memory_per_cpu")
    pilot_options: str = ""

    @property
    def is_remote(self) -> bool:
        return self.host not in _THIS_HOST

    @property
    def uses_slurm(self) -> bool:
        return self.is_remote or self.scheduler != "fork"

    @property
    def cores_per_pilot(self) -> int:
        return self.cores // self.pilots

    @model_validator(mode="after")
    def _check(self) -> "SiteSettings":
        if self.cores % self.pilots:
            raise ValueError(
                f"number_nodes, {self.cores} cores, cannot be shared equally among {self.pilots} pilots"
            )
        if self.is_remote and not self.working_dir_root:
            raise ValueError(f"working_dir_root is required: a directory on {self.host} that its nodes share")
        return self


class RunSettings(Section):
    replicas: int = Field(ge=2, le=MOST_REPLICAS, alias="total_number_replica")
    temperature_labels: Annotated[tuple[str, ...], BeforeValidator(_temperatures)] = Field(
        alias="temperature"
    )
    rounds: Count = Field(alias="exchange_count")
    cores_per_replica: Count = Field(default=1, alias="number_of_mpi_processes")
    adaptive_replica_size: bool = False
    adaptive_sampling: bool = False
    seed: int | None = Field(default=None, ge=0, lt=2**63)
    retries: int = Field(default=2, ge=0, le=100)
    # None is judged by the replicas that have finished.
    replica_timeout_seconds: Seconds | None = Field(default=None, alias="replica_timeout")
    idle_seconds: int = Field(default=120, ge=5, le=3600)
    user: str | None = None
    engine: Annotated[Literal["namd", "openmm"], BeforeValidator(_lower)] = "namd"

    arguments: Words = ()
    stage_in_file: Words = ()

    system: Path | None = None
    coordinates: Path | None = None
    steps: int = Field(default=1000, gt=0, lt=2**31)
    timestep_fs: Positive = 2
    friction_per_ps: Positive = 1
    platform: str | None = None

    @property
    def fixed_replica_cores(self) -> int | None:
        return None if self.adaptive_replica_size else self.cores_per_replica

    @model_validator(mode="after")
    def _check(self) -> "RunSettings":
        if (listed := len(self.temperature_labels)) != self.replicas:
            raise ValueError(f"total_number_replica is {self.replicas}, but temperature lists {listed}")
        return self
