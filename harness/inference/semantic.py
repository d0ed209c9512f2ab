"""Semantic predictions from a live model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..contract import SemanticModel, output_names
from ..data.sample import Sample, Size
from ..data.tensors import normalise
from ..errors import NotFinite, UserError
from ..labels import LabelSpace
from ..log import warn
from .channels import match_channels
from .predictor import Predictor, equal_size_batches
from .protocol import Inference
from .tiles import Grid, blended
from .upsampling import argmax, index_type, resize, upsampled_argmax

_LOWEST_LOGIT = -1e30
_LARGE_INPUT = 4096 * 4096
"""Pixels in one forward pass, past which few models fit into memory."""


@dataclass
class SemanticPrediction:
    labels: Tensor
    """Class indices at the mask's size, (H, W). `labels.void` is a prediction of the ignored value."""
    confidence: Tensor | None = None
    """The probability of the predicted class, (H, W), if a metric needs it."""
    probabilities: Tensor | None = None
    """The probability of each scored class, (C, H, W), if a metric needs it."""


@dataclass(frozen=True)
class _View:
    """One pass over one image."""

    sample: Sample
    size: Size
    flipped: bool
    grid: Grid


class SemanticPredictor(Predictor):
    """`needs` may hold `confidence` and `probabilities`, which cost the full-size logits."""

    memory_advice = "Try inference=tiled inference.window=1024, or a smaller window."

    def __init__(
        self,
        model: SemanticModel,
        labels: LabelSpace,
        inference: Inference,
        needs: frozenset[str] = frozenset(),
    ) -> None:
        super().__init__()
        self.model, self.labels, self.inference, self.needs = model, labels, inference, needs
        self.channels = match_channels(output_names(model), labels)
        self._advised_tiles = False

    def describe(self) -> dict[str, Any]:
        names = [*self.labels.names, None]
        return {
            "inference": self.inference.describe(),
            "normalisation": {"mean": list(self.model.mean), "std": list(self.model.std)},
            "outputs": [names[index] for index in self.channels.classes],
            "model_settings": getattr(self.model, "settings", {}),
        }

    def predict(self, samples: Sequence[Sample]) -> list[SemanticPrediction]:
        views = [[self._view(sample, *view) for view in self.inference.views] for sample in samples]
        # One lazy stream of tiles, so that a forward pass can span images.
        peaks: list[tuple[str, Tensor]] = []
        tiles = self._logits([view for own in views for view in own], peaks)
        predictions = [self._assemble(own, tiles) for own in views]
        # Checked once a batch, since reading a value makes the host wait for the device.
        finite = torch.stack([peak for _, peak in peaks]).isfinite().tolist()
        if not all(finite):
            raise NotFinite(
                f"The model's logits for {peaks[finite.index(False)][0]} are NaN or infinite. "
                "Check the weights, or try trainer.precision=32-true."
            )
        return predictions

    def _view(self, sample: Sample, scale: float, flipped: bool) -> _View:
        assert sample.image is not None
        inference = self.inference
        height, width = inference.size or sample.image.shape[1:]
        size = (max(int(height * scale + 0.5), 1), max(int(width * scale + 0.5), 1))
        grid = Grid.tiled(size, inference.window, inference.step) if inference.window else Grid.whole(size)
        if not inference.window and size[0] * size[1] > _LARGE_INPUT and not self._advised_tiles:
            self._advised_tiles = True
            warn(
                "large_image",
                f"{sample.id} goes through the model whole, at {size[0]:,} x {size[1]:,} pixels, and memory may run "
                "out. For sliding-window inference, add inference=tiled inference.window=1024.",
            )
        return _View(sample, size, flipped, grid)

    def _inputs(self, views: Sequence[_View]) -> Iterator[tuple[str, Tensor]]:
        for view in views:
            image = view.sample.image
            assert image is not None
            image = image if image.shape[1:] == view.size else resize(image.float(), view.size)
            image = image.flip(-1) if view.flipped else image
            for corner in view.grid.corners:
                tile = normalise(view.grid.cut(image, *corner), self.model.mean, self.model.std)
                yield view.sample.id, view.grid.pad(tile)

    def _logits(self, views: Sequence[_View], peaks: list[tuple[str, Tensor]]) -> Iterator[Tensor]:
        """Each tile's logits. `peaks` gains its sample's id, and the most extreme of its pixels' best logits."""
        kept = list(self.channels.kept)
        for ids, batch in equal_size_batches(self._inputs(views), self.batch_size):
            # Lightning's `bf16-true` and the like change the default type.
            logits = self.model(batch.to(torch.get_default_dtype()))
            self._check_shape(logits, len(ids))
            logits = (logits if len(kept) == self.channels.total else logits[:, kept]).float()
            peaks += zip(ids, logits.amax(dim=1).abs_().amax(dim=(1, 2)), strict=True)
            # A model may rule a class out with -inf, which interpolation would turn into NaN.
            yield from logits.clamp_min(_LOWEST_LOGIT)

    def _check_shape(self, logits: Any, inputs: int) -> None:
        expected = (inputs, self.channels.total)
        if not isinstance(logits, Tensor) or logits.ndim != 4 or logits.shape[:2] != expected:
            found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
            raise UserError(
                f"The model returned {found}, not logits of shape {(*expected, 'h', 'w')}. "
                "Give it one output for each entry of its `classes`."
            )

    def _assemble(self, views: Sequence[_View], tiles: Iterator[Tensor]) -> SemanticPrediction:
        size = views[0].sample.size
        assert size is not None
        if len(views) > 1:
            mean = self._view_logits(views[0], tiles, size).softmax(0)
            for view in views[1:]:
                mean += self._view_logits(view, tiles, size).softmax(0)
            return self._from_probabilities(mean.div_(len(views)))
        view = views[0]
        if self.needs:
            return self._from_probabilities(self._view_logits(view, tiles, size).softmax(0))
        if view.size != size:
            winners = upsampled_argmax(self._view_logits(view, tiles, view.size), size)
        elif view.grid.overlaps:
            winners = blended(view.grid, tiles, self.inference.blend, argmax)
        else:
            grid = view.grid
            rows = [[upsampled_argmax(next(tiles), grid.window) for _ in grid.columns] for _ in grid.rows]
            winners = torch.cat([torch.cat(row, dim=1) for row in rows])[: size[0], : size[1]]
        return SemanticPrediction(self._classes_of(winners))

    def _view_logits(self, view: _View, tiles: Iterator[Tensor], size: Size) -> Tensor:
        """A view's logits, brought to its own size and then to `size`."""
        if view.grid.window == view.size:
            logits = resize(next(tiles), view.size)
        else:
            logits = blended(view.grid, tiles, self.inference.blend, torch.clone)
        return resize(logits.flip(-1) if view.flipped else logits, size)

    def _from_probabilities(self, probabilities: Tensor) -> SemanticPrediction:
        confidence, winners = probabilities.max(dim=0)
        prediction = SemanticPrediction(self._classes_of(winners))
        if "confidence" in self.needs:
            prediction.confidence = confidence
        if "probabilities" in self.needs:
            prediction.probabilities = probabilities[list(map(self.channels.classes.index, range(len(self.labels))))]
        return prediction

    def _classes_of(self, winners: Tensor) -> Tensor:
        dtype = index_type(self.labels.void + 1)
        if self.channels.classes == tuple(range(len(self.channels.classes))):
            return winners.to(dtype)
        table = torch.tensor(self.channels.classes, dtype=dtype, device="cpu").to(winners.device, non_blocking=True)
        return table.index_select(0, winners.flatten().int()).view(winners.shape)
