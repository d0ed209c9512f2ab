"""Composing configs with Hydra, and turning its errors into UserErrors."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import resources
from itertools import pairwise
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ...errors import UserError, did_you_mean, format_list
from ...files import as_path
from .overrides import quote
from .users_configs import users_configs_first

Config = dict[str, Any]

# Hydra refuses a `+` before a key that has a value. These had none in release 0.1.
_ONCE_ADDED = ("+ema=", *(f"+dataset.{key}=" for key in ("check_bands", "check_grids", "soft_edges", "task")))
# Where a path belongs that was given as the group's option.
_LOCATION_KEYS = {"dataset": "dataset.root", "model": "model.weights"}


def shipped(group: str) -> list[str]:
    """The names of a config group's built-in options."""
    folder = resources.files("segharness.conf") / group
    return sorted(file.name.removesuffix(".yaml") for file in folder.iterdir() if file.name.endswith(".yaml"))


def shipped_config(group: str, name: str) -> Config:
    text = (resources.files("segharness.conf") / group / f"{name}.yaml").read_text(encoding="utf-8")
    return resolved(OmegaConf.create(text))


def resolved(config: Any) -> Config:
    """An OmegaConf config as plain data, with its interpolations filled in."""
    plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return plain


def interpolated_keys(config: Any) -> list[str]:
    """The keys that the config's `${...}` refer to. A relative key keeps one leading dot."""
    text = str(OmegaConf.to_container(OmegaConf.create(config), resolve=False))
    references = re.findall(r"\$\{\s*(?:[\w.]+:\s*)?(\.*)([\w.-]+)", text)
    return sorted({dots[:1] + key for dots, key in references})


class _Dumper(yaml.SafeDumper):
    """OmegaConf allows a path as a value. It is saved as text, since reading a run folder builds no objects."""


_Dumper.add_multi_representer(Path, lambda dumper, path: dumper.represent_str(str(path)))


def as_yaml(config: Config) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def config_dirs(flags: Sequence[str]) -> list[str]:
    """The folders given with --config-dir, as absolute paths."""
    words = [word for flag in flags for word in flag.split("=", 1)]
    given = [value for flag, value in pairwise(words) if flag in ("--config-dir", "-cd")]
    return [str(as_path(folder).resolve()) for folder in given]


def code_folders(flags: Sequence[str]) -> list[str]:
    """Where a user's `_target_` may lie: beside their configs, or in the working directory."""
    return [*config_dirs(flags), str(Path.cwd())]


def _composed(config_name: str | None, choice: str, config_dirs: Sequence[str]) -> DictConfig:
    search_path = ",".join(quote(f"file://{folder}") for folder in config_dirs)
    with _separate_hydra(), users_configs_first(config_dirs):
        hydra.initialize_config_module("segharness.conf", version_base="1.3")
        return hydra.compose(config_name, [choice, f"hydra.searchpath=[{search_path}]"])


def composed_dataset(name: str, config_dirs: Sequence[str]) -> Config:
    """What `dataset=NAME` gives, with its interpolations still unresolved."""
    config = _composed("evaluate", f"dataset={quote(name)}", config_dirs)
    unresolved: Any = OmegaConf.to_container(config.dataset, resolve=False)
    return unresolved


def keys_in_dataset_file(name: str, config_dirs: Sequence[str]) -> list[str]:
    """The keys of `dataset/NAME.yaml`, without those that common.yaml gives every dataset."""
    return list(map(str, _composed(None, f"+dataset={quote(name)}", config_dirs).get("dataset", {})))


def resolved_as_dataset(dataset: Config, changes: Config, job_config: Config) -> Config:
    """A dataset's config with some keys changed, resolved as the job's `dataset` so that it can refer to other keys."""
    with _separate_hydra():
        changed = OmegaConf.to_container(OmegaConf.merge(dataset, changes), resolve=False)
        return resolved(OmegaConf.create({**job_config, "dataset": changed}).dataset)


@contextmanager
def _separate_hydra() -> Iterator[None]:
    """Set aside Hydra's global state, since the job may be running inside another composition."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(_explain(error)) from error
    finally:
        GlobalHydra.instance().hydra = outer


def _explain(error: Exception) -> str:
    if isinstance(error, MissingConfigException):
        group, _, name = (error.missing_cfg_file or "").partition("/")
        if group in _LOCATION_KEYS and ("/" in name or Path(name).is_file()):
            return (
                f"There is no {group}={name}. Choose from: {format_list(error.options or shipped(group), 40)}.\n"
                f"If that is a path, also add {_LOCATION_KEYS[group]}={name}."
            )
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, name = error.missing_cfg_file.rpartition("/")
        hint, options = did_you_mean(name, error.options), format_list(error.options, 40)
        return f"There is no {group}={name}.{hint} Choose from: {options}."
    cause = error.__cause__
    if match := re.match(r"Could not override '([^']+)'", str(error)):
        return _explain_unknown_key(match[1], cause)
    message = str(error).strip()
    if cause is not None and str(cause).strip() != message:
        message += f"\n{str(cause).strip()}"
    for start_of_details in ("\nConfig search path", "\n    reference_type", "\n    object_type"):
        message = message.partition(start_of_details)[0]
    return message.strip()


def _keys_one_level_down(parent: DictConfig, name: str) -> list[str]:
    """The keys that `name` may stand for without its group, as `lr` does for `optimizer.lr`."""
    sections: Any = OmegaConf.to_container(parent, resolve=False)
    return [
        f"{section}.{key}"
        for section, keys in sections.items()
        if section != "hydra" and isinstance(keys, dict)
        for key in keys
        if key in (name, f"max_{name}")
    ]


def _explain_unknown_key(key: str, cause: BaseException | None) -> str:
    """Suggest the nearest key, and list those beside it, as far as OmegaConf's error `cause` tells them."""
    parent = getattr(cause, "parent_node", None)
    siblings = []
    if isinstance(parent, DictConfig):
        siblings = [name for name in map(str, parent) if name != "hydra" and not name.startswith("_")]
    full_key = str(getattr(cause, "full_key", None) or key)
    group, dot, name = full_key.rpartition(".")
    hint = did_you_mean(name, siblings).replace("mean ", f"mean {group}{dot}")
    if isinstance(parent, DictConfig) and (nested := _keys_one_level_down(parent, name)):
        hint = f" Did you mean {' or '.join(f'{group}{dot}{nested_key}' for nested_key in nested)}?"
    message = f"There is no setting {key}.{hint}"
    if siblings:
        subject = f"The keys of {group}" if group else "The keys"
        message += f"\n{subject} are: {format_list(siblings, 40)}."
    return message


@contextmanager
def _as_command(command: str, arguments: Sequence[str]) -> Iterator[None]:
    """Hand Hydra the arguments in `sys.argv`, and set HYDRA_FULL_ERROR so that it raises and does not exit."""
    argv, was_set = sys.argv, "HYDRA_FULL_ERROR" in os.environ
    sys.argv = [f"segharness {command}", *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(_explain(error)) from error
    finally:
        sys.argv = argv
        if not was_set:
            del os.environ["HYDRA_FULL_ERROR"]


def _keeping_added_keys(arguments: Sequence[str]) -> list[str]:
    groups = [folder for folder in config_dirs(arguments) if (Path(folder) / "ema").is_dir()]
    # With a config group of that name, `+ema=` chooses from it.
    added = tuple(key for key in _ONCE_ADDED if not (groups and key == "+ema="))
    return [f"+{argument}" if argument.startswith(added) else argument for argument in arguments]


def users_config(command: str, flags: Sequence[str], overrides: Sequence[str]) -> DictConfig | None:
    """The unresolved config, with Hydra's own section. None without files of the user's, or if it does not compose."""
    flags = [flag for flag in flags if flag not in ("-m", "--multirun", "--resolve")]
    if not flags:
        return None
    try:
        with redirect_stdout(io.StringIO()) as printed:
            run_hydra(command, [*overrides, *flags, "--cfg=all"], lambda _: None)
        config = OmegaConf.create(printed.getvalue())
    except (UserError, yaml.YAMLError):
        return None
    return config if isinstance(config, DictConfig) and "hydra" in config else None


def run_hydra(command: str, arguments: Sequence[str], job: Callable[[DictConfig], None]) -> None:
    """Compose `conf/COMMAND.yaml`, and call `job` once for each job of a sweep."""
    failures: list[Exception] = []

    def task(config: DictConfig) -> None:
        try:
            job(config)
        except Exception as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                # The job may be in another process, where this list is only a copy.
                raise
            # Raised through Hydra, it would gain a line that repeats the command.
            failures.append(error)

    with _as_command(command, _keeping_added_keys(arguments)), users_configs_first(config_dirs(arguments)):
        hydra.main(config_path="pkg://segharness.conf", config_name=command, version_base="1.3")(task)()
        if failures:
            raise failures[0]
