"""Semantic predictions from a live model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ..contract import SemanticModel, output_names
from ..data.formats.grid import Window
from ..data.sample import Sample, Size
from ..data.tensors import normalise
from ..errors import NotFinite, UserError, count, format_list
from ..labels import LabelSpace
from ..log import warn
from .channels import Channels, match_channels
from .confidence import ConfidenceMeter, mean_map
from .cpu.runner import FastKernels
from .predictor import Predictor, equal_size_batches
from .protocol import InferenceSettings
from .tiles import Grid, blend_tiles
from .upsampling import argmax, index_type, resize, upsampled_argmax

LOWEST_LOGIT = -1e30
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
    coarse_confidence: Tensor | None = None
    """The top probability on a coarse grid over the image, if the predictor `rates_images`."""


@dataclass(frozen=True)
class ImagePass:
    """One pass over an image. Test-time augmentation makes several, with other sizes and flips."""

    sample: Sample
    size: Size
    flipped: bool
    grid: Grid

    @property
    def scored_area(self) -> Window:
        return Window(0, 0, *self.size)


class SemanticPredictor(Predictor):
    """Runs a semantic model. `needs` may ask for `confidence` and `probabilities`, which take full-size logits."""

    memory_advice = "Try inference=tiled inference.window=1024, or a smaller window."
    rates_images = False

    def __init__(
        self,
        model: SemanticModel,
        labels: LabelSpace,
        inference: InferenceSettings,
        needs: frozenset[str] = frozenset(),
        channels: Channels | None = None,
    ) -> None:
        super().__init__()
        self.model, self.labels, self.inference, self.needs = model, labels, inference, needs
        self.channels = channels or match_channels(output_names(model), labels)
        self._kernels = FastKernels()
        self._advised_tiles = False
        self._may_be_sigmoid = self.channels.one_logit

    def describe(self) -> dict[str, Any]:
        names = [*self.labels.names, None]
        return {
            "inference": self.inference.describe(),
            "normalisation": {"mean": list(self.model.mean), "std": list(self.model.std)},
            "outputs": [names[index] for index in self.channels.classes],
            "model_settings": getattr(self.model, "settings", {}),
        }

    def predict(self, samples: Sequence[Sample]) -> list[SemanticPrediction]:
        passes_by_sample = [self._plan_passes(sample) for sample in samples]
        # One lazy stream of tiles, so that a batch can span images.
        peaks: list[tuple[str, Tensor]] = []
        tiles = self._logits(chain.from_iterable(passes_by_sample), peaks)
        assemble = self._assemble_and_rate if self.rates_images else self._assemble
        predictions = [assemble(passes, tiles) for passes in passes_by_sample]
        # Checked once per batch, since reading a value makes the host wait for the device.
        finite = torch.stack([peak for _, peak in peaks]).isfinite().tolist()
        if not all(finite):
            sample_id, _ = peaks[finite.index(False)]
            raise NotFinite(
                f"The model's logits for {sample_id} are NaN or infinite. "
                "Check the weights, or try trainer.precision=32-true."
            )
        return predictions

    def _assemble_and_rate(self, passes: Sequence[ImagePass], tiles: Iterator[Tensor]) -> SemanticPrediction:
        meters = [ConfidenceMeter(image_pass.grid, image_pass.flipped, image_pass.scored_area) for image_pass in passes]
        prediction = self._assemble(passes, chain.from_iterable(meter.reading(tiles) for meter in meters))
        prediction.coarse_confidence = mean_map(meters)
        return prediction

    def _plan_passes(self, sample: Sample) -> list[ImagePass]:
        return [self._plan_pass(sample, scale, flipped) for scale, flipped in self.inference.augmentations]

    def _plan_pass(self, sample: Sample, scale: float, flipped: bool) -> ImagePass:
        assert sample.image is not None
        inference = self.inference
        _, height, width = sample.image.shape
        size = inference.input_size(height, width, scale)
        if inference.window:
            return ImagePass(sample, size, flipped, Grid.tiled(size, inference.window, inference.step))
        if size[0] * size[1] > _LARGE_INPUT and not self._advised_tiles:
            self._advised_tiles = True
            warn(
                "large_image",
                f"{sample.id} goes through the model whole, at {size[0]:,} x {size[1]:,} pixels, and memory may run "
                "out. For sliding-window inference, add inference=tiled inference.window=1024.",
            )
        return ImagePass(sample, size, flipped, Grid.whole(size))

    def _inputs(self, passes: Iterable[ImagePass]) -> Iterator[tuple[str, Tensor]]:
        """Each normalised tile, with its sample's id."""
        for image_pass in passes:
            image = image_pass.sample.image
            assert image is not None
            if len(self.model.mean) not in (1, len(image)):
                raise UserError(
                    f"{image_pass.sample.id} has {count(len(image), 'band')}, but the model's mean and std have "
                    f"{len(self.model.mean)} values. Give model.mean and model.std one for each band."
                )
            if image.shape[1:] != image_pass.size:
                image = resize(image.float(), image_pass.size)
            if image_pass.flipped:
                image = image.flip(-1)
            for corner in image_pass.grid.corners:
                tile = normalise(image_pass.grid.cut(image, *corner), self.model.mean, self.model.std)
                yield image_pass.sample.id, image_pass.grid.pad(tile)

    def _logits(self, passes: Iterable[ImagePass], peaks: list[tuple[str, Tensor]]) -> Iterator[Tensor]:
        """Each tile's logits.

        For each tile, `peaks` gains the sample's id and a scalar that is finite only if every pixel's top logit is.
        """
        for ids, batch in equal_size_batches(self._inputs(passes), self.batch_size):
            try:
                # Lightning's `bf16-true` and the like change the default type.
                logits = self._kernels.run(self.model, batch.to(torch.get_default_dtype()))
            except ValueError as error:  # The contract's way to report a user's mistake.
                raise UserError(f"The model cannot predict {format_list(dict.fromkeys(ids))}: {error}") from error
            self._check_shape(logits, len(ids))
            if self._may_be_sigmoid:
                self._warn_if_sigmoid(logits, ids[0])
            logits = self.channels.select(logits).float()
            peaks += zip(ids, logits.amax(dim=1).abs_().amax(dim=(1, 2)), strict=True)
            # A model may rule a class out with -inf, which interpolation would turn into NaN.
            yield from logits.clamp_min(LOWEST_LOGIT)

    def _warn_if_sigmoid(self, logits: Tensor, sample_id: str) -> None:
        """Only the first batch is looked at, since that makes the host wait for the device."""
        self._may_be_sigmoid = False
        if ((logits >= 0) & (logits <= 1)).all():
            warn(
                "probability_as_logit",
                f"The model's one output lies between 0 and 1 all over {sample_id}, as a probability does. It is read "
                "as a logit, so all that is above 0 is positive. If the model ends in a sigmoid, remove it.",
            )

    def _check_shape(self, logits: Any, batch_size: int) -> None:
        expected = (batch_size, self.channels.total)
        if not isinstance(logits, Tensor) or logits.ndim != 4 or logits.shape[:2] != expected:
            returned = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
            raise UserError(
                f"The model returned {returned}, not logits of shape {(*expected, 'h', 'w')}. "
                "Give it one output for each entry of its `classes`."
            )

    def _assemble(self, passes: Sequence[ImagePass], tiles: Iterator[Tensor]) -> SemanticPrediction:
        """One image's prediction from its passes, whose tiles come next in `tiles`."""
        size = passes[0].sample.size
        assert size is not None
        if len(passes) > 1:
            mean = self._pass_logits(passes[0], tiles, size).softmax(0)
            for image_pass in passes[1:]:
                mean += self._pass_logits(image_pass, tiles, size).softmax(0)
            return self._from_probabilities(mean.div_(len(passes)))
        image_pass = passes[0]
        if self.needs:
            return self._from_probabilities(self._pass_logits(image_pass, tiles, size).softmax(0))
        if image_pass.size != size:
            best_channels = upsampled_argmax(self._pass_logits(image_pass, tiles, image_pass.size), size)
        elif image_pass.grid.overlaps:
            best_channels = blend_tiles(image_pass.grid, tiles, self.inference.blend, argmax)
        else:
            grid = image_pass.grid
            rows = [[upsampled_argmax(next(tiles), grid.window) for _ in grid.columns] for _ in grid.rows]
            best_channels = torch.cat([torch.cat(row, dim=1) for row in rows])[: size[0], : size[1]]
        return SemanticPrediction(classes_of(best_channels, self.channels, self.labels))

    def _pass_logits(self, image_pass: ImagePass, tiles: Iterator[Tensor], size: Size) -> Tensor:
        """The logits of one pass, resized to its input's size, flipped back, and then resized to `size`."""
        if image_pass.grid.window == image_pass.size:
            logits = resize(next(tiles), image_pass.size)
        else:
            logits = blend_tiles(image_pass.grid, tiles, self.inference.blend, torch.clone)
        return resize(logits.flip(-1) if image_pass.flipped else logits, size)

    def _from_probabilities(self, probabilities: Tensor) -> SemanticPrediction:
        return from_probabilities(probabilities, self.channels, self.labels, self.needs)


def from_probabilities(
    probabilities: Tensor, channels: Channels, labels: LabelSpace, needs: frozenset[str]
) -> SemanticPrediction:
    """`probabilities` is (kept channels, H, W)."""
    confidence, best_channels = probabilities.max(dim=0)
    prediction = SemanticPrediction(classes_of(best_channels, channels, labels))
    classes, void = channels.classes, labels.void
    if needs and not channels.has_one_for_each(labels):
        # Under a class map, a class has the sum of its outputs' probabilities.
        by_class = probabilities.new_zeros(void + 1, *probabilities.shape[1:])
        for channel, index in enumerate(classes):
            by_class[index] += probabilities[channel]
        probabilities, classes = by_class, tuple(range(void + 1))
        confidence = by_class.gather(0, prediction.labels[None].long())[0].clamp_(max=1)
    if "confidence" in needs:
        prediction.confidence = confidence
    if "probabilities" in needs:
        prediction.probabilities = probabilities[[classes.index(index) for index in range(void)]]
    return prediction


def classes_of(best_channels: Tensor, channels: Channels, labels: LabelSpace) -> Tensor:
    """Turn indices into the kept channels into class indices."""
    dtype = index_type(labels.void + 1)
    if channels.classes == tuple(range(len(channels.classes))):
        return best_channels.to(dtype)
    table = torch.tensor(channels.classes, dtype=dtype, device="cpu")
    table = table.to(best_channels.device, non_blocking=True)
    return table.index_select(0, best_channels.flatten().int()).view(best_channels.shape)
