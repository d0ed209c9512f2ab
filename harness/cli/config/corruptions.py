"""From the `corruption` key of a config to a transform."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from ...errors import UserError, did_you_mean, format_list
from ...log import warn
from ...transforms.catalogue import BUILT_IN
from ...transforms.corruption import DEFAULT_SEVERITY, Corruption, CorruptionSource
from ..launch.job import Job
from .compose import Config, resolved
from .corruption_overrides import is_corruption_key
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


def _names_corruption(section: Config) -> bool:
    return has_target(section) or section["name"] in BUILT_IN


def asks_for_corruption(job: Job) -> bool:
    """Release 0.1 had no such key, so one that is added, referred to or a config group is the user's own."""
    given = job.config.get("corruption")
    keys = given if isinstance(given, Mapping) else {"name": given}
    is_named = has_target(keys) or keys.get("name") is not None
    if not is_named and "name" in keys:  # As for the null of a sweep.
        return False
    typed = {argument.partition("=")[0] for argument in job.arguments}
    if any(map(is_corruption_key, job.choices)):
        return False
    if "corruption" in typed and isinstance(given, Mapping):
        return True
    is_known = is_named and _names_corruption(corruption_section(given, job))
    is_referred_to = any(map(is_corruption_key, job.interpolated))
    is_added = "+corruption" in typed and not has_target(keys)
    if not (is_referred_to or is_added) and (is_known or "corruption.severity" in typed):
        return True
    if is_known or not is_referred_to:
        warn(
            "no_effect",
            "No image is corrupted: `corruption` is treated as a custom key, because it was added with +, another key "
            "interpolates it, or its value is not a known "
            f"corruption.{'' if is_known else did_you_mean(str(keys.get('name')), BUILT_IN)}",
        )
    return False


def build_corruption(job: Job) -> Corruption | None:
    if not asks_for_corruption(job):
        return None
    section = corruption_section(job.config["corruption"], job)
    severity = section.get("severity", DEFAULT_SEVERITY)
    return Corruption(corruption_source(section), severity, job.config["seed"], section.get("name"))
