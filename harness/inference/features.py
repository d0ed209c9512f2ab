"""A feature vector for each image, from the model or from the cache."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.sample import Sample
from ..errors import NotFinite, UserError
from ..files import atomic_file, digest
from ..log import warn
from .predictor import Predictor, equal_size_batches

CACHE_VERSION = 1


class FeatureCache:
    """One file per image, named by the image's digest, in a folder named by the digest of the extractor's identity."""

    def __init__(self, root: Path, identity: Any) -> None:
        self.folder = root / f"features-v{CACHE_VERSION}" / digest(json.dumps(identity, sort_keys=True))
        self._writable = True

    def _path(self, sample: Sample) -> Path:
        name = "-".join(sample.digests[kind] for kind in ("image", "transform") if kind in sample.digests)
        return self.folder / f"{name}.npy"

    def get(self, sample: Sample) -> np.ndarray | None:
        try:
            vector = np.load(self._path(sample), allow_pickle=False)
            valid = vector.ndim == 1 and vector.dtype == np.float32 and np.isfinite(vector).all()
        except Exception:  # A missing or damaged file is computed again.
            return None
        return vector if valid else None

    def put(self, sample: Sample, vector: np.ndarray) -> None:
        if not self._writable:
            return
        try:
            with atomic_file(self._path(sample)) as file:
                np.save(file, vector)
        except UserError:
            self._writable = False
            warn(
                "cache_unwritable",
                f"Features are not cached, as {self.folder} cannot be written. Set SEGHARNESS_CACHE to a folder.",
            )


def _in_full_precision(device: torch.device) -> bool:
    tf32 = device.type == "cuda" and (torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.allow_tf32)
    return torch.get_default_dtype() == torch.float32 and not (tf32 or torch.is_autocast_enabled(device.type))


class FeaturePredictor(Predictor):
    """The model gets each image as it was decoded: resizing is part of the extractor."""

    def __init__(self, model: nn.Module, cache: FeatureCache | None = None) -> None:
        super().__init__()
        self.model, self.cache = model, cache

    def describe(self) -> dict[str, Any]:
        name = getattr(self.model, "extractor", type(self.model).__name__)
        return {"extractor": {"name": name, **getattr(self.model, "settings", {})}}

    def predict(self, samples: Sequence[Sample]) -> list[np.ndarray]:
        images: list[Any] = [sample.picture() for sample in samples]
        cache = self.cache if _in_full_precision(images[0].device) else None
        vectors: list[Any] = [None if cache is None else cache.get(sample) for sample in samples]
        missing = [(index, image) for index, image in enumerate(images) if vectors[index] is None]
        for indices, batch in equal_size_batches(missing, self.batch_size):
            for index, vector in zip(indices, self._extract(batch), strict=True):
                if not np.isfinite(vector).all():
                    raise NotFinite(
                        f"The features of {samples[index].id} are NaN or infinite. "
                        "Check the weights, or try trainer.precision=32-true."
                    )
                vectors[index] = vector
                if cache is not None:
                    cache.put(samples[index], vector)
        return vectors

    def _extract(self, batch: Tensor) -> np.ndarray:
        features = self.model(batch)
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != len(batch):
            raise UserError("A feature extractor must return one vector per image, as a tensor of shape (B, D).")
        return features.float().cpu().numpy()
