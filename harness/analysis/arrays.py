"""What scoring arrays needs, with or without torch: classes from a list of names, and a `Run` from records."""

import os
from collections.abc import Sequence

import numpy as np

from ..errors import UserError
from ..files import as_path, to_json_types
from ..labels import MAX_VALUE, LabelSpace
from ..log import warn
from ..results.assembly import assemble_results
from ..results.folder import RunFolder
from ..results.run import Run
from ..schema import Provenance, Record, RunProtocol
from ..tasks.scoring import summarise
from .report import write_report

PathLike = str | os.PathLike[str]


def label_space(classes: Sequence[str], ignore: int | Sequence[int] | None) -> LabelSpace:
    """Each class has its position as its mask value. By default 255 is ignored, unless a class has that value."""
    if isinstance(classes, str | int):
        raise UserError(f"classes={classes!r} is not a list. Name the classes in the order of their mask values.")
    if ignore is None:
        ignore = [255] if len(classes) <= 255 else []
    ignored = np.ravel(ignore)
    if ignored.size and (ignored.dtype.kind not in "iu" or np.abs(ignored).max() > MAX_VALUE):
        raise UserError(f"ignore={ignore!r} must hold whole numbers from {-MAX_VALUE} to {MAX_VALUE}.")
    return LabelSpace.of(classes, ignore=ignored.tolist())


def array_protocol(task: str, labels: LabelSpace, **settings: object) -> RunProtocol:
    """The protocol of samples that came from the caller, and not from a dataset's split."""
    protocol = {"task": task, "dataset": "arrays", "split": "test", "benchmark": False, **settings}
    return to_json_types({**protocol, "labels": labels.describe()})


def run_from_records(records: list[Record], protocol: RunProtocol, name: str, output_dir: PathLike | None) -> Run:
    summary = summarise(records, protocol)
    for warning in summary.warnings:
        warn(warning.code, warning.text)
    provenance: Provenance = {"model": name or "predictions"}
    results = assemble_results(records, summary.scores, protocol, provenance, summary.warnings, {"partial": False})
    if output_dir is None:
        return Run(to_json_types(results), records=records, name=name)
    folder = RunFolder(as_path(output_dir))
    with folder.claim(resume=False):
        folder.bind("evaluation", {"protocol": protocol})
        folder.finish(records, results)
    write_report(folder)
    return Run(folder.results(), folder.path, records, name)
