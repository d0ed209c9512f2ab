"""Instance data as maps in which each object has a value, or a colour, of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import UserError, require_choice
from ..labels import LabelSpace
from ..limits import check_limit
from .folder import list_pairs, unused_suffix
from .formats.masks import is_grey, pack_colours, read_mask_pixels
from .instances import InstanceData, Instances
from .rle_masks import RleMasks
from .sample import Item, Size, Source
from .splits import OwnSplits, Paths


def runs_of_ids(ids: np.ndarray, background: int, source: object) -> RleMasks:
    """One mask for each value of (H, W) but the background, in the order of the values."""
    line = ids.T.ravel()
    starts = np.concatenate([[0], np.flatnonzero(line[1:] != line[:-1]) + 1])
    ends, values = np.append(starts[1:], len(line)), line[starts].astype(np.int64)
    kept = np.flatnonzero(values != background)
    kept = kept[np.argsort(values[kept], kind="stable")]
    distinct, owners = np.unique(values[kept], return_inverse=True)
    check_limit("instances", len(distinct), source)
    return RleMasks.from_spans(owners, starts[kept], ends[kept], len(distinct), (ids.shape[0], ids.shape[1]))


@dataclass(frozen=True)
class IdMasks:
    """How to read such a map. All its objects are of one class."""

    background: int | Sequence[int] = 0
    """A value, or an RGB colour."""
    binary: str = "refuse"
    """What several regions of one value are, when a mask has no other: `one_object`, or `components`."""

    def __post_init__(self) -> None:
        require_choice("dataset.binary", self.binary, ["refuse", "one_object", "components"])
        parts = self.background if isinstance(self.background, list | tuple) else None
        colour = parts is not None and len(parts) == 3 and all(type(p) is int and 0 <= p < 256 for p in parts)
        if not colour and type(self.background) is not int:
            raise UserError(f"dataset.background={self.background} must be a mask value, or a colour like [0,0,0].")

    def read(self, source: Source) -> tuple[Instances, Size, str]:
        ids, background = self._ids(source)
        runs = runs_of_ids(ids, background, source)
        if runs.count == 1 and self.binary != "one_object":
            from scipy import ndimage

            regions, _ = ndimage.label(ids != background, np.ones((3, 3)))
            areas = np.bincount(regions.ravel())[1:]
            if self.binary == "components":
                runs = runs_of_ids(regions, 0, source)
            # A few stray pixels beside one object do not make it a semantic mask.
            elif (many := int((10 * areas >= areas.max()).sum())) > 1:
                raise UserError(
                    f"{source} separates no instances: its {many:,} regions all have one value. Export a value "
                    "or a colour for each object. Or add dataset.binary=components to count each region, "
                    "which merges objects that touch, or dataset.binary=one_object."
                )
        return Instances.of(runs, [0] * runs.count).as_truth()

    def _ids(self, source: Source) -> tuple[np.ndarray, int]:
        pixels, palette = read_mask_pixels(source)
        if isinstance(self.background, int):
            if palette is not None:
                return pixels, self._palette_background(pixels, palette, self.background, source)
            if pixels.ndim == 2 or is_grey(pixels):
                grey = pixels if pixels.ndim == 2 else pixels[..., 0]
                if self.background == 0 and grey.min() > 0 and (white := int(grey.max())) in (255, 65535):
                    raise UserError(
                        f"{source} has white pixels, and none of the background's value, 0. If white is the "
                        f"background, add dataset.background={white}; if there is none, dataset.background=-1."
                    )
                return grey, self.background
        colours = palette[pixels] if palette is not None else np.atleast_3d(pixels)
        ids = pack_colours(np.broadcast_to(colours, (*pixels.shape[:2], 3)))
        background = int(pack_colours(np.broadcast_to(np.array(self.background), 3)))
        if not (ids == background).any():
            raise UserError(
                f"{source} has no pixel of the background's colour. State it, as in dataset.background=[255,255,255]."
            )
        return ids, background

    @staticmethod
    def _palette_background(pixels: np.ndarray, palette: np.ndarray, index: int, source: Source) -> int:
        """An optimiser numbers the colours anew, and black is then no longer the first."""
        used = np.flatnonzero(np.bincount(pixels.ravel()))
        black = used[~palette[used].any(axis=1)]
        if index == 0 and len(black) == 1 and black[0] != 0 and palette[0].any():
            raise UserError(
                f"{source} is a palette mask in which black is index {black[0]}, not 0. If black is the "
                "background, add dataset.background=[0,0,0]; otherwise save the indices as a grey PNG."
            )
        return index


def one_class(name: str) -> LabelSpace:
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
        self.name, self.labels = name, one_class(class_name)
        self._masks, self._suffixes = IdMasks(background, binary), (image_suffix, mask_suffix)
        self._where = OwnSplits({"images": images, "masks": masks}, train=train, val=val, test=test)
        self.own_splits = frozenset(self._where.own)

    def list_items(self, split: str) -> list[Item]:
        return list_pairs(*self._where.paths(split), *self._suffixes)

    def unused_settings(self) -> Iterator[str]:
        yield from self._where.unused_settings()
        for kind, suffix in zip(("image", "mask"), self._suffixes, strict=True):
            yield from unused_suffix(self._where, kind, suffix)

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Instances, Size, str]:
        return self._masks.read(source)
