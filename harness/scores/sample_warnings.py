"""What a run must say when its images are too few, or too alike, for its intervals to hold."""

from collections.abc import Sequence

import numpy as np

from ..schema import RunWarning
from .jackknife import FEWEST_IMAGES

ENOUGH_IMAGES = 50
"""From here on, the intervals of mIoU and AP were measured to hold at least 92% of the time."""
_ALIKE = 0.3
_STANDARD_ERRORS = 3.5


def neighbour_correlation(image_scores: Sequence[float]) -> tuple[float, int]:
    """The rank correlation of each image's score with the next one's, and the number of such pairs."""
    scores = np.asarray(image_scores, np.float64)
    _, value_of_image, ties = np.unique(scores[~np.isnan(scores)], return_inverse=True, return_counts=True)
    if len(ties) < 2:
        return 0.0, 0
    ranks = (ties.cumsum() - ties / 2)[value_of_image]
    ranks -= ranks.mean()
    return float(ranks[1:] @ ranks[:-1] / (ranks @ ranks)), len(ranks) - 1


def sample_warnings(images: int, image_scores: Sequence[float], has_groups: bool) -> list[RunWarning]:
    warnings = []
    if FEWEST_IMAGES <= images < ENOUGH_IMAGES:
        text = (
            f"With {images} images, the 95% confidence intervals may be too narrow. They come close to 95% coverage "
            f"from about {ENOUGH_IMAGES} images."
        )
        warnings.append(RunWarning("small_sample", text))
    correlation, pairs = neighbour_correlation(image_scores)
    if not has_groups and correlation > _ALIKE and correlation * np.sqrt(pairs) > _STANDARD_ERRORS:
        text = (
            f"Neighbouring images score alike (correlation {correlation:.2f}), as the frames of a video do, so "
            "intervals over images are too narrow for new footage. For intervals over groups, give "
            "dataset.clip_length=FRAMES, or name a column with dataset.group."
        )
        warnings.append(RunWarning("similar_neighbours", text))
    return warnings
