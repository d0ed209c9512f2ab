import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from segharness.data.augment import Augment, augment
from segharness.data.base import SegmentationData
from segharness.data.sample import Sample
from segharness.data.sampling import Batching, Sampling, TrainingBatches
from segharness.data.user_labels import user_labels
from segharness.errors import UserError
from segharness.tasks.objective import Loss
from segharness.tasks.semantic.losses import IGNORED, SemanticLoss, class_weights
from segharness.tasks.semantic.objective import SemanticObjective
from segharness.training.adapt import adapt, merged, synchronise_batch_norm
from segharness.training.budget import Budget, plan_batching, plan_budget
from segharness.training.checkpoint import load_checkpoint, read_metadata, save_checkpoint
from segharness.training.optimizers import build_optimizer, rate_factor
from segharness.training.settings import Lora, Optimizer, Recipe, Schedule
from tests.stubs import STEP, Oracle, Small


@pytest.mark.parametrize("options", [Loss(), Loss(dice=1, focal=1, class_weights="inverse_sqrt")])
def test_a_batch_of_only_ignored_pixels_has_no_loss_and_finite_gradients(options):
    logits = torch.zeros(1, 2, 1, 4, requires_grad=True)
    loss = SemanticLoss(options, [1, 1])(logits, torch.full((1, 1, 4), IGNORED))
    loss.backward()
    assert loss == 0
    assert not logits.grad.any()
    half = torch.tensor([[[0, IGNORED, 1, IGNORED]]])
    assert SemanticLoss(Loss(), [1, 1])(logits, half).item() == pytest.approx(math.log(2))


def test_the_loss_is_the_weighted_sum_of_its_terms():
    torch.manual_seed(0)
    logits, target = torch.randn(2, 3, 4, 4), torch.randint(3, (2, 4, 4))
    target[0, 0] = IGNORED
    flat, truth = logits.permute(0, 2, 3, 1)[target >= 0], target[target >= 0]
    hot, soft = functional.one_hot(truth).float(), flat.softmax(1)
    entropy = functional.cross_entropy(flat, truth, torch.tensor([1.0, 2, 3]))
    dice = (1 - 2 * (hot * soft).sum(0) / (hot + soft).sum(0)).mean()
    right = torch.where(hot > 0, flat.sigmoid(), 1 - flat.sigmoid())
    focal = -((1 - right) ** 2 * right.log()).mean()
    loss = SemanticLoss(Loss(cross_entropy=2, dice=3, focal=5), [1, 2, 3])(logits, target)
    torch.testing.assert_close(loss, 2 * entropy + 3 * dice + 5 * focal)


def test_class_weights_follow_the_inverse_square_root():
    weights = class_weights("inverse_sqrt", np.array([2e6, 14e6]))
    assert weights[0] / weights[1] == pytest.approx(2)


def test_the_loss_gets_each_class_at_its_own_output_and_ignores_padding():
    model, seen = Oracle(3), []
    model.classes = ["b", "none", "a"]
    data = SegmentationData()
    data.labels = user_labels(["none", "a", "b"], ignore=0)
    objective = SemanticObjective(model, data, Loss(), np.ones(2))
    objective.loss.register_forward_hook(lambda _, inputs, __: seen.append(inputs[1].tolist()))
    batch = [
        Sample("", torch.zeros(3, 1, len(m), dtype=torch.uint8), torch.tensor([m]), None) for m in ([0, 1, 2], [1])
    ]
    objective(model, batch)
    assert seen == [[[[2, 0, IGNORED]], [[0, IGNORED, IGNORED]]]]


def test_resizing_a_mask_invents_no_class():
    image, mask = torch.zeros(3, 1, 2, dtype=torch.uint8), torch.tensor([[[0, 4]]], dtype=torch.uint8)
    assert augment(image, mask, Augment(resize=[1, 4]), 5)[1].tolist() == [[[0, 0, 4, 4]]]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_augmentation_moves_image_and_mask_together(seed):
    torch.manual_seed(seed)
    mask = (torch.randint(3, (1, 4, 6)) * 10 + 10).repeat_interleave(16, 1).repeat_interleave(16, 2).to(torch.uint8)
    options = Augment(scale=[0.7, 2], rotation=40, crop=48, flip=True, vertical_flip=True)
    image, moved = augment(mask.expand(3, -1, -1) * STEP, mask, options, fill=0)
    assert set(moved.unique().tolist()) <= {0, 10, 20, 30}
    assert max(moved.shape) == 48
    # The image is interpolated, so the two can agree only away from the edges of regions.
    inside = functional.max_pool2d(moved.float(), 5, 1) == -functional.max_pool2d(-moved.float(), 5, 1)
    assert inside.double().mean() > 0.25
    assert (image[:1].int() - moved * STEP)[:, 2:-2, 2:-2][inside].abs().max() == 0


def test_a_crop_is_drawn_again_until_it_holds_the_wanted_class():
    mask = torch.tensor([[[0, 0, 1]]], dtype=torch.uint8)
    torch.manual_seed(0)
    crops = [augment(mask.expand(3, -1, -1), mask, Augment(crop=2), 2, torch.any)[1] for _ in range(20)]
    assert all(crop.any() for crop in crops)


@pytest.mark.parametrize(
    ("asked", "processes", "expected"),
    [
        ({}, 1, (2, 4)),
        ({}, 8, (1, 1)),
        ({}, 3, (1, 3)),
        ({"batch_size": 4}, 1, (4, 1)),
        ({"batch_size": 4, "global_batch_size": 16}, 2, (4, 2)),
        ({"global_batch_size": 12}, 2, (2, 3)),
        ({"accumulate_grad_batches": 2}, 1, (4, 2)),
    ],
)
def test_the_batch_and_the_accumulation_follow_from_the_global_size(asked, processes, expected):
    assert plan_batching(asked, 8, 2, processes) == Batching(*expected, processes)


def test_impossible_batches_are_refused():
    with pytest.raises(UserError, match="The next possible size is 12"):
        plan_batching({"batch_size": 3, "global_batch_size": 8}, 8, 8, 2)
    with pytest.raises(UserError, match="1 image, too few for one batch of 2"):
        plan_budget({"max_steps": 5}, Batching(2, 1, 1), 1)


def test_rounds_end_at_each_validation_and_at_the_last_step():
    budget = Budget(Batching(1, 1, 1), steps=7, validate_every=3)
    assert budget.rounds(0) == [range(3), range(3, 6), range(6, 7)]
    assert budget.rounds(4) == [range(4, 6), range(6, 7)]
    assert budget.rounds(7) == []


def draws(steps, batching, amounts, **sampling):
    ranks = [
        list(TrainingBatches(steps, len(amounts), batching, rank, 0, Sampling(**sampling), amounts))
        for rank in range(batching.processes)
    ]
    assert {len(batch) for rank in ranks for batch in rank} == {batching.size}
    return sorted((draw.seed, draw.index) for rank in ranks for batch in rank for draw in batch)


def test_an_epoch_sees_each_image_once_however_the_batch_is_shared_out():
    amounts = np.ones((13, 2))
    alone = draws(range(3), Batching(4, 1, 1), amounts)
    assert len({index for _, index in alone}) == 12
    assert alone == draws(range(3), Batching(1, 2, 2), amounts) != draws(range(3, 6), Batching(4, 1, 1), amounts)


def test_rare_class_sampling_favours_the_image_with_the_rare_class():
    amounts = np.array([[100, 0, 0]] * 19 + [[90, 10, 0]])
    indices = [index for _, index in draws(range(50), Batching(4, 1, 1), amounts, rare_classes=True, temperature=1)]
    odds = 1 / (1 + math.exp(-0.99))
    assert indices.count(19) / 200 == pytest.approx(odds + (1 - odds) / 20, abs=0.08)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("linear", lambda optimizer: torch.optim.lr_scheduler.PolynomialLR(optimizer, 10, 1)),
        ("poly", lambda optimizer: torch.optim.lr_scheduler.PolynomialLR(optimizer, 10, 0.9)),
        ("cosine", lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)),
        ("constant", lambda optimizer: torch.optim.lr_scheduler.ConstantLR(optimizer, 1)),
    ],
)
def test_schedules_equal_torch_s(name, reference):
    optimizer = torch.optim.SGD(Small().parameters(), lr=1)
    schedule = reference(optimizer)
    for step in range(10):
        assert rate_factor(Schedule(name), 10, step) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    assert [rate_factor(Schedule(name, warmup=0.3), 10, step) for step in range(4)] == [0.25, 0.5, 0.75, 1]


def test_the_backbone_has_its_own_rate():
    model = Small()
    head, backbone = build_optimizer(model, Optimizer("sgd", lr=1, backbone_lr_factor=0.1)).param_groups
    assert (head["lr"], backbone["lr"], head["momentum"]) == (1, 0.1, 0.9)
    assert set(backbone["params"]) == set(model.backbone.parameters())
    with pytest.raises(UserError, match="Did you mean adamw"):
        build_optimizer(model, Optimizer("adamww"))


def test_merging_lora_keeps_the_outputs_and_restores_the_plain_keys():
    model, images = Small(), torch.randn(2, 3, 4, 4)
    keys, before = list(model.state_dict()), model(images)
    adapt(model, Recipe(lora=Lora(rank=2)))
    trained = [name for name, parameter in model.backbone.named_parameters() if parameter.requires_grad]
    assert len(trained) == 2
    for name in trained:
        nn.init.normal_(model.backbone.get_parameter(name))
    plain = merged(model.eval())
    assert list(plain.state_dict()) == keys
    torch.testing.assert_close(plain(images), model(images), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(plain(images), before)


def test_synchronised_batch_norm_keeps_fused_activations_and_frozen_layers():
    from timm.layers import BatchNormAct2d

    model, images = nn.Sequential(BatchNormAct2d(3), nn.BatchNorm2d(3)).eval(), torch.randn(2, 3, 4, 4)
    before = model(images)
    synchronise_batch_norm(model)
    assert all(isinstance(layer, nn.SyncBatchNorm) for layer in model)
    assert torch.equal(model(images), before)


def test_a_half_written_checkpoint_never_replaces_a_good_one(tmp_path, monkeypatch):
    path = tmp_path / "last.ckpt"
    save_checkpoint(path, {"w": torch.ones(1)}, {})

    def fail(_, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(torch, "save", fail)
    with pytest.raises(UserError, match="No space left"):
        save_checkpoint(path, {"w": torch.zeros(1)}, {})
    assert load_checkpoint(path)["state_dict"]["model.w"] == 1
    assert list(tmp_path.iterdir()) == [path]


def test_a_newer_checkpoint_format_is_refused(tmp_path):
    save_checkpoint(tmp_path / "new.ckpt", {}, {"format_version": 99})
    with pytest.raises(UserError, match=r"format version 99.*Upgrade"):
        read_metadata(str(tmp_path / "new.ckpt"))
