"""What the distribution check keeps of one image."""

from typing import NotRequired, TypedDict

import numpy as np


class SurveyRecord(TypedDict):
    id: str
    split: str
    role: str
    """`synthetic`, `real` or `held_out`. Empty for an image that is only searched for duplicates."""
    domain: str | None
    file: str
    """A digest of the image file."""
    signature: np.ndarray
    pixels: NotRequired[list[int]]
    """The number of pixels of each class."""
    colour: NotRequired[dict[str, float]]
    outline: NotRequired[float]
    features: NotRequired[np.ndarray]
    confusion: NotRequired[list[list[int]]]
    """The sparse confusion matrix of the judge's prediction against the mask."""
