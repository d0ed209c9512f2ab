"""From the `corruption` key of a config to a transform."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from ...errors import UserError, format_list
from ...transforms.catalogue import BUILT_IN
from ...transforms.corruption import DEFAULT_SEVERITY, Corruption, CorruptionSource
from ..launch.job import Job
from .compose import Config, resolved
from .parts import has_target, part_of

_COMMON_KEYS = ("name", "severity")


def corruption_section(given: Any, job: Job) -> Config:
    """A corruption's keys, from its name, its dotted `_target_`, its file in a --config-dir, or the keys themselves."""
    section = dict(given) if isinstance(given, Mapping) else {"name": given}
    if has_target(section):
        return section
    if section.get("name") is None:
        raise UserError("Name the corruption, as in corruption=gaussian_noise or +corruption._target_=mine.fog.")
    name = section["name"] = str(section["name"])
    for folder in job.config_dirs:
        if (file := Path(folder) / "corruption" / f"{name}.yaml").is_file():
            return {**resolved(OmegaConf.load(file)), **section}
    return {**section, "_target_": name, "name": None} if "." in name else section


def corruption_source(section: Config) -> CorruptionSource:
    arguments = {key: value for key, value in section.items() if key not in _COMMON_KEYS}
    if has_target(section):
        return part_of(arguments, "corruption")
    if arguments and section["name"] in BUILT_IN:
        raise UserError(f"The corruption {section['name']} takes only a severity, not {format_list(arguments)}.")
    return section["name"]


def asks_for_corruption(job: Job) -> bool:
    """Release 0.1 had no such key, so one that others refer to is the user's own."""
    references = [key for key in job.interpolated if key.partition(".")[0] == "corruption"]
    is_typed = any(argument.startswith("corruption=") for argument in job.arguments)
    return job.config.get("corruption") is not None and (is_typed or not references)


def build_corruption(job: Job) -> Corruption | None:
    if not asks_for_corruption(job):
        return None
    section = corruption_section(job.config["corruption"], job)
    severity = section.get("severity", DEFAULT_SEVERITY)
    return Corruption(corruption_source(section), severity, job.config["seed"], section.get("name"))
