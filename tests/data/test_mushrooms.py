import json
import shutil

import numpy as np
import pytest

from segharness.data import mushrooms
from segharness.data.formats.parquet import local_table
from segharness.data.mushrooms import M18K, SynWBM, mushroom_field
from segharness.demo.mushrooms import draw_real_beds, draw_synthetic_beds
from segharness.errors import UserError
from tests.helpers import evaluate, run, save
from tests.scenes import coco, entry, exactly, grid, paint, painter, predictions, write


@pytest.fixture(scope="module")
def m18k(tmp_path_factory):
    """Three white beds and a brown one, with perfect results for all four."""
    root = draw_real_beds(tmp_path_factory.mktemp("m18k") / "beds", count=4, size=(64, 96))
    (root / "GENERATED.txt").unlink()
    content = json.loads((root / "test" / "_annotations.coco.json").read_text())
    return root, predictions(write(root.parent / "found.json", exactly(content)))


@pytest.fixture(scope="module")
def synwbm(tmp_path_factory):
    return draw_synthetic_beds(tmp_path_factory.mktemp("synwbm") / "beds", count=5, size=48)


def test_m18k_scores_the_white_button_images_unless_all_are_asked_for(m18k, tmp_path):
    root, found = m18k
    white = evaluate(tmp_path / "white", "dataset=m18k", f"dataset.root={root.parent}", *found)
    assert (white["num_samples"], list(white["per_class"]), white["metrics"]["ap"]) == (3, ["WB"], 1)
    assert white["protocol"]["object_size"] == "mask"
    assert "has 20 images, but this copy has 3" in white["warnings"][0]
    both = evaluate(tmp_path / "all", "dataset=m18k", f"dataset.root={root / 'test'}", "dataset.variety=all", *found)
    assert (both["num_samples"], list(both["per_class"]), both["metrics"]["f1"]) == (4, ["BB", "WB"], 1)
    assert {name: own["num_samples"] for name, own in both["slices"]["variety"].items()} == {"BB": 1, "WB": 3}


def test_a_model_of_synwbms_class_scores_every_real_set_without_a_table(m18k, synwbm, tmp_path):
    names = SynWBM(str(synwbm)).labels.names
    assert names == M18K(str(m18k[0])).labels.names
    overrides = ["dataset=m18k", f"dataset.root={m18k[0]}", "dataset.variety=all", "examples=0"]
    results = evaluate(tmp_path / "run", *overrides, *painter_of_one(tmp_path, names))
    assert any("no class for BB" in warning for warning in results["warnings"])


def painter_of_one(folder, names):
    """On a photo, the painter's classes are any green value, so they all map to the one name."""
    return painter(folder, [*names] * 256)


def test_the_real_sets_say_where_to_get_them(tmp_path):
    rest = ["model=maskrcnn", f"output_dir={tmp_path / 'run'}"]
    run("evaluate", "dataset=m18k", *rest).refused("github.com/abdollahzakeri/m18k")
    run("evaluate", "dataset=mushroom_field", *rest).refused("No public address")
    with pytest.raises(UserError, match="must hold either"):
        mushroom_field(str(tmp_path))


def test_maskrcnn_without_weights_points_to_the_experiment(m18k, tmp_path):
    overrides = ["dataset=m18k", f"dataset.root={m18k[0]}", "model=maskrcnn", f"output_dir={tmp_path}"]
    run("evaluate", *overrides).refused("segharness train model=maskrcnn", "experiment=mushroom_zero_shot")


@pytest.mark.parametrize("layout", ["coco", "masks"])
def test_the_field_set_is_read_in_either_layout(tmp_path, layout):
    root, masks = tmp_path / "field", grid(3)
    paint(root / "images" / "bed1.png", masks)
    if layout == "coco":
        write(root / "annotations" / "instances.json", coco(map(entry, masks), categories=["mushroom"]))
    else:
        save(root / "masks" / "bed1.png", np.tensordot([1, 2, 3], masks, 1))
    results = evaluate(tmp_path / "run", "dataset=mushroom_field", f"dataset.root={root}", *painter(tmp_path, ["WB"]))
    assert (results["per_class"]["WB"]["support"], results["metrics"]["f1"]) == (3, 1)
    assert "has 195 images" in results["warnings"][0]


def test_synwbm_holds_out_its_validation_split(synwbm):
    data = SynWBM(str(synwbm))
    train, val = ({item.id for item in data.split(name).items} for name in ("train", None))
    assert (len(train), len(val), train & val) == (8, 2, set())
    assert val == {item.id for item in SynWBM(str(synwbm)).split("val").items}
    sample = data.load(data.split().items[0])
    assert sample.truth.masks().sum(0).max() == 1 < len(sample.truth)
    with pytest.raises(UserError, match="only a train split"):
        data.split("test")


def test_synwbm_configs_come_from_the_hub_or_from_a_snapshot(synwbm, tmp_path, monkeypatch):
    asked = []

    def hub_table(name, split, config, revision):
        asked.append((name, split, config))
        return local_table(synwbm, split, config)

    monkeypatch.setattr(mushrooms, "hub_table", hub_table)
    from_hub = SynWBM(config="sdxl").split("train").items
    assert asked == [("ABC-iRobotics/SynWBM", "train", "sdxl")]
    assert {item.tags["source"] for item in from_hub} == {"sdxl"}
    shutil.copytree(synwbm / "sdxl", tmp_path / "sdxl")
    for root in (tmp_path, tmp_path / "sdxl"):
        assert [item.id for item in SynWBM(str(root), "sdxl").split("train").items] == [item.id for item in from_hub]
    with pytest.raises(UserError, match="blender"):
        SynWBM(str(tmp_path)).split()
