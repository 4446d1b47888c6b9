"""The `dispatch` section of bursar.yml."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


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
