"""Running a predictor: over a loader, or on one sample."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from lightning.pytorch import Callback

from ..data.sample import Sample
from ..inference.cpu.allocator import freed_memory_kept
from ..inference.predictor import Predictor, SavedPredictions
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
    with explained_loop_failures(), _memory_for(predictor, runtime):
        runtime.trainer(callbacks).test(module, loader, verbose=False)
    return module.seconds


def _memory_for(predictor: Predictor, runtime: Runtime) -> AbstractContextManager[None]:
    runs_a_model = not isinstance(predictor, SavedPredictions)
    return freed_memory_kept() if runs_a_model and runtime.uses_fast_kernels else nullcontext()


@contextmanager
def predicting(predictor: Predictor, runtime: Runtime) -> Iterator[None]:
    """For predictions outside the loop: on this rank alone, at the run's precision."""
    predictor.to(runtime.device).eval()
    precision = runtime.trainer([]).precision_plugin.forward_context()
    with torch.inference_mode(), precision, explained_loop_failures(), _memory_for(predictor, runtime):
        yield


def predict_one(predictor: Predictor, sample: Sample, runtime: Runtime) -> SampleOutput:
    with predicting(predictor, runtime):
        return predict_batch(predictor, [sample.to(runtime.device)])[0]
