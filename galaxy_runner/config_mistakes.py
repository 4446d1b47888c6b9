"""The first mistake in bursar.yml, in words that name its key and quote no value."""

import difflib
from typing import get_args

from pydantic import BaseModel, ValidationError

from galaxy_runner.yaml_file import shown_key

_WHOLE_NUMBER = "it should be a whole number, without quotes or a leading zero"
_NUMBER = "it should be a number, such as 1.5"
_PLAIN_MESSAGES = {
    "missing": "this key is required",
    "model_type": "expected keys with values",
    "dict_type": "expected keys with values",
    "tuple_type": "expected a list",
    "string_type": "it should be text: put it in quotes",
    "path_type": "it should be a path",
    "int_type": _WHOLE_NUMBER,
    "int_parsing": _WHOLE_NUMBER,
    "decimal_type": _NUMBER,
    "decimal_parsing": _NUMBER,
}


def first_mistake(error: ValidationError, model: type[BaseModel]) -> str:
    # A misspelt key also leaves the right one missing, and is the better clue.
    mistake = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    location = [part for part in mistake["loc"] if part != "[key]"]
    if mistake["type"] == "extra_forbidden":
        known, written = _keys_at(model, location[:-1]), str(location[-1])
        close = [key for key in known if key.startswith(written)] or difflib.get_close_matches(written, known)
        message = "unknown key; " + (f"did you mean {close[0]}?" if close else f"use {', '.join(known)}")
    elif mistake["input"] is None and mistake["type"].endswith("_type"):
        message = "it has no value: give one, or remove the key"
    else:
        message = _PLAIN_MESSAGES.get(mistake["type"]) or mistake["msg"].removeprefix("Value error, ")
        message = message.replace("Input should", "it should")
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{shown_key(part)}" for part in location)
    return f"{key.removeprefix('.')}: {message}" if key else message


def _keys_at(model: type[BaseModel], location: list[int | str]) -> list[str]:
    for part in location:
        if field := model.model_fields.get(str(part)):
            model = _section_in(field.annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _section_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and hasattr(annotation, "model_fields"):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
