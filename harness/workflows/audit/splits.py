"""The audit's checks across samples: what a split lacks, and what splits share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from ...data.formats.metadata import MISSING
from ...data.sample import Item
from ...errors import count, format_list
from ...files import natural_key
from ...labels import LabelSpace, single_class_warning
from .findings import Finding
from .near_duplicates import best_matches, is_same_picture
from .samples import Inspected

Splits = Mapping[str, Sequence[Inspected]]
_MOST_SLICES = 200


def _part(split: str) -> str:
    return "The dataset" if split == "all" else f"The {split} split"


def check_partners(split: str, items: Sequence[Item]) -> Iterator[Finding]:
    """A split may have no images, or no labels, at all."""
    imageless, unlabelled = [i for i in items if i.image is None], [i for i in items if i.truth is None]
    if len(imageless) == len(items):
        yield Finding("incomplete", f"{_part(split)} has no images, so only its labels were checked.", split)
    else:
        for item in imageless:
            yield Finding(
                "unpaired", f"{item.truth or item.id} has no image. Add it, or remove the labels.", split, item.id
            )
    if len(unlabelled) == len(items):
        yield Finding("incomplete", f"{_part(split)} has no labels, so only its images were checked.", split)
    else:
        for item in (item for item in unlabelled if item.image is not None):
            yield Finding("unpaired", f"{item.image} has no labels. Add them, or remove the image.", split, item.id)


def _totals(samples: Sequence[Inspected]) -> Counter[int]:
    totals: Counter[int] = Counter()
    for sample in samples:
        totals.update(sample.amounts or {})
    return totals


def class_shares(samples: Sequence[Inspected], labels: LabelSpace) -> dict[str, Any]:
    """Each class's pixels or objects, its share of those that are scored, and the images that hold it."""
    totals, images = _totals(samples), Counter(index for sample in samples for index in sample.amounts or {})
    scored = totals.total() - totals[labels.void]
    classes = {
        name: {"amount": totals[index], "share": totals[index] / scored if scored else None, "images": images[index]}
        for index, name in enumerate(labels.names)
    }
    return {"num_samples": len(samples), "ignored": totals[labels.void], "classes": classes}


def slice_shares(samples: Sequence[Inspected], labels: LabelSpace) -> dict[str, dict[str, Any]]:
    members: dict[str, dict[str, list[Inspected]]] = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        for kind, value in sample.item.tags.items():
            members[kind][value].append(sample)
    return {
        kind: {value: class_shares(own[value], labels) for value in sorted(own, key=natural_key)}
        for kind, own in members.items()
        if len(own) <= _MOST_SLICES
    }


def check_classes(splits: Splits, labels: LabelSpace, partial: bool) -> Iterator[Finding]:
    labelled = {name: own for name, own in splits.items() if any(sample.amounts is not None for sample in own)}
    totals = {name: _totals(own) for name, own in labelled.items()}
    for name, own in totals.items():
        if missing := [label for index, label in enumerate(labels.names) if not own[index]]:
            where = f"{_part(name)}{', as far as it was read,' * partial} lacks"
            yield Finding("missing_class", f"{where} {count(len(missing), 'class')}: {format_list(missing, 12)}.", name)


def check_single_class(splits: Splits, labels: LabelSpace, partial: bool) -> Iterator[Finding]:
    """Class masks that hold one scored class, so that no prediction of it is ever false."""
    present = {index for samples in splits.values() for index in _totals(samples)}
    scored = present - {labels.void}
    if present == {0, labels.void} and len(labels) > 1 and 255 in labels.ignored and not partial:
        yield Finding(
            "foreground_ignored",
            f"The masks hold only {labels.names[0]} and the ignored value 255. If 255 is the foreground, add "
            "dataset.values=[0,255].",
        )
    elif len(labels) == 1 and present:
        yield Finding("single_class", single_class_warning(labels, 0))
    elif len(scored) == 1 and not partial:
        yield Finding("single_class", single_class_warning(labels, *scored))


def check_groups(listed: Mapping[str, Sequence[Item]], group: str | None) -> Iterator[Finding]:
    """Without a stated group, a column named `site` is taken for one, but only warned of."""
    column = group or "site"
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    for split, items in listed.items():
        for item in items:
            sizes[item.tags.get(column, MISSING)][split] += 1
    for value in sorted(sizes, key=natural_key):
        if value != MISSING and len(sizes[value]) > 1:
            places = " and ".join(f"{split} ({count(size, 'image')})" for split, size in sizes[value].items())
            message = f"The {column} {value} is in {places}, which flatters the score. Keep it in one split."
            yield Finding("shared_group" if group else "shared_site", message)


def _pair(kind: str, sample: Inspected, original: Inspected, relation: str, advice: str = "") -> Finding:
    first, second = (f"{own.item.image} ({own.split})" for own in (sample, original))
    message = f"{first} {relation} {second}. {advice}".rstrip()
    return Finding(kind, message, sample.split, sample.item.id, (original.split, original.item.id))


def check_copies(splits: Splits, least_similarity: float) -> Iterator[Finding]:
    distinct: dict[str, dict[str, Inspected]] = {name: {} for name in splits}
    for name, samples in splits.items():
        for sample in samples:
            if sample.content and (first := distinct[name].setdefault(sample.content, sample)) is not sample:
                yield _pair("repeated_image", sample, first, "has the pixels of")
    for earlier, later in combinations(distinct.values(), 2):
        for content in (content for content in later if content in earlier):
            yield _pair("identical_images", later[content], earlier[content], "has the pixels of", "Remove one.")
        ours, theirs = [sample for content, sample in later.items() if content not in earlier], list(earlier.values())
        if ours and theirs:
            yield from _near_copies(ours, theirs, least_similarity)


def _near_copies(ours: Sequence[Any], theirs: Sequence[Any], least: float) -> Iterator[Finding]:
    signatures, among = (np.stack([sample.signature for sample in own]) for own in (ours, theirs))
    for row, match, similarity in best_matches(signatures, among, least):
        sample, original = ours[row], theirs[match]
        if is_same_picture(sample.grey, original.grey, similarity):
            yield _pair("near_identical_images", sample, original, "is an altered copy of", "Remove one.")
        else:
            yield _pair("similar_images", sample, original, "resembles", f"The similarity is {similarity:.2f}.")
