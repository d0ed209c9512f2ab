"""`model=module`, against numpy and against torchvision's own outputs."""

import numpy as np
import pytest
import torch

from segharness.models.module import load_module
from tests.helpers import evaluate, results_of, run
from tests.models import plain
from tests.models.plain import MATRIX, MEAN, NORMALISATION, STD, Pixels, confusion_of, warnings_of
from tests.scenes import coco, entry, grid, paint, write

PLAIN = "tests.models.plain"
NET = ["model=module", f"model.target={PLAIN}.Net"]
IMAGES = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
LOGITS = torch.einsum("oc,bchw->bohw", torch.tensor(MATRIX).float(), IMAGES)


@pytest.fixture(scope="module")
def pixels(tmp_path_factory):
    return Pixels(tmp_path_factory.mktemp("pixels"))


@pytest.mark.parametrize(
    ("form", "output"),
    [
        *((form, None) for form in ("tensor", "torchvision", "with_scores", "fields", "transformers")),
        *[("dict", "seg"), ("pair", 1), ("pair", -1), ("named", "main"), ("named", 1), ("nested", "heads.1")],
        ("transformers", 0),
    ],
)
def test_the_logits_are_found_in_every_form(form, output):
    model = load_module(f"{PLAIN}.Net", {"form": form}, mean=MEAN, std=STD, output=output)
    torch.testing.assert_close(model(IMAGES), LOGITS)
    assert model.classes == [None] * 3


@pytest.mark.parametrize(
    ("form", "output", "auxiliary"),
    [("torchvision", None, True), ("pair", 1, True), ("dict", "seg", False), ("with_scores", None, False)],
)
def test_training_gets_the_auxiliary_logits_too(form, output, auxiliary):
    model = load_module(f"{PLAIN}.Net", {"form": form}, mean=MEAN, std=STD, output=output).train()
    model.backbone.eval()
    torch.testing.assert_close(model(IMAGES), (LOGITS, -LOGITS) if auxiliary else LOGITS)


@pytest.mark.parametrize("bgr", [False, True])
def test_the_scores_are_numpy_s(pixels, tmp_path, bgr):
    model = [*NET, *NORMALISATION, "model.args={form:dict}", "model.output=seg", f"model.bgr={bgr}"]
    results = evaluate(tmp_path, *pixels.job, *model)
    assert confusion_of(results) == pixels.confusion(bgr=bgr) != pixels.confusion(bgr=not bgr)
    assert results["protocol"]["model_settings"] == {"output": "seg"} | ({"bgr": True} if bgr else {})
    assert "model.weights is not set" in warnings_of(results)


@pytest.mark.parametrize(("mean", "std", "warns"), [(123, 58, True), (0, 255, True), (0.43, 72, False)])
def test_a_normalisation_for_values_up_to_255_is_warned_of(caplog, mean, std, warns):
    load_module(f"{PLAIN}.Net", mean=[mean] * 3, std=[std] * 3)
    assert ("Divide both by 255" in caplog.text) == warns


def test_outputs_are_matched_by_their_names(pixels, tmp_path):
    results = evaluate(tmp_path, *pixels.job, *NET, *NORMALISATION, "model.classes=[c,b,a]")
    assert confusion_of(results) == pixels.confusion(MATRIX[::-1])


@pytest.mark.parametrize("target", ["Stubborn", pytest.param("exported", marks=pytest.mark.slow)])
def test_a_module_that_refuses_eval_is_scored_without_dropout(pixels, tmp_path, target):
    results = evaluate(tmp_path, *pixels.job, *NET, *NORMALISATION, f"model.target={PLAIN}.{target}", "examples=1")
    assert confusion_of(results) == pixels.confusion()
    assert "training mode" not in warnings_of(results)
    if target == "exported":
        job = [*pixels.job, *NET, *NORMALISATION, f"model.target={PLAIN}.exported", f"output_dir={tmp_path / 'tiled'}"]
        run("evaluate", *job, "inference=tiled", "inference.window=8").refused("not exported for", "(1, 3, 8, 8)")


@pytest.mark.slow
def test_a_program_exported_in_training_mode_is_warned_of(caplog):
    load_module(f"{PLAIN}.exported", {"training": True}, mean=MEAN, std=STD)
    assert "exported in training mode" in caplog.text


def test_a_module_of_one_size_needs_its_classes(pixels, tmp_path):
    job = [*pixels.job, *NET, *NORMALISATION, "model.args={side:16}"]
    run("evaluate", *job, f"output_dir={tmp_path / 'a'}").refused("trial input", "model.classes")
    assert confusion_of(evaluate(tmp_path / "b", *job, "model.classes=[a,b,c]")) == pixels.confusion()
    wrong_key = ["+model.args.form=dict", "model.classes=[a,b,c]"]
    run("evaluate", *job, *wrong_key, f"output_dir={tmp_path / 'c'}").refused("cannot predict 0", "model.output=seg")


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["model.target=null"], ["needs model.target"]),
        (["model.target=absent_package.Net"], ["Cannot import", "absent_package"]),
        ([f"model.target={PLAIN}.Nett"], ["Did you mean Net?"]),
        (["model.target=collections.OrderedDict"], ["must return a torch.nn.Module"]),
        (["model.args={width:8}"], ["model.args", "width"]),
        (["model.args=8"], ["not a dictionary"]),
        (["model.mean=null"], ["never guessed", "model.mean=", "model.std="]),
        (["model.mean=0.5"], ["must be a list"]),
        (["model.mean=[0,0]"], ["2 values"]),
        (["model.mean=[0,0]", "model.std=[1,1]", "model.classes=[a,b,c]"], ["3 bands", "model.mean"]),
        (["model.std=[1,0,1]"], ["above 0"]),
        (["model.bgr=maybe"], ["model.bgr"]),
        (["model.args={form:pair}"], ["model.output=0: float32 (1, 3, 64, 64)", "model.output=1"]),
        (
            ["model.args={form:dict}", "model.output=out"],
            ["model.output=out does not name a tensor", "model.output=seg"],
        ),
        (["model.args={form:argmax}"], ["int64 (1, 64, 64)", "not logits"]),
        (["model.classes=[a,b]"], ["3 outputs"]),
        (["model.classes=2"], ["3 outputs"]),
    ],
)
def test_a_mistake_names_the_key_that_settles_it(pixels, tmp_path, overrides, words):
    run("evaluate", *pixels.job, *NET, *NORMALISATION, *overrides, f"output_dir={tmp_path}").refused(*words)


@pytest.mark.slow
def test_it_trains_from_an_entry_and_its_checkpoint_loads_with_the_same_keys(pixels, tmp_path):
    start = torch.tensor(-MATRIX).float()[:, :, None, None]
    torch.save({"ema": {"net.head.weight": start}}, tmp_path / "start.pt")
    job = [*pixels.job, *NET, *NORMALISATION, "model.weights_key=ema", "model.weights_prefix=net."]
    steps = ["trainer.max_steps=1", "batch_size=2", "logger=none", f"model.weights={tmp_path / 'start.pt'}"]
    run("train", *job, *steps, f"output_dir={tmp_path / 'run'}").ok()
    assert "weights_key" not in warnings_of(results_of(tmp_path / "run"))
    best = tmp_path / "run/checkpoints/best.ckpt"
    trained = torch.load(best)["state_dict"]["model.net.head.weight"]
    assert 0 < (trained - start).abs().max() < 0.05
    again = evaluate(tmp_path / "again", *job, f"model.weights={best}")
    assert confusion_of(again) == pixels.confusion(trained[:, :, 0, 0].numpy())


@pytest.mark.slow
def test_a_plain_mask_rcnn_gives_torchvision_s_detections(caplog):
    images = torch.rand(2, 3, 48, 48, generator=torch.Generator().manual_seed(0))
    model = load_module(f"{PLAIN}.small_mask_rcnn")
    assert (model.task, model.mean, model.std, model.classes) == ("instance", (0, 0, 0), (1, 1, 1), [None, None])
    with torch.no_grad():
        for ours, theirs in zip(model(images), plain.small_mask_rcnn().eval()(list(images)), strict=True):
            assert set(theirs["labels"].tolist()) == {1, 2}
            torch.testing.assert_close(
                ours, {**theirs, "labels": theirs["labels"] - 1, "masks": theirs["masks"][:, 0] > 0.5}
            )
        model.net.rpn.head.cls_logits.bias.fill_(np.nan)
        with pytest.raises(FloatingPointError):
            model(images)
    assert "twice" not in caplog.text


@pytest.mark.slow
def test_a_plain_mask_rcnn_is_scored_and_trained(tmp_path):
    masks = grid(2, side=10, step=16)
    content = coco([entry(mask, image) for image in (1, 2, 3) for mask in masks], (1, 2, 3), ("cap", "stem"))
    for image in (1, 2, 3):
        paint(tmp_path / f"bed{image}.png", masks, scores=[250 - image, 200])
    job = ["dataset=coco", f"dataset.annotations={write(tmp_path / 'a.json', content)}", "num_workers=0", "examples=0"]
    job += ["model=module", f"model.target={PLAIN}.small_mask_rcnn", "model.args={box_detections_per_img:2}"]
    results = evaluate(tmp_path / "scored", *job, "model.classes=[stem,cap]", *NORMALISATION)
    assert results["protocol"]["outputs"] == ["stem", "cap"]
    assert "cap of 2 detections" in warnings_of(results)
    assert "normalised twice" in warnings_of(results)
    run("train", *job, "trainer.max_steps=1", "batch_size=2", "logger=none", f"output_dir={tmp_path / 'run'}").ok()
    trained = torch.load(tmp_path / "run/checkpoints/best.ckpt")["state_dict"]["model.net.backbone.weight"]
    assert not torch.equal(trained, plain.small_mask_rcnn().backbone.weight)
