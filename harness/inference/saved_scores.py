"""Saved class scores: an array of (classes, height, width) for each sample."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..class_maps import ClassMap, ClassMapping
from ..data.formats.arrays import ArrayHeader, read_array_header, read_score_array, score_shape
from ..data.sample import File, Size
from ..errors import UserError, count, format_list
from ..labels import LabelSpace
from .channels import Channels, LabelMismatch, match_outputs
from .mask_pairing import ARRAY_EXTENSIONS
from .semantic import LOWEST_LOGIT, SemanticPrediction, classes_of, from_probabilities
from .upsampling import resize, upsampled_argmax

_KIND_BY_NAME = {"probabilities": "probabilities", "softmax": "probabilities", "logits": "logits"}
"""What the name of an array in an archive says of it."""
_SUM_TOLERANCE = 0.02
"""Probabilities that were computed in 16 bits miss a sum of 1 by less."""


def _holds_scores(header: ArrayHeader, kind: str | None) -> bool:
    """A single map is a mask, unless it is of floats that are said to be scores."""
    shape = score_shape(header.shape)
    if len(shape) == 3 and 1 in (shape[0], shape[2]):
        return header.dtype.kind == "f" and bool(kind or header.name in _KIND_BY_NAME)
    return True


def score_headers(paths: Sequence[Path], kind: str | None) -> dict[Path, ArrayHeader]:
    """The header of each file if they hold scores, and none if they are masks. `kind` is `model.scores`."""
    arrays = {path: read_array_header(path) for path in paths if path.suffix.lower() in ARRAY_EXTENSIONS}
    headers = {path: header for path, header in arrays.items() if _holds_scores(header, kind)}
    if headers and (masks := [path for path in paths if path not in headers]):
        raise UserError(
            f"{masks[0]} is a mask, but {next(iter(headers))} holds class scores. Save all predictions in one way."
        )
    for path, header in headers.items():
        if len(score_shape(header.shape)) != 3 or 0 in header.shape:
            raise UserError(f"{path} has the shape {header.shape}. Save each image's as (classes, height, width).")
    return headers


def holds_fractions(file: File) -> bool:
    """Whether an array that was taken for a mask looks like scores."""
    if file.path.suffix.lower() not in ARRAY_EXTENSIONS:
        return False
    array = read_score_array(file.read(), file)
    return bool((array[np.isfinite(array)] % 1).any())


def _class_axis(
    headers: Mapping[Path, ArrayHeader], mapping: ClassMapping, class_map: ClassMap | None
) -> tuple[int, Channels]:
    """The first axis, or else the last, if it fits the classes in every file."""
    for axis in (0, 2):
        lengths = {score_shape(header.shape)[axis] for header in headers.values()}
        if len(lengths) == 1:
            with suppress(LabelMismatch):
                return axis, match_outputs([None] * lengths.pop(), mapping, class_map)
    examples = {
        score_shape(header.shape)[0]: f"{path} has the shape {header.shape}" for path, header in headers.items()
    }
    names = mapping.labels.names
    raise UserError(
        f"{format_list(examples.values(), 2)}, but the dataset has {count(len(names), 'class')}: {format_list(names)}. "
        "Save scores as (classes, height, width), or give every channel a class with "
        "model.class_map={0:name,1:other,2:null}."
    )


@dataclass(frozen=True)
class ScoreReader:
    labels: LabelSpace
    channels: Channels
    class_axis: int
    kind: str | None
    """`probabilities` or `logits`, if `model.scores` or the arrays' name says so."""
    needs: frozenset[str]

    @classmethod
    def of(
        cls,
        headers: Mapping[Path, ArrayHeader],
        mapping: ClassMapping,
        class_map: ClassMap | None,
        kind: str | None,
        needs: frozenset[str],
    ) -> "ScoreReader":
        axis, channels = _class_axis(headers, mapping, class_map)
        named = {_KIND_BY_NAME.get(header.name or "") for header in headers.values()}
        return cls(mapping.labels, channels, axis, kind or (named.pop() if len(named) == 1 else None), needs)

    def read(self, file: File, scored_size: Callable[[Size], Size]) -> Tensor:
        """Class indices (H, W), or the kept channels' probabilities if a metric needs them."""
        scores = self._scores(file)
        size = scored_size((scores.shape[1], scores.shape[2]))
        if self.kind == "probabilities" and (scores.min() < 0 or scores.max() > 1 + _SUM_TOLERANCE):
            raise UserError(
                f"{file} holds values from {scores.min():g} to {scores.max():g}, which are not probabilities. If they "
                "are logits, give model.scores=logits."
            )
        if self.needs and self.kind != "logits":
            self._require_probabilities(scores, file)
        if self.channels.one_logit and self.kind == "probabilities":
            scores = torch.cat([1 - scores, scores]).clamp_(0, 1)[list(self.channels.kept)]
        else:
            scores = self.channels.select(scores[None])[0]
        if not self.needs:
            best_channels = upsampled_argmax(scores, size)
            return classes_of(best_channels, self.channels, self.labels)
        scores = resize(scores, size)
        if self.kind == "logits":
            return scores.softmax(0)
        return scores / scores.sum(0).clamp_min_(torch.finfo(scores.dtype).tiny)

    def prediction(self, saved: Tensor) -> SemanticPrediction:
        """From what `read` returned."""
        if not self.needs:
            return SemanticPrediction(saved)
        return from_probabilities(saved, self.channels, self.labels, self.needs)

    def _scores(self, file: File) -> Tensor:
        array = np.moveaxis(read_score_array(file.read(), file), self.class_axis, 0)
        # Three planes of whole numbers may as well be a colour mask.
        if array.dtype.kind != "f" and (array.min() < 0 or (array.sum(axis=0) != 1).any()):
            raise UserError(
                f"{file} holds {len(array)} planes of {array.dtype} that are not one-hot. Save scores as floats, and "
                "a mask as one value per pixel."
            )
        scores = torch.from_numpy(np.ascontiguousarray(array, np.float32))
        if not scores.amax(dim=0).isfinite().all():
            raise UserError(f"{file} holds scores that are NaN or infinite. Check the model that wrote it.")
        return scores.clamp_min(LOWEST_LOGIT)

    def _require_probabilities(self, scores: Tensor, file: File) -> None:
        if self.channels.one_logit or (scores.min() >= 0 and (scores.sum(0) - 1).abs().max() <= _SUM_TOLERANCE):
            return
        raise UserError(
            f"A metric needs the model's {format_list(self.needs)}, but the scores in {file} are not probabilities "
            "that add up to 1 at each pixel. If they are logits, give model.scores=logits."
        )
