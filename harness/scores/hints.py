"""Patterns in a confusion matrix that point to a fault in the files and not in the model."""

import numpy as np

from ..errors import format_list
from ..labels import LabelSpace, single_class_warning
from ..schema import RunWarning
from .statistic import defined_mean, ratio

# A relabelling is worth a hint when it adds this much mIoU and multiplies it by this much.
_MIN_GAIN, _MIN_FACTOR = 0.15, 1.5
# It must also beat the commonest class everywhere by this much, or any model that predicts one class would get it.
_MIN_LEAD = 0.05


def file_fault_hints(matrix: np.ndarray, labels: LabelSpace) -> list[RunWarning]:
    """`matrix` is the (truth, prediction) matrix of the whole split. Its last row and column are the ignored value."""
    numbering = _relabelling(matrix[:-1], labels)
    if numbering is None:
        numbering = _counted_from_zero(matrix, labels)
    hints = {"single_class": _single_class(matrix, labels), "class_numbering": numbering}
    return [RunWarning(code, text) for code, text in hints.items() if text]


def _counted_from_zero(matrix: np.ndarray, labels: LabelSpace) -> str | None:
    """A hint that the predictions count from 0 where the classes count from 1.

    Unlike `_relabelling`, this works even if the model is too weak for a shift to raise its score.
    """
    if labels.predict_ignored or labels.ignored != (0,):
        return None
    predicts_zero, predicts_last_class = matrix[:-1, -1].any(), matrix[:, -2].any()
    if not predicts_zero or predicts_last_class:
        return None
    return (
        f"The predictions hold 0, which is no class, and never {labels.values[-1]}, so they may count the classes "
        "from 0. Nothing was changed; check how they were written. If so, add model.encoding=minus_one."
    )


def _single_class(matrix: np.ndarray, labels: LabelSpace) -> str | None:
    """A hint that the masks hold only one class."""
    labelled = np.flatnonzero(matrix[:-1].sum(axis=1))
    if len(labelled) != 1:
        return None
    if len(labels) == 1 or not matrix[-1].any() or 255 not in labels.ignored:
        return single_class_warning(labels, int(labelled[0]))
    return (
        f"The masks hold only {labels.values[labelled[0]]} and the ignored value 255, so just one class is "
        "scored. If 255 marks the object, add dataset.values=[0,255]."
    )


def _relabelled_miou(matrix: np.ndarray, mapping: np.ndarray) -> float:
    """The mIoU of a (classes, classes + 1) matrix if each predicted index `i` were `mapping[i]`."""
    classes = len(matrix)
    is_a_class = np.flatnonzero(mapping < classes)
    correct = np.bincount(mapping[is_a_class], matrix[mapping[is_a_class], is_a_class], classes)
    predicted = np.bincount(mapping, matrix.sum(axis=0), classes + 1)[:-1]
    union = matrix.sum(axis=1) + predicted - correct
    return float(defined_mean(ratio(correct, union)))


def _relabelling(matrix: np.ndarray, labels: LabelSpace) -> str | None:
    """A hint that renumbering the predictions would raise mIoU by much. `matrix` is (classes, classes + 1)."""
    miou = _relabelled_miou(matrix, np.arange(matrix.shape[1]))
    if miou * _MIN_FACTOR > 1:
        return None
    target_miou = max(miou + _MIN_GAIN, miou * _MIN_FACTOR)
    labelled = matrix.sum(axis=1)
    if (present := np.count_nonzero(labelled)) > 1:
        commonest_class_miou = labelled.max() / labelled.sum() / present
        target_miou = max(target_miou, commonest_class_miou + _MIN_LEAD)
    for description, mapping in _candidate_mappings(matrix, labels, target_miou).items():
        new_miou = _relabelled_miou(matrix, mapping)
        if new_miou >= target_miou:
            return (
                f"The predictions may number the classes differently: {description} would raise mIoU from "
                f"{100 * miou:.1f} to {100 * new_miou:.1f}. Nothing was changed; check how they were written. "
                "Saved masks state their values with model.encoding."
            )
    return None


def _candidate_mappings(matrix: np.ndarray, labels: LabelSpace, target_miou: float) -> dict[str, np.ndarray]:
    """The mappings of predicted indices that are worth trying, by their descriptions. The simplest come first."""
    values = [*labels.values, *labels.ignored[:1]]
    index_of = {value: index for index, value in enumerate(values)}
    identity = np.arange(matrix.shape[1])
    mappings = {}
    for shift, description in [(1, "adding 1 to every predicted value"), (-1, "taking 1 from every predicted value")]:
        shifted = identity.copy()
        shifted[: len(values)] = [index_of.get(value + shift, labels.void) for value in values]
        mappings[description] = shifted
    pair_iou = ratio(matrix, matrix.sum(1, keepdims=True) + matrix.sum(0, keepdims=True) - matrix, empty=0)
    # No assignment beats each class's best IoU, and that bound spares most runs a slow import.
    upper_bound = pair_iou.max(axis=1)[matrix.any(axis=1)].mean()
    if upper_bound >= target_miou:
        best = _best_assignment(pair_iou)
        moved = np.flatnonzero(matrix.any(axis=0) & (best != identity) & (best != labels.void))
        moves = [f"{values[index]} as {values[best[index]]}" for index in moved]
        mappings[f"reading the predicted value {format_list(moves, 8)}"] = best
    return mappings


def _best_assignment(pair_iou: np.ndarray) -> np.ndarray:
    """The one-to-one mapping with the highest total IoU. The predicted index that is left over is ignored."""
    from scipy.optimize import linear_sum_assignment

    truth, predicted = linear_sum_assignment(pair_iou, maximize=True)
    mapping = np.full(pair_iou.shape[1], len(pair_iou))
    mapping[predicted] = truth
    return mapping
