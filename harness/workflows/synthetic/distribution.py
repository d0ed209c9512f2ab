"""The distribution check: one pass over the synthetic and the real images, then the comparison."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...data.base import SegmentationData
from ...data.loading import evaluation_loader
from ...data.pairing import check_trainable
from ...data.sample import Item, Split
from ...data.splits import split_name
from ...data.synthetic import ID_PREFIX, domains_of, synthetic_items
from ...engine.callbacks import ImageProgress, progress_bar
from ...engine.evaluate import RunInfo
from ...engine.evaluation import scoring_batch_size
from ...engine.leakage import history_of
from ...engine.loop import predict_all, predict_one
from ...engine.module import SampleLoader
from ...engine.provenance import environment
from ...engine.runtime import Runtime
from ...errors import UserError, format_list, require_between, require_whole
from ...files import write_text
from ...inference.model import LoadedModel
from ...inference.protocol import Inference
from ...log import warn
from ...results.examples import thumbnail
from ...results.folder import RunFolder
from ...scores.image_sets import score_names
from ...tasks.image_sets.task import feature_predictor
from ...tasks.task import task_of
from .distribution_report import Example, write_distribution
from .shifts import Surveyed, check_distribution
from .survey import SurveyCollector, Surveyor
from .survey_record import SurveyRecord


@dataclass(frozen=True)
class DistributionCheck:
    data: SegmentationData
    extractor: LoadedModel
    judge: LoadedModel | None = None
    """A segmentation model trained on real data."""
    inference: Inference = field(default_factory=Inference)
    copy_splits: Sequence[str] | None = None
    copy_similarity: float = 0.8
    feature_cache: bool = True
    batch_size: int | str = "auto"
    num_workers: int | str = "auto"
    examples: int = 6


def list_sets(data: SegmentationData, copy_splits: Sequence[str] | None) -> list[Item]:
    """Every image to look at, once. Its tags say its `split` and its `role`; without one it is only searched."""
    if not data.has_class_masks:
        raise UserError(f"The distribution check compares class masks, and {data.name} has none. Use image_sets.")
    real = data.fitting_split("train")
    check_trainable(data, real)
    if not (synthetic := synthetic_items(data, real)):
        raise UserError("Give the synthetic pairs to check: dataset.synthetic.root=DIR or .name=HUB_ID.")
    if foreign := sorted(set(domains_of(synthetic)) - set(domains_of(real.items))) * bool(domains_of(real.items)):
        warn(
            "synthetic_domain",
            f"No real training image is of the domain {format_list(foreign)}, so those pairs count only in the whole.",
        )
    parts = [(Split("synthetic", synthetic, len(synthetic)), "synthetic"), (real, "real")]
    if copy_splits is not None and not isinstance(copy_splits, list | tuple):
        raise UserError("copies.splits is a list, as in copies.splits=[test].")
    asked = [split_name(name, "copies.splits") for name in copy_splits or ()]
    for name in dict.fromkeys(["train", "val", *(asked or {data.default_split} & data.own_splits)]):
        try:
            parts += [(data.fitting_split(name), "held_out")] if name == "val" else []
            parts += [(data.split(name), "")]
        except UserError as error:
            if name in asked:
                raise
            warn("split_not_searched", f"The {name} split was not searched for copies. {error}")
    listed: dict[tuple[str, str], Item] = {}
    for split, role in parts:
        for item in (item for item in split.items if item.image is not None):
            own = role if item.truth is not None else ""
            tags = {**item.tags, "split": split.name, "role": own}
            listed.setdefault((split.name, item.id), replace(item, truth=item.truth if own else None, tags=tags))
    return list(listed.values())


def _surveyor(job: DistributionCheck, runtime: Runtime) -> Surveyor:
    judge = None
    if job.judge is not None:
        if not job.judge.is_live or job.judge.untrained:
            raise UserError("The judge must be a trained model. Give judge.weights=FILE, a checkpoint of train.py.")
        if any(entry.get("synthetic") for entry in history_of(job.judge)["seen"]):
            warn(
                "judge_saw_synthetic",
                "The judge was trained on synthetic pairs, so its agreement with them says little.",
            )
        judge = task_of(job.data, {}).predictor(job.judge, job.inference, frozenset())
    surveyor = Surveyor(job.data, feature_predictor(job.extractor, job.data, job.feature_cache), judge)
    surveyor.batch_size = scoring_batch_size(job.batch_size, runtime)
    return surveyor


def _survey(job: DistributionCheck, surveyor: Surveyor, items: Sequence[Item], runtime: Runtime) -> list[SurveyRecord]:
    """Rank 0 gets every record, in the order of the items."""
    load, workers = SampleLoader(job.data), runtime.workers(job.num_workers)
    loader = evaluation_loader(items, load, surveyor.batch_size, workers, runtime.rank, runtime.world_size)
    collector = SurveyCollector()
    with progress_bar(len(items), 0, "Looking", "image", runtime.is_rank_zero) as bar:
        predict_all(surveyor, loader, [collector, ImageProgress(bar)], runtime, shrink=job.batch_size == "auto")
    by_rank = runtime.gather(collector.records)
    return [by_rank[index % len(by_rank)][index // len(by_rank)] for index in range(len(items))] if by_rank else []


def _examples(
    found: dict[str, Any], surveyor: Surveyor, items: Sequence[Item], runtime: Runtime, most: int
) -> Iterator[Example]:
    by_id = {(item.tags["split"], item.id.removeprefix(ID_PREFIX)): item for item in items}
    colours = np.array([*surveyor.data.labels.colours, (0, 0, 0)], np.uint8)

    def load(split: str, key: str) -> Any:
        return surveyor.data.load(by_id[split, key])

    def photo(sample: Any) -> Any:
        return thumbnail(sample.image.permute(1, 2, 0).numpy())

    for pair in found["copies"]["pairs"][:most]:
        both = {f"synthetic {pair['id']}": load("synthetic", pair["id"])}
        both[f"{pair['split']} {pair['of']}"] = load(pair["split"], pair["of"])
        yield from (Example("copies", caption, photo(sample), True) for caption, sample in both.items())
    if surveyor.judge is None:
        return
    for worst in found["all"]["agreement"]["worst"][:most]:
        sample = load("synthetic", worst["id"])
        predicted = predict_one(surveyor.judge, sample, runtime).prediction.labels
        yield Example("agreement", worst["id"], photo(sample), True)
        judged = f"judge, {100 * worst['pixel_accuracy']:.0f}% agree"
        for caption, indices in {"its mask": sample.truth, judged: predicted}.items():
            small = np.asarray(thumbnail(indices.cpu().numpy()))
            yield Example("agreement", caption, thumbnail(colours[small]), False)


def _describe_weights(model: LoadedModel) -> dict[str, Any]:
    fingerprint = model.fingerprint()
    return {"weights": model.weights, "hash": fingerprint.weights, "fingerprint": fingerprint.digest}


def run_check(job: DistributionCheck, folder: RunFolder, runtime: Runtime, run_info: RunInfo) -> dict[str, Any] | None:
    """Every rank calls this, with the folder claimed. Rank 0 gets the content of distribution.json."""
    data = job.data
    require_between("copies.similarity", job.copy_similarity, 0.01, 1)
    require_whole("examples", job.examples, least=0)
    items, surveyor = list_sets(data, job.copy_splits), _surveyor(job, runtime)
    train = data.fitting_split("train")
    if data.generated:
        data.warn_of_departures(train)
    if train.partial:
        warn("partial", f"This is a partial check: dataset.limit keeps {len(train.items):,} real images of each split.")
    records = _survey(job, surveyor, items, runtime)
    if not runtime.is_rank_zero:
        return None
    sets = Surveyed(*([r for r in records if r["role"] == role] for role in ("synthetic", "real", "held_out")))
    searched = [record for record in records if record["role"] != "synthetic"]
    found = check_distribution(sets, searched, data.labels.names, job.copy_similarity)
    if found["too_few_to_test"]:
        warn(
            "too_few_images",
            f"There are too few images to test for a shift ({format_list(found['too_few_to_test'])}). "
            "Give more of both.",
        )
    protocol = {"dataset": data.name, "labels": data.labels.describe(), **surveyor.features.describe()}
    models = {"extractor": job.extractor, "judge": job.judge}
    weights = {key: model and _describe_weights(model) for key, model in models.items()}
    content = {
        **found,
        "score_names": score_names(protocol["extractor"]["name"]),
        "protocol": {**protocol, "judge": surveyor.judge and surveyor.judge.describe()},
        "provenance": {**run_info.provenance, **environment(), **weights, "synthetic": data.options.synthetic},
        "warnings": [warning.text for warning in run_info.warnings],
        "warning_codes": [warning.code for warning in run_info.warnings],
    }
    folder.bind("distribution", {})
    if run_info.config is not None:
        write_text(folder.config_file, run_info.config)
    return write_distribution(folder.path, content, list(_examples(found, surveyor, items, runtime, job.examples)))
