"""The audit's checks across samples: what a split lacks, and what splits share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import cast

import numpy as np

from ...data.formats.metadata import MISSING
from ...data.sample import Item
from ...errors import count, format_list
from ...files import natural_key
from ...labels import LabelSpace, single_class_warning
from .findings import Finding
from .near_duplicates import best_matches, is_same_picture
from .samples import InspectedSample
from .schema import ClassShare, ClassShares

SamplesBySplit = Mapping[str, Sequence[InspectedSample]]
_MAX_SLICES = 200


def _subject(split: str) -> str:
    """The split's name at the start of a sentence."""
    return "The dataset" if split == "all" else f"The {split} split"


def check_pairing(split: str, items: Sequence[Item]) -> Iterator[Finding]:
    """Find images without labels, and labels without images. A split that lacks all of either is only a warning."""
    imageless = [item for item in items if item.image is None]
    if len(imageless) == len(items):
        yield Finding("incomplete", f"{_subject(split)} has no images, so only its labels were checked.", split)
    else:
        for item in imageless:
            message = f"{item.truth or item.id} has no image. Add it, or remove the labels."
            yield Finding("unpaired", message, split, item.id)
    unlabelled = [item for item in items if item.truth is None]
    if len(unlabelled) == len(items):
        yield Finding("incomplete", f"{_subject(split)} has no labels, so only its images were checked.", split)
    else:
        for item in unlabelled:
            if item.image is not None:
                yield Finding("unpaired", f"{item.image} has no labels. Add them, or remove the image.", split, item.id)


def _class_totals(samples: Sequence[InspectedSample]) -> Counter[int]:
    totals: Counter[int] = Counter()
    for sample in samples:
        totals.update(sample.amounts or {})
    return totals


def class_shares(samples: Sequence[InspectedSample], labels: LabelSpace) -> ClassShares:
    """Each class's pixels or objects, its share of those that are scored, and the images that contain it."""
    totals = _class_totals(samples)
    image_counts = Counter(index for sample in samples for index in sample.amounts or {})
    scored = totals.total() - totals[labels.void]
    classes = {}
    for index, name in enumerate(labels.names):
        share = totals[index] / scored if scored else None
        classes[name] = ClassShare(amount=totals[index], share=share, images=image_counts[index])
    return ClassShares(num_samples=len(samples), ignored=totals[labels.void], classes=classes)


def slice_shares(samples: Sequence[InspectedSample], labels: LabelSpace) -> dict[str, dict[str, ClassShares]]:
    """The class shares for each value of each tag. Tags with very many values are left out."""
    by_tag: dict[str, dict[str, list[InspectedSample]]] = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        for tag, value in sample.item.tags.items():
            by_tag[tag][value].append(sample)
    shares = {}
    for tag, by_value in by_tag.items():
        if len(by_value) <= _MAX_SLICES:
            shares[tag] = {value: class_shares(by_value[value], labels) for value in sorted(by_value, key=natural_key)}
    return shares


def check_classes(splits: SamplesBySplit, labels: LabelSpace, partial: bool) -> Iterator[Finding]:
    """Find the classes that a labelled split lacks."""
    caveat = ", as far as it was read," if partial else ""
    for split, samples in splits.items():
        if all(sample.amounts is None for sample in samples):
            continue
        totals = _class_totals(samples)
        missing = [name for index, name in enumerate(labels.names) if not totals[index]]
        if missing:
            message = f"{_subject(split)}{caveat} lacks {count(len(missing), 'class')}: {format_list(missing, 12)}."
            yield Finding("missing_class", message, split)


def check_single_class(splits: SamplesBySplit, labels: LabelSpace, partial: bool) -> Iterator[Finding]:
    """Find class masks with only one scored class, for which there can be no false positive."""
    present = {index for samples in splits.values() for index in _class_totals(samples)}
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
    """Find groups that occur in several splits. Without a stated group, `site` is checked, as a warning only."""
    column = group or "site"
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    for split, items in listed.items():
        for item in items:
            sizes[item.tags.get(column, MISSING)][split] += 1
    for value in sorted(sizes, key=natural_key):
        if value != MISSING and len(sizes[value]) > 1:
            places = " and ".join(f"{split} ({count(size, 'image')})" for split, size in sizes[value].items())
            message = (
                f"The {column} {value} is in {places}, which inflates the score (data leakage). Keep it in one split."
            )
            yield Finding("shared_group" if group else "shared_site", message)


def _duplicate_finding(
    kind: str, sample: InspectedSample, original: InspectedSample, relation: str, advice: str = ""
) -> Finding:
    message = f"{sample.item.image} ({sample.split}) {relation} {original.item.image} ({original.split}). {advice}"
    return Finding(kind, message.rstrip(), sample.split, sample.item.id, (original.split, original.item.id))


def check_duplicates(splits: SamplesBySplit, min_similarity: float) -> Iterator[Finding]:
    """Find identical images within a split, and identical or similar images across splits."""
    distinct_by_split = []
    for samples in splits.values():
        by_digest: dict[str, InspectedSample] = {}
        for sample in samples:
            if not sample.pixel_digest:
                continue
            if sample.pixel_digest in by_digest:
                yield _duplicate_finding("repeated_image", sample, by_digest[sample.pixel_digest], "is a duplicate of")
            else:
                by_digest[sample.pixel_digest] = sample
        distinct_by_split.append(by_digest)
    for earlier, later in combinations(distinct_by_split, 2):
        unmatched = []
        for digest, sample in later.items():
            if digest in earlier:
                yield _duplicate_finding(
                    "identical_images", sample, earlier[digest], "is a duplicate of", "Remove one."
                )
            else:
                unmatched.append(sample)
        if unmatched and earlier:
            yield from _near_duplicates(unmatched, list(earlier.values()), min_similarity)


def _signatures(samples: Sequence[InspectedSample]) -> np.ndarray:
    return np.stack([cast(np.ndarray, sample.signature) for sample in samples])


def _near_duplicates(
    samples: Sequence[InspectedSample], candidates: Sequence[InspectedSample], min_similarity: float
) -> Iterator[Finding]:
    for index, match, similarity in best_matches(_signatures(samples), _signatures(candidates), min_similarity):
        sample, original = samples[index], candidates[match]
        assert sample.grey is not None
        assert original.grey is not None
        if is_same_picture(sample.grey, original.grey, similarity):
            yield _duplicate_finding("near_identical_images", sample, original, "is a near-duplicate of", "Remove one.")
        else:
            advice = f"The similarity is {similarity:.2f}."
            yield _duplicate_finding("similar_images", sample, original, "resembles", advice)
