"""From a `dataset` config to a DataModule."""

import inspect
from dataclasses import fields
from typing import Any

from ...data.base import SegmentationData
from ...data.options import DataOptions
from ...data.splits import split_name
from ...errors import UserError
from ...log import warn
from .compose import Config
from .instantiate import build, target_of


def _split_common_keys(config: Config, key: str) -> tuple[Config, Config]:
    """The constructor's keys, and those of `DataOptions`. A class gets one of those too, if it can only be its own."""
    parameters = inspect.signature(target_of(config, key)).parameters
    common = {field.name: config[field.name] for field in fields(DataOptions) if field.name in config}
    arguments = {name: value for name, value in config.items() if name not in common}
    for name in [name for name in common if name in parameters]:
        required = parameters[name].default is inspect.Parameter.empty
        if required or not _is_valid_option(name, common[name]):
            arguments[name] = common.pop(name)
        elif common[name] not in (None, getattr(DataOptions, name)) and name != "synthetic":
            warn(
                "no_effect",
                f"{key}.{name} is a setting of every dataset, which segharness applies itself. It does not reach the "
                f"argument `{name}` of {config['_target_']}: rename that argument to set it.",
            )
    if "split" in arguments and _is_valid_option("split", arguments["split"]):
        common["split"] = arguments["split"]
    return arguments, common


def _is_valid_option(name: str, value: Any) -> bool:
    try:
        DataOptions(**{name: value})
        if name == "split" and value is not None:
            split_name(value)
    except UserError:
        return False
    return True


def build_data(config: Config, key: str = "dataset") -> SegmentationData:
    arguments, common = _split_common_keys(config, key)
    data = build(arguments, key)
    if not isinstance(data, SegmentationData):
        raise UserError(f"{key}._target_ must be a subclass of segharness.SegmentationData.")
    data.options = DataOptions(**common)
    return data
