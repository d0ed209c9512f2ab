"""The tables of a run on two sets of images."""

from collections.abc import Iterator, Sequence
from typing import Any, TypedDict, cast

from ...errors import format_list
from ...render.table import Cell, Score, Table
from ...schema import Results, info_of
from ...scores.image_sets import ImageSetsProtocol

DISTANCE_CAVEAT = "Neither distance predicts how well a model trained on the images will segment."


class SetDescription(TypedDict):
    images: int
    formats: dict[str, int]
    sizes: dict[str, int]


class KidSubsets(TypedDict):
    subsets: int
    subset_size: int
    subset_std: float


class ImageSetsResults(Results):
    score_names: dict[str, str]
    sets: dict[str, SetDescription]
    kid: KidSubsets
    yardstick: dict[str, Any] | None
    """The distances between sets of one size: `generated` to real, and `real` to real."""


def set_table(results: ImageSetsResults) -> Table:
    protocol = cast(ImageSetsProtocol, results["protocol"])
    sources = protocol.get("sets", {})
    rows = [
        (
            side,
            sources.get(side, ""),
            format_list(image_set["formats"]),
            format_list(image_set["sizes"], 2),
            image_set["images"],
        )
        for side, image_set in results["sets"].items()
    ]
    extractor = protocol["extractor"]
    resizing = f"; resized to {extractor['resize']}" if "resize" in extractor else ""
    note = f"{extractor['name']} features{resizing}."
    return Table(["set", "source", "formats", "sizes", "images"], rows, note=note, left=4)


def slice_tables(results: ImageSetsResults) -> Iterator[Table]:
    names = results["score_names"]
    for kind, slices in results["slices"].items():
        rows: list[tuple[Cell, ...]] = [
            (value, scores["num_samples"], *(Score.of(scores, key, info=info_of(results, key)) for key in names))
            for value, scores in slices.items()
        ]
        yield Table([kind, "images", *names.values()], rows)


def distance_table(results: ImageSetsResults) -> Table:
    names, sets, kid = results["score_names"], results["sets"], results["kid"]
    sizes = f"{sets['generated']['images']:,} and {sets['real']['images']:,}"
    rows: list[Sequence[Cell]] = [("generated to real", sizes, *(Score.of(results, key) for key in names))]
    notes = [f"{names['kid']} is the mean over {kid['subsets']:,} subsets of {kid['subset_size']:,} images."]
    if yardstick := results["yardstick"]:
        sizes = f"{yardstick['images']:,} and {yardstick['images']:,}"
        for side, title in [("generated", "generated to real"), ("real", "real to real (baseline)")]:
            rows.append((title, sizes, *(Score(yardstick[side][key], info=info_of(results, key)) for key in names)))
        notes.append("The last two rows use sets of equal size, so they are comparable.")
    if names["fid"] != "FID":
        notes.append("These are not Inception's FID and KID, and are not comparable with them.")
    return Table(["distance", "images", *names.values()], rows, note="\n".join([*notes, DISTANCE_CAVEAT]), left=2)
