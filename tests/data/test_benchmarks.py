"""ADE20K, Pascal VOC, CamVid, Potsdam and Vaihingen: their real samples, and generated files in their layouts."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from segharness import UserError
from segharness.data.ade20k import ADE20K
from segharness.data.camvid import CamVid
from segharness.data.cityscapes import Cityscapes
from segharness.data.isprs import Potsdam, Vaihingen
from segharness.data.voc import PascalVOC
from segharness.inference.channels import match_channels
from tests.helpers import evaluate, run, save, warning_texts
from tests.models.tiny import save_segformer

# The dataset's folder, that of its masks within it, and its slices.
SAMPLES = {
    "ade20k": ("ade20k", "annotations/validation", {}),
    "voc": ("voc", "VOC2012/SegmentationClass", {}),
    "camvid": ("camvid", "testannot", {"sequence": ["0001TP"]}),
    "potsdam": ("isprs/potsdam", "ann_dir/val", {"tile": ["2_10"]}),
    "vaihingen": ("isprs/vaihingen", "ann_dir/val", {"tile": ["area1"]}),
    "cityscapes": ("cityscapes", "gtFine/val", {"city": ["aachen"]}),
}
QUICK = ["num_workers=0", "examples=0"]
# Impervious surface, building, low vegetation, tree, car, clutter, and the boundary.
ISPRS_COLOURS = [(255, 255, 255), (0, 0, 255), (0, 255, 255), (0, 255, 0), (255, 255, 0), (255, 0, 0), (0, 0, 0)]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_real_sample_gives_1_for_its_own_labels_and_passes_the_audit(name, shared_data, tmp_path):
    folder, masks, slices = SAMPLES[name]
    # Only two of the Cityscapes frames have their images.
    data = [
        f"dataset={name}",
        f"dataset.root={shared_data / folder}",
        f"dataset.limit={2 if name == 'cityscapes' else 3}",
    ]
    copy = shutil.copytree(shared_data / folder / masks, tmp_path / "copy", copy_function=shutil.copyfile)
    results = evaluate(tmp_path / "run", *data, "model=predictions", f"model.path={copy}", *QUICK)
    scores = results["metrics"]
    assert {scores[key] for key in scores.keys() & {"miou", "pixel_accuracy", "iiou", "category_iiou"}} == {1}
    assert {kind: list(values) for kind, values in results["slices"].items()} == slices
    assert ("incomplete_benchmark" in results["warning_codes"]) == (name != "camvid")
    run("audit", *data, f"output_dir={tmp_path / 'audit'}").ok()
    assert json.loads((tmp_path / "audit/audit.json").read_text())["errors"] == 0


def test_ade20k_s_classes_are_those_of_its_own_table(shared_data):
    with (shared_data / "ade20k/objectInfo150.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["Idx"]) for row in rows] == list(ADE20K.labels.values)
    for row, name in zip(rows, ADE20K.labels.names, strict=True):
        assert name in row["Name"].replace(";", " "), row


def test_voc_s_colours_are_the_palette_of_its_masks(shared_data):
    palette = np.reshape(Image.open(next(shared_data.glob("voc/*/SegmentationClass/*.png"))).getpalette(), (-1, 3))
    assert PascalVOC.labels.colour_table == {tuple(palette[value]): value for value in [*range(21), 255]}


@pytest.mark.parametrize(
    ("dataset", "spellings"),
    [
        (ADE20K, {"bed": "bed ", "windowpane": "window ", "television receiver": "tv", "blind": "blind, screen"}),
        (ADE20K, {"screen door": "screen door, screen", "swimming pool": "pool", "ashcan": "trash can"}),
        (PascalVOC, {"background": "__background__", "pottedplant": "potted plant", "tvmonitor": "tv/monitor"}),
        (Potsdam, {"impervious surface": "impervious_surface", "low vegetation": "LowVeg", "clutter": "Clutter"}),
    ],
)
def test_checkpoints_spellings_of_the_classes_match_in_any_order(dataset, spellings):
    outputs = [spellings.get(name, name) for name in dataset.labels.names]
    with warning_texts() as warnings:
        assert match_channels(outputs[::-1], dataset.labels).classes == tuple(range(len(outputs)))[::-1]
    assert warnings == []


def test_ade20k_runs_a_checkpoint_under_its_usual_resize_and_saves_its_own_values(tmp_path):
    save(tmp_path / "data/images/validation/a.jpg", np.random.default_rng(0).integers(256, size=(16, 400, 3)))
    save(tmp_path / "data/annotations/validation/a.png", np.arange(16 * 400).reshape(16, 400) % 151)
    data = ["dataset=ade20k", f"dataset.root={tmp_path}/data", *QUICK]
    weights = save_segformer(tmp_path / "net", ADE20K.labels.names)
    live = evaluate(tmp_path / "live", *data, "model=segformer", f"model.weights={weights}", "save_predictions=true")
    assert live["protocol"]["inference"].items() >= {"mode": "whole", "short_side": 512, "max_side": 2048}.items()
    predicted = np.asarray(Image.open(tmp_path / "live/predictions/a.png"))
    truth = np.asarray(Image.open(tmp_path / "data/annotations/validation/a.png"))
    assert predicted.min() >= 1
    assert live["metrics"]["pixel_accuracy"] == (predicted == truth)[truth > 0].mean() > 0


def voc_copy(root, lists, masks):
    for split, ids in lists.items():
        (root / "ImageSets/Segmentation").mkdir(parents=True, exist_ok=True)
        (root / f"ImageSets/Segmentation/{split}.txt").write_bytes(("\ufeff" + "\r\n".join(ids)).encode())
    for name in "abcdef":
        save(root / f"JPEGImages/{name}.jpg", [0])
    for folder, ids in masks.items():
        for name in ids:
            save(root / folder / f"{name}.png", [0])
    return str(root)


def test_voc_reads_its_split_lists_and_never_trains_on_sbd_s_validation_photos(tmp_path):
    lists = {"train": "ab", "val": "c", "test": "f"}
    root = voc_copy(tmp_path / "VOC2012", lists, {"SegmentationClass": "abc"})
    data = PascalVOC(str(tmp_path))
    assert {split: "".join(item.id for item in data.split(split).items) for split in lists} == lists
    assert not data.split("test").labelled
    with pytest.raises(UserError, match="SegmentationClassAug"):
        PascalVOC(root, sbd=True).split("train")
    voc_copy(tmp_path / "VOC2012", lists, {"SegmentationClassAug": "bcd"})
    folders = {item.id: item.truth.path.parent.name for item in PascalVOC(root, sbd=True).split("train").items}
    assert folders == {"a": "SegmentationClass", "b": "SegmentationClass", "d": "SegmentationClassAug"}
    voc_copy(tmp_path / "VOC2012", {"val": "cx"}, {})
    with pytest.raises(UserError, match=r"val\.txt names 1 sample"):
        PascalVOC(root).split()


@pytest.mark.parametrize(
    ("dataset", "image", "mask", "others"),
    [
        (Potsdam, "2_Ortho_RGB/top_potsdam_{}_RGB.tif", "top_potsdam_{}_label_noBoundary.tif", []),
        (
            Vaihingen,
            "ISPRS_semantic_labeling_Vaihingen/top/top_mosaic_09cm_{}.tif",
            "eroded/top_mosaic_09cm_{}_noBoundary.tif",
            ["gts_for_participants/top_mosaic_09cm_area2.tif", "eroded/top_mosaic_09cm_area9_noBoundary.tif"],
        ),
    ],
)
def test_the_official_isprs_files_are_split_by_tile_and_give_both_means(dataset, image, mask, others, tmp_path):
    tiles = dataset.whole_tiles.tiles
    for tile in [*tiles["train"], *tiles["val"]]:
        save(tmp_path / "data" / image.format(tile), np.zeros((1, 7, 3)))
        save(tmp_path / "data" / mask.format(tile), [ISPRS_COLOURS])
        save(tmp_path / f"predicted/{tile}.png", [1, 2, 3, 4, 5, 5, 1])
    for other in others:
        save(tmp_path / "data" / other, [0])
    data = dataset(str(tmp_path / "data"))
    job = [f"dataset={data.name}", f"dataset.root={data.root}", "model=predictions", f"model.path={tmp_path}/predicted"]
    results = evaluate(tmp_path / "run", *job, *QUICK)
    assert (len(data.split("train").items), results["num_samples"]) == {Potsdam: (24, 14), Vaihingen: (16, 17)}[dataset]
    assert results["protocol"]["benchmark"]
    assert list(results["slices"]["tile"]) == tiles["val"]
    assert results["metrics"]["miou"] == pytest.approx(4.5 / 6)
    assert results["metrics"]["miou_without_clutter"] == pytest.approx(4.5 / 5)
    with pytest.raises(UserError, match=r"dataset\.split=val"):
        data.split("test")


def test_potsdam_s_known_faults_are_worked_around(tmp_path):
    save(tmp_path / "all/top_potsdam_4_12_label_noBoundary.tif", [[(9, 222, 221)]])
    save(tmp_path / "for_participants/top_potsdam_4_12_label_noBoundary.tif", [[(0, 255, 255)]])
    save(tmp_path / "all/top_potsdam_6_7_label_noBoundary.tif", [[(252, 255, 0)]])
    data = Potsdam(str(tmp_path))
    names = [data.labels.names[data.load(item).truth.item()] for item in data.split("train").items]
    assert names == ["low vegetation", "car"]


def test_one_isprs_city_is_not_scored_as_the_other(shared_data):
    with pytest.raises(UserError, match="not named like a patch of potsdam"):
        Potsdam(str(shared_data / "isprs/vaihingen")).split()


@pytest.mark.parametrize("dataset", [ADE20K, CamVid, Cityscapes, PascalVOC, Potsdam, Vaihingen])
def test_without_a_copy_the_message_says_how_to_get_one(dataset, tmp_path):
    with pytest.raises(UserError, match=r"dataset\.root=DIR\. (Download|Register|Clone)"):
        dataset()
    with pytest.raises(UserError, match=r"is not a copy of .* (Download|Register|Clone)"):
        dataset(str(tmp_path))
    (tmp_path / "data.zip").touch()
    with pytest.raises(UserError, match=r"Unpack data\.zip first"):
        dataset(str(tmp_path))
