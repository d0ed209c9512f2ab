"""Near-duplicates, from the signatures of images."""

import numpy as np

from .statistic import ratio

_LEAST_DETAIL = 0.1
"""The root mean square below which a signature is of a blank image, which resembles nothing."""
_BLOCK = 1024


def _unit(signatures: np.ndarray) -> np.ndarray:
    flat = signatures.reshape(len(signatures), -1)
    lengths = np.linalg.norm(flat, axis=1, keepdims=True)
    return ratio(flat, lengths * (lengths >= _LEAST_DETAIL * np.sqrt(flat.shape[1])), empty=0).astype(np.float32)


def nearest(signatures: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each signature's best match and their similarity, under every flip and quarter turn. None matches itself."""
    known, found, similarity = _unit(among).T, [], []
    for start in range(0, len(signatures), _BLOCK):
        block = signatures[start : start + _BLOCK]
        best = np.full((len(block), len(among)), -1, np.float32)
        for side in (block, block[:, ::-1]):
            for turns in range(4):
                np.maximum(best, _unit(np.rot90(side, turns, (1, 2))) @ known, out=best)
        if signatures is among:
            np.fill_diagonal(best[:, start:], -1)
        found.append(best.argmax(axis=1))
        similarity.append(best.max(axis=1).clip(0, 1))
    return np.concatenate(found), np.concatenate(similarity)
