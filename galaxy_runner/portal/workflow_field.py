"""A field of the resource form, as a workflow's run form needs it.

It starts blank, since that form has no switch and a preset would resize every step of every run. It must
send text, since Galaxy on PostgreSQL fails an invocation with any other value. Galaxy's client sends a
boolean for a switch, and a number when it moves a value within `min` and `max`. So the field only tells its
bounds, and the runner enforces them.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any
from xml.etree import ElementTree

Field = dict[str, Any]

_MOST_NUMBERS_LISTED = 1000
_BOUND = re.compile(r"-?[0-9]*\.?[0-9]+(e[-+]?[0-9]+)?", re.IGNORECASE)


def workflow_field(xml: str) -> Field:
    param = ElementTree.fromstring(xml)
    field: Field = {name: param.get(name, "") for name in ("name", "type", "label", "help")}
    field |= {"optional": True, "value": None}
    if field["type"] == "boolean":
        return as_select(field, {"true": "Yes", "false": "No"})
    if field["type"] == "select":
        options = {each.get("value", ""): each.get("label") or each.text for each in param.iter("option")}
        return as_select(field, {value: label or value for value, label in options.items()})
    least, most = _bounds(param)
    if field["type"] == "integer" and most:
        # A list is the one kind of field that Galaxy's server checks, before any job is made.
        numbers = range(int(least or 0), int(most) + 1)
        if len(numbers) <= _MOST_NUMBERS_LISTED:
            return as_select(field, {str(number): str(number) for number in numbers})
    told = [f"At least {least}." if least and float(least) > 0 else "", f"At most {most}." if most else ""]
    return field | {"help": " ".join(filter(None, [field["help"], *told]))}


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


def as_select(field: Field, labels: Mapping[str, str]) -> Field:
    data = [{"label": label, "value": value} for value, label in labels.items()]
    return field | {"type": "select", "data": data}
