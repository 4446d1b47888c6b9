"""What the resource form says of its fields. Galaxy holds an invocation to its lists, not to its bounds."""

import re
from collections.abc import Collection, Mapping
from xml.etree import ElementTree

_MOST_NUMBERS_LISTED = 1000
_BOUND = re.compile(r"-?[0-9]*\.?[0-9]+(e[-+]?[0-9]+)?", re.IGNORECASE)


def listed_values(xml: str) -> list[str]:
    """All that a field can hold, if that is few enough for Galaxy to check before any job is made."""
    param = ElementTree.fromstring(xml)
    if param.get("type") == "boolean":
        return ["true", "false"]
    least, most = _bounds(param)
    if param.get("type") == "integer" and most:
        numbers = range(int(least or 0), int(most) + 1)
        return [str(number) for number in numbers] if len(numbers) <= _MOST_NUMBERS_LISTED else []
    return [each.get("value", "") for each in param.iter("option")]


def bounds_of(params: Mapping[str, str], names: Collection[str]) -> dict[str, list[str]]:
    """Of the named fields that have any. `params` is Galaxy's reading of the form: XML by name."""
    bounds = {name: _bounds(ElementTree.fromstring(xml)) for name, xml in params.items() if name in names}
    return {name: each for name, each in bounds.items() if any(each)}


def labels_of(params: Mapping[str, str], entered: Mapping[str, object]) -> dict[str, str]:
    """Of the fields that were filled in."""
    return {
        name: " ".join(ElementTree.fromstring(xml).get("label", "").split())
        for name, xml in params.items()
        if entered.get(name) not in (None, "")
    }


def _bounds(param: ElementTree.Element) -> list[str]:
    written = (param.get(name, "").strip() for name in ("min", "max"))
    return [bound if _BOUND.fullmatch(bound) else "" for bound in written]
