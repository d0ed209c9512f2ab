"""Properties that every semantic model has."""

import torch

from segharness.models.checkpoint import load_checkpoint

from .tiny import save_checkpoint


def without_gradient(model, loss):
    loss.backward()
    return [name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None]


def check_semantic(model, folder):
    """It takes a new head, any size and a training step, and comes back from a checkpoint unchanged."""
    model.new_head(["a", "b", "c"])
    assert (model.classes, model.untrained) == (["a", "b", "c"], True)
    assert without_gradient(model, model.train()(torch.randn(2, 3, 64, 64)).square().mean()) == []
    layers = [name for name, _ in model.backbone.named_modules()]
    assert model.lora_targets
    assert all(any(name.endswith(target) for name in layers) for target in model.lora_targets)

    restored = load_checkpoint(save_checkpoint(folder / "best.ckpt", model.eval()))
    assert (restored.classes, restored.untrained, restored.history) == (["a", "b", "c"], False, "unknown")
    assert (list(restored.mean), restored.settings) == (list(model.mean), model.settings)
    with torch.inference_mode():
        for size in [(5, 7), (45, 70)]:
            images = torch.randn(2, 3, *size)
            logits = model(images)
            assert logits.shape[:2] == (2, 3)
            assert logits.isfinite().all()
            torch.testing.assert_close(restored(images), logits)
        torch.testing.assert_close(model(images[1:]), logits[1:], atol=1e-4 * logits.abs().max(), rtol=0)
