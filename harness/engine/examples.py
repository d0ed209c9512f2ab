"""The report's examples, which can be chosen only once every image is scored."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from ..data.sample import Sample
from ..errors import UserError
from ..files import atomic_file, digest, read_bytes
from ..metrics.base import SampleOutput
from ..results.examples import write_examples
from ..results.folder import RunFolder
from ..schema import Record
from ..scores.summary import Summary
from .loop import predicting
from .module import predict_batch
from .plan import Evaluation
from .runtime import Runtime

# With this many images on a rank for each that is shown, predicting those again costs a twentieth of the pass.
_IMAGES_PER_SHOWN = 20
# An untrained model's noisy masks could fill the disk.
_MOST_BYTES_PER_PIXEL, _SMALL_FILE_BYTES = 4, 2**20


def _kept_file(folder: RunFolder, sample: Sample) -> Path:
    """In the journal, which lasts as long as the run can be resumed. A sample whose files change gets another name."""
    return folder.journal / "examples" / f"{digest(sample.id, str(sorted(sample.digests.items())))}.safetensors"


class PredictionKeeper(Callback):
    """In a short run of a model, stores what an example would need of each prediction."""

    def __init__(self, evaluation: Evaluation, folder: RunFolder, world_size: int) -> None:
        self.task, self.folder = evaluation.task, folder
        shown = evaluation.options.examples * self.task.images_shown_per_example
        is_short = len(evaluation.split.items) <= _IMAGES_PER_SHOWN * shown * world_size
        self.keeps = is_short and evaluation.model.is_live and bool(evaluation.metrics)

    def on_test_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        for output in outputs if self.keeps else ():
            tensors = self.task.pack_prediction(output)
            height, width = output.sample.size or (0, 0)
            most_bytes = max(_MOST_BYTES_PER_PIXEL * height * width, _SMALL_FILE_BYTES)
            if tensors and sum(tensor.nbytes for tensor in tensors.values()) <= most_bytes:
                # safetensors refuses views that share their memory.
                on_host = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
                with atomic_file(_kept_file(self.folder, output.sample)) as file:
                    file.write(safetensors.torch.save(on_host))


def save_examples(
    evaluation: Evaluation, folder: RunFolder, runtime: Runtime, records: Sequence[Record], summary: Summary
) -> None:
    """On rank 0. Each chosen image is read again, and is predicted again only if its prediction was not kept."""
    examples_per_group = evaluation.options.examples
    if not (examples_per_group and evaluation.metrics):
        return
    items = {item.id: item for item in evaluation.split.items}

    @lru_cache(maxsize=1)
    def predict_again(sample_id: str) -> SampleOutput:
        sample = evaluation.read_sample(items[sample_id])
        if sample.image is None:
            # Saved predictions are scored without images, so a missing or odd one costs only its thumbnail.
            with suppress(UserError):
                shown = evaluation.data.load(items[sample_id])
                sample.image, sample.bands = shown.image, shown.bands
        with predicting(evaluation.predictor, runtime):
            if transform := evaluation.options.transform:
                sample = transform(sample.to(runtime.device))
            if tensors := _kept_tensors(folder, sample):
                on_host = sample.without_margins().to(torch.device("cpu"))
                return SampleOutput(on_host, evaluation.task.unpack_prediction(tensors, on_host))
            return predict_batch(evaluation.predictor, [sample.to(runtime.device)])[0]

    if examples := evaluation.task.save_examples(folder.examples, records, summary, examples_per_group, predict_again):
        write_examples(folder.examples, examples)


def _kept_tensors(folder: RunFolder, sample: Sample) -> dict[str, torch.Tensor] | None:
    """None if the file was not written, or is damaged."""
    try:
        return safetensors.torch.load(read_bytes(_kept_file(folder, sample)))
    except (UserError, safetensors.SafetensorError):
        return None
