"""Synthetic pairs against real ones: how their labels, their images and the fit of the two differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import count, some
from .confusions import Confusions
from .copies import nearest
from .distances import SEED, SUBSET_SIZE, SUBSETS, equal_draws, precision_recall, yardstick
from .frequency import frequency_groups
from .image_sets import distances
from .semantic import class_iou
from .shift_tests import ALPHA, Test, kernel_distance, largest_gap, shift_test, shortfall
from .statistic import Record, defined_mean, ratio

LEAST_EFFECT = 0.5
"""In standard deviations of the real images. With thousands of images, any gap at all is significant."""
_KID = {"kid_subsets": SUBSETS, "kid_subset_size": SUBSET_SIZE, "kid_seed": SEED}
_WORST = 20


@dataclass(frozen=True)
class Surveyed:
    """The records of each set. `held_out` is real data that the judge was not trained on."""

    synthetic: Sequence[Record]
    real: Sequence[Record]
    held_out: Sequence[Record]

    def of_domain(self, domain: str) -> "Surveyed":
        parts = (self.synthetic, self.real, self.held_out)
        return Surveyed(*([record for record in part if record["domain"] == domain] for part in parts))


def _column(records: Sequence[Record], key: str) -> np.ndarray:
    return np.array([record[key] for record in records], np.float64).reshape(len(records), -1)


def _shares(pixels: np.ndarray) -> np.ndarray:
    return ratio(pixels, pixels.sum(axis=-1, keepdims=True))


def jensen_shannon(first: np.ndarray, second: np.ndarray) -> float:
    """The distance between two sets of class counts: 0 for equal shares, 1 for disjoint ones."""
    shares = _shares(np.stack([first, second]))
    logs = np.log2(ratio(shares, shares.mean(axis=0) * (shares > 0), empty=1))
    return float(np.sqrt(np.clip((shares * logs).sum() / 2, 0, 1)))


def _labels(sets: Surveyed, names: Sequence[str]) -> dict[str, Any]:
    synthetic, real = _column(sets.synthetic, "pixels"), _column(sets.real, "pixels")
    totals = {"real": real.sum(axis=0), "synthetic": synthetic.sum(axis=0)}
    totals["mixed"] = totals["real"] + totals["synthetic"]
    shares = {name: _shares(total) for name, total in totals.items()}
    group_of = {c: group for group, members in frequency_groups(totals["real"]).items() for c in members}
    gain, draws = ratio(shares["mixed"], shares["real"]), equal_draws(synthetic, real)
    drawn = {
        side: np.mean([jensen_shannon(draw[index].sum(axis=0), draw[2].sum(axis=0)) for draw in draws])
        for index, side in enumerate(("generated", "real") if draws else ())
    }
    return {
        "per_class": {
            name: {"group": group_of[c], **{key: own[c] for key, own in shares.items()}, "times_seen": gain[c]}
            for c, name in enumerate(names)
        },
        "jensen_shannon": {key: jensen_shannon(totals["real"], totals[key]) for key in ("synthetic", "mixed")},
        "yardstick": {"images": len(draws[0][0]), **drawn} if draws else None,
    }


def _tested(test: Test, sides: Sequence[Sequence[Record]], values: Sequence[np.ndarray]) -> dict[str, Any]:
    """`differs` needs both p-values to be low, and is None where there are too few images to tell."""
    synthetic, real = ((own, _shares(_column(side, "pixels"))) for side, own in zip(sides, values, strict=True))
    found = shift_test(test, synthetic, real)
    return {**found, "differs": None if np.isnan(found["p_value"]) else max(found.values()) <= ALPHA}


def _gap(synthetic: np.ndarray, real: np.ndarray) -> dict[str, float]:
    """One measure of each image: the two means, and their gap in the real images' standard deviations."""
    means = float(defined_mean(synthetic)), float(defined_mean(real))
    spread = float(np.sqrt(defined_mean((real - means[1]) ** 2)))
    return {"synthetic": means[0], "real": means[1], "real_sd": spread, "gap": (means[0] - means[1]) / (spread + 1e-9)}


def _lower(sides: Sequence[Sequence[Record]], values: Sequence[np.ndarray]) -> dict[str, Any]:
    found = {**_gap(*values), **_tested(shortfall, sides, [own[:, None] for own in values])}
    return {**found, "differs": found["differs"] and found["gap"] <= -LEAST_EFFECT}


def _images(sets: Surveyed) -> dict[str, Any]:
    sides = (sets.synthetic, sets.real)
    synthetic, real = (_column(side, "features") for side in sides)
    found = distances(synthetic, real, _KID)
    found["metrics"] |= dict(zip(("precision", "recall"), precision_recall(synthetic, real), strict=True))
    return {**found, "yardstick": yardstick(synthetic, real), **_tested(kernel_distance, sides, (synthetic, real))}


def _colour(sets: Surveyed) -> dict[str, Any]:
    sides = (sets.synthetic, sets.real)
    values = [np.array([list(record["colour"].values()) for record in side]) for side in sides]
    measures = {name: _gap(values[0][:, i], values[1][:, i]) for i, name in enumerate(sets.real[0]["colour"])}
    found, large = _tested(largest_gap, sides, values), any(abs(m["gap"]) >= LEAST_EFFECT for m in measures.values())
    return {"measures": measures, **found, "differs": found["differs"] and large}


def _agreement(sets: Surveyed, classes: int) -> dict[str, Any] | None:
    if "confusion" not in sets.synthetic[0]:
        return None
    sides = (sets.synthetic, sets.held_out)
    counts = [Confusions.of(side, classes).class_counts() for side in sides]
    accuracy = [ratio(own[:, 0].sum(axis=1), own[:, 1].sum(axis=1)) for own in counts]
    miou = [float(defined_mean(class_iou(own.sum(axis=0)))) for own in counts]
    worst = [index for index in np.argsort(accuracy[0], kind="stable")[:_WORST] if not np.isnan(accuracy[0][index])]
    return {
        "miou": {"synthetic": miou[0], "real": miou[1]},
        "held_out_images": len(sets.held_out),
        "worst": [{"id": sets.synthetic[index]["id"], "pixel_accuracy": accuracy[0][index]} for index in worst],
        **(_lower(sides, accuracy) if sets.held_out else {"synthetic": defined_mean(accuracy[0]), "differs": None}),
    }


def compare_sets(sets: Surveyed, names: Sequence[str]) -> dict[str, Any]:
    sides = (sets.synthetic, sets.real)
    return {
        "num_real": len(sets.real),
        "num_synthetic": len(sets.synthetic),
        "labels": _labels(sets, names),
        "images": _images(sets),
        "colour": _colour(sets),
        "outlines": _lower(sides, [_column(side, "outline")[:, 0] for side in sides]),
        "agreement": _agreement(sets, len(names)),
    }


def find_copies(synthetic: Sequence[Record], real: Sequence[Record], threshold: float) -> dict[str, Any]:
    """Each split is searched on its own, so that a copy of a training image cannot hide one of a scored image."""
    ours, theirs = (np.stack([record["signature"] for record in side]) for side in (synthetic, real))
    splits, pairs, highest = np.array([record["split"] for record in real]), [], np.zeros(len(ours))
    for split in dict.fromkeys(splits.tolist()):
        members = [record for record in real if record["split"] == split]
        files = {record["file"]: index for index, record in enumerate(members)}
        found, similarities = nearest(ours, theirs[splits == split])
        for row, record in enumerate(synthetic):
            if record["file"] in files:
                found[row], similarities[row] = files[record["file"]], 1
            if similarities[row] >= threshold:
                original = {"split": split, "of": members[found[row]]["id"], "similarity": similarities[row]}
                pairs.append({"id": record["id"], **original})
        highest = np.maximum(highest, similarities)
    spreads = {"synthetic": highest, "real": nearest(theirs, theirs)[1]}
    return {
        "threshold": threshold,
        "searched": {str(split): int((splits == split).sum()) for split in dict.fromkeys(splits)},
        "nearest": {side: {"median": np.median(own), "highest": own.max()} for side, own in spreads.items()},
        "pairs": sorted(pairs, key=lambda pair: (pair["split"] == "train", -pair["similarity"])),
    }


def intended_shift(compared: Mapping[str, Any]) -> str:
    tail = {name: own for name, own in compared["labels"]["per_class"].items() if own["group"] == "tail"}
    seen = [
        f"{name} {own['times_seen']:.2f} times as often" if own["real"] else f"{name} for the first time"
        for name, own in tail.items()
        if own["mixed"]
    ]
    return f"after mixing, training sees {some(seen, 6)}." if seen else "there is no tail class to see more of."


def unintended_shifts(compared: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each check that failed, with a sentence."""
    colour, outlines, agreement = (compared[key] for key in ("colour", "outlines", "agreement"))
    if compared["images"]["differs"]:
        yield "images", "the synthetic images look unlike the real ones, beyond what their classes explain."
    if colour["differs"]:
        large = {name: own for name, own in colour["measures"].items() if abs(own["gap"]) >= LEAST_EFFECT}
        gaps = [f"{name} {own['synthetic']:.1f} against {own['real']:.1f}" for name, own in large.items()]
        yield "colour", f"the synthetic images differ in colour or texture: {some(gaps)}."
    if outlines["differs"]:
        values = f"{outlines['synthetic']:.2f} against {outlines['real']:.2f}; 1 is chance"
        yield "outlines", f"the masks' outlines follow their images less well than real ones do ({values})."
    if agreement and agreement["differs"]:
        values = "mIoU {:.1f} against {:.1f}".format(*(100 * value for value in agreement["miou"].values()))
        yield "agreement", f"the judge agrees less with the synthetic masks than with real ones ({values})."


def copy_findings(copies: Mapping[str, Any]) -> Iterator[str]:
    for split in copies["searched"]:
        if pairs := [f"{pair['id']} is {pair['of']}" for pair in copies["pairs"] if pair["split"] == split]:
            harm = "They add nothing new." if split == "train" else "Training on them inflates that split's score."
            yield f"{count(len(pairs), 'synthetic image')} copied from the {split} split: {some(pairs, 3)}. {harm}"


def check_distribution(
    sets: Surveyed, searched: Sequence[Record], names: Sequence[str], threshold: float
) -> dict[str, Any]:
    """The content of distribution.json. Where every pair has a real domain, the verdict is by domain alone."""
    whole = compare_sets(sets, names)
    domains = sorted(({r["domain"] for r in sets.synthetic} & {r["domain"] for r in sets.real}) - {None})
    by_domain = {}
    for domain in domains:
        own = sets.of_domain(domain)
        by_domain[domain] = whole if _sizes(own) == _sizes(sets) else compare_sets(own, names)
    covered = sum(own["num_synthetic"] for own in by_domain.values()) == len(sets.synthetic)
    judged = {**({} if covered else {None: whole}), **by_domain}
    copies = find_copies(sets.synthetic, searched, threshold)
    findings = [
        {"check": check, "domain": domain, "text": _about(domain, text)}
        for domain, own in judged.items()
        for check, text in unintended_shifts(own)
    ]
    findings += [{"check": "copies", "domain": None, "text": text} for text in copy_findings(copies)]
    untested = [domain or "all" for domain, own in judged.items() if own["images"]["differs"] is None]
    return {
        "passed": False if findings else None if untested else True,
        "too_few_to_test": untested,
        "intended": [_about(domain, intended_shift(own)) for domain, own in judged.items()],
        "findings": findings,
        "all": whole,
        "domains": by_domain,
        "copies": copies,
    }


def _sizes(sets: Surveyed) -> list[int]:
    return [len(sets.synthetic), len(sets.real), len(sets.held_out)]


def _about(domain: str | None, text: str) -> str:
    return f"{domain.title()}: {text}" if domain else text[0].upper() + text[1:]
