"""The white button mushroom benchmark (Károly et al. 2025, arXiv:2512.08747).

A model is trained on the synthetic SynWBM, and scored with no fine-tuning on M18K and on a set of on-field
images. All three call the white button mushroom `WB`, as M18K does, so the weights need no class table.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import UserError, format_list, require_choice
from ..labels import name_key
from .coco import ROBOFLOW_FILE, CocoData, roboflow_splits
from .folder import list_pairs
from .formats.coco_file import CocoImage
from .formats.parquet import has_parquet, hub_table, local_table, unused_revision
from .hub import table_items
from .instance_masks import IdMapReader, single_class_labels
from .instances import Id, InstanceData, Instances
from .listing import existing_folder, find_root, subfolder, walk
from .sample import Item, Size, Source, Split

WHITE_BUTTON = "WB"
SYNWBM = "ABC-iRobotics/SynWBM"
_SYNWBM_CONFIGS = ("blender", "sdxl")


class M18K(CocoData):
    """Photos of beds, as a Roboflow export: `<split>/_annotations.coco.json` beside the images.

    The classes are `BB` (baby bella) and `WB`. Many real mushrooms have no label. `variety="white"` keeps
    the images whose labels are all `WB`, and that one class.
    """

    def __init__(self, root: str | None = None, variety: str = "white") -> None:
        require_choice("dataset.variety", variety, ["white", "all"])
        if root is None or not roboflow_splits(existing_folder(root, "dataset.root")):
            lacks = f", which {root} does not" if root else ""
            raise UserError(
                f"m18k needs dataset.root=DIR, the folder that holds test/{ROBOFLOW_FILE}{lacks}. "
                "Download its COCO export by hand, from the link at github.com/abdollahzakeri/m18k, and unpack it."
            )
        super().__init__(root=root, name="m18k")
        self._variety = variety
        self.published_sizes = {"test": 20 if variety == "white" else 42}

    def categories(self) -> dict[Id, str]:
        categories = super().categories()
        if self._variety == "all":
            return categories
        white = {
            category_id: name for category_id, name in categories.items() if name_key(name) == name_key(WHITE_BUTTON)
        }
        if not white:
            raise UserError(
                f"{self.root} has no class {WHITE_BUTTON}, only {format_list(categories.values())}. "
                "Check that it is M18K, or score every image with dataset.variety=all."
            )
        self.unscored_categories = {
            category_id: name for category_id, name in categories.items() if category_id not in white
        }
        return white

    def list_items(self, split: str) -> list[Item]:
        if split not in self.own_splits:
            raise UserError(
                f"{self.root} has no {split} split with an {ROBOFLOW_FILE}. "
                f"Add it, or set dataset.split to one of: {format_list(sorted(self.own_splits))}."
            )
        items = []
        for item in super().list_items(split):
            annotations = item.truth.annotations if isinstance(item.truth, CocoImage) else []
            present = {annotation.category for annotation in annotations}
            if self._variety == "all":
                items.append(replace(item, tags={"variety": " and ".join(sorted(present)) or "none"}))
            elif present == set(self.labels.names):
                items.append(item)
        return items

    def scoring(self, split: Split) -> dict[str, Any]:
        return {**super().scoring(split), "variety": self._variety}


class _FieldCoco(CocoData):
    """The on-field images with a COCO file. Its one class is the white button mushroom, whatever it is called."""

    def __init__(self, root: Path, annotations: Path | str, crowds: str, **mask_settings: object) -> None:
        super().__init__(root=root, crowds=crowds, test={"annotations": annotations})
        self._mask_settings = mask_settings

    def unused_settings(self) -> Iterator[str]:
        for key, value in self._mask_settings.items():
            if value != getattr(IdMapReader, key):
                yield f"dataset.{key} has no effect: it applies to masks, and this copy is read from a COCO file."

    def categories(self) -> dict[Id, str]:
        categories = super().categories()
        file = self.file("test")
        used_names = {annotation.category for image in file.images.values() for annotation in image.annotations}
        scored = {category_id: name for category_id, name in categories.items() if name in used_names} or categories
        if len(scored) > 1:
            raise UserError(
                f"{file.path} has several classes ({format_list(scored.values())}), but mushroom_field has one. "
                "Score it with dataset=coco."
            )
        self.unscored_categories = {
            category_id: name for category_id, name in categories.items() if category_id not in scored
        }
        return dict.fromkeys(scored, WHITE_BUTTON)

    @cached_property
    def _class_index(self) -> dict[str, int]:
        return dict.fromkeys(self.file("test").categories.values(), 0)


class _FieldMasks(InstanceData):
    """The on-field images with a map of instance ids for each."""

    def __init__(self, root: Path, crowds: str, reader: IdMapReader) -> None:
        super().__init__()
        self.labels = single_class_labels(WHITE_BUTTON)
        self._folder = root
        self._crowds = crowds
        self._reader = reader

    def unused_settings(self) -> Iterator[str]:
        if self._crowds != "regions":
            yield "dataset.crowds has no effect: it applies to a COCO file, and this copy is read from masks."

    def list_items(self, split: str) -> list[Item]:
        folders = {
            "images": subfolder(self._folder, "images", "image"),
            "masks": subfolder(self._folder, "masks", "mask"),
        }
        return list_pairs({kind: folder for kind, folder in folders.items() if folder}, "dataset.root")

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Instances, Size, str]:
        return self._reader.read(source)


def mushroom_field(
    root: str | None = None,
    annotations: str | None = None,
    crowds: str = "regions",
    background: int | Sequence[int] = 0,
    binary: str = "refuse",
) -> InstanceData:
    """The 195 on-field test images: a local copy with one COCO file, or with `images/` and `masks/`."""
    layouts = "either one COCO file and its images, or images/ and masks/ with a value for each mushroom"
    if root is None:
        raise UserError(
            f"mushroom_field needs dataset.root=DIR, a local copy that holds {layouts}. "
            "No public address of these 195 images is known: ask the authors of arXiv:2512.08747."
        )
    folder = existing_folder(root, "dataset.root")
    root_with_masks = (
        None if annotations else find_root(folder, lambda candidate: subfolder(candidate, "masks", "mask"))
    )
    data: InstanceData
    if root_with_masks:
        data = _FieldMasks(root_with_masks, crowds, IdMapReader(background, binary))
    else:
        files: list[Any] = [annotations] if annotations else list(walk(folder, [".json"]))
        if len(files) > 1:
            files = [file for file in files if "annotation" in file.name.lower()] or files
        if len(files) != 1:
            several = f" It has {format_list(files)}: choose with dataset.annotations=FILE." if files else ""
            raise UserError(f"dataset.root={root} must hold {layouts}.{several}")
        data = _FieldCoco(folder, files[0], crowds, background=background, binary=binary)
    data.name = "mushroom_field"
    data.root = folder
    data.own_splits = frozenset({"test"})
    data.published_sizes = {"test": 195}
    data.only_split = "test"
    return data


class SynWBM(InstanceData):
    """Synthetic beds, from Blender and from Stable Diffusion XL. The columns are `image`, `depth` and `mask`.

    It has only a training split, so `val` is a seeded hold-out of it.
    """

    name = "synwbm"
    labels = single_class_labels(WHITE_BUTTON)
    default_split = "val"
    own_splits = frozenset({"train"})
    only_split = "train"

    def __init__(
        self,
        root: str | None = None,
        config: str = "all",
        revision: str | None = None,
        background: int | Sequence[int] = 0,
        binary: str = "refuse",
    ) -> None:
        super().__init__()
        require_choice("dataset.config", config, [*_SYNWBM_CONFIGS, "all"])
        self.root = None if root is None else existing_folder(root, "dataset.root")
        self._config = config
        self._asked_revision = revision
        self._reader = IdMapReader(background, binary)

    def _items_of(self, config: str) -> list[Item]:
        if self.root is None:
            table = hub_table(SYNWBM, "train", config, self.revision or self._asked_revision)
        else:
            if not has_parquet(self.root):
                raise UserError(f"{self.root} has no Parquet files. Give a snapshot of {SYNWBM}, or no dataset.root.")
            # A config's own folder holds its files with no config in their path.
            is_config_folder = self.root.name == config == self._config
            table = local_table(self.root, "train", None if is_config_folder else config)
        self.revision = table.revision
        items = table_items(table, "image", "mask")
        return [replace(item, id=f"{config}/{item.id}", tags={"source": config}) for item in items]

    def list_items(self, split: str) -> list[Item]:
        configs = _SYNWBM_CONFIGS if self._config == "all" else [self._config]
        return [item for config in configs for item in self._items_of(config)]

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Instances, Size, str]:
        return self._reader.read(source)

    def unused_settings(self) -> Iterator[str]:
        return unused_revision(self.root, self._asked_revision)

    def scoring(self, split: Split) -> dict[str, Any]:
        return {**super().scoring(split), "config": self._config}
