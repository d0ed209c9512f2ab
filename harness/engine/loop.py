"""Running a predictor: over a loader, or on one sample."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from lightning.pytorch import Callback

from ..data.sample import Sample
from ..inference.predictor import Predictor
from ..metrics.base import SampleOutput
from ..transforms.base import Transform
from .lightning_messages import explained_loop_failures
from .module import EvaluationModule, predict_batch
from .runtime import Runtime


def predict_all(
    predictor: Predictor,
    loader: Iterable[list[Sample]],
    callbacks: Sequence[Callback],
    runtime: Runtime,
    shrink: bool,
    transform: Transform | None = None,
) -> dict[str, float]:
    """Lightning's test loop, in which the callbacks get each batch's `SampleOutput`s. Returns each phase's seconds.

    With `shrink`, the batch is halved when the device runs out of memory.
    """
    module = EvaluationModule(predictor, shrink, transform).eval()
    with explained_loop_failures():
        runtime.trainer(callbacks).test(module, loader, verbose=False)
    return module.seconds


@contextmanager
def predicting(predictor: Predictor, runtime: Runtime) -> Iterator[None]:
    """For predictions outside the loop: on this rank alone, at the run's precision."""
    predictor.to(runtime.device).eval()
    with torch.inference_mode(), runtime.trainer([]).precision_plugin.forward_context(), explained_loop_failures():
        yield


def predict_one(
    predictor: Predictor, sample: Sample, runtime: Runtime, transform: Transform | None = None
) -> SampleOutput:
    with predicting(predictor, runtime):
        sample = sample.to(runtime.device)
        return predict_batch(predictor, [sample if transform is None else transform(sample)])[0]
