"""The distribution check: one pass over the synthetic and the real images, then the comparison."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from ...data.base import SegmentationData
from ...data.loading import evaluation_loader
from ...data.pairing import check_trainable
from ...data.sample import Item, Sample, Split
from ...data.splits import split_name
from ...data.synthetic import ID_PREFIX, domains_of, synthetic_items
from ...engine.callbacks import ImageProgress, progress_bar
from ...engine.evaluate import RunInfo
from ...engine.leakage import history_of
from ...engine.loop import predict_all, predict_one
from ...engine.module import SampleReader
from ...engine.plan import scoring_batch_size
from ...engine.provenance import versions_and_time
from ...engine.runtime import Runtime
from ...errors import UserError, format_list, require_between, require_whole
from ...files import to_json_types, write_text
from ...inference.bands import check_bands
from ...inference.model import LoadedModel
from ...inference.protocol import InferenceSettings
from ...log import warn
from ...render.formatting import image_name
from ...results.distribution_file import FORMAT_VERSION
from ...results.examples import thumbnail
from ...results.folder import RunFolder
from ...scores.image_sets import score_names
from ...tasks.image_sets.task import feature_predictor
from ...tasks.task import task_of
from .distribution_findings import check_distribution
from .distribution_report import Example, write_distribution
from .distribution_schema import DistributionAnalysis, DistributionResults
from .shifts import SurveyedSets
from .survey import SurveyCollector, Surveyor
from .survey_record import SurveyRecord


@dataclass(frozen=True)
class DistributionCheck:
    data: SegmentationData
    extractor: LoadedModel
    judge: LoadedModel | None = None
    """A segmentation model trained on real data."""
    inference: InferenceSettings = field(default_factory=InferenceSettings)
    copy_splits: Sequence[str] | None = None
    copy_similarity: float = 0.8
    feature_cache: bool = True
    batch_size: int | str = "auto"
    num_workers: int | str = "auto"
    examples: int = 6


def list_survey_items(data: SegmentationData, copy_splits: Sequence[str] | None) -> list[Item]:
    """Every image to measure, once, tagged with its `split` and its `role`.

    An image with an empty role is only searched for duplicates.
    """
    if not data.has_class_masks:
        raise UserError(
            f"The distribution check compares class masks, and {data.name} has none. For FID and KID alone, use "
            "segharness evaluate dataset=image_sets."
        )
    real = data.fitting_split("train")
    check_trainable(data, real)
    synthetic = synthetic_items(data, real)
    if not synthetic:
        raise UserError("Give the synthetic pairs to check: dataset.synthetic.root=DIR or .name=HUB_ID.")
    real_domains = set(domains_of(real.items))
    foreign = sorted(set(domains_of(synthetic)) - real_domains)
    if real_domains and foreign:
        warn(
            "synthetic_domain",
            f"No real training image is of the domain {format_list(foreign)}, so those pairs count only in the "
            "overall comparison.",
        )
    splits_and_roles = [(Split("synthetic", synthetic, len(synthetic)), "synthetic"), (real, "real")]
    splits_and_roles += _further_splits(data, copy_splits)
    listed: dict[tuple[str, str], Item] = {}
    for split, role in splits_and_roles:
        for item in split.items:
            if item.image is not None:
                listed.setdefault((split.name, item.id), _with_role(item, split.name, role))
    return list(listed.values())


def _further_splits(data: SegmentationData, copy_splits: Sequence[str] | None) -> list[tuple[Split, str]]:
    """The held-out split and the splits to search for duplicates, each with its role."""
    if copy_splits is not None and not isinstance(copy_splits, list | tuple):
        raise UserError("copies.splits is a list, as in copies.splits=[test].")
    requested = [split_name(name, "copies.splits") for name in copy_splits or ()]
    names = ["train", "val", *requested]
    if not requested and data.default_split in data.own_splits:
        names.append(data.default_split)
    splits_and_roles = []
    for name in dict.fromkeys(names):
        try:
            if name == "val":
                splits_and_roles.append((data.fitting_split(name), "held_out"))
            splits_and_roles.append((data.split(name), ""))
        except UserError as error:
            if name in requested:
                raise
            warn("split_not_searched", f"The {name} split was not searched for duplicates. {error}")
    return splits_and_roles


def _with_role(item: Item, split: str, role: str) -> Item:
    """Tag an item. One without labels gets no role, and the labels of one without a role are not read."""
    if item.truth is None:
        role = ""
    return replace(item, truth=item.truth if role else None, tags={**item.tags, "split": split, "role": role})


def _build_surveyor(job: DistributionCheck, runtime: Runtime) -> Surveyor:
    judge = None
    if job.judge is not None:
        if not job.judge.is_live or job.judge.untrained:
            raise UserError(
                "The judge must be a trained model. Give judge.weights=FILE, a checkpoint of segharness train."
            )
        if any(split.get("synthetic") for split in history_of(job.judge)["seen"]):
            warn(
                "judge_saw_synthetic",
                "The judge was trained on synthetic pairs, so its agreement with them says little.",
            )
        judge = task_of(job.data, {}).predictor(job.judge, job.inference, frozenset())
        check_bands(job.judge, job.data, job.data.fitting_split("train"))
    surveyor = Surveyor(job.data, feature_predictor(job.extractor, job.data, job.feature_cache), judge)
    surveyor.batch_size = scoring_batch_size(job.batch_size, runtime)
    return surveyor


def _survey(job: DistributionCheck, surveyor: Surveyor, items: Sequence[Item], runtime: Runtime) -> list[SurveyRecord]:
    """Rank 0 gets every record, in the order of the items."""
    load, workers = SampleReader(job.data), runtime.workers(job.num_workers)
    loader = evaluation_loader(items, load, surveyor.batch_size, workers, runtime.rank, runtime.world_size)
    collector = SurveyCollector()
    with progress_bar(len(items), 0, "Looking", "image", runtime.is_rank_zero) as bar:
        predict_all(surveyor, loader, [collector, ImageProgress(bar)], runtime, shrink=job.batch_size == "auto")
    by_rank = runtime.gather(collector.records)
    if not by_rank:
        return []
    # The ranks took the items in turn.
    return [by_rank[index % len(by_rank)][index // len(by_rank)] for index in range(len(items))]


def _photo(sample: Sample) -> Image.Image:
    assert sample.image is not None
    return thumbnail(sample.picture().permute(1, 2, 0).numpy())


def _examples(
    analysis: DistributionAnalysis, surveyor: Surveyor, items: Sequence[Item], runtime: Runtime, limit: int
) -> Iterator[Example]:
    """Pictures of the duplicates, and of the pairs with which the judge agrees least."""
    by_id = {(item.tags["split"], item.id.removeprefix(ID_PREFIX)): item for item in items}
    colours = np.array([*surveyor.data.scored_labels.colours, (0, 0, 0)], np.uint8)

    for pair in analysis["copies"]["pairs"][:limit]:
        for split, sample_id in [("synthetic", pair["id"]), (pair["split"], pair["of"])]:
            sample = surveyor.data.load(by_id[split, sample_id])
            yield Example("copies", f"{split} {image_name(sample_id)}", _photo(sample), is_photo=True)
    agreement = analysis["all"]["agreement"]
    if surveyor.judge is None or agreement is None:
        return
    for worst in agreement["worst"][:limit]:
        sample = surveyor.data.load(by_id["synthetic", worst["id"]])
        predicted = predict_one(surveyor.judge, sample, runtime).prediction.labels
        yield Example("agreement", image_name(worst["id"]), _photo(sample), is_photo=True)
        masks = {"its mask": sample.truth, f"judge, {100 * worst['pixel_accuracy']:.0f}% agree": predicted}
        for caption, mask in masks.items():
            small_mask = np.asarray(thumbnail(mask.cpu().numpy()))
            yield Example("agreement", caption, thumbnail(colours[small_mask]), is_photo=False)


def _describe_weights(model: LoadedModel | None) -> dict[str, str | None] | None:
    if model is None:
        return None
    fingerprint = model.fingerprint()
    return {"weights": model.weights, "hash": fingerprint.weights, "fingerprint": fingerprint.digest}


def _analyse(job: DistributionCheck, records: Sequence[SurveyRecord]) -> DistributionAnalysis:
    def with_role(role: str) -> list[SurveyRecord]:
        return [record for record in records if record["role"] == role]

    sets = SurveyedSets(with_role("synthetic"), with_role("real"), with_role("held_out"))
    searched = [record for record in records if record["role"] != "synthetic"]
    return check_distribution(sets, searched, job.data.scored_labels, job.copy_similarity)


def _assemble_results(
    job: DistributionCheck, surveyor: Surveyor, analysis: DistributionAnalysis, run_info: RunInfo
) -> DistributionResults:
    """Add the protocol, the provenance and the warnings, and convert all to what JSON holds."""
    protocol: dict[str, Any] = {
        "dataset": job.data.name,
        "labels": job.data.scored_labels.describe(),
        **surveyor.features.describe(),
        "judge": None if surveyor.judge is None else surveyor.judge.describe(),
    }
    provenance = {
        **run_info.provenance,
        **versions_and_time(),
        "extractor": _describe_weights(job.extractor),
        "judge": _describe_weights(job.judge),
        "synthetic": job.data.options.synthetic,
    }
    results: DistributionResults = {
        "format_version": FORMAT_VERSION,
        **analysis,
        "score_names": score_names(protocol["extractor"]["name"]),
        "protocol": protocol,
        "provenance": provenance,
        "warnings": [warning.text for warning in run_info.warnings],
        "warning_codes": [warning.code for warning in run_info.warnings],
    }
    return to_json_types(results)


def run_check(
    job: DistributionCheck, folder: RunFolder, runtime: Runtime, run_info: RunInfo
) -> DistributionResults | None:
    """Every rank calls this, with the folder claimed. Rank 0 gets the content of distribution.json."""
    data = job.data
    require_between("copies.similarity", job.copy_similarity, 0.01, 1)
    require_whole("examples", job.examples, least=0)
    items = list_survey_items(data, job.copy_splits)
    surveyor = _build_surveyor(job, runtime)
    train = data.fitting_split("train")
    if data.generated:
        data.warn_of_departures(train)
    if train.partial:
        warn("partial", f"This is a partial check: dataset.limit keeps {len(train.items):,} real images of each split.")
    records = _survey(job, surveyor, items, runtime)
    if not runtime.is_rank_zero:
        return None
    analysis = _analyse(job, records)
    if analysis["too_few_to_test"]:
        domains = format_list(analysis["too_few_to_test"])
        warn("too_few_images", f"There are too few images to test for a shift ({domains}). Give more of both.")
    results = _assemble_results(job, surveyor, analysis, run_info)
    folder.bind("distribution", {})
    if run_info.config is not None:
        write_text(folder.config_file, run_info.config)
    write_distribution(folder.path, results, list(_examples(analysis, surveyor, items, runtime, job.examples)))
    return results
