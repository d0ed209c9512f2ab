"""Tiny random models, saved as their libraries save them. `classes` is a list of names or a count."""

import sys

import torch

HAS_ONNX = sys.version_info < (3, 15)
"""ONNX Runtime has no later wheels, so the dev extra leaves it out."""


def _labels(classes):
    if isinstance(classes, int):
        return {"num_labels": classes}
    return {"id2label": dict(enumerate(classes)), "label2id": {name: i for i, name in enumerate(classes)}}


def save_pretrained(folder, net_class, config, seed=0):
    from segharness.models.pretrained import quiet

    with torch.random.fork_rng(devices=[]), quiet():
        torch.manual_seed(seed)
        net_class(config).save_pretrained(folder)
    return folder


def save_segformer(folder, classes, seed=0, head=True):
    """With `head=False`, an image classifier like nvidia/mit-b0."""
    import transformers

    config = transformers.SegformerConfig(
        hidden_sizes=[8, 16, 16, 32],
        depths=[1, 1, 1, 1],
        num_attention_heads=[1, 2, 2, 4],
        decoder_hidden_size=16,
        initializer_range=0.2,
        **_labels(classes),
    )
    name = "SegformerForSemanticSegmentation" if head else "SegformerForImageClassification"
    return save_pretrained(folder, getattr(transformers, name), config, seed)


def save_dinov2(folder, seed=0):
    """A backbone like facebook/dinov2-base. It has no head, and so no classes."""
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=56)
    return save_pretrained(folder, Dinov2Model, config, seed)


def resnet_config():
    from transformers import ResNetConfig

    stages = ["stage1", "stage2", "stage3", "stage4"]
    return ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1] * 4, out_features=stages)


def save_mask2former(folder, classes, seed=0):
    from transformers import Mask2FormerConfig, Mask2FormerForUniversalSegmentation, SwinConfig

    stages = ["stage1", "stage2", "stage3", "stage4"]
    config = Mask2FormerConfig(
        backbone_config=SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_features=stages),
        feature_size=32,
        mask_feature_size=32,
        hidden_dim=32,
        encoder_feedforward_dim=32,
        dim_feedforward=32,
        encoder_layers=1,
        decoder_layers=2,
        num_attention_heads=2,
        num_queries=10,
        train_num_points=64,
        init_std=0.2,
        **_labels(classes),
    )
    return save_pretrained(folder, Mask2FormerForUniversalSegmentation, config, seed)


def save_checkpoint(file, model, /, **header):
    """A checkpoint in the format of train.py."""
    state = {f"model.{key}": value for key, value in model.state_dict().items()}
    described = {"format_version": 1, "classes": list(model.classes)}
    described["model"] = model.spec() if hasattr(model, "spec") else None
    torch.save({"state_dict": state, "segharness": {**described, **header}}, file)
    return file


def save_onnx(file, matrix, shape=("batch", 3, "height", "width"), dtype="float32", aux=False, **saving):
    """A 1 x 1 convolution by a (classes, 3) matrix, written without torch. `aux` puts its negative first."""
    import onnx
    from onnx import helper, numpy_helper

    weight = numpy_helper.from_array(matrix.astype(dtype)[:, :, None, None], "weight")
    nodes = [helper.make_node("Conv", ["images", "weight"], ["main"]), helper.make_node("Neg", ["main"], ["aux"])]
    names = ["aux", "main"] if aux else ["main"]
    outputs = [helper.make_tensor_value_info(name, weight.data_type, None) for name in names]
    inputs = [helper.make_tensor_value_info("images", weight.data_type, shape)]
    graph = helper.make_graph(nodes[: len(names)], "net", inputs, outputs, [weight])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), file, **saving)
    return file


def save_inception(file):
    from segharness.models.features import InceptionFeatures

    torch.manual_seed(0)
    inception = InceptionFeatures().net
    for layer in inception.modules():
        if isinstance(layer, torch.nn.Conv2d):  # With the default initialisation, every image ends in the same vector.
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    torch.save(inception.state_dict(), file)
