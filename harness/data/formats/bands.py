"""The choice of a raster's bands, which count from 1 as in GDAL."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ...errors import UserError, count, format_list, require_whole

Bands = Sequence[int] | Literal["all"]


def plain_name(name: str | None) -> str:
    """Providers spell one band `B04` or `B4`, and `Red` or `red`."""
    return re.sub(r"^b0", "b", (name or "").lower())


@dataclass(frozen=True)
class BandLayout:
    """Which of a file's bands an image holds."""

    numbers: tuple[int, ...]
    names: tuple[str | None, ...]
    white_level: float
    """The stored value that is white. 1 leaves the values as they are stored."""
    rgb_view: tuple[int, ...] = (0, 1, 2)
    """The positions of the bands that pictures show as red, green and blue."""

    @property
    def plain_names(self) -> list[str]:
        return list(map(plain_name, self.names))

    def is_named_otherwise(self, other: "BandLayout") -> bool:
        return all(self.names) and all(other.names) and self.plain_names != other.plain_names

    def reorders(self, other: "BandLayout") -> bool:
        """Whether the names show these to be the other's bands in another order."""
        return self.is_named_otherwise(other) and set(self.plain_names) == set(other.plain_names)

    def matches(self, other: "BandLayout") -> bool:
        """By the names where both have the same ones, and otherwise by the numbers."""
        has_distinct_names = all(self.names) and len(set(self.names)) == len(self.names)
        if has_distinct_names and self.plain_names == other.plain_names:
            return True
        return self.numbers == other.numbers and not self.reorders(other)

    def __str__(self) -> str:
        named = zip(self.numbers, self.names, strict=True)
        return format_list((f"{number} ({name})" if name else number for number, name in named), 24)


def check_rgb_bands(bands: object, chosen: Bands | None) -> None:
    if chosen is None:
        raise UserError("dataset.rgb_bands chooses among dataset.bands. Give that too, as in dataset.bands=all.")
    if not isinstance(bands, list | tuple) or len(bands) not in (1, 3):
        raise UserError(f"dataset.rgb_bands={bands} must list the bands for red, green and blue, or one for grey.")
    for position, band in enumerate(bands):
        require_whole(f"dataset.rgb_bands[{position}]", band)


def check_bands(bands: object) -> None:
    """Check the value of `dataset.bands`."""
    if bands == "all":
        return
    if isinstance(bands, str) or not isinstance(bands, Sequence) or not bands:
        raise UserError(f"dataset.bands={bands} must be `all`, or a list of bands counted from 1, such as [4,3,2].")
    for position, band in enumerate(bands):
        require_whole(f"dataset.bands[{position}]", band)


def describe_bands(names: Sequence[str | None], bands: Iterable[int] | None = None) -> str:
    """`1 (B1), 2 (B2)`, of all bands by default."""
    numbers = range(1, len(names) + 1) if bands is None else bands
    return format_list((f"{band} ({names[band - 1]})" if names[band - 1] else band for band in numbers), 24)


def band_numbers(bands: Bands, names: Sequence[str | None], source: object) -> list[int]:
    """The chosen bands of a file that has one band for each of `names`."""
    if isinstance(bands, str):
        return list(range(1, len(names) + 1))
    if max(bands) > len(names):
        raise UserError(
            f"dataset.bands asks for band {max(bands)}, but {source} has {count(len(names), 'band')}: "
            f"{describe_bands(names)}. Choose among those."
        )
    return list(bands)


def choose_bands_message(source: object, names: Sequence[str | None], is_deep: bool) -> str:
    example = "[4,3,2]" if len(names) > 4 else "[1,2,3]" if len(names) > 2 else "[1]"
    white = ", and the value of white, as in dataset.white_level=10000" if is_deep else ""
    return (
        f"{source} has {len(names)} bands, and does not say which to use: {describe_bands(names)}. Choose them, as "
        f"in dataset.bands={example} or dataset.bands=all{white}."
    )
