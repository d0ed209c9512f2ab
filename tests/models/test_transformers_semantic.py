import pytest
import torch
import transformers as T
from safetensors.torch import load_file, save_file

from segharness.models.transformers_semantic import load_transformers

from .checks import check_semantic
from .tiny import resnet_config, save_dinov2, save_mask2former, save_pretrained

VIT = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 16}
BEIT = {**VIT, "image_size": 64, "out_indices": [1, 2, 3, 4], "auxiliary_channels": 8}
DETR = {"d_model": 32, "decoder_layers": 1, "decoder_ffn_dim": 16, "num_queries": 5, "encoder_layers": 1}
# As many labels as the heads are wide, so that the last layer cannot be told by its size.
CONFIGS = {
    "UperNet": lambda: T.UperNetConfig(
        backbone_config=resnet_config(), hidden_size=16, auxiliary_in_channels=16, auxiliary_channels=8
    ),
    "Beit": lambda: T.BeitConfig(**BEIT, use_relative_position_bias=True),
    "Data2VecVision": lambda: T.Data2VecVisionConfig(**BEIT),
    "DPT": lambda: T.DPTConfig(
        **VIT,
        image_size=64,
        backbone_out_indices=[0, 1, 2, 3],
        neck_hidden_sizes=[8] * 4,
        fusion_hidden_size=16,
    ),
    "MobileViT": lambda: T.MobileViTConfig(
        hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7, aspp_out_channels=16, output_stride=16
    ),
    "MobileViTV2": lambda: T.MobileViTV2Config(width_multiplier=0.125, aspp_out_channels=16, output_stride=16),
    "MobileNetV2": lambda: T.MobileNetV2Config(depth_multiplier=0.25, output_stride=16),
}


def save(name, folder):
    config = CONFIGS[name]()
    config.num_labels = 16

    def build(config):
        net = getattr(T, f"{name}ForSemanticSegmentation")(config)
        for layer in net.modules():
            # With the default initialisation, these deep networks give logits of exactly 0.
            if name.startswith("Mobile") and isinstance(layer, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(layer.weight)
        return net

    return save_pretrained(folder, build, config)


@pytest.mark.slow
@pytest.mark.parametrize("name", CONFIGS)
def test_each_architecture_equals_stock_and_meets_the_contract(name, tmp_path):
    model = load_transformers(save(name, tmp_path / name))
    stock = T.AutoModelForSemanticSegmentation.from_pretrained(tmp_path / name)
    images = torch.randn(1, 3, 64, 64)
    assert (model.classes, model.untrained) == ([None] * 16, False)
    with torch.inference_mode():
        expected = stock(images).logits
        assert expected.any()
        torch.testing.assert_close(model(images), expected, atol=1e-30, rtol=1e-3)
    check_semantic(model, tmp_path)


def test_mask2former_gives_the_labels_of_its_own_post_processing(tmp_path):
    model = load_transformers(save_mask2former(tmp_path / "model", ["x", "y", "z", "w"]))
    images = torch.randn(1, 3, 384, 384)
    with torch.inference_mode():
        output = model.net(images)
        labels = torch.nn.functional.interpolate(model(images), (384, 384), mode="bilinear").argmax(1)
    [expected] = T.Mask2FormerImageProcessor().post_process_semantic_segmentation(output)
    assert model.classes == ["x", "y", "z", "w"]
    assert (labels[0] == expected).float().mean() > 0.9  # It upsamples before mixing the queries.
    check_semantic(model, tmp_path)


def test_maskformer_meets_the_contract(tmp_path):
    config = T.MaskFormerConfig(
        backbone_config=resnet_config(),
        decoder_config=T.DetrConfig(**DETR, backbone_config=resnet_config()),
        fpn_feature_size=32,
        mask_feature_size=32,
    )
    check_semantic(load_transformers(save_pretrained(tmp_path, T.MaskFormerForInstanceSegmentation, config)), tmp_path)


def test_a_partly_missing_head_is_refused(tmp_path):
    file = save("UperNet", tmp_path) / "model.safetensors"
    save_file({key: value.clone() for key, value in load_file(file).items() if "classifier" not in key}, file)
    with pytest.raises(ValueError, match=r"Missing keys \(2\): decode_head.classifier.bias"):
        load_transformers(tmp_path)


def test_a_model_for_another_task_is_refused(tmp_path):
    with pytest.raises(ValueError, match="holds a dinov2 model, but model=transformers loads beit"):
        load_transformers(save_dinov2(tmp_path))
