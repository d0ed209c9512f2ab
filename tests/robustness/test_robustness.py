"""`segharness robustness`, its comparison, and the same from Python."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import segharness
from segharness.data.base import SegmentationData
from tests.espnet import espnet_fixture  # noqa: F401
from tests.helpers import evaluate, records_of, results_of, run, save
from tests.latex import compile_fragments
from tests.robustness import parts
from tests.robustness.parts import MODEL, Brightness, darken, draw_blocks
from tests.scenes import coco, entry, grid, paint, painter, write

GRID = ["corruptions=[gaussian_noise,low_light]", "severities=[5,2]", "seed=3"]
CELLS = [(name, severity) for name in ("gaussian_noise", "low_light") for severity in "25"]


def robustness(folder, *overrides):
    outcome = run("robustness", *overrides, f"output_dir={folder}").ok()
    return json.loads((folder / "robustness.json").read_text(), parse_constant=pytest.fail), outcome


def cell_records(folder, name, severity):
    return [json.loads(line) for line in (folder / f"corruptions/{name}-{severity}.jsonl").read_text().splitlines()]


def matrices(records):
    counts = np.zeros((len(records), 3, 3))
    for matrix, record in zip(counts, records, strict=True):
        for truth, predicted, pixels in record["confusion"]:
            matrix[truth, predicted] = pixels
    return counts


def class_iou(counts):
    total = counts.sum(0)
    return total.diagonal() / (total.sum(0) + total.sum(1) - total.diagonal())


def figures(folder, kept):
    """The clean mIoU and mPC of some of the images."""
    cells = [class_iou(matrices(cell_records(folder, *cell))[kept]).mean() for cell in CELLS]
    return class_iou(matrices(records_of(folder))[kept]).mean(), np.mean(cells)


def rpc(folder, kept):
    clean, mpc = figures(folder, kept)
    return mpc / clean


def jackknife(function, units):
    """The value, and its standard error."""
    left_out = np.array([function(units != unit) for unit in np.unique(units)])
    return function(units >= 0), np.sqrt((len(left_out) - 1) * left_out.var())


def student(function, units):
    value, error = jackknife(function, units)
    return stats.t.interval(0.95, len(np.unique(units)) - 1, value, error)


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    root = tmp_path_factory.mktemp("blocks")
    return root, [*draw_blocks(root), f"dataset.metadata={root / 'sites.csv'}", "dataset.group=site", *MODEL]


@pytest.fixture(scope="module")
def scored(blocks):
    root, job = blocks
    loaded, load = [], SegmentationData.load
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            SegmentationData, "load", lambda data, item, *rest: loaded.append(item.id) or load(data, item, *rest)
        )
        summary, outcome = robustness(root / "plain", *job, *GRID)
    return root / "plain", summary, outcome, loaded


def test_each_image_is_decoded_once_and_the_figures_equal_numpys(scored):
    folder, summary, outcome, loaded = scored
    assert loaded == list("01234567")
    images = np.arange(8)
    clean, mpc = figures(folder, images >= 0)
    assert [summary[key] for key in ("clean", "mpc", "rpc")] == pytest.approx([clean, mpc, mpc / clean])
    assert summary["mpc"] == pytest.approx(np.mean([summary["corruptions"][name][level] for name, level in CELLS]))
    assert summary["format_version"] == 1
    kept, drop = summary["overall"]["kept"], summary["overall"]["drop"]
    assert (kept["low"], kept["high"]) == pytest.approx(student(lambda some: rpc(folder, some), images))
    assert (kept["group_low"], kept["group_high"]) == pytest.approx(student(lambda some: rpc(folder, some), images % 4))
    assert (drop["low"], drop["high"]) == pytest.approx(
        student(lambda some: np.subtract(*figures(folder, some)), images)
    )
    assert f"rPC {100 * summary['rpc']:.1f} [" in outcome.out
    assert "On other sites" in outcome.out
    assert results_of(folder)["warning_codes"] == ["small_sample"]


def test_the_classes_that_fail_first_come_first(scored):
    folder, summary, *_ = scored
    clean = class_iou(matrices(records_of(folder)))
    shares = {cell: class_iou(matrices(cell_records(folder, *cell))) / clean for cell in CELLS}
    order = []
    for index, name in enumerate(Brightness.classes):
        fails_at = min(int(severity) for (_, severity), share in shares.items() if share[index] < 0.5)
        kept = np.mean([share[index] for share in shares.values()])
        assert summary["classes"][name]["fails_at"] == fails_at
        assert summary["classes"][name]["kept"]["value"] == pytest.approx(kept)
        order.append((fails_at, kept, name))
    assert list(summary["classes"]) == [name for *_, name in sorted(order)]
    assert summary["classes"]["bright"]["fails_under"] == ["low_light"]


def test_the_report_has_curves_and_strips_and_is_made_from_the_folder_alone(scored, tmp_path):
    page = (scored[0] / "report.html").read_text()
    assert (page.count("data:image/svg+xml"), page.count("data:image/jpeg")) == (1, 6)
    clean, dark = (
        np.array(Image.open(scored[0] / f"examples/strip0-{cell}.jpg")) for cell in ("clean-0", "low_light-5")
    )
    assert dark[: len(dark) // 2].mean() < 0.5 * clean[: len(clean) // 2].mean()
    shutil.copytree(scored[0], tmp_path / "copy", ignore=shutil.ignore_patterns("report.html"))
    run("report", tmp_path / "copy").ok()
    assert (tmp_path / "copy/report.html").read_text() == page


def test_an_interrupted_job_goes_on_with_two_processes(blocks, scored, tmp_path, monkeypatch, forked_ranks):
    job, forward, calls = [*blocks[1], *GRID, f"output_dir={tmp_path}"], Brightness.forward, []

    def interrupted(model, images):
        calls.append(len(images))
        if len(calls) == 3 * 5 + 3:
            raise KeyboardInterrupt
        return forward(model, images)

    with monkeypatch.context() as patch:
        patch.setattr(parts.Brightness, "forward", interrupted)
        assert run("robustness", *job).status == 130
    assert not (tmp_path / "robustness.json").exists()
    run("robustness", *job, "resume=true", "severities=[2]").refused("Cannot resume", "gaussian_noise-5")
    run("evaluate", *blocks[1], f"output_dir={tmp_path}", "resume=true").refused("Cannot resume")
    # As after a power cut, one cell has lost its last record.
    (journal,) = (tmp_path / "journal/corruptions/low_light-5").iterdir()
    journal.write_bytes(journal.read_bytes()[:-20])
    summary, _ = robustness(tmp_path, *job, "resume=true", "trainer=two_cpus", "batch_size=2")
    assert summary == scored[1]
    assert not (tmp_path / "journal").exists()
    run("robustness", *job).refused("never overwritten")


def test_compare_says_which_model_holds_up_better(blocks, scored, tmp_path, missing, monkeypatch):
    plain, adapting = scored[0], tmp_path / "adapting"
    robustness(adapting, *blocks[1], *GRID, "severities=[2,3,5]", "+model.adapts=true", "examples=0")
    outcome = run("compare", plain, adapting, "--output-dir", tmp_path / "both").ok()
    assert "adapting is more robust than plain" in outcome.out
    assert "Left out" in outcome.err
    (contrast,) = json.loads((tmp_path / "both/comparison.json").read_text())["robustness"]
    gap, images = contrast["overall"]["rpc"], np.arange(8)

    def difference(some):
        return rpc(adapting, some) - rpc(plain, some)

    value, error = jackknife(difference, images)
    assert (gap["delta"]["low"], gap["delta"]["high"]) == pytest.approx(student(difference, images))
    assert gap["p_value"] == pytest.approx(2 * stats.t.sf(abs(value / error), 7))
    assert len(list((tmp_path / "both").iterdir())) == 5
    assert "adapting is more robust than plain" in segharness.compare_robustness(adapting, plain).verdict
    assert segharness.compare_robustness(plain, plain).verdict.count("no evidence") == 2
    mixed = run("compare", plain / "results.json", adapting, "--json", tmp_path / "clean.json").ok()
    assert "only the clean scores are compared" in mixed.err
    compile_fragments(["both/comparison.tex"], tmp_path, missing, packages="booktabs")
    monkeypatch.setattr("segharness.analysis.export.figures._report_sections", lambda _: [])
    monkeypatch.setattr("segharness.analysis.export.figures.image_score_plots", lambda *_: [])
    segharness.export(plain, adapting, names=["_first", "second"], only="figures", output_dir=tmp_path)
    assert ">_first</text>" in (tmp_path / "figures/corruptions.svg").read_text()


def test_python_gives_the_commands_scores_and_keeps_nothing_on_disk(blocks, scored):
    folders = {kind: blocks[0] / kind for kind in ("images", "masks")}
    data, model = segharness.FolderData(**folders, classes=list(Brightness.classes)), Brightness()
    corruptions = {"low_light": "low_light", "dusk": darken}
    found = segharness.robustness(model, data, corruptions=corruptions, severities=[5], seed=3)
    single = segharness.evaluate(model, data, corruption=segharness.Corruption(darken, 5))
    assert found.corruptions == {
        "low_light": {5: scored[1]["corruptions"]["low_light"]["5"]},
        "dusk": {5: single.metrics["miou"]},
    }
    assert found.run.path is None
    assert "The classes that fail first" in found._repr_html_()
    assert "no evidence" in segharness.compare_robustness(found, scored[0]).verdict
    other_seed = segharness.robustness(model, data, corruptions="low_light", severities=[5])
    with pytest.raises(segharness.UserError, match="share no corruption"):
        segharness.compare_robustness(found, other_seed)


def test_the_default_set_suits_the_dataset(reef, tmp_path):
    model = ["model=module", "model.target=torch.nn.Conv2d", "model.mean=[0,0,0]", "model.std=[1,1,1]"]
    model += ["model.args={in_channels:3,out_channels:40,kernel_size:1}", "model.allow_untrained=true"]
    job = ["dataset=coralscapes", f"dataset.root={reef}", "dataset.limit=1", "inference=whole", "num_workers=0"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("segharness.analysis.robustness.report.robustness_curves", lambda _: "")
        summary, outcome = robustness(tmp_path, *job, *model, "severities=1", "examples=0")
    assert {"gaussian_noise", "red_loss", "turbidity", "marine_snow"} < set(summary["corruptions"])
    assert "haze" not in summary["corruptions"]
    assert summary["overall"]["score"]["low"] is None
    assert "No interval is given" in outcome.out


def test_instances_are_judged_by_any_score_at_a_threshold_from_clean_images(tmp_path):
    masks, ids = grid(2), range(1, 7)
    content = coco([entry(mask, image) for image in ids for mask in masks], ids)
    for image in content["images"]:
        paint(tmp_path / image["file_name"], masks, scores=[200, 100 + 10 * image["id"]])
    write(tmp_path / "labels.json", content)
    job = ["dataset=coco", f"dataset.annotations={tmp_path / 'labels.json'}", *painter(tmp_path)]
    job += ["dataset.split=val", f"dataset.val.annotations={tmp_path / 'labels.json'}", "metrics.score_threshold=val"]
    # The detector's scores are in the blue band.
    tint = "{_target_:tests.robustness.parts.Tint,band:2}"
    summary, _ = robustness(tmp_path / "all", *job, f"corruptions=[{tint}]", "severities=[1,5]")
    single = evaluate(tmp_path / "one", *job, f"+corruption={tint}", "corruption.severity=5", "examples=0")
    assert single["protocol"]["tuning"] == results_of(tmp_path / "all")["protocol"]["tuning"]
    assert summary["cells"]["Tint"]["5"]["metrics"] == single["metrics"]
    assert (summary["clean"], summary["corruptions"]["Tint"]) == (1, {"1": pytest.approx(20 / 22), "5": 0})
    by_ap = segharness.compare_robustness(tmp_path / "all", tmp_path / "all", metric="ap")
    assert by_ap.contrasts[0].overall["rpc"]["value"] == 1


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["corruptions=[fog]"], "There is no corruption fog"),
        (["corruptions=[]"], "corruptions is empty"),
        (["severities=[0,1]"], "from 1 to 5"),
        (["corruption=haze"], "corruptions=[NAME]"),
        (["corruptions=[haze,{name:haze,_target_:tests.robustness.parts.darken}]"], "haze is taken"),
        (["corruptions=[{name:../up,_target_:tests.robustness.parts.darken}]"], "cannot name"),
        (["metric=mio"], "Did you mean miou?"),
        (["metrics=mcc"], "torchmetrics"),
    ],
)
def test_mistakes_are_refused(blocks, tmp_path, overrides, words):
    run("robustness", *blocks[1], *overrides, f"output_dir={tmp_path}").refused(words)


@pytest.mark.parametrize("command", [["robustness"], ["evaluate", "corruption=jpeg"]])
def test_saved_predictions_and_unsuitable_bands_stop_the_command(blocks, tmp_path, command):
    root, job = blocks
    data = [word for word in job if word not in MODEL]
    saved = ["model=predictions", f"model.path={root / 'masks'}"]
    run(*command, *data, *saved, f"output_dir={tmp_path / 'a'}").refused("saved predictions were made from the clean")
    for number in range(8):
        save(tmp_path / f"images/{number}.png", np.full((18, 24), 300), np.uint16)
    deep = [f"dataset.images={tmp_path / 'images'}", "dataset.bands=[1,1,1]", "dataset.white_level=1000"]
    run(*command, *job, *deep, f"output_dir={tmp_path / 'b'}").refused("jpeg needs red, green and blue", "defocus_blur")


@pytest.mark.slow
def test_with_espnet_a_cell_equals_its_single_run(espnet, tmp_path):
    job = [*espnet.live(frames=2), "examples=0"]
    summary, _ = robustness(tmp_path / "all", *job, "corruptions=[motion_blur]", "severities=[4]")
    clean = evaluate(tmp_path / "clean", *job)
    single = evaluate(tmp_path / "one", *job, "corruption=motion_blur", "corruption.severity=4")
    assert summary["clean"] == clean["metrics"]["miou"] > summary["mpc"] == single["metrics"]["miou"]
    assert cell_records(tmp_path / "all", "motion_blur", 4) == records_of(tmp_path / "one")
