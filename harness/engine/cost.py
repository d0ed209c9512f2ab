"""Measuring a model's cost per image: on rank 0 alone, once every image is scored."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean, median
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from ..data.sample import Item, Sample, Size
from ..errors import count, format_list
from ..inference.memory import peak_growth, tensor_bytes
from ..inference.operations import (
    OperationCount,
    count_operations,
    count_parameters,
    has_shortcuts,
    runs_outside_torch,
    without_shortcuts,
)
from ..inference.predictor import Predictor
from ..log import note, warn
from ..metrics.cost import Cost
from ..schema import ModelCost
from .loop import predicting
from .module import predict_within_memory
from .plan import Evaluation, needs_of
from .runtime import Runtime

T = TypeVar("T")
Predict = Callable[[], object]


@dataclass(frozen=True)
class _ImageCost:
    size: Size
    seconds: list[float]
    memory: int | None
    published: OperationCount | None
    as_run: OperationCount | None
    """With the model's shortcuts, if it has any."""


def _spread_over(items: Sequence[Item], number: int) -> list[Item]:
    """The middle item of each of `number` equal parts. Neither the ranks nor resuming change the choice."""
    return [items[part[len(part) // 2]] for part in np.array_split(np.arange(len(items)), min(number, len(items)))]


def _plain_predictor(evaluation: Evaluation) -> Predictor:
    """The run's predictor, less the probabilities that only another metric asked for."""
    if not needs_of(evaluation.metrics):
        return evaluation.predictor
    predictor = evaluation.task.predictor(evaluation.model, evaluation.options.inference, frozenset())
    predictor.batch_size = evaluation.predictor.batch_size
    return predictor


def _hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    capabilities = torch.cpu.get_capabilities()
    processor = capabilities.get("cpu_name") or capabilities["architecture"]
    kind = torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else device.type
    return f"{processor} ({kind})"


def _seconds(predict: Predict, device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    predict()
    synchronize()
    return time.perf_counter() - start


def _unless_untraceable(key: str, trace: Callable[[], T]) -> T | None:
    """The images are scored by now, and a model that cannot be traced must not fail the run."""
    try:
        return trace()
    except Exception as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        warn("cost_incomplete", f"cost.{key} is left out, as tracing the model's operators failed ({reason}).")
        return None


def _peak_memory(model: nn.Module, predict: Predict, image: torch.Tensor, device: torch.device) -> int | None:
    if runs_outside_torch(model):
        return None
    growth = _unless_untraceable("peak_memory", partial(peak_growth, predict, device))
    return None if growth is None else growth + tensor_bytes([*model.parameters(), *model.buffers(), image])


def _measure_image(
    model: nn.Module, predict: Predict, sample: Sample, settings: Cost, warm_sizes: set[Size], device: torch.device
) -> _ImageCost:
    assert sample.image is not None
    size = sample.size or (sample.image.shape[1], sample.image.shape[2])
    if size not in warm_sizes:
        warm_sizes.add(size)
        for _ in range(settings.warmup):
            predict()
    seconds = [_seconds(predict, device) for _ in range(settings.repeats)]
    memory = _peak_memory(model, predict, sample.image, device)
    counting = partial(count_operations, model, predict)
    with without_shortcuts(model):
        published = _unless_untraceable("macs", counting)
    as_run = _unless_untraceable("macs_as_run", counting) if has_shortcuts(model) else None
    return _ImageCost(size, seconds, memory, published, as_run)


def _mean_macs(counts: Sequence[OperationCount | None]) -> int | None:
    macs = [operations.macs for operations in counts if operations is not None]
    return round(fmean(macs)) if len(macs) == len(counts) and any(macs) else None


def _warn_of_gaps(cost: ModelCost, images: Sequence[_ImageCost]) -> None:
    if cost["macs"] is None and all(image.published for image in images):
        unknown = f" It cannot count {format_list(cost['uncounted_operators'])}." if cost["uncounted_operators"] else ""
        warn("cost_incomplete", f"cost.macs is left out: no convolution or matrix product was seen.{unknown}")
    elif cost["macs"] is not None and cost["uncounted_operators"]:
        names = format_list(cost["uncounted_operators"], 10)
        warn("cost_incomplete", f"cost.macs is a lower bound: it leaves out {names}, for which there is no formula.")
    if cost["parameters"] is None:
        warn(
            "cost_incomplete",
            "cost.parameters is left out: the model exposes no parameters, as happens with frozen TorchScript or "
            "quantised models.",
        )


def measure_cost(evaluation: Evaluation, settings: Cost, runtime: Runtime) -> ModelCost:
    """From the decoded image on the device to its prediction there, one image at a time."""
    model, options = evaluation.model.module, evaluation.options
    predictor, items = _plain_predictor(evaluation), _spread_over(evaluation.split.items, settings.images)
    note(f"Measuring the model's cost on {count(len(items), 'image')}.")
    images: list[_ImageCost] = []
    warm_sizes: set[Size] = set()
    with predicting(predictor, runtime):
        for item in items:
            sample = evaluation.read_sample(item).to(runtime.device)
            if options.transform is not None:
                sample = options.transform(sample)
            predict = partial(predict_within_memory, predictor, [sample], options.batch_size == "auto")
            images.append(_measure_image(model, predict, sample, settings, warm_sizes, runtime.device))

    counts = [image.published for image in images]
    peaks = [image.memory for image in images if image.memory is not None]
    milliseconds = [1000 * seconds for image in images for seconds in image.seconds]
    cost: ModelCost = {
        "parameters": count_parameters(model) or None,
        "macs": _mean_macs(counts),
        "latency_ms": 1000 * fmean(median(image.seconds) for image in images),
        "peak_memory": max(peaks) if len(peaks) == len(images) else None,
        "uncounted_operators": sorted({name for operations in counts if operations for name in operations.uncounted}),
        "latency_range_ms": [min(milliseconds), max(milliseconds)],
        "device": _hardware_name(runtime.device),
        "accelerator": runtime.device.type,
        "threads": torch.get_num_threads(),
        "precision": runtime.precision,
        "batch_size": predictor.batch_size,
        "images": [item.id for item in items],
        "sizes": [list(image.size) for image in images],
        "warmup": settings.warmup,
        "repeats": settings.repeats,
    }
    if (as_run := _mean_macs([image.as_run for image in images])) not in (None, cost["macs"]):
        cost["macs_as_run"] = as_run
    _warn_of_gaps(cost, images)
    return cost
