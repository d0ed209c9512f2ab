"""How often the 95% intervals hold the true score, and how often the paired test finds a difference that is none.

python -m benchmarks.coverage [--images 200] [--trials 1000] [--sites 0] [--task semantic|instance] [--alone]

The true score is that of a population of 40,000 simulated images. Each trial draws new images, and scores two models
of equal skill on them. With --sites, it draws new sites too, and the intervals leave out one site at a time.
--alone leaves out the second model, which takes most of the time.
"""

import argparse
from collections import defaultdict

import numpy as np

from benchmarks.simulated_runs import TASKS, protocol
from segharness.scores.differences import draws_for
from segharness.scores.intervals import FEW_IMAGES, intervals
from segharness.scores.jackknife import bounds, leave_out
from segharness.scores.paired import Paired
from segharness.scores.statistic import Scoring, Statistic
from segharness.tasks.scoring import build_scoring

SCORES = {"semantic": ("miou", "miou_tail", "pixel_accuracy"), "instance": ("f1", "ap")}
CLASS_SCORE = {"semantic": "class.iou", "instance": "class.ap"}


def _wanted(scoring: Scoring, task: str) -> list[Statistic]:
    """The statistics of the scores above, which come first."""
    return scoring.statistics[: 1 if task == "semantic" else 2]


def simulate(
    task: str,
    images: int,
    trials: int,
    sites: int = 0,
    population: int = 40_000,
    draws: int | None = None,
    alone: bool = False,
) -> dict[str, dict[str, float]]:
    """For each score, the share of the trials in which each thing happened, and the mean widths."""
    draw, classes = TASKS[task]
    rules = {**protocol(task, classes), "train_pixels": list(range(classes, 0, -1))}
    whole = build_scoring(draw(0, population, sites=population // 10 if sites else 0)[0], rules)
    truth = {k: v[0] for s in _wanted(whole, task) for k, v in s.scores(np.ones((1, population), bool)).items()}
    everything, units = np.ones(images, bool), np.arange(images) % sites if sites else None
    seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial in range(1, trials + 1):
        models = draw(trial, images, skills=(0,) if alone else (0, 0), sites=sites)
        first, *others = (build_scoring(records, rules) for records in models)
        ends = intervals(_wanted(first, task), everything, units).ends
        plain = {k: v for s in _wanted(first, task) for k, v in bounds(leave_out(s, everything, units)).items()}
        # A missing interval counts as a miss.
        held = {name: (low <= truth[name]) & (truth[name] <= high) for name, (low, high) in ends.items()}
        few = np.array([own["images"] < FEW_IMAGES for own in first.details["per_class"].values()])
        for name, chosen in [("a class", ~few), ("a flagged class", few)]:
            seen[name]["covered"] += held[CLASS_SCORE[task]][chosen].tolist()
        for name in SCORES[task]:
            (low, high), (plain_low, plain_high) = ends[name], plain[name]
            seen[name]["covered"].append(held[name])
            seen[name]["width"].append(high - low)
            seen[name]["covered by the plain jackknife"].append(plain_low <= truth[name] <= plain_high)
            seen[name]["its width"].append(plain_high - plain_low)
            # Intervals that are too wide would pass the above.
            seen[name]["covered by the middle third"].append(abs(truth[name] - (low + high) / 2) <= (high - low) / 6)
        for second in others:
            for pair in zip(_wanted(first, task), _wanted(second, task), strict=True):
                paired = Paired([pair])
                p_values = paired.p_values(everything, draws or draws_for(classes))
                for name, (low, high) in bounds(paired.leave_out(everything, units), lowest=-1).items():
                    if name in SCORES[task]:
                        seen[name]["paired interval holds 0"].append(low <= 0 <= high)
                        seen[name]["false alarms"].append(p_values[name] <= 0.05)
                        # A test that is too timid would pass the above.
                        seen[name]["p under a half"].append(p_values[name] <= 0.5)
    return {name: {event: float(np.nanmean(at)) for event, at in own.items() if at} for name, own in seen.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"images": 200, "trials": 1000, "sites": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--task", choices=TASKS)
    parser.add_argument("--alone", action="store_true")
    options = parser.parse_args()
    for task in [options.task] if options.task else TASKS:
        print(f"{task}, {options.images} images, {options.trials} trials")
        found = simulate(task, options.images, options.trials, options.sites, alone=options.alone)
        for name, shares in found.items():
            print(f"  {name:<16}", "; ".join(f"{event} {share:.2%}" for event, share in shares.items()), flush=True)


if __name__ == "__main__":
    main()
