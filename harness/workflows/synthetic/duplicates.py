"""The search for synthetic images that duplicate real ones."""

from collections.abc import Sequence

import numpy as np

from ...scores.similarity import nearest
from .distribution_schema import DuplicatePair, DuplicateSearch, SimilaritySummary
from .survey_record import SurveyRecord


def _summarise(similarities: np.ndarray) -> SimilaritySummary:
    return {"median": float(np.median(similarities)), "highest": float(similarities.max())}


def find_duplicates(
    synthetic: Sequence[SurveyRecord], real: Sequence[SurveyRecord], threshold: float
) -> DuplicateSearch:
    """Search each split separately, so that a duplicate of a training image cannot hide one of a scored image."""
    synthetic_signatures = np.stack([record["signature"] for record in synthetic])
    real_signatures = np.stack([record["signature"] for record in real])
    splits = np.array([record["split"] for record in real])
    searched = {}
    pairs: list[DuplicatePair] = []
    highest = np.zeros(len(synthetic))
    for split in dict.fromkeys(splits.tolist()):
        members = [record for record in real if record["split"] == split]
        searched[split] = len(members)
        index_of_file = {record["file"]: index for index, record in enumerate(members)}
        matches, similarities = nearest(synthetic_signatures, real_signatures[splits == split])
        for row, record in enumerate(synthetic):
            if record["file"] in index_of_file:
                matches[row] = index_of_file[record["file"]]
                similarities[row] = 1
            if similarities[row] >= threshold:
                original = members[matches[row]]["id"]
                pairs.append({"id": record["id"], "split": split, "of": original, "similarity": similarities[row]})
        highest = np.maximum(highest, similarities)
    _, among_real = nearest(real_signatures, real_signatures)
    return {
        "threshold": threshold,
        "searched": searched,
        "nearest": {"synthetic": _summarise(highest), "real": _summarise(among_real)},
        # Duplicates of scored images do the most harm, so they come first.
        "pairs": sorted(pairs, key=lambda pair: (pair["split"] == "train", -pair["similarity"])),
    }
