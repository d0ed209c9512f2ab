"""`model=dinov2_dpt`, against transformers' own DPT."""

import pytest
import torch
import transformers as T

from segharness.models import dinov2_dpt
from segharness.models.dinov2_dpt import SIZES, load_dinov2_dpt, tapped_blocks
from tests.helpers import evaluate, results_of, run, warning_texts

from .checks import check_semantic
from .tiny import save_dinov2, save_pretrained

TINY = {"hidden_size": 16, "num_hidden_layers": 12, "num_attention_heads": 2, "image_size": 56}


def dpt_on(backbone, classes=5):
    """It counts blocks from 0, and the authors from 1."""
    config = T.DPTConfig(
        **{**TINY, "num_hidden_layers": 1, "intermediate_size": 8},
        num_labels=classes,
        backbone_out_indices=[1, 4, 7, 10],
        use_auxiliary_head=False,
        initializer_range=0.05,
    )
    reference = T.DPTForSemanticSegmentation(config)
    reference.dpt = backbone
    state = {key.replace("dpt.", "backbone."): value for key, value in reference.state_dict().items()}
    return reference.eval(), state


@pytest.mark.slow
@pytest.mark.parametrize("swiglu", [False, True])
def test_the_authors_layout_gives_the_logits_of_transformers_dpt(tmp_path, monkeypatch, swiglu):
    torch.manual_seed(0)
    tiny = {**TINY, "use_swiglu_ffn": swiglu}
    backbone = T.Dinov2Model(T.Dinov2Config(**tiny, initializer_range=0.3, output_hidden_states=True))
    reference, state = dpt_on(backbone)
    torch.save({"ema": {f"net.{key}": value for key, value in state.items()}}, tmp_path / "trained.pth")
    monkeypatch.setitem(dinov2_dpt.SIZES, "giant", tiny)  # With no config.json, the width tells the size.
    model = load_dinov2_dpt(tmp_path / "trained.pth", weights_key="ema", weights_prefix="net.")
    assert (model.classes, model.untrained) == ([None] * 5, False)
    square, wide = torch.randn(1, 3, 42, 42), torch.randn(1, 3, 28, 42)
    with torch.inference_mode():
        expected = reference(square, output_hidden_states=True).logits
        assert expected.std((2, 3)).min() > 0.01
        torch.testing.assert_close(model(square), expected)
        states = backbone(wide).hidden_states
        features = reference.neck([states[index] for index in (2, 5, 8, 11)], patch_height=2, patch_width=3)
        torch.testing.assert_close(model(wide), reference.head(features))


def test_the_published_sizes_are_read_at_the_authors_blocks():
    assert tapped_blocks(SIZES["base"]["num_hidden_layers"]) == [2, 5, 8, 11]
    assert tapped_blocks(SIZES["giant"]["num_hidden_layers"]) == [9, 19, 29, 39]


@pytest.mark.slow
def test_a_backbone_with_registers_gets_an_untrained_head(tmp_path):
    config = T.Dinov2WithRegistersConfig(**{**TINY, "num_hidden_layers": 4})
    with warning_texts() as warnings:
        model = load_dinov2_dpt(save_pretrained(tmp_path / "start", T.Dinov2WithRegistersModel, config), size="giant")
    assert model.untrained
    assert "model.size=giant has no effect" in warnings[0]
    check_semantic(model, tmp_path)


def test_an_unknown_size_is_refused():
    with pytest.raises(ValueError, match=r"model\.size=b2 is unknown\. Choose from small, base"):
        load_dinov2_dpt(size="b2")


@pytest.mark.slow
def test_the_lora_experiment_trains_the_projections_and_the_head_alone(reef, tmp_path):
    data = ["dataset=coralscapes", f"dataset.root={reef}", "dataset.limit=2", "num_workers=0", "examples=0"]
    start = save_dinov2(tmp_path / "start")
    job = ["experiment=coralscapes_dinov2_dpt_base_lora", *data[1:], f"model.weights={start}", "inference.size=[28,56]"]
    run("train", *job, "trainer.max_steps=2", "batch_size=2", "logger=none", f"output_dir={tmp_path / 'run'}").ok()
    best = tmp_path / "run/checkpoints/best.ckpt"
    before, after = load_dinov2_dpt(start).backbone.state_dict(), load_dinov2_dpt(best)
    changed = {key.split(".")[-2] for key, value in after.backbone.state_dict().items() if not value.equal(before[key])}
    assert changed == {"q_proj", "v_proj"}
    # Biases start at zero.
    assert not any(value.any() for key, value in after.net.neck.state_dict().items() if key.endswith("bias"))
    assert after.net.head.head[1].bias.any()
    again = evaluate(tmp_path / "again", *data, "model=checkpoint", f"model.weights={best}")
    assert again["confusion"] == results_of(tmp_path / "run")["confusion"]
