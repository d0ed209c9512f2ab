"""What each of SegFormer's fast paths earns, and how near the two come to the machine's arithmetic ceiling."""

from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.race import race, timed
from segharness.models.segformer import load_segformer

PATHS = {"segharness": (True, True), "folded head alone": (True, False), "stock": (False, False)}


def _b2() -> torch.nn.Module:
    model = load_segformer(size="b2")
    model.new_head([str(index) for index in range(40)])
    return model.requires_grad_(False)


@torch.no_grad()
def paths_and_ceiling(rounds: int, device: str) -> None:
    with torch.device("meta"):
        model = _b2()
        with FlopCounterMode(display=False) as counter:
            model(torch.empty(1, 3, 1024, 1024))
    torch.manual_seed(0)
    model, tile, labels = _b2().to(device), torch.randn(1, 3, 1024, 1024, device=device), {}

    def predict(path: str) -> float:
        """Returns the share of labels that equal those of the first path."""
        model.fold_head, model.fast_encoder = PATHS[path]
        labels[path] = model(tile).max(dim=1).indices
        return (labels[path] == labels["segharness"]).double().mean().item()

    took = min(timed(partial(predict, "segharness"), device)[1] for _ in range(2))
    runners = {path: partial(predict, path) for path in PATHS}
    race(
        "One tile of 1024 through a SegFormer-B2; the score is the share of equal labels", runners, rounds, 1e-4, device
    )
    square = torch.randn(2048, 2048, device=device)
    ceiling = 2 * 2048**3 / min(timed(lambda: square @ square, device)[1] for _ in range(5))
    rate = counter.get_total_flops() / took
    print(f"  {rate / 1e9:.0f} GFLOP/s, or {rate / ceiling:.0%} of a large matrix product's {ceiling / 1e9:.0f}")
