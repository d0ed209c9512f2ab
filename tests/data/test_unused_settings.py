"""A dataset's own key takes effect, or is named in a warning."""

import numpy as np
import pytest

from segharness.demo.mushrooms import draw_synthetic_beds
from tests.cli.test_audit import audit
from tests.data.test_loveda import official
from tests.helpers import evaluate, run, save
from tests.parquet import COMMIT, write_parquet
from tests.scenes import coco, entry, grid, paint, predictions, write

FOLDER = "dataset=folder dataset.classes=[a,b]"
COCO = "dataset=coco dataset.test.annotations=@/field/coco.json"
HUB = f"dataset=hub dataset.classes=[a,b] dataset.splits=[test] dataset.root=@/snapshots/{COMMIT}"
SPLITS = "dataset.train.masks=@/masks dataset.test.masks=@/masks"


@pytest.fixture(scope="module")
def root(tmp_path_factory, reef):
    root = tmp_path_factory.mktemp("settings")
    (root / "reef").symlink_to(reef)
    official(root / "loveda")
    draw_synthetic_beds(root / "synwbm", count=2, size=48)
    mask = save(root / "masks/a.png", [0, 1])
    save(root / "images/a.png", [0, 9])
    write_parquet(root / "snapshots" / COMMIT / "test.parquet", image=[mask], mask=[mask])
    content = coco(map(entry, grid(2)))
    write(root / "field/coco.json", content)
    paint(root / "field" / content["images"][0]["file_name"], grid(2))
    save(root / "field_masks/masks/a.png", np.tensordot([1, 2], grid(2), 1))
    return root


def unused(root, folder, overrides):
    found, _ = audit(folder, *overrides.replace("@", str(root)).split(), "examples=0", "dataset.limit=1")
    return [finding["message"] for finding in found["findings"] if "has no effect" in finding["message"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "setting"),
    [
        ("dataset=coralscapes dataset.root=@/reef", "dataset.revision=v2"),
        (f"{HUB} dataset.revision={COMMIT[:7]}", "dataset.revision=v2"),
        ("dataset=synwbm dataset.root=@/synwbm", "dataset.revision=v2"),
        ("dataset=loveda dataset.root=@/loveda", "dataset.mirror=http://127.0.0.1:1"),
        (f"{FOLDER} dataset.images=@/images", "dataset.mask_suffix=_mask"),
        (f"{FOLDER} {SPLITS}", "dataset.masks=@/masks"),
        (f"{FOLDER} dataset.test.masks=@/masks", "dataset.images=@/images"),
        (f"{FOLDER} {SPLITS}", "+dataset.test.image=@/images"),
        ("dataset=instance_masks dataset.masks=@/masks", "dataset.image_suffix=_rgb"),
        (f"dataset=instance_masks {SPLITS}", "dataset.images=@/images"),
        (f"{COCO} dataset.test.root=@/field", "dataset.root=@/field"),
        (f"{COCO} dataset.train.annotations=@/field/coco.json", "dataset.annotations=@/field/coco.json"),
        (COCO, "+dataset.test.images=@/field"),
        ("dataset=mushroom_field dataset.root=@/field", "dataset.background=255"),
        ("dataset=mushroom_field dataset.root=@/field", "dataset.binary=components"),
        ("dataset=mushroom_field dataset.root=@/field_masks", "dataset.crowds=objects"),
    ],
)
def test_a_key_that_does_nothing_for_this_copy_is_named(root, tmp_path, base, setting):
    assert unused(root, tmp_path / "without", base) == []
    (message,) = unused(root, tmp_path / "with", f"{base} {setting}")
    assert message.startswith(setting.lstrip("+").partition("=")[0])


def test_the_warning_is_printed_and_kept_with_the_results(root, tmp_path):
    data = ["dataset=coralscapes", f"dataset.root={root / 'reef'}", "dataset.revision=v2"]
    outcome = run("evaluate", *data, *predictions(root / "reef/gtFine"), f"output_dir={tmp_path}").ok()
    assert outcome.err.count("Warning: dataset.revision=v2 has no effect") == 1
    assert "dataset.revision=v2 has no effect" in (tmp_path / "results.json").read_text()


def test_a_training_domain_whose_masks_are_absent_is_named(root, tmp_path):
    data = ["dataset=loveda", f"dataset.root={root / 'loveda/Val'}", "dataset.train_domain=urban"]
    results = evaluate(tmp_path, *data, *predictions(root / "loveda/Val/Rural/masks_png"), "dataset.domain=rural")
    assert any("dataset.train_domain=urban has no effect" in warning for warning in results["warnings"])
