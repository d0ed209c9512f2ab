"""The tables for a spreadsheet: summary.csv, objects.csv, totals.csv and to_label.csv."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, median

from ...files import write_text
from ...render.table import Cell, Table, to_csv
from ...scores.statistic import ratio
from .estimates import Quantities
from .schema import ImageRecord, PredictResults

Row = dict[tuple[str, str], Cell]
"""Cells by their column, which is a kind and a name: a class may be called `id`, or as a column of metadata is."""


def _write(path: Path, rows: Sequence[Row], first_columns: Sequence[str] = ()) -> None:
    columns = list(dict.fromkeys([*_own(dict.fromkeys(first_columns)), *(column for row in rows for column in row)]))
    own = {name for kind, name in columns if not kind}
    header: list[str] = []
    for kind, name in columns:
        header.append(f"{kind} {name}" if kind and (name in own or name in header) else name)
    write_text(path, to_csv(Table(header, [[row.get(column) for column in columns] for row in rows])))


def _own(cells: Mapping[str, Cell]) -> Row:
    return {("", name): cell for name, cell in cells.items()}


def _of_classes(cells: Mapping[str, Cell], suffix: str = "") -> Row:
    return {("class", name + suffix): cell for name, cell in cells.items()}


def _of_cover(cells: Mapping[str, Cell]) -> Row:
    return _own({f"{kind}_cover": cell for kind, cell in cells.items()})


def _place(record: ImageRecord) -> Row:
    row = _own({"id": record["id"], "file": record["file"]})
    return row | _own({"seconds": round(record["seconds"], 6)} if "seconds" in record else {})


def _sizes(areas: Sequence[float], unit: str) -> Row:
    mean, middle = (fmean(areas), median(areas)) if areas else (None, None)
    return _own({f"mean_area_{unit}": mean, f"median_area_{unit}": middle})


def _summary_row(quantities: Quantities, record: ImageRecord) -> Row:
    counts, amounts = record["counts"], quantities.predicted([record])
    row = _place(record) | {("tag", kind): value for kind, value in record["tags"].items()}
    row |= _own({"height": record["size"][0], "width": record["size"][1], "confidence": counts["confidence"]})
    if objects := counts.get("objects"):
        row |= _own({"count": len(objects["label"])}) | _of_classes(quantities.named(counts["amounts"])[0])
        row |= _sizes(objects["pixels"], "px")
        if "square_metres" in objects:
            row |= _sizes(objects["square_metres"], "m2")
    else:
        shares, cover = quantities.named(ratio(amounts.parts, amounts.wholes)[0].tolist())
        row |= _own({"pixels": sum(counts["amounts"])}) | _of_cover(cover) | _of_classes(shares)
    if "square_metres" in counts:
        row |= _of_classes(dict(zip(quantities.classes, counts["square_metres"], strict=True)), "_m2")
    return row


def _object_rows(classes: Sequence[str], records: Sequence[ImageRecord]) -> Iterable[Row]:
    for record in records:
        objects = record["counts"]["objects"]
        for index, label in enumerate(objects["label"]):
            cells: dict[str, Cell] = {"id": record["id"], "class": classes[label], "score": objects["score"][index]}
            cells |= dict(zip(["x", "y", "width", "height"], objects["box"][index], strict=True))
            cells["area_px"] = objects["pixels"][index]
            if "square_metres" in objects:
                cells["area_m2"] = objects["square_metres"][index]
            yield _own(cells)


def _total_rows(results: PredictResults) -> Iterable[Row]:
    for kind, by_value in results["totals"].items():
        for value, totals in by_value.items():
            row = _own(
                {"by": kind, "value": value, "images": totals["num_samples"], "unreadable": totals["unreadable"]}
            )
            row |= _of_cover(totals["cover"]) | _of_classes(totals["estimates"])
            if results["predict"]["unit"] == "objects":
                row |= _of_classes(totals["totals"], "_total")
            yield row | _of_classes(totals.get("square_metres", {}), "_m2")


def write_csv_files(folder: Path, results: PredictResults, records: Sequence[ImageRecord]) -> None:
    quantities = Quantities.of(results)
    _write(folder / "summary.csv", [_summary_row(quantities, record) for record in records])
    if quantities.counts_objects:
        _write(folder / "objects.csv", list(_object_rows(quantities.classes, records)), ["id", "class", "score"])
    if results["totals"]:
        _write(folder / "totals.csv", list(_total_rows(results)))
    by_id = {record["id"]: record for record in records}
    _write(folder / "to_label.csv", [_place(by_id[name]) for name in results["predict"]["to_label"]], ["id", "file"])
