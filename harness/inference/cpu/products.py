"""Linear layers and attention through oneDNN, for the processors on which torch's own library, MKL, is slow."""

import math
from functools import cache
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

# oneDNN rearranges the weights at each call, which takes this many rows to repay.
FEWEST_ROWS = 256
# The attention weights that one thread holds at a time.
_BLOCK_BYTES = 2**22
# Added to each score. Then exp(0) is about 1e-24, which leaves room below for small weights and small values.
_SHIFT = -55.0
# Up to here the sigmoid is exp within a millionth, which admits scores of 41 above a query's mean.
_LARGEST_SUM = 1e-6


@cache
def prefers_onednn() -> bool:
    """MKL leaves AVX-512 unused on AMD's processors, so oneDNN multiplies twice as fast there.

    This follows from the processor and the build of torch. A timing could choose otherwise in the next run or on
    another rank, and the two libraries round differently.
    """
    is_amd = bool(torch.cpu.get_capabilities().get("sse4a"))  # No Intel processor has these instructions.
    return is_amd and torch.backends.mkl.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`."""
    return _multiply(rows, weight.contiguous(), None if bias is None else bias.contiguous())


def attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float | None = None) -> Tensor:
    """`scaled_dot_product_attention` of (batch, heads, tokens, channels), with no mask.

    Far below zero the sigmoid equals exp, and oneDNN applies it as it multiplies. So the scores are never stored, nor
    in bf16 rounded. The softmax ignores a shift of the keys. Centred, a query's scores average 0, so that its weights
    cannot all underflow, and its top score need not be found.
    """
    batch, heads, tokens, channels = queries.shape
    scale = channels**-0.5 if scale is None else scale
    centred = (keys - keys.mean(dim=2, keepdim=True, dtype=torch.float32)).mul_(scale).to(keys.dtype)
    if not (queries.sum() + centred.sum()).isfinite():  # oneDNN's sigmoid would turn NaN into a number.
        return functional.scaled_dot_product_attention(queries, keys, values, scale=scale)
    shift = keys.new_full(keys.shape[2:3], _SHIFT)
    # Laid out as torch's own result is.
    result = queries.new_empty(batch, tokens, heads, values.shape[-1]).transpose(1, 2)
    blocks = math.ceil(tokens / max(_BLOCK_BYTES * torch.get_num_threads() // shift.nbytes, FEWEST_ROWS))
    for head in product(range(batch), range(heads)):
        head_keys, head_values = centred[head].contiguous(), values[head].T.contiguous()
        for block, mixed in zip(queries[head].tensor_split(blocks), result[head].tensor_split(blocks), strict=True):
            weights = _multiply(block, head_keys, shift, "sigmoid")
            sums = weights.sum(dim=1, keepdim=True)
            if sums.max().item() <= _LARGEST_SUM:
                torch.div(_multiply(weights, head_values), sums, out=mixed)
            else:
                query, key, value = (part[None, None] for part in (block, head_keys, values[head]))
                mixed.copy_(functional.scaled_dot_product_attention(query, key, value, scale=1.0)[0, 0])
    return result


def _multiply(rows: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    """By the operator that `torch.compile` uses."""
    return torch.ops.mkldnn._linear_pointwise(rows.contiguous(), weight, bias, activation, [], "")
