"""The settings that every dataset has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..class_maps import GivenClassMap
from ..errors import UserError, require_between, require_choice, require_whole
from .augment import Augment
from .formats.bands import Bands, check_bands, check_rgb_bands
from .formats.soft_edges import SOFT_EDGE_RULES

CLASS_KEYS = ("class_map", "exclude_from_mean")
READING_KEYS = ("bands", "rgb_bands", "soft_edges", "check_grids", "window")
LATER_KEYS = (*CLASS_KEYS, *READING_KEYS, "check_bands", "clip_length")
"""Release 0.1 left these names to users' classes."""


@dataclass(frozen=True)
class DataOptions:
    """The `dataset.*` keys that every dataset has, so that no subclass needs to take them."""

    split: str | None = None
    limit: int | None = None
    metadata: str | None = None
    group: str | None = None
    val_fraction: float = 0.2
    split_seed: int = 0
    white_level: float | None = None
    palette: str = "auto"
    synthetic: Mapping[str, Any] | None = None
    class_map: GivenClassMap | None = None
    exclude_from_mean: Sequence[str] | str | None = None
    bands: Bands | None = None
    soft_edges: str = "refuse"
    check_grids: bool = True
    rgb_bands: Sequence[int] | None = None
    check_bands: bool = True
    window: int | None = None
    clip_length: int | None = None

    def __post_init__(self) -> None:
        if self.bands is not None:
            check_bands(self.bands)
        require_choice("dataset.soft_edges", self.soft_edges, SOFT_EDGE_RULES)
        if self.rgb_bands is not None:
            check_rgb_bands(self.rgb_bands, self.bands)
        for key in ("check_grids", "check_bands"):
            if not isinstance(getattr(self, key), bool):
                raise UserError(f"dataset.{key}={getattr(self, key)} must be true or false.")
        if self.window is not None:
            require_whole("dataset.window", self.window)
        if self.clip_length is not None:
            require_whole("dataset.clip_length", self.clip_length, least=2)
            if self.group is not None:
                raise UserError("dataset.clip_length and dataset.group both define the groups. Give one of them.")
        if self.limit is not None:
            require_whole("dataset.limit", self.limit)
        if self.white_level is not None:
            require_between("dataset.white_level", self.white_level, 1e-6, 2**32)
        require_between("dataset.val_fraction", self.val_fraction, 0.001, 0.999)
        require_choice("dataset.palette", self.palette, ["auto", "index", "colour"])
        if not isinstance(self.exclude_from_mean, str | list | tuple | None):
            raise UserError(f"dataset.exclude_from_mean={self.exclude_from_mean} is not a list of class names.")

    @property
    def reading(self) -> dict[str, Any]:
        """How files are read, for the protocol. The `READING_KEYS` are left out while they have their defaults."""
        changed = {key: getattr(self, key) for key in READING_KEYS if getattr(self, key) != getattr(DataOptions, key)}
        changed |= {key: list(value) for key, value in changed.items() if isinstance(value, tuple)}
        return {"white_level": self.white_level, "palette": self.palette, **changed}

    @property
    def class_keys(self) -> list[str]:
        """Those of the keys that change what is scored, which are given."""
        return [f"dataset.{key}" for key in CLASS_KEYS if getattr(self, key) is not None]


@dataclass(frozen=True)
class LoaderOptions:
    """How a dataset's loaders serve a Trainer of the user's own."""

    batch_size: int = 1
    """For each process."""
    num_workers: int = 0
    augment: Augment = field(default_factory=Augment)
    seed: int = 0

    def __post_init__(self) -> None:
        require_whole("batch_size", self.batch_size)
        require_whole("num_workers", self.num_workers, least=0)
        require_whole("seed", self.seed, least=0)
