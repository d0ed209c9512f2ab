"""Making the records of saved predictions in the loader's workers.

No model needs the masks on a device, and handing them to the main process costs more than counting them.
"""

from dataclasses import dataclass, field, replace

from ..data.sample import Item
from ..garbage_collection import collector_paused
from ..metrics.base import MetricCallback
from ..results.journal import encode_record
from .module import RecordedSample, SampleReader, predict_batch
from .plan import Evaluation

# Records are small, so a batch may be large. Short runs keep enough batches for all workers to end together.
_LARGEST_BATCH, _FEWEST_BATCHES = 32, 32


@dataclass(frozen=True)
class _RecordingReader(SampleReader):
    metrics: list[MetricCallback] = field(default_factory=list)

    @collector_paused()
    def __call__(self, item: Item) -> RecordedSample:
        assert self.saved is not None
        outputs = predict_batch(self.saved, [super().__call__(item)])
        for metric in self.metrics:
            metric.add_to(outputs)
        return RecordedSample(
            item.id, image=None, truth=None, size=None, encoded_record=encode_record(outputs[0].record)
        )


def recorded_in_loader(evaluation: Evaluation) -> Evaluation:
    """The evaluation to make the pass with: if nothing else needs the masks, its loader takes over its metrics."""
    reader, options, metrics = evaluation.read_sample, evaluation.options, evaluation.metrics
    if reader.saved is None or options.writes_predictions or not all(metric.runs_in_loader for metric in metrics):
        return evaluation
    if options.batch_size == "auto":
        batch_size = min(len(evaluation.split.items) // _FEWEST_BATCHES, _LARGEST_BATCH)
        evaluation.predictor.batch_size = max(batch_size, evaluation.predictor.batch_size)
    return replace(evaluation, read_sample=_RecordingReader(**vars(reader), metrics=metrics), metrics=[])
