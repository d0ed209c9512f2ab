"""Which class of the dataset each class of an instance model stands for."""

from collections.abc import Sequence

from ..class_maps import ClassMap
from ..errors import UserError, count, did_you_mean, format_list
from ..labels import LabelSpace, name_key
from ..log import warn
from .channels import LabelMismatch

_REMEDY = (
    "Map the model's classes to the dataset's, as in model.class_map={theirs:ours,other:null}, or ignore classes with "
    "metrics.class_agnostic=true."
)


def class_index(name: str | None, labels: LabelSpace) -> int | None:
    """The index of the dataset's class of this name. An exact match wins over one by `name_key`."""
    if name in labels.names:
        return labels.names.index(name)
    if name:
        for index, class_name in enumerate(labels.names):
            if name_key(class_name) == name_key(name):
                return index
    return None


def read_class_map(class_map: ClassMap, labels: LabelSpace) -> dict[str, int | None]:
    """The class index for each key, in the form that `name_key` gives it."""
    indices = {}
    for model_class, dataset_class in class_map.items():
        index = class_index(dataset_class, labels)
        if dataset_class is not None and index is None:
            raise UserError(
                f"model.class_map maps {model_class} to {dataset_class}, which is not among the dataset's classes: "
                f"{format_list(labels.names, 20)}.{did_you_mean(dataset_class, labels.names)}"
            )
        indices[name_key(model_class)] = index
    return indices


def match_classes(
    outputs: Sequence[str | None], labels: LabelSpace, class_map: ClassMap | None = None, agnostic: bool = False
) -> list[int | None]:
    """The class index for each of the model's classes. The detections of one with None are dropped.

    Classes are matched by name, and either side may have only a subset of the other's. Unnamed ones go by position.
    """
    if class_map:
        indices = _by_class_map(outputs, labels, class_map)
    elif agnostic:
        indices = [class_index(name, labels) or 0 for name in outputs]  # Any class will do for an unknown one.
    elif any(outputs):
        indices = _by_name(outputs, labels)
    else:
        indices = _by_position(len(outputs), labels)
    dropped = [outputs[position] or position for position, index in enumerate(indices) if index is None]
    if dropped:
        warn(
            "detections_dropped",
            "Detections of these classes of the model are dropped, as they are not scored here: "
            f"{format_list(dropped)}.",
        )
    return indices


def _by_class_map(outputs: Sequence[str | None], labels: LabelSpace, class_map: ClassMap) -> list[int | None]:
    """The class map refers to an output by its name or its position. Outputs that it leaves out go by name."""
    table = read_class_map(class_map, labels)
    keys = []
    for position, name in enumerate(outputs):
        if name and name_key(name) in table:
            keys.append(name_key(name))
        else:
            keys.append(str(position))
    if unknown := [model_class for model_class in class_map if name_key(model_class) not in keys]:
        model_classes = [name or position for position, name in enumerate(outputs)]
        raise UserError(
            f"model.class_map names {format_list(unknown)}, which the model does not have. Its classes are "
            f"{format_list(model_classes, 20)}."
        )
    indices = [table.get(key, class_index(name, labels)) for key, name in zip(keys, outputs, strict=True)]
    if all(index is None for index in indices):
        raise UserError("model.class_map maps none of the model's classes to a class of the dataset. Map at least one.")
    return indices


def _by_name(outputs: Sequence[str | None], labels: LabelSpace) -> list[int | None]:
    indices = [class_index(name, labels) for name in outputs]
    covers_dataset = set(indices).issuperset(range(len(labels)))
    if None in indices and not covers_dataset:
        raise LabelMismatch(
            f"The model's classes ({format_list(outputs)}) are not the dataset's ({format_list(labels.names)}). "
            f"{_REMEDY}"
        )
    return indices


def _by_position(output_count: int, labels: LabelSpace) -> list[int | None]:
    if output_count == 1 < len(labels):
        raise LabelMismatch(
            f"The model has 1 unnamed class, but the dataset has {len(labels)}: {format_list(labels.names)}. If it "
            "finds objects of any class, as SAM does, add metrics.class_agnostic=true. If it finds one of these "
            "classes, name that with model.classes=[...]."
        )
    if output_count != len(labels):
        raise LabelMismatch(
            f"The model has {count(output_count, 'unnamed class')}, but the dataset has {len(labels)}: "
            f"{format_list(labels.names)}. Name them with model.classes=[...]. {_REMEDY}"
        )
    if len(labels) > 1:
        warn(
            "classes_by_position",
            "The weights name no classes, so they are taken in the dataset's order: "
            f"{format_list(labels.names, 20)}. State them with model.classes=[...].",
        )
    return list(range(len(labels)))
