"""`segharness rescore`."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import yaml

from ..analysis.rescoring import changed_protocol, rescore
from ..analysis.run_summary import print_results
from ..errors import UserError, did_you_mean, format_list
from ..files import as_path, digest, read_text, write_text
from ..render.terminal import show
from ..results.folder import RunFolder
from ..scores.matching import MatchSettings
from ..tasks.registry import view_of
from ..tasks.semantic.view import SemanticView
from .arguments import Parser
from .config.overrides import given_values, split_arguments
from .config.typed_arguments import as_number
from .help import Help

_KEYS = [*(f"metrics.{field.name}" for field in fields(MatchSettings)), *SemanticView.rescore_keys, "output_dir"]
_LONGEST_VALUE = 32

HELP = Help(
    "rescore",
    "Score a finished run again under other thresholds or classes, from its records and without the model. "
    "Writes a new run folder.",
    ("RUN metrics.iou_threshold=0.75 output_dir=NEW", "RUN dataset.class_map=coralscapes_health"),
)


def _read_overrides(overrides: Sequence[str]) -> tuple[dict[str, Any], str | None]:
    """The changed rules, and `output_dir`."""
    for key, equals, _ in (override.lstrip("+").partition("=") for override in overrides):
        if key not in _KEYS or not equals:
            hint = did_you_mean(key, _KEYS) if equals else ""
            raise UserError(
                f"rescore cannot set {key}, as it runs no model.{hint} "
                f"Write key=value, with one of: {format_list(_KEYS, 10)}."
            )
    values = given_values(split_arguments(overrides)[1])
    output_dir = values.pop("output_dir", None)
    return {key: as_number(value) if key.startswith("metrics.") else value for key, value in values.items()}, output_dir


def _folder_suffix(changes: dict[str, Any]) -> str:
    """A table of classes, or a path, is cut down to what a folder's name can hold."""
    suffix = ""
    for key, value in changes.items():
        words = re.sub(r"[^\w.+-]+", "_", str(value)).strip("_")
        short = words if len(words) <= _LONGEST_VALUE else f"{words[:_LONGEST_VALUE]}_{digest(words)[:6]}"
        suffix += f"-{key.partition('.')[2]}-{short or 'none'}"
    return suffix or "-rescored"


def _write_config(source: RunFolder, target: RunFolder, settings: dict[str, Any]) -> None:
    """The config that would give these scores by evaluating."""
    groups: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        group, _, name = key.partition(".")
        groups.setdefault(group, {})[name] = value
    try:
        config = yaml.safe_load(read_text(source.config_file))
        config |= {group: {**config[group], **changes} for group, changes in groups.items()}
        config["output_dir"] = str(target.path)
    except (UserError, yaml.YAMLError, KeyError, TypeError):
        config = groups
    write_text(target.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def run(arguments: Sequence[str]) -> int:
    parser = Parser(HELP, "RUN KEY=VALUE ...")
    parser.add_argument("run", metavar="RUN", type=as_path, help="the output_dir of a finished run")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help=", ".join(_KEYS))
    if (options := parser.read(arguments)) is None:
        return 0
    changes, output_dir = _read_overrides(options.overrides)
    source = RunFolder(options.run)
    protocol = changed_protocol(source, changes)
    target = RunFolder(as_path(output_dir or f"{source.path.resolve()}{_folder_suffix(changes)}"))
    with target.claim(resume=False):
        rescore(source, target, protocol, shlex.join(["segharness", "rescore", *arguments]))
        _write_config(source, target, view_of(protocol["task"]).rescored_settings(protocol, changes))
    from ..analysis.report import write_report

    report = write_report(target)
    print_results(target.results())
    show([f"Run folder: {target.path}\nReport: {report}"])
    return 0
