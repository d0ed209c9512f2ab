"""The drawing toolkit that the generators share: noise, spheres in a depth buffer, and colour."""

from dataclasses import dataclass
from functools import cache

import numpy as np

NOISE_SIZE = 512
_INDEX_BITS = 24
_DEPTH_STEPS = 16  # Depth is quantised to this many steps per pixel.


def rgb(*codes: str) -> np.ndarray:
    """Hex colours as rows of red, green and blue from 0 to 1."""
    return np.array([list(bytes.fromhex(code)) for code in codes], np.float32) / 255


def to_uint8(image: np.ndarray) -> np.ndarray:
    return (np.clip(image, 0, 1) * 255 + 0.5).astype(np.uint8)


def smoothstep(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """0 at `low`, 1 at `high`, and smooth in between."""
    fraction = np.clip((values - float(low)) / float(high - low), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)


def blur(values: np.ndarray, width: float) -> np.ndarray:
    """A box blur over rows and columns, about `width` pixels wide."""
    from scipy.ndimage import uniform_filter

    return uniform_filter(values, 2 * int(width / 2) + 1, mode="nearest", axes=(0, 1))


@cache
def noise(wavelength: float, spread: float = 0.6) -> np.ndarray:
    """A seamless tile of unit variance. A small `spread` of wavelengths gives a maze, a large one clouds."""
    frequency = np.hypot(np.fft.fftfreq(NOISE_SIZE)[:, None], np.fft.rfftfreq(NOISE_SIZE)) + 1e-9
    band = np.exp(-0.5 * (np.log(frequency * wavelength) / spread) ** 2) / frequency
    white = np.random.default_rng(round(wavelength * 100)).standard_normal((NOISE_SIZE, NOISE_SIZE))
    tile = np.fft.irfft2(np.fft.rfft2(white) * band)
    return (tile / tile.std()).astype(np.float32)


def noise_index(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The flat index of column `u` and row `v` in a `noise` tile, wrapping around at its edges."""
    return (v.astype(np.intp) & (NOISE_SIZE - 1)) * NOISE_SIZE + (u.astype(np.intp) & (NOISE_SIZE - 1))


def noise_patch(rng: np.random.Generator, shape: tuple[int, ...], wavelength: float, spread: float = 0.6) -> np.ndarray:
    """A piece of `noise` from a random place."""
    rows, columns = (np.arange(length) + rng.integers(NOISE_SIZE) for length in shape)
    return noise(wavelength, spread).take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")


@dataclass(frozen=True)
class SphereView:
    """For each pixel: the nearest sphere's index (-1 for none), and the depth of its surface (inf for none)."""

    sphere: np.ndarray
    depth: np.ndarray


def draw_spheres(
    shape: tuple[int, ...], x: np.ndarray, y: np.ndarray, depth: np.ndarray, radius: np.ndarray
) -> SphereView:
    """Rasterise spheres into a depth buffer, in orthographic projection. Positions and radii are in pixels."""
    height, width = shape
    visible = np.flatnonzero((x > -radius) & (x < width + radius) & (y > -radius) & (y < height + radius))
    # Spheres of nearly one size share a stencil, so that they are all drawn at once.
    size_bins = np.round(np.log(np.maximum(radius[visible], 0.7)) * 12)
    margin = int(2.1 * radius[visible].max(initial=1)) + 3
    stride = width + 2 * margin
    centres = (np.round(y[visible]).astype(int) + margin) * stride + np.round(x[visible]).astype(int) + margin
    # Depth in the high bits and the sphere in the low ones: one minimum finds both.
    keys = ((depth[visible] * _DEPTH_STEPS).astype(np.int64) << _INDEX_BITS) + visible
    empty = np.iinfo(np.int64).max
    nearest = np.full((height + 2 * margin) * stride, empty)
    for size_bin in np.unique(size_bins):
        rows, columns, bulge = _stencil(float(np.exp(size_bin / 12)))
        in_bin = size_bins == size_bin
        pixels = centres[in_bin, None] + (rows * stride + columns)
        np.minimum.at(nearest, pixels.ravel(), (keys[in_bin, None] - bulge).ravel())
    nearest_keys = nearest.reshape(-1, stride)[margin:-margin, margin:-margin]
    missed = nearest_keys == empty
    sphere = nearest_keys & (2**_INDEX_BITS - 1)
    surface = (nearest_keys >> _INDEX_BITS).astype(np.float32) / _DEPTH_STEPS
    return SphereView(np.where(missed, -1, sphere), np.where(missed, np.inf, surface))


@cache
def _stencil(radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sphere's pixels, as row and column offsets, and how far each bulges to the viewer, in a key's depth bits."""
    rows, columns = np.mgrid[-int(radius) : int(radius) + 1, -int(radius) : int(radius) + 1]
    squared = radius**2 - rows**2 - columns**2
    inside = squared >= 0
    bulge = (np.sqrt(squared[inside]) * _DEPTH_STEPS).astype(np.int64)
    return rows[inside], columns[inside], bulge << _INDEX_BITS
