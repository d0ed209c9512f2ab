"""Finding the image files that a COCO file names. Exports often keep the paths of the machine that made them."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ..errors import UserError, format_list
from .formats.images import IMAGE_EXTENSIONS
from .listing import clean_id, walk


def find_images(names: Sequence[str], root: Path, search: bool) -> list[Path | None]:
    """The file of each image name, or None. With `search`, all folders below `root` are looked through."""
    paths = [_image_at(name, root) for name in names]
    if all(paths) or not search:
        return paths
    index = _ImageIndex(root)
    claimed_by = {path: name for path, name in zip(paths, names, strict=True) if path}
    for position, name in enumerate(names):
        if paths[position] is not None:
            continue
        matches = index.matches(name)
        if len(matches) > 1:
            raise UserError(f"Several files could be {name}: {format_list(matches)}. Point dataset.root at one folder.")
        if matches and claimed_by.setdefault(matches[0], name) == name:
            paths[position] = matches[0]
    return paths


def _image_at(name: str, root: Path) -> Path | None:
    """The file of this name in `root` or in `root/images`, unless the name leads outside them."""
    if name.startswith("/") or ".." in name.split("/"):
        return None
    candidates = [root / name, root / "images" / name]
    return next((path for path in candidates if os.path.isfile(path)), None)  # noqa: PTH113 (never raises)


class _ImageIndex:
    """The images below a folder, by the tails of their paths."""

    def __init__(self, root: Path) -> None:
        self._by_tail: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._by_whole_path: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path in walk(root, IMAGE_EXTENSIONS):
            parts = PurePosixPath(clean_id(path.relative_to(root).as_posix())).parts
            for start in range(len(parts)):
                self._by_tail[parts[start:]].append(path)
                if set(parts[:start]) <= {"images", "default"}:
                    self._by_whole_path[parts[start:]].append(path)

    def matches(self, name: str) -> list[Path]:
        """The files whose path ends in `name`, or else those whose path is the longest tail of `name`.

        One must end in the other, so that train/1.jpg is never taken for val/1.jpg.
        """
        parts = PurePosixPath(name).parts
        if parts in self._by_tail:
            return self._by_tail[parts]
        for start in range(len(parts)):
            if parts[start:] in self._by_whole_path:
                return self._by_whole_path[parts[start:]]
        return []
