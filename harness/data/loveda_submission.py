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
_HIGHEST = 6


def warn_of_ids(ids: Sequence[str], split: str) -> None:
    """Before any tile is predicted. A trial on a few tiles is allowed, but must not pass for a submission."""
    wanted = set(map(str, TEST_IDS))
    missing, foreign = (sorted(part, key=natural_key) for part in (wanted - set(ids), set(ids) - wanted))
    problems = [f"lacks {format_list(missing, 3)}"] * bool(missing) + [f"also has {format_list(foreign, 3)}"] * bool(
        foreign
    )
    if problems:
        remedy = "the whole test split, with dataset.domain=all and no dataset.limit"
        warn(
            "submission_refused",
            f"The test server will refuse submission.zip: it takes the {len(wanted):,} test tiles, and this one "
            f"{' and '.join(problems)}. Use {remedy if split == 'test' else 'dataset.split=test'}.",
        )


def write_submission(ids: Sequence[str], predictions: Path, labels: LabelSpace, target: Path) -> None:
    """The server's values are the class indices. The file appears only after it has been read back."""
    with atomic_file(target) as file:
        with zipfile.ZipFile(file, "w") as archive:
            for key in ids:
                indices = read_class_mask(File(predictions / f"{key}.png"), labels, "index")
                encoded = io.BytesIO()
                Image.fromarray(indices).save(encoded, "PNG")
                archive.writestr(zipfile.ZipInfo(f"{key}.png"), encoded.getvalue())
        file.flush()
        check_submission(Path(file.name), ids)


def check_submission(path: Path, ids: Sequence[str]) -> None:
    odd_sizes = []
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if sorted(names) != sorted(f"{key}.png" for key in ids) or any("/" in name for name in names):
            raise UserError(
                f"The submission must hold one <id>.png a tile at its root, but has {format_list(names, 3)}."
            )
        for name in names:
            picture = Image.open(io.BytesIO(archive.read(name)))
            if picture.mode != "L" or np.asarray(picture).max() > _HIGHEST:
                raise UserError(
                    f"The prediction {name} does not give every pixel one of the 7 classes, as the test server "
                    "requires. Saved predictions must hold the values 1 to 7, and never 0 (no-data)."
                )
            if picture.size != TILE:
                odd_sizes.append(f"{name} is {picture.height} x {picture.width}")
    if odd_sizes:
        warn(
            "submission_refused",
            "The test server will refuse submission.zip: it takes masks of 1024 x 1024, "
            f"but {format_list(odd_sizes, 3)}.",
        )
