"""Where a raster's pixels lie on the ground."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    """A rectangle of pixels that lies within its raster."""

    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def require_within(self, size: tuple[int, int]) -> None:
        if not all(0 <= part.start < part.stop <= side for part, side in zip(self.slices, size, strict=True)):
            raise ValueError(f"{self} does not lie within a raster of {size[0]} x {size[1]}.")


@dataclass(frozen=True)
class Grid:
    crs: str | None
    """The coordinate reference system as WKT, or None if the file names none."""
    transform: tuple[float, ...]
    """(a, b, c, d, e, f), as in rasterio: x = a * column + b * row + c, and y = d * column + e * row + f."""
    size: tuple[int, int]
    """Height and width."""

    @property
    def matrix(self) -> np.ndarray:
        """The transform as a 3 x 3 matrix, from (column, row, 1) to (x, y, 1)."""
        return np.array([*self.transform, 0, 0, 1], float).reshape(3, 3)

    def remapped(self, to_old_pixels: np.ndarray, size: tuple[int, int]) -> "Grid":
        """The grid of a raster whose (column, row, 1) the 3 x 3 matrix takes to this one's."""
        return Grid(self.crs, tuple((self.matrix @ to_old_pixels)[:2].ravel().tolist()), size)

    def cropped(self, window: Window) -> "Grid":
        shift = np.array([[1, 0, window.left], [0, 1, window.top], [0, 0, 1]])
        return self.remapped(shift, (window.height, window.width))

    def offset_from(self, other: "Grid") -> float:
        """The largest distance, along an axis and in pixels of the coarser grid, between corresponding corners."""
        corners = self.corners()
        if self.crs and other.crs and self.crs != other.crs:
            corners[:2] = reproject(corners[:2], self.crs, other.crs)
        if not np.isfinite(corners).all():
            return float("inf")
        in_pixels = np.linalg.solve(other.matrix, corners - other.corners())[:2]
        coarser = np.minimum(np.divide(self.size, other.size), 1)[::-1, None]
        return float(np.abs(in_pixels * coarser).max())

    def corners(self) -> np.ndarray:
        height, width = self.size
        corners: np.ndarray = self.matrix @ np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
        return corners

    def __str__(self) -> str:
        from rasterio.crs import CRS

        system = "no CRS"
        if self.crs:
            authority = CRS.from_wkt(self.crs).to_authority()
            system = ":".join(authority) if authority else self.crs.split('"')[1]
        a, b, x, d, e, y = self.transform
        rotation = f", rotation terms {b:.6g} and {d:.6g}" if b or d else ""
        return f"{system}, origin ({x:.12g}, {y:.12g}), pixel size ({a:.9g}, {e:.9g}){rotation}"


def reproject(points: np.ndarray, source_crs: str, target_crs: str) -> np.ndarray:
    """(2, N) coordinates in the other system. One without a place on Earth keeps its numbers."""
    from rasterio import warp
    from rasterio._err import CPLE_BaseError
    from rasterio.crs import CRS

    systems = [CRS.from_wkt(source_crs), CRS.from_wkt(target_crs)]
    if not all(system.is_geographic or system.is_projected for system in systems):
        return points
    try:
        return np.array(warp.transform(*systems, *points))
    except CPLE_BaseError:  # outside the target's domain
        return np.full_like(points, np.inf)
