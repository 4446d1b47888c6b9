"""Says for the log what an edit changed of prices and limits."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

# None of these can hold a secret.
_SECTIONS = {"rates", "bank", "defaults", "limits", "partitions", "dispatch"}


def changes_between(old: BaseModel, new: BaseModel) -> list[str]:
    before, after = (
        dict(_values("", each.model_dump(include=_SECTIONS, exclude_none=True))) for each in (old, new)
    )
    return [
        f"{name} from {before.get(name, 'none')} to {after.get(name, 'none')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def _values(prefix: str, section: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if key == "partitions" and isinstance(value, tuple):
            yield key, ",".join(each["name"] for each in value) or "none"
            for each in value:
                limits = {name: limit for name, limit in each.items() if name.startswith("max_")}
                yield from _values(f"{key}.{each['name']}.", limits)
        elif isinstance(value, dict):
            yield from _values(f"{prefix}{key}.", value)
        else:
            yield f"{prefix}{key}", value
