"""A scene that is too large to hold, and the windows in which it is read."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from .formats.grid import Grid, Window


@dataclass(frozen=True)
class Scene:
    id: str
    size: tuple[int, int]
    """Height and width."""
    grid: Grid | None = None
    _digests: dict[Path, str] = field(default_factory=dict, compare=False, repr=False)

    def file_digest(self, path: Path) -> str:
        """`digest` of one of the scene's files. It is streamed once, and kept for the other windows."""
        if path not in self._digests:
            length = path.stat().st_size.to_bytes(8, "little")
            with path.open("rb") as file:
                self._digests[path] = hashlib.file_digest(file, lambda: hashlib.sha256(length)).hexdigest()[:32]
        return self._digests[path]

    def windows(self, side: int) -> list["SceneWindow"]:
        """Row by row. Those at the bottom and on the right are as small as what is left."""
        height, width = self.size
        areas = [
            Window(top, left, min(side, height - top), min(side, width - left))
            for top in range(0, height, side)
            for left in range(0, width, side)
        ]
        return [SceneWindow(self, area, area) for area in areas]


@dataclass(frozen=True)
class SceneWindow:
    """The part of a scene that one sample is."""

    scene: Scene
    area: Window
    """What is scored."""
    with_margins: Window
    """What is read of the image. A predictor widens it to the tiles that touch `area`."""

    @property
    def id(self) -> str:
        return f"{self.scene.id}@y{self.area.top}_x{self.area.left}"

    @property
    def size(self) -> tuple[int, int]:
        return self.area.height, self.area.width

    @property
    def grid(self) -> Grid | None:
        return self.scene.grid and self.scene.grid.cropped(self.area)


def relative_to(window: Window, outer: Window) -> Window:
    """The same pixels, counted from the corner of `outer`."""
    return window._replace(top=window.top - outer.top, left=window.left - outer.left)


def enclosing(windows: list[Window]) -> Window:
    top, left = min(window.top for window in windows), min(window.left for window in windows)
    bottom = max(window.top + window.height for window in windows)
    right = max(window.left + window.width for window in windows)
    return Window(top, left, bottom - top, right - left)


def intersection(first: Window, second: Window) -> Window | None:
    top, left = max(first.top, second.top), max(first.left, second.left)
    bottom = min(first.top + first.height, second.top + second.height)
    right = min(first.left + first.width, second.left + second.width)
    return Window(top, left, bottom - top, right - left) if bottom > top and right > left else None
