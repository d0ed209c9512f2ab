"""Masks that were smoothed or resized, and so hold blends of their classes' values or colours."""

import numpy as np

from ...labels import LabelSpace
from ..remarks import remark

SOFT_EDGE_RULES = ("refuse", "nearest", "ignore")


def blended_values(values: np.ndarray, labels: LabelSpace) -> np.ndarray:
    """True where a value lies between those of two classes, and is no value of the dataset."""
    between = (values > min(labels.values)) & (values < max(labels.values))
    blended: np.ndarray = between & ~np.isin(values, list(labels.index_by_value))
    return blended


def nearest_of_two(values: np.ndarray, labels: LabelSpace) -> np.ndarray:
    """The nearer class's value. A tie goes to the higher."""
    low, high = sorted(labels.values)
    return np.where(values >= (low + high) / 2, high, low)


def nearest_colours(colours: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """For each of the colours, (N, 3), the row of the nearest among the candidates."""
    nearest, least = np.zeros(len(colours), np.intp), np.full(len(colours), np.inf)
    for row, candidate in enumerate(candidates.astype(np.int32)):
        distances = np.square(colours - candidate).sum(axis=1)
        nearest[distances < least] = row
        least = np.minimum(least, distances)
    return nearest


def soft_edge_advice(pixels: str, can_take_nearest: bool) -> str:
    nearest = "dataset.soft_edges=nearest gives them the nearest class, and " if can_take_nearest else ""
    return f"If these {pixels} are blends along smoothed edges, {nearest}dataset.soft_edges=ignore leaves them out."


def remark_on_blends(source: object, rule: str, pixels: int) -> None:
    outcome = "gave the nearest class to" if rule == "nearest" else "took as ignored"
    remark("soft_edges", source, f"dataset.soft_edges={rule} {outcome} {{pixels}} that had no class.", pixels)
