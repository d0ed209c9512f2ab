"""A sample before loading (`Item`) and after (`Sample`)."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import torch

from ..files import digest, read_bytes
from ..schema import FileRemark
from .formats.bands import BandLayout
from .formats.grid import Grid
from .rgb_view import stretched
from .windows import SceneWindow, relative_to

Size = tuple[int, int]
"""Height and width."""


def size_text(size: Size | None) -> str:
    return " x ".join(map(str, size or ()))


class Source(Protocol):
    """Bytes kept somewhere. `str()` says where, for messages."""

    @property
    def name(self) -> str:
        """The file name that the bytes have or had."""

    def read(self) -> bytes: ...


_read_cache: ContextVar[dict[Path, bytes] | None] = ContextVar("kept_contents", default=None)


@contextmanager
def each_file_read_once() -> Iterator[None]:
    """Cache what `File.read` returns within the block, so that the bytes that are decoded are those digested."""
    token = _read_cache.set({})
    try:
        yield
    finally:
        _read_cache.reset(token)


@dataclass(frozen=True)
class File:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    def read(self) -> bytes:
        if (contents := _read_cache.get()) is None:
            return read_bytes(self.path)
        if self.path not in contents:
            contents[self.path] = read_bytes(self.path)
        return contents[self.path]

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Item:
    id: str
    """Unique within the split, and the same from every source of the dataset."""
    image: Source | None
    truth: Source | None
    tags: Mapping[str, str] = field(default_factory=dict)
    """Slice kind to value, such as `{"site": "site1"}`."""
    window: SceneWindow | None = field(default=None, kw_only=True)
    """Under `dataset.window`, the part of the files that this sample is."""

    def digest_of(self, source: Source) -> str:
        """Of one of the item's sources. A window has its whole scene's, so leakage shows however a scene was cut."""
        if self.window is not None and isinstance(source, File):
            return self.window.scene.file_digest(source.path)
        return digest(source.read())


@dataclass(frozen=True)
class Split:
    name: str
    items: list[Item]
    full_size: int
    """The number of samples before `dataset.limit`."""

    @property
    def partial(self) -> bool:
        return len(self.items) < self.full_size

    @property
    def labelled(self) -> bool:
        return any(item.truth is not None for item in self.items)


@dataclass
class Sample:
    id: str
    image: torch.Tensor | None
    """uint8 RGB, (3, H, W). With `dataset.bands` it may be float32 (bands, H, W): 255 is white, and NaN no-data."""
    truth: Any
    """Class indices (H, W), or the task's own kind of truth. None on a split without labels."""
    size: Size | None
    """The size at which the sample is scored."""
    tags: Mapping[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    saved: Any = None
    """A prediction read from a file."""
    grid: Grid | None = field(default=None, kw_only=True)
    """Where the pixels lie on the ground, if the image or the labels say so. Set for scoring."""
    remarks: list[FileRemark] = field(default_factory=list, kw_only=True)
    bands: BandLayout | None = field(default=None, kw_only=True)
    """What `image` holds, if `dataset.bands` chose it."""
    file_name: str | None = field(default=None, kw_only=True)
    """Of an image outside any dataset. COCO results state it, since no annotations give the image an id."""
    window: SceneWindow | None = field(default=None, kw_only=True)
    """The part of a scene that this is. Until it is predicted, `image` has the window's margins too."""
    num_classes: int | None = field(default=None, kw_only=True)
    """Of a class mask in `truth`, in which this number marks the ignored pixels."""

    def without_margins(self) -> "Sample":
        window = self.window
        if window is None or self.image is None or window.with_margins == window.area:
            return self
        image = self.image[:, *relative_to(window.area, window.with_margins).slices]
        return replace(self, image=image, window=replace(window, with_margins=window.area))

    @property
    def is_rgb8(self) -> bool:
        """Whether the image has three channels of 8 bits."""
        return self.image is not None and self.image.dtype == torch.uint8 and len(self.image) == 3

    def _shown_bands(self) -> torch.Tensor:
        assert self.image is not None
        if self.bands is None or self.bands.rgb_view == (0, 1, 2):
            return self.image[:3]
        return torch.stack([self.image[position] for position in self.bands.rgb_view])

    def rgb(self) -> torch.Tensor:
        """The red, green and blue to measure, (3, H, W), on the scale of `image`. No-data is black."""
        shown = self._shown_bands()
        return shown.nan_to_num() if shown.is_floating_point() else shown

    def picture(self) -> torch.Tensor:
        """uint8 RGB to look at, (3, H, W). Of deep bands, the contrast is stretched."""
        shown = self._shown_bands()
        if self.bands is None or not shown.is_floating_point():
            return shown
        return self.rgb().round().clamp(0, 255).byte() if self.bands.white_level == 255 else stretched(shown)

    def _moved(self, move: Callable[[Any], Any], method: str) -> "Sample":
        """A copy in which `move` is applied to each of the image, truth and saved prediction that has `method`."""
        movable = {"image": self.image, "truth": self.truth, "saved": self.saved}
        return replace(self, **{name: move(value) for name, value in movable.items() if hasattr(value, method)})

    def to(self, device: torch.device, non_blocking: bool = False) -> "Sample":
        return self._moved(lambda value: value.to(device, non_blocking=non_blocking), "to")

    def pin_memory(self) -> "Sample":
        return self._moved(lambda value: value.pin_memory(), "pin_memory")
