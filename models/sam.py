"""SAM (Kirillov et al. 2023) and SAM 2 (Ravi et al. 2024) on single images, from transformers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import resize, warn_unused
from .detections import all_finite, require_finite, tight_boxes
from .entries import Selection
from .pretrained import TransformersModel
from .weights import read_weights

PROMPTS = ("grid", "boxes", "points")
# How many float pixels of upsampled masks exist at a time.
CHUNK_PIXELS = 2**23
# A mask's stability is the IoU between its logits cut at plus and at minus this.
STABILITY_OFFSET = 1.0
SAM2_PRED_IOU_THRESH = 0.8


@dataclass(frozen=True)
class GridSettings:
    """The automatic mask generator's options, under the authors' names and with their defaults for SAM."""

    points_per_side: int = 32
    pred_iou_thresh: float = 0.88
    stability_score_thresh: float = 0.95
    box_nms_thresh: float = 0.7
    max_detections: int | None = None

    def __post_init__(self) -> None:
        require_count("points_per_side", self.points_per_side)
        if self.max_detections is not None:
            require_count("max_detections", self.max_detections)
        for key in ("pred_iou_thresh", "stability_score_thresh", "box_nms_thresh"):
            value = getattr(self, key)
            if type(value) not in (int, float) or not 0 <= value <= 1:
                raise ValueError(f"model.{key} must be between 0 and 1, not {value}.")


def require_count(key: str, value: Any) -> None:
    if type(value) is not int or value < 1:
        raise ValueError(f"model.{key} must be a whole number of at least 1, not {value}.")


class EncodedImage:
    """One image after the encoder, which then answers any number of prompts in the image's own pixels."""

    def __init__(self, net: Any, image: Tensor) -> None:
        self.net = net
        self.size = height, width = image.shape[-2:]
        self.side = side = net.config.prompt_encoder_config.image_size
        # SAM keeps the aspect and pads. SAM 2 stretches.
        self.is_padded = net.config.model_type == "sam"
        scale = side / max(height, width)
        fitted = [max(int(length * scale + 0.5), 1) for length in self.size]
        self.resized = fitted if self.is_padded else [side, side]
        # The network saw no finer detail, so the grid's candidates need be no larger.
        self.candidate_size = fitted if scale < 1 else [height, width]
        pixels = F.interpolate(image[None].float(), self.resized, mode="bilinear", antialias=True).to(image.dtype)
        self.embeddings = net.get_image_embeddings(
            F.pad(pixels, (0, side - self.resized[1], 0, side - self.resized[0]))
        )
        self.scale = torch.tensor([self.resized[1] / width, self.resized[0] / height], device=image.device)

    def decode(self, prompts: Tensor) -> tuple[Tensor, Tensor]:
        """(N, M, h, w) logits and (N, M) predicted IoUs: one mask for each (N, 4) box, three for each (N, 2) point."""
        corners = prompts.view(1, len(prompts), -1, 2) * self.scale
        is_point = prompts.shape[1] == 2
        inputs = {"input_points": corners} if is_point else {"input_boxes": corners.flatten(2)}
        output = self.net(image_embeddings=self.embeddings, multimask_output=is_point, **inputs)
        require_finite([all_finite(output.pred_masks, output.iou_scores)])
        return output.pred_masks[0].float(), output.iou_scores[0].float()

    def upsample(self, logits: Tensor, size: Sequence[int]) -> Iterator[Tensor]:
        """(N, h, w) logits as maps of the whole image at `size`, a few at a time."""
        step = max(CHUNK_PIXELS // max(size[0] * size[1], self.side**2), 1)
        for start in range(0, len(logits), step):
            chunk = logits[start : start + step, None]
            if self.is_padded:
                chunk = resize(chunk, (self.side, self.side))[..., : self.resized[0], : self.resized[1]]
            yield resize(chunk, size)[:, 0]


class Sam(TransformersModel):
    family = "sam"
    task = "instance"
    # The published SAM 2 files hold the video model, of which the image model is a part.
    model_types = ("sam", "sam2", "sam2_video")
    training_refusal = "SAM is a zero-shot baseline here, and has no loss. Score it with segharness evaluate."

    def __init__(self, net: Any, prompt: str = "grid", points_per_batch: int = 16, **grid: Any) -> None:
        super().__init__(net)
        self.classes = [None]
        self.points_per_batch = points_per_batch
        self.truth_prompts = None if prompt == "grid" else prompt
        is_sam2 = net.config.model_type != "sam"
        self.grid = replace(GridSettings(pred_iou_thresh=SAM2_PRED_IOU_THRESH) if is_sam2 else GridSettings(), **grid)
        self.settings = {"prompt": prompt, **(asdict(self.grid) if prompt == "grid" else {})}

    @classmethod
    def net_class(cls, model_type: str) -> Any:
        import transformers

        return transformers.SamModel if model_type == "sam" else transformers.Sam2Model

    @classmethod
    def build_config(cls, config: dict[str, Any]) -> Any:
        return super().build_config(config if config["model_type"] == "sam" else {**config, "model_type": "sam2"})

    @staticmethod
    def backbone_of(net: Any) -> nn.Module:
        return net.vision_encoder

    def resize_head(self, outputs: int) -> None:
        raise ValueError("model.weights holds SAM's image encoder alone. Give weights with its mask decoder too.")

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Only the encoder has fixed shapes."""
        self.backbone.compile(*args, **kwargs)

    def forward(self, images: Tensor) -> list[dict[str, Tensor]]:
        return [self._find_objects(EncodedImage(self.net, image)) for image in images]

    def segment(self, image: Tensor, prompts: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """A mask and its score for each box or point. Of a point's three masks, the most confident is taken."""
        encoded = EncodedImage(self.net, image)
        for batch in prompts.split(self.points_per_batch):
            logits, ious = encoded.decode(batch)
            scores, best = ious.max(dim=1)
            chosen = logits[torch.arange(len(batch), device=best.device), best]
            done = 0
            for chunk in encoded.upsample(chosen, encoded.size):
                yield chunk > 0, scores[done : done + len(chunk)].clamp(0, 1)
                done += len(chunk)

    def _find_objects(self, encoded: EncodedImage) -> dict[str, Tensor]:
        """Only boxes are kept until NMS, so memory does not follow the grid. The survivors are decoded again."""
        from torchvision.ops import nms

        points = point_grid(self.grid.points_per_side, encoded.size, encoded.scale.device)
        batches = [self._candidates(encoded, batch) for batch in points.split(self.points_per_batch)]
        boxes, ious, passes = (torch.cat(column) for column in zip(*batches, strict=True))
        masks_per_point = len(ious) // len(points)
        candidates = passes.nonzero()[:, 0]
        # The authors' boxes end at the last pixel, and not past it.
        corners = boxes[candidates] - boxes.new_tensor([0, 0, 1, 1])
        kept = candidates[nms(corners, ious[candidates], self.grid.box_nms_thresh)][: self.grid.max_detections]

        masks = torch.empty(len(kept), *encoded.size, dtype=torch.bool, device=points.device)
        filled = 0
        for start in range(0, len(kept), self.points_per_batch):
            batch = kept[start : start + self.points_per_batch]
            logits, _ = encoded.decode(points[batch // masks_per_point])
            rows = torch.arange(len(batch), device=batch.device)
            for chunk in encoded.upsample(logits[rows, batch % masks_per_point], encoded.size):
                masks[filled : filled + len(chunk)] = chunk > 0
                filled += len(chunk)
        # SAM's predicted IoU has no sigmoid, and may pass 1.
        scores = ious[kept].clamp(0, 1)
        return {"boxes": tight_boxes(masks), "labels": torch.zeros_like(kept), "scores": scores, "masks": masks}

    def _candidates(self, encoded: EncodedImage, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each mask of each point: its box at `candidate_size`, its predicted IoU, and whether it is kept."""
        logits, ious = (output.flatten(0, 1) for output in encoded.decode(points))
        boxes, passes = ious.new_zeros(len(ious), 4), torch.zeros_like(ious, dtype=torch.bool)
        # As for the authors, 0 switches a filter off. SAM's predicted IoU may be negative.
        threshold = self.grid.pred_iou_thresh or -torch.inf
        confident = (ious > threshold).nonzero()[:, 0]
        done = 0
        for chunk in encoded.upsample(logits[confident], encoded.candidate_size):
            rows = confident[done : done + len(chunk)]
            done += len(chunk)
            inner, outer = ((chunk > cut).count_nonzero((1, 2)) for cut in (STABILITY_OFFSET, -STABILITY_OFFSET))
            masks = chunk > 0
            boxes[rows] = tight_boxes(masks)
            has_pixels = masks.view(torch.uint8).amax((1, 2)) > 0
            passes[rows] = has_pixels & (inner / outer >= self.grid.stability_score_thresh)
        return boxes, ious, passes


def point_grid(per_side: int, size: tuple[int, ...], device: torch.device) -> Tensor:
    """(N, 2): x and y of the centres of `per_side` x `per_side` equal cells, row by row."""
    centres = (torch.arange(per_side, dtype=torch.float32, device=device) + 0.5) / per_side
    return torch.stack(torch.meshgrid(centres * size[1], centres * size[0], indexing="xy"), dim=-1).view(-1, 2)


def load_sam(
    weights: str | None = None,
    revision: str | None = None,
    prompt: str = "grid",
    points_per_batch: int = 16,
    points_per_side: int | None = None,
    pred_iou_thresh: float | None = None,
    stability_score_thresh: float | None = None,
    box_nms_thresh: float | None = None,
    max_detections: int | None = None,
    weights_key: str | None = None,
    weights_prefix: str | None = None,
) -> Sam:
    if weights is None:
        raise ValueError(
            "model=sam needs model.weights: a Hub id such as facebook/sam2.1-hiera-tiny or facebook/sam-vit-base, "
            "or a folder. It can be evaluated, but not trained."
        )
    if prompt not in PROMPTS:
        raise ValueError(f"model.prompt must be one of {', '.join(PROMPTS)}, not {prompt}.")
    require_count("points_per_batch", points_per_batch)
    options = {
        "points_per_side": points_per_side,
        "pred_iou_thresh": pred_iou_thresh,
        "stability_score_thresh": stability_score_thresh,
        "box_nms_thresh": box_nms_thresh,
        "max_detections": max_detections,
    }
    grid: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    GridSettings(**grid)  # A wrong value is refused before the download.
    if prompt != "grid":
        for key, value in grid.items():
            warn_unused(key, value, f"it applies to model.prompt=grid, and not to {prompt}")
    saved = read_weights(weights, revision, Selection(weights_key, weights_prefix))
    model = Sam.from_weights(saved, prompt=prompt, points_per_batch=points_per_batch, **grid)
    model.classes = [None]  # Its config has transformers' default of two labels, which mean nothing.
    return model
