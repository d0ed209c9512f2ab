"""Instance data as maps in which each object has a value, or a colour, of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import UserError, require_choice
from ..labels import LabelSpace
from ..limits import check_limit
from .folder import list_pairs, unused_suffix
from .formats.mask_files import no_data_pixels, read_mask
from .formats.masks import is_grey, pack_colours, whole_numbers
from .instances import InstanceData, Instances
from .remarks import remark
from .rle_masks import RleMasks
from .sample import Item, Size, Source
from .splits import Paths, UserSplits


def masks_from_id_map(ids: np.ndarray, background: int, source: object) -> RleMasks:
    """One mask for each value of (H, W) but the background, in the order of the values."""
    column_major = ids.T.ravel()
    starts = np.concatenate([[0], np.flatnonzero(column_major[1:] != column_major[:-1]) + 1])
    ends, values = np.append(starts[1:], len(column_major)), column_major[starts].astype(np.int64)
    kept = np.flatnonzero(values != background)
    kept = kept[np.argsort(values[kept], kind="stable")]
    distinct, mask_indices = np.unique(values[kept], return_inverse=True)
    check_limit("instances", len(distinct), source)
    return RleMasks.from_spans(mask_indices, starts[kept], ends[kept], len(distinct), (ids.shape[0], ids.shape[1]))


def _refuse_several_regions(regions: np.ndarray, source: Source, section: str) -> None:
    areas = np.bincount(regions.ravel())[1:]
    # A few stray pixels beside one object do not make it a semantic mask.
    large_regions = int((10 * areas >= areas.max()).sum())
    if large_regions > 1:
        raise UserError(
            f"{source} does not separate its instances: its {large_regions:,} regions all have one value. Export a "
            f"value or a colour for each object. Or add {section}.binary=components to count each region, which "
            f"merges objects that touch, or {section}.binary=one_object."
        )


def _is_colour(value: object) -> bool:
    if not isinstance(value, list | tuple) or len(value) != 3:
        return False
    return all(type(channel) is int and 0 <= channel < 256 for channel in value)


@dataclass(frozen=True)
class IdMapReader:
    """Reads a map of instance ids. All its objects are of one class."""

    background: int | Sequence[int] = 0
    """A value, or an RGB colour."""
    binary: str = "refuse"
    """How to read a map whose regions all have one value: `refuse`, `one_object` or `components`."""
    section: str = "dataset"
    """Where the config has these two keys, for messages."""

    def __post_init__(self) -> None:
        require_choice(f"{self.section}.binary", self.binary, ["refuse", "one_object", "components"])
        if type(self.background) is not int and not _is_colour(self.background):
            raise UserError(f"{self._key}={self.background} must be a mask value, or a colour like [0,0,0].")

    @property
    def _key(self) -> str:
        return f"{self.section}.background"

    def read(self, source: Source) -> tuple[Instances, Size, str]:
        ids, background = self._read_ids(source)
        runs = masks_from_id_map(ids, background, source)
        if runs.count == 1 and self.binary != "one_object":
            from scipy import ndimage

            regions, _ = ndimage.label(ids != background, np.ones((3, 3)))
            if self.binary == "components":
                runs = masks_from_id_map(regions, 0, source)
            else:
                _refuse_several_regions(regions, source, self.section)
        return Instances.of(runs, [0] * runs.count).as_truth()

    def _read_ids(self, source: Source) -> tuple[np.ndarray, int]:
        """An integer for each pixel, (H, W), and the integer of the background."""
        mask = read_mask(source)
        pixels, palette, no_data = mask.pixels, mask.palette, no_data_pixels(mask)
        if no_data is not None and pixels.ndim == 2 and palette is None and isinstance(self.background, int):
            if mask.no_data != self.background:
                remark("no_data", source, "no-data marks {pixels}, read as background.", int(no_data.sum()))
            pixels = np.where(no_data, np.int64(self.background), pixels)
        pixels = whole_numbers(pixels, source)
        if isinstance(self.background, int):
            if palette is not None:
                return pixels, self._palette_background(pixels, palette, self.background, source)
            if pixels.ndim == 2 or is_grey(pixels):
                grey = pixels if pixels.ndim == 2 else pixels[..., 0]
                if self.background == 0 and grey.min() > 0 and int(grey.max()) in (255, 65535):
                    white = int(grey.max())
                    raise UserError(
                        f"{source} has white pixels, and none of the background's value, 0. If white is the "
                        f"background, add {self._key}={white}; if there is none, {self._key}=-1."
                    )
                return grey, self.background
        colours = palette[pixels] if palette is not None else np.atleast_3d(pixels)
        ids = pack_colours(np.broadcast_to(colours, (*pixels.shape[:2], 3)))
        background = int(pack_colours(np.broadcast_to(np.array(self.background), 3)))
        if not (ids == background).any():
            raise UserError(
                f"{source} has no pixel of the background's colour. State it, as in {self._key}=[255,255,255]."
            )
        return ids, background

    def _palette_background(self, pixels: np.ndarray, palette: np.ndarray, index: int, source: Source) -> int:
        """The background's palette index. Refuses a file in which a PNG optimiser seems to have moved black from 0."""
        used = np.flatnonzero(np.bincount(pixels.ravel()))
        black = used[~palette[used].any(axis=1)]
        if index == 0 and len(black) == 1 and black[0] != 0 and palette[0].any():
            raise UserError(
                f"{source} is a palette mask in which black is index {black[0]}, not 0. If black is the "
                f"background, add {self._key}=[0,0,0]; otherwise save the indices as a grey PNG."
            )
        return index


def single_class_labels(name: str) -> LabelSpace:
    return LabelSpace.of([name], [1])


class InstanceMasks(InstanceData):
    """An image and its map have the same path within their folders, apart from suffix and extension."""

    def __init__(
        self,
        images: str | None = None,
        masks: str | None = None,
        class_name: str = "object",
        background: int | Sequence[int] = 0,
        binary: str = "refuse",
        image_suffix: str = "",
        mask_suffix: str = "",
        train: Paths | None = None,
        val: Paths | None = None,
        test: Paths | None = None,
        name: str = "instance_masks",
    ) -> None:
        super().__init__()
        self.name = name
        self.labels = single_class_labels(class_name)
        self._reader = IdMapReader(background, binary)
        self._image_suffix = image_suffix
        self._mask_suffix = mask_suffix
        self._split_paths = UserSplits({"images": images, "masks": masks}, train=train, val=val, test=test)
        self.own_splits = frozenset(self._split_paths.names)

    def list_items(self, split: str) -> list[Item]:
        paths, key = self._split_paths.paths(split)
        return list_pairs(paths, key, self._image_suffix, self._mask_suffix)

    def unused_settings(self) -> Iterator[str]:
        yield from self._split_paths.unused_settings()
        yield from unused_suffix(self._split_paths, "image", self._image_suffix)
        yield from unused_suffix(self._split_paths, "mask", self._mask_suffix)

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Instances, Size, str]:
        return self._reader.read(source)
