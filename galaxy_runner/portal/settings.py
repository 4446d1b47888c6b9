"""The `warnings` section of bursar.yml."""

from typing import Annotated

from pydantic import Field

from galaxy_runner.policy.settings import Section


class WarningSettings(Section):
    percent_left: tuple[Annotated[int, Field(strict=True, ge=0, lt=100)], ...] = (20, 5)
    days_left: tuple[Annotated[int, Field(strict=True, gt=0, le=3650)], ...] = (30, 7)
    check_seconds: int = Field(default=900, strict=True, gt=0)
