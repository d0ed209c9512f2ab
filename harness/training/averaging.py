"""An exponential moving average (EMA) of a model's weights."""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..engine.runtime import Runtime
from ..errors import count
from ..log import warn


class MovingAverage:
    """As torch's `AveragedModel` with `use_buffers`: it starts as the weights after the first step."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.model, self.decay = model, decay
        self.state: dict[str, Tensor] = {}

    def load(self, state: Mapping[str, Tensor]) -> None:
        weights = self.model.state_dict()
        self.state = {
            key: tensor.to(weights[key].device, _average_type(tensor), copy=True) for key, tensor in state.items()
        }

    @torch.no_grad()
    def update(self) -> None:
        weights = self.model.state_dict()
        if not self.state:
            self.load(weights)
            return
        averages, latest = [], []
        for key, average in self.state.items():
            if average.is_floating_point():
                averages.append(average)
                latest.append(weights[key].to(average.dtype))
            else:
                average.copy_(weights[key])
        torch._foreach_lerp_(averages, latest, 1 - self.decay)

    def synchronise(self, runtime: Runtime) -> None:
        """Each rank has averaged its own batch-norm statistics. All must validate those that rank 0 saves."""
        if runtime.world_size == 1:
            return
        names = [name for name, _ in self.model.named_buffers(remove_duplicate=False) if name in self.state]
        of_rank_zero = runtime.on_rank_zero(lambda: [self.state[name].cpu() for name in names])
        for name, tensor in zip(names, of_rank_zero, strict=True):
            self.state[name].copy_(tensor)

    def averaged_model(self) -> nn.Module:
        # deepcopy refuses a tensor with a history, which a layer may have kept from its last forward pass.
        kept = [value for layer in self.model.modules() for value in vars(layer).values() if isinstance(value, Tensor)]
        model = copy.deepcopy(self.model, {id(tensor): tensor.detach() for tensor in kept if not tensor.is_leaf})
        model.load_state_dict(self.state)
        return model


def warn_of_slow_average(decay: float | None, steps: int) -> None:
    share = (decay or 0) ** (steps - 1)
    if steps > 1 and share > 0.1:
        warn(
            "slow_average",
            f"With ema.decay={decay}, the first step's weights still make up {share:.0%} of the average after "
            f"{count(steps, 'step')}. Lower ema.decay, or train longer.",
        )


def _average_type(tensor: Tensor) -> torch.dtype:
    """In 16 bits, the small share of each step would be rounded away."""
    return torch.promote_types(tensor.dtype, torch.float32) if tensor.is_floating_point() else tensor.dtype
