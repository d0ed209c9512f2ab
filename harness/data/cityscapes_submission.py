"""The zip file that the Cityscapes server takes: a grey PNG of label ids for each frame, named like the frame."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from ..errors import count, format_list
from ..files import atomic_file
from ..labels import LabelSpace
from ..log import warn
from .formats.masks import read_class_mask
from .sample import File, Split, size_text

_FRAME = (1024, 2048)
_REFUSED = "The test server will refuse submission.zip"


def warn_of_frames(split: Split, test_frames: int) -> None:
    """A trial on other frames is allowed, but the server will refuse it."""
    if split.name != "test" or len(split.items) != test_frames:
        warn(
            "submission_refused",
            f"{_REFUSED}: it takes the {test_frames:,} test frames, and this one has "
            f"{count(len(split.items), 'frame')} of the {split.name} split. Use the whole of dataset.split=test, "
            "with no dataset.limit.",
        )


def write_submission(ids: Sequence[str], predictions: Path, labels: LabelSpace, target: Path) -> None:
    wrong_sizes = []
    with atomic_file(target) as file, zipfile.ZipFile(file, "w") as archive:
        for frame in ids:
            label_ids = labels.decode(read_class_mask(File(predictions / f"{frame}.png"), labels, "index"))
            if label_ids.shape != _FRAME:
                wrong_sizes.append(f"{frame} is {size_text(label_ids.shape)}")
            encoded = io.BytesIO()
            Image.fromarray(label_ids).save(encoded, "PNG")
            archive.writestr(zipfile.ZipInfo(f"{frame}_leftImg8bit.png"), encoded.getvalue())
    if wrong_sizes:
        warn(
            "submission_refused",
            f"{_REFUSED}: it takes masks of {size_text(_FRAME)}, but {format_list(wrong_sizes, 3)}.",
        )
