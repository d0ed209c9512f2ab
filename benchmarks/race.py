"""Running rivals in turn, in one process, and printing their ratios."""

import contextlib
import ctypes
import gc
import io
import math
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from segharness.engine.cluster import usable_cores

Runner = Callable[[], float | None]
"""Does the work and returns its score, or None if it is only a yardstick."""


def hardware(device: str = "cpu") -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) if sys.platform == "linux" else []
    processor = f"{names[0] if names else platform.processor()} ({torch.backends.cpu.get_cpu_capability()})"
    gpus = f", {torch.cuda.device_count()} x {torch.cuda.get_device_name()}" if device == "cuda" else ""
    return f"{processor}, {usable_cores()} cores, {torch.get_num_threads()} threads{gpus}, torch {torch.__version__}"


def reset_peak(device: str) -> None:
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    elif sys.platform == "linux":
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")


def peak_megabytes(device: str) -> float:
    """Of the GPU, or else of the whole process, the libraries that both rivals have loaded included."""
    if device == "cuda":
        return torch.cuda.max_memory_allocated() / 1e6
    if sys.platform != "linux":
        return math.nan
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def timed(work: Callable[[], object], device: str = "cpu") -> tuple[object, float]:
    """What the work returns, and its seconds by the clock on the wall."""
    synchronise = torch.cuda.synchronize if device == "cuda" else lambda: None
    synchronise()
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        outcome = work()
    synchronise()
    return outcome, time.perf_counter() - start


def race(
    title: str, runners: Mapping[str, Runner], rounds: int, tolerance: float, device: str = "cpu", memory: bool = True
) -> None:
    """Check that every score is within `tolerance` of the first runner's, and print each time against its."""
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    peaks, scores = {}, {}
    for _ in range(rounds):
        for name, runner in runners.items():
            if not seconds[name]:
                # Once only: handing memory back to the system makes the next run fault it in again.
                reset_peak(device)
            scores[name], took = timed(runner, device)
            peaks.setdefault(name, peak_megabytes(device))
            seconds[name].append(took)
        found = [score for score in scores.values() if score is not None]
        if not all(abs(found[0] - score) <= tolerance for score in found):
            raise SystemExit(f"{title}: the scores differ: {scores}")
    print(f"\n{title}")
    for name, own in seconds.items():
        ratios = [theirs / first for theirs, first in zip(own, next(iter(seconds.values())), strict=True)]
        ratio = f"{statistics.median(ratios):7.2f} x ({min(ratios):.2f} to {max(ratios):.2f})"
        peak = f"{peaks[name]:7.0f} MB" if memory else ""
        score = "" if scores[name] is None else f"  score {scores[name]:.6g}"
        print(f"  {name:<26}{statistics.median(own):9.3f} s {ratio:<30}{peak}{score}", flush=True)
