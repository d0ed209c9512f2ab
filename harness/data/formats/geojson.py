"""GeoJSON as a label file: its polygons, drawn onto the grid of a GeoTIFF or onto any part of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import UserError, did_you_mean, format_list
from ...files import digest, read_bytes, read_json
from ...garbage_collection import collector_paused
from ...labels import LabelSpace, name_key
from ...limits import WINDOW_ADVICE, check_limit
from ..faults import report_fault
from ..remarks import remark
from ..sample import Source
from .class_files import is_background, mask_value
from .grid import Grid, reproject
from .metadata import clean_name
from .tiff import read_grid

GEOJSON_EXTENSIONS = (".geojson",)
_CRS_NAME = re.compile(r"(EPSG|ESRI)(?::[\d.]*:|:|/[\d.]+/)(\d{4,6})$", re.IGNORECASE)
_WITHOUT_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")
_LONGITUDE_LATITUDE = ("EPSG", 4326)


class _Feature(NamedTuple):
    number: int
    properties: dict[str, Any]
    polygons: list[list[np.ndarray]]
    """Each is its outline and then its holes, as (N, 2) coordinates."""


class _Layer(NamedTuple):
    """A file's polygons in one coordinate system, each with its class."""

    polygons: list[list[np.ndarray]]
    bounds: np.ndarray
    """(polygons, 4): the lowest x and y, and the highest."""
    classes: list[int]
    faults: list[str]
    remarks: list[str]


@dataclass(frozen=True)
class GeoJsonLabels:
    """The truth of one image, which gives the grid."""

    path: Path
    image: Source | None
    class_property: str | None = "auto"
    shared: bool = False
    """Whether the file labels other images too."""

    @property
    def name(self) -> str:
        return "" if self.shared else self.path.name

    def read(self) -> bytes:
        """What the mask depends on, for digests."""
        grid = self.image and read_grid(self.image)
        return f"{_file_digest(self.path, _version(self.path))} {grid and grid.transform}".encode()

    def __str__(self) -> str:
        return f"{self.path} (on {self.image.name})" if self.shared and self.image else str(self.path)

    def grid(self) -> Grid:
        if self.image is None:
            raise UserError(
                f"{self.path} has no georeferenced image to be rasterised on. Give GeoTIFFs in dataset.images."
            )
        if (grid := read_grid(self.image)) is None:
            raise UserError(
                f"{self.image} is not a readable GeoTIFF with its own georeferencing, so {self.path} cannot be "
                "rasterised on it. Write the georeferencing into the file, as gdal_translate does with a world file "
                "beside it."
            )
        return grid

    def draw(self, labels: LabelSpace, grid: Grid | None = None) -> np.ndarray:
        """Class indices on `grid`, by default the image's. A pixel is of the last polygon around its centre."""
        from rasterio import Affine, features

        image_grid = self.grid()
        grid = grid or image_grid
        check_limit("pixels", grid.size[0] * grid.size[1], self.image, WINDOW_ADVICE)
        layer = _read_layer(self.path, _version(self.path), grid.crs, labels, self.class_property)
        for fault in layer.faults:
            report_fault(fault)
        for text in layer.remarks:
            remark("geojson", self, text)
        if layer.polygons and grid.crs == image_grid.crs:
            self._check_place(layer, image_grid)
        uncovered = labels.void + 1
        indices = np.full(grid.size, uncovered, np.uint8 if uncovered < 256 else np.int16)
        shapes = [
            (
                {"type": "Polygon", "coordinates": [ring.tolist() for ring in layer.polygons[index]]},
                layer.classes[index],
            )
            for index in np.flatnonzero(_meets(layer.bounds, grid))
        ]
        if shapes:
            features.rasterize(shapes, out=indices, transform=Affine(*grid.transform))
        background = labels.index_by_value.get(0, labels.void)
        outside = indices == uncovered
        is_drawn_too = background != labels.void and background in layer.classes
        if is_drawn_too and not is_background(labels.names[background]) and outside.any():
            text = (
                f"no polygon covers {{pixels}}. They count as {labels.names[background]}, the class of value 0, which "
                "has polygons too. If they are background, put a background class first in dataset.classes."
            )
            remark("geojson", self, text, int(outside.sum()))
        indices[outside] = background
        return indices

    def _check_place(self, layer: _Layer, grid: Grid) -> None:
        extent = np.concatenate([layer.bounds[:, :2].min(axis=0), layer.bounds[:, 2:].max(axis=0)])
        if _meets(extent[None], grid)[0]:
            return
        if not self.shared:
            raise UserError(
                f"No polygon of {self.path} lies on {self.image}. In the image's coordinates they begin at "
                f"({extent[0]:.10g}, {extent[1]:.10g}), and the image has {grid}. Check that the two belong together. "
                "A file without a `crs` member is in longitude and latitude, in that order."
            )
        text = f"the image lies outside the area of {self.path}, and so is all background. Check the file's `crs`."
        remark("geojson", self, text)


def _meets(bounds: np.ndarray, grid: Grid) -> np.ndarray:
    """Whether each box touches the box around the grid."""
    corners = grid.corners()[:2]
    meets: np.ndarray = ((bounds[:, :2] <= corners.max(axis=1)) & (bounds[:, 2:] >= corners.min(axis=1))).all(axis=1)
    return meets


def _version(path: Path) -> tuple[int, int] | None:
    """A part of the caches' keys. One file is read for every tile or window that it covers."""
    try:
        status = path.stat()
    except OSError:  # Reading the file gives the cause.
        return None
    return status.st_mtime_ns, status.st_size


@lru_cache(maxsize=4)
def _file_digest(path: Path, _version: object) -> str:
    return digest(read_bytes(path))


@lru_cache(maxsize=4)
@collector_paused()
def _read_layer(
    path: Path, _version: object, crs: str | None, labels: LabelSpace, class_property: str | None
) -> _Layer:
    content = read_json(path)
    faults: list[str] = []
    remarks: list[str] = []
    features = _read_features(content, path, faults, remarks)
    if not features:
        return _Layer([], np.zeros((0, 4)), [], faults, remarks)
    polygons, classes = [], []
    feature_classes = _classes(features, labels, class_property, path, faults, remarks)
    for feature, index in zip(features, feature_classes, strict=True):
        if index is not None:
            polygons += feature.polygons
            classes += [index] * len(feature.polygons)
    if polygons and crs:
        polygons = _in_crs(polygons, _stated_crs(content, path), crs, path, remarks)
    bounds = np.array([[*rings[0].min(axis=0), *rings[0].max(axis=0)] for rings in polygons]).reshape(-1, 4)
    return _Layer(polygons, bounds, classes, faults, remarks)


def _read_features(content: Any, path: Path, faults: list[str], remarks: list[str]) -> list[_Feature]:
    """The features that have an area."""
    if isinstance(content, dict) and content.get("type") in ("Polygon", "MultiPolygon", "GeometryCollection"):
        content = {"type": "Feature", "geometry": content}
    if isinstance(content, dict) and content.get("type") == "Feature":
        content = {"features": [content]}
    records = content.get("features") if isinstance(content, dict) else None
    if not isinstance(records, list):
        raise UserError(f"{path} has no list of features, so it is not GeoJSON. Export a FeatureCollection.")
    features, has_lines = [], False
    for number, record in enumerate(records):
        try:
            parts = list(_parts(record["geometry"]))
            properties = dict(record.get("properties") or {})
        except (LookupError, TypeError, ValueError, OverflowError):
            faults.append(
                f"{path}: features[{number}] has no valid geometry. A polygon is a list of rings, each of 3 or more "
                "pairs of x and y. Correct it, or remove it."
            )
            continue
        has_lines |= None in parts
        if polygons := [part for part in parts if part]:
            features.append(_Feature(number, properties, polygons))
    if has_lines and not features:
        faults.append(f"{path} has points or lines, and no polygon. Give them a width, as a GIS's buffer tool does.")
    elif has_lines:
        remarks.append("points and lines are left out, since they have no area. To score them, buffer them in a GIS.")
    return features


def _parts(geometry: Any) -> Iterator[list[np.ndarray] | None]:
    """The rings of each polygon, and None for points or lines."""
    if geometry is None:
        return
    kind = geometry["type"]
    if kind == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _parts(member)
    elif kind in _WITHOUT_AREA:
        yield None
    else:
        for rings in {"Polygon": [geometry["coordinates"]], "MultiPolygon": geometry["coordinates"]}[kind]:
            yield [_ring(points) for points in rings if points != []]


def _ring(points: Any) -> np.ndarray:
    """A closed ring, without heights."""
    ring = np.array([point[:2] for point in points], float)
    if ring.shape[1:] != (2,) or len(ring) < 3 or not np.isfinite(ring).all():
        raise ValueError("not a ring")
    return np.concatenate([ring, ring[:1]])


def _stated_crs(content: dict[str, Any], path: Path) -> tuple[str, int] | None:
    """An authority and a code. GDAL never sees the text itself, since it would follow an address or a path in it."""
    if not (member := content.get("crs")):
        return None
    stated = member.get("properties") if isinstance(member, dict) else {"name": member}
    name = str(stated.get("name") or f"EPSG:{stated.get('code')}").strip() if isinstance(stated, dict) else ""
    if name.upper().endswith("CRS84"):
        return _LONGITUDE_LATITUDE
    if match := _CRS_NAME.search(name):
        return match[1].upper(), int(match[2])
    raise UserError(
        f"{path} has a crs without an EPSG code: {member!r:.120}. Convert it, as `ogr2ogr -t_srs EPSG:4326` does."
    )


def _in_crs(
    polygons: list[list[np.ndarray]], stated: tuple[str, int] | None, crs: str, path: Path, remarks: list[str]
) -> list[list[np.ndarray]]:
    import rasterio

    rings = [ring for polygon in polygons for ring in polygon]
    points = np.concatenate(rings)
    if stated is None and np.abs(points).max() > 360:
        remarks.append("no crs is stated, and the coordinates are not degrees. They are taken to be the image's.")
        return polygons
    authority, code = stated or _LONGITUDE_LATITUDE
    try:
        with rasterio.Env():
            source = rasterio.CRS.from_authority(authority, code)
    except rasterio.errors.CRSError as error:
        raise UserError(f"{path} names the crs {authority}:{code}, which does not exist. Correct it.") from error
    if source == rasterio.CRS.from_wkt(crs):
        return polygons
    points = reproject(points.T, source.to_wkt(), crs).T
    if not np.isfinite(points).all():
        raise UserError(
            f"{path} has coordinates that cannot be transformed from {authority}:{code} to the image's system. Check "
            "its `crs` member, and that x or longitude comes first."
        )
    moved = iter(np.split(points, np.cumsum([len(ring) for ring in rings])))
    return [[next(moved) for _ in polygon] for polygon in polygons]


def _classes(
    features: list[_Feature], labels: LabelSpace, key: str | None, path: Path, faults: list[str], remarks: list[str]
) -> list[int | None]:
    """The class index of each feature, or None after a fault."""
    names = [*zip(labels.ignored_names, [labels.void] * len(labels.ignored), strict=True)]
    names += zip(labels.names, range(len(labels)), strict=True)
    by_name = {name_key(name): index for name, index in names} | dict(names)
    by_value = labels.index_by_value

    @lru_cache(maxsize=1024)
    def named(text: str) -> int | None:
        return by_name.get(clean_name(text), by_name.get(name_key(text)))

    def column(name: str) -> list[Any]:
        return [feature.properties.get(name) for feature in features]

    keys = list(dict.fromkeys(name for feature in features for name in feature.properties))
    if key == "auto":
        naming = {name: [named(value) if isinstance(value, str) else None for value in column(name)] for name in keys}
        key = _property_with_classes(naming, path)
        if key is None and (partly := [name for name in keys if set(naming[name]) != {None}]):
            remarks.append(
                f"all polygons count as one class, though the property {partly[0]} names a class for only some. "
                f"Choose with dataset.class_property={partly[0]}, or null."
            )
    if key is None:
        return [_only_foreground(labels, keys, path)] * len(features)
    if key not in keys:
        raise UserError(
            f"dataset.class_property={key} is not among the properties of {path}: "
            f"{format_list(keys, 10) or 'it has none'}.{did_you_mean(key, keys)}"
        )
    classes = []
    for feature, value in zip(features, column(key), strict=True):
        index = named(value) if isinstance(value, str) else None
        if index is None and (number := mask_value(value)) is not None:
            index = by_value.get(number)
        if index is None:
            faults.append(
                f"{path}: features[{feature.number}] has {key} {value!r:.40}, which is neither the name nor the value "
                f"of a class ({format_list(labels.names, 10)}). Add it to dataset.classes, or choose another "
                "dataset.class_property. With null, all polygons are of one class."
            )
        classes.append(index)
    return classes


def _property_with_classes(naming: dict[str, list[int | None]], path: Path) -> str | None:
    """The property called `class`, or else the one that names a class for every feature."""
    if called_class := [name for name in naming if name_key(name) == "class"]:
        return called_class[0]
    complete = [name for name, classes in naming.items() if None not in classes]
    if any(naming[name] != naming[complete[0]] for name in complete):
        raise UserError(
            f"Several properties of {path} name classes: {format_list(complete)}. Choose with dataset.class_property."
        )
    return complete[0] if complete else None


def _only_foreground(labels: LabelSpace, keys: list[str], path: Path) -> int:
    foreground = [index for index, value in enumerate(labels.values) if value != 0]
    if len(foreground) != 1:
        raise UserError(
            f"The class of the polygons in {path} is not known. Name the property that holds it, as in "
            f"dataset.class_property=NAME (the file has {format_list(keys, 10) or 'none'}). If all are of one class, "
            "give it after the background: dataset.classes=[background,building]."
        )
    return foreground[0]
