"""Making the records of saved predictions in the loader's workers.

No model needs the masks on a device, and handing them to the main process costs more than counting them.
"""

import gc
from dataclasses import dataclass, field, replace

from ..data.sample import Item
from ..garbage_collection import collector_paused
from ..metrics.base import MetricCallback
from ..results.journal import encode_record
from ..schema import Record
from .module import RecordedSample, SampleReader, predict_batch
from .plan import Evaluation

# Records are small, so a batch may be large. Short runs keep enough batches for all workers to end together.
_LARGEST_BATCH, _FEWEST_BATCHES = 32, 32


@dataclass(frozen=True)
class _RecordingReader(SampleReader):
    metrics: list[MetricCallback] = field(default_factory=list)
    in_order = False

    def __call__(self, item: Item) -> RecordedSample:
        with collector_paused():
            encoded_record = encode_record(self._record(item))
        # The collector may be off for the whole job. Whatever cycles this sample left are among the youngest objects.
        gc.collect(0)
        return RecordedSample(item.id, image=None, truth=None, size=None, encoded_record=encoded_record)

    def _record(self, item: Item) -> Record:
        assert self.saved is not None
        outputs = predict_batch(self.saved, [super().__call__(item)])
        for metric in self.metrics:
            metric.add_to(outputs)
        return outputs[0].record


def loader_can_record(evaluation: Evaluation) -> bool:
    """Whether the predictions are saved ones, and nothing but the metrics needs the masks."""
    return (
        evaluation.read_sample.saved is not None
        and not evaluation.options.writes_predictions
        and all(metric.runs_in_loader for metric in evaluation.metrics)
    )


def recorded_in_loader(evaluation: Evaluation) -> Evaluation:
    """The evaluation to make the pass with: where it can, its loader takes over its metrics."""
    if not loader_can_record(evaluation):
        return evaluation
    reader, options, metrics = evaluation.read_sample, evaluation.options, evaluation.metrics
    if options.batch_size == "auto":
        batch_size = min(len(evaluation.split.items) // _FEWEST_BATCHES, _LARGEST_BATCH)
        evaluation.predictor.batch_size = max(batch_size, evaluation.predictor.batch_size)
    return replace(evaluation, read_sample=_RecordingReader(**vars(reader), metrics=metrics), metrics=[])
