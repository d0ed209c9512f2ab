"""transformers swaps layers for native code from the Hub, on a GPU, in any model that has `use_kernels` set."""

import pytest
from transformers import PreTrainedModel

from segharness.models.checkpoint import load_checkpoint
from segharness.models.dinov2_linear import load_dinov2_linear
from segharness.models.features import load_dinov2_features
from segharness.models.mask2former import load_mask2former
from segharness.models.segformer import load_segformer
from segharness.models.transformers_semantic import load_transformers

from .tiny import save_checkpoint, save_dinov2, save_mask2former, save_segformer

MODELS = {
    "segformer": lambda folder: load_segformer(save_segformer(folder, 2)),
    "transformers": lambda folder: load_transformers(save_segformer(folder, 2)),
    "dinov2_linear": lambda folder: load_dinov2_linear(save_dinov2(folder)),
    "dinov2_features": lambda folder: load_dinov2_features(save_dinov2(folder)),
    "mask2former": lambda folder: load_mask2former(save_mask2former(folder, 2)),
    "checkpoint": lambda folder: load_checkpoint(save_checkpoint(folder / "best.ckpt", MODELS["segformer"](folder))),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_no_model_uses_kernels_from_the_hub(name, tmp_path):
    parts = [part for part in MODELS[name](tmp_path).modules() if isinstance(part, PreTrainedModel)]
    assert {part.use_kernels for part in parts} == {False}
