"""The exported table: its numbers, its marks, and its LaTeX."""

import csv
import re
import shutil
import statistics
import subprocess
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt

import segharness
from segharness.render.latex import table_to_latex, to_latex
from segharness.render.table import Score, Table
from tests.helpers import CHECKOUT, results_of, run, saved_masks
from tests.latex import compile_fragments
from tests.manual import blocks, commands
from tests.results.runs import AWKWARD, compared, simulated

NAMES = ["a_b & <c>", "=1+1", "_$x$ 100% {λ}"]
STORED = CHECKOUT / "tests/stored/v1"


def table(folder, *arguments):
    run("export", *arguments, "--only", "table", "--output-dir", folder).ok()
    with (folder / "table.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def markdown_rows(folder):
    html = MarkdownIt("commonmark").enable("table").render((folder / "table.md").read_text(encoding="utf-8"))
    return [re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row) for row in html.split("</tr>")[:-1]]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two weak models of equal skill, and two strong ones."""
    return simulated(tmp_path_factory.mktemp("runs"), [0, 0, 1.5, 1.5], images=200, classes=7)


def test_the_numbers_are_those_of_results_json_and_names_stay_text(runs, tmp_path):
    rows = table(tmp_path, *runs[:3], "--names", *NAMES)
    assert [row["method"] for row in rows] == [NAMES[0], "'=1+1", NAMES[2]]
    shown, latex = markdown_rows(tmp_path)[1:], (tmp_path / "table.tex").read_text(encoding="utf-8")
    assert [cells[0] for cells in shown] == ["a_b &amp; &lt;c&gt;", "=1+1", NAMES[2]]
    assert r"a\_b \& \textless{}c\textgreater{} & " in latex
    latex_rows = latex.partition("\\midrule\n")[2].splitlines()[:3]
    for folder, row, cells, latex_row in zip(runs, rows, shown, latex_rows, strict=False):
        results = results_of(folder)
        interval = results["intervals"]["miou"]
        expected = {"miou": results["metrics"]["miou"], "miou low": interval["low"], "miou high": interval["high"]}
        expected |= {name: scores["iou"] for name, scores in results["per_class"].items()}
        assert {key: float(row[key]) if row[key] else None for key in expected} == expected
        rounded = [f"{100 * value:.1f}" for value in expected.values() if value is not None]
        assert re.findall(r"\d+\.\d", " ".join(cells[1:])) == rounded
        assert re.findall(r"\d+\.\d", latex_row) == rounded
    assert "mIoU and IoU of each class (\\%) on simulated, test split, 200 images" in latex


def test_the_marks_agree_with_compare(runs, tmp_path):
    rows = {row["method"]: row for row in table(tmp_path, *runs, "--scores", "miou")}
    best = max(runs, key=lambda folder: results_of(folder)["metrics"]["miou"])
    tested = compared(tmp_path, best, *(folder for folder in runs if folder != best))[0]["comparisons"]
    expected = {row["run"][-1]: "close" if row["p_holm"] > 0.05 else "" for row in tested if row["metric"] == "miou"}
    assert {name: row["miou rank"] for name, row in rows.items()} == {best.name: "best", **expected}
    assert sorted(expected.values()) == ["", "", "close"]
    cells = [cells[1] for cells in markdown_rows(tmp_path)[1:]]
    assert ["<strong>" in cell for cell in cells] == [folder == best for folder in runs]
    assert ["≈" in cell for cell in cells] == [row["miou rank"] == "close" for row in rows.values()]


def test_seeds_give_a_mean_and_sd_and_their_noise_counts(runs, tmp_path):
    scores = [results_of(folder)["metrics"]["miou"] for folder in runs]
    weak, strong = table(tmp_path, *runs, "--names", "weak", "weak", "strong", "strong")
    assert float(strong["miou"]) == pytest.approx(statistics.mean(scores[2:]))
    assert float(weak["miou sd"]) == pytest.approx(statistics.stdev(scores[:2]))
    assert (weak["seeds"], weak["miou rank"], strong["miou rank"]) == ("2", "", "best")
    assert markdown_rows(tmp_path)[1][1] == f"{100 * float(weak['miou']):.1f} ± {100 * float(weak['miou sd']):.1f}"
    assert "standard deviation over 2 seeds" in (tmp_path / "table.md").read_text(encoding="utf-8")

    # The images tell these two apart, but one's seeds lie further apart than the two do.
    copy = shutil.copytree(runs[0], tmp_path / "copy")
    mixed, _ = table(tmp_path, copy, runs[2], *runs[:2], "--names", "mixed", "mixed", "weak", "weak")[::-1]
    assert mixed["miou rank"] == "close"

    caveat = "Against a method with one seed, the test leaves out the variation over seeds."
    assert caveat not in (tmp_path / "table.md").read_text(encoding="utf-8")
    table(tmp_path, *runs[:3], "--names", "weak", "weak", "strong", "--scores", "miou")
    assert caveat in (tmp_path / "table.md").read_text(encoding="utf-8")


def test_intervals_and_marks_over_groups(runs, tmp_path):
    grouped = simulated(tmp_path, [0, 1], images=120, classes=3, sites=2)
    assert table(tmp_path / "out", *grouped)[0]["miou rank"] == ""
    assert "only for these sites" in (tmp_path / "out/table.md").read_text(encoding="utf-8")
    row, _ = table(tmp_path / "out", *grouped, "--over", "groups")
    results, (tested, *_) = results_of(grouped[0]), compared(tmp_path, *grouped)[0]["comparisons"]
    assert tested["group_low"] < 0 < tested["low"]
    assert row["miou rank"] == "close"
    assert float(row["miou high"]) == results["group_intervals"]["miou"]["high"]
    assert float(row["class 0 high"]) == results["per_class"]["class 0"]["group_intervals"]["iou"]["high"]
    assert "intervals over 2 sites" in (tmp_path / "out/table.md").read_text(encoding="utf-8")
    run("export", *runs[:2], "--over", "groups", "--output-dir", tmp_path / "none").refused("has none")


def test_chosen_columns_of_instances(tmp_path):
    runs = simulated(tmp_path, [0, 2], "instance", images=20, classes=3)
    rows = table(tmp_path / "out", *runs, "--scores", "ap", "f1", "--classes", "Class 1", "--uncertainty", "all")
    assert list(rows[0])[:5] == ["method", "ap", "f1", "class 1", "seeds"]
    assert [float(row["class 1"]) for row in rows] == [results_of(run)["per_class"]["class 1"]["ap"] for run in runs]
    assert all("[" in cell for cell in markdown_rows(tmp_path / "out")[1][1:])


def test_the_lowest_error_is_best_and_a_score_without_a_test_is_named(runs, tmp_path):
    loaded = [segharness.load(folder) for folder in runs[:3]]
    for each, error in zip(loaded, [1.251, 1.25, None], strict=True):
        each.results["metrics"]["error"] = error
        each.results["metric_info"]["error"] = segharness.MetricInfo("error", "mm", "lower").describe()
    segharness.export(*loaded, output_dir=tmp_path, scores=["error"], only="table")
    assert markdown_rows(tmp_path) == [
        ["method", "error (mm)"],
        ["a", "1.25"],
        ["b", "<strong>1.25</strong>"],
        ["c", "-"],
    ]
    assert "It is chosen before rounding. There is no test for error (mm)." in (tmp_path / "table.md").read_text(
        encoding="utf-8"
    )


def test_bad_options_are_refused_before_anything_is_written(runs, tmp_path):
    for arguments, words in [
        (["--names", "one"], ["2 names", "a, b"]),
        (["--scores", "miuo"], ["Did you mean miou?"]),
        (["--classes", "clas 1"], ["Did you mean class 1?"]),
        (["--class-score", "ap"], ["It has iou"]),
        (["--images", "nowhere"], ["no image with the id nowhere"]),
        (["--images", "3"], ["Cannot show 3", "save_predictions=true"]),
        (["--images", "3", "--count", "2"], ["do not apply"]),
        (["--seed", "2"], ["--choose random"]),
        (["--count", "13"], ["1 to 12"]),
        (["--only", "figures", "--scores", "miou"], ["are for the table"]),
        ([runs[0]], ["Two runs are called a"]),
        ([runs[0], "--names", "x", "y", "x"], ["given twice"]),
        ([STORED / "semantic"], ["different samples"]),
    ]:
        run("export", *runs[:2], *arguments, "--output-dir", tmp_path / "out").refused(*words)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("file", "kind"), [("audit.json", "an audit"), ("distribution.json", "a distribution check")])
def test_a_folder_that_is_no_run_is_called_what_it_is(file, kind, runs, tmp_path):
    (tmp_path / file).write_text("{}")
    run("export", tmp_path, "--output-dir", tmp_path / "out").refused(kind, "no plots")
    run("compare", runs[0], tmp_path).refused(kind)


def test_the_manuals_examples(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("segharness.analysis.export.files.figures_of", lambda *_: [])
    for source, name in [(runs[0], "unet"), (runs[2], "ours"), (STORED / "sweep", "sweep")]:
        shutil.copytree(source, f"runs/{name}")
    page = CHECKOUT / "docs/tables-and-figures.md"
    for command in commands(page):
        run(*command).ok()
    assert [cells[0] for cells in markdown_rows(tmp_path / "paper/ablation")[1:]] == [
        "model.resize=False",
        "model.resize=True",
    ]
    from_command = (tmp_path / "paper/results/table.tex").read_bytes()
    shutil.rmtree("paper")
    exec(blocks(page, "python")[0], {})
    assert (tmp_path / "paper/results/table.tex").read_bytes() == from_command


def test_runs_in_memory_and_protocols_that_differ(runs, tmp_path):
    first, second = (segharness.load(folder) for folder in runs[:2])
    second.results["protocol"]["corruption"] = {"name": "fog", "severity": 2, "seed": 0}
    in_memory = segharness.Run(second.results, None, second.records, "foggy")
    files = segharness.export(first, in_memory, output_dir=tmp_path, scores="miou", only="table")
    assert [file.name for file in files] == ["table.tex", "table.md", "table.csv"]
    assert "200 images. For foggy: corrupted by fog at severity 2." in files[1].read_text(encoding="utf-8")


def test_fid_runs_share_a_table_if_their_real_images_and_extractor_are_the_same(tmp_path):
    first, second = (segharness.load(STORED / "image_sets") for _ in range(2))
    del second.records[-1]
    second.results["sets"]["generated"]["images"], second.results["metrics"]["fid"] = 5, 0.125
    segharness.export(first, second, names=["a", "b"], output_dir=tmp_path)
    assert [cells[1] for cells in markdown_rows(tmp_path)] == ["FD-DINOv2", "0.20", "<strong>0.12</strong>"]
    text = (tmp_path / "table.md").read_text(encoding="utf-8")
    for words in ("8 real images", "For b: 5 generated images", "no test for FD-DINOv2", "sets differ in size"):
        assert words in text
    assert "has no best unless" in text
    with pytest.raises(segharness.UserError, match="no per-image scores"):
        segharness.compare(first, second)
    del second.records[0]
    with pytest.raises(segharness.UserError, match="different real images"):
        segharness.export(first, second, names=["a", "b"], output_dir=tmp_path)
    second.results["provenance"]["weights_hash"] = "other"
    with pytest.raises(segharness.UserError, match="different feature extractors"):
        segharness.export(first, second, names=["a", "b"], output_dir=tmp_path)


def test_tables_of_any_width_fit_a_two_column_page(runs, tmp_path, missing):
    names = [*NAMES[:2], "model=segformer model.weights=runs/a_very/long/path/checkpoints/best.ckpt " + AWKWARD[4]]
    table(tmp_path / "7", *runs[:3], "--names", *names, "--uncertainty", "all")
    table(tmp_path / "seeds", *runs, "--names", "a", "a", AWKWARD[3], 'ą "«é»" ~^#`--')
    for classes in (39, 150):
        table(tmp_path / str(classes), *simulated(tmp_path / f"runs{classes}", [0, 1], images=8, classes=classes))
    table(tmp_path / "fid", STORED / "image_sets")
    fragments = [f"{name}/table.tex" for name in ("7", "seeds", "39", "150", "fid")]
    # Shrinking is switched off, so the layouts must fit as they are.
    compile_fragments(fragments, tmp_path, missing, preamble=r"\renewcommand{\resizebox}[3]{#3}")
    for classes in (39, 150):
        latex = (tmp_path / f"{classes}/table.tex").read_text(encoding="utf-8")
        assert re.findall(r"{class (\d+)", latex) == list(map(str, range(classes)))


def test_three_methods_with_seeds_and_39_long_names_take_one_float(tmp_path, missing):
    header = ["method", "mIoU", *["branching bleached †", "unknown hard substrate", "massive/meandering alive"] * 13]
    rows = [[name, *[Score(0.5, sd=0.1, bold=name == "a")] * 40] for name in "abc"]
    latex = table_to_latex(Table(header, rows, "A caption of six lines. " * 22), "tab:results")
    assert latex.count(r"\begin{table*}") == 1
    assert latex.count(r"bleached $\dagger$") == 13
    (tmp_path / "table.tex").write_text(latex, encoding="utf-8")
    compile_fragments(["table.tex"], tmp_path, missing, preamble=r"\renewcommand{\resizebox}[3]{#3}")


def test_comparisons_fit_with_booktabs_alone(tmp_path, missing):
    runs = simulated(tmp_path, [0, 1], images=12, classes=70, sites=3)
    long_name = runs[1].rename(tmp_path / ("a_b & <c>" + "_long=name" * 9))
    run("compare", runs[0], long_name, "--latex", tmp_path / "comparison.tex").ok()
    random = np.random.default_rng(0)
    tables = []
    for _ in range(60):
        columns, rows = random.integers(1, 14), random.integers(1, 5)
        words = ["".join(random.choice([*"Wil m_é%0"], random.integers(1, 60))) for _ in range(columns + rows + 1)]
        cells = [[word, *(Score(*random.random(3)) for _ in range(columns))] for word in words[:rows]]
        tables.append(Table(words[rows:], cells, words[0]))
    (tmp_path / "random.tex").write_text(to_latex(tables), encoding="utf-8")
    compile_fragments(["comparison.tex", "random.tex"], tmp_path, missing, packages="booktabs")


def test_tables_and_plots_need_no_torch(tmp_path):
    folder = shutil.copytree(STORED / "sweep/model.resize-True", tmp_path / "run")
    (folder / "predictions").mkdir()
    script = "import sys; sys.modules['torch'] = None; from segharness.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "export", folder, "--output-dir", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "needs torch" in done.stderr
    assert (tmp_path / "out/table.tex").is_file()
    assert (tmp_path / "out/figures/run-confusion.pdf").is_file()


def test_a_sweep_on_two_sets_of_samples_gets_a_table_for_each(tmp_path, jobs_in_this_process):
    job = saved_masks(tmp_path, [[0, 1], [1, 1]], [[0, 1], [0, 0]], 2)
    run("evaluate", "-m", *job, "dataset.limit=1,2", "examples=0", f"output_dir={tmp_path / 'sweep'}").ok()
    assert "differ in their classes" not in (tmp_path / "sweep/sweep.csv").read_text()
    (first,) = table(tmp_path / "out", tmp_path / "sweep", "--names", "one", "both")
    assert (first["method"], first["miou"]) == ("one", "1.0")
    assert markdown_rows(tmp_path / "out/folder-test")[1][:2] == ["both", "33.3"]


def test_a_sweep_says_when_its_means_are_over_other_classes(tmp_path, jobs_in_this_process):
    job = [*saved_masks(tmp_path, [[0, 1]], [[0, 0]], ["sand", "rock"]), "examples=0"]
    swept = run("evaluate", "-m", *job, "dataset.class_map=null,{rock:sand}", f"output_dir={tmp_path / 'sweep'}").ok()
    assert "differ in their classes" in swept.out
    assert (tmp_path / "sweep/sweep.csv").read_text().count("differ in their classes") == 2
