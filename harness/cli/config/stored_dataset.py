"""The dataset of a finished run, built again from its config.yaml."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from ...data.base import SegmentationData
from ...data.downloads import downloads_refused
from ...errors import UserError
from ...files import read_text
from ...results.folder import RunFolder
from .compose import Config, shipped, shipped_config
from .datasets import build_data


def _targets(config: Any) -> Iterator[object]:
    """Every `_target_`, at any depth."""
    if isinstance(config, Mapping):
        if "_target_" in config:
            yield config["_target_"]
        config = list(config.values())
    if isinstance(config, list):
        for inner in config:
            yield from _targets(inner)


def _stored_config(folder: RunFolder) -> Config:
    try:
        config = yaml.safe_load(read_text(folder.config_file))["dataset"]
        # Synthetic pairs are only trained on.
        return {key: value for key, value in config.items() if key != "synthetic"}
    except (yaml.YAMLError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{folder.config_file} does not describe a dataset.") from error


def _with_change(config: Config, key: str, value: Any) -> Config:
    name, _, rest = key.partition(".")
    return {**config, name: _with_change(config.get(name) or {}, rest, value) if rest else value}


def stored_dataset(run_folder: Path, changes: Mapping[str, Any]) -> SegmentationData:
    """`changes` are the user's dotted keys below `dataset`. The folder can choose only among the shipped datasets."""
    config = _stored_config(RunFolder(run_folder))
    for key, value in changes.items():
        config = _with_change(config, key, value)
    named_by_user = [value for key, value in changes.items() if key.endswith("_target_")]
    built_in = [shipped_config("dataset", name).get("_target_") for name in shipped("dataset")]
    unchecked = list(config.values()) if config.get("_target_") in built_in else config
    if foreign := [target for target in _targets(unchecked) if target not in named_by_user]:
        raise UserError(
            f"Its class is {foreign[0]}, and for safety, code named in a run folder is never imported. If that code "
            f"is yours, add --dataset _target_={foreign[0]}."
        )
    with downloads_refused():
        return build_data(config)
