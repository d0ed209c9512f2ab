"""How often predict's corrected intervals cover the labelled truth: `python -m benchmarks.predict_coverage RUN`.

RUN is a semantic run of `segharness evaluate`, whose records have each image's true and predicted pixels.
"""

import argparse
from dataclasses import dataclass

import numpy as np

import segharness
from segharness.scores.prediction_powered import Amounts, correct
from segharness.scores.statistic import ratio


@dataclass(frozen=True)
class Study:
    """Means over the subsets, for each class."""

    coverage: np.ndarray
    coverage_if_unflagged: np.ndarray
    flagged: np.ndarray
    half_width: np.ndarray
    half_width_alone: np.ndarray


def pixel_amounts(pixels: np.ndarray) -> Amounts:
    """From (images, classes)."""
    return Amounts(pixels.astype(float), np.ones(pixels.shape) * pixels.sum(1, keepdims=True))


def study(
    predicted: Amounts, truth: Amounts, size: int = 40, subsets: int = 1000, counts_objects: bool = False
) -> Study:
    random, rows = np.random.default_rng(0), []
    for _ in range(subsets):
        labelled = random.choice(len(truth), size, replace=False)
        found = correct(predicted, truth.of(labelled), labelled, counts_objects)
        covers = (found.corrected.low <= truth.pooled) & (truth.pooled <= found.corrected.high)
        half_widths = [(each.high - each.low) / 2 for each in (found.corrected, found.labels_alone)]
        rows.append([covers, covers & ~found.few_images, found.few_images, *half_widths])
    coverage, covered_and_unflagged, flagged, half_width, alone = np.mean(rows, axis=0)
    return Study(coverage, ratio(covered_and_unflagged, 1 - flagged), flagged, half_width, alone)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--size", type=int, default=40, help="labelled images in each subset")
    options = parser.parse_args()
    run = segharness.load(options.run)
    labels = run.results["protocol"]["labels"]
    names = labels["names"]
    matrices = np.zeros((len(run.records), len(names) + 1, len(names) + 1), np.int64)
    for matrix, record in zip(matrices, run.records, strict=True):
        true_classes, predicted_classes, pixels = np.array(record["confusion"]).T
        matrix[true_classes, predicted_classes] = pixels
    kept = [index for index, name in enumerate(names) if name not in labels.get("exclude_from_mean", ())]
    truth, predicted = (pixel_amounts(matrices.sum(axis)[:, kept]) for axis in (2, 1))
    found = study(predicted, truth, options.size)
    print("| Class | Labels | Model's own | Half-width, labels alone | Corrected | Coverage | Flagged |")
    for column, index in enumerate(kept):
        shares = [truth.pooled, predicted.pooled, found.half_width_alone, found.half_width]
        cells = [f"{100 * values[column]:.2f}" for values in shares]
        cells += [f"{100 * values[column]:.1f}" for values in (found.coverage, found.flagged)]
        print(f"| {names[index]} | {' | '.join(cells)} |")
    unflagged = found.coverage_if_unflagged[found.flagged < 1]
    print(f"Unflagged intervals: {unflagged.mean():.1%} over the classes, and {unflagged.min():.1%} at least")


if __name__ == "__main__":
    main()
