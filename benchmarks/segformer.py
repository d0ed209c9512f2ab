"""SegFormer's fast path against stock transformers: a random B2 with 40 outputs on one tile, in float32.

python benchmarks/segformer.py [--device cuda] [--side 1024] [--runs 3]

On a CPU it counts one thread's processor time, page faults included, which other work disturbs least.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch.utils.flop_counter import FlopCounterMode

from segharness.models.segformer import load_segformer

PATHS = {"stock": (False, False), "folded head": (True, False), "folded head, fast encoder": (True, True)}


def seconds(work: Callable[[], object], device: torch.device) -> float:
    on_gpu = device.type == "cuda"
    clock = time.perf_counter if on_gpu else time.process_time
    if on_gpu:
        torch.cuda.synchronize()
    start = clock()
    work()
    if on_gpu:
        torch.cuda.synchronize()
    return clock() - start


def count_flops(side: int) -> int:
    with torch.device("meta"):
        model, tile = load_segformer(size="b2"), torch.empty(1, 3, side, side)
    model.new_head([str(index) for index in range(40)])
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model.requires_grad_(False)(tile)
    return counter.get_total_flops()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    model = load_segformer(size="b2")
    model.new_head([str(index) for index in range(40)])
    model.to(args.device)
    tile = torch.randn(1, 3, args.side, args.side, device=args.device)
    labels = {}

    def predict(path: str, images: torch.Tensor = tile) -> None:
        model.fold_head, model.fast_encoder = PATHS[path]
        labels[path] = model(images).max(dim=1).indices

    with torch.no_grad():
        for path in PATHS:
            predict(path, tile if args.device.type == "cuda" else tile[..., :64, :64])  # Warm up.
        runs = [{path: seconds(lambda p=path: predict(p), args.device) for path in PATHS} for _ in range(args.runs)]
        square = torch.randn(2048, 2048, device=args.device)
        ceiling = 2 * 2048**3 / min(seconds(lambda: square @ square, args.device) for _ in range(5))

    print(f"{'path':28}{'seconds':>8}{'ratio':>7}{'range':>14}{'equal labels':>14}")
    for path in PATHS:
        took = statistics.median(run[path] for run in runs)
        ratios = [run["stock"] / run[path] for run in runs]
        equal = (labels[path] == labels["stock"]).double().mean().item()
        spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
        print(f"{path:28}{took:8.3f}{statistics.median(ratios):7.1f}{spread:>14}{equal:14.4%}")
        if equal < 0.9999:
            raise SystemExit(f"The labels of '{path}' differ from stock.")
    rate = count_flops(args.side) / took
    print(f"The last runs at {rate / 1e9:.0f} GFLOP/s, {rate / ceiling:.0%} of a large matrix product's rate.")


if __name__ == "__main__":
    main()
