"""Counting by runs gives what counting each pixel gives."""

from collections import Counter

import numpy as np
import pytest
import torch

from segharness.metrics.confusion import confusion_cells


@pytest.mark.parametrize(("size", "dtype"), [(2, np.uint8), (41, np.uint8), (256, np.uint8), (1501, np.int16)])
@pytest.mark.parametrize("longest_run", [1, 3, 40])
def test_the_cells_are_the_pixels_pairs_in_order(size, dtype, longest_run):
    random = np.random.default_rng(size + longest_run)
    for height, width in [(1, 1), (1, 9), (7, 1), (90, 131)]:
        pixels = height * width
        truth, prediction = (
            random.integers(size, size=pixels).repeat(random.integers(1, longest_run + 1, pixels))[:pixels]
            for _ in range(2)
        )
        truth[-1] = prediction[-1] = size - 1
        pairs = Counter(zip(truth.tolist(), prediction.tolist(), strict=True))
        stored_by_rows = torch.from_numpy(truth.astype(dtype)).view(height, width)
        stored_by_columns = torch.from_numpy(prediction).view(height, width).T.contiguous().T
        assert confusion_cells(stored_by_rows, stored_by_columns, size) == sorted(
            [*pair, n] for pair, n in pairs.items()
        )


def test_counts_grow_past_two_to_the_24():
    zeros = torch.zeros(4097, 4097, dtype=torch.uint8)
    assert confusion_cells(zeros, zeros, 2) == [[0, 0, 16_785_409]]
