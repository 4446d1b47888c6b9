"""The `dispatch` and `warnings` sections of bursar.yml."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from galaxy_runner.policy.settings import Section


class DispatchSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    observe: bool = False
    charge_housekeeping: bool = False
    poll_seconds: float = Field(default=5, gt=0, le=120)
    snapshot_seconds: float = Field(default=30, gt=0, le=3600)
    max_jobs_in_slurm: int | None = Field(default=None, gt=0)
    submit_deadline_seconds: int = Field(default=120, ge=2)
    accounting_lag_seconds: int = Field(default=300, ge=0)
    deferred_hold_seconds: float = Field(default=60, gt=0)
    min_cut_minutes: int = Field(default=60, gt=0)
    when_short_of_funds: Literal["fail", "pause"] = "fail"
    address_in_job_name: bool = False
    spool_directory: Path = Path("bursar-spool")

    @property
    def most_jobs_sent(self) -> int | None:
        """The same cap, for the life cycle, which knows no scheduler."""
        return self.max_jobs_in_slurm


class WarningSettings(Section):
    percent_left: tuple[Annotated[int, Field(strict=True, ge=0, lt=100)], ...] = (20, 5)
    days_left: tuple[Annotated[int, Field(strict=True, gt=0, le=3650)], ...] = (30, 7)
    check_seconds: int = Field(default=900, strict=True, gt=0)
