"""A built model, with what is known of its weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..errors import UserError
from ..log import warn
from ..schema import CheckpointMetadata, Normalisation
from .fingerprint import Fingerprint, fingerprint


@dataclass
class LoadedModel:
    module: Any
    """An `nn.Module` that meets the contract, or `PredictionFiles`."""
    name: str = "model"
    family: str | None = None
    weights: str | None = None
    metadata: CheckpointMetadata = field(default_factory=lambda: CheckpointMetadata())
    """The metadata of a checkpoint of train.py. Empty for other weights."""
    trained_on: Sequence[str] | None = None
    """The datasets that the user says the weights saw."""
    class_map: dict[str, str | None] | None = None
    """The dataset's class for each class of an instance model."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """What the constructor was given."""

    def fingerprint(self) -> Fingerprint:
        return fingerprint(self.module, self.arguments)

    @property
    def is_live(self) -> bool:
        """Whether this is a network to run, rather than saved predictions."""
        return isinstance(self.module, torch.nn.Module)

    @property
    def untrained(self) -> bool:
        return bool(getattr(self.module, "untrained", False))

    def normalisation(self) -> Normalisation:
        module = self.module
        settings = getattr(module, "settings", None)
        is_bgr = isinstance(settings, dict) and settings.get("bgr") is True
        return {"mean": list(map(float, module.mean)), "std": list(map(float, module.std)), "bgr": is_bgr}

    def warn_of_other_normalisation(self) -> None:
        """A model may get its normalisation from the config, which may not be the one that it was trained with."""
        trained = self.metadata.get("normalisation")
        if trained is not None and trained != self.normalisation():
            keys = " ".join(f"model.{key}={value}".replace(" ", "") for key, value in trained.items())
            warn(
                "other_normalisation",
                f"{self.weights} was trained with another normalisation than this run uses, which changes its scores. "
                f"To match training, add: {keys}.",
            )

    def check_contract(self, members: Sequence[str] = ("mean", "std", "classes")) -> None:
        if self.family == "features":
            raise UserError(f"model={self.name} extracts features for dataset=image_sets, and segments nothing.")
        if missing := [member for member in members if getattr(self.module, member, None) is None]:
            names = " and no ".join(f"`{member}`" for member in missing)
            raise UserError(
                f"{type(self.module).__name__} has no {names}. The manual lists what a model needs "
                "(docs/how-to/extend.md)."
            )
