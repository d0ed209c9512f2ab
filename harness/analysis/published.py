"""A benchmark's published scores, shown beside a run on the whole of the same split."""

from collections.abc import Mapping
from typing import Any

from ..data.benchmarks import PUBLISHED
from ..render.table import Score, Table
from ..schema import PublishedScores, info_of


def _published_scores(results: Mapping[str, Any]) -> PublishedScores | None:
    protocol = results["protocol"]
    if not protocol.get("benchmark"):
        return None
    # Release 0.1 did not store them.
    if "published" in results or protocol["dataset"] not in PUBLISHED:
        return results.get("published")
    paper = PUBLISHED[protocol["dataset"]].papers.get(protocol["split"])
    return None if paper is None else paper.describe()


def published_rows(results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Empty unless the run is on a whole benchmark split."""
    if (published := _published_scores(results)) is None:
        return []
    return [
        {"name": name, "published": True, "source": published["source"], "metrics": metrics}
        for name, metrics in published["rows"].items()
    ]


def published_table(runs: Mapping[str, Mapping[str, Any]]) -> Table | None:
    """`runs` are results on one split, by name."""
    first = next(iter(runs.values()))
    if (published := _published_scores(first)) is None:
        return None
    keys = list(dict.fromkeys(key for metrics in published["rows"].values() for key in metrics))
    entries = [(name, "measured", results) for name, results in runs.items()]
    entries += [(row["name"], "published", row) for row in published_rows(first)]
    return Table(
        ["model", "origin", *(info_of(first, key).label for key in keys)],
        [(name, origin, *(Score.of(entry, key, 2) for key in keys)) for name, origin, entry in entries],
        "Beside the published scores",
        f"Published rows are from {published['source']}, and have no interval or test. {published['note']}".strip(),
        left=2,
        bar=2,
    )
