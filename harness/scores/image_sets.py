"""FID and KID, read from feature records."""

import base64
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from statistics import NormalDist
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from ..errors import format_list
from ..schema import MetricInfo, Record, RunProtocol, RunWarning, metric_part
from .distances import fid, kid_standard_error, kid_subsets, yardstick
from .jackknife import LEVEL
from .slices import slice_members
from .statistic import Scoring

ENOUGH_FOR_FID = 10_000


class ImageSetsProtocol(RunProtocol):
    extractor: dict[str, Any]
    sets: NotRequired[dict[str, str]]
    """Where the real and the generated images came from."""


class SetDescription(TypedDict):
    """The real or the generated set: its number of images, in all and by file format and size."""

    images: int
    formats: dict[str, int]
    sizes: dict[str, int]


def extractor_name(protocol: RunProtocol) -> str:
    return cast(ImageSetsProtocol, protocol)["extractor"]["name"]


def pack_vector(vector: np.ndarray) -> str:
    """The float32 values in base64, which is exact, and a quarter of the size of the numbers as text."""
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def unpack_vectors(packed: Sequence[str]) -> np.ndarray:
    return np.array([np.frombuffer(base64.b64decode(text), "<f4") for text in packed], np.float64)


def score_names(extractor: str) -> dict[str, str]:
    """Only Inception's distances are the FID and KID of papers."""
    if extractor == "Inception":
        return {"fid": "FID", "kid": "KID"}
    return {"fid": f"FD-{extractor}", "kid": f"KD-{extractor}"}


def metric_info(extractor: str) -> dict[str, MetricInfo]:
    names = score_names(extractor)
    return {
        "fid": MetricInfo(names["fid"], unit="", direction="lower", prominence="primary"),
        "kid": MetricInfo(names["kid"], unit="", direction="lower", prominence="primary", digits=4),
    }


def kid_interval(generated: np.ndarray, real: np.ndarray, by_subset: np.ndarray) -> dict[str, Any]:
    kid = float(by_subset.mean())
    error = kid_standard_error(generated, real, by_subset)
    margin = NormalDist().inv_cdf((1 + LEVEL) / 2) * error
    return {"low": kid - margin, "high": kid + margin, "standard_error": error, "method": "jackknife over both sets"}


def _records_of(records: Sequence[Record], set_name: str) -> list[Record]:
    """The records of the `real` or the `generated` set."""
    return [record for record in records if record["id"].startswith(f"{set_name}/")]


def _features(records: Sequence[Record], set_name: str) -> np.ndarray:
    """One set's (images, dimensions) features, by file name: the order in which torch-fidelity draws subsets."""
    ordered = sorted(_records_of(records, set_name), key=lambda record: record["id"])
    return unpack_vectors([metric_part(record, "features")["vector"] for record in ordered])


def distances(generated: np.ndarray, real: np.ndarray, settings: Mapping[str, int]) -> dict[str, Any]:
    """FID, and KID with its interval, under their keys of results.json."""
    smaller_set = min(len(generated), len(real))
    if smaller_set < 2:
        return {"metrics": {"fid": None, "kid": None}, "intervals": {}}
    size = min(settings["kid_subset_size"], smaller_set)
    by_subset = kid_subsets(generated, real, settings["kid_subsets"], size, settings["kid_seed"])
    interval = kid_interval(generated, real, by_subset)
    return {
        "metrics": {"fid": fid(generated, real), "kid": float(by_subset.mean())},
        "intervals": {"kid": interval} if np.isfinite(interval["low"]) else {},
        "kid": {"subsets": len(by_subset), "subset_size": size, "subset_std": float(by_subset.std())},
    }


def _describe_set(records: Sequence[Record], set_name: str) -> SetDescription:
    images = [metric_part(record, "features") for record in _records_of(records, set_name)]
    return {
        "images": len(images),
        "formats": dict(Counter(image["format"] for image in images).most_common()),
        "sizes": dict(Counter("{} x {}".format(*image["size"]) for image in images).most_common()),
    }


def file_digests(records: Sequence[Record], set_name: str) -> set[str]:
    return {record["digests"]["image"] for record in _records_of(records, set_name)}


def _warnings(
    records: Sequence[Record], sets: Mapping[str, SetDescription], names: Mapping[str, str]
) -> Iterator[RunWarning]:
    real, generated = sets["real"], sets["generated"]
    if min(real["images"], generated["images"]) < ENOUGH_FOR_FID:
        yield RunWarning(
            "small_sets",
            f"{names['fid']} is biased upwards in small samples, and these have {real['images']:,} real and "
            f"{generated['images']:,} generated images. Compare it only between sets of equal sizes, "
            f"or read {names['kid']}.",
        )
    if ("JPEG" in real["formats"]) != ("JPEG" in generated["formats"]):
        yield RunWarning(
            "mixed_formats",
            f"The real images are {format_list(real['formats'])} and the generated ones "
            f"{format_list(generated['formats'])}. JPEG compression alone moves both scores: save both sets in the "
            "same format.",
        )
    if real["sizes"].keys().isdisjoint(generated["sizes"]):
        yield RunWarning(
            "mixed_sizes",
            f"The real images are {format_list(real['sizes'], 2)} and the generated ones "
            f"{format_list(generated['sizes'], 2)}. Resizing from different sizes alone moves both scores.",
        )
    shared = len(file_digests(records, "real") & file_digests(records, "generated"))
    if shared:
        yield RunWarning("shared_files", f"The two sets share duplicate files ({shared:,}), which lowers both scores.")


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    generated, real = _features(records, "generated"), _features(records, "real")
    sets = {set_name: _describe_set(records, set_name) for set_name in ("real", "generated")}
    names = score_names(extractor_name(protocol))
    members, _ = slice_members(records)
    slices: dict[str, Any] = {}
    for (kind, value), chosen in members.items():
        in_slice = list(compress(records, chosen))
        slice_scores = distances(_features(in_slice, "generated"), _features(in_slice, "real"), protocol["metrics"])
        slices.setdefault(kind, {})[value] = {"num_samples": int(chosen.sum()), **slice_scores}
    return Scoring(
        statistics=[],
        details={
            **distances(generated, real, protocol["metrics"]),
            "interval_level": LEVEL,
            "slices": slices,
            "score_names": names,
            "sets": sets,
            "yardstick": yardstick(generated, real),
        },
        warnings=list(_warnings(records, sets, names)),
        headline="fid",
    )
