"""Running Hydra, and putting its errors into words."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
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

Config = dict[str, Any]


def shipped(group: str) -> list[str]:
    folder = resources.files("segharness.conf") / group
    return sorted(file.name.removesuffix(".yaml") for file in folder.iterdir() if file.name.endswith(".yaml"))


def shipped_config(group: str, name: str) -> Config:
    text = (resources.files("segharness.conf") / group / f"{name}.yaml").read_text(encoding="utf-8")
    return resolved(OmegaConf.create(text))


def resolved(config: Any) -> Config:
    plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return plain


def interpolated_keys(config: Any) -> list[str]:
    """What follows each `${`, without a resolver's name. A relative key keeps one leading dot."""
    text = str(OmegaConf.to_container(OmegaConf.create(config), resolve=False))
    references = re.findall(r"\$\{\s*(?:[\w.]+:\s*)?(\.*)([\w.-]+)", text)
    return sorted({dots[:1] + key for dots, key in references})


class _Dumper(yaml.SafeDumper):
    """OmegaConf allows a path as a value. It is saved as text, since reading a run folder builds no objects."""


_Dumper.add_multi_representer(Path, lambda dumper, path: dumper.represent_str(str(path)))


def as_yaml(config: Config) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def config_dirs(flags: Sequence[str]) -> list[str]:
    words = [word for flag in flags for word in flag.split("=", 1)]
    given = [words[i + 1] for i, word in enumerate(words[:-1]) if word in ("--config-dir", "-cd")]
    return [str(as_path(folder).resolve()) for folder in given]


def code_folders(flags: Sequence[str]) -> list[str]:
    """Where a user's `_target_` may lie: beside their configs, or in the working directory."""
    return [*config_dirs(flags), str(Path.cwd())]


def composed_dataset(name: str, config_dirs: Sequence[str]) -> Config:
    """What `dataset=NAME` gives, with its interpolations still unresolved."""
    search_path = ",".join(quote(f"file://{folder}") for folder in config_dirs)
    with _separate_hydra():
        hydra.initialize_config_module("segharness.conf", version_base="1.3")
        config = hydra.compose("evaluate", [f"dataset={quote(name)}", f"hydra.searchpath=[{search_path}]"])
    unresolved: Any = OmegaConf.to_container(config.dataset, resolve=False)
    return unresolved


def resolved_as_dataset(dataset: Config, job_config: Config) -> Config:
    """Its interpolations refer to the job's config."""
    with _separate_hydra():
        return resolved(OmegaConf.create({**job_config, "dataset": dataset}).dataset)


@contextmanager
def _separate_hydra() -> Iterator[None]:
    """The job may be running inside another composition."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(_explain(error)) from error
    finally:
        GlobalHydra.instance().hydra = outer


def _explain(error: Exception) -> str:
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, name = error.missing_cfg_file.rpartition("/")
        hint, options = did_you_mean(name, error.options), format_list(error.options, 40)
        return f"There is no {group}={name}.{hint} Choose from: {options}."
    cause = error.__cause__
    if found := re.match(r"Could not override '([^']+)'", str(error)):
        key = found[1]
        parent = getattr(cause, "parent_node", None)
        known = [str(name) for name in parent if name != "hydra"] if isinstance(parent, DictConfig) else []
        known = [name for name in known if not name.startswith("_")]
        prefix, dot, last = str(getattr(cause, "full_key", None) or key).rpartition(".")
        hint = did_you_mean(last, known).replace("mean ", f"mean {prefix}{dot}")
        listed = f"\nThe keys{f' of {prefix}' if prefix else ''} are: {format_list(known, 40)}." if known else ""
        return f"There is no setting {key}.{hint}{listed}"
    lines = [str(part).strip() for part in (error, cause) if part is not None]
    text = "\n".join(dict.fromkeys(lines)).partition("\nConfig search path")[0].partition("\n    reference_type")[0]
    return text.partition("\n    object_type")[0].strip()


@contextmanager
def _as_command(command: str, arguments: Sequence[str]) -> Iterator[None]:
    """Hydra reads `sys.argv`, and exits by itself on an error unless this variable is set."""
    argv, full = sys.argv, os.environ.get("HYDRA_FULL_ERROR")
    sys.argv, os.environ["HYDRA_FULL_ERROR"] = [f"segharness {command}", *arguments], "1"
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(_explain(error)) from error
    finally:
        sys.argv = argv
        if full is None:
            del os.environ["HYDRA_FULL_ERROR"]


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

    with _as_command(command, arguments):
        hydra.main(config_path="pkg://segharness.conf", config_name=command, version_base="1.3")(task)()
        if failures:
            raise failures[0]
