"""Patterns in a confusion matrix that point to a fault in the files and not in the model."""

import numpy as np

from ..errors import format_list
from ..labels import LabelSpace, single_class_warning
from ..schema import RunWarning
from .statistic import defined_mean, ratio

# A relabelling is worth a hint when it adds this much mIoU and multiplies it by this much.
_GAIN, _FACTOR = 0.15, 1.5


def suspicions(matrix: np.ndarray, labels: LabelSpace) -> list[RunWarning]:
    """`matrix` is the pooled one, with the row and column of the ignored value."""
    numbering = _relabelling(matrix[:-1], labels) or _counted_from_zero(matrix, labels)
    hints = {"single_class": _single_class(matrix, labels), "class_numbering": numbering}
    return [RunWarning(code, text) for code, text in hints.items() if text]


def _counted_from_zero(matrix: np.ndarray, labels: LabelSpace) -> str | None:
    """This shows even where the model is too weak for a shift to raise its score."""
    if labels.predict_ignored or labels.ignored != (0,) or not matrix[:-1, -1].any() or matrix[:, -2].any():
        return None
    return (
        f"The predictions hold 0, which is no class, and never {labels.values[-1]}, so they may count the classes "
        "from 0. Nothing was changed; check how they were written."
    )


def _single_class(matrix: np.ndarray, labels: LabelSpace) -> str | None:
    labelled = np.flatnonzero(matrix[:-1].sum(axis=1))
    if len(labelled) != 1:
        return None
    if len(labels) == 1 or not matrix[-1].any() or 255 not in labels.ignored:
        return single_class_warning(labels, int(labelled[0]))
    return (
        f"The masks hold only {labels.values[labelled[0]]} and the ignored value 255, so just one class is "
        "scored. If 255 marks the object, add dataset.values=[0,255]."
    )


def _miou(matrix: np.ndarray, meant: np.ndarray) -> float:
    """The mIoU if each predicted index stood for the one in `meant`."""
    moved = np.zeros_like(matrix)
    np.add.at(moved.T, meant, matrix.T)
    right = np.diagonal(moved)
    return float(defined_mean(ratio(right, moved.sum(axis=1) + moved.sum(axis=0)[:-1] - right)))


def _relabelling(matrix: np.ndarray, labels: LabelSpace) -> str | None:
    values = [*labels.values, *labels.ignored[:1]]
    index = {value: i for i, value in enumerate(values)}
    same = np.arange(matrix.shape[1])
    now = _miou(matrix, same)
    if now * _FACTOR > 1:
        return None
    options = {}
    for step, words in [
        (1, "adding 1 to every predicted value"),
        (-1, "taking 1 from every predicted value"),
    ]:
        options[words] = same.copy()
        options[words][: len(values)] = [index.get(value + step, labels.void) for value in values]
    worthwhile = max(now + _GAIN, now * _FACTOR)
    overlap = ratio(matrix, matrix.sum(1, keepdims=True) + matrix.sum(0, keepdims=True) - matrix, empty=0)
    # No assignment beats each class's best overlap, and that bound spares most runs a slow import.
    if overlap.max(axis=1)[matrix.any(axis=1)].mean() >= worthwhile:
        best = _best_assignment(overlap)
        moved = np.flatnonzero(matrix.any(axis=0) & (best != same) & (best != labels.void))
        moves = [f"{values[i]} as {values[best[i]]}" for i in moved]
        options[f"reading the predicted value {format_list(moves, 8)}"] = best
    for words, meant in options.items():
        if (then := _miou(matrix, meant)) >= worthwhile:
            return (
                f"The predictions may number the classes differently: {words} would raise mIoU from "
                f"{100 * now:.1f} to {100 * then:.1f}. Nothing was changed; check how they were written."
            )
    return None


def _best_assignment(overlap: np.ndarray) -> np.ndarray:
    from scipy.optimize import linear_sum_assignment

    truth, predicted = linear_sum_assignment(overlap, maximize=True)
    meant = np.full(overlap.shape[1], len(overlap))
    meant[predicted] = truth
    return meant
