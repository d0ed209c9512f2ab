"""Reading a config value as the constructor that takes it means it."""

import inspect
import re
from typing import Any

import yaml

from ...errors import SWITCH_WORDS, as_switch

_TEXT_TYPES = {"str", "Path", "PathLike", "Any", "object"}
_LIST_TYPES = {"list", "List", "tuple", "Tuple", "Sequence"}


def _type_names(parameter: inspect.Parameter) -> set[str]:
    """From the annotation, which may be unevaluated text, or else from the default."""
    if parameter.annotation is not parameter.empty:
        return set(re.findall(r"\w+", inspect.formatannotation(parameter.annotation)))
    return {type(parameter.default).__name__}


def as_parameter_takes(key: str, value: Any, parameter: inspect.Parameter, strict: bool) -> Any:
    """Keys such as `name` and `weights` arrive as text, which suits paths but not a class that takes a number there.

    With `strict`, a switch refuses anything but true and false.
    """
    types = _type_names(parameter)
    if value is None or types & _TEXT_TYPES:
        return value
    if types - {"None", "Optional"} == {"bool"}:
        return as_switch(key, value) if strict or str(value).lower() in SWITCH_WORDS else value
    if isinstance(value, str) and types & _LIST_TYPES and re.fullmatch(r"\[[-+\w\s.,\[\]]*\]", value):
        return yaml.safe_load(value)
    if isinstance(value, str) and re.fullmatch(r"\{.*:.*\}", value):
        return yaml.safe_load(value.replace(":", ": "))
    if types & {"int", "float"}:
        return [as_number(element) for element in value] if isinstance(value, list) else as_number(value)
    return value


def as_number(value: Any) -> Any:
    """Text that spells a number becomes one. Anything else stays."""
    if isinstance(value, str) and re.fullmatch(r"[+-]?\d+", value):
        return int(value)
    if isinstance(value, str) and re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", value):
        return float(value)
    return value
