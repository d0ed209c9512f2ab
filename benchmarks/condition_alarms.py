"""How often `metrics=conditions` names a weakest third, on simulated splits with and without one."""

import argparse
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from segharness.scores.class_cells import ClassCells
from segharness.scores.conditions import thresholds_of
from segharness.scores.weakness import SIGNIFICANCE, adjusted_gaps

CLASSES = 6


@dataclass(frozen=True)
class Scenario:
    images: int = 233
    sites: int = 1
    """They differ in their conditions, and in how hard each class is."""
    class_mix: float = 0.0
    """How much more often dark images hold the hard classes."""
    memory: float = 0.0
    """The correlation of consecutive images, in conditions and in scores."""
    skill: float = 1.0
    """The logit of a typical recall."""
    harm: float = 0.0
    """What the darkest third loses, in logits."""


SCENARIOS = {
    "no effect": Scenario(),
    "no effect, 30 images": Scenario(images=30),
    "no effect, 60 images, a poor model": Scenario(images=60, skill=-2),
    "dark images hold the hard classes": Scenario(class_mix=1.5),
    "8 sites differ in light and difficulty": Scenario(sites=8),
    "100 such sites": Scenario(sites=100),
    "video, correlation 0.8": Scenario(memory=0.8),
    "video, correlation 0.95": Scenario(memory=0.95),
    "darkest third loses about 5 points": Scenario(harm=0.33),
    "darkest third loses about 10 points": Scenario(harm=0.63),
}


def names_a_weakest(scenario: Scenario, random: np.random.Generator) -> bool:
    def noise(columns: int) -> np.ndarray:
        steps = random.normal(size=(100 + scenario.images, columns))
        return lfilter([np.sqrt(1 - scenario.memory**2)], [1, -scenario.memory], steps, axis=0)[100:]

    site = np.arange(scenario.images) * scenario.sites // scenario.images
    measures = noise(4) + 0.5 * noise(1)
    measures += (random.normal(size=(scenario.sites, 4)) * (scenario.sites > 1))[site]
    positions = [np.searchsorted(thresholds_of(values), values) for values in measures.T]
    thirds = np.stack([position == level for position in positions for level in range(3)])
    ease = np.linspace(-1.5, 1.5, CLASSES)
    logits = scenario.skill + ease + 0.5 * noise(1) + noise(CLASSES) - scenario.harm * thirds[0][:, None]
    logits += (0.5 * random.normal(size=(scenario.sites, CLASSES)) * (scenario.sites > 1))[site]
    present = random.random(logits.shape) < expit(0.5 + scenario.class_mix * measures[:, :1] * ease)
    gaps = adjusted_gaps(ClassCells.of_scores(np.where(present, expit(logits), np.nan)), thirds, site)
    return bool((gaps.p_value < SIGNIFICANCE).any())


def alarm_rate(scenario: Scenario, splits: int) -> float:
    random = np.random.default_rng(0)
    return float(np.mean([names_a_weakest(scenario, random) for _ in range(splits)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=1000)
    splits = parser.parse_args().splits
    for name, scenario in SCENARIOS.items():
        print(f"{name:45}{alarm_rate(scenario, splits):6.1%}", flush=True)


if __name__ == "__main__":
    main()
