"""Calling a user's own corruption."""

import inspect
import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Generator, Tensor, nn

from ..errors import UserError
from ..files import digest
from ..parts import Part, parameter_names

_CONTRACT = (
    "It must take a float image of (bands, height, width), with values from 0 to 1, and return one of the same shape "
    "and range."
)


class OwnCorruption:
    """A function of the image, or a class of such objects. It gets `severity` and `generator` if it names them."""

    def __init__(self, part: Part, severity: int) -> None:
        self.part, self.severity = part, severity
        self._function: Callable[..., Any] = part.target
        self._arguments: dict[str, Any] = {}
        if inspect.isclass(part.target):
            self._function = part.offered(severity=severity).build()
        else:
            self._arguments = dict(part.build_nested(part.arguments))
        if not callable(self._function):
            raise UserError(f"The corruption {part.name} cannot be called. Give its class `__call__` or `forward`.")
        called = self._function.forward if isinstance(self._function, nn.Module) else self._function
        self._parameters = parameter_names(called)

    @property
    def takes_severity(self) -> bool:
        return "severity" in self._parameters or self.part.takes("severity")

    def describe(self) -> dict[str, Any]:
        """With a digest of the source where there is any, so that an edit shows in the protocol."""
        description = self.part.describe()
        with suppress(OSError, TypeError):
            description["code"] = digest(inspect.getsource(self.part.target))
        return description

    def __call__(self, image: Tensor, generator: Generator) -> Tensor:
        offered = {"severity": self.severity, "generator": generator}
        arguments = {name: value for name, value in offered.items() if name in self._parameters}
        if isinstance(self._function, nn.Module):
            self._function.to(image.device)
        largest = image.abs().max().clamp(min=1)
        # Code that draws from the global generators, as torchvision's does, follows the sample's id too.
        with isolate_rng(include_cuda=image.is_cuda):
            seed = generator.initial_seed()
            torch.manual_seed(seed + 1)
            random.seed(seed + 2)
            np.random.seed(seed % 2**32)
            try:
                changed = self._function(image, **{**self._arguments, **arguments})
            except (TypeError, ValueError) as error:
                cause = str(error).rstrip(".")
                raise UserError(f"The corruption {self.part.name} failed: {cause}. {_CONTRACT}") from error
        if fault := _fault(changed, image.shape, largest):
            raise UserError(f"The corruption {self.part.name} returned {fault}. {_CONTRACT}")
        return changed.to(image)


def _fault(changed: Any, shape: torch.Size, largest: Tensor) -> str | None:
    if not isinstance(changed, Tensor):
        return f"a {type(changed).__name__}, not a tensor"
    if changed.shape != shape:
        return f"shape {tuple(changed.shape)} for {tuple(shape)}, which the labels do not fit"
    if not changed.is_floating_point():
        return f"{changed.dtype} values"
    if not changed.isfinite().all():
        return "NaN or infinite values"
    # Values a little out of range are clipped, as a sensor would. These are on another scale.
    if changed.mean() > 16 * largest:
        return f"values up to {float(changed.max()):.0f}"
    return None
