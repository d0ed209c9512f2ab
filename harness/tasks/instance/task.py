"""Instance segmentation."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image

from ...contract import output_names
from ...data.instances import InstanceData, image_id_of
from ...data.rle_masks import RleMasks
from ...data.sample import Sample, Split
from ...errors import UserError, format_list
from ...files import atomic_file, digest, read_bytes, write_text
from ...inference.categories import match_classes
from ...inference.instance import Detections, InstancePredictor
from ...inference.model import LoadedModel
from ...inference.predictor import Predictor
from ...inference.prompted import PromptedPredictor
from ...inference.protocol import InferenceSettings
from ...inference.saved_instances import saved_instances
from ...inference.saved_results import RESULTS_FILE, coco_results
from ...inference.tiled_instances import TiledInstancePredictor
from ...log import warn
from ...metrics.base import MetricCallback, SampleOutput
from ...metrics.matches import Matches
from ...results.examples import LONGEST_SIDE, Example, pick_examples, save_pictures, thumbnail
from ...results.folder import RunFolder
from ...schema import Record, RunProtocol, metric_part
from ...scores.instance import ANY_OBJECT, match_result_of
from ...scores.matching import MatchSettings
from ...scores.summary import Summary
from ..objective import Loss, Objective
from ..task import PredictAgain, Task
from ..view import ON_VALIDATION
from .objective import InstanceObjective
from .tables import InstanceResults, ReviewedDetection
from .tally import ObjectTally
from .view import BY_HAND

_CROPS_PER_EXAMPLE = 4


class InstanceTask(Task):
    data: InstanceData
    option_keys = tuple(field.name for field in fields(MatchSettings))
    tally = ObjectTally
    images_shown_per_example = Task.images_shown_per_example + _CROPS_PER_EXAMPLE

    def __init__(self, data: InstanceData, options: Mapping[str, Any]) -> None:
        super().__init__(data, options)
        # Until the threshold is chosen, the default stands in. The records are the same under any.
        self.rules = MatchSettings.of({key: value for key, value in options.items() if key not in self.keys_to_tune()})
        self._matches = Matches(self.rules)

    def metrics(self) -> list[MetricCallback]:
        return [self._matches]

    @classmethod
    def default_stride(cls, window: int) -> int:
        """Tiles overlap, so that one of them sees most objects whole."""
        return max(3 * window // 4, 1)

    def predictor(self, model: LoadedModel, inference: InferenceSettings, needs: frozenset[str]) -> Predictor:
        if needs:
            raise UserError(
                f"A metric needs the model's {format_list(needs)}, which instances do not have. Leave it out."
            )
        if getattr(model.module, "task", None) == "semantic":
            raise UserError(
                f"model={model.name} is a semantic model, but {self.data.name} is scored by its instances. "
                "Choose an instance model, such as model=maskrcnn."
            )
        if inference.resizes or inference.augmentations != InferenceSettings().augmentations:
            raise UserError(
                "Instance models run on whole images or tiles, without resizing or test-time augmentation (flips, "
                "scales). Leave out those inference settings. Mask R-CNN's own input size is model.min_size and "
                "model.max_size."
            )
        agnostic = self.rules.class_agnostic
        if getattr(model.module, "truth_prompts", None) is not None:
            return _prompted_predictor(model, inference)
        if model.is_live:
            model.check_contract()
            classes = match_classes(output_names(model.module), self.data.labels, model.class_map, agnostic)
            if inference.mode == "tiled":
                inference = replace(inference, stride=inference.stride or self.default_stride(inference.window or 0))
                return TiledInstancePredictor(model.module, self.data.labels, classes, inference, agnostic)
            return InstancePredictor(model.module, self.data.labels, classes)
        if model.module.resize:
            raise UserError("model.resize applies to semantic masks only. Save the results at the images' size.")
        return saved_instances(model.module, self.data, model.class_map, agnostic, self.rules.box_ap)

    def unused_settings(self) -> dict[str, str]:
        return {
            **super().unused_settings(),
            **dict.fromkeys(["dataset.soft_edges", "dataset.palette"], "it applies to class masks, not to instances"),
            "inference.blend": "instances are joined across tiles, not blended",
        }

    def keys_to_tune(self) -> list[str]:
        return ["score_threshold"] if self.options.get("score_threshold") == ON_VALIDATION else []

    def check_tuning(self, model: LoadedModel, validation: Split, scored: Split) -> None:
        if model.is_live:
            return
        if shared := set(map(image_id_of, validation.items)) & set(map(image_id_of, scored.items)):
            raise UserError(
                f"metrics.score_threshold=val cannot tell which split a result in {model.module.path} is for: the "
                f"{validation.name} and {scored.name} splits share the image ids {format_list(shared, 3)}. {BY_HAND}"
            )

    def check_tuning_records(self, model: LoadedModel, records: Sequence[Record]) -> None:
        has_detections = any(metric_part(record, "matches")["detections"]["score"] for record in records)
        if not model.is_live and not has_detections:
            raise UserError(
                f"metrics.score_threshold=val needs results for the validation images, and {model.module.path} has "
                f"none. Add them to it, and start again in another output_dir. {BY_HAND}"
            )
        if self._best_threshold(records) is None:
            warn(
                "threshold_not_chosen",
                "No detection on the validation split matches an object, so every score threshold has an F1 of 0 "
                f"there. The default of {self.rules.score_threshold:g} is used.",
            )

    def tune(self, records: Sequence[Record]) -> dict[str, Any]:
        best = self._best_threshold(records)
        if best is not None and not 0 <= best <= 1:
            raise UserError(
                f"metrics.score_threshold=val found the best F1 at a score of {best:g}, but a threshold lies from "
                "0 to 1. Scale the detections' scores to that range."
            )
        return {"score_threshold": self.rules.score_threshold if best is None else best}

    def _best_threshold(self, records: Sequence[Record]) -> float | None:
        matches = [metric_part(record, "matches") for record in records]
        best = match_result_of(matches, self._matching_protocol()).f1_curve()["best"]
        return best["threshold"] if best else None

    def _matching_protocol(self) -> RunProtocol:
        return cast(RunProtocol, {**self._describe_labels(), "metrics": self._matches.settings()})

    def describe(self, model: LoadedModel) -> dict[str, Any]:
        return self._describe_labels()

    def _describe_labels(self) -> dict[str, Any]:
        return {"labels": (ANY_OBJECT if self.rules.class_agnostic else self.data.labels).describe()}

    def head_classes(self) -> list[str]:
        return list(self.data.labels.names)

    def objective(self, model: LoadedModel, loss: Loss, class_amounts: np.ndarray) -> Objective:
        model.check_contract(["loss"])
        if loss != Loss():
            raise UserError("loss.* applies to semantic models; an instance model has its own loss. Leave it out.")
        return InstanceObjective(self.data)

    def save_prediction(self, folder: Path, output: SampleOutput) -> None:
        results = coco_results(output.prediction, image_id_of(output.sample), self.data.labels)
        if output.sample.file_name is not None:
            results = [{**result, "file_name": output.sample.file_name} for result in results]
        write_text(_fragment_file(folder, output.sample.id), ",\n".join(map(json.dumps, results)))

    def collect_predictions(self, folder: Path, records: Sequence[Record]) -> None:
        with atomic_file(folder / RESULTS_FILE) as file:
            file.write(b"[")
            separator = b""
            for record in records:
                if fragment := read_bytes(_fragment_file(folder, record["id"])):
                    file.write(separator + fragment)
                    separator = b",\n"
            file.write(b"]\n")

    def pack_prediction(self, output: SampleOutput) -> dict[str, torch.Tensor]:
        """All of it, since any detection may get a crop."""
        detections = output.prediction
        return {
            "runs": detections.runs.table,
            "labels": detections.labels,
            "scores": detections.scores,
            "boxes": detections.boxes,
        }

    def unpack_prediction(self, tensors: Mapping[str, torch.Tensor], sample: Sample) -> Detections:
        runs = RleMasks(tensors["runs"], len(tensors["labels"]), sample.truth.runs.size)
        return Detections(runs, tensors["labels"], tensors["scores"], tensors["boxes"])

    def save_examples(
        self,
        folder: Path,
        records: Sequence[Record],
        summary: Summary,
        examples_per_group: int,
        predict_again: PredictAgain,
    ) -> list[Example]:
        protocol = self._matching_protocol()
        examples: list[Example] = []
        for rank, index in pick_examples(summary.image_scores, examples_per_group):
            output = predict_again(records[index]["id"])
            # A second pass may order near-equal scores differently, so the maps get a record of their own.
            matches = self._matches.record(output.sample, output.prediction)
            statuses = match_result_of([matches], protocol).statuses()
            examples.append(
                {
                    "id": output.sample.id,
                    "rank": rank,
                    "score": summary.image_scores[index],
                    "files": save_pictures(folder, str(len(examples)), _overview_pictures(output)),
                    "truth_status": statuses["truth_status"],
                    "prediction_status": statuses["prediction_status"],
                    "matches": matches,
                }
            )
        reviewed = cast(InstanceResults, summary.scores)["review"]["detections"][
            : _CROPS_PER_EXAMPLE * examples_per_group
        ]
        return examples + _save_crops(folder, reviewed, predict_again, first_number=len(examples))


def _prompted_predictor(model: LoadedModel, inference: InferenceSettings) -> PromptedPredictor:
    model.check_contract(["mean", "std", "segment"])
    if inference.mode == "tiled":
        raise UserError(
            "A model that is prompted with the ground truth sees whole images. Leave out inference=tiled, or let it "
            "find the objects itself, as model.prompt=grid does."
        )
    has_names = getattr(model.module, "classes", None) and any(output_names(model.module))
    if model.class_map or has_names:
        warn(
            "no_effect", "The model's classes have no effect: each mask takes the class of the object that prompts it."
        )
    return PromptedPredictor(model.module)


def _fragment_file(folder: Path, sample_id: str) -> Path:
    """A sample's results wait in the journal, which lasts as long as the run can be resumed."""
    return RunFolder(folder.parent).journal / "predictions" / f"{digest(sample_id)}.part"


def _overview_pictures(output: SampleOutput) -> dict[str, Image.Image]:
    """The image and its two id maps. Stronger detections lie in front, so the map holds for any score threshold."""
    truth, prediction = output.sample.truth, output.prediction
    scale = min(LONGEST_SIDE / max(truth.runs.size), 1)
    size = tuple(max(round(side * scale), 1) for side in truth.runs.size)
    layers = {
        "truth": truth.runs.id_map(size, truth.runs.areas()),
        "prediction": prediction.runs.id_map(size, -prediction.scores),
    }
    if output.sample.image is not None:
        layers["image"] = output.sample.picture().permute(1, 2, 0)
    return {name: thumbnail(layer.cpu().numpy()) for name, layer in layers.items()}


def _crop_pictures(
    prediction: Detections, picture: torch.Tensor | None, detection: ReviewedDetection
) -> dict[str, Image.Image]:
    """The image and the mask around one detection."""
    # The prediction may be from a second pass, so the detection is found again by its box and score.
    box_distances = (prediction.boxes - prediction.boxes.new_tensor(detection["box"])).abs().sum(1)
    nearest = (box_distances + (prediction.scores - detection["score"]).abs()).argmin()
    runs = prediction.runs.select(torch.arange(len(prediction), device=nearest.device) == nearest)
    x, y, width, height = runs.boxes()[0].tolist()
    margin = max(width, height, 32) // 2
    top, bottom = max(y - margin, 0), min(y + height + margin, runs.size[0])
    left, right = max(x - margin, 0), min(x + width + margin, runs.size[1])
    in_crop = runs.table - runs.table.new_tensor([[0], [left], [top], [top]])
    layers = {"prediction": RleMasks(in_crop, 1, (bottom - top, right - left)).masks()[0].int()}
    if picture is not None:
        layers["image"] = picture.permute(1, 2, 0)[top:bottom, left:right]
    return {name: thumbnail(layer.cpu().numpy()) for name, layer in layers.items()}


def _save_crops(
    folder: Path, detections: Sequence[ReviewedDetection], predict_again: PredictAgain, first_number: int
) -> list[Example]:
    """Write a crop of each detection, reading each image once. Returns them with the most confident first."""
    detections_by_id: dict[str, list[ReviewedDetection]] = {}
    for detection in detections:
        detections_by_id.setdefault(detection["id"], []).append(detection)
    crops: list[Example] = []
    for sample_id, sample_detections in detections_by_id.items():
        output = predict_again(sample_id)
        if len(output.prediction) == 0:
            continue
        picture = None if output.sample.image is None else output.sample.picture()
        for detection in sample_detections:
            pictures = _crop_pictures(output.prediction, picture, detection)
            files = save_pictures(folder, str(first_number + len(crops)), pictures)
            crops.append(
                {
                    "id": sample_id,
                    "score": detection["score"],
                    "detection": detection["detection"],
                    "rank": "review",
                    "files": files,
                }
            )
    return sorted(crops, key=lambda crop: -crop["score"])
