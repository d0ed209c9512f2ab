"""The inference settings: whole, resized or tiled images, and test-time augmentation (TTA)."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import UserError, require_between, require_choice, require_whole
from ..limits import check_limit
from ..schema import InferenceDescription


@dataclass(frozen=True)
class InferenceSettings:
    mode: str = "whole"
    window: int | None = None
    """The side of a tile."""
    stride: int | None = None
    """The step between tiles. None is the window: no overlap."""
    blend: str = "uniform"
    """How overlapping tiles' logits are averaged: `uniform`, or `gaussian` to favour tile centres."""
    size: Sequence[int] | None = None
    """The height and width that `resized` gives the model."""
    flip: bool = False
    scales: Sequence[float] = (1.0,)
    short_side: int | None = None
    """Resize to this short side and keep the aspect ratio, before `whole` or `tiled`. False is the same as None."""
    max_side: int | None = None
    """The most that the long side may measure. Without `short_side`, it only shrinks."""

    def __post_init__(self) -> None:
        require_choice("inference", self.mode, ["whole", "resized", "tiled"])
        require_choice("inference.blend", self.blend, ["uniform", "gaussian"])
        require_choice("inference.flip", self.flip, [False, True])
        for key, mode in [("window", "tiled"), ("stride", "tiled"), ("size", "resized")]:
            if getattr(self, key) is not None and self.mode != mode:
                raise UserError(f"inference.{key} has no effect on inference={self.mode}. Add inference={mode}.")
        if self.mode == "tiled":
            if self.window is None:
                raise UserError("inference=tiled needs the side of a tile, as in inference.window=1024.")
            require_whole("inference.window", self.window)
            require_whole("inference.stride", self.step)
            if self.step > self.window:
                raise UserError(f"inference.stride={self.stride} leaves gaps: keep it to {self.window} or less.")
        if self.mode == "resized":
            if not isinstance(self.size, list | tuple) or len(self.size) != 2:
                raise UserError("inference=resized needs a height and a width: inference.size=[518,1036].")
            for side in self.size:
                require_whole("inference.size", side)
        if not isinstance(self.scales, list | tuple) or not self.scales:
            raise UserError("inference.scales is a list of factors, as in inference.scales=[0.75,1,1.25].")
        for scale in self.scales:
            require_between("inference.scales", scale, 0.01, 8)
        self._check_sides()

    def _check_sides(self) -> None:
        for key, side in [("short_side", self.short_side), ("max_side", self.max_side)]:
            if side is None or side is False:
                continue
            if isinstance(side, bool) or not isinstance(side, int) or side < 1:
                raise UserError(f"inference.{key}={side} must be a whole number of pixels, or false to switch it off.")
            if self.mode == "resized":
                raise UserError(
                    f"inference.{key} keeps the aspect ratio, but inference=resized fixes both sides. "
                    "Leave it out, or choose inference=whole or inference=tiled."
                )
        if self.short_side and self.max_side and self.max_side < self.short_side:
            raise UserError(
                f"inference.max_side={self.max_side} limits the long side, so it cannot be less than "
                f"inference.short_side={self.short_side}. Raise it, or set inference.short_side=false."
            )

    @property
    def resizes(self) -> bool:
        """Whether images are resized even without test-time augmentation."""
        return bool(self.size or self.short_side or self.max_side)

    def input_size(self, height: int, width: int, scale: float = 1.0) -> tuple[int, int]:
        """The size that an image is resized to, in one step, for the pass at this scale.

        As in mmsegmentation, a scale multiplies both limits, which are rounded down. The sides are rounded half up.
        """
        original = height, width
        height, width = self.size or original
        factor = scale
        if self.short_side:
            factor = int(self.short_side * scale) / min(height, width)
        if self.max_side:
            factor = min(factor, int(self.max_side * scale) / max(height, width))
        height, width = max(int(height * factor + 0.5), 1), max(int(width * factor + 0.5), 1)
        if (height, width) != original:
            key = "size" if self.size else "short_side" if self.short_side else "scales"
            resized = f"An image of {original[0]:,} x {original[1]:,}, resized to {height:,} x {width:,}"
            check_limit("pixels", height * width, f"{resized} by inference.{key},")
        return height, width

    @property
    def step(self) -> int:
        """The stride in effect. It is 0 without tiles."""
        if self.stride is not None:
            return self.stride
        return self.window or 0

    @property
    def augmentations(self) -> list[tuple[float, bool]]:
        """The scale and the flip of each pass over an image."""
        flips = [False, True] if self.flip else [False]
        return [(scale, flipped) for scale in self.scales for flipped in flips]

    def unused_settings(self) -> dict[str, str]:
        return {} if self.mode == "tiled" else {"inference.blend": "only overlapping tiles are blended"}

    def describe(self) -> InferenceDescription:
        """The settings that have an effect, which also rebuild this protocol."""
        description: InferenceDescription = {"mode": self.mode}
        if self.mode == "tiled":
            description["window"] = self.window or 0
            description["stride"] = self.step
            description["blend"] = self.blend
        elif self.mode == "resized":
            description["size"] = list(self.size or ())
        if self.short_side:
            description["short_side"] = self.short_side
        if self.max_side:
            description["max_side"] = self.max_side
        description["flip"] = self.flip
        description["scales"] = [float(scale) for scale in self.scales]
        return description
