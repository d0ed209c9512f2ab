"""Loading in which an unreadable file costs only itself."""

from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field

import numpy as np

from ...data.inputs import InputData
from ...data.sample import Item, Sample
from ...engine.module import SampleReader
from ...errors import UserError
from .schema import Unreadable


@dataclass
class InputSample(Sample):
    no_data: np.ndarray | None = field(default=None, kw_only=True)
    """True where the image has no data, (H, W)."""
    error: str | None = field(default=None, kw_only=True)
    """Why there is no image."""


@dataclass(frozen=True)
class InputReader(SampleReader):
    data: InputData

    def __call__(self, item: Item) -> InputSample:
        try:
            sample = super().__call__(item)
            sample.file_name = self.data.image_name(item)
            no_data = self.data.read_no_data(item, sample)
            if no_data is not None and self.data.has_class_masks:
                # Pixels that are in no share need no warning. Those that lack only some bands still do.
                left_out = no_data.sum()
                sample.remarks = [
                    remark for remark in sample.remarks if remark["code"] != "no_data" or remark["pixels"] > left_out
                ]
            return InputSample(**vars(sample), no_data=no_data)
        except UserError as error:
            return InputSample(item.id, None, None, None, item.tags, error=str(error))


class ReadableBatches:
    """A loader's batches without the samples that have an error, which `unreadable` gains."""

    def __init__(self, loader: Iterable[list[Sample]], unreadable: list[Unreadable]) -> None:
        self.loader, self.unreadable = loader, unreadable

    def __len__(self) -> int:
        assert isinstance(self.loader, Sized)
        return len(self.loader)

    def __iter__(self) -> Iterator[list[Sample]]:
        for batch in self.loader:
            for sample in batch:
                if isinstance(sample, InputSample) and sample.error is not None:
                    self.unreadable.append({"id": sample.id, "tags": dict(sample.tags), "error": sample.error})
            yield [sample for sample in batch if sample.image is not None]
