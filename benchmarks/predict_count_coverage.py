"""How often predict's intervals for object counts cover the truth, on simulated counts.

python -m benchmarks.predict_count_coverage
"""

import numpy as np

from benchmarks.predict_coverage import study
from segharness.scores.prediction_powered import Amounts

IMAGES = 500


def simulated_counts() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The predicted and the true count of each image, by the kind of model."""
    random = np.random.default_rng(0)
    crowded, sparse = random.poisson(random.gamma(4, 8, IMAGES)), random.poisson(0.7, IMAGES)
    few, chance = 1 + random.poisson(3, IMAGES), random.random(IMAGES)
    return {
        "32 objects an image, a fifth missed": (random.binomial(crowded, 0.8) + random.poisson(2, IMAGES), crowded),
        "0.7 objects an image, a fifth missed": (random.binomial(sparse, 0.8) + random.poisson(0.1, IMAGES), sparse),
        "4 objects an image, one missed in 5% of the images": (few - (chance < 0.05), few),
        "32 objects an image, all missed in 3% of the images": (
            random.binomial(crowded, 0.97) * (chance > 0.03),
            crowded,
        ),
    }


def main() -> None:
    print("| Simulated counts | Coverage | Subsets flagged |")
    for name, counts in simulated_counts().items():
        predicted, truth = (Amounts(each[:, None].astype(float), np.ones((IMAGES, 1))) for each in counts)
        found = study(predicted, truth, counts_objects=True)
        print(f"| {name} | {100 * found.coverage[0]:.1f} | {100 * found.flagged[0]:.1f} |")


if __name__ == "__main__":
    main()
