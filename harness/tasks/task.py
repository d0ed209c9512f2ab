"""What evaluation and training ask of a task."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..data.base import SegmentationData
from ..data.sample import Sample, Split
from ..data.windows import SceneWindow
from ..errors import UserError, did_you_mean
from ..inference.model import LoadedModel
from ..inference.predictor import Predictor
from ..inference.protocol import InferenceSettings
from ..labels import name_key
from ..metrics.base import MetricCallback, SampleOutput
from ..results.examples import RANKS, Example
from ..schema import CheckpointMetadata, Record
from ..scores.summary import Summary
from .objective import Loss, Objective
from .registry import view_of
from .tally import Tally

PredictAgain = Callable[[str], SampleOutput]
"""Loads a sample by its id, with its image where there is one. Its prediction is unpacked, or made again."""


class Task:
    """The half of a task that needs torch; `TaskView` is the other. `options` are the `metrics.*` keys."""

    option_keys: Collection[str] = ()
    """The keys of `options` that this task reads."""
    tally: type[Tally] | None = None
    """What counts and draws the predictions of `segharness predict`."""
    images_shown_per_example = len(RANKS)
    """The most images that `save_examples` asks for, for each of `examples_per_group`."""

    def __init__(self, data: SegmentationData, options: Mapping[str, Any]) -> None:
        self.data, self.options = data, options

    def metrics(self) -> list[MetricCallback]:
        """The callbacks that make the task's records."""
        raise NotImplementedError

    @classmethod
    def default_stride(cls, window: int) -> int:
        """The step between tiles, unless the user, a checkpoint or a benchmark gives one."""
        return window

    def check_model_family(self, family: str | None) -> None:
        """Refuse a kind of model before its weights are fetched."""

    def predictor(self, model: LoadedModel, inference: InferenceSettings, needs: frozenset[str]) -> Predictor:
        """Raises `LabelMismatch` if the model predicts other classes than the dataset has."""
        raise NotImplementedError

    def unused_settings(self) -> dict[str, str]:
        """The keys that do nothing in this task, each with the reason."""
        unused = {}
        for key in self.options:
            if key not in self.option_keys:
                hint = did_you_mean(f"metrics.{key}", [f"metrics.{name}" for name in (*self.option_keys, "extra")])
                unused[f"metrics.{key}"] = f"no metric of {self.data.name} uses it.{hint}"
        return unused

    def keys_to_tune(self) -> list[str]:
        """The keys of `options` that were given as `val`, and that `tune` chooses. No record may depend on them."""
        return []

    def check_tuning(self, model: LoadedModel, validation: Split, scored: Split) -> None:
        """Refuse, before any image is scored, if this model cannot be tuned on one split and scored on the other."""

    def check_tuning_records(self, model: LoadedModel, records: Sequence[Record]) -> None:
        """Refuse or warn if the validation split's records give nothing to choose by."""

    def tune(self, records: Sequence[Record]) -> dict[str, Any]:
        """The best value for each of `keys_to_tune`, from the records of the validation split."""
        return {}

    def describe(self, model: LoadedModel) -> dict[str, Any]:
        """The task's part of the protocol."""
        return {"labels": self.data.labels.describe()}

    def head_classes(self) -> list[str]:
        """The class names of a new head's outputs."""
        return self.data.labels.outputs

    def head_mismatch(self, outputs: Sequence[str | None]) -> str | None:
        """Why a head with these outputs does not fit the dataset. None if it fits."""
        names = self.head_classes()
        fits = len(outputs) == len(names) and all(
            output is None or name_key(output) == name_key(name) for output, name in zip(outputs, names, strict=True)
        )
        if fits:
            return None
        return f"The model's classes {list(outputs)} are not the dataset's, {names}."

    def objective(self, model: LoadedModel, loss: Loss, class_amounts: np.ndarray) -> Objective:
        """`class_amounts` are the training split's pixels, or objects, of each class."""
        raise UserError(f"Models cannot be trained on {self.data.name}. Use segharness evaluate.")

    def describe_training(self, class_amounts: np.ndarray) -> CheckpointMetadata:
        """The task's part of a checkpoint's metadata."""
        return {"train_pixels": None}

    def save_prediction(self, folder: Path, output: SampleOutput) -> None:
        """Write one sample's prediction into `predictions/`, on the rank that made it."""
        raise UserError(f"save_predictions=true does not apply to {self.data.name}. Leave it out.")

    def collect_predictions(self, folder: Path, records: Sequence[Record]) -> None:
        """Join the samples' predictions, if the task's format is one file."""

    def join_windows(self, folder: Path, windows: Sequence[SceneWindow]) -> None:
        """Join the predictions of each scene's windows, under `dataset.window`."""

    def pack_prediction(self, output: SampleOutput) -> dict[str, Tensor]:
        """What `save_examples` needs of a prediction. With none, each example is predicted again."""
        return {}

    def unpack_prediction(self, tensors: Mapping[str, Tensor], sample: Sample) -> Any:
        """The prediction for `save_examples`, from what `pack_prediction` returned."""
        raise NotImplementedError

    def save_examples(
        self,
        folder: Path,
        records: Sequence[Record],
        summary: Summary,
        examples_per_group: int,
        predict_again: PredictAgain,
    ) -> list[Example]:
        """Write thumbnails for the report, and return their index."""
        return []


def task_of(data: SegmentationData, options: Mapping[str, Any]) -> Task:
    return view_of(data.task).task_class()(data, options)


def prediction_path(folder: Path, sample_id: str, extension: str) -> Path:
    """The file for a sample's prediction. Ids come from users' files, and must not lead out of the folder."""
    components = sample_id.split("/")
    if any(component in ("", ".", "..") or "\0" in component for component in components):
        raise UserError(f"The sample id {sample_id!r} cannot name a file inside {folder}. Rename the sample.")
    return folder.joinpath(*components[:-1], components[-1] + extension)
