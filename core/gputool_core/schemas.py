"""Checks a decoded TOML or JSON document against its declared schema."""

import re
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

import msgspec

from gputool_core.errors import InputError

Schema = TypeVar("Schema")
Count = Annotated[int, msgspec.Meta(ge=0)]


def convert(document: object, schema: type[Schema], source: str) -> Schema:
    """Return the document as `schema`. Raises InputError, with the key at fault and the way out."""
    try:
        return msgspec.convert(document, schema)
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object!r:.40} is not valid text", source) from error
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
        value: Any = document
        declared: Any = msgspec.inspect.type_info(schema)
        place, key = [source], ""
        for step in re.findall(r"\w+", path):
            if step.isdigit():
                value, declared = value[int(step)], getattr(declared, "item_type", None)
                place, key = [*place, f"{key or 'item'} {int(step) + 1}"], ""
            else:
                key, value, declared = step, value[step], _fields(declared).get(step)
        raise InputError(_explain(cause, key, value, declared), ", ".join(place)) from error


def _fields(declared: object) -> dict[str, object]:
    return {field.encode_name: field.type for field in getattr(declared, "fields", ())}


def _explain(cause: str, key: str, value: object, declared: object) -> str:
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        nearest = get_close_matches(unknown[1], _fields(declared), n=1)
        way_out = (
            f"did you mean {nearest[0]}?" if nearest else f"use {', '.join(_fields(declared))}"
        )
        return f"unknown key {unknown[1]!r}; {way_out}"
    cause = cause.replace("Object missing required field", "it needs the key")
    cause = cause[0].lower() + cause[1:]
    return f"`{key}` is {value!r:.40}: {cause}" if key else cause
