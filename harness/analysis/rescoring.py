"""A new run folder from a run's records, read under other rules."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import UserError, format_list
from ..files import atomic_file, read_bytes
from ..log import warn
from ..results.assembly import assemble_results, facts_of
from ..results.examples import write_examples
from ..results.folder import RunFolder
from ..schema import Provenance, RunProtocol, RunWarning, warnings_of
from ..tasks.registry import view_of
from ..tasks.scoring import stored_info, summarise, upgrade_results


def changed_protocol(source: RunFolder, changes: Mapping[str, Any]) -> RunProtocol:
    """The run's protocol with other values for some dotted keys. Refuses rules that the records cannot serve."""
    view = view_of(source.results()["protocol"]["task"])
    if view.rescore_keys and (foreign := [key for key in changes if key not in view.rescore_keys]):
        raise UserError(
            f"{format_list(foreign)} does not apply to the {view.name} run {source.path}. It can be rescored with "
            f"another {format_list(view.rescore_keys, 10)}."
        )
    return view.rescored_protocol(source, {key.partition(".")[2]: value for key, value in changes.items()})


def rescore(source: RunFolder, target: RunFolder, protocol: RunProtocol, command: str) -> None:
    """Score the records of `source` under a `changed_protocol`, into `target`, which the caller has claimed."""
    old_results = upgrade_results(source.results())
    view, old_protocol = view_of(protocol["task"]), old_results["protocol"]
    try:
        old_records = source.records()
        old_summary = summarise(old_records, old_protocol, with_intervals=False)
        records = view.rescored_records(old_records, old_protocol, protocol)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UserError(f"{source.records_file} is damaged ({error!r}). Restore it, or evaluate again.") from error
    summary = summarise(records, protocol, user_info=stored_info(old_results))
    warnings = _still_valid(warnings_of(old_results), old_summary.warnings) + summary.warnings
    if lost := [key for key in old_results["metrics"] if key not in old_summary.scores["metrics"]]:
        text = f"The scores of metrics.extra are left out, as rescore does not run their code: {format_list(lost)}."
        warnings.append(RunWarning("scores_left_out", text))
    if parts := [part for part in old_records[0] if part not in records[0]]:
        text = (
            f"The records of {format_list(parts)} are not valid under the new settings, so their scores are left out."
        )
        warnings.append(
            RunWarning("scores_left_out", f"{text} Evaluate again to get those that the new settings allow.")
        )
    for warning in warnings:
        warn(warning.code, warning.text)
    target.bind("rescoring", {"protocol": protocol})
    if examples := view.rescored_examples(source, protocol, summary):
        for example in examples:
            for layer, name in example["files"].items():
                content = read_bytes(source.examples / Path(name).name)
                with atomic_file(target.examples / Path(name).name) as file:
                    file.write(view.rescored_picture(layer, content, old_protocol, protocol))
        write_examples(target.examples, examples)
    provenance: Provenance = {
        **old_results["provenance"],
        "rescored_from": str(source.path),
        "rescore_command": command,
    }
    facts = facts_of(old_results)
    if not protocol["benchmark"]:
        facts.pop("published", None)
    target.finish(records, assemble_results(records, summary.scores, protocol, provenance, warnings, facts))


def _still_valid(stored: list[RunWarning], about_old_scores: list[RunWarning]) -> list[RunWarning]:
    """The stored warnings that are not about the old scores. Their wording may be an earlier release's."""
    texts = {warning.text for warning in about_old_scores}  # Release 0.1 stored no codes.
    codes = {warning.code for warning in about_old_scores} - {"scores_left_out"}  # An earlier rescore uses it too.
    return [warning for warning in stored if warning.text not in texts and warning.code not in codes]
