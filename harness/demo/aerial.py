"""Generated aerial tiles in plain folders, on which the manual's examples run."""

from pathlib import Path

import numpy as np

from .drawing import to_uint8
from .folder import require_at_least, save_png, write_generated
from .landcover_tile import RURAL, URBAN, Cover, draw_tile

LAND, WATER, FOREST = range(3)


def draw_aerial(root: str | Path, *, sites: int = 10, tiles_per_site: int = 6, size: int = 128, seed: int = 0) -> Path:
    """Write `{images,masks,predictions}/siteN-M.png`, `classes.txt` and `metadata.csv`, and return `root`.

    The masks hold 0 for land, 1 for water and 2 for forest. A prediction is its mask, moved by a few pixels.
    """
    require_at_least(0, seed=seed)
    require_at_least(1, sites=sites, tiles_per_site=tiles_per_site)
    require_at_least(16, size=size)

    def fill(folder: Path) -> None:
        rows = ["id,site"]
        for site in range(sites):
            for number in range(tiles_per_site):
                rng = np.random.default_rng([seed, site, number])
                image, cover = draw_tile(rng, URBAN if site % 2 else RURAL, size)
                mask = np.select([cover == Cover.WATER, cover == Cover.FOREST], [WATER, FOREST], LAND).astype(np.uint8)
                prediction = np.roll(mask, rng.integers(-3, 4, size=2), axis=(0, 1))
                name = f"site{site}-{number}"
                for kind, pixels in {"images": to_uint8(image), "masks": mask, "predictions": prediction}.items():
                    save_png(pixels, folder / kind / f"{name}.png")
                rows.append(f"{name},site{site}")
        (folder / "classes.txt").write_text("land\nwater\nforest\n", encoding="utf-8")
        (folder / "metadata.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")

    return write_generated(root, fill)
