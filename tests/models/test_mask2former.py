import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Mask2FormerImageProcessor

from segharness.models import mask2former
from segharness.models.checkpoint import load_checkpoint
from segharness.models.mask2former import decode_instances, load_mask2former

from .checks import without_gradient
from .tiny import save_checkpoint, save_mask2former


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_mask2former(tmp_path_factory.mktemp("mask2former"), ["cap", "stem"])


def test_instances_equal_stock_at_the_one_size_where_it_takes_no_detour(folder, monkeypatch):
    monkeypatch.setattr(mask2former, "CHUNK_PIXELS", 3 * 384 * 384)
    model, images = load_mask2former(folder, score_floor=0), torch.randn(1, 3, 384, 384)
    with torch.inference_mode():
        [found] = model(images)
        [stock] = Mask2FormerImageProcessor().post_process_instance_segmentation(
            model.net(images), threshold=0, target_sizes=[(384, 384)], return_binary_maps=True
        )
    scores = torch.tensor([entry["score"] for entry in stock["segments_info"]])
    labels = torch.tensor([entry["label_id"] for entry in stock["segments_info"]])
    ours, theirs = found["scores"].argsort(), scores.argsort()
    assert len(scores) > 3
    torch.testing.assert_close(found["scores"][ours], scores[theirs], atol=1e-5, rtol=0)
    assert torch.equal(found["labels"][ours], labels[theirs])
    assert torch.equal(found["masks"][ours], stock["segmentation"][theirs].bool())


def test_padding_is_cut_off_and_empty_masks_are_dropped():
    classes = torch.tensor([[0.0, 20, 0], [20, 0, 0]])
    masks = torch.full((2, 8, 8), -20.0)
    masks[0, 1:3, 2:] = masks[1, 7, 7] = 20
    found = decode_instances(classes, masks, (8, 8), (5, 6), 0.05)
    assert (found["boxes"].tolist(), found["labels"].tolist()) == ([[2, 1, 6, 3]], [1])
    assert found["masks"].shape == (1, 5, 6)


def test_no_detection_gives_empty_tensors(folder):
    with torch.inference_mode():
        [found] = load_mask2former(folder, score_floor=1)(torch.randn(1, 3, 5, 7))
    assert (found["boxes"].shape, found["masks"].shape) == ((0, 4), (0, 5, 7))


def test_an_image_is_independent_of_its_batch_mates(folder):
    model, images = (
        load_mask2former(folder),
        torch.randn(2, 3, 45, 70, generator=torch.Generator().manual_seed(0)),
    )
    with torch.inference_mode():
        [alone], [_, batched] = model(images[1:]), model(images)
    assert len(alone["scores"])
    torch.testing.assert_close(alone["scores"], batched["scores"], atol=1e-4, rtol=0)
    assert (alone["masks"] == batched["masks"]).float().mean() > 0.9999


@pytest.mark.slow
@pytest.mark.parametrize("counts", [(2, 0), (0, 0)])
def test_a_new_head_trains_and_comes_back_from_a_checkpoint(folder, counts, tmp_path):
    model = load_mask2former(folder)
    model.new_head(["a", "b", "c"])
    images = [torch.randn(3, 40, 64), torch.randn(3, 64, 50)]
    targets = [
        {"labels": torch.full((count,), 2), "masks": torch.rand(count, *image.shape[1:]) > 0.5}
        for count, image in zip(counts, images, strict=True)
    ]
    loss = model.train().loss(images, targets)
    assert loss.isfinite()
    assert without_gradient(model, loss) == []
    restored = load_checkpoint(save_checkpoint(tmp_path / "best.ckpt", model.eval()))
    with torch.inference_mode():
        torch.testing.assert_close(restored(images[0][None]), model(images[0][None]))


def test_older_files_lack_swins_unused_last_norm(tmp_path):
    file = save_mask2former(tmp_path, 2) / "model.safetensors"
    state = {key: value.clone() for key, value in load_file(file).items()}
    kept = {key: value for key, value in state.items() if not ("encoder" in key and ".layernorm." in key)}
    assert len(kept) == len(state) - 2
    save_file(kept, file)
    assert not load_mask2former(tmp_path).untrained
