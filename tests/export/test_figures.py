"""The exported plots, and the qualitative figure."""

import html
import json
import re
import shutil

import numpy as np
import pytest
import yaml
from PIL import Image

import segharness
from segharness.analysis.export.files import Export
from segharness.data.downloads import downloads_refused, fetch_archive
from segharness.data.formats.parquet import hub_table
from segharness.demo.mushrooms import draw_real_beds
from segharness.render.figure_files import spans_page
from segharness.render.figures import add_legend, draw_figure, plot
from segharness.render.latex import FigureFile, figures_to_latex
from segharness.tasks.instance.plots import _f1_plot
from segharness.tasks.semantic.plots import confusion_plot, frequency_plot
from tests.helpers import CHECKOUT, evaluate, run, save, saved_masks
from tests.latex import compile_fragments

NAMES = ["a_b & <c>", "_$x$"]
WRONG_ROWS = [0, 6, 1, 0, 3, 0]
"""How many rows of each image the second method gets wrong."""


def svg_texts(path):
    return [html.unescape(text) for text in re.findall(r">([^<]+)</text>", path.read_text(encoding="utf-8"))]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Two runs with saved predictions, under a class map. Their three examples each have only some images in common."""
    root = tmp_path_factory.mktemp("export")
    truths = np.random.default_rng(0).integers(4, size=(6, 8, 12))
    worse = truths.copy()
    for number, rows in enumerate(WRONG_ROWS):
        worse[number, :rows] = (truths[number, :rows] + 1) % 3
        save(root / f"images/{number}.png", np.full((8, 12, 3), 40 * number))
    for name, predictions in [("exact", truths), ("worse", worse)]:
        job = saved_masks(root, truths, predictions, ["sand", "rock", "kelp", "stone"])
        job += [f"dataset.images={root / 'images'}", "dataset.class_map={stone:rock}", "examples=1"]
        evaluate(root / name, *job, "save_predictions=true")
    return root


@pytest.fixture
def qualitative(monkeypatch, tmp_path):
    """Runs the command, and returns the figure's content, undrawn, with the command's warnings."""

    def export(*arguments):
        figures = [None]
        monkeypatch.setattr(Export, "_write_qualitative", lambda _, figure: figures.append(figure))
        outcome = run("export", *arguments, "--only", "qualitative", "--output-dir", tmp_path / "out").ok()
        return figures[-1], outcome.err

    return export


def ids(figure):
    return [row.id for row in figure.rows]


def test_every_plot_is_written_at_column_width_and_compiles(root, tmp_path, missing):
    out = tmp_path / "results"
    run("export", root / "exact", root / "worse", "--names", *NAMES, "--count", "2", "--output-dir", out).ok()
    of_runs = [f"{method}-{name}" for method in ("a-b-c", "x") for name in ("iou-by-frequency", "confusion")]
    stems = [*of_runs, "x-image-scores", "x-image-differences"]
    expected = {f"{stem}.{extension}" for stem in stems for extension in ("pdf", "svg", "png")}
    assert {file.name for file in (out / "figures").iterdir()} == expected
    assert (root / "exact/report.html").read_text().count("data:image/svg") == 2
    for stem in stems:
        pdf = (out / f"figures/{stem}.pdf").read_bytes()
        assert re.search(rb"/MediaBox \[ 0 0 234 ", pdf)
        assert b"/Type3" not in pdf
        with Image.open(out / f"figures/{stem}.png") as png:
            assert png.width == 975
    assert set(NAMES) <= set(svg_texts(out / "figures/x-image-scores.svg"))
    assert {*NAMES, "image", "ground truth", "sand", "rock", "kelp"} <= set(svg_texts(out / "qualitative.svg"))
    assert 'image "4"' in svg_texts(out / "qualitative.svg")
    assert "the 2 on which the methods' mIoU differs most" in (out / "qualitative.tex").read_text()
    log = compile_fragments([f"results/{name}.tex" for name in ("table", "figures", "qualitative")], tmp_path, missing)
    assert "results/qualitative.pdf" in log


def test_the_plots_of_many_methods_compile(tmp_path, missing):
    save(tmp_path / "plot.png", np.zeros((8, 8)))
    figures = [FigureFile("plot.png", "A plot.", f"fig:{number}", False) for number in range(60)]
    (tmp_path / "figures.tex").write_text(figures_to_latex(figures))
    compile_fragments(["figures.tex"], tmp_path, missing)


def test_a_large_matrix_spans_the_page_and_a_legend_keeps_every_name():
    assert not spans_page(confusion_plot(np.eye(7, dtype=int), list("abcdefg")).drawing)
    assert spans_page(confusion_plot(np.eye(39, dtype=int), [f"class {number}" for number in range(39)]).drawing)
    legends = []
    plot(lambda axes: legends.append(add_legend(axes, axes.plot([0], [0]), ["_hidden"])), "")
    assert [text.get_text() for text in legends[0].get_texts()] == ["_hidden"]


def test_of_two_near_points_each_has_its_name_on_its_own_side():
    supports = {"left": 270, "right": 295, "rare": 15}
    classes = {name: {"support": support, "iou": 0.3, "group": "head"} for name, support in supports.items()}
    (axes,) = draw_figure(frequency_plot({"per_class": classes}).drawing, (4.5, 3.2)).axes
    left, right = np.log10(100 * np.array([270, 295]) / 580)
    names = {text.get_text(): (text.get_position()[0], text.get_ha()) for text in axes.texts}
    assert names["left"][0] < left < right < names["right"][0]
    assert (names["left"][1], names["right"][1]) == ("right", "left")


def test_precision_does_not_fall_to_0_above_the_highest_score():
    curve = {"thresholds": [0, 0.5, 1], "f1": [0.6, 0.4, 0], "precision": [0.5, 1, 0], "recall": [0.75, 0.25, 0]}
    results = {"f1_curve": {**curve, "best": None}, "protocol": {"metrics": {"score_threshold": 0.5}}}
    (axes,) = draw_figure(_f1_plot(results).drawing, (5, 4)).axes
    drawn = [line.get_ydata() for line in axes.lines[:3]]
    np.testing.assert_allclose(drawn, [[60, 40, 0], [50, 100, np.nan], [75, 25, 0]])


def test_the_three_ways_to_choose_images(root, qualitative):
    runs = [root / "exact", root / "worse"]
    figure, warnings = qualitative(*runs, "--count", "3")
    assert ids(figure) == ["1", "4", "2"]
    assert "qualitative" not in warnings
    image, truth, exact, worse = (np.asarray(panel.picture) for panel in figure.rows[1].panels)
    assert np.abs(image.astype(int) - 160).max() <= 2
    assert (exact == truth).all()
    assert (worse != truth).any(axis=(1, 2)).tolist() == [row < WRONG_ROWS[4] for row in range(8)]
    colours = np.array(segharness.load(runs[0]).results["protocol"]["labels"]["colours"])
    with Image.open(root / "masks/4.png") as mask:
        assert (truth == colours[[0, 1, 2, 1]][np.asarray(mask)]).all()

    figure, _ = qualitative(*runs, "--images", "5", "0")
    assert ids(figure) == ["5", "0"]
    assert "chosen by hand" in figure.caption
    draws = [qualitative(*runs, "--choose", "random", "--seed", seed)[0] for seed in (1, 1, 2)]
    assert ids(draws[0]) == ids(draws[1]) != ids(draws[2])
    assert "A random draw (seed 2) of 4 from the 6 scored images" in draws[2].caption


def test_without_predictions_it_shows_the_shared_examples_as_the_comparison_does(root, tmp_path, qualitative):
    runs = [shutil.copytree(root / name, tmp_path / name) for name in ("exact", "worse")]
    shutil.rmtree(runs[1] / "predictions")
    kept = [{example["id"] for example in json.loads((run / "examples/index.json").read_text())} for run in runs]
    figure, warnings = qualitative(*runs)
    assert set(ids(figure)) == kept[0] & kept[1] != kept[0]
    assert "every run kept" in figure.caption
    assert "save_predictions=true" in warnings
    run("compare", *runs, "--html", tmp_path / "page.html").ok()
    page = html.unescape((tmp_path / "page.html").read_text())
    assert re.findall(r'<h3>On image "(\d)"</h3>', page) == ids(figure)

    shutil.rmtree(runs[1] / "examples")
    figure, warnings = qualitative(*runs)
    assert figure is None
    assert "share no example" in warnings


def test_a_run_folder_cannot_name_code_and_changed_files_are_noticed(root, tmp_path, monkeypatch, qualitative):
    folder = shutil.copytree(root / "worse", tmp_path / "run")
    config = yaml.safe_load((folder / "config.yaml").read_text())
    (tmp_path / "export_data.py").write_text("open('imported', 'w').close()\nfrom segharness import FolderData\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    own = {"_target_": "export_data.FolderData"}
    for change in ({"name": own}, own):
        (folder / "config.yaml").write_text(yaml.safe_dump({"dataset": config["dataset"] | change}))
        assert "code named in a run folder is never imported" in qualitative(folder)[1]
    assert not (tmp_path / "imported").exists()
    allowed = ["--dataset", "_target_=export_data.FolderData"]
    assert "from the 6 scored images" in qualitative(folder, *allowed)[0].caption

    masks = shutil.copytree(root / "masks", tmp_path / "moved masks")
    save(masks / "2.png", np.zeros((8, 12)))
    assert "labels of 2 are not those" in qualitative(folder, "--count", "6", *allowed, f"masks={masks}")[1]
    shutil.copy(folder / "predictions/0.png", folder / "predictions/3.png")
    assert "prediction of 3 does not give the score" in qualitative(folder, "--count", "6", *allowed)[1]


def test_a_stored_dataset_is_never_downloaded(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.HfApi.dataset_info", lambda *_, **__: pytest.fail("asked the Hub"))
    monkeypatch.setattr("segharness.data.downloads._download", lambda *_: pytest.fail("downloaded"))
    with downloads_refused():
        for fetch in (lambda: hub_table("nobody/nothing", "test"), lambda: fetch_archive("", "", tmp_path / "data")):
            with pytest.raises(segharness.UserError, match="downloads nothing"):
                fetch()


def test_instances_from_python(tmp_path, monkeypatch):
    draw_real_beds(tmp_path / "beds", count=2, size=(48, 64))
    annotations = tmp_path / "beds/test/_annotations.coco.json"
    objects = json.loads(annotations.read_text())["annotations"]
    (tmp_path / "found.json").write_text(json.dumps([{**each, "score": 0.9} for each in objects[1:]]))
    job = ["dataset=coco", f"dataset.annotations={annotations}", "model=predictions", "num_workers=0", "examples=0"]
    evaluate(tmp_path / "run", *job, f"model.path={tmp_path / 'found.json'}", "save_predictions=true")
    data = segharness.CocoData(annotations=str(annotations))
    segharness.export(tmp_path / "run", output_dir=tmp_path / "out", only="qualitative", data=data)
    assert {"labelled object", "right", "missed", "run"} <= set(svg_texts(tmp_path / "out/qualitative.svg"))


def test_a_released_run_has_its_calibration_plots(tmp_path, monkeypatch):
    stems = []
    monkeypatch.setattr(
        "segharness.analysis.export.files.save_drawing", lambda _, stem: stems.append(stem.name) or True
    )
    segharness.export(CHECKOUT / "tests/stored/v1/semantic", output_dir=tmp_path, only="figures")
    assert {"semantic-reliability", "semantic-coverage", "semantic-confusion"} <= set(stems)
