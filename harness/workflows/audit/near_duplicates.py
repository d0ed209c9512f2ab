"""Near-duplicate search in large sets, and a test that tells a duplicate from a similar frame."""

import numpy as np

from ...scores.similarity import nearest

_EXACT_UP_TO = 2048
_CHUNK = 4096
_REFINED_AT_ONCE = 128
_SAMPLED = 6
"""Rows, and columns, of each half of a signature that the first pass looks at."""
_MARGIN = 0.15
"""How far that pass may underrate a pair: about five standard errors at a similarity of 0.8."""
_SAME_SIMILARITY = 0.8
_SAME_GREY_LEVELS = 5


def _subsample(signatures: np.ndarray) -> np.ndarray:
    """Keep a few rows and columns. They lie symmetrically, so subsampling commutes with flipping."""
    side = signatures.shape[1]
    half = np.linspace(1, side // 2 - 2, _SAMPLED).round().astype(int)
    positions = np.concatenate([half, side - 1 - half[::-1]])
    return signatures[:, positions[:, None], positions].astype(np.float32)


def best_matches(signatures: np.ndarray, candidates: np.ndarray, min_similarity: float) -> list[tuple[int, int, float]]:
    """Each signature's best candidate, as (its index, the candidate's, similarity), if that reaches `min_similarity`.

    In a large set, a first pass on a seventh of each signature picks the pairs that are then compared in full.
    """
    best_match = np.zeros(len(signatures), int)
    best_similarity = np.zeros(len(signatures))

    def compare_in_full(rows: np.ndarray, columns: np.ndarray) -> None:
        matches, similarity = nearest(signatures[rows].astype(np.float32), candidates[columns].astype(np.float32))
        better = similarity > best_similarity[rows]
        best_match[rows[better]] = columns[matches[better]]
        best_similarity[rows[better]] = similarity[better]

    if len(candidates) <= _EXACT_UP_TO:
        for start in range(0, len(signatures), _CHUNK):
            compare_in_full(np.arange(start, min(start + _CHUNK, len(signatures))), np.arange(len(candidates)))
    else:
        subsampled = _subsample(signatures)
        for start in range(0, len(candidates), _CHUNK):
            matches, rough_similarity = nearest(subsampled, _subsample(candidates[start : start + _CHUNK]))
            likely = np.flatnonzero(rough_similarity >= min_similarity - _MARGIN)
            for first in range(0, len(likely), _REFINED_AT_ONCE):
                rows = likely[first : first + _REFINED_AT_ONCE]
                compare_in_full(rows, start + np.unique(matches[rows]))
    matched = np.flatnonzero(best_similarity >= min_similarity)
    return [(int(row), int(best_match[row]), float(best_similarity[row])) for row in matched]


def is_same_picture(first: np.ndarray, second: np.ndarray, similarity: float) -> bool:
    """Whether two grey thumbnails agree at every pixel, up to a flip, a rotation, brightness and contrast.

    Frames of a fixed camera are as similar as duplicates overall, but differ where something has moved.
    """
    first = first.astype(np.float64) - first.mean()
    second = second.astype(np.float64) - second.mean()
    if similarity < _SAME_SIMILARITY or not second.any():
        return False
    second *= first.std() / second.std()
    orientations = (np.rot90(flipped, turns) for flipped in (second, second[::-1]) for turns in range(4))
    return any(np.abs(first - oriented).max() <= _SAME_GREY_LEVELS for oriented in orientations)
