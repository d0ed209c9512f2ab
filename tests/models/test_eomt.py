"""EoMT, against its own image processor and post-processing."""

import numpy as np
import pytest
import torch
import transformers as T
from PIL import Image

from segharness.models.checkpoint import load_checkpoint
from segharness.models.mask2former import load_mask2former
from segharness.models.transformers_semantic import load_transformers
from segharness.training.adapt import adapt, merged
from segharness.training.settings import Lora, Recipe
from tests.helpers import evaluate, save

from .checks import check_semantic, without_gradient
from .tiny import save_checkpoint

SIDE = 32
NAMES = ["sand", "coral", "fish"]
SEMANTIC = {"size": {"shortest_edge": SIDE, "longest_edge": None}, "do_split_image": True}
INSTANCE = {"size": {"shortest_edge": SIDE, "longest_edge": SIDE}, "do_pad": True}


def save_eomt(folder, name="Eomt", **processor):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": SIDE, "patch_size": 8}
    if name == "EomtDinov3":
        sizes["intermediate_size"] = 16
    config = getattr(T, f"{name}Config")(
        **sizes, num_blocks=1, num_queries=6, train_num_points=16, id2label=dict(enumerate(NAMES))
    )
    net = getattr(T, f"{name}ForUniversalSegmentation")(config).eval()
    for parameter in net.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=0.4)
    # Each query keeps its direction through the block, and the first four have a class each.
    net.class_predictor.weight.data = 2 * net.query.weight.data[:4].clone()
    net.query.weight.data *= 200
    net.attn_mask_probs.zero_()  # As training leaves it.
    net.save_pretrained(folder)
    processor = T.EomtImageProcessor(**processor)
    processor.save_pretrained(folder)
    return net, processor


def normalised(model, image):
    return ((image - torch.tensor(model.mean).view(3, 1, 1)) / torch.tensor(model.std).view(3, 1, 1))[None]


@pytest.mark.parametrize("name", ["Eomt", "EomtDinov3"])
def test_scores_equal_those_of_the_processor_at_any_size(tmp_path, name):
    net, processor = save_eomt(tmp_path, name, **SEMANTIC)
    model = load_transformers(tmp_path)
    assert (model.classes, model.untrained, model.settings) == (NAMES, False, {"window": SIDE})
    for size in [(32, 32), (32, 80), (75, 50), (20, 47), *torch.randint(8, 90, (6, 2)).tolist()]:
        image = torch.rand(3, *size)  # Floats, which the processor does not round after resizing.
        with torch.inference_mode():
            output = net(**processor(image, do_rescale=False, return_tensors="pt"))
            [expected] = processor.post_process_semantic_segmentation(output, [size], return_segmentation_scores=True)
            scores = model(normalised(model, image))[0].exp()
        torch.testing.assert_close(scores, expected.segmentation_scores, atol=1e-3, rtol=1e-3)


def test_the_command_predicts_the_processors_masks(tmp_path):
    net, processor = save_eomt(tmp_path / "eomt", **SEMANTIC)
    file = save(tmp_path / "images/0.png", np.random.default_rng(0).integers(256, size=(SIDE, 75, 3)))
    with torch.inference_mode(), Image.open(file) as image:
        output = net(**processor(image, return_tensors="pt"))
    [expected] = processor.post_process_semantic_segmentation(output, [(SIDE, 75)])
    assert len(expected.unique()) > 1
    # The dataset has the classes in another order.
    save(tmp_path / "masks/0.png", 2 - expected)
    data = ["dataset=folder", f"dataset.images={tmp_path / 'images'}", f"dataset.masks={tmp_path / 'masks'}"]
    job = [*data, "dataset.classes=[fish,coral,sand]", "model=transformers", f"model.weights={tmp_path / 'eomt'}"]
    assert evaluate(tmp_path / "run", *job, "num_workers=0", "examples=0")["metrics"]["pixel_accuracy"] == 1


@pytest.mark.parametrize("name", ["Eomt", "EomtDinov3"])
def test_it_is_fine_tuned_whole_or_with_lora(tmp_path, name):
    save_eomt(tmp_path / "eomt", name, **SEMANTIC)
    model = load_transformers(tmp_path / "eomt")
    check_semantic(model, tmp_path)
    keys = list(model.state_dict())
    adapt(model, Recipe(lora=Lora(rank=2)))
    trained = [key for key, parameter in model.net.named_parameters() if parameter.requires_grad]
    assert all("lora_" in key for key in trained if key.startswith(("layers.", "embeddings.")))
    assert {key.partition(".")[0] for key in trained} == {
        "layers",
        "query",
        "upscale_block",
        "mask_head",
        "class_predictor",
    }
    assert list(merged(model).state_dict()) == keys


@pytest.mark.parametrize("size", [(32, 32), (45, 70), (30, 17)])
def test_instances_equal_those_of_the_processor(tmp_path, size):
    net, processor = save_eomt(tmp_path, **INSTANCE)
    model, image = load_mask2former(tmp_path, score_floor=0), torch.rand(3, *size)
    with torch.inference_mode():
        output = net(**processor(image, do_rescale=False, return_tensors="pt"))
        [detections] = model(normalised(model, image))
    [expected] = processor.post_process_instance_segmentation(output, [size], threshold=0.5)
    assert expected["segments_info"]
    assert (detections["scores"] >= 0.5).sum() == len(expected["segments_info"])
    # transformers paints each mask over the earlier ones.
    painted = torch.full(size, -1.0)
    for segment in expected["segments_info"]:
        gap, index = (detections["scores"] - segment["score"]).abs().min(0)
        assert gap < 1e-4
        assert detections["labels"][index] == segment["label_id"]
        painted[detections["masks"][index]] = segment["id"]
    assert painted.equal(expected["segmentation"])


def test_instances_are_trained_on_images_of_any_size(tmp_path):
    save_eomt(tmp_path / "eomt", **INSTANCE)
    model = load_mask2former(tmp_path / "eomt")
    model.new_head(["cap"])
    images = [torch.randn(3, 40, 60), torch.randn(3, 20, 10)]
    targets = [
        {"masks": torch.rand(count, *image.shape[1:]) > 0.5, "labels": torch.zeros(count)}
        for count, image in zip((2, 0), images, strict=True)
    ]
    assert without_gradient(model, model.train().loss(images, targets)) == []
    restored = load_checkpoint(save_checkpoint(tmp_path / "best.ckpt", model.eval()))
    with torch.inference_mode():
        torch.testing.assert_close(restored(images[0][None]), model(images[0][None]))
