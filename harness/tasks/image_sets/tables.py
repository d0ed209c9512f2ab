"""The tables of a run on two sets of images."""

from collections.abc import Iterator, Sequence

from ...errors import format_list
from ...render.table import Cell, Score, Table
from ...render.terminal import Results

NO_PREDICTOR = "Neither distance predicts how well a model trained on the images will segment."


def _sets(results: Results) -> Table:
    sources = results["protocol"].get("sets", {})
    rows = [
        (side, sources.get(side, ""), format_list(own["formats"]), format_list(own["sizes"], 2), own["images"])
        for side, own in results["sets"].items()
    ]
    extractor = results["protocol"]["extractor"]
    note = f"{extractor['name']} features" + (f"; resized to {extractor['resize']}." if "resize" in extractor else ".")
    return Table(["set", "source", "formats", "sizes", "images"], rows, note=note, left=4)


def _distances(results: Results) -> Table:
    names, sets, kid = results["score_names"], results["sets"], results["kid"]
    sizes = f"{sets['generated']['images']:,} and {sets['real']['images']:,}"
    rows: list[Sequence[Cell]] = [("generated to real", sizes, *(Score.of(results, key) for key in names))]
    notes = [f"{names['kid']} is the mean over {kid['subsets']:,} subsets of {kid['subset_size']:,} images."]
    if yardstick := results["yardstick"]:
        sizes = "{0:,} and {0:,}".format(yardstick["images"])
        for side, title in [("generated", "generated to real"), ("real", "real to real (yardstick)")]:
            rows.append((title, sizes, *(Score(yardstick[side][key], key=key) for key in names)))
        notes.append("The last two rows have sets of one size, so they compare.")
    if names["fid"] != "FID":
        notes.append("These are not Inception's FID and KID, and do not compare with them.")
    return Table(["distance", "images", *names.values()], rows, note="\n".join([*notes, NO_PREDICTOR]), left=2)


def sections(results: Results) -> Iterator[Table]:
    yield _sets(results)
    names = results["score_names"]
    for kind, values in results["slices"].items():
        rows = [(name, own["num_samples"], *(Score.of(own, key) for key in names)) for name, own in values.items()]
        yield Table([kind, "images", *names.values()], rows)
    yield _distances(results)
