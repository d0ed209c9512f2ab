"""The Pascal VOC 2012 segmentation benchmark."""

from dataclasses import replace

from ..errors import UserError
from ..labels import UNLABELLED, Colour, LabelSpace
from .formats.masks import MASK_EXTENSIONS
from .layouts import Folders, LocalBenchmark
from .listing import files_by_id, subfolder
from .sample import Item

_NAMES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_ALIASES = {
    "aeroplane": ["airplane"],
    "diningtable": ["table"],
    "motorbike": ["motorcycle"],
    "pottedplant": ["plant"],
    "sofa": ["couch"],
    "tvmonitor": ["tv/monitor", "tv", "monitor"],
}
_BORDER = 255
_VALUES = [*range(len(_NAMES)), _BORDER]
_FOLDERS = Folders(images="JPEGImages", masks="SegmentationClass", split_list="ImageSets/Segmentation/{split}.txt")
_SBD_MASKS = "SegmentationClassAug"


def _colour(value: int) -> Colour:
    """VOC's palette deals a value's bits to red, green and blue in turn, from the highest bit of each."""
    return tuple(sum((value >> 3 * turn + channel & 1) << 7 - turn for turn in range(3)) for channel in range(3))


class PascalVOC(LocalBenchmark):
    """1,464 training and 1,449 validation photos with 20 kinds of object (Everingham et al. 2010).

    Values 0 (background) to 20 are scored, and 255, the objects' borders, is ignored. `root` holds `JPEGImages`,
    `SegmentationClass` and `ImageSets/Segmentation`. With `sbd`, training also takes the masks of Hariharan et al. 2011
    in `SegmentationClassAug`, as most papers do.
    """

    name = "voc"
    labels = LabelSpace.of([*_NAMES, UNLABELLED], _VALUES, list(map(_colour, _VALUES)), [_BORDER], aliases=_ALIASES)
    layouts = (_FOLDERS,)
    how_to_get = "Download VOCtrainval_11-May-2012.tar from host.robots.ox.ac.uk/pascal/VOC/voc2012, and unpack it."

    def __init__(self, root: str | None = None, sbd: bool = False) -> None:
        super().__init__(root)
        if not isinstance(sbd, bool):
            raise UserError(f"dataset.sbd={sbd} must be true or false. Its masks lie in {self.root / _SBD_MASKS}.")
        self.sbd = sbd
        self.published_sizes = {"train": 10_582 if sbd else 1_464, "val": 1_449, "test": 1_456}

    def list_items(self, split: str) -> list[Item]:
        items = super().list_items(split)
        return items + self._sbd_items(items) if self.sbd and split == "train" else items

    def _sbd_items(self, train: list[Item]) -> list[Item]:
        """SBD labels many of VOC's validation photos too, and those must not be trained on."""
        folder = subfolder(self.root, _SBD_MASKS)
        if folder is None or not files_by_id(folder, MASK_EXTENSIONS):
            raise UserError(
                f"dataset.sbd=true needs SBD's masks as PNG files in {self.root / _SBD_MASKS}. Put them there, or "
                "leave it out."
            )
        taken = {item.id for item in [*train, *super().list_items("val")]}
        with_sbd_masks = replace(_FOLDERS, masks=_SBD_MASKS, split_list=None).list_items(self.root, "train")
        return [item for item in with_sbd_masks if item.truth is not None and item.id not in taken]
