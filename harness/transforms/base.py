"""The seam between loading and predicting."""

import json
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor

from ..data.sample import Sample
from ..files import digest, to_json_types
from ..schema import RunWarning


class Transform:
    """Changes each image on the model's device. The labels stay, so it must move no pixel."""

    setting: str
    """The override that asks for it, for messages."""

    def describe(self) -> dict[str, Any]:
        """All that decides the changed images. It joins the protocol, and the key of whatever is cached of them."""
        raise NotImplementedError

    def apply(self, image: Tensor, sample_id: str = "") -> Tensor:
        """A new (bands, H, W) image of the same shape, type and device. Any randomness follows from the id."""
        raise NotImplementedError

    def warnings(self) -> list[RunWarning]:
        """What a reader of the scores must know."""
        return []

    @cached_property
    def _description_digest(self) -> str:
        return digest(json.dumps(to_json_types(self.describe()), sort_keys=True))

    def __call__(self, sample: Sample) -> Sample:
        assert sample.image is not None
        digests = {**sample.digests, "transform": digest(self._description_digest, sample.id)}
        return replace(sample, image=self.apply(sample.image, sample.id), digests=digests)
