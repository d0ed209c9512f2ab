"""TIFFs as GDAL writes them."""

import warnings

import numpy as np
import rasterio

# Half-metre pixels in UTM zone 33 north
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)}


def geotiff(path, values, colours=None, tags=None, **options):
    """Write (H, W) or (bands, H, W). `options` are rasterio's, and GDAL's creation options."""
    values = np.asarray(values)
    values = values[None] if values.ndim == 2 else values
    path.parent.mkdir(parents=True, exist_ok=True)
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(path, "w", **{"driver": "GTiff", "dtype": values.dtype, **shape, **options}) as file:
            if colours:
                file.write_colormap(1, colours)
            for domain, entries in (tags or {}).items():
                file.update_tags(ns=domain, **entries)
            file.write(values)
    return path
