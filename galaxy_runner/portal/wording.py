"""Amounts, days and files as the page gets them. Its script rounds nothing, so it agrees with refusals."""

import io
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from typing import Any

from accounting.bank import CREDITS_PER_HOUR
from galaxy_runner.policy.wording import credit_hours
from galaxy_runner.text_output import write_csv

Facts = dict[str, Any]


def amount(credits: int) -> Facts:
    return {"credits": credits, "text": credit_hours(credits)}


def time_of(moment: float) -> str:
    return datetime.fromtimestamp(moment, timezone.utc).isoformat(timespec="seconds")


def csv_cells(credits: int | None) -> list[object]:
    return [None, None] if credits is None else [f"{credits / CREDITS_PER_HOUR:.4f}", credits]


def csv_file(name: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Facts:
    content = io.StringIO()
    write_csv(content, columns, rows)
    return {"file_name": name, "csv": content.getvalue()}
