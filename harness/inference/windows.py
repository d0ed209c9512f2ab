"""A live model on the windows of a scene. It sees the very tiles that `inference=tiled` would cut from the whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from ..data.formats.grid import Window
from ..data.sample import Item, Sample, Size
from ..data.windows import SceneWindow, enclosing, relative_to
from ..errors import UserError
from ..log import note
from .protocol import InferenceSettings
from .semantic import ImagePass, SemanticPrediction, SemanticPredictor
from .tiles import Grid


@dataclass(frozen=True)
class _WindowPass(ImagePass):
    """Its sample is the part of the scene that its tiles cover."""

    kept: Window
    """The window, within that part."""

    @property
    def scored_area(self) -> Window:
        return self.kept


def check_inference(inference: InferenceSettings) -> None:
    """Refuse settings under which a pixel's prediction depends on the whole scene."""
    if inference.mode != "tiled":
        raise UserError(
            f"inference={inference.mode} needs the whole scene, which dataset.window never reads. Use inference=tiled, "
            "as in inference=tiled inference.window=512 inference.stride=384."
        )
    switches = [f"inference.{key}=false" for key in ("short_side", "max_side") if getattr(inference, key)]
    if set(inference.scales) != {1}:
        switches.append("inference.scales=[1]")
    if switches:
        raise UserError(
            f"With dataset.window, a scene is predicted at its own resolution, and cannot be resized. Set "
            f"{' '.join(switches)}. For another resolution, resample the files, as `gdalwarp -tr` does."
        )


def _mirrored(window: Window, width: int) -> Window:
    return window._replace(left=width - window.left - window.width)


class WindowPredictor(SemanticPredictor):
    def _tiles(self, window: SceneWindow, flipped: bool) -> tuple[Grid, Window]:
        """The scene's tiles that touch the window, and what they cover. A flipped scene is tiled from its right."""
        assert self.inference.window
        size = window.scene.size
        of_scene = Grid.tiled(size, self.inference.window, self.inference.step)
        grid, covered = of_scene.touching(_mirrored(window.area, size[1]) if flipped else window.area)
        return grid, _mirrored(covered, size[1]) if flipped else covered

    def with_margins(self, items: Sequence[Item]) -> list[Item]:
        check_inference(self.inference)
        widened = []
        for item in items:
            assert item.window is not None
            covered = [self._tiles(item.window, flipped)[1] for _, flipped in self.inference.augmentations]
            widened.append(replace(item, window=replace(item.window, with_margins=enclosing(covered))))
        self._note_repeated_tiles([item.window for item in items if item.window])
        return widened

    def _note_repeated_tiles(self, windows: Sequence[SceneWindow]) -> None:
        """A tile is run again for each window that it touches."""
        runs, distinct = 0, set()
        for window in windows:
            grid, covered = self._tiles(window, False)
            runs += len(grid.corners)
            distinct |= {(window.scene.id, covered.top + top, covered.left + left) for top, left in grid.corners}
        if runs >= 2 * len(distinct) > 0:
            note(
                f"Tiles reach over the windows' edges, so the model runs on each tile {runs / len(distinct):.1f} "
                "times. A larger dataset.window gives the same pooled scores sooner."
            )

    def _plan_pass(self, sample: Sample, scale: float, flipped: bool) -> ImagePass:
        assert sample.window is not None
        assert sample.image is not None
        grid, covered = self._tiles(sample.window, flipped)
        image = sample.image[:, *relative_to(covered, sample.window.with_margins).slices]
        part = replace(sample, image=image, size=grid.size)
        return _WindowPass(part, grid.size, flipped, grid, relative_to(sample.window.area, covered))

    def _pass_logits(self, image_pass: ImagePass, tiles: Iterator[Tensor], size: Size) -> Tensor:
        assert isinstance(image_pass, _WindowPass)
        return super()._pass_logits(image_pass, tiles, image_pass.size)[:, *image_pass.kept.slices]

    def _assemble(self, passes: Sequence[ImagePass], tiles: Iterator[Tensor]) -> SemanticPrediction:
        prediction, first = super()._assemble(passes, tiles), passes[0]
        assert isinstance(first, _WindowPass)
        # Labels that were made without `_pass_logits` still have their margins.
        if prediction.labels.shape != (first.kept.height, first.kept.width):
            prediction.labels = prediction.labels[first.kept.slices].contiguous()
        return prediction
