"""Putting detections in order."""

import numpy as np


def starts_group(sorted_keys: np.ndarray) -> np.ndarray:
    """Whether each key differs from the one before it."""
    starts = np.ones(len(sorted_keys), bool)
    np.not_equal(sorted_keys[1:], sorted_keys[:-1], out=starts[1:])
    return starts


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable `argsort` of whole numbers from 0. numpy sorts those of up to 16 bits in linear time."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")


def by_class_and_score(label: np.ndarray, score: np.ndarray, tie_break: np.ndarray) -> np.ndarray:
    """`np.lexsort((tie_break, -score, label))`, without its slow stable sort of floats."""
    order = stable_order(tie_break)
    _, place = np.unique(-score[order], return_inverse=True)
    # Keys that end in their position are distinct, so any sort is stable.
    position_bits = len(order).bit_length()
    keys = np.sort(place << position_bits | np.arange(len(order)))
    order = order[keys & (2**position_bits - 1)]
    return order[stable_order(label[order])]
