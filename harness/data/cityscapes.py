"""The Cityscapes benchmark for pixel-level semantic labelling."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from ..errors import count, format_list
from ..labels import LabelSpace
from ..log import warn
from .cityscapes_submission import warn_of_frames, write_submission
from .formats.masks import read_class_mask
from .layouts import Folders, LocalBenchmark
from .objects import ObjectSample, with_objects
from .sample import File, Item, Sample, Source, Split

# In the order of the train ids. Name: label id, category, colour.
_CLASSES = {
    "road": (7, "flat", (128, 64, 128)),
    "sidewalk": (8, "flat", (244, 35, 232)),
    "building": (11, "construction", (70, 70, 70)),
    "wall": (12, "construction", (102, 102, 156)),
    "fence": (13, "construction", (190, 153, 153)),
    "pole": (17, "object", (153, 153, 153)),
    "traffic light": (19, "object", (250, 170, 30)),
    "traffic sign": (20, "object", (220, 220, 0)),
    "vegetation": (21, "nature", (107, 142, 35)),
    "terrain": (22, "nature", (152, 251, 152)),
    "sky": (23, "sky", (70, 130, 180)),
    "person": (24, "human", (220, 20, 60)),
    "rider": (25, "human", (255, 0, 0)),
    "car": (26, "vehicle", (0, 0, 142)),
    "truck": (27, "vehicle", (0, 0, 70)),
    "bus": (28, "vehicle", (0, 60, 100)),
    "train": (31, "vehicle", (0, 80, 100)),
    "motorcycle": (32, "vehicle", (0, 0, 230)),
    "bicycle": (33, "vehicle", (119, 11, 32)),
}
_IGNORED = {
    **{0: "unlabelled", 1: "ego vehicle", 2: "rectification border", 3: "out of roi", 4: "static", 5: "dynamic"},
    **{6: "ground", 9: "parking", 10: "rail track", 14: "guard rail", 15: "bridge", 16: "tunnel", 18: "polegroup"},
    **{29: "caravan", 30: "trailer"},
}
# The benchmark's constants, in pixels.
_AVERAGE_SIZES = {
    "person": 3462.4756337644,
    "rider": 3930.4788056518,
    "car": 12794.0202738185,
    "truck": 27855.1264367816,
    "bus": 35732.1511111111,
    "train": 67583.7075812274,
    "motorcycle": 6298.7200839748,
    "bicycle": 4672.3249222261,
}
_IDS, _CATEGORY_OF_CLASS, _COLOURS = zip(*_CLASSES.values(), strict=True)
_CATEGORIES = {
    category: [name for name, row in _CLASSES.items() if row[1] == category] for category in _CATEGORY_OF_CLASS
}
LABELS = replace(
    LabelSpace.of([*_CLASSES, _IGNORED[0]], [*_IDS, 0], [*_COLOURS, (0, 0, 0)], list(_IGNORED), predict_ignored=False),
    ignored_names=tuple(_IGNORED.values()),
)
_CARAVAN_OR_TRAILER = replace(
    LabelSpace.of(["caravan", "trailer"], [29, 30], ignore=[*range(29), 31, 32, 33]),
    colour_table=LABELS.colour_table,
)
_LABEL_IDS, _INSTANCE_IDS = "_gtFine_labelIds", "_gtFine_instanceIds"


class Cityscapes(LocalBenchmark):
    """5,000 finely labelled street frames of 1024 x 2048 (Cordts et al. 2016; for non-commercial use).

    19 of the label ids are scored, in 7 categories. The test split has no public labels. `root` holds
    `{leftImg8bit,gtFine}/{train,val,test}/CITY`.
    """

    name = "cityscapes"
    labels = LABELS
    object_categories = _CATEGORIES
    default_corruptions = ("camera", "air")
    layouts = (Folders("leftImg8bit/{split}", "gtFine/{split}", image_suffix="_leftImg8bit", mask_suffix=_LABEL_IDS),)
    how_to_get = (
        "Register at cityscapes-dataset.com, and unpack leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip into "
        "one folder."
    )

    def __init__(self, root: str | None = None) -> None:
        super().__init__(root)
        self.published_sizes = {"train": 2_975, "val": 500, "test": 1_525}

    def list_items(self, split: str) -> list[Item]:
        items = super().list_items(split)
        # The test split's masks are placeholders, in which every pixel is ignored.
        return [replace(item, truth=None) for item in items] if split == "test" else items

    def tags_of(self, item: Item) -> dict[str, str]:
        return {"city": item.id.partition("_")[0]}

    def sample_aliases(self, item: Item) -> list[str]:
        return [f"{item.id}_leftImg8bit", f"{item.id}_gtFine_labelTrainIds"]

    def sample_of_prediction(self, name: str) -> str:
        """As in the official script, anything may follow the frame's city, sequence and number."""
        frame = re.match(r"[^_]+_\d{6}_\d{6}", name)
        return frame[0] if frame else name

    def prediction_encodings(self) -> Mapping[str, LabelSpace]:
        """Models with a twentieth output write 19 for it."""
        return {"train_ids": self.labels.renumbered(range(19), [255, 19])}

    def scoring_files(self, item: Item) -> Mapping[str, Source]:
        if not isinstance(item.truth, File):
            return {}
        path = item.truth.path.with_name(f"{item.id}{_INSTANCE_IDS}.png")
        return {"instance_ids": File(path)} if os.path.lexists(path) else {}

    def load_for_scoring(self, item: Item, with_image: bool = True) -> Sample:
        sample = self.load(item, with_image)
        source = self.scoring_files(item).get("instance_ids")
        return sample if source is None else with_objects(sample, source, self.labels, _AVERAGE_SIZES)

    def inspect_saved_mask(self, sample: Sample, file: Source, indices: torch.Tensor) -> None:
        """The official category iIoU takes a predicted caravan or trailer for a vehicle, though both are ignored."""
        if isinstance(sample, ObjectSample) and (indices == self.labels.void).any():
            kinds = read_class_mask(file, _CARAVAN_OR_TRAILER, self.options.palette)
            predicted = torch.from_numpy(kinds != _CARAVAN_OR_TRAILER.void)
            stretched = functional.interpolate(predicted[None, None].byte(), sample.size, mode="nearest-exact")
            sample.category_only = {"vehicle": stretched[0, 0].bool()}

    def scoring(self, split: Split) -> dict[str, Any]:
        lacking = [item.id for item in split.items if not self.scoring_files(item)]
        if split.labelled and lacking:
            warn(
                "scores_left_out",
                f"iIoU is left out, as there is no *{_INSTANCE_IDS}.png beside the class mask of "
                f"{count(len(lacking), 'frame')}: {format_list(lacking, 3)}. They are in gtFine_trainvaltest.zip.",
            )
        return {"class_categories": _CATEGORIES} | ({} if lacking else {"average_sizes": _AVERAGE_SIZES})

    def no_labels(self, split: str) -> str:
        if split != "test":
            return (
                f"{self.root} has no gtFine/{split}/CITY/*{_LABEL_IDS}.png, so there is nothing to score. Unpack "
                "gtFine_trainvaltest.zip there, or use save_predictions=true."
            )
        return (
            "The test split of Cityscapes has no public labels, so it cannot be scored here. Score the validation "
            "split with dataset.split=val, or add submission=true to write the zip that the test server takes."
        )

    def check_submission(self, split: Split) -> None:
        warn_of_frames(split, (self.published_sizes or {})["test"])

    def write_submission(self, split: Split, predictions: Path, target: Path) -> None:
        write_submission([item.id for item in split.items], predictions, self.labels, target)
