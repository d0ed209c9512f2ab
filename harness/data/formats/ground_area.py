"""How much ground each pixel of a georeferenced raster covers."""

import numpy as np

from .grid import Grid, reproject

_SEMI_MAJOR_AXIS, _FLATTENING = 6_378_137.0, 1 / 298.257223563  # WGS 84
_LATTICE = (129, 33)
"""The rows and columns of the pixels that are measured. The others are interpolated."""
_TOLERATED_DISTORTION = 0.005
"""UTM stays within 0.2% of the true area in its zone. Web Mercator is 0.7% off at the equator, and more elsewhere."""


def pixel_areas(grid: Grid) -> np.ndarray | None:
    """Square metres, (H, W). None if the CRS is missing or has no known unit.

    They are those on the map, as a GIS gives them, if the projection keeps areas here. Otherwise they are geodesic.
    """
    from rasterio.crs import CRS
    from rasterio.errors import CRSError

    if grid.crs is None:
        return None
    system = CRS.from_wkt(grid.crs)
    rows, columns = (np.linspace(0, side - 1, min(side, most)) for side, most in zip(grid.size, _LATTICE, strict=True))
    geodesic = _geodesic_areas(grid, rows, columns) if system.is_geographic or system.is_projected else None
    if not system.is_geographic:
        try:
            unit, metres = system.units_factor
        except CRSError:
            return None
        if unit == "unknown":
            return None
        on_map = abs(np.linalg.det(grid.matrix)) * metres**2
        if geodesic is None or np.abs(geodesic / on_map - 1).max() < _TOLERATED_DISTORTION:
            return np.broadcast_to(on_map, grid.size)
    if geodesic is None:
        return None
    return _interpolation(rows, grid.size[0]) @ geodesic @ _interpolation(columns, grid.size[1]).T


def _geodesic_areas(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> np.ndarray | None:
    """Of the pixels at these rows and columns, on the WGS 84 ellipsoid. None if some have no place on it."""
    from rasterio.crs import CRS

    assert grid.crs is not None
    left, top = (coordinates.ravel() for coordinates in np.meshgrid(columns, rows))
    corners = np.hstack([[left + x, top + y, np.ones_like(top)] for x, y in [(0, 0), (1, 0), (1, 1), (0, 1)]])
    degrees = reproject((grid.matrix @ corners)[:2], grid.crs, CRS.from_epsg(4326).to_wkt())
    if not np.isfinite(degrees).all():
        return None
    first, second, third, fourth = np.split(_from_earths_centre(*np.radians(degrees)), 4)
    areas = np.linalg.norm(np.cross(third - first, fourth - second), axis=1) / 2
    return areas.reshape(len(rows), len(columns))


def _from_earths_centre(longitude: np.ndarray, latitude: np.ndarray) -> np.ndarray:
    """(N, 3) Cartesian coordinates in metres, in which neither a pole nor the date line is special."""
    eccentricity_squared = _FLATTENING * (2 - _FLATTENING)
    normal = _SEMI_MAJOR_AXIS / np.sqrt(1 - eccentricity_squared * np.sin(latitude) ** 2)
    from_axis = normal * np.cos(latitude)
    height = normal * (1 - eccentricity_squared) * np.sin(latitude)
    return np.stack([from_axis * np.cos(longitude), from_axis * np.sin(longitude), height], axis=1)


def _interpolation(nodes: np.ndarray, length: int) -> np.ndarray:
    """The (length, nodes) matrix that interpolates linearly."""
    return np.stack([np.interp(np.arange(length), nodes, unit) for unit in np.eye(len(nodes))], axis=1)
