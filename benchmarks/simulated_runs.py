"""Records of simulated models on long-tailed data, for the benchmarks and tests of the statistics.

The commonest class is in 90% of the images and the rarest in 3%. Rare classes are smaller and harder, and an image's
difficulty is shared by all its classes and by all the models.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from segharness.labels import LabelSpace
from segharness.results.assembly import assemble_results
from segharness.results.folder import RunFolder
from segharness.scores.statistic import Record
from segharness.tasks.scoring import summarise


def protocol(task: str, classes: int, group: str | None = None) -> dict[str, Any]:
    labels = LabelSpace.of([f"class {number}" for number in range(classes)], ignore=[-1]).describe()
    matching = {"score_threshold": 0.5, "iou_threshold": 0.5, "max_detections": None}
    facts = {"task": task, "dataset": "simulated", "split": "test", "benchmark": False, "group": group}
    return {**facts, "labels": labels, "metrics": matching if task == "instance" else {}}


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))


def _scenes(random: np.random.Generator, images: int, classes: int, sites: int) -> tuple[np.ndarray, np.ndarray]:
    """Which classes each image holds, and how easy they are there. Image i is at site i % sites."""
    present = random.random((images, classes)) < np.geomspace(0.9, 0.03, classes)
    present[:, 0] |= ~present.any(axis=1)
    ease = np.linspace(2, -0.5, classes) + random.normal(0, 0.6, (images, 1)) + random.normal(0, 0.8, (images, classes))
    if sites:
        of_site = random.normal(0, 0.4, (sites, 1)) + random.normal(0, 0.5, (sites, classes))
        ease += of_site[np.arange(images) % sites]
    return present, ease


def _begun(image: int, sites: int) -> Record:
    tags = {"site": f"site{image % sites}"} if sites else {}
    return {"id": str(image), "tags": tags, "digests": {"truth": str(image)}}


def semantic_records(
    seed: int, images: int, classes: int = 40, skills: Sequence[float] = (0,), sites: int = 0
) -> list[list[Record]]:
    """One list for each model. Models of equal skill differ only by chance."""
    random = np.random.default_rng(seed)
    present, ease = _scenes(random, images, classes, sites)
    share = present * np.geomspace(1, 0.05, classes) * random.lognormal(0, 1, (images, classes))
    image, truth = present.nonzero()
    pixels = np.ceil(2**21 * share / share.sum(axis=1, keepdims=True))[present].astype(np.int64)
    prior = np.geomspace(1, 0.002, classes)
    models = []
    for skill in skills:
        right = random.binomial(pixels, _sigmoid(ease[present] + skill + random.normal(0, 0.5, len(pixels))))
        wrong = random.multinomial(pixels - right, [0.7, 0.2, 0.1])
        taken_for = random.choice(classes, (len(pixels), 3), p=prior / prior.sum())
        keys = (image * classes + truth)[:, None] * classes + np.column_stack([truth, taken_for])
        cells, which = np.unique(keys.ravel(), return_inverse=True)
        counts = np.bincount(which, np.column_stack([right, wrong]).ravel()).astype(np.int64)
        table = np.column_stack([*np.unravel_index(cells, (images, classes, classes)), counts])[counts > 0]
        parts = np.split(table[:, 1:], np.searchsorted(table[:, 0], np.arange(1, images)))
        models.append([{**_begun(i, sites), "confusion": part.tolist()} for i, part in enumerate(parts)])
    return models


def _matches(random: np.random.Generator, labels: np.ndarray, areas: np.ndarray, ease: np.ndarray) -> dict[str, Any]:
    ease = ease + random.normal(0, 0.5, len(ease))
    found = np.flatnonzero(random.random(len(ease)) < _sigmoid(ease + 1))
    iou = _sigmoid(0.8 + 0.4 * ease[found] + random.normal(0, 0.6, len(found)))
    false = random.choice(len(labels), random.poisson(0.3 * len(labels)))
    scores = _sigmoid(
        np.append(0.5 + 0.5 * ease[found], np.full(len(false), -0.7)) + random.normal(0, 1, len(found) + len(false))
    )
    like = np.append(found, false)
    return {
        "objects": {"label": labels.tolist(), "area": areas.tolist(), "crowd": [False] * len(labels)},
        "detections": {
            "label": labels[like].tolist(),
            "area": areas[like].tolist(),
            "score": scores.tolist(),
            "box": [[0, 0, 1, 1]] * len(like),
        },
        "overlaps": {
            "detection": list(range(len(found))),
            "object": found.tolist(),
            "pixels": np.ceil(2 * areas[found] * iou / (1 + iou)).astype(int).tolist(),
        },
    }


def instance_records(
    seed: int, images: int, classes: int = 10, skills: Sequence[float] = (0,), sites: int = 0
) -> list[list[Record]]:
    """Objects of a class come in clusters, of three on average."""
    random = np.random.default_rng(seed)
    present, ease = _scenes(random, images, classes, sites)
    models: list[list[Record]] = [[] for _ in skills]
    for image in range(images):
        labels = np.arange(classes).repeat(present[image] * random.geometric(1 / 3, classes))
        areas = np.ceil(random.lognormal(7.5, 1.2, len(labels))).astype(int)
        for records, skill in zip(models, skills, strict=True):
            matches = _matches(random, labels, areas, ease[image, labels] + skill)
            records.append({**_begun(image, sites), "matches": {"image_id": image, **matches}})
    return models


def spread_over(models: Sequence[Sequence[Record]], simulated_classes: int, classes: int) -> None:
    """Rename each image's classes as some of many, by Zipf's law. So an image holds few of them, as in LVIS."""
    random, log_share = np.random.default_rng(0), -np.log(np.arange(1, classes + 1))
    for records in zip(*models, strict=True):
        # Gumbel's trick draws without replacement.
        drawn = np.argpartition(-log_share - random.gumbel(size=classes), simulated_classes - 1)[:simulated_classes]
        renamed = np.sort(drawn).tolist()
        for record in records:
            for cell in record.get("confusion", ()):
                cell[:2] = renamed[cell[0]], renamed[cell[1]]
            if "matches" in record:
                for masks in (record["matches"]["objects"], record["matches"]["detections"]):
                    masks["label"] = [renamed[label] for label in masks["label"]]


TASKS = {"semantic": (semantic_records, 40), "instance": (instance_records, 10)}
"""What simulates each task, and its usual number of classes."""


def write_runs(root: Path, task: str, images: int, classes: int) -> tuple[Path, Path]:
    """Two finished runs with five sites. Of more than 40 classes, an image draws on 40."""
    simulated_classes = min(classes, 40)
    models = TASKS[task][0](0, images, simulated_classes, skills=(0, 0.1), sites=5)
    if classes > simulated_classes:
        spread_over(models, simulated_classes, classes)
    rules, folders = protocol(task, classes, group="site"), (root / "a", root / "b")
    for folder, records in zip(folders, models, strict=True):
        scores = summarise(records, rules).scores
        RunFolder(folder).finish(records, assemble_results(records, scores, rules, {}, [], {"partial": False}))
    return folders
