"""Checks that the images and the labels of a split belong together."""

from collections.abc import Sequence

from ..errors import UserError, count, format_list
from ..labels import single_class_warning
from ..log import warn
from .base import SegmentationData
from .sample import Item, Split


def check_labels(data: SegmentationData, split: Split, saving: bool = False) -> None:
    """Refuse a split without labels, unless its predictions are what is wanted."""
    if data.has_labels and not split.labelled and not saving:
        raise UserError(data.no_labels(split.name))
    # The scores repeat this, but only after a training run has been spent.
    if data.has_class_masks and split.labelled and len(data.scored_labels) == 1:
        warn("single_class", single_class_warning(data.scored_labels, 0))


def describe_unpaired(unlabelled: Sequence[Item], imageless: Sequence[Item]) -> str:
    """Count the files of each side that lack a partner, and name the first few."""
    clauses = []
    for items, kind, partner in [(unlabelled, "image", "labels"), (imageless, "label file", "an image")]:
        if items:
            files = [item.image or item.truth or item.id for item in items]
            clauses.append(f"{count(len(items), kind)} without {partner}: {format_list(files, 3)}")
    return "; and ".join(clauses)


def check_pairs(data: SegmentationData, split: Split, needs_images: bool) -> None:
    """Refuse a split of which only a part could be used. Where no image is needed, a missing one draws a warning."""
    unlabelled = [item for item in split.items if item.truth is None] if split.labelled else []
    imageless = [item for item in split.items if item.image is None]
    if len(imageless) == len(split.items):
        if needs_images:
            raise UserError(
                f"The {split.name} split of {data.name} has labels but no images, which a model needs. "
                "Give the images' folder, or score saved predictions with model=predictions."
            )
        imageless = []
    problem = f"The {split.name} split of {data.name} has {describe_unpaired(unlabelled, imageless)}."
    if unlabelled and imageless:
        raise UserError(f"{problem} If masks' names end in something like _mask, set dataset.mask_suffix=_mask.")
    if unlabelled or (imageless and needs_images):
        raise UserError(f"{problem} Add the missing files, or remove the unpaired ones.")
    if imageless:
        warn(
            "unpaired_files",
            f"{problem} Saved predictions need no image, so all are scored. Check that they belong to this split.",
        )


def check_trainable(data: SegmentationData, split: Split) -> None:
    check_labels(data, split)
    check_pairs(data, split, needs_images=True)
