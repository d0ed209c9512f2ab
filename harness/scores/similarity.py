"""Near-duplicates, from the signatures of images."""

import numpy as np

from .statistic import ratio

_MIN_DETAIL = 0.1
"""The root mean square below which a signature is of a blank image, which resembles nothing."""
_CHUNK_ROWS = 1024


def _unit_vectors(signatures: np.ndarray) -> np.ndarray:
    """(images, side, side) signatures as float32 rows of length 1. A blank image's row is 0."""
    flat = signatures.reshape(len(signatures), -1)
    lengths = np.linalg.norm(flat, axis=1, keepdims=True)
    has_detail = lengths >= _MIN_DETAIL * np.sqrt(flat.shape[1])
    return ratio(flat, lengths * has_detail, empty=0).astype(np.float32)


def nearest(signatures: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each signature's best match, as an index into `among`, and their cosine similarity.

    Every flip and quarter turn is tried. If both arguments are the same array, no signature matches itself.
    """
    candidates = _unit_vectors(among).T
    matches, similarities = [], []
    for start in range(0, len(signatures), _CHUNK_ROWS):
        chunk = signatures[start : start + _CHUNK_ROWS]
        best = np.full((len(chunk), len(among)), -1, np.float32)
        for flipped in (chunk, chunk[:, ::-1]):
            for turns in range(4):
                np.maximum(best, _unit_vectors(np.rot90(flipped, turns, (1, 2))) @ candidates, out=best)
        if signatures is among:
            np.fill_diagonal(best[:, start:], -1)
        matches.append(best.argmax(axis=1))
        similarities.append(best.max(axis=1).clip(0, 1))
    return np.concatenate(matches), np.concatenate(similarities)
