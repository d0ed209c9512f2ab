"""Examples of any of a run's images, from its `predictions/` and the dataset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.base import SegmentationData
from ..data.downloads import downloads_refused
from ..data.sample import Item
from ..engine.data_hooks import call_hook
from ..engine.module import SampleReader, predict_batch
from ..errors import UserError, format_list
from ..inference.model import LoadedModel
from ..inference.predictor import PredictionFiles, SavedPredictions
from ..inference.protocol import InferenceSettings
from ..log import silenced
from ..metrics.base import SampleOutput
from ..results.examples import Example
from ..results.folder import RunFolder
from ..results.run import Run
from ..schema import Record, RunProtocol
from ..tasks.scoring import summarise
from ..tasks.task import task_of


def _items(data: SegmentationData, run: Run, ids: Sequence[str]) -> list[Item]:
    protocol = run.results["protocol"]
    if data.task != protocol["task"]:
        raise UserError(f"{data.name} is a dataset of the {data.task} task, and {run.name} of the {protocol['task']}.")
    with downloads_refused():
        call_hook(data.setup, "test")
        by_id = {item.id: item for item in data.split(protocol["split"]).items}
    if absent := [image_id for image_id in ids if image_id not in by_id]:
        raise UserError(f"The {protocol['split']} split of {data.name} has no image {format_list(absent, 3)}.")
    return [by_id[image_id] for image_id in ids]


def _image_score(record: Record, protocol: RunProtocol) -> float:
    return summarise([record], protocol, with_intervals=False).image_scores[0]


def _check_as_scored(output: SampleOutput, stored: Record, run: Run) -> None:
    """Refuse labels or a prediction that have changed since the run."""
    if output.record["digests"].get("truth") != stored["digests"].get("truth"):
        raise UserError(f"The labels of {stored['id']} are not those that {run.name} was scored on.")
    protocol = run.results["protocol"]
    scores = _image_score(stored, protocol), _image_score(stored | output.record, protocol)
    if not np.isclose(*scores, atol=1e-3, equal_nan=True):
        raise UserError(f"The saved prediction of {stored['id']} does not give the score that {run.name} has for it.")


# The run has already said all that there is to say of these files.
@silenced("segharness")
def examples_from_predictions(data: SegmentationData, run: Run, ids: Sequence[str], folder: Path) -> list[Example]:
    """Each image is read as `model=predictions` reads it, and drawn as the task draws a run's examples."""
    assert run.path is not None
    protocol, items = run.results["protocol"], _items(data, run, ids)
    task = task_of(data, protocol.get("metrics", {}))
    files = LoadedModel(PredictionFiles(str(RunFolder(run.path).predictions)))
    if task.describe(files)["labels"]["names"] != tuple(protocol["labels"]["names"]):
        raise UserError(f"The classes of {data.name} are not those that {run.name} was scored on.")
    predictor = task.predictor(files, InferenceSettings(), frozenset())
    assert isinstance(predictor, SavedPredictions)
    predictor.check(items)
    read = SampleReader(data, predictor, metrics_read_images=True)
    records = {record["id"]: record for record in run.records}

    def example_of(item: Item, prefix: str) -> list[Example]:
        (output,) = predict_batch(predictor, [read(item)])
        for metric in task.metrics():
            metric.add_to([output])
        stored = records[item.id]
        _check_as_scored(output, stored, run)
        summary = summarise([stored], protocol, with_intervals=False)
        # An image without a score, such as one without objects, would not be picked.
        examples = task.save_examples(folder, [stored], replace(summary, image_scores=[0.0]), 1, lambda _: output)[:1]
        for example in examples:
            example["score"] = summary.image_scores[0]
            for layer, name in example["files"].items():
                example["files"][layer] = (folder / name).rename(folder / f"{prefix}-{name}").name
        return examples

    return [example for number, item in enumerate(items) for example in example_of(item, f"image{number}")]
