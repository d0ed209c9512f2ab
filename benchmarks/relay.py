"""A race against loops that are too slow to repeat: each goes through the images once, a part in each round."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from statistics import median

import numpy as np

from benchmarks.race import peak_megabytes, reset_peak, timed


@dataclass(frozen=True)
class Loop:
    """A user's script, once it has loaded its model."""

    score_image: Callable[[int], None]
    miou: Callable[[], float]


@dataclass
class _Timings:
    estimates: list[float] = field(default_factory=list)
    """Of the whole job's seconds, one from each round."""
    total: float = 0.0
    peak: float = 0.0
    miou: float = 0.0


def relay(
    title: str,
    commands: Mapping[str, Callable[[], float]],
    peers: Mapping[str, Callable[[], Loop]],
    images: int,
    rounds: int,
    tolerances: Mapping[str, float],
    device: str = "cpu",
) -> dict[str, list[float]]:
    """Each command runs whole in each round. Prints each time against the first command's, and checks each mIoU.

    A ratio is of the whole times. Its range is over the rounds, with a peer's part scaled up to all images.
    Returns each contender's seconds by round.
    """
    timings = {name: _Timings() for name in (*commands, *peers)}
    loops: dict[str, tuple[Loop, float]] = {}
    for number, part in enumerate(np.array_split(np.arange(images), min(rounds, images))):
        for name, timing in timings.items():
            if number == 0:
                reset_peak(device)
            if name in commands:
                timing.miou, seconds = timed(commands[name], device)
                timing.estimates.append(seconds)
                timing.total = median(timing.estimates)
            else:
                if number == 0:
                    loops[name] = timed(peers[name], device)
                    timing.total = loops[name][1]
                loop, loading = loops[name]
                _, seconds = timed(partial(list, map(loop.score_image, part.tolist())), device)
                timing.estimates.append(loading + seconds * images / len(part))
                timing.total += seconds
                timing.miou = loop.miou()
            if number == 0:
                timing.peak = peak_megabytes(device)
    first = next(iter(timings.values()))
    print(f"\n{title}")
    for name, timing in timings.items():
        ratio = format_ratio(timing.total / first.total, timing.estimates, first.estimates)
        print(f"  {name:<26}{timing.total:9.3f} s {ratio:<30}{timing.peak:7.0f} MB  mIoU {timing.miou:.6g}", flush=True)
    if differing := [
        name for name, allowed in tolerances.items() if not abs(timings[name].miou - first.miou) <= allowed
    ]:
        raise SystemExit(f"{title}: the mIoU of {' and '.join(differing)} differs.")
    return {name: timing.estimates for name, timing in timings.items()}


def format_ratio(ratio: float, slower: list[float], faster: list[float]) -> str:
    by_round = np.divide(slower, faster)
    return f"{ratio:7.2f} x ({by_round.min():.2f} to {by_round.max():.2f})"
