"""The parameters and multiply-accumulates of an ONNX graph, which torch cannot see into."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

Shape = Sequence[int]
_UNCOUNTED = re.compile(r"Conv|MatMul|Gemm|Attention|Einsum|LSTM|GRU|RNN|DFT|STFT")
# The inputs that hold an operator's settings or statistics, and no learnt weights.
_NOT_LEARNT = {
    "BatchNormalization": slice(3, None),
    **dict.fromkeys(["Resize", "Clip", "Pad", "Pow", "QuantizeLinear", "DequantizeLinear"], slice(1, None)),
}


def count_parameters(file: Path) -> int:
    """The elements of the stored tensors, less indices, scalars and settings. 0 if the format does not show them."""
    import onnx

    if file.suffix == ".ort":
        return 0
    graph = onnx.load(file, format="protobuf", load_external_data=False).graph
    not_learnt = {name for node in graph.node for name in node.input[_NOT_LEARNT.get(node.op_type, slice(0))]}
    indices = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)
    return sum(
        prod(tensor.dims)
        for tensor in graph.initializer
        if tensor.dims and tensor.data_type not in indices and tensor.name not in not_learnt
    )


def _nodes_run(file: Path, feed: Mapping[str, Any]) -> Iterator[tuple[str, list[Shape], list[Shape]]]:
    """Each operator with the shapes of its inputs and outputs, from the profile of an unoptimised run."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # Weights that were packed in advance have no shape in the profile.
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory(prefix="segharness-") as folder:
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder) / "profile")
        session = onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
        try:
            session.run(None, feed)
        finally:
            events = json.loads(Path(session.end_profiling()).read_text(encoding="utf-8"))
    for event in events:
        node = event.get("args", {})
        if "output_type_shape" in node:
            inputs, outputs = (
                [shape for typed in node[key] for shape in typed.values()]
                for key in ("input_type_shape", "output_type_shape")
            )
            yield node["op_name"], inputs, outputs


def count_macs(file: Path, feed: Mapping[str, Any]) -> tuple[int, set[str]]:
    """The multiply-accumulates of one run, and the operators that have some but no formula here."""
    macs, uncounted = 0, set()
    for operator, inputs, outputs in _nodes_run(file, feed):
        if operator in ("Conv", "ConvInteger"):
            macs += prod(outputs[0]) * prod(inputs[1][1:])
        elif operator == "ConvTranspose":
            macs += prod(inputs[0]) * prod(inputs[1][1:])
        elif operator in ("MatMul", "MatMulInteger"):
            macs += prod(outputs[0]) * inputs[0][-1]
        elif operator == "Gemm":
            macs += prod(inputs[0]) * outputs[0][1]
        elif _UNCOUNTED.search(operator):
            uncounted.add(f"onnx.{operator}")
    return macs, uncounted
