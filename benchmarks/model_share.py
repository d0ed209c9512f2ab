"""The share of a run's time that the model gets, in evaluation and in training, with the default loader workers."""

import argparse
import io
import json
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from benchmarks.crowded_beds import OBJECTS, draw_crowded_beds, training_overrides
from benchmarks.live import random_b2
from benchmarks.race import hardware
from segharness.cli.main import main as segharness
from segharness.demo.reef import draw_reef

_WARM_UP_STEPS = 2


class StepTimes(Callback):
    """Writes the seconds in training steps and between them. It waits for the device, so the two do not overlap."""

    def __init__(self, file: str) -> None:
        self.file, self.seconds, self._since = Path(file), {"data": 0.0, "model": 0.0}, 0.0

    def _lap(self, phase: str, module: LightningModule, batch_idx: int) -> None:
        torch.get_device_module(module.device).synchronize()
        now = time.perf_counter()
        if batch_idx >= _WARM_UP_STEPS:
            self.seconds[phase] += now - self._since
        self._since = now

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._lap("data", module, batch_idx)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._lap("model", module, batch_idx)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.file.write_text(json.dumps(self.seconds))


def _run(scratch: Path, *arguments: str) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    command = [*arguments, "examples=0", f"output_dir={folder}"]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as messages:
        status = segharness(command)
    if status:
        raise SystemExit(f"segharness {' '.join(command)} failed:\n{messages.getvalue()}")
    return folder


def _show(title: str, seconds: dict[str, float], images: int) -> None:
    total = sum(seconds.values())
    shares = ", ".join(f"{phase} {part / total:.0%}" for phase, part in seconds.items())
    print(f"  {title:<52}{images / total:7.1f} images a second: {shares}", flush=True)


def _linked_frames(scratch: Path, size: tuple[int, int], copies: int) -> Path:
    root = draw_reef(scratch / "reef", sites=1, frames_per_site=1, size=size)
    for file in [*root.glob("*/train/*/*.png"), *root.glob("*/test/*/*.png")]:
        site, _, rest = file.name.partition("_")
        for number in range(1, copies):
            file.with_name(f"{site}_{number}{rest}").hardlink_to(file)
    return root


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.model_share", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--images", type=int, default=192, help="for each run; at least 6")
    parser.add_argument("--side", type=int, default=1024, help="of the models' inputs; a CPU wants 128")
    options = parser.parse_args()
    images, side, steps = options.images, options.side, options.images // 2
    print(f"{hardware(options.device)}\n\nShares of the loop's time")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        device, times_file = f"trainer.accelerator={options.device}", scratch / "times.json"
        reef = ["dataset=coralscapes", f"dataset.root={_linked_frames(scratch, (side, 2 * side), images)}"]
        reef += ["model=segformer", f"model.weights={random_b2(scratch / 'b2')}", device]
        reef += ["inference=tiled", f"inference.window={side}", f"inference.stride={side}"]
        beds = [*training_overrides(draw_crowded_beds(scratch / "beds", images=2)), device]
        beds += ["model=maskrcnn_small", "model.pretrained=false", "model.proposals=100"]
        beds += [f"model.min_size={side}", f"model.max_size={side}"]

        results = json.loads((_run(scratch, "evaluate", *reef) / "results.json").read_text())
        _show("Evaluating a SegFormer-B2", results["provenance"]["seconds"], images)

        training = [f"trainer.max_steps={steps}", f"trainer.val_check_interval={steps}", "batch_size=2", "logger=none"]
        training += [
            "+callbacks.times._target_=benchmarks.model_share.StepTimes",
            f"+callbacks.times.file={times_file}",
        ]
        for title, job in [
            ("Training a SegFormer-B2", [*reef, f"augment.crop={side}", "dataset.limit=2"]),
            (f"Training a small Mask R-CNN on {OBJECTS} objects", beds),
        ]:
            _run(scratch, "train", *job, *training)
            _show(title, json.loads(times_file.read_text()), 2 * (steps - _WARM_UP_STEPS))


if __name__ == "__main__":
    main()
