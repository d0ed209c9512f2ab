"""Which settings a user changed, so that one that does nothing can be warned of."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from ...errors import did_you_mean
from ..launch.job import Job
from .compose import shipped_config

# The primary configs that each command composes.
_CONFIGS = {
    "evaluate": ("synthetic", "common"),
    "robustness": ("synthetic", "common", "robustness"),
    "audit": ("synthetic", "common", "audit"),
    "train": ("synthetic", "common", "train"),
    "predict": ("synthetic", "common", "predict"),
    "distribution": ("synthetic", "common", "distribution"),
}
# Groups whose keys come from the chosen config, and are checked by the class that takes them.
_OPEN_GROUPS = ("dataset", "model", "judge", "metrics", "trainer", "inference", "limits")
_OPEN_IN_TRAINING = (
    *("recipe", "logger", "callbacks", "eval"),
    *("optimizer", "schedule", "loss", "augment", "sampling", "lora"),
)
_STUDY_KEYS = ("study.arm", "study.features", "study.features_weights")
# What a null stands for, and a saved config.yaml holds in its place.
_FILLED_IN = {"inference.mode": "whole", "inference.blend": "uniform", "inference.flip": False, "inference.scales": [1]}


def flattened(config: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


@cache
def shipped_defaults(command: str) -> dict[str, Any]:
    """Each dotted key of a command, before any group is chosen."""
    defaults = {key: value for name in _CONFIGS[command] for key, value in flattened(shipped_config(".", name))}
    return {key: value for key, value in defaults.items() if key.partition(".")[0] not in ("defaults", "hydra")}


def changed_settings(job: Job) -> list[str]:
    """The dotted keys whose value is not the default."""
    defaults = shipped_defaults(job.command)
    return [
        key
        for key, value in flattened(job.config)
        if value not in (None, defaults.get(key), _FILLED_IN.get(key))
        and key not in ("model._target_", "judge._target_")
        and not job.is_referred_to(key)
    ]


def unknown_settings(job: Job) -> dict[str, str]:
    """The keys that nothing in the command reads, each with the reason."""
    known = [*shipped_defaults(job.command), *(_STUDY_KEYS if job.trains else ())]
    groups = {name.partition(".")[0] for name in known} & set(_OPEN_GROUPS)
    if job.trains:
        groups |= set(_OPEN_IN_TRAINING)
    if job.command == "evaluate":
        groups.add("corruption")
    unknown = {}
    for key, _ in flattened(job.config):
        is_for_training = key in shipped_defaults("train") or key.partition(".")[0] in _OPEN_IN_TRAINING
        if not job.trains and is_for_training and key not in known:
            unknown[key] = "it applies only to training"
        elif key not in known and key.partition(".")[0] not in groups:
            unknown[key] = f"segharness {job.command} has no such setting.{did_you_mean(key, known)}"
    return unknown
