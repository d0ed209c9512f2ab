"""Head, middle and tail classes."""

from collections.abc import Sequence

import numpy as np

GROUPS = ("head", "middle", "tail")


def frequency_groups(pixels: Sequence[float] | np.ndarray) -> dict[str, list[int]]:
    """Rank the classes by their pixels and cut into thirds, the remainder going to the middle.

    Classes without a pixel cannot be ranked, and join the tail.
    """
    order = np.argsort(-np.asarray(pixels, np.float64), kind="stable").tolist()
    ranked = int(np.count_nonzero(pixels))
    third = ranked // 3
    return {"head": order[:third], "middle": order[third : ranked - third], "tail": order[ranked - third :]}
