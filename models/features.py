"""Feature extractors for FID and KID. Each maps uint8 images of any size, (B, 3, H, W), to (B, D)."""

from __future__ import annotations

import io
import socket
from http.client import HTTPException
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .entries import WHOLE_FILE, Selection
from .weights import load_weights, read_weights

DOWNLOAD_TIMEOUT_S = 20
DINOV2_SIDE = 224


class InceptionFeatures(nn.Module):
    task = "image_sets"
    extractor = "Inception"

    def __init__(self) -> None:
        from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

        class Unloaded(FeatureExtractorInceptionV3):
            def load_state_dict(self, state: Any) -> None:
                if state:
                    super().load_state_dict(state)

        super().__init__()
        # Its constructor unpickles whatever file it is given, so it gets an empty one of our own.
        empty = io.BytesIO()
        torch.save({}, empty)
        self.net = Unloaded("inception-v3-compat", ["2048"], io.BytesIO(empty.getvalue()))
        self.settings = {"resize": "299 x 299, bilinear as in TensorFlow 1, no antialiasing", "layer": "pool, 2048"}

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)[0]


def load_inception(
    weights: str | None = None, weights_key: str | None = None, weights_prefix: str | None = None
) -> InceptionFeatures:
    file = weights or _published_inception()
    model = InceptionFeatures()
    load_weights(model.net, file, weights_key, weights_prefix)
    return model.eval()


def _published_inception() -> Path:
    """The published weights file, downloaded if need be. It shares torch-fidelity's cache."""
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3 as url

    file = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not file.is_file():
        previous_timeout = socket.getdefaulttimeout()
        socket.setdefaulttimeout(DOWNLOAD_TIMEOUT_S)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(file))
        except (OSError, HTTPException) as error:
            raise OSError(
                f"Could not download the Inception weights from {url}: {error}.\n"
                "Fetch that file elsewhere and pass it as model.weights=FILE, or use model=dinov2_features."
            ) from error
        finally:
            socket.setdefaulttimeout(previous_timeout)
    return file


class Dinov2Features(nn.Module):
    task = "image_sets"
    extractor = "DINOv2"
    shift: Tensor
    scale: Tensor

    def __init__(self, weights: str, revision: str | None = None, selection: Selection = WHOLE_FILE) -> None:
        from .dinov2_linear import Dinov2Linear

        super().__init__()
        loaded = Dinov2Linear.from_weights(read_weights(weights, revision, selection))
        self.net, self.revision = loaded.backbone, loaded.revision
        self.register_buffer("shift", 255 * torch.tensor(loaded.mean)[:, None, None])
        self.register_buffer("scale", 255 * torch.tensor(loaded.std)[:, None, None])
        self.settings = {"resize": f"{DINOV2_SIDE} x {DINOV2_SIDE}, bicubic, antialiased", "layer": "class token"}

    def forward(self, images: Tensor) -> Tensor:
        resized = F.interpolate(images.float(), (DINOV2_SIDE, DINOV2_SIDE), mode="bicubic", antialias=True)
        return self.net((resized.clamp_(0, 255) - self.shift) / self.scale).pooler_output


def load_dinov2_features(
    weights: str = "facebook/dinov2-small",
    revision: str | None = None,
    weights_key: str | None = None,
    weights_prefix: str | None = None,
) -> Dinov2Features:
    return Dinov2Features(weights, revision, Selection(weights_key, weights_prefix)).eval()
