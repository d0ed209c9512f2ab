"""The `dataset.synthetic.*` keys."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

from ..errors import UserError, did_you_mean, require_between, require_choice, require_whole
from ..log import warn
from .base import SegmentationData


@dataclass(frozen=True)
class SyntheticOptions:
    use: bool = True
    root: str | None = None
    name: str | None = None
    count: int | None = None
    ratio: float | Mapping[str, float] | None = None
    """Pairs for each real training image, or such a number for each of their domains."""
    domain: str = "auto"
    seed: int = 0
    config: str | None = None
    revision: str | None = None
    split: str = "train"
    image_column: str = "image"
    mask_column: str | None = None
    domain_column: str = "domain"
    layout: str = "auto"

    def __post_init__(self) -> None:
        require_choice("dataset.synthetic.use", self.use, [True, False])
        require_choice("dataset.synthetic.layout", self.layout, ["auto", "table"])
        if self.count is not None and self.ratio is not None and not isinstance(self.ratio, Mapping):
            raise UserError("Give dataset.synthetic.count or dataset.synthetic.ratio, not both. Set the other to null.")
        if self.count is not None:
            require_whole("dataset.synthetic.count", self.count, least=0)
        if isinstance(self.ratio, Mapping):
            for domain, ratio in self.ratio.items():
                require_between(f"dataset.synthetic.ratio.{domain}", ratio, 0, 1000)
        elif self.ratio is not None:
            require_between("dataset.synthetic.ratio", self.ratio, 0, 1000)
        if (self.count or self.ratio) and not self.has_source:
            raise UserError("Say where the synthetic pairs are: dataset.synthetic.root=DIR or .name=HUB_ID.")

    @classmethod
    def of(cls, data: SegmentationData) -> "SyntheticOptions":
        given = data.options.synthetic or {}
        known = [field.name for field in fields(cls)]
        if unknown := [key for key in given if key not in known]:
            raise UserError(f"There is no setting dataset.synthetic.{unknown[0]}.{did_you_mean(unknown[0], known)}")
        return cls(**given)

    @property
    def has_source(self) -> bool:
        return self.root is not None or self.name is not None

    def changed(self, *keys: str) -> list[str]:
        """Those of these keys that do not have their default."""
        return [key for key in keys if getattr(self, key) != getattr(SyntheticOptions, key)]

    def warn_if_changed(self, *keys: str, reason: str) -> None:
        for key in self.changed(*keys):
            warn("no_effect", f"dataset.synthetic.{key}={getattr(self, key)} has no effect, since {reason}.")
