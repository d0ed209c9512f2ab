"""Linear layers and attention through oneDNN, for the processors on which torch's own library, MKL, is slow."""

import math
from functools import cache
from itertools import product

import torch
from torch import Tensor

# oneDNN rearranges the weights at each call, which takes this many rows to repay.
FEWEST_ROWS = 256
# The attention scores that one thread holds at a time: 4 MiB.
_SCORES_PER_THREAD = 2**20
# Past this sum of a query's weights, mixing the values might overflow.
_LARGEST_SUM = 2.0**80


@cache
def prefers_onednn() -> bool:
    """MKL leaves AVX-512 unused on AMD's processors, so oneDNN multiplies twice as fast there.

    This follows from the processor and the build of torch. A timing could choose otherwise in the next run or on
    another rank, and the two libraries round differently.
    """
    is_amd = bool(torch.cpu.get_capabilities().get("sse4a"))  # No Intel processor has these instructions.
    return is_amd and torch.backends.mkl.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, as a 1 x 1 convolution of a channels-last map."""
    outputs, inputs = weight.shape
    maps = rows.reshape(1, -1, 1, inputs).contiguous().permute(0, 3, 1, 2)
    result = torch.mkldnn_convolution(maps, weight.contiguous()[:, :, None, None], bias, (0, 0), (1, 1), (1, 1), 1)
    return result.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], outputs).contiguous()


def attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float | None = None) -> Tensor:
    """`scaled_dot_product_attention` of (batch, heads, tokens, channels), with no mask."""
    batch, heads, tokens, channels = queries.shape
    scale = channels**-0.5 if scale is None else scale
    # The softmax ignores a shift of the keys. Centred, a query's scores average 0, so its weights cannot all
    # underflow, and the usual two passes that subtract the top score are saved. exp2 takes half the time of exp.
    keys = (keys - keys.mean(dim=2, keepdim=True)).mul_(scale / math.log(2))
    # Laid out as torch's own result is.
    result = queries.new_empty(batch, tokens, heads, values.shape[-1]).transpose(1, 2)
    step = max(_SCORES_PER_THREAD * torch.get_num_threads() // keys.shape[2], FEWEST_ROWS)
    for head in product(range(batch), range(heads)):
        head_keys, head_values = keys[head].contiguous(), values[head].T.contiguous()
        for block, mixed in zip(queries[head].split(step), result[head].split(step), strict=True):
            weights = linear(block, head_keys).exp2_()
            sums = weights.sum(dim=1, keepdim=True)
            if sums.max() > _LARGEST_SUM:
                scores = linear(block, head_keys)
                weights = scores.sub_(scores.amax(dim=1, keepdim=True)).exp2_()
                sums = weights.sum(dim=1, keepdim=True)
            torch.div(linear(weights, head_values), sums, out=mixed)
    return result
