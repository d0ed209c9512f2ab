"""`model=onnx`: a semantic ONNX model, run by ONNX Runtime."""

from __future__ import annotations

import hashlib
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from . import onnx_cost
from .adapters import TRIAL_SIDES, InputFormat, SemanticAdapter, adapt_semantic, try_out
from .base import logger, resize
from .weight_files import first_bytes

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_INPUT_TYPES = {"tensor(float)": torch.float32, "tensor(float16)": torch.float16, "tensor(double)": torch.float64}
_ONLY_FATAL_MESSAGES = 4


class OnnxNet(nn.Module):
    """An ONNX graph as a module that returns its outputs by name. It takes any batch, and runs where its input is."""

    def __init__(self, file: Path, bands: int) -> None:
        super().__init__()
        self.file = file
        self._sessions: dict[torch.device, Any] = {}
        self._warned: set[str] = set()
        self._counts: dict[tuple[int, ...], tuple[int, set[str]]] = {}
        inputs = self._session(torch.device("cpu")).get_inputs()
        _check_inputs(inputs, bands, file)
        self.input_name, self.input_type = inputs[0].name, _INPUT_TYPES[inputs[0].type]
        # None is a free dimension.
        self.batch, _, self.height, self.width = _fixed_dimensions(inputs[0])
        self._digest = _content_digest(file)

    def get_extra_state(self) -> Tensor:
        """The files' digest stands for the weights in the state dict, by which results tell models apart."""
        return torch.tensor(list(self._digest), dtype=torch.uint8, device="cpu")

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        return self.height or height, self.width or width

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        self._warn_of_precision(images)
        session = self._session(images.device)
        batch = self._resized(images).to("cpu", self.input_type)
        chunks = [self._run(session, chunk) for chunk in batch.split(self.batch or len(batch))]
        return {name: _joined([chunk[name] for chunk in chunks]).to(images.device) for name in chunks[0]}

    @property
    def parameters_outside_torch(self) -> int:
        return onnx_cost.count_parameters(self.file)

    def macs_outside_torch(self, images: Tensor) -> tuple[int, set[str]]:
        """A graph with a fixed batch is counted for the images given, and not for its padding."""
        batch = self.batch or 1
        image = self._resized(images[:1]).to("cpu", self.input_type)
        if (size := tuple(image.shape)) not in self._counts:
            feed = {self.input_name: image.expand(batch, -1, -1, -1).contiguous().numpy()}
            self._counts[size] = onnx_cost.count_macs(self.file, feed)
        macs, uncounted = self._counts[size]
        return macs * len(images) // batch, uncounted

    def _resized(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        size = self.input_size(height, width)
        if size != (height, width):
            tiles = f"inference=tiled inference.window={size[0]} keeps their scale, and " if size[0] == size[1] else ""
            self._warn_once(
                "size",
                f"{self.file} takes only {size[0]} x {size[1]} pixels, so inputs of {height} x {width} are resized "
                f"to that. Instead, {tiles}an export with a free height and width sees them as they are.",
            )
        return resize(images, size)

    def _run(self, session: Any, images: Tensor) -> dict[str, Tensor]:
        number = len(images)
        if self.batch and number < self.batch:
            images = torch.cat([images, images[-1:].expand(self.batch - number, -1, -1, -1)])
        try:
            arrays = session.run(None, {self.input_name: images.contiguous().numpy()})
        except Exception as error:  # ONNX Runtime's errors share no base class.
            if "allocate memory" in str(error) or "out of memory" in str(error):
                raise MemoryError(str(error)) from error
            raise ValueError(
                f"ONNX Runtime cannot run {self.file} on an input of shape {tuple(images.shape)} ({_reason(error)}). "
                "Give it a size that it was exported for, with inference=tiled or inference=resized, and batch_size=1."
            ) from error
        outputs = {}
        for output, array in zip(session.get_outputs(), arrays, strict=True):
            if output.type.startswith("tensor(") and output.type != "tensor(string)":
                outputs[output.name] = torch.from_numpy(array)[:number] if array.ndim else torch.from_numpy(array)
        return outputs

    def _session(self, device: torch.device) -> Any:
        if device not in self._sessions:
            session = _open_session(self.file, device)
            if device.type != "cpu" and CUDA not in session.get_providers():
                remedy = (
                    " For the GPU, install onnxruntime-gpu in place of onnxruntime." if device.type == "cuda" else ""
                )
                self._warn_once("device", f"ONNX Runtime cannot use {device.type} here, and runs on the CPU.{remedy}")
            self._sessions[device] = session
        return self._sessions[device]

    def _warn_of_precision(self, images: Tensor) -> None:
        device_type = images.device.type
        mixed = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
        if mixed or images.dtype != torch.float32:
            message = "trainer.precision has no effect inside an ONNX model, which computes in its own types."
            self._warn_once("precision", message, code="no_effect")

    def _warn_once(self, topic: str, message: str, code: str = "model") -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning(message, extra={"code": code})

    def __getstate__(self) -> dict[str, Any]:
        """A session cannot be copied, so a copy opens its own."""
        return {**super().__getstate__(), "_sessions": {}}


def load_onnx(
    weights: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    output: str | int | None = None,
    classes: Sequence[str | None] | int | str | None = None,
    bands: int | None = None,
) -> SemanticAdapter:
    _require_extra()
    if weights is None:
        raise ValueError("model=onnx needs model.weights=FILE, an .onnx file.")
    file = Path(weights).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {file.absolute()}. Set model.weights to an .onnx file.")
    if first_bytes(file).startswith(b"PK"):
        raise ValueError(f"{file} is an archive, such as PyTorch saves, not an ONNX model. Try model=module.")
    inputs = InputFormat.checked(mean, std, bgr, bands).require_bands(bands)
    net = OnnxNet(file, inputs.bands)
    trial = try_out(net, inputs.bands, list(dict.fromkeys(net.input_size(side, side) for side in TRIAL_SIDES)))
    model = adapt_semantic(net, trial, inputs, output, classes)
    if net.height or net.width:
        model.settings["input_size"] = [net.height, net.width]
    return model.eval()


def _require_extra() -> None:
    for package in ("onnxruntime", "onnx"):
        try:
            importlib.import_module(package)
        except ImportError as error:
            raise ValueError(
                f"model=onnx needs the package {package} ({error}). Install it with: pip install 'segharness[onnx]'"
            ) from error


def _open_session(file: Path, device: torch.device) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = _ONLY_FATAL_MESSAGES
    # Idle threads would otherwise spin while torch scores the prediction.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers: list[Any] = [CPU]
    if device.type == "cuda" and CUDA in onnxruntime.get_available_providers():
        # ONNX Runtime would use TF32 unasked. This follows trainer.tf32.
        tf32 = torch.backends.cuda.matmul.allow_tf32
        providers.insert(0, (CUDA, {"device_id": device.index or 0, "use_tf32": int(tf32)}))
    try:
        return onnxruntime.InferenceSession(str(file), options, providers=providers)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise ValueError(
            f"ONNX Runtime {onnxruntime.__version__} cannot load {file} ({_reason(error)}). Copy or export it again, "
            "and keep any file of external data beside it."
        ) from error


def _check_inputs(inputs: Sequence[Any], bands: int, file: Path) -> None:
    described = ", ".join(f"{given.name}: {given.type} {given.shape}" for given in inputs)
    if len(inputs) != 1 or inputs[0].type not in _INPUT_TYPES or len(inputs[0].shape) not in (0, 4):
        raise ValueError(
            f"{file} takes {described or 'no input'}. Export it with one floating-point input, of shape "
            "(batch, bands, height, width)."
        )
    _, channels, _, last = _fixed_dimensions(inputs[0])
    if channels not in (None, bands) or (channels is None and last == bands):
        raise ValueError(
            f"{file} takes {described}, not (batch, {bands}, height, width). Export it with the channels first, "
            "choose as many with dataset.bands, and give model.mean and model.std a value for each."
        )


def _fixed_dimensions(graph_input: Any) -> list[int | None]:
    return [size if isinstance(size, int) and size > 0 else None for size in graph_input.shape or [None] * 4]


def _content_digest(file: Path) -> bytes:
    """Covers the files of external data too, which is where torch.onnx.export puts the weights."""
    import onnx

    files = [file]
    if file.suffix != ".ort":  # ONNX Runtime's own format is always one file.
        graph = onnx.load(file, format="protobuf", load_external_data=False).graph
        entries = (entry for tensor in graph.initializer for entry in tensor.external_data)
        files += sorted({file.parent / entry.value for entry in entries if entry.key == "location"})
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.digest()


def _joined(chunks: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(chunks)) if len(chunks) > 1 and chunks[0].ndim else chunks[0]


def _reason(error: Exception) -> str:
    return " ".join(str(error).split()).removeprefix("[ONNXRuntimeError] : ").rstrip(".")
