"""From a `_target_` among the training keys to a `Part`."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from ...errors import UserError
from ...parts import Part, parameter_names, with_tensors
from .compose import Config
from .instantiate import target_of

# Hydra users write these out of habit. Here each part is called in the one way that suits it.
_HYDRA_KEYS = ("_target_", "_partial_", "_convert_")


def has_target(section: Any) -> bool:
    return isinstance(section, Mapping) and section.get("_target_") is not None


def part_of(section: Config, key: str, built_in: Collection[str] = ()) -> Part:
    """The target gets every key beside it, but a `built_in` one only if it is given and the target names it."""
    # Without this, importing albumentations asks PyPI for its newest version, in every process.
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
    target = target_of(section, key)
    if not callable(target):
        raise UserError(f"{key}._target_={section['_target_']} is neither a class nor a function. Name one.")
    names = parameter_names(target)
    arguments = {
        name: value
        for name, value in section.items()
        if name not in _HYDRA_KEYS and (name not in built_in or (name in names and value is not None))
    }
    return Part(key, section["_target_"], target, arguments, partial(_build_nested, key))


def callback_parts(config: Config) -> dict[str, Part]:
    """`callbacks.NAME=null` switches one off."""
    callbacks = config.get("callbacks") or {}
    if not isinstance(callbacks, Mapping) or "_target_" in callbacks:
        raise UserError("Each callback needs a name, as in +callbacks.stop._target_=mine.Stop.")
    return {name: part_of(section, f"callbacks.{name}") for name, section in callbacks.items() if has_target(section)}


def _with_nested_tensors(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_with_nested_tensors(key, inner) for inner in value]
    if not isinstance(value, Mapping):
        return value
    arguments = {name: _with_nested_tensors(f"{key}.{name}", inner) for name, inner in value.items()}
    if has_target(value):
        with suppress(UserError, TypeError):  # Building it will name the fault.
            return with_tensors(target_of(arguments, key), arguments)
    return arguments


def _build_nested(key: str, value: Any) -> Any:
    if has_target(value):
        try:
            return instantiate(_with_nested_tensors(key, value), _convert_="all")
        except InstantiationException as error:
            cause = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
            raise UserError(f"Cannot build {value['_target_']} in {key}: {cause}. Check its name and keys.") from error
    if isinstance(value, Mapping):
        return {name: _build_nested(f"{key}.{name}", inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [_build_nested(key, inner) for inner in value]
    return value
