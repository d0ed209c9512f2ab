"""A benchmark's published scores, shown beside a run on the whole of the same split."""

from collections.abc import Mapping
from typing import Any, TypedDict

from ..data.benchmarks import PUBLISHED
from ..render.table import Score, Table
from ..schema import PublishedScores, info_of


class PublishedRow(TypedDict):
    name: str
    published: bool
    source: str
    metrics: dict[str, float]


def _published_scores(results: Mapping[str, Any]) -> PublishedScores | None:
    protocol = results["protocol"]
    if not protocol.get("benchmark"):
        return None
    if "published" in results:
        return results["published"]
    # Release 0.1 did not store them, nor does a run that only `rescore` brought to a published rule.
    if protocol["dataset"] not in PUBLISHED:
        return None
    paper = PUBLISHED[protocol["dataset"]].papers.get(protocol["split"])
    return None if paper is None else paper.describe()


def published_rows(results: Mapping[str, Any]) -> list[PublishedRow]:
    """Empty unless the run is on a whole benchmark split."""
    published = _published_scores(results)
    if published is None:
        return []
    return [
        {"name": name, "published": True, "source": published["source"], "metrics": metrics}
        for name, metrics in published["rows"].items()
    ]


def published_table(runs: Mapping[str, Mapping[str, Any]]) -> Table | None:
    """Measured and published scores together, or None without published ones. `runs` are results on one split."""
    # Published models were shown neither the ground truth nor corrupted images.
    runs = {name: run for name, run in runs.items() if not {"truth_prompts", "corruption"} & set(run["protocol"])}
    if not runs:
        return None
    first = next(iter(runs.values()))
    published = _published_scores(first)
    if published is None:
        return None
    keys = list(dict.fromkeys(key for metrics in published["rows"].values() for key in metrics))
    models = [(name, "measured", results) for name, results in runs.items()]
    models += [(row["name"], "published", row) for row in published_rows(first)]
    return Table(
        ["model", "origin", *(info_of(first, key).label for key in keys)],
        [(name, origin, *(Score.of(scores, key, digits=2) for key in keys)) for name, origin, scores in models],
        "Beside the published scores",
        f"Published rows are from {published['source']}, and have no interval or test. {published['note']}".strip(),
        left=2,
        bar=2,
    )
