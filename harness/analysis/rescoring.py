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
    """The run's protocol with other `metrics.*` keys. Refuses rules that the records cannot serve."""
    return view_of(source.results()["protocol"]["task"]).rescored_protocol(source, changes)


def rescore(source: RunFolder, target: RunFolder, protocol: RunProtocol, command: str) -> None:
    """Score the records of `source` under a `changed_protocol`, into `target`, which the caller has claimed."""
    old_results = upgrade_results(source.results())
    try:
        records = source.records()
        old_summary = summarise(records, old_results["protocol"], with_intervals=False)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UserError(f"{source.records_file} is damaged ({error!r}). Restore it, or evaluate again.") from error
    summary = summarise(records, protocol, user_info=stored_info(old_results))
    # Warnings about the old scores give way to those about the new ones. The rest still hold.
    about_old_scores = {warning.text for warning in old_summary.warnings}
    warnings = [
        warning for warning in warnings_of(old_results) if warning.text not in about_old_scores
    ] + summary.warnings
    if lost := [key for key in old_results["metrics"] if key not in old_summary.scores["metrics"]]:
        text = f"The scores of metrics.extra are left out, as only their own code reads them: {format_list(lost)}."
        warnings.append(RunWarning("scores_left_out", text))
    for warning in warnings:
        warn(warning.code, warning.text)
    target.bind("rescoring", {"protocol": protocol})
    if examples := view_of(protocol["task"]).rescored_examples(source, protocol, summary):
        for example in examples:
            for name in example["files"].values():
                _copy(source.examples / Path(name).name, target.examples / Path(name).name)
        write_examples(target.examples, examples)
    provenance: Provenance = {
        **old_results["provenance"],
        "rescored_from": str(source.path),
        "rescore_command": command,
    }
    target.finish(
        records, assemble_results(records, summary.scores, protocol, provenance, warnings, facts_of(old_results))
    )


def _copy(source: Path, target: Path) -> None:
    with atomic_file(target) as file:
        file.write(read_bytes(source))
