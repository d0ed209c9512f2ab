"""Checks that the images and the labels of a split belong together."""

from ..errors import UserError, count, some
from .base import SegmentationData, Split


def check_labels(data: SegmentationData, split: Split, saving: bool = False) -> None:
    """Refuse a split without labels, unless its predictions are what is wanted."""
    if data.has_labels and not split.labelled and not saving:
        raise UserError(data.no_labels(split.name))


def check_pairs(data: SegmentationData, split: Split, needs_images: bool) -> None:
    """Refuse a split of which only a part could be used."""
    unlabelled = [item for item in split.items if item.truth is None] if split.labelled else []
    imageless = [item for item in split.items if item.image is None] if needs_images else []
    if len(imageless) == len(split.items):
        raise UserError(
            f"The {split.name} split of {data.name} has labels but no images, which a model needs. "
            "Give the images' folder, or score saved predictions with model=predictions."
        )
    problems = [
        f"{count(len(items), kind)} without {partner}: {some((i.image or i.truth or i.id for i in items), 3)}"
        for items, kind, partner in [(unlabelled, "image", "labels"), (imageless, "label file", "an image")]
        if items
    ]
    if problems:
        advice = "If masks' names end in something like _mask, set dataset.mask_suffix=_mask."
        raise UserError(
            f"The {split.name} split of {data.name} has {'; and '.join(problems)}. "
            + (advice if len(problems) == 2 else "Add the missing files, or remove their partners.")
        )
