"""A run's summary for a notebook. It reads the results alone, so a run of any task shows itself."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from ..errors import count, plural
from ..render.formatting import inference_phrase, slice_name
from ..render.table import Cell, Score, Table
from ..schema import CLASS, MetricInfo, Results, info_of

_RELEASED_CLASS_SCORES = ("iou", "f1", "ap")
"""The primary class scores of release 0.1, which stored no `metric_info`."""


def score_info(results: Results, key: str) -> MetricInfo:
    """Release 0.1 stored no `metric_info`. Its scores that are not percentages are those in `score_names`."""
    info = info_of(results, key)
    if "metric_info" not in results and key in cast(Mapping[str, Any], results).get("score_names", ()):
        return replace(info, unit="")
    return info


def summary_blocks(results: Results) -> Iterator[Table | str]:
    yield _protocol_sentence(results)
    headline = results["headline"]
    if headline is None:
        yield "There are no scores, as the split has no labels."
        return
    yield _score_table(results, headline)
    if class_table := _class_table(results):
        yield class_table
    info = score_info(results, headline)
    for kind, slices in results["slices"].items():
        rows: list[list[Cell]] = [
            [slice_name(value, scores), scores["num_samples"], Score.of(scores, headline, info=info)]
            for value, scores in slices.items()
        ]
        yield Table([kind, "images", _heading(info)], rows)
    interval = results["intervals"].get(headline)
    if interval and interval["low"] is None:
        yield f"No interval is given. {interval['reason']}"
    elif interval:
        yield "Brackets are 95% confidence intervals."


def _protocol_sentence(results: Results) -> str:
    protocol, size = results["protocol"], count(results["num_samples"], "image")
    if results["partial"]:
        size = f"the first {size} only"
    sentence = f"{protocol['dataset']}, {protocol['split']} split, {size}"
    if "inference" in protocol:
        sentence += f"; {inference_phrase(protocol['inference'])}"
    return f"{sentence}."


def _heading(info: MetricInfo) -> str:
    return f"{info.label}, {info.unit}" if info.unit else info.label


def _score_table(results: Results, headline: str) -> Table:
    columns = {"over images": "intervals"}
    if "groups" in results:
        columns[f"over {plural(results['groups']['kind'])}"] = "group_intervals"
    rows: list[list[Cell]] = []
    for key in dict.fromkeys([headline, *results.get("metric_info", results["metrics"])]):
        info = score_info(results, key)
        if key == headline or (key in results["metrics"] and info.is_at_least("standard")):
            rows.append([_heading(info), *(Score.of(results, key, over=over, info=info) for over in columns.values())])
    return Table(["score", *columns], rows)


def _class_table(results: Results) -> Table | None:
    per_class = results["per_class"]
    infos = {}
    for key in next(iter(per_class.values()), {}):
        info = info_of(results, CLASS + key)
        if info.prominence == "primary" or ("metric_info" not in results and key in _RELEASED_CLASS_SCORES):
            infos[key] = info
    if not infos:
        return None
    rows: list[list[Cell]] = []
    for name, scores in per_class.items():
        marked_name = f"{name} †" if scores.get("few_images") else name
        rows.append([marked_name, *(Score.of(scores, key, info=info) for key, info in infos.items())])
    has_mark = any(scores.get("few_images") for scores in per_class.values())
    note = "† Labelled in too few images for a reliable score or interval." if has_mark else ""
    return Table(["class", *map(_heading, infos.values())], rows, note=note)
