"""Whether a SegFormer is built as `segformer_fast` expects.

That reads transformers' private names and skips most modules' `forward`. So it would fail on, or silently ignore, what
another version of transformers or a user has changed.
"""

from __future__ import annotations

from collections.abc import Collection

from torch import nn

_LINEAR = ("Linear", "LoRA")
_CONVOLUTION = ("Conv2d", "Conv2d 1x1", "Conv2d 3x3", "LoRA")
_ACTIVATIONS = ("GELUActivation", "NewGELUActivation", "GELUTanh", "SiLUActivation", "GELU", "ReLU", "SiLU", "SELU")

# The children of each kind of module, and the kinds that each may be.
_CHILDREN: dict[str, dict[str, Collection[str]]] = {
    "SegformerModel": {"stages": ["SegformerStage"]},
    "SegformerStage": {
        "patch_embeddings": ["SegformerOverlapPatchEmbeddings"],
        "blocks": ["SegformerLayer"],
        "layer_norm": ["LayerNorm"],
    },
    "SegformerOverlapPatchEmbeddings": {"proj": _CONVOLUTION, "layer_norm": ["LayerNorm"]},
    "SegformerLayer": {
        "layernorm_before": ["LayerNorm"],
        "attention": ["SegformerAttention", "SegformerAttention with reduction"],
        "drop_path": ["SegformerDropPath", "Identity"],
        "layernorm_after": ["LayerNorm"],
        "mlp": ["SegformerMixMLP"],
        "hidden_dropout": ["Dropout", "Identity"],
    },
    "SegformerAttention": dict.fromkeys(("q_proj", "k_proj", "v_proj", "o_proj"), _LINEAR),
    "SegformerAttention with reduction": {
        **dict.fromkeys(("q_proj", "k_proj", "v_proj", "o_proj"), _LINEAR),
        "sequence_reduction": ["SegformerSequenceReduction"],
    },
    "SegformerSequenceReduction": {"sequence_reduction": _CONVOLUTION, "layer_norm": ["LayerNorm"]},
    "SegformerMixMLP": {
        "fc1": _LINEAR,
        "dwconv": ["SegformerDepthWiseConv"],
        "activation_fn": _ACTIVATIONS,
        "fc2": _LINEAR,
        "dropout": ["Dropout", "Identity"],
    },
    "SegformerDepthWiseConv": {"dwconv": ["Conv2d 3x3"]},
    "SegformerDecodeHead": {
        "linear_projections": ["SegformerMLP"],
        "linear_fuse": ["Conv2d 1x1"],
        "batch_norm": ["BatchNorm2d", "SyncBatchNorm"],
        "activation": ["ReLU"],
        "dropout": ["Dropout", "Identity"],
        "classifier": ["Conv2d 1x1"],
    },
    # Its weights are folded, so an adapter beside them would be lost.
    "SegformerMLP": {"proj": ["Linear"]},
}
_LIBRARIES = ("torch.nn.modules.", "transformers.models.segformer.", "transformers.activations")


def find_unknown(module: nn.Module, path: str, expected: Collection[str]) -> str | None:
    """The first thing in `module` that the fast path does not know, in words. A list stands for each of its items."""
    if type(module) is nn.ModuleList:
        parts = [(child, f"{path}.{name}", expected) for name, child in module.named_children()]
    else:
        kind = _kind(module)
        if kind not in expected:
            return f"{path} is an unexpected {type(module).__name__}"
        if change := _find_change(module):
            return f"{path} {change}"
        if kind not in _CHILDREN:
            return None
        # Not `named_children`, which lists a shared module once.
        names, known = list(module._modules), _CHILDREN[kind]
        if sorted(names) != sorted(known) or list(module.parameters(recurse=False)):
            return f"{path} has other parts than expected"
        parts = [(getattr(module, name), f"{path}.{name}", known[name]) for name in names]
    for part in parts:
        if unknown := find_unknown(*part):
            return unknown
    return None


def _kind(module: nn.Module) -> str:
    """The name of its very class, with what else the fast path relies on. Empty for a class from elsewhere."""
    name, home = type(module).__name__, type(module).__module__
    if home.startswith("peft.tuners.lora."):
        return "LoRA"
    if not home.startswith(_LIBRARIES):
        return ""
    if isinstance(module, nn.Conv2d) and module.stride == module.dilation == (1, 1):
        if (module.kernel_size, module.padding, module.groups) == ((1, 1), (0, 0), 1):
            return f"{name} 1x1"
        if (module.kernel_size, module.padding, module.padding_mode) == ((3, 3), (1, 1), "zeros"):
            return f"{name} 3x3"
    if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm) and (module.running_var is None or not module.affine):
        return ""
    if name == "SegformerAttention":
        if not (hasattr(module, "head_dim") and hasattr(module, "scaling")):
            return ""
        return f"{name} with reduction" if hasattr(module, "sequence_reduction") else name
    return name


def _find_change(module: nn.Module) -> str | None:
    # transformers collects hidden states with hooks of its own, which change nothing.
    for hook in [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]:
        if not str(getattr(hook, "__module__", "")).startswith("transformers."):
            return "has a hook"
    if "forward" in vars(module):
        return "has its own forward"
    return "is in training mode" if module.training else None
