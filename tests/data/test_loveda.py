import io
import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from segharness.data.loveda import LoveDA
from segharness.data.loveda_submission import TEST_IDS, check_submission, warn_of_ids
from segharness.data.options import DataOptions
from segharness.errors import UserError
from tests.helpers import evaluate, results_of, run, save, warning_texts

EVERY_VALUE = [0, 1, 2, 3, 4, 5, 6, 7]
FIRST_IDS = {"Train": (0, 1366), "Val": (2522, 3514), "Test": (4191, 5167)}


class ReadsRed(nn.Module):
    """Predicts the class whose official value the red channel holds. With 8 outputs, no-data scores highest."""

    mean, std = (0, 0, 0), (1 / 255,) * 3

    def __init__(self, outputs=7):
        super().__init__()
        self.classes = [None] * outputs

    def forward(self, images):
        logits = nn.functional.one_hot(images[:, 0].round().long().clamp(1, 7) - 1, 7).permute(0, 3, 1, 2).float()
        return logits if len(self.classes) == 7 else torch.cat([logits[:, :1] + 9, logits], 1)


def stub(outputs=7):
    return [f"+model._target_={__name__}.ReadsRed", f"+model.outputs={outputs}", "num_workers=0", "examples=0"]


def tile(folder, number, mask=EVERY_VALUE, images="images_png", masks="masks_png"):
    save(folder / images / f"{number}.png", np.repeat(np.atleast_2d(mask)[..., None], 3, axis=2))
    if masks:
        save(folder / masks / f"{number}.png", mask)


def official(root, spell=lambda split, domain: f"{split}/{domain}"):
    for split, numbers in FIRST_IDS.items():
        for domain, number in zip(("Rural", "Urban"), numbers, strict=True):
            tile(root / spell(split, domain), number, masks=None if split == "Test" else "masks_png")
    return root


def listing(data, split="val"):
    return [(item.id, item.tags["domain"], data.load(item).truth.tolist()) for item in data.split(split).items]


VAL = [("2522", "rural", [[7, 0, 1, 2, 3, 4, 5, 6]]), ("3514", "urban", [[7, 0, 1, 2, 3, 4, 5, 6]])]


@pytest.mark.parametrize("name", ["early", "final"])
def test_real_predictions_get_the_reference_scores(shared_data, tmp_path, name):
    data = ["dataset=loveda", f"dataset.root={shared_data / 'loveda'}", "dataset.split=val", "examples=0"]
    results = evaluate(tmp_path, *data, "model=predictions", f"model.path={shared_data}/loveda_predictions/{name}")
    for key, value in json.loads((shared_data / "expected.json").read_text())[f"loveda/val/{name}"].items():
        assert results["metrics"][key] == pytest.approx(value, abs=1e-8)
    assert results["slices"]["domain"]["rural"]["metrics"]["miou"] == results["metrics"]["miou"]
    assert "label" not in results["slices"]["domain"]["rural"]
    groups = results["frequency_groups"]
    assert (groups["head"], groups["tail"]) == (["background", "agriculture"], ["road", "barren"])
    tail = [results["per_class"][name]["iou"] for name in groups["tail"]]
    assert results["metrics"]["miou_tail"] == pytest.approx(np.mean(tail))


@pytest.mark.parametrize(
    "spell",
    [
        lambda split, domain: f"{split}/{domain}",
        lambda split, domain: f"{split}/{split}/{domain}",
        lambda split, domain: f"{split.lower()}/{domain.upper()}",
        lambda split, domain: f"LoveDA/{split}/{split.upper()}/{domain}",
    ],
)
def test_every_way_of_unpacking_gives_the_same_tiles(tmp_path, spell):
    assert listing(LoveDA(str(official(tmp_path, spell)))) == VAL


def test_the_root_may_be_the_folder_of_the_split(tmp_path):
    assert listing(LoveDA(str(official(tmp_path) / "Val"))) == VAL


def test_in_the_flat_layout_the_id_gives_the_domain(tmp_path):
    for number in FIRST_IDS["Val"]:
        tile(tmp_path, number, images="img_dir/val", masks="ann_dir/val")
    assert listing(LoveDA(str(tmp_path))) == VAL
    tile(tmp_path, "crop_1", images="img_dir/val", masks="ann_dir/val")
    with pytest.raises(UserError, match=r"crop_1\.png is not named by a LoveDA id"):
        listing(LoveDA(str(tmp_path)))


def test_geoseg_masks_are_read_only_when_asked_for(tmp_path):
    for domain, number in zip(("Rural", "Urban"), FIRST_IDS["Val"], strict=True):
        tile(tmp_path / "Val" / domain, number, [7, 0, 1, 2, 3, 4, 5, 6], masks="masks_png_convert")
    assert listing(LoveDA(str(tmp_path), encoding="geoseg")) == VAL
    with pytest.raises(UserError, match="encoding=geoseg"):
        listing(LoveDA(str(tmp_path)))


def test_a_missing_domain_or_split_is_named(tmp_path):
    shutil.rmtree(official(tmp_path) / "Val" / "Urban")
    shutil.rmtree(tmp_path / "Test")
    assert listing(LoveDA(str(tmp_path))) == VAL[:1]
    with pytest.raises(UserError, match=r"dataset\.train_domain=urban.*only rural"):
        LoveDA(str(tmp_path), train_domain="urban").fitting_split("val")
    with pytest.raises(UserError, match="no tiles of LoveDA's test split"):
        LoveDA(str(tmp_path)).split("test")
    with pytest.raises(UserError, match="not a copy of LoveDA"):
        LoveDA(str(tmp_path / "Val" / "Rural"))


def test_the_training_domain_and_the_scored_domain_are_independent(tmp_path):
    data = LoveDA(str(official(tmp_path)), domain="rural", train_domain="Urban")
    data.options = DataOptions()
    assert [item.id for split in ("train", "val") for item in data.fitting_split(split).items] == ["1366", "3514"]
    assert [item.id for item in data.split().items] == ["2522"]


def test_classes_are_ranked_by_the_pixels_of_the_source_domain(tmp_path):
    tile(official(tmp_path / "data") / "Train" / "Urban", 1366, np.repeat(range(1, 8), range(1, 8)))
    data = ["dataset=loveda", f"dataset.root={tmp_path / 'data'}", "dataset.train_domain=urban"]
    groups = evaluate(tmp_path / "run", *data, *stub())["frequency_groups"]
    assert (groups["head"], groups["tail"]) == (["agriculture", "forest"], ["building", "background"])


@pytest.mark.parametrize("outputs", [7, 8])
def test_values_are_shifted_once_and_the_submission_holds_0_to_6(tmp_path, outputs):
    tile(tmp_path / "data/Val/Rural", 2522)
    data = ["dataset=loveda", f"dataset.root={tmp_path / 'data'}", "submission=true"]
    results = evaluate(tmp_path / "run", *data, *stub(outputs))
    assert (results["metrics"]["miou"], np.sum(results["confusion"])) == (1, 7)
    picture = Image.open(io.BytesIO(zipfile.ZipFile(tmp_path / "run/submission.zip").read("2522.png")))
    assert (picture.mode, np.asarray(picture).tolist()) == ("L", [[0, 0, 1, 2, 3, 4, 5, 6]])
    assert any("dataset.split=test" in warning for warning in results["warnings"])


def test_the_test_split_is_refused_before_the_model_loads(tmp_path):
    data = ["dataset=loveda", f"dataset.root={official(tmp_path / 'data')}", "dataset.split=test"]
    outcome = run("evaluate", *data, "model=unet", f"model.weights={tmp_path}/none.pt", f"output_dir={tmp_path}/run")
    outcome.refused("no public labels", "dataset.split=val", "submission=true")
    assert not (tmp_path / "run/results.json").exists()


def test_a_submission_that_the_server_would_refuse_says_why(tmp_path):
    data = ["dataset=loveda", f"dataset.root={official(tmp_path / 'data')}", "dataset.split=test", "submission=true"]
    evaluate(tmp_path / "run", *data, *stub())
    assert zipfile.ZipFile(tmp_path / "run/submission.zip").namelist() == ["4191.png", "5167.png"]
    results = results_of(tmp_path / "run")
    assert results["metrics"] == {}
    assert any("1,796 test tiles" in warning and "lacks 4192" in warning for warning in results["warnings"])
    assert any("4191.png is 1 x 8" in warning for warning in results["warnings"])


def test_a_whole_submission_draws_no_warning(tmp_path):
    save(tmp_path / "4191.png", np.full((1024, 1024), 6))
    with zipfile.ZipFile(tmp_path / "one.zip", "w") as archive:
        archive.write(tmp_path / "4191.png", "4191.png")
    with warning_texts() as warnings:
        warn_of_ids(list(map(str, TEST_IDS)), "test")
        check_submission(tmp_path / "one.zip", ["4191"])
    assert (len(TEST_IDS), warnings) == (1796, [])


def test_predictions_of_no_data_never_reach_a_submission(tmp_path):
    for number in FIRST_IDS["Test"]:
        save(tmp_path / "saved" / f"{number}.png", EVERY_VALUE)
    data = ["dataset=loveda", f"dataset.root={official(tmp_path / 'data')}", "dataset.split=test", "submission=true"]
    model = ["model=predictions", f"model.path={tmp_path / 'saved'}", "num_workers=0"]
    run("evaluate", *data, *model, f"output_dir={tmp_path / 'run'}").refused("4191.png", "1 to 7")
    assert not (tmp_path / "run/submission.zip").exists()


def test_geoseg_predictions_are_never_scored_shifted(tmp_path):
    tile(tmp_path / "data/Val/Rural", 2522, range(7), masks="masks_png_convert")
    data = ["dataset=loveda", f"dataset.root={tmp_path / 'data'}", "dataset.encoding=geoseg", "examples=0"]
    data += ["model=predictions", f"model.path={tmp_path / 'saved'}", "num_workers=0"]
    for doubtful in ([1] * 7, range(7)):
        save(tmp_path / "saved/2522.png", doubtful)
        run("evaluate", *data, f"output_dir={tmp_path / 'no'}").refused("dataset.prediction_encoding=geoseg")
    told = evaluate(tmp_path / "told", *data, "dataset.prediction_encoding=geoseg")
    assert (told["metrics"]["miou"], told["protocol"]["prediction_encoding"]) == (1, "geoseg")
    save(tmp_path / "saved/2522.png", range(1, 8))
    assert evaluate(tmp_path / "official", *data)["metrics"]["miou"] == 1


def test_weak_predictions_that_count_from_0_draw_a_warning(tmp_path):
    tile(tmp_path / "data/Val/Rural", 2522, list(range(1, 8)) * 7)
    save(tmp_path / "saved/2522.png", np.repeat(range(7), 7))
    data = ["dataset=loveda", f"dataset.root={tmp_path / 'data'}", "examples=0", "num_workers=0"]
    results = evaluate(tmp_path / "run", *data, "model=predictions", f"model.path={tmp_path / 'saved'}")
    assert any("count the classes from 0" in warning for warning in results["warnings"])


def test_a_run_is_not_resumed_in_another_encoding(tmp_path):
    data = ["dataset=loveda", f"dataset.root={official(tmp_path / 'data')}", *stub()]
    evaluate(tmp_path / "run", *data)
    again = ["dataset.encoding=geoseg", "resume=true", f"output_dir={tmp_path / 'run'}"]
    run("evaluate", *data, *again).refused("protocol.encoding")
