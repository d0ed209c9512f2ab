"""`corruption=NAME corruption.severity=2` reads like a config group, and is none.

A shipped group would take the key away from users of release 0.1, who could have a key or a group of that name.
"""

from collections.abc import Sequence

from omegaconf import DictConfig

from .compose import interpolated_keys, users_config
from .overrides import first_choices, swept_keys

_COMMANDS = ("evaluate", "robustness")


def is_corruption_key(key: str) -> bool:
    return key.partition("@")[0].partition(".")[0] == "corruption"


def _is_name(override: str) -> bool:
    key, _, value = override.partition("=")
    return key == "corruption" and value != "null" and not value.startswith("{")


def _as_keys(override: str) -> str:
    override = override.replace("${corruption}", "${corruption.name}")
    if _is_name(override):
        return f"++corruption.name={override.partition('=')[2]}"
    return f"++{override}" if override.startswith("corruption.") else override


def with_corruption_keys(command: str, flags: Sequence[str], overrides: Sequence[str]) -> list[str]:
    """The overrides as Hydra takes them. They stay as typed if the user's configs refer to the key, or choose it."""
    if command not in _COMMANDS or not any(is_corruption_key(override.partition("=")[0]) for override in overrides):
        return list(overrides)
    others = [override for override in overrides if "corruption" not in override and not swept_keys([override])]
    config = users_config(command, flags, [*first_choices(overrides), *others])
    before: list[str] = []
    if config is not None:
        if any(map(is_corruption_key, [*interpolated_keys(config), *config.hydra.runtime.choices])):
            return list(overrides)
        in_file = config.get("corruption")
        if isinstance(in_file, str) and not any(override.startswith("corruption=") for override in overrides):
            before = [f"++corruption.name={in_file}"]
        elif isinstance(in_file, DictConfig) and any(map(_is_name, overrides)):
            # Another corruption takes the place of the file's, with its `_target_` and arguments.
            before = [f"~corruption.{key!s}" for key in in_file if key != "severity"]
    return [*before, *map(_as_keys, overrides)]
