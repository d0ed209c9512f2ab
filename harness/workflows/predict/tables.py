"""A prediction's tables and sentences, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping

from ...errors import count
from ...render.formatting import inference_phrase
from ...render.table import Cell, Score, Table
from ...schema import MetricInfo
from ...scores.prediction_powered import FEW_IMAGES
from .schema import Estimate, PredictResults

_MOST_COLUMNS = 6
_FLAG = "†"


def info_of_unit(results: PredictResults) -> MetricInfo:
    return MetricInfo(unit="") if results["predict"]["unit"] == "objects" else MetricInfo()


def is_corrected(results: PredictResults) -> bool:
    return any(estimate["labels_alone"] for estimate in results["estimates"].values())


def largest_first(estimates: Mapping[str, Estimate]) -> list[str]:
    """The classes that the model or the labels have found."""
    sizes = {name: max(entry["model"] or 0, entry["corrected"] or 0) for name, entry in estimates.items()}
    return sorted((name for name in sizes if sizes[name]), key=lambda name: -sizes[name])


def best_score(results: PredictResults, estimate: Estimate) -> Score:
    """The corrected figure, or else the model's own, which has no interval."""
    if not is_corrected(results):
        return Score(estimate["model"], info=info_of_unit(results))
    return Score(estimate["corrected"], estimate["low"], estimate["high"], info_of_unit(results))


def protocol_sentence(results: PredictResults) -> str:
    prediction, protocol = results["predict"], results["protocol"]
    size = count(results["num_samples"], "window" if protocol["reading"].get("window") else "image")
    phrases = [f"{prediction['input']}, {'the first ' if results['partial'] else ''}{size}"]
    if prediction["unreadable"]:
        phrases[0] += f", without {count(len(prediction['unreadable']), 'unreadable input')}"
    if (every := prediction["settings"].get("every", 1)) > 1:
        phrases.append(f"one frame in {every}")
    phrases.append(inference_phrase(protocol["inference"]))
    if (threshold := prediction["settings"].get("score_threshold")) is not None:
        phrases.append(f"objects with a score of {threshold:g} or more")
    return "; ".join(phrases) + "."


def trust_sentence(results: PredictResults) -> str:
    prediction = results["predict"]
    labelled = prediction["labelled"]
    if labelled is None or not is_corrected(results):
        return (
            "These figures are uncorrected model predictions. They have no confidence interval, since the model's "
            "bias is unknown and more images do not remove it. To correct it, label the random subset in "
            "to_label.csv, and run again with labels=DIR resume=true."
        )
    images, population = len(labelled["amounts"]), labelled["population"]
    if images == population:
        return "Every image has labels, so the corrected figures are those of the labels, and are exact."
    drawn = "These are the ones that were drawn" if labelled["as_listed"] else "These are not the ones that were drawn"
    return (
        f"The corrected figures use labels for {images:,} of the {population:,} images. Their 95% confidence "
        "intervals are for the value that labelling every image would give, and hold only if the labelled images are "
        f"a random subset. {drawn} for to_label.csv."
    )


def _estimate_table(results: PredictResults, estimates: Mapping[str, Estimate], names: list[str], title: str) -> Table:
    info, corrected = info_of_unit(results), is_corrected(results)
    has_areas = any("square_metres" in entry for entry in estimates.values())
    header = [title, "uncorrected", *(["corrected", "labels alone"] if corrected else [])]
    header += ["model's count"] * (not info.is_percent) + ["model's area, m²"] * has_areas
    rows = []
    for name in names:
        entry = estimates[name]
        row: list[Cell] = [f"{name} {_FLAG}" if entry["few_images"] else name, Score(entry["model"], info=info)]
        if alone := entry["labels_alone"]:
            row += [best_score(results, entry), Score(alone["value"], alone["low"], alone["high"], info)]
        if not info.is_percent:
            row.append(entry["total"])
        if has_areas:
            row.append(_area(entry["square_metres"]))
        rows.append(row)
    note = ""
    if any(estimates[name]["few_images"] for name in names):
        note = (
            f"{_FLAG} rests on few labelled images (under {FEW_IMAGES}, as an effective sample size), so its "
            "intervals may be too narrow. Label more images: a larger subset=N lists them in to_label.csv."
        )
    return Table(header, rows, note=note, bar=(2 if corrected else 1) if info.is_percent else None)


def _area(square_metres: float) -> Cell:
    return round(square_metres) if square_metres >= 1000 else float(square_metres)


def cover_table(results: PredictResults) -> Table:
    return _estimate_table(results, results["cover"], list(results["cover"]), "coral cover, % of the benthic pixels")


def class_table(results: PredictResults, names: list[str]) -> Table:
    unit = "objects per image" if results["predict"]["unit"] == "objects" else "% of the pixels"
    return _estimate_table(results, results["estimates"], names, f"class, {unit}")


def totals_tables(results: PredictResults, most_rows: int | None = None) -> Iterator[Table]:
    """One for each kind of tag that tells images apart, unless it has more than `most_rows` values."""
    info, kinds = info_of_unit(results), list(results.get("cover", ()))
    names = largest_first(results["estimates"])[: _MOST_COLUMNS - len(kinds)]
    for kind, by_value in results["totals"].items():
        if not 1 < len(by_value) <= (most_rows or len(by_value)):
            continue
        lacks = any(totals["unreadable"] for totals in by_value.values())
        rows: list[list[Cell]] = [
            [
                value,
                totals["num_samples"],
                *([totals["unreadable"]] if lacks else []),
                *(Score(totals["cover"][name]) for name in kinds),
                *(Score(totals["estimates"][name], info=info) for name in names),
            ]
            for value, totals in by_value.items()
        ]
        header = [kind, "images", *(["unreadable"] if lacks else []), *(f"{name} cover" for name in kinds), *names]
        yield Table(header, rows, note="Uncorrected model predictions. totals.csv has every class.")
