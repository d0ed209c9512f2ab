"""`segharness rescore`."""

import shlex
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import yaml

from ..analysis.rescoring import changed_protocol, rescore
from ..analysis.run_summary import print_results
from ..errors import UserError, did_you_mean, format_list
from ..files import as_path, read_text, write_text
from ..render.terminal import show
from ..results.folder import RunFolder
from ..scores.matching import MatchSettings
from ..tasks.view import tuning_of
from .arguments import Parser
from .config.overrides import given_values, split_arguments
from .config.typed_arguments import as_number

_KEYS = [*(f"metrics.{field.name}" for field in fields(MatchSettings)), "output_dir"]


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
    return {key.removeprefix("metrics."): as_number(value) for key, value in values.items()}, output_dir


def _write_config(source: RunFolder, target: RunFolder, changes: dict[str, Any]) -> None:
    """The config that would give these scores by evaluating."""
    try:
        config = yaml.safe_load(read_text(source.config_file))
        config |= {"metrics": {**config["metrics"], **changes}, "output_dir": str(target.path)}
    except (UserError, yaml.YAMLError, KeyError, TypeError):
        config = {"metrics": changes}
    write_text(target.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def run(arguments: Sequence[str]) -> int:
    parser = Parser("segharness rescore", "Score an instance run's records under other rules, without the model.")
    parser.add_argument("run", metavar="RUN", type=as_path, help="the output_dir of a finished instance run")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="+", help=", ".join(_KEYS))
    if (options := parser.read(arguments)) is None:
        return 0
    changes, output_dir = _read_overrides(options.overrides)
    source = RunFolder(options.run)
    protocol = changed_protocol(source, changes)
    suffix = "".join(f"-{key}-{value}" for key, value in changes.items()) or "-rescored"
    target = RunFolder(as_path(output_dir or f"{source.path.resolve()}{suffix}"))
    with target.claim(resume=False):
        rescore(source, target, protocol, shlex.join(["segharness", "rescore", *arguments]))
        # Evaluating with `val` again would choose under the new rules.
        tuning = tuning_of(protocol)
        _write_config(source, target, {**tuning["values"], **changes} if tuning else changes)
    from ..analysis.report import write_report

    report = write_report(target)
    print_results(target.results())
    show([f"Run folder: {target.path}\nReport: {report}"])
    return 0
