"""A user's key, metric or model does not fall under a built-in's rule because it shares the name."""

from pathlib import Path

import pytest
import torch

from segharness import File, FolderData, Item, LabelSpace, MetricCallback, SegmentationData
from segharness.errors import count
from tests.helpers import evaluate, run
from tests.scenes import coco, entry, saved, square
from tests.stubs import STEP, oracle_data

GIVEN = {}
MASKS = [[0, 1], [1, 1]]


class Net(torch.nn.Module):
    mean, std, untrained = (0, 0, 0), (1, 1, 1), False

    def __init__(self, classes=2, pretrained=None, resize=None, config=None, name="", group: int = 1, fast=True):
        super().__init__()
        self.classes = classes
        GIVEN.update(classes=classes, pretrained=pretrained, resize=resize, config=config, name=name)
        GIVEN.update(group=group, fast=fast)

    def forward(self, images):
        return -(images[:, :1] * 255 / STEP - torch.arange(self.classes)[:, None, None]).abs()


class Named(MetricCallback):
    def __init__(self, name):
        self.name = name

    def settings(self):
        return {"score_threshold": 0.99}

    def record(self, sample, prediction):
        return 1

    def summarise(self, parts):
        return {f"{self.name}_share": 1 / len(parts)}


class Plots(SegmentationData):
    name, labels = "plots", LabelSpace.of(["c0", "c1"])

    def __init__(self, root, group, palette=None, limit=None):
        super().__init__()
        self.root = Path(root)
        GIVEN["dataset"] = (group, palette, limit)

    def list_items(self, split):
        return [Item(f"{n}", File(self.root / f"images/{n}.png"), File(self.root / f"masks/{n}.png")) for n in (0, 1)]


class Banded(Plots):
    def __init__(self, root, bands=(3, 2, 1), window=256):
        super().__init__(root, None)
        GIVEN["dataset"] = (bands, window)


class Voc(FolderData):
    """Takes the keys that dataset/folder.yaml had in release 0.1, and one that is now every dataset's."""

    def __init__(
        self, name, images, masks, classes, values, colours, ignore, image_suffix, mask_suffix, train, val, test,
        check_bands=True,
    ):  # fmt: skip
        super().__init__(name="voc", images=images, masks=masks, classes=classes)
        GIVEN["check_bands"] = check_bands

    def load_image(self):
        """A helper that the harness must not call."""


def named_metrics(*names):
    return [f"+metrics.extra.{name}={{_target_:{__name__}.Named,name:{name}}}" for name in names]


def test_a_model_s_arguments_mean_what_its_class_says(tmp_path):
    arguments = ["+model.pretrained=imagenet", "+model.resize=512", "+model.config={depth:3}", "model.classes=2"]
    arguments += ["+model.name=2024", "+model.group=4", "+model.fast=off"]
    data = oracle_data(tmp_path, MASKS, MASKS)
    results = evaluate(tmp_path / "run", *data, f"+model._target_={__name__}.Net", *arguments, "examples=0")
    assert results["metrics"]["miou"] == 1
    expected = {"classes": 2, "pretrained": "imagenet", "resize": 512, "config": {"depth": 3}}
    assert {**expected, "name": "2024", "group": 4, "fast": False}.items() <= GIVEN.items()


def test_a_built_in_switch_still_refuses_other_words(tmp_path):
    job = [*oracle_data(tmp_path, MASKS, MASKS), "model=predictions", f"model.path={tmp_path / 'masks'}"]
    run("evaluate", *job, "model.resize=512", f"output_dir={tmp_path / 'run'}").refused("model.resize=512")


def test_a_dataset_gets_the_common_keys_that_can_only_be_its_own(tmp_path):
    oracle_data(tmp_path, MASKS, MASKS)
    data = [f"+dataset._target_={__name__}.Plots", f"+dataset.root={tmp_path}", "dataset.group=north"]
    data += ["dataset.palette=viridis", "dataset.limit=1", "num_workers=0", "examples=0"]
    results = evaluate(tmp_path / "run", *data, f"+model._target_={__name__}.Net")
    assert (*GIVEN["dataset"], results["num_samples"]) == ("north", "viridis", None, 1)
    assert any("dataset.limit" in warning and "does not reach" in warning for warning in results["warnings"])


@pytest.mark.parametrize(("typed", "expected"), [([], (None, 256)), (["dataset.window=null"], (None, None))])
def test_a_null_that_the_user_wrote_reaches_their_class(tmp_path, typed, expected):
    oracle_data(tmp_path, MASKS, MASKS)
    (tmp_path / "conf/dataset").mkdir(parents=True)
    (tmp_path / "conf/dataset/banded.yaml").write_text(f"_target_: {__name__}.Banded\nroot: {tmp_path}\nbands: null")
    data = [f"--config-dir={tmp_path / 'conf'}", "dataset=banded", *typed, "num_workers=0", "examples=0"]
    evaluate(tmp_path / "run", *data, f"+model._target_={__name__}.Net")
    assert GIVEN["dataset"] == expected


def test_a_metric_may_have_any_free_name(tmp_path):
    names = ["cover", "calibration", "boundary", "matches", "features"]
    data = oracle_data(tmp_path, MASKS, MASKS)
    results = evaluate(tmp_path / "run", *data, f"+model._target_={__name__}.Net", *named_metrics(*names))
    assert [results["metrics"][f"{name}_share"] for name in names] == [0.5] * 5


def test_a_metric_s_settings_do_not_replace_the_matching_rules(tmp_path):
    results = evaluate(tmp_path / "run", *saved(tmp_path, coco([entry(square(0, 0))])), *named_metrics("confusion"))
    assert (results["metrics"]["f1"], results["metrics"]["confusion_share"]) == (1, 1)
    assert results["protocol"]["metrics"]["confusion.score_threshold"] == 0.99


@pytest.mark.parametrize(
    ("noun", "many"),
    [("species", "species"), ("class", "classes"), ("colony", "colonies"), ("day", "days"), ("patch", "patches")],
)
def test_a_group_s_name_has_its_plural(noun, many):
    assert count(2, noun) == f"2 {many}"


def test_configs_and_classes_written_before_the_built_ins_of_their_names_stay_the_users(tmp_path):
    files = {
        "dataset/voc": f"defaults: [folder, _self_]\n_target_: {__name__}.Voc",
        "dataset/folder": "_target_: passed.over",
        "model/onnx": f"_target_: {__name__}.Net",
        "metrics/cost": f"extra: {{cost: {{_target_: {__name__}.Named, name: cost}}}}",
    }
    for name, text in files.items():
        (tmp_path / "conf" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"conf/{name}.yaml").write_text(text)
    keys = [key for key in oracle_data(tmp_path, MASKS, MASKS) if key.startswith("dataset.")]
    data = [f"--config-dir={tmp_path / 'conf'}", "dataset=voc", *keys, "+dataset.check_bands=false", "num_workers=0"]
    results = evaluate(tmp_path / "run", *data, "model=onnx", "metrics=cost", "examples=0")
    assert (results["metrics"]["miou"], results["metrics"]["cost_share"], GIVEN["check_bands"]) == (1, 0.5, False)
    assert not results["protocol"]["inference"].get("short_side")
    assert run("audit", *data, f"output_dir={tmp_path / 'audit'}").status in (0, 1)
