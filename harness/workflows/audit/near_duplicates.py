"""Copies among very many images, and how to tell a copy from a similar frame."""

import numpy as np

from ...scores.similarity import nearest

_EXACT_UP_TO = 2048
_CHUNK = 4096
_SAMPLED = 6
"""Rows, and columns, of each half of a signature that the first pass looks at."""
_MARGIN = 0.15
"""How far that pass may underrate a pair: about five standard errors at a similarity of 0.8."""
_SAME_SIMILARITY = 0.8
_SAME_GREY_LEVELS = 5


def _sampled(signatures: np.ndarray) -> np.ndarray:
    """The places are symmetric, so that flipping the sample equals sampling the flipped."""
    side = signatures.shape[1]
    half = np.linspace(1, side // 2 - 2, _SAMPLED).round().astype(int)
    places = np.concatenate([half, side - 1 - half[::-1]])
    return signatures[:, places[:, None], places].astype(np.float32)


def best_matches(signatures: np.ndarray, among: np.ndarray, least: float) -> list[tuple[int, int, float]]:
    """Each signature's best match, as (its index, the match's, similarity), where the similarity reaches `least`.

    In a large set, a seventh of each signature picks the pairs that are then compared in full.
    """
    found, similarity = np.zeros(len(signatures), int), np.zeros(len(signatures))

    def compare(rows: np.ndarray, columns: np.ndarray) -> None:
        matches, own = nearest(signatures[rows].astype(np.float32), among[columns].astype(np.float32))
        better = own > similarity[rows]
        found[rows[better]], similarity[rows[better]] = columns[matches[better]], own[better]

    if len(among) <= _EXACT_UP_TO:
        for start in range(0, len(signatures), _CHUNK):
            compare(np.arange(start, min(start + _CHUNK, len(signatures))), np.arange(len(among)))
    else:
        sampled = _sampled(signatures)
        for start in range(0, len(among), _CHUNK):
            matches, rough = nearest(sampled, _sampled(among[start : start + _CHUNK]))
            likely = np.flatnonzero(rough >= least - _MARGIN)
            for first in range(0, len(likely), 128):
                rows = likely[first : first + 128]
                compare(rows, start + np.unique(matches[rows]))
    return [(int(row), int(found[row]), float(similarity[row])) for row in np.flatnonzero(similarity >= least)]


def is_same_picture(first: np.ndarray, second: np.ndarray, similarity: float) -> bool:
    """Whether two grey thumbnails agree in every place, but for a flip, a turn, brightness and contrast.

    Frames of a fixed camera are as similar as copies on the whole, but differ where something has moved.
    """
    ours, theirs = (own.astype(np.float64) - own.mean() for own in (first, second))
    if similarity < _SAME_SIMILARITY or not theirs.any():
        return False
    theirs *= ours.std() / theirs.std()
    turned = (np.rot90(side, turns) for side in (theirs, theirs[::-1]) for turns in range(4))
    return any(np.abs(ours - own).max() <= _SAME_GREY_LEVELS for own in turned)
