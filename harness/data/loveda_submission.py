"""The zip file that LoveDA's test server takes: `<id>.png` at its root, grey, with values 0 to 6."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import UserError, format_list
from ..files import atomic_file, natural_key
from ..labels import LabelSpace
from ..log import warn
from .formats.masks import read_class_mask
from .sample import File

TEST_IDS = range(4191, 5987)
TILE = (1024, 1024)
_HIGHEST_CLASS = 6


def warn_of_ids(ids: Sequence[str], split: str) -> None:
    """Warn unless these are exactly the test tiles. A trial on a few is allowed, but the server will refuse it."""
    wanted = set(map(str, TEST_IDS))
    missing = sorted(wanted - set(ids), key=natural_key)
    extra = sorted(set(ids) - wanted, key=natural_key)
    problems = []
    if missing:
        problems.append(f"lacks {format_list(missing, 3)}")
    if extra:
        problems.append(f"also has {format_list(extra, 3)}")
    if problems:
        if split == "test":
            remedy = "the whole test split, with dataset.domain=all and no dataset.limit"
        else:
            remedy = "dataset.split=test"
        warn(
            "submission_refused",
            f"The test server will refuse submission.zip: it takes the {len(wanted):,} test tiles, and this one "
            f"{' and '.join(problems)}. Use {remedy}.",
        )


def write_submission(ids: Sequence[str], predictions: Path, labels: LabelSpace, target: Path) -> None:
    """Zip the predictions as class indices, the server's values. The file appears only once it has been checked."""
    with atomic_file(target) as file:
        with zipfile.ZipFile(file, "w") as archive:
            for tile_id in ids:
                saved = predictions / f"{tile_id}.png"
                # The prediction of a georeferenced copy is a GeoTIFF.
                indices = read_class_mask(File(saved if saved.exists() else saved.with_suffix(".tif")), labels, "index")
                encoded = io.BytesIO()
                Image.fromarray(indices).save(encoded, "PNG")
                archive.writestr(zipfile.ZipInfo(f"{tile_id}.png"), encoded.getvalue())
        file.flush()
        check_submission(Path(file.name), ids)


def check_submission(path: Path, ids: Sequence[str]) -> None:
    wrong_sizes = []
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if sorted(names) != sorted(f"{tile_id}.png" for tile_id in ids) or any("/" in name for name in names):
            raise UserError(
                f"The submission must hold one <id>.png per tile at its root, but has {format_list(names, 3)}."
            )
        for name in names:
            picture = Image.open(io.BytesIO(archive.read(name)))
            if picture.mode != "L" or np.asarray(picture).max() > _HIGHEST_CLASS:
                raise UserError(
                    f"The prediction {name} does not give every pixel one of the 7 classes, as the test server "
                    "requires. Saved predictions must hold the values 1 to 7, and never 0 (no-data)."
                )
            if picture.size != TILE:
                wrong_sizes.append(f"{name} is {picture.height} x {picture.width}")
    if wrong_sizes:
        warn(
            "submission_refused",
            "The test server will refuse submission.zip: it takes masks of 1024 x 1024, "
            f"but {format_list(wrong_sizes, 3)}.",
        )
