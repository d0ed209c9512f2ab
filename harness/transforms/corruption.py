"""A corruption at one severity."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from ..errors import UserError, count, did_you_mean, format_list, require_whole
from ..files import digest
from ..parts import Part
from ..schema import RunWarning
from .base import Transform
from .catalogue import BUILT_IN, BuiltIn
from .own import OwnCorruption

SEVERITIES = (1, 2, 3, 4, 5)
DEFAULT_SEVERITY = 3

CorruptionSource = str | Callable[..., Any] | Part
"""A built-in corruption's name, or a user's function, class or callable object."""


def require_severity(key: str, value: object) -> None:
    if type(value) is not int or value not in SEVERITIES:
        raise UserError(f"{key}={value} must be a whole number from 1 to 5.")


def _as_part(target: Callable[..., Any]) -> Part:
    if not callable(target):
        raise UserError(f"A {type(target).__name__} is not a corruption. Give a name, or a function of the image.")
    named = target if hasattr(target, "__name__") else type(target)
    return Part("corruption", f"{named.__module__}.{named.__name__}", target)


class Corruption(Transform):
    """`source` is a built-in corruption's name, or a function of the image; see docs/robustness.md.

    Its randomness follows from `seed` and the sample's id alone, so it is the same at every severity.
    """

    def __init__(
        self, source: CorruptionSource, severity: int = DEFAULT_SEVERITY, seed: int = 0, name: str | None = None
    ) -> None:
        require_severity("corruption.severity", severity)
        require_whole("seed", seed, least=0)
        self.severity, self.seed = severity, seed
        self._method: BuiltIn | OwnCorruption
        if not isinstance(source, str):
            part = source if isinstance(source, Part) else _as_part(source)
            self.name, self._method = name or part.name.rpartition(".")[2], OwnCorruption(part, severity)
        elif source in BUILT_IN:
            self.name, self._method = source, BUILT_IN[source]
        else:
            raise UserError(
                f"There is no corruption {source}.{did_you_mean(source, BUILT_IN)} "
                f"Choose from: {format_list(BUILT_IN, 40)}."
            )
        self.setting = f"corruption={self.name}"

    @property
    def follows_severity(self) -> bool:
        return isinstance(self._method, BuiltIn) or self._method.takes_severity

    def describe(self) -> dict[str, Any]:
        description: dict[str, Any] = {"name": self.name, "severity": self.severity, "seed": self.seed}
        if isinstance(self._method, BuiltIn):
            description |= {"strength": self._method.strengths[self.severity - 1], "unit": self._method.unit}
        else:
            description["own"] = self._method.describe()
        return {"corruption": description, "benchmark": False}

    def warnings(self) -> list[RunWarning]:
        text = (
            f"The images are corrupted by {self.name} at severity {self.severity}, so these scores are not comparable "
            "with published ones."
        )
        warnings = [RunWarning("corrupted", text)]
        if not self.follows_severity:
            text = f"corruption.severity has no effect: {self.name} has no argument named severity."
            warnings.append(RunWarning("no_effect", text))
        return warnings

    def check(self, image: Tensor, sample_id: str) -> None:
        """Refuse an image whose bands this corruption does not suit."""
        is_rgb = image.dtype == torch.uint8 and len(image) == 3
        if isinstance(self._method, BuiltIn) and self._method.needs_rgb and not is_rgb:
            suitable = [name for name, entry in BUILT_IN.items() if not entry.needs_rgb]
            raise UserError(
                f"The corruption {self.name} needs red, green and blue of 8 bits, but {sample_id or 'the image'} has "
                f"{count(len(image), 'band')} of {str(image.dtype).removeprefix('torch.')}. Leave out dataset.bands, "
                f"or choose from the corruptions that suit any bands: {format_list(suitable, 40)}."
            )

    def apply(self, image: Tensor, sample_id: str = "") -> Tensor:
        """The image is uint8, or float with 255 for white and NaN for no data. Floats are not clipped."""
        is_image = isinstance(image, Tensor) and image.ndim == 3
        if not is_image or not (image.dtype == torch.uint8 or image.is_floating_point()):
            raise UserError("A corruption takes one image, as a uint8 or float tensor of (bands, height, width).")
        self.check(image, sample_id)
        generator = Generator().manual_seed(int(digest(str(self.seed), sample_id)[:15], 16))
        values = image.to(torch.float32, memory_format=torch.contiguous_format, copy=True).div_(255)
        if image.dtype == torch.uint8:
            return (self._corrupt(values, generator) * 255).round_().clamp_(0, 255).byte()
        # A blur would spread the pixels that have no data.
        no_data = values.isnan()
        filled = torch.where(no_data, values.nanmean(dim=(1, 2), keepdim=True).nan_to_num(), values)
        return (self._corrupt(filled, generator) * 255).masked_fill_(no_data, torch.nan).to(image.dtype)

    def _corrupt(self, values: Tensor, generator: Generator) -> Tensor:
        # The model's precision must not change what it is shown.
        with torch.autocast(values.device.type, enabled=False):
            if isinstance(self._method, BuiltIn):
                return self._method.function(values, self._method.strengths[self.severity - 1], generator)
            return self._method(values, generator)

    def __repr__(self) -> str:
        return f"Corruption({self.name!r}, severity={self.severity}, seed={self.seed})"
