"""What a model saw before it was scored, and what that means for the score."""

from collections.abc import Mapping, Sequence

from ..data.base import SegmentationData
from ..data.formats.metadata import MISSING
from ..data.sample import Split
from ..data.synthetic import ID_PREFIX, synthetic_name
from ..errors import count, format_list
from ..files import digest, natural_key
from ..inference.model import LoadedModel
from ..log import warn
from ..schema import Leakage, Record, Relation, SeenSplit, SliceScores, TrainingHistory

# The default names of users' own data, which do not tell one dataset from another.
_UNNAMED = {"folder", "hub", "coco", "yolo", "instance_masks"}
_CODES = {"training": "trained_on_scored_images", "selection": "selected_on_scored_images"}
_VERBS = {"training": "was trained on", "selection": "was chosen by its score on"}


def _dataset_key(name: str) -> str:
    return name.rpartition("/")[2].casefold()


def describe_seen(data: SegmentationData, split: Split, role: str) -> SeenSplit:
    """What a checkpoint stores about a split that served for `training` or for `selection`."""
    kinds = sorted({"domain", data.group or "domain"})
    tags = {kind: sorted({item.tags[kind] for item in split.items if kind in item.tags}) for kind in kinds}
    synthetic = all(item.id.startswith(ID_PREFIX) for item in split.items)
    return {
        "dataset": synthetic_name(data) if synthetic else data.name,
        "split": split.name,
        "role": role,
        "synthetic": synthetic,
        "ids": [item.id for item in split.items],
        "images": [digest(item.image.read()) for item in split.items if item.image is not None],
        "tags": {kind: values for kind, values in tags.items() if values},
    }


def history_of(model: LoadedModel) -> TrainingHistory:
    """The datasets that the weights saw, and whether that list is known to be `complete`."""
    stored = model.metadata.get("history")
    generic = getattr(model.module, "history", "unknown") == "generic"
    seen = list(stored["seen"]) if stored else []
    for declared in model.trained_on or []:
        name, _, domain = str(declared).partition(":")
        tags = {"domain": [domain.casefold()]} if domain.casefold() not in ("", "all") else {}
        seen.append({"dataset": name, "split": None, "role": "declared", "ids": [], "images": [], "tags": tags})
    complete = model.trained_on is not None or (stored["complete"] if stored else generic)
    return {"complete": complete, "seen": seen}


def assess_leakage(
    history: TrainingHistory,
    data: SegmentationData,
    split: Split,
    records: Sequence[Record],
    slices: Mapping[str, dict[str, SliceScores]],
) -> Leakage:
    """The `exposure` key of a result. Warns of scored images and groups that the model had seen."""
    same = [entry for entry in history["seen"] if _dataset_key(entry["dataset"]) == _dataset_key(data.name)]
    shared_images: dict[str, int] = {}
    shared_groups: dict[str, list[str]] = {}
    met_ids: set[str] = set()
    for role, verb in _VERBS.items():
        images = {image for entry in history["seen"] if entry["role"] == role for image in entry["images"]}
        own = [entry for entry in same if entry["role"] == role]
        # A benchmark's ids name the same image however it was saved; a user's may restart in each folder.
        ids = {key for entry in own for key in entry["ids"]} if data.published_sizes else set()
        met = [r["id"] for r in records if r["digests"].get("image") in images or r["id"] in ids]
        met_ids.update(met)
        groups = {value for entry in own for value in entry["tags"].get(data.group or "", [])}
        met_groups = sorted(groups & {r["tags"].get(data.group or "") for r in records}, key=natural_key)
        shared_images[role], shared_groups[role] = len(met), met_groups
        if met:
            warn(
                _CODES[role],
                f"The model {verb} {len(met):,} of the {count(len(records), 'scored image')} ({format_list(met, 3)}), "
                f"so this score of the {split.name} split is optimistic.",
            )
        elif met_groups:
            warn(
                _CODES[role],
                f"The model {verb} other images of the same {data.group}: {format_list(met_groups)}. "
                "The score is optimistic.",
            )
    if history["complete"]:
        met_domains = {r["tags"].get("domain", "") for r in records if r["id"] in met_ids}
        others = [entry for entry in history["seen"] if not any(entry is own for own in same)]
        _label_domains(slices.get("domain", {}), same, others, met_domains)
    names = sorted({entry["dataset"] for entry in history["seen"]})
    identifiable = history["complete"] and not (names and _UNNAMED & {data.name, *names})
    return {
        "known": history["complete"],
        "datasets": names,
        "zero_shot": bool(identifiable and not same and not any(shared_images.values())),
        "seen_images": shared_images,
        "seen_groups": shared_groups,
    }


def _domains(entries: Sequence[SeenSplit]) -> set[str]:
    return {domain.casefold() for entry in entries for domain in entry["tags"].get("domain", [])}


def _label_domains(
    slices: Mapping[str, SliceScores], real: Sequence[SeenSplit], others: Sequence[SeenSplit], met: set[str]
) -> None:
    """Say of each domain's slice whether the model had seen that domain. In `met`, it saw scored images."""
    if not real or not all(entry["tags"].get("domain") for entry in real):
        return
    synthetic = [entry for entry in others if entry.get("synthetic")]
    unknown = MISSING in _domains(real) or any(e["dataset"] in _UNNAMED and not _domains([e]) for e in others)
    trained = sorted(_domains([entry for entry in real if entry["role"] != "selection"]) - {MISSING})
    source = " and ".join(domain.title() for domain in trained)
    for name, entry in slices.items():
        relation: Relation
        domain, target = name.casefold(), name.title()
        if name == MISSING or not trained:
            continue
        if domain in trained:
            relation, remark = "in_domain", "in-domain"
        elif domain in _domains(real):
            relation, remark = "partly_seen", f"chosen on {target}"
        elif domain in _domains(synthetic):
            relation, remark = "partly_seen", f"saw synthetic {target} pairs"
        elif name in met or domain in _domains(others):
            relation, remark = "partly_seen", f"saw {target} images in other data"
        elif unknown:
            relation, remark = "partly_seen", "saw images of unknown domain"
        elif not all(entry["tags"].get("domain") for entry in synthetic):
            relation, remark = "partly_seen", "saw synthetic pairs of unknown domain"
        else:
            relation, remark = "cross_domain", "cross-domain"
        route = target if domain in trained else f"{source} to {target}"
        entry.update({"label": f"{route} ({remark})", "relation": relation, "trained_on": trained})
