"""`segharness.predict`."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import fields
from typing import Any, cast

from torch import nn

from ...analysis.arrays import PathLike
from ...api import HISTORY_ATTRIBUTE, refuse_unknown_keys
from ...data.inputs import InputData
from ...data.options import DataOptions
from ...engine.borrowing import borrowed, global_state_kept
from ...engine.evaluate import RunInfo
from ...engine.plan import EvaluationOptions
from ...engine.runtime import Runtime
from ...errors import UserError
from ...files import as_path
from ...inference.model import LoadedModel
from ...inference.protocol import InferenceSettings
from ...log import collect_warnings
from ...render.fragment import render_fragment
from ...render.table import Table
from ...results.folder import RunFolder
from ...results.run import Run
from ...schema import CheckpointMetadata
from ...tasks.task import task_of
from . import run
from .classes import GivenClasses, follow_model
from .schema import Estimate, PredictResults
from .tables import class_table, cover_table, largest_first, protocol_sentence, trust_sentence

_EXAMPLES, _TILE = 6, 512


class Predictions(Run):
    """A finished `predict`. Each of `records` has an image's `counts`."""

    @property
    def estimates(self) -> dict[str, Estimate]:
        return cast(PredictResults, self.results)["estimates"]

    @property
    def cover(self) -> dict[str, Estimate]:
        """Live, bleached and dead coral. Empty unless the model has the classes of Coralscapes."""
        return cast(PredictResults, self.results).get("cover", {})

    def __repr__(self) -> str:
        return f"<Predictions on {protocol_sentence(cast(PredictResults, self.results))[:-1]}>"

    def _repr_html_(self) -> str:
        results = cast(PredictResults, self.results)
        tables = [class_table(results, largest_first(self.estimates)), *([cover_table(results)] if self.cover else [])]
        blocks: list[Table | str] = [protocol_sentence(results), *tables, trust_sentence(results)]
        return render_fragment("Predictions", blocks, results["warnings"])


def predict(
    model: nn.Module,
    input: PathLike,
    *,
    labels: PathLike | None = None,
    every: int = 1,
    subset: int = 40,
    seed: int = 0,
    score_threshold: float = 0.5,
    dataset: Mapping[str, Any] | None = None,
    inference: Mapping[str, Any] | None = None,
    trainer: Mapping[str, Any] | None = None,
    batch_size: int | str = "auto",
    num_workers: int | str = 0,
    overlays: bool = True,
    output_dir: PathLike | None = None,
    resume: bool = False,
) -> Predictions:
    """Predict on an image, a folder, a video or a scene in this process, with the code of `segharness predict`.

    `dataset`, `inference` and `trainer` hold the command's keys of those groups. Without `output_dir`, nothing stays
    on disk.
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"The model is a {type(model).__name__}, not an nn.Module. Write predict(model, input).")
    refuse_unknown_keys("inference", inference or {}, vars(InferenceSettings()))
    loaded = LoadedModel(model, type(model).__name__, getattr(model, "family", None))
    loaded.metadata = getattr(model, HISTORY_ATTRIBUTE, CheckpointMetadata())
    labels = None if labels is None else as_path(labels)
    options = run.PredictOptions(labels, subset if output_dir else 0, seed, overlays and output_dir is not None)
    data = InputData(as_path(input), every, apart=[as_path(path) for path in (labels, output_dir) if path])
    data.options, given = _dataset_keys(dataset or {}, loaded.metadata)
    if inference is None or inference.get("mode") == "tiled":
        data.cut_large_scenes()
    is_changed = {"every": every != 1, "metrics.score_threshold": score_threshold != 0.5}
    changed = [key for key in is_changed if is_changed[key]]
    with ExitStack() as stack:
        stack.enter_context(global_state_kept())
        runtime = Runtime(trainer)
        if runtime.world_size > 1:
            raise UserError("segharness.predict runs in one process. For several devices, use the command line.")
        path = stack.enter_context(tempfile.TemporaryDirectory()) if output_dir is None else output_dir
        folder = RunFolder(as_path(path))
        with collect_warnings() as warnings, runtime.started(), folder.claim(resume):
            tally = follow_model(data, loaded, given)
            loaded.module = stack.enter_context(borrowed(model, task_of(data, {}), runtime.precision))
            engine_options = EvaluationOptions(
                inference=InferenceSettings(**(_default_inference(data, loaded) if inference is None else inference)),
                metric_options={"score_threshold": score_threshold},
                batch_size=batch_size,
                num_workers=num_workers,
                examples=_EXAMPLES,
            )
            run_info = RunInfo(provenance={"seed": seed}, warnings=warnings, changed_settings=changed)
            run.predict(data, loaded, tally, options, engine_options, folder, runtime, run_info)
        return Predictions(folder.results(), None if output_dir is None else folder.path, folder.records())


def _dataset_keys(keys: Mapping[str, Any], metadata: CheckpointMetadata) -> tuple[DataOptions, GivenClasses]:
    of_classes = [field.name for field in fields(GivenClasses)]
    refuse_unknown_keys("dataset", keys, {**vars(GivenClasses()), **vars(DataOptions())})
    trained = metadata.get("bands")
    of_reading = {**(trained["options"] if trained else {}), **keys}
    options = DataOptions(**{key: value for key, value in of_reading.items() if key not in of_classes})
    return options, GivenClasses(**{key: value for key, value in keys.items() if key in of_classes})


def _default_inference(data: InputData, model: LoadedModel) -> Mapping[str, Any]:
    inference = model.metadata.get("inference") or data.published.model(model.family).inference
    if data.options.window and inference.get("mode") != "tiled":
        return {"mode": "tiled", "window": _TILE}
    return inference
