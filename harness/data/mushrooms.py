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
from .instance_masks import IdMasks, one_class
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
            raise UserError(
                f"m18k needs dataset.root=DIR, the folder that holds test/{ROBOFLOW_FILE}"
                f"{f', which {root} does not' if root else ''}. Download its COCO export by hand, "
                "from the link at github.com/abdollahzakeri/m18k, and unpack it."
            )
        super().__init__(root=root, name="m18k")
        self._variety = variety
        self.published_sizes = {"test": 20 if variety == "white" else 42}

    def categories(self) -> dict[Id, str]:
        categories = super().categories()
        if self._variety == "all":
            return categories
        white = {key: name for key, name in categories.items() if name_key(name) == name_key(WHITE_BUTTON)}
        if not white:
            raise UserError(
                f"{self.root} has no class {WHITE_BUTTON}, only {format_list(categories.values())}. "
                "Check that it is M18K, or score every image with dataset.variety=all."
            )
        self.unscored_categories = {key: name for key, name in categories.items() if key not in white}
        return white

    def list_items(self, split: str) -> list[Item]:
        if split not in self.own_splits:
            raise UserError(
                f"{self.root} has no {split} split with an {ROBOFLOW_FILE}. "
                f"Add it, or set dataset.split to one of: {format_list(sorted(self.own_splits))}."
            )
        items = []
        for item in super().list_items(split):
            entries = item.truth.annotations if isinstance(item.truth, CocoImage) else []
            present = {entry.category for entry in entries}
            if self._variety == "all":
                items.append(replace(item, tags={"variety": " and ".join(sorted(present)) or "none"}))
            elif present == set(self.labels.names):
                items.append(item)
        return items

    def scoring(self, split: Split) -> dict[str, Any]:
        return {**super().scoring(split), "variety": self._variety}


class _FieldCoco(CocoData):
    """Whatever the file calls its one class, it is the white button mushroom."""

    def __init__(self, root: Path, annotations: Path | str, crowds: str, **mask_settings: object) -> None:
        super().__init__(root=root, crowds=crowds, test={"annotations": annotations})
        self._mask_settings = mask_settings

    def unused_settings(self) -> Iterator[str]:
        for key, value in self._mask_settings.items():
            if value != getattr(IdMasks, key):
                yield f"dataset.{key} has no effect: it applies to masks, and this copy is read from a COCO file."

    def categories(self) -> dict[Id, str]:
        categories, file = super().categories(), self.file("test")
        used = {entry.category for image in file.images.values() for entry in image.annotations}
        own = [key for key, name in categories.items() if name in used] or list(categories)
        if len(own) > 1:
            raise UserError(
                f"{file.path} has several classes ({format_list(categories[key] for key in own)}), but mushroom_field "
                "has one. Score it with dataset=coco."
            )
        self.unscored_categories = {key: name for key, name in categories.items() if key not in own}
        return {own[0]: WHITE_BUTTON}

    @cached_property
    def _class_of(self) -> dict[str, int]:
        return dict.fromkeys(self.file("test").categories.values(), 0)


class _FieldMasks(InstanceData):
    def __init__(self, root: Path, crowds: str, masks: IdMasks) -> None:
        super().__init__()
        self.labels, self._folder, self._crowds, self._masks = one_class(WHITE_BUTTON), root, crowds, masks

    def unused_settings(self) -> Iterator[str]:
        if self._crowds != "regions":
            yield "dataset.crowds has no effect: it applies to a COCO file, and this copy is read from masks."

    def list_items(self, split: str) -> list[Item]:
        folders = {kind: subfolder(self._folder, kind, kind[:-1]) for kind in ("images", "masks")}
        return list_pairs({kind: folder for kind, folder in folders.items() if folder}, "dataset.root")

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Instances, Size, str]:
        return self._masks.read(source)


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
    masked = None if annotations else find_root(folder, lambda own: subfolder(own, "masks", "mask"))
    data: InstanceData
    if masked:
        data = _FieldMasks(masked, crowds, IdMasks(background, binary))
    else:
        files: list[Any] = [annotations] if annotations else list(walk(folder, [".json"]))
        if len(files) > 1:
            files = [file for file in files if "annotation" in file.name.lower()] or files
        if len(files) != 1:
            several = f" It has {format_list(files)}: choose with dataset.annotations=FILE." if files else ""
            raise UserError(f"dataset.root={root} must hold {layouts}.{several}")
        data = _FieldCoco(folder, files[0], crowds, background=background, binary=binary)
    data.name, data.root = "mushroom_field", folder
    data.own_splits, data.published_sizes = frozenset({"test"}), {"test": 195}
    data.only_split = "test"
    return data


class SynWBM(InstanceData):
    """Synthetic beds, from Blender and from Stable Diffusion XL. The columns are `image`, `depth` and `mask`.

    It has only a training split, so `val` is a seeded hold-out of it.
    """

    name = "synwbm"
    labels = one_class(WHITE_BUTTON)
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
        self._config, self._asked_revision, self._masks = config, revision, IdMasks(background, binary)

    def _items_of(self, config: str) -> list[Item]:
        if self.root is None:
            table = hub_table(SYNWBM, "train", config, self.revision or self._asked_revision)
        else:
            if not has_parquet(self.root):
                raise UserError(f"{self.root} has no Parquet files. Give a snapshot of {SYNWBM}, or no dataset.root.")
            # A config's own folder holds its files with no config in their path.
            table = local_table(self.root, "train", None if self.root.name == config == self._config else config)
        self.revision = table.revision
        items = table_items(table, "image", "mask")
        return [replace(item, id=f"{config}/{item.id}", tags={"source": config}) for item in items]

    def list_items(self, split: str) -> list[Item]:
        configs = _SYNWBM_CONFIGS if self._config == "all" else [self._config]
        return [item for config in configs for item in self._items_of(config)]

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Instances, Size, str]:
        return self._masks.read(source)

    def unused_settings(self) -> Iterator[str]:
        return unused_revision(self.root, self._asked_revision)

    def scoring(self, split: Split) -> dict[str, Any]:
        return {**super().scoring(split), "config": self._config}
