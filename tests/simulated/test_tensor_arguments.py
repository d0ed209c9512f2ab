"""A list in the config, for an argument of a loss that takes a tensor."""

import pytest
import torch
from torch.nn import functional

from segharness.cli.config.parts import part_of
from segharness.errors import UserError
from segharness.tasks.semantic.losses import UserLoss

LOGITS, TARGET = [[[[1.0, 0.0, 2.0]], [[0.0, 3.0, 1.0]]]], [[[0, 0, 1]]]
MODULE = {"_target_": "torch.nn.CrossEntropyLoss", "weight": [1, 2]}


class KeepsAttribute(torch.nn.Module):
    def __init__(self, weight: "torch.Tensor | None" = None, sizes: list[int] | torch.Tensor | None = None):
        super().__init__()
        assert sizes == [1, 2]
        self.weight = weight

    def forward(self, logits, target):
        return functional.cross_entropy(logits, target, self.weight)


class Wraps(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, logits, target):
        return self.inner(logits, target)


def loss_on_device(section):
    loss = UserLoss(part_of(section, "loss")).to("cuda")
    return loss(torch.tensor(LOGITS).cuda(), torch.tensor(TARGET).cuda()).item()


@pytest.mark.parametrize(
    "section",
    [
        MODULE,
        {"_target_": "torch.nn.CrossEntropyLoss", "_args_": [[1, 2]]},
        {"_target_": "torch.nn.functional.cross_entropy", "weight": [1, 2]},
        {"_target_": f"{__name__}.KeepsAttribute", "weight": [1, 2], "sizes": [1, 2]},
        {"_target_": f"{__name__}.Wraps", "inner": MODULE},
    ],
)
def test_a_list_becomes_a_tensor_on_the_device(section, on_device):
    expected = functional.cross_entropy(torch.tensor(LOGITS), torch.tensor(TARGET), torch.tensor([1.0, 2.0]))
    assert on_device(loss_on_device, section)[0] == pytest.approx(expected.item())


def test_too_many_weights_are_refused():
    loss = UserLoss(part_of(MODULE | {"weight": [1, 2, 3]}, "loss"))
    with pytest.raises(UserError, match="3 values, but the loss gets 2 outputs"):
        loss(torch.tensor(LOGITS), torch.tensor(TARGET))
