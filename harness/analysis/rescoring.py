"""A new run folder from an instance run's records, read under other rules."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import UserError, format_list
from ..files import atomic_file, read_bytes
from ..log import warn
from ..results.examples import load_examples, write_examples
from ..results.folder import RunFolder
from ..scores.instance import ANY_OBJECT, match_result_of
from ..scores.matching import Rules
from ..scores.statistic import Record
from ..scores.summary import Summary, summarise


def changed_protocol(source: RunFolder, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Refuses rules that the records cannot serve."""
    results = source.results()
    protocol = results["protocol"]
    if protocol["task"] != "instance" or results["headline"] is None:
        raise UserError(f"{source.path} is not a scored instance run, so it has no thresholds to change.")
    before, rules = Rules.of(protocol["metrics"]), Rules.of({**protocol["metrics"], **changes})
    if before.class_agnostic and not rules.class_agnostic:
        raise UserError(f"{source.path} ignored classes, so its records cannot tell them. Evaluate again.")
    if rules.box_ap and not before.box_ap:
        raise UserError(f"The records of {source.path} lack the labels' boxes. Evaluate with metrics.box_ap=true.")
    labels = ANY_OBJECT.describe() if rules.class_agnostic else protocol["labels"]
    return {**protocol, "labels": labels, "metrics": asdict(rules)}


def _examples(source: RunFolder, protocol: Mapping[str, Any], summary: Summary) -> Iterator[dict[str, Any]]:
    """The same pictures with new verdicts. Without the model, no other image can be drawn."""
    reviewed = {(entry["id"], entry["detection"]) for entry in summary.scores["review"]["detections"]}
    for example in load_examples(source.examples):
        if example["rank"] != "review":
            verdicts = match_result_of([example["matches"]], protocol)
            if not math.isnan(score := verdicts.image_f1()[0]):
                yield {**example, **verdicts.statuses(), "score": score}
        elif (example["id"], example["detection"]) in reviewed:
            yield example


def _copy(source: Path, target: Path) -> None:
    with atomic_file(target) as file:
        file.write(read_bytes(source))


def rescore(source: RunFolder, target: RunFolder, protocol: dict[str, Any], command: str) -> None:
    """`target` is claimed, and `protocol` is from `changed_protocol`."""
    old = source.results()
    try:
        records: list[Record] = source.records()
        stale = summarise(records, old["protocol"], with_intervals=False)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UserError(f"{source.records_file} is damaged ({error!r}). Restore it, or evaluate again.") from error
    summary = summarise(records, protocol)
    warnings = [message for message in old["warnings"] if message not in stale.warnings] + summary.warnings
    if lost := [name for name in old["metrics"] if name not in stale.scores["metrics"]]:
        warnings.append(
            f"The scores of metrics.extra are left out, as only their own code reads them: {format_list(lost)}."
        )
    for message in warnings:
        warn(message)
    target.bind("rescoring", {"protocol": protocol})
    if examples := list(_examples(source, protocol, summary)):
        for name in (Path(name).name for example in examples for name in example["files"].values()):
            _copy(source.examples / name, target.examples / name)
        write_examples(target.examples, examples)
    provenance = {**old["provenance"], "rescored_from": source.path, "rescore_command": command}
    target.finish(
        records, {**old, **summary.scores, "protocol": protocol, "provenance": provenance, "warnings": warnings}
    )
