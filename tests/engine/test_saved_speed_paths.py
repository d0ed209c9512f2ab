"""The fast paths for saved COCO files, each against the plain one."""

import gc
import json
import marshal

import numpy as np
import pytest
import torch

from benchmarks.coco_like import draw_coco_like
from segharness.analysis.report import write_report
from segharness.data.coco import CocoData
from segharness.data.rle_masks import RleMasks
from segharness.errors import UserError
from segharness.files import digest
from segharness.metrics import matches
from segharness.results.folder import RunFolder
from tests.helpers import run
from tests.scenes import coco, entry, exactly, records_for, reference, saved, square, write


@pytest.fixture(scope="module")
def coco_like(tmp_path_factory):
    folder = draw_coco_like(tmp_path_factory.mktemp("coco_like"), images=9)
    return folder / "annotations.json", folder / "results.json"


def test_records_from_the_workers_are_those_of_the_metric_and_score_as_pycocotools(coco_like, tmp_path):
    annotations, results = coco_like
    files = [f"dataset.annotations={annotations}", f"model.path={results}", f"output_dir={tmp_path}"]
    run("evaluate", "dataset=coco", "model=predictions", *files, "num_workers=2", "examples=0").ok()
    folder = RunFolder(tmp_path)
    assert folder.records() == records_for(CocoData(annotations), results)[0]
    expected = reference(*(json.loads(path.read_text()) for path in coco_like)).stats[0]
    assert 0.1 < folder.results()["metrics"]["ap"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("encoding", "indent"), [("utf-8", 1), ("utf-8-sig", None), ("utf-16", None)])
def test_a_file_that_is_not_strict_json_gives_the_same_records(coco_like, tmp_path, encoding, indent):
    for path in coco_like:
        (tmp_path / path.name).write_text(json.dumps(json.loads(path.read_text()), indent=indent), encoding)
    expected = records_for(CocoData(coco_like[0]), coco_like[1])
    assert records_for(CocoData(tmp_path / "annotations.json"), tmp_path / "results.json") == expected


def test_digests_are_those_that_unfinished_runs_of_release_0_1_hold(tmp_path):
    polygon = [[1, 1, 9.5, 1, 9, 9]]
    content = coco([entry(square(0, 0), area=16), {**entry(square(0, 0), bbox=[1, 1, 8, 8]), "segmentation": polygon}])
    mask = content["annotations"][0]["segmentation"]
    results = [entry(square(0, 0), score=1, bbox=[0, 0, 4, 4]), entry(square(0, 0), score="0.5", bbox=[0, 0, 4, 4.5])]
    saved(tmp_path, content, results)
    (record,), _ = records_for(CocoData(tmp_path / "annotations.json"), tmp_path / "found.json")
    detections = [(0, 1.0, mask, [0.0, 0.0, 4.0, 4.0]), (0, 0.5, mask, [0.0, 0.0, 4.0, 4.5])]
    objects = [("cap", mask, False, 16.0, None), ("cap", polygon, False, None, [1.0, 1.0, 8.0, 8.0])]
    assert record["digests"]["prediction"] == digest(marshal.dumps(detections, 2))
    assert record["digests"]["truth_file"] == digest(marshal.dumps([1, (64, 64), "mask", objects], 2))


@pytest.mark.parametrize(
    ("segmentation", "fault"),
    [
        ("[" + " " * 99 + "]", "entry 0 has no segmentation"),
        ("[[0, 0, 1e999, 0, 3, 3]]", "entry 0 has a segmentation that is neither"),
        (f"[[0, 0, {'9' * 5000}, 0, 3, 3]]", "is not valid JSON"),
        ('{"size": [64, 64], "counts": "\\udc80"}', "entry 0 has run-length counts that are damaged"),
        ("[" * 70 + "]" * 70, "limit on json depth"),
    ],
    ids=["blank", "infinite", "long", "surrogate", "deep"],
)
def test_a_fault_in_a_mask_that_stays_text_is_named(tmp_path, segmentation, fault):
    content = coco([entry(square(0, 0))])
    results = json.dumps([{**exactly(content)[0], "bbox": [0, 0, 4, 4], "segmentation": "MASK"}])
    (tmp_path / "found.json").write_text(results.replace('"MASK"', segmentation))
    with pytest.raises(UserError, match=fault):
        records_for(CocoData(write(tmp_path / "annotations.json", content)), tmp_path / "found.json")


@pytest.mark.parametrize("size", [(1, 1), (32, 2), (31, 33), (300, 8)])
def test_overlaps_on_the_host_equal_those_on_a_device(size, monkeypatch):
    monkeypatch.setattr(matches, "_CHUNK_RUNS", 500)
    rng = np.random.default_rng(0)
    shares = [[], [0], [1], [0.02, 0.02], [0, 1, 0.02, 0.5, 0.97]]
    masks = [rng.random((len(share), *size)) < np.reshape(share, (-1, 1, 1)) for share in shares]
    runs = [RleMasks.from_masks(torch.from_numpy(dense)) for dense in masks]
    for detections in runs:
        for truth in runs:
            assert torch.equal(matches.overlaps(detections, truth), matches._overlaps_on_device(detections, truth))


def test_the_report_from_records_in_memory_is_that_from_the_folder(coco_like, tmp_path):
    files = [f"dataset.annotations={coco_like[0]}", f"model.path={coco_like[1]}", f"output_dir={tmp_path}"]
    run("evaluate", "dataset=coco", "model=predictions", *files, "num_workers=0", "examples=0").ok()
    assert gc.isenabled()
    folder = RunFolder(tmp_path)
    written = folder.report_file.read_bytes()
    assert write_report(folder).read_bytes() == written
