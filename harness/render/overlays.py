"""Regions drawn over a photo."""

from collections.abc import Sequence

import numpy as np

Colour = Sequence[int]


def overlay(
    photo: np.ndarray, ids: np.ndarray, colours: Sequence[Colour | None], fill: float, outline: int
) -> np.ndarray:
    """Tint and outline each region of an id map. Id 1 has the first colour, and 0 is the background.

    `fill` is the tint's opacity, and `outline` the width in pixels. A region whose colour is None is left out.
    """
    ids = np.minimum(ids, len(colours))
    is_drawn = np.array([False, *(colour is not None for colour in colours)])
    palette = np.array([(0, 0, 0), *((0, 0, 0) if colour is None else colour for colour in colours)], np.float32)
    # A pixel is on an edge if the id `outline` pixels above, below, left or right of it differs.
    padded = np.pad(ids, outline, "edge")
    shift = 2 * outline
    inner = np.s_[outline:-outline]
    neighbours = [padded[:-shift, inner], padded[shift:, inner], padded[inner, :-shift], padded[inner, shift:]]
    on_edge = np.any([neighbour != ids for neighbour in neighbours], axis=0)
    opacity = is_drawn[ids] * np.where(on_edge, np.float32(1), np.float32(fill))
    return (photo + (palette.take(ids, axis=0) - photo) * opacity[..., None]).astype(np.uint8)
