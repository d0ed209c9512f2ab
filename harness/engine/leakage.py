"""Data leakage: whether the model was trained or selected on the images, groups or domains being scored."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..data.base import SegmentationData
from ..data.formats.grid import Window
from ..data.formats.metadata import MISSING
from ..data.sample import Split
from ..data.synthetic import ID_PREFIX, synthetic_name
from ..data.windows import enclosing, intersection
from ..errors import count, format_list
from ..files import natural_key
from ..inference.model import LoadedModel
from ..log import warn
from ..schema import Leakage, Record, Relation, SeenSplit, SliceScores, TrainingHistory

# The default names of users' own data, which do not tell one dataset from another.
_GENERIC_NAMES = {"folder", "hub", "coco", "yolo", "instance_masks"}
_WARNING_CODES = {
    "training": "trained_on_scored_images",
    "selection": "selected_on_scored_images",
    "tuning": "tuned_on_scored_images",
}
_VERBS = {
    "training": "was trained on",
    "selection": "was chosen by its score on",
    "tuning": "had its threshold chosen on",
}


def _dataset_key(name: str) -> str:
    """The name without its Hub owner, in lower case."""
    return name.rpartition("/")[2].casefold()


def describe_seen(data: SegmentationData, split: Split, role: str, with_images: bool = True) -> SeenSplit:
    """What is kept of a split that served for `training`, for `selection`, or for `tuning` a threshold."""
    kinds = sorted({"domain", data.group or "domain"})
    tags = {}
    for kind in kinds:
        values = {item.tags[kind] for item in split.items if kind in item.tags}
        if values:
            tags[kind] = sorted(values)
    synthetic = all(item.id.startswith(ID_PREFIX) for item in split.items)
    seen: SeenSplit = {
        "dataset": synthetic_name(data) if synthetic else data.name,
        "split": split.name,
        "role": role,
        "synthetic": synthetic,
        "ids": [item.id for item in split.items],
        "images": [item.digest_of(item.image) for item in split.items if with_images and item.image is not None],
        "tags": tags,
    }
    windows_by_image = defaultdict(list)
    for item in split.items:
        if with_images and item.image is not None and item.window is not None:
            windows_by_image[item.digest_of(item.image)].append(item.window.area)
    if windows_by_image:
        seen["areas"] = {image: list(enclosing(windows)) for image, windows in windows_by_image.items()}
    return seen


def _area_of(seen: SeenSplit, image: str) -> Window | None:
    """The part of an image that was seen. None is all of it."""
    area = seen.get("areas", {}).get(image)
    return Window(*area) if area else None


def _overlap(first: Window | None, second: Window | None) -> bool:
    return first is None or second is None or intersection(first, second) is not None


def count_shared_images(first: SeenSplit, second: SeenSplit) -> int:
    shared = set(first["images"]) & set(second["images"])
    return sum(_overlap(_area_of(first, image), _area_of(second, image)) for image in shared)


def history_of(model: LoadedModel) -> TrainingHistory:
    """The datasets that the weights saw, and whether that list is known to be `complete`."""
    stored = model.metadata.get("history")
    generic = getattr(model.module, "history", "unknown") == "generic"
    seen = list(stored["seen"]) if stored else []
    for declared in model.trained_on or []:
        name, _, domain = str(declared).partition(":")
        tags = {"domain": [domain.casefold()]} if domain.casefold() not in ("", "all") else {}
        seen.append({"dataset": name, "split": None, "role": "declared", "ids": [], "images": [], "tags": tags})
    if model.trained_on is not None:
        complete = True
    elif stored:
        complete = stored["complete"]
    else:
        complete = generic
    return {"complete": complete, "seen": seen}


def assess_leakage(
    history: TrainingHistory,
    data: SegmentationData,
    split: Split,
    records: Sequence[Record],
    slices: Mapping[str, dict[str, SliceScores]],
) -> Leakage:
    """The `exposure` key of a result. Warns of scored images and groups that the model had seen."""
    same_dataset = [seen for seen in history["seen"] if _is_from(seen, data)]
    other_datasets = [seen for seen in history["seen"] if not _is_from(seen, data)]
    seen_images: dict[str, int] = {}
    seen_groups: dict[str, list[str]] = {}
    leaked_domains: set[str] = set()
    for role, verb in _VERBS.items():
        splits_in_role = [seen for seen in history["seen"] if seen["role"] == role]
        if role == "tuning" and not splits_in_role:
            continue
        leaked = _leaked_records(splits_in_role, data, split, records)
        # Saved predictions have no digests of images to go by.
        if role == "tuning" and splits_in_role[0]["split"] == split.name:
            leaked = list(records)
        groups = _leaked_groups(splits_in_role, data, records)
        seen_images[role], seen_groups[role] = len(leaked), groups
        leaked_domains.update(record["tags"].get("domain", "") for record in leaked)
        if leaked:
            examples = format_list([record["id"] for record in leaked], 3)
            warn(
                _WARNING_CODES[role],
                f"Data leakage: the model {verb} {len(leaked):,} of the {count(len(records), 'scored image')} "
                f"({examples}), so this score of the {split.name} split is optimistic.",
            )
        elif groups:
            warn(
                _WARNING_CODES[role],
                f"Data leakage: the model {verb} other images of the same {data.group}: {format_list(groups)}. The "
                "score is optimistic.",
            )
    if history["complete"]:
        _label_domains(slices.get("domain", {}), same_dataset, other_datasets, leaked_domains)

    names = sorted({seen["dataset"] for seen in history["seen"]})
    # With a generic name on either side, a dataset that the model saw may be this one.
    is_ambiguous = bool(names) and not _GENERIC_NAMES.isdisjoint([data.name, *names])
    saw_this_data = bool(same_dataset) or any(seen_images.values())
    return {
        "known": history["complete"],
        "datasets": names,
        "zero_shot": bool(history["complete"]) and not is_ambiguous and not saw_this_data,
        "seen_images": seen_images,
        "seen_groups": seen_groups,
    }


def _is_from(seen: SeenSplit, data: SegmentationData) -> bool:
    return _dataset_key(seen["dataset"]) == _dataset_key(data.name)


def _leaked_records(
    splits: Sequence[SeenSplit], data: SegmentationData, scored: Split, records: Sequence[Record]
) -> list[Record]:
    """The records whose image, or whose part of a scene, is in one of `splits`."""
    seen_areas: dict[str, set[Window | None]] = defaultdict(set)
    ids: set[str] = set()
    for seen in splits:
        for image in seen["images"]:
            seen_areas[image].add(_area_of(seen, image))
        # A benchmark's ids name the same image however it was saved; a user's may restart in each folder.
        if _is_from(seen, data) and data.published_sizes:
            ids.update(seen["ids"])
    windows = {item.id: item.window.area for item in scored.items if item.window}

    def was_seen(record: Record) -> bool:
        areas = seen_areas.get(record["digests"].get("image", ""), ())
        return record["id"] in ids or any(_overlap(area, windows.get(record["id"])) for area in areas)

    return list(filter(was_seen, records))


def _leaked_groups(splits: Sequence[SeenSplit], data: SegmentationData, records: Sequence[Record]) -> list[str]:
    """The groups, such as sites, that are both scored and in one of `splits` of the same dataset."""
    group_tag = data.group or ""
    seen_groups: set[str] = set()
    for seen in splits:
        if _is_from(seen, data):
            seen_groups.update(seen["tags"].get(group_tag, []))
    scored_groups = {record["tags"].get(group_tag) for record in records}
    return sorted(seen_groups & scored_groups, key=natural_key)


def _domains(splits: Sequence[SeenSplit]) -> set[str]:
    return {domain.casefold() for seen in splits for domain in seen["tags"].get("domain", [])}


def _all_have_domains(splits: Sequence[SeenSplit]) -> bool:
    return all(seen["tags"].get("domain") for seen in splits)


def _label_domains(
    slices: Mapping[str, SliceScores],
    same_dataset: Sequence[SeenSplit],
    other_datasets: Sequence[SeenSplit],
    leaked_domains: set[str],
) -> None:
    """Add to each domain's slice whether the model had seen that domain.

    `leaked_domains` are those of the scored images that the model had seen.
    """
    if not same_dataset or not _all_have_domains(same_dataset):
        return
    training_splits = [seen for seen in same_dataset if seen["role"] not in ("selection", "tuning")]
    trained = sorted(_domains(training_splits) - {MISSING})
    if not trained:
        return
    synthetic = [seen for seen in other_datasets if seen.get("synthetic")]
    generically_named = [seen for seen in other_datasets if seen["dataset"] in _GENERIC_NAMES]
    saw_unknown_domain = MISSING in _domains(same_dataset) or not _all_have_domains(generically_named)
    source = " and ".join(domain.title() for domain in trained)
    for name, slice_scores in slices.items():
        if name == MISSING:
            continue
        relation: Relation
        domain, target = name.casefold(), name.title()
        if domain in trained:
            relation, remark = "in_domain", "in-domain"
        elif domain in _domains(same_dataset):
            relation, remark = "partly_seen", f"chosen on {target}"
        elif domain in _domains(synthetic):
            relation, remark = "partly_seen", f"saw synthetic {target} pairs"
        elif name in leaked_domains or domain in _domains(other_datasets):
            relation, remark = "partly_seen", f"saw {target} images in other data"
        elif saw_unknown_domain:
            relation, remark = "partly_seen", "saw images of unknown domain"
        elif not _all_have_domains(synthetic):
            relation, remark = "partly_seen", "saw synthetic pairs of unknown domain"
        else:
            relation, remark = "cross_domain", "cross-domain"
        transfer = target if domain in trained else f"{source} to {target}"
        slice_scores.update({"label": f"{transfer} ({remark})", "relation": relation, "trained_on": trained})
