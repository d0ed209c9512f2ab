"""TIFF and GeoTIFF, through rasterio. Only the file itself is ever read: no sidecar, and nothing that it names."""

import io
import os
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import UserError
from ...files import atomic_file
from ...limits import WINDOW_ADVICE, check_limit
from ..remarks import remark
from ..sample import File, Size, Source
from .grid import Grid, Window
from .tiff_tags import CMYK, LAB, SIGNATURES, TiffTags, read_tags

TIFF_EXTENSIONS = (".tif", ".tiff")
_WORLD_FILE_EXTENSIONS = (".tfw", ".TFW", ".tifw", ".wld")
_ONLY_THIS_FILE = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_PAM_ENABLED": "NO",
    "GDAL_GEOREF_SOURCES": "INTERNAL",
}
_LARGE_FILE = 2**28
BLOCK_SIDE = 256
"""Of the TIFFs that are written."""
# Bytes. By default, GDAL keeps blocks until they fill 5% of the machine's memory.
_WRITING_CACHE = 2**24
_JPEG_COMPRESSIONS = (6, 7)
# For each orientation tag: whether the stored rows, and the columns, run backwards. From 5 on, they then swap.
_REVERSED = {2: (0, 1), 3: (1, 1), 4: (1, 0), 6: (1, 0), 7: (1, 1), 8: (0, 1)}


class Tiff:
    """An open TIFF. Sizes, windows, pixels and the grid are all as displayed, after the orientation tag."""

    def __init__(self, dataset: Any, tags: TiffTags, source: object) -> None:
        self._dataset, self.tags, self.source = dataset, tags, source
        self._swapped = tags.orientation in (5, 6, 7, 8)
        self._rows_reversed, self._columns_reversed = _REVERSED.get(tags.orientation, (0, 0))
        self.size: Size = dataset.shape[::-1] if self._swapped else dataset.shape
        self.block_size: Size = dataset.block_shapes[0][:: -1 if self._swapped else 1]
        self.band_names: tuple[str | None, ...] = dataset.descriptions
        self.band_colours: list[str] = [colour.name for colour in dataset.colorinterp]
        """GDAL's name for the role of each band: `red`, `alpha`, `undefined` and so on."""
        self.no_data: float | None = dataset.nodata

    @cached_property
    def _to_stored_pixels(self) -> np.ndarray:
        """The 3 x 3 matrix from a displayed (column, row, 1) to the stored one."""
        height, width = self._dataset.shape
        columns = [-1, 0, width] if self._columns_reversed else [1, 0, 0]
        rows = [0, -1, height] if self._rows_reversed else [0, 1, 0]
        matrix = np.array([columns, rows, [0, 0, 1]])
        return matrix[:, [1, 0, 2]] if self._swapped else matrix

    @property
    def grid(self) -> Grid | None:
        transform, crs = self._dataset.transform, self._dataset.crs
        if transform.is_identity or transform.is_degenerate or not np.isfinite(transform[:6]).all():
            return None
        stored = Grid(crs.to_wkt() if crs else None, transform[:6], self._dataset.shape)
        return stored.remapped(self._to_stored_pixels, self.size)

    @property
    def lossy_compression(self) -> str | None:
        """The compression's name, if it may have changed whole numbers."""
        structure = self._dataset.tags(ns="IMAGE_STRUCTURE")
        if self.tags.compression in _JPEG_COMPRESSIONS:
            return "JPEG"
        if structure.get("COMPRESSION_REVERSIBILITY") == "LOSSY" or float(structure.get("MAX_Z_ERROR", 0)) > 0.5:
            return str(structure["COMPRESSION"])
        return None

    def read(self, bands: Sequence[int], window: Window | None = None) -> np.ndarray:
        """The stored values, (bands, H, W). Bands count from 1."""
        if self._dataset.dtypes[0].startswith("complex"):
            raise UserError(f"{self.source} holds complex numbers. Save their amplitude, or each part as a band.")
        stored = self._stored_window(window)
        pixels = (stored[0][1] - stored[0][0]) * (stored[1][1] - stored[1][0])
        advice = WINDOW_ADVICE if window is None else "A smaller dataset.window reads less at once."
        # The limit is meant for pictures, so further bands count as further pixels.
        check_limit("pixels", pixels * max(len(bands), 4) // 4, self.source, advice)
        self._remark_on_unapplied(bands)
        return self._displayed(self._dataset.read(list(bands), window=stored))

    def _remark_on_unapplied(self, bands: Sequence[int]) -> None:
        scalings = ((self._dataset.scales[band - 1], self._dataset.offsets[band - 1]) for band in bands)
        if scaling := next((pair for pair in scalings if pair != (1, 0)), None):
            text = (
                f"the tags for scale ({scaling[0]:g}) and offset ({scaling[1]:g}) are not applied, so the stored "
                "values are used. `gdal_translate -unscale -ot Float32` applies them."
            )
            remark("raster_metadata", self.source, text)
        if isinstance(self.source, File) and self._dataset.transform.is_identity and _has_world_file(self.source.path):
            text = (
                "the georeferencing is in a world file, which is not read. So the grid is not checked against other "
                "files, and saved predictions are not georeferenced. `gdal_translate` writes it into the TIFF."
            )
            remark("raster_metadata", self.source, text)

    def read_hidden(self, window: Window | None = None) -> np.ndarray | None:
        """True where the file's internal mask hides a pixel. None without such a mask."""
        if [flag.name for flag in self._dataset.mask_flag_enums[0]] != ["per_dataset"]:
            return None
        hidden: np.ndarray = self._displayed(self._dataset.read_masks([1], window=self._stored_window(window)))[0] == 0
        return hidden

    def _stored_window(self, window: Window | None) -> tuple[tuple[int, int], tuple[int, int]]:
        """The start and the stop of the stored rows, and of the columns."""
        window = window or Window(0, 0, *self.size)
        window.require_within(self.size)
        corners = [[window.left, window.left + window.width], [window.top, window.top + window.height], [1, 1]]
        columns, rows, _ = (self._to_stored_pixels @ corners).tolist()
        return (min(rows), max(rows)), (min(columns), max(columns))

    def _displayed(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels[:, :: -1 if self._rows_reversed else 1, :: -1 if self._columns_reversed else 1]
        return np.ascontiguousarray(pixels.swapaxes(1, 2) if self._swapped else pixels)


def _has_world_file(path: Path) -> bool:
    return any(os.path.isfile(path.with_suffix(extension)) for extension in _WORLD_FILE_EXTENSIONS)  # noqa: PTH113


def _is_tiff_on_disk(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:  # Reading the file in earnest then gives the cause.
        return file.read(4) in SIGNATURES
    return False


def content_of(source: Source, in_part: bool = False) -> bytes | Path:
    """A source's bytes. Or the path of a TIFF that is large or is wanted only in part, to be read from the disk."""
    if isinstance(source, File) and source.name.lower().endswith(TIFF_EXTENSIONS):
        path = source.path
        if _is_tiff_on_disk(path) and (in_part or path.stat().st_size > _LARGE_FILE):
            return path.absolute()
    return source.read()


def is_tiff(content: bytes) -> bool:
    return content.startswith(SIGNATURES)


@contextmanager
def _gdal() -> Iterator[None]:
    import rasterio

    # Not `catch_warnings`, which is not safe in the threads that read masks.
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    with rasterio.Env(**_ONLY_THIS_FILE):
        yield


@contextmanager
def open_tiff(content: bytes | Path, source: object) -> Iterator[Tiff]:
    """`content` is from `content_of`. GDAL's errors within the block become a `UserError` that names `source`."""
    import rasterio
    from rasterio._err import CPLE_BaseError

    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        try:
            tags = read_tags(file)
        except ValueError as error:
            raise UserError(f"{source} is corrupt ({error}). Replace it with a good copy.") from error
    if tags.has_further_pages:
        raise UserError(f"{source} holds several pages or frames. Save each as a file of its own.")
    with _gdal(), ExitStack() as stack:
        name = str(content) if isinstance(content, Path) else stack.enter_context(rasterio.MemoryFile(content)).name
        # Without the prefix, GDAL converts these colours to RGB, and less exactly than Pillow does.
        prefix = "GTIFF_RAW:" if tags.photometric in (CMYK, LAB) else ""
        try:
            # No other driver may see the file: a VRT, for one, reads whatever it names.
            with rasterio.open(prefix + name, driver="GTiff") as dataset:
                yield Tiff(dataset, tags, source)
        except (rasterio.errors.RasterioError, rasterio.errors.CRSError, CPLE_BaseError, UnicodeError) as error:
            raise _unreadable(error, name, tags, source) from error


def _unreadable(error: BaseException, name: str, tags: TiffTags, source: object) -> UserError:
    while error.__cause__ is not None:
        error = error.__cause__
    cause = str(error).replace(name, "").replace(Path(name).name, "").strip(" :,.")
    rewrite = "Save it again, as `gdal_translate -co COMPRESS=DEFLATE` does."
    if "missing codec" in cause or "not configured" in cause:
        return UserError(f"{source} has a compression (TIFF code {tags.compression}) that rasterio lacks. {rewrite}")
    if isinstance(error, UnicodeError):
        return UserError(f"{source} has text in its tags, or a path, that is not UTF-8. {rewrite}")
    if any(words in cause.lower() for words in ("unsupported", "not supported", "cannot handle", "can not handle")):
        return UserError(f"{source} is a kind of TIFF that rasterio cannot read ({cause}). {rewrite}")
    return UserError(f"{source} is corrupt ({cause}). Replace it with a good copy.")


def read_grid(source: Source | None) -> Grid | None:
    """The grid of a GeoTIFF, from its header alone. None for any other source."""
    # A user's dataset may have sources without a name, and TIFFs that only its own reader takes.
    if source is None or not str(getattr(source, "name", "")).lower().endswith(TIFF_EXTENSIONS):
        return None
    with suppress(UserError):
        content = content_of(source, in_part=True)
        if isinstance(content, Path) or is_tiff(content):
            with open_tiff(content, source) as tiff:
                return tiff.grid
    return None


def write_tiff_in_parts(
    path: Path,
    size: Size,
    grid: Grid | None,
    no_data: np.unsignedinteger[Any],
    colours: Mapping[int, Sequence[int]],
    parts: Iterable[tuple[Window, np.ndarray]],
) -> None:
    """Write one tiled band of `no_data`'s type, with a colour table. Each part should be made of whole blocks."""
    import rasterio
    from rasterio._err import CPLE_BaseError

    profile = {"driver": "GTiff", "count": 1, "height": size[0], "width": size[1], "dtype": no_data.dtype}
    profile |= {"nodata": int(no_data), "compress": "deflate", "bigtiff": "if_safer"}
    profile |= {"tiled": True, "blockxsize": BLOCK_SIDE, "blockysize": BLOCK_SIDE}
    if grid is not None:
        profile |= {"crs": grid.crs, "transform": rasterio.Affine(*grid.transform)}
    checksums = {}
    with atomic_file(path) as file, _gdal(), rasterio.Env(GDAL_CACHEMAX=_WRITING_CACHE):
        name = str(Path(file.name).absolute())
        try:
            with rasterio.open(name, "w", **profile) as dataset:
                dataset.write_colormap(1, {value: (*colour, 255) for value, colour in colours.items()})
                for window, values in parts:
                    ranges = tuple((part.start, part.stop) for part in window.slices)
                    dataset.write(values, 1, window=ranges)
                    checksums[ranges] = zlib.crc32(np.ascontiguousarray(values).data)
            # GDAL writes the last blocks as it closes the file, and a failure there raises nothing.
            with rasterio.open(name, driver="GTiff") as dataset:
                if any(zlib.crc32(dataset.read(1, window=ranges).data) != crc for ranges, crc in checksums.items()):
                    raise rasterio.errors.RasterioError("it reads back with other values")
        except (rasterio.errors.RasterioError, CPLE_BaseError) as error:
            raise UserError(
                f"Cannot write {path}: {error.__cause__ or error}. Check the free space on its disk."
            ) from error
