"""Synthetic pairs against real ones: how their labels, their images and the fit of the two differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import jensenshannon

from ...errors import count, format_list
from ...scores.confusions import Confusions
from ...scores.distances import SEED, SUBSET_SIZE, SUBSETS, equal_draws, precision_recall, yardstick
from ...scores.frequency import frequency_groups
from ...scores.image_sets import distances
from ...scores.semantic import class_iou
from ...scores.similarity import nearest
from ...scores.statistic import defined_mean, ratio
from .shift_tests import ALPHA, Side, gap_beyond_labels, kernel_distance, largest_gap, shift_test, shortfall
from .survey_record import SurveyRecord

LEAST_EFFECT = 0.5
"""In standard deviations of the real images. With thousands of images, any gap at all is significant."""
_KID = {"kid_subsets": SUBSETS, "kid_subset_size": SUBSET_SIZE, "kid_seed": SEED}
_WORST = 20


@dataclass(frozen=True)
class Surveyed:
    """The records of each set. `held_out` is real data that the judge was not trained on."""

    synthetic: Sequence[SurveyRecord]
    real: Sequence[SurveyRecord]
    held_out: Sequence[SurveyRecord]

    def of_domain(self, domain: str) -> "Surveyed":
        parts = (self.synthetic, self.real, self.held_out)
        return Surveyed(*([record for record in part if record["domain"] == domain] for part in parts))


def _column(records: Sequence[Mapping[str, Any]], key: str) -> np.ndarray:
    return np.array([record[key] for record in records], np.float64).reshape(len(records), -1)


def _shares(pixels: np.ndarray) -> np.ndarray:
    return ratio(pixels, pixels.sum(axis=-1, keepdims=True))


def jensen_shannon(first: np.ndarray, second: np.ndarray) -> float:
    """The distance between two sets of class counts: 0 for equal shares, 1 for disjoint ones."""
    return float(jensenshannon(first, second, base=2))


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


def _with_shares(sides: Sequence[Sequence[SurveyRecord]], values: Sequence[np.ndarray]) -> tuple[Side, Side]:
    synthetic, real = (
        (own.reshape(len(own), -1), _shares(_column(side, "pixels"))) for side, own in zip(sides, values, strict=True)
    )
    return synthetic, real


def _outcome(p_value: float, large: bool) -> dict[str, Any]:
    """`differs` is None where there are too few images to tell."""
    return {"p_value": p_value, "differs": None if np.isnan(p_value) else p_value <= ALPHA and large}


def _gap(sides: Sequence[Sequence[SurveyRecord]], values: Sequence[np.ndarray]) -> dict[str, Any]:
    """One measure of each image: the two means, and their gap in the real images' standard deviations."""
    synthetic, real = (float(defined_mean(own)) for own in values)
    spread = float(np.sqrt(defined_mean((values[1] - real) ** 2)))
    gap, beyond = (own / (spread + 1e-3) for own in (synthetic - real, gap_beyond_labels(*_with_shares(sides, values))))
    large = abs(gap) >= LEAST_EFFECT and not beyond * np.sign(gap) < LEAST_EFFECT
    gaps = {"gap": gap, "gap_beyond_labels": beyond, "large": bool(large)}
    return {"synthetic": synthetic, "real": real, "real_sd": spread, **gaps}


def _lower(sides: Sequence[Sequence[SurveyRecord]], values: Sequence[np.ndarray]) -> dict[str, Any]:
    """Tested on logarithms, so that a few very high values cannot drown a fall in the rest."""
    found, logarithms = _gap(sides, values), [np.log(own + 0.1) for own in values]
    return {**found, **_outcome(shift_test(shortfall, *_with_shares(sides, logarithms)), found["large"])}


def _images(sets: Surveyed) -> dict[str, Any]:
    sides = (sets.synthetic, sets.real)
    synthetic, real = (_column(side, "features") for side in sides)
    found = distances(synthetic, real, _KID)
    found["metrics"] |= dict(zip(("precision", "recall"), precision_recall(synthetic, real), strict=True))
    plain, beyond = (shift_test(kernel_distance, *_with_shares(sides, (synthetic, real)), b) for b in (False, True))
    tested = {**_outcome(plain, beyond <= ALPHA), "p_value_beyond_labels": beyond}
    return {**found, "yardstick": yardstick(synthetic, real), **tested}


def _colour(sets: Surveyed) -> dict[str, Any]:
    sides = (sets.synthetic, sets.real)
    values = [np.array([list(record["colour"].values()) for record in side]) for side in sides]
    measures = {name: _gap(sides, [own[:, i] for own in values]) for i, name in enumerate(sets.real[0]["colour"])}
    p_value = shift_test(largest_gap, *_with_shares(sides, values))
    return {"measures": measures, **_outcome(p_value, any(own["large"] for own in measures.values()))}


def _agreement(sets: Surveyed, classes: int) -> dict[str, Any] | None:
    if "confusion" not in sets.synthetic[0]:
        return None
    sides = (sets.synthetic, sets.held_out)
    counts = [Confusions.of_cells([record["confusion"] for record in side], classes).class_counts() for side in sides]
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


def find_copies(synthetic: Sequence[SurveyRecord], real: Sequence[SurveyRecord], threshold: float) -> dict[str, Any]:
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
    return f"after mixing, training sees {format_list(seen, 6)}." if seen else "there is no tail class to see more of."


def unintended_shifts(compared: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each check that failed, with a sentence."""
    colour, outlines, agreement = (compared[key] for key in ("colour", "outlines", "agreement"))
    if compared["images"]["differs"]:
        yield (
            "features",
            "the synthetic images have other features than the real ones, beyond what their classes explain.",
        )
    if colour["differs"]:
        large = {name: own for name, own in colour["measures"].items() if own["large"]}
        gaps = [f"{name} {own['synthetic']:.1f} against {own['real']:.1f}" for name, own in large.items()]
        yield "colour", f"the synthetic images differ in colour or texture: {format_list(gaps)}."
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
            copied = count(len(pairs), "synthetic image")
            yield f"{copied} copied from the {split} split: {format_list(pairs, 3)}. {harm}"


def check_distribution(
    sets: Surveyed, searched: Sequence[SurveyRecord], names: Sequence[str], threshold: float
) -> dict[str, Any]:
    """The content of distribution.json. Where every pair has a real domain, the verdict is by domain alone."""
    whole = compare_sets(sets, names)
    in_both = {record["domain"] for record in sets.synthetic} & {record["domain"] for record in sets.real}
    domains = sorted(domain for domain in in_both if domain is not None)
    by_domain: dict[str | None, dict[str, Any]] = {}
    for domain in domains:
        own = sets.of_domain(domain)
        by_domain[domain] = whole if _sizes(own) == _sizes(sets) else compare_sets(own, names)
    covered = sum(own["num_synthetic"] for own in by_domain.values()) == len(sets.synthetic)
    judged = by_domain if covered else {None: whole, **by_domain}
    shifted = {None: whole, **by_domain} if len(by_domain) > 1 else judged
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
        "intended": [_about(domain, intended_shift(own)) for domain, own in shifted.items()],
        "findings": findings,
        "all": whole,
        "domains": by_domain,
        "copies": copies,
    }


def _sizes(sets: Surveyed) -> list[int]:
    return [len(sets.synthetic), len(sets.real), len(sets.held_out)]


def _about(domain: str | None, text: str) -> str:
    return f"{domain.title()}: {text}" if domain else text[0].upper() + text[1:]
