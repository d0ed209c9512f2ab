"""How many pixels of each class the masks of a dataset hold."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from .base import SegmentationData
from .sample import Item


def class_pixels(data: SegmentationData, items: Sequence[Item]) -> np.ndarray:
    """int64 (items, classes), without the ignored pixels."""
    classes = len(data.labels)

    def of(item: Item) -> list[int]:
        truth = data.load(item, with_image=False).truth
        return torch.bincount(truth.flatten(), minlength=classes)[:classes].tolist()

    with ThreadPoolExecutor(4) as threads:
        return np.array(list(threads.map(of, items)), np.int64).reshape(len(items), classes)
