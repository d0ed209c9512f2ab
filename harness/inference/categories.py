"""Which class of the dataset each class of an instance model stands for."""

from collections.abc import Mapping, Sequence

from ..errors import UserError, count, did_you_mean, format_list
from ..labels import LabelSpace, name_key
from ..log import warn
from .channels import LabelMismatch

ClassMap = Mapping[str, str | None]
"""`model.class_map`: a name or a number of the model's, to a class of the dataset or to nothing."""

_WAYS_OUT = (
    "State the pairs, as in model.class_map={theirs:ours,other:null}, or ignore classes with "
    "metrics.class_agnostic=true."
)


def class_index(name: str | None, labels: LabelSpace) -> int | None:
    if name in labels.names:
        return labels.names.index(name)
    return next((i for i, own in enumerate(labels.names) if name and name_key(own) == name_key(name)), None)


def read_class_map(class_map: ClassMap, labels: LabelSpace) -> dict[str, int | None]:
    """The class index for each key, in the form that `name_key` gives it."""
    for theirs, ours in class_map.items():
        if ours is not None and class_index(ours, labels) is None:
            raise UserError(
                f"model.class_map sends {theirs} to {ours}, which is not among the dataset's classes: "
                f"{format_list(labels.names, 20)}.{did_you_mean(ours, labels.names)}"
            )
    return {name_key(theirs): class_index(ours, labels) for theirs, ours in class_map.items()}


def _by_table(outputs: Sequence[str | None], labels: LabelSpace, class_map: ClassMap) -> list[int | None]:
    table = read_class_map(class_map, labels)
    names = [name_key(name) if name and name_key(name) in table else str(i) for i, name in enumerate(outputs)]
    if unknown := [theirs for theirs in class_map if name_key(theirs) not in names]:
        raise UserError(
            f"model.class_map names {format_list(unknown)}, which the model does not have. Its classes are "
            f"{format_list((name or i for i, name in enumerate(outputs)), 20)}."
        )
    return [table.get(key, class_index(name, labels)) for key, name in zip(names, outputs, strict=True)]


def match_classes(
    outputs: Sequence[str | None], labels: LabelSpace, class_map: ClassMap | None = None, agnostic: bool = False
) -> list[int | None]:
    """The class index for each of the model's classes. The detections of one with None are dropped.

    Names decide, and one side's may be a part of the other's. Classes without names go by position.
    """
    found = [class_index(name, labels) for name in outputs]
    if class_map:
        found = _by_table(outputs, labels, class_map)
        if all(index is None for index in found):
            raise UserError("model.class_map leaves the model no class of the dataset. Map at least one.")
    elif agnostic:
        found = [index or 0 for index in found]
    elif not any(outputs):
        if len(outputs) != len(labels):
            raise LabelMismatch(
                f"The model has {count(len(outputs), 'unnamed class')}, but the dataset has {len(labels)}: "
                f"{format_list(labels.names)}. Name them with model.classes=[...]. {_WAYS_OUT}"
            )
        if len(labels) > 1:
            warn(
                "classes_by_position",
                "The weights name no classes, so they are taken in the dataset's order: "
                f"{format_list(labels.names, 20)}. "
                "State them with model.classes=[...].",
            )
        found = list(range(len(labels)))
    elif None in found and not set(found) >= set(range(len(labels))):
        raise LabelMismatch(
            f"The model's classes ({format_list(outputs)}) are not the dataset's ({format_list(labels.names)}). "
            f"{_WAYS_OUT}"
        )
    if dropped := [outputs[i] or i for i, index in enumerate(found) if index is None]:
        warn(
            "detections_dropped",
            "Detections of these classes of the model are dropped, "
            f"as they are not scored here: {format_list(dropped)}.",
        )
    return found
