"""Two settings' scores on each image, as plots."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..render.figures import BLUE, GREY, plot, shorten_label
from ..render.page import Block, Columns
from ..schema import Results, info_of

_MAX_SCATTER_POINTS = 1000


def _draw_pairs(scores: np.ndarray, names: Sequence[str], is_percent: bool, axes: Any) -> None:
    low, high = scores.min() - 2, scores.max() + 2
    if scores.min() >= 0:
        low = max(low, 0)
    if is_percent:
        high = min(high, 100)
    axes.plot([low, high], [low, high], color=GREY, lw=1)
    step = math.ceil(scores.shape[1] / _MAX_SCATTER_POINTS)
    axes.plot(*scores[:, ::step], "o", color=BLUE, alpha=0.55, ms=4.5, mew=0, clip_on=False)
    axes.set(xlim=(low, high), ylim=(low, high), xlabel=shorten_label(names[0], 50), ylabel=shorten_label(names[1], 40))


def _draw_gains(gains: np.ndarray, axes: Any) -> None:
    limit = max(np.abs(gains).max(), 0.1)
    axes.stairs(*np.histogram(gains, 31, (-limit, limit)), fill=True, color=BLUE, alpha=0.8)
    axes.axvline(0, color=GREY, lw=1)
    axes.locator_params("y", integer=True)
    axes.set(xlabel="run minus baseline, points", ylabel="images")


def image_score_plots(results: Results, names: Sequence[str], image_scores: Sequence[np.ndarray]) -> list[Block]:
    """A scatter plot of the baseline's and the run's scores per image, and a histogram of their differences."""
    headline = info_of(results, str(results["headline"]))
    scores = np.array(image_scores)
    if headline.is_percent:
        scores = 100 * scores
    scores = scores[:, ~np.isnan(scores).any(axis=0)]
    if not scores.size:
        return []
    gains = scores[1] - scores[0]
    side, leads = ("Below", -gains) if headline.lower_is_better else ("Above", gains)
    unit = f", in {headline.unit}" if headline.unit else ""
    pairs_caption = f"Each image's own {headline.label}{unit}. {side} the line, the run is ahead."
    if len(gains) > _MAX_SCATTER_POINTS:
        pairs_caption += " A sample of the images is shown."
    gains_caption = f"The run is ahead on {(leads > 0).sum():,} of the images, and behind on {(leads < 0).sum():,}."
    scatter = plot(partial(_draw_pairs, scores, names, headline.is_percent), pairs_caption, name="image-scores")
    histogram = plot(partial(_draw_gains, gains), gains_caption, name="image-differences")
    return [Columns([scatter, histogram])]
