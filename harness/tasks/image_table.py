"""The report's table of a run's images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..errors import UserError
from ..garbage_collection import collector_paused
from ..render.image_table import ImageTable, NumberColumn, TextColumn
from ..render.page import Section
from ..results.folder import RunFolder
from ..schema import Record, Results, info_of
from ..scores.conditions import thirds_of
from ..scores.slices import tag_values
from .tables import score_heading


def headline_table(results: Results, records: Sequence[Record], image_scores: Sequence[float]) -> ImageTable:
    """Each image's id and its own headline score, to which a task adds columns."""
    headline = str(results["headline"])
    score = NumberColumn(score_heading(results, headline), np.asarray(image_scores, float), info_of(results, headline))
    return ImageTable([record["id"] for record in records], score)


def _slice_columns(results: Results, records: Sequence[Record]) -> Iterator[TextColumn]:
    for kind, values in tag_values(records).items():
        yield TextColumn(kind, values.tolist())
    for thirds in thirds_of(records, results["protocol"]):
        if members := thirds.members:
            yield TextColumn(thirds.kind, np.select(list(members.values()), list(members), "").tolist())


@collector_paused()
def image_sections(
    results: Results, folder: RunFolder, build: Callable[[Sequence[Record]], ImageTable | None]
) -> list[Section]:
    """`build` makes the task's own columns. A folder that was copied without its records still gets a report."""
    try:
        records = folder.records()
    except UserError:
        return [Section("Images", ["There is no table of the images, as records.jsonl is missing or damaged."])]
    if table := build(records):
        return [Section("Images", [replace(table, texts=[*table.texts, *_slice_columns(results, records)])])]
    return []
