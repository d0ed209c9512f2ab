"""A finished semantic run under another class map: what becomes of its protocol, records and pictures."""

import io
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from PIL import Image

from ...class_maps import ClassMapping, benchmark_keys, rule_digest
from ...errors import UserError
from ...labels import LabelSpace
from ...results.examples import Example
from ...schema import Record, RunProtocol, metric_part, with_metric_part
from ...scores import conditions


def labels_of(protocol: RunProtocol) -> LabelSpace:
    return LabelSpace.from_description(protocol["labels"])


def mapping_between(before: RunProtocol, after: RunProtocol) -> ClassMapping:
    return ClassMapping.between(labels_of(before), labels_of(after))


def _published_rules(protocol: RunProtocol) -> list[str]:
    """The rules under which these records are the benchmark. Those of corrupted images never are."""
    if "corruption" in protocol:
        return []
    return protocol.get("published_rules", [rule_digest(labels_of(protocol))] if protocol["benchmark"] else [])


def mapped_protocol(protocol: RunProtocol, changes: Mapping[str, Any]) -> RunProtocol:
    """`changes` may hold a `class_map`, which starts from the classes that the run scored, and `exclude_from_mean`."""
    before = labels_of(protocol)
    if before.class_map and "class_map" in changes and changes["class_map"] is None:
        raise UserError(
            "The run stored only the classes after its dataset.class_map, so rescore cannot undo that map. Evaluate "
            "again."
        )
    excluded = (changes["exclude_from_mean"] or []) if "exclude_from_mean" in changes else None
    mapping = ClassMapping.of(before, changes.get("class_map"), excluded)
    if mapping.labels == before:
        return protocol
    mapped: RunProtocol = {**protocol, "labels": mapping.labels.describe()}
    if rules := _published_rules(protocol):
        mapped.pop("published_rules", None)
        mapped = cast(RunProtocol, mapped | benchmark_keys(mapping.labels, rules))
    if "outputs" in protocol:
        new_names = [*mapping.labels.names, None]
        new_name = {old: new_names[index] for old, index in zip([*before.names, None], mapping.table, strict=True)}
        mapped["outputs"] = [new_name[name] for name in protocol["outputs"]]
    if (pixels := protocol.get("train_pixels")) and len(pixels) == len(before):
        mapped["train_pixels"] = cast(list[int], mapping.add_up(pixels))
    if mapping.moves_pixels:
        # Only the confusion matrix can be added up by class. Boundaries and confidences need the pixels.
        mapped["metrics"] = conditions.settings_in(protocol)
        mapped.pop("ratios", None)
    return mapped


def mapped_record(record: Record, mapping: ClassMapping, with_conditions: bool = False) -> Record:
    if not mapping.moves_pixels:
        return record
    cells: Counter[tuple[int, int]] = Counter()
    for truth, predicted, pixels in metric_part(record, "confusion"):
        cells[mapping.table[truth], mapping.table[predicted]] += pixels
    bare: Record = {"id": record["id"], "tags": record["tags"], "digests": record["digests"]}
    if with_conditions:
        bare = with_metric_part(bare, conditions.PART, metric_part(record, conditions.PART))
    return with_metric_part(bare, "confusion", [[*cell, pixels] for cell, pixels in sorted(cells.items())])


def mapped_picture(content: bytes, mapping: ClassMapping) -> bytes:
    """A PNG of class indices, in the new ones."""
    indices = mapping.apply(np.asarray(Image.open(io.BytesIO(content))))
    file = io.BytesIO()
    Image.fromarray(indices if indices.dtype == np.uint8 else indices.astype(np.uint16)).save(file, "PNG")
    return file.getvalue()


def examples_with_scores(examples: Sequence[Example], scores: Mapping[str, float]) -> list[Example]:
    """An image of which nothing is scored any longer is left out."""
    return [
        {**example, "score": scores[example["id"]]} for example in examples if not math.isnan(scores[example["id"]])
    ]
