"""What the user chooses of an export."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import UserError, require_between, require_choice, require_whole

PARTS = ("table", "figures", "qualitative")
UNCERTAINTIES = ("auto", "all", "none")
UNITS = ("images", "groups")
CHOICES = ("differ", "random")
DEFAULT_COUNT, MAX_IMAGES = 4, 12


@dataclass(frozen=True)
class ExportOptions:
    """docs/tables-and-figures.md describes each."""

    names: Sequence[str] = ()
    scores: Sequence[str] = ()
    classes: Sequence[str] = ()
    class_score: str | None = None
    uncertainty: str = "auto"
    over: str = "images"
    images: Sequence[str] = ()
    choose: str | None = None
    count: int | None = None
    seed: int | None = None
    only: Sequence[str] = ()

    def __post_init__(self) -> None:
        require_choice("uncertainty", self.uncertainty, UNCERTAINTIES)
        require_choice("over", self.over, UNITS)
        for part in self.only:
            require_choice("only", part, PARTS)
        if self.choose is not None:
            require_choice("choose", self.choose, CHOICES)
        if self.count is not None:
            require_whole("count", self.count)
            require_between("count", self.count, 1, MAX_IMAGES)
        if self.seed is not None:
            require_whole("seed", self.seed, least=0)
        if len(self.images) > MAX_IMAGES:
            raise UserError(f"{len(self.images)} images do not fit on a page. Name at most {MAX_IMAGES}.")
        if self.images and (self.choose, self.count, self.seed) != (None, None, None):
            raise UserError("--images names the images, so --choose, --count and --seed do not apply. Leave them out.")
        if self.seed is not None and self.choose != "random":
            raise UserError("--seed is for the random draw of images. Add --choose random, or leave it out.")
        if self.asks_for_images and not self.writes("qualitative"):
            raise UserError("The choice of images is for the qualitative figure. Add qualitative to --only.")
        if self.asks_for_columns and not self.writes("table"):
            raise UserError(
                "--scores, --classes, --class-score, --uncertainty and --over are for the table. Add it to --only."
            )

    @property
    def asks_for_columns(self) -> bool:
        has_other_intervals = self.uncertainty != "auto" or self.over != "images"
        return bool(self.scores or self.classes or self.class_score or has_other_intervals)

    @property
    def asks_for_images(self) -> bool:
        return bool(self.images or self.choose or self.count)

    def writes(self, part: str) -> bool:
        return not self.only or part in self.only
