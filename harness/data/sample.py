"""A sample before loading (`Item`) and after (`Sample`)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import torch

from ..files import read_bytes

Size = tuple[int, int]
"""Height and width."""


class Source(Protocol):
    """Bytes kept somewhere. `str()` says where, for messages."""

    @property
    def name(self) -> str:
        """The file name that the bytes have or had."""

    def read(self) -> bytes: ...


@dataclass(frozen=True)
class File:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    def read(self) -> bytes:
        return read_bytes(self.path)

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Item:
    id: str
    """Unique within the split, and the same from every source of the dataset."""
    image: Source | None
    truth: Source | None
    tags: Mapping[str, str] = field(default_factory=dict)
    """Slice kind to value, such as `{"site": "site1"}`."""


@dataclass
class Sample:
    id: str
    image: torch.Tensor | None
    """uint8 RGB, (3, H, W)."""
    truth: Any
    """Class indices (H, W), or the task's own kind of truth. None on a split without labels."""
    size: Size | None
    """The size at which the sample is scored."""
    tags: Mapping[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    saved: Any = None
    """A prediction read from a file."""

    def _moved(self, move: Callable[[Any], Any], method: str) -> "Sample":
        parts = {"image": self.image, "truth": self.truth, "saved": self.saved}
        return replace(self, **{name: move(part) for name, part in parts.items() if hasattr(part, method)})

    def to(self, device: torch.device, non_blocking: bool = False) -> "Sample":
        return self._moved(lambda part: part.to(device, non_blocking=non_blocking), "to")

    def pin_memory(self) -> "Sample":
        return self._moved(lambda part: part.pin_memory(), "pin_memory")
