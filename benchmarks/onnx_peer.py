"""ONNX Runtime as a peer, with its own defaults and as many threads as torch has."""

import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.race import timed


def export(model: nn.Module, example: Tensor, file: Path) -> Path:
    """For inputs of the example's very shape, which lets ONNX Runtime optimise most."""
    if not file.exists():
        with warnings.catch_warnings(action="ignore"):
            timed(lambda: torch.onnx.export(model.eval(), (example,), file, input_names=["input"]))  # It prints a lot.
    return file


def load(file: Path) -> Callable[[Tensor], Tensor]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda inputs: torch.from_numpy(session.run(None, {"input": inputs.numpy()})[0])
