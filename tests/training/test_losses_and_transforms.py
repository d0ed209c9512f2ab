"""Lovász, auxiliary outputs, and a user's transform, against references."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from segharness.cli.config.parts import part_of
from segharness.data.augment import Augment, augment
from segharness.data.base import SegmentationData
from segharness.data.sample import Sample
from segharness.data.user_labels import user_labels
from segharness.errors import UserError
from segharness.parts import Part
from segharness.tasks.objective import Loss
from segharness.tasks.semantic.losses import IGNORED, SemanticLoss
from segharness.tasks.semantic.objective import SemanticObjective, split_outputs
from segharness.training.averaging import MovingAverage
from segharness.training.settings import Recipe
from tests.stubs import Oracle

V2 = "torchvision.transforms.v2"
PIPELINES = {
    V2: [
        {"_target_": f"{V2}.RandomRotation", "degrees": [20, 40]},
        {"_target_": f"{V2}.RandomCrop", "size": 40, "padding": 4},
        {"_target_": f"{V2}.RandomHorizontalFlip"},
    ],
    "albumentations": [
        {"_target_": "albumentations.Rotate", "limit": [20, 40], "p": 1, "interpolation": 0},
        {"_target_": "albumentations.RandomCrop", "height": 40, "width": 56, "pad_if_needed": True},
        {"_target_": "albumentations.HorizontalFlip"},
    ],
}


def pipeline(library):
    return Augment(part=part_of({"_target_": f"{library}.Compose", "transforms": PIPELINES[library]}, "augment"))


@pytest.mark.parametrize("seed", range(5))
def test_the_lovasz_loss_of_certain_predictions_is_one_minus_their_miou(seed):
    predicted, target = torch.randint(3, (2, 2, 6, 6), generator=torch.Generator().manual_seed(seed))
    target[0, 0] = IGNORED
    guess, truth = predicted[target >= 0], target[target >= 0]
    ious = [((guess == c) & (truth == c)).sum() / ((guess == c) | (truth == c)).sum() for c in range(3)]
    logits = functional.one_hot(predicted).permute(0, 3, 1, 2) * 100.0
    loss = SemanticLoss(Loss(cross_entropy=0, lovasz=2), [1, 1, 1])(logits, target)
    assert loss.item() == pytest.approx(2 * (1 - np.mean(ious)), abs=1e-5)


@pytest.mark.parametrize("pack", [lambda a, b: (a, b, b), lambda a, b: {"aux": [b, b], "features": 1, "out": a}])
def test_each_auxiliary_output_adds_its_weighted_loss(pack):
    main, aux, target = torch.randn(1, 2, 4, 4), torch.randn(1, 2, 2, 2), torch.randint(2, (1, 4, 4))
    model, data = Oracle(2), SegmentationData()
    model.forward, data.labels = lambda _: pack(main, aux), user_labels(["a", "b"])
    objective = SemanticObjective(model, data, Loss(aux_weight=0.3), np.ones(2))
    loss = objective(model, [Sample("", torch.zeros(3, 4, 4, dtype=torch.uint8), target[0], None)])
    of_aux = functional.cross_entropy(functional.interpolate(aux, (4, 4), mode="bilinear"), target)
    torch.testing.assert_close(loss, functional.cross_entropy(main, target) + 0.6 * of_aux)


@pytest.mark.parametrize("output", [{"mask": torch.ones(1, 2, 4, 4)}, (torch.ones(1, 2, 4, 4), torch.ones(1, 2)), None])
def test_outputs_that_are_no_logits_are_refused(output):
    with pytest.raises(UserError, match="`out`"):
        split_outputs(output)


@pytest.mark.slow
@pytest.mark.parametrize("library", PIPELINES)
def test_a_class_mask_follows_its_image_and_new_pixels_are_ignored(library):
    options, variants = pipeline(library), []
    mask = torch.arange(9, dtype=torch.uint8).view(1, 3, 3).repeat_interleave(16, 1).repeat_interleave(16, 2)
    for seed in [*range(8), 0]:
        torch.manual_seed(seed)
        image, moved = augment((mask + 1).expand(3, -1, -1), mask, options, fill=9)
        assert (moved == 9).any()
        assert ((moved[0] + 1) % 10 == image[0]).double().mean() > 0.97
        variants.append(moved.numpy().tobytes())
    assert (len(set(variants)), variants[0]) == (8, variants[-1])


@pytest.mark.slow
def test_a_pipeline_that_a_user_s_function_calls_is_seeded_and_fills_with_ignored():
    inner = pipeline("albumentations").part.function

    def transform(image, mask):
        changed = inner(image=image.permute(1, 2, 0).numpy(), mask=mask.numpy())
        return changed["image"].transpose(2, 0, 1), changed["mask"]

    image, masks = torch.zeros(3, 48, 48, dtype=torch.uint8), []
    for _ in range(2):
        torch.manual_seed(0)
        masks.append(augment(image, image[:1], Augment(part=Part("augment", "mine.f", transform)), fill=9)[1])
    assert torch.equal(*masks)
    assert (masks[0] == 9).any()


@pytest.mark.slow
@pytest.mark.parametrize("objects", [0, 2, 600])
@pytest.mark.parametrize("library", PIPELINES)
def test_the_masks_of_objects_follow_their_image(library, objects):
    owner = torch.randint(objects + 1, (48, 48), generator=torch.Generator().manual_seed(0))
    masks = (owner == torch.arange(objects + 1)[:, None, None]).to(torch.uint8)
    masks[0] = 0
    image, moved = augment((owner % 256).to(torch.uint8).expand(3, -1, -1), masks, pipeline(library), fill=0)
    assert len(moved) == objects + 1
    assert (moved.argmax(0) % 256 == image[0]).double().mean() > 0.97


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (lambda image, mask: image, "Return the image and the mask"),
        (lambda image, mask: (image[:, :2], mask), "Transform both in the same way"),
        (lambda image, mask: (image, mask + 7), "whole numbers from 0 to 2"),
        (lambda image, mask: (image, mask + 0.5), "nearest-neighbour"),
    ],
)
def test_a_transform_that_spoils_the_labels_is_refused(transform, words):
    image, options = torch.zeros(3, 4, 4, dtype=torch.uint8), Augment(part=Part("augment", "mine.f", transform))
    with pytest.raises(UserError, match=words):
        augment(image, image[:1], options, fill=2)


def test_the_average_of_16_bit_weights_moves():
    model = torch.nn.Linear(1, 1, bias=False).bfloat16().requires_grad_(False)
    average = MovingAverage(model, 0.999)
    for value in [1] + [2] * 500:
        model.weight.fill_(value)
        average.update()
    model.kept_from_forward = torch.ones(1, requires_grad=True) * 2
    assert average.averaged_model().weight.item() == pytest.approx(2 - 0.999**500, abs=0.01)


def test_the_new_keys_stay_out_of_a_run_s_identity_at_their_defaults():
    settings = Recipe().describe()
    assert not {"ema", "callbacks"} & settings.keys()
    assert list(settings["loss"]) == ["cross_entropy", "dice", "focal", "focal_gamma", "class_weights"]
    assert not any("part" in section for section in settings.values() if isinstance(section, dict))
